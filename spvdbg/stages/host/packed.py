"""A graph's calls of packed functions, such as a KV cache's attention. The oracle can't run them.

Each takes what it gave in the test, and the tensors that it is given count as results of the graph.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from spvdbg.stages.nodes import (
    BufferLoad,
    BufferStore,
    BufferVar,
    CannotRun,
    Const,
    ExternFunc,
    For,
    If,
    Op,
    PrimFunc,
    RelaxCall,
    TupleType,
    TvmNode,
    Var,
)
from spvdbg.stages.saved import PackedCall

READ_CONDITION = "vm.builtin.read_if_cond"
"""The VM calls this at every branch."""
OPERATORS = {
    **{name: f"relax.run.{name}" for name in ("unique", "nonzero", "shape_to_tensor", "print", "assert_op")},
    **{name: f"vm.builtin.{name}" for name in ("tensor_to_shape", "call_py_func")},
}
"""The packed function that each of these becomes."""
_CALLING = ("call_dps_packed", "call_pure_packed", "call_inplace_packed")


def function_called(node: TvmNode) -> str | None:
    """The packed function that a node of a graph calls, if any."""
    if isinstance(node, If):
        return READ_CONDITION
    if not isinstance(node, RelaxCall):
        return None
    callee = node.operands[0] if node.callee.label in _CALLING else node.callee
    if isinstance(callee, Op):
        return OPERATORS.get(callee.name)
    return callee.name if isinstance(callee, ExternFunc) else None


def output_count(node: TvmNode) -> int:
    """How many of the tensors that such a call passes, at the end, are there only to be written."""
    if not isinstance(node, RelaxCall) or node.callee.label != "call_dps_packed":
        return 0
    return len(type_.fields) if isinstance(type_ := node.types[0], TupleType) else 1


def numbers_in(values: Iterable[Any]) -> Iterator[float]:
    """Of a call's operands, with the extents of shapes."""
    for value in values:
        if isinstance(value, int | float):
            yield value
        elif isinstance(value, list | tuple):
            yield from numbers_in(value)


class RecordedCalls:
    """Calls of one function with the same numbers are taken in their order."""

    def __init__(self, calls: Sequence[PackedCall]) -> None:
        self.names = {each.function for each in calls}
        self._waiting: dict[object, deque[tuple[int, PackedCall]]] = defaultdict(deque)
        for index, call in enumerate(calls):
            self._waiting[_key(call.function, call.numbers)].append((index, call))

    def take(self, function: str, operands: Iterable[Any]) -> tuple[int, PackedCall]:
        """With its index among all."""
        if not (waiting := self._waiting[_key(function, numbers_in(operands))]):
            raise CannotRun(f"a call of the packed function {function} that was not recorded")
        return waiting.popleft()

    def check_all_taken(self) -> None:
        for _, call in (each[0] for each in self._waiting.values() if each):
            raise CannotRun(f"a graph that makes fewer calls of {call.function} than were recorded")


def _key(function: str, numbers: Iterable[float]) -> object:
    with np.errstate(over="ignore"):  # A float may have passed through 32 bits.
        return function, *(np.float32(each).tobytes() if isinstance(each, float) else each for each in numbers)


@lru_cache(maxsize=256)
def copying(dtype: str, shape: tuple[int, ...]) -> PrimFunc:
    """Copies its first argument to its second."""
    zero, one = Const(0, "int64"), Const(1, "int64")
    extents = tuple(Const(each, "int64") for each in shape)
    indices = tuple(Var(f"i{axis}", "int64") for axis in range(len(shape)))
    source, target = (BufferVar(name, dtype, extents, (), zero, "global") for name in ("source", "target"))
    body: TvmNode = BufferStore(target, BufferLoad(source, indices, dtype), indices)
    for index, extent in zip(reversed(indices), reversed(extents), strict=True):
        body = For(index, zero, extent, one, body)
    return PrimFunc((source, target), body)
