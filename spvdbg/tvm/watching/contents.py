"""Reads buffers from the device. What has not changed since the last time is held once."""

import atexit
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.blobs import SMALLEST_MAPPED, let_go, mapped
from spvdbg.tvm.watching import memory

_file_numbers = count()


class Contents:
    def __init__(self, uses_files: bool) -> None:
        self._uses_files = uses_files
        self._latest: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def read(self, handle: int, size: int, device_id: int, is_input: bool = False) -> Array:
        """Bytes, which must not be changed. A large input, such as a weight, goes to a file that workers can map."""
        now, latest = memory.read(handle, size, device_id), self._latest.get(handle)
        if latest is not None and latest.size == size and agree(latest, now):
            let_go(latest)
            return latest
        self._latest[handle] = now = (
            _in_a_file(now) if is_input and self._uses_files and size >= SMALLEST_MAPPED else now
        )
        return now


def agree(first: Array, second: Array) -> bool:
    """As far as the shorter goes."""
    size = min(first.size, second.size)
    word = f"u{min(size & -size, 8) or 1}"
    return first is second or np.array_equal(first[:size].view(word), second[:size].view(word))


class _ScratchFile:
    """It is removed with the last array that maps it."""

    def __init__(self) -> None:
        self.path = _folder() / str(next(_file_numbers))
        weakref.finalize(self, _remove, self.path)


def _in_a_file(contents: Array) -> Array:
    file = _ScratchFile()
    contents.tofile(file.path)
    return mapped(file.path, keep_alive=file)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that a worker still maps.
        path.unlink()


@cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="spvdbg-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
