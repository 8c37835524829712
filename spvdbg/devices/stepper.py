"""The worker's end of a session: takes a case through its steps on any back end, and reports what each changed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.steps import Copy, Fill, HostWrite, Launch, Step
from spvdbg.devices.addresses import Addresses
from spvdbg.devices.changes import Change, in_memory, joined, stretches
from spvdbg.devices.disputes import Dispute, disputes
from spvdbg.devices.outcome import DeviceInfo, Finding, Footprint, RunOptions, Status
from spvdbg.devices.sparse import Packed
from spvdbg.devices.worker import SessionGone
from spvdbg.errors import SpvdbgError
from spvdbg.precision.judgement import Judgement
from spvdbg.precision.stored import StoredErrors

BATCH_BYTES = 32 << 20
_BATCH_SECONDS = 2.0  # Only between batches can the parent show progress, or stop with what it knows.


class Report(NamedTuple):
    status: Status = "ok"
    message: str = ""
    findings: tuple[Finding, ...] = ()
    seconds: float | None = None
    device_lost: bool = False
    changes: Sequence[Change] | None = ()
    """None if the parent has them already: those of a host write, or the leader's."""
    written: Sequence[Change] = ()
    may_overflow: bool = False
    footprints: tuple[Footprint, ...] = ()
    judgement: Judgement | None = None


class Lead(NamedTuple):
    """What a follower is to do about one step."""

    run: bool
    changes: Sequence[Change]
    ended: bool
    """Whether the leader did."""


class Final(NamedTuple):
    changed: dict[str, Array]
    unwritten: dict[str, Array]
    errors: dict[str, list[Packed]]
    """The planes of each memory that has any."""
    not_carried: str


class Machine(ABC):
    """A case's memories on one device."""

    addresses: Addresses

    @abstractmethod
    def raw(self, span: Span) -> Array:
        """Bytes that are good until the next write or launch."""

    @abstractmethod
    def put(self, memory: str, offset: int, data: Array) -> None: ...

    def read(self, span: Span) -> Array:
        """With the case's own bytes in place of addresses."""
        data = self.raw(span)
        return self.addresses.hidden(data, span.memory, span.start) if self.addresses else data

    def write(self, write: HostWrite) -> None:
        """Its target is a memory."""
        data = write.data
        if write.addresses:
            data = self.addresses.filled_in(data, write.addresses, write.target, write.offset)
        self.put(write.target, write.offset, data)

    def push_constants(self, launch: Launch) -> bytes:
        if not launch.addresses:
            return launch.push_constants
        return self.addresses.filled_in(np.frombuffer(launch.push_constants, np.uint8), launch.addresses).tobytes()

    @abstractmethod
    def launch(self, index: int, launch: Launch) -> Report: ...

    @abstractmethod
    def changed(self) -> dict[str, Array]:
        """The memories that may differ from what they began with, however that came about."""

    def restore(self, write: HostWrite) -> None:
        """Writes bytes that `read` gave, here or on another device."""
        if self.addresses:  # those that it leaves as they are stay real
            span = Span(write.target, write.offset, write.offset + write.data.size)
            kept = np.where(write.data == self.read(span), self.raw(span), write.data)
            for each in write.addresses:
                kept[each.at : each.at + 8] = write.data[each.at : each.at + 8]
            write = HostWrite(write.target, kept, write.offset, write.addresses)
        self.write(write)

    def copy(self, source: Span, target: Span) -> None:
        self.put(target.memory, target.start, self.raw(source))

    def written(self, memory: str) -> Array | None:
        """The record of which bytes have been written, if one is kept. It may be changed."""
        return None

    def judge(self, index: int, launch: Launch, disputed: Sequence[Dispute]) -> Judgement | None:
        """What the leader left, if this device can tell. It may change the disputed bytes."""
        return None

    def errors(self, memory: str) -> StoredErrors | None:
        """If they are carried, and it has any."""
        return None

    def not_carried(self) -> str:
        """The opcodes whose errors had no rule."""
        return ""

    def free(self, memory: str) -> None:  # noqa: B027 (it may as well be kept)
        """No later step uses it."""

    def close(self) -> None:  # noqa: B027 (not all have something to free)
        pass


