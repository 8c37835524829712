"""Turns the steps of one process's journal into a case's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spvdbg import limits
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Enabled
from spvdbg.case.recording import HOST, CutShort, HostAccess, InvalidTransfer, Recorded
from spvdbg.case.steps import SIGNAL, Barrier, Copy, Fill, HostWrite, Step
from spvdbg.record.journal import Event, Journal, Told, text_of
from spvdbg.record.launches import Launches, Unfollowed, name_of
from spvdbg.record.memories import Memories

# By their bits. Others, which compute work has no use for, go by their numbers.
_STAGES = {0: "TOP_OF_PIPE", 1: "DRAW_INDIRECT", 3: "VERTEX_SHADER", 7: "FRAGMENT_SHADER", 11: "COMPUTE_SHADER"}
_STAGES |= {12: "TRANSFER", 13: "BOTTOM_OF_PIPE", 14: "HOST", 15: "ALL_GRAPHICS", 16: "ALL_COMMANDS"}
_STAGES |= {32: "COPY", 35: "CLEAR"}
_ACCESS = {0: "INDIRECT_COMMAND_READ", 3: "UNIFORM_READ", 5: "SHADER_READ", 6: "SHADER_WRITE", 11: "TRANSFER_READ"}
_ACCESS |= {12: "TRANSFER_WRITE", 13: "HOST_READ", 14: "HOST_WRITE", 15: "MEMORY_READ", 16: "MEMORY_WRITE"}
_ACCESS |= {32: "SHADER_SAMPLED_READ", 33: "SHADER_STORAGE_READ", 34: "SHADER_STORAGE_WRITE"}


class Converted(NamedTuple):
    step: Step
    command: str = ""
    queue: int = HOST
    recorded: Recorded | None = None
    enabled: Enabled | None = None
    """A launch's own."""


@dataclass
class Draft:
    """A recording, as each process's journal adds to it."""

    device: str
    """Launches on any other kind are left out."""
    buffers: dict[str, Buffer] = field(default_factory=dict)
    steps: list[Converted] = field(default_factory=list)
    gaps: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    host_accesses: list[HostAccess] = field(default_factory=list)
    invalid_transfers: list[InvalidTransfer] = field(default_factory=list)
    launches_made: int = 0
    launches_kept: int = 0
    queues: int = 0
    cut_short: CutShort = ""

    def add(self, converted: Converted) -> None:
        """Past a limit, the case could not be read again."""
        if len(self.steps) == limits.STEPS.most:
            self.cut_short = self.cut_short or "steps"
        if converted.recorded and self.launches_kept == limits.LAUNCHES.most:
            self.cut_short = self.cut_short or "launches"
        if not self.cut_short:
            self.steps.append(converted)
            self.launches_kept += converted.recorded is not None


