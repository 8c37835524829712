"""Finds the loops of a definition whose iterations can't affect each other, so that they may run side by side."""

from collections.abc import Collection

from spvdbg.stages.dtypes import lanes_of
from spvdbg.stages.nodes import (
    AllocBuffer,
    BlockAxis,
    BufferLoad,
    BufferStore,
    BufferVar,
    CannotRun,
    DeclBuffer,
    For,
    If,
    MatchBuffer,
    SBlock,
    Seq,
    TvmNode,
    Unknown,
    Var,
    is_constant,
    thread_loops,
)
from spvdbg.stages.scope import HostScope

_FEWEST_ITERATIONS = 1 << 16  # Fewer take less time than optimising their code would.
_OPAQUE = (AllocBuffer, DeclBuffer, MatchBuffer, Unknown)


def independent_loops(nest: TvmNode, scope: HostScope) -> dict[For, int]:
    """Of a large nest, with their extents. Each indexes, by itself, one axis of every buffer that is written."""
    loops, body = list[For](), nest
    while isinstance(body, For):
        loops.append(body)
        body = body.body
    if _iterations(nest, scope) < _FEWEST_ITERATIONS:
        return {}
    if thread_loops(nest) or any(isinstance(each, _OPAQUE) for each in nest.within):
        return {}
    extents = {loop: int(scope.evaluate(loop.extent)) for loop in loops}
    indices = _indices_in_written_buffers(body, scope)
    axes: dict[TvmNode, TvmNode] = {axis.variable: axis.value for axis in body.all_of(BlockAxis)}

    def is_independent(loop: For) -> bool:
        has_own_axis = (
            any(all(axes.get(index, index) is loop.variable for index in axis) for axis in zip(*rows, strict=False))
            for rows in indices
        )
        return is_constant(loop.start, 0) and is_constant(loop.step, 1) and bool(indices) and all(has_own_axis)

    return {loop: extent for loop, extent in extents.items() if extent > 0 and is_independent(loop)}


def _accesses(body: TvmNode) -> list[BufferLoad | BufferStore]:
    return [each for each in body.within if isinstance(each, BufferLoad | BufferStore)]


def _indices_in_written_buffers(body: TvmNode, scope: HostScope) -> list[list[tuple[TvmNode, ...]]]:
    """For each buffer, those of all its accesses. Nothing, if one is not global, or goes by two names."""
    indices: dict[BufferVar, list[tuple[TvmNode, ...]]] = {}
    for access in _accesses(body):
        indices.setdefault(access.buffer, []).append(access.indices)
    written = {store.buffer for store in body.all_of(BufferStore)}
    names = [scope.allocation(buffer).name for buffer in indices]
    if any(buffer.scope != "global" or names.count(scope.allocation(buffer).name) > 1 for buffer in written):
        return []
    return [indices[buffer] for buffer in written]


def accumulators(nest: TvmNode, spread: Collection[For]) -> list[BufferStore]:
    """The stores that start a reduction, into an element that one thread keeps to from start to end."""
    block = nest
    while isinstance(block, For):
        block = block.body
    if not isinstance(block, SBlock) or not is_constant(block.predicate, 1) or not spread:
        return []
    variables = {loop.variable for loop in spread}
    own = {axis.variable for axis in block.axes if axis.value in variables}
    if not all(axis.variable in own or (axis.is_reduction and isinstance(axis.value, Var)) for axis in block.axes):
        return []
    if any(isinstance(each, If | BufferLoad | For) for each in block.init.within):
        return []
    accesses = _accesses(block)

    def is_kept_to(store: BufferStore) -> bool:
        is_scalar = lanes_of(store.buffer.dtype)[1] == 1 and own.issuperset(store.indices)
        return is_scalar and all(each.indices == store.indices for each in accesses if each.buffer is store.buffer)

    return [store for store in block.init.all_of(BufferStore) if is_kept_to(store)]


def holds_large_nest(block: SBlock, scope: HostScope) -> bool:
    """Whether a function's root block is worth running one nest at a time."""
    if block.axes or block.init.items or not all(isinstance(each, AllocBuffer) for each in block.buffers.items):
        return False
    nests = block.body.items if isinstance(block.body, Seq) else [block.body]
    return any(_iterations(each, scope) >= _FEWEST_ITERATIONS for each in nests)


def _iterations(nest: TvmNode, scope: HostScope) -> int:
    try:
        return int(scope.evaluate(nest.extent)) * _iterations(nest.body, scope) if isinstance(nest, For) else 1
    except CannotRun:  # One extent depends on another.
        return 0
