"""Spells out the tensor cores' intrinsics as loops. Every thread holds, and works out, all of its warp's fragments."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

from spvdbg.stages.dtypes import lanes_of
from spvdbg.stages.nodes import (
    BufferLoad,
    BufferStore,
    BufferVar,
    CannotRun,
    Const,
    DeclBuffer,
    For,
    PrimCall,
    Seq,
    StringImm,
    TvmNode,
    Var,
    dtype_of,
    expect,
    integer,
    is_call,
    unwrapped,
)

_FILL, _LOAD, _STORE, _MULTIPLY = "tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_store_matrix_sync", "tvm_mma_sync"
_AXES = {"wmma.matrix_a": ("m", "k"), "wmma.matrix_b": ("k", "n"), "wmma.accumulator": ("m", "n")}
_ZERO, _ONE = Const(0, "int64"), Const(1, "int64")
_Sizes = dict[str, int]
"""Of the axes `m`, `n` and `k`."""


class _Matrix(NamedTuple):
    memory: DeclBuffer
    start: TvmNode
    strides: dict[str, TvmNode]
    """By axis."""

    def element(self, indices: dict[str, Var]) -> BufferLoad:
        index = _wide(self.start)
        for axis, stride in self.strides.items():
            index = PrimCall("add", (index, _times(indices[axis], stride)), "int64")
        return BufferLoad(self.memory.buffer, (index,), self.memory.buffer.dtype)


@lru_cache(maxsize=64)
def without_intrinsics(kernel: TvmNode) -> TvmNode:
    """The very same node, if it has none."""
    shapes = {tuple(map(integer, each.operands[1:4])) for each in kernel.within if is_call(each, _FILL, _LOAD, _STORE)}
    if not shapes:
        return kernel
    if len(shapes) > 1:
        raise CannotRun("fragments of several shapes in one kernel")
    sizes, changed = dict(zip("mnk", *shapes, strict=True)), dict[TvmNode, TvmNode]()

    def mapped(value: Any) -> Any:
        return tuple(map(mapped, value)) if isinstance(value, tuple) else changed.get(value, value)

    for node in kernel.within:
        if is_call(node, _FILL, _LOAD, _STORE, _MULTIPLY):
            changed[node] = _spelt_out(node, sizes)
        elif any(each in changed for each in node.children):
            changed[node] = replace(node, **{each.name: mapped(getattr(node, each.name)) for each in fields(node)})
    return changed[kernel]


def _spelt_out(call: PrimCall, sizes: _Sizes) -> TvmNode:
    indices = {axis: Var(axis, "int64") for axis in sizes}

    def assigning(target: _Matrix, value: TvmNode, axes: Sequence[str] = ()) -> TvmNode:
        element = target.element(indices)
        body: TvmNode = BufferStore(element.buffer, PrimCall("cast", (value,), element.dtype), element.indices)
        for axis in reversed((*target.strides, *axes)):
            body = For(indices[axis], _ZERO, Const(sizes[axis], "int64"), _ONE, body)
        return body

    if call.name == _MULTIPLY:
        matrices = [_fragment(call.operands[at], call.operands[at + 1], sizes) for at in range(0, 8, 2)]
        total, a, b, start = (each.element(indices) for each in matrices)
        product = PrimCall("mul", tuple(PrimCall("cast", (each,), total.dtype) for each in (a, b)), total.dtype)
        summing = assigning(matrices[0], PrimCall("add", (total, product), total.dtype), "k")
        return Seq((*(each.memory for each in matrices), assigning(matrices[0], start), summing))
    fragment = _fragment(call.operands[0], call.operands[4], sizes)
    if call.name == _FILL:
        return Seq((fragment.memory, assigning(fragment, call.operands[5])))
    pointer, stride, layout = call.operands[5:]
    steps = (stride, _ONE) if expect(layout, StringImm).text == "row_major" else (_ONE, stride)
    outside = _Matrix(*_pointed_to(pointer), dict(zip(fragment.strides, steps, strict=True)))
    target, source = (fragment, outside) if call.name == _LOAD else (outside, fragment)
    return Seq((fragment.memory, outside.memory, assigning(target, source.element(indices))))


def _fragment(data: TvmNode, index: TvmNode, sizes: _Sizes) -> _Matrix:
    buffer = expect(unwrapped(data, "buffer_data"), BufferVar)
    row, column = _AXES[buffer.scope]
    start = _times(index, Const(sizes[row] * sizes[column], "int64"))
    return _Matrix(_flat(data, buffer.dtype), start, {row: Const(sizes[column], "int64"), column: _ONE})


def _pointed_to(pointer: TvmNode) -> tuple[DeclBuffer, TvmNode]:
    """With the index of the first element."""
    if is_call(pointer, "tvm_access_ptr"):
        annotation, data, index = pointer.operands[:3]
        dtype = dtype_of(annotation)
    else:
        element = expect(unwrapped(pointer, "address_of"), BufferLoad)
        (index,), data, dtype = element.indices, element.buffer, element.buffer.dtype
        index = PrimCall("add", (_wide(unwrapped(index, "ramp")), _wide(element.buffer.offset)), "int64")
    scalar, lanes = lanes_of(dtype)
    return _flat(data, scalar), _times(index, Const(lanes, "int64"))


def _flat(data: TvmNode, dtype: str) -> DeclBuffer:
    owner = unwrapped(data, "buffer_data")
    scope = owner.scope if isinstance(owner, BufferVar) else "global"
    return DeclBuffer(BufferVar(owner.label, dtype, (_ONE,), (), _ZERO, scope), data)


def _wide(index: TvmNode) -> TvmNode:
    return index if dtype_of(index) == "int64" else PrimCall("cast", (index,), "int64")


def _times(index: TvmNode, factor: TvmNode) -> TvmNode:
    return PrimCall("mul", (_wide(index), _wide(factor)), "int64")
