"""The executor's own form of a shader: what one invocation does, in scalars, with LLVM's names for operations."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spvdbg.devices.reference.ranges import FULL_RANGE, range_of

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "float": 32, "double": 64}
FLOATS = {16: "half", 32: "float", 64: "double"}
_PACKING = {"half": "<e", "float": "<f", "double": "<d"}
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "llvm.umax": 0, "mul": 1, "udiv": 1, "sdiv": 1}
_COMMUTATIVE = frozenset({"add", "or", "xor", "llvm.umax", "mul", "and"})


class Unsupported(Exception):
    """The executor can't run this shader. The message says why."""


class Node:
    """A value or an effect. Operators build further nodes, and take integers as signed."""

    __slots__ = ("args", "builder", "detail", "high", "low", "op", "type")

    def __init__(self, builder: Builder, op: str, type_: str, args: tuple[Node, ...], detail: Any = None) -> None:
        self.builder, self.op, self.type, self.args, self.detail = builder, op, type_, args, detail
        self.low, self.high = FULL_RANGE.get(type_, (0, 1))

    @property
    def bits(self) -> int:
        return BITS[self.type]

    @property
    def is_float(self) -> bool:
        return self.type[0] != "i"

    @property
    def original(self) -> Node:
        """What it is a copy of, if it is one."""
        node = self
        while node.op == "copy":
            node = node.args[0]
        return node

    def is_always(self, number: int) -> bool:
        return self.op == "const" and self.detail == number

    def become(self, other: Node) -> None:
        """Makes every user of this node a user of the other."""
        self.op, self.args = "copy", (other,)

    def like(self, other: Operand) -> Node:
        if not isinstance(other, Node):
            return self.builder.const(self.type, other)
        if other.type != self.type:
            raise ValueError(f"it mixes {self.type} and {other.type}")
        return other

    def apply(self, op: str, *others: Operand) -> Node:
        """An operation whose operands and result are all of this node's type."""
        if self.is_float != op.startswith(("f", "llvm.f", "libm.", "float.")):
            raise ValueError(f"it can't take {self.type}")
        return self.builder.pure(op.replace("float.", "llvm."), self.type, self, *map(self.like, others))

    def compare(self, predicate: str, other: Operand) -> Node:
        if self.is_float != predicate.startswith("fcmp"):
            raise ValueError(f"it can't take {self.type}")
        return self.builder.pure(predicate, "i1", self, self.like(other))

    def cast(self, op: str, type_: str) -> Node:
        return self if type_ == self.type else self.builder.pure(op, type_, self)

    def resized(self, type_: str, signed: bool = False) -> Node:
        if self.is_float or type_[0] != "i":
            raise ValueError("it needs integers")
        return self.cast("trunc" if BITS[type_] < self.bits else "sext" if signed else "zext", type_)

    def reinterpreted(self, type_: str) -> Node:
        if self.op == "const":
            return self.builder.const_bits(type_, self.detail)
        return self.args[0] if self.op == "bitcast" and self.args[0].type == type_ else self.cast("bitcast", type_)

    def as_int(self) -> Node:
        return self.reinterpreted(f"i{self.bits}")

    def choose(self, if_true: Operand, if_false: Operand) -> Node:
        model = if_true if isinstance(if_true, Node) else if_false
        if self.type != "i1" or not isinstance(model, Node):
            raise ValueError("it needs a boolean condition")
        yes, no = model.like(if_true), model.like(if_false)
        if self.op == "const" or yes is no:
            return yes if self.detail else no
        return self.builder.pure("select", model.type, self, yes, no)

    def eq(self, other: Operand) -> Node:
        return self.compare("fcmp oeq" if self.is_float else "icmp eq", other)

    def ne(self, other: Operand) -> Node:
        return self.compare("fcmp une" if self.is_float else "icmp ne", other)

    def below(self, other: Operand) -> Node:
        """Unsigned, so false for a negative index."""
        return self.compare("icmp ult", other)

    def __lt__(self, other: Operand) -> Node:
        return self.compare("fcmp olt" if self.is_float else "icmp slt", other)

    def __le__(self, other: Operand) -> Node:
        return self.compare("fcmp ole" if self.is_float else "icmp sle", other)

    def __gt__(self, other: Operand) -> Node:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Node:
        return self.like(other) <= self

    def __add__(self, other: Operand) -> Node:
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Node:
        return self.apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Node:
        return self.apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Node:
        return self.apply("fdiv", other)

    def __floordiv__(self, other: int) -> Node:
        return self.apply("udiv", other)

    def __mod__(self, other: int) -> Node:
        return self.apply("urem", other)

    def __and__(self, other: Operand) -> Node:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Node:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Node:
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> Node:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Node:
        return self.apply("lshr", other)

    def __invert__(self) -> Node:
        return self ^ -1

    def __neg__(self) -> Node:
        return self.apply("fneg") if self.is_float else self.like(0) - self

    def __abs__(self) -> Node:
        return self.apply("llvm.fabs") if self.is_float else (self < 0).choose(-self, self)


Operand = Node | int | float


@dataclass(eq=False)
class Block:
    index: int = -1
    """Its place in the program's order, in which a construct's blocks lie together, before its merge block."""
    phis: list[Node] = field(default_factory=list)
    """Each has an argument for each predecessor."""
    nodes: list[Node] = field(default_factory=list)
    predecessors: list[Block] = field(default_factory=list)
    conditions: list[Node] = field(default_factory=list)
    targets: list[Block] = field(default_factory=list)
    """Control goes to the target of the first condition that holds, else to the last."""
    merge: Block | None = None

    @property
    def passed(self) -> list[Node]:
        """The values that it gives to the phis of its targets."""
        return [phi.args[each.predecessors.index(self)] for each in self.targets for phi in each.phis]

    def link(self, target: Block, incoming: list[Node]) -> None:
        self.targets.append(target)
        if self not in target.predecessors:
            target.predecessors.append(self)
            for phi, value in zip(target.phis, incoming, strict=True):
                phi.args += (phi.like(value),)


