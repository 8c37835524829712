"""A driver bug must be earned, and a failure of spvdbg's own is never a verdict."""

import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

import spvdbg
from spvdbg.comparison.marks import Coverage, Deviating, Doubt
from spvdbg.comparison.run import Place
from spvdbg.comparison.survey import Survey
from spvdbg.diagnose.decide.diagnosis import decide
from spvdbg.diagnose.evidence import Deviation, Evidence
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.spirv.module import Module
from spvdbg.trace.witness import Witness
from tests.miscompiler import Miscompiler, Stopping, swapping
from tests.planted import FAULTS
from tests.planted.fault import floats, integers, kernel, mapping, rewritten
from tests.support import glsl, one_launch, spvdbg_command, unwritten
from tests.test_bisect import SIGNS_CASE
from tests.test_devices import DOUBLING, SLOW

pytestmark = pytest.mark.slow

UNSIGNED = swapping("OpSLessThan", "OpULessThan")


@pytest.mark.parametrize(
    ("values", "replay", "verdict"),
    [
        ({}, {}, "driver-bug"),
        ({}, None, "unknown"),
        ({}, {"witness": None}, "unknown"),
        ({"judgement": Judgement(Grade.FORBIDDEN)}, {"witness": None}, "driver-bug"),
        ({"judgement": Judgement(Grade.FORBIDDEN)}, None, "driver-bug"),
        ({"judgement": Judgement(Grade.FORBIDDEN), "doubt": Doubt.DISTURBED}, None, "unknown"),
        ({"judgement": Judgement(Grade.FORBIDDEN), "doubt": Doubt.SUBGROUPS}, {"witness": None}, "unknown"),
        ({"status": "crash"}, {"witness": None}, "driver-bug"),
        ({"status": "hang"}, {"witness": None}, "unknown"),
        ({"status": "crash"}, {"device_lost": True}, "unknown"),
        ({}, {"reproduces": False}, "unknown"),
        ({}, {"control": "passes"}, "unknown"),
        ({"unmodelled": ("the decoration Restrict",)}, {}, "unknown"),
    ],
)
def test_each_condition_of_a_driver_bug_is_needed(values, replay, verdict, reference):
    flagged = replace(Deviating(Place(0), reference.info, SIGNS_CASE, {}, Judgement(Grade.DOUBTFUL)), **values)
    deviation = Deviation(flagged, SIGNS_CASE, witness=Witness("result", (), "OpSLessThan", "It gives false."))
    survey, evidence = Survey(reference), Evidence(SIGNS_CASE, reference.info)
    survey.announce([flagged.place], SIGNS_CASE)
    survey.flagged.append(flagged)
    evidence.deviations[flagged] = None if replay is None else replace(deviation, **replay)
    found = decide(survey, evidence)
    assert found.verdict == verdict
    assert found.coverage == (Coverage(1, faulty=1) if verdict == "driver-bug" else Coverage(1, unexplained=1))


def test_what_is_not_modelled_is_named_and_blames_nobody(lavapipe, reference):
    shader = rewritten(SIGNS_CASE.launches[0].shader, r"(OpDecorate %\d+) Binding 0", r"\1 Binding 0\n\1 Restrict")
    found = spvdbg.bisect(
        SIGNS_CASE.with_launch(0, shader=shader), Miscompiler(lavapipe, UNSIGNED), reference=reference
    )
    assert found.verdict == "unknown" and any("the decoration Restrict" in each for each in found.evidence)


def test_what_mere_reassembly_fixes_is_no_driver_bug(lavapipe, reference):
    binary = SIGNS_CASE.launches[0].shader.binary
    loose = Module.from_binary(binary[:12] + (999).to_bytes(4, "little") + binary[16:])
    device = Miscompiler(lavapipe, swapping("OpSLessThan", "OpULessThan", lambda module, _: module.stated_bound == 999))
    found = spvdbg.bisect(SIGNS_CASE.with_launch(0, shader=loose), device, reference=reference)
    assert found.verdict == "unknown" and any("reassembling" in each for each in found.evidence)


def test_a_crash_is_not_blamed_on_a_race_in_another_shader(lavapipe, reference):
    racing = FAULTS["barrier_missing_after_staging"].build(True)
    last = replace(racing.launches[1], shader=kernel("y[i] = sin(x[i]);"))
    case = racing.with_steps([*racing.launches, last]).with_expected({"y": np.sin(floats())})
    found = spvdbg.bisect(case, Stopping(lavapipe, "crash", "OpExtInst"), reference=reference)
    assert (found.verdict, found.launch) == ("driver-bug", 2)


def test_the_values_that_a_racy_shader_should_give_are_the_fixed_one_s(lavapipe, reference):
    racing = FAULTS["barrier_missing_after_staging"].build(True)
    found = spvdbg.bisect(racing.with_expected({}), lavapipe, reference=reference)
    assert found.verdict == "undefined-behaviour"
    for name, right in racing.expected.items():
        np.testing.assert_allclose(found.case.expected[name], right, rtol=1e-5)


