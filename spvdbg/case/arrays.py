"""Element types, and what a buffer holds before anything is written to it."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES = (
    *("float16", "bfloat16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
)

# Quiet NaNs with a payload that no arithmetic invents. Integers get 0xA5 in every byte.
_FLOAT_POISON = {"float16": 0x7EA5, "bfloat16": 0x7FE5, "float32": 0x7FE5A5A5, "float64": 0x7FFDA5A5A5A5A5A5}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8", "float6_", "float4_")):
        import ml_dtypes  # noqa: F401 (teaches NumPy the name; slow to import, and seldom needed)
    return np.dtype(name)


@cache  # NumPy works a type's name out afresh each time
def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _FLOAT_POISON


def bits(array: Array) -> Array:
    """The same memory, as unsigned integers."""
    return array.view(f"u{array.itemsize}")


def raw(array: Array) -> Array:
    """The same memory, as a row of bytes."""
    return array.reshape(-1).view(np.uint8)


@cache
def poison_bits(dtype: np.dtype[Any]) -> int:
    return _FLOAT_POISON.get(dtype.name, int.from_bytes(b"\xa5" * dtype.itemsize, "little"))


def poisoned(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.full(shape, poison_bits(dtype), f"u{dtype.itemsize}").view(dtype)


def is_poison(array: Array) -> NDArray[np.bool_]:
    return np.asarray(bits(array) == poison_bits(array.dtype))


def random_fill(dtype: np.dtype[Any], shape: tuple[int, ...], seed: int) -> Array:
    """`default_rng(seed).random(shape).astype(dtype)`, without the whole float64 array in memory."""
    generator, filled = np.random.default_rng(seed), np.empty(shape, dtype)
    flat = filled.reshape(-1)
    for start in range(0, flat.size, 1 << 16):
        piece = flat[start : start + (1 << 16)]
        piece[:] = generator.random(piece.size)
    return filled


def float_limits(dtype: np.dtype[Any]) -> Any:
    """NumPy's `finfo`, for any float type."""
    if dtype.name in ("float16", "float32", "float64"):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


@cache
def largest_of(dtype: np.dtype[Any]) -> float:
    """The largest finite number of a float type."""
    return float(float_limits(dtype).max)
