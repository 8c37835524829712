"""The freedoms that Vulkan gives a driver, and the ways in which the reference executor can be made to use them."""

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
"""Under the others, a value that they reach may be anything."""


@dataclass(frozen=True)
class Perturbation:
    """One way of using some permissions."""

    permissions: frozenset[Permission]
    sign: int = 1
    """Results go up by their whole error bound, or with -1 down."""
    factor: int = 0
    """They go the other way where the top bit of their own bits times this is set."""
    replacement: float = 0.0
    """For a value that may be anything."""
    within: tuple[str, range] | None = None
    """The digest of the only shader to be perturbed, and the positions in it."""
    sparing: str | None = None
    """The digest of a shader that is left alone."""
    compiled_for: frozenset[Permission] = BOUNDED
    """Perturbations that have this in common share their machine code."""


SATURATION = Perturbation(frozenset({Permission.OVERFLOW}), compiled_for=frozenset({Permission.OVERFLOW}))
"""Whatever this changes depends on an overflow."""
_MIXERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
FIRST_SAMPLES = 4


def samples(*permissions: Permission, compiled_for: frozenset[Permission] | None = None) -> list[Perturbation]:
    """The ways that span what these permit. The first `FIRST_SAMPLES` are enough to tell its order of magnitude."""
    used = frozenset(permissions)
    compiled_for = compiled_for or (BOUNDED if used <= BOUNDED else frozenset(Permission))
    if not used <= BOUNDED:
        return [Perturbation(used, replacement=each, compiled_for=compiled_for) for each in (0.3, -1e4, float("nan"))]
    # All up and all down; at random; away from zero and toward it; at random again.
    factors = (0, _MIXERS[0], 1, *_MIXERS[1:]) if Permission.ROUNDING in used else (0,)
    return [Perturbation(used, sign, factor, compiled_for=compiled_for) for factor in factors for sign in (1, -1)]