def test_a_buffer_that_is_bound_twice_is_said_to_be(lavapipe, reference):
    found = spvdbg.bisect(FAULTS["one_buffer_as_input_and_output"].build(True), lavapipe, reference=reference)
    assert "The host binds one buffer, x, at bindings 0 and 1." in found.evidence


def test_a_long_loop_and_a_2d_workgroup_get_what_this_lavapipe_deserves(system_lavapipe, reference):
    loop = mapping(
        kernel("int s = 0; for (int k = 0; k < x[0]; k++) s += k & 1; y[0] = s;", x="int", y="int", size=1),
        np.int32([70_000]),
        [35_000],
    )
    shader = glsl(
        """#extension GL_KHR_shader_subgroup_basic : require
        layout(local_size_x = 5, local_size_y = 3) in;
        layout(binding = 0) buffer Y { int y[]; };
        void main() { y[gl_LocalInvocationIndex] = int(gl_SubgroupID < gl_NumSubgroups); }"""
    )
    ids = one_launch(shader, 1, {"y": unwritten("int32", 15)}, {"y": np.ones(15, np.int32)})
    for case, subject in ((loop, "the loop at"), (ids, "the built-in SubgroupId")):
        is_right = spvdbg.compare(system_lavapipe.run(case).buffers, case.expected, 0, 0).passed
        found = spvdbg.bisect(case, system_lavapipe, reference=reference)
        assert found.verdict == ("pass" if is_right else "driver-bug")
        assert is_right or (subject in found.summary and found.ids)
    assert spvdbg.bisect(ids, reference.with_quirks(["row-subgroups"])).verdict == "pass"


CLOCK = "#extension GL_ARB_shader_clock : require"


def test_a_launch_that_is_unchecked_is_no_pass_and_hides_no_other(lavapipe, reference):
    case = mapping(kernel("y[i] = x[i] + (clock2x32ARB().y == 1 ? 1 : 0) * 0;", CLOCK), floats(), floats())
    assert spvdbg.bisect(case, lavapipe, reference=reference, repeats=1).verdict == "unknown"
    racing = replace(FAULTS["barrier_missing_after_staging"].build(True).launches[1], bindings=("y", "x"))
    found = spvdbg.bisect(case.with_steps([*case.launches, racing]), lavapipe, reference=reference)
    assert (found.verdict, found.launch) == ("undefined-behaviour", 1)


@pytest.mark.parametrize("name", ["reference", "llvmpipe"])
def test_a_worker_that_is_killed_is_replaced_and_then_reported(name):
    with spvdbg.open_device(name) as device:
        assert device.run(DOUBLING).ok
        os.kill(device.worker.pid, signal.SIGKILL)
        assert spvdbg.bisect(SIGNS_CASE, device, repeats=1).verdict == "pass"

        done = threading.Event()

        def keep_killing():
            while not done.wait(0.3):
                if psutil.pid_exists(pid := device.worker.pid):
                    os.kill(pid, signal.SIGKILL)

        threading.Thread(target=keep_killing).start()
        try:
            with pytest.raises(spvdbg.SpvdbgError, match="says nothing about the shaders"):
                device.run(SLOW)
        finally:
            done.set()


def exiting(status):
    return [sys.executable, "-c", f"raise SystemExit({status})"]


def test_a_command_that_cannot_tell_or_cannot_start_accuses_nobody(reference):
    racing = FAULTS["barrier_missing_after_staging"].build(True)
    assert spvdbg.bisect(racing, reference, test=exiting(125)).verdict == "unknown"
    for status, words in ((126, "not executable"), (127, "not found")):
        with pytest.raises(spvdbg.SpvdbgError, match=words):
            spvdbg.bisect(racing, reference, test=exiting(status))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_command_s_children_end_with_spvdbg(number, status, tmp_path):
    spvdbg.save_case(mapping(kernel("y[i] = x[i];", x="int", y="int"), integers(), integers()), tmp_path / "case")
    words = spvdbg_command("bisect", "case", "--device", "reference", "--test", "sh -c 'sleep 99 & wait'")
    process = psutil.Popen(words, cwd=tmp_path, stderr=subprocess.DEVNULL)
    while not (sleeping := [each for each in process.children(recursive=True) if each.name() == "sleep"]):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(number)
    assert process.wait(30) == status
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(sleeping, 2)[1])


def test_a_driver_may_add_a_loops_terms_one_by_one_to_the_bias_that_follows_it(current_lavapipe):
    """Lavapipe 26 does. Each term is then too small to change the float16 bias, though their sum is not."""
    shader = glsl(
        """#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
        layout(local_size_x = 1) in;
        layout(binding = 0) buffer X { float16_t x[]; }; layout(binding = 1) buffer Y { float16_t y[]; };
        void main() {
            float16_t sum = 0.0hf;
            for (int k = 0; k < 18; k++) sum += x[k] * x[k + 18];
            y[0] = sum + -65504.0hf;
        }"""
    )
    case = one_launch(shader, 1, {"x": np.full(36, 3.5, "f2"), "y": np.zeros(2, "f2")})
    found = spvdbg.bisect(case, current_lavapipe)
    assert found.coverage.faulty == 0, found.evidence
