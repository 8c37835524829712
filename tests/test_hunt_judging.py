"""What a hunt says of single programs, on TVM's wheel from PyPI. Each of these bugs is TVM 0.26's own."""

from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import relax, tirx

from spvdbg.hunt.findings.investigating import tried
from spvdbg.hunt.judging.examining import NotSurveyed, ProgramExaminer, loaded
from spvdbg.hunt.judging.results import Fault, FaultKind, NoFault
from spvdbg.hunt.judging.stoppages import LEFT_ON_THE_HOST, stoppage_in
from spvdbg.hunt.programs.frames import PLAIN
from spvdbg.hunt.programs.graphs import GraphProgram
from spvdbg.hunt.programs.kernels import KernelProgram
from spvdbg.hunt.programs.pipelines import OPTIONAL_PASSES, TrialPipeline
from spvdbg.hunt.programs.scalars import applied, scalar_operator
from spvdbg.hunt.programs.script import with_imports
from spvdbg.hunt.programs.terms import CONSTANT, INPUT, TrialTerm
from spvdbg.tvm.known_bugs import known_bug_in
from spvdbg.tvm.launcher import run_as_main
from spvdbg.tvm.reproducing.wrong_values import ReproOptions
from tests.tvm_support.faulty_passes import is_call
from tests.tvm_support.lowering import break_pass


@pytest.fixture(scope="module")
def examiner(tmp_path_factory):
    return ProgramExaminer(tmp_path_factory.mktemp("judging") / "step-0")


def compilable(program):
    return loaded(with_imports(program.source), program.arguments)


def judged(examiner, program):
    try:
        return examiner.judge(compilable(program), "stages")
    except NotSurveyed as stopped:
        return stopped.judged


def graph(code, *inputs, **pipeline):
    """Its values by NumPy play no part in judging."""
    terms = tuple(TrialTerm(INPUT, each) for each in inputs)
    return GraphProgram(TrialTerm("operator", inputs[0], code, terms), TrialPipeline(**pipeline))


def statement(name, dtype, result=None, *values):
    operands = [TrialTerm(INPUT, np.array([each] * 2, dtype)) for each in values]
    return applied(scalar_operator(name, [dtype] * len(values), result or dtype), operands)


def test_a_local_buffer_that_all_threads_come_to_share_is_traced_to_its_pass(examiner):
    program = graph("R.cumprod({0}, 1)", np.full((2, 9), 2, np.int32))
    written = examiner.write_up(compilable(program), ReproOptions(most_tries=0), "stages").diagnosis
    assert (written.verdict, written.source.pass_name) == ("undefined-behaviour", "tirx.SplitHostDevice")
    assert written.source.statement.startswith("buffer") and "shared_locals" in written.overview.context["Known bug"]


def test_a_schedule_that_loses_a_short_reduction_is_traced_to_its_primitive(examiner):
    inputs = (np.full(shape, 3, np.int32) for shape in ((4, 1), (1, 1), (4, 1)))
    program = graph("R.add(R.matmul({0}, {1}), {2})", *inputs)
    written = examiner.write_up(compilable(program), ReproOptions(most_tries=0), "stages").diagnosis
    assert "reverse_compute_inline" in written.source.primitive
    assert "unit_reduction" in written.overview.context["Known bug"]


def test_a_pass_may_not_overflow_in_tanh_as_a_driver_may(examiner, monkeypatch):
    def naive(node):
        if not is_call(node, "tirx.tanh"):
            return None
        power, one = tirx.exp(node.args[0] + node.args[0]), tirx.const(1, "float16")
        return (power - one) / (power + one)

    small, large = (statement("tanh", "float16", None, [1, each]) for each in (-2, 7))
    break_pass(monkeypatch, tirx.transform, "FlattenBuffer", naive)
    assert judged(examiner, KernelProgram((small,), PLAIN, 1, "int32")) == NoFault("right")
    found = judged(examiner, KernelProgram((large,), PLAIN, 1, "int32"))
    assert found.kind == FaultKind("wrong-codegen", "tirx.FlattenBuffer")


