"""One attempt at a launch: its shadow memory, and the threads that run its workgroups."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.devices.alarm import Alarm
from spvdbg.devices.outcome import Footprint
from spvdbg.devices.reference.arena import RECORD_FIELDS, Arena, Stop
from spvdbg.devices.reference.buffers import Bytes
from spvdbg.devices.reference.checking.footprints import footprints_in
from spvdbg.devices.reference.codegen.runtime import NOTE
from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.kernel import Kernel
from spvdbg.devices.sparse import sparse_zeros
from spvdbg.spirv.reflect import Triple

NO_LIMIT = 1 << 62
_BATCHES_PER_THREAD = 16
_ALARM = Alarm()
_CALL = np.frompyfunc(lambda run: run(), 1, 1)


class Dispatch:
    def __init__(
        self, kernel: Kernel, groups: Triple, buffers: Mapping[int, Bytes], fields: Mapping[str, int], threads: int = 1
    ) -> None:
        self.kernel, self.groups = kernel, groups
        self._run = kernel.run
        self.workgroups = math.prod(groups)
        self.ordinal_shift = 63 - self.workgroups.bit_length()
        if self.ordinal_shift < kernel.stamp.clock_shift:
            raise Unsupported("the launch has too many invocations for the race check to tell apart")
        self._buffers = buffers
        self._shadows: dict[str, Array] = {}
        self._arenas = [_new_arena(kernel.arena) for _ in range(threads)]
        self.stop, self.timed_out, self.seconds = Stop.DONE, False, 0.0
        self.overflowed = False
        self.started = 0
        """How many workgroups have been handed to the threads."""
        numbers = {f"groups_{axis}": count for axis, count in zip("xyz", groups, strict=True)}
        numbers |= {"last_ordinal": self.workgroups - 1, "ordinal_shift": self.ordinal_shift}
        numbers["buffer_bytes"] = sum(each.data.size for each in buffers.values())
        numbers |= fields
        for slot in kernel.buffers:
            numbers |= self._bind(slot, buffers[slot])
        offsets = kernel.arena.fields
        used = {offsets[name] // 8: number for name, number in numbers.items() if name in offsets}
        for thread, arena in enumerate(self._arenas, 1):
            arena.put(list(used), list(used.values()))
            arena[kernel.arena.field("thread") // 8] = thread

    def _bind(self, slot: int, buffer: Bytes) -> dict[str, int]:
        cells = -(-buffer.data.size // self.kernel.buffers[slot].granule)
        numbers = {f"data{slot}": buffer.data.ctypes.data, f"plane{slot}": 8 * cells}
        if buffer.written is not None:
            numbers[f"written{slot}"] = buffer.written.ctypes.data
        if buffer.errors:
            numbers |= {f"{name}{slot}": each.ctypes.data for name, each in buffer.errors.planes.items()}
        for field, cell_bytes in self.kernel.shadows(slot).items():
            size = cells * cell_bytes
            self._shadows[field] = np.zeros(size, np.uint8) if self.kernel.plan.optimised else sparse_zeros(size)
            numbers[field] = self._shadows[field].ctypes.data
        return numbers

    def _set(self, field: str, number: int) -> None:
        if (offset := self.kernel.arena.fields.get(field)) is not None:
            for arena in self._arenas:
                arena[offset // 8] = number

    def _stop_of(self, arena: Array) -> Stop:
        return Stop(arena.item(self.kernel.arena.fields["stop"] // 8))

    def run(self, past: int, work_limit: int, seconds: float) -> None:
        """Goes on up to an ordinal. Each thread takes its batches in rising order, which the stamps rely on."""
        if past <= self.started:
            return
        size = -((self.started - past) // (len(self._arenas) * _BATCHES_PER_THREAD if len(self._arenas) > 1 else 1))
        starts, self.started = iter(range(self.started, past, size)), past
        self._set("limit", work_limit)
        helpers = [
            threading.Thread(target=self._work, args=(each, starts, size, past), daemon=True)
            for each in self._arenas[1:]
        ]
        began = time.monotonic()
        _ALARM.set(seconds, lambda: self._set("limit", -1))
        try:
            for thread in helpers:
                thread.start()
            self._work(self._arenas[0], starts, size, past)
            for thread in helpers:
                thread.join()
        finally:
            self.timed_out |= _ALARM.clear()
        self.seconds += time.monotonic() - began
        stops = set(map(self._stop_of, self._arenas))
        self.stop = Stop.GAVE_UP if Stop.GAVE_UP in stops else max(stops)

    def _work(self, arena: Array, starts: Iterator[int], size: int, past: int) -> None:
        for start in starts:
            if _overflows(partial(self._run, arena.ctypes.data, start, min(start + size, past))):
                self.overflowed = True
            if self._stop_of(arena) != Stop.DONE:
                self._set("limit", -1)
                return

    @property
    def work(self) -> int:
        """About how many operations have been done, each on a whole vector."""
        return sum(int(arena[self.kernel.arena.fields["work"] // 8]) for arena in self._arenas)

    def shadow(self, field: str) -> Array:
        return self._shadows[field]

    def racing_regions(self) -> frozenset[str]:
        """Their kinds."""
        sites = (self.kernel.sites[each["key"] >> 32] for each in self.records() if not each["key"] & NOTE)
        return frozenset(site.access.region.kind for site in sites if site.kind == "access" and site.access)

    def settle_written(self) -> None:
        """Brings the buffers' records of what is written up to date."""
        for slot, region in self.kernel.buffers.items():
            if self.kernel.plan.screened and not region.read and f"owners{slot}" in self._shadows:
                self._buffers[slot].mark_written(self._shadows[f"owners{slot}"].view(np.uint32), region.granule)

    def footprints(self, covers: Mapping[int, Span]) -> Iterator[Footprint]:
        for slot in covers.keys() & self.kernel.buffers.keys():
            yield from footprints_in(self._shadows, slot, self.kernel.buffers[slot].granule, covers[slot])

    def records(self) -> list[dict[str, int]]:
        """One for each key, as if a single thread had made them, in the order of their first times."""
        found = []
        for arena in self._arenas:
            table = arena[self.kernel.records.offset // 8 :][: self.kernel.record_count * len(RECORD_FIELDS)]
            table = table.reshape(-1, len(RECORD_FIELDS))
            if np.count_nonzero(keys := table[:, 0]):
                found += [dict(zip(RECORD_FIELDS, row, strict=True)) for row in table[keys != 0].tolist()]
        merged: dict[int, dict[str, int]] = {}
        for record in sorted(found, key=lambda each: (each["ordinal"], each["order"])):
            if (first := merged.setdefault(record["key"], record)) is not record:
                first["count"] += record["count"]
        return list(merged.values())


def _overflows(run: Callable[[], None]) -> bool:
    """The processor keeps a flag for that at no cost, and a ufunc is the portable way to read it."""
    raised: list[str] = []
    with np.errstate(all="ignore", over="call", call=lambda kind, _: raised.append(kind)):
        _CALL(run)
    return bool(raised)


def _new_arena(layout: Arena) -> Array:
    words = np.zeros(layout.size // 8 + 8, np.int64)
    words = words[-words.ctypes.data % 64 // 8 :]
    places, values = layout.starting_words
    words[places] = values
    return words
