"""The instructions that work on each component by itself. A row takes the context and a scalar of each operand."""

import math
from collections.abc import Callable

from spvdbg.devices.reference.ir import BITS, FLOATS, Node, Unsupported
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.lowering.encoded import converted, decoded, encoded
from spvdbg.devices.reference.lowering.floats import is_nan

Row = Callable[..., Node]


def binary(op: str) -> Row:
    return lambda _, a, b: a.apply(op, b)


def unary(op: str) -> Row:
    return lambda _, x: x.apply(op)


def _comparison(predicate: str, swapped: bool = False) -> Row:
    def compare(c: Context, a: Node, b: Node) -> Node:
        a, b = c.floats.flushed(a), c.floats.flushed(b)
        return b.compare(predicate, a) if swapped else a.compare(predicate, b)

    return compare


def divided(op: str, a: Node, b: Node) -> Node:
    """Never traps. A divisor's range is not relied on, because an idle lane may hold anything."""
    if b.op == "const" and b.low not in (0, -1):
        return a.apply(op, b)
    anything = b.builder.effect("copy", b.type, b)
    traps = (
        anything.eq(0) | quotient_overflows(a.builder.effect("copy", a.type, a), anything)
        if op[0] == "s"
        else anything.eq(0)
    )
    return a.apply(op, traps.choose(1, b))


def quotient_overflows(a: Node, b: Node) -> Node:
    return a.eq(1 << a.bits - 1) & b.eq(-1)


def _checked_remainder(c: Context, result: Node, a: Node, b: Node) -> Node:
    if "maintenance8" in c.plan.features:
        return result
    return c.undefined(result, (a < 0) | (b < 0), "an operand is negative", a, b)


def _remainder(c: Context, a: Node, b: Node) -> Node:
    is_unsigned = "unsigned-srem" in c.plan.quirks and "maintenance8" not in c.plan.features
    return _checked_remainder(c, divided("urem" if is_unsigned else "srem", a, b), a, b)


def _with_sign_of(remainder: Node, b: Node) -> Node:
    return (remainder.ne(0) & ((remainder < 0) ^ (b < 0))).choose(remainder + b, remainder)


def _float_remainder(c: Context, a: Node, b: Node) -> Node:
    return c.undefined(c.floats.libm("fmod", a, b), b.eq(0), "the divisor is zero", a, b)


def _shift(op: str) -> Row:
    def shift(c: Context, base: Node, count: Node) -> Node:
        result = base.apply(op, count.resized(base.type) & (base.bits - 1))
        reason = f"the shift is not below the width of {base.bits} bits"
        return c.undefined(result, ~count.below(base.bits), reason, base, count)

    return shift


def _whole_part(x: Node) -> Node:
    return (x.cast("fpext", "float") if x.type == "half" else x).apply("float.trunc")


def _integers(bits: int, signed: bool) -> tuple[int, int]:
    """The least, and one past the greatest."""
    return (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)


def fits_integer(x: Node, bits: int, signed: bool) -> Node:
    least, past = _integers(bits, signed)
    return (_whole_part(x) >= float(least)) & (_whole_part(x) < float(past))


def _to_integer(signed: bool) -> Row:
    def convert(c: Context, x: Node) -> Node:
        type_ = c.result_scalar
        if type_[0] != "i":
            raise ValueError("its result must be an integer")
        (least, past), whole = _integers(BITS[type_], signed), _whole_part(x)
        converted = fits_integer(x, BITS[type_], signed).choose(whole, 0).cast("fptosi" if signed else "fptoui", type_)
        converted = (whole >= float(past)).choose(past - 1, (whole < float(least)).choose(least, converted))
        return c.marks.mark("whole", converted, x, variant="trunc")

    return convert


def _float_conversion(c: Context, x: Node) -> Node:
    floats, (mode, *_) = c.floats, c.module.decoration(c.instruction.result or 0, "FPRoundingMode") or [None]
    if mode in ("RTE", "RTZ"):
        floats = floats._replace(truncating=frozenset(FLOATS if mode == "RTZ" else ()))
    elif mode:
        raise Unsupported(f"the reference executor does not round by FPRoundingMode {mode}")
    source, target = c.module.type_of(c.instruction.id_at(0)).component, c.result_type.component
    if target.encoding and mode == "RTZ":
        raise Unsupported(f"the reference executor does not round to {target.encoding} by FPRoundingMode RTZ")
    if target.encoding:
        return converted(c, x, source, target)
    return floats.converted(decoded(x, source), c.result_scalar)


def _to_float(signed: bool) -> Row:
    def convert(c: Context, x: Node) -> Node:
        if (target := c.result_type.component).encoding:
            return encoded(c, c.floats.from_integer(x, "float", signed), target)
        return c.floats.from_integer(x, c.result_scalar, signed)

    return convert


def _low_bits(count: Node) -> Node:
    """A mask of `count` ones."""
    return count.below(count.bits).choose((count.like(1) << (count & (count.bits - 1))) - 1, -1)


def _bit_field(operation: Callable[..., Node]) -> Row:
    def checked(c: Context, base: Node, *rest: Node) -> Node:
        *inserted, offset, count = rest
        result = operation(base, *inserted, offset.resized(base.type) & (base.bits - 1), count.resized(base.type))
        within = offset.below(base.bits + 1) & count.below(base.bits + 1)
        within &= offset.resized("i32") + count.resized("i32") <= base.bits
        return c.undefined(result, ~within, f"the field does not lie within {base.bits} bits", offset, count)

    return checked


