"""The one definition of a right result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from spvdbg.case.arrays import Array, bits, is_float, is_poison
from spvdbg.case.images.model import Image
from spvdbg.display import Displayed

Mask = NDArray[np.bool_]
_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class Mismatch:
    """A buffer with at least one wrong element."""

    buffer: str
    got: Array = field(repr=False)
    expected: Array = field(repr=False)
    wrong: Mask = field(repr=False)
    count: int
    image: Image | None = None

    def texel(self, flat: int) -> str:
        """An element of an image in words. Empty for any other buffer."""
        return self.image.describe_byte(flat * self.got.itemsize) if self.image else ""

    @property
    def first(self) -> tuple[int, ...]:
        return tuple(int(each) for each in np.unravel_index(int(np.argmax(self.wrong)), self.wrong.shape))

    @property
    def never_written(self) -> int:
        """How many of the wrong elements still hold poison."""
        return int(np.count_nonzero(is_poison(self.got) & self.wrong))

    def __str__(self) -> str:
        at = self.first
        got = "never written" if is_poison(self.got)[at] else self.got[at]
        element = self.texel(int(np.argmax(self.wrong))) or f"{self.buffer}{list(at)}"
        return (
            f"{self.count:,} of {self.wrong.size:,} elements of {self.buffer} are wrong; "
            f"{element} is {got!s}, expected {self.expected[at]!s}"
        )


@dataclass(frozen=True, eq=False)
class Comparison(Displayed):
    mismatches: tuple[Mismatch, ...]
    elements: int
    """How many were compared."""

    @property
    def passed(self) -> bool:
        return not self.mismatches

    @property
    def wrong(self) -> int:
        return sum(each.count for each in self.mismatches)

    def __str__(self) -> str:
        return "; ".join(map(str, self.mismatches)) or f"all {self.elements:,} elements are right"


def compare(
    got: Mapping[str, Array],
    expected: Mapping[str, Array],
    rtol: float,
    atol: float,
    images: Mapping[str, Image] | None = None,
) -> Comparison:
    """With the case's `images`, their elements are named as texels."""
    mismatches = []
    for name, right in expected.items():
        wrong = wrong_elements(got[name], right, rtol, atol)
        if count := int(np.count_nonzero(wrong)):
            mismatches.append(Mismatch(name, got[name], right, wrong, count, (images or {}).get(name)))
    return Comparison(tuple(mismatches), sum(each.size for each in expected.values()))


def wrong_elements(got: Array, expected: Array, rtol: float, atol: float) -> Mask:
    wrong = np.asarray(bits(got) != bits(expected))
    if not is_float(expected.dtype):
        return wrong
    flat_wrong, flat_got, flat_expected = wrong.reshape(-1), got.reshape(-1), expected.reshape(-1)
    # In pieces: float64 copies of whole buffers would set the peak memory.
    with np.errstate(all="ignore"):
        for start in range(0, wrong.size, _CHUNK):
            piece = slice(start, start + _CHUNK)
            if flat_wrong[piece].any():
                ours, right = flat_got[piece].astype(np.float64), flat_expected[piece].astype(np.float64)
                flat_wrong[piece] = ~np.isclose(ours, right, rtol, atol, equal_nan=True)
    return wrong
