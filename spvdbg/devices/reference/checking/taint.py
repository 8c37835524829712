"""Which values may be undefined. Only those carry a taint, which is 0 while the value is defined.

Otherwise it holds the site that made the value, and for a read also the invocation and the index.
"""

from collections import defaultdict
from functools import reduce

from spvdbg.devices.reference.checking.forwarding import is_fixed
from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Region

UNWRITTEN = -1
"""The taint of memory that nothing has written. A read exchanges it for its own."""
INVOCATION_SHIFT, SITE_SHIFT = 30, 44
MOST_SITES = (1 << 63 - SITE_SHIFT) - 1


def of_read(site: int, invocation: Node, index: Node) -> Node:
    if index.high >> INVOCATION_SHIFT or index.low < 0:
        index &= (1 << INVOCATION_SHIFT) - 1
    return index.resized("i64") | invocation.resized("i64") << INVOCATION_SHIFT | site << SITE_SHIFT


def parts(taint: int) -> tuple[int, int, int]:
    """Site, invocation and index."""
    site, rest = divmod(taint, 1 << SITE_SHIFT)
    return site, *divmod(rest, 1 << INVOCATION_SHIFT)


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
            bit = 1 << bits.setdefault((region, node.detail.offset), len(bits)) if is_fixed(node) else 0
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


def worst(taints: list[Node]) -> Node:
    return reduce(lambda a, b: a.apply("llvm.umax", b), taints)


def propagated(node: Node, taints: list[Node]) -> Node:
    """The taint of an operation's result, from those of its operands."""
    if node.op == "select":
        return worst([taints[0], node.args[0].choose(taints[1], taints[2])])
    if node.type == "i1" and node.op in ("and", "or"):  # one defined operand can settle these
        deciding = (each if node.op == "or" else ~each for each in node.args)
        first, second = (taint.eq(0) & each for taint, each in zip(taints, deciding, strict=True))
        return (first | second).choose(0, worst(taints))
    return worst(taints)
