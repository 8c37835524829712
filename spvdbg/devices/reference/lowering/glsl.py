"""The GLSL.std.450 instructions."""

import math
from collections.abc import Callable

from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.floats import is_nan, widened
from spvdbg.devices.reference.lowering.opcodes import Row, binary, unary


def _libm(name: str) -> Row:
    return lambda c, x: c.floats.libm(name, x)


def _except_where(outside: Callable[..., Node], reason: str, row: Row, signed: bool = True) -> Row:
    return lambda c, *operands: c.undefined(row(c, *operands), outside(*operands), reason, *operands, signed=signed)


def _whole(direction: str) -> Row:
    return lambda c, x: c.floats.whole(direction, x)


def least(c: Context, a: Node, b: Node) -> Node:
    """Of a number and a NaN, Vulkan allows either. Drivers give the number."""
    return c.floats.flushed(c.marks.mark("extreme", ((b < a) | is_nan(a)).choose(b, a), a, b))


def greatest(c: Context, a: Node, b: Node) -> Node:
    return c.floats.flushed(c.marks.mark("extreme", ((a < b) | is_nan(a)).choose(b, a), a, b))


def _clamp(lower: Row, upper: Row, predicate: str) -> Row:
    return _except_where(
        lambda x, low, high: high.compare(predicate, low),
        "the minimum is above the maximum",
        lambda c, x, low, high: lower(c, upper(c, x, low), high),
        signed=predicate != "icmp ult",
    )


def _power(c: Context, x: Node, y: Node) -> Node:
    result = c.floats.libm("pow", x, y)
    if "nan-pow" in c.plan.quirks:
        result = (x < 0).choose(c.builder.const_bits(x.type, (1 << x.bits - 1) - 1), result)  # NVIDIA's NaN
    result = c.undefined(result, x < 0, "the base is negative", x, y)
    return c.undefined(result, x.eq(0) & (y <= 0), "the base is zero and the exponent is not positive", x, y)


def _tanh(c: Context, x: Node) -> Node:
    if "naive-tanh" not in c.plan.quirks:
        return c.floats.libm("tanh", x)
    rising, falling = c.floats.libm("exp", x), c.floats.libm("exp", -x)
    return c.floats.divide(c.floats.subtract(rising, falling), c.floats.add(rising, falling))


def _exp(c: Context, x: Node) -> Node:
    """Softmax spends its time here, so vectors get a series that is as exact as a float needs."""
    if x.type == "double":
        return c.floats.libm("exp", x)
    return c.floats.precisely(_exp_series, x, name="exp")


def _exp_series(x: Node) -> Node:
    x = (x > 200).choose(200, (x < -200).choose(-200, x))
    # The sum has no room for a fraction, so its low bits are the nearest power of two's exponent.
    shifted = x * (1 / math.log(2)) + 1.5 * 2**52
    rest = x - (shifted - 1.5 * 2**52) * math.log(2)
    series = x.like(1 / math.factorial(11))
    for power in range(10, -1, -1):
        series = series * rest + 1 / math.factorial(power)
    return series * ((shifted.as_int() + 1023) << 52).reinterpreted("double")


def _mix(c: Context, x: Node, y: Node, share: Node) -> Node:
    floats = c.floats
    return floats.add(floats.multiply(x, floats.subtract(x.like(1), share)), floats.multiply(y, share))


def _smooth_step(low: Node, high: Node, x: Node) -> Node:
    share = (x - low) / (high - low)
    share = (share < 0).choose(0, (share > 1).choose(1, share))
    return share * share * (share.like(3) - share * 2)


def _power_of_two(exponent: Node) -> Node:
    return ((exponent + 1023) << 52).reinterpreted("double")


def _ldexp(c: Context, x: Node, exponent: Node) -> Node:
    wanted = exponent.resized("i64", signed=True).apply("llvm.smax", -2044).apply("llvm.smin", 2046)
    half = wanted.apply("ashr", 1)
    result = c.floats.precisely(lambda x: x * _power_of_two(half) * _power_of_two(wanted - half), x)
    result = c.marks.mark(
        "multiply", result, x, _power_of_two(wanted.apply("llvm.smax", -1022).apply("llvm.smin", 1023))
    )
    too_large = (wanted > {16: 16, 32: 128, 64: 1024}[x.bits]) | (abs(result).eq(math.inf) & (abs(x) < math.inf))
    return c.undefined(result, too_large, "the exponent or the product is too large", x, exponent)


def _highest_bit(c: Context, x: Node) -> Node:
    return (x.like(x.bits - 1) - x.apply("llvm.ctlz")).resized(c.result_scalar, signed=True)