def test_a_pass_that_is_wrapped_around_legalisation_is_no_part_of_the_definition(examiner, monkeypatch):
    @relax.expr_functor.mutator
    class Exchanger(relax.PyExprMutator):
        def visit_call_(self, call):
            return relax.op.subtract(call.args[1], call.args[0]) if is_call(call, "relax.subtract") else call

    own = relax.transform.function_pass(lambda function, module, _: Exchanger(module).visit_expr(function), 0, "Own")
    legalize = relax.transform.LegalizeOps
    monkeypatch.setattr(relax.transform, "LegalizeOps", lambda: tvm.transform.Sequential([own, legalize()]))
    program = graph("R.subtract({0}, {1})", np.ones(4, np.int32), np.zeros(4, np.int32))
    assert judged(examiner, program).kind == FaultKind("wrong-codegen", "Own")


@pytest.mark.parametrize(
    ("source", "middle", "value", "outer", "culprit"),
    [
        ("int8", "uint32", -5, "cast", "tirx.NarrowDataType"),
        ("uint64", "int32", 2**32 - 3, "floordiv", "tirx.LowerIntrin"),
    ],
)
def test_one_bug_in_the_analysis_of_ranges_is_known_in_each_pass(examiner, source, middle, value, outer, culprit):
    wrapped = statement("cast", source, middle, [value, 1])
    operands = [wrapped] if outer == "cast" else [wrapped, TrialTerm(CONSTANT, np.full((2, 2), 10, middle))]
    chosen = scalar_operator(outer, [middle] * len(operands), "int64" if outer == "cast" else middle)
    program = KernelProgram((applied(chosen, operands),), PLAIN, 1, "int32")
    found, *_ = examiner.by_stages(compilable(program))
    assert (found.source.pass_name, known_bug_in(found, "0.26.0").name) == (culprit, "narrowing_cast")


def test_a_rule_of_legalisation_that_reads_out_of_bounds_is_the_definitions_fault(examiner):
    program = graph("R.slice_scatter({0}, {1}, 1, 3, 1)", np.zeros(8, np.int32), np.ones(2, np.int32))
    found, *_ = examiner.by_stages(compilable(program))
    assert (found.source.stage, known_bug_in(found, "0.26.0").name) == ("definition", "scatter_overread")


def test_a_rewrite_that_brings_in_a_signed_overflow_is_a_miscompile(examiner):
    larger = statement("max", "int32", None, [1, 2**31 - 2], [3, -6])
    difference = applied(scalar_operator("sub", ["int32"] * 2, "int32"), [larger, larger.operands[0]])
    found, *_ = examiner.by_stages(compilable(KernelProgram((difference,), PLAIN, 1, "int32")))
    assert (found.verdict, known_bug_in(found, "0.26.0").name) == ("wrong-codegen", "overflowing_extreme")


def test_a_function_that_no_rule_schedules_is_listed_and_never_run(examiner):
    image = np.ones((1, 2, 4, 4), np.float32)
    assert judged(examiner, graph("R.nn.adaptive_avg_pool2d({0}, [3, 3])", image)).kind == LEFT_ON_THE_HOST
    assert judged(examiner, graph("R.nn.adaptive_avg_pool2d({0}, [2, 2])", image)) == NoFault("right")


def test_a_result_of_another_type_gets_a_reproducer_though_its_values_are_close(examiner, tmp_path):
    inputs = (np.ones(shape, np.float16) for shape in ((8, 2), (2, 2), (2, 1)))
    reordering = tuple(each for each in OPTIONAL_PASSES if each.name == "AdjustMatmulOrder")
    program = graph('R.matmul(R.matmul({0}, {1}), {2}, out_dtype="float32")', *inputs, optional=reordering)
    (script := tmp_path / "repro.py").write_text(
        examiner.write_up(compilable(program), ReproOptions(most_tries=0), "stages").repro
    )
    with pytest.raises(AssertionError, match="float32"):
        run_as_main(str(script), {})


def test_a_reproducer_gives_unlike_values_to_inputs_that_hold_the_same_few(examiner):
    inputs = np.random.default_rng(0).integers(1, 5, (3, 600), np.int32)
    code = "R.subtract(builder.match_cast(v := builder.emit(R.maximum({0}, {1})), v.ty), R.minimum({0}, {2}))"
    written = examiner.write_up(compilable(graph(code, *inputs, fuses=False)), ReproOptions(most_tries=0), "stages")
    assert "StaticPlanBlockMemory changes what" in written.repro


