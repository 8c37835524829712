"""Subgroup operations. The invocations that arrive together put their values in an exchange, and read each other's."""

import math
from collections.abc import Callable
from functools import reduce

from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering.builtins import lane_mask, subgroup_lane, subgroup_members
from spvdbg.devices.reference.lowering.composites import picked
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.glsl import greatest, least
from spvdbg.devices.reference.lowering.opcodes import Row, binary
from spvdbg.devices.reference.plan import Access, Region, Wait
from spvdbg.spirv.synchronisation import Scope

_MOST_COMPONENTS = 4


class _Exchange:
    def __init__(self, c: Context, offered: Value) -> None:
        if c.number(c.instruction.id_at(0)) != Scope.Subgroup or len(offered) > _MOST_COMPONENTS:
            raise ValueError("it needs Subgroup scope, and a scalar or a vector")
        self._context, self._offered = c, offered
        self.size = c.plan.subgroup_size
        # The first wait gathers the invocations, and lets slower ones finish reading the last exchange.
        c.builder.effect("wait", "void", detail=Wait())
        self._write("presence", 0, c.field("step"))
        for component, scalar in enumerate(offered):
            self._write("values", component, scalar.resized("i32") if scalar.type == "i1" else scalar)
        c.builder.effect("wait", "void", detail=Wait())
        self.lane = subgroup_lane(c)
        self._members = subgroup_members(c) if "row-subgroups" in c.plan.quirks else self.size

    def is_active(self, lane: Node | int) -> Node:
        return self._read("presence", 0, lane).eq(self._context.field("step") - 1)

    def value(self, lane: Node | int) -> Value:
        return tuple(
            self._read("values", component, lane, "i32").ne(0)
            if own.type == "i1"
            else self._read("values", component, lane, own.type)
            for component, own in enumerate(self._offered)
        )

    def first_active(self) -> Node:
        first = self.lane
        for lane in reversed(range(self.size)):
            first = self.is_active(lane).choose(lane, first)
        return first

    def _access(self, part: str, component: int) -> Access:
        c = self._context
        stride = 8 * _MOST_COMPONENTS if part == "values" else 8
        room = Region("exchange", stride * (c.interface.invocations + self.size), starts_defined=True)
        return Access(c.regions.setdefault(part, room), stride, 8 * component, c.position)

    def _write(self, part: str, component: int, value: Node) -> None:
        c = self._context
        c.builder.effect("write", "void", c.invocation(), c.builder.true, value, detail=self._access(part, component))

    def _read(self, part: str, component: int, lane: Node | int, type_: str = "i64") -> Node:
        c = self._context
        lane = self.lane.like(lane)
        index = c.invocation() - self.lane + lane
        return c.builder.effect("read", type_, index, lane.below(self._members), detail=self._access(part, component))


def _from_lane(source: Callable[[Context, _Exchange], Node]) -> Callable[[Context], Value]:
    def shuffle(c: Context) -> Value:
        own = c.operand(1)
        exchange = _Exchange(c, own)
        lane = source(c, exchange)
        active = exchange.is_active(lane)
        reason = f"the lane that it reads is inactive, or outside the subgroup of {exchange.size}"
        pairs = zip(exchange.value(lane), own, strict=True)
        return tuple(c.undefined(active.choose(theirs, mine), ~active, reason, lane) for theirs, mine in pairs)

    return shuffle


def _argument(c: Context) -> Node:
    return c.scalar(2).resized("i32")


def _rotated(c: Context, exchange: _Exchange) -> Node:
    mask = (c.number(c.instruction.id_at(3)) if len(c.instruction.ids) > 3 else exchange.size) - 1
    return ((exchange.lane + _argument(c)) & mask) + (exchange.lane & ~mask)


def _takes_part(c: Context, own: Node, lane: int) -> Node:
    """Whether a lane's value counts towards this invocation's result."""
    operation = c.instruction.literal_at(1)
    if operation == "Reduce":
        return c.builder.true
    if operation in ("InclusiveScan", "ExclusiveScan"):
        return own >= lane if operation == "InclusiveScan" else own > lane
    if operation == "ClusteredReduce":
        return (own ^ lane).below(c.number(c.instruction.id_at(3)))
    raise Unsupported(f"the reference executor has no group operation {operation}")


def _fold(row: Row, identity: Callable[[int], int | float]) -> Callable[[Context], Value]:
    def fold(c: Context) -> Value:
        own = c.operand(2)
        exchange = _Exchange(c, own)
        totals = tuple(each.like(identity(each.bits)) for each in own)
        for lane in range(exchange.size):
            counts = exchange.is_active(lane) & _takes_part(c, exchange.lane, lane)
            terms = zip(totals, exchange.value(lane), strict=True)
            totals = tuple(counts.choose(row(c, total, term), total) for total, term in terms)
        if c.instruction.literal_at(1) == "ClusteredReduce" and c.number(c.instruction.id_at(3)) > exchange.size:
            reason = f"the cluster is larger than the subgroup of {exchange.size}"
            return tuple(c.undefined_behaviour(each, c.builder.true, reason) for each in totals)
        return totals

    return fold


def _for_all(c: Context, own: Value, test: Callable[[Value], Node]) -> Node:
    exchange = _Exchange(c, own)
    passes = (~exchange.is_active(lane) | test(exchange.value(lane)) for lane in range(exchange.size))
    return reduce(Node.__and__, passes)


