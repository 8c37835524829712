"""Overruns that are certain from a function's text alone, so that a test which passes can be told of them for free."""

from collections.abc import Iterator, Mapping

from spvdbg.stages.nodes import (
    BufferLoad,
    BufferStore,
    Const,
    For,
    PrimFunc,
    SBlock,
    Seq,
    TvmNode,
    Unknown,
    integer,
    is_call,
    is_constant,
)
from spvdbg.stages.text import as_text

_Ranges = Mapping[TvmNode, tuple[int, int]]
_GUARDS = ("if_then_else", "select", "and", "or")


def certain_overruns(function: TvmNode) -> Iterator[str]:
    """Of stores that nothing guards, in loops of constant length."""
    if isinstance(function, PrimFunc):
        yield from _within(function.body, {}, {})


def _within(node: TvmNode, ranges: _Ranges, bound: Mapping[TvmNode, TvmNode]) -> Iterator[str]:
    if isinstance(node, Seq):
        for each in node.items:
            yield from _within(each, ranges, bound)
    elif isinstance(node, For) and isinstance(node.start, Const) and isinstance(node.extent, Const):
        start, extent = integer(node.start), integer(node.extent)
        if extent > 0 and is_constant(node.step, 1) and not node.all_of(Unknown):
            yield from _within(node.body, {**ranges, node.variable: (start, start + extent - 1)}, bound)
    elif isinstance(node, SBlock) and is_constant(node.predicate, 1):
        yield from _within(node.body, ranges, {**bound, **{axis.variable: axis.value for axis in node.axes}})
    elif isinstance(node, BufferStore) and (overrun := _first_overrun(node, ranges, bound)):
        yield f"{node.line}: {overrun}" if node.line else overrun


def _first_overrun(store: BufferStore, ranges: _Ranges, bound: Mapping[TvmNode, TvmNode]) -> str | None:
    accesses: list[BufferStore | BufferLoad] = [store]
    if not any(is_call(each, *_GUARDS) for each in store.within):
        accesses += store.all_of(BufferLoad)
    for access in accesses:
        for index, size in zip(access.indices, access.buffer.shape, strict=False):
            reach = _reach(index, ranges, bound, set())
            if reach and isinstance(size, Const) and (reach[0] < 0 or reach[1] >= size.value):
                far = reach[0] if reach[0] < 0 else reach[1]
                return (
                    f"in `{as_text(store, {})}`, {as_text(index, {})} reaches {far}, "
                    f"and that axis of {access.buffer.name} has {size.value} elements."
                )
    return None


def _reach(
    index: TvmNode, ranges: _Ranges, bound: Mapping[TvmNode, TvmNode], used: set[TvmNode]
) -> tuple[int, int] | None:
    """The least and the greatest value that it really takes, which is known if no variable occurs twice."""
    if index in bound:
        return _reach(bound[index], ranges, bound, used)
    if isinstance(index, Const) and isinstance(index.value, int):
        return index.value, index.value
    if index in ranges and index not in used:
        used.add(index)
        return ranges[index]
    if not is_call(index, "add", "sub", "mul"):
        return None
    a, b = (_reach(each, ranges, bound, used) for each in index.operands)
    if a is None or b is None:
        return None
    ends = [{"add": x + y, "sub": x - y, "mul": x * y}[index.name] for x in a for y in b]
    return min(ends), max(ends)
