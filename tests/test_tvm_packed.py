"""Graphs that call packed functions, or branch on what they compute, are compared with their definitions."""

import numpy as np
import pytest
import tvm
from tvm import relax

import spvdbg
from spvdbg.tvm import registry
from tests.test_tvm_coverage import adding_one_to
from tests.test_tvm_decorator import failure_of, in_an_empty_folder, random_rows  # noqa: F401
from tests.tvm_support import kernels, paged_decoder, stand_in
from tests.tvm_support.kernels import WIDTH, build, on_device

pytestmark = pytest.mark.slow

ROWS = relax.TensorType((4, WIDTH), "float32")


def replacing(module, by):
    return tvm.transform.module_pass(lambda *_: by, opt_level=0, name="Replace")(module)


def coverage_of(test):
    """Of a run in which nothing is at fault but the test's last assertion."""

    def failing():
        test()
        raise AssertionError

    note, diagnosis = failure_of(failing)
    assert diagnosis["verdict"] == "definition-mismatch", note
    return diagnosis["coverage"]


@pytest.fixture
def sizes_from_the_driver(monkeypatch):
    """Only the driver knows the sizes of a cache's own buffers."""
    if not stand_in.has_real_vulkan():
        monkeypatch.setattr("spvdbg.tvm.watching.memory.allocated_size", stand_in.allocation_size)


@pytest.mark.usefixtures("sizes_from_the_driver")
def test_all_of_a_paged_decoder_is_checked():
    graph = paged_decoder.compiled(paged_decoder.attention_graph())

    def decoding():
        got = paged_decoder.on_vulkan(graph, paged_decoder.new_cache())
        np.testing.assert_allclose(got, paged_decoder.in_numpy(), rtol=1e-3, atol=1e-4)

    coverage = coverage_of(decoding)
    assert (coverage["launches"], coverage["unchecked"]) == (16, 0)


@pytest.mark.usefixtures("sizes_from_the_driver")
def test_a_fault_of_the_graph_that_reaches_its_result_only_through_attention():
    wrong = replacing(paged_decoder.attention_graph(), paged_decoder.attention_graph(relax.op.sin))
    graph = paged_decoder.compiled(wrong)
    _, diagnosis = failure_of(lambda: paged_decoder.on_vulkan(graph, paged_decoder.new_cache()), check=True)
    assert (diagnosis["verdict"], diagnosis["source"]["pass"]) == ("wrong-codegen", "Replace")


def graph_of(body):
    """`body` is given a builder, a function that adds 1, and the graph's two arguments."""
    builder, arguments = relax.BlockBuilder(), [relax.Var(name, ROWS) for name in "ab"]
    half = builder.add_func(adding_one_to(0)["half"], "half")
    with builder.function("main", arguments):
        builder.emit_func_output(body(builder, lambda x: relax.call_tir(half, [x], ROWS), *arguments))
    return builder.get()


def doubling(x):
    return relax.call_dps_packed("test.double", [x], ROWS)


def through_an_output(builder, add_one, a, _):
    return builder.emit(add_one(doubling(add_one(a))))


def through_a_result(builder, add_one, a, _):
    return builder.emit(add_one(relax.call_pure_packed("test.doubled", add_one(a), ty_args=ROWS)))


def in_place(builder, add_one, a, _):
    doubled = relax.op.call_inplace_packed("test.double_in_place", add_one(a), inplace_indices=0, ty_args=ROWS)
    return builder.emit(add_one(doubled))


def on_a_branch(builder, add_one, a, b):
    condition = relax.call_pure_packed("test.is_positive", add_one(a), ty_args=relax.TensorType((), "bool"))
    return builder.emit(relax.If(builder.emit(condition), add_one(doubling(add_one(a))), add_one(b)))


@pytest.fixture(autouse=True)
def packed_functions():
    with (
        registry.replaced("test.double", lambda x, out: out.copyfrom(2 * x.numpy()) and None),
        registry.replaced("test.doubled", lambda x: on_device(2 * x.numpy())),
        registry.replaced("test.double_in_place", lambda x: x.copyfrom(2 * x.numpy())),
        registry.replaced("test.is_positive", lambda x: tvm.runtime.tensor(np.array(x.numpy().min() > 0))),
    ):
        yield


def run(compiled, a, b):
    return kernels.run_relax(relax.VirtualMachine(compiled, tvm.vulkan()), a, b)


@pytest.mark.parametrize("body", [through_an_output, through_a_result, in_place, on_a_branch])
def test_a_packed_call_is_followed_and_what_it_is_given_is_compared(body):
    a, b = np.abs(random_rows()), np.abs(random_rows()) + 5
    sound = build(graph_of(body))
    np.testing.assert_allclose(run(sound, a, b), 2 * (a + 1) + 1, rtol=1e-6)
    assert coverage_of(lambda: [run(sound, a, b), run(sound, -b, a)])["unchecked"] == 0

    swapped = graph_of(lambda builder, add_one, a, b: body(builder, add_one, b, a))
    wrong = build(replacing(graph_of(body), swapped))
    _, diagnosis = failure_of(run, wrong, a, b, check=True)
    assert (diagnosis["verdict"], diagnosis["source"]["pass"]) == ("wrong-codegen", "Replace")


def test_a_pass_that_lawfully_reorders_packed_calls_is_not_accused():
    def in_order(names):
        def body(builder, add_one, a, b):
            given = {"first": a, "second": b}
            made = {name: builder.emit(doubling(add_one(given[name])), name) for name in names}
            return relax.Tuple([made["first"], made["second"]])

        return graph_of(body)

    compiled = build(replacing(in_order(["first", "second"]), in_order(["second", "first"])))

    @spvdbg.debug(check=True)
    def both():
        relax.VirtualMachine(compiled, tvm.vulkan())["main"](on_device(random_rows()), on_device(random_rows() + 5))

    with pytest.warns(UserWarning, match=r"(?s)spvdbg: unknown.*another\s+order"):
        both()
