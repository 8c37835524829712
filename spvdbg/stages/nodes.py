"""TIR and Relax as plain data, with a class for each kind of node. Most have the names that TVM gives them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeGuard, TypeVar

_REDUCTION_AXIS = 2  # TVM's kCommReduce
_Kind = TypeVar("_Kind", bound="TvmNode")


class CannotRun(Exception):
    """A stage has something that the oracle doesn't run. The message names it."""


@dataclass(frozen=True, eq=False, repr=False)
class TvmNode:
    """Nodes are compared by identity. A variable or a buffer is one node wherever it is used."""

    @property
    def label(self) -> str:
        """What a message calls it."""
        return getattr(self, "name", "") or type(self).__name__

    @cached_property
    def children(self) -> tuple["TvmNode", ...]:
        """The nodes in its fields, for code that treats every kind alike."""
        found: list[TvmNode] = []
        for field in self.__dataclass_fields__:
            value = getattr(self, field)
            found += (each for each in (value if isinstance(value, tuple) else [value]) if isinstance(each, TvmNode))
        return tuple(found)

    @cached_property
    def within(self) -> list["TvmNode"]:
        """Itself and all below it."""
        return list(walk([self]))

    def all_of(self, kind: type[_Kind]) -> list[_Kind]:
        """The nodes of that class within it."""
        return [each for each in self.within if isinstance(each, kind)]


@dataclass(frozen=True, eq=False, repr=False)
class Unknown(TvmNode):
    """Stands for something that has no class here."""

    name: str


# Types and variables


@dataclass(frozen=True, eq=False, repr=False)
class TensorType(TvmNode):
    shape: tuple[TvmNode, ...]
    dtype: str


@dataclass(frozen=True, eq=False, repr=False)
class ShapeType(TvmNode):
    shape: tuple[TvmNode, ...]


