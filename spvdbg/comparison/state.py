"""A case's memories part of the way through a run, kept up to date from what each step changed."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.buffers import Address, Buffer, any_or_none, linked, only
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.devices.changes import Start


class State:
    """A memory is copied when part of it is first changed. So uploaded weights stay in their files."""

    def __init__(self, case: Case) -> None:
        self.case, self._start = case, Start(case)
        self._changed: dict[str, Array] = {}
        self._unwritten: dict[str, Array] = {}
        self._addresses: dict[str, tuple[Address, ...]] = {}

    def advance(self, step: int, changes: Sequence[HostWrite], written: Sequence[HostWrite] | None) -> None:
        """`written` is the change to the reference executor's record. With none, all that is changed counts."""
        for change in changes:
            memory, part = change.target, slice(change.offset, change.offset + change.data.size)
            self._write(change)
            if written is None and (mask := self._mask(memory)) is not None:
                mask[part] = False
            if not isinstance(self.case.steps[step], Launch):
                held = self.addresses(memory)
                self._addresses[memory] = (
                    *(each for each in held if not part.start <= each.at < part.stop),
                    *(each._replace(at=each.at + part.start) for each in change.addresses),
                )
        for record in written or ():
            if (mask := self._mask(record.target)) is not None:
                mask[record.offset :][: record.data.size] = record.data == 0

    def _write(self, change: HostWrite) -> None:
        memory, data = change.target, change.data
        if data.size == self.case.buffers[memory].nbytes and not data.flags.writeable:
            self._changed[memory] = data
            return
        if memory not in self._changed or not self._changed[memory].flags.writeable:
            self._changed[memory] = np.array(self._bytes(memory))
        self._changed[memory][change.offset : change.offset + data.size] = data

    def addresses(self, memory: str) -> tuple[Address, ...]:
        return self._addresses.get(memory, self.case.buffers[memory].addresses)

    def _mask(self, memory: str) -> Array | None:
        if memory not in self._unwritten and (record := self._start.written(memory)) is not None:
            self._unwritten[memory] = record == 0
        return self._unwritten.get(memory)

    def _bytes(self, memory: str) -> Array:
        return self._changed[memory] if memory in self._changed else self._start.contents(memory)

    def view(self, name: str) -> Array:
        """A buffer's contents, until the next step. They must not be changed."""
        buffer = self.case.buffers[name]
        return buffer.within(self._bytes(buffer.memory or name))

    def after(self, names: Iterable[str], changes: Sequence[HostWrite]) -> dict[str, Array]:
        """Copies of these buffers as they would be with more changes."""
        copies = {name: self.view(name).copy() for name in names}
        for name, copy in copies.items():
            memory, start, stop = self.case.span(name)
            for change in (each for each in changes if each.target == memory):
                low, high = max(start, change.offset), min(stop, change.offset + change.data.size)
                if low < high:
                    raw(copy)[low - start : high - start] = change.data[low - change.offset : high - change.offset]
        return copies

    def unwritten(self, names: Iterable[str]) -> dict[str, Array]:
        """A bool for each byte, for those memories of these buffers that have unwritten bytes."""
        masks = {memory: self._mask(memory) for memory in {self.case.span(name).memory for name in names}}
        return {memory: mask for memory, mask in masks.items() if mask is not None and mask.any()}

    def buffers(self, names: Iterable[str]) -> dict[str, Buffer]:
        """These buffers as the start of another case. Later steps don't alter them."""
        names = list(names)
        has_addresses = any(self._addresses.values()) or any(self._memory(name).addresses for name in names)
        wanted = self.case.memories if has_addresses else {self.case.span(name).memory for name in names}
        now = {name: self._now(name) for name in wanted if name in self._changed or name in self._unwritten}
        live = [each.data for each in now.values() if each.data is not None and _may_change(each.data, each.unwritten)]

        def detached(buffer: Buffer) -> Buffer:
            if buffer.memory or buffer.data is None or not any(np.may_share_memory(buffer.data, each) for each in live):
                return buffer
            mask = any_or_none(buffer.unwritten)
            if mask is not None and mask.all():
                return replace(buffer, data=None, unwritten=None)
            return replace(buffer, data=buffer.data.copy(), unwritten=None if mask is None else mask.copy())

        kept = only(ChainMap(now, self.case.buffers), names)  # type: ignore[arg-type]
        return linked({name: detached(each) for name, each in kept.items()})

    def _memory(self, name: str) -> Buffer:
        return self.case.buffers[self.case.span(name).memory]

    def _now(self, memory: str) -> Buffer:
        buffer = self.case.buffers[memory]
        return replace(
            buffer,
            data=buffer.within(self._bytes(memory)),
            fill=None,
            unwritten=self._mask(memory),
            addresses=self.addresses(memory),
        )

    def alone(self, launch: Launch) -> Case:
        """A launch as a case of its own, which starts from here."""
        return replace(
            self.case.with_buffers(self.buffers(launch.buffers)), launches=(launch,), expected={}, commands={}
        )


def _may_change(data: Array, unwritten: Array | None) -> bool:
    return data.flags.writeable or unwritten is not None
