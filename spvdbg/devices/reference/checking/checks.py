"""The full checks, which describe what they find: those on undefined values, and here those on races."""

from spvdbg.devices.reference.arena import Arena, ArenaSlot
from spvdbg.devices.reference.checking import races
from spvdbg.devices.reference.checking.accesses import call
from spvdbg.devices.reference.checking.undefined.following import Following, site_of
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context


class Checks(Following):
    def __init__(self, c: Context, arena: Arena) -> None:
        super().__init__(c, arena)
        self._racing = races.may_race(c.builder)
        self._with_readers = {each.detail.region for each in self._racing if each.op == "read" or each.detail.atomic}
        self._stamps_inline = c.plan.width > 1 and not races.synchronises_finely(c.builder)

    def _check_read(self, node: Node) -> None:
        if node in self._racing:
            self._stamp(node, None)
        super()._check_read(node)

    def _check_write(self, node: Node) -> None:
        if node in self._racing:
            self._stamp(node, node.args[2].as_int())
        super()._check_write(node)

    def _stamp(self, node: Node, stored: Node | None) -> None:
        c, access, (index, guard, *_) = self._context, node.detail, node.args
        region, size, verb = access.region, (stored or node).bits // 8, "writes" if stored else "reads"
        site = c.sites.add(site_of("access", access, f"atomically {verb}" if access.atomic else verb))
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

    def _stamp_plain_read(self, write: ArenaSlot, plane: int, index: Node, guard: Node, tag: int) -> Node:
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

    def _address(self, place: ArenaSlot) -> Node:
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
            ArenaSlot(self._arena.synced, 16, 8 * (kind == "buffer")).store(c.invocation(), c.builder.true, clock)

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
