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


def model(has_scopes=True, offsets=(), activation="Relu"):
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
        x = node(f"{layer}/dense", activation, x)
    ends = [[onnx.helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, SHAPE)] for each in ("x", x)]
    tensors = [onnx.numpy_helper.from_array(each.astype(np.float32), name) for name, each in weights.items()]
    graph = onnx.helper.make_graph(nodes, "encoder", *ends, tensors)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 14)])


def with_any_rows(source):
    """It ends with a softmax, in a shape that it works out as exporters have it."""
    (given,), (result,) = source.graph.input, source.graph.output
    given.type.tensor_type.shape.dim[0].dim_param = "rows"
    for name, value in {"first": 0, "axes": [0], "rest": [-1]}.items():
        tensor = onnx.numpy_helper.from_array(np.int64(value))
        source.graph.node.append(onnx.helper.make_node("Constant", [], [name], f"/head/{name}", value=tensor))
    for operator, operands, name, attributes in (
        ("Shape", [result.name], "shape", {}),
        ("Gather", ["shape", "first"], "count", {}),
        ("Unsqueeze", ["count", "axes"], "counts", {}),
        ("Concat", ["rest", "counts"], "new_shape", {"axis": 0}),
        ("Reshape", [result.name, "new_shape"], "reshaped", {}),
        ("Flatten", ["reshaped"], "flat", {"axis": 0}),  # Its size is a product, in which no variable stands alone.
        ("Softmax", ["flat"], "y", {}),
    ):
        source.graph.node.append(onnx.helper.make_node(operator, operands, [name], f"/head/{operator}", **attributes))
    result.CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, "elements"]))
    return source


def in_onnx(source, x=INPUT):
    return ReferenceEvaluator(source).run(None, {"x": x})[0]


def on_vulkan(source, *passes, binds_weights=False, x=INPUT):
    module, weights = relax.frontend.detach_params(from_onnx(source, keep_params_in_input=not binds_weights))
    target = tvm.target.Target(TARGET | {"supports_int8": True, "supports_8bit_buffer": True})
    pipeline = tvm.transform.Sequential([*passes, gpu_generic.get_default_pipeline(target)])
    machine = relax.VirtualMachine(tvm.compile(module, target=target, relax_pipeline=pipeline), tvm.vulkan())
    arguments = [x, *(each.numpy() for each in weights.get("main", ()))]
    return machine["main"](*map(on_device, arguments)).numpy()


def in_float16(*inputs):
    return relax.transform.ToMixedPrecision("float16", list(inputs) or None)


def quantising(part, coarse_layer=1):
    """A pass that rounds the weights or the activations of each product to int8, in one layer coarsely."""

    @relax.expr_functor.mutator
    class Quantiser(relax.PyExprMutator):
        seen = 0

        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if call.op.name != "relax.matmul":
                return call
            scale, zero = relax.const(1 / 4 if self.seen == coarse_layer else 1 / 32), relax.const(0, "int8")
            operands, at = list(call.args), ("activations", "weights").index(part)
            operands[at] = relax.op.dequantize(relax.op.quantize(operands[at], scale, zero), scale, zero)
            self.seen += 1
            return relax.op.matmul(*operands)

    def rewrite(function, module, _):
        return Quantiser(module).visit_expr(function)

    return relax.transform.function_pass(rewrite, opt_level=0, name=f"Quantize{part.title()}")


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
        on_vulkan(model(), in_float16("x"), x=INPUT.astype(np.float16))
        on_vulkan(model(activation="Tanh"), relax.transform.FastMathTransform())
        for passes in ((), (wrong_in_layer(1),)):
            on_vulkan(with_any_rows(model()), *passes)
        for passes in ((quantising("weights"),), (quantising("activations"),)):
            on_vulkan(model(), *passes)
        on_vulkan(model(), quantising("activations"), wrong_in_layer(2))
