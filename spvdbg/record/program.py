"""Runs a program under the layer, with its own input and output, and saves what it did however it ends."""

import ctypes
import logging
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from spvdbg.case.model import Case
from spvdbg.case.writer import CASE_FILES
from spvdbg.errors import SpvdbgError
from spvdbg.output import check_free, handling_signals, has_journals, holds_recording
from spvdbg.record.environment import Selection, layer_environment
from spvdbg.record.saving import Journals, NothingRecorded, claimed
from spvdbg.toolchain import programs

_SIGNALLED = 128

log = logging.getLogger(__name__)


def record(command: Sequence[str], folder: Path, selection: Selection, *, replace: bool = False) -> tuple[Case, int]:
    """Gives the recording, and the program's exit status as a shell would.

    With `replace`, a recording that is in the folder stays until the new one has been saved.
    """
    _check_folder(folder, replace)
    programs.find("spirv-dis")  # before the program has run in vain
    with claimed(folder) as journals, tempfile.TemporaryDirectory(prefix="spvdbg-") as scratch:
        environment = layer_environment(journals.folder, selection, Path(scratch))
        if has_journals(folder):
            _save_earlier(journals)
        journals.start()
        program = _RecordedProcess(journals)
        try:
            with handling_signals(program.pass_on):
                status = program.run(command, environment)
                with _deaf_to_signals():
                    case = _saved(journals, status, folder)
        finally:
            if not has_journals(folder):
                journals.remove()
    return case, _SIGNALLED - status if status < 0 else status


def _check_folder(folder: Path, replace: bool) -> None:
    if holds_recording(folder) and not replace:
        raise SpvdbgError(f"{folder} holds a recording, which would be lost. Name another folder, or give --replace.")
    # Shaders are named after their kernels, so any may turn out to be in the way.
    shaders = [each.name for each in folder.glob("*.[sS][pP][vV]")]
    check_free(folder, [*CASE_FILES, *shaders], over_recording=True)


def _save_earlier(journals: Journals) -> None:
    if writers := journals.writers():
        raise SpvdbgError(f"Process {writers[0].pid} is still recording there. End it, or name another folder.")
    with suppress(NothingRecorded):
        journals.save()


def _saved(journals: Journals, status: int, folder: Path) -> Case:
    try:
        journals.end(status)
        return journals.save()
    except NothingRecorded:
        journals.remove()
        raise
    except (SpvdbgError, OSError, MemoryError) as error:
        problem = str(error).rstrip(".") or "This machine ran out of memory"
        raise SpvdbgError(
            f"The recording could not be saved: {problem}. Nothing is lost: once that is put right, "
            f"`spvdbg bisect` on {folder} saves it."
        ) from None


class _RecordedProcess:
    def __init__(self, journals: Journals) -> None:
        self._journals = journals
        self._process: subprocess.Popen[bytes] | None = None
        self._is_told_to_stop = False

    def run(self, command: Sequence[str], environment: dict[str, str]) -> int:
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise SpvdbgError(f"{command[0]} can't be run: {error.strerror}. Give the command after `--`.") from None
        return self._wait_for_others(self._process.wait())

    def pass_on(self, number: int, _: object) -> None:
        """The terminal gives Ctrl-C to the program itself, which decides what it means."""
        if self._process is None or self._process.returncode is not None:
            self._is_told_to_stop = True
        elif signal.Signals(number).name in ("SIGTERM", "SIGHUP"):
            self._process.send_signal(number)
            self._is_told_to_stop = True

    def _wait_for_others(self, status: int) -> int:
        """A launcher may end before the process that it started. Ctrl-C then ends that one."""
        journals = self._journals
        while not self._is_told_to_stop and not any(journals.folder.glob("*.jsonl")):
            if not (left := journals.descendants()):
                break
            log.info("waiting for process %d, which may yet start Vulkan. Ctrl-C gives up", left[0].pid)
            time.sleep(0.1)
        while writers := journals.writers():
            if self._is_told_to_stop:
                status = status or -signal.SIGTERM  # so that the recording doesn't pass for a whole one
                for each in writers:
                    with suppress(psutil.NoSuchProcess):
                        each.terminate()
            log.info("waiting for process %d, which is still recording", writers[0].pid)
            time.sleep(0.1)
        return status


@contextmanager
def _deaf_to_signals() -> Iterator[None]:
    """Children inherit this, and must: a spirv-dis that Ctrl-C ended would look like a shader that can't be read."""
    _ignore_console_ctrl_c(True)
    try:
        with handling_signals(signal.SIG_IGN):
            yield
    finally:
        _ignore_console_ctrl_c(False)


def _ignore_console_ctrl_c(is_ignored: bool) -> None:
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, is_ignored)
