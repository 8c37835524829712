"""Screens the reads of an inner loop for races by the span of addresses that they cover.

A double-buffered kernel reads one half of a tile while it writes the other. Marking every element that it reads would
take many times as long as the kernel.
"""

from collections.abc import Collection

from spvdbg.devices.reference.arena import Arena, ArenaSlot
from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Region

_PARTS = {"read": (0, 1), "write": (2, 3)}
_PERIOD = 4


def reads_in_bulk(builder: Builder, racing: set[Node]) -> dict[Node, set[Node]]:
    """Those in a loop that neither waits nor writes to what they read, each with the phis of all such loops."""
    found: dict[Node, set[Node]] = {}
    for loop in builder.loops:
        accesses = [node for block in builder.inside(loop) for node in block.nodes if node in racing]
        written = {each.detail.region for each in accesses if each.op == "write"}
        for read in (each for each in accesses if not loop.lockstep and each.detail.region not in written):
            found.setdefault(read, set()).update(loop.header.phis)
    return found


def _extremes(index: Node, counters: Collection[Node], depth: int = 8) -> tuple[Node, Node]:
    """The least and greatest that an index can be as the counters run. LLVM then takes them out of the loops."""
    if index.op == "add" and depth:
        (a_low, a_high), (b_low, b_high) = (_extremes(each, counters, depth - 1) for each in index.args)
        return a_low + b_low, a_high + b_high
    counter = index.args[0] if index.op == "mul" and index.args[1].op == "const" else index
    return (index.like(index.low), index.like(index.high)) if counter.original in counters else (index, index)


class Extent:
    """How far one region's reads and writes reach since the last barrier: up from its start, and down from its end."""

    def __init__(self, builder: Builder, arena: Arena, region: Region) -> None:
        self._builder, self._size = builder, region.size
        self._own = [ArenaSlot(arena.reserve(4, fill=0, per_lane=True)) for _ in range(_PERIOD)]
        self._workgroup = [ArenaSlot(arena.reserve(4)) for _ in range(_PERIOD + 1)]

    def cover(self, access: Node, size: int, counters: Collection[Node] = ()) -> None:
        index, guard, *_ = access.args
        # With no guard, the index and its terms are known to have modest ranges.
        extremes = _extremes(index, counters) if guard.is_always(1) else (index, index)
        first, last = (each.resized("i32") * access.detail.stride + access.detail.offset for each in extremes)
        for part, reach in zip(_PARTS[access.op], (last + size, first.like(self._size) - first), strict=True):
            self._store(self._own[part], self._load(self._own[part]).apply("llvm.umax", guard.choose(reach, 0)))

    def overlaps(self, period: Node) -> Node:
        """Adds this vector's spans to its workgroup's, and starts afresh."""
        is_current, reaches = self._load(self._workgroup[_PERIOD]).eq(period), []
        self._store(self._workgroup[_PERIOD], period)
        for own, total in zip(self._own, self._workgroup, strict=False):
            furthest = self._builder.pure("most_of_lanes", "i32", self._load(own))
            reaches.append(is_current.choose(self._load(total), 0).apply("llvm.umax", furthest))
            self._store(total, reaches[-1])
            self._store(own, self._builder.zero)
        read_up, read_down, written_up, written_down = reaches
        return (read_up + written_down > self._size) & (written_up + read_down > self._size)

    def _load(self, place: ArenaSlot) -> Node:
        return place.load("i32", self._builder.zero, self._builder.true)

    def _store(self, place: ArenaSlot, value: Node) -> None:
        place.store(self._builder.zero, self._builder.true, value)
