"""An int64 index is narrowed to int32, though it is shifted by 32 or more. It needs Vulkan."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(table: T.Buffer((T.int64(8),), "int32"), out: T.Buffer((T.int64(3), T.int64(8)), "int32")):
    for i in T.thread_binding(T.int64(3), thread="blockIdx.x"):
        for j in T.thread_binding(T.int64(8), thread="threadIdx.x"):
            out[i, j] = table[j >> (T.min(i * T.int64(16), T.int64(31)) if WAY_ROUND else i * T.int64(16))]


table = np.arange(8, dtype="int32")
out = tvm.runtime.tensor(np.zeros((3, 8), "int32"), tvm.vulkan())
compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(tvm.runtime.tensor(table, tvm.vulkan()), out)
np.testing.assert_array_equal(out.numpy(), np.arange(8) >> np.arange(0, 48, 16)[:, None])
