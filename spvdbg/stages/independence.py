"""Finds the loops of a definition whose iterations can't affect each other, so that they may run side by side."""

from collections.abc import Collection

from spvdbg.stages.dtypes import lanes_of
from spvdbg.stages.nodes import REDUCTION_AXIS, CannotRun, Node
from spvdbg.stages.scope import Scope

_FEWEST_ITERATIONS = 1 << 16  # Fewer take less time than optimising their code would.
_OPAQUE = ("Alloc", "Declare", "Match", "Unknown")


def independent_loops(nest: Node, scope: Scope) -> dict[Node, int]:
    """Of a large nest, with their extents. Each indexes, by itself, one axis of every buffer that is written."""
    loops, body = list[Node](), nest
    while body.kind == "For":
        loops.append(body)
        body = body.children[4]
    if _iterations(nest, scope) < _FEWEST_ITERATIONS or any(e.kind in _OPAQUE or e.thread_axis for e in nest.within):
        return {}
    extents = {each: int(scope.evaluate(each.children[2])) for each in loops}
    indices = _indices_in_written_buffers(body, scope)
    axes = {each.children[0]: each.children[2] for each in body.within if each.kind == "Axis"}

    def is_independent(variable: Node, start: Node, _: Node, step: Node) -> bool:
        has_own_axis = (
            any(all(axes.get(index, index) is variable for index in axis) for axis in zip(*rows, strict=False))
            for rows in indices
        )
        return start.value == 0 and step.value == 1 and bool(indices) and all(has_own_axis)

    return {each: extent for each, extent in extents.items() if extent > 0 and is_independent(*each.children[:4])}


def _indices_in_written_buffers(body: Node, scope: Scope) -> list[list[tuple[Node, ...]]]:
    """For each buffer, those of all its accesses. Nothing, if one is not global, or goes by two names."""
    accesses: dict[Node, list[tuple[Node, ...]]] = {}
    for each in (each for each in body.within if each.kind in ("Load", "Store")):
        accesses.setdefault(each.children[0], []).append(each.children[1 + (each.kind == "Store") :])
    written = {each.children[0] for each in body.within if each.kind == "Store"}
    names = [scope.allocation(each).name for each in accesses]
    if any(each.value != "global" or names.count(scope.allocation(each).name) > 1 for each in written):
        return []
    return [accesses[each] for each in written]


def accumulators(nest: Node, spread: Collection[Node]) -> list[Node]:
    """The stores that start a reduction, into an element that one thread keeps to from start to end."""
    while nest.kind == "For":
        nest = nest.children[4]
    if nest.kind != "Block" or nest.children[0].value != 1 or not spread:
        return []
    _, axes, _, init, _ = nest.children
    variables = {each.children[0] for each in spread}
    own = {each.children[0] for each in axes.children if each.children[2] in variables}
    if any(
        each.value != REDUCTION_AXIS or each.children[2].kind != "Var"
        for each in axes.children
        if each.children[0] not in own
    ):
        return []
    stores = [each for each in init.within if each.kind == "Store"]

    def is_kept_to(buffer: Node, indices: tuple[Node, ...]) -> bool:
        accesses = (each for each in nest.within if each.kind in ("Load", "Store") and each.children[0] is buffer)
        is_scalar = lanes_of(buffer.dtype)[1] == 1 and own.issuperset(indices)
        return is_scalar and all(each.children[1 + (each.kind == "Store") :] == indices for each in accesses)

    is_plain = not any(each.kind in ("If", "Load", "For") for each in init.within)
    return [each for each in stores if is_plain and is_kept_to(each.children[0], each.children[2:])]


def holds_large_nest(block: Node, scope: Scope) -> bool:
    """Whether a function's root block is worth running one nest at a time."""
    _, axes, buffers, init, body = block.children
    if axes.children or init.children or any(each.kind != "Alloc" for each in buffers.children):
        return False
    return any(
        _iterations(each, scope) >= _FEWEST_ITERATIONS for each in (body.children if body.kind == "Seq" else [body])
    )


def _iterations(nest: Node, scope: Scope) -> int:
    try:
        return int(scope.evaluate(nest.children[2])) * _iterations(nest.children[4], scope) if nest.kind == "For" else 1
    except CannotRun:  # One extent depends on another.
        return 0
