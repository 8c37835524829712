"""The full checks on memory and undefined values, which describe what they find."""

from spvdbg.devices.reference.arena import Arena, Place
from spvdbg.devices.reference.checking import races, taint
from spvdbg.devices.reference.checking.accesses import Accesses, call, report
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.plan import Access, Region, Site, SiteKind


class Checks(Accesses):
    def __init__(self, c: Context, arena: Arena) -> None:
        super().__init__(c, arena)
        self._unwritten = taint.maybe_unwritten(c.builder)
        self._tainted = taint.maybe_tainted(c.builder, self._unwritten)
        self._racing = races.may_race(c.builder)
        self._shadowed = {each.detail.region for each in self._unwritten} | self._tainted
        self._with_readers = {each.detail.region for each in self._racing if each.op == "read" or each.detail.atomic}
        self._stamps_inline = c.plan.width > 1 and not races.synchronises_finely(c.builder)
        self._taints: dict[Node, Node] = {}
        self._clean = c.builder.const("i64", 0)

    def rewrite(self) -> None:
        phis = [(block, phi) for block in self._builder.blocks for phi in block.phis if phi in self._tainted]
        for block, phi in phis:
            self._taints[phi] = Node(self._builder, "phi", "i64", ())
            block.phis.append(self._taints[phi])
        super().rewrite()
        for _, phi in phis:
            self._taints[phi].args = tuple(map(self._taint, phi.args))

    def _taint(self, node: Node) -> Node:
        return self._taints.get(node, self._clean)

    def _keep(self, node: Node) -> None:
        self._builder.block.nodes.append(node)
        if node in self._tainted:
            self._taints[node] = taint.propagated(node, [self._taint(each) for each in node.args])

    def _on_undefined(self, node: Node) -> None:
        value, when, *shown = node.args
        inherited = taint.worst([self._taint(value), self._taint(when)])
        fresh = when & inherited.eq(0)
        report(self._context, node.detail, fresh, *shown)
        self._replace(node, value)
        self._taints[node] = fresh.choose(node.detail << taint.SITE_SHIFT, inherited)

    def _on_sink(self, node: Node) -> None:
        if node.args[0] in self._taints:
            self._report_taint(node.args[0], self._builder.true, Site("sink", *node.detail))

    def _report_taint(self, value: Node, guard: Node, site: Site) -> None:
        c, origin = self._context, self._taint(value)
        if not origin.is_always(0):
            call(c, "report_taint", guard & origin.ne(0), c.sites.add(site), c.invocation(), origin)

    def _check_read(self, node: Node) -> None:
        if node in self._racing:
            self._stamp(node, None)
        if node in self._tainted:
            self._taints[node] = self._read_taint(node)

    def _read_taint(self, node: Node) -> Node:
        access, (index, guard) = node.detail, node.args
        if access.region.kind == "buffer":
            stored, unwritten = self._clean, guard & self._written(access).load(f"i{node.bits}", index, guard).ne(-1)
        else:
            stored = taint.worst([each.load("i64", index, guard) for each in self._taint_cells(access, node)])
            if node not in self._unwritten:
                return stored
            unwritten = stored.eq(taint.UNWRITTEN)
        site = self._context.sites.add(_site("unwritten", access, "reads"))
        return unwritten.choose(taint.of_read(site, self._context.invocation(), index), stored)

    def _check_write(self, node: Node) -> None:
        access, (index, guard, value) = node.detail, node.args
        if node in self._racing:
            self._stamp(node, value.as_int())
        if access.region.kind == "buffer":
            self._report_taint(value, guard, _site("sink", access, "a buffer"))
            if not access.region.starts_defined:
                self._written(access).store(index, guard, value.as_int().like(-1))
        elif access.region in self._shadowed:
            for cell in self._taint_cells(access, value):
                cell.store(index, guard, self._taint(value))

    def _taint_cells(self, access: Access, value: Node) -> list[Place]:
        return self._cells(access, value.bits // 8, "taints", 8, fill=0 if access.region.starts_defined else 0xFF)

    def _stamp(self, node: Node, stored: Node | None) -> None:
        c, access, (index, guard, *_) = self._context, node.detail, node.args
        region, size, verb = access.region, (stored or node).bits // 8, "writes" if stored else "reads"
        site = c.sites.add(_site("access", access, f"atomically {verb}" if access.atomic else verb))
        tag = site << races.FLAG_BITS | races.WRITES * bool(stored) | races.ATOMIC * access.atomic
        tag |= races.IN_BUFFER * (region.kind == "buffer")
        plane: Node | int = 0
        if region in self._with_readers:
            plane = c.field(f"plane{region.slot}") if region.kind == "buffer" else region.cells * 8
        width = size if region.has_one_type else region.granule
        for number, cell in enumerate(self._cells(access, size, "stamps", 8, planes=3 if plane else 1)):
            common = self._address(cell), cell.stride, plane, tag, c.invocation(), index
            if stored:
                part = (stored >> 8 * width * number).resized(f"i{8 * width}")
                data = self._data(access._replace(offset=access.offset + width * number))
                call(c, f"check_write.{part.type}", guard, *common, self._address(data), access.stride, part)
            elif region.kind == "shared" and self._stamps_inline:
                call(c, "check_read", self._stamp_plain_read(cell, region.cells * 8, index, guard, tag), *common)
            else:
                call(c, "check_read", guard, *common)

    def _stamp_plain_read(self, write: Place, plane: int, index: Node, guard: Node, tag: int) -> Node:
        """What check_read does after a barrier, for a whole vector. Gives the lanes that it must still see to."""
        c = self._context
        first, latest = (write._replace(offset=write.offset + plane * each) for each in (1, 2))
        shift, horizon = c.field("invocation_shift"), c.field("horizon_shared")
        me = c.invocation().resized("i64")
        stamp = c.field("clock") | me << shift | tag
        plain = guard & write.load("i64", index, guard).below(horizon)
        earlier = first.load("i64", index, plain)
        first.store(
            index, plain & (earlier.below(horizon) | (earlier >> shift & c.field("invocation_mask")).eq(me)), stamp
        )
        latest.store(index, plain & first.load("i64", index, plain).ne(stamp), stamp)
        return guard & ~plain

    def _address(self, place: Place) -> Node:
        return self._builder.pure("address", "i64", detail=place)

    def _on_wait(self, node: Node) -> None:
        kinds = sorted(node.detail.orders) if node.detail.scope == "subgroup" and self._racing else []
        # The first note is for those that go on before this invocation does.
        self._note_clock(kinds, ahead=1)
        self._builder.effect("wait", "void", detail=node.detail)
        self._note_clock(kinds, ahead=0)

    def _note_clock(self, kinds: list[str], ahead: int) -> None:
        c = self._context
        for kind in kinds:
            clock = self._arena.variable("clock").load("i64", c.builder.zero, c.builder.true) + c.field("tick") * ahead
            Place(self._arena.synced, 16, 8 * (kind == "buffer")).store(c.invocation(), c.builder.true, clock)

    def _on_acquire(self, node: Node) -> None:
        kind, is_device_wide = node.detail
        if self._racing:
            call(
                self._context,
                "acquire",
                self._builder.true,
                int(kind == "buffer"),
                int(is_device_wide or kind != "buffer"),
            )

    def _renew(self, region: Region) -> None:
        if region in self._shadowed:
            self._fill(region, "taints", 8, self._builder.const("i64", taint.UNWRITTEN))


def _site(kind: SiteKind, access: Access, text: str) -> Site:
    return Site(kind, access.position, text, access.variable, access.region.slot, access.view, access)
