"""Quick checks for a heavy launch that probably has nothing wrong with it.

They carry no taints and keep no stamps. At anything that the full checks might have to report, they give up.
"""

from spvdbg.devices.reference.arena import Arena, ArenaSlot
from spvdbg.devices.reference.checking import races
from spvdbg.devices.reference.checking.accesses import Accesses
from spvdbg.devices.reference.checking.spans import Extent, reads_in_bulk
from spvdbg.devices.reference.checking.undefined import taint
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.plan import Region

_LONGEST_UNBROKEN = 64


class Screening(Accesses):
    def __init__(self, c: Context, arena: Arena) -> None:
        super().__init__(c, arena)
        self._unwritten = taint.maybe_unwritten(c.builder)
        self._racing = {each for each in races.may_race(c.builder) if each.detail.region.kind == "shared"}
        if "shared" in c.plan.racing:
            self._racing, self._unwritten = set(), {e for e in self._unwritten if e.detail.region.kind != "shared"}
        self._flagged = {each.detail.region for each in self._unwritten if not self._shows_unwritten(each)}
        self._in_bulk = reads_in_bulk(c.builder, self._racing)
        bulky = {each.detail.region for each in self._in_bulk}
        self._spans = {each: Extent(c.builder, arena, each) for each in c.regions.values() if each in bulky}
        self._user_bits = c.interface.invocations.bit_length()
        self._doubt = ArenaSlot(arena.reserve(4, fill=0, per_lane=True))

    def rewrite(self) -> None:
        super().rewrite()
        builder = self._builder
        builder.resume(builder.blocks[-1])
        self._end_period()
        long_loops = (each for each in builder.loops if each.trips is None or each.trips > _LONGEST_UNBROKEN)
        for block in (*(each.latch for each in long_loops), builder.blocks[-1]):
            builder.resume(block)
            super()._give_up(self._doubt.load("i32", builder.zero, builder.true).ne(0))

    def _give_up(self, condition: Node) -> None:
        """Not at once, because a branch would keep LLVM from unrolling short loops."""
        if not condition.is_always(0):
            zero, always = self._builder.zero, self._builder.true
            self._doubt.store(zero, always, condition.choose(1, self._doubt.load("i32", zero, always)))

    def _shows_unwritten(self, read: Node) -> bool:
        """Unwritten memory is all ones. No arithmetic makes that float, but -1 is a common integer."""
        region = read.detail.region
        whole = (region.has_one_type or region.granule == read.bits // 8) and not region.is_renewed
        return read.is_float and whole and region.kind != "buffer" and "zero-memory" not in self._context.plan.quirks

    def _renew(self, region: Region) -> None:
        if region in self._flagged:
            self._fill(region, "flags", 4, self._builder.const("i32", -1))

    def _on_undefined(self, node: Node) -> None:
        self._give_up(node.args[1])
        self._replace(node, node.args[0])

    def _on_wait(self, node: Node) -> None:
        if "shared" in node.detail.orders:
            self._end_period()
        self._keep(node)

    def _end_period(self) -> None:
        for span in self._spans.values():
            self._give_up(span.overlaps(self._context.field("period").resized("i32")))

    def _on_sink(self, _: Node) -> None:
        """No undefined value gets this far."""

    def _claim_cell(self, cell: ArenaSlot, index: Node, guard: Node) -> None:
        c = self._context
        if "buffer" in c.plan.racing:
            return
        owner = c.field("ordinal").resized("i32") * c.interface.invocations + c.invocation() + 1
        self._take(cell, index, guard, owner)
        self._give_up(self._was_overwritten(cell, index, guard, owner))

    def _was_overwritten(self, cell: ArenaSlot, index: Node, guard: Node, stored: Node) -> Node:
        """By another lane of the same vector."""
        return guard & cell.load("i32", index, guard).ne(stored)

    def _check_read(self, node: Node) -> None:
        access, (index, guard) = node.detail, node.args
        if node in self._in_bulk:
            self._spans[access.region].cover(node, node.bits // 8, self._in_bulk[node])
        elif node in self._racing:
            self._share(node, node.bits // 8)
        if node not in self._unwritten:
            return
        if access.region.kind == "buffer":
            self._give_up(guard & self._written(access).load(f"i{node.bits}", index, guard).ne(-1))
        elif self._shows_unwritten(node):
            self._give_up(self._data(access).load(f"i{node.bits}", index, guard).eq(-1))
        else:
            for flag in self._cells(access, node.bits // 8, "flags", 4, fill=0xFF):
                self._give_up(flag.load("i32", index, guard).ne(0))

    def _check_write(self, node: Node) -> None:
        access, (index, guard, value) = node.detail, node.args
        region = access.region
        if node in self._racing:
            self._share(node, value.bits // 8)
        if region in self._spans:
            self._spans[region].cover(node, value.bits // 8)
        if region.kind == "buffer":
            has_owners = not (region.read or "buffer" in self._context.plan.racing)  # The host can tell from those.
            if not (has_owners or region.starts_defined):
                self._written(access).store(index, guard, value.as_int().like(-1))
        elif region in self._flagged:
            for flag in self._cells(access, value.bits // 8, "flags", 4, fill=0xFF):
                flag.store(index, guard, self._builder.zero)

    def _share(self, node: Node, size: int) -> None:
        """Between two barriers, an element of shared memory may have one user, or only readers.

        Its cell holds the period, then the user (all ones for several), then a bit for whether it was written.
        """
        c, (index, guard, *_) = self._context, node.args
        period = c.field("period").resized("i32") << self._user_bits + 1
        mine, several = period | c.invocation() << 1, period | (1 << self._user_bits) - 1 << 1
        for cell in self._cells(node.detail, size, "users", 4):
            before = cell.load("i32", index, guard)
            is_recent, is_mine = (before ^ period).below(2 << self._user_bits), (before & ~1).eq(mine)
            if node.op == "write":
                cell.store(index, guard, mine | 1)
                self._give_up((guard & is_recent & ~is_mine) | self._was_overwritten(cell, index, guard, mine | 1))
            else:
                self._give_up(is_recent & ~is_mine & (before & 1).ne(0))
                after = is_mine.choose(before, is_recent.choose(several, mine))
                changes = guard & after.ne(before)
                cell.store(index, changes, after)
                cell.store(index, self._was_overwritten(cell, index, changes, after), several)
