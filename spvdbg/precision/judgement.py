"""The one meaning of "close enough": how a result stands to the error that each of its elements is permitted."""

from dataclasses import dataclass
from enum import IntEnum

from spvdbg.precision.permission import Permission


class Grade(IntEnum):
    """Of one element. A result has the grade of its worst."""

    EXACT = 0
    PERMITTED = 1
    """Within a few times its likely error, or a value that Vulkan leaves open."""
    DOUBTFUL = 2
    """Further out than is likely, but not shown to be impossible. Only a trace on the device can tell."""
    FORBIDDEN = 3
    """Beyond the worst case. No conforming driver gives it."""


@dataclass(frozen=True)
class Departure:
    """One element that is not the reference executor's."""

    buffer: str
    index: int
    """From the start of the buffer, in elements of `dtype`."""
    dtype: str
    """The type that was stored there, which may not be the buffer's."""
    got: float | int
    right: float | int
    likely_error: float
    """The most that is permitted with no further evidence: a few times the size that its errors add up to."""
    worst_error: float
    texel: str = ""
    """In an image, the element in words: `channel G of texel (3, 4)`."""

    @property
    def name(self) -> str:
        return f"In {self.buffer}, {self.texel}" if self.texel else f"{self.buffer}[{self.index}]"


@dataclass(frozen=True)
class Judgement:
    grade: Grade = Grade.EXACT
    count: int = 0
    """How many elements have that grade."""
    furthest: Departure | None = None
    """Of those, the one that is furthest out for its own permitted error."""
    permission: Permission | None = None
    """What allows a permitted difference, or might allow a doubtful one."""
    not_carried: str = ""
    """What kept the executor from carrying the error of a doubtful result, such as an opcode."""
