"""Recognises loops that head for their exit, however long they take to get there."""

from collections import defaultdict

from spvdbg.devices.reference.checking.forwarding import is_fixed
from spvdbg.devices.reference.ir import Block, Loop, Node


def makes_progress(inside: list[Block], loop: Loop) -> bool:
    """Whether some exit tests a counter that moves towards passing the test."""
    counters = _Counters(inside, loop)
    for block in inside:
        if len(block.conditions) == 1 and (block.targets[0] in loop) != (block.targets[1] in loop):
            test, stays = block.conditions[0].original, block.targets[0] in loop
            if test.op.startswith("icmp") and _is_passed_in_time(test, stays, counters):
                return True
    return False


def _is_passed_in_time(test: Node, stays_while_true: bool, counters: "_Counters") -> bool:
    left, right = (each.original for each in test.args)
    left_steps, right_steps = counters.steps(left), counters.steps(right)
    if test.op in ("icmp eq", "icmp ne"):  # only steps of one are sure to meet every number
        return any(steps in ([1], [-1]) for steps in (left_steps, right_steps))
    rising, falling = (left_steps, right_steps) if stays_while_true else (right_steps, left_steps)
    return any(each is None or each > 0 for each in rising) or any(each is None or each < 0 for each in falling)


class _Counters:
    def __init__(self, inside: list[Block], loop: Loop) -> None:
        edge = loop.header.predecessors.index(loop.latch)
        self._updates: dict[object, list[Node]] = defaultdict(list, {phi: [phi.args[edge]] for phi in loop.header.phis})
        for node in (node for block in inside for node in block.nodes):
            if node.op == "write" and is_fixed(node):
                self._updates[_identity(node)].append(node.args[2])

    def steps(self, value: Node) -> list[int | None]:
        """What the loop adds to the counter that a value follows: None for an amount that isn't constant."""
        while value.op in ("sext", "zext", "add", "sub"):
            value = value.args[0].original
        found: list[int | None] = []
        for update in (each.original for each in self._updates.get(_identity(value), ())):
            if update.op in ("add", "sub") and _identity(update.args[0].original) == _identity(value):
                amount = update.args[1].original
                found.append(None if amount.op != "const" else amount.low if update.op == "add" else -amount.low)
        return found


def _identity(node: Node) -> object:
    """All accesses to one local variable stand for the same counter."""
    return (node.detail.region, node.detail.offset) if node.op in ("read", "write") and is_fixed(node) else node
