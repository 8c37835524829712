"""`batch_norm` of float16 is declared to give float16, and gives float32."""

import sys

import numpy as np
import tvm
from tvm import relax

WAY_ROUND = "--way-round" in sys.argv


x, ones = relax.Var("x", relax.TensorType([1, 2], "float16")), relax.const(np.ones(2), "float16")
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    with builder.dataflow():
        normalised = builder.emit(relax.op.nn.batch_norm(x, ones, ones, ones, ones, axis=1, training=False))
        result = builder.emit_output(normalised[0])
    builder.emit_func_output(result)

module = relax.transform.DecomposeOpsForInference()(builder.get()) if WAY_ROUND else builder.get()
machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
got = machine["main"](tvm.runtime.tensor(np.ones((1, 2), "float16"))).numpy()
assert got.dtype == np.float16, got.dtype
