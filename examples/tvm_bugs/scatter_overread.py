"""`slice_scatter` limits its index into the update by the size of the whole tensor, and reads past the update's end.

The value is not used, so lavapipe gets it right all the same. Run this with `spvdbg check`.
"""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.relax.backend import gpu_generic

WAY_ROUND = "--way-round" in sys.argv


x, update = relax.Var("x", relax.TensorType([8], "float32")), relax.Var("update", relax.TensorType([2], "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [x, update]):
    if WAY_ROUND:
        result = R.concat([R.strided_slice(x, [0], [0], [1]), update, R.strided_slice(x, [0], [3], [8])])
    else:
        result = R.slice_scatter(x, update, 1, 3, 1)
    builder.emit_func_output(builder.emit(result))

target = tvm.target.Target({"kind": "vulkan", "from_device": 0})
compiled = tvm.compile(builder.get(), target, relax_pipeline=gpu_generic.get_default_pipeline(target))
inputs = (tvm.runtime.tensor(each, tvm.vulkan()) for each in (np.zeros(8, "float32"), np.ones(2, "float32")))
got = relax.VirtualMachine(compiled, tvm.vulkan())["main"](*inputs).numpy()
np.testing.assert_array_equal(got, [0, 1, 1, 0, 0, 0, 0, 0])
