"""The numbers behind a heat map: for its read-out, and for a table of the first and the worst elements."""

import base64
import json
import math
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_float, is_poison
from spvdbg.case.compare import Mismatch
from spvdbg.precision.grading import distance
from spvdbg.report.page.heatmap import HeatMap

_LISTED = 5
_CHUNK = 1 << 20


class ShownElement(NamedTuple):
    rank: str
    name: str
    got: str
    expected: str
    difference: str


def notable_elements(mismatch: Mismatch) -> list[ShownElement]:
    wrong, got, expected = (each.reshape(-1) for each in (mismatch.wrong, mismatch.got, mismatch.expected))
    first: list[int] = []
    worst: list[tuple[float, int]] = []
    for start in range(0, wrong.size, _CHUNK):
        at = start + np.flatnonzero(wrong[start : start + _CHUNK])
        gaps = np.nan_to_num(distance(got[at], expected[at]).astype(np.float64), nan=math.inf, posinf=math.inf)
        first += at[: _LISTED - len(first)].tolist()
        worst += [(-float(gaps[each]), int(at[each])) for each in _largest(gaps)]

    def element(rank: str, at: int) -> ShownElement:
        index = [int(each) for each in np.unravel_index(at, mismatch.wrong.shape)]
        if is_poison(got[at : at + 1])[0]:
            return ShownElement(rank, f"{mismatch.buffer}{index}", "never written", str(expected[at]), "")
        gap = f"{got[at].item() - expected[at].item():+.4g}"
        return ShownElement(rank, f"{mismatch.buffer}{index}", str(got[at]), str(expected[at]), gap)

    others = [at for _, at in sorted(worst)[:_LISTED] if at not in first]
    return [*(element("first", at) for at in first), *(element("worst", at) for at in others)]


def _largest(gaps: Array) -> Array:
    return np.arange(gaps.size) if gaps.size <= _LISTED else np.argpartition(gaps, -_LISTED)[-_LISTED:]


def read_out(mismatch: Mismatch, picture: HeatMap, most_bytes: int) -> str:
    """JSON for pictures.js. Where every element won't fit, each block is stood for by its worst."""
    dtype = mismatch.got.dtype
    wide = np.dtype(f"<{'f' if is_float(dtype) else 'i' if dtype.kind == 'i' else 'u'}{max(dtype.itemsize, 4)}")
    most, size = most_bytes * 3 // 4 // (2 * wide.itemsize + 1), mismatch.wrong.size
    height = width = 1
    while -(-picture.rows // height) * -(-picture.columns // width) > (most if height * width == 1 else most // 2):
        height, width = min(2 * height, picture.rows), min(2 * width, picture.columns)
    rows, columns = -(-picture.rows // height), -(-picture.columns // width)
    padded = np.pad(picture.grades, ((0, rows * height - picture.rows), (0, columns * width - picture.columns)))
    within = padded.reshape(rows, height, columns, width).swapaxes(1, 2).reshape(rows, columns, -1).argmax(axis=2)
    down, across = np.indices((rows, columns))
    places = (down * height + within // width, across * width + within % width)
    at = np.minimum(places[0] * picture.columns + places[1], size - 1).reshape(-1)

    def encoded(values: Array, type_: np.dtype[np.generic] | str) -> str:
        return base64.b64encode(values.astype(type_).tobytes()).decode()

    return json.dumps(
        {
            "shape": mismatch.wrong.shape,
            "size": size,
            "grid": [picture.rows, picture.columns],
            "block": [height, width],
            "type": wide.str[1:],
            "at": encoded(at, "<f8") if height * width > 1 else None,
            "got": encoded(mismatch.got.reshape(-1)[at], wide),
            "expected": encoded(mismatch.expected.reshape(-1)[at], wide),
            "grades": encoded(picture.grades.reshape(-1)[at], "u1"),
        }
    )
