"""The GPU's `cumsum` reads shared memory that another thread is writing.

Lavapipe gets it right all the same, so run this with `spvdbg check`.
"""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax.backend import gpu_generic

WAY_ROUND = "--way-round" in sys.argv


x, triangle = relax.Var("x", relax.TensorType([2, 18], "float32")), relax.const(np.tri(18).T.copy(), "float32")
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    builder.emit_func_output(builder.emit(relax.op.matmul(x, triangle) if WAY_ROUND else relax.op.cumsum(x, 1)))

target = tvm.target.Target({"kind": "vulkan", "from_device": 0})
compiled = tvm.compile(builder.get(), target, relax_pipeline=gpu_generic.get_default_pipeline(target))
machine, values = relax.VirtualMachine(compiled, tvm.vulkan()), np.ones((2, 18), "float32")
got = machine["main"](tvm.runtime.tensor(values, tvm.vulkan())).numpy()
np.testing.assert_array_equal(got, values.cumsum(1))
