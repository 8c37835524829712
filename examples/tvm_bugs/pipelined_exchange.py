"""A software pipeline keeps one copy of shared memory that threads exchange values in. It needs Vulkan."""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


PIPELINE = {} if WAY_ROUND else {"software_pipeline_stage": [0, 1], "software_pipeline_order": [0, 1]}


@T.prim_func(s_tir=True)
def main(x: T.Buffer((3, 2), "int32"), out: T.Buffer((3, 2), "int32")):
    for thread in T.thread_binding(2, thread="threadIdx.x"):
        for row in T.serial(3, annotations=PIPELINE):
            with T.sblock("both"):
                shared = T.sblock_alloc_buffer((2,), "int32", scope="shared")
                with T.sblock("write"):
                    shared[thread] = x[row, thread]
                with T.sblock("read"):
                    out[row, thread] = shared[1 - thread]


x = np.arange(6, dtype="int32").reshape(3, 2)
out = tvm.runtime.tensor(np.zeros((3, 2), "int32"), tvm.vulkan())
compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(tvm.runtime.tensor(x, tvm.vulkan()), out)
np.testing.assert_array_equal(out.numpy(), x[:, ::-1])
