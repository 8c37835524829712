"""Branches that decide only an invocation's own values, like `x == 0 ? 0 : 1 / x`.

An undefined condition there is no fault yet. It makes undefined all that either way could have changed.
"""

from collections.abc import Iterator
from typing import NamedTuple

from spvdbg.devices.reference.checking.forwarding import is_fixed
from spvdbg.devices.reference.checking.progress import makes_progress
from spvdbg.devices.reference.ir import Block, Builder, Node

_MOST_BLOCKS, _MOST_ELEMENTS = 256, 256
_MEETINGS = frozenset({"wait", "acquire", "fence"})
_INDEX_ARITHMETIC = frozenset({"add", "sub", "mul", "shl", "udiv", "urem", "sext", "zext", "trunc"})


class Reach(NamedTuple):
    """The indices that a write may have: the sum of the terms, plus any of the offsets."""

    write: Node
    terms: tuple[tuple[Node, int], ...]
    """Values that are the same whichever way is taken, each with its factor."""
    offsets: range


class Detour(NamedTuple):
    join: Block
    reaches: list[Reach]
    computed: list[Node]
    """What the join must work out for their terms."""


def detour_from(builder: Builder, branch: Block) -> Detour | None:
    """None if the way taken may show outside the invocation, or may decide whether it ends."""
    between: list[Block] = []
    ahead = set(branch.targets)
    while len(ahead) > 1:
        block = min(ahead, key=lambda each: each.index)
        if block.index <= branch.index or len(between) == _MOST_BLOCKS or any(map(_shows_outside, block.nodes)):
            return None
        between.append(block)
        ahead = (ahead | set(block.targets)).difference(between)
    known = {branch, *between}
    if not ahead or not all(known.issuperset(each.predecessors) for each in (*between, *ahead)):
        return None
    for loop in (each for each in builder.loops if each.header in between):
        if not (loop.counted or makes_progress(builder.inside(loop), loop)):
            return None
    inside = {node for block in between for node in (*block.phis, *block.nodes)}
    writes = [node for block in between for node in block.nodes if node.op == "write"]
    indices = _Indices(inside, writes)
    reaches = [indices.reach(each) for each in writes]
    if sum(len(each.offsets) for each in reaches) > _MOST_ELEMENTS:
        return None
    return Detour(ahead.pop(), reaches, indices.computed)


def _shows_outside(node: Node) -> bool:
    return node.op in _MEETINGS or (node.op == "write" and node.detail.region.kind != "private")


def elements_of(write: Node) -> int:
    """How many indices keep a write inside its variable."""
    access = write.detail
    return int(-((access.offset - access.region.size) // access.stride))


class _Indices:
    def __init__(self, inside: set[Node], writes: list[Node]) -> None:
        self._inside = inside
        self._written = {each.detail.region for each in writes}
        self.computed: list[Node] = []

    def reach(self, write: Node) -> Reach:
        terms, low, high = [], 0, 0
        for value, factor in self._terms(write.args[0], 1):
            if value.op != "const" and self._is_settled(value):
                terms.append((self._at_join(value), factor))
            else:
                low, high = low + value.low * factor, high + value.high * factor
        if high - low >= elements_of(write):
            return Reach(write, (), range(elements_of(write)))
        return Reach(write, tuple(terms), range(low, high + 1))

    def _terms(self, value: Node, factor: int) -> Iterator[tuple[Node, int]]:
        if value not in self._inside:
            yield value, factor
        elif value.op == "add":
            yield from (term for each in value.args for term in self._terms(each, factor))
        elif value.op == "mul" and value.args[1].op == "const" and value.args[1].low > 0:
            yield from self._terms(value.args[0], factor * value.args[1].low)
        else:
            yield value, factor

    def _is_settled(self, value: Node) -> bool:
        """Whether it can be worked out at the join, though the way that has it was not taken."""
        if value not in self._inside:
            return True
        if value.op == "read":
            return is_fixed(value) and value.detail.region not in self._written
        is_safe = value.op not in ("udiv", "urem", "shl") or (value.args[1].op == "const" and value.args[1].low > 0)
        return (
            (value.op == "copy" or value.op in _INDEX_ARITHMETIC) and is_safe and all(map(self._is_settled, value.args))
        )

    def _at_join(self, value: Node) -> Node:
        if value not in self._inside:
            return value
        op, arguments = "peek" if value.op == "read" else value.op, tuple(map(self._at_join, value.args))
        self.computed.append(Node(value.builder, op, value.type, arguments, value.detail))
        return self.computed[-1]
