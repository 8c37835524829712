"""Buffers as kernels see them."""

from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.precision.stored import StoredErrors

_STRETCH = 1 << 16


class Bytes(NamedTuple):
    """What one slot of a launch covers."""

    data: Array
    written: Array | None = None
    """A byte for each of the data's, 0 until that is written. None if all are, or if nobody asks."""
    errors: StoredErrors | None = None

    def mark_written(self, cells: Array, cell_bytes: int) -> None:
        """Wherever a cell is not 0."""
        if self.written is None:
            return
        own = self.written[: self.written.size // cell_bytes * cell_bytes].view(f"u{cell_bytes}")
        if cells.min(initial=1):
            own[:] = np.iinfo(own.dtype).max
        else:
            np.putmask(own, cells[: own.size] != 0, np.iinfo(own.dtype).max)


class CaseMemory:
    """Its starting contents, which may be a mapped file, are copied only when something is about to write to them."""

    def __init__(self, data: Array, written: Array | None, is_own: bool) -> None:
        self.data, self.written, self._is_own = data, written, is_own
        self.is_changed = False
        self.errors: StoredErrors | None = None
        """None while it is exact."""
        self._written_up_to = 0

    def write(self, offset: int, data: Array) -> None:
        """Bytes that can't change and that fill it, as weights from a file do, are taken in place of its own."""
        if data.size == self.data.size and not data.flags.writeable:
            self.data, self._is_own, self.is_changed = data, False, True
        else:
            self.for_writing()[offset:][: data.size] = data

    def for_writing(self) -> Array:
        if not self._is_own:
            self.data, self._is_own = np.array(self.data), True
        self.is_changed = True
        return self.data

    def record(self, start: int, stop: int) -> Array | None:
        """Part of `written`, unless it is all written."""
        if self.written is None:
            return None
        for at in range(max(start, self._written_up_to), stop, _STRETCH):
            if not self.written[at : min(at + _STRETCH, stop)].min():
                return self.written[start:stop]
            if at == self._written_up_to:  # so that many small launches on a large buffer stay cheap
                self._written_up_to = min(at + _STRETCH, stop)
        return None

    def doubt_from(self, start: int) -> None:
        """A copy may have brought unwritten bytes."""
        self._written_up_to = min(self._written_up_to, start)