def test_a_reproducer_has_the_options_that_its_fault_needs(examiner):
    either = statement("or", "bool", None, [False, True], [True, False])
    numbers = (TrialTerm(INPUT, np.full((2, 2), each, np.int32)) for each in (1, 0))
    chosen = applied(scalar_operator("select", ["bool", "int32", "int32"], "int32"), [either, *numbers])
    program = KernelProgram((chosen,), PLAIN, 1, "int32")
    assert judged(examiner, program) == NoFault("right")
    program = replace(program, pipeline=TrialPipeline(settings=("tirx.StmtSimplify",)))
    written = examiner.write_up(compilable(program), ReproOptions(most_tries=0), "stages")
    assert "'convert_boolean_to_and_of_ors': True" in written.repro and "disable_assert" not in written.repro


def test_a_faulty_statement_is_judged_apart_from_the_rest_and_hides_none(examiner):
    sound = [statement(name, "int32", None, [1, 2], [3, 4]) for name in ("add", "min", "max", "mul")]
    widened = statement("cast", "float8_e4m3fn", "float32", [0, 1])
    power = statement("pow", "float32", None, [-2, 2], [2, 2])
    asked = []

    class Worker:
        def judge(self, program):
            asked.append(program)
            return judged(examiner, program)

    parts = tried(Worker(), KernelProgram((*sound[:2], widened, *sound[2:]), PLAIN, 1, "int32"))
    assert [(len(each.statements), isinstance(found, Fault)) for each, found in parts] == [(1, True), (4, False)]
    assert len(asked) == 3 and parts[0][1].kind == FaultKind("wrong-codegen", "tirx.FP8ComputeLegalize")
    is_number = statement("is_number", "float32", "bool", [np.nan, 1])
    folded = applied(scalar_operator("cast", ["bool"], "int32"), [is_number])
    parts = tried(Worker(), KernelProgram((folded, power, widened), PLAIN, 1, "int32"))
    culprits = {found.kind.culprit for _, found in parts if isinstance(found, Fault)}
    assert culprits >= {"tirx.FP8ComputeLegalize", "tirx.StmtSimplify"}


def test_a_hunt_for_one_pass_stops_compiling_only_what_that_pass_has_left_alone(tmp_path):
    examiner = ProgramExaminer(tmp_path / "step-0", "FP8ComputeLegalize")
    plain = KernelProgram((statement("add", "int32", None, [1, 2], [3, 4]),), PLAIN, 1, "int32")
    assert judged(examiner, plain) == NoFault("untouched") and not examiner.last_watch.was_cut_off
    examiner.cut_off = examiner.last_watch.cut_off_for("FP8ComputeLegalize")
    assert examiner.last_watch.cut_off_for("ThreadSync") == ()
    assert judged(examiner, plain) == NoFault("untouched") and examiner.last_watch.was_cut_off
    widening = replace(plain, statements=(statement("cast", "float8_e4m3fn", "float32", [0, 1]),))
    assert judged(examiner, widening).kind.culprit == "tirx.FP8ComputeLegalize"


def test_a_compile_error_gives_its_reason_and_not_a_dump_of_the_function(examiner):
    module = examiner.lowered(compilable(graph("R.sum({0}, [0])", np.ones((4, 4), np.float32))))
    schedule = tvm.s_tir.Schedule(module.versions_of("sum")[0].functions["sum"])
    with pytest.raises(tvm.s_tir.ScheduleError) as raised:
        schedule.compute_inline(schedule.get_child_blocks(schedule.get_sblock("root"))[0])
    message = stoppage_in("a pass", raised.value).message
    assert message.count("ScheduleError") == 1 and "prim_func" not in message and "block" in message


def test_compile_errors_that_differ_only_in_a_name_are_one():
    one, other = (stoppage_in("a pass", ValueError(f"Can't access buffer {name} so")) for name in ("T_less", "x"))
    assert one.kind == other.kind != stoppage_in("a pass", ValueError("Divide by zero")).kind
