"""`spvdbg record` on real programs, and the diagnosis of what it records."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import zipfile

import numpy as np
import pytest

from layer.build import SOURCES, build, compiler_words, own_target
from spvdbg import SpvdbgError, bisect, load_case, save_case
from spvdbg.case.steps import Barrier, Copy, Fill
from spvdbg.comparison.playback import as_recorded
from spvdbg.diagnose.run import run_case
from spvdbg.record.environment import Selection, layer_environment
from spvdbg.report.listing import linked_listings
from spvdbg.report.markdown import as_markdown
from tests.support import ROOT, current_manifest, spvdbg, spvdbg_command, spvdbg_json

pytestmark = pytest.mark.slow
SEARCH_PATH = {"PYTHONPATH": str(ROOT), "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
CURRENT = {"VK_ICD_FILENAMES": current_manifest(), "XDG_RUNTIME_DIR": "/tmp"}


def host(*words):
    return [sys.executable, "-m", "tests.hosts", *words]


def record(folder, command, *options, status=0, **environment):
    done = spvdbg("record", "--out", folder, *options, "--", *command, **SEARCH_PATH, **environment)
    assert done.returncode == status, done.stderr
    return done


def recorded(folder, *words, options=(), status=0, **environment):
    record(folder, host(*words), *options, status=status, **environment)
    return load_case(folder)


def numbers(case):
    return [each.number for each in case.recording.launches]


def plain_output(command, **environment):
    return subprocess.run(command, env=os.environ | SEARCH_PATH | environment, capture_output=True, text=True).stdout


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
    assert found.verdict == "pass" and "signal 9" in found.evidence[-1]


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
    assert numbers(case) == [0, 1] and found.verdict == "pass" and "disk was full" in found.evidence[-1]


@pytest.mark.parametrize(
    ("options", "kept", "megabytes"),
    [((), range(12), 17), (("--launches", "5:7"), [5, 6], 9), (("--kernel", "odd"), range(1, 12, 2), 9)],
)
def test_a_selection_has_its_real_inputs_and_weights_are_stored_once(options, kept, megabytes, tmp_path, reference):
    case = recorded(tmp_path, "model", options=options)
    assert numbers(case) == list(kept) and bisect(case, reference).verdict == "pass"
    assert megabytes - 1 < sum(each.stat().st_size for each in tmp_path.rglob("*")) / 1e6 < megabytes


def test_what_the_layer_cannot_follow_is_named_and_is_no_pass(tmp_path, reference):
    found = bisect(recorded(tmp_path, "launch_from_a_base"), reference)
    assert (
        found.verdict == "unknown"
        and "Launch 1 was not checked: the layer can't follow workgroups" in found.evidence[-1]
    )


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
    assert found.verdict == verdict and len({each.entry for each in found.overview.timeline}) == len(
        case.first_launches
    )
    if verdict == "driver-bug":
        assert f"@@ launch {found.place.launch}, main @@" in as_markdown(found) and found.place.launch != found.launch
        _, glsl = linked_listings(found.shader, found.entry, found.positions)
        assert all("<" in each.text for each in glsl if each.sign == ">")


def test_the_layer_is_clean_under_the_sanitizers(tmp_path):
    build(own_target(), tmp_path, ["cc", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
    runtime = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    environment = layer_environment(tmp_path, Selection()) | SEARCH_PATH | {"VK_ADD_LAYER_PATH": str(tmp_path)}
    environment |= {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    for name in ("everything", "stray_address", "unordered_indirect", "barrier_for_too_few_bytes", "model"):
        done = subprocess.run(host(name, "clean"), env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert sum('"finished"' in each.read_text() for each in tmp_path.glob("*.jsonl")) == 5


@pytest.mark.parametrize(
    ("target", "magic"), [("aarch64-linux-gnu.2.17", b"\x7fELF"), ("aarch64-macos.11.0", b"\xcf\xfa")]
)
def test_the_layer_builds_for_other_systems(target, magic, tmp_path):
    library = build(target, tmp_path).read_bytes()
    assert library.startswith(magic) and b"vkNegotiateLoaderLayerInterfaceVersion" in library


def test_the_layer_compiles_for_windows(tmp_path):
    """To link it, Zig would first spend minutes on a C library."""
    for source in SOURCES.glob("*.c"):
        subprocess.run([*compiler_words("x86_64-windows-gnu"), "-c", source, "-o", tmp_path / "part.obj"], check=True)
    assert (tmp_path / "part.obj").read_bytes().startswith(b"\x64\x86")
