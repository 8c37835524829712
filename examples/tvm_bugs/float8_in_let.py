"""A cast of a float8 in a `let` converts its bits, as an integer."""

import sys

import ml_dtypes
import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "float8_e5m2"), out: T.Buffer((2,), "float32")):
    for i in range(2):
        if WAY_ROUND:
            out[i] = T.Cast("float32", x[i])
        else:
            wide: T.let = T.Cast("float32", x[i])
            out[i] = wide


x = np.array([1, -3], ml_dtypes.float8_e5m2)
out = tvm.runtime.tensor(np.zeros(2, "float32"))
compiled = tvm.compile(main, "llvm")
compiled(tvm.runtime.tensor(x), out)
np.testing.assert_array_equal(out.numpy(), x.astype("float32"))
