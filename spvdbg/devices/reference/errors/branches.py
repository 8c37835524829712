"""Runs both sides of a branch that an error could flip, so that what the flip would change can be measured."""

from collections.abc import Container
from functools import reduce

from spvdbg.devices.reference.ir import Block, Builder, Node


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
