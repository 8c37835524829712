"""Whether two pieces of code give the same result. Both run on the reference executor, so no driver has a say."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, float_limits, is_float, raw
from spvdbg.case.compare import Comparison, Mask, Mismatch
from spvdbg.case.model import Case
from spvdbg.comparison.permitted_error import PermittedError
from spvdbg.devices.device import Reference
from spvdbg.precision.grading import Graded, distance
from spvdbg.precision.judgement import Grade
from spvdbg.precision.stored import Cause

# Each side's worst case leaves out how its constants were rounded, as in x / 10 against x * 0.1.
_BEYOND_THE_WORST = 2
_BEYOND_THE_LIKELY = 8  # for a long sum, whose worst case is useless
_FAR_LESS_PRECISE = 16


class Agreement(IntEnum):
    SAME = 0
    """To within the errors that the two are permitted."""
    LESS_PRECISE = 1
    """Only its own permitted error covers the difference, and that is far larger than the good one's."""
    DOUBTFUL = 2
    OTHER = 3


class Executed:
    """Launches, run with their errors carried. Raises Undecided."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        self.writers = {name: index for index, launch in enumerate(case.launches) for name in launch.writes}
        """The last launch that can write each buffer."""
        if case.launches:
            self.permitted = PermittedError(case, self.writers, reference)

    def before(self, name: str) -> Array:
        return self.case.buffers[name].contents().reshape(-1)

    def after(self, name: str) -> Array:
        exact = self.permitted.exact
        return exact[name].reshape(-1) if name in exact else self.before(name)

    def changed(self, name: str) -> Mask:
        return np.asarray(bits(self.after(name)) != bits(self.before(name)))

    def errors_beside(self, name: str, values: Array) -> list[Graded]:
        return [each for _, each in self.permitted.graded({name: values})] if name in self.writers else []


@dataclass(frozen=True, eq=False)
class Contrast:
    """Of one buffer, in the elements that either side changes."""

    agreement: Agreement
    buffer: str
    good_buffer: str
    got: Array = field(repr=False)
    expected: Array = field(repr=False)
    """What this buffer would hold, with the good result in it."""
    wrong: Mask = field(repr=False)
    is_rearranged: bool = False
    """It has all of the good result's values: in other places, or with more beside them."""


