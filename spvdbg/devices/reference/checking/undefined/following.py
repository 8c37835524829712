"""Rewrites a kernel to carry taints, and to report where one shows: in a buffer, an address or a branch."""

from collections import defaultdict
from functools import reduce

from spvdbg.devices.reference.arena import Arena, ArenaSlot
from spvdbg.devices.reference.checking.accesses import Accesses, call, report
from spvdbg.devices.reference.checking.undefined import bits, taint
from spvdbg.devices.reference.checking.undefined.detours import Reach, detour_from, elements_of
from spvdbg.devices.reference.ir import Block, Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.plan import Access, Region, Site, SiteKind

_BRANCHES = ("OpBranchConditional", "OpSwitch")


class Following(Accesses):
    def __init__(self, c: Context, arena: Arena) -> None:
        super().__init__(c, arena)
        self._passing: set[Node] = set()
        """The sinks at which a taint is only noted, because it is followed further."""
        for block in c.builder.blocks:
            self._pass_on_taints(block)
        self._unwritten = taint.maybe_unwritten(c.builder)
        self._tainted = taint.maybe_tainted(c.builder, self._unwritten)
        self._shadowed = self._tainted | {e.detail.region for e in self._unwritten if e.detail.region.kind != "buffer"}
        self._in_part = taint.maybe_in_part(c.builder, self._tainted, self._unwritten)
        self._taints: dict[Node, Node] = {}
        self._bits: dict[Node, Node] = {}
        """Of integers. They mean nothing while the taint is 0."""
        self._clean = c.builder.const("i64", 0)

    def _pass_on_taints(self, block: Block) -> None:
        accesses = defaultdict(list)
        for node in (each for each in block.nodes if each.op in ("read", "write")):
            accesses[node.detail.position].append(node)
        for sink in [each for each in block.nodes if each.op == "sink"]:
            position = sink.detail[0]
            if self._context.module.instructions[position].opcode not in _BRANCHES:
                # A read that is in bounds at any index gives an undefined value, and does no other harm.
                if accesses[position] and all(e.op == "read" and e.args[1].is_always(1) for e in accesses[position]):
                    self._passing.add(sink)
            elif detour := detour_from(self._builder, block):
                self._passing.add(sink)
                detour.join.nodes[:0] = *detour.computed, Node(self._builder, "rejoin", "void", sink.args, detour)

    def rewrite(self) -> None:
        phis = [(block, phi) for block in self._builder.blocks for phi in block.phis if phi in self._tainted]
        for block, phi in phis:
            self._taints[phi] = Node(self._builder, "phi", "i64", ())
            if phi in self._in_part:
                self._bits[phi] = Node(self._builder, "phi", phi.type, ())
            block.phis += [each[phi] for each in (self._taints, self._bits) if phi in each]
        taints, undefined_bits = dict(self._taints), dict(self._bits)  # which a rejoin replaces
        super().rewrite()
        for phi, own in taints.items():
            own.args = tuple(map(self._taint, phi.args))
        for phi, own in undefined_bits.items():
            own.args = tuple(self._bits.get(each, phi.like(-1)) for each in phi.args)

    def _taint(self, node: Node) -> Node:
        return self._taints.get(node, self._clean)

    def _undefined_bits(self, node: Node) -> Node:
        is_undefined = self._taint(node).ne(0)
        if node.type == "i1":
            return is_undefined
        return is_undefined.choose(self._bits.get(node, self._builder.const(f"i{node.bits}", -1)), 0)

    def _keep(self, node: Node) -> None:
        self._builder.block.nodes.append(node)
        if node not in self._tainted:
            return
        self._taints[node] = taint.propagated(node, [self._taint(each) for each in node.args])
        if node in self._in_part:
            self._bits[node] = bits.RULES[node.op](node, *map(self._undefined_bits, node.args))
            if node.op in bits.NARROWING:
                self._taints[node] = self._bits[node].eq(0).choose(0, self._taints[node])

    def _on_undefined(self, node: Node) -> None:
        value, when, *shown = node.args
        inherited = taint.worst([self._taint(value), self._taint(when)])
        fresh = when & inherited.eq(0)
        report(self._context, node.detail, fresh, *shown)
        self._replace(node, value)
        self._taints[node] = fresh.choose(node.detail << taint.SITE_SHIFT, inherited)
        if node in self._in_part:
            self._bits[node] = (when | self._undefined_bits(when)).choose(-1, self._undefined_bits(value))

    def _on_sink(self, node: Node) -> None:
        kind: SiteKind = "passing" if node in self._passing else "sink"
        self._report_taint(node.args[0], self._builder.true, Site(kind, *node.detail))

    def _report_taint(self, value: Node, guard: Node, site: Site) -> None:
        c, origin = self._context, self._taint(value)
        if not origin.is_always(0):
            call(c, "report_taint", guard & origin.ne(0), c.sites.add(site), c.invocation(), origin)

    def _on_rejoin(self, node: Node) -> None:
        detour, origin = node.detail, self._taint(node.args[0])
        if origin.is_always(0):
            return
        for phi in (each for each in detour.join.phis if each in self._tainted):
            self._taints[phi] = taint.worst([self._taints[phi], origin])
            if phi in self._bits:
                self._bits[phi] = origin.ne(0).choose(-1, self._bits[phi])
        for reach in detour.reaches:
            self._taint_all(reach, origin)

    def _taint_all(self, reach: Reach, origin: Node) -> None:
        builder, access, value = self._builder, reach.write.detail, reach.write.args[2]
        terms = (each.resized("i32", signed=True) * factor for each, factor in reach.terms)
        start = reduce(Node.__add__, terms, builder.zero)
        for index in (start + offset for offset in reach.offsets):
            guard = origin.ne(0) & index.below(elements_of(reach.write))
            for cell in self._taint_cells(access, value):
                cell.store(index, guard, origin)
            if access.region in self._in_part:
                self._stored_bits(access).store(index, guard, builder.const(f"i{value.bits}", -1))

    def _check_read(self, node: Node) -> None:
        if node not in self._tainted:
            return
        access, (index, guard) = node.detail, node.args
        integer, is_buffer = f"i{node.bits}", access.region.kind == "buffer"
        found, undefined_bits = self._clean, self._builder.const(integer, -1)
        if access.region in self._shadowed:
            found = taint.worst([each.load("i64", index, guard) for each in self._taint_cells(access, node)])
        if access.region in self._in_part:
            undefined_bits = found.eq(taint.UNWRITTEN).choose(-1, self._stored_bits(access).load(integer, index, guard))
        if node in self._unwritten:
            if is_buffer:
                written = self._written(access).load(integer, index, guard)
                unwritten, undefined_bits = guard & written.ne(-1), found.eq(0).choose(~written, -1)
            else:
                unwritten = found.eq(taint.UNWRITTEN)
            site = self._context.sites.add(site_of("unwritten", access, "reads"))
            found = unwritten.choose(taint.of_read(site, self._context.invocation(), index), found)
        of_index = self._taint(index) if guard.is_always(1) else self._clean
        self._taints[node] = taint.worst([found, of_index])
        if node in self._in_part:
            self._bits[node] = of_index.eq(0).choose(undefined_bits, -1)

    def _check_write(self, node: Node) -> None:
        access, (index, guard, value) = node.detail, node.args
        region, own = access.region, self._taint(value)
        if region.kind == "buffer":
            self._report_taint(
                value, guard, site_of("passing" if region in self._shadowed else "sink", access, "a buffer")
            )
            if not region.starts_defined:
                self._written(access).store(index, guard, value.as_int().like(-1))
        for cell in self._taint_cells(access, value) if region in self._shadowed else ():
            # A buffer's shadow is large, and takes no memory while nothing is stored in it.
            cell.store(index, guard & cell.load("i64", index, guard).ne(own) if region.kind == "buffer" else guard, own)
        if region in self._in_part:
            self._stored_bits(access).store(index, guard, self._undefined_bits(value))

    def _taint_cells(self, access: Access, value: Node) -> list[ArenaSlot]:
        return self._cells(access, value.bits // 8, "taints", 8, fill=0 if access.region.starts_defined else 0xFF)

    def _stored_bits(self, access: Access) -> ArenaSlot:
        return ArenaSlot(self._memory(access.region, "bits", access.region.size, None), access.stride, access.offset)

    def _renew(self, region: Region) -> None:
        if region in self._shadowed:
            self._fill(region, "taints", 8, self._builder.const("i64", taint.UNWRITTEN))


def site_of(kind: SiteKind, access: Access, text: str) -> Site:
    return Site(kind, access.position, text, access.variable, access.region.slot, access.view, access)
