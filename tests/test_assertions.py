"""Assertions that run inside the shader."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.buffers import Buffer
from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from spvdbg.errors import SpvdbgError
from spvdbg.report.commands.assertions import assertions_json, assertions_text
from spvdbg.trace.assertions import HEADER_WORDS, new_log, read_log, run_with_assertions, with_assertions
from spvdbg.trace.assertions.log import CAPACITY, TOTAL_LOW
from tests.support import SHADERS, glsl, one_launch, replaced, unwritten

pytestmark = pytest.mark.slow

GATHER = """
layout(local_size_x = 4) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer At { int at[]; };
layout(binding = 2) buffer Y { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; y[i] = sqrt(x[at[i]]) + 1; }
"""
EVERYTHING = """
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 4) in;
struct Pair { vec3 v; int n[2]; };
layout(binding = 0) buffer A { uint total; Pair pairs[]; };
layout(binding = 1) buffer H { f16vec2 halves[]; };
layout(binding = 2) buffer D { double doubles[]; };
layout(binding = 3) uniform U { mat4 m; };
shared int8_t tile[4];
float pick(float row[3], int16_t i) { return row[i]; }
void main() {
    uint i = gl_LocalInvocationID.x;
    tile[i] = int8_t(i);
    barrier();
    float row[3] = float[3](1, 2, m[i][i]);
    uint j = 0;
    do { halves[j] += f16vec2(pick(row, int16_t(j))); } while (pairs[j++].n[i] > 0);
    atomicAdd(pairs[i].n[tile[3 - i]], 1);
    doubles[i] = modf(pairs[i].v[j], row[j]);
}
"""


@pytest.fixture(params=["system_lavapipe", "current_lavapipe", "reference"])
def device(request):
    return request.getfixturevalue(request.param)


def gather(at, x=(4, 9, 16)):
    buffers = {"x": np.float32(x), "at": np.int32(at), "y": unwritten("float32", len(at))}
    return one_launch(glsl(GATHER), len(at) // 4, buffers)


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3"])
def test_checked_shader_is_valid(target, optimise):
    checked = with_assertions(glsl(EVERYTHING, target, optimise), "main", 4)
    assert checked.module.complaint is None
    assert {check.kind for check in checked.checks} == {"out-of-bounds", "nan", "overflow"}


@pytest.mark.parametrize(
    "pragma", ["#extension GL_EXT_shader_16bit_storage : require", "#pragma use_vulkan_memory_model"]
)
def test_checked_shader_is_valid_with_narrow_storage_or_the_memory_model(pragma):
    source = GATHER.replace("float x[]", "float16_t x[]").replace("x[at[i]]", "float(x[at[i]])")
    source = source if "16bit" in pragma else f"#extension GL_KHR_memory_scope_semantics : require\n{GATHER}"
    assert with_assertions(glsl(f"{pragma}\n{source}"), "main", 3).module.complaint is None


def test_other_entry_points_are_left_out():
    shader = glsl(GATHER)
    twice = replaced(shader, "OpExecutionMode", 'OpEntryPoint GLCompute %4 "twin" %11\nOpExecutionMode')
    assert list(with_assertions(twice, "twin", 3).module.entry_points) == ["twin"]


@pytest.mark.parametrize("name", ["rmsnorm-2d-f16", "rmsnorm-2d-f64", "matmul-512x128x512"])
def test_right_kernel_fails_nothing_and_stays_right(lavapipe, name):
    case = load_case(SHADERS / name)
    outcome, assertions = run_with_assertions(case, lavapipe)
    assert not assertions
    assert compare(outcome.buffers, case.expected, case.rtol, case.atol).passed


def test_bad_load_is_named_and_gives_zero(device):
    outcome, assertions = run_with_assertions(gather([0, 1, 2, 0, 0, 3, 0, -2_000_000_000]), device)
    assert [
        (each.variable, each.index, each.length, each.workgroup, each.invocation) for each in assertions.failures
    ] == [
        ("x", 3, 3, (1, 0, 0), (1, 0, 0)),
        ("x", -2_000_000_000, 3, (1, 0, 0), (3, 0, 0)),
    ]
    assert "OpLoad" in assertions.failures[0].instruction
    np.testing.assert_allclose(outcome.buffers["y"], [3, 4, 5, 3, 3, 1, 3, 1], rtol=1e-6)


@pytest.mark.parametrize(("outside", "inside"), [("shared int a[4];", ""), ("", "int a[4];")])
def test_bad_store_to_an_array_does_not_happen(device, outside, inside):
    shader = glsl(f"""
        layout(binding = 0) buffer Y {{ int y[]; }}; {outside}
        void main() {{ {inside}
            for (int i = 0; i < y[0]; i++) a[i] = i + 10;
            for (int i = 0; i < 4; i++) y[i] = a[i];
        }}""")
    outcome, assertions = run_with_assertions(one_launch(shader, 1, {"y": np.int32([7, 0, 0, 0])}), device)
    assert outcome.buffers["y"].tolist() == [10, 11, 12, 13]
    assert (assertions.total, assertions.dropped) == (3, 2)
    assert assertions.failures[0].problem == "a[4] is out of bounds: the length is 4"


def test_index_is_checked_in_all_its_64_bits(device):
    shader = glsl("""
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(binding = 0) buffer Y { int y[]; };
        layout(binding = 1) buffer At { int64_t at; };
        void main() { y[int(at)] = 1; }""")
    ((_, narrowing),) = shader.find("OpSConvert")
    wide = replaced(
        shader,
        str(narrowing),
        f"%{narrowing.result} = OpCopyObject %{shader.type_of(narrowing.id_at(0)).id} %{narrowing.id_at(0)}",
    )
    outcome, assertions = run_with_assertions(
        one_launch(wide, 1, {"y": np.int32([0]), "at": np.int64([1 << 32])}), device
    )
    assert [each.index for each in assertions.failures] == [1 << 32]
    assert outcome.buffers["y"].tolist() == [0]


def test_length_is_the_buffers_own_and_not_the_padded_allocations(lavapipe):
    shader = glsl("""
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(local_size_x = 6) in;
        layout(binding = 0) buffer Y { int8_t y[]; };
        void main() { y[gl_LocalInvocationID.x] = int8_t(1); }""")
    _, assertions = run_with_assertions(one_launch(shader, 1, {"y": unwritten("int8", 5)}), lavapipe)
    assert [(each.index, each.length) for each in assertions.failures] == [(5, 5)]


@pytest.mark.parametrize(("kind", "dtype"), [("float16_t", "float16"), ("float", "float32"), ("double", "float64")])
def test_nan_fails_only_where_it_is_stored(device, kind, dtype):
    shader = glsl(f"""
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(local_size_x = 4) in;
        layout(binding = 0) buffer X {{ {kind} x[]; }};
        void main() {{ uint i = gl_LocalInvocationID.x; {kind} v = x[i]; if (i > 0) x[i] = v + v; }}""")
    case = one_launch(shader, 1, {"x": np.array([np.nan, np.inf, np.nan, 1], dtype)})
    (failure,) = run_with_assertions(case, device)[1].failures
    assert (failure.kind, failure.index) == ("nan", 2)
    assert "OpLoad" in failure.origin


def test_an_overflow_fails_and_a_masks_infinity_does_not(device):
    shader = glsl("""
        layout(local_size_x = 4) in;
        layout(binding = 0) buffer X { float x[]; };
        void main() { uint i = gl_LocalInvocationID.x; x[i] = i == 0 ? uintBitsToFloat(0xff800000u) : x[i] * x[i]; }""")
    (failure,) = run_with_assertions(one_launch(shader, 1, {"x": np.float32([1, 2, 1e30, np.inf])}), device)[1].failures
    assert (failure.kind, failure.index) == ("overflow", 2) and "OpFMul" in failure.origin


def test_an_overflow_that_another_invocation_stores_fails_where_it_is_shared(device):
    shader = glsl("""
        layout(local_size_x = 4) in;
        layout(binding = 0) buffer X { float x[]; };
        shared float tile[4];
        void main() { uint i = gl_LocalInvocationID.x; tile[i] = x[i] * x[i]; barrier(); x[i] = tile[3 - i]; }""")
    (failure,) = run_with_assertions(one_launch(shader, 1, {"x": np.float32([1, 2, 1e30, 3])}), device)[1].failures
    assert (failure.kind, failure.variable, failure.index) == ("overflow", "tile", 2) and "OpFMul" in failure.origin


def test_failures_beyond_the_log_are_counted(device):
    _, assertions = run_with_assertions(gather([5] * 1000), device)
    assert (len(assertions.failures), assertions.total) == (CAPACITY, 1000)


def test_failure_is_matched_to_its_launch(lavapipe):
    case = gather([0, 1, 2, 2])
    good = case.launches[0]
    buffers = {**case.buffers, "short": unwritten("float32", 3)}
    case = replace(case, buffers=buffers, launches=(good, good, replace(good, bindings=("y", "at", "short"))))
    outcome, assertions = run_with_assertions(case, lavapipe)
    assert [(each.launch, each.variable) for each in assertions.failures] == [(2, "short")]
    np.testing.assert_allclose(outcome.buffers["short"], np.sqrt([3, 4, 5]) + 1, rtol=1e-6)


def test_one_log_serves_many_generations_and_counts_past_32_bits(lavapipe):
    case = gather([0, 0, 0, 7])
    checked = with_assertions(case.launches[0].shader, "main", 3)
    log = new_log()
    log[TOTAL_LOW] = 0xFFFFFFFF
    for generation in (41, 42):
        log[:HEADER_WORDS] = new_log(generation)[:HEADER_WORDS]
        logged = replace(case, buffers={**case.buffers, "log": Buffer.of(log)})
        logged = logged.with_launch(0, shader=checked.module, bindings=("x", "at", "y", "log"))
        log = lavapipe.run(logged).buffers["log"].copy()
    assertions = read_log(log, lambda _: checked)
    assert [(each.launch, each.length) for each in assertions.failures] == [(41, 3), (42, 3)]
    assert assertions.total == (1 << 32) + 1


def test_taken_binding_is_refused():
    with pytest.raises(SpvdbgError, match="uses binding 2 itself"):
        with_assertions(glsl(GATHER), "main", 2)


def test_report_names_the_element_and_the_line(lavapipe):
    _, assertions = run_with_assertions(gather([0, 9, 9, 1], x=(1, np.nan)), lavapipe)
    text = assertions_text(assertions, lambda launch: f"model.py:{launch + 12}")
    assert text.startswith("3 assertions failed.")
    assert "x[9] is out of bounds: the length is 2." in text and "NaN is stored to y[3]" in text
    assert "model.py:12" in text
    assert [each["index"] for each in assertions_json(assertions)["failures"]] == [9, 9, 3]
