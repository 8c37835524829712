"""Which values differ between the lanes of a vector, and where lanes wait for each other.

This is partial control-flow linearisation (Moll and Hack, PLDI 2018). A branch on which all lanes agree stays a
branch. After any other, the earliest target runs under a mask, and the rest are pending until their turn comes.
"""

from collections import defaultdict
from collections.abc import Iterable

from spvdbg.devices.reference.ir import Block, Builder, Node
from spvdbg.devices.reference.lanes import start_of


class Divergence:
    def __init__(self, builder: Builder, width: int) -> None:
        self._builder = builder
        self.varying: set[Node] = set()
        self.pending: dict[Block, set[Block]] = {block: set() for block in builder.blocks}
        """The later blocks at which some lanes may be waiting while a block runs."""
        self.gathering: set[Block] = set()
        """The blocks at which lanes wait."""
        self.outliving: set[Node] = set()
        """Values that are used after a loop which lanes leave at different times."""
        if width > 1:
            self._analyse()

    def is_consecutive(self, index: Node) -> bool:
        start = start_of(index)
        return start is not None and start not in self.varying and index not in self.outliving

    def diverges(self, block: Block) -> bool:
        return not self.varying.isdisjoint(block.conditions)

    def next_after(self, block: Block, targets: Iterable[Block]) -> Block:
        """Where control goes once the block's lanes have been sent to the targets."""
        return min((*targets, *self.pending[block]), key=lambda each: each.index)

    def may_be_idle(self, block: Block) -> bool:
        return block in self.gathering and bool(self.pending[block])

    def _analyse(self) -> None:
        blocks = self._builder.blocks
        self._users: dict[Node, list[Node]] = defaultdict(list)
        self._used_until: dict[Node, int] = {}
        for block in blocks:
            for node in (*block.phis, *block.nodes):
                for argument in node.args:
                    self._users[argument].append(node)
                    self._used_until[argument] = block.index
            self._used_until.update(dict.fromkeys((*block.conditions, *block.passed), block.index))
        fresh = [node for block in blocks for node in block.nodes if _starts_varying(node)]
        while fresh:
            self._spread(fresh)
            self._defer()
            joins = (phi for block in self.gathering if len(block.predecessors) > 1 for phi in block.phis)
            self._find_outliving()
            fresh = [each for each in (*joins, *self.outliving) if each not in self.varying]

    def _spread(self, fresh: list[Node]) -> None:
        while fresh:
            if (node := fresh.pop()) not in self.varying and node.op != "most_of_lanes":
                self.varying.add(node)
                fresh += self._users.get(node, ())

    def _defer(self) -> None:
        known = -1
        while known != (known := len(self.gathering) + sum(map(len, self.pending.values()))):
            for block in self._builder.blocks:
                if self.diverges(block):
                    self.gathering.update(block.targets)
                ways = [block.targets] if self.diverges(block) else [[each] for each in block.targets]
                for targets in (*ways, *([[]] if self.may_be_idle(block) else [])):
                    following = self.next_after(block, targets)
                    waiting = {*targets, *self.pending[block]} - {following}
                    self.pending[following] |= waiting
                    self.gathering |= waiting

    def _find_outliving(self) -> None:
        for loop in self._builder.loops:
            inside = self._builder.inside(loop)
            if any(target in self.pending[loop.latch] for block in inside for target in block.targets):
                nodes = (node for block in inside for node in (*block.phis, *block.nodes))
                self.outliving.update(each for each in nodes if self._used_until.get(each, 0) > loop.latch.index)


def _starts_varying(node: Node) -> bool:
    return node.op in ("lane", "lane_offset") or (node.op in ("load", "store") and node.detail.memory.lane_bytes > 0)
