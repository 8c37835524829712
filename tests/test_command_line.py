"""The contract that scripts rely on, and what happens when things go wrong around a command."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import spvdbg
from tests.planted import FAULTS
from tests.planted.extensions import matmul
from tests.support import spvdbg as command
from tests.support import spvdbg_command, spvdbg_json, without_own_tools
from tests.test_devices import DOUBLING, SLOW

pytestmark = pytest.mark.slow


@pytest.fixture
def faulty(tmp_path):
    spvdbg.save_case(FAULTS["barrier_missing_after_staging"].build(True), tmp_path / "a case é")
    return tmp_path / "a case é"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_bisect_prints_the_promised_fields_and_writes_a_case_that_passes(faulty, tmp_path):
    done = command("bisect", faulty, "--device", "llvmpipe", "--out", tmp_path / "out", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["launch"]) == (1, "undefined-behaviour", 1)
    assert 1 <= len(found["ids"]) <= 5 and found["summary"] and found["edits"][0]["kind"] == "add-barrier"
    assert (tmp_path / "out" / "report.html").is_file()
    assert command("bisect", found["fixed"], "--out", tmp_path / "again").returncode == 0


def test_run_saves_every_buffer_and_checks_decide_unless_switched_off(tmp_path):
    spvdbg.save_case(FAULTS["tail_not_guarded"].build(True), tmp_path)
    checked = spvdbg_json("run", tmp_path, "--device", "reference", "--save", tmp_path / "result.npz")
    assert (
        checked["comparison"]["passed"] and not checked["passed"] and checked["findings"][0]["kind"] == "out-of-bounds"
    )
    assert sorted(np.load(tmp_path / "result.npz")) == ["x", "y"]
    assert command("run", tmp_path, "--device", "reference", "--no-checks").returncode == 0
    asserted = command("run", tmp_path, "--device", "llvmpipe", "--assertions")
    assert asserted.returncode == 1 and "out-of-bounds" in asserted.stdout
    assert command("run", tmp_path, "--save", tmp_path / "inputs.npz").returncode == 2


def test_a_launch_that_does_not_fit_is_a_finding_and_not_bad_input(tmp_path):
    spvdbg.save_case(DOUBLING.with_launch(0, bindings=("x",)), tmp_path)
    done = command("run", tmp_path)
    assert done.returncode == 1 and "binding 1" in done.stdout


def test_a_missing_program_is_named_with_its_package(faulty):
    done = without_own_tools("run", faulty, PATH="", VULKAN_SDK="")
    assert done.returncode == 2 and "spirv-dis" in done.stderr and "apt install spirv-tools" in done.stderr


def test_an_old_tool_is_told_the_version_that_is_needed(tmp_path):
    (tmp_path / "new.spv").write_bytes(matmul().launches[0].shader.binary)
    done = without_own_tools("lint", tmp_path / "new.spv")
    if "v2023.1" in subprocess.run(["spirv-dis", "--version"], capture_output=True, text=True).stdout:
        assert done.returncode == 2 and "need SPIRV-Tools 2026.4 or later" in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr


def test_the_sdk_s_programs_are_found_with_their_exe_suffix(faulty, tmp_path):
    from spvdbg.toolchain.programs import find

    (tmp_path / "sdk" / "Bin").mkdir(parents=True)
    (tmp_path / "sdk" / "Bin" / "spirv-dis.exe").symlink_to(find("spirv-dis"))
    assert without_own_tools("run", faulty, PATH="", VULKAN_SDK=str(tmp_path / "sdk")).returncode == 1


def test_help_loads_nothing_heavy():
    script = "import sys\nfrom spvdbg.cli.main import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "bisect" in loaded and not {"numpy", "tvm", "rich", "llvmlite", "jinja2"} & set(loaded)


def test_out_replaces_its_own_files_and_never_the_user_s(faulty, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    assert command("bisect", faulty, "--out", out).returncode == 1
    assert command("bisect", out / "fixed", "--out", out).returncode == 2
    assert "would replace the case itself" in command("reduce", out / "fixed", "--out", out).stderr
    spvdbg.save_case(DOUBLING, tmp_path / "clean")
    assert command("bisect", tmp_path / "clean", "--out", out).returncode == 0
    assert not (out / "fixed").exists() and (out / "notes.txt").read_text() == "mine"

    (out / "report.md").write_text("my own words")
    before = contents(out)
    done = command("bisect", faulty, "--out", out)
    assert done.returncode == 2 and "report.md is in the way" in done.stderr and contents(out) == before


def test_two_runs_at_once_leave_one_whole_result(faulty, tmp_path):
    runs = [
        subprocess.Popen(spvdbg_command("bisect", faulty), cwd=tmp_path, stdout=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [each.wait() for each in runs] == [1, 1]
    (out,) = (tmp_path / "spvdbg-out").iterdir()
    assert command("run", out / "fixed").returncode == 0 and not list(out.glob(".spvdbg-*/"))


def test_a_full_disk_leaves_the_earlier_result_whole(faulty, tmp_path):
    out = tmp_path / "out"
    command("bisect", faulty, "--out", out)
    before = contents(out)

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    words = spvdbg_command("bisect", faulty, "--device", "reference", "--out", out)
    done = subprocess.run(
        words, capture_output=True, text=True, preexec_fn=no_room, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr
    assert contents(out) == before


def busy_workers(process):
    """Waits until one of them is at work on the case."""
    while process.poll() is None:
        workers = psutil.Process(process.pid).children()
        if any(sum(each.cpu_times()[:2]) > 2 for each in workers if each.is_running()):
            return workers
        time.sleep(0.05)
    raise AssertionError(process.communicate())


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_leaves_no_process_and_no_result(cause, tmp_path):
    spvdbg.save_case(SLOW, tmp_path / "case")
    words = spvdbg_command("run", tmp_path / "case", "--device", "llvmpipe", "--save", tmp_path / "result.npz")
    process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
    workers = busy_workers(process)
    process.send_signal(cause)
    said = process.communicate()[1]
    if cause == signal.SIGINT:
        assert (process.returncode, said) == (130, "spvdbg: interrupted.\n")
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert [each.name for each in Path(tmp_path).iterdir()] == ["case"]


def test_nothing_of_the_case_is_overwritten_and_results_may_lie_beside_it(faulty):
    before = (faulty / "main.spv").read_bytes()
    (faulty / ".spvdbg-files").unlink()  # as if it were written by hand
    assert command("run", faulty, "--device", "reference", "--save", faulty / "main.spv").returncode == 2
    assert (faulty / "main.spv").read_bytes() == before
    assert [command("bisect", ".", "--device", "reference", "--out", ".", cwd=faulty).returncode for _ in "12"] == [
        1,
        1,
    ]
    assert "replace the case itself" in command("bisect", "fixed", "--out", ".", cwd=faulty).stderr
