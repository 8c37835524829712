"""Counts a launch's work, so that it can be stopped: for a better tier, or because time is up."""

from spvdbg.devices.reference.arena import Arena, Stop
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context

_MOST_UNMETERED_WORK = 20_000
_CALL_WORK = 50


def _work(node: Node) -> int:
    is_slow = node.op == "wait" or node.op.startswith("libm.") or (node.op == "call" and "report" not in node.detail)
    return _CALL_WORK if is_slow else 1


def meter_loops(c: Context, arena: Arena) -> tuple[int, int]:
    """Has long loops count their work, and stop at the limit.

    Gives the work of an invocation that is left for the scheduler to count, and an estimate of all its work.
    """
    builder = c.builder
    unmetered = [1 + sum(map(_work, block.nodes)) for block in builder.blocks]
    estimate = list(unmetered)
    for loop in builder.loops:
        span = slice(loop.header.index, loop.latch.index + 1)
        work, rest = sum(unmetered[span]), [0] * (span.stop - span.start - 1)
        estimate[span] = [sum(estimate[span]) * (loop.trips or 1), *rest]
        if loop.trips is not None and loop.trips * work <= _MOST_UNMETERED_WORK:
            unmetered[span] = [loop.trips * work, *rest]
            continue
        unmetered[span] = [0, *rest]
        builder.resume(loop.latch)
        total = arena.variable("work").load("i64", builder.zero, builder.true) + work
        arena.variable("work").store(builder.zero, builder.true, total)
        limit = arena.variable("limit", volatile=True).load("i64", builder.zero, builder.true)
        builder.effect("stop", "void", total > limit, detail=Stop.WORK_LIMIT)
    return sum(unmetered), sum(estimate)
