"""`slice_scatter` limits its index into the update by the size of the whole tensor, and reads past the update's end.

The value is not used. With a tensor as long as this one, the read crashes the process.
"""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op as R

WAY_ROUND = "--way-round" in sys.argv
LENGTH = 1 << 24


x, update = relax.Var("x", relax.TensorType([LENGTH], "float32")), relax.Var("update", relax.TensorType([2], "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [x, update]):
    if WAY_ROUND:
        result = R.concat([R.strided_slice(x, [0], [0], [1]), update, R.strided_slice(x, [0], [3], [LENGTH])])
    else:
        result = R.slice_scatter(x, update, 1, 3, 1)
    builder.emit_func_output(builder.emit(result))

inputs = map(tvm.runtime.tensor, (np.zeros(LENGTH, "float32"), np.ones(2, "float32")))
got = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["main"](*inputs).numpy()
np.testing.assert_array_equal(got[:5], [0, 1, 1, 0, 0])
