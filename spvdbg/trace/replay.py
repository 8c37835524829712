"""Compares what a device recorded with what the reference executor makes of the same operands."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_poison
from spvdbg.case.compare import wrong_elements
from spvdbg.devices.device import Reference
from spvdbg.precision.grading import Graded, distance, with_grades
from spvdbg.precision.judgement import Grade
from spvdbg.precision.permission import Permission
from spvdbg.precision.rounding_mode import OTHER_MODE, has_precise_results
from spvdbg.precision.stored import Cause
from spvdbg.rewrite.edit import describe
from spvdbg.spirv.analysis.slicer import Slicer
from spvdbg.spirv.module import Module
from spvdbg.trace.page import Moment, TracePage, as_recorded, decode
from spvdbg.trace.paging import Watch
from spvdbg.trace.recorder import EPOCH, LOW
from spvdbg.trace.result import DifferenceKind, Fork, Step
from spvdbg.trace.sites import watched_type

_MARGIN = 8  # for rearranging with neighbours whose recorded values a driver need not have used


class TracedDifference(NamedTuple):
    kind: DifferenceKind
    step: Step
    order: tuple[int, int]
    """The barriers before it, and its invocation's events before it."""
    permission: Permission | None = None
    is_certain: bool = False
    """Both sides are known to have had the same operands."""
    fork: Fork | None = None


class Replayed(NamedTuple):
    first: TracedDifference | None
    """The first that nothing permits; else the first that needs more than rounding; else the largest."""
    complete: bool
    buffers: Mapping[str, Array]
    """What the reference executor stored, given the device's values."""


def replaying(watch: Watch, reference: Reference) -> Watch:
    """The reference executor's side of a device's watch."""
    return replace(watch, device=reference, plan=watch.plan._replace(replay=True), with_errors=True)


def replay(
    pages: Iterable[TracePage], watch: Watch, reference: Reference, undefined_at: Container[int], exact: bool
) -> Replayed:
    """`undefined_at` has the instructions whose undefined results matter. `exact`: every value is recorded."""
    forbidden: list[TracedDifference] = []
    permitted: list[tuple[tuple[float, ...], TracedDifference]] = []
    theirs, has_drifted, complete = None, False, False
    earlier: Array | None = None
    for ours in pages:
        theirs = watch.replay(ours, theirs)
        # Before a page begins, the reference executor goes by its own values.
        comparison = _PageDifferences(ours, theirs, watch, reference, undefined_at, exact and not has_drifted)
        for each in filter(None, (comparison.first_forbidden(), comparison.first_path(earlier))):
            is_certain = exact and not (has_drifted and _depends_on_floats(ours.module, each))
            forbidden.append(each._replace(is_certain=is_certain))
        permitted += comparison.foremost_permitted()
        has_drifted |= bool(permitted)
        first = min(forbidden, key=lambda each: each.order, default=None)
        if complete := ours.is_last or bool(first and ours.has_passed(first.order[0])):
            break
        earlier = _tally(ours) if earlier is None else earlier + _tally(ours)
    assert theirs
    if forbidden:
        return Replayed(min(forbidden, key=lambda each: each.order), complete, theirs.buffers)
    foremost = min(permitted, key=lambda pair: pair[0])[1] if permitted else None
    return Replayed(foremost and foremost._replace(is_certain=exact and theirs.is_whole), complete, theirs.buffers)


def _tally(page: TracePage) -> Array:
    """How many events it has, by invocation and tag."""
    return np.stack([np.bincount(each, minlength=len(page.sites) + 1) for each in page.tags])


def _has_floats(module: Module, position: int) -> bool:
    instruction = module.instructions[position]
    types = (module.definition(id_).type_id for id_ in instruction.ids)
    return any(module.type(each).scalar.kind == "float" for each in filter(None, [instruction.type_id, *types]))


def _depends_on_floats(module: Module, difference: TracedDifference) -> bool:
    branches = [position for position, _ in module.find("OpBranchConditional", "OpSwitch")]
    start = branches if difference.kind == "path" else [difference.step.position, *branches]
    return any(_has_floats(module, each) for each in Slicer(module).backward(start))


