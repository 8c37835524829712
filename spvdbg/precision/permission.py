"""The freedoms that Vulkan gives a driver."""

from dataclasses import dataclass
from enum import Enum


class Permission(Enum):
    """A value completes "The difference comes from"."""

    TIE = "a value halfway between two whole numbers, which a driver may round either way"
    SIGNED_ZERO = "the sign of a zero, which Vulkan lets a driver ignore"
    DENORMALS = "denormals, which Vulkan lets a driver flush to zero"
    ROUNDING = "rounding, and the error that Vulkan allows each operation"
    INHERITED = "a function that Vulkan holds only to the precision of a formula, overflows included"
    NON_FINITE = "a NaN or an infinity, which Vulkan lets a driver assume away"
    OVERFLOW = "a result too large for its type, which a driver may round to infinity or to the largest number"
    NO_BOUND = "an operand for which Vulkan promises no precision"
    OVERRUN = "an access past the end of a buffer, whose value robustBufferAccess leaves open"
    UNDEFINED = "a result that is undefined"
    ATOMIC_ORDER = "the order of atomic operations, which Vulkan leaves open"


BOUNDED = frozenset(
    {Permission.TIE, Permission.SIGNED_ZERO, Permission.DENORMALS, Permission.ROUNDING, Permission.INHERITED}
)
"""Under the others, a value that they reach may be anything, so no tolerance helps."""


@dataclass(frozen=True)
class Perturbation:
    """Where the reference executor clamps each overflow to the largest number, as a driver may."""

    within: tuple[str, range] | None = None
    """The digest of the only shader to be perturbed, and the positions in it."""
    sparing: str | None = None
    """The digest of a shader that is left alone."""


SATURATION = Perturbation()
"""Whatever this changes depends on an overflow."""
