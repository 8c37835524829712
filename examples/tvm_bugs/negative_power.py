"""`pow` of a negative number becomes GLSL's Pow, which is undefined there. It needs Vulkan."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "float32"), out: T.Buffer((1,), "float32")):
    for i in T.thread_binding(1, thread="threadIdx.x"):
        if WAY_ROUND:
            sign: T.let = T.Select(x[0] < 0 and T.floor(x[1] / 2) * 2 != x[1], T.float32(-1), T.float32(1))
            out[i] = sign * T.pow(T.abs(x[0]), x[1])
        else:
            out[i] = T.pow(x[0], x[1])


x = np.array([-2, 3], "float32")
out = tvm.runtime.tensor(np.zeros(1, "float32"), tvm.vulkan())
compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(tvm.runtime.tensor(x, tvm.vulkan()), out)
np.testing.assert_allclose(out.numpy(), x[0] ** x[1], rtol=1e-4)
