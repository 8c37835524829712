"""One pass over accesses that finds those which touch the same bytes, with too little between them to order them.

Each memory is divided into cells, at every byte where an access or a barrier starts or stops. Only the latest access
of each use is kept for a cell: whatever orders that one orders the earlier ones too.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.recording import HOST
from spvdbg.case.steps import Barrier
from spvdbg.rules.ordering.accesses import LAYOUT, AccessKind, StepAccess, queues_of
from spvdbg.rules.ordering.clocks import NEVER, Clocks, Dependency

_Cells = slice | Array
_NOT_YET = np.iinfo(np.int32).max


class Conflict(NamedTuple):
    earlier: StepAccess
    later: StepAccess
    runs: Array
    """The bytes that both touch, as rows of a start and a stop."""
    is_executed_in_order: bool

    @property
    def makers(self) -> Hashable:
        return self.earlier.maker, self.later.maker

    @property
    def changes_layout(self) -> bool:
        return LAYOUT in (self.earlier.use.stage, self.later.use.stage)

    @property
    def reader(self) -> StepAccess | None:
        return next((each for each in (self.earlier, self.later) if not each.use.writes), None)


class _PastAccesses:
    """The accesses of one use to one memory, by one shader if that is known."""

    def __init__(self, use: AccessKind, is_atomic: bool, cells: int) -> None:
        self.use, self.is_atomic = use, is_atomic
        self.accesses: list[StepAccess] = []
        self.latest = np.full(cells, NEVER, np.int32)
        """For each cell, an index in `accesses`."""
        self._steps = np.full(cells, NEVER, np.int32)
        # What barriers for some bytes only have done to each cell's latest write.
        self._available_at: Array | None = None
        self._visible: dict[AccessKind, Array] = {}

    def add(self, access: StepAccess, cells: _Cells) -> None:
        self.latest[cells], self._steps[cells] = len(self.accesses), access.step
        self.accesses.append(access)
        if self._available_at is not None:
            self._available_at[cells] = _NOT_YET

    def forget(self, cells: _Cells) -> None:
        self._steps[cells] = NEVER

    def cover(self, cells: _Cells, step: int, dependency: Dependency, clocks: Clocks) -> None:
        if self._available_at is None:
            self._available_at = np.full(self._steps.size, _NOT_YET, np.int32)
        steps, before = self._steps[cells], self._available_at[cells]
        is_flushed = steps <= max(dependency.flushed.get(self.use, NEVER), clocks.available(self.use))
        self._available_at[cells] = available_at = np.where(is_flushed, np.minimum(before, step), before)
        is_seen = (available_at <= step) & (steps <= dependency.awaited[self.use])
        for reader in dependency.readers:
            if reader not in self._visible:
                self._visible[reader] = np.full(self._steps.size, NEVER, np.int32)
            self._visible[reader][cells] = np.where(is_seen, steps, self._visible[reader][cells])

    def unordered(self, cells: _Cells, later: AccessKind, clocks: Clocks) -> Array:
        """A bool for each of these cells."""
        steps = self._steps[cells]
        found: Array = steps > clocks.ordered(self.use, later)
        if self._available_at is None:
            return found
        if later.writes:
            found &= (self._available_at[cells] == _NOT_YET) | (steps > clocks.executed(self.use, later))
            return found
        last, barrier = clocks.exposure(self.use, later)
        found &= (steps > last) | (self._available_at[cells] > barrier)
        return found & (steps != self._visible[later][cells]) if later in self._visible else found


class _MemoryState:
    def __init__(self, edges: Array) -> None:
        self.edges = edges
        self.histories: dict[Hashable, _PastAccesses] = {}
        self._slices: dict[Span, slice] = {}

    def whole(self, span: Span) -> slice:
        if span not in self._slices:
            self._slices[span] = slice(*np.searchsorted(self.edges, span[1:]).tolist())
        return self._slices[span]

    def cells(self, access: StepAccess) -> _Cells:
        if access.runs is None:
            return self.whole(access.span)
        firsts, stops = np.searchsorted(self.edges, access.runs).T
        counts = stops - firsts
        cells: Array = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        return cells

    def runs(self, cells: Array) -> Array:
        return np.stack([self.edges[cells], self.edges[cells + 1]], axis=1)

    def add(self, access: StepAccess) -> None:
        if (key := (access.use, access.is_atomic, access.maker)) not in self.histories:
            self.histories[key] = _PastAccesses(access.use, access.is_atomic, self.edges.size - 1)
        self.histories[key].add(access, self.cells(access))


class _Clash(NamedTuple):
    later: StepAccess
    memory: _MemoryState
    history: _PastAccesses
    cells: Array
    """Those in which the history's latest access is not ordered before the later one."""
    clocks: Clocks


