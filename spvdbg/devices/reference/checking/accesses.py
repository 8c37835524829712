"""Turns reads and writes into loads and stores. Subclasses add the checks."""

from spvdbg.devices.reference.arena import Arena, ArenaSlot, Memory, Stop
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.plan import Access, Region


class Accesses:
    """A method `_on_OP` rewrites each node of that op."""

    def __init__(self, c: Context, arena: Arena) -> None:
        self._context, self._builder, self._arena = c, c.builder, arena
        self._memories: dict[tuple[Region, str], Memory] = {}

    def rewrite(self) -> None:
        methods = {name[4:]: getattr(self, name) for name in dir(self) if name.startswith("_on_")}
        for block in self._builder.blocks:
            for node in self._builder.rewriting(block):
                methods.get(node.op, self._keep)(node)

    def _keep(self, node: Node) -> None:
        self._builder.block.nodes.append(node)

    def _replace(self, node: Node, value: Node) -> None:
        node.become(value)
        self._builder.block.nodes.append(node)

    def _on_report(self, node: Node) -> None:
        report(self._context, node.detail, *node.args)

    def _on_call(self, node: Node) -> None:
        self._keep(node)
        self._builder.forget_loads()

    def _on_renew(self, node: Node) -> None:
        if node.detail.is_renewed:
            self._renew(node.detail)

    def _renew(self, region: Region) -> None:
        pass

    def _fill(self, region: Region, part: str, cell_bytes: int, value: Node) -> None:
        """Each cell of one of an invocation's own shadows."""
        memory = self._memory(region, part, region.cells * cell_bytes, 0xFF)
        for cell in range(region.cells):
            ArenaSlot(memory, cell_bytes, cell * cell_bytes).store(self._builder.zero, self._builder.true, value)

    def _on_peek(self, node: Node) -> None:
        """A read that is the executor's own, and so is not checked."""
        self._replace(node, self._data(node.detail).load(f"i{node.bits}", *node.args).reinterpreted(node.type))

    def _on_read(self, node: Node) -> None:
        self._claim(node.detail, node.args[0], node.args[1], node.bits // 8)
        self._check_read(node)
        self._on_peek(node)

    def _on_write(self, node: Node) -> None:
        index, guard, value = node.args
        self._claim(node.detail, index, guard, value.bits // 8)
        self._check_write(node)
        self._data(node.detail).store(index, guard, value.as_int())

    def _check_read(self, node: Node) -> None:
        pass

    def _check_write(self, node: Node) -> None:
        pass

    def _claim(self, access: Access, index: Node, guard: Node, size: int) -> None:
        """Stops the launch if an element of a buffer that it writes already has another owner."""
        if self._context.plan.optimised and access.region.kind == "buffer" and access.region.written:
            for cell in self._cells(access, size, "owners", 4):
                self._claim_cell(cell, index, guard)

    def _claim_cell(self, cell: ArenaSlot, index: Node, guard: Node) -> None:
        """What one thread does, it does in order, so only threads must keep apart."""
        self._take(cell, index, guard, self._context.field("thread").resized("i32"))

    def _take(self, cell: ArenaSlot, index: Node, guard: Node, owner: Node) -> None:
        before = cell.load("i32", index, guard)
        cell.store(index, guard, owner)
        self._give_up(before.ne(0) & before.ne(owner))

    def _give_up(self, condition: Node) -> None:
        if not condition.is_always(0):
            self._builder.effect("stop", "void", condition, detail=Stop.GAVE_UP)

    def _data(self, access: Access) -> ArenaSlot:
        # All ones are a NaN, so that unwritten memory shows in the result.
        zeroed = access.region.starts_defined or "zero-memory" in self._context.plan.quirks
        memory = self._memory(access.region, "data", access.region.size, 0 if zeroed else 0xFF)
        return ArenaSlot(memory, access.stride, access.offset)

    def _written(self, access: Access) -> ArenaSlot:
        """A byte for each of a buffer's, which is 0 until that is written."""
        return ArenaSlot(self._arena.external(f"written{access.region.slot}"), access.stride, access.offset)

    def _cells(
        self, access: Access, size: int, part: str, cell_bytes: int, *, fill: int | None = None, planes: int = 1
    ) -> list[ArenaSlot]:
        """The cells of a shadow that an access covers."""
        region = access.region
        memory = self._memory(region, part, region.cells * cell_bytes * planes, fill)
        stride = access.stride // region.granule * cell_bytes
        offsets = range(access.offset, access.offset + (1 if region.has_one_type else size), region.granule)
        return [ArenaSlot(memory, stride, offset // region.granule * cell_bytes) for offset in offsets]

    def _memory(self, region: Region, part: str, size: int, fill: int | None) -> Memory:
        if (memory := self._memories.get((region, part))) is None:
            if region.kind == "buffer":
                memory = self._arena.external(f"{part}{region.slot}")
            else:
                memory = self._arena.reserve(size, fill=fill, per_lane=region.kind == "private")
            self._memories[region, part] = memory
        return memory


def call(c: Context, helper: str, guard: Node, *arguments: Node | int, result: str = "void") -> Node:
    """Calls a function of runtime.ll for each invocation whose guard holds; only once, if all would pass the same."""
    nodes = (each if isinstance(each, Node) else c.builder.const("i64", each) for each in arguments)
    if not helper.startswith("report"):
        c.builder.forget_loads()
    return c.builder.effect("call", result, guard, *nodes, detail=helper)


def report(c: Context, site: int, guard: Node, *shown: Node) -> None:
    if not guard.is_always(0):
        call(c, "report", guard, site, 0, c.invocation(), *shown, *[0] * (3 - len(shown)))