@dataclass(eq=False)
class Loop:
    header: Block
    latch: Block
    """Its last block, which only jumps back."""
    position: int
    counted: bool = False
    """A counter rises towards a bound, so it ends."""
    trips: int | None = None
    """The most iterations, if the bounds are constants."""
    lockstep: bool = False
    """Invocations wait for each other in it, so none may get an iteration ahead."""

    def __contains__(self, block: Block) -> bool:
        return self.header.index <= block.index <= self.latch.index


class Subroutine(NamedTuple):
    """A pure computation on scalars, of which there is one copy. An `invoke` node has its name as the detail."""

    name: str
    parameters: list[Node]
    nodes: list[Node]
    result: Node


class Builder:
    """Holds a program, and appends to one of its blocks. It folds constants and never computes a value twice."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.loops: list[Loop] = []
        """An inner loop comes before its outer one."""
        self._constants: dict[tuple[str, int], Node] = {}
        self._known: dict[tuple[object, ...], Node] = {}
        self.loaded: dict[object, dict[tuple[object, ...], Node]] = defaultdict(dict)
        """For each memory, the block's loads that still hold."""
        self._subroutines: dict[Hashable, Subroutine] = {}
        self.true, self.false, self.zero = self.const("i1", 1), self.const("i1", 0), self.const("i32", 0)
        self.begin(Block())

    def begin(self, block: Block) -> None:
        block.index = len(self.blocks)
        self.blocks.append(block)
        self.resume(block)

    def resume(self, block: Block) -> None:
        self.block = block
        self._forget()

    def forget_loads(self) -> None:
        self.loaded.clear()

    def _forget(self) -> None:
        self._known.clear()
        self.forget_loads()

    def inside(self, loop: Loop) -> list[Block]:
        return self.blocks[loop.header.index : loop.latch.index + 1]

    def rewriting(self, block: Block) -> Iterator[Node]:
        """Empties a block and gives its nodes. Those that stay must be appended again."""
        nodes, block.nodes = block.nodes, []
        self.resume(block)
        for node in nodes:
            yield node
            if node.op == "wait":
                self._forget()

    def const(self, type_: str, number: int | float) -> Node:
        if type_ not in _PACKING:
            return self.const_bits(type_, int(number))
        try:
            packed = struct.pack(_PACKING[type_], number)
        except OverflowError:
            packed = struct.pack(_PACKING[type_], math.copysign(math.inf, number))
        return self.const_bits(type_, int.from_bytes(packed, "little"))

    def const_bits(self, type_: str, bits: int) -> Node:
        half = 1 << (BITS[type_] - 1)
        number = bits & 1 if type_ == "i1" else (bits + half) % (2 * half) - half
        if (node := self._constants.get((type_, number))) is None:
            node = self._constants[type_, number] = Node(self, "const", type_, (), number)
            if not node.is_float:
                node.low = node.high = number
        return node

    def pure(self, op: str, type_: str, *args: Node, detail: object = None) -> Node:
        key = (op, type_, args, detail)
        if (node := self._known.get(key)) is None:
            node = self._known[key] = self._simplified(op, type_, args) or self._computed(op, type_, args, detail)
        return node

    def effect(self, op: str, type_: str, *args: Node, detail: object = None) -> Node:
        node = Node(self, op, type_, args, detail)
        self.block.nodes.append(node)
        if op == "wait":  # a value that is kept across a wait costs memory traffic, and the clock moves on
            self._forget()
        return node

    def invoke(self, key: Hashable, body: Callable[..., Node], *args: Node) -> Node:
        """Only for unoptimised code, which LLVM takes far longer over when a block is long."""
        key = key, *(each.type for each in args)
        if key not in self._subroutines:
            inner = Builder()
            parameters = [Node(inner, "parameter", each.type, ()) for each in args]
            result = body(*parameters)
            self._subroutines[key] = Subroutine(f"sub{len(self._subroutines)}", parameters, inner.block.nodes, result)
        return self.pure("invoke", self._subroutines[key].result.type, *args, detail=self._subroutines[key].name)

    def subroutine(self, name: str) -> Subroutine:
        return next(each for each in self._subroutines.values() if each.name == name)

    def bounded(self, node: Node, low: int, high: int) -> Node:
        """The same value, known to lie in a range."""
        narrowed = self.effect("copy", node.type, node)
        narrowed.low, narrowed.high = low, high
        return narrowed

    def _simplified(self, op: str, type_: str, args: tuple[Node, ...]) -> Node | None:
        neutral = (1 if type_ == "i1" else -1) if op == "and" else _NEUTRAL.get(op)
        if neutral is not None and args[1].is_always(neutral):
            return args[0]
        if neutral is not None and op in _COMMUTATIVE and args[0].is_always(neutral):
            return args[1]
        return None

    def _computed(self, op: str, type_: str, args: tuple[Node, ...], detail: object) -> Node:
        bounds = range_of(op, type_, args)
        if bounds and bounds[0] == bounds[1]:
            return self.const_bits(type_, bounds[0])
        node = self.effect(op, type_, *args, detail=detail)
        if bounds:
            node.low, node.high = bounds
        return node
