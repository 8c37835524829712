"""The hunt's programs: repeatable, broad, well defined, and easy to shrink."""

from functools import cache
from itertools import islice, product

import numpy as np
import pytest

from spvdbg.comparison.stage_oracle import StageOracle
from spvdbg.hunt.findings.shrinking import shrunk
from spvdbg.hunt.judging import translated
from spvdbg.hunt.judging.examining import NotSurveyed, ProgramExaminer, loaded
from spvdbg.hunt.programs.frames import FRAMES
from spvdbg.hunt.programs.kernels import KernelProgram
from spvdbg.hunt.programs.operators import OPERATORS
from spvdbg.hunt.programs.pipelines import OPTIONAL_PASSES, SCHEDULES
from spvdbg.hunt.programs.scalars import SCALAR_OPERATORS, UNDEFINED, scalar_operator
from spvdbg.hunt.programs.script import with_imports
from spvdbg.hunt.programs.stream import programs
from spvdbg.hunt.programs.terms import INPUT, SIZE, in_order
from spvdbg.stages.nodes import CannotRun

COMPOUND = {"twice", "gated", "add_constants", "weights", "linear", "parallel_matmuls", "concat_of_transposes"}
UNDEFINED_IN_TVM = {"cumsum", "slice_scatter", "adaptive_avg_pool2d"}


@cache
def first_programs():
    return list(islice(programs(1), 1000))


def kernels():
    return [each for each in first_programs() if isinstance(each, KernelProgram)]


def test_a_seed_gives_the_same_programs_and_inputs_and_another_does_not():
    def contents(some):
        return [(each.source, [np.asarray(one).tobytes() for one in each.arguments]) for each in islice(some, 12)]

    assert contents(programs(1)) == contents(first_programs()) != contents(programs(2))


def test_1000_programs_reach_every_row_of_every_table():
    terms = [term for each in kernels() for term in in_order(each.statements)]
    on_data = {
        (each.operator, tuple(operand.dtype for operand in each.operands), each.dtype)
        for each in terms
        if all(operand.operator == INPUT for operand in each.operands)
    }
    assert {each.signature for each in SCALAR_OPERATORS} - on_data == set()
    assert {each.frame for each in kernels()} == set(FRAMES)
    assert {each.statements[0].shape[1] % 16 for each in kernels() if " < $columns" in each.frame.text} == set(
        range(16)
    )
    traits = set().union(*(each.traits for each in first_programs()))
    assert {each.name for each in (*OPTIONAL_PASSES, *OPERATORS)} - COMPOUND - traits == set()
    assert {each.pipeline.schedule for each in first_programs()} == set(SCHEDULES)


def test_a_hunt_for_one_pass_soon_has_nearly_each_pair_of_operators():
    kernels = (each for each in islice(programs(3, is_for_one_pass=True), 600) if isinstance(each, KernelProgram))
    terms = [term for each in kernels for term in in_order(each.statements)]
    pairs = {(each.operator, at, inner.operator) for each in terms for at, inner in enumerate(each.operands)}
    arithmetic = "add", "sub", "mul", "floordiv", "min", "max", "shift_right", "cast"
    assert len(set(product(arithmetic[:-1], (0, 1), arithmetic)) - pairs) < 8
    assert {("cast", 0, "cast"), ("floormod", 1, SIZE), ("select", 2, "select")} <= pairs


def test_inputs_have_ties_extremes_and_values_past_32_bits():
    terms = [term for each in kernels() for term in in_order(each.statements)]
    compared = [each.operands for each in terms if each.operator == "le" and each.operands[1].operator == INPUT]
    assert np.mean([(a.values == b.values).any() for a, b in compared]) > 0.8
    for dtype in "int8", "uint16", "int64", "uint64":
        values = {one for each in terms if (each.operator, each.dtype) == (INPUT, dtype) for one in each.exact.flat}
        assert {np.iinfo(dtype).min, 0, np.iinfo(dtype).max} <= values
    assert any(2**32 < each < 2**33 for each in values)


@pytest.mark.parametrize(
    ("name", "dtype", "operands"),
    [
        ("add", "int8", (127, 1)),
        ("floordiv", "int32", (-(2**31), -1)),
        ("floormod", "int32", (-(2**31), -1)),
        ("floordiv", "uint8", (1, 0)),
        ("shift_right", "uint32", (1, 32)),
        ("mul", "float16", (300.0, 300.0)),
        ("mul", "float16", (0.001, 0.001)),
        ("log", "float32", (0.0,)),
        ("pow", "float32", (-2.0, 0.5)),
    ],
)
def test_what_has_no_one_result_is_refused(name, dtype, operands):
    with pytest.raises(UNDEFINED):
        scalar_operator(name, [dtype] * len(operands), dtype)(*operands)


def test_each_definition_is_defined_on_its_inputs_and_gives_what_numpy_does(reference, tmp_path):
    """So the tables and the stage oracle, which share no code, check each other."""
    examiner, compared = ProgramExaminer(tmp_path / "step-0", only_pass="any"), 0
    for program in first_programs()[:16]:
        try:
            history = examiner.lowered(loaded(with_imports(program.source), program.arguments))
            given, definition = translated.as_given(program.arguments), translated.StageWindow("main", 0, 0)
            (call,) = translated.translated_run(history, definition, given, 0, reference).calls
        except (NotSurveyed, CannotRun):
            continue
        faults = StageOracle(call.stages, call.case.buffers, reference).run(0).faults
        assert not faults or program.traits & UNDEFINED_IN_TVM, program.source
        for got, right in zip(call.got.values(), program.expected, strict=True):
            loose = 0.03 if "float" in right.dtype.name else 0
            values = got.view(right.dtype).astype(float), right.astype(float)
            np.testing.assert_allclose(*values, rtol=loose, atol=loose, err_msg=program.source)
        compared += 1
    assert compared >= 12


@pytest.mark.parametrize("wanted", ["floormod", "matmul"])
def test_shrinking_leaves_only_what_matters(wanted):
    program = max((each for each in first_programs() if wanted in each.traits), key=lambda each: len(each.traits))
    assert shrunk(program, lambda each: wanted in each.traits, 200).traits == {wanted}
    assert shrunk(program, lambda _: True, 0) is program
