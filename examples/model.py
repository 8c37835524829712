"""A model whose second layer overflows float16, unless it is given `float32`. It needs a TVM with Vulkan."""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

WIDTH, GAINS = 32, (30, 3000, 1)
DTYPE = sys.argv[1] if sys.argv[1:] else "float16"
x = relax.Var("x", relax.TensorType((1, WIDTH), DTYPE))
weights = [relax.Var(f"layers_{index}_weight", relax.TensorType((WIDTH, WIDTH), DTYPE)) for index in range(len(GAINS))]
builder = relax.BlockBuilder()
with builder.function("main", [x, *weights], {"num_input": 1}):
    with builder.dataflow():
        hidden = x
        for each in weights:
            hidden = builder.emit(op.matmul(hidden, each))
        result = builder.emit_output(hidden)
    builder.emit_func_output(result)
machine = relax.VirtualMachine(
    tvm.compile(builder.get(), target=tvm.target.Target.from_device(tvm.vulkan())), tvm.vulkan()
)

values = [np.linspace(0, 1, WIDTH)[None], *(np.eye(WIDTH) * gain for gain in GAINS)]
print(machine["main"](*(tvm.runtime.tensor(each.astype(DTYPE), tvm.vulkan()) for each in values)).numpy().max())
