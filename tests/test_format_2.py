"""Whole programs: written by hand, run on both devices, saved, exported and refused."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spvdbg
from spvdbg.case.buffers import Address, Buffer, linked
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Copy, Fill, HostWrite, Launch, View
from spvdbg.report.amber.byte_moves import moving_shader
from spvdbg.report.amber.script import amber_lines, check_exportable
from tests import whole_programs
from tests.miscompiler import Miscompiler, swapping
from tests.planted.fault import floats, integers, kernel, mapping, rewritten
from tests.support import ROOT, glsl, one_launch, unwritten
from tests.support import spvdbg as command

pytestmark = pytest.mark.slow

ADD = kernel("y[i] = x[i] + 1;", x="int", y="int")


@pytest.fixture
def whole(tmp_path):
    return spvdbg.load_case(whole_programs.write(tmp_path / "case"))


def enabling(case, *features):
    return replace(case, enabled=Enabled(frozenset(features)))


def test_a_hand_written_case_passes_and_survives_saving(whole, lavapipe, reference, tmp_path):
    spvdbg.save_case(whole, tmp_path / "saved")
    again = spvdbg.load_case(tmp_path / "saved")
    assert (again.launches, again.enabled, list(again.expected)) == (whole.launches, whole.enabled, ["half"])
    assert spvdbg.bisect(again, lavapipe, reference=reference, repeats=1).verdict == "pass"


def test_the_example_in_the_manual_loads(tmp_path):
    page = (ROOT / "docs" / "case-format.md").read_text(encoding="utf-8")
    whole_programs.write(tmp_path, json.loads(re.findall(r"(?s)```json\n(.*?)```", page)[1]))
    (tmp_path / "expected.npz").unlink()
    assert len(spvdbg.load_case(tmp_path).steps) == 5


def test_a_driver_bug_in_a_specialized_shader_on_ranges_is_witnessed(whole, lavapipe, reference):
    found = spvdbg.bisect(whole, Miscompiler(lavapipe, swapping("OpFMul", "OpFAdd")), reference=reference)
    assert (found.verdict, found.shader.definition(found.ids[0]).opcode) == ("driver-bug", "OpFMul")


slots, offsets = st.permutations(range(4)).map(lambda each: each[:2]), st.integers(0, 31).map(lambda each: 4 * each)
steps = st.one_of(
    slots.map(lambda pair: Launch(ADD, "main", (2, 1, 1), tuple(map(str, pair)))),
    st.builds(lambda pair, at, to: Copy(*map(str, pair), 99, at + 1, to), slots, offsets, offsets),
    st.builds(lambda pair, at: Fill(str(pair[0]), 64, 0x01020304, at), slots, offsets),
    st.builds(lambda pair, at: HostWrite(str(pair[0]), np.uint8([9, 8, 7]), at + 2), slots, offsets),
)


@settings(max_examples=30)
@given(st.lists(steps, min_size=1, max_size=8))
def test_both_devices_do_what_numpy_does(lavapipe, reference, drawn):
    ranges = {str(at): Buffer("int32", (64,), memory="all", offset=256 * at) for at in range(4)}
    case = Case(linked({"all": Buffer.of(integers(256)), **ranges}), ()).with_steps(drawn)
    rows = integers(256).reshape(4, 64)
    data = rows.view(np.uint8)
    for step in drawn:
        match step:
            case Launch(bindings=(source, target)):
                rows[int(target)] = rows[int(source)] + 1
            case Copy():
                data[int(step.target), step.target_offset :][:99] = data[int(step.source), step.source_offset :][:99]
            case Fill():
                rows[int(step.target), step.offset // 4 :][:16] = step.word
            case HostWrite():
                data[int(step.target), step.offset :][:3] = step.data
    assert all(np.array_equal(each.run(case).buffers["all"], rows.ravel()) for each in (lavapipe, reference))


def test_both_sides_follow_addresses_and_arrays_of_descriptors(lavapipe, reference):
    shader = glsl(
        """#extension GL_EXT_buffer_reference : require
        layout(local_size_x = 4) in;
        layout(buffer_reference, buffer_reference_align = 4) buffer Numbers { int at[]; };
        layout(push_constant) uniform P { Numbers pushed; };
        layout(binding = 0) buffer Table { Numbers stored; };
        layout(binding = 1) buffer Y { int y[]; } outputs[2];
        void main() {
            uint i = gl_LocalInvocationID.x;
            outputs[0].y[i] = pushed.at[i];
            outputs[1].y[i] = stored.at[i];
        }""",
        "vulkan1.2",
    )
    table = replace(Buffer.of(np.zeros(1, np.uint64)), addresses=(Address(0, "x", 16),))
    buffers = {"x": Buffer.of(integers(8)), "table": table, "a": unwritten("int32", 4), "b": unwritten("int32", 4)}
    launch = Launch(shader, "main", (1, 1, 1), ("table", "a", View("b", 1, 0, 1)), bytes(8), (Address(0, "x"),))
    case = Case(buffers, (launch,), {"a": integers(8)[:4], "b": integers(8)[4:]})
    found = spvdbg.bisect(case, lavapipe, reference=reference, repeats=1)
    assert found.grounds.comparison.passed and found.verdict == "pass"
    with pytest.raises(spvdbg.SpvdbgError, match="addresses"):
        check_exportable(case)


def test_robust_access_makes_an_overrun_no_fault(lavapipe, reference):
    case = mapping(kernel("float next = x[i + 1]; y[i] = i < 63 ? next : 0;"), floats(), [*floats()[1:], 0])
    verdicts = [
        spvdbg.bisect(each, lavapipe, reference=reference, repeats=1).verdict
        for each in (case, enabling(case, "robustBufferAccess"))
    ]
    assert verdicts == ["undefined-behaviour", "pass"]


def test_maintenance8_defines_a_negative_remainder_and_a_device_without_it_says_so(lavapipe, reference):
    case = mapping(
        rewritten(kernel("y[i] = x[i] % 7;", x="int", y="int"), "OpSMod", "OpSRem"), integers(), np.fmod(integers(), 7)
    )
    assert reference.run(case).faults and not reference.run(enabling(case, "maintenance8")).faults
    outcome = lavapipe.run(enabling(case, "maintenance8"))
    assert outcome.ok if lavapipe.info.offers(["maintenance8"]) else "enables maintenance8" in outcome.message


def test_scalar_layout_is_valid_only_when_it_is_enabled():
    top = "#extension GL_EXT_scalar_block_layout : require\nlayout(scalar, binding = 2) buffer V { vec3 v[]; };"
    case = one_launch(kernel("y[i] = v[i].y + x[i];", top), 1, {"x": floats(), "y": floats(), "v": floats(96)})
    assert spvdbg.lint(case) and not spvdbg.lint(enabling(case, "scalarBlockLayout"))


def test_a_feature_that_the_program_forgot_is_named_at_its_use(lavapipe, reference):
    case = enabling(mapping(kernel("y[i] = float(double(x[i]) * 2);"), floats(), 2 * floats()))
    found = spvdbg.bisect(case, lavapipe, reference=reference)
    assert (found.verdict, found.latent, found.mended.enabled.features) == ("invalid-launch", True, {"shaderFloat64"})


def test_a_required_subgroup_size_reaches_both_devices(lavapipe, reference):
    case = mapping(
        kernel("y[i] = gl_SubgroupSize;", "#extension GL_KHR_shader_subgroup_basic : require"), floats(), floats()
    )
    size = lavapipe.info.limits.subgroup_sizes[0]
    assert (lavapipe.run(case.with_launch(0, subgroup_size=size, full_subgroups=True)).buffers["y"] == size).all()
    assert (reference.run(case.with_launch(0, subgroup_size=128)).buffers["y"] == 128).all()
    assert lavapipe.run(case.with_launch(0, subgroup_size=128)).status == "unsupported"


def test_more_buffers_than_a_driver_need_allow_allocations(lavapipe):
    buffers = {str(each): Buffer.of(np.full(32, each, np.int32)) for each in range(5000)}
    outcome = lavapipe.run(Case(buffers, (Launch(ADD, "main", (1, 1, 1), ("4999", "0")),)))
    assert (outcome.buffers["0"] == 5000).all()


def test_the_export_has_the_views_the_steps_and_the_features(whole):
    script = "\n".join(amber_lines(enabling(whole, "robustBufferAccess")))
    assert "AS storage DESCRIPTOR_SET 1 BINDING 2 DESCRIPTOR_OFFSET 512 DESCRIPTOR_RANGE 256" in script
    assert "SPECIALIZE 1 AS uint32 32" in script and "DEVICE_FEATURE robustBufferAccess" in script
    assert re.findall(r"(?m)^RUN (\w+)", script) == ["step0", "step1", "step2", "launch0", "b4_half_part"]


def test_the_export_s_own_shader_moves_any_bytes(lavapipe):
    source, target = np.arange(16, dtype=np.uint8), np.full(32, 99, np.uint8)
    case = one_launch(moving_shader(), 1, {"source": source, "target": target}, push=np.uint32([3, 5, 9, 4]).tobytes())
    assert lavapipe.run(case).buffers["target"].tolist() == [99] * 5 + [3, 4, 5, 6] * 2 + [3] + [99] * 18


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda it, _: it["steps"][4]["views"][0].update(size=516), "takes 516 bytes from byte 512 of 'heap'"),
        (lambda it, _: it["buffers"]["y"].update(offset=900), "which has only 1,024"),
        (lambda it, _: it["steps"][4].update(step="dispatch"), "Did you mean 'launch'"),
        (lambda it, _: it["steps"][0].update(source="heap", size=256), "overlapping"),
        (lambda it, _: it["enabled"].update(features=["robustBuferAccess"]), "robustBufferAccess"),
        (lambda _, blob: blob.unlink(), "which is missing"),
        (lambda _, blob: blob.write_bytes(bytes(256)), "has been altered"),
    ],
)
def test_a_malformed_case_gets_a_clear_error(spoil, message, tmp_path):
    described = whole_programs.manifest()
    spoil(described, whole_programs.write(tmp_path) / "blobs" / whole_programs.BLOB)
    (tmp_path / "case.json").write_text(json.dumps(described))
    done = command("run", tmp_path, "--device", "reference")
    assert done.returncode == 2 and message in done.stderr