def _uniform(operand: int, operation: Callable[[Context], Value]) -> Callable[[Context], Value]:
    """For an operand that must be the same in all the invocations that take part."""

    def checked(c: Context) -> Value:
        own = c.operand(operand)
        if c.plan.checks and any(each.op != "const" for each in own):
            same = _for_all(c, own, lambda theirs: reduce(Node.__and__, map(Node.eq, own, theirs)))
            reason = f"%{c.instruction.id_at(operand)} differs between the invocations of a subgroup"
            c.undefined_behaviour(same, ~same, reason)
        return operation(c)

    return checked


def _all_equal(c: Context) -> Value:
    own = c.operand(1)
    return (_for_all(c, own, lambda theirs: reduce(Node.__and__, map(Node.eq, own, theirs))),)


def _elect(c: Context) -> Value:
    exchange = _Exchange(c, ())
    return (exchange.first_active().eq(exchange.lane),)


def _ballot(c: Context) -> Value:
    exchange = _Exchange(c, (c.scalar(1),))
    return lane_mask(c, lambda lane: exchange.is_active(lane) & exchange.value(lane)[0])


def _bit(ballot: Value, lane: Node | int) -> Node:
    lane = ballot[0].like(lane)
    return ((picked(ballot, lane >> 5) >> (lane & 31)) & 1).ne(0)


def _extract_bit(c: Context) -> Value:
    lane, size = _argument(c), c.plan.subgroup_size
    return (c.undefined(_bit(c.operand(1), lane), ~lane.below(size), f"the subgroup has only {size} lanes", lane),)


def _count_bits(c: Context) -> Value:
    ballot, own = c.operand(2), subgroup_lane(c)
    bits = (_bit(ballot, lane) & _takes_part(c, own, lane) for lane in range(c.plan.subgroup_size))
    return (reduce(Node.__add__, (each.resized(c.result_scalar) for each in bits)),)


def _find_bit(highest: bool) -> Callable[[Context], Value]:
    def find(c: Context) -> Value:
        ballot, found = c.operand(1), c.builder.const(c.result_scalar, -1)
        for lane in range(c.plan.subgroup_size)[:: 1 if highest else -1]:
            found = _bit(ballot, lane).choose(lane, found)
        return (c.undefined(found, found < 0, "no bit of the ballot is set"),)

    return find


_OPERATIONS: dict[str, Callable[[Context], Value]] = {
    "Elect": _elect,
    "All": lambda c: (_for_all(c, c.operand(1), lambda theirs: theirs[0]),),
    "Any": lambda c: (~_for_all(c, c.operand(1), lambda theirs: ~theirs[0]),),
    "AllEqual": _all_equal,
    "Broadcast": _uniform(2, _from_lane(lambda c, _: _argument(c))),
    "BroadcastFirst": _from_lane(lambda _, exchange: exchange.first_active()),
    "Shuffle": _from_lane(lambda c, _: _argument(c)),
    "ShuffleXor": _from_lane(lambda c, exchange: exchange.lane ^ _argument(c)),
    "ShuffleUp": _from_lane(lambda c, exchange: exchange.lane - _argument(c)),
    "ShuffleDown": _from_lane(lambda c, exchange: exchange.lane + _argument(c)),
    "RotateKHR": _uniform(2, _from_lane(_rotated)),
    "QuadBroadcast": _from_lane(lambda c, quad: _argument(c).below(4).choose((quad.lane & ~3) + _argument(c), -1)),
    "QuadSwap": _from_lane(lambda c, exchange: exchange.lane ^ (_argument(c) + 1)),
    "Ballot": _ballot,
    "InverseBallot": _uniform(1, lambda c: (_bit(c.operand(1), subgroup_lane(c)),)),
    "BallotBitExtract": _extract_bit,
    "BallotBitCount": _count_bits,
    "BallotFindLSB": _find_bit(highest=False),
    "BallotFindMSB": _find_bit(highest=True),
    "IAdd": _fold(binary("add"), lambda bits: 0),
    "IMul": _fold(binary("mul"), lambda bits: 1),
    "FAdd": _fold(lambda c, a, b: c.floats.add_in_any_order(a, b, c.plan.subgroup_size), lambda bits: 0),
    "FMul": _fold(lambda c, a, b: c.floats.multiply(a, b), lambda bits: 1),
    "SMin": _fold(binary("llvm.smin"), lambda bits: (1 << bits - 1) - 1),
    "SMax": _fold(binary("llvm.smax"), lambda bits: 1 << bits - 1),
    "UMin": _fold(binary("llvm.umin"), lambda bits: -1),
    "UMax": _fold(binary("llvm.umax"), lambda bits: 0),
    "FMin": _fold(least, lambda bits: math.inf),
    "FMax": _fold(greatest, lambda bits: -math.inf),
    **{f"{kind}And": _fold(binary("and"), lambda bits: -1) for kind in ("Bitwise", "Logical")},
    **{f"{kind}Or": _fold(binary("or"), lambda bits: 0) for kind in ("Bitwise", "Logical")},
    **{f"{kind}Xor": _fold(binary("xor"), lambda bits: 0) for kind in ("Bitwise", "Logical")},
}

INSTRUCTIONS = {f"OpGroupNonUniform{name}": operation for name, operation in _OPERATIONS.items()}
