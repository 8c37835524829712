"""Every launch is marked, and no `pass` or blame rests on a sample."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import spvdbg
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, Launch
from spvdbg.comparison.marks import Coverage
from spvdbg.report.json import diagnosis_json
from spvdbg.report.markdown import as_markdown
from spvdbg.report.text import as_text
from tests.miscompiler import Miscompiler, swapping
from tests.planted import FAULTS
from tests.planted.fault import floats, kernel
from tests.recordings import recording_of
from tests.support import spvdbg_command

pytestmark = pytest.mark.slow


def chain(x, *shaders, expected=None, **tolerance):
    """Each launch reads what the one before it wrote. A shader may be given as the body of a `kernel`."""
    names = [f"b{at}" for at in range(len(shaders) + 1)]
    buffers = {name: Buffer.of(x if name == "b0" else np.zeros_like(x)) for name in names}
    steps = []
    for at, each in enumerate(shaders):
        shader = kernel(each) if isinstance(each, str) else each
        steps += [Launch(shader, "main", (x.size // 32, 1, 1), tuple(names[at : at + 2])), Barrier()]
    last = {} if expected is None else {names[-1]: np.asarray(expected, x.dtype)}
    return Case(buffers, (), last, **tolerance).with_steps(steps)


def by_every_route(case, device, reference):
    """As a plain case, and recorded: judged on its own device, and on another."""
    recording = recording_of(case, device)
    asked = (case, device), (recording, device), (recording, reference)
    return [spvdbg.bisect(each, judge, reference=reference, repeats=1) for each, judge in asked]


def answers(diagnoses):
    return {(each.verdict, each.launch) for each in diagnoses}


@pytest.fixture
def adds_for_subtracts(lavapipe):
    return Miscompiler(lavapipe, swapping("OpFSub", "OpFAdd"))


def test_every_launch_is_counted_in_every_view(lavapipe, reference):
    found = spvdbg.bisect(chain(floats(), "y[i] = -x[i];", "y[i] = exp(x[i]);"), lavapipe, reference=reference)
    assert (found.verdict, found.coverage) == ("pass", Coverage(2, right=1, permitted=1))
    counts = {"launches": 2, "right": 1, "permitted": 1, "faulty": 0, "unexplained": 0, "unchecked": 0}
    assert diagnosis_json(found)["coverage"] == counts
    assert "Checked 2 of 2 launches: 1 right, 1 within the error that Vulkan permits." in as_text(found).splitlines()
    assert "Checked 2 of 2 launches" in as_markdown(found)


def test_a_small_error_is_seen_beside_a_mask(adds_for_subtracts, reference):
    case = chain(floats(), "y[i] = t < 16 ? -3e38 : x[i] - 1e-4;")
    assert answers(by_every_route(case, adds_for_subtracts, reference)) == {("driver-bug", 0)}


def test_a_kernel_s_last_launch_is_compared_as_closely_as_its_first(adds_for_subtracts, reference):
    """The first ten are only inexact. In the last, an input has grown past 10."""
    shader = kernel("y[i] = x[i] > 10 ? x[i] - 1e-4 : x[i] + exp(x[i] * 1e-3);")
    found = by_every_route(chain(floats(64, 0.1, 0.5), *[shader] * 11), adds_for_subtracts, reference)
    assert answers(found) == {("driver-bug", 10)}
    assert {(each.coverage.faulty, each.coverage.right + each.coverage.permitted) for each in found} == {(1, 10)}


def test_a_driver_bug_that_the_tolerance_forgives_is_latent(adds_for_subtracts, reference):
    case = chain(floats(), "y[i] = x[i] - 1e-4;", expected=floats() - 1e-4, atol=1e-2)
    found = spvdbg.bisect(case, adds_for_subtracts, reference=reference)
    assert (found.verdict, found.launch, found.latent) == ("driver-bug", 0, True)


def test_one_finding_is_the_cause_and_the_rest_are_also_seen(adds_for_subtracts, reference):
    case = chain(floats(), "y[i] = x[i] * 2;", "y[i] = x[i] - 1;", "y[i] = 3 - x[i];")
    for found in by_every_route(case, adds_for_subtracts, reference):
        assert (found.launch, found.coverage) == (1, Coverage(3, right=1, faulty=2))
        assert [each.place.launch for each in found.also_seen.kernels] == [1, 2]
        assert "launch 2" in as_text(found).partition("Also seen:")[2]


def test_a_recording_s_launch_has_one_number(adds_for_subtracts, reference):
    recording = recording_of(chain(floats(), "y[i] = x[i];", "y[i] = x[i] - 1;"), adds_for_subtracts, first_number=40)
    found = spvdbg.bisect(recording, adds_for_subtracts, reference=reference)
    assert found.launch == diagnosis_json(found)["launch"] == 41
    assert found.shader == recording.launches[1].shader


@pytest.mark.parametrize(
    ("missing", "coverage"),
    [
        ({"cut_short": "killed"}, Coverage(1, right=1)),
        ({"gaps": {"images": (1, 2)}}, Coverage(3, right=1, unchecked=2)),
    ],
)
def test_a_recording_that_lacks_launches_is_no_pass(missing, coverage, lavapipe, reference):
    case = chain(floats(), "y[i] = -x[i];")
    assert spvdbg.bisect(recording_of(case, lavapipe), reference).verdict == "pass"
    found = spvdbg.bisect(recording_of(case, lavapipe, **missing), reference)
    assert (found.verdict, found.coverage) == ("unknown", coverage)


def test_where_several_launches_could_be_at_fault_none_is_named(lavapipe, reference):
    x = floats()
    case = chain(x, "y[i] = x[i] * 2;", "y[i] = x[i] + 2;", "y[i] = -x[i];", expected=-(x * 2 + 1))
    found = spvdbg.bisect(case, lavapipe, reference=reference)
    assert (found.verdict, found.launch, found.candidates) == ("wrong-codegen", None, (0, 1, 2))
    vouched = case.with_expected({**case.expected, "b1": x * 2, "b2": x * 2 + 1})
    assert answers([spvdbg.bisect(vouched, lavapipe, reference=reference)]) == {("wrong-codegen", 1)}


ARGMAX = "int best = 0; for (int k = 1; k < 64; k++) if (x[k] > x[best]) best = k; y[i] = best;"
SOFTMAX = "float sum = 0; for (int k = 0; k < 64; k++) sum += exp(x[k]); y[i] = exp(x[i]) / sum;"
RISING = np.arange(1, 65, dtype=np.float32)
MASK = np.where(np.arange(64) < 60, 1, -np.inf).astype(np.float32)


@pytest.mark.parametrize(
    ("x", "bodies", "answer"),
    [
        (RISING * 1e18, ["y[i] = x[i];", "y[i] = x[i] * x[i];", ARGMAX], ("overflow", 1)),
        (RISING * 1e18, ["y[i] = x[i] * x[i];", "y[i] = clamp(x[i] * 1e-38, 0, 100);"], ("overflow", 0)),
        (RISING * 1e18, ["y[i] = x[i] * x[i] * 1e-38;", "y[i] = clamp(x[i], -9, 9);"], ("overflow", 0)),
        (RISING * 1e18, ["y[i] = x[i] * inversesqrt(x[i] * x[i]);"], ("overflow", 0)),
        # Clamped, it would only overflow one launch later, and give the same NaNs.
        (RISING * 1e20, ["y[i] = x[i] * x[i];", "y[i] = x[i] * 4;", "y[i] = x[i] - x[63 - i];"], ("overflow", 0)),
        (MASK, ["y[i] = x[i];", "y[i] = x[i] - x[i ^ 1];", "y[i] = x[i] >= 0 ? 1 : 2;"], ("wrong-codegen", 1)),
        (RISING - 1, ["y[i] = 1 / x[i];", "y[i] = x[i] * 2;"], ("wrong-codegen", 0)),
        (MASK, ["y[i] = x[i] - x[i ^ 1];", "y[i] = x[i] > 0 ? x[i] : 0;"], ("wrong-codegen", 0)),
        # Made on purpose, or never used.
        (RISING, ["y[i] = i < 60 ? x[i] * 0.1 : x[i] * -3e38;", SOFTMAX], ("pass", None)),
        (RISING * -10, ["y[i] = x[i] / (1 + exp(-x[i]));"], ("pass", None)),
        (RISING, ["y[i] = i < 60 ? x[i] : uintBitsToFloat(0xff800000);", "y[i] = x[i] / 2;"], ("pass", None)),
        (MASK, ["y[i] = x[i] - x[i ^ 1];", "y[i] = x[i % 60];"], ("pass", None)),
    ],
)
def test_an_infinity_or_a_nan_is_reported_if_it_changes_the_result(x, bodies, answer, lavapipe, reference):
    found = by_every_route(chain(x, *bodies), lavapipe, reference)
    assert answers(found) == {answer}, [each.summary for each in found]
    assert all(bool(each.ids) == (answer[0] != "pass") for each in found)


def test_a_nan_that_the_last_launch_leaves_in_place_is_reported(lavapipe, reference):
    case = chain(MASK, "y[i] = x[i] - x[i ^ 1];", "y[i] = y[i] * 2;")
    case = case.with_launch(1, bindings=("b0", "b1"))
    assert answers(by_every_route(case, lavapipe, reference)) == {("wrong-codegen", 0)}


def test_a_nan_that_a_driver_is_permitted_to_make_is_no_pass(reference):
    case = chain(RISING * 3, "y[i] = tanh(x[i]);", "y[i] = x[i] * 2;")
    found = by_every_route(case, reference.with_quirks(["naive-tanh"]), reference)
    assert answers(found) == {("permitted-difference", 0)}


def test_an_infinity_that_the_user_expects_is_no_fault(lavapipe, reference):
    case = chain(RISING * 1e30, "y[i] = x[i] * x[i];", expected=np.full(64, np.inf))
    assert spvdbg.bisect(case, lavapipe, reference=reference).verdict == "pass"


def test_running_out_of_time_gives_what_is_known(adds_for_subtracts, lavapipe, reference):
    case = chain(floats(), "y[i] = x[i] - 1;", "y[i] = -x[i];")
    found = spvdbg.bisect(case, adds_for_subtracts, reference=reference, time_limit=1e-9)
    assert (found.verdict, found.coverage) == ("driver-bug", Coverage(2, faulty=1, unchecked=1))
    found = spvdbg.bisect(case, lavapipe, reference=reference, time_limit=1e-9)
    assert (found.verdict, found.coverage) == ("unknown", Coverage(2, right=1, unchecked=1))
    assert "time limit" in found.evidence[-1]


def test_ctrl_c_prints_what_is_known(tmp_path):
    """The command fails the case as it is, and then takes for ever over the first fix."""
    spvdbg.save_case(FAULTS["barrier_missing_after_staging"].build(True), tmp_path / "case")
    script = tmp_path / "judge.py"
    script.write_text(
        "import pathlib, sys, time\n"
        "if not (asked := pathlib.Path('asked')).exists():\n"
        "    sys.exit(asked.touch() or 1)\n"
        "open('waiting', 'w').close(), time.sleep(99)"
    )
    words = spvdbg_command("bisect", "case", "--device", "reference", "--json", "--test", f"{sys.executable} judge.py")
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "waiting").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(signal.SIGINT)
        found = json.load(process.stdout)
    assert (process.returncode, found["verdict"], found["launch"]) == (130, "undefined-behaviour", 1)
    assert "interrupted" in found["evidence"][-1] and found["coverage"]["launches"] == 2
