"""Every call is compared with its definition, and what can't be is never taken for right.

Each broken pass leaves a kernel that the stand-in has recorded, so these need no TVM with Vulkan.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax, tirx
from tvm.script import tirx as T

import spvdbg
from spvdbg.comparison.survey import Survey
from tests.test_tvm_capture import SHIFT
from tests.test_tvm_decorator import failure_of, in_an_empty_folder, random_rows, scale  # noqa: F401
from tests.tvm_support import kernels
from tests.tvm_support.kernels import WIDTH, build, on_device
from tests.tvm_support.lowering import break_pass

pytestmark = pytest.mark.slow

SOUND_CALLS = 70


@pytest.fixture
def wrong_for_large_factors(monkeypatch):
    """It is defined to add a factor of 100 or more, and the pass has it multiply by every one."""

    @T.prim_func(s_tir=True)
    def scale(x_handle: T.handle, out_handle: T.handle, factor: T.float32):
        rows = T.int32()
        x = T.match_buffer(x_handle, (rows, WIDTH), "float32")
        out = T.match_buffer(out_handle, (rows, WIDTH), "float32")
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = T.Select(factor < 100, x[row, lane] * factor, x[row, lane] + factor)

    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", lambda node: getattr(node, "true_value", None))
    return build(scale)


def blame(diagnosis):
    return diagnosis["verdict"], diagnosis["launch"], diagnosis["source"]["pass"]


def test_a_function_that_is_wrong_only_in_a_late_call(wrong_for_large_factors):
    def calls():
        x, out = on_device(random_rows()), on_device(random_rows())
        for factor in [2.0] * SOUND_CALLS + [100.0, 2.0]:
            wrong_for_large_factors(x, out, factor)

    note, diagnosis = failure_of(calls, check=True)
    assert blame(diagnosis) == ("wrong-codegen", SOUND_CALLS, "tirx.FlattenBuffer")
    assert "Checked 72 of 72 launches: 71 right, 1 faulty." in note


def test_a_call_in_place_is_compared_too(wrong_for_large_factors, recwarn):
    def in_place(factor):
        x = on_device(random_rows())
        wrong_for_large_factors(x, x, factor)

    spvdbg.debug(check=True)(in_place)(2.0)
    assert not [each for each in recwarn if "spvdbg" in str(each.message)]
    assert blame(failure_of(in_place, 100.0, check=True)[1]) == ("wrong-codegen", 0, "tirx.FlattenBuffer")


def test_an_output_whose_every_store_was_dropped(monkeypatch):
    @T.prim_func(s_tir=True)
    def half(
        x: T.Buffer((4, WIDTH), "float32"), out: T.Buffer((4, WIDTH), "float32"), copy: T.Buffer((4, WIDTH), "float32")
    ):
        for row in T.thread_binding(4, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = x[row, lane] + T.float32(1)
                copy[row, lane] = x[row, lane]

    def dropping(node):
        return tirx.Evaluate(0) if isinstance(node, tirx.BufferStore) and node.buffer.name == "copy" else None

    def copied():
        x, out, copy = (on_device(random_rows()) for _ in range(3))
        compiled(x, out, copy)
        assert np.array_equal(copy.numpy(), x.numpy())

    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", dropping)
    compiled = build(half)
    _, diagnosis = failure_of(copied)
    assert blame(diagnosis) == ("wrong-codegen", 0, "tirx.FlattenBuffer")
    assert diagnosis["source"]["before"].startswith("copy[")


@pytest.fixture
def without_its_weights(monkeypatch):
    """The pass drops the only use of an input, so no kernel is given that. With weights of 1 it would be right."""

    @T.prim_func(s_tir=True)
    def half(
        x: T.Buffer((4, WIDTH), "float32"), scales: T.Buffer((4,), "float32"), out: T.Buffer((4, WIDTH), "float32")
    ):
        for row in T.thread_binding(4, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = x[row, lane] * scales[row] + T.float32(1)

    def dropping(node):
        return node.a if isinstance(node, tirx.Mul) and isinstance(node.b, tirx.BufferLoad) else None

    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", dropping)
    return build(half)


def weigh(function, weight):
    function(on_device(random_rows()), on_device(np.full(4, weight, np.float32)), on_device(random_rows()))


def test_an_input_that_no_kernel_is_given_counts_with_its_real_values(without_its_weights, recwarn):
    spvdbg.debug(check=True)(weigh)(without_its_weights["half"], 1)
    assert not [each for each in recwarn if "spvdbg" in str(each.message)]
    for function in without_its_weights, without_its_weights["half"]:
        assert blame(failure_of(weigh, function, 3, check=True)[1]) == ("wrong-codegen", 0, "tirx.FlattenBuffer")


def test_such_an_input_whose_values_were_not_seen_leaves_its_call_unchecked(without_its_weights):
    function = tvm.get_global_func("ffi.ModuleGetFunction")(without_its_weights.jit(), "half", True)
    with pytest.warns(match="no kernel is given the input scales"):
        spvdbg.debug(check=True)(weigh)(function, 3)


def adding_one_to(chosen):
    """A graph of two arguments, which uses one."""

    @T.prim_func(s_tir=True, private=True)
    def half(x: T.Buffer((4, WIDTH), "float32"), out: T.Buffer((4, WIDTH), "float32")):
        T.func_attr({"tirx.is_scheduled": True})
        for row in T.thread_binding(4, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = x[row, lane] + T.float32(1)

    rows, builder = relax.TensorType((4, WIDTH), "float32"), relax.BlockBuilder()
    arguments = [relax.Var(name, rows) for name in "ab"]
    with builder.function("main", arguments):
        call = relax.call_tir(builder.add_func(half, "half"), [arguments[chosen]], rows)
        builder.emit_func_output(builder.emit(call))
    return builder.get()


def test_a_graph_that_is_wrong_only_in_a_late_call():
    swap = tvm.transform.module_pass(lambda *_: adding_one_to(1), opt_level=0, name="Swap")
    compiled = build(swap(adding_one_to(0)))

    def calls():
        machine, x = relax.VirtualMachine(compiled, tvm.vulkan()), random_rows()
        for other in [x] * SOUND_CALLS + [-x]:
            assert np.array_equal(kernels.run_relax(machine, x, other), x + 1)

    _, diagnosis = failure_of(calls)
    assert blame(diagnosis) == ("wrong-codegen", None, "Swap")
    assert (diagnosis["coverage"]["right"], diagnosis["coverage"]["faulty"]) == (SOUND_CALLS, 1)


def test_launches_of_two_threads_at_once_are_unchecked():
    def launcher():
        return partial(build(kernels.scale()), on_device(random_rows()), on_device(random_rows()), 2.0)

    def together():
        (launch := launcher())()
        with ThreadPoolExecutor() as pool:
            pool.submit(launch).result()

    def in_turn():
        launch = launcher()
        for _ in range(2):
            with ThreadPoolExecutor() as pool:
                pool.submit(launch).result()

    with pytest.warns(UserWarning, match=r"more\s+than\s+one\s+thread"):
        spvdbg.debug(check=True)(together)()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "spvdbg")
        spvdbg.debug(check=True)(in_turn)()


@pytest.fixture
def as_in_a_library(monkeypatch):
    monkeypatch.setattr("spvdbg.tvm.watching.kernel.CompiledKernel.history", None)


@pytest.mark.usefixtures("as_in_a_library")
def test_with_no_definition_a_test_is_neither_cleared_nor_blamed():
    with pytest.warns(UserWarning, match="Checked 0 of 1 launches: 1 unchecked"):
        spvdbg.debug(check=True)(scale)()
    note, diagnosis = failure_of(scale, 3.0)
    assert diagnosis["verdict"] == "unknown" and "kernels from a library have no definitions" in note


@pytest.mark.usefixtures("as_in_a_library")
def test_a_good_build_is_compared_with_every_launch():
    with spvdbg.capture({"scale_kernel": SHIFT}):
        shift = build(kernels.scale())

    def scaled():
        for value in [2] * 10 + [3]:  # 2 + 2 is 2 * 2
            x, out = (on_device(np.full((4, WIDTH), each, np.float32)) for each in (value, 0))
            shift(x, out, 2.0)
            assert (out.numpy() == 2 * value).all()

    _, diagnosis = failure_of(scaled, good={"scale_kernel": (kernels.RECORDED / "scale_kernel.spv").read_bytes()})
    assert (diagnosis["verdict"], diagnosis["launch"]) == ("wrong-codegen", 10)


@pytest.fixture
def printed(monkeypatch, capsys):
    monkeypatch.setattr("spvdbg.tvm.pytest_plugin.uncaptured", nullcontext)
    return lambda: " ".join(capsys.readouterr().err.split())


def test_an_accepted_finding_is_only_a_warning():
    def overruns():
        build(kernels.overrun())(on_device(random_rows()[0]), on_device(random_rows()[0]))

    assert failure_of(overruns, check=True)[1]["verdict"] == "undefined-behaviour"
    Path("spvdbg.toml").write_text('[[accept]]\nkind = "out-of-bounds"\nkernel = "*"\nreason = "It is padded."')
    with pytest.warns(UserWarning, match="It is padded"):
        spvdbg.debug(check=True)(overruns)()


def test_ctrl_c_in_the_survey_prints_what_is_known(monkeypatch, printed):
    def interrupting(survey, run, each, *others):
        if each.index == 2:
            raise KeyboardInterrupt
        mark(survey, run, each, *others)

    def calls():
        compiled, x, out = build(kernels.overrun()), on_device(random_rows()[0]), on_device(random_rows()[0])
        for _ in range(3):
            compiled(x, out)

    mark = Survey._mark
    monkeypatch.setattr(Survey, "_mark", interrupting)
    with pytest.raises(KeyboardInterrupt):
        spvdbg.debug(check=True)(calls)()
    said = printed()
    assert "undefined-behaviour" in said and "spvdbg was interrupted" in said
    assert "Checked 2 of 3 launches: 2 faulty, 1 unchecked." in said and said.count("Launch 2 was not checked") == 1


def test_ctrl_c_in_the_test_clears_nothing(printed):
    def interrupted():
        scale()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        spvdbg.debug(check=True)(interrupted)()
    said = printed()
    assert "spvdbg: unknown" in said and "Checked 0 of 1 launches" in said
