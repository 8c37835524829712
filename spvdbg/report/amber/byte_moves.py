"""AmberScript has no step that moves part of a buffer, so a small shader of the export's own does that."""

from functools import cache
from typing import NamedTuple

from spvdbg.spirv.glsl.convert import compile_glsl
from spvdbg.spirv.module import Module

_MOVER = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Source { uint source[]; };
layout(binding = 1) buffer Target { uint target[]; };
layout(push_constant) uniform Move { uint from, to, size, period; };
void main() {
    for (uint i = to / 4u + gl_GlobalInvocationID.x; 4u * i < to + size; i += 64u * gl_NumWorkGroups.x) {
        uint mask = 0u, bits = 0u;
        for (uint k = 0u; k < 4u; k++) {
            uint at = 4u * i + k - to;
            if (at < size) {
                uint byte = from + at % period;
                mask |= 0xffu << 8u * k;
                bits |= (atomicOr(source[byte / 4u], 0u) >> byte % 4u * 8u & 0xffu) << 8u * k;
            }
        }
        // Atomic, because the source and the target may share a word.
        atomicAnd(target[i], ~mask);
        atomicOr(target[i], bits);
    }
}
"""


class Move(NamedTuple):
    """The shader's push constants, in bytes."""

    source: int
    target: int
    size: int
    period: int
    """After which the source repeats."""


@cache
def moving_shader() -> Module:
    return Module.from_binary(compile_glsl(_MOVER, (1, 0))[0])
