"""The tables of the Vulkan specification's "Precision and Operation of SPIR-V Instructions", as code.

An instruction that is in none of them is exact, or inherits its error from the arithmetic that it is made of.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from spvdbg.case.images.formats import Channel, TexelFormat

Value = Any
"""A float in a shader, on which Python's operators compute."""

ULP = {16: 2.0**-10, 32: 2.0**-23, 64: 2.0**-52}
"""Relative, so between one and two real ULP."""
SMALLEST_NORMAL = {16: 2.0**-14, 32: 2.0**-126, 64: 2.0**-1022}
LARGEST = {16: 65504.0, 32: 3.4028234663852886e38, 64: 1.7976931348623157e308}

OWN_ROUNDING = 1.5
"""A driver may be off by a whole bound, and the reference executor by half of one the other way."""
LIKELY_MARGIN = 3
DRIFT_MARGIN = 32
"""The likely error is so many times the bounds, added in squares. A sum's roundings may all go one way, and n of them
then come to a third of √n times that. So the basic operations get a margin that covers 10,000, where that is cheap:
at 16 bits it would excuse anything.
"""
JUMP_MARGIN = 2
"""A flip or a flush has its whole effect or none, and several may fall together."""
RELAXED_RANGE = 2.0**14

COARSEST_STEP = 2.0**-4
"""A sampler may snap a coordinate to this share of a texel, and a level likewise: the least subTexelPrecisionBits."""
SUBTEXEL_STEP, LEVEL_STEP = 2.0**-8, 2.0**-6
"""The steps that are likely, which are those that Vulkan's roadmap for 2022 demands."""
GRADIENT_LEVELS = 1.3
"""A gradient's length may be taken as anything from its largest component to √2 times the sum of them all."""


def filter_error(format_: TexelFormat, channel: Channel) -> tuple[float, float]:
    """Absolute and relative, along one axis. Vulkan gives none, and a filter may work at its format's precision."""
    if format_.numeric in ("SFLOAT", "UFLOAT"):
        return 0, 4 * ULP[32] if channel.bits == 32 else 2.0 ** (5 + format_.is_signed - channel.bits)
    return (2.4 if format_.is_curved(channel) else 1) / format_.codes(channel)[-1], 0


class Operation(NamedTuple):
    """An operation as it ran."""

    result: Value
    x: Value
    y: Value
    width: int
    """Of the precision that it is held to: 16 under RelaxedPrecision."""

    def ulps(self, count: Value) -> Value:
        """Past the basic operations, a double need only be as good as a float."""
        return abs(self.result) * ULP[min(self.width, 32)] * count

    def by_width(self, half: float, single: float) -> float:
        return half if self.width == 16 else single


def _exp_error(op: Operation) -> Value:
    return op.ulps(abs(op.x) * 2 + op.by_width(1, 3))


# Sums, products and conversions are rounded to a neighbour, so they are within one ULP.
ERROR_BOUNDS: dict[str, Callable[[Operation], Value]] = {
    "divide": lambda op: op.ulps(2.5),
    "inversesqrt": lambda op: op.ulps(2),
    "sqrt": lambda op: op.ulps(4.5),  # 1 / inversesqrt
    **dict.fromkeys(("exp", "exp2"), _exp_error),
    **dict.fromkeys(("log", "log2"), lambda op: op.ulps(3) + op.by_width(2.0**-7, 2.0**-21)),
    # Past π nothing is promised. The error is taken to grow with the operand, as it does when that is reduced.
    **dict.fromkeys(("sin", "cos"), lambda op: (abs(op.x) / math.pi + 1) * op.by_width(2.0**-7, 2.0**-11)),
    **dict.fromkeys(("atan", "atan2"), lambda op: op.ulps(op.by_width(5, 4096))),
}

