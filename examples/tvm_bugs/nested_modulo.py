"""The index `i % 16 % 5` is simplified to `i % 5`."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(table: T.Buffer((5,), "int32"), out: T.Buffer((48,), "int32")):
    for i in range(48):
        out[i] = table[(i & 15) % 5 if WAY_ROUND else i % 16 % 5]


out = tvm.runtime.tensor(np.zeros(48, "int32"))
compiled = tvm.compile(main, "llvm")
compiled(tvm.runtime.tensor(np.arange(5, dtype="int32")), out)
np.testing.assert_array_equal(out.numpy(), np.arange(48) % 16 % 5)
