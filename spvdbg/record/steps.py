"""Turns the steps of one process's journal into a case's."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Address, Buffer
from spvdbg.case.recording import Recorded
from spvdbg.case.steps import SIGNAL, Barrier, Copy, Fill, HostWrite, Launch, Step, View, bindings_of
from spvdbg.case.values import constant_sizes
from spvdbg.errors import SpvdbgError
from spvdbg.record.dtypes import addressed_dtype, binding_dtypes
from spvdbg.record.journal import Event, Journal, Told, Use, text_of
from spvdbg.record.memories import Memories
from spvdbg.spirv.analysis.pointers import variable_name
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import read_module
from spvdbg.spirv.reflect import reflect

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
    recorded: Recorded | None = None


class Converter:
    def __init__(self, journal: Journal, device: str, buffers: dict[str, Buffer], earlier_launches: int) -> None:
        """Launches on any other `device` are left out."""
        self._journal, self._device, self._earlier = journal, device, earlier_launches
        uses = (use for each in journal.steps for use in each.event.uses if use.role != "covered")
        self._memories = Memories(uses, buffers)
        self._shaders: dict[int, Module | str] = {}
        self._chasers = [each.event for each in journal.steps if each.event.loads_addresses][::-1]
        self._chasers = [each for each in self._chasers if any(use.address for use in each.uses)]
        self._waits: dict[int, list[Event]] = defaultdict(list)
        """By the step before which each was signalled."""
        for wait in (each.event for each in journal.steps if each.event.signalled_at):
            self._waits[wait.signalled_at].append(wait)
        self.gaps: dict[str, list[int]] = {}

    def __iter__(self) -> Iterator[Converted]:
        for told in self._journal.steps:
            while self._chasers and self._chasers[-1].step < told.event.step:
                self._chasers.pop()
            for wait in self._waits.get(told.event.step, ()):
                signal = Barrier(_names(wait.source_stages, _STAGES), (), (f"{SIGNAL}{wait.step}",), ())
                yield Converted(signal, f"the signal for {wait.command}")
            yield from (Converted(self._with_addresses(each)) for each in self._writes(told.writes))
            if told.event.event != "launch":
                yield Converted(self._command(told.event), told.event.command)
            elif gap := self._gap(told.event):
                self.gaps.setdefault(gap, []).append(self._earlier + told.event.launch)
                yield from map(Converted, self._writes(told.results))
            else:
                yield self._launch(told)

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
            (span, text_of(use.name) or "covered")
            for use in event.uses
            for span, _ in self._memories.parts(use.memory, use.start, use.size)
        )
        covered = tuple(self._memories.range(span, "uint8", label) for span, label in parts)
        matters = bool(covered) or not event.uses
        return Barrier(
            (f"{SIGNAL}{event.step}",) if event.signalled_at else _names(event.source_stages, _STAGES),
            _names(event.source_access * matters, _ACCESS),
            _names(event.target_stages, _STAGES),
            _names(event.target_access * matters, _ACCESS),
            covered,
        )

    def _gap(self, event: Event) -> str:
        if event.gap:
            return event.gap
        if text_of(self._journal.objects[self._journal.objects[event.pipeline].device].name) != self._device:
            return "work on a second kind of device"
        return shader if isinstance(shader := self._shader(event), str) else ""

    def _shader(self, launch: Event) -> Module | str:
        """Or why there is none."""
        stored = self._journal.objects[self._journal.objects[launch.pipeline].shader]
        if stored.id not in self._shaders:
            try:
                self._shaders[stored.id] = read_module(self._journal.bytes_of(stored).tobytes(), "it")
            except SpvdbgError as error:
                self._shaders[stored.id] = f"a shader that can't be read: {error}"
        return self._shaders[stored.id]

    def _launch(self, told: Told) -> Converted:
        event, pipeline = told.event, self._journal.objects[told.event.pipeline]
        shader, entry, pushed = self._shader(event), text_of(pipeline.entry), bytes.fromhex(event.hex)
        assert isinstance(shader, Module)
        views = list(self._views(event, shader, entry))
        origin = ("name", text_of(pipeline.name)), ("label", text_of(event.label))
        given, sizes = {each.id: bytes.fromhex(each.hex) for each in pipeline.constants}, constant_sizes(shader)
        missized = tuple((key, len(each)) for key, each in given.items() if len(each) != sizes.get(key, len(each)))
        given |= {key: given[key].ljust(sizes[key], b"\0")[: sizes[key]] for key, _ in missized}
        launch = Launch(
            shader,
            entry,
            event.groups,
            bindings_of(views),
            pushed,
            self._addresses(np.frombuffer(pushed, np.uint8), 0, 4, event),
            tuple(given.items()),
            pipeline.subgroup_size or None,
            bool(pipeline.full_subgroups),
            origin=tuple(each for each in origin if each[1]),
        )
        indirect = next((self._range(each, "uint32", "groups") for each in event.uses if each.role == "indirect"), None)
        results = tuple(self._writes(told.results)) if told.is_finished else None
        places = {each[1:3] for each in views}
        overlong = tuple(
            (*each.place[:2], each.excess) for each in event.uses if each.excess and each.place[1::-1] in places
        )
        recorded = Recorded(self._earlier + event.launch, results, indirect, overlong, missized)
        return Converted(launch, event.command, recorded)

    def _views(self, event: Event, shader: Module, entry: str) -> Iterator[View]:
        """A set that is reused keeps bindings that this entry point has no use for."""
        bound = [each for each in event.uses if each.role == "bound"]
        dtypes, labels = {each.place[:2]: "uint32" for each in bound}, {}
        with suppress(SpvdbgError):  # lint says what is wrong with it
            dtypes = binding_dtypes(shader, entry)
            labels = {(each.set or 0, each.binding): each.variable for each in reflect(shader, entry).bindings}
        for each in (each for each in bound if each.place[:2] in dtypes):
            set_, binding, element = each.place
            label = variable_name(shader, labels[set_, binding]) if labels else "%"
            label = f"binding{binding}" if label.startswith("%") or not label else label
            yield View(self._range(each, dtypes[set_, binding], label), binding, set_, element)

    def _range(self, use: Use, dtype: str, label: str) -> str:
        return self._memories.range(self._memories.span(use), dtype, text_of(use.name) or label)

    def _with_addresses(self, write: HostWrite) -> HostWrite:
        """They are those of the buffers that the next launch to load an address can reach."""
        found = self._addresses(write.data, -write.offset % 8, 8, self._chasers[-1]) if self._chasers else ()
        return HostWrite(write.target, write.data, write.offset, found)

    def _addresses(self, data: Array, first: int, stride: int, launch: Event) -> tuple[Address, ...]:
        reachable = sorted((each for each in launch.uses if each.address), key=lambda each: -each.size)
        if not reachable or data.size < first + 8 or isinstance(shader := self._shader(launch), str):
            return ()
        words = np.ndarray(((data.size - first - 8) // stride + 1,), "<u8", data, first, (stride,))
        low, high = min(each.address for each in reachable), max(each.address + each.size for each in reachable)
        found: list[Address] = []
        for index in np.flatnonzero((words >= low) & (words <= high)).tolist():
            word, at = int(words[index]), first + index * stride
            within = [each for each in reachable if 0 <= word - each.address <= each.size]
            if within and not (found and at < found[-1].at + 8):
                use = min(
                    within, key=lambda each: word == each.address + each.size
                )  # the end of one may start the next
                found.append(Address(at, self._range(use, addressed_dtype(shader), "addressed"), word - use.address))
        return tuple(found)


def _names(mask: int, known: dict[int, str]) -> tuple[str, ...]:
    return tuple(known.get(bit, f"BIT_{bit}") for bit in range(mask.bit_length()) if mask >> bit & 1)
