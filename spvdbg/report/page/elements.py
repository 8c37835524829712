"""The numbers behind a heat map: for its read-out, and for a table of the first and the worst elements."""

import base64
import json
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_float, is_poison
from spvdbg.case.compare import Mismatch
from spvdbg.precision.grading import distance
from spvdbg.report.page.heatmap import HeatMap

_LISTED = 3
_CHUNK = 1 << 20
_FLOAT64 = np.finfo(np.float64)
_PAST_EVERY_EXPONENT = 4096.0


class ShownElement(NamedTuple):
    rank: str
    name: str
    got: str
    expected: str
    difference: str


def _wrong_in_pieces(mismatch: Mismatch, picture: HeatMap) -> Iterator[tuple[Array, Array]]:
    """Indices, and how bad each is: first by its colour in the picture, and then by its distance."""
    wrong, got, expected = (each.reshape(-1) for each in (mismatch.wrong, mismatch.got, mismatch.expected))
    for start in range(0, wrong.size, _CHUNK):
        at = start + np.flatnonzero(wrong[start : start + _CHUNK])
        exponents = np.log2(np.clip(distance(got[at], expected[at]), _FLOAT64.tiny, _FLOAT64.max))
        yield at, exponents + picture.grades.reshape(-1)[at] * _PAST_EVERY_EXPONENT


def notable_elements(mismatch: Mismatch, picture: HeatMap) -> list[ShownElement]:
    got, expected = mismatch.got.reshape(-1), mismatch.expected.reshape(-1)
    first: list[int] = []
    worst: list[tuple[float, int]] = []
    least = math.inf
    for at, badness in _wrong_in_pieces(mismatch, picture):
        first += at[: _LISTED - len(first)].tolist()
        worst += [(-float(badness[each]), int(at[each])) for each in _largest(badness)]
        least = min(least, badness.min(initial=math.inf))

    def element(rank: str, at: int) -> ShownElement:
        index = [int(each) for each in np.unravel_index(at, mismatch.wrong.shape)]
        name = mismatch.texel(at) or f"{mismatch.buffer}{index}"
        if is_poison(got[at : at + 1])[0]:
            return ShownElement(rank, name, "never written", str(expected[at]), "")
        gap = f"{got[at].item() - expected[at].item():+.4g}"
        return ShownElement(rank, name, str(got[at]), str(expected[at]), gap)

    others = [at for negated, at in sorted(worst)[:_LISTED] if at not in first and -negated > least]
    return [*(element("first", at) for at in first), *(element("worst", at) for at in others)]


def _largest(gaps: Array) -> Array:
    return np.arange(gaps.size) if gaps.size <= _LISTED else np.argpartition(gaps, -_LISTED)[-_LISTED:]


def _worst_of_blocks(mismatch: Mismatch, picture: HeatMap, height: int, width: int) -> Array:
    """An index for each block, row by row. One with no wrong element gives its first."""
    tops, lefts = np.arange(0, picture.rows, height), np.arange(0, picture.columns, width)
    chosen = np.minimum(np.add.outer(tops * picture.columns, lefts), mismatch.wrong.size - 1).reshape(-1)
    worst = np.full(chosen.size, -math.inf)
    for at, badness in _wrong_in_pieces(mismatch, picture):
        blocks = at // picture.columns // height * lefts.size + at % picture.columns // width
        np.maximum.at(worst, blocks, badness)
        is_worst = badness == worst[blocks]
        chosen[blocks[is_worst]] = at[is_worst]
    return chosen


def read_out(mismatch: Mismatch, picture: HeatMap, most_bytes: int) -> str:
    """JSON for pictures.js. Where every element won't fit, each block is stood for by its worst."""
    dtype = mismatch.got.dtype
    wide = np.dtype(f"<{'f' if is_float(dtype) else 'i' if dtype.kind == 'i' else 'u'}{max(dtype.itemsize, 4)}")
    most, size = most_bytes * 3 // 4 // (2 * wide.itemsize + 1), mismatch.wrong.size
    height = width = 1
    while -(-picture.rows // height) * -(-picture.columns // width) > (most if height * width == 1 else most // 2):
        height, width = min(2 * height, picture.rows), min(2 * width, picture.columns)
    at = _worst_of_blocks(mismatch, picture, height, width)

    def encoded(values: Array, type_: np.dtype[np.generic] | str) -> str:
        return base64.b64encode(values.astype(type_).tobytes()).decode()

    return json.dumps(
        {
            "shape": mismatch.wrong.shape,
            "size": size,
            "first": divmod(int(mismatch.wrong.argmax()), picture.columns),
            "grid": [picture.rows, picture.columns],
            "block": [height, width],
            "type": wide.str[1:],
            "at": encoded(at, "<f8") if height * width > 1 else None,
            "got": encoded(mismatch.got.reshape(-1)[at], wide),
            "expected": encoded(mismatch.expected.reshape(-1)[at], wide),
            "grades": encoded(picture.grades.reshape(-1)[at], "u1"),
        }
    )
