"""Buffers and expectations in AmberScript, bit for bit."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float
from spvdbg.spirv.glsl.convert import compile_glsl
from spvdbg.spirv.module import Module

_PER_LINE = 8
_FLOAT_TYPES = {"float32": "float", "float64": "double"}

# In integer arithmetic, so that no driver can flush a denormal on the way.
_WIDENED = {
    "bfloat16": "h << 16",
    "float16": "(h & 0x8000u) << 16 | (m == 0u ? 0u : m >= 0x7c00u ? 0x7f800000u | m << 13 : m >= 0x400u"
    " ? (m << 13) + 0x38000000u : (uint(findMSB(m) + 102) << 23) + (m << (23 - findMSB(m))))",
}
_WIDENER = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Narrow { uint narrow[]; };
layout(binding = 1) buffer Wide { uint wide[]; };
void main() {
    for (uint i = gl_GlobalInvocationID.x; i < uint(wide.length()); i += 64u * gl_NumWorkGroups.x) {
        uint h = narrow[i / 2u] >> (i %% 2u * 16u) & 0xffffu, m = h & 0x7fffu;
        wide[i] = %s;
    }
}
"""


def needs_widening(array: Array) -> bool:
    """Amber has no bfloat16, and its float16 knows no denormal, infinity or NaN."""
    return array.dtype.name in _WIDENED


def widening_shader(dtype: str) -> Module:
    return Module.from_binary(compile_glsl(_WIDENER % _WIDENED[dtype], (1, 0))[0])


def buffer_lines(name: str, contents: Array, is_judged: bool) -> Iterator[str]:
    """Raw bits. Only a buffer that is compared with a tolerance must have a float type, and gets exact decimals."""
    flat = contents.reshape(-1)
    if flat.nbytes % 4 or not flat.size:  # Vulkan has no empty buffer, and the widener reads whole words
        flat = np.concatenate([flat, np.zeros(max(1, (4 - flat.nbytes % 4) // flat.itemsize), flat.dtype)])
    as_floats = is_judged and flat.dtype.name in _FLOAT_TYPES
    start = f"BUFFER {name} DATA_TYPE {_FLOAT_TYPES[flat.dtype.name] if as_floats else f'uint{8 * flat.itemsize}'}"
    if (bits(flat) == bits(flat)[0]).all():
        yield f"{start} SIZE {flat.size} FILL {_decimals(flat[:1])[0] if as_floats else bits(flat)[0]}"
        return
    words = _decimals(flat) if as_floats else _hexadecimals(flat)
    yield f"{start} DATA"
    yield from ("  " + " ".join(words[at : at + _PER_LINE]) for at in range(0, len(words), _PER_LINE))
    yield "END"


def expect_lines(name: str, expected: Array, rtol: float, atol: float) -> Iterator[str]:
    """A line has one tolerance, so floats share a line only when they have the same."""
    flat = expected.reshape(-1)
    if is_float(flat.dtype):
        with np.errstate(all="ignore"):
            allowed = np.where(np.isfinite(flat), atol + rtol * np.abs(flat.astype(np.float64)), 0)
        words, tests = _decimals(flat), [f"TOLERANCE {each} EQ" for each in _decimals(allowed, digits=7)]
    else:
        words, tests = _hexadecimals(flat), ["EQ"] * flat.size
    for (test, _), run in groupby(range(flat.size), lambda index: (tests[index], index // _PER_LINE)):
        indices = list(run)
        yield f"EXPECT {name} IDX {indices[0] * flat.itemsize} {test} {' '.join(words[each] for each in indices)}"


def _hexadecimals(flat: Array) -> list[str]:
    return [f"0x{each:0{2 * flat.itemsize}x}" for each in bits(flat).tolist()]


def _decimals(flat: Array, digits: int | None = None) -> list[str]:
    """Enough digits to give the same bits back. Amber needs the point, and has no word for infinity."""
    places = (digits or (9 if flat.itemsize == 4 else 17)) - 1
    return [
        f"{each:.{places}e}" if math.isfinite(each) else "NaN" if math.isnan(each) else f"{math.copysign(1, each)}e999"
        for each in flat.tolist()
    ]