@dataclass(frozen=True, eq=False, repr=False)
class TupleType(TvmNode):
    fields: tuple[TvmNode, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Var(TvmNode):
    name: str
    """Only for show: two variables may share one."""
    dtype: str
    relax_type: TensorType | ShapeType | None = None


@dataclass(frozen=True, eq=False, repr=False)
class BufferVar(TvmNode):
    name: str
    dtype: str
    shape: tuple[TvmNode, ...]
    strides: tuple[TvmNode, ...]
    """Empty if its rows follow one another."""
    offset: TvmNode
    scope: str


# TIR's expressions


@dataclass(frozen=True, eq=False, repr=False)
class Const(TvmNode):
    value: int | float
    dtype: str


@dataclass(frozen=True, eq=False, repr=False)
class StringImm(TvmNode):
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class PrimCall(TvmNode):
    """An operator or an intrinsic, which may also stand as a statement."""

    name: str
    """TVM's, in lower case: `add`, `exp`."""
    operands: tuple[TvmNode, ...]
    dtype: str


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(TvmNode):
    vectors: tuple[TvmNode, ...]
    indices: tuple[TvmNode, ...]
    dtype: str


@dataclass(frozen=True, eq=False, repr=False)
class BufferLoad(TvmNode):
    buffer: BufferVar
    indices: tuple[TvmNode, ...]
    dtype: str


@dataclass(frozen=True, eq=False, repr=False)
class Let(TvmNode):
    variable: Var
    value: TvmNode
    body: TvmNode


# TIR's statements. Relax has Seq, Bind and If too.


@dataclass(frozen=True, eq=False, repr=False)
class Seq(TvmNode):
    items: tuple[TvmNode, ...] = ()
    """In Relax, bindings and then the result."""


@dataclass(frozen=True, eq=False, repr=False)
class Bind(TvmNode):
    variable: Var | BufferVar
    value: TvmNode


@dataclass(frozen=True, eq=False, repr=False)
class If(TvmNode):
    condition: TvmNode
    then: TvmNode
    otherwise: TvmNode | None = None


@dataclass(frozen=True, eq=False, repr=False)
class While(TvmNode):
    condition: TvmNode
    body: TvmNode


@dataclass(frozen=True, eq=False, repr=False)
class For(TvmNode):
    variable: Var
    start: TvmNode
    extent: TvmNode
    step: TvmNode
    body: TvmNode
    thread_tag: str = ""
    is_launched: bool = False
    """TVM has turned the loop's binding to threads into an extent of the launch."""

    @property
    def thread_axis(self) -> str:
        """The one that it is bound to, such as `threadIdx.x`. A virtual thread has none."""
        return self.thread_tag if self.thread_tag.startswith(("blockIdx", "threadIdx")) else ""


@dataclass(frozen=True, eq=False, repr=False)
class BufferStore(TvmNode):
    buffer: BufferVar
    value: TvmNode
    indices: tuple[TvmNode, ...]
    line: str | None = None
    """As `file.py:12`, if it was written by hand."""


@dataclass(frozen=True, eq=False, repr=False)
class AllocBuffer(TvmNode):
    buffer: BufferVar


@dataclass(frozen=True, eq=False, repr=False)
class DeclBuffer(TvmNode):
    buffer: BufferVar
    data: TvmNode


@dataclass(frozen=True, eq=False, repr=False)
class MatchBuffer(TvmNode):
    """Makes a buffer of a region of another."""

    buffer: BufferVar
    source: BufferVar
    corner: tuple[TvmNode, ...]
    extents: tuple[TvmNode, ...]


@dataclass(frozen=True, eq=False, repr=False)
class BlockAxis(TvmNode):
    variable: Var
    start: TvmNode
    value: TvmNode
    iter_type: int

    @property
    def is_reduction(self) -> bool:
        return self.iter_type == _REDUCTION_AXIS


@dataclass(frozen=True, eq=False, repr=False)
class SBlock(TvmNode):
    """A schedule's block, with the values that its axes are given."""

    predicate: TvmNode
    axes: tuple[BlockAxis, ...]
    buffers: Seq
    """What it allocates and matches."""
    init: Seq
    body: TvmNode


@dataclass(frozen=True, eq=False, repr=False)
class ReduceScope(TvmNode):
    """Says how a reduction across threads, in its body, combines two values."""

    left: tuple[Var, ...]
    right: tuple[Var, ...]
    results: tuple[TvmNode, ...]
    identities: tuple[TvmNode, ...]
    body: TvmNode


@dataclass(frozen=True, eq=False, repr=False)
class PrimFunc(TvmNode):
    parameters: tuple[Var | BufferVar, ...]
    body: TvmNode
    launch_axes: tuple[str, ...] = ()
    """Of a kernel: those whose extents follow its arguments in a launch."""


# Relax


@dataclass(frozen=True, eq=False, repr=False)
class Callee(TvmNode):
    name: str


class Op(Callee):
    """One of TVM's operators."""


class GlobalVar(Callee):
    """A function of the same module."""


class ExternFunc(Callee):
    """A packed function."""


@dataclass(frozen=True, eq=False, repr=False)
class RelaxCall(TvmNode):
    callee: TvmNode
    operands: tuple[TvmNode, ...]
    types: tuple[TvmNode, ...]
    in_place: tuple[int, ...] = ()
    """For each output of `call_tir_inplace`, the input that it overwrites, or -1."""


@dataclass(frozen=True, eq=False, repr=False)
class TupleExpr(TvmNode):
    fields: tuple[TvmNode, ...]


@dataclass(frozen=True, eq=False, repr=False)
class TupleGetItem(TvmNode):
    source: TvmNode
    index: int


@dataclass(frozen=True, eq=False, repr=False)
class ShapeExpr(TvmNode):
    extents: tuple[TvmNode, ...]


@dataclass(frozen=True, eq=False, repr=False)
class TensorConstant(TvmNode):
    shape: tuple[TvmNode, ...]
    dtype: str
    data: bytes


@dataclass(frozen=True, eq=False, repr=False)
class RelaxFunction(TvmNode):
    parameters: tuple[Var | BufferVar, ...]
    body: TvmNode


def walk(roots: Iterable[TvmNode]) -> Iterator[TvmNode]:
    """Each node once, after its children, which for statements is the program's order."""
    seen: set[TvmNode] = set()
    stack = [(each, False) for each in reversed(list(roots))]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((each, False) for each in reversed(node.children))]


def expect(node: TvmNode, kind: type[_Kind]) -> _Kind:
    if isinstance(node, kind):
        return node
    raise CannotRun(node.name if isinstance(node, Unknown) else f"{node.label} in place of a {kind.__name__}")


def integer(node: TvmNode) -> int:
    if isinstance(node, Const) and isinstance(node.value, int):
        return node.value
    raise CannotRun(f"{node.label} where a constant is needed")


def dtype_of(node: TvmNode) -> str:
    """Empty for what is no expression of TIR."""
    while isinstance(node, Let):
        node = node.body
    return node.dtype if isinstance(node, Const | Var | BufferVar | PrimCall | Shuffle | BufferLoad) else ""


def is_constant(node: TvmNode, value: int) -> bool:
    return isinstance(node, Const) and node.value == value


def is_call(node: TvmNode, *names: str) -> TypeGuard[PrimCall]:
    return isinstance(node, PrimCall) and node.name in names


def unwrapped(node: TvmNode, name: str) -> TvmNode:
    """The operand, if it is a call of that intrinsic, and otherwise the node itself."""
    return node.operands[0] if is_call(node, name) and node.operands else node


def thread_loops(node: TvmNode) -> list[For]:
    """Those within it that are bound to threads or workgroups."""
    return [each for each in node.all_of(For) if each.thread_axis]
