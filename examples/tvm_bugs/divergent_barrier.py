"""Once a loop with a guarded tail is unrolled, ThreadSync puts a barrier inside a branch that only some threads take.

Lavapipe gets it right all the same, so run this with `spvdbg check`.
"""

import sys

import numpy as np
import tvm
from tvm.script import tirx as T

WAY_ROUND = "--way-round" in sys.argv


@T.prim_func(s_tir=True)
def main(out: T.Buffer((4, 40), "int32")):
    for row in T.thread_binding(4, thread="blockIdx.x"):
        for lane in T.thread_binding(16, thread="threadIdx.x"):
            tile = T.alloc_buffer((16,), "int32", scope="shared")
            for part in range(3):
                if part * 16 + lane < 40:
                    tile[lane] = row
                if part * 16 + 15 - lane < 40:
                    out[row, part * 16 + 15 - lane] = tile[15 - lane]


out = tvm.runtime.tensor(np.zeros((4, 40), "int32"), tvm.vulkan())
with tvm.transform.PassContext(config={} if WAY_ROUND else {"tirx.UnrollLoop": {"auto_max_step": 16}}):
    compiled = tvm.compile(main, tvm.target.Target({"kind": "vulkan", "from_device": 0}))
compiled(out)
np.testing.assert_array_equal(out.numpy(), np.indices((4, 40))[0])
