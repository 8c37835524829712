"""An instruction of TVM's SPIR-V leads back to its own statement, or to none."""

from dataclasses import replace
from functools import cache

import pytest

from spvdbg.case.reader import load_case
from spvdbg.diagnose.diagnosis import Location
from spvdbg.report.json import diagnosis_json
from spvdbg.report.text import as_text
from spvdbg.rewrite.edit import Edit, apply_edits, remove
from spvdbg.spirv.analysis.pointers import root_of
from spvdbg.stages.from_spirv import generated_from, statements_at
from spvdbg.stages.saved import Stages, encode
from tests.reports import gemm_diagnosis
from tests.support import SHADERS, replaced
from tests.tvm_support import kernels
from tests.tvm_support.lowering import history_of

CASE = load_case(SHADERS / "softmax-dynamic")
SHADER = CASE.launches[0].shader


@cache
def stages():
    return encode(Stages("softmax", (), (), tuple(history_of(kernels.softmax()).function_stages("softmax"))))


@cache
def kernel():
    return generated_from(stages(), "softmax_kernel")


def text_at(position, shader=SHADER):
    return "".join(each.text for each in statements_at(kernel(), shader, [position]))


@pytest.mark.parametrize(
    ("opcode", "sign"), [("OpFAdd", " + "), ("OpFSub", " - "), ("OpFDiv", " / "), ("OpExtInst", "exp")]
)
def test_each_operation_is_in_the_statement_that_it_leads_to(opcode, sign):
    found = [text_at(position) for position, _ in SHADER.find(opcode)]
    assert found and all(sign in each.lower().replace("expsum", "") for each in found)


def test_each_store_leads_to_one_to_its_buffer_and_each_comparison_to_its_bound():
    for position, store in SHADER.find("OpStore"):
        name = SHADER.names[root_of(SHADER, store.id_at(0))].removesuffix("_ptr")
        assert text_at(position).rpartition(": ")[2].startswith(f"{name}[")
    for position, comparison in SHADER.find("OpSLessThan"):
        assert f" < {SHADER.constant(comparison.id_at(1))}" in text_at(position).partition(": ")[0]


def test_a_barrier_and_a_declaration_are_part_of_no_statement():
    assert not statements_at(
        kernel(), SHADER, [position for position, _ in SHADER.find("OpControlBarrier", "OpConstant")]
    )


def test_a_shader_with_other_stores_is_led_nowhere():
    first, _ = next(SHADER.find("OpStore"))
    for other in (apply_edits(SHADER, [Edit.at(first, "drop", "", remove)]), replaced(SHADER, '"red_buf0"', '"other"')):
        assert not any(text_at(position, other) for position, _ in other.find("OpStore"))


def test_a_case_with_stages_answers_with_the_statement():
    position, _ = next(SHADER.find("OpFDiv"))
    found = replace(gemm_diagnosis(), case=replace(CASE, stages=stages()), location=Location(0, positions=(position,)))
    assert diagnosis_json(found)["statements"] == [{"text": text_at(position), "line": None}]
    assert as_text(found).split("\n\n")[1].startswith("  TIR     if ")
    assert not replace(found, case=replace(CASE, stages=b"damaged")).statements
