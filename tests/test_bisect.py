"""Blame: the driver, the tolerance, or one of several suspects."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import spvdbg
from spvdbg.case.buffers import Buffer
from tests.compare_bug import lavapipe_has_the_bug, with_the_bug
from tests.miscompiler import Miscompiler, Stopping, swapping
from tests.planted import FAULTS
from tests.planted.fault import after_a_copy, floats, integers, kernel, mapping, rewritten
from tests.recordings import recording_of
from tests.support import SHADERS, replaced
from tests.unsteady import Unsteady

pytestmark = pytest.mark.slow

THIRD_BUFFER = "layout(binding = 2) buffer Z { int z[]; };"
SIGNS = "y[i] = (x[i] < 0 ? 1 : 2) + (t < 16 ? 10 : 20);"
SIGNS_CASE = mapping(
    kernel(SIGNS, x="int", y="int"),
    integers(),
    np.where(integers() < 0, 1, 2) + np.where(np.arange(64) % 32 < 16, 10, 20),
)


@pytest.fixture
def unsigned_compares(lavapipe):
    return Miscompiler(lavapipe, swapping("OpSLessThan", "OpULessThan"))


def first_compare(case, launch=0):
    return next(case.launches[launch].shader.find("OpSLessThan"))[1].result


def operations(found):
    return [found.shader.definition(id_).operation for id_ in found.ids]


def test_the_dynamic_softmax_gets_the_verdict_that_this_lavapipe_deserves(system_lavapipe, reference):
    case = spvdbg.load_case(SHADERS / "softmax-dynamic")
    found = spvdbg.bisect(case, system_lavapipe, reference=reference)
    assert found.verdict == ("driver-bug" if lavapipe_has_the_bug() else "pass")
    if lavapipe_has_the_bug():
        assert set(operations(found)) == {"OpSLessThan"}
        assert spvdbg.compare(system_lavapipe.run(found.mended).buffers, case.expected, case.rtol, case.atol).passed


def test_a_miscompile_is_narrowed_to_the_one_instruction_that_matters(unsigned_compares, reference):
    found = spvdbg.bisect(after_a_copy(SIGNS_CASE), unsigned_compares, reference=reference)
    assert (found.verdict, found.launch, found.ids) == ("driver-bug", 1, (first_compare(SIGNS_CASE),))
    assert {edit.kind for _, edit in found.repair.edits} == {"unsigned-compare"}


def test_a_workaround_covers_what_only_other_inputs_would_meet(unsigned_compares, reference):
    """The second shader's comparison goes wrong only for a negative value, and is given none."""
    second = replace(SIGNS_CASE.launches[0], shader=kernel("y[i] += z[i] < 7 ? 100 : 0;", THIRD_BUFFER, "int", "int"))
    z = np.abs(integers())
    case = replace(
        SIGNS_CASE,
        buffers=SIGNS_CASE.buffers | {"z": Buffer.of(z)},
        launches=(*SIGNS_CASE.launches, replace(second, bindings=("x", "y", "z"))),
        expected={"y": SIGNS_CASE.expected["y"] + np.where(z < 7, 100, 0).astype(np.int32)},
    )
    found = spvdbg.bisect(case, unsigned_compares, reference=reference)
    assert (found.launch, found.ids) == (0, (first_compare(case),))
    assert not any(any(each.shader.find("OpSLessThan")) for each in found.mended.launches)
    other = {"z": -z}
    right = reference.run(case.with_inputs(other)).buffers["y"]
    assert np.array_equal(unsigned_compares.run(found.mended.with_inputs(other)).buffers["y"], right)
    assert any("also holds on other inputs" in each for each in found.evidence)


def test_a_recordings_workaround_names_the_other_kernels_that_need_it(system_lavapipe, reference):
    def comparing(limit):
        body = f"if (int64_t(i) < {limit}L) y[i] = x[i];"
        return kernel(body, "#extension GL_ARB_gpu_shader_int64 : require", "int", "int", optimise=True)

    case = mapping(comparing(4), integers(), integers(), start=0)
    second = replace(case.launches[0], shader=comparing(0), origin=(("name", "later"),))
    with with_the_bug():
        recording = recording_of(case.with_steps([*case.launches, second]), system_lavapipe)
        found = spvdbg.bisect(recording, system_lavapipe, reference=reference)
    assert (found.verdict, found.launch) == ("driver-bug", 0)
    assert any(each.endswith("may need it too: later.") for each in found.evidence), found.evidence


