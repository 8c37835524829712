"""The host's part in carrying errors: the planes of a memory, and what a launch leaves to be done to them."""

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.devices.reference.errors.shadows import STRAY_FIELDS
from spvdbg.devices.sparse import sparse_zeros
from spvdbg.precision.stored import CAUSE_BITS, ORIGIN_BYTES, PLACE_BITS, Cause, StoredErrors


def exact(size: int, with_origins: bool) -> StoredErrors:
    """They take memory only where something is stored."""
    origins = sparse_zeros(ORIGIN_BYTES * size) if with_origins else None
    return StoredErrors(sparse_zeros(size), sparse_zeros(size), sparse_zeros(size), origins)


def no_strays() -> Array:
    return np.zeros(len(STRAY_FIELDS), np.uint32)


def open_to_strays(errors: StoredErrors, strays: Array, has_earlier_writes: bool) -> None:
    """A write that may have gone elsewhere explains a change where there was none, and casts doubt on others."""
    likely, worst, overwrites = map(int, strays)
    if not worst:
        return
    origin = likely or worst
    cause, unwritten = origin >> PLACE_BITS, errors.tags >> CAUSE_BITS == 0
    reached = unwritten | bool(overwrites or (has_earlier_writes and cause != Cause.ATOMIC_ORDER))
    errors.worst[reached] = 0xFF
    if likely:
        errors.likely[unwritten] = 0xFF
    reached &= errors.tags % (1 << CAUSE_BITS) < cause
    errors.tags[reached] = errors.tags[reached] >> CAUSE_BITS << CAUSE_BITS | cause
    if errors.origins is not None:
        errors.origins.view(np.uint32)[reached] = origin
