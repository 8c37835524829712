"""A test that fails through a real bug of TVM 0.26. It needs a TVM with Vulkan."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op


def test_bias():
    x, period = (
        relax.Var("x", relax.TensorType((6, 16), "float32")),
        relax.Var("period", relax.TensorType((5,), "float32")),
    )
    builder = relax.BlockBuilder()
    with builder.function("main", [x, period]):
        with builder.dataflow():
            result = builder.emit_output(x + op.strided_slice(op.tile(period, 4), [0], [0], [16]))
        builder.emit_func_output(result)
    machine = relax.VirtualMachine(
        tvm.compile(builder.get(), tvm.target.Target.from_device(tvm.vulkan())), tvm.vulkan()
    )

    rows, bias = np.zeros((6, 16), "float32"), np.arange(5, dtype="float32")
    got = machine["main"](*(tvm.runtime.tensor(each, tvm.vulkan()) for each in (rows, bias)))
    assert np.allclose(got.numpy(), rows + np.tile(bias, 4)[:16])
