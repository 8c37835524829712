"""The memory plan gives away a tensor's storage while a `match_cast` of it is still needed."""

import sys

import numpy as np
import tvm
from tvm import relax

WAY_ROUND = "--way-round" in sys.argv


x, y = (relax.Var(name, relax.TensorType([4], "int32")) for name in "xy")
builder = relax.BlockBuilder()
with builder.function("main", [x, y]):
    first = builder.emit(relax.op.negative(x))
    kept = first if WAY_ROUND else builder.match_cast(first, first.ty)
    second = builder.emit(relax.op.multiply(y, y))
    builder.emit_func_output(builder.emit(relax.op.add(kept, second)))

a, b = np.arange(4, dtype="int32"), np.full(4, 10, "int32")
machine = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())
np.testing.assert_array_equal(machine["main"](tvm.runtime.tensor(a), tvm.runtime.tensor(b)).numpy(), b * b - a)
