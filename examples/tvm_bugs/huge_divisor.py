"""An int64 index that is divided by a constant past 32 bits is simplified as if by its low bits."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(out_handle: T.handle, divisor: T.int64):
    n = T.int64()
    out = T.match_buffer(out_handle, (n, T.int64(2)), "int64")
    for pair, lane in T.grid(n, T.int64(2)):
        out[pair, lane] = (pair * 2 + lane) // (divisor if WAY_ROUND else T.int64(2**33 + 1))


out = tvm.runtime.tensor(np.ones((4, 2), "int64"))
compiled = tvm.compile(main, "llvm")
compiled(out, 2**33 + 1)
np.testing.assert_array_equal(out.numpy().ravel(), np.arange(8) // (2**33 + 1))
