"""TVM's general scan declares its local buffers outside its threads. SplitHostDevice then gives all threads one copy.

It serves `cumprod`, and any `cumsum` that is exclusive or not along the last axis.
"""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.relax.backend import gpu_generic

WAY_ROUND = "--way-round" in sys.argv


x = relax.Var("x", relax.TensorType([18, 2], "int32"))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    total = R.permute_dims(R.cumsum(R.permute_dims(x), 1)) if WAY_ROUND else R.cumsum(x, 0)
    builder.emit_func_output(builder.emit(total))

target = tvm.target.Target({"kind": "vulkan", "from_device": 0})
compiled = tvm.compile(builder.get(), target, relax_pipeline=gpu_generic.get_default_pipeline(target))
machine, values = relax.VirtualMachine(compiled, tvm.vulkan()), np.ones((18, 2), "int32")
got = machine["main"](tvm.runtime.tensor(values, tvm.vulkan())).numpy()
np.testing.assert_array_equal(got, values.cumsum(0))
