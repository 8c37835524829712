import re
import shutil

import spvdbg
from tests.planted import FAULTS
from tests.planted.fault import kernel, rewritten
from tests.support import SHADERS, spvdbg_json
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
    floats = lavapipe.info.limits.shared_bytes // 4
    fitting, larger = (kernel("s[t] = 1; y[i] = s[t];", f"shared float s[{count}];") for count in (floats, floats + 1))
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
