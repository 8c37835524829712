"""The user's own command as the judge, with the exit statuses of `git bisect run`."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from spvdbg.case.model import Case
from spvdbg.case.writer import write_case
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer
from spvdbg.errors import SpvdbgError

_CANT_TELL = 125
_NOT_STARTED = {
    126: "a program that it calls is not executable. Check that program's permissions",
    127: "a program that it calls was not found. Check its name and PATH",
}


def command_words(command: Sequence[str]) -> list[str]:
    """With `{}` where the case's folder goes: last, if the user gave none."""
    if not command or not (program := shutil.which(command[0])):
        raise SpvdbgError(f"--test: {' '.join(command[:1])!r} is no program. Give its path, and make it executable.")
    return [program, *command[1:], *([] if any("{}" in word for word in command) else ["{}"])]


class CommandJudge(Judge):
    def __init__(self, case: Case, words: Sequence[str], timeout: float) -> None:
        super().__init__(case)
        self._words, self._timeout = words, timeout

    def once(self, case: Case) -> Answer:
        with tempfile.TemporaryDirectory(prefix="spvdbg-") as folder:
            write_case(case, Path(folder), prefer_format_1=True)
            status = self._status([word.replace("{}", folder) for word in self._words])
        if status in _NOT_STARTED:
            raise SpvdbgError(
                f"--test: the command ended with status {status}, which means that {_NOT_STARTED[status]}."
            )
        return "passes" if status == 0 else "can't tell" if status == _CANT_TELL else "fails"

    def _status(self, words: list[str]) -> int | None:
        """None if it takes too long."""
        quiet = subprocess.DEVNULL
        try:
            # In a session of its own, Ctrl-C doesn't end it before its children can be listed.
            process = subprocess.Popen(words, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        except OSError as error:
            raise SpvdbgError(
                f"--test: {words[0]} can't be started ({error.strerror}). Check its first line."
            ) from None
        try:
            return process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                _end_family(process.pid)
                process.wait()


def _end_family(pid: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for each in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                each.kill()
