"""Walks back through recorded events, from a store to all that went into its value."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.rewrite.instrument.texels import NO_TEXEL
from spvdbg.spirv.analysis.images import SIZE_QUERIES, images_used
from spvdbg.spirv.analysis.pointers import PointerPath, accessed, only_writes, written_value
from spvdbg.trace.dataflow import Dataflow
from spvdbg.trace.element import Element
from spvdbg.trace.page import Moment, TracePage
from spvdbg.trace.recorder import EPOCH, LOW
from spvdbg.trace.result import InputElements, Step
from spvdbg.trace.sites import TraceSite

_STEPS_SHOWN = 12
_MOST_STEPS = 200_000


class TracedEvent(NamedTuple):
    page: TracePage
    at: Moment


class Walk:
    """Breadth first. `crowd` has what the whole workgroup wrote to shared memory, and may be the store's own page."""

    def __init__(self, flow: Dataflow, store: TracedEvent, crowd: TracePage) -> None:
        self._flow, self._module, self._crowd = flow, flow.module, crowd
        self._read: dict[str, set[int]] = defaultdict(set)
        self._writes: dict[tuple[TracePage, int], _Writes] = {}
        self.is_cut = False
        self.sampled: dict[str, None] = {}
        """The images of which it reads texels that the trace doesn't name."""
        self.events = {store: None}
        waiting = deque([store])
        while waiting and len(self.events) < _MOST_STEPS:
            for earlier in self._inputs(*waiting.popleft()):
                if earlier not in self.events:
                    self.events[earlier] = None
                    waiting.append(earlier)
        self.is_cut |= bool(waiting)

    def steps(self) -> tuple[Step, ...]:
        return tuple(page.step(at) for page, at in self._listable[:_STEPS_SHOWN])

    @property
    def unlisted(self) -> int:
        """How many there are beyond `steps`."""
        return len(self._listable[_STEPS_SHOWN:])

    @cached_property
    def _listable(self) -> list[TracedEvent]:
        store, *others = self.events
        return [store, *(each for each in others if each.page.site(each.at).kind == "value")]

    def sources(self) -> tuple[InputElements, ...]:
        case = self._crowd.case
        return tuple(
            InputElements(name, len(read), Element(name, min(read)).name(case), Element(name, max(read)).name(case))
            for name, read in sorted(self._read.items())
        )

    def _inputs(self, page: TracePage, at: Moment) -> Iterator[TracedEvent]:
        position = page.site(at).position
        instruction = self._module.instructions[position]
        if pointer := accessed(self._module, instruction):
            yield from self._computing([written_value(instruction)], page, at)
            if not only_writes(instruction):
                yield from self._in_memory(position, pointer, page, at)
        elif ways := self._flow.ways_in(position):
            visits = {visit: value for way, value in ways.items() if (visit := page.last(TraceSite(way, "visit"), at))}
            self.is_cut |= not visits
            for visit in sorted(visits)[-1:]:
                yield from self._computing([visits[visit]], page, visit)
        else:
            if instruction.opcode not in SIZE_QUERIES:
                images = images_used(self._module).get(instruction, ())
                self.sampled |= dict.fromkeys(filter(None, map(page.buffer_of, images)))
            yield from self._computing(self._used(position, page, at), page, at)

    def _used(self, position: int, page: TracePage, at: Moment) -> tuple[int, ...]:
        """A selection's condition counts, since it may be all that the inputs decide. What it passes over doesn't."""
        instruction = self._module.instructions[position]
        condition = page.value_of(instruction.id_at(0), at) if instruction.opcode == "OpSelect" else None
        if condition is None or condition.any() != condition.all():
            return instruction.ids
        return instruction.id_at(1 if condition.all() else 2), instruction.id_at(0)

    def _computing(self, ids: Iterable[int | None], page: TracePage, at: Moment) -> Iterator[TracedEvent]:
        for position in self._flow.computed(ids):
            sites = [
                each for each in (TraceSite(position, "value"), TraceSite(position, "address")) if each in page.tag_of
            ]
            if sites and (found := page.last(sites[0], at)):
                yield TracedEvent(page, found)
            elif sites or self._flow.ways_in(position):
                self.is_cut = True
            else:  # a struct or an array, which isn't recorded
                yield from self._computing(self._module.instructions[position].ids, page, at)

    def _in_memory(self, position: int, pointer: PointerPath, page: TracePage, at: Moment) -> Iterator[TracedEvent]:
        """The write that a load sees. If there is none, the load is of an input."""
        if (reached := page.last(TraceSite(position, "address"), at)) is None:
            self.is_cut = True
            return
        start = int(page.events[reached.invocation, reached.turn, LOW])
        span = range(start, start + page.bytes_accessed(position))
        seen = [self._writes_on(page, pointer).own_before(span, reached)]
        if pointer.is_shared:
            seen.append(self._writes_on(self._crowd, pointer).before_epoch(span, at.epoch))
        write = max(filter(None, seen), key=lambda each: each.at.epoch, default=None)
        if write and (
            not pointer.is_shared or write.at.epoch == at.epoch or self._crowd.covers(write.at.epoch, at.epoch)
        ):
            yield write
        elif self._flow.writes_to(pointer.root) and (page.starts.any() or not self._crowd.is_whole):
            self.is_cut = True
        elif (name := page.buffer_of(pointer.root)) and not (pointer.texel and start == NO_TEXEL):
            width = page.case.buffers[name].numpy_dtype.itemsize
            self._read[name].update(range(span.start // width, -(-span.stop // width)))

    def _writes_on(self, page: TracePage, pointer: PointerPath) -> "_Writes":
        if (key := (page, self._flow.memory(pointer.root))) not in self._writes:
            self._writes[key] = _Writes(page, self._flow.writes_to(pointer.root))
        return self._writes[key]


class _Writes:
    """All the recorded writes to one variable, sorted by where they start."""

    def __init__(self, page: TracePage, positions: list[int]) -> None:
        sizes = np.zeros(len(page.sites) + 1, np.int64)
        for position in positions:
            sizes[page.tag_of[TraceSite(position, "address")]] = page.bytes_accessed(position)
        invocations, turns = np.nonzero((sizes > 0)[page.tags])
        starts = page.events[invocations, turns, LOW].astype(np.int64)
        columns = starts, starts + sizes[page.tags[invocations, turns]], page.events[invocations, turns, EPOCH]
        self._table = np.stack([*columns, turns, invocations])[:, np.argsort(starts, kind="stable")]
        self._table = np.ascontiguousarray(self._table)
        self._page, self._widest = page, int(sizes.max())

    def own_before(self, span: range, at: Moment) -> TracedEvent | None:
        moments = self._over(span)
        return self._latest(moments[:, (moments[2] == at.invocation) & (moments[1] < at.turn)])

    def before_epoch(self, span: range, epoch: int) -> TracedEvent | None:
        moments = self._over(span)
        return self._latest(moments[:, moments[0] < epoch])

    def _over(self, span: range) -> Array:
        first, last = self._table[0].searchsorted([span.start - self._widest + 1, span.stop])
        near = self._table[:, first:last]
        return near[2:, near[1] > span.start]

    def _latest(self, moments: Array) -> TracedEvent | None:
        if not moments.size:
            return None
        return TracedEvent(self._page, Moment(*moments[:, np.argmax(moments[0] << 32 | moments[1])].tolist()))
