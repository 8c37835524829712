"""What each example kernel should compute, in NumPy, and which inputs it accepts."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LEAKY_SLOPE = 0.01

RMSNORM_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def softmax(x: Array) -> Array:
    """Softmax over the last axis."""
    powers = np.exp(x - x.max(axis=-1, keepdims=True), dtype=np.float64)
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True), x.dtype)


def gemm(a: Array, b: Array) -> Array:
    """`a @ b.T`, summed in double precision."""
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64).T, a.dtype)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, summed in double precision."""
    return gemm(a, b.T)


def conv2d(image: Array, weight: Array) -> Array:
    """Of NCHW images and OIHW weights, padded by 1."""
    padded = np.pad(image.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
    return np.asarray(np.einsum("nchwij,ocij->nohw", windows, weight), image.dtype)


def forward_difference(x: Array) -> Array:
    """Each element's successor minus itself. The last of a row stays as it is."""
    return np.concatenate([np.diff(x, axis=-1), x[..., -1:]], axis=-1)


def rmsnorm(x: Array, weight: Array, epsilon: float) -> Array:
    """RMSNorm over the last axis."""
    check_rmsnorm(x, weight, epsilon)
    wide = x.astype(np.float64)
    root = np.sqrt(np.mean(wide * wide, axis=-1, keepdims=True) + epsilon)
    return np.asarray(wide / root * weight, x.dtype)


def check_rmsnorm(x: Array, weight: Array, epsilon: float) -> None:
    """Raise ValueError or TypeError unless the RMSNorm kernels accept these inputs."""
    if x.ndim not in (2, 3) or x.size == 0:
        raise ValueError(f"x must be 2-D or 3-D and not empty, but its shape is {x.shape}")
    if x.dtype.type not in RMSNORM_DTYPES.values():
        raise TypeError(f"x must be float16, bfloat16, float32 or float64, not {x.dtype}")
    if weight.shape != x.shape[-1:]:
        raise ValueError(f"weight must have shape {x.shape[-1:]}, the last axis of x, not {weight.shape}")
    if weight.dtype != np.float32:
        raise TypeError(f"weight must be float32, not {weight.dtype}")
    if not 0 < epsilon < np.inf:
        raise ValueError(f"epsilon must be positive and finite, not {epsilon}")


def matmul_leaky_relu(a: Array, b: Array, bias: Array) -> Array:
    """`leaky_relu(a @ b + bias)`, from float16 matrices to float32."""
    check_matmul(a, b, bias)
    total = a.astype(np.float64) @ b.astype(np.float64) + bias
    return np.where(total > 0, total, total * LEAKY_SLOPE).astype(np.float32)


def check_matmul(a: Array, b: Array, bias: Array) -> None:
    """Raise ValueError or TypeError unless the matmul kernels accept these inputs."""
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"a and b must be M x K and K x N, not {a.shape} and {b.shape}")
    if bias.shape != b.shape[1:]:
        raise ValueError(f"bias must have shape {b.shape[1:]}, a row of b, not {bias.shape}")
    if (a.dtype, b.dtype, bias.dtype) != (np.float16, np.float16, np.float32):
        raise TypeError(f"a and b must be float16 and bias float32, not {a.dtype}, {b.dtype} and {bias.dtype}")
