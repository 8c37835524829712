"""How far Vulkan lets each result of a whole case be off: one run of the reference executor, with errors carried."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, raw
from spvdbg.case.compare import Comparison, Mask, Mismatch, wrong_elements
from spvdbg.case.model import Case
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Carried, Outcome
from spvdbg.precision.grading import CHUNK_BYTES, Graded, Stretch, distance, error_of, graded, judgement_of, permitted
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.precision.permission import Permission
from spvdbg.precision.rounding_mode import OTHER_MODE, may_be_other_mode, milder
from spvdbg.precision.stored import CAUSE_BITS, FORMAT_NUMBERS, PLACE_BITS, Cause, first_places

_ABSURD = 0.1  # of a typical result. A test with such a tolerance would pass on real faults
# Origins take memory and time for each value. With many small launches, a second run would cost more.
_SMALL_BYTES, _MANY_LAUNCHES = 1 << 20, 100

Buffers = Mapping[str, Array]


class Undecided(Exception):
    """The reference executor could not run the case. The message says why."""


class Culprit(NamedTuple):
    launch: int
    position: int


class PermittedError:
    def __init__(self, case: Case, names: Iterable[str], reference: Reference) -> None:
        """`names` are the buffers to be judged. The case's inputs are taken as exact, and the case as well defined."""
        self._case, self._names, self._reference = case, tuple(names), reference
        is_small = sum(each.nbytes for each in case.memories.values()) < _SMALL_BYTES
        self._has_origins = is_small and len(case.launches) > _MANY_LAUNCHES
        self._outcome = self._run(reference, "errors and origins" if self._has_origins else "errors")
        self.exact: Buffers = {name: self._outcome.buffers[name] for name in self._names}

    def _run(self, reference: Reference, carried: Carried) -> Outcome:
        outcome = reference.carrying(carried).run(self._case, checks=False, kept=self._names)
        if not outcome.ok:
            raise Undecided(outcome.message)
        return outcome

    @cached_property
    def _in_other_mode(self) -> Outcome | None:
        try:
            return self._run(self._reference.with_quirks({*self._reference.info.quirks, OTHER_MODE}), "errors")
        except Undecided:
            return None

    def judge(self, values: Buffers, rtol: float = 0, atol: float = 0) -> Judgement:
        """Of those of the buffers that `values` has. An element within the tolerance of the exact one is permitted."""
        return self._judged(values, rtol, atol)[0]

    def graded(self, values: Buffers) -> Iterator[tuple[str, Graded]]:
        """The elements that are not exact, each with its errors."""
        return self._graded(self._outcome, values, 0, 0)

    def _judged(self, values: Buffers, rtol: float, atol: float) -> tuple[Judgement, Outcome]:
        """With the run that the values fit best."""
        usual = judgement_of(self._graded(self._outcome, values, rtol, atol), self._outcome.not_carried)
        if may_be_other_mode(usual, self._case.first_launches) and (other := self._in_other_mode):
            found = milder(usual, judgement_of(self._graded(other, values, rtol, atol), other.not_carried))
            return found, self._outcome if found is usual else other
        return usual, self._outcome

    def _graded(self, outcome: Outcome, values: Buffers, rtol: float, atol: float) -> Iterator[tuple[str, Graded]]:
        for name in (each for each in self._names if each in values):
            got, right = np.ascontiguousarray(values[name]).reshape(-1), outcome.buffers[name].reshape(-1)
            whole = Stretch(0, raw(got), raw(right), outcome.errors.get(name))
            for found in graded([whole], right.dtype, self._case.written_formats.get(name)):
                grades = found.grades
                if is_float(found.right.dtype):
                    # A driver may do that, but values that aren't a driver's show that the case shouldn't have one.
                    with np.errstate(invalid="ignore"):
                        is_lost = ~np.isfinite(found.right.astype(float)) & np.isfinite(found.got.astype(float))
                    grades = np.where(is_lost, np.maximum(grades, Grade.DOUBTFUL), grades)
                if (rtol or atol) and grades.max() > Grade.PERMITTED:
                    own = _elements(found, right.dtype)
                    is_wrong = wrong_elements(got[own], right[own], rtol, atol).any(axis=1)
                    grades = np.where(is_wrong, grades, Grade.PERMITTED)
                yield name, found._replace(grades=grades)

    def comparison(self, values: Buffers, rtol: float = 0, atol: float = 0) -> Comparison:
        """Its wrong elements are those that are doubtful or forbidden."""
        judgement, outcome = self._judged(values, rtol, atol)
        masks: dict[str, Mask] = {}
        for name, found in self._graded(outcome, values, rtol, atol) if judgement.grade > Grade.PERMITTED else ():
            if (wrong := found.only(found.grades > Grade.PERMITTED)).indices.size:
                if name not in masks:
                    masks[name] = np.zeros(self.exact[name].shape, bool)
                masks[name].reshape(-1)[_elements(wrong, self.exact[name].dtype)] = True
        for name, mask in masks.items():  # A wrong value may lie across several elements, of which some are right.
            mask &= bits(values[name]).reshape(mask.shape) != bits(self.exact[name])
        mismatches = (
            Mismatch(
                name, values[name], self.exact[name], mask, int(np.count_nonzero(mask)), self._case.images.get(name)
            )
            for name, mask in masks.items()
        )
        return Comparison(tuple(mismatches), sum(each.size for name, each in self.exact.items() if name in values))

    def _likely(self, name: str, part: slice) -> Array:
        """The likely error of some of a buffer's elements. Infinite if they hold values of another type."""
        exact = self.exact[name].reshape(-1)[part]
        if name not in self._outcome.errors:
            return np.zeros(exact.shape)
        errors = self._outcome.errors[name].part(part.start * exact.itemsize, part.stop * exact.itemsize)
        likely = permitted(error_of(exact, errors.likely), error_of(exact, errors.worst))
        is_own = errors.tags[:: exact.itemsize] >> CAUSE_BITS == FORMAT_NUMBERS.get(exact.dtype.name)
        return np.where(is_own | (likely == 0), likely, np.inf)

    def worst(self, name: str) -> Array:
        """The most that each element of a buffer may be off. Its stores must have had the buffer's own type."""
        exact, errors = self.exact[name], self._outcome.errors.get(name)
        if errors is None:
            return np.zeros(exact.shape)
        return error_of(exact.reshape(-1), errors.worst[: exact.nbytes]).reshape(exact.shape)

    def safe_tolerance(self, expected: Buffers, observed: Buffers) -> tuple[float, float] | None:
        """The case's rtol or its atol raised, whichever gives less slack, until all that is likely passes.

        None if that would make the test worthless.
        """
        rtol, atol = self._case.rtol, self._case.atol
        most_rtol, most_atol, count, total = rtol, atol, 0, 0.0
        for name, whole in expected.items():
            for start in range(0, whole.size, CHUNK_BYTES):
                part = slice(start, start + CHUNK_BYTES)
                right, exact, seen = (each[name].reshape(-1)[part] for each in (expected, self.exact, observed))
                need = np.maximum(self._likely(name, part) + distance(exact, right), distance(seen, right))
                if not np.isfinite(need).all() or (need.any() and not is_float(right.dtype)):
                    return None
                need, size = need[need > 0], np.abs(right.astype(float))[need > 0]
                with np.errstate(all="ignore"):
                    most_atol = np.max(need - rtol * size, initial=most_atol)
                    most_rtol = np.nanmax((need - atol) / size, initial=most_rtol)
                count, total = count + size.size, total + size.sum()
        raised = (rtol, round_up(most_atol)), (round_up(most_rtol), atol)
        rtol, atol = min(raised, key=lambda pair: pair[1] * count + pair[0] * total if pair[0] < math.inf else math.inf)
        typical = max(total / count if count else 0, 1e-30)  # an atol that covers denormals loses nothing
        return (rtol, atol) if rtol * typical + atol <= _ABSURD * typical else None

    @cached_property
    def _with_origins(self) -> Outcome:
        return self._outcome if self._has_origins else self._run(self._reference, "errors and origins")

    def culprit(self, permission: Permission | None, wrong: Mapping[str, Mask]) -> Culprit | None:
        """The instruction that adds most to the error of most of these elements. It may take one more run.

        That is the comparison or the rounding to a whole number, where one may flip. Instructions that use the
        permission come first.
        """
        errors = self._with_origins.errors
        found = [
            planes.view(np.uint32)[:: self.exact[name].itemsize][mask.reshape(-1)]
            for name, mask in wrong.items()
            if name in errors and (planes := errors[name].origins) is not None
        ]
        origins, counts = np.unique(np.concatenate([np.zeros(0, np.uint32), *found]), return_counts=True)
        ranked = [
            (Cause(origin >> PLACE_BITS).permission is permission, count, origin % (1 << PLACE_BITS))
            for origin, count in zip(origins.tolist(), counts.tolist(), strict=True)
            if origin >> PLACE_BITS
        ]
        if not ranked:
            return None
        place, starts = max(ranked)[2], first_places(self._case.first_launches)
        shader = max((each for each in starts if starts[each] <= place), key=starts.__getitem__)
        feeding = [each for each in self._case.launches_feeding(wrong) if self._case.launches[each].shader == shader]
        return Culprit(max(feeding, default=self._case.first_launches[shader]), place - starts[shader])


def _elements(found: Graded, dtype: np.dtype[np.generic]) -> Array:
    """A row for each stored value, of the buffer's elements that it lies in."""
    size = found.right.itemsize
    return np.asarray((found.indices * size // dtype.itemsize)[:, None] + np.arange(max(size // dtype.itemsize, 1)))


def round_up(value: float) -> float:
    """To two digits."""
    if not 0 < value < math.inf:
        return float(value)
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(round(value / unit, 9)) * unit:.2g}")
