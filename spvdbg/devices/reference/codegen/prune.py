"""Takes copies and unused values out of a program, so that LLVM has less to read."""

from spvdbg.devices.reference.ir import Builder, Node

_EFFECTS = frozenset({"store", "call", "stop", "wait"})


def prune(builder: Builder) -> None:
    needed = [node for block in builder.blocks for node in block.nodes if node.op in _EFFECTS]
    for block in builder.blocks:
        block.conditions = [each.original for each in block.conditions]
        needed += block.conditions
    live: set[Node] = set()
    while needed:
        if (node := needed.pop()) not in live:
            live.add(node)
            node.args = tuple([each.original if each.op == "copy" else each for each in node.args])
            needed += node.args
    for block in builder.blocks:
        block.phis = [each for each in block.phis if each in live]
        block.nodes = [each for each in block.nodes if each in live]