class JournalConverter:
    def __init__(self, journal: Journal, draft: Draft) -> None:
        self._journal, self._draft = journal, draft
        uses = (use for each in journal.steps for use in each.event.uses if use.role != "covered")
        self._memories = Memories(uses, draft.buffers)
        self._launches = Launches(journal, self._memories, draft.device)
        self._queues = {0: HOST}
        chasers = (each.event for each in reversed(journal.steps) if each.event.loads_addresses)
        self._chasers = [each for each in chasers if any(use.address for use in each.uses)]
        """The launches yet to come that load addresses from memory. The next is last."""

    def add_steps(self) -> None:
        waits = defaultdict(list)
        for wait in (each.event for each in self._journal.steps if each.event.signalled_at):
            waits[wait.signalled_at].append(wait)
        for told in self._journal.steps:
            if self._draft.cut_short:
                return
            while self._chasers and self._chasers[-1].step < told.event.step:
                self._chasers.pop()
            self._add_between(told.event.step)
            for wait in waits.get(told.event.step, ()):
                signal = Barrier(_names(wait.source_stages, _STAGES), (), (f"{SIGNAL}{wait.step}",), ())
                self._draft.add(Converted(signal, f"the signal for {wait.command}", self._queue(wait.signalled_by)))
            self._add(told)
        self._add_between(len(self._journal.steps) + 1)
        self._draft.launches_made += self._journal.launches

    def add_uncompiled(self) -> None:
        """Each becomes a launch of no workgroups that never finished, so that a replay compiles it and runs nothing."""
        for event in self._journal.uncompiled:
            number = self._draft.launches_made
            self._draft.launches_made += 1
            try:
                launch, enabled = self._launches.for_compiling(event)
            except Unfollowed as gap:
                self._draft.gaps[str(gap)].append(number)
                continue
            command = "vkCreateShaderModule" if event.event == "shader" else "vkCreateComputePipelines"
            self._draft.add(Converted(launch, command, self._queue(event.id), Recorded(number), enabled))

    def _queue(self, id_: int) -> int:
        if id_ not in self._queues:
            self._queues[id_] = self._draft.queues
            self._draft.queues += 1
        return self._queues[id_]

    def _add_between(self, step: int) -> None:
        at = len(self._draft.steps)
        for each in self._journal.between.get(step, ()):
            if each.event == "misuse":
                sizes = each.start, each.size, each.buffer_size
                transfer = InvalidTransfer(at, each.command, each.problem, *sizes, text_of(each.name))
                self._draft.invalid_transfers.append(transfer)
                continue
            writes = each.event == "host-write"
            command = "a write to mapped memory" if writes else "vkInvalidateMappedMemoryRanges"
            for span, _ in self._memories.parts(each.memory, each.start, each.size):
                self._draft.host_accesses.append(HostAccess(at, *span, writes, command))

    def _add(self, told: Told) -> None:
        event, draft = told.event, self._draft
        for write in self._writes(told.writes):
            draft.add(Converted(self._with_addresses(write)))
        if event.event != "launch":
            draft.add(Converted(self._command(event), event.command, self._queue(event.queue)))
            return
        number = draft.launches_made + event.launch
        results = tuple(self._writes(told.results)) if told.is_finished else None
        try:
            launch, enabled = self._launches.as_made(event)
        except Unfollowed as gap:
            draft.gaps[str(gap)].append(number)
            for write in results or ():
                draft.add(Converted(write))
            return
        recorded = self._launches.recorded(event, launch, number, results)
        draft.add(Converted(launch, event.command, self._queue(event.queue), recorded, enabled))

    def _writes(self, events: list[Event]) -> Iterator[HostWrite]:
        for each in events:
            for (memory, start, stop), skipped in self._memories.parts(each.memory, each.start, each.size):
                yield HostWrite(memory, self._journal.bytes_of(each)[skipped:][: stop - start], start)

    def _command(self, event: Event) -> Step:
        if event.event == "barrier":
            return self._barrier(event)
        memory, start, stop = self._memories.span(event.uses[-1])
        if event.event == "fill":
            return Fill(memory, stop - start, event.word, start)
        if event.event == "update":
            return self._with_addresses(HostWrite(memory, np.frombuffer(bytes.fromhex(event.hex), np.uint8), start))
        source = self._memories.span(event.uses[0])
        return Copy(source.memory, memory, stop - start, source.start, start)

    def _barrier(self, event: Event) -> Barrier:
        parts = (
            (span, name_of(use, "covered"))
            for use in event.uses
            for span, _ in self._memories.parts(use.memory, use.start, use.size)
        )
        covered = tuple(self._memories.range(span, "uint8", label) for span, label in parts)
        covers_any = bool(covered) or not event.uses
        return Barrier(
            (f"{SIGNAL}{event.step}",) if event.signalled_at else _names(event.source_stages, _STAGES),
            _names(event.source_access, _ACCESS) if covers_any else (),
            _names(event.target_stages, _STAGES),
            _names(event.target_access, _ACCESS) if covers_any else (),
            covered,
        )

    def _with_addresses(self, write: HostWrite) -> HostWrite:
        """They are those of the buffers that the next launch to load an address can reach."""
        if not self._chasers:
            return write
        found = self._launches.addresses(write.data, -write.offset % 8, 8, self._chasers[-1])
        return HostWrite(write.target, write.data, write.offset, found)


def _names(mask: int, known: dict[int, str]) -> tuple[str, ...]:
    return tuple(known.get(bit, f"BIT_{bit}") for bit in range(mask.bit_length()) if mask >> bit & 1)
