"""Seeded random shaders that are well defined on every input, as cases.

Every invocation leaves a hash of its integers in `hashes` and its floats in `exact`. Those floats are small multiples
of a quarter, so no rounding, fusing or reordering changes them, and branches may depend on them. `rounded` holds
results for which Vulkan only gives bounds.
"""

import math
import random

import numpy as np

from spvdbg.case.model import Case
from tests.support import glsl, one_launch, unwritten

WORKGROUP_SIZES = [(32, 1, 1), (8, 4, 1), (5, 3, 1), (16, 2, 2), (40, 1, 1)]
INPUTS = 64

_TEMPLATE = """
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : enable
#extension GL_KHR_shader_subgroup_ballot : enable
layout(local_size_x = {size[0]}, local_size_y = {size[1]}, local_size_z = {size[2]}) in;
layout(binding = 0) readonly buffer Ints {{ int ints[]; }};
layout(binding = 1) readonly buffer Longs {{ int64_t longs[]; }};
layout(binding = 2) readonly buffer Floats {{ float floats[]; }};
layout(binding = 3) writeonly buffer Hashes {{ int hashes[]; }};
layout(binding = 4) writeonly buffer Exact {{ vec4 exact[]; }};
layout(binding = 5) writeonly buffer Rounded {{ float rounded[]; }};
layout(push_constant) uniform Scalars {{ int count; }};
const uint N = {invocations}u;
shared int tile[N];

float tame(float x) {{ return floor(clamp(x, -32.0, 32.0) * 4.0) * 0.25; }}
int search(int key, inout int steps) {{
    for (int at = 0; at < 6; at++) {{
        steps++;
        if ((ints[at] & 3) == (key & 3)) return at;
    }}
    return -1;
}}

void main() {{
    uint me = gl_LocalInvocationIndex, id = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * N + me;
    int i0 = ints[id % 64u], i1 = int(gl_LocalInvocationID.x), i2 = int(gl_WorkGroupID.x), i3 = count;
    int64_t l0 = longs[id % 64u], l1 = longs[me % 7u];
    float f0 = floats[id % 64u], f1 = 1.5;
    vec4 v = vec4(f0, f1, floats[me % 5u], -2.0);
    int local[4] = int[4](i0, 1, i1, 3);
    hashes[id] = 0; exact[id] = v; rounded[id] = 0.0;
{body}
    int hash = ((i0 * 31 + i1) * 31 + i2) * 31 + i3 + int(l0) + int(l0 >> 32) * 7 + int(l1) * 5 + int(l1 >> 32) * 3;
    hashes[id] = hash + local[0] + local[1] * 3 + local[2] * 5 + local[3] * 7;
    exact[id] = v + vec4(f0, f1, 0.0, 0.0);
    rounded[id] = exp(f0 / 16.0) + sqrt(abs(f1) + 1.0) / (abs(v.x) + 3.0) + log(abs(v.y) + 2.0);
}}
"""

# A capital letter in braces stands for a smaller expression: Int, Long, Float, Vector or Bool.
_LEAVES = {
    "I": ["i0", "i1", "i2", "i3", "count", "int(me)", "3", "-7", "1000003"],
    "L": ["l0", "l1"],
    "F": ["f0", "f1", "v.y", "v.w", "0.5", "-3.25"],
    "V": ["v", "v.wzyx", "vec4(f0)"],
    "B": ["(i0 < i1)", "((me & 1u) == 0u)", "(count > 2)", "(i2 == 1)", "(f0 > 0.0)"],
}
_BRANCHES = {
    "I": [
        *(f"({{I}} {operator} {{I}})" for operator in "+-*&|^"),
        "({I} << ({I} & 31))",
        "({I} >> ({I} & 31))",
        "(({I} & 0xffff) / (({I} & 15) + 1))",
        "(({I} & 0xffff) % (({I} & 15) + 1))",
        "int(uint({I}) / (uint({I}) | 1u))",
        "min({I}, {I})",
        "max({I}, {I})",
        "bitCount({I})",
        "mix({I}, {I}, {B})",
        "({B} ? {I} : {I})",
        "int({L})",
        "int({F})",
        "ints[{I} & 63]",
        "local[{I} & 3]",
    ],
    "L": ["({L} + {L})", "({L} * int64_t({I}))", "({L} ^ {L})", "({L} >> ({I} & 63))", "({B} ? {L} : {L})"],
    "F": [
        *(f"tame({{F}} {operator} {{F}})" for operator in "+-*"),
        "tame(fma({F}, {F}, {F}))",
        "tame(dot({V}, {V}))",
        "min({F}, {F})",
        "abs({F})",
        "float({I} & 15)",
        "mix({F}, {F}, {B})",
        "floats[{I} & 63]",
        "{V}[{I} & 3]",
    ],
    "V": [
        "vec4({F}, {F}, {V}.zx)",
        "floor(clamp({V} * {F} + {V}, -32.0, 32.0))",
        "mix({V}, {V}, lessThan({V}, {V}))",
    ],
    "B": [
        *(f"({{I}} {operator} {{I}})" for operator in ("<", ">=", "==", "!=")),
        "(uint({I}) < uint({I}))",
        # Lavapipe 22.3 gets these wrong for a constant and a sign-extended value, so each side is part of a load.
        *(f"(({{L}} ^ longs[1]) {operator} ({{L}} + longs[2]))" for operator in ("<", "<=", ">", ">=")),
        "({F} < {F})",
        "({B} && {B})",
        "({B} || !{B})",
        "any(greaterThan({V}, {V}))",
    ],
}
_ASSIGNMENTS = [
    *(f"i{number} = {{I}};" for number in range(4)),
    *(f"l{number} = {{L}};" for number in range(2)),
    *(f"f{number} = {{F}};" for number in range(2)),
    "v = {V};",
    "local[{I} & 3] = {I};",
    "i1 = search({I}, i0);",
]
_SUBGROUP_ASSIGNMENTS = [
    "i0 = subgroupAdd({I});",
    "i1 = subgroupExclusiveXor({I});",
    "i2 = subgroupBroadcastFirst({I});",
    "i3 = int(subgroupBallot({B}).x);",
]


