"""Watches the loops that might never end.

A watched loop has a fingerprint of all that decides its exit. If that comes round again, so will everything after it.
A loop that only runs out of its budget is not known to be endless: it leaves its launch unchecked.
"""

from collections import defaultdict

from spvdbg.devices.reference.arena import Arena, ArenaSlot, Stop
from spvdbg.devices.reference.checking.accesses import call
from spvdbg.devices.reference.checking.progress import makes_progress, missed_exit
from spvdbg.devices.reference.ir import Block, Loop, Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.plan import Region, Site

WARM_UP, LAST_WATCHED, ROUND = 64, 1 << 17, 1 << 22
"""In each round of iterations, those between which fingerprints are taken. Most loops have ended before the first."""
REPEATS, OVER_BUDGET, MISSES_EXIT = 1, 2, 3
_ITERATIONS_PER_SECOND, _LOCKSTEP_COST = 1 << 20, 64
_ITERATIONS, _ARRIVALS, _MEMORY, _STATE_BYTES = 0, 8, 16, 40


def budget_fields(timeout: float) -> dict[str, int]:
    """Iterations, to which the bytes of the launch's buffers are added. They follow the timeout, with no clock."""
    iterations = int(min(timeout * _ITERATIONS_PER_SECOND, 1 << 60))
    least = 2 * LAST_WATCHED
    return {"loop_budget": max(iterations, least), "lockstep_budget": max(iterations // _LOCKSTEP_COST, least)}


def watch_loops(c: Context, arena: Arena) -> None:
    states: dict[Node, list[ArenaSlot]] = defaultdict(list)
    for loop in c.builder.loops:
        if not loop.counted and not _waits_for_others(deciding := _deciding(c.builder.inside(loop))):
            state = ArenaSlot(arena.reserve(_STATE_BYTES))
            _watch(c, loop, state, deciding)
            for node in deciding:
                if node.op == "write" and node.detail.region.kind != "exchange":
                    states[node].append(state)
    for block in c.builder.blocks if states else ():
        for node in c.builder.rewriting(block):
            for state in states.get(node, ()):
                _fingerprint_write(c, node, state)
            block.nodes.append(node)


def _deciding(inside: list[Block]) -> set[Node]:
    """The loop's values and writes on which its exits depend."""
    home = {node: block for block in inside for node in (*block.phis, *block.nodes)}
    writes: dict[Region, list[Node]] = defaultdict(list)
    for node in home:
        if node.op == "write":
            writes[node.detail.region].append(node)
    found: set[Node] = set()
    while fresh := [
        each for each in _conditions(inside, {home[node] for node in found}) if each in home and each not in found
    ]:
        while fresh:
            if (node := fresh.pop()) in home and node not in found:
                found.add(node)
                fresh += (*node.args, *(writes.pop(node.detail.region, ()) if node.op == "read" else ()))
    return found


def _conditions(inside: list[Block], deciding: set[Block]) -> list[Node]:
    """Those of all branches, but for constructs that have one way out and hold nothing that decides."""
    conditions, at, start = [], 0, inside[0].index
    while at < len(inside):
        merge = inside[at].merge
        if at and merge and at < merge.index - start < len(inside):
            construct = inside[at : merge.index - start]
            closed = all(
                construct[0].index <= each.index <= merge.index for block in construct for each in block.targets
            )
            loops = any(each.index >= construct[0].index for each in construct[0].predecessors)
            if (
                closed
                and deciding.isdisjoint(construct[0 if loops else 1 :])
                and not (merge.phis and merge in deciding)
            ):
                at = merge.index - start
                continue
        conditions += inside[at].conditions
        at += 1
    return conditions


def _waits_for_others(deciding: set[Node]) -> bool:
    """On a real device, another invocation could end such a loop."""
    reads = (each.detail for each in deciding if each.op == "read")
    return any((each.atomic or each.volatile) and each.region.kind != "private" for each in reads)


def _is_watched(c: Context, state: ArenaSlot) -> Node:
    within_round = state.load("i64", c.builder.zero, c.builder.true) & ROUND - 1
    return (within_round - WARM_UP).below(LAST_WATCHED - WARM_UP)


def _watch(c: Context, loop: Loop, state: ArenaSlot, deciding: set[Node]) -> None:
    builder, base = c.builder, state.memory.offset
    for before in loop.header.predecessors:
        if before is not loop.latch:
            builder.resume(before)
            state._replace(offset=_ITERATIONS).store(builder.zero, builder.true, builder.const("i64", 0))
    meeting, loop.latch.nodes = loop.latch.nodes, []
    builder.resume(loop.latch)
    edge = loop.header.predecessors.index(loop.latch)
    carried = [phi.args[edge].as_int() for phi in loop.header.phis if phi in deciding]
    for number, value in enumerate(carried or [builder.zero]):
        call(c, "mix", _is_watched(c, state), base + _ARRIVALS, c.invocation(), number, ~value, value)
    loop.latch.nodes += meeting
    builder.resume(loop.latch)
    budget = c.field("buffer_bytes") + c.field("lockstep_budget" if loop.lockstep else "loop_budget")
    if makes_progress(builder.inside(loop), loop):
        budget = budget.like(-1)
    verdict = call(c, "iterate", builder.true, base, int(loop.lockstep), budget, result="i64")
    _stop(c, loop, state, verdict.ne(0), verdict)
    if missed := missed_exit(builder.inside(loop), loop):
        builder.resume(missed.block)
        differ = ((missed.left ^ missed.right) & (1 << missed.bits) - 1).ne(0)
        _stop(c, loop, state, _is_watched(c, state) & differ, builder.const("i64", MISSES_EXIT), 1 << missed.bits)


def _stop(c: Context, loop: Loop, state: ArenaSlot, when: Node, why: Node, step: int = 0) -> None:
    builder, site = c.builder, c.sites.add(Site("loop", loop.position))
    iterations = state.load("i64", builder.zero, builder.true)
    builder.effect("report", "void", when, why, iterations, builder.const("i64", step), detail=site)
    builder.effect("stop", "void", when, detail=Stop.ENDLESS)


def _fingerprint_write(c: Context, write: Node, state: ArenaSlot) -> None:
    access, (index, guard, value) = write.detail, write.args
    guard &= _is_watched(c, state)
    old = c.builder.effect("peek", value.type, index, guard, detail=access)
    region = list(c.regions.values()).index(access.region)
    address = index.resized("i64") * access.stride + (access.offset + (region << 40))
    owner = c.invocation() if access.region.kind == "private" else 0
    call(c, "mix", guard, state.memory.offset + _MEMORY, owner, address, old, value)
