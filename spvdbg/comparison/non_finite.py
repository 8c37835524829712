"""Finds the first launch that makes an infinity or a NaN which changes what the program gets back.

An argmax or a clamp may hide such a value, and a mask makes them on purpose. So it is not looked for in the results:
the program is run twice on the reference executor, with and without it, and the results are compared.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, is_poison, largest_of, raw
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.recording import HOST
from spvdbg.case.steps import Barrier, Copy, HostWrite, Launch, Step
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.lockstep import LaunchRun, Lockstep, launch_alone
from spvdbg.comparison.marks import MadeBy, NonFinite
from spvdbg.comparison.recorded.playback import cut
from spvdbg.comparison.run import Run
from spvdbg.devices.changes import stretches
from spvdbg.devices.device import Reference
from spvdbg.precision.judgement import Grade
from spvdbg.precision.permission import SATURATION
from spvdbg.spirv.module import Module

# A sigmoid overflows on the way to its limit, and is right. Clamping that would only make it worse.
_EXPONENTIALS = frozenset({"Exp", "Exp2", "Sinh", "Cosh", "Tanh", "Pow"})
_WITH_POLES = frozenset({"OpFDiv", "Log", "Log2", "InverseSqrt", "Atanh", "Pow"})


class _Maker(NamedTuple):
    """A launch that makes such values."""

    launch: int
    made_by: MadeBy
    changes_own_result: bool
    """One that the program gets back."""
    as_made: list[HostWrite]
    finite: list[HostWrite]
    """Both write the same bytes."""
    overflow: int | None
    """The launch that overflowed, if this one is given the infinities that came of that."""


class NonFiniteWatch:
    """Give it every launch of one Run, in order."""

    def __init__(self, run: Run, reference: Reference) -> None:
        self._run, self._reference = run, reference
        self._makers: dict[Module, list[_Maker]] = defaultdict(list)
        self._overflows: dict[str, int] = {}
        """For each memory that holds infinities, the launch whose overflow they come from."""

    def take(self, each: LaunchRun) -> None:
        if not each.ended:  # It may not even fit its shader.
            return
        self._look_for_makers(each)
        if (overflow := self._overflow_behind(each)) is None and self.has_overflowed(each):
            overflow = each.index
        for name in each.launch.writes:
            memory = self._run.case.span(name).memory
            if overflow is not None and _has_infinity(each.got[name]):
                self._overflows[memory] = overflow
            else:
                self._overflows.pop(memory, None)

    def has_overflowed(self, each: LaunchRun) -> bool:
        """Of the launch that was taken last."""
        makers = self._makers.get(each.launch.shader, [])
        return bool(makers) and (makers[-1].launch, makers[-1].made_by) == (each.index, "overflow")

    def _overflow_behind(self, each: LaunchRun) -> int | None:
        if not self._overflows:
            return None
        known = {name: self._overflows.get(self._run.case.span(name).memory) for name in each.launch.reads}
        given = (at for name, at in known.items() if at is not None and _has_infinity(each.before.view(name)))
        return min(given, default=None)

    def _look_for_makers(self, each: LaunchRun) -> None:
        if each.on_oracle.faults:
            return
        with np.errstate(invalid="ignore"):
            odd = [one[~np.isfinite(one) & ~is_poison(one)] for one in each.new_floats]
            has_nan, has_infinity = (any(test(one).any() for one in odd) for test in (np.isnan, np.isinf))
        operations = each.launch.shader.operations
        if each.on_oracle.may_overflow and (has_nan or has_infinity or operations.isdisjoint(_EXPONENTIALS)):
            alone = each.before.alone(each.launch)
            clamped = self._reference.perturbed(SATURATION).run(alone, checks=False, kept=each.launch.writes)
            finite = {name: _untied(values, each.right[name]) for name, values in clamped.buffers.items()}
            if clamped.ok and self._keep(each, "overflow", each.right, finite):
                return
        may_be_at_pole = has_infinity and not operations.isdisjoint(_WITH_POLES)
        if (has_nan and not _is_given(each, np.isnan)) or (may_be_at_pole and not _is_given(each, np.isinf)):
            finite = {name: _made_finite(values, each.before.view(name)) for name, values in each.right.items()}
            if self._keep(each, "arithmetic", each.right, finite):
                return
        if (has_nan or has_infinity) and each.grade is Grade.PERMITTED:
            finite = {name: _where_lost(values, each.right[name]) for name, values in each.got.items()}
            self._keep(each, "liberty", each.got, finite)

    def _keep(self, each: LaunchRun, made_by: MadeBy, made: Mapping[str, Array], finite: Mapping[str, Array]) -> bool:
        parts = [
            (name, slice(start, stop))
            for name, values in made.items()
            for start, stop in stretches(raw(values), raw(finite[name]))
        ]
        if parts:
            as_made, without = (
                [HostWrite(name, raw(side[name])[part].copy(), part.start) for name, part in parts]
                for side in (made, finite)
            )
            case, own = self._run.case, {name: finite[name] for name in self._results.get(each.index, ())}
            is_changed = not compare(made, own, case.rtol, case.atol).passed
            maker = _Maker(each.index, made_by, is_changed, as_made, without, self._overflow_behind(each))
            self._makers[each.launch.shader].append(maker)
        return bool(parts)

    def first_that_matters(self, deadline: Deadline) -> NonFinite | None:
        return next(filter(None, (self._first_of(each, deadline) for each in self._makers.values())), None)

    def _first_of(self, makers: Sequence[_Maker], deadline: Deadline) -> NonFinite | None:
        """Among the launches of one shader."""

        @cache
        def reached(count: int) -> int | None:
            deadline.check()
            return self._first_changed_result(makers[:count])

        if reached(len(makers)) is None:
            return None
        count = 1 + bisect_left(range(1, len(makers)), True, key=lambda each: reached(each) is not None)
        run, maker = self._run, makers[count - 1]
        index, made_by = maker.launch, maker.made_by
        # Clamping an overflow may only move it to the next launch, and so seem to change nothing.
        if made_by == "arithmetic" and maker.overflow is not None:
            index, made_by = maker.overflow, "overflow"
        case, step = run.case, run.case.launch_steps[index]
        alone = cut(case, step, step) if case.recording else launch_alone(case, index, self._reference)
        return NonFinite(run.places[index], run.device, alone, made_by, run.places[reached(count) or 0])

    def _first_changed_result(self, makers: Sequence[_Maker]) -> int | None:
        """The launch that writes it."""
        case = self._run.case
        if own := next((each for each in makers if each.changes_own_result), None):
            return own.launch
        sides = (
            _with_writes(case, {each.launch: each.as_made for each in makers}),
            _with_writes(case, {each.launch: each.finite for each in makers}),
        )
        first, second = (iter(Lockstep(side, self._reference.stream(side, checks=False))) for side in sides)
        with closing(first), closing(second):
            for one, other in zip(first, second, strict=False):
                names = self._results.get(one.index, ()) if one.index > makers[0].launch else ()
                if names and not (one.ended and other.ended and _agree(one, other, names)):
                    return one.index if one.ended and other.ended else None
        return None

    @cached_property
    def _results(self) -> dict[int, list[str]]:
        by_launch = defaultdict(list)
        for index, name in _unread_writes(self._run.case) if self._run.results is None else self._run.results:
            by_launch[index].append(name)
        return dict(by_launch)


def _agree(one: LaunchRun, other: LaunchRun, names: Collection[str]) -> bool:
    """In what either has written. The rest of a buffer may hold anything, unless the launch works on it in place."""
    case = one.before.case
    for name in names:
        ours, theirs = one.got[name], other.got[name]
        written = (bits(ours) != bits(one.before.view(name))) | (bits(theirs) != bits(other.before.view(name)))
        written |= name in one.launch.reads
        if not compare({name: ours[written]}, {name: theirs[written]}, case.rtol, case.atol).passed:
            return False
    return True


def _is_given(each: LaunchRun, test: np.ufunc) -> bool:
    inputs = (each.before.view(name) for name in each.launch.reads)
    with np.errstate(invalid="ignore"):
        return any(is_float(one.dtype) and not is_poison(one[test(one)]).all() for one in inputs)


def _has_infinity(values: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return is_float(values.dtype) and bool(np.isinf(values).any())


def _untied(clamped: Array, overflowed: Array) -> Array:
    """Values that overflow are unequal, which an argmax would see. So each is given another size near its clamped one.

    That is far below the buffer's largest where a narrower type overflowed, or the value was scaled down afterwards.
    """
    if not is_float(clamped.dtype):
        return clamped
    with np.errstate(invalid="ignore"):
        is_tied = np.isinf(overflowed) & np.isfinite(clamped)
        largest = np.abs(clamped[is_tied].astype(np.float64))
        least = np.clip(float(np.abs(overflowed[np.isfinite(overflowed)]).max(initial=0)), largest / 2, largest)
    shares = np.random.default_rng(0).uniform(0.5, 1, np.count_nonzero(is_tied))
    shares[:1] = 0.25  # An argmax takes the first of equals, so that one is made the smallest.
    untied = clamped.copy()
    untied[is_tied] = np.copysign(least + (largest - least) * shares, overflowed[is_tied].astype(np.float64))
    return untied


def _made_finite(after: Array, before: Array) -> Array:
    """With large values, since a clamp or an argmax may treat a small one just as it treats a NaN."""
    if not is_float(after.dtype):
        return after
    large = math.sqrt(largest_of(after.dtype))
    with np.errstate(invalid="ignore"):
        is_made = ~np.isfinite(after) & (bits(after) != bits(before))
        return np.where(is_made, np.where(after < 0, -large, large).astype(after.dtype), after)


def _where_lost(got: Array, right: Array) -> Array:
    """The device's values, with the reference executor's where only those are finite."""
    with np.errstate(invalid="ignore"):
        return np.where(~np.isfinite(got) & np.isfinite(right), right, got) if is_float(got.dtype) else got


def _with_writes(case: Case, after_launches: Mapping[int, Sequence[HostWrite]]) -> Case:
    after_steps = {case.launch_steps[index]: writes for index, writes in after_launches.items()}
    steps: list[Step] = []
    for index, step in enumerate(case.steps):
        steps += [step, *after_steps.get(index, ())]
    return case.with_steps(steps)


def _unread_writes(case: Case) -> list[tuple[int, str]]:
    """Each launch and buffer where no launch reads what was written, or where it is copied to such a place.

    That includes a buffer that is next written afresh, if the host has waited, and so could read it, before that.
    """
    overlapping, queues = cache(case.overlapping), case.recording.queues if case.recording else ()
    found, index = [], len(case.launches)
    read_later, written_next = set[str](), set[str]()
    for at, step in reversed(list(enumerate(case.steps))):
        if isinstance(step, Launch):
            index -= 1
            found += [(index, name) for name in step.writes if name not in read_later]
            written_next.update(step.writes)
            for name in step.reads:
                read_later.update(overlapping(name))
                written_next.difference_update(overlapping(name))
        elif isinstance(step, Copy) and step.target in read_later:
            read_later.update(overlapping(step.source))
        elif isinstance(step, Copy):
            read_later.difference_update(overlapping(step.source))
        elif isinstance(step, Barrier) and queues and queues[at] == HOST:
            read_later -= written_next
    return found
