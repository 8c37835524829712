"""`adaptive_avg_pool2d` restarts its sum on each row, if only the last axis doesn't divide evenly."""

import sys

import numpy as np
import tvm
from tvm import relax

WAY_ROUND = "--way-round" in sys.argv


x = relax.Var("x", relax.TensorType([1, 1, 4, 3], "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    given = builder.emit(relax.op.nn.avg_pool2d(x, (2, 1), (2, 1))) if WAY_ROUND else x
    builder.emit_func_output(builder.emit(relax.op.nn.adaptive_avg_pool2d(given, (2, 2))))

values = np.arange(12, dtype="float32").reshape(1, 1, 4, 3)
got = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["main"](tvm.runtime.tensor(values)).numpy()
right = [[values[0, 0, row : row + 2, column : column + 2].mean() for column in (0, 1)] for row in (0, 2)]
np.testing.assert_allclose(got[0, 0], right)
