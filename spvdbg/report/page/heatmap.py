"""A picture of which elements are wrong, and how badly."""

import base64
import io
import math
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_poison
from spvdbg.case.compare import Mismatch
from spvdbg.report.page.tiles import distinct
from spvdbg.report.wording import counted

_WIDTH, _HEIGHT = 640, 400
_LARGEST_CELL = 20
_SMALLEST_TILE = 4
_CHUNK = 1 << 18

# By rising severity. They differ in lightness as well as hue, and suit a light page and a dark one.
_GRADES = {
    "right": (128, 140, 155, 56),
    "off by under 0.1%": (250, 214, 110, 255),
    "off by under 10%": (243, 146, 65, 255),
    "off by 10% or more": (214, 55, 62, 255),
    "NaN or infinite": (140, 70, 190, 255),
    "never written": (66, 133, 214, 255),
}
_BORDER_ON_RIGHT, _BORDER_ON_WRONG = (128, 140, 155, 200), (30, 34, 42, 255)


class HeatMap(NamedTuple):
    source: str
    """A data: URL."""
    width: int
    height: int
    caption: str
    legend: list[tuple[str, str, int]]
    """Meaning, CSS colour and count."""
    rows: int
    columns: int
    grades: Array
    """By element, in rising severity."""


def heat_map(mismatch: Mismatch, starts: Array | None = None) -> HeatMap:
    """`starts` has the first element of each workgroup, if that is known."""
    grades, counts = _grade(mismatch)
    columns = _columns(mismatch.wrong.shape)
    grid = np.pad(grades, (0, -grades.size % columns)).reshape(-1, columns)
    across, down = _samples(columns, _WIDTH, grid.shape[0], _HEIGHT), _samples(grid.shape[0], _HEIGHT, columns, _WIDTH)
    pixels = np.maximum.reduceat(np.maximum.reduceat(grid, across, axis=1), down, axis=0)
    caption = [f"Its shape is {list(mismatch.wrong.shape)}, drawn as {counted(grid.shape[0], 'row')} of {columns:,}."]
    if across.size < columns or down.size < grid.shape[0]:
        caption.append("A pixel shows the worst of its elements.")
    if starts is not None:
        borders = _borders(starts, down, across, columns)
        if borders.mean() <= 2 / _SMALLEST_TILE:
            pixels[borders] = len(_GRADES) + (pixels[borders] > 0)
            caption.append("Lines run where each workgroup starts to write.")
        else:
            caption.append("The workgroups are too small to draw.")
    pixels[np.add.outer(down * columns, across) >= grades.size] = len(_GRADES) + 2
    legend = [
        (meaning, "#" + bytes(colour).hex(), count)
        for (meaning, colour), count in zip(_GRADES.items(), counts, strict=True)
        if count
    ]
    return HeatMap(_png(pixels), across.size, down.size, " ".join(caption), legend, grid.shape[0], columns, grid)


def _grade(mismatch: Mismatch) -> tuple[Array, list[int]]:
    """In pieces, to keep the memory down."""
    wrong, got, expected = (each.reshape(-1) for each in (mismatch.wrong, mismatch.got, mismatch.expected))
    grades, counts = np.zeros(wrong.size, np.uint8), np.zeros(len(_GRADES), np.int64)
    with np.errstate(all="ignore"):
        for start in range(0, wrong.size, _CHUNK):
            at = start + np.flatnonzero(wrong[start : start + _CHUNK])
            ours, right = got[at].astype(np.float64), expected[at].astype(np.float64)
            error = np.abs(ours - right) / np.abs(right)
            graded = np.select([is_poison(got[at]), ~np.isfinite(ours), error < 1e-3, error < 0.1], [5, 4, 1, 2], 3)
            grades[at] = graded
            counts += np.bincount(graded, minlength=len(_GRADES))
    return grades, [wrong.size - mismatch.count, *counts[1:].tolist()]


def _columns(shape: tuple[int, ...]) -> int:
    """The last axis; a vector is folded into rows of a power of two."""
    lengths = [each for each in shape if each > 1]
    size = math.prod(shape)
    return lengths[-1] if len(lengths) > 1 else min(size, max(32, 1 << math.ceil(math.log2(size) / 2)))


def _samples(length: int, room: int, other_length: int, other_room: int) -> Array:
    """The first element under each pixel of one axis. Cells are square, unless the picture would be a sliver."""
    scale = min(room / length, other_room / other_length, _LARGEST_CELL)
    if length * scale < room / 4:
        scale = min(room / 4 / length, _LARGEST_CELL)
    pixels = length * int(scale) if scale >= 1 else -(-length // math.ceil(1 / scale))
    step = 1 if scale >= 1 else math.ceil(1 / scale)
    return np.arange(pixels) * step // max(int(scale), 1)


def _borders(starts: Array, down: Array, across: Array, columns: int) -> Array:
    """Starts that form a grid are the corners of tiles. Any others divide the buffer into runs."""
    tops, lefts = distinct(starts // columns), distinct(starts % columns)
    if tops.size * lefts.size == starts.size:
        rows, bands = _band(tops, down), _band(lefts, across)
        owners = np.add.outer(rows * (lefts.size + 1), bands) * np.outer(rows > 0, bands > 0)
    else:
        owners = _band(starts, np.add.outer(down * columns, across))
    changes = [np.diff(owners, axis=axis, prepend=owners.take([0], axis)) != 0 for axis in (0, 1)]
    return np.asarray(changes[0] | changes[1])


def _band(starts: Array, places: Array) -> Array:
    """Counted from 1. The last is as long as the one before, and what no workgroup reaches is 0."""
    edges = np.append(starts, 2 * starts[-1] - starts[-2]) if starts.size > 1 else starts
    return np.asarray(np.searchsorted(edges, places, side="right") % (starts.size + 1))


def _png(pixels: Array) -> str:
    from PIL import Image

    colours = [*_GRADES.values(), _BORDER_ON_RIGHT, _BORDER_ON_WRONG, (0, 0, 0, 0)]
    image = Image.frombytes("P", pixels.shape[::-1], pixels.tobytes())
    image.putpalette([channel for colour in colours for channel in colour], "RGBA")
    file = io.BytesIO()
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
