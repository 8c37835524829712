"""`x == x` is folded to true, though x may be a NaN."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "float32"), out: T.Buffer((2,), "int32")):
    for i in range(2):
        if WAY_ROUND:
            out[i] = T.Select(T.reinterpret("uint32", T.abs(x[i])) <= T.uint32(0x7F800000), 1, 0)
        else:
            out[i] = T.Select(x[i] == x[i], 1, 0)


x = np.array([1, np.nan], "float32")
out = tvm.runtime.tensor(np.zeros(2, "int32"))
compiled = tvm.compile(main, "llvm")
compiled(tvm.runtime.tensor(x), out)
np.testing.assert_array_equal(out.numpy(), x == x)
