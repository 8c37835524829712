"""Faults planted in TVM's real passes. The oracle's own translation of the last stage stands in for the generator."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, tirx
from tvm.relax import op
from tvm.relax.backend import gpu_generic
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import spvdbg
from spvdbg.comparison.definitions import Definitions
from spvdbg.comparison.marks import Departing
from spvdbg.comparison.run import Call, Place
from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.diagnose.examine.stages.search import first_wrong_stage
from spvdbg.report.html import report_page
from spvdbg.report.text import as_text
from spvdbg.stages.overrun import certain_overruns
from spvdbg.stages.saved import decode, encode
from spvdbg.stages.translate import translate
from spvdbg.tvm.ir.convert import IrConverter
from spvdbg.tvm.watching.kernel import CompiledKernel
from tests.planted.fault import rewritten
from tests.tvm_support.lowering import TARGET, break_pass, history_of, model_history, model_of, saved

X = np.random.default_rng(0).standard_normal((6, 16)).astype("float32")
MIRRORED = X[:, ::-1]


def compiled(history, entry, inputs, right, reference):
    stages, buffers = saved(history, entry, inputs, right)
    program = translate(stages, stages.stages[-1], buffers)
    stages = replace(stages, results=(replace(stages.results[0], buffer=program.results[0].buffer),))
    if not stages.is_graph:
        stages = replace(stages, arguments=(*stages.arguments[:-1], *stages.results))
    case = replace(program.case, buffers=buffers | dict(program.case.buffers), stages=encode(stages))
    assert StageOracle(stages, case.buffers, reference).run(0)
    return replace(case, expected={program.results[0].buffer: right}, rtol=1e-4, atol=1e-5)


def mirror(length=16):
    @T.prim_func(s_tir=True)
    def mirror(x: T.Buffer((6, 16), "float32"), y: T.Buffer((6, 16), "float32")):
        for row in T.thread_binding(6, "blockIdx.x"):
            for lane in T.thread_binding(length, "threadIdx.x"):
                tile = T.alloc_buffer((32,), "float32", scope="shared")
                tile[lane] = x[row, lane] * T.float32(3) - T.float32(1)
                y[row, lane] = tile[length - 1 - lane]

    return mirror


def diagnosis_of(reference, function=None, right=MIRRORED * 3 - 1):
    case = compiled(history_of(function or mirror()), "mirror", [X], right, reference)
    return spvdbg.bisect(case, reference)


def adding(node):
    return node.a + node.b if isinstance(node, tirx.Sub) and str(node.ty.dtype) == "float32" else None


def test_a_sound_build_passes_and_a_wrong_expectation_accuses_nobody(reference):
    assert diagnosis_of(reference).verdict == "pass"
    found = diagnosis_of(reference, right=MIRRORED * 3)
    assert (found.verdict, found.entry, found.source.pass_name) == ("definition-mismatch", None, None)


@pytest.mark.parametrize(
    ("owner", "factory"), [(s_tir, "LowerOpaqueBlock"), (tirx, "StorageRewrite"), (tirx, "LowerIntrin")]
)
def test_the_pass_and_the_statement_are_named(owner, factory, monkeypatch, reference):
    break_pass(monkeypatch, owner.transform, factory, adding)
    found = diagnosis_of(reference)
    assert (found.verdict, found.source.pass_name) == ("wrong-codegen", f"{owner.__name__[4:]}.{factory}")
    assert found.source.before.endswith("* 3.0 - 1.0") or "-1.0" in found.source.before
    assert found.source.statement.startswith("tile[") and "- 1.0" not in found.source.statement
    assert "96 of 96 elements differ" in " ".join(as_text(found).split()) and "TVMScript" in report_page(found)


def row_sums():
    @T.prim_func(s_tir=True)
    def mirror(x: T.Buffer((6, 16), "float32"), y: T.Buffer((6,), "float32")):
        for row in T.thread_binding(6, "threadIdx.x"):
            y[row] = T.float32(7)
            y[row] = T.float32(0)
            for tile in range(4):
                for k in T.unroll(4):
                    y[row] = y[row] + x[row, tile * 4 + k]

    return mirror


def shortening(node):
    is_chosen = isinstance(node, tirx.For) and node.loop_var.name == "tile"
    return tirx.For(node.loop_var, node.min, 3, node.kind, node.body) if is_chosen else None


def dropping_the_zero(node):
    return tirx.Evaluate(0) if isinstance(node, tirx.BufferStore) and getattr(node.value, "value", 1) == 0 else None


def repeating_a_copy(node):
    is_last_copy = isinstance(node, tirx.Add) and getattr(node.b, "value", None) == 3
    return node.a + 2 + tirx.Mul(node.a, 0) if is_last_copy else None


@pytest.mark.parametrize(
    ("factory", "rule", "before", "after"),
    [
        ("FlattenBuffer", shortening, r"for tile in range\(4\): y", r"for tile in range\(3\): y"),
        ("FlattenBuffer", dropping_the_zero, r"y\[threadIdx.x\] = 0.0", r"\(removed\)"),
        ("UnrollLoop", repeating_a_copy, r".* \+ k\]", r".* \+ 2 \+ .*"),
    ],
)
def test_what_the_pass_changed_is_shown_and_not_a_store_that_passes_it_on(
    factory, rule, before, after, monkeypatch, reference
):
    break_pass(monkeypatch, tirx.transform, factory, rule)
    source = diagnosis_of(reference, row_sums(), X.sum(1)).source
    assert source.pass_name == f"tirx.{factory}"
    assert re.match(before, source.before) and re.match(after, source.statement), source


@pytest.mark.parametrize("negated", [False, True])
def test_a_graph_takes_the_branch_that_its_argument_chooses(negated, reference):
    @I.ir_module
    class Branching:
        @R.function
        def main(flag: R.Tensor((), "bool"), x: R.Tensor((6, 16), "float32")):
            if flag:  # noqa: SIM108 (Relax has no conditional expression)
                y = R.negative(x)
            else:
                y = R.add(x, x)
            return y

    history = history_of(Branching, relax_pipeline=gpu_generic.get_default_pipeline(tvm.target.Target(TARGET)))
    stages, buffers = saved(history, "main", [np.array(negated), X], X)
    oracle = StageOracle(stages, buffers, reference)
    for index in (0, len(stages.stages) - 1):
        np.testing.assert_array_equal(oracle.run(index).values["out"], -X if negated else X + X)


def test_a_saved_case_gives_the_same_answer(monkeypatch, reference, tmp_path):
    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", adding)
    found = diagnosis_of(reference)
    spvdbg.save_case(found.case, tmp_path)
    assert spvdbg.bisect(spvdbg.load_case(tmp_path), reference).source == found.source


def test_barriers_that_were_never_inserted(reference):
    with tvm.transform.PassContext(disabled_pass=["s_tir.ThreadSync"]):
        found = diagnosis_of(reference)
    assert (found.verdict, found.source.pass_name) == ("undefined-behaviour", "s_tir.ThreadSync")
    assert "did not run" in found.summary


def test_an_overrun_is_traced_to_the_author_s_line(reference):
    found = diagnosis_of(reference, mirror(32))
    assert (found.verdict, found.source.stage) == ("undefined-behaviour", "definition")
    assert found.source.line.startswith("test_stage_search.py:")


def test_the_generator_s_instruction_is_found_and_fixed(reference):
    case = compiled(history_of(mirror()), "mirror", [X], MIRRORED * 3 - 1, reference)
    shader = case.launches[0].shader
    found = first_wrong_stage(case.with_shader(shader, rewritten(shader, "OpFMul", "OpFDiv")), reference)
    assert (found.source.stage, found.source.statement[:5]) == ("codegen", "tile[")
    assert [each.opcode for _, each in found.good.find("OpFMul", "OpFDiv")] == ["OpFMul"]


def test_a_passing_overread_is_not_blamed_for_the_generator_s_undefined_result(monkeypatch, reference):
    def overreading(node):
        """RemoveNoOp takes the read out again."""
        if isinstance(node, tirx.BufferStore) and node.buffer.name == "y":
            return tirx.SeqStmt([tirx.Evaluate(tirx.BufferLoad(node.buffer, [node.indices[0] + 4096])), node])
        return None

    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", overreading)
    case = compiled(history_of(mirror()), "mirror", [X], MIRRORED * 3 - 1, reference)
    shader = case.launches[0].shader
    dividing_by_zero = case.with_shader(shader, rewritten(shader, "OpISub", "OpSDiv"))
    assert {each.kind for each in reference.run(dividing_by_zero).faults} == {"undefined-result"}
    assert first_wrong_stage(dividing_by_zero, reference).source.stage == "codegen"


def test_a_stage_that_can_not_be_run_makes_it_a_range(monkeypatch, reference):
    def opaque(node):
        return (
            tirx.call_pure_extern("float32", "mystery", node)
            if isinstance(node, tirx.Mul) and str(node.ty.dtype) == "float32"
            else None
        )

    def undone(node):
        return node.args[1] * 2.0 if isinstance(node, tvm.ir.Call) and node.op.name.endswith("extern") else None

    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", opaque)
    break_pass(monkeypatch, tirx.transform, "StorageRewrite", undone)
    found = diagnosis_of(reference)
    assert found.source is None and "wrong after tirx.StorageRewrite" in found.summary
    assert any("mystery" in each for each in found.evidence)


def test_a_schedule_of_the_user_s_own_is_a_stage(reference):
    history_of(mirror())
    x = tvm.te.placeholder((6, 16))
    plain = tvm.te.create_prim_func([x, tvm.te.compute((6, 16), lambda i, j: x[i, j] + 1, "y")])
    schedule = s_tir.Schedule(plain)
    for loop, axis in zip(schedule.get_loops(schedule.get_sblock("y")), ("blockIdx.x", "threadIdx.x"), strict=True):
        schedule.bind(loop, axis)
    names = [each.name for each in history_of(schedule.mod).function_stages("main")]
    assert names[:2] == [None, "the schedule"]


def test_a_graph_pass_is_named_and_no_kernel(reference):
    @relax.expr_functor.mutator
    class Commuting(relax.PyExprMutator):
        def visit_call_(self, call):
            return op.subtract(call.args[1], call.args[0])

    @relax.transform.function_pass(opt_level=0, name="Commute")
    def commute(function, *_):
        return Commuting().visit_expr(function)

    history = model_history(op.subtract, X, MIRRORED, first=[commute])
    found = spvdbg.bisect(compiled(history, "main", [X, MIRRORED], X - MIRRORED, reference), reference)
    assert (found.verdict, found.entry, found.source.pass_name) == ("wrong-codegen", None, "Commute")
    assert found.source.statement.endswith("R.subtract(in1, in0)")


def test_a_pass_that_narrows_a_result_is_at_fault_though_it_only_rounds(reference):
    @tvm.transform.module_pass(opt_level=0, name="Narrow")
    def narrow(*_):
        return model_of(lambda x: op.astype(op.negative(x), "float16"), X)

    history = model_history(op.negative, X, first=[narrow])
    found = spvdbg.bisect(compiled(history, "main", [X], -X.astype("float16"), reference), reference)
    assert (found.verdict, found.source.pass_name) == ("wrong-codegen", "Narrow")
    assert "The result is float32[6, 16] as defined, and float16[6, 16] after Narrow." in found.evidence


def deep(x, weights, last=op.add):
    """In float16, its permitted error ends up too large to show a small change."""
    for _ in range(12):
        x = op.tanh(op.matmul(x, weights))
    return last(x, op.matmul(op.matmul(x, weights), weights))


def regrouped(x, weights):
    for _ in range(12):
        x = op.tanh(op.matmul(x, weights))
    return x + op.matmul(x, op.matmul(weights, weights))


@pytest.mark.parametrize(
    ("body", "blamed"), [(partial(deep, last=lambda x, y: x + op.tanh(y)), "Rewrite"), (regrouped, None)]
)
def test_a_graph_too_deep_for_its_permitted_error_is_compared_in_wider_types(body, blamed, reference):
    inputs = X.astype("float16"), np.random.default_rng(1).normal(0, 0.3, (16, 16)).astype("float16")
    rewrite = tvm.transform.module_pass(lambda *_: model_of(body, *inputs), opt_level=0, name="Rewrite")
    case = compiled(model_history(deep, *inputs, first=[rewrite]), "main", inputs, inputs[0], reference)
    stages = decode(case.stages)
    oracle = StageOracle(stages, case.buffers, reference)
    values = oracle.run(len(stages.stages) - 1).values
    assert oracle.standard().difference(values) is None and oracle.standard().is_too_loose_for(values)

    definition = replace(stages, stages=stages.stages[:1])
    call = Call(case, [Place(0)], reference.info, values, definition, lambda: stages.stages, lambda: stages.stages[-1])
    ((_, found),) = Definitions(reference, lambda _: True).compare([call])
    assert isinstance(found, Departing) if blamed else found is None, found
    assert first_wrong_stage(case, reference).source.pass_name == blamed


def test_a_pass_that_is_meant_to_lose_precision_is_not(reference):
    def product(x, y):
        return op.astype(op.matmul(x, y), "float32")

    history = model_history(product, X, X.T, first=[relax.transform.ToMixedPrecision()])
    stages, buffers = saved(history, "main", [X, X.T], X @ X.T)
    oracle, last = StageOracle(stages, buffers, reference), len(stages.stages) - 1
    assert not np.allclose(oracle.run(last).values["out"], X @ X.T, rtol=1e-5, atol=1e-5)
    assert [oracle.difference_at(each) for each in (*oracle.checkpoints, last)] == [None, None]


def test_a_dynamic_kernel_declares_its_sizes():
    x = tvm.te.placeholder((rows := tvm.te.var("rows"), 32), name="x")
    y = tvm.te.compute((rows, 16), lambda i, j: x[rows - 1 - i, j * 2], "y")
    schedule = s_tir.Schedule(tvm.te.create_prim_func([x, y]))
    for loop, axis in zip(schedule.get_loops(schedule.get_sblock("y")), ("blockIdx.x", "threadIdx.x"), strict=True):
        schedule.bind(loop, axis)
    function = history_of(schedule.mod).versions_of("main")[-1].functions["main_kernel"]
    kernel = CompiledKernel.from_tir(function, b"", None, None)
    scalars = tuple(3 if each.name == "rows" else 3 * 32 for each in list(function.params)[2:])  # or `rows * 32`
    assert kernel.declared_sizes(scalars) == [3 * 32 * 4, 3 * 16 * 4]


def test_an_overrun_that_is_certain_needs_no_run():
    assert not list(certain_overruns(IrConverter()(mirror())))
    found = next(certain_overruns(IrConverter()(mirror(32))))
    assert "lane reaches 31, and that axis of x has 16 elements" in found and found.startswith("test_stage_search.py:")


def test_a_sum_that_overflows_only_in_another_order_accuses_no_pass(reference):
    @T.prim_func(s_tir=True)
    def total(x: T.Buffer((4,), "float16"), y: T.Buffer((1,), "float16")):
        for _ in T.thread_binding(1, "threadIdx.x"):
            y[0] = x[0] + x[1] + x[2] + x[3]

    values, right = np.array([40_000, -40_000, 40_000, -20_000], "float16"), np.array([20_000], "float16")
    stages, buffers = saved(history_of(total), "total", [values], right)
    oracle, name = StageOracle(stages, buffers, reference), stages.results[0].buffer
    assert oracle.standard().difference({name: np.array([np.inf], "float16")}) is None
    assert oracle.standard().difference({name: right / 2}) is not None


def test_a_large_element_excuses_no_infinity_in_another(reference):
    x = X.copy()
    x[0, 0] = 1e38
    stages, buffers = saved(history_of(mirror()), "mirror", [x], x)
    standard = StageOracle(stages, buffers, reference).standard()
    spoilt = standard.values["out"].copy()
    spoilt[3, 3] = np.inf
    assert standard.difference({"out": spoilt}).comparison.mismatches[0].first == (3, 3)
