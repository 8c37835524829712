"""What each componentwise instruction should give, by NumPy or Python's integers, and where it is undefined."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

INTS = ["int8", "int16", "int32", "int64"]
FLOATS = ["float16", "float32", "float64"]


class Row(NamedTuple):
    """An integer row takes the width and Python's signed integers. A float row takes arrays."""

    arity: int
    expected: Callable
    undefined: Callable | None = None
    result: str | None = None
    ulps: int = 0
    literals: str = ""


def unsigned(bits, x):
    return x % (1 << bits)


def as_unsigned(function):
    return lambda bits, *operands: function(*(unsigned(bits, each) for each in operands))


def as_signed(function):
    return lambda bits, *operands: function(*operands)


def truncated(a, b):
    return math.trunc(Fraction(a, b))


def field(bits, base, offset, count):
    return unsigned(bits, base) >> offset & (1 << count) - 1


def bad_field(bits, *operands):
    return min(operands[-2:]) < 0 or sum(operands[-2:]) > bits


def signed_bytes(x):
    return np.array(x, np.int32).reshape(1).view(np.int8).astype(int)


def by_zero(bits, a, b):
    return b == 0


def negative(bits, a, b):
    return a < 0 or b <= 0


def bad_shift(bits, a, b):
    return not 0 <= b < bits


RELATIONS = {
    "LessThan": operator.lt,
    "LessThanEqual": operator.le,
    "GreaterThan": operator.gt,
    "GreaterThanEqual": operator.ge,
}
EQUALITIES = {"Equal": operator.eq, "NotEqual": operator.ne}

INTEGER_ROWS = {
    "OpIAdd": Row(2, as_signed(operator.add)),
    "OpISub": Row(2, as_signed(operator.sub)),
    "OpIMul": Row(2, as_signed(operator.mul)),
    "OpSNegate": Row(1, as_signed(operator.neg)),
    "OpUDiv": Row(2, as_unsigned(operator.floordiv), by_zero),
    "OpUMod": Row(2, as_unsigned(operator.mod), by_zero),
    "OpSDiv": Row(2, as_signed(truncated), lambda bits, a, b: b == 0 or (a, b) == (-(1 << bits - 1), -1)),
    "OpSRem": Row(2, as_signed(operator.mod), negative),
    "OpSMod": Row(2, as_signed(operator.mod), negative),
    "OpShiftLeftLogical": Row(2, as_signed(operator.lshift), bad_shift),
    "OpShiftRightLogical": Row(2, as_unsigned(operator.rshift), bad_shift),
    "OpShiftRightArithmetic": Row(2, as_signed(operator.rshift), bad_shift),
    "OpBitwiseAnd": Row(2, as_signed(operator.and_)),
    "OpBitwiseOr": Row(2, as_signed(operator.or_)),
    "OpBitwiseXor": Row(2, as_signed(operator.xor)),
    "OpNot": Row(1, as_signed(operator.invert)),
    "OpBitCount": Row(1, as_unsigned(int.bit_count)),
    "OpBitReverse": Row(1, lambda bits, x: int(f"{unsigned(bits, x):0{bits}b}"[::-1], 2)),
    "OpBitFieldUExtract": Row(3, field, bad_field),
    "OpBitFieldSExtract": Row(
        3, lambda bits, x, at, n: n and field(bits, x, at, n) - (x >> at + n - 1 & 1) * 2**n, bad_field
    ),
    **{f"OpI{name}": Row(2, as_signed(test), result="bool") for name, test in EQUALITIES.items()},
    **{f"OpS{name}": Row(2, as_signed(test), result="bool") for name, test in RELATIONS.items()},
    **{f"OpU{name}": Row(2, as_unsigned(test), result="bool") for name, test in RELATIONS.items()},
    **{f"OpSConvert {each}": Row(1, as_signed(int), result=each) for each in INTS},
    **{f"OpUConvert {each}": Row(1, as_unsigned(int), result=each) for each in INTS},
    **{f"OpConvertSToF {each}": Row(1, as_signed(np.int64), result=each) for each in FLOATS},
    **{f"OpConvertUToF {each}": Row(1, as_unsigned(np.uint64), result=each) for each in FLOATS},
    "SAbs": Row(1, as_signed(abs)),
    "SSign": Row(1, lambda bits, x: (x > 0) - (x < 0)),
    "SMin": Row(2, as_signed(min)),
    "SMax": Row(2, as_signed(max)),
    "UMin": Row(2, as_unsigned(min)),
    "UMax": Row(2, as_unsigned(max)),
    "SClamp": Row(3, as_signed(lambda x, low, high: min(max(x, low), high)), lambda bits, x, low, high: low > high),
    "UClamp": Row(
        3, as_unsigned(lambda x, low, high: min(max(x, low), high)), as_unsigned(lambda x, low, high: low > high)
    ),
    "FindILsb": Row(1, lambda bits, x: (x & -x).bit_length() - 1),
    "FindUMsb": Row(1, as_unsigned(lambda x: x.bit_length() - 1)),
    "FindSMsb": Row(1, lambda bits, x: max(x, ~x).bit_length() - 1),
}
PACKED = "PackedVectorFormat4x8Bit"
PACKED_ROWS = {
    "OpSDot": Row(2, lambda bits, a, b: int(signed_bytes(a) @ signed_bytes(b)), literals=PACKED),
    "OpUDot": Row(2, lambda bits, a, b: int(signed_bytes(a) % 256 @ (signed_bytes(b) % 256)), literals=PACKED),
    "OpSUDot": Row(2, lambda bits, a, b: int(signed_bytes(a) @ (signed_bytes(b) % 256)), literals=PACKED),
    "OpSDotAccSat": Row(
        3,
        lambda bits, a, b, c: int(np.clip(signed_bytes(a) @ signed_bytes(b) + c, -(2**31), 2**31 - 1)),
        literals=PACKED,
    ),
    "OpUDotAccSat": Row(
        3,
        lambda bits, a, b, c: min(int(signed_bytes(a) % 256 @ (signed_bytes(b) % 256)) + c % 2**32, 2**32 - 1),
        literals=PACKED,
    ),
}


