"""A remainder of a negative number becomes OpSRem, which Vulkan leaves undefined there.

Lavapipe gets it right all the same, so run this with `spvdbg check`.
"""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(x: T.Buffer((2,), "int32"), out: T.Buffer((2,), "int32")):
    for i in T.thread_binding(2, thread="threadIdx.x"):
        if WAY_ROUND:
            size: T.let = T.Cast("int32", T.Cast("uint32", T.abs(x[i])) % T.uint32(5))
            out[i] = T.Select(x[i] < 0 and size > 0, 5 - size, size)
        else:
            out[i] = x[i] % 5


x = np.array([-7, 7], "int32")
out = tvm.runtime.tensor(np.zeros(2, "int32"), tvm.vulkan())
compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(tvm.runtime.tensor(x, tvm.vulkan()), out)
np.testing.assert_array_equal(out.numpy(), x % 5)
