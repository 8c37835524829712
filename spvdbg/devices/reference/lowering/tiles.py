"""The values of cooperative matrices. Each lies in a tile of memory, which only the instruction that makes it writes.

Slot s of a tile belongs to invocation s % sharers, as its component s // sharers.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.plan import Access, Region, Wait
from spvdbg.spirv.types import Type

_ACCUMULATOR = 2
_MOST_ELEMENTS = 1 << 20


class Tile:
    def __init__(self, c: Context, type_: Type, start: Node | None = None) -> None:
        """With no start it is a new one, of zeros."""
        if type_.tile is None:
            raise ValueError("it needs a cooperative matrix")
        self._context, self.type, (self.rows, self.columns, *_) = c, type_, type_.tile
        if self.rows * self.columns > _MOST_ELEMENTS:
            raise Unsupported(f"a cooperative matrix has over {_MOST_ELEMENTS:,} elements")
        self.sharers, self.length, self.scalar = c.sharers(type_), c.length(type_), c.scalar_type(type_.element)
        size, is_other = type_.element.packed_bytes, "other-fragments" in c.plan.quirks
        self._by_columns = is_other and type_.tile.use in (_ACCUMULATOR, None)
        self._backwards = is_other and not self._by_columns
        pool = c.regions.setdefault(self.scalar, Region("exchange", starts_defined=True, granule=size))
        self._access = Access(pool, size, 0, c.position)
        self.start = start or c.builder.const("i32", pool.size // size)
        if start is None:
            pool.size += size * self.length * (c.interface.invocations + -c.interface.invocations % self.sharers)

    @classmethod
    def of(cls, c: Context, type_: Type, element: Callable[[Node, Node, Node, Node], Node]) -> "Tile":
        """`element` gets a component's number, its row and column, and whether it is an element at all."""
        tile = cls(c, type_)
        c.repeat(tile.length, lambda number: tile.set(number, element(number, *tile.place(number))))
        return tile

    @classmethod
    def operand(cls, c: Context, index: int) -> "Tile":
        return cls(c, c.module.type_of(c.instruction.id_at(index)), c.scalar(index))

    @property
    def lane(self) -> Node:
        return self._context.invocation() % self.sharers

    def place(self, number: Node) -> tuple[Node, Node, Node]:
        """The row and the column of one of this invocation's components, and whether it is an element at all."""
        slot, count = number * self.sharers + self.lane, self.rows * self.columns
        is_element, slot = slot < count, slot.apply("llvm.smin", count - 1) if count % self.sharers else slot
        slot = slot.like(count - 1) - slot if self._backwards else slot
        if self._by_columns:
            return slot % self.rows, slot // self.rows, is_element
        return slot // self.columns, slot % self.columns, is_element

    def own(self, number: Node) -> Node:
        return self._read(number * self.sharers + self.lane)

    def at(self, row: Node, column: Node) -> Node:
        """Any invocation's element. Call `meet` before and after."""
        slot = column * self.rows + row if self._by_columns else row * self.columns + column
        return self._read(slot.like(self.rows * self.columns - 1) - slot if self._backwards else slot)

    def set(self, number: Node, value: Node) -> None:
        if value.type != self.scalar:
            raise ValueError("its result is not of the type that it declares")
        builder, index = self._context.builder, self._index(number * self.sharers + self.lane)
        builder.effect("write", "void", index, builder.true, value, detail=self._access)

    def _index(self, slot: Node) -> Node:
        return self.start + self._context.invocation() // self.sharers * (self.sharers * self.length) + slot

    def _read(self, slot: Node) -> Node:
        builder = self._context.builder
        return builder.effect("read", self.scalar, self._index(slot), builder.true, detail=self._access)

    def copied(self) -> "Tile":
        return Tile.of(self._context, self.type, lambda number, *_: self.own(number))

    def meet(self) -> None:
        """The lanes of a vector are in step as it is."""
        if self._context.plan.width % self.sharers:
            self._context.builder.effect("wait", "void", detail=Wait())

    def check_uniform(self, operands: Sequence[Node] = ()) -> None:
        """If each invocation finds the next one here, with the same operands, then all are."""
        c, builder = self._context, self._context.builder
        if not c.plan.checks or self.sharers == 1:
            return
        varying = (each.as_int().resized("i64") for each in operands if each.op != "const")
        digest = reduce(lambda total, each: total * 0x9E3779B97F4A7C15 + each, varying, builder.const("i64", 0)) * 2 + 1
        room = Region("exchange", 8 * (c.interface.invocations + self.sharers), starts_defined=True)
        access = Access(c.regions.setdefault("attendance", room), 8, 0, c.position)
        self.meet()
        builder.effect("write", "void", c.invocation(), builder.true, digest, detail=access)
        self.meet()
        following = c.invocation() - self.lane + (self.lane + 1) % self.sharers
        theirs = builder.effect("read", "i64", following, builder.true, detail=access)
        self.meet()
        builder.effect("write", "void", c.invocation(), builder.true, digest.like(0), detail=access)
        sharing = f"the {self.sharers} invocations that share the matrix"
        c.undefined_behaviour(theirs, theirs.eq(0), f"only some of {sharing} reach it")
        c.undefined_behaviour(theirs, theirs.ne(0) & theirs.ne(digest), f"an operand differs between {sharing}")


def with_tiles(c: Context, type_: Type, value: Value, change: Callable[[Tile], Tile]) -> Value:
    """A value with each cooperative matrix in it changed."""
    if not holds_tiles(type_):
        return value
    parts = zip(c.packed_layout.scalars(type_), value, strict=True)
    return tuple(change(Tile(c, part, scalar)).start if part.tile else scalar for (_, part), scalar in parts)


def holds_tiles(type_: Type) -> bool:
    return type_.kind != "pointer" and (type_.tile is not None or any(map(holds_tiles, set(type_.parts))))
