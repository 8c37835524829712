"""Recognises loops that head for their exit, however long they take to get there, and loops that step over it."""

from collections import defaultdict
from typing import NamedTuple

from spvdbg.devices.reference.checking.forwarding import is_fixed
from spvdbg.devices.reference.ir import Block, Loop, Node

_ALL_BITS = 64
_LOW_BITS_FROM_LOW_BITS = frozenset({"add", "sub", "mul", "and", "or", "xor", "sext", "zext", "trunc"})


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


class MissedExit(NamedTuple):
    """A loop's only exit, which is taken when two integers are equal, though their low bits never change."""

    block: Block
    left: Node
    right: Node
    bits: int
    """If the two differ in so many low bits, the loop never ends."""


def missed_exit(inside: list[Block], loop: Loop) -> MissedExit | None:
    """As in `for (k = 0; k != 7; k += 2)`, whose state takes too long to repeat."""
    exits = [block for block in inside if not all(each in loop for each in block.targets)]
    if len(exits) != 1 or len(exits[0].conditions) != 1:
        return None
    test = exits[0].conditions[0].original
    stays_while_true, stays_while_false = (each in loop for each in exits[0].targets)
    if not ((test.op == "icmp ne" and stays_while_true) or (test.op == "icmp eq" and stays_while_false)):
        return None
    left, right = test.args
    bits = min(map(_SteadyBits(inside, loop).of, test.args))
    return MissedExit(exits[0], left, right, bits) if 0 < bits < left.bits else None


class _SteadyBits:
    """How many of an integer's low bits are the same in every iteration."""

    def __init__(self, inside: list[Block], loop: Loop) -> None:
        self._loop = loop
        self._inside = {node for block in inside for node in (*block.phis, *block.nodes)}
        self._writes = [node for block in inside for node in block.nodes if node.op == "write"]
        self._known: dict[Node, int] = {}

    def of(self, value: Node) -> int:
        value = value.original
        if value not in self._known:
            self._known[value] = self._worked_out(value)
        return self._known[value]

    def _worked_out(self, value: Node) -> int:
        if value not in self._inside:
            return _ALL_BITS
        if value in self._loop.header.phis:
            return _bits_kept(value.args[self._loop.header.predecessors.index(self._loop.latch)], value)
        if value.op == "read":
            return self._of_read(value)
        if value.op not in _LOW_BITS_FROM_LOW_BITS:
            return 0
        return min(map(self.of, value.args))

    def _of_read(self, read: Node) -> int:
        region = read.detail.region
        if not is_fixed(read):
            is_constant = region.kind == "buffer" and not (region.written or read.detail.volatile or read.detail.atomic)
            return _ALL_BITS if is_constant and all(self.of(each) == _ALL_BITS for each in read.args) else 0
        writes = [each for each in self._writes if each.detail.region is region]
        if not (region.has_one_type and all(map(is_fixed, writes))):
            return 0
        own = (each for each in writes if _identity(each) == _identity(read))
        return min((_bits_kept(each.args[2], read) for each in own), default=_ALL_BITS)


def _bits_kept(update: Node, counter: Node) -> int:
    """The low bits in which a counter's next value is the same as its last."""
    bits, update = _ALL_BITS, update.original
    while update.op in ("add", "sub") and (amount := update.args[1].original).op == "const":
        if amount.low:
            bits = min(bits, (amount.low & -amount.low).bit_length() - 1)
        update = update.args[0].original
    return bits if _identity(update) == _identity(counter) else 0
