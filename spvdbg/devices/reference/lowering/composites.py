"""Constants, and the instructions that move or combine the components of their operands."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from spvdbg.case.arrays import bits, numpy_dtype
from spvdbg.devices.reference.ir import BITS, Node
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.encoded import converted, decoded, encoded
from spvdbg.devices.reference.lowering.glsl import joined, split
from spvdbg.devices.reference.lowering.tiles import Tile, with_tiles
from spvdbg.spirv.instruction import Operand
from spvdbg.spirv.types import Type


def _constant(c: Context) -> Value:
    number = c.module.constant(c.instruction.result or 0) or 0
    if encoding := c.result_type.encoding:
        number = int(bits(np.array(number, numpy_dtype(encoding))))
    return (c.builder.const(c.result_scalar, number),)


def _zeros(c: Context) -> Value:
    return with_tiles(c, c.result_type, c.zeros(c.result_type), lambda each: Tile(c, each.type))


def _construct(c: Context) -> Value:
    scalars = tuple(scalar for id_ in c.instruction.ids for scalar in c.value(id_))
    if c.result_type.tile:
        tile = Tile.of(c, c.result_type, lambda *_: scalars[0])
        if scalars[0].op != "const":
            tile.check_uniform(scalars)
        return (tile.start,)
    return scalars * (len(c.scalar_types(c.result_type)) // len(scalars) if "Replicate" in c.instruction.opcode else 1)


def _span(c: Context, type_: Type, path: Sequence[Operand]) -> tuple[slice, Type | None]:
    """Which of a composite's scalars the literal indices select, and the cooperative matrix that the last goes into."""
    start = 0
    for index in map(int, path):
        if type_.tile:
            has = f"each invocation has only {c.length(type_)} components"
            c.undefined_behaviour(c.builder.zero, c.builder.const("i1", index >= c.length(type_)), has)
            return slice(start, start + 1), type_
        if type_.kind == "struct":
            start += sum(len(c.scalar_types(each)) for each in type_.parts[:index])
            type_ = type_.parts[index]
        elif type_.kind in ("vector", "matrix", "array") and index < c.length(type_):
            type_ = type_.element
            start += index * len(c.scalar_types(type_))
        else:
            raise ValueError(f"there is no component {index}")
    return slice(start, start + len(c.scalar_types(type_))), None


def _extract(c: Context) -> Value:
    span, matrix = _span(c, c.module.type_of(c.instruction.id_at(0)), c.instruction.operands[1:])
    if matrix is None:
        return c.operand(0)[span]
    number = min(int(c.instruction.operands[-1]), c.length(matrix) - 1)
    return (Tile(c, matrix, *c.operand(0)[span]).own(c.builder.const("i32", number)),)


def _insert(c: Context) -> Value:
    scalars, new, (span, matrix) = list(c.operand(1)), c.operand(0), _span(c, c.result_type, c.instruction.operands[2:])
    if matrix:
        old, at = Tile(c, matrix, *scalars[span]), int(c.instruction.operands[-1])
        new = (Tile.of(c, matrix, lambda number, *_: number.eq(at).choose(c.scalar(0), old.own(number))).start,)
    scalars[span] = new
    return tuple(scalars)


def _shuffle(c: Context) -> Value:
    both = c.operand(0) + c.operand(1)
    return tuple(
        c.undefined(both[0].like(0), c.builder.true, "it selects no component") if index == 0xFFFFFFFF else both[index]
        for index in map(int, c.instruction.operands[2:])
    )


def picked(vector: Value, index: Node) -> Node:
    result = vector[0]
    for number, component in enumerate(vector[1:], 1):
        result = index.eq(number).choose(component, result)
    return result


def _within(c: Context, result: Node, index: Node, vector: Value) -> Node:
    return c.undefined_behaviour(
        result, ~index.below(len(vector)), f"the vector has only {len(vector)} components", index
    )


def _extract_dynamic(c: Context) -> Value:
    vector, index = c.operand(0), c.scalar(1)
    return (_within(c, picked(vector, index), index, vector),)


def _insert_dynamic(c: Context) -> Value:
    vector, new, index = c.operand(0), c.scalar(1), c.scalar(2)
    return tuple(_within(c, index.eq(at).choose(new, old), index, vector) for at, old in enumerate(vector))


