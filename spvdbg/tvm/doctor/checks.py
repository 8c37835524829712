"""Checks the set-up stage by stage, from the programs to a kernel's result, and stops at the first fault."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spvdbg.devices.driver import Driver
from spvdbg.errors import NotInstalled, SpvdbgError
from spvdbg.output import publishing
from spvdbg.toolchain import programs
from spvdbg.tvm.doctor.signatures import match_log

_LOG_FILE = "log.txt"
_START = (
    "import sys, pathlib; sys.path[:] = sys.argv[2:]; "
    "from spvdbg.tvm.doctor.self_test import run_self_test; run_self_test(pathlib.Path(sys.argv[1]))"
)

# In the order of self_test.py, each with the next step for when the log has no known signature.
SELF_TEST_STEPS = {
    "TVM": "Run spvdbg from the Python environment that has your build of TVM. Saved cases need no TVM.",
    "TVM's Vulkan": "Compare `spvdbg devices` with what TVM sees: they may be linked to different loaders.",
    "compile": "Check that TVM was built with LLVM, and that its Python files and libraries are of one version.",
    "load": "Check that the C++ compiler on PATH can link a shared library for this machine.",
    "entry point": "Check whether a tvm_callback_vulkan_postproc of yours renames the entry point.",
    "launch": "Run it again with TVM_VULKAN_ENABLE_VALIDATION_LAYERS=1, or on another driver.",
    "result": "Even `x + 1` is wrong on this driver. Update it, or choose another with VK_DRIVER_FILES.",
}


@dataclass(frozen=True)
class SetupCheck:
    stage: str
    passed: bool
    detail: str
    next_step: str = ""
    artefacts: Path | None = None


def check_setup(folder: Path, timeout: float) -> Iterator[SetupCheck]:
    """Ends with the first check that fails. Only a failure inside TVM writes to the folder."""
    for checks in (_check_programs(), _check_vulkan(), _check_tvm(folder, timeout)):
        for check in checks:
            yield check
            if not check.passed:
                return


def _check_programs() -> Iterator[SetupCheck]:
    try:
        for program in programs.DEBIAN_PACKAGE:
            programs.version(program)
        yield SetupCheck("programs", True, ", ".join(programs.DEBIAN_PACKAGE))
    except NotInstalled as error:
        yield SetupCheck("programs", False, error.cause, error.fix)
    except (SpvdbgError, OSError) as error:
        yield SetupCheck("programs", False, str(error), "Install that program again.")


def _check_vulkan() -> Iterator[SetupCheck]:
    try:
        with Driver() as driver:
            found = SetupCheck("driver", True, f"{driver.info.name}, {driver.info.driver}")
    except NotInstalled as error:
        found = SetupCheck("loader", False, error.cause, error.fix)
    except SpvdbgError as error:
        found = SetupCheck("driver", False, str(error), "Run `spvdbg devices` with VK_LOADER_DEBUG=driver to see why.")
    if found.stage == "driver":
        yield SetupCheck("loader", True, "installed")
    yield found


def _check_tvm(folder: Path, timeout: float) -> Iterator[SetupCheck]:
    from spvdbg.tvm.doctor.self_test import PASSED_FILE

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / PASSED_FILE).touch()
        _run_self_test(scratch, timeout)
        details = [json.loads(line) for line in (scratch / PASSED_FILE).read_bytes().splitlines()]
        yield from (SetupCheck(stage, True, detail) for stage, detail in zip(SELF_TEST_STEPS, details, strict=False))
        if len(details) < len(SELF_TEST_STEPS):
            (scratch / PASSED_FILE).unlink()
            with publishing(folder) as staging:
                shutil.copytree(scratch, staging, dirs_exist_ok=True)
            yield _self_test_failure(list(SELF_TEST_STEPS)[len(details)], folder)


def _run_self_test(folder: Path, timeout: float) -> None:
    command = [sys.executable, "-c", _START, str(folder), *filter(None, sys.path)]
    with (folder / _LOG_FILE).open("a", encoding="utf-8") as log:
        try:
            status = subprocess.run(command, stdout=log, stderr=log, timeout=timeout).returncode
        except subprocess.TimeoutExpired:
            print(f"No answer after {timeout:g} s", file=log)
            return
        if status < 0:
            print(f"The process ended with signal {-status} ({signal.strsignal(-status)})", file=log)


def _self_test_failure(stage: str, folder: Path) -> SetupCheck:
    lines = (folder / _LOG_FILE).read_text(encoding="utf-8", errors="replace").strip().splitlines()
    # A wrong `x + 1` has a next step of its own, and earlier lines may be the loader's harmless warnings.
    if stage != "result" and (matches := match_log(lines)):
        last = matches[-1]
        return SetupCheck(stage, False, f"{last.signature.meaning} ({last.line})", last.signature.next_step, folder)
    detail = "The result is wrong" if stage == "result" else (lines or ["The process ended"])[-1]
    return SetupCheck(stage, False, detail, SELF_TEST_STEPS[stage], folder)
