"""`erf` of float16 is up to 4% off, and can pass 1. It needs Vulkan."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "float16"), out: T.Buffer((2,), "float16")):
    for i in T.thread_binding(2, thread="threadIdx.x"):
        out[i] = T.Cast("float16", T.erf(T.Cast("float32", x[i]))) if WAY_ROUND else T.erf(x[i])


x, out = (tvm.runtime.tensor(np.array([4, -4], "float16"), tvm.vulkan()) for _ in range(2))
compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(x, out)
np.testing.assert_allclose(out.numpy(), [1, -1], rtol=0.01)
