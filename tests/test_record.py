"""`spvdbg record` on real programs, and the diagnosis of what it records."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from spvdbg import SpvdbgError, bisect, load_case, save_case
from spvdbg.case.steps import Barrier, Copy, Fill
from spvdbg.comparison.recorded.playback import as_recorded
from spvdbg.diagnose.run import run_case
from spvdbg.report.listing import decompiled_listings
from spvdbg.report.markdown import as_markdown
from tests.hosts.running import CURRENT, SEARCH_PATH, host, numbers, plain_output, record, recorded
from tests.support import ROOT, spvdbg_command, spvdbg_json

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("no_barrier", "invalid-launch", "both really touch y[63]"),
        ("barrier_for_another_stage", "invalid-launch", "before TRANSFER"),
        ("barrier_with_no_access", "invalid-launch", "the write need not be seen"),
        ("barrier_for_too_few_bytes", "invalid-launch", "for bytes 0 to 127 of y"),
        ("barrier_with_a_hole", "invalid-launch", "both really touch y[32]"),
        ("event_set_too_early", "invalid-launch", "signal for vkCmdWaitEvents is given before launch 0"),
        ("wait_for_an_earlier_value", "invalid-launch", "signal for a semaphore is given before launch 0"),
        ("wait_on_an_older_fence", "invalid-launch", "signal for vkWaitForFences is given before launch 0"),
        ("host_write_in_flight", "invalid-launch", "The host writes bytes of x that launch 1"),
        ("copy_past_its_buffer", "invalid-launch", "writes 512 bytes from offset 0 of its target, which has only 508"),
        ("constant_of_one_byte", "invalid-launch", "SpecId 0 is given size 1"),
        ("broken_chain", "invalid-launch", "too narrow a barrier"),
        ("write_after_read", "invalid-launch", "that launch 0 (vkCmdDispatch) reads"),
        ("unordered_submissions", "invalid-launch", "no barrier between them"),
        ("unordered_indirect", "invalid-launch", "that vkCmdFillBuffer writes"),
        ("misaligned_offset", "invalid-launch", "multiple of 16"),
        ("range_past_its_buffer", "invalid-launch", "16 bytes past its buffer"),
        ("no_barrier_through_a_table", "invalid-launch", "no barrier between them"),
        ("feature_not_enabled", "invalid-launch", "shaderFloat64"),
        ("short_range", "undefined-behaviour", "60"),
        ("bad_specialization", "undefined-behaviour", "tile"),
        ("stray_address", "undefined-behaviour", "addressed"),
    ],
)
def test_names_a_fault_of_the_host_and_passes_its_twin(name, verdict, words, tmp_path, system_lavapipe, reference):
    faulty, twin = recorded(tmp_path / "faulty", name), recorded(tmp_path / "twin", name, "clean")
    for device in (system_lavapipe, reference):
        found = bisect(faulty, device, reference=reference)
        assert (found.verdict, found.place.launch) == (verdict, 1), found.summary
        assert words in " ".join([found.summary, *found.evidence])
        assert bisect(twin, device, reference=reference).verdict == "pass"
    assert bisect(found.case, reference).verdict == verdict


@pytest.mark.parametrize("environment", [{}, CURRENT], ids=["system", "current"])
def test_records_every_way_of_launching_and_replays_it_exactly(environment, tmp_path, reference):
    done = record(tmp_path, host("everything"), **environment)
    assert done.stdout == plain_output(host("everything"), **environment) != ""
    assert "weights and prompts" in " ".join(done.stderr.split())
    case = load_case(tmp_path)
    assert numbers(case) == list(range(9))
    assert {Copy, Fill, Barrier} <= set(map(type, case.steps)) and "vkCmdUpdateBuffer" in case.recording.commands
    assert dict(case.launches[8].origin) == {"name": "add_one"} and "timelineSemaphore" in case.enabled.features
    assert as_recorded(case).expected[case.launches[8].writes[0]][:3].tolist() == [101, 0, -1]
    assert run_case(case, reference).is_as_recorded
    assert bisect(case, reference).verdict == "pass"


def test_a_driver_bug_is_judged_from_its_values_where_that_driver_is_missing(tmp_path, current_lavapipe):
    case = recorded(tmp_path / "bug", "wide_comparison")
    here = spvdbg_json("bisect", tmp_path / "bug", "--out", tmp_path / "out")
    assert (here["verdict"], here["launch"]) == ("driver-bug", 1) and here["fixed"]
    assert spvdbg_json("reduce", tmp_path / "bug", "--out", tmp_path / "cut")["launches"] == [1]
    for sent in (case, load_case(tmp_path / "cut")):
        there = bisect(sent, current_lavapipe)
        assert (there.verdict, there.place.launch, there.device.name) == ("driver-bug", 1, here["device"]["name"])
    assert bisect(recorded(tmp_path / "right", "wide_comparison", **CURRENT), current_lavapipe).verdict == "pass"


def test_child_processes_are_recorded_in_order_and_input_gets_through(tmp_path):
    command = spvdbg_command("record", "--out", tmp_path, "--", *host("children"))
    done = subprocess.run(command, input="1 2", capture_output=True, text=True, env=os.environ | SEARCH_PATH)
    assert done.stdout.split()[-1] == "3" and numbers(load_case(tmp_path)) == [0, 1, 2, 3]


def test_a_program_that_is_killed_leaves_what_it_did(tmp_path, reference):
    found = bisect(recorded(tmp_path, "dies_after", status=128 + signal.SIGKILL), reference)
    assert found.verdict == "unknown" and found.coverage.right == 2 and "signal 9" in found.evidence[-1]


def test_a_launch_that_crashes_the_driver_is_in_the_recording(tmp_path, system_lavapipe):
    case = recorded(tmp_path, "dies_within", status=128 + signal.SIGSEGV)
    assert [each.results is None for each in case.recording.launches] == [False, True]
    found = bisect(case, system_lavapipe)
    assert (found.verdict, found.place.launch) == ("undefined-behaviour", 1)


def test_ctrl_c_ends_the_program_and_keeps_the_recording(tmp_path):
    command = spvdbg_command("record", "--out", tmp_path, "--", *host("waits_for_ctrl_c"))
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | SEARCH_PATH, start_new_session=True) as run:
        run.stdout.readline()
        os.killpg(run.pid, signal.SIGINT)
    assert run.returncode == 128 + signal.SIGINT and numbers(load_case(tmp_path)) == [0, 1]


def test_a_full_disk_keeps_the_start_and_leaves_the_program_alone(tmp_path, reference):
    assert record(tmp_path, host("model_on_a_full_disk")).stdout == plain_output(host("model"))
    found = bisect(case := load_case(tmp_path), reference)
    assert numbers(case) == [0, 1] and found.verdict == "unknown" and "disk was full" in found.evidence[-1]


@pytest.mark.parametrize(
    ("options", "kept", "megabytes"),
    [((), range(12), 17), (("--launches", "5:7"), [5, 6], 9), (("--kernel", "odd"), range(1, 12, 2), 9)],
)
def test_a_selection_has_its_real_inputs_and_weights_are_stored_once(options, kept, megabytes, tmp_path, reference):
    case = recorded(tmp_path, "model", options=options)
    found = bisect(case, reference)
    assert numbers(case) == list(kept) and found.coverage.right + found.coverage.permitted == len(kept)
    assert found.verdict == ("unknown" if options else "pass")
    assert megabytes - 1 < sum(each.stat().st_size for each in tmp_path.rglob("*")) / 1e6 < megabytes


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (host("no_dispatch"), (), "ran no compute shader"),
        ([sys.executable, "-c", ""], (), "never started Vulkan"),
        (host("model"), ("--launches", "50:"), "made 12"),
        (host("model"), ("--max-size", "1M"), "--max-size"),
        (["no-such-program"], (), "can't be run"),
    ],
)
def test_recording_nothing_is_an_error_with_the_likely_cause(command, options, cause, tmp_path):
    assert cause in record(tmp_path, command, *options, status=2).stderr
    assert not (tmp_path / "case.json").exists()


def test_a_recording_is_saved_zipped_and_checked_like_any_case(tmp_path):
    save_case(case := recorded(tmp_path / "first", "model", options=("--launches", "3")), tmp_path / "second")
    with zipfile.ZipFile(tmp_path / "sent.zip", "w") as archive:
        for each in (tmp_path / "second").rglob("*"):
            archive.write(each, each.relative_to(tmp_path))
    for name, values in as_recorded(load_case(tmp_path / "sent.zip")).expected.items():
        np.testing.assert_array_equal(values, as_recorded(case).expected[name])
    assert case.with_launch(0, groups=(1, 1, 1)).recording is None
    file = tmp_path / "second" / "recording.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"launches": []}))
    with pytest.raises(SpvdbgError, match="of other steps"):
        load_case(tmp_path / "second")


@pytest.mark.parametrize(
    ("script", "verdict"),
    [(["on_wgpu.py"], "pass"), (["on_taichi.py", "narrow"], "pass"), (["on_taichi.py"], "driver-bug")],
)
def test_other_engines_replay_bit_for_bit(script, verdict, tmp_path, system_lavapipe):
    command = [sys.executable, ROOT / "examples" / script[0], *script[1:]]
    assert record(tmp_path, command).stdout == plain_output(command)
    assert run_case(load_case(tmp_path), system_lavapipe).is_as_recorded
    found = bisect(case := load_case(tmp_path), system_lavapipe)
    assert found.verdict == verdict and len({each.kernel for each in found.overview.timeline}) == len(
        case.first_launches
    )
    if verdict == "driver-bug":
        assert f"@@ launch {found.place.launch}, " in as_markdown(found) and found.launch == found.place.launch > 0
        _, glsl = decompiled_listings(found.shader, found.entry, found.positions)
        assert all("<" in each.text for each in glsl if each.sign == ">")