def _insert_field(base: Node, inserted: Node, offset: Node, count: Node) -> Node:
    mask = _low_bits(count) << offset
    return (base & ~mask) | ((inserted << offset) & mask)


def _signed_field(base: Node, offset: Node, count: Node) -> Node:
    mask = _low_bits(count)
    sign = mask ^ (mask >> 1)
    return (((base >> offset) & mask) ^ sign) - sign


def _quantised(c: Context, x: Node) -> Node:
    rounded = c.floats.converted(c.floats.converted(x, "half"), x.type)
    flushed = (abs(rounded) < 2.0**-14).choose(x.like(0).apply("float.copysign", x), rounded)
    return c.marks.mark("same", flushed, rounded)


_FLOAT_RELATIONS = {
    "Equal": "eq",
    "NotEqual": "ne",
    "LessThan": "lt",
    "GreaterThan": "gt",
    "LessThanEqual": "le",
    "GreaterThanEqual": "ge",
}

COMPONENTWISE: dict[str, Row] = {
    "OpIAdd": binary("add"),
    "OpISub": binary("sub"),
    "OpIMul": binary("mul"),
    "OpSNegate": lambda c, x: x.like(0).apply("sub", x),
    "OpUDiv": lambda c, a, b: divided("udiv", a, b),
    "OpUMod": lambda c, a, b: divided("urem", a, b),
    "OpSDiv": lambda c, a, b: divided("sdiv", a, b),
    "OpSRem": _remainder,
    "OpSMod": lambda c, a, b: _checked_remainder(c, _with_sign_of(divided("srem", a, b), b), a, b),
    "OpFAdd": lambda c, a, b: c.floats.add(a, b),
    "OpFSub": lambda c, a, b: c.floats.subtract(a, b),
    "OpFMul": lambda c, a, b: c.floats.multiply(a, b),
    "OpVectorTimesScalar": lambda c, a, b: c.floats.multiply(a, b),
    "OpFDiv": lambda c, a, b: c.floats.divide(a, b),
    "OpFNegate": unary("fneg"),
    "OpFRem": _float_remainder,
    "OpFMod": lambda c, a, b: _with_sign_of(_float_remainder(c, a, b), b),
    "OpShiftLeftLogical": _shift("shl"),
    "OpShiftRightLogical": _shift("lshr"),
    "OpShiftRightArithmetic": _shift("ashr"),
    "OpBitwiseAnd": binary("and"),
    "OpBitwiseOr": binary("or"),
    "OpBitwiseXor": binary("xor"),
    "OpNot": lambda c, x: ~x,
    "OpBitCount": lambda c, x: x.apply("llvm.ctpop").resized(c.result_scalar),
    "OpBitReverse": unary("llvm.bitreverse"),
    "OpBitFieldInsert": _bit_field(_insert_field),
    "OpBitFieldUExtract": _bit_field(lambda base, offset, count: (base >> offset) & _low_bits(count)),
    "OpBitFieldSExtract": _bit_field(_signed_field),
    "OpLogicalAnd": binary("and"),
    "OpLogicalOr": binary("or"),
    "OpLogicalNot": lambda c, x: ~x,
    "OpLogicalEqual": lambda c, a, b: ~(a ^ b),
    "OpLogicalNotEqual": binary("xor"),
    "OpSelect": lambda c, condition, a, b: condition.choose(a, b),
    "OpIsNan": lambda c, x: is_nan(x),
    "OpIsInf": lambda c, x: x.apply("llvm.fabs").eq(math.inf),
    "OpIEqual": _comparison("icmp eq"),
    "OpINotEqual": _comparison("icmp ne"),
    "OpSLessThan": _comparison("icmp slt"),
    "OpSLessThanEqual": _comparison("icmp sle"),
    "OpSGreaterThan": _comparison("icmp slt", swapped=True),
    "OpSGreaterThanEqual": _comparison("icmp sle", swapped=True),
    "OpULessThan": _comparison("icmp ult"),
    "OpULessThanEqual": _comparison("icmp ule"),
    "OpUGreaterThan": _comparison("icmp ult", swapped=True),
    "OpUGreaterThanEqual": _comparison("icmp ule", swapped=True),
    **{f"OpFOrd{name}": _comparison(f"fcmp o{short}") for name, short in _FLOAT_RELATIONS.items()},
    **{f"OpFUnord{name}": _comparison(f"fcmp u{short}") for name, short in _FLOAT_RELATIONS.items()},
    "OpSConvert": lambda c, x: x.resized(c.result_scalar, signed=True),
    "OpUConvert": lambda c, x: x.resized(c.result_scalar),
    "OpFConvert": _float_conversion,
    "OpConvertSToF": _to_float(signed=True),
    "OpConvertUToF": _to_float(signed=False),
    "OpConvertFToS": _to_integer(signed=True),
    "OpConvertFToU": _to_integer(signed=False),
    "OpQuantizeToF16": _quantised,
    "OpConvertPtrToU": lambda c, x: x.resized(c.result_scalar),
    "OpConvertUToPtr": lambda c, x: x.resized("i64"),
    "OpPtrEqual": _comparison("icmp eq"),
    "OpPtrNotEqual": _comparison("icmp ne"),
    "OpFmaKHR": lambda c, *operands: c.floats.fma(*operands),
    "OpExpectKHR": lambda c, value, _: value,
    "OpCopyLogical": lambda c, x: x,
}
