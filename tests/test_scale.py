"""What keeps large programs cheap. Their cost itself is measured in benchmarks/."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spvdbg
from spvdbg import Buffer, Case, Launch, SpvdbgError, limits, load_case, save_case
from spvdbg.case.blobs import locate
from spvdbg.case.buffers import linked
from spvdbg.case.steps import Fill, HostWrite
from spvdbg.comparison.recorded.playback import Playback
from spvdbg.devices import stepper
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import RunOptions
from spvdbg.devices.reference import backend, tiers
from spvdbg.devices.sparse import Packed
from spvdbg.devices.transfer import Sender, receive
from spvdbg.precision.judgement import Grade
from tests.planted.fault import floats, kernel
from tests.recordings import recording_of

pytestmark = pytest.mark.slow
WEIGHTS = floats(1 << 18)


def zeros(count):
    return replace(Buffer.of(np.zeros(count, "f4")), fill=0)


def uploading(*later_steps):
    launch = Launch(kernel("y[i] = x[i];"), "main", (2, 1, 1), ("weights", "y"))
    steps = [HostWrite("weights", WEIGHTS.view("u1")), launch, *later_steps]
    return Case({"weights": zeros(WEIGHTS.size), "y": zeros(64)}, ()).with_steps(steps)


@given(st.integers(0, 300_000), st.lists(st.floats(0, 1, exclude_max=True), max_size=5), st.booleans())
def test_packing_loses_nothing(size, places, has_base):
    base = np.random.default_rng(size).integers(0, 256, size, np.uint8) if has_base else None
    data = np.zeros(size, np.uint8) if base is None else base.copy()
    data[[int(each * size) for each in places if size]] += 1
    packed = Packed.of(data, base)
    assert np.array_equal(packed.unpacked(base), data) and len(packed.pieces) <= len(places)


def test_a_worker_is_sent_no_zeros_and_each_memory_once():
    ranges = {f"from{at}": Buffer("float32", (200_000,), memory="weights", offset=4 * at) for at in range(9)}
    case, pipe = Case(linked({"weights": Buffer.of(WEIGHTS), "cache": zeros(1 << 20), **ranges}), ()), BytesIO()
    Sender().send(case, pipe)
    received = receive(BytesIO(pipe.getvalue()))
    assert pipe.tell() < 1.1 * WEIGHTS.nbytes
    assert all(np.array_equal(each.data, received.buffers[name].data) for name, each in case.buffers.items())


def test_uploaded_weights_stay_in_their_file_until_they_are_changed(reference, tmp_path):
    case = uploading(Fill("weights", 4, 0))
    save_case(recording_of(case, reference), tmp_path / "case")
    case = load_case(tmp_path / "case")
    playback = Playback(case)
    uploaded = playback.advance_to(2).buffers(["weights"])["weights"].data
    assert locate(uploaded)
    for last in (playback.advance_to(3).view("weights"), reference.run(case).buffers["weights"]):
        assert last[0] == 0 and np.array_equal(last[1:], WEIGHTS[1:])
    assert np.array_equal(uploaded, WEIGHTS)


def test_uploaded_weights_do_not_count_against_the_limit(monkeypatch, tmp_path):
    case = uploading()
    save_case(case, tmp_path / "uploaded")
    save_case(case.with_steps(case.launches), tmp_path / "empty")
    monkeypatch.setattr(limits, "BUFFER_BYTES", limits.BUFFER_BYTES._replace(most=WEIGHTS.nbytes // 2))
    assert len(load_case(tmp_path / "uploaded").steps) == 2
    with pytest.raises(SpvdbgError, match="bytes of buffers"):
        load_case(tmp_path / "empty")


def test_the_reference_executor_lets_go_of_a_case_that_has_run():
    buffers = {"x": Buffer.of(np.ones(5 << 20, "f4")), "y": zeros(64)}
    case = Case(buffers, (Launch(kernel("y[i] = x[i];"), "main", (2, 1, 1), ("x", "y")),))
    with Reference() as reference:
        sizes = [reference.run(case).ok and psutil.Process(reference.worker.pid).memory_info().rss for _ in range(10)]
    assert 0 < sizes[-1] < sizes[1] + 4 * buffers["x"].nbytes


def test_rounding_that_adds_up_over_many_launches_takes_few_runs(lavapipe, reference):
    shader = kernel("y[i] = x[i] + 0.1;")
    launches = tuple(Launch(shader, "main", (1, 1, 1), tuple("ba" if at % 2 else "ab")) for at in range(200))
    case = Case({"a": zeros(32), "b": zeros(32)}, launches, {"a": np.full(32, 20, "f4")}, rtol=1e-7)
    found = spvdbg.bisect(case, lavapipe, reference=reference)
    assert found.verdict == "permitted-difference" and found.cost.runs <= 6


def test_the_pass_for_footprints_grades_nothing():
    launch = Launch(kernel("y[i] = x[i];"), "main", (2, 1, 1), ("x", "y"))
    case, lead = Case({"x": Buffer.of(floats()), "y": zeros(64)}, (launch,)), [("y", 0, (2 * floats()).tobytes())]
    sessions = stepper.Sessions(backend.ReferenceBackend())
    sessions.open(0, case, RunOptions(checks=False, footprints=True), [], [])
    (report,) = sessions.follow(0, range(1), [stepper.Lead(True, lead, True)])
    assert report.footprints and report.judgement is None


@pytest.mark.parametrize(("fault", "grade"), [(0, Grade.PERMITTED), (1, Grade.FORBIDDEN)])
@pytest.mark.parametrize(("code", "within"), [("fma(x[i], x[i], -1.0)", "f4"), ("x[i] * x[i] - 1", "f8")])
def test_a_heavy_launch_needs_no_error_run_if_another_contraction_gives_its_bits(
    code, within, fault, grade, monkeypatch
):
    """The leader is simulated with NumPy, and every launch is made to count as heavy."""
    monkeypatch.setattr(tiers, "QUICK_WORK", 0)
    monkeypatch.setattr(tiers, "QUICK_WORK_PER_OPERATION", 0)
    carried, prepare = [], backend._Executor._prepare

    def watched(executor, launch, options):
        carried.append(options.carried)
        return prepare(executor, launch, options)

    monkeypatch.setattr(backend._Executor, "_prepare", watched)
    launch = Launch(kernel(f"y[i] = {code};"), "main", (2, 1, 1), ("x", "y"))
    led = (floats().astype(within) ** 2 - 1).astype("f4")
    led[5] += fault
    sessions = stepper.Sessions(backend.ReferenceBackend())
    sessions.open(0, Case({"x": Buffer.of(floats()), "y": zeros(64)}, (launch,)), RunOptions(), [], [])
    (report,) = sessions.follow(0, range(1), [stepper.Lead(True, [("y", 0, led.tobytes())], True)])
    assert (report.judgement.grade, "errors" in carried) == (grade, bool(fault))
    assert np.array_equal(sessions.final(0).changed["y"].view("f4"), led)
