"""What the barriers and waits so far have ordered, after the specification's chapter on synchronization.

A barrier covers all earlier accesses of one use, so what it orders is a single number for each: the last step covered.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from spvdbg.case.recording import HOST
from spvdbg.case.steps import SIGNAL, Barrier
from spvdbg.rules.ordering.accesses import COMPUTE, INDIRECT, LAYOUT, TRANSFER, AccessKind

NEVER = -1
_ALL = "ALL_COMMANDS"
_STAGES = {
    _ALL: {COMPUTE, TRANSFER, INDIRECT, LAYOUT, _ALL},
    "ALL_GRAPHICS": {INDIRECT, "ALL_GRAPHICS"},
    **{name: {TRANSFER} for name in ("ALL_TRANSFER", "COPY", "CLEAR")},
}
# For each access, the names that include it. Older specifications count uniforms among a shader's reads.
_NAMES = {
    "SHADER_READ": {"MEMORY_READ", "SHADER_READ", "SHADER_STORAGE_READ"},
    "SHADER_SAMPLED_READ": {"MEMORY_READ", "SHADER_READ", "SHADER_SAMPLED_READ"},
    "UNIFORM_READ": {"MEMORY_READ", "SHADER_READ", "UNIFORM_READ"},
    "SHADER_WRITE": {"MEMORY_WRITE", "SHADER_WRITE", "SHADER_STORAGE_WRITE"},
    "TRANSFER_READ": {"MEMORY_READ", "TRANSFER_READ"},
    "TRANSFER_WRITE": {"MEMORY_WRITE", "TRANSFER_WRITE"},
    "INDIRECT_COMMAND_READ": {"MEMORY_READ", "INDIRECT_COMMAND_READ"},
}

Clock = dict[tuple[int, str], int]
"""For each queue and stage, the last step that is covered."""


class Dependency(NamedTuple):
    """What one barrier does for the bytes that it covers."""

    awaited: dict[AccessKind, int]
    """For each use that writes, the last step that it waits for."""
    flushed: dict[AccessKind, int]
    """The same for those whose writes it makes available."""
    readers: list[AccessKind]
    """Those to which it makes available writes visible."""


class Clocks:
    def __init__(self, uses: Collection[AccessKind]) -> None:
        """`uses` are all that the recording makes."""
        self._writers = [each for each in uses if each.writes and each.queue != HOST and each.stage != LAYOUT]
        self._readers = [each for each in uses if not each.writes and each.queue != HOST]
        self._waits: dict[int, dict[str, Clock]] = defaultdict(lambda: defaultdict(dict))
        """What each stage of each queue waits for."""
        self._signals: dict[str, Clock] = {}
        self._finished: Clock = {}
        """What the host has waited for."""
        self._all_finished = NEVER
        self._available: dict[AccessKind, int] = {}
        self._visible: dict[tuple[AccessKind, AccessKind], int] = {}
        self._exposures: dict[tuple[AccessKind, AccessKind], tuple[int, int]] = {}

    def take(self, step: int, queue: int, barrier: Barrier) -> Dependency | None:
        """Gives what is left to the caller: the memory dependency of a barrier for some bytes only."""
        sources, targets = _named(barrier.source_stages), _named(barrier.target_stages)
        signalled = self._signalled(sources)
        if queue == HOST:
            _join(self._finished, signalled)
            if not any(each.startswith(SIGNAL) for each in (*sources, *targets)):
                self._all_finished = step
            return None
        awaited = self._awaited(step, queue, sources, signalled)
        if any(each.old_layout for each in barrier.transitions):
            awaited[queue, LAYOUT] = step
        for stage in _held_back(targets):
            if stage.startswith(SIGNAL):
                self._signals[stage] = awaited
            else:
                _join(self._waits[queue][stage], awaited)
        flushed = {
            each: step if each.queue == queue and each.stage in sources else signalled.get(each[:2], NEVER)
            for each in self._writers
            if not _NAMES[each.kind].isdisjoint(barrier.source_access)
        }
        readers = [each for each in self._readers if each.queue == queue and each.stage in targets]
        readers = [each for each in readers if not _NAMES[each.kind].isdisjoint(barrier.target_access)]
        dependency = Dependency({each: awaited.get(each[:2], NEVER) for each in self._writers}, flushed, readers)
        if barrier.buffers:
            return dependency
        self._cover_all_memory(step, dependency)
        return None

    def before_transitions(self, step: int, queue: int, barrier: Barrier) -> None:
        """A barrier's changes of layout wait for its first scope, and for the queue's earlier changes."""
        sources = _named(barrier.source_stages)
        awaited = self._awaited(step, queue, sources, self._signalled(sources))
        _join(self._waits[queue][LAYOUT], awaited | {(queue, LAYOUT): step})

    def _signalled(self, sources: frozenset[str]) -> Clock:
        signalled: Clock = {}
        for name in sources:
            _join(signalled, self._signals.get(name, {}))
        return signalled

    def _awaited(self, step: int, queue: int, sources: frozenset[str], signalled: Clock) -> Clock:
        """The first synchronization scope, with all that earlier barriers chain to it."""
        waits, stages = self._waits[queue], {each for each in sources if not each.startswith(SIGNAL)} - {"TOP_OF_PIPE"}
        if not stages.isdisjoint([_ALL, "BOTTOM_OF_PIPE"]):
            stages |= {*_STAGES[_ALL], *waits}
        if COMPUTE in stages:
            stages.add(INDIRECT)
        awaited = dict(signalled)
        for stage in stages:
            _join(awaited, waits[stage])
            _join(awaited, waits[_ALL])
        return awaited | {(queue, stage): step for stage in stages & {COMPUTE, TRANSFER, INDIRECT, LAYOUT}}

    def _cover_all_memory(self, step: int, dependency: Dependency) -> None:
        for writer, last in dependency.awaited.items():
            available = self._available[writer] = max(self.available(writer), dependency.flushed.get(writer, NEVER))
            for reader in dependency.readers if last != NEVER else ():
                self._visible[writer, reader] = max(self._visible.get((writer, reader), NEVER), min(last, available))
                self._exposures[writer, reader] = max(self.exposure(writer, reader)[0], last), step

    def finished(self, earlier: AccessKind) -> int:
        """The last step of this use that the host knows to be over."""
        return max(self._all_finished, self._finished.get(earlier[:2], NEVER))

    def executed(self, earlier: AccessKind, later: AccessKind) -> int:
        """The last step of one use that is over before another starts now."""
        return max(self.finished(earlier), self._waits[later.queue][later.stage].get(earlier[:2], NEVER))

    def available(self, writer: AccessKind) -> int:
        return self._available.get(writer, NEVER)

    def exposure(self, writer: AccessKind, reader: AccessKind) -> tuple[int, int]:
        """The last write that a barrier on all memory has made visible if it was available, and that barrier's step."""
        return self._exposures.get((writer, reader), (NEVER, NEVER))

    def ordered(self, earlier: AccessKind, later: AccessKind) -> int:
        """The last step of one use that is safe for another now, whatever its bytes."""
        if not earlier.writes or LAYOUT in (earlier.stage, later.stage):
            return self.executed(earlier, later)
        if later.writes:
            return max(self.finished(earlier), min(self.executed(earlier, later), self.available(earlier)))
        return max(self.finished(earlier), self._visible.get((earlier, later), NEVER))


def _join(clock: Clock, other: Clock) -> None:
    for key, step in other.items():
        if step > clock.get(key, NEVER):
            clock[key] = step


@lru_cache(maxsize=256)
def _named(stages: tuple[str, ...]) -> frozenset[str]:
    return frozenset(each for name in stages for each in _STAGES.get(name, {name}))


def _held_back(targets: frozenset[str]) -> frozenset[str]:
    """The second synchronization scope, which takes in the stages that come logically later."""
    if "TOP_OF_PIPE" in targets:
        return targets | _STAGES[_ALL]
    return targets | {COMPUTE} if INDIRECT in targets else targets
