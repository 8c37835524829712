"""A value that is cast to another integer type is taken to keep its range, though it may wrap."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "uint32"), out: T.Buffer((2,), "int32")):
    for i in range(2):
        if WAY_ROUND:
            out[i] = T.Select(T.reinterpret("int32", x[i]) <= 0, 1, 0)
        else:
            out[i] = T.Select(T.Cast("int32", T.Cast("int64", x[i])) <= 0, 1, 0)


x = np.array([1, 2**32 - 1], "uint32")
out = tvm.runtime.tensor(np.zeros(2, "int32"))
compiled = tvm.compile(main, "llvm")
compiled(tvm.runtime.tensor(x), out)
np.testing.assert_array_equal(out.numpy(), x.astype("int64").astype("int32") <= 0)
