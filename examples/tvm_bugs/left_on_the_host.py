"""No rule of dlight schedules this pooling, and TVM says nothing. The host then crashes on memory of the device."""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.relax.backend import gpu_generic

WAY_ROUND = "--way-round" in sys.argv


x = relax.Var("x", relax.TensorType([1, 6, 4, 4], "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    builder.emit_func_output(builder.emit(R.nn.avg_pool2d(x, 2) if WAY_ROUND else R.nn.adaptive_avg_pool2d(x, 3)))

target = tvm.target.Target({"kind": "vulkan", "from_device": 0})
compiled = tvm.compile(builder.get(), target, relax_pipeline=gpu_generic.get_default_pipeline(target))
ones = tvm.runtime.tensor(np.ones((1, 6, 4, 4), "float32"), tvm.vulkan())
np.testing.assert_array_equal(relax.VirtualMachine(compiled, tvm.vulkan())["main"](ones).numpy(), np.ones((1, 6, 3, 3)))
