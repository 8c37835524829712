"""`spvdbg run` where there are no expected values: on a recording, and on a bare case."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg import Buffer, Case, Launch, save_case
from spvdbg.case.model import Enabled
from spvdbg.case.recording import Recorded, Recording
from spvdbg.case.steps import HostWrite
from spvdbg.diagnose.run import run_case
from tests.hosts.running import CURRENT, recorded
from tests.planted.fault import floats, kernel
from tests.support import current_manifest, one_launch, spvdbg, spvdbg_json, unwritten

pytestmark = pytest.mark.slow


def as_recording(case, results):
    launches = (Recorded(10 + at, each and (each,)) for at, each in enumerate(results))
    return case.with_recording(Recording({}, tuple(launches), ("vkCmdDispatch",) * len(results)))


def chaos(count):
    """The logistic map, as recorded on a made-up device that rounds each result once, and not after each operation."""
    shader, values, results = kernel("y[i] = 3.9 * x[i] * (1 - x[i]);"), np.linspace(0.1, 0.9, 64, dtype="f4"), []
    buffers = {"a": Buffer.of(values), "b": Buffer.of(np.zeros(64, "f4"))}
    launches = tuple(Launch(shader, "main", (2, 1, 1), tuple("ba" if at % 2 else "ab")) for at in range(count))
    for each in launches:
        values = (np.float32(3.9) * values.astype("f8") * (1 - values.astype("f8"))).astype("f4")
        results.append(HostWrite(each.bindings[1], values.view("u1")))
    return as_recording(Case(buffers, launches), results), values


def test_drift_is_no_failure(lavapipe):
    case, last = chaos(60)
    result = run_case(case, lavapipe, with_buffers=True)
    assert np.abs(result.outcome.buffers["a"] - last).max() > 0.1
    assert result.passed and not result.is_as_recorded and result.by_launch.coverage.launches == 60


def test_each_launch_gets_its_recorded_inputs(lavapipe):
    """The second gives what it did then only if it gets the first's recorded result, which no device gives."""
    shader, zeros = kernel("y[i] = x[i] + 1;"), Buffer.of(np.zeros(64, "f4"))
    launches = tuple(Launch(shader, "main", (2, 1, 1), tuple(each)) for each in ("ab", "bc"))
    results = [HostWrite(name, np.full(64, value, "f4").view("u1")) for name, value in (("b", 7), ("c", 8))]
    result = run_case(as_recording(Case(dict.fromkeys("abc", zeros), launches), results), lavapipe)
    assert result.passed and result.by_launch.identical == 1


def test_a_launch_that_was_never_finished_is_replayed_too(lavapipe):
    case, _ = chaos(3)
    unfinished = as_recording(case, [case.recording.launches[0].results[0], None, None])
    coverage = run_case(unfinished, lavapipe).by_launch.coverage
    assert coverage.right + coverage.permitted == 3


def test_a_replay_goes_without_a_feature_unless_a_launch_relies_on_it(system_lavapipe):
    shader = kernel("y[i] = x[i] % 7;", x="int", y="int")
    for first, passes in ((1, True), (-5, False)):
        values = np.arange(first, first + 64, dtype="i4")
        case = one_launch(shader, 2, {"x": values, "y": np.zeros(64, "i4")})
        case = replace(case, enabled=Enabled(frozenset({"maintenance8"})))
        result = run_case(as_recording(case, [HostWrite("y", (values % 7).view("u1"))]), system_lavapipe)
        assert result.passed == passes and result.by_launch.lacking == ("maintenance8",)


def test_a_recording_shows_another_driver_s_bug(tmp_path):
    recorded(tmp_path, "wide_comparison", **CURRENT)
    assert spvdbg_json("run", tmp_path, "--device", current_manifest())["as_recorded"]
    found = spvdbg_json("run", tmp_path, "--device", "llvmpipe")
    assert (found["passed"], found["status"], found["launch"], found["coverage"]["faulty"]) == (False, "ok", 1, 1)
    assert found["comparison"]["wrong"] == 9  # of the first ten, one is 7 anyway


def test_a_bare_case_is_judged_by_each_element_s_own_error(lavapipe):
    """Vulkan lets a sine be off by 2^-11, which is much of a small one."""
    buffers = {"x": np.linspace(3.13, 3.14, 64, dtype="f4"), "y": unwritten("float32", 64)}
    bare = one_launch(kernel("y[i] = sin(x[i]);"), 2, buffers, rtol=0, atol=0)
    result = run_case(bare, lavapipe)
    assert result.passed and result.by_launch.coverage.permitted == 1


def test_an_error_that_is_small_beside_the_other_elements_fails(tmp_path):
    body = "y[i] = i > 0 ? 1e6 * x[i] : int64_t(i) < 10L ? 1e-9 : 2e-9;"  # Lavapipe 22.3 gets the comparison wrong.
    shader = kernel(body, "#extension GL_ARB_gpu_shader_int64 : require")
    save_case(one_launch(shader, 2, {"x": floats(), "y": unwritten("float32", 64)}), tmp_path)
    done = spvdbg("run", tmp_path, "--device", "llvmpipe")
    assert done.returncode == 1 and done.stdout.startswith("fail") and "1 faulty" in done.stdout