def test_edits_that_are_right_on_these_inputs_alone_are_not_offered(lavapipe, reference):
    """Nothing works round the second fault, which only a negative value meets."""
    faults = swapping("OpSLessThan", "OpULessThan"), swapping("OpShiftRightArithmetic", "OpShiftRightLogical")
    driver = Miscompiler(lavapipe, lambda *given: faults[0](*given) or faults[1](*given))
    x = np.abs(integers())
    expected = (x >> 1) + (np.arange(64) % 32 < 16)
    case = mapping(kernel("y[i] = (x[i] >> 1) + (t - 16 < 0 ? 1 : 0);", x="int", y="int"), x, expected)
    found = spvdbg.bisect(case, driver, reference=reference)
    assert (found.verdict, operations(found), found.mended) == ("driver-bug", ["OpSLessThan"], None)
    assert any("not that of other inputs" in each for each in found.evidence)


def test_later_launches_are_fixed_too(unsigned_compares, reference):
    second = replace(SIGNS_CASE.launches[0], shader=kernel("y[i] += x[i] < 7 ? 100 : 0;", x="int", y="int"))
    expected = {"y": SIGNS_CASE.expected["y"] + np.where(integers() < 7, 100, 0).astype(np.int32)}
    case = replace(SIGNS_CASE, launches=(*SIGNS_CASE.launches, second), expected=expected)
    found = spvdbg.bisect(case, unsigned_compares, reference=reference)
    assert (found.launch, {launch for launch, _ in found.repair.edits}) == (0, {0, 1})
    assert np.array_equal(unsigned_compares.run(found.mended).buffers["y"], expected["y"])


def test_without_expected_values_the_reference_supplies_them(unsigned_compares, reference):
    found = spvdbg.bisect(SIGNS_CASE.with_expected({}), unsigned_compares, reference=reference)
    assert found.verdict == "driver-bug" and np.array_equal(found.mended.expected["y"], SIGNS_CASE.expected["y"])


def test_a_driver_bug_with_no_workaround_is_named_by_its_witness(lavapipe, reference):
    case = mapping(kernel("y[i] = x[i] / x[0];"), floats(), floats() / floats()[0])
    found = spvdbg.bisect(case, Miscompiler(lavapipe, swapping("OpFDiv", "OpFSub")), reference=reference)
    assert (found.verdict, found.launch, operations(found), found.mended) == ("driver-bug", 0, ["OpFDiv"], None)


def test_a_broken_rule_that_is_not_the_cause_is_only_listed(unsigned_compares, lavapipe, reference):
    shader = rewritten(SIGNS_CASE.launches[0].shader, r"OpDecorate %\d+ DescriptorSet 0", "")
    case = SIGNS_CASE.with_launch(0, shader=shader)
    found = spvdbg.bisect(case, unsigned_compares, reference=reference)
    assert (found.verdict, found.ids, len(found.repair.edits), len(found.also_seen.violations)) == (
        "driver-bug",
        (first_compare(case),),
        2,
        1,
    )

    misexpected = case.with_expected({"y": case.expected["y"] + 1})
    assert spvdbg.bisect(misexpected, lavapipe, reference=reference).verdict == "wrong-codegen"


def test_the_proven_cause_comes_before_an_earlier_latent_fault(lavapipe, reference):
    case = FAULTS["barrier_missing_after_staging"].build(True)
    case = case.with_launch(0, shader=rewritten(case.launches[0].shader, r"OpDecorate %\d+ DescriptorSet 0", ""))
    found = spvdbg.bisect(case, lavapipe, reference=reference)
    assert (found.verdict, found.launch, found.latent) == ("undefined-behaviour", 1, False)
    assert [edit.kind for _, edit in found.repair.edits] == ["add-barrier"] and len(found.also_seen.violations) == 1


def test_an_overrun_that_changes_nothing_is_not_blamed_for_rounding(reference):
    body = "tile[t] = x[i]; barrier(); spare[t] = tile[t + 1]; y[i] = exp(20 * tile[t]);"
    case = mapping(kernel(body, "shared float tile[32], spare[32];"), floats(), floats(), rtol=1e-7, atol=0)
    rounding = reference.with_quirks(["round-to-zero"])

    found = spvdbg.bisect(replace(case, expected={"y": reference.run(case).buffers["y"]}), rounding)
    assert found.verdict == "permitted-difference" and [each.kind for each in found.also_seen.findings] == [
        "out-of-bounds"
    ]
    found = spvdbg.bisect(replace(case, expected={}), rounding)
    assert (found.verdict, found.latent) == ("undefined-behaviour", True)


def test_a_driver_is_not_blamed_for_a_shader_that_is_also_at_fault(unsigned_compares, reference):
    body = "s[t] = x[i]; y[i] = s[31 - t] < 0 ? 1 : 2;"
    expected = np.where(integers().reshape(2, 32)[:, ::-1].ravel() < 0, 1, 2)
    case = mapping(kernel(body, "shared int s[32];", "int", "int"), integers(), expected)
    found = spvdbg.bisect(case, unsigned_compares, reference=reference)
    assert found.verdict == "undefined-behaviour"
    assert [edit.kind for _, edit in found.repair.edits] == ["add-barrier", "unsigned-compare"]


