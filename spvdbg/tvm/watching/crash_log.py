"""What a test is doing, on disk as it happens, for when a driver or TVM kills the process."""

import glob
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

LAUNCHES_PER_FILE = 1024
_STEP_FILE = "compiling.txt"


def unfinished_folder(folder: Path, process: int) -> Path:
    """Beside the one for a test's results."""
    return folder.with_name(f"{folder.name}.unfinished-{process}")


def noted_step(folder: Path) -> str:
    """The step of compiling that the folder's process was in, if any."""
    try:
        return (folder / _STEP_FILE).read_text(encoding="utf-8").partition("\n")[0]
    except (OSError, ValueError):
        return ""


class CrashLog:
    """A folder of shaders and the latest launches. It appears at first use and `close` removes it.

    Launches go to `launches.jsonl`, and the 1,024 before those are in `launches.old.jsonl`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log: BinaryIO | None = None
        self._step: BinaryIO | None = None
        self._lines = 0
        self._made: list[Path] = []

    def add_shader(self, file_name: str, shader: bytes) -> None:
        with suppress(OSError):  # A folder that can't be written must not fail a test.
            self._make_folder()
            (self._folder / file_name).write_bytes(shader)

    def add_launch(self, line: str) -> None:
        with suppress(OSError):
            if self._log is None or self._lines == LAUNCHES_PER_FILE:
                self._log = self._start_log()
            self._log.write(line.encode())
            self._lines += 1

    def note_step(self, label: str) -> None:
        """Only the file's first line counts."""
        with suppress(OSError):
            if self._step is None:
                self._make_folder()
                self._step = (self._folder / _STEP_FILE).open("wb", buffering=0)
            self._step.seek(0)
            self._step.write(f"{label}\n".ljust(200).encode())

    def earlier_steps(self) -> set[str]:
        """Those in which earlier runs of this test died."""
        return set(map(noted_step, self._earlier()))

    def forget_earlier_step(self, label: str) -> None:
        for folder in (each for each in self._earlier() if noted_step(each) == label):
            with suppress(OSError):
                (folder / _STEP_FILE).unlink()

    def _earlier(self) -> list[Path]:
        stem = self._folder.name.rpartition("-")[0]
        with suppress(OSError):
            return list(self._folder.parent.glob(f"{glob.escape(stem)}-*"))
        return []

    def close(self) -> None:
        for file in filter(None, (self._log, self._step)):
            file.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        for parent in self._made:
            with suppress(OSError):  # Not empty: another test has written there.
                parent.rmdir()

    def _make_folder(self) -> None:
        self._made += [parent for parent in self._folder.parents if not parent.exists()]
        self._folder.mkdir(parents=True, exist_ok=True)

    def _start_log(self) -> BinaryIO:
        self._make_folder()
        path = self._folder / "launches.jsonl"
        if self._log:
            self._log.close()
            self._log = None
            path.replace(path.with_suffix(".old.jsonl"))
        self._lines = 0
        return path.open("wb", buffering=0)