# Where nothing at all is promised.
NO_BOUND: dict[str, Callable[[Operation], Value]] = {
    **dict.fromkeys(("sin", "cos", "tan"), lambda op: abs(op.x) > math.pi),
    # An equivalent formula has exp(2x), which overflows here.
    "tanh": lambda op: abs(op.x) > op.by_width(5.5, 44.3),
    "divide": lambda op: (
        (abs(op.y) > 1 / SMALLEST_NORMAL[min(op.width, 32)])
        | ((abs(op.y) < SMALLEST_NORMAL[min(op.width, 32)]) & (abs(op.y) > 0))
    ),
}


class Arithmetic(Protocol):
    """Operations that err by their own bounds."""

    def add(self, a: Value, b: Value) -> Value: ...
    def subtract(self, a: Value, b: Value) -> Value: ...
    def multiply(self, a: Value, b: Value) -> Value: ...
    def divide(self, a: Value, b: Value) -> Value: ...
    def root(self, x: Value) -> Value: ...
    def whole(self, direction: str, x: Value) -> Value: ...
    def libm(self, name: str, *operands: Value) -> Value: ...


def _sinh(f: Arithmetic, x: Value) -> Value:
    return f.subtract(f.libm("exp", x), f.libm("exp", -x)) * 0.5


def _cosh(f: Arithmetic, x: Value) -> Value:
    return f.add(f.libm("exp", x), f.libm("exp", -x)) * 0.5


def _other_side(f: Arithmetic, x: Value) -> Value:
    return f.root(-f.subtract(f.multiply(x, x), 1))


def _smooth_step(f: Arithmetic, low: Value, high: Value, x: Value) -> Value:
    t = f.divide(f.subtract(x, low), f.subtract(high, low))
    t = (t < 0).choose(0, (t > 1).choose(1, t))
    return f.multiply(f.multiply(t, t), -f.subtract(t * 2, 3))


# A function may be as wrong as its formula, worked out in the function's own type.
INHERITED: dict[str, Callable[..., Value]] = {
    "OpFRem": lambda f, x, y: f.subtract(x, f.multiply(y, f.whole("trunc", f.divide(x, y)))),
    "OpFMod": lambda f, x, y: f.subtract(x, f.multiply(y, f.whole("floor", f.divide(x, y)))),
    "Pow": lambda f, x, y: f.libm("exp2", f.multiply(y, f.libm("log2", x))),
    "Radians": lambda f, x: f.multiply(f.multiply(x, math.pi / 180), 1),
    "Degrees": lambda f, x: f.multiply(f.multiply(x, 180 / math.pi), 1),
    "Tan": lambda f, x: f.divide(f.libm("sin", x), f.libm("cos", x)),
    "Asin": lambda f, x: f.libm("atan2", x, _other_side(f, x)),
    "Acos": lambda f, x: f.libm("atan2", _other_side(f, x), x),
    "Sinh": _sinh,
    "Cosh": _cosh,
    "Tanh": lambda f, x: f.divide(_sinh(f, x), _cosh(f, x)),
    "Asinh": lambda f, x: f.libm("log", f.add(x, f.root(f.add(f.multiply(x, x), 1)))),
    "Acosh": lambda f, x: f.libm("log", f.add(x, f.root(f.subtract(f.multiply(x, x), 1)))),
    "Atanh": lambda f, x: f.libm("log", f.divide(f.add(x, 1), -f.subtract(x, 1))) * 0.5,
    "SmoothStep": _smooth_step,
}

# The instructions that need not follow an execution mode. In a shader with none of them, the mode holds throughout.
_ANY_FUNCTION = frozenset({"OpExtInst", "OpFRem", "OpFMod", "OpAtomicFAddEXT", "OpGroupNonUniformFAdd"})
EXEMPT_FROM = {
    "DenormPreserve": _ANY_FUNCTION | {"OpFDiv", "OpGroupNonUniformFMul", "OpQuantizeToF16"},
    "SignedZeroInfNanPreserve": _ANY_FUNCTION | {"OpGroupNonUniformFMul", "OpQuantizeToF16"},
}
