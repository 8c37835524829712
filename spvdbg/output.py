"""Writes results whole or not at all, and never over a recording or over files that spvdbg didn't write."""

import hashlib
import json
import os
import re
import signal
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path, PureWindowsPath
from types import FrameType

from spvdbg.errors import SpvdbgError

LEDGER = ".spvdbg-files"
BLOBS = "blobs"
"""The folder in a case whose files are named by their SHA-256."""
MANIFEST, INPUTS, EXPECTED, RECORDING = "case.json", "inputs.npz", "expected.npz", "recording.json"
JOURNALS = ".spvdbg-journals"
"""The folder in which a recording lies, as the layer wrote it, until it has been saved as a case."""
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")]
_LOCK = ".spvdbg-lock"


def holds_recording(folder: Path) -> bool:
    return (folder / RECORDING).is_file() or has_journals(folder)


def has_journals(folder: Path) -> bool:
    return any((folder / JOURNALS).glob("*.jsonl"))


def numbered(folder: Path) -> Iterator[Path]:
    """The folder, and then the same with -2, -3 and so on."""
    yield folder
    yield from (folder.with_name(f"{folder.name}-{number}") for number in count(2))


def check_not_recorded(file: Path) -> None:
    """Refuses a file whose replacement would destroy a recording."""
    if _is_zipped_recording(file):
        raise SpvdbgError(f"{file} is a recording, which would be lost. Name another file for the output.")
    folder = file.parent.resolve()
    if folder.name in (BLOBS, JOURNALS):
        folder, is_part = folder.parent, True
    else:
        is_stored = file.suffix.lower() in (".spv", ".json") and file.exists()
        is_part = is_stored or file.name.lower() in (INPUTS, EXPECTED)
    if is_part and holds_recording(folder):
        raise SpvdbgError(f"{file} belongs to the recording in {folder}. Name another file for the output.")


def _is_zipped_recording(file: Path) -> bool:
    if not file.is_file():
        return False
    try:
        with zipfile.ZipFile(file) as archive:
            return any({RECORDING, JOURNALS} & set(PureWindowsPath(name).parts) for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` when the block ends well. For a file that the user named."""
    check_not_recorded(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spvdbg-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.replace(path)


def check_free(folder: Path, names: Iterable[str], *, over_recording: bool = False) -> None:
    """Refuses, before any long work, if writing these files or sub-folders would overwrite the user's own."""
    if folder.exists() and not folder.is_dir():
        raise SpvdbgError(f"{folder} is a file. Name a folder for the output.")
    if holds_recording(folder) and not over_recording:
        raise SpvdbgError(f"{folder} holds a recording, which would be lost. Name another folder for the output.")
    check_writable(folder)
    if folder.is_dir() and (wanted := [name for name in names if _is_taken(folder / name)]):
        with _locked(folder):
            _refuse_foreign(folder, wanted, own_files(folder))


def is_free(folder: Path, name: str) -> bool:
    return not (files := _files(folder / name)) or own_files(folder).issuperset(files)


def check_writable(folder: Path) -> None:
    """Tries it, since permissions don't tell of a read-only disk. The folder need not exist yet."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest, prefix=".spvdbg-").close()
    except OSError as error:
        raise SpvdbgError(
            f"Nothing can be written in {nearest} ({error.strerror}). Choose another place for the output."
        ) from None


@contextmanager
def publishing(folder: Path, *, over_recording: bool = False) -> Iterator[Path]:
    """A scratch folder whose contents replace spvdbg's earlier output in `folder` when the block ends well."""
    check_free(folder, (), over_recording=over_recording)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".spvdbg-") as scratch:
        staging = Path(scratch)
        yield staging
        names = [entry.name for entry in staging.iterdir()]
        ledger = {
            file.relative_to(staging).as_posix(): file.name if _is_blob(file) else file_digest(file)
            for file in _files(staging)
        }
        (staging / LEDGER).write_text(json.dumps(ledger), encoding="utf-8")
        with _locked(folder), _uninterrupted():
            check_free(folder, (), over_recording=over_recording)  # one may have been started meanwhile
            own = own_files(folder)
            _refuse_foreign(folder, names, own)
            # A blob that is there already may be mapped, and stays.
            kept = {name for name in ledger if folder / name in own and _is_blob(folder / name)}
            cases = _cases_to_leave(folder, names, own)
            stale = {file for file in own if not any(map(file.is_relative_to, cases))}
            _remove(stale - {folder / name for name in kept}, folder)
            # The ledger goes first, so that what a killed process leaves is still known to be spvdbg's.
            for name in [LEDGER, *(name for name in ledger if name not in kept)]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)


def _cases_to_leave(folder: Path, names: list[str], own: set[Path]) -> list[Path]:
    """A case that the user has worked on needs its other files too, and only a case takes the place of a case."""
    listed = {folder / name for name in _ledger(folder)}
    left = []
    for case in (file.parent for file in listed if file.name == MANIFEST and file.is_file()):
        if case == folder:
            is_left = MANIFEST not in names
        else:
            files = {file for file in (*listed, case / INPUTS, case / EXPECTED) if file.is_relative_to(case)}
            is_left = any(file.exists() for file in files - own)
        if is_left:
            left.append(case)
    return left


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        yield


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and its like back until the files are all in place."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    try:
        with handling_signals(lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def handling_signals(
    handler: Callable[[int, FrameType | None], None] | signal.Handlers, signals: Iterable[int] = STOP_SIGNALS
) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so. So does one whose handler is not Python's."""
    taken = (each for each in signals if signal.getsignal(each) not in (signal.SIG_IGN, None))
    previous = {each: signal.signal(each, handler) for each in taken}
    try:
        yield
    finally:
        for each, earlier in previous.items():
            signal.signal(each, earlier)


def _ledger(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / LEDGER).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def own_files(folder: Path) -> set[Path]:
    """Files that an earlier run wrote, and that nobody has changed since."""
    root = folder.resolve()
    listed = ((folder / name, digest) for name, digest in _ledger(folder).items())
    return {
        file
        for file, digest in listed
        if file.resolve().is_relative_to(root) and file.is_file() and file_digest(file) == digest
    }


def _refuse_foreign(folder: Path, names: Iterable[str], own: set[Path]) -> None:
    for name in names:
        for file in _files(folder / name):
            if file not in own:
                raise SpvdbgError(
                    f"{file} is in the way: spvdbg didn't write it, or it has been changed since. "
                    "Move it, or choose another output folder."
                )


def _remove(files: set[Path], folder: Path) -> None:
    for file in files:
        with suppress(PermissionError) if _is_blob(file) else nullcontext():  # Windows keeps a mapped file
            file.unlink()
        for parent in file.relative_to(folder).parents[:-1]:
            with suppress(OSError):  # not empty yet
                (folder / parent).rmdir()


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _files(path: Path) -> list[Path]:
    if path.is_dir() and not path.is_symlink():
        return [file for entry in sorted(path.iterdir()) for file in _files(entry)]
    return [path] if _is_taken(path) else []


def _is_blob(file: Path) -> bool:
    return file.parent.name == BLOBS and re.fullmatch("[0-9a-f]{64}", file.name) is not None


def file_digest(file: Path, offset: int = 0, size: int = sys.maxsize) -> str:
    hashed = hashlib.sha256()
    with file.open("rb") as stream:
        stream.seek(offset)
        while block := stream.read(min(size, 1 << 20)):
            hashed.update(block)
            size -= len(block)
    return hashed.hexdigest()
