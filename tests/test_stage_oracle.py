"""Under TVM's default GPU pipeline, every stage of these operators agrees with NumPy."""

import lzma
import math
from dataclasses import replace

import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from tvm.relax import op

from spvdbg.case.buffers import Buffer
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.errors import SpvdbgError
from spvdbg.stages.nodes import BufferLoad, BufferStore, BufferVar, CannotRun, Const, For, PrimCall, PrimFunc, Seq, Var
from spvdbg.stages.saved import Stage, Stages, Tensor, decode, encode
from spvdbg.stages.scope import HostScope
from tests.support import ROOT
from tests.tvm_support.lowering import model_history, saved

pytestmark = pytest.mark.slow


def random(*shape, dtype="float32"):
    return (np.random.default_rng(shape).standard_normal(shape) * (9 if "int" in dtype else 1)).astype(dtype)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


X, IMAGE, INTS = random(5, 12), random(1, 2, 6, 6), random(5, 12, dtype="int32")
WINDOWS = sliding_window_view(IMAGE, (3, 3), (2, 3))
OPERATORS = {
    "softmax": (op.nn.softmax, [X], softmax(X)),
    "matmul": (op.matmul, [X, random(12, 7)], X @ random(12, 7)),
    "gemv": (op.matmul, [X[:1], random(12, 64)], X[:1] @ random(12, 64)),
    "sum": (lambda x: op.sum(x, 1), [X], X.sum(1)),
    "argmax": (lambda x: op.argmax(x, 1), [X], X.argmax(1)),
    "rms_norm": (op.nn.rms_norm, [X, X[0]], X / np.sqrt((X * X).mean(1, keepdims=True) + 1e-5) * X[0]),
    "conv2d": (op.nn.conv2d, [IMAGE, random(3, 2, 3, 3)], np.einsum("nchwij,ocij->nohw", WINDOWS, random(3, 2, 3, 3))),
    "max_pool": (lambda x: op.nn.max_pool2d(x, 3), [IMAGE], WINDOWS.max((4, 5))),
    "take": (lambda x, at: op.take(x, at, 1), [X, np.int32([3, 0, 11])], X[:, [3, 0, 11]]),
    "concat": (lambda a, b: op.concat([a, b], 1), [X, X[:, :5]], np.hstack([X, X[:, :5]])),
    "transpose": (op.permute_dims, [X], X.T),
    "gelu": (op.nn.gelu, [X], X * (1 + np.vectorize(math.erf)(X / 2**0.5)).astype("float32") / 2),
    "log": (lambda x: op.log(op.abs(x)), [X], np.log(np.abs(X))),
    "floor_mod": (op.floor_mod, [INTS, INTS.T.reshape(5, 12) | 1], INTS % (INTS.T.reshape(5, 12) | 1)),
    "less": (op.less, [X, X[::-1]], X[::-1] > X),
    "float16": (op.multiply, [X.astype("float16")] * 2, X.astype("float16") ** 2),
    "bfloat16": (op.add, [X.astype(ml_dtypes.bfloat16)] * 2, (2 * X).astype(ml_dtypes.bfloat16)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_every_stage_agrees_with_numpy(name, reference):
    body, inputs, right = OPERATORS[name]
    history = model_history(body, *inputs)
    (function,) = set(history.hosts.values())
    for entry in ("main", function):
        stages, buffers = saved(history, entry, inputs, right)
        oracle = StageOracle(stages, buffers, reference)
        assert len(stages.stages) > 5
        for index, stage in enumerate(stages.stages):
            run = oracle.run(index)
            assert not run.faults and not oracle.difference_at(index), stage.name
            np.testing.assert_allclose(run.values["out"].astype(float), right.astype(float), 1e-4, 1e-5)


def elementwise(operation, x, source, target):
    """A function made by hand, since TVM lowers few narrow types."""
    zero, one, length = (Const(each, "int64") for each in (0, 1, x.size))
    index = Var("i", "int64")
    given, out = (
        BufferVar(name, dtype, (length,), (), zero, "global") for name, dtype in (("x", source), ("out", target))
    )
    store = BufferStore(out, PrimCall(operation, (BufferLoad(given, (index,), source),), target), (index,))
    function = PrimFunc((given, out), For(index, zero, length, one, store))
    tensors = Tensor("x", source, x.shape), Tensor("out", target, x.shape)
    buffers = {"x": Buffer.of(x), "out": Buffer("float32", x.shape)}
    return Stages("f", tensors, tensors[1:], (Stage(None, {"f": function}),)), buffers


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e3m4"])
def test_narrow_floats_convert_as_ml_dtypes_has_it(dtype, reference):
    codes = np.arange(256 ** np.dtype(dtype).itemsize).astype(f"u{np.dtype(dtype).itemsize}")
    with np.errstate(all="ignore"):
        values = codes.view(dtype).astype("float32")
        between = np.concatenate([values, values * 1.03, values * 0.49, values[1:] / 2 + values[:-1] / 2])
        rounded = between.astype(dtype).astype("float32")
    widened = StageOracle(*elementwise("cast", codes, dtype, "float32"), reference).run(0).values["out"]
    np.testing.assert_array_equal(widened, values)
    narrowed = StageOracle(*elementwise("cast", between, "float32", dtype), reference).run(0).values["out"]
    np.testing.assert_array_equal(narrowed.view(dtype).astype("float32"), rounded)


def test_a_size_is_solved_for_its_variables_only_if_all_else_agrees():
    batch, length = Var("batch", "int64"), Var("length", "int64")
    rows = PrimCall("mul", (PrimCall("mul", (batch, length), "int64"), Const(12, "int64")), "int64")
    scope = HostScope({length: 5})
    scope.solve([(rows, 181)], [])
    scope.solve([(rows, 180)], [(PrimCall("add", (batch, length), "int64"), 9)])
    assert batch not in scope.numbers
    scope.solve([(rows, 180)], [(PrimCall("add", (batch, length), "int64"), 8)])
    assert scope.numbers[batch] == 3
    (scope := HostScope()).solve([(rows, 180)], [])
    assert scope.evaluate(rows) == 180


def test_what_it_can_not_run_is_named(reference):
    with pytest.raises(CannotRun, match=r"T\.tvm_mma_sync"):
        StageOracle(*elementwise("tvm_mma_sync", X[0], "float32", "float32"), reference).run(0)


def test_a_small_file_can_not_stand_for_an_endless_function(reference):
    stages, buffers = elementwise("exp", X[0], "float32", "float32")
    function, body = stages.stages[0].functions["f"], Seq()
    for _ in range(60):
        body = Seq((body, body))
    function = replace(function, body=replace(function.body, body=body))
    with pytest.raises(CannotRun, match="nodes"):
        StageOracle(replace(stages, stages=(Stage(None, {"f": function}),)), buffers, reference).run(0)


def with_rows(change):
    """The file of a small function, after `change` has edited its rows, which it is given by their kinds."""
    file = msgspec.msgpack.decode(encode(elementwise("exp", X[0], "float32", "float32")[0]))
    change({row[0]: row for row in file["nodes"]})
    return msgspec.msgpack.encode(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows["For"][1].pop(),
        lambda rows: rows["For"][1].append(0),
        lambda rows: rows["Store"][1].reverse(),
        lambda rows: rows["Store"].__setitem__(0, "Goto"),
        lambda rows: rows["Const"].__setitem__(4, "one"),
        lambda rows: rows["Load"][1].append(999),
        lambda rows: rows["Buffer"][1].__setitem__(1, rows["Buffer"][1][0]),
    ],
)
def test_a_node_that_does_not_fit_its_kind_is_refused(change):
    with pytest.raises(SpvdbgError, match=r"stages\.bin is damaged.*node \d+ is no well-formed"):
        decode(with_rows(change))


def test_a_function_of_an_unknown_buffer_opens_and_is_not_run(reference):
    stages = decode(with_rows(lambda rows: rows["Buffer"].__setitem__(slice(3), ["Unknown", [], "the layout of out"])))
    with pytest.raises(CannotRun, match="the layout of out"):
        StageOracle(stages, elementwise("exp", X[0], "float32", "float32")[1], reference).run(0)


@pytest.mark.parametrize("name", ["graph", "function"])
def test_stages_that_a_release_stored_still_run(name, reference):
    stages = decode(lzma.decompress((ROOT / "tests" / "released_stages" / f"softmax-{name}.bin.xz").read_bytes()))
    oracle = StageOracle(stages, {"in0": Buffer.of(X), "out": Buffer("float32", X.shape)}, reference)
    for index in range(len(stages.stages)):
        np.testing.assert_allclose(oracle.run(index).values["out"], softmax(X), rtol=1e-5)


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_is_refused_or_run(reference, data):
    stages, buffers = elementwise("exp", X[0], "float32", "float32")
    damaged = bytearray(encode(stages))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert StageOracle(decode(bytes(damaged)), buffers, reference).run(0).values
    except (SpvdbgError, CannotRun) as error:
        assert str(error)
