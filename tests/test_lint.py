import re
import shutil
from dataclasses import replace

import pytest

import spvdbg
from spvdbg.case.model import Enabled
from spvdbg.spirv.unused import unused_declarations
from tests.planted import FAULTS
from tests.planted.fault import floats, kernel, mapping, rewritten
from tests.support import SHADERS, glsl, spvdbg_json
from tests.support import spvdbg as command


def test_it_goes_on_past_the_first_error():
    shader = kernel("y[i] = float(sqrt(double(x[i]))) + floor(x[i]) * 3; y[i + 1] = float(t + g);")
    for old, new in [
        ("Sqrt", "Log"),
        ("OpCapability Float64", ""),
        ("OpFMul", "OpIMul"),
        ("OpConvertSToF", "OpConvertFToS"),
    ]:
        shader = rewritten(shader, old, new)
    found = spvdbg.lint(shader)
    assert [shader.instructions[each.position].operation for each in found] == [
        "OpTypeFloat",
        "Log",
        "OpIMul",
        "OpConvertFToS",
    ]
    assert all(each.rule and each.remedy and each.ids[0] == shader.instructions[each.position].result for each in found)


def test_layout_on_a_local_is_allowed_up_to_version_1_4():
    shader = FAULTS["block_on_a_local_in_a_new_version"].build(True).launches[0].shader
    assert [each.rule for each in spvdbg.lint(shader)] == ["VUID-StandaloneSpirv-None-10684"]
    assert spvdbg.lint(rewritten(shader, "Version: 1.5", "Version: 1.4")) == []


def test_limits_are_those_of_the_device(lavapipe):
    room = lavapipe.info.limits.shared_bytes // 4
    fitting, larger = (kernel("s[t] = 1; y[i] = s[t];", f"shared float s[{count}];") for count in (room, room + 1))
    assert spvdbg.lint(fitting, lavapipe) == spvdbg.lint(larger) == []
    assert [each.rule for each in spvdbg.lint(larger, lavapipe)] == ["VUID-RuntimeSpirv-Workgroup-06530"]


def test_a_push_constant_that_is_never_read_need_not_be_passed():
    case = FAULTS["no_push_constants"].build(False)
    shader = kernel("if (i < n) y[i] = x[i];", "layout(push_constant) uniform P { int n; int spare; };")
    assert spvdbg.lint(case.with_launch(1, shader=shader)) == []


def test_the_command():
    assert command("lint", SHADERS / "softmax-dynamic").returncode == 0
    shader = next((SHADERS / "gemm-stray-block").glob("*.spv"))
    assert re.match(r"%\d+ is decorated Block", spvdbg_json("lint", shader)["violations"][0]["message"])
    done = command("lint", SHADERS / "gemm-stray-block")
    assert done.returncode == 1 and "10684" in done.stdout and "Drop the decoration" in done.stdout


def test_a_folder_of_shaders_is_linted_file_by_file(tmp_path):
    for case in ("gemm-stray-block", "softmax-dynamic"):
        shutil.copy(next((SHADERS / case).glob("*.spv")), tmp_path)
    assert {each["file"] for each in spvdbg_json("lint", tmp_path)["violations"]} == {"gemm_kernel.spv"}


def declaring(shader, capability):
    return rewritten(shader, "OpCapability Shader", f"OpCapability Shader\nOpCapability {capability}")


def using(statement):
    extensions = ["EXT_shader_explicit_arithmetic_types", "EXT_shader_atomic_int64", "EXT_shader_atomic_float"]
    extensions += [f"KHR_shader_subgroup_{each}" for each in ("vote", "arithmetic", "ballot", "shuffle", "clustered")]
    head = "".join(f"#extension GL_{each} : enable\n" for each in extensions)
    members = statement.partition("|")[0]
    body = statement.partition("|")[2]
    return glsl(f"{head}layout(binding = 0) buffer B {{ float y; {members} }}; void main() {{ {body} }}")


@pytest.mark.parametrize(
    ("capability", "statement"),
    [
        ("Float64", "| y = float(double(y) * 3);"),
        ("Float16", "float16_t h; | h *= h;"),
        ("Int16", "| y = float(int16_t(y) * int16_t(y));"),
        ("StorageBuffer16BitAccess", "float16_t h; | h *= h;"),
        ("Int64Atomics", "uint64_t n; | atomicAdd(n, 1ul);"),
        ("GroupNonUniformVote", "| y = float(subgroupAny(y > 0));"),
        ("GroupNonUniformArithmetic", "| y = subgroupMax(y);"),
        ("GroupNonUniformBallot", "| y = subgroupBroadcastFirst(y);"),
        ("GroupNonUniformShuffle", "| y = subgroupShuffleXor(y, 1);"),
        ("GroupNonUniformClustered", "| y = subgroupClusteredAdd(y, 2);"),
    ],
)
def test_a_capability_is_unused_only_where_nothing_needs_it(capability, statement):
    assert capability in using(statement).capabilities - unused_declarations(using(statement))
    assert unused_declarations(declaring(using("| y = 1;"), capability)) == {capability}


def test_an_extension_is_unused_with_its_capabilities():
    adding = using("| atomicAdd(y, 1.0);")
    exchanging = rewritten(adding, "OpAtomicFAddEXT", "OpAtomicExchange")
    assert unused_declarations(adding) == set()
    assert unused_declarations(exchanging) == {"AtomicFloat32AddEXT", "SPV_EXT_shader_atomic_float_add"}


def test_a_capability_that_is_neither_enabled_nor_used_is_a_note(tmp_path):
    def unenabled(shader):
        return replace(mapping(shader, floats(), floats()), enabled=Enabled())

    assert [each.is_note for each in spvdbg.lint(unenabled(kernel("y[i] = float(double(x[i]) * 1.0lf);")))] == [False]
    spvdbg.save_case(unenabled(declaring(kernel("y[i] = x[i];"), "Float64")), tmp_path / "case")
    done = command("lint", tmp_path / "case")
    assert done.returncode == 0 and "declares Float64 and never uses it" in done.stdout
    listed = spvdbg_json("lint", tmp_path / "case")
    assert (listed["violations"], len(listed["notes"])) == ([], 1)
    diagnosis = spvdbg.bisect(spvdbg.load_case(tmp_path / "case"), "reference")
    assert (diagnosis.verdict, diagnosis.latent) == ("pass", False)
