"""A float16 model of three layers, the second of which overflows. It needs a TVM with Vulkan."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

WIDTH, GAINS = 32, (30, 3000, 1)
x = relax.Var("x", relax.TensorType((1, WIDTH), "float16"))
weights = [
    relax.Var(f"layers_{index}_weight", relax.TensorType((WIDTH, WIDTH), "float16")) for index in range(len(GAINS))
]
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
print(machine["main"](*(tvm.runtime.tensor(each.astype("float16"), tvm.vulkan()) for each in values)).numpy().max())