@pytest.mark.parametrize(
    ("quirk", "body", "x", "right", "operation"),
    [
        ("naive-tanh", "y[i] = tanh(x[i]);", floats(64, -120, 120), np.tanh, "Tanh"),
        ("flush-denormals", "y[i] = x[i] * 1e30;", floats(64, 1e-41, 1e-40), lambda x: x * 1e30, "OpFMul"),
        ("round-to-zero", "y[i] = x[i] * x[i] - 1e6;", floats(64, 999, 1001), lambda x: x * x - 1e6, "OpF"),
    ],
)
def test_what_vulkan_permits_is_no_driver_bug(quirk, body, x, right, operation, reference):
    found = spvdbg.bisect(mapping(kernel(body), x, right(x), atol=0), reference.with_quirks([quirk]))
    assert found.verdict == "permitted-difference" and operations(found)[0].startswith(operation)


def test_an_order_of_atomics_is_no_driver_bug(reference):
    shader = kernel("y[1 + atomicAdd(y[0], 1)] = x[i];", x="int", y="int")
    case = mapping(shader, integers(), np.concatenate([[64], integers()]), start=0)
    assert spvdbg.bisect(case, reference.with_quirks(["reverse-order"])).verdict == "permitted-difference"


def test_a_good_shader_places_wrong_code(lavapipe, reference):
    fault = FAULTS["last_term_dropped"]
    case, good = fault.build(True), fault.build(False).launches[1].shader
    case = case.with_launch(1, shader=replaced(case.launches[1].shader, '"main"', '"dot"'), entry="dot")
    found = spvdbg.bisect(case, lavapipe, good=replaced(good, '"main"', '"dot"'), reference=reference)
    assert (found.verdict, found.launch, len(found.repair.edits)) == ("wrong-codegen", 1, 1)
    assert operations(found)[0] == "OpSLessThan" and found.mended


def test_a_fault_in_one_run_of_five_is_bisected_and_says_how_sure(lavapipe, reference):
    found = spvdbg.bisect(
        SIGNS_CASE, Unsteady(lavapipe, "OpSLessThan", "OpULessThan", every=5), reference=reference, repeats=31
    )
    assert (found.verdict, found.ids) == ("driver-bug", (first_compare(SIGNS_CASE),))
    assert any("showed in 6 of 31 runs" in each for each in found.evidence)


@pytest.mark.parametrize("status", ["crash", "hang"])
def test_a_crash_or_hang_on_a_clean_shader_is_worked_round(status, lavapipe, reference):
    found = spvdbg.bisect(SIGNS_CASE, Stopping(lavapipe, status, "OpSLessThan"), reference=reference)
    assert (found.verdict, operations(found)) == ("driver-bug", ["OpSLessThan"] * 2) and status in found.summary


def test_a_command_as_the_judge_finds_the_edit_but_accuses_nobody(lavapipe, reference):
    script = "import sys, spvdbg; sys.exit(' OpSLessThan %' in spvdbg.load_module(sys.argv[1] + '/main.spv').text)"
    found = spvdbg.bisect(SIGNS_CASE, lavapipe, test=[sys.executable, "-c", script], repeats=1, reference=reference)
    assert (found.verdict, operations(found)) == ("unknown", ["OpSLessThan"] * 2) and found.mended


@pytest.mark.parametrize(
    ("quirk", "operation", "build"),
    [
        (
            "unsigned-srem",
            "OpSRem",
            lambda: mapping(
                rewritten(kernel("y[i] = x[i] % 7;", x="int", y="int"), "OpSMod", "OpSRem"),
                integers(),
                np.fmod(integers(), 7),
            ),
        ),
        ("nan-pow", "Pow", lambda: mapping(kernel("y[i] = pow(x[i], 3);"), floats(), floats() ** 3)),
        ("alias-blocks", "OpTypeStruct", lambda: spvdbg.load_case(SHADERS / "gemm-stray-block-small")),
    ],
)
def test_an_observed_result_leads_to_its_quirk_and_instruction(quirk, operation, build, reference):
    observed = reference.with_quirks([quirk]).run(build(), checks=False).buffers
    found = spvdbg.bisect(build(), observed=observed, reference=reference)
    assert quirk in found.summary and found.device.simulated and not found.latent
    assert operations(found)[0] == operation and len(found.repair.edits) == 1


def test_an_observed_result_that_no_quirk_explains(reference):
    found = spvdbg.bisect(SIGNS_CASE, observed={"y": SIGNS_CASE.expected["y"] * 3}, reference=reference)
    assert found.verdict == "unknown" and "No quirk of a driver" in found.summary