def precisely(function, arity=1, undefined=None):
    return Row(arity, lambda *operands: function(*(each.astype(np.float64) for each in operands)), undefined, ulps=2)


def fused(a, b, c):
    def one(*operands):
        if not np.isfinite(operands).all():
            return (
                operands[2] if np.isfinite(operands[:2]).all() else np.float64(operands[0]) * operands[1] + operands[2]
            )
        exact = Fraction(operands[0]) * Fraction(operands[1]) + Fraction(operands[2])
        if exact == 0:
            return operands[0] * operands[1] + operands[2]
        if abs(exact) >= 2**1024 - 2**970:
            return math.inf if exact > 0 else -math.inf
        nearest = float(exact)
        if a.dtype == np.float64 or nearest == exact:
            return nearest
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)  # off a tie for the narrower type

    return np.array([one(*each) for each in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)])


def smooth_step(low, high, x):
    share = np.clip((x - low) / (high - low), 0, 1)
    return share * share * (3 - 2 * share)


def to_integer(dtype, signed):
    bits = np.iinfo(dtype).bits
    least, past = (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1)) if signed else (0, 2.0**bits)

    def outside(x):
        return ~((np.trunc(x.astype(np.float64)) >= least) & (x.astype(np.float64) < past))

    return Row(1, lambda x: np.where(outside(x), 0, x).astype(f"{'i' if signed else 'u'}{bits // 8}"), outside, dtype)


def unordered(a, b):
    return np.isnan(a) | np.isnan(b)


def clamped(x, low, high):
    return np.fmin(np.fmax(x, low), high)


FLOAT_ROWS = {
    "OpFAdd": Row(2, np.add),
    "OpFSub": Row(2, np.subtract),
    "OpFMul": Row(2, np.multiply),
    "OpFDiv": Row(2, np.divide),
    "OpFNegate": Row(1, np.negative),
    "OpFRem": Row(2, np.fmod, lambda a, b: b == 0),
    "OpFMod": Row(2, np.mod, lambda a, b: b == 0, ulps=1),
    "OpIsNan": Row(1, np.isnan, result="bool"),
    "OpIsInf": Row(1, np.isinf, result="bool"),
    **{
        f"OpFOrd{name}": Row(2, lambda a, b, test=test: test(a, b) & ~unordered(a, b), result="bool")
        for name, test in (RELATIONS | EQUALITIES).items()
    },
    **{
        f"OpFUnord{name}": Row(2, lambda a, b, test=test: test(a, b) | unordered(a, b), result="bool")
        for name, test in (RELATIONS | EQUALITIES).items()
    },
    **{f"OpFConvert {each}": Row(1, np.positive, result=each) for each in FLOATS},
    **{f"OpConvertFToS {each}": to_integer(each, signed=True) for each in INTS},
    **{f"OpConvertFToU {each}": to_integer(each, signed=False) for each in INTS},
    "OpQuantizeToF16": Row(1, lambda x: np.where(abs(x.astype("f2")) < 2**-14, np.copysign(0, x), x.astype("f2"))),
    "Round": Row(1, np.rint),
    "RoundEven": Row(1, np.rint),
    "Trunc": Row(1, np.trunc),
    "Floor": Row(1, np.floor),
    "Ceil": Row(1, np.ceil),
    "Fract": Row(1, lambda x: x - np.floor(x)),
    "FAbs": Row(1, np.abs),
    "FSign": Row(1, np.sign, ulps=1),
    "Radians": precisely(np.radians),
    "Degrees": precisely(np.degrees),
    **{
        name: precisely(getattr(np, name.lower()))
        for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Exp", "Exp2")
    },
    "Asin": precisely(np.arcsin, 1, lambda x: abs(x) > 1),
    "Acos": precisely(np.arccos, 1, lambda x: abs(x) > 1),
    "Atan": precisely(np.arctan),
    "Atan2": precisely(np.arctan2, 2, lambda y, x: (x == 0) & (y == 0)),
    "Asinh": precisely(np.arcsinh),
    "Acosh": precisely(np.arccosh, 1, lambda x: x < 1),
    "Atanh": precisely(np.arctanh, 1, lambda x: abs(x) >= 1),
    "Pow": precisely(np.power, 2, lambda x, y: (x < 0) | ((x == 0) & (y <= 0))),
    "Log": precisely(np.log, 1, lambda x: x <= 0),
    "Log2": precisely(np.log2, 1, lambda x: x <= 0),
    "Sqrt": Row(1, np.sqrt, lambda x: x < 0),
    "InverseSqrt": precisely(lambda x: 1 / np.sqrt(x), 1, lambda x: x <= 0),
    **{f"{kind}Min": Row(2, np.fmin, ulps=1) for kind in "FN"},
    **{f"{kind}Max": Row(2, np.fmax, ulps=1) for kind in "FN"},
    **{f"{kind}Clamp": Row(3, clamped, lambda x, low, high: low > high, ulps=1) for kind in "FN"},
    "FMix": Row(3, lambda x, y, share: x * (1 - share) + y * share),
    "Step": Row(2, lambda edge, x: ~(x < edge)),
    "SmoothStep": precisely(smooth_step, 3, lambda low, high, x: low >= high),
    "Fma": Row(3, fused),
}
