"""A reduction across threads loses its guard, and writes past the end of the result.

The result itself is right, so run this with `spvdbg check`.
"""

import sys

import numpy as np
import tvm
from tvm import relax
from tvm.s_tir import dlight

WAY_ROUND = "--way-round" in sys.argv


x, w = (relax.Var(name, relax.TensorType([rows, 6], "float32")) for name, rows in (("x", 1), ("w", 6)))
builder = relax.BlockBuilder()
with builder.function("main", [x, w]):
    with builder.dataflow():
        result = builder.emit_output(relax.op.matmul(x, relax.op.permute_dims(w)))
    builder.emit_func_output(result)

target = tvm.target.Target({"kind": "vulkan", "from_device": 0})
with target:
    module = relax.transform.LegalizeOps()(relax.transform.FuseTransposeMatmul()(builder.get()))
    module = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback() if WAY_ROUND else dlight.gpu.GEMV())(module)
a, b = np.ones((1, 6), "float32"), np.eye(6, dtype="float32")
machine = relax.VirtualMachine(tvm.compile(module, target), tvm.vulkan())
got = machine["main"](tvm.runtime.tensor(a, tvm.vulkan()), tvm.runtime.tensor(b, tvm.vulkan())).numpy()
np.testing.assert_array_equal(got, a @ b.T)
