"""Finds the functions that only transpose a tensor, and those that could as well read it where it lies.

A model's graph transposes every weight on every call, which takes several times as long as multiplying by it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from spvdbg.stages.nodes import (
    BlockAxis,
    BufferLoad,
    BufferStore,
    BufferVar,
    Const,
    For,
    PrimFunc,
    SBlock,
    TvmNode,
    is_constant,
)
from spvdbg.stages.saved import Tensor


class Transposed(NamedTuple):
    """A tensor whose elements lie in another."""

    source: Tensor
    strides: tuple[int, ...]


def as_transposed(function: PrimFunc, source: Tensor, result: Tensor) -> Transposed | None:
    """The result of this call, if all that the function does is to put its first argument's axes in another order."""
    if (axes := _moved_axes(function)) is None or not all(map(_fits, function.parameters, (source, result))):
        return None
    if source.dtype != result.dtype or result.shape != tuple(source.shape[each] for each in axes):
        return None
    return Transposed(source, tuple(math.prod(source.shape[each + 1 :]) for each in axes))


def can_read_source(function: PrimFunc, parameter: TvmNode, given: Tensor) -> bool:
    """Whether it only loads from a parameter, and never past the end of an axis, where the layout would show."""
    return _fits(parameter, given) and _is_only_loaded(function, parameter)


def _fits(parameter: TvmNode, tensor: Tensor) -> bool:
    if not isinstance(parameter, BufferVar) or parameter.strides or not is_constant(parameter.offset, 0):
        return False
    is_alike = parameter.dtype == tensor.dtype and len(parameter.shape) == len(tensor.shape)
    return is_alike and all(map(is_constant, parameter.shape, tensor.shape))


@lru_cache(maxsize=512)
def _is_only_loaded(function: PrimFunc, parameter: BufferVar) -> bool:
    users = (each for each in function.body.within if parameter in each.children)
    return all(isinstance(each, BufferLoad) and _covers(function, parameter, each.indices) for each in users)


def _covers(function: PrimFunc, buffer: BufferVar, indices: tuple[TvmNode, ...]) -> bool:
    """Whether each index is a loop's variable that goes along the whole of its axis."""

    def goes_along(index: TvmNode, extent: TvmNode) -> bool:
        values = [each.value for each in function.all_of(BlockAxis) if each.variable is index] or [index]
        loops = [each for each in function.all_of(For) if each.variable in values]
        is_whole = (
            is_constant(each.start, 0) and is_constant(each.step, 1) and _is_same_number(each.extent, extent)
            for each in loops
        )
        return set(values) == {each.variable for each in loops} and all(is_whole)

    return len(indices) == len(buffer.shape) and all(map(goes_along, indices, buffer.shape))


def _is_same_number(first: TvmNode, second: TvmNode) -> bool:
    return isinstance(first, Const) and isinstance(second, Const) and first.value == second.value


@lru_cache(maxsize=512)
def _moved_axes(function: PrimFunc) -> tuple[int, ...] | None:
    """For each axis of the result, the source's."""
    store, loops = function.body, list[For]()
    while (isinstance(store, For) and not store.thread_tag) or (isinstance(store, SBlock) and _is_plain(store)):
        if isinstance(store, For):
            loops.append(store)
        store = store.body
    if not (isinstance(store, BufferStore) and isinstance(load := store.value, BufferLoad)):
        return None
    if function.parameters != (load.buffer, store.buffer) or set(load.indices) != set(store.indices):
        return None
    values: dict[TvmNode, TvmNode] = {axis.variable: axis.value for axis in function.all_of(BlockAxis)}
    has_own_loops = len({values.get(each, each) for each in store.indices}) == len(loops)
    if not (has_own_loops and len(load.indices) == len(store.indices) == len(loops)):
        return None
    if not (_covers(function, load.buffer, load.indices) and _covers(function, store.buffer, store.indices)):
        return None
    return tuple(map(load.indices.index, store.indices))


def _is_plain(block: SBlock) -> bool:
    return is_constant(block.predicate, 1) and not (block.buffers.items or block.init.items)
