"""How the permitted error of a stored value is kept beside it: in planes that are laid out like the memory itself.

So a copy of some bytes is a copy of their errors, and values that are packed into one word keep theirs apart.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from spvdbg.case.arrays import Array
from spvdbg.precision.permission import Permission
from spvdbg.spirv.module import Module


class Cause(IntEnum):
    """Why a value may be off. Where several causes meet, the highest is kept."""

    NONE = 0
    SIGNED_ZERO = 1
    DENORMALS = 2
    ROUNDING = 3
    INHERITED = 4
    SUM_ORDER = 5
    TIE = 6
    NO_BOUND = 7
    """This and the later ones have no worst case."""
    NON_FINITE = 8
    FORMULA_OVERFLOW = 9
    OVERFLOW = 10
    OVERRUN = 11
    UNDEFINED = 12
    NOT_CARRIED = 13
    ATOMIC_ORDER = 14

    @property
    def permission(self) -> Permission | None:
        others = {Cause.SUM_ORDER: Permission.ATOMIC_ORDER, Cause.FORMULA_OVERFLOW: Permission.INHERITED}
        return others.get(self) or Permission.__members__.get(self.name)


MAY_LEAVE_FINITE = (Cause.NO_BOUND, Cause.NON_FINITE, Cause.FORMULA_OVERFLOW, Cause.OVERFLOW)
"""Under these, one driver may have an infinity or a NaN where another has a number."""
CAUSE_BITS, PLACE_BITS = 4, 27
"""An origin is a cause, followed by the place of its instruction among all those of a case's shaders."""


class Format(NamedTuple):
    """The type that a store had."""

    dtype: str
    size: int
    fraction_bits: int = 0
    """0 for an integer."""
    smallest_normal: float = 0.0


FORMATS = (
    Format("", 0),  # nothing has been stored
    *(Format(f"int{8 * size}", size) for size in (1, 2, 4, 8)),
    Format("float8_e4m3fn", 1, 3, 2.0**-6),
    Format("float8_e5m2", 1, 2, 2.0**-14),
    Format("float16", 2, 10, 2.0**-14),
    Format("bfloat16", 2, 7, 2.0**-126),
    Format("float32", 4, 23, 2.0**-126),
    Format("float64", 8, 52, 2.0**-1022),
)
FORMAT_NUMBERS = {each.dtype: number for number, each in enumerate(FORMATS)}
FIRST_FLOAT = FORMAT_NUMBERS["float8_e4m3fn"]
DOUBLE_FRACTION_BITS = 52
ORIGIN_BYTES = 4


class StoredErrors(NamedTuple):
    """Rows of bytes, all 0 for a value that is exact.

    An error is an unsigned integer as wide as its value, and all ones if the value may be anything. That of a float
    counts the floats between its magnitude and the greatest that it may have, going on past the type's largest.
    """

    likely: Array
    worst: Array
    tags: Array
    """Each byte's number in `FORMATS`, followed by its `Cause`."""
    origins: Array | None = None
    """Four bytes for each of the memory's. A value's first has the origin that adds most to its error."""

    def part(self, start: int, stop: int) -> "StoredErrors":
        origins = None if self.origins is None else self.origins[ORIGIN_BYTES * start : ORIGIN_BYTES * stop]
        return StoredErrors(self.likely[start:stop], self.worst[start:stop], self.tags[start:stop], origins)

    @property
    def planes(self) -> dict[str, Array]:
        return {name: each for name, each in self._asdict().items() if each is not None}


def first_places(shaders: Iterable[Module]) -> dict[Module, int]:
    """Of each shader's first instruction."""
    places, count = {}, 0
    for shader in shaders:
        places[shader], count = count, count + len(shader.instructions)
    return places
