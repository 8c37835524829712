"""Buffers as kernels see them."""

from dataclasses import dataclass

import numpy as np

from spvdbg.case.arrays import Array

_STRETCH = 1 << 16


@dataclass
class Bytes:
    data: Array
    written: Array | None = None
    """A byte for each of the data's, 0 until that is written. None once all are, or if nobody asks."""
    _written_up_to: int = 0

    def mark_written(self, cells: Array, cell_bytes: int) -> None:
        """Wherever a cell is not 0."""
        if self.written is None or cells.min(initial=1):
            self.written = None
            return
        own = self.written[: self.written.size // cell_bytes * cell_bytes].view(f"u{cell_bytes}")
        np.putmask(own, cells[: own.size] != 0, np.iinfo(own.dtype).max)

    def drop_full_record(self) -> None:
        """It goes on from where it last stopped, so that many small launches on a large buffer stay cheap."""
        while self.written is not None and self.written[self._written_up_to :][:_STRETCH].min(initial=1):
            self._written_up_to += _STRETCH
            if self._written_up_to >= self.written.size:
                self.written = None
