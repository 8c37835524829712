"""A graph's transposed weights are read where they lie, but only where that can't change what the graph gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import relax, te
from tvm.relax import op

from spvdbg.case.buffers import Buffer
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.stages.saved import Stage, Stages, Tensor
from spvdbg.tvm.ir.convert import IrConverter
from spvdbg.tvm.ir.history import by_name
from tests.tvm_support.lowering import model_of

W = np.arange(12, dtype="float32").reshape(3, 4)


def run(reference, body, *inputs):
    """The graph's result, and how many launches it took."""
    module, convert = relax.transform.LegalizeOps()(model_of(body, *inputs)), IrConverter()
    stage = Stage(None, {name: convert(each) for name, each in by_name(module.functions).items()})
    buffers = {f"in{at}": Buffer.of(each) for at, each in enumerate(inputs)}
    arguments = tuple(Tensor(name, "float32", each.shape) for name, each in buffers.items())
    ran = StageOracle(Stages("main", arguments, (Tensor("out", "float32", ()),), (stage,)), buffers, reference).run(0)
    assert not ran.faults
    return ran.values["out"].tolist(), len(ran.program.kernels)


def computed(shape, element, *tensors):
    return relax.BlockBuilder.current().emit_te(
        lambda *each: te.compute(shape, lambda i, j: element(i, j, *each)), *tensors
    )


def emitted(value):
    return relax.BlockBuilder.current().emit(value)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 4), min_size=2, max_size=4), st.data())
def test_any_order_of_axes_is_read_with_no_launch_of_its_own(reference, shape, data):
    axes = data.draw(st.permutations(range(len(shape))))
    x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    assert run(reference, lambda x: op.negative(op.permute_dims(x, axes)), x) == ((-x.transpose(axes)).tolist(), 1)


def test_a_linear_layer_is_one_launch(reference):
    assert run(reference, op.linear, W[:2] + 1, W) == (((W[:2] + 1) @ W.T).tolist(), 1)


def past_the_row(w):
    return computed((3, 3), lambda i, j, t: t[i, j + 1], emitted(op.permute_dims(w)))


def after_overwriting(w):
    builder, transposed = relax.BlockBuilder.current(), emitted(op.permute_dims(w))
    writer = te.create_prim_func([te.compute(W.shape, lambda *_: 7.0)]).without_attr("global_symbol")
    emitted(relax.call_tir_inplace(builder.add_func(writer, "fill"), (w,), 0, relax.TensorType(W.shape, "float32")))
    return op.negative(transposed)


@pytest.mark.parametrize(
    ("body", "right"),
    [
        (op.permute_dims, W.T),
        (lambda w: op.reshape(op.permute_dims(w), (2, 6)), W.T.reshape(2, 6)),
        (lambda w: op.matmul(w, op.permute_dims(w)), W @ W.T),
        (lambda w: op.negative(op.permute_dims(op.permute_dims(w))), -W),
        (lambda w: op.negative(computed((3, 3), lambda i, j, w: w[j, i], w)), -W[:, :3].T),
        (lambda w: op.negative(computed((3, 3), lambda i, j, w: w[i, i], w)), -W.diagonal()[:, None].repeat(3, 1)),
        (past_the_row, W.T.reshape(-1)[1:10].reshape(3, 3)),
        (after_overwriting, -W.T),
    ],
)
def test_where_the_layout_or_the_moment_matters_the_result_is_still_right(reference, body, right):
    assert run(reference, body, W)[0] == right.tolist()