class _Source:
    def __init__(self, seed, subgroups):
        self.random = random.Random(seed)
        self.assignments = _ASSIGNMENTS + _SUBGROUP_ASSIGNMENTS * subgroups
        self.loops = 0

    def filled(self, pattern, depth=2):
        first, *rest = pattern.split("{")
        return first + "".join(self.expression(each[0], depth) + each[2:] for each in rest)

    def expression(self, kind, depth):
        if depth == 0 or self.random.random() < 0.25:
            return self.random.choice(_LEAVES[kind])
        return self.filled(self.random.choice(_BRANCHES[kind]), depth - 1)

    def block(self, depth, *, together, in_loop=False, length=None):
        """Barriers stand only where the whole workgroup is `together`."""
        count = length or self.random.randint(1, 3)
        return "\n".join(self.statement(depth, together, in_loop) for _ in range(count))

    def statement(self, depth, together, in_loop):
        kinds = ["assign"] * 3 + ["if", "if", "loop", "switch"] * (depth > 0) + ["leave"] * 2 * in_loop
        kind = self.random.choice(kinds + ["share", "share", "shared loop"] * (together and depth > 0))
        if kind == "assign":
            return self.filled(self.random.choice(self.assignments))
        if kind == "leave":
            return self.filled("if ({B}) " + self.random.choice(["break;", "continue;"]))
        if kind == "share":
            return self.filled("tile[me] = {I}; barrier(); i0 += tile[uint({I}) % N]; barrier();")
        if kind in ("loop", "shared loop"):
            return self.loop(depth, together=kind == "shared loop")
        first, second = (self.block(depth - 1, together=False, in_loop=in_loop) for _ in range(2))
        if kind == "switch":
            return f"switch ({self.filled('{I}')} & 3) {{ case 0: {first} break; case 2: i2++; default: {second} }}"
        return f"if ({self.filled('{B}')}) {{ {first} }}" + f" else {{ {second} }}" * self.random.randint(0, 1)

    def loop(self, depth, together):
        self.loops += 1
        counter, bound = f"k{self.loops}", self.random.choice(["3", "count", *["(i0 & 3)"] * 2 * (not together)])
        body = f"i3 += {counter}; {self.block(depth - 1, together=together, in_loop=not together)}"
        if self.random.random() < 0.3:
            return f"int {counter} = 0; do {{ {body} }} while (++{counter} < {bound}); i1 ^= {counter};"
        return f"int {counter}; for ({counter} = 0; {counter} < {bound}; {counter}++) {{ {body} }} i1 ^= {counter};"


def random_source(seed: int, *, subgroups: bool = False) -> str:
    source = _Source(seed, subgroups)
    size = source.random.choice(WORKGROUP_SIZES)
    parts = [
        source.block(3, together=True, length=6),
        source.filled("if ({B} && (me & 3u) == 1u) return;"),
        source.block(2, together=False),
    ]
    return _TEMPLATE.format(size=size, invocations=math.prod(size), body="\n".join(parts))


def random_case(seed: int, *, subgroups: bool = False) -> Case:
    """Odd seeds go through spirv-opt, and so have phis where the others have variables and calls.

    Subgroup operations stand in divergent control flow, where drivers are free to differ.
    """
    shader = glsl(random_source(seed, subgroups=subgroups), optimise=seed % 2 == 1)
    generator, groups = np.random.default_rng(seed), (3, 2, 1)
    (mode,) = (each for _, each in shader.find("OpExecutionMode"))
    invocations = math.prod(groups) * math.prod(map(int, mode.operands[2:]))
    buffers = {
        "ints": generator.integers(-(2**31), 2**31, INPUTS, np.int32) >> generator.integers(0, 31, INPUTS, np.int32),
        "longs": generator.integers(-(2**63), 2**63, INPUTS, np.int64),
        "floats": (generator.integers(-40, 40, INPUTS) / 4).astype(np.float32),
        "hashes": unwritten("int32", invocations),
        "exact": unwritten("float32", invocations, 4),
        "rounded": unwritten("float32", invocations),
    }
    return one_launch(shader, groups, buffers, push=np.int32(seed % 3 + 2).tobytes(), rtol=1e-5, atol=1e-6)