class Backend(Protocol):
    def describe(self) -> list[DeviceInfo]: ...

    def open(self, case: Case, options: RunOptions) -> Machine: ...


class Sessions:
    """Its methods are what a worker can be asked."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._open: dict[int, _Stepper] = {}

    def describe(self) -> list[DeviceInfo]:
        return self._backend.describe()

    def open(
        self, key: int, case: Case, options: RunOptions, changes: Sequence[HostWrite], written: Sequence[HostWrite]
    ) -> None:
        """The changes bring it to where an earlier worker had got."""
        machine = self._backend.open(case, options)
        self._open[key] = _Stepper(case, machine, options.kept)
        for each in changes:
            machine.restore(each)
        for each in written:
            if (record := machine.written(each.target)) is not None:
                record[each.offset :][: each.data.size] = each.data

    def run(self, key: int, steps: range) -> Iterator[Report]:
        """Without looking for changes."""
        return _batch(map(self._stepper(key).take_and_free, steps))

    def stream(self, key: int, steps: range) -> Iterator[Report]:
        return _briefly(_batch(map(self._stepper(key).observe, steps)))

    def leap(self, key: int, steps: range) -> Iterator[Report]:
        """Over the first few of some launches. The last report has the changes of them all."""
        return _batch(self._stepper(key).leap(steps))

    def follow(self, key: int, steps: range, leads: Sequence[Lead]) -> Iterator[Report]:
        return _briefly(_batch(map(self._stepper(key).observe, steps, leads)))

    def final(self, key: int) -> Final:
        return self._stepper(key).final()

    def close(self, keys: Sequence[int]) -> None:
        for key in self._open.keys() & keys:
            self._open.pop(key).machine.close()

    def _stepper(self, key: int) -> "_Stepper":
        if key not in self._open:
            raise SessionGone
        return self._open[key]


def _batch(reports: Iterator[Report]) -> Iterator[Report]:
    room = BATCH_BYTES
    for report in reports:
        yield report
        for _, _, data in (*(report.changes or ()), *report.written):
            room -= len(data)
        if room < 0 or report.status != "ok":
            return


def _briefly(reports: Iterator[Report]) -> Iterator[Report]:
    end = time.monotonic() + _BATCH_SECONDS
    for report in reports:
        yield report
        if time.monotonic() > end:
            return


class _SavedSpans(NamedTuple):
    contents: list[tuple[Span, Array]]
    records: list[tuple[Span, Array, Array]]
    """Each as it goes on, and as it was."""


class _Stepper:
    def __init__(self, case: Case, machine: Machine, kept: frozenset[str] | None) -> None:
        self._case, self.machine = case, machine
        self._kept = {case.span(name).memory for name in kept or case.memories}
        used = ((name, index) for index, step in enumerate(case.steps if kept else ()) for name in step.buffers)
        self._last_steps = {case.span(name).memory: index for name, index in used}
        self._launch_at = {step: index for index, step in enumerate(case.launch_steps)}

    def take_and_free(self, index: int) -> Report:
        report = self.take(index)
        for name in self._case.steps[index].buffers if self._last_steps else ():
            if (memory := self._case.span(name).memory) not in self._kept and self._last_steps[memory] == index:
                self.machine.free(memory)
        return report

    def take(self, index: int) -> Report:
        step, machine = self._case.steps[index], self.machine
        if isinstance(step, Launch):
            return machine.launch(self._launch_at[index], step)
        if isinstance(step, Copy):
            for piece in step.pieces:
                self._copy(piece)
            return Report()
        for target in self._targets(step):
            if isinstance(step, Fill):
                machine.write(HostWrite(target.memory, step.data, target.start))
            elif isinstance(step, HostWrite):
                machine.write(in_memory(self._case, step))
            if (record := self._record(target)) is not None:
                record[:] = 0xFF
        return Report()

    def _copy(self, piece: Copy) -> None:
        source = self._part(piece.source, piece.source_offset, piece.size)
        target = self._part(piece.target, piece.target_offset, piece.size)
        source_record = self._record(source)
        self.machine.copy(source, target)
        if (record := self._record(target)) is not None:
            record[:] = 0xFF if source_record is None else source_record

    def leap(self, steps: range) -> Iterator[Report]:
        targets = set[Span]()
        for last in steps:
            targets.update(self._targets(self._case.steps[last]))
            if sum(each.stop - each.start for each in targets) > BATCH_BYTES:
                break
        snapshot = self._snapshot(joined(list(targets)))
        yield from map(self.take, range(steps.start, last))
        yield self.observe(last, since=snapshot)

    def _snapshot(self, spans: list[Span], with_contents: bool = True) -> _SavedSpans:
        return _SavedSpans(
            [(span, self.machine.read(span).copy()) for span in spans if with_contents],
            [(span, record, record.copy()) for span in spans if (record := self._record(span)) is not None],
        )

    def observe(self, index: int, lead: Lead | None = None, since: _SavedSpans | None = None) -> Report:
        step = self._case.steps[index]
        before, records = since or self._snapshot(self._targets(step), not isinstance(step, HostWrite))
        if isinstance(step, HostWrite):
            report = self.take(index)._replace(changes=None)
        else:
            report = self.take(index) if lead is None or lead.run else Report()
            if report.status == "crash":
                return report
            changes = [each for span, old in before for each in _changes(span, old, self.machine.read(span))]
            ended = report.status == "ok" and (lead is None or lead.run)
            if lead and not ended:  # nothing is known of what it would have written
                for _, record, _ in records:
                    record[:] = 0xFF
            disputed = (
                disputes(before, changes, lead.changes, self.machine.read) if lead and changes != lead.changes else []
            )
            differs = any(each.differs for each in disputed)
            if differs:
                self._mark_written(disputed)
                if ended and lead and lead.ended and isinstance(step, Launch):
                    report = report._replace(judgement=self.machine.judge(self._launch_at[index], step, disputed))
                for each in disputed:
                    self.machine.restore(HostWrite(each.span.memory, each.led, each.span.start))
            report = report._replace(changes=() if not ended else None if lead and not differs else changes)
        if not records:
            return report
        return report._replace(written=[each for span, new, old in records for each in _changes(span, old, new)])

    def _mark_written(self, disputed: Sequence[Dispute]) -> None:
        """What only the leader wrote counts as written."""
        for each in disputed:
            if each.differs and (record := self._record(each.span)) is not None:
                _mark_words(record, (each.led != each.before) & (each.led != self.machine.read(each.span)))

    def final(self) -> Final:
        records = {name: self.machine.written(name) for name in self._kept}
        unwritten = {name: each == 0 for name, each in records.items() if each is not None and not each.all()}
        inexact = {name: found for name in self._kept if (found := self.machine.errors(name))}
        errors = {name: [Packed.of(plane) for plane in each.planes.values()] for name, each in inexact.items()}
        return Final(self.machine.changed(), unwritten, errors, self.machine.not_carried())

    def _part(self, buffer: str, offset: int, size: int) -> Span:
        memory, start, _ = self._case.span(buffer)
        return Span(memory, start + offset, start + offset + size)

    def _record(self, span: Span) -> Array | None:
        record = self.machine.written(span.memory)
        return None if record is None else record[span.start : span.stop]

    def _targets(self, step: Step) -> list[Span]:
        """The bytes that a step can write. No two spans overlap."""
        match step:
            case Launch():
                try:
                    names = step.writes
                except SpvdbgError:  # a misfit, which a follower passes over
                    names = step.buffers
                if "PhysicalStorageBufferAddresses" in step.shader.capabilities:
                    names = [*names, *self._case.held_addresses]
                return joined([self._case.span(name) for name in names])
            case Copy():
                return [self._part(step.target, step.target_offset, step.target_size)]
            case Fill():
                return [self._part(step.target, step.offset, step.size)]
            case HostWrite():
                return [self._part(step.target, step.offset, step.data.size)]
        return []


def _changes(span: Span, before: Array, after: Array) -> list[Change]:
    return [(span.memory, span.start + start, after[start:stop].tobytes()) for start, stop in stretches(before, after)]


def _mark_words(record: Array, differs: Array) -> None:
    """By whole words, since a store may leave some of its bytes as they were."""
    word = min(record.size & -record.size, 4) or 1
    record.view(f"u{word}")[differs.view(f"u{word}") != 0] = (1 << 8 * word) - 1
