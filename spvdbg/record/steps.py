"""Turns the steps of one process's journal into a case's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spvdbg import limits
from spvdbg.case.buffers import Buffer
from spvdbg.case.images.transfers import Pitches, copy_of_texels
from spvdbg.case.model import Enabled
from spvdbg.case.recording import HOST, CutShort, HostAccess, InvalidTransfer, Recorded
from spvdbg.case.steps import SIGNAL, Barrier, Copy, Fill, HostWrite, Step, Transition
from spvdbg.record.images import JournalImages
from spvdbg.record.journal import Event, Journal, Told, Unfollowed, Use, text_of
from spvdbg.record.launches import Launches, name_of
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
    fresh_images: list[int] = field(default_factory=list)
    # The names of images for which some check is left out.
    without_layouts: list[str] = field(default_factory=list)
    aliased_images: list[str] = field(default_factory=list)
    linear_images: list[str] = field(default_factory=list)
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
        self._images = JournalImages(journal)
        self._memories = Memories(map(self._images.whole, uses) if journal.images else uses, draft.buffers)
        self._launches = Launches(journal, self._memories, self._images, draft.device)
        self._met_images: set[int] = set()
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
        for use in event.uses if self._journal.images else ():
            self._meet_image(use, event)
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

    def _meet_image(self, use: Use, event: Event) -> None:
        """Before its first step, it gets its first layout from a barrier that orders nothing."""
        if use not in self._images or use.memory in self._met_images or not self._is_kept(use):
            return
        self._met_images.add(use.memory)
        draft, name = self._draft, self._launches.image_name(use)
        if not self._images.layout(use, use.layout):
            draft.without_layouts.append(name)
        if self._images.is_aliased(use):
            draft.aliased_images.append(name)
        if self._images.is_linear(use):
            draft.linear_images.append(name)
        if layout := self._images.first_layout(use):
            made = Barrier((), (), (), (), (name,), (Transition(name, "", layout),))
            draft.add(Converted(made, "vkCreateImage", self._queue(event.queue)))
            if self._images.is_fresh(use) and not draft.cut_short:
                draft.fresh_images.append(len(draft.steps) - 1)

    def _is_kept(self, use: Use) -> bool:
        """Whether a step other than a barrier reaches any of it."""
        return any(self._memories.parts(use.memory, use.start, use.size))

    def _writes(self, events: list[Event]) -> Iterator[HostWrite]:
        for each in events:
            for (memory, start, stop), skipped in self._memories.parts(each.memory, each.start, each.size):
                yield HostWrite(memory, self._journal.bytes_of(each)[skipped:][: stop - start], start)

    def _command(self, event: Event) -> Step:
        if event.event == "barrier":
            return self._barrier(event)
        if event.rows:
            return copy_of_texels(
                self._pitches(event.uses[0]), self._pitches(event.uses[1]), (event.size, event.rows, event.planes), 1
            )
        if event.event == "clear":
            use = event.uses[0]
            layout = self._images.layout(use, use.layout)
            return Fill(
                self._launches.image_name(use), use.size, 0, use.start, bytes.fromhex(event.hex or "00"), layout
            )
        memory, start, stop = self._memories.span(event.uses[-1])
        if event.event == "fill":
            return Fill(memory, stop - start, event.word, start)
        if event.event == "update":
            return self._with_addresses(HostWrite(memory, np.frombuffer(bytes.fromhex(event.hex), np.uint8), start))
        source = self._memories.span(event.uses[0])
        return Copy(source.memory, memory, stop - start, source.start, start)

    def _pitches(self, use: Use) -> Pitches:
        if use in self._images:
            name, start = self._launches.image_name(use), use.start
        else:
            name, start, _ = self._memories.span(use)
        return Pitches(name, start + use.first, use.row, use.plane, self._images.layout(use, use.layout))

    def _covered(self, use: Use) -> Iterator[str]:
        for span, _ in self._memories.parts(use.memory, use.start, use.size):
            if use not in self._images:
                yield self._memories.range(span, "uint8", name_of(use, "covered"))
            elif use.size == self._images.whole(use).size:
                yield self._launches.image_name(use)
            else:
                yield self._memories.range(span, "uint8", f"{self._launches.image_name(use)}.part")

    def _transitions(self, event: Event) -> Iterator[Transition]:
        for use in event.uses if event.changes_layout else ():
            if new := self._images.layout(use, use.layout):
                yield from (Transition(name, self._images.old_layout(use, event), new) for name in self._covered(use))

    def _barrier(self, event: Event) -> Barrier:
        covered = tuple(name for use in event.uses for name in self._covered(use))
        covers_any = bool(covered) or not event.uses
        return Barrier(
            (f"{SIGNAL}{event.step}",) if event.signalled_at else _names(event.source_stages, _STAGES),
            _names(event.source_access, _ACCESS) if covers_any else (),
            _names(event.target_stages, _STAGES),
            _names(event.target_access, _ACCESS) if covers_any else (),
            covered,
            tuple(self._transitions(event)),
        )

    def _with_addresses(self, write: HostWrite) -> HostWrite:
        """They are those of the buffers that the next launch to load an address can reach."""
        if not self._chasers:
            return write
        found = self._launches.addresses(write.data, -write.offset % 8, 8, self._chasers[-1])
        return HostWrite(write.target, write.data, write.offset, found)


def _names(mask: int, known: dict[int, str]) -> tuple[str, ...]:
    return tuple(known.get(bit, f"BIT_{bit}") for bit in range(mask.bit_length()) if mask >> bit & 1)
