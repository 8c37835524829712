"""Each quirk, beside what the executor does without it."""

from fractions import Fraction

import numpy as np
import pytest

from spvdbg.case.reader import load_case
from tests.executor_support import both_tiers, counting, execute, kernel, kinds
from tests.support import SHADERS, replaced, unwritten

pytestmark = pytest.mark.slow

TYPES = ["GL_EXT_shader_explicit_arithmetic_types"]


def computing(expression, a, b=None, c=None):
    a = np.asarray(a)
    buffers = {
        name: a if each is None else np.asarray(each, a.dtype) for name, each in zip("abc", (a, b, c), strict=True)
    }
    return kernel(f"y[g] = {expression};", size=1, groups=a.size, extensions=TYPES, **buffers, y=a)


def result(case, *quirks):
    return execute(case, "quick", *quirks, checks=False).buffers["y"]


def edited(case, old, new):
    return case.with_launch(0, shader=replaced(case.launches[0].shader, old, new))


@both_tiers
def test_alias_blocks_puts_the_tile_of_b_over_that_of_a(tier):
    case = load_case(SHADERS / "gemm-stray-block-small")
    blocks = case.buffers["B"].data.astype(np.float64).reshape(2, 64, 128)
    expected = np.tile(np.hstack([each @ each.T for each in blocks]), (2, 1))
    np.testing.assert_allclose(execute(case, tier, "alias-blocks").buffers["C"], expected, rtol=1e-5)
    np.testing.assert_allclose(execute(case, tier).buffers["C"], case.expected["C"], rtol=1e-5)


@pytest.mark.parametrize("size", [1, 4, 32, 128])
def test_subgroups_have_the_size_that_is_asked_for(size):
    extensions = ["GL_KHR_shader_subgroup_arithmetic"]
    case = kernel(
        "y[g] = subgroupAdd(1) + 1000 * int(gl_SubgroupSize);", size=128, extensions=extensions, y=counting(128)
    )
    np.testing.assert_array_equal(result(case, f"subgroup-{size}"), 1001 * size)


@both_tiers
def test_reverse_order_lets_the_first_invocation_write_last(tier):
    case = kernel("y[0] = g; y[g + 1] = g;", size=20, groups=3, y=counting(61))
    assert execute(case, tier).buffers["y"].tolist() == [59, *range(60)]
    backwards = execute(case, tier, "reverse-order")
    assert backwards.buffers["y"].tolist() == [0, *range(60)]
    assert (backwards.findings[0].workgroup, backwards.findings[0].invocation) == ((2, 0, 0), (18, 0, 0))


def test_flush_denormals_takes_operands_and_results():
    case = computing("a[g] * b[g]", np.float32([1e-40, -1e-30, 3]), [1e10, 1e-10, 2])
    assert result(case).all()
    assert result(case, "flush-denormals").tobytes() == np.float32([0, -0.0, 6]).tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("expression", ["a + b", "a - b", "a * b", "a / b", "fma(a, b, c)"])
def test_round_to_zero_gives_the_neighbour_nearer_zero(dtype, expression):
    generator = np.random.default_rng(0)
    operands = (generator.normal(size=(3, 200)) * 2.0 ** generator.integers(-6, 7, (3, 200))).astype(dtype)
    operands[:, 0], operands[:, 1] = np.finfo(dtype).max, [1, -np.finfo(dtype).tiny, 0]
    in_glsl = expression.replace("(a", "(a[g]").replace("a ", "a[g] ").replace("b", "b[g]").replace("c", "c[g]")
    got = result(computing(in_glsl, *operands), "round-to-zero")
    for value, row in zip(got, operands.T.tolist(), strict=True):
        exact = eval(expression, {"fma": lambda a, b, c: a * b + c}, dict(zip("abc", map(Fraction, row), strict=True)))
        with np.errstate(over="ignore"):
            beyond = float(np.nextafter(abs(value), value.dtype.type(np.inf)))
        assert abs(Fraction(float(value))) <= abs(exact) < beyond