def _bitcast(c: Context) -> Value:
    scalars, type_ = c.operand(0), c.result_scalar
    if BITS[type_] < scalars[0].bits:
        scalars = tuple(part for each in scalars for part in split(c, each, BITS[type_]))
    elif (count := BITS[type_] // scalars[0].bits) > 1:
        scalars = tuple(joined(c, scalars[start : start + count]) for start in range(0, len(scalars), count))
    if scalars[0].bits != BITS[type_]:
        raise ValueError("its operand and its result differ in size")
    return tuple(each.reinterpreted(type_) for each in scalars)


def _dot(c: Context) -> Value:
    element = c.module.type_of(c.instruction.id_at(0)).scalar
    total = dot_product(c, *(tuple(decoded(x, element) for x in c.operand(each)) for each in (0, 1)))
    return (encoded(c, total, element) if element.encoding else total,)


def _mixed_dot(c: Context) -> Value:
    """SPV_VALVE_mixed_float_dot_product: narrow vectors, and an accumulator of the result's type."""

    def wide(operand: int) -> Value:
        type_ = c.module.type_of(c.instruction.id_at(operand)).scalar
        return tuple(c.floats.converted(decoded(x, type_), "float") for x in c.operand(operand))

    total = c.floats.add(dot_product(c, wide(0), wide(1)), *wide(2))
    return (converted(c, total, Type(0, "float", 32), c.result_type),)


def _assume(c: Context) -> None:
    c.undefined_behaviour(c.scalar(0), ~c.scalar(0), "what it assumes is false")


def dot_product(c: Context, left: Value, right: Value) -> Node:
    (first, second), *rest = zip(left, right, strict=True)
    total = c.floats.multiply(first, second)
    for a, b in rest:
        total = c.floats.fma(a, b, total) if "fuse" in c.plan.quirks else c.floats.add(total, c.floats.multiply(a, b))
    return total


def _integer_dot(first_signed: bool, second_signed: bool, saturating: bool) -> Callable[[Context], Value]:
    def dot(c: Context) -> Value:
        first, second = (each if len(each) > 1 else split(c, each[0], 8) for each in (c.operand(0), c.operand(1)))
        type_ = c.result_scalar
        pairs = zip(first, second, strict=True)
        total = reduce(
            Node.__add__, [a.resized(type_, first_signed) * b.resized(type_, second_signed) for a, b in pairs]
        )
        if not saturating:
            return (total,)
        if total.bits < 64:  # only the last addition saturates
            pairs = zip(first, second, strict=True)
            exact = reduce(
                Node.__add__, [a.resized("i64", first_signed) * b.resized("i64", second_signed) for a, b in pairs]
            )
            total = c.undefined(
                total, total.resized("i64", first_signed).ne(exact), "the products' sum overflows", exact
            )
        return (total.apply("llvm.sadd.sat" if first_signed else "llvm.uadd.sat", c.scalar(2)),)

    return dot


def _two_results(operation: Callable[[Node, Node], tuple[Node, Node]]) -> Callable[[Context], Value]:
    def both(c: Context) -> Value:
        lows, highs = zip(*(operation(a, b) for a, b in zip(c.operand(0), c.operand(1), strict=True)), strict=True)
        return *lows, *highs

    return both


def unsigned_product(a: Node, b: Node) -> tuple[Node, Node]:
    half = a.bits // 2
    mask = (1 << half) - 1
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other_middle = (a & mask) * (b >> half) + (middle & mask)
    return a * b, (a >> half) * (b >> half) + (middle >> half) + (other_middle >> half)


def signed_product(a: Node, b: Node) -> tuple[Node, Node]:
    low, high = unsigned_product(a, b)
    return low, high - (a < 0).choose(b, 0) - (b < 0).choose(a, 0)


_DOTS = {"S": (True, True), "U": (False, False), "SU": (True, False)}

INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    **{f"Op{spec}Constant{kind}": _constant for spec in ("", "Spec") for kind in ("", "True", "False")},
    "OpConstantComposite": _construct,
    "OpSpecConstantComposite": _construct,
    **{
        f"Op{each}ReplicateEXT": _construct
        for each in ("ConstantComposite", "SpecConstantComposite", "CompositeConstruct")
    },
    "OpConstantNull": _zeros,
    "OpUndef": _zeros,
    "OpAssumeTrueKHR": _assume,
    **{f"OpFDot{each}VALVE": _mixed_dot for each in ("2MixAcc32", "2MixAcc16", "4MixAcc32")},
    "OpCompositeConstruct": _construct,
    "OpCompositeExtract": _extract,
    "OpCompositeInsert": _insert,
    "OpVectorShuffle": _shuffle,
    "OpVectorExtractDynamic": _extract_dynamic,
    "OpVectorInsertDynamic": _insert_dynamic,
    "OpBitcast": _bitcast,
    "OpAny": lambda c: (reduce(Node.__or__, c.operand(0)),),
    "OpAll": lambda c: (reduce(Node.__and__, c.operand(0)),),
    "OpDot": _dot,
    **{
        f"Op{prefix}Dot{accumulating}{suffix}": _integer_dot(*signs, saturating=bool(accumulating))
        for prefix, signs in _DOTS.items()
        for accumulating in ("", "AccSat")
        for suffix in ("", "KHR")
    },
    "OpIAddCarry": _two_results(lambda a, b: (a + b, (a + b).below(a).resized(a.type))),
    "OpISubBorrow": _two_results(lambda a, b: (a - b, a.below(b).resized(a.type))),
    "OpUMulExtended": _two_results(unsigned_product),
    "OpSMulExtended": _two_results(signed_product),
}
