"""Picks the launches of a long program that are worth examining, where nothing gives a tolerance."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, largest_of
from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import FAR_WORSE

# Loose, since it only picks launches to examine. Smaller errors are left to the test's own tolerance.
_RTOL = {"float16": 2e-2, "bfloat16": 5e-2}
_DEFAULT_RTOL = 1e-3
_ATOL_PER_RTOL = 0.1  # of the largest result
_SUSPECTS_PER_KERNEL = 2  # Any more have to be far worse than those.


class Shortlist:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._worst: dict[Hashable, float] = {}

    def admits(self, kernel: Hashable, error: float) -> bool:
        if self._counts[kernel] >= _SUSPECTS_PER_KERNEL and not error > FAR_WORSE * self._worst[kernel]:
            return False
        self._counts[kernel] += 1
        self._worst[kernel] = max(error, self._worst.get(kernel, 0))
        return True


def with_tolerance(case: Case, expected: dict[str, Array]) -> Case:
    rtol = max((_RTOL.get(each.dtype.name, _DEFAULT_RTOL) for each in expected.values()), default=_DEFAULT_RTOL)
    largest = max((largest_new(after, case.buffers[name].contents()) for name, after in expected.items()), default=0.0)
    return replace(case.with_expected(expected), rtol=rtol, atol=rtol * _ATOL_PER_RTOL * largest)


def largest_new(after: Array, before: Array) -> float:
    """Short of the type's very largest, which is a mask's, or stands for an infinity."""
    if not is_float(after.dtype):
        return 0.0
    with np.errstate(invalid="ignore"):
        sizes = np.abs(after[bits(after) != bits(before)]).astype(np.float64)
        return float(sizes[sizes < largest_of(after.dtype)].max(initial=0))