def test_round_to_zero_holds_for_conversions():
    case = computing("int64_t(float(a[g]))", np.int64([2**24 + 3, -(2**62) + 1, 5]))
    assert result(case).tolist() == [2**24 + 4, -(2**62), 5]
    assert result(case, "round-to-zero").tolist() == [2**24 + 2, -(2**62) + 2**38, 5]


@pytest.mark.parametrize(
    ("expression", "sign"), [("a[g] * a[g] - b[g]", 1), ("b[g] - a[g] * a[g]", -1), ("-b[g] + a[g] * a[g]", 1)]
)
def test_fuse_rounds_once(expression, sign):
    case = computing(expression, np.float32([1 + 2**-12]), [1 + 2**-11])
    assert (result(case), result(case, "fuse")) == (0, sign * 2**-24)


def test_a_float16_fma_rounds_once():
    """A product that is a tie, with a term that is too small for a float to show, would be rounded twice."""
    a, b, c = np.random.default_rng(0).integers(0, 1 << 16, (3, 50_000), np.uint16).view("f2")
    a[:4], b[:4], c[:4] = 3, [683, 685, 683, 685], [2**-24, 2**-24, -(2**-24), -(2**-24)]
    with np.errstate(all="ignore"):
        exact = (a.astype("f8") * b.astype("f8") + c.astype("f8")).astype("f2")
    assert exact[:4].tolist() == [2050, 2056, 2048, 2054]
    assert np.array_equal(result(computing("fma(a[g], b[g], c[g])", a, b, c)), exact, equal_nan=True)


def test_split_fma_rounds_twice():
    case = computing("fma(a[g], a[g], -b[g])", np.float32([1 + 2**-12]), [1 + 2**-11])
    assert (result(case), result(case, "split-fma"), result(case, "split-fma", "fuse")) == (2**-24, 0, 2**-24)


def test_fuse_respects_no_contraction():
    a, b = np.float32([1 + 2**-12]), np.float32([1 + 2**-11])
    assert result(kernel("precise float t = a[0] * a[0] - b[0]; y[0] = t;", size=1, a=a, b=b, y=a), "fuse") == 0


def test_an_execution_mode_overrides_a_quirk():
    def in_mode(mode):
        size = "LocalSize 1 1 1\n"
        return edited(case, size, f"{size}OpExecutionMode %{case.launches[0].interface.function} {mode} 32\n")

    case = computing("a[g] * b[g]", np.float32([1e-40]), [1])
    assert result(in_mode("DenormPreserve"), "flush-denormals") == np.float32(1e-40)
    assert result(in_mode("DenormFlushToZero")) == 0


def test_naive_tanh_is_nan_when_large():
    case = computing("tanh(a[g])", np.float32([0.5, 100, -100]))
    np.testing.assert_allclose(result(case), [np.tanh(0.5), 1, -1], rtol=1e-6)
    np.testing.assert_allclose(result(case, "naive-tanh"), [np.tanh(0.5), np.nan, np.nan], rtol=1e-6)


def test_unsigned_srem_gives_what_an_h200_gave():
    case = edited(computing("a[g] % b[g]", np.int32([-34, 13, -29, -14]), [3, 7, 3, 5]), "OpSMod", "OpSRem")
    assert result(case).tolist() == [-1, 6, -2, -4]
    assert result(case, "unsigned-srem").tolist() == [0, 6, 2, 2]


def test_nan_pow_gives_the_bits_that_an_h200_gave():
    case = computing("pow(a[g], b[g])", np.float32([-2, 2]), [3, 3])
    assert result(case).tolist() == [-8, 8]
    assert result(case, "nan-pow").view(np.uint32).tolist() == [0x7FFFFFFF, 0x41000000]


@both_tiers
def test_zero_memory_hides_the_fault_but_not_the_finding(tier):
    case = kernel("float t; y[g] = t + s[i] + 1.0;", declare="shared float s[32];", y=unwritten("float32", 32))
    assert np.isnan(execute(case, tier).buffers["y"]).all()
    zeroed = execute(case, tier, "zero-memory")
    np.testing.assert_array_equal(zeroed.buffers["y"], 1)
    assert kinds(zeroed) == ["unwritten-read"]
