"""Reading the author's lines and names from a shader."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spvdbg.errors import SpvdbgError
from spvdbg.spirv.debug.lines import SourceLine, lines_of
from spvdbg.spirv.debug.names import names_of
from spvdbg.spirv.debug.strip import stripped
from spvdbg.spirv.instruction import parse_listing, quote
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import load_module
from tests.debug_builds import BUILDS, compiled
from tests.support import ROOT, glsl

INCLUDED = """layout(binding = 0) buffer Data { float values[]; };
layout(push_constant) uniform Shape { uint rows, width; } shape;
float fetch(uint at) {
    float got = values[at + shape.width];
    return got * 3;
}
"""
SOURCE = """#version 450
#extension GL_GOOGLE_include_directive : require
#include "fetch.glsl"
layout(local_size_x = 4) in;
float shifted(uint i) { return fetch(i) - 1; }
void main() {
    uint me = gl_LocalInvocationID.x;
    float sum = 0;
    for (uint k = 0; k < shape.rows; k++)
        sum += shifted(me + k);
#line 100 "generator.py"
    values[me] = sqrt(sum);
#line 200
    values[me + 4] = sum / shape.width;
}
"""


def first(module, operation):
    return next(at for at, each in enumerate(module.instructions) if each.operation == operation)


@pytest.fixture(scope="module", params=BUILDS)
def shader(request):
    return compiled(SOURCE, request.param, included={"fetch.glsl": INCLUDED})


def test_lines_in_the_main_file_in_an_included_one_and_after_a_line_directive(shader):
    lines = lines_of(shader)
    included = lines.file_called("fetch.glsl")
    assert [lines.at(first(shader, each)) for each in ("OpFAdd", "OpFMul", "Sqrt", "OpFDiv")] == [
        ("kernel.comp", 10, "sum += shifted(me + k);"),
        (included, 5, "return got * 3;"),
        ("generator.py", 100, "values[me] = sqrt(sum);"),
        ("generator.py", 200, "values[me + 4] = sum / shape.width;"),
    ]
    on_line = lines.positions_on(included, 5)
    assert first(shader, "OpFMul") in on_line and shader.non_semantic.isdisjoint(on_line)


def test_calls_are_followed_outwards_whether_or_not_they_were_inlined(shader):
    assert list(map(str, lines_of(shader).callers(first(shader, "OpFMul")))) == ["kernel.comp:5", "kernel.comp:10"]


def test_a_function_with_two_callers_is_put_down_to_neither():
    source = SOURCE.replace("float sum = 0;", "float sum = fetch(9);")
    shader = compiled(source, "glslc -g", included={"fetch.glsl": INCLUDED})
    assert lines_of(shader).callers(first(shader, "OpFMul")) == ()


def test_values_go_by_the_authors_names(shader):
    names = names_of(shader)
    assert names.of(shader.instructions[first(shader, "OpFMul")].id_at(0)) == "got"
    assert names.of(shader.instructions[first(shader, "OpConvertUToF")].id_at(0)) == "shape.width"
    assigned = dict(filter(None, map(names.assigned_at, range(len(shader.instructions)))))
    assert {"me", "sum", "k", "got", "values[me]", "values[me + 4]"} <= assigned.keys() and "param" not in assigned


def test_an_index_is_spelled_with_its_brackets_or_not_at_all():
    body = "uint a = gl_LocalInvocationIndex; x[7 - (a - 2)] = 1; x[a * (a + 1)] = 1; x[a * 2 + 1] = 1; x[a >> 1] = 1;"
    shader = glsl(f"layout(binding = 0) buffer X {{ float x[]; }}; void main() {{ {body} }}")
    spelled = [names_of(shader).assigned_at(position)[0] for position, _ in shader.find("OpStore")]
    assert spelled == ["a", "x[7 - (a - 2)]", "x[a * (a + 1)]", "x[a * 2 + 1]", "x[...]"]


def test_an_unknown_file_is_refused_with_the_known_ones(shader):
    with pytest.raises(SpvdbgError, match=r"no file etch\.glsl.*kernel\.comp"):
        lines_of(shader).file_called("etch.glsl")


def test_stripping_leaves_a_valid_shader_with_no_trace_of_its_source(shader):
    bare = stripped(shader)
    assert bare.complaint is None and not lines_of(bare)
    assert not any(each in bare.text for each in ("NonSemantic", "non_semantic", "OpString", "OpSource "))


def test_a_disassembler_that_has_no_names_for_the_records_does_as_well(shader):
    renamed = Module.from_binary(shader.binary.replace(b"DebugInfo.102", b"DebugInfo.999"))
    assert lines_of(renamed).of(range(len(shader.instructions))) == lines_of(shader).of(range(len(shader.instructions)))


def test_a_shader_without_debug_information_has_no_lines():
    shader = glsl("layout(binding = 0) buffer X { float x[]; }; void main() { x[0] *= 3; }")
    assert not lines_of(shader) and lines_of(shader).at(first(shader, "OpFMul")) is None


def test_slang():
    shader = load_module(ROOT / "tests" / "slang" / "neighbour.spvasm")
    subtraction = first(shader, "OpISub")
    assert lines_of(shader).at(subtraction) == ("neighbour.slang", 6, "return staged[3 - me];")
    assert [each.line for each in lines_of(shader).inlined_at(subtraction)] == [12]


@pytest.mark.parametrize("build", BUILDS[:2])
def test_a_text_too_long_for_one_instruction(build):
    padding = "// " + "long " * 20 + "\r\n"
    source = "#version 450\r\n" + padding * 2700 + "shared float s;\r\nvoid main() {\r\n\ts *= 3;\r\n}\r\n"
    shader = compiled(source, build)
    assert "SourceContinued" in shader.text
    assert lines_of(shader).at(first(shader, "OpFMul")) == ("kernel.comp", 2704, "s *= 3;")


def assembled(text, body):
    """Written by hand, with a line on a global variable as DXC gives one."""
    listing = f"""OpCapability Shader
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %1 "main"
        %2 = OpString "a.hlsl"
        OpSource HLSL 600 %2 {quote(text)}
        %3 = OpTypeVoid
        %4 = OpTypeFunction %3
        %5 = OpTypeBool
        %6 = OpConstantTrue %5
        %7 = OpTypePointer Private %5
        OpLine %2 1 1
        %8 = OpVariable %7 Private
        %9 = OpVariable %7 Private
        %1 = OpFunction %3 None %4
        %10 = OpLabel
        {body}
        OpReturn
        OpFunctionEnd"""
    return Module(parse_listing(listing), (1, 3))


def test_a_line_reaches_a_block_only_if_every_way_in_has_it():
    body = """%20 = OpLogicalNot %5 %6
        OpLine %2 2 0
        OpSelectionMerge %12 None
        OpBranchConditional %6 %11 %12
        %11 = OpLabel
        %21 = OpLogicalNot %5 %6
        OpLine %2 3 0
        OpBranch %12
        %12 = OpLabel
        %22 = OpLogicalNot %5 %6
        OpLine %2 3 0
        OpNoLine
        %23 = OpLogicalNot %5 %6"""
    shader = assembled("one\ntwo\nthree", body)
    found = {id_: line.text for id_, at in shader.positions.items() if (line := lines_of(shader).at(at))}
    assert found == {8: "one", 21: "two"}


@pytest.mark.parametrize(
    ("text", "third"),
    [
        ('#line 1 "a.hlsl"\none\ntwo\nthree', "three"),
        ("/*\n#line 3\n*/ three", "*/ three"),
        ("one\ntwo\nthree\n#line 3\nanother", ""),
        ("#if A\n#line 3\nperhaps\nor this\n#endif", "perhaps"),
        ("#if A\n#line 2\nperhaps\nor this\n#endif", ""),
        ("#line WHERE\ntwo\nthree", ""),
    ],
)
def test_a_number_that_could_mean_two_lines_is_given_no_text(text, third):
    shader = assembled(text, "OpLine %2 3 0\n%20 = OpLogicalNot %5 %6")
    assert lines_of(shader).at(shader.positions[20]) == SourceLine("a.hlsl", 3, third)


@pytest.fixture(scope="module")
def inlined():
    return compiled(SOURCE, BUILDS[-1], included={"fetch.glsl": INCLUDED})


@settings(max_examples=60)
@given(data=st.data())
def test_records_that_point_anywhere_are_read_without_an_error(inlined, data):
    instructions = list(inlined.instructions)
    for position in data.draw(st.lists(st.sampled_from(sorted(inlined.non_semantic)), min_size=5, max_size=30)):
        ids = data.draw(st.lists(st.integers(1, inlined.bound + 2), max_size=8))
        instructions[position] = instructions[position]._replace(operands=(*instructions[position].operands[:2], *ids))
    damaged = Module(instructions, inlined.version)
    lines, names = lines_of(damaged), names_of(damaged)
    for position, each in enumerate(instructions):
        assert all(line.line > 0 for line in (*lines.of([position]), *lines.callers(position)))
        assert names.of(each.result or 1) != "" and names.assigned_at(position) != ()
