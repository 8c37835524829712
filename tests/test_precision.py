"""A permission explains a failure only if using it reproduces the failure."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spvdbg
from spvdbg.precision.permission import Permission
from tests.miscompiler import Miscompiler, swapping
from tests.planted.fault import floats, kernel, mapping, rewritten
from tests.random_shaders import random_case
from tests.support import one_launch, unwritten

pytestmark = pytest.mark.slow

HALVES = "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require"
ARITHMETIC = "#extension GL_KHR_shader_subgroup_arithmetic : require"
TIES = np.arange(64, dtype=np.float32) + 0.5
LEGAL_QUIRKS = [
    "flush-denormals",
    "round-to-zero",
    "fuse",
    "naive-tanh",
    "reverse-order",
    "zero-memory",
    "row-subgroups",
]


def named(found):
    return found.shader.definition(found.ids[0]).operation


@pytest.mark.parametrize(
    ("permission", "body", "x", "other", "operation"),
    [
        (Permission.TIE, "y[i] = round(x[i]);", TIES, TIES + 0.5, "Round"),
        (
            Permission.SIGNED_ZERO,
            "y[i] = floatBitsToInt(x[i] + 0.0) < 0 ? -1 : 1;",
            -0 * TIES * -1,
            -TIES / TIES,
            "OpFAdd",
        ),
        (Permission.DENORMALS, "y[i] = ldexp(x[i], -140);", TIES, 0 * TIES, "Ldexp"),
        (Permission.DENORMALS, "y[i] = float16_t(x[i]) * 3e-5hf;", TIES + 9, 0 * TIES, "OpFMul"),
        (Permission.INHERITED, "y[i] = asinh(float16_t(x[i]));", TIES + 300, np.inf * TIES, "Asinh"),
        (
            Permission.ROUNDING,
            "y[i] = unpackHalf2x16(packHalf2x16(vec2(x[i]))).x;",
            TIES * 0 + 1.0009,
            TIES * 0 + 1,
            "PackHalf2x16",
        ),
    ],
)
def test_what_another_legal_driver_gives_is_permitted(permission, body, x, other, operation, reference):
    found = spvdbg.bisect(mapping(kernel(body, HALVES), x, other, rtol=0, atol=0), reference)
    assert (found.verdict, named(found)) == ("permitted-difference", operation) and permission.value in found.summary


def test_a_subgroup_may_add_in_any_order(reference):
    x = np.tile(np.float32([2**28, -(2**28), 1, 1, 1, 1, 1, 1]), 8)
    case = mapping(kernel("y[i] = subgroupAdd(x[i]);", ARITHMETIC), x, np.zeros(64))
    assert spvdbg.bisect(case, reference).verdict == "permitted-difference"


def test_a_flipped_comparison_is_named_in_place_of_an_absurd_tolerance(reference):
    x = floats(64, 1, 2)
    found = spvdbg.bisect(
        mapping(kernel("y[i] = x[i] * 0.1 + x[i] * 0.9 <= x[i] ? 1 : 500;"), x, np.full(64, 500.0)), reference
    )
    assert (found.verdict, named(found), found.repair.safe_tolerance) == (
        "permitted-difference",
        "OpFOrdLessThanEqual",
        None,
    )


def test_infinities_hide_neither_wrong_code_nor_a_driver_bug(lavapipe, reference):
    x = np.where(np.arange(64) % 2, -np.inf, floats()).astype(np.float32)
    right = np.exp(x) + np.exp(x[np.arange(64) ^ 1])
    case = mapping(kernel("y[i] = exp(x[i]) + exp(x[i ^ 1]);"), x, right)
    assert spvdbg.bisect(case.with_expected({"y": 2 * right}), lavapipe, reference=reference).verdict == "wrong-codegen"
    found = spvdbg.bisect(case, Miscompiler(lavapipe, swapping("OpFAdd", "OpFSub")), reference=reference)
    assert (found.verdict, named(found)) == ("driver-bug", "OpFAdd")


def test_a_driver_that_assumes_no_nan_is_excused_unless_the_shader_forbids_that(reference):
    x = np.where(floats() > 0, np.nan, floats()).astype(np.float32)
    shader = kernel("y[i] = x[i] != x[i] ? 1 : 2;", target="vulkan1.2")
    strict = rewritten(shader, "(?=OpCapability)", "OpCapability SignedZeroInfNanPreserve\n")
    strict = rewritten(strict, r"(OpExecutionMode %\d+)", r"\1 SignedZeroInfNanPreserve 32\n\1")
    device = Miscompiler(reference, swapping("OpFUnordNotEqual", "OpFOrdNotEqual"))
    verdicts = [
        spvdbg.bisect(mapping(each, x, 2.0 - np.isnan(x)), device, reference=reference).verdict
        for each in (shader, strict)
    ]
    assert verdicts == ["permitted-difference", "driver-bug"]


def test_relying_on_the_layout_of_subgroups_is_no_driver_bug(reference):
    shader = rewritten(
        kernel("y[gl_LocalInvocationIndex] = subgroupAdd(1);", ARITHMETIC, size=6), "LocalSize 6 1", "LocalSize 6 4"
    )
    shader = rewritten(shader, r"OpDecorate %\d+ BuiltIn WorkgroupSize", "")
    case = one_launch(shader, 1, {"x": floats(), "y": unwritten("float32", 24)}, {"y": np.full(24, 8, np.float32)})
    found = spvdbg.bisect(case, reference.with_quirks(["row-subgroups"]))
    assert found.verdict == "undefined-behaviour" and "subgroups" in found.summary


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sets(st.sampled_from(LEGAL_QUIRKS), min_size=1), st.sampled_from([4, 8, 32]))
def test_a_well_defined_shader_is_never_accused_under_legal_quirks(reference, seed, quirks, size):
    case = random_case(seed)
    # With no tolerance, so that any rounding needs explaining.
    case = spvdbg.Case(case.buffers, case.launches, rtol=0, atol=0)
    found = spvdbg.bisect(case, reference.with_quirks([*quirks, f"subgroup-{size}"]))
    assert found.verdict in ("pass", "permitted-difference"), found.summary


def test_rounding_does_not_excuse_a_division_by_an_exact_zero(reference):
    case = mapping(kernel("y[i] = 1 / (x[i] - x[i % 64]);"), floats(), 1 / floats())
    assert spvdbg.bisect(case, reference).verdict == "wrong-codegen"
