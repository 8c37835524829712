"""The types, their special values, and which results are well defined."""

import math
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from spvdbg.hunt.programs.choosing import Chooser

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = (*SIGNED, *UNSIGNED)
SHORT_FLOATS = ("float16", "float32")
"""Those that Vulkan has sines, logarithms and the like for."""
FLOATS = (*SHORT_FLOATS, "float64")
EMULATED = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
"""TVM holds these as integers, and computes with them in another type."""
NUMBERS = (*INTEGERS, *FLOATS)
BOOL = ("bool",)

Number = Any
"""A Python int, float or bool, in which arithmetic is exact or nearly so."""

_POWERS = (4, 5, 6, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63)
_FRACTIONS = (0.5, 1.5, 2.5, 0.1, 0.75, 0.001, 100.25, math.pi)


class IllDefined(ArithmeticError):
    """A program that did this could get any result, and TVM would not be to blame."""


def is_float(dtype: str) -> bool:
    return "float" in dtype


def bits_of(dtype: str) -> int:
    return 8 * np.dtype(dtype).itemsize


@cache
def limits_of(dtype: str) -> tuple[Number, Number]:
    if dtype == "bool":
        return False, True
    if is_float(dtype):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@cache
def smallest_normal(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


def wrapped(number: int, dtype: str) -> int:
    lowest, highest = limits_of(dtype)
    return int((number - lowest) % (highest - lowest + 1) + lowest)


def fitted(number: Number, dtype: str) -> Number:
    """As that type holds it. Unsigned integers wrap. Other overflows, NaNs and subnormals are IllDefined."""
    if dtype == "bool":
        return bool(number)
    if dtype in UNSIGNED:
        return wrapped(int(number), dtype)
    lowest, highest = limits_of(dtype)
    if not lowest <= number <= highest:
        raise IllDefined
    if not is_float(dtype):
        return int(number)
    if 0 < abs(number) < smallest_normal(dtype):
        raise IllDefined
    return float(np.dtype(dtype).type(float(number))) or 0.0  # Vulkan need not keep the sign of a zero.


@cache
def special_values(dtype: str) -> tuple[Number, ...]:
    lowest, highest = limits_of(dtype)
    sizes: list[Number] = [0, 1, 2, 3, *(2**power + step for power in _POWERS for step in (-1, 0, 1))]
    if is_float(dtype):
        sizes = [0, 1, 2, 3, *_FRACTIONS, smallest_normal(dtype), *(2**power for power in _POWERS), 127, 255]
    signed = (sign * size for size in sizes for sign in (1, -1))
    usable = (each for each in signed if lowest <= each <= highest and not _is_subnormal(each, dtype))
    extremes = (lowest, highest) if is_float(dtype) else (lowest, lowest + 1, highest - 1, highest)
    # Of so many values, zero and the extremes would otherwise seldom come up.
    return tuple(fitted(each, dtype) for each in (*usable, *extremes, *extremes, 0, 0, 0))


def _is_subnormal(number: Number, dtype: str) -> bool:
    return is_float(dtype) and bool(0 < abs(number) < smallest_normal(dtype))


def small_value(choose: Chooser, dtype: str, low: float = -12, high: float = 12) -> Number:
    """Floats are mostly multiples of a quarter, so that ties are common."""
    if dtype == "bool":
        return choose.chance(0.5)
    if is_float(dtype):
        step = choose.choice((1, 0.25, 0.25, 1 / 64))
        count = choose.randint(math.ceil(low / step), max(math.floor(high / step), math.ceil(low / step)))
        return fitted(count * step, dtype)
    if dtype in UNSIGNED and high <= 0:
        low, high = -high, -low
    least = max(math.ceil(low), limits_of(dtype)[0])
    return choose.randint(least, max(math.floor(high), least))


def any_value(choose: Chooser, dtype: str) -> Number:
    return choose.choice(special_values(dtype)) if choose.chance(0.5) else small_value(choose, dtype)
