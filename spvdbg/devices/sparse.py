"""Large rows of bytes that are mostly zeros, or mostly like another row, in the room of the rest."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array

_SMALLEST_SPARSE = 1 << 18
_PIECE_BYTES = 1 << 16


def sparse_zeros(size: int) -> Array:
    """Of a large row, only the pages that are written ever take memory."""
    if size >= _SMALLEST_SPARSE:
        return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
    return np.zeros(size, np.uint8)


def is_all_zeros(data: Array) -> bool:
    return not any(data[part].max() for part in _pieces(data.size))


class Packed(NamedTuple):
    """The pieces in which a row of bytes differs from a base. With no base, from zeros."""

    size: int
    pieces: dict[int, Array]

    @classmethod
    def of(cls, data: Array, base: Array | None = None) -> "Packed":
        def differs(part: slice) -> bool:
            return bool(data[part].max() if base is None else (data[part] != base[part]).any())

        return cls(data.size, {part.start: data[part].copy() for part in _pieces(data.size) if differs(part)})

    def unpacked(self, base: Array | None = None) -> Array:
        data = sparse_zeros(self.size) if base is None else base.copy()
        for start, piece in self.pieces.items():
            data[start : start + piece.size] = piece
        return data


def _pieces(size: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE_BYTES) for start in range(0, size, _PIECE_BYTES))
