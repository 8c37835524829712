"""TVM's element types, and how the reference executor holds each."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import DTYPES, float_limits, numpy_dtype
from spvdbg.stages.nodes import CannotRun

_NARROW_FLOATS = re.compile(
    r"bfloat16|float8_(e3m4|e4m3|e4m3fn|e4m3fnuz|e4m3b11fnuz|e5m2|e5m2fnuz)|float6_(e2m3fn|e3m2fn)|float4_e2m1fn"
)
_UNDER_A_BYTE = re.compile(r"u?int([1-7])|float([46])_\w+")


class NarrowFloat(NamedTuple):
    """A float that SPIR-V lacks. A value of it is held as its code: its bits, as an unsigned integer."""

    bits: int
    mantissa: int
    least_exponent: int
    """Of a normal number."""
    largest: int
    infinity: int
    """What too large a number becomes, which is a NaN in a type with no infinity, or else the largest."""
    nan: int
    has_negative_zero: bool

    @property
    def is_always_finite(self) -> bool:
        return self.infinity == self.largest


@cache
def narrow_float(dtype: str) -> NarrowFloat | None:
    if not _NARROW_FLOATS.fullmatch(dtype):
        return None
    info = float_limits(numpy_dtype(dtype))
    codes = np.array([info.max, np.inf, np.nan], np.float32).astype(dtype).view(f"u{info.dtype.itemsize}").tolist()
    largest, infinity, nan = codes
    return NarrowFloat(info.bits, info.nmant, info.minexp, largest, infinity, nan, not dtype.endswith("uz"))


def lanes_of(dtype: str) -> tuple[str, int]:
    """`float32x4` is 4 of `float32`."""
    found = re.fullmatch(r"(.*)x(\d{1,3})", dtype)
    return (found[1], int(found[2])) if found else (dtype, 1)


def stored_as(dtype: str) -> str:
    """The scalar type of its elements in memory. Under a byte, that of the byte which holds one in a register."""
    scalar = lanes_of(dtype)[0]
    if narrow := narrow_float(scalar):
        return f"uint{max(narrow.bits, 8)}"
    if re.fullmatch(r"u?int[1-7]", scalar):
        return f"{scalar[:-1]}8"
    if scalar not in DTYPES:
        raise CannotRun(f"the type {dtype or 'void'}")
    return "int8" if scalar == "bool" else scalar


def bytes_of(dtype: str) -> int:
    return numpy_dtype(stored_as(dtype)).itemsize * lanes_of(dtype)[1]


@cache
def bits_of(dtype: str) -> int:
    scalar, lanes = lanes_of(dtype)
    found = _UNDER_A_BYTE.fullmatch(scalar)
    return int(found[1] or found[2]) * lanes if found else 8 * bytes_of(dtype)


@cache
def is_under_a_byte(dtype: str) -> bool:
    """Of its scalars."""
    return bool(_UNDER_A_BYTE.fullmatch(lanes_of(dtype)[0]))


def is_float(dtype: str) -> bool:
    return "float" in dtype
