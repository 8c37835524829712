"""A recording's journals, which stay in its folder until a case has safely been made of them."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from spvdbg.case.model import Case
from spvdbg.case.writer import write_case
from spvdbg.errors import SpvdbgError
from spvdbg.output import JOURNALS, MANIFEST, has_journals, publishing
from spvdbg.record.assemble import assemble
from spvdbg.record.journal import Journal
from spvdbg.toolchain import programs

_LOCK, _RESERVE, _STATUS = ".spvdbg-recording-lock", "reserve", "status"
_RESERVE_BYTES = 4 << 20  # so that there is room for case.json and the shaders when the disk has filled

log = logging.getLogger(__name__)


class NothingRecorded(SpvdbgError):
    """The journals hold no launch."""


class Journals:
    """Use `claimed`."""

    def __init__(self, recording: Path) -> None:
        self._recording = recording
        self.folder = recording.resolve() / JOURNALS

    def start(self) -> None:
        self.remove()
        self.folder.mkdir(exist_ok=True)
        (self.folder / _RESERVE).write_bytes(bytes(_RESERVE_BYTES))

    def end(self, status: int) -> None:
        """The program has ended, with this status."""
        (self.folder / _RESERVE).unlink(missing_ok=True)
        (self.folder / _STATUS).write_text(str(status), encoding="ascii")

    def remove(self) -> None:
        for lines in self.folder.glob("*.jsonl"):
            lines.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)  # Windows keeps a mapped file

    def writers(self) -> list[psutil.Process]:
        """The processes that have a journal here, and are still running."""
        names = (lines.stem.rpartition("-")[2] for lines in self.folder.glob("*.jsonl"))
        return self._given_the_layer([int(each) for each in names if each.isdecimal()])

    def descendants(self) -> list[psutil.Process]:
        """All that the program has left running, whether they have started Vulkan yet or not."""
        return self._given_the_layer(psutil.pids())

    def _given_the_layer(self, pids: list[int]) -> list[psutil.Process]:
        found = []
        for pid in pids:
            try:
                if (process := psutil.Process(pid)).environ().get("SPVDBG_JOURNALS") == str(self.folder):
                    found.append(process)
            except psutil.Error:  # It has ended, or is another user's.
                continue
        return found

    def save(self) -> Case:
        """Makes the case, and only then removes the journals."""
        (self.folder / _RESERVE).unlink(missing_ok=True)
        for draft in self._recording.glob(".spvdbg-*"):  # of a save that was killed
            if draft.name != JOURNALS and draft.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
        case = self._publish(self.folder)
        self.remove()
        return case

    def save_so_far(self) -> None:
        """From copies, since a case would link to a file that is still growing."""
        with tempfile.TemporaryDirectory(dir=self._recording, prefix=".spvdbg-", ignore_cleanup_errors=True) as copies:
            for lines in self.folder.glob("*.jsonl"):
                for file in (lines, lines.with_suffix(".data")):  # in this order, so that each line has its bytes
                    shutil.copy(file, copies, follow_symlinks=False)
            self._publish(Path(copies))

    def _publish(self, source: Path) -> Case:
        # A folder that was never saved may come from a stranger too.
        if link := next((each for each in (source, *source.iterdir()) if each.is_symlink()), None):
            raise SpvdbgError(f"{link} leads outside the recording's folder. Copy the file into the folder.")
        journals = [Journal(each) for each in sorted(source.glob("*.jsonl"))]
        try:
            case = assemble(journals, _status_in(source))
        except SpvdbgError as error:
            raise NothingRecorded(str(error)) from None
        with publishing(self._recording, over_recording=True) as staging:
            write_case(case, staging)
        return case


@contextmanager
def claimed(recording: Path) -> Iterator[Journals]:
    """One process at a time records into a folder, or saves what is there."""
    recording.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(recording / _LOCK).acquire(timeout=0)
    except Timeout:
        raise SpvdbgError(f"{recording} is still being recorded. Wait for that, or end it with Ctrl-C.") from None
    with lock:
        yield Journals(recording)


def recover(recording: Path) -> None:
    """Saves what a `record` that was killed has left."""
    programs.find("spirv-dis")  # without it, every launch would be left out for good
    with claimed(recording) as journals:
        if not has_journals(recording):  # another command has just done it
            return
        writers = journals.writers()
        try:
            if writers:
                log.warning("process %d is still adding to %s. What it has done is used.", writers[0].pid, recording)
                journals.save_so_far()
            else:
                log.warning("%s was never saved. Saving what was recorded.", recording)
                journals.save()
        except NothingRecorded:
            if not (recording / MANIFEST).exists():
                raise
            if not writers:  # The recording that these were to replace is all that there is.
                journals.remove()


def _status_in(folder: Path) -> int | None:
    try:
        return int((folder / _STATUS).read_text(encoding="ascii"))
    except (FileNotFoundError, ValueError):
        return None
