"""Widening a float8 takes zero and subnormals for normal numbers."""

import sys

import ml_dtypes
import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


x = np.array([0, 1, -2], ml_dtypes.float8_e4m3fn)


@T.prim_func(s_tir=True)
def widen(x: T.Buffer((3,), "float8_e4m3fn"), out: T.Buffer((3,), "float32")):
    for i in range(3):
        out[i] = T.Cast("float32", x[i])


@T.prim_func(s_tir=True)
def look_up(x: T.Buffer((3,), "uint8"), table: T.Buffer((256,), "float32"), out: T.Buffer((3,), "float32")):
    for i in range(3):
        out[i] = table[T.Cast("int32", x[i])]


table = np.arange(256, dtype="uint8").view(x.dtype).astype("float32")
main, inputs = (look_up, [x.view("uint8"), table]) if WAY_ROUND else (widen, [x])
out = tvm.runtime.tensor(np.zeros(3, "float32"))
compiled = tvm.compile(main, "llvm")
compiled(*map(tvm.runtime.tensor, inputs), out)
np.testing.assert_array_equal(out.numpy(), x.astype("float32"))
