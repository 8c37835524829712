"""Which values may be off at all, and which of those anything stored depends on. Only they carry an error."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import ErrorPlan, Region

Carrier = Node | Region
_PASSING_MARKS = ("same", "join", "field", "bit_field", "bit_fields", "exchange", "exact")


def sources_of(node: Node) -> tuple[Carrier, ...]:
    """What its error follows from."""
    if node.op == "read":
        return node.detail.region, *node.args
    if node.op == "mark":
        return () if node.detail.name in ("exchange", "exact") else node.args[1:]
    return node.args


def _is_inexact(node: Node, inexact_slots: Container[int | None]) -> bool:
    """Even a float that is only compared or taken apart may be a denormal, a NaN or a zero of either sign."""
    if node.op == "mark":
        return node.detail.name not in _PASSING_MARKS
    if node.op == "read":
        return node.detail.region.slot in inexact_slots
    return node.op.startswith("fcmp") or (node.op == "bitcast" and node.args[0].is_float)


def _nodes(builder: Builder) -> Iterator[Node]:
    return (node for block in builder.blocks for node in (*block.phis, *block.nodes))


def _closure(start: Iterable[Carrier], edges: Mapping[Carrier, list[Carrier]]) -> set[Carrier]:
    found = set(pending := list(start))
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


class Flow:
    def __init__(self, builder: Builder, predicates: Mapping[Node, Node], plan: ErrorPlan) -> None:
        """`predicates` has the condition under which a write happens, for those that have one."""
        self._builder, self._plan = builder, plan
        self._sources: dict[Carrier, list[Carrier]] = defaultdict(list)
        for node in _nodes(builder):
            if node.op == "write":
                self._sources[node.detail.region] += (*node.args, predicates.get(node, builder.true))
            elif node.op == "read" and not plan.reads_errors(node.detail.region):
                self._sources[node] += node.args
            elif node.type != "void":
                self._sources[node] += sources_of(node)
        users: dict[Carrier, list[Carrier]] = defaultdict(list)
        for user, sources in self._sources.items():
            for each in sources:
                users[each].append(user)
        self.uncertain = _closure((each for each in _nodes(builder) if _is_inexact(each, plan.inexact_slots)), users)

    def needed(self) -> set[Carrier]:
        """The uncertain values that reach a buffer, a branch or the address of a write."""
        writes = [each for each in _nodes(self._builder) if each.op == "write"]
        ends: list[Carrier] = [each.detail.region for each in writes if self._plan.stores_errors(each.detail.region)]
        ends += (index for each in writes for index in each.args[:2])
        ends += (condition for block in self._builder.blocks for condition in block.conditions)
        return _closure(ends, self._sources) & self.uncertain

    def decisive(self, needed: Container[Carrier], with_results: bool) -> set[Carrier]:
        """The values that reach a comparison or a rounding to a whole number."""
        ends: list[Carrier] = []
        for node in _nodes(self._builder):
            if node in needed and (node.op.startswith("fcmp") or (node.op == "mark" and node.detail.name == "whole")):
                ends.append(node)
            elif with_results and node.op == "write":
                ends.append(node.args[2])
        return _closure(ends, self._sources)
