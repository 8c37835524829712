"""Turns reads and writes into loads and stores, with the checks that each needs."""

from spvdbg.devices.reference import races
from spvdbg.devices.reference.arena import Arena, Memory, Place, Stop
from spvdbg.devices.reference.context import Context
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.plan import Access, Region, Site, Wait
from spvdbg.devices.reference.taint import maybe_tainted, maybe_unwritten, propagated

_UNWRITTEN = -1
"""The taint of memory that nothing has written. A read exchanges it for its own site."""


class Checks:
    def __init__(self, c: Context, arena: Arena) -> None:
        self._context, self._builder, self._arena = c, c.builder, arena
        checks = c.plan.checks
        self._unwritten = maybe_unwritten(c.builder) if checks else set()
        self._tainted = maybe_tainted(c.builder, self._unwritten) if checks else set()
        self._racing = races.may_race(c.builder, c.plan.claims != "invocation") if checks else set()
        self._shadowed = {each.detail.region for each in self._unwritten} | self._tainted
        self._with_readers = {each.detail.region for each in self._racing if each.op == "read" or each.detail.atomic}
        self._taints: dict[Node, Node] = {}
        self._memories: dict[tuple[Region, str], Memory] = {}
        self.synced = arena.reserve(16 * arena.lanes)
        """For each invocation, and for shared memory and buffers: the clock at its last subgroup barrier."""

    def insert(self) -> None:
        builder = self._builder
        tainted_phis = [(block, phi) for block in builder.blocks for phi in block.phis if phi in self._tainted]
        for block, phi in tainted_phis:
            self._taints[phi] = Node(builder, "phi", "i32", ())
            block.phis.append(self._taints[phi])
        for block in builder.blocks:
            for node in builder.rewriting(block):
                _REWRITES.get(node.op, Checks._keep)(self, node)
        for _, phi in tainted_phis:
            self._taints[phi].args = tuple(map(self._taint, phi.args))

    def _taint(self, node: Node) -> Node:
        return self._taints.get(node, self._builder.zero)

    def _keep(self, node: Node) -> None:
        self._builder.block.nodes.append(node)
        if node in self._tainted:
            self._taints[node] = propagated(node, [self._taint(each) for each in node.args])

    def _replace(self, node: Node, value: Node) -> None:
        node.become(value)
        self._builder.block.nodes.append(node)

    def _report(self, node: Node) -> None:
        report(self._context, node.detail, *node.args)

    def _undefined(self, node: Node) -> None:
        value, when, *shown = node.args
        inherited = propagated(node, [self._taint(value), self._taint(when)])
        fresh = when & inherited.eq(0)
        report(self._context, node.detail, fresh, *shown)
        self._replace(node, value)
        self._taints[node] = fresh.choose(node.detail, inherited)

    def _sink(self, node: Node) -> None:
        self._report_taint(node.args[0], self._builder.true, Site("sink", *node.detail))

    def _report_taint(self, value: Node, guard: Node, site: Site) -> None:
        if not (taint := self._taint(value)).is_always(0):
            report(self._context, self._context.sites.add(site), guard & taint.ne(0), other=taint)

    def _peek(self, node: Node) -> None:
        self._replace(node, self._data(node.detail).load(f"i{node.bits}", *node.args).reinterpreted(node.type))

    def _read(self, node: Node) -> None:
        access, (index, guard), size = node.detail, node.args, node.bits // 8
        self._claim(access, index, guard, size)
        if node in self._racing:
            self._stamp(access, index, guard, size, None)
        if node in self._tainted:
            self._taints[node] = self._read_taint(node)
        self._peek(node)

    def _read_taint(self, node: Node) -> Node:
        access, (index, guard) = node.detail, node.args
        if access.region.kind == "buffer":
            taint = self._builder.zero
            unwritten = guard & self._written(access).load(f"i{node.bits}", index, guard).ne(-1)
        else:
            cells = self._cells(access, node.bits // 8, "taints", 4)
            taint = propagated(node, [each.load("i32", index, guard) for each in cells])
            if node not in self._unwritten:
                return taint
            unwritten = taint.eq(_UNWRITTEN)
        site = self._context.sites.add(_site("unwritten", access, "reads"))
        report(self._context, site, unwritten, index)
        return unwritten.choose(site, taint)

    def _write(self, node: Node) -> None:
        access, (index, guard, value) = node.detail, node.args
        region, bits = access.region, value.as_int()
        self._claim(access, index, guard, value.bits // 8)
        if node in self._racing:
            self._stamp(access, index, guard, value.bits // 8, bits)
        self._data(access).store(index, guard, bits)
        if region.kind == "buffer":
            self._report_taint(value, guard, _site("sink", access, "a buffer"))
            if not region.starts_defined:
                self._written(access).store(index, guard, bits.like(-1))
        elif region in self._shadowed:
            for cell in self._cells(access, value.bits // 8, "taints", 4):
                cell.store(index, guard, self._taint(value))

    def _claim(self, access: Access, index: Node, guard: Node, size: int) -> None:
        """Stops the launch if an element of a buffer that it writes already has another owner."""
        c = self._context
        if not (c.plan.claims and access.region.kind == "buffer" and access.region.written):
            return
        owner = c.field("ordinal").resized("i32")
        if c.plan.claims == "invocation":
            owner = owner * c.interface.invocations + c.invocation()
        owner += 1
        for cell in self._cells(access, size, "owners", 4):
            before = cell.load("i32", index, guard)
            cell.store(index, guard, owner)
            clash = before.ne(0) & before.ne(owner)
            if c.plan.claims == "invocation" and c.plan.width > 1:  # another lane may have claimed it just now
                clash |= guard & cell.load("i32", index, guard).ne(owner)
            self._builder.effect("stop", "void", clash, detail=Stop.CLASH)

    def _stamp(self, access: Access, index: Node, guard: Node, size: int, stored: Node | None) -> None:
        c, region = self._context, access.region
        verb = "reads" if stored is None else "writes"
        site = c.sites.add(_site("access", access, f"atomically {verb}" if access.atomic else verb))
        tag = site << races.FLAG_BITS | races.WRITES * (stored is not None) | races.ATOMIC * access.atomic
        if region not in self._with_readers:
            plane: Node | int = 0
        else:
            plane = c.field(f"plane{region.slot}") if region.kind == "buffer" else _cell_count(region) * 8
        for number, cell in enumerate(self._cells(access, size, "stamps", 8)):
            common = self._address(cell), cell.stride, plane, int(region.kind == "buffer"), tag, c.invocation(), index
            if stored is None:
                call(c, "check_read", guard, *common)
            else:
                width = region.granule if region.overlaid else size
                part = (stored >> 8 * width * number).resized(f"i{8 * width}")
                data = self._data(access._replace(offset=access.offset + width * number))
                call(c, f"check_write.{part.type}", guard, *common, self._address(data), access.stride, part)

    def _wait(self, node: Node) -> None:
        barrier: Wait = node.detail
        kinds = sorted(barrier.orders) if barrier.scope == "subgroup" and self._racing else []
        # The first note is for those that go on before this invocation does.
        self._note_clock(kinds, ahead=1)
        self._builder.effect("wait", "void", detail=barrier)
        self._note_clock(kinds, ahead=0)

    def _note_clock(self, kinds: list[str], ahead: int) -> None:
        c = self._context
        for kind in kinds:
            clock = self._arena.variable("clock").load("i64", c.builder.zero, c.builder.true) + c.field("tick") * ahead
            Place(self.synced, 16, 8 * (kind == "buffer")).store(c.invocation(), c.builder.true, clock)

    def _acquire(self, node: Node) -> None:
        for kind in sorted(node.detail) if self._racing else ():
            call(self._context, "acquire", self._builder.true, int(kind == "buffer"))

    def _address(self, place: Place) -> Node:
        return self._builder.pure("address", "i64", detail=place)

    def _data(self, access: Access) -> Place:
        return Place(self._memory(access.region, "data"), access.stride, access.offset)

    def _written(self, access: Access) -> Place:
        """A byte for each of a buffer's, which is 0 until that is written."""
        return Place(self._memory(access.region, "written"), access.stride, access.offset)

    def _cells(self, access: Access, size: int, part: str, cell_bytes: int) -> list[Place]:
        region = access.region
        memory, stride = self._memory(region, part), access.stride // region.granule * cell_bytes
        offsets = range(access.offset, access.offset + (size if region.overlaid else 1), region.granule)
        return [Place(memory, stride, offset // region.granule * cell_bytes) for offset in offsets]

    def _memory(self, region: Region, part: str) -> Memory:
        if region.kind == "buffer":
            return self._arena.external(f"{part}{region.slot}")
        if (region, part) not in self._memories:
            # All ones are a NaN as data, and _UNWRITTEN as a taint.
            zeroed = region.starts_defined or (part == "data" and "zero-memory" in self._context.plan.quirks)
            planes = 3 if region in self._with_readers else 1
            size = {"data": region.size, "taints": 4 * _cell_count(region), "stamps": 8 * planes * _cell_count(region)}
            fill = None if part == "stamps" else 0 if zeroed else 0xFF
            self._memories[region, part] = self._arena.reserve(size[part], fill=fill, per_lane=region.kind == "private")
        return self._memories[region, part]


_REWRITES = {
    "read": Checks._read,
    "peek": Checks._peek,
    "write": Checks._write,
    "undefined": Checks._undefined,
    "sink": Checks._sink,
    "report": Checks._report,
    "wait": Checks._wait,
    "acquire": Checks._acquire,
}


def call(c: Context, helper: str, guard: Node, *arguments: Node | int, result: str = "void") -> Node:
    """Calls a function of runtime.ll for each invocation whose guard holds; only once, if all would pass the same."""
    nodes = (each if isinstance(each, Node) else c.builder.const("i64", each) for each in arguments)
    return c.builder.effect("call", result, guard, *nodes, detail=helper)


def report(c: Context, site: int, guard: Node, *shown: Node, other: Node | int = 0) -> None:
    if not guard.is_always(0):
        call(c, "report", guard, site, other, c.invocation(), *(*shown, 0, 0, 0)[:3])


def _site(kind: str, access: Access, text: str) -> Site:
    return Site(kind, access.position, text, access.variable, access.region.slot, access)  # type: ignore[arg-type]


def _cell_count(region: Region) -> int:
    return -(-region.size // region.granule)
