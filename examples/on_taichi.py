"""A small program on Taichi. Unless given `narrow`, it compares a 64-bit index, which lavapipe 22.3 gets wrong."""

import sys

import numpy as np
import taichi as ti

ti.init(arch=ti.vulkan, enable_fallback=False, offline_cache=False, log_level=ti.ERROR)
x, y = ti.ndarray(ti.f32, 256), ti.ndarray(ti.f32, 256)
x.from_numpy(np.linspace(-1, 1, 256, dtype="f4"))


@ti.kernel
def smooth(source: ti.types.ndarray(), target: ti.types.ndarray()):
    for i in source:
        target[i] = ti.exp(source[i]) + 0.5 * source[(i + 1) % 256]


@ti.kernel
def first_part(source: ti.types.ndarray(), target: ti.types.ndarray()):
    for i in source:
        target[i] = source[i] if ti.cast(i, ti.i64) < ti.i64(100) else 7.0


smooth(x, y)
(smooth if sys.argv[1:] == ["narrow"] else first_part)(y, x)
print(x.to_numpy().sum())
