"""Which accesses could take part in a race, and the stamps with which the others find out at run time."""

from collections import defaultdict
from typing import NamedTuple

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Region, Trait

WRITES, ATOMIC, IN_BUFFER = 1, 2, 8
FLAG_BITS = 4
"""runtime.ll sets the flag 4 on a write that stored the same value as the one that it raced with."""


class Stamp(NamedTuple):
    """The layout of a record of one access. From the top: workgroup, clock, invocation, site and flags."""

    site_bits: int
    invocation_bits: int

    @property
    def invocation_shift(self) -> int:
        return FLAG_BITS + self.site_bits

    @property
    def clock_shift(self) -> int:
        return self.invocation_shift + self.invocation_bits

    def invocation(self, stamp: int) -> int:
        return stamp >> self.invocation_shift & (1 << self.invocation_bits) - 1


def synchronises_finely(builder: Builder) -> bool:
    """Whether there is more to the order of accesses to shared memory than the workgroup's barriers."""
    return any(
        (node.op == "wait" and node.detail.scope == "subgroup")
        or (node.op in ("read", "write") and node.detail.region.kind == "shared" and _is_unordered(node))
        for block in builder.blocks
        for node in block.nodes
    )


def _is_unordered(access: Node) -> bool:
    return bool(access.detail.traits & (Trait.NOT_RELEASED | Trait.NOT_ACQUIRED) and access.detail.region.written)


def may_race(builder: Builder) -> set[Node]:
    """Writes, and the reads that no barrier is known to part from all of them."""
    periods = _periods(builder)
    unordered = {each.detail.region for each in periods if _is_unordered(each)}
    written_in: dict[Region, int] = defaultdict(int)
    for node, bits in periods.items():
        if node.op == "write":
            written_in[node.detail.region] |= bits
    return {
        node
        for node, bits in periods.items()
        if (region := node.detail.region).written
        and (written_in[region] & bits or region in unordered if region.kind == "shared" else region.kind == "buffer")
    }


def _periods(builder: Builder) -> dict[Node, int]:
    """For each access, a bit for every barrier that can be the last one before it. The start counts as one."""
    periods: dict[Node, int] = {}
    barriers: dict[Node, int] = {}
    after = [0] * len(builder.blocks)
    changed = True
    while changed:
        changed = False
        for block in builder.blocks:
            bits = int(block.index == 0)
            for before in block.predecessors:
                bits |= after[before.index]
            for node in block.nodes:
                if node.op in ("read", "write"):
                    periods[node] = bits
                elif node.op == "wait" and node.detail.scope == "workgroup" and "shared" in node.detail.orders:
                    bits = barriers.setdefault(node, 2 << len(barriers))
            changed |= bits != after[block.index] and bool(builder.loops)
            after[block.index] = bits
    return periods
