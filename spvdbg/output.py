"""Writes results whole or not at all, and never over files that spvdbg didn't write."""

import hashlib
import json
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from spvdbg.errors import SpvdbgError

LEDGER = ".spvdbg-files"
BLOBS = "blobs"
"""The folder in a case whose files are named by their SHA-256."""
_LOCK = ".spvdbg-lock"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` when the block ends well. For a file that the user named."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spvdbg-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.replace(path)


def check_free(folder: Path, names: Iterable[str]) -> None:
    """Refuses, before any long work, if writing these files or sub-folders would overwrite the user's own."""
    if folder.exists() and not folder.is_dir():
        raise SpvdbgError(f"{folder} is a file. Name a folder for the output.")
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
def publishing(folder: Path) -> Iterator[Path]:
    """A scratch folder whose contents replace spvdbg's earlier output in `folder` when the block ends well."""
    check_free(folder, ())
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
            own = own_files(folder)
            _refuse_foreign(folder, names, own)
            # A blob that is there already may be mapped, and stays.
            kept = {name for name in ledger if folder / name in own and _is_blob(folder / name)}
            _remove(own - {folder / name for name in kept}, folder)
            for name in [*(name for name in ledger if name not in kept), LEDGER]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        yield


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the files are all in place."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            signal.raise_signal(signal.SIGINT)


def own_files(folder: Path) -> set[Path]:
    """Files that an earlier run wrote, and that nobody has changed since."""
    try:
        ledger = dict(json.loads((folder / LEDGER).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return set()
    root = folder.resolve()
    listed = ((folder / name, digest) for name, digest in ledger.items())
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
