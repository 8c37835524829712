"""In SPIR-V, `a != b` is false if either is a NaN. It needs Vulkan."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "float32"), out: T.Buffer((2,), "int32")):
    for i in T.thread_binding(2, thread="threadIdx.x"):
        if WAY_ROUND:
            out[i] = T.Select(x[i] == T.float32(1), 0, 1)
        else:
            out[i] = T.Select(x[i] != T.float32(1), 1, 0)


x = np.array([1, np.nan], "float32")
out = tvm.runtime.tensor(np.zeros(2, "int32"), tvm.vulkan())
compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(tvm.runtime.tensor(x, tvm.vulkan()), out)
np.testing.assert_array_equal(out.numpy(), x != 1)
