"""bfloat16 and float8. The executor holds their bits, and converts them by way of a 32-bit float."""

import math

from spvdbg.case.arrays import largest_of, numpy_dtype
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.lowering.floats import is_nan
from spvdbg.spirv.types import Type

# Both are float16 with fewer bits, once E4M3 is scaled to its bias: the bits of the fraction, and that scale.
_FLOAT8 = {"float8_e5m2": (2, 1), "float8_e4m3fn": (3, 256)}


def decoded(x: Node, type_: Type) -> Node:
    """Exact. A value of any other type stays as it is."""
    if not type_.encoding:
        return x
    if type_.encoding == "bfloat16":
        return (x.resized("i32") << 16).reinterpreted("float")
    (fraction_bits, scale), bits = _FLOAT8[type_.encoding], x.resized("i16")
    half = (bits & 0x80) << 8 | (bits & 0x7F) << 10 - fraction_bits
    value = half.reinterpreted("half").cast("fpext", "float") * scale
    return (bits & 0x7F).eq(0x7F).choose(math.nan, value)


def encoded(c: Context, x: Node, type_: Type, saturating: bool = False) -> Node:
    """A 32-bit float, rounded to nearest."""
    code = _nearest(x, type_, saturating)
    return c.marks.mark("encode", code, x, decoded(code, type_), variant=type_.encoding)


def _nearest(x: Node, type_: Type, saturating: bool) -> Node:
    bits = x.as_int()
    if type_.encoding == "bfloat16":
        return (is_nan(x).choose(bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16).resized("i16")
    (fraction_bits, scale), largest = _FLOAT8[type_.encoding], largest_of(numpy_dtype(type_.encoding))
    magnitude = (abs(x) < 2 * largest).choose(abs(x), 2 * largest)
    # Adding a power of two that is so much larger makes the processor round at the right bit.
    power = (magnitude.as_int() & 0x7F800000).apply("llvm.smax", x.like(2.0**-14 * scale).as_int())
    larger = power.reinterpreted("float") * 2.0 ** (23 - fraction_bits)
    rounded = magnitude + larger - larger
    held = (rounded > largest).choose(largest, rounded) * (1 / scale)
    code = (held.cast("fptrunc", "half").as_int() >> 10 - fraction_bits).resized("i8")
    code += (rounded > largest).resized("i8") * (not saturating)  # The next code is the infinity, or E4M3's NaN.
    return is_nan(x).choose(0x7F, code) | (bits >> 24 & 0x80).resized("i8")


def converted(c: Context, x: Node, source: Type, target: Type) -> Node:
    """Between floats of any kind."""
    if not target.encoding:
        return c.floats.converted(decoded(x, source), c.scalar_type(target))
    wide = c.floats.converted(decoded(x, source), "float")
    saturating = c.module.decoration(c.instruction.result or 0, "SaturatedToLargestFloat8NormalConversionEXT") == ()
    return encoded(c, wide, target, saturating)