def contested_steps(case: Case, accesses: Sequence[StepAccess]) -> set[int]:
    """Among these is the step of every access that is in a conflict."""
    steps: set[int] = set()
    unlisted: dict[_PastAccesses, list[int]] = defaultdict(list)
    seen: dict[_PastAccesses, int] = defaultdict(int)
    for later, _, history, _, clocks in _clashes(case, accesses, ()):
        waiting = unlisted[history]
        waiting += (each.step for each in history.accesses[seen[history] :])
        seen[history] = len(history.accesses)
        first = bisect_right(waiting, clocks.ordered(history.use, later.use))
        steps.update([later.step, *waiting[first:]])
        del waiting[first:]
    return steps


def conflicts(case: Case, accesses: Sequence[StepAccess], settled: Container[Hashable] = ()) -> Iterator[Conflict]:
    """In the order of their later accesses. `settled` has the `makers` of those that are not wanted, and may grow.

    Of the writes that conflict with one earlier access to a byte, only the first is given.
    """
    for later, memory, history, cells, clocks in _clashes(case, accesses, settled):
        owners = history.latest[cells]
        order = np.argsort(owners, kind="stable")
        indices, starts = np.unique(owners[order], return_index=True)
        for index, shared in zip(indices.tolist(), np.split(cells[order], starts[1:]), strict=True):
            earlier = history.accesses[index]
            is_in_order = earlier.step <= clocks.executed(earlier.use, later.use)
            yield Conflict(earlier, later, memory.runs(shared), is_in_order)
        # A shader's read may be of no consequence, and then the write is still open to the next reader.
        if later.use.writes and later.use.stage != LAYOUT:
            history.forget(cells)


def _clashes(case: Case, accesses: Sequence[StepAccess], settled: Container[Hashable]) -> Iterator[_Clash]:
    written = {each.span.memory for each in accesses if each.use.writes}
    by_step: dict[int, list[StepAccess]] = defaultdict(list)
    for access in (each for each in accesses if each.span.memory in written):
        by_step[access.step].append(access)
    memories = _divided(case, [each for found in by_step.values() for each in found])
    clocks, queues = Clocks({each.use for each in accesses}), queues_of(case)
    for index in range(max(by_step, default=NEVER) + 1):
        found, step = by_step.get(index, ()), case.steps[index] if index < len(case.steps) else None
        if isinstance(step, Barrier) and step.transitions:
            clocks.before_transitions(index, queues[index], step)
        for later in found:
            yield from _clashes_of(later, memories[later.span.memory], clocks, settled)
        for access in (each for each in found if each.use.queue != HOST):  # The host's are over at once.
            memories[access.span.memory].add(access)
        if isinstance(step, Barrier) and (dependency := clocks.take(index, queues[index], step)):
            for span in (each for each in map(case.span, step.buffers) if each.memory in memories):
                memory = memories[span.memory]
                for history in memory.histories.values():
                    if history.use in dependency.awaited:
                        history.cover(memory.whole(span), index, dependency, clocks)


def _clashes_of(
    later: StepAccess, memory: _MemoryState, clocks: Clocks, settled: Container[Hashable]
) -> Iterator[_Clash]:
    for history in memory.histories.values():
        if not (history.use.writes or later.use.writes) or (history.is_atomic and later.is_atomic):
            continue
        last = history.accesses[-1]
        if last.step <= clocks.ordered(history.use, later.use) or (last.maker, later.maker) in settled:
            continue
        cells = memory.cells(later)
        if (unordered := np.flatnonzero(history.unordered(cells, later.use, clocks))).size:
            found = unordered + cells.start if isinstance(cells, slice) else cells[unordered]
            yield _Clash(later, memory, history, found, clocks)


def _divided(case: Case, accesses: Sequence[StepAccess]) -> dict[str, _MemoryState]:
    edges: dict[str, set[int]] = defaultdict(set)
    runs: dict[str, dict[int, Array]] = defaultdict(dict)
    for each in accesses:
        edges[each.span.memory].update(each.span[1:])
        if each.runs is not None:
            runs[each.span.memory][id(each.runs)] = each.runs.ravel()
    for name in {name for step in case.steps if isinstance(step, Barrier) for name in step.buffers}:
        if (span := case.span(name)).memory in edges:
            edges[span.memory].update(span[1:])
    return {
        name: _MemoryState(np.unique(np.concatenate([list(each), *runs[name].values()])))
        for name, each in edges.items()
    }
