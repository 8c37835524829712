"""Which values may be undefined. Only those carry a taint: the number of the site that made them so, or 0."""

from collections import defaultdict
from functools import reduce

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Region


def maybe_unwritten(builder: Builder) -> set[Node]:
    """The reads that are not known to follow a write."""
    found = set()
    bits: dict[tuple[Region, int], int] = {}
    written_after: dict[int, int] = {}
    for block in builder.blocks:
        earlier = [written_after[each.index] for each in block.predecessors if each.index < block.index]
        written = reduce(int.__and__, earlier) if earlier else 0
        for node in block.nodes:
            if node.op not in ("read", "write") or (region := node.detail.region).starts_defined:
                continue
            is_fixed = region.kind == "private" and node.args[0] is builder.zero and node.args[1] is builder.true
            bit = 1 << bits.setdefault((region, node.detail.offset), len(bits)) if is_fixed else 0
            if node.op == "write":
                written |= bit
            elif not written & bit:
                found.add(node)
        written_after[block.index] = written
    return found


def maybe_tainted(builder: Builder, unwritten: set[Node]) -> set[Node | Region]:
    """The values, and the regions that one of them is written to."""
    flows: dict[Node | Region, list[Node | Region]] = defaultdict(list)
    found: list[Node | Region] = [*unwritten]
    for block in builder.blocks:
        for node in (*block.phis, *block.nodes):
            if node.op == "read":
                flows[node.detail.region].append(node)
            elif node.op == "write":
                if node.detail.region.kind != "buffer":  # there the taint is reported, and ends
                    flows[node.args[2]].append(node.detail.region)
            elif node.op == "undefined":
                found.append(node)
            elif node.type != "void":
                for argument in node.args:
                    flows[argument].append(node)
    tainted = set(found)
    for each in found:
        fresh = dict.fromkeys(user for user in flows.get(each, ()) if user not in tainted)
        tainted.update(fresh)
        found += fresh
    return tainted


def propagated(node: Node, taints: list[Node]) -> Node:
    """The taint of an operation's result, from those of its operands."""
    if node.op == "select":
        return taints[0].apply("llvm.umax", node.args[0].choose(taints[1], taints[2]))
    worst = reduce(lambda a, b: a.apply("llvm.umax", b), taints)
    if node.type == "i1" and node.op in ("and", "or"):  # one defined operand can settle these
        settles = [
            taint.eq(0) & (each if node.op == "or" else ~each) for each, taint in zip(node.args, taints, strict=True)
        ]
        return (settles[0] | settles[1]).choose(0, worst)
    return worst