def contrast(ours: Executed, name: str, good: Executed, good_name: str) -> Contrast:
    got, right = ours.after(name), good.after(good_name)
    count = min(got.nbytes, right.nbytes) // got.itemsize

    def as_ours(values: Array) -> Array:
        return raw(values)[: count * got.itemsize].view(bits(got).dtype)

    by_us, by_good = ours.changed(name), as_ours(right) != as_ours(good.before(good_name))
    touched = by_us[:count] | by_good
    expected, in_good_place = got.copy(), right.copy()
    as_ours(expected)[touched], as_ours(in_good_place)[touched] = as_ours(right)[touched], as_ours(got)[touched]
    wrong = bits(got) != bits(expected)
    agreement = Agreement.SAME
    if wrong.any() and good_name in good.writers:
        theirs = good.errors_beside(good_name, in_good_place)
        agreement, offsets = _agreement(theirs, ours.errors_beside(name, expected), int(touched.sum()))
        wrong[:] = False
        wrong[offsets // got.itemsize] = True
    elif wrong.any():
        agreement = Agreement.OTHER
    is_cut_off = good.changed(good_name)[count * got.itemsize // right.itemsize :].any()
    if by_us[count:].any() or is_cut_off:
        agreement, wrong[count:] = Agreement.OTHER, by_us[count:]
    is_rearranged = agreement is Agreement.OTHER and not is_cut_off
    if is_rearranged and (wrong[:count] & by_good).any():
        is_rearranged = np.array_equal(np.sort(bits(got)[by_us]), np.sort(as_ours(right)[by_good]))
    shape = ours.case.buffers[name].shape
    got, expected, wrong = (each.reshape(shape) for each in (got, expected, wrong))
    return Contrast(agreement, name, good_name, got, expected, wrong, is_rearranged)


class _Errors(NamedTuple):
    """Of the elements that differ, in the order of their offsets in bytes."""

    offsets: Array
    likely: Array
    worst: Array
    is_permitted: Array
    is_carried: Array

    @classmethod
    def of(cls, parts: list[Graded]) -> "_Errors":
        """The last row stands for an element that has no error."""
        rows = [
            (
                each.indices * each.right.itemsize,
                each.likely,
                each.worst,
                each.grades <= Grade.PERMITTED,
                each.causes != Cause.NOT_CARRIED,
            )
            for each in parts
        ]
        last = np.array([np.iinfo(np.int64).max]), np.zeros(1), np.zeros(1), np.array([False]), np.array([True])
        columns = [np.concatenate(column) for column in zip(*rows, last, strict=True)]
        order = np.argsort(columns[0])
        return cls(*(column[order] for column in columns))

    def at(self, offsets: Array) -> "_Errors":
        rows = np.searchsorted(self.offsets, offsets)
        rows[self.offsets[rows] != offsets] = -1
        return _Errors(*(column[rows] for column in self))


def _agreement(by_good: list[Graded], by_us: list[Graded], touched: int) -> tuple[Agreement, Array]:
    """With the offsets of the elements that show it."""
    own_errors = _Errors.of(by_us)
    found: dict[Agreement, list[Array]] = {each: [np.zeros(0, np.int64)] for each in Agreement}
    is_unbounded = False
    for good in by_good:
        offsets = good.indices * good.right.itemsize
        ours, gaps = own_errors.at(offsets), distance(good.got, good.right)
        is_beyond = good.grades > Grade.PERMITTED
        differs = is_beyond & ~ours.is_permitted & ~(np.isfinite(gaps) & (gaps <= good.likely + ours.likely))
        is_carried = ours.is_carried & (good.causes != Cause.NOT_CARRIED)
        is_certain = np.isinf(gaps) | (gaps > _BEYOND_THE_WORST * (good.worst + ours.worst))
        is_certain |= is_carried & (gaps > _BEYOND_THE_LIKELY * np.maximum(good.likely, ours.likely))
        found[Agreement.OTHER].append(offsets[differs & is_certain])
        found[Agreement.DOUBTFUL].append(offsets[differs])
        if is_float(good.right.dtype):
            with np.errstate(all="ignore"):
                step = float(float_limits(good.right.dtype).eps) * np.abs(good.right.astype(float))
            is_far = is_beyond & (gaps > _FAR_LESS_PRECISE * np.fmax(good.likely, step))
            found[Agreement.LESS_PRECISE].append(offsets[is_far])
            is_unbounded |= bool((is_far & np.isinf(ours.likely)).any())
    other, doubtful, far = (np.concatenate(found[each]) for each in sorted(Agreement, reverse=True)[:3])
    if other.size or doubtful.size:
        return Agreement.OTHER if other.size else Agreement.DOUBTFUL, doubtful
    # A few elements are far out in any rearranged sum, where its terms happen to cancel.
    if is_unbounded or 2 * far.size > touched:
        return Agreement.LESS_PRECISE, far
    return Agreement.SAME, far[:0]


def worst_of(contrasts: Iterable[Contrast]) -> Agreement:
    return max((each.agreement for each in contrasts), default=Agreement.SAME)


def comparison_of(contrasts: Iterable[Contrast]) -> Comparison:
    listed = list(contrasts)
    mismatches = (
        Mismatch(each.buffer, each.got, each.expected, each.wrong, int(each.wrong.sum()))
        for each in listed
        if each.wrong.any()
    )
    return Comparison(tuple(mismatches), sum(each.got.size for each in listed))


def expecting_the_good(ours: Executed, contrasts: Iterable[Contrast]) -> Case:
    """Its case, with the good result as its expected values."""
    return replace(ours.case, expected={each.buffer: each.expected for each in contrasts}, stages=b"")