class _PageDifferences:
    """Of one page. Its arrays have an entry for each event that the two sides recorded differently."""

    def __init__(
        self,
        ours: TracePage,
        theirs: TracePage,
        watch: Watch,
        reference: Reference,
        undefined_at: Container[int],
        exact: bool,
    ) -> None:
        self._ours, self._theirs, self._watch, self._reference = ours, theirs, watch, reference
        self._diverged = np.logical_or.accumulate(ours.tags != theirs.tags, axis=1)
        unequal = (ours.events[..., LOW:EPOCH] != theirs.events[..., LOW:EPOCH]).any(axis=-1)
        self._where = np.nonzero(unequal & ~self._diverged & (ours.tags > 0))
        self._tags = ours.tags[self._where]
        self._permissions = np.full(len(self._tags), None, object)
        self._drift = np.zeros(len(self._tags))
        for tag in np.unique(self._tags):
            self._judge(tag, undefined_at, exact)

    def _judge(self, tag: int, undefined_at: Container[int], exact: bool) -> None:
        """Finds what permits each of one site's differences."""
        module, site, indices = self._ours.module, self._ours.sites[tag - 1], np.flatnonzero(self._tags == tag)
        type_, opcode = watched_type(module, site), module.instructions[site.position].opcode
        invocations, turns = (each[indices] for each in self._where)
        got, right = (decode(each.events[invocations, turns], type_) for each in (self._ours, self._theirs))
        left = np.ones(len(indices), bool)
        with np.errstate(all="ignore"):
            self._drift[indices] = np.nan_to_num(distance(got, right) / np.abs(right.astype(float)), posinf=0)

        def permit(permission: Permission, mask: Array) -> None:
            self._permissions[indices[left & mask]] = permission
            left[mask] = False

        if opcode.startswith("OpAtomic") and site.kind == "value":
            permit(Permission.ATOMIC_ORDER, left.copy())
        if (
            opcode in ("OpLoad", "OpImageRead", "OpImageFetch")
            and site.kind == "value"
            and site.position not in undefined_at
        ):
            permit(Permission.UNDEFINED, is_poison(right) | (~bits(right) == 0))  # as unwritten memory reads
        if not exact:
            permit(Permission.ROUNDING, ~wrong_elements(got, right, self._ours.case.rtol, self._ours.case.atol))
        found = self._graded(self._theirs, indices)
        is_permitted = found.grades < Grade.FORBIDDEN
        if site.position in undefined_at:
            is_permitted &= found.causes != Cause.UNDEFINED
        for cause in np.unique(found.causes[is_permitted]):
            permit(Cause(cause).permission or Permission.ROUNDING, is_permitted & (found.causes == cause))
        if left.any() and _has_floats(module, site.position) and has_precise_results(module):
            other = self._graded(self._in_other_mode, indices)
            permit(Permission.ROUNDING, (other.grades < Grade.FORBIDDEN) & (other.causes != Cause.UNDEFINED))

    def _graded(self, replayed: TracePage, indices: Array) -> Graded:
        """Some differing events of one site."""
        invocations, turns = (each[indices] for each in self._where)
        type_ = watched_type(replayed.module, replayed.sites[self._tags[indices[0]] - 1])
        got, right = (as_recorded(each.events[invocations, turns], type_) for each in (self._ours, replayed))
        likely, worst, causes = replayed.errors(invocations, turns, type_)
        margin = _MARGIN if got.dtype.kind == "f" else 1
        return with_grades(Graded(indices, got, right, likely, worst * margin, causes, indices))

    @cached_property
    def _in_other_mode(self) -> TracePage:
        device = self._reference.with_quirks({*self._reference.info.quirks, OTHER_MODE})
        return replace(self._watch, device=device).replay(self._ours, None)

    def _first(self, chosen: Array, permission: Permission | None = None) -> TracedDifference | None:
        if (at := next(self._ours.in_order(*(each[chosen] for each in self._where)), None)) is None:
            return None
        kind: DifferenceKind = "address" if self._ours.site(at).kind == "address" else "value"
        return TracedDifference(kind, self._ours.step(at, self._theirs.shown(at)), self._order(at), permission)

    def first_forbidden(self) -> TracedDifference | None:
        return self._first(~self._permissions.astype(bool))

    def foremost_permitted(self) -> Iterator[tuple[tuple[float, ...], TracedDifference]]:
        """Each with its rank. An undefined result that no check reports is discarded, and so is of no interest."""
        for permission in set(self._permissions) - {None, Permission.UNDEFINED}:
            chosen = self._permissions == permission
            if permission is Permission.ROUNDING:
                chosen &= self._drift == (drift := self._drift[chosen].max())
            if found := self._first(chosen, permission):
                yield (1, -drift) if permission is Permission.ROUNDING else (0, *found.order), found

    def _order(self, at: Moment) -> tuple[int, int]:
        return at.epoch, int(self._ours.starts[at.invocation]) + at.turn

    def first_path(self, earlier: Array | None) -> TracedDifference | None:
        """The last event that both sides have in common. `earlier` is the tally of the pages before this one."""
        ours = self._ours
        turns = [(int(each), int(self._diverged[each].argmax())) for each in np.flatnonzero(self._diverged[:, -1:])]
        if not turns:
            return None
        at, index = min((ours.moment(invocation, max(index - 1, 0)), index) for invocation, index in turns)
        following = [_named(page, at._replace(turn=index)) for page in (ours, self._theirs)]
        step = (ours if ours.tags[at.invocation, at.turn] else self._theirs).step(at)
        # After the event itself, so that a wrong condition comes before the path that it leads to.
        order = self._order(at._replace(turn=index))
        fork = self._fork(at, earlier) if index else None
        return TracedDifference("path", replace(step, value=following[0], other=following[1]), order, fork=fork)

    def _fork(self, at: Moment, earlier: Array | None) -> Fork:
        tags, following = self._ours.tags[at.invocation, : at.turn + 1], at._replace(turn=at.turn + 1)
        times = np.count_nonzero(tags == tags[-1]) + (0 if earlier is None else earlier[at.invocation, tags[-1]])
        ours, theirs = (
            page.site(following).position if page.tags[at.invocation, following.turn] else None
            for page in (self._ours, self._theirs)
        )
        return Fork(int(times), ours, theirs)


def _named(page: TracePage, at: Moment) -> str:
    if not page.tags[at.invocation, at.turn]:
        return "ends"
    position = page.site(at).position
    return f"goes on to {describe(page.module, position)}"
