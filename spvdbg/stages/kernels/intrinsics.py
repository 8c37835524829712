"""TIR's pure functions of scalars. Where GLSL leaves one undefined and C does not, C's meaning holds."""

import math
from collections.abc import Callable
from functools import partial, reduce

from spvdbg.stages.dtypes import bits_of, is_float
from spvdbg.stages.kernels.arithmetic import OPERATORS, TirArithmetic
from spvdbg.stages.kernels.shader import Value

Intrinsic = Callable[..., Value]
# Of t in erfc(z) = t * exp(-z * z + P(t)), from Numerical Recipes. The relative error is under 1.2e-7.
_ERFC = (0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806, 0.09678418, 0.37409196, 1.00002368)
_ERFC_CONSTANT = -1.26551223
_ERF_ULPS = 16  # TVM lowers erf to a ratio of two polynomials, with a dozen roundings.


def _glsl(name: str) -> Intrinsic:
    return lambda s, *operands: s.glsl(name, *operands)


def _on(name: str, low: float, high: float = math.inf, poles: tuple[float, ...] = ()) -> Intrinsic:
    """NaN outside its domain, and infinite at an end that is a pole."""

    def function(s: TirArithmetic, x: Value) -> Value:
        result = s.select(s.both(s.apply("ge", x, low), s.apply("le", x, high)), s.glsl(name, x), math.nan)
        for each in poles:
            result = s.select(s.apply("eq", x, each), -math.inf if each == low else math.inf, result)
        return result

    return function


def _power(s: TirArithmetic, x: Value, y: Value) -> Value:
    size = s.glsl("Pow", s.glsl("FAbs", x), y)
    is_odd = s.apply("ne", s.glsl("Floor", half := s.apply("mul", y, 0.5)), half)
    signed = s.select(is_odd, s.op("OpFNegate", x.dtype, size), size)
    result = s.select(s.apply("lt", x, 0), s.select(s.apply("eq", s.glsl("Floor", y), y), signed, math.nan), size)
    result = s.select(s.apply("eq", x, 0), s.select(s.apply("lt", y, 0), s.like(x, math.inf), 0), result)
    return s.select(s.apply("eq", y, 0), 1, result)


def _erf(s: TirArithmetic, x: Value) -> Value:
    z = s.glsl("FAbs", wide := s.cast(x, "float64"))
    t = s.apply("div", s.like(z, 2), s.apply("add", z, 2))
    terms = (*_ERFC[1:], _ERFC_CONSTANT)
    polynomial = reduce(lambda total, term: s.apply("add", s.apply("mul", total, t), term), terms, s.like(t, _ERFC[0]))
    tail = s.apply("mul", t, s.glsl("Exp", s.apply("sub", polynomial, s.apply("mul", z, z))))
    size = s.apply("sub", s.like(z, 1), tail)
    signed = s.select(s.apply("lt", wide, 0), s.op("OpFNegate", "float64", size), size)
    return s.loosened(s.cast(signed, x.dtype), _ERF_ULPS)


def _tanh(s: TirArithmetic, x: Value) -> Value:
    """A driver's Tanh may overflow on a large operand, and TIR's may not. Past this limit, it rounds to 1."""
    limit = 5 if x.dtype == "float16" else 20
    at_least = s.select(s.apply("lt", x, -limit), -limit, x)
    return s.glsl("Tanh", s.select(s.apply("gt", x, limit), limit, at_least))


def _sigmoid(s: TirArithmetic, x: Value) -> Value:
    return s.apply("div", s.like(x, 1), s.apply("add", s.like(x, 1), s.glsl("Exp", s.apply("sub", s.like(x, 0), x))))


def _leading_zeros(s: TirArithmetic, x: Value) -> Value:
    bits = bits_of(x.dtype)
    unsigned = s.cast(x, f"uint{bits}")
    are_zero = (s.cast(s.apply("eq", s.apply("shift_right", unsigned, at), 0), "int32") for at in range(bits))
    return reduce(partial(s.apply, "add"), are_zero)


def _operator(name: str) -> Intrinsic:
    return lambda s, a, b: s.apply(name, a, b)


def _of_floats(function: Intrinsic) -> Intrinsic:
    return lambda s, *operands: s.widely(partial(function, s), *operands)


_LOG, _ROOT = _on("Log", 0, poles=(0,)), _on("Sqrt", 0)
_TOTAL = ("Exp", "Exp2", "Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Floor", "Ceil", "Trunc")
_FLOAT_FUNCTIONS: dict[str, Intrinsic] = {
    **{name.lower(): _glsl(name) for name in _TOTAL},
    **dict.fromkeys(("round", "nearbyint"), _glsl("RoundEven")),
    "asin": _on("Asin", -1, 1),
    "acos": _on("Acos", -1, 1),
    "acosh": _on("Acosh", 1),
    "atanh": _on("Atanh", -1, 1, poles=(-1, 1)),
    "atan2": lambda s, y, x: s.select(s.both(s.apply("eq", x, 0), s.apply("eq", y, 0)), y, s.glsl("Atan2", y, x)),
    "log": _LOG,
    "log2": _on("Log2", 0, poles=(0,)),
    "log10": lambda s, x: s.apply("div", _LOG(s, x), math.log(10)),
    "log1p": lambda s, x: _LOG(s, s.apply("add", x, 1)),
    "exp10": lambda s, x: s.glsl("Pow", s.like(x, 10), x),
    "sqrt": _ROOT,
    "rsqrt": lambda s, x: s.apply("div", s.like(x, 1), _ROOT(s, x)),
    "pow": _power,
    "erf": _erf,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "fma": _glsl("Fma"),
    "hypot": lambda s, a, b: s.glsl("Sqrt", s.apply("add", s.apply("mul", a, a), s.apply("mul", b, b))),
}
INTRINSICS: dict[str, Intrinsic] = {
    **{name: _operator(name) for name in OPERATORS},
    **{name: _of_floats(function) for name, function in _FLOAT_FUNCTIONS.items()},
    **dict.fromkeys(("mod", "fmod"), TirArithmetic.remainder),
    **dict.fromkeys(("likely", "tvm_thread_invariant"), lambda s, x: x),
    "floordiv": TirArithmetic.floor_divide,
    "floormod": TirArithmetic.floor_modulo,
    "max": TirArithmetic.larger,
    "min": TirArithmetic.smaller,
    "not": TirArithmetic.negated,
    "select": TirArithmetic.select,
    "fabs": lambda s, x: s.widely(partial(s.glsl, "FAbs"), x) if is_float(x.dtype) else s.glsl("SAbs", x),
    "isnan": lambda s, x: s.apply("ne", x, x),
    "bitwise_not": lambda s, x: s.negated(x) if x.dtype == "bool" else s.op("OpNot", x.dtype, x),
    "popcount": lambda s, x: s.op("OpBitCount", x.dtype, s.cast(x, f"uint{bits_of(x.dtype)}")),
    "clz": _leading_zeros,
    "large_uint_imm": lambda s, low, high: s.apply(
        "bitwise_or", s.cast(low, "uint64"), s.apply("shift_left", s.cast(high, "uint64"), 32)
    ),
}
"""By TVM's names, less `tirx.`. The result is then cast to the call's type."""
