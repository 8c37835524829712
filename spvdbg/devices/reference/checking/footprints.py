"""Marks the cells of each buffer that a launch really reads and writes."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.devices.outcome import Footprint
from spvdbg.devices.reference.arena import ArenaSlot
from spvdbg.devices.reference.checking.accesses import Accesses
from spvdbg.devices.reference.ir import Node


def _field(slot: int, writes: bool, is_atomic: bool) -> str:
    """Each way has a shadow of its own, so that threads only ever store the same byte."""
    return f"{'atomic' if is_atomic else 'plain'}_{'writes' if writes else 'reads'}{slot}"


def footprint_fields(slot: int) -> dict[str, tuple[bool, bool]]:
    """The shadows that a slot may have, each with whether it is of writes, and of atomics."""
    return {
        _field(slot, writes, is_atomic): (writes, is_atomic) for writes, is_atomic in product((False, True), repeat=2)
    }


class Footprints(Accesses):
    def _check_read(self, node: Node) -> None:
        self._mark(node, node.bits // 8)

    def _check_write(self, node: Node) -> None:
        self._mark(node, node.args[2].bits // 8)

    def _mark(self, node: Node, size: int) -> None:
        access, (index, guard, *_) = node.detail, node.args
        region = access.region
        if region.kind != "buffer" or region.slot < 0:
            return
        shadow = self._arena.external(_field(region.slot, node.op == "write", access.atomic))
        for offset in range(access.offset, access.offset + size, region.granule):
            cell = ArenaSlot(shadow, access.stride // region.granule, offset // region.granule)
            cell.store(index, guard, self._builder.const("i8", 1))


def footprints_in(shadows: dict[str, Array], slot: int, granule: int, span: Span) -> Iterator[Footprint]:
    """`span` is what the slot covers."""
    for field, (writes, is_atomic) in footprint_fields(slot).items():
        if field in shadows:
            edges = np.flatnonzero(np.diff(shadows[field].view(bool), prepend=False, append=False))
            if edges.size:
                yield Footprint(span.memory, writes, is_atomic, (span.start + granule * edges).reshape(-1, 2))
