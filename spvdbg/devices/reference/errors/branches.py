"""Runs both sides of a branch that an error could flip, so that what the flip would change can be measured."""

from collections.abc import Container
from functools import reduce

from spvdbg.devices.reference.ir import Block, Builder, Node

_DEEPEST = 8


def span_of(builder: Builder, branch: Block) -> range:
    """The blocks that a branch decides about: from it, or from the top of a loop that it is in, to where all meet."""
    start, stop, at = branch.index, branch.index + 1, branch.index
    while at < stop:
        for target in builder.blocks[at].targets:
            start, stop = min(start, target.index), max(stop, target.index)
        at += 1
    return range(start, stop)


def _is_simple(builder: Builder, branch: Block, span: range) -> bool:
    """No loop, no waiting for others, and no other way in."""
    inside = builder.blocks[branch.index + 1 : span.stop]
    return span.start == branch.index and all(
        all(each.index > block.index for each in block.targets)
        and all(branch.index <= each.index < block.index for each in block.predecessors)
        and all(node.op != "wait" for node in block.nodes)
        for block in inside
    )


def flatten_branches(builder: Builder, uncertain: Container[object]) -> dict[Node, Node]:
    """Turns such branches' phis into selects. Gives the condition under which each of their writes really happens."""
    predicates: dict[Node, Node] = {}
    for block in builder.blocks:
        if any(each in uncertain for each in block.conditions):
            span = span_of(builder, block)
            if _is_simple(builder, block, span) and all(each.index > block.index for each in block.targets):
                _flatten(builder, builder.blocks[span.start : span.stop], builder.blocks[span.stop], predicates)
    return predicates


def _flatten(builder: Builder, blocks: list[Block], join: Block, predicates: dict[Node, Node]) -> None:
    """All their nodes go to the first block, and the others stay as an empty chain."""
    first, taken = blocks[0], dict[tuple[Block, Block], Node]()
    builder.resume(first)

    def merged(phi: Node, block: Block) -> Node:
        pairs = zip(block.predecessors, phi.args, strict=True)
        ways = [(taken[before, block], value) for before, value in pairs if (before, block) in taken]
        return reduce(lambda other, way: way[0].choose(way[1], other), ways[1:], ways[0][1])

    _sink_twin_writes(first, join)
    for block in blocks:
        runs = builder.true
        if block is not first:
            runs = reduce(Node.__or__, (taken[each, block] for each in block.predecessors))
            for phi in block.phis:
                phi.become(merged(phi, block))
                first.nodes.append(phi)
            first.nodes += block.nodes
            predicates |= {node: runs for node in block.nodes if node.op == "write"}
            block.phis, block.nodes = [], []
        for condition, target in zip([*block.conditions, builder.true], block.targets, strict=True):
            taken[block, target] = taken.get((block, target), builder.false) | (runs & condition)
            runs &= ~condition
    others = [at for at, each in enumerate(join.predecessors) if (each, join) not in taken]
    for phi in join.phis:
        phi.args = (*(phi.args[at] for at in others), merged(phi, join))
    for block, following in zip(blocks, [*blocks[1:], join], strict=True):
        block.conditions, block.targets, block.merge = [], [following], None
        following.predecessors = [*(join.predecessors[at] for at in others if following is join), block]


def _sink_twin_writes(branch: Block, join: Block) -> None:
    """Where both sides end by writing one element, a flip can't leave it as it was. So that becomes one write."""
    sides = branch.targets
    if len(sides) != 2 or set(join.predecessors) != set(sides) or any(each.targets != [join] for each in sides):
        return
    while all(last := [_last_access(each) for each in join.predecessors]):
        one, other = filter(None, last)
        if not (one.op == other.op == "write" and _is_same_place(one, other)):
            return
        join.predecessors[0].nodes.remove(one)
        join.predecessors[1].nodes.remove(other)
        join.phis.append(Node(one.builder, "phi", one.args[2].type, (one.args[2], other.args[2])))
        # Once the branch is flat, both sides' nodes come before the join.
        one.args = *one.args[:2], join.phis[-1]
        join.nodes.insert(0, one)


def _last_access(block: Block) -> Node | None:
    return next((each for each in reversed(block.nodes) if each.op in ("read", "write")), None)


def _is_same_place(one: Node, other: Node) -> bool:
    is_alike = one.detail[:3] == other.detail[:3] and one.args[2].type == other.args[2].type
    return is_alike and all(map(_is_same_value, one.args[:2], other.args[:2]))


def _is_same_value(one: Node, other: Node, depth: int = _DEEPEST) -> bool:
    one, other = one.original, other.original
    if one is other or not depth or one.op in ("read", "phi"):
        return one is other
    is_alike = (one.op, one.type, one.detail) == (other.op, other.type, other.detail)
    return is_alike and all(_is_same_value(a, b, depth - 1) for a, b in zip(one.args, other.args, strict=True))