_NEGATIVE, _NOT_POSITIVE = "the operand is negative", "the operand is not positive"


def _fma(c: Context, a: Node, b: Node, term: Node) -> Node:
    if "split-fma" in c.plan.quirks and "fuse" not in c.plan.quirks:
        return c.floats.add(c.floats.multiply(a, b), term)
    return c.floats.fma(a, b, term)


COMPONENTWISE: dict[str, Row] = {
    "Round": lambda c, x: c.floats.nearest(x),
    "RoundEven": _whole("roundeven"),
    "Trunc": _whole("trunc"),
    "Floor": _whole("floor"),
    "Ceil": _whole("ceil"),
    "Fract": lambda c, x: c.floats.subtract(x, _whole("floor")(c, x)),
    "FAbs": unary("llvm.fabs"),
    "SAbs": lambda c, x: x.apply("llvm.smax", -x),
    "FSign": lambda c, x: (x > 0).choose(1, (x < 0).choose(-1, x)),
    "SSign": lambda c, x: x.apply("llvm.smax", -1).apply("llvm.smin", 1),
    "Radians": lambda c, x: c.floats.precisely(lambda x: x * (math.pi / 180), x),
    "Degrees": lambda c, x: c.floats.precisely(lambda x: x * (180 / math.pi), x),
    "Sin": _libm("sin"),
    "Cos": _libm("cos"),
    "Tan": _libm("tan"),
    "Asin": _except_where(lambda x: abs(x) > 1, "the operand is outside [-1, 1]", _libm("asin")),
    "Acos": _except_where(lambda x: abs(x) > 1, "the operand is outside [-1, 1]", _libm("acos")),
    "Atan": _libm("atan"),
    "Atan2": _except_where(
        lambda y, x: y.eq(0) & x.eq(0), "both operands are zero", lambda c, y, x: c.floats.libm("atan2", y, x)
    ),
    "Sinh": _libm("sinh"),
    "Cosh": _libm("cosh"),
    "Tanh": _tanh,
    "Asinh": _libm("asinh"),
    "Acosh": _except_where(lambda x: x < 1, "the operand is below 1", _libm("acosh")),
    "Atanh": _except_where(lambda x: abs(x) >= 1, "the operand is outside (-1, 1)", _libm("atanh")),
    "Pow": _power,
    "Exp": _exp,
    "Exp2": _libm("exp2"),
    "Log": _except_where(lambda x: x <= 0, _NOT_POSITIVE, _libm("log")),
    "Log2": _except_where(lambda x: x <= 0, _NOT_POSITIVE, _libm("log2")),
    "Sqrt": _except_where(lambda x: x < 0, _NEGATIVE, lambda c, x: c.floats.root(x)),
    "InverseSqrt": _except_where(
        lambda x: x <= 0,
        _NOT_POSITIVE,
        lambda c, x: c.floats.precisely(lambda x: x.like(1) / x.apply("float.sqrt"), x, name="inversesqrt"),
    ),
    "FMin": least,
    "NMin": least,
    "FMax": greatest,
    "NMax": greatest,
    "SMin": binary("llvm.smin"),
    "SMax": binary("llvm.smax"),
    "UMin": binary("llvm.umin"),
    "UMax": binary("llvm.umax"),
    "FClamp": _clamp(least, greatest, "fcmp olt"),
    "NClamp": _clamp(least, greatest, "fcmp olt"),
    "SClamp": _clamp(binary("llvm.smin"), binary("llvm.smax"), "icmp slt"),
    "UClamp": _clamp(binary("llvm.umin"), binary("llvm.umax"), "icmp ult"),
    "FMix": _mix,
    "Step": lambda c, edge, x: (x < edge).choose(x.like(0), 1),
    "SmoothStep": _except_where(
        lambda low, high, x: low >= high,
        "the edges are not in rising order",
        lambda c, *operands: c.floats.precisely(_smooth_step, *operands),
    ),
    "Fma": _fma,
    "Ldexp": _ldexp,
    "FindILsb": lambda c, x: _highest_bit(c, x & -x),
    "FindUMsb": _highest_bit,
    "FindSMsb": lambda c, x: _highest_bit(c, (x < 0).choose(~x, x)),
}


def joined(c: Context, parts: Value) -> Node:
    """One integer of the parts' bits, the first lowest."""
    type_ = f"i{sum(each.bits for each in parts)}"
    whole: Node = parts[0].as_int().resized(type_)
    for index, part in enumerate(parts[1:], 1):
        whole |= part.as_int().resized(type_) << index * part.bits
    return c.marks.mark("join", whole, *(each.as_int() for each in parts))


