"""No command and no signal loses a recording, or a case that the user has worked on."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from spvdbg import SpvdbgError, load_case, open_device, save_case
from spvdbg.devices import driver
from spvdbg.output import JOURNALS, publishing
from spvdbg.record import environment
from tests.hosts.running import CURRENT, SEARCH_PATH, host, numbers, record
from tests.support import SHADERS, current_manifest, spvdbg, spvdbg_command, spvdbg_json

pytestmark = pytest.mark.slow
PLAIN = SHADERS / "softmax-dynamic"
SHADER = PLAIN / "softmax_kernel.spv"


def contents(folder):
    return {each.relative_to(folder): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """In the default folder, with the command that `record` says to run next."""
    work = tmp_path_factory.mktemp("work")
    done = spvdbg("record", "--", *host("no_barrier"), cwd=work, **SEARCH_PATH)
    (folder,) = (work / "spvdbg-out").iterdir()
    return folder, shlex.split(done.stderr.rpartition("run:\n")[2])


@pytest.fixture
def recording(original, tmp_path):
    return Path(shutil.copytree(original[0], tmp_path / "spvdbg-out" / original[0].name))


@contextmanager
def waiting_program(folder):
    """`record`, once its program has made two launches."""
    command = spvdbg_command("record", "--out", folder, "--", *host("waits_for_ctrl_c"))
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | SEARCH_PATH, start_new_session=True) as run:
        try:
            assert run.stdout.readline() == b"waiting\n"
            yield run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


def test_the_next_command_works_and_so_does_bisecting_the_zip(original, recording, tmp_path):
    before = contents(recording)
    archive = shutil.make_archive(tmp_path / recording.name, "zip", recording)
    for words in (original[1][1:], ["bisect", archive]):
        assert spvdbg_json(*words, cwd=tmp_path)["verdict"] == "invalid-launch"
    assert contents(recording) == before


@pytest.mark.parametrize(
    "words",
    [
        ("bisect", PLAIN, "--out", "{}"),
        ("reduce", PLAIN, "--out", "{}"),
        ("init", SHADER, "--out", "{}"),
        ("record", "--out", "{}", "--", sys.executable, "-c", "open('ran', 'w')"),
        ("run", PLAIN, "--save", "{}/inputs.npz"),
        ("run", PLAIN, "--save", "{}.zip"),
        ("export", PLAIN, "--amber", "-o", "{}/recording.json"),
        ("export", PLAIN, "--amber", "-o", "{}.zip"),
        ("diff", SHADER, SHADER, "--html", "{}/case.json"),
        ("roundtrip", SHADER, "-o", "{}/add_one.spv"),
    ],
    ids=lambda words: f"{words[0]}-{words[-1][-8:]}",
)
def test_no_command_writes_over_a_recording(words, recording, tmp_path):
    shutil.make_archive(recording, "zip", recording)
    before = contents(tmp_path)
    done = spvdbg(*(str(each).replace("{}", str(recording)) for each in words), cwd=tmp_path)
    assert done.returncode == 2 and "recording" in done.stderr.replace(str(recording), "")
    assert contents(tmp_path) == before


def test_save_case_does_not_either(recording):
    with pytest.raises(SpvdbgError, match="holds a recording"):
        save_case(load_case(PLAIN), recording)


def test_default_folders_step_aside_for_a_recording(recording, tmp_path):
    before = contents(recording)
    spvdbg("record", "--", *host("short_range"), cwd=tmp_path, **SEARCH_PATH)
    assert numbers(load_case(f"{recording}-2")) == [0, 1] and contents(recording) == before
    cuts = [spvdbg_json("reduce", recording, "--launch", each, cwd=tmp_path)["case"] for each in (0, 1)]
    assert [numbers(load_case(tmp_path / each)) for each in cuts] == [[0], [1]]


def test_replace_keeps_the_old_recording_until_there_is_a_new_one(recording):
    before = contents(recording)
    record(recording, host("no_dispatch"), "--replace", status=2)
    assert contents(recording) == before
    record(recording, host("no_barrier"), "--replace", "--launches", "1")
    assert numbers(load_case(recording)) == [1]


def test_a_shader_in_the_way_is_noticed_before_the_run(tmp_path):
    (tmp_path / "main.spv").write_bytes(b"mine")
    done = record(tmp_path, [sys.executable, "-c", "print('ran')"], status=2)
    assert "main.spv is in the way" in done.stderr and not done.stdout


def test_a_save_that_fails_can_be_made_later(tmp_path):
    with waiting_program(tmp_path) as run:
        (tmp_path / "add_one.spv").write_bytes(b"mine")
        run.terminate()
        assert run.wait() == 2
    (tmp_path / "add_one.spv").unlink()
    spvdbg("lint", tmp_path)
    case = load_case(tmp_path)
    assert numbers(case) == [0, 1] and "signal 15" in " ".join(case.recording.remarks)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_signals_that_keep_coming_lose_nothing(number, tmp_path):
    with waiting_program(tmp_path) as run:
        while run.poll() is None:
            os.killpg(run.pid, number)
            time.sleep(0.01)
    assert numbers(load_case(tmp_path)) == [0, 1] and not (tmp_path / JOURNALS).exists()


def test_bisect_reads_what_was_journalled_before_a_kill(tmp_path):
    folder, words = tmp_path / "bug", ("--out", tmp_path / "out", "--device", "reference")
    with waiting_program(folder) as run:
        assert "still being recorded" in spvdbg("bisect", folder, *words).stderr
        (program,) = psutil.Process(run.pid).children()
        run.kill()
        run.wait()
        with pytest.raises(SpvdbgError, match="never saved"):
            load_case(folder)
        assert spvdbg("init", SHADER, "--out", folder).returncode == 2
        assert "still adding" in spvdbg("lint", folder).stderr and numbers(load_case(folder)) == [0, 1]
        program.kill()
    spvdbg_json("bisect", folder, *words)
    case = load_case(folder)
    assert numbers(case) == [0, 1] and case.recording.cut_short == "killed" and not (folder / JOURNALS).exists()


def test_a_program_that_its_launcher_leaves_behind_is_recorded(tmp_path):
    later = f"import subprocess, time; time.sleep(0.5); subprocess.run({host('no_barrier')!r})"
    record(
        tmp_path, [sys.executable, "-c", f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {later!r}])"]
    )
    assert numbers(load_case(tmp_path)) == [0, 1]


def test_a_colon_in_the_folder_s_name_leaves_the_program_its_driver(tmp_path, current_lavapipe):
    record(tmp_path / "12:30", host("no_barrier"), **CURRENT)
    assert load_case(tmp_path / "12:30").recording.device["name"] == current_lavapipe.info.name


def test_a_report_leaves_a_case_in_its_folder_whole(tmp_path):
    spvdbg("init", SHADER, "--out", tmp_path)
    manifest = tmp_path / "case.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text())))
    spvdbg_json("bisect", tmp_path, "--out", tmp_path, "--device", "reference")
    assert load_case(tmp_path).launches and (tmp_path / "report.html").exists()


@pytest.mark.parametrize("change", [None, "case.json", "inputs.npz"])
def test_an_earlier_result_s_case_goes_unless_the_user_has_worked_on_it(change, tmp_path):
    with publishing(tmp_path) as staging:
        (staging / "case").mkdir()
        for name in ("case.json", "main.spv"):
            (staging / "case" / name).write_text("first")
    if change:
        (tmp_path / "case" / change).write_bytes(np.ones(2).tobytes())
    with publishing(tmp_path) as staging:
        (staging / "report.md").write_text("second")
    assert (tmp_path / "case" / "main.spv").exists() == bool(change)


def test_an_elevated_shell_is_refused_where_the_loader_would_ignore_spvdbg(tmp_path, monkeypatch):
    """The elevation is simulated."""
    assert not driver.is_elevated()
    for module in (driver, environment):
        monkeypatch.setattr(module, "is_elevated", lambda: True)
    with pytest.raises(SpvdbgError, match="elevated shell"):
        open_device(current_manifest())
    with pytest.raises(SpvdbgError, match="elevated shell"):
        environment.layer_environment(tmp_path, environment.Selection())


def test_an_elevated_shell_says_that_the_user_s_choice_of_driver_is_ignored(monkeypatch, caplog):
    """The elevation is simulated."""
    monkeypatch.setattr(driver, "is_elevated", lambda: True)
    monkeypatch.setenv("VK_DRIVER_FILES", current_manifest())
    monkeypatch.setattr(driver.log, "handlers", [caplog.handler])
    driver.Driver().close()
    assert "not the one in VK_DRIVER_FILES" in caplog.text
