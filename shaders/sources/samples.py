"""The table of example cases: each one's kernel, launch, inputs and reference."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shaders.sources import references
from shaders.sources.references import Array

EPSILON = 1e-5
IMAGE, FILTERS = (1, 32, 28, 28), (64, 32, 3, 3)
RMSNORM_RTOL = {"f16": 2e-3, "bf16": 8e-3, "f32": 1e-5, "f64": 1e-10}


@dataclass(frozen=True)
class Sample:
    """One case with one launch. Its last buffer is the output."""

    kernel: str  # a function of kernels.py
    arguments: tuple[Any, ...]
    buffers: Mapping[str, tuple[str, tuple[int, ...]]]  # dtype and shape
    bindings: tuple[str, ...]
    groups: tuple[int, int, int]
    reference: Callable[..., Array]  # takes the input buffers, in order
    inputs: Mapping[str, Array] = field(default_factory=dict)  # the others are filled at random
    push_constants: bytes = b""
    rtol: float = 1e-5
    atol: float = 1e-6
    stores_expected: bool = True  # off where the output is too big to commit
    stray_block: bool = False

    @property
    def output(self) -> str:
        return list(self.buffers)[-1]

    @property
    def input_names(self) -> list[str]:
        return [name for name in self.buffers if name != self.output or name in self.inputs]

    def expected(self, contents: Mapping[str, Array]) -> dict[str, Array]:
        """The right output, by name, for these starting contents of the buffers."""
        return {self.output: self.reference(*(contents[name] for name in self.input_names))}


def normal(shape: tuple[int, ...], seed: int, dtype: Any = np.float32) -> Array:
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def quarters(shape: tuple[int, ...], seed: int, dtype: Any) -> Array:
    """Multiples of a quarter in [-1, 1], which compress well."""
    return (np.random.default_rng(seed).integers(-4, 5, shape) / 4).astype(dtype)


def softmax(kernel: str, arguments: tuple[int, ...], shape: tuple[int, int]) -> Sample:
    buffers = {"x": ("float32", shape), "out": ("float32", shape)}
    groups = (shape[0], 1, 1)
    return Sample(kernel, arguments, buffers, ("out", "x"), groups, references.softmax, rtol=1e-4)


def gemm(size: int) -> Sample:
    buffers = dict.fromkeys("ABC", ("float32", (size, size)))
    groups = (size // 64, size // 64, 1)
    return Sample("gemm", (size,), buffers, tuple("ABC"), groups, references.gemm, stray_block=True)


def forward_difference(rows: int) -> Sample:
    shape = (rows, 65)
    return Sample(
        "forward_difference",
        (rows,),
        buffers={"x": ("float32", shape)},
        bindings=("x",),
        groups=(rows, 1, 1),
        reference=references.forward_difference,
        inputs={"x": normal(shape, seed=0)},
    )


def rmsnorm(shape: tuple[int, ...], kind: str) -> Sample:
    stored = (np.dtype(references.RMSNORM_DTYPES[kind]).name, shape)
    return Sample(
        "rmsnorm",
        (shape, kind),
        buffers={"x": stored, "weight": ("float32", shape[-1:]), "out": stored},
        bindings=("out", "weight", "x"),
        groups=(prod(shape[:-1]), 1, 1),
        reference=partial(references.rmsnorm, epsilon=float(np.float32(EPSILON))),
        push_constants=struct.pack("<f4x", EPSILON),
        rtol=RMSNORM_RTOL[kind],
    )


def small_rmsnorm(shape: tuple[int, ...], kind: str) -> Sample:
    x = normal(shape, seed=0, dtype=references.RMSNORM_DTYPES[kind])
    return replace(rmsnorm(shape, kind), inputs={"x": x, "weight": normal(shape[-1:], seed=1)})


def matmul(m: int, n: int, k: int) -> Sample:
    # A product of two uniform values averages 1/4, so this bias makes half the sums negative.
    bias = normal((n,), seed=2) - np.float32(k / 4)
    return Sample(
        "matmul_leaky_relu",
        (m, n, k),
        buffers={
            "a": ("float16", (m, k)),
            "b": ("float16", (k, n)),
            "bias": ("float32", (n,)),
            "out": ("float32", (m, n)),
        },
        bindings=("a", "b", "bias", "out"),
        groups=(n // 32, m // 32, 1),
        reference=references.matmul_leaky_relu,
        inputs={"bias": bias},
        rtol=1e-4,
        atol=k * k * 2.0**-26,  # k roundings of a running sum that starts near k / 4
        stores_expected=False,
    )


SMALL_MATMUL = replace(
    matmul(512, 128, 512),
    inputs={
        "a": quarters((512, 512), 0, np.float16),
        "b": quarters((512, 128), 1, np.float16),
        "bias": quarters((128,), 2, np.float32),
    },
    atol=1e-5,
    stores_expected=True,
)

SAMPLES: dict[str, Sample] = {
    "softmax-dynamic": replace(
        softmax("softmax_dynamic", (32,), (6, 32)),
        inputs={"x": normal((6, 32), seed=0)},
        push_constants=struct.pack("<q", 6),
    ),
    "softmax-4096": replace(softmax("softmax_static", (4096, 1024), (4096, 1024)), atol=1e-8, stores_expected=False),
    "gemm-stray-block": replace(gemm(1024), stores_expected=False),
    "gemm-stray-block-small": replace(
        gemm(128),
        inputs={name: np.random.default_rng(seed).random((128, 128), np.float32) for seed, name in enumerate("AB")},
    ),
    "forgiven-race": forward_difference(8),
    **{f"rmsnorm-2d-{kind}": small_rmsnorm((8, 160), kind) for kind in RMSNORM_RTOL},
    **{f"rmsnorm-3d-{kind}": small_rmsnorm((2, 3, 96), kind) for kind in RMSNORM_RTOL},
    "rmsnorm-4096": replace(rmsnorm((4096, 4096), "f32"), stores_expected=False),
    "matmul-512x128x512": SMALL_MATMUL,
    "matmul-half-launched": replace(SMALL_MATMUL, groups=(4, 8, 1)),
    "dlight-matmul": Sample(
        "dlight_matmul",
        (256,),
        buffers=dict.fromkeys(("a", "b", "out"), ("float32", (256, 256))),
        bindings=("a", "b", "out"),
        groups=(8, 8, 1),
        reference=references.matmul,
        stores_expected=False,
    ),
    "dlight-conv2d": Sample(
        "dlight_conv2d",
        (IMAGE, FILTERS),
        buffers={"image": ("float32", IMAGE), "weight": ("float32", FILTERS), "out": ("float32", (1, 64, 28, 28))},
        bindings=("out", "image", "weight"),
        groups=(25, 2, 1),
        reference=references.conv2d,
        stores_expected=False,
    ),
    "matmul-1024x512x1024": matmul(1024, 512, 1024),
    "matmul-2048x2048x2048": matmul(2048, 2048, 2048),
    "matmul-4096x1024x4096": matmul(4096, 1024, 4096),
}
