"""Composites, memory layouts, whole shaders, and what the executor refuses."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from tests.executor_support import both_tiers, counting, execute, kernel
from tests.planted.fault import rewritten
from tests.random_shaders import random_case
from tests.support import SHADERS, glsl, one_launch, replaced, unwritten

pytestmark = pytest.mark.slow

TYPES = ["GL_EXT_shader_explicit_arithmetic_types"]
A, B = np.float32([0.5, -1.25, 3, 0.75]), np.float32([2, 4, -0.5, 1])

# A GLSL expression of the vec4s a and b and the uint n = 0x80FF7F03, and its value.
EXPRESSIONS = {
    "a * b.x": A * B[0],
    "vec4(a.wz, b.xx)": [0.75, 3, 2, 2],
    "vec4(dot(a, b), length(a), distance(a, b), a[n & 3u])": [A @ B, np.linalg.norm(A), np.linalg.norm(A - B), 0.75],
    "normalize(a)": A / np.linalg.norm(A),
    "vec4(cross(a.xyz, b.xyz), 0)": [*np.cross(A[:3], B[:3]), 0],
    "mix(a, b, lessThan(a, b))": np.maximum(A, B),
    "vec4(any(lessThan(a, b)), all(lessThan(a, b)), (n > 1u) == (a.x > 1.0), (n > 1u) != !(a.x < 1.0))": [1, 0, 0, 1],
    "ldexp(a, ivec4(b))": np.ldexp(A, B.astype(int)),
    "frexp(a, whole)": np.frexp(A)[0],
    "frexp(a, whole) * 0.0 + whole": np.frexp(A)[1],
    "modf(a, b) + 10.0 * b": np.modf(A)[0] + 10 * np.trunc(A),
    "vec4(unpack8(n))": [3, 127, 255, 128],
    "vec4(unpack16(pack32(u16vec2(b.xy))), unpackHalf2x16(packHalf2x16(a.xy)))": [2, 4, 0.5, -1.25],
    "unpackUnorm4x8(n)": np.array([3, 127, 255, 128]) / 255,
    "unpackSnorm4x8(n)": [3 / 127, 1, -1 / 127, -1],
    "vec4(unpack8(packUnorm4x8(a)))": [128, 0, 255, 191],
    "vec4(unpack8(int(packSnorm4x8(a))))": [64, -127, 127, 95],
    "vec4(unpackUnorm2x16(packUnorm2x16(b.zw)), unpackSnorm2x16(packSnorm2x16(a.yz)))": [0, 1, -1, 1],
    "vec4(float(packDouble2x32(unpackDouble2x32(double(a.y)))), bitfieldInsert(n & 0xFFFFu, 5u, 8, 4), 0, 0)": [
        -1.25,
        0x7503,
        0,
        0,
    ],
    "vec4(uaddCarry(n, n, high) >> 24, high, usubBorrow(1u, n, high) >> 24, high)": [1, 1, 0x7F, 1],
    "(umulExtended(n, 6u, high, n), vec4(high, n >> 16, 0, 0))": [3, 0x05FC, 0, 0],
    "(imulExtended(int(n), 77777777, whole.x, whole.y), vec4(whole.x >> 8))": (0x80FF7F03 - 2**32) * 77777777 >> 40,
}


@both_tiers
def test_vector_instructions(tier):
    start = "a = vec4(x[0], x[1], x[2], x[3]); b = vec4(x[4], x[5], x[6], x[7]); n = words[0];"
    lines = [f"{start} v = {each}; put({at}, v);" for at, each in enumerate(EXPRESSIONS)]
    declare = "void put(int at, vec4 v) { for (int k = 0; k < 4; k++) y[at * 4 + k] = v[k]; }"
    body = "vec4 a, b, v; uint n, high; ivec4 whole;" + "\n".join(lines)
    buffers = {"x": np.concatenate([A, B]), "words": np.uint32([0x80FF7F03]), "y": unwritten("float32", len(lines), 4)}
    outcome = execute(kernel(body, size=1, declare=declare, extensions=TYPES, **buffers), tier)
    assert outcome.findings == ()
    for got, (expression, expected) in zip(outcome.buffers["y"], EXPRESSIONS.items(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6, err_msg=expression)


@both_tiers
@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.2"])
def test_structs_uniforms_and_specialisation_constants(tier, target):
    source = """
        layout(local_size_x_id = 0, local_size_x = 4) in;
        layout(constant_id = 1) const int HALF = 2;
        struct Item { float weight; vec3 place; bool keep; };
        layout(binding = 0, std140) uniform Items { Item items[4]; };
        layout(binding = 1) buffer Out { int length; vec2 y[]; };
        shared Item copies[HALF * 2];
        void main() {
            uint i = gl_LocalInvocationIndex;
            copies[i] = items[i];
            barrier();
            Item item = copies[3u - i];
            item.place[i % 3u] = -1.0;
            y[i] = item.keep ? item.place.yz : vec2(item.weight);
            if (i == 0u) length = y.length();
        }"""
    items = counting(32, "float32").reshape(4, 8)
    items[2, 7] = 0
    outcome = execute(one_launch(glsl(source, target), 1, {"items": items, "out": unwritten("float32", 5, 2)}), tier)
    assert outcome.buffers["out"][1:].tolist() == [[29, 30], [16, 16], [13, -1], [5, 6]]
    assert outcome.buffers["out"].view(np.int32)[0, 0] == 4
    assert outcome.unwritten["out"].sum() == 1


@pytest.mark.parametrize("seed", range(10))
def test_random_shaders_agree_with_lavapipe(seed, reference, lavapipe):
    case = random_case(seed)
    ours, theirs = reference.run(case), lavapipe.run(case)
    assert ours.findings == ()
    np.testing.assert_array_equal(ours.buffers["hashes"], theirs.buffers["hashes"])
    np.testing.assert_array_equal(ours.buffers["exact"], theirs.buffers["exact"])
    np.testing.assert_allclose(ours.buffers["rounded"], theirs.buffers["rounded"], case.rtol, case.atol)


@pytest.mark.parametrize("seed", [1, 3, 6, 11, 13])
def test_random_shaders_give_the_same_in_both_tiers(seed):
    case = random_case(seed, subgroups=seed % 3 == 0)
    quick, optimised = execute(case), execute(case, "optimised")
    assert optimised.findings == quick.findings == ()
    np.testing.assert_equal(dict(optimised.buffers), dict(quick.buffers))


@pytest.mark.parametrize(
    "name", ["rmsnorm-2d-f16", "rmsnorm-3d-bf16", "rmsnorm-3d-f64", "softmax-dynamic", "matmul-512x128x512"]
)
def test_tvm_kernels_run_right_with_no_finding(name, reference):
    case = load_case(SHADERS / name)
    outcome = reference.run(case)
    assert outcome.findings == ()
    assert compare(outcome.buffers, case.expected, case.rtol, case.atol).passed


def test_launches_of_any_size_share_a_kernel(reference):
    case = kernel("if (g < y.length()) y[g] += 1;", size=1, y=np.zeros(70_000, np.int32))
    launches = tuple(replace(case.launches[0], groups=each) for each in [(0, 1, 1), (3, 1, 1), (70_001, 1, 1)])
    outcome = reference.run(replace(case, launches=launches))
    assert (outcome.findings, len(outcome.seconds)) == ((), 3)
    assert outcome.buffers["y"].tolist() == [2] * 3 + [1] * 69_997


@pytest.mark.parametrize(
    ("body", "old", "new", "named"),
    [
        ("y[g] = y[g] * 2.0;", "OpFMul", "OpLessOrGreater", "OpLessOrGreater"),
        ("y[g] = sin(y[g]);", "Sin", "InterpolateAtCentroid", "InterpolateAtCentroid"),
        ("y[g] = y[g] * 2.0;", "OpFMul", "OpIMul", "OpIMul"),
    ],
)
def test_what_cannot_run_is_named(body, old, new, named, reference):
    case = kernel(body, y=counting(32, "float32"))
    outcome = reference.run(case.with_launch(0, shader=replaced(case.launches[0].shader, old, new)))
    assert (outcome.status, outcome.launch) == ("unsupported", 0)
    assert named in outcome.message


@pytest.mark.parametrize("order", ["row_major", "column_major"])
def test_matrices_agree_with_lavapipe(order, reference, lavapipe):
    declare = f"layout({order}, binding = 1) buffer M {{ mat3x2 a[2]; mat2x3 b; }};"
    body = """mat2 p = a[i & 1] * b + outerProduct(b[0].xy, a[0][i % 3]) * 2.0;
        vec3 v = vec2(1, 2) * a[1] + b * p[0] + transpose(a[0])[1]; y[i] = v[i % 3] + p[1][i & 1];"""
    shader = glsl(
        f"layout(local_size_x = 6) in; layout(binding = 0) buffer Y {{ float y[]; }}; {declare}"
        f"void main() {{ uint i = gl_LocalInvocationID.x; {body} }}"
    )
    case = one_launch(shader, 1, {"y": np.zeros(6, np.float32), "m": np.arange(32, dtype=np.float32)})
    np.testing.assert_array_equal(reference.run(case).buffers["y"], lavapipe.run(case).buffers["y"])


def test_a_zeroed_block_zeroes_those_that_it_overlaps(reference):
    shader = glsl(
        """#extension GL_EXT_shared_memory_block : require
        layout(binding = 0) buffer Y { int y[]; };
        shared Zeroed { int zero[4]; } zeroed;
        shared Other { int other[4]; };
        void main() { y[0] = other[2] + zeroed.zero[0]; }""",
        "vulkan1.2",
    )
    variable = next(id_ for id_, name in shader.names.items() if name == "zeroed")
    null = f"%999 = OpConstantNull %{shader.pointee(variable).id}\n"
    shader = rewritten(shader, f"(%{variable} = OpVariable .*)", rf"{null}\1 %999")
    outcome = reference.run(one_launch(shader, 1, {"y": np.int32([7])}))
    assert (outcome.findings, outcome.buffers["y"][0]) == ((), 0)


def test_an_array_s_length_is_that_of_the_bytes_bound(reference, lavapipe):
    shader = glsl(
        """#extension GL_EXT_shader_16bit_storage : require
        layout(binding = 0) buffer X { float16_t x[]; }; layout(binding = 1) buffer Y { int y; };
        void main() { y = x.length(); }"""
    )
    case = one_launch(shader, 1, {"x": np.zeros(11, np.float16), "y": np.int32([0])})
    assert [each.run(case).buffers["y"][0] for each in (reference, lavapipe)] == [11, 11]
