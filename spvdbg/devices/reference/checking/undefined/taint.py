"""Which values may be undefined. Only those carry a taint, which is 0 while the value is defined.

Otherwise it holds the site that made the value, and for a read also the invocation and the index.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce

from spvdbg.devices.reference.checking.forwarding import is_fixed
from spvdbg.devices.reference.checking.undefined import bits
from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Region

Carrier = Node | Region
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
    numbers: dict[tuple[Region, int], int] = {}
    written_after: dict[int, int] = {}
    for block in builder.blocks:
        earlier = [written_after[each.index] for each in block.predecessors if each.index < block.index]
        written = reduce(int.__and__, earlier) if earlier else 0
        for node in block.nodes:
            if node.op not in ("read", "write") or (region := node.detail.region).starts_defined:
                continue
            bit = 1 << numbers.setdefault((region, node.detail.offset), len(numbers)) if is_fixed(node) else 0
            if node.op == "write":
                written |= bit
            elif not written & bit:
                found.add(node)
        written_after[block.index] = written
    return found


def _nodes(builder: Builder) -> Iterator[Node]:
    return (node for block in builder.blocks for node in (*block.phis, *block.nodes))


def _downstream(sources: list[Carrier], flows: Mapping[Carrier, list[Carrier]]) -> set[Carrier]:
    found = set(sources)
    for each in sources:
        fresh = dict.fromkeys(user for user in flows.get(each, ()) if user not in found)
        found.update(fresh)
        sources += fresh
    return found


def maybe_tainted(builder: Builder, unwritten: set[Node]) -> set[Carrier]:
    """The values, and the regions that one of them is written to.

    A taint ends in a buffer, unless the kernel has another store that may write over it.
    """
    flows: dict[Carrier, list[Carrier]] = defaultdict(list)
    sources: list[Carrier] = [*unwritten]
    stores = defaultdict(set)
    for node in (each for each in _nodes(builder) if each.op == "write"):
        stores[node.detail.region].add(node.detail.position)
    for node in _nodes(builder):
        if node.op == "read":
            flows[node.detail.region].append(node)
            if node.args[1].is_always(1):  # or else an undefined index is a fault by itself
                flows[node.args[0]].append(node)
        elif node.op == "write":
            if node.detail.region.kind != "buffer" or len(stores[node.detail.region]) > 1:
                flows[node.args[2]].append(node.detail.region)
        elif node.op == "undefined":
            sources.append(node)
        elif node.op == "rejoin":
            flows[node.args[0]] += (*node.detail.join.phis, *(each.write.detail.region for each in node.detail.reaches))
        elif node.type != "void":
            for argument in node.args:
                flows[argument].append(node)
    return _downstream(sources, flows)


def maybe_in_part(builder: Builder, tainted: set[Carrier], unwritten: set[Node]) -> set[Carrier]:
    """Of the tainted integers, those that may have defined bits too, and the regions that one of them is written to."""
    flows: dict[Carrier, list[Carrier]] = defaultdict(list)
    sources: list[Carrier] = []
    for node in _nodes(builder):
        if node.op == "write" and node.detail.region.kind != "buffer":
            flows[node.args[2]].append(node.detail.region)
        elif node not in tainted or not bits.has_bits(node):
            continue
        elif node.op in (*bits.NARROWING, "zext") or (node in unwritten and node.detail.region.kind == "buffer"):
            sources.append(node)
        elif node.op == "read":
            flows[node.detail.region].append(node)
        elif node.op in bits.RULES or node.op in ("phi", "undefined"):
            for argument in node.args:
                flows[argument].append(node)
    return _downstream(sources, flows)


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