def split(c: Context, whole: Node, bits: int) -> Value:
    word = whole.as_int()
    fields = {start: (word >> start).resized(f"i{bits}") for start in range(0, whole.bits, bits)}
    return tuple(c.marks.mark("field", each, word, variant=str(start)) for start, each in fields.items())


def _pack_normalised(bits: int, signed: bool) -> Callable[[Context, Value], Value]:
    def pack(c: Context, x: Node) -> Node:
        scaled = c.floats.multiply(least(c, greatest(c, x, x.like(-signed)), x.like(1)), 2 ** (bits - signed) - 1)
        whole = c.floats.nearest(scaled).cast("fptosi", "i32")
        return c.marks.mark("whole", whole, scaled, variant="nearest").resized(f"i{bits}")

    return lambda c, vector: (joined(c, tuple(pack(c, each) for each in vector)),)


def _unpack_normalised(bits: int, signed: bool) -> Callable[[Context, Value], Value]:
    def unpack(c: Context, part: Node) -> Node:
        scaled = c.floats.divide(c.floats.from_integer(part, "float", signed), 2 ** (bits - signed) - 1)
        return greatest(c, scaled, scaled.like(-1))

    return lambda c, packed: tuple(unpack(c, each) for each in split(c, packed[0], bits))


def _length(c: Context, vector: Value) -> Node:
    return c.floats.root(c.floats.total([c.floats.multiply(each, each) for each in vector]))


def _cross(c: Context, x: Value, y: Value) -> Value:
    times = c.floats.multiply
    return tuple(c.floats.subtract(times(x[i], y[j]), times(y[i], x[j])) for i, j in ((1, 2), (2, 0), (0, 1)))


def _modf(c: Context, vector: Value) -> Value:
    wholes = tuple(_whole("trunc")(c, each) for each in vector)
    fractions = (
        c.marks.mark("add", abs(x).eq(math.inf).choose(0, x - whole).apply("float.copysign", x), x, whole)
        for x, whole in zip(vector, wholes, strict=True)
    )
    return *fractions, *wholes


def _frexp(c: Context, vector: Value) -> Value:
    significands, exponents = [], []
    for x in vector:
        tiny = abs(widened(x)) < 2.0**-1022
        bits = tiny.choose(widened(x) * 2.0**64, widened(x)).as_int()
        exponent = ((bits >> 52) & 0x7FF).resized("i32") - tiny.choose(c.builder.const("i32", 1022 + 64), 1022)
        significand = c.floats.converted(((bits & ~(0x7FF << 52)) | (1022 << 52)).reinterpreted("double"), x.type)
        special, reason = ~(abs(x) < math.inf), "the operand is not finite"
        significands.append(c.undefined((x.eq(0) | special).choose(x, significand), special, reason, x))
        exponents.append(c.undefined((x.eq(0) | special).choose(0, exponent), special, reason, x))
    pairs = zip((*significands, *exponents), vector * 2, strict=True)
    return tuple(c.marks.mark("frexp", each, x) for each, x in pairs)


WHOLE: dict[str, Callable[..., Value]] = {
    "PackHalf2x16": lambda c, vector: (joined(c, tuple(c.floats.converted(each, "half") for each in vector)),),
    "UnpackHalf2x16": lambda c, packed: tuple(
        c.floats.converted(each.reinterpreted("half"), "float") for each in split(c, packed[0], 16)
    ),
    "PackDouble2x32": lambda c, vector: (joined(c, vector).reinterpreted("double"),),
    "UnpackDouble2x32": lambda c, packed: split(c, packed[0], 32),
    "PackSnorm4x8": _pack_normalised(8, signed=True),
    "PackUnorm4x8": _pack_normalised(8, signed=False),
    "PackSnorm2x16": _pack_normalised(16, signed=True),
    "PackUnorm2x16": _pack_normalised(16, signed=False),
    "UnpackSnorm4x8": _unpack_normalised(8, signed=True),
    "UnpackUnorm4x8": _unpack_normalised(8, signed=False),
    "UnpackSnorm2x16": _unpack_normalised(16, signed=True),
    "UnpackUnorm2x16": _unpack_normalised(16, signed=False),
    "Length": lambda c, vector: (_length(c, vector),),
    "Distance": lambda c, x, y: (_length(c, tuple(c.floats.subtract(a, b) for a, b in zip(x, y, strict=True))),),
    "Normalize": lambda c, vector: tuple(c.floats.divide(each, _length(c, vector)) for each in vector),
    "Cross": _cross,
    "ModfStruct": _modf,
    "FrexpStruct": _frexp,
}
