"""A small model in ONNX, named as PyTorch's exporter names one.

With a TVM that has Vulkan, `python -m tests.tvm_support.onnx_model` records its kernels again.
"""

import numpy as np
import onnx
import tvm
from onnx.reference import ReferenceEvaluator
from tvm import relax
from tvm.relax.backend import gpu_generic
from tvm.relax.frontend.onnx import from_onnx

from shaders.sources.kernels import TARGET
from tests.tvm_support.kernels import on_device, recording_models

SHAPE = (2, 8)
LAYERS = 3
INPUT = np.random.default_rng(1).standard_normal(SHAPE, np.float32)


def model(has_scopes=True, offsets=()):
    """A layer's offset is added to all that goes into its product, whose weights then cancel it again."""
    rng, nodes, weights, x = np.random.default_rng(0), [], {}, "x"

    def node(scope, operator, *operands, **attributes):
        name = f"/encoder/{scope}/{operator}" if has_scopes else f"{operator}_{len(nodes)}"
        nodes.append(onnx.helper.make_node(operator, operands, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    for index in range(LAYERS):
        layer, matrix = f"layer.{index}", rng.standard_normal((SHAPE[1], SHAPE[1])) / 3
        weights[bias := f"encoder.{layer}.norm.bias"] = rng.standard_normal(SHAPE[1]) + dict(offsets).get(index, 0)
        weights[unnamed := f"onnx::MatMul_{700 + index}"] = matrix - matrix.mean(0)
        centred = node(f"{layer}/norm", "Sub", x, node(f"{layer}/norm", "ReduceMean", x, axes=[-1]))
        x = node(f"{layer}/dense", "MatMul", node(f"{layer}/norm", "Add", centred, bias), unnamed)
        x = node(f"{layer}/dense", "Relu", x)
    ends = [[onnx.helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, SHAPE)] for each in ("x", x)]
    tensors = [onnx.numpy_helper.from_array(each.astype(np.float32), name) for name, each in weights.items()]
    graph = onnx.helper.make_graph(nodes, "encoder", *ends, tensors)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 14)])


def in_onnx(source):
    return ReferenceEvaluator(source).run(None, {"x": INPUT})[0]


def on_vulkan(source, *passes, binds_weights=False):
    module, weights = relax.frontend.detach_params(from_onnx(source, keep_params_in_input=not binds_weights))
    target = tvm.target.Target(TARGET)
    pipeline = tvm.transform.Sequential([*passes, gpu_generic.get_default_pipeline(target)])
    machine = relax.VirtualMachine(tvm.compile(module, target=target, relax_pipeline=pipeline), tvm.vulkan())
    arguments = [INPUT, *(each.numpy() for each in weights.get("main", ()))]
    return machine["main"](*map(on_device, arguments)).numpy()


def in_float16():
    return relax.transform.ToMixedPrecision(out_dtype="float16")


def wrong_in_layer(index):
    """A pass that takes abs for that layer's ReLU. It rewrites every other one too, and rightly."""

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        seen = 0

        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if call.op.name != "relax.nn.relu":
                return call
            self.seen += 1
            x = call.args[0]
            return relax.op.abs(x) if self.seen == index + 1 else relax.op.maximum(x, relax.const(0.0))

    def rewrite(function, module, _):
        return Rewriter(module).visit_expr(function)

    return relax.transform.function_pass(rewrite, opt_level=0, name="Peephole")


if __name__ == "__main__":
    with recording_models():
        for passes in ((), (in_float16(),), (wrong_in_layer(1),)):
            on_vulkan(model(), *passes)
        on_vulkan(model(), binds_weights=True)
