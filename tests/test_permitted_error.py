"""Each element of a result is graded against its own permitted error, which the reference executor carries."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spvdbg.case.model import Enabled
from spvdbg.case.steps import Copy, Fill, HostWrite
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import StepOutcome
from spvdbg.devices.reference import tiers
from spvdbg.precision.judgement import Grade
from spvdbg.precision.permission import Permission
from spvdbg.trace.difference import first_difference
from tests.executor_support import _InProcess
from tests.miscompiler import Miscompiler
from tests.planted.fault import floats, kernel
from tests.random_shaders import random_case
from tests.support import one_launch, unwritten

PERMITTED, DOUBTFUL, FORBIDDEN = Grade.PERMITTED, Grade.DOUBTFUL, Grade.FORBIDDEN
TOP = "".join(
    f"#extension GL_{each} : require\n"
    for each in (
        *("EXT_shader_explicit_arithmetic_types", "EXT_shader_atomic_float", "KHR_shader_subgroup_arithmetic"),
        *("KHR_shader_subgroup_shuffle", "KHR_cooperative_matrix", "KHR_memory_scope_semantics"),
    )
)
GLSL = {"float32": "float", "float64": "double", "int32": "int", "uint32": "uint"}
ULP = 2.0**-23
X = floats(32, 1, 2)


def case_of(body, x=X, y="float32", count=32, start=None, top="", optimise=False, **options):
    """One workgroup of 32, from x to y."""
    names = {side: GLSL.get(dtype, f"{dtype}_t") for side, dtype in (("x", x.dtype.name), ("y", y))}
    shader = kernel(body, TOP + top, **names, optimise=optimise, target="vulkan1.2")
    return one_launch(
        shader, 1, {"x": x, "y": unwritten(y, count) if start is None else np.full(count, start, y)}, **options
    )


def exact(case, reference):
    return reference.run(case, checks=False).buffers["y"].copy()


def judged(case, y, reference):
    """As a launch that a device left y of."""
    led = StepOutcome(0, 0, changes=(HostWrite("y", np.ascontiguousarray(y).view(np.uint8)),))
    ((_, own),) = reference.follow(case, [led], checks=False)
    return own.judgement


def on_device(case, device, reference):
    ((_, own),) = reference.follow(case, device.stream(case, checks=False))
    return own.judgement


def changed(values, index, value):
    values = values.copy()
    values[index] = value
    return values


def test_launch_that_is_identical_has_no_judgement(reference):
    case = case_of("y[i] = x[i] / 3;")
    assert judged(case, exact(case, reference), reference) is None


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_one_rounding_is_permitted_and_a_few_are_forbidden(reference, dtype):
    case = case_of("y[i] = x[i] * x[i ^ 1];", X.astype(dtype), dtype)
    y = exact(case, reference)
    assert judged(case, np.nextafter(y, np.array(9, dtype)), reference).permission is Permission.ROUNDING
    found = judged(case, changed(y, 5, y[5] * (1 + 8 * np.finfo(dtype).eps)), reference)
    assert (found.grade, found.count, found.furthest.index, found.furthest.dtype) == (FORBIDDEN, 1, 5, dtype)


def test_small_element_is_not_excused_by_a_large_one(reference):
    case = case_of("y[i] = x[i] * 0.3;", changed(X, 0, 1e30))
    assert judged(case, changed(exact(case, reference), 1, 1), reference).grade == FORBIDDEN


def test_sum_goes_by_its_terms(reference):
    case = case_of("y[i] = x[0] + x[1] + x[2];", np.float32([2**28, -(2**28), 1]))
    assert [judged(case, np.full(32, each, "f4"), reference).grade for each in (0, 1000)] == [PERMITTED, FORBIDDEN]


def test_long_half_sum_has_a_useful_likely_error(reference):
    x = np.random.default_rng(0).standard_normal(4096).astype("f2")
    case = case_of("float16_t s = 0.0hf; for (int k = 0; k < 4096; k++) s += x[k]; y[i] = s;", x, "float16")
    y = exact(case, reference)
    assert judged(case, np.full(32, x.sum(dtype=float), "f2"), reference).grade == PERMITTED
    assert judged(case, y + 30, reference).grade == DOUBTFUL


@pytest.mark.parametrize(("kind", "dtype"), [("float", "float32"), ("float16_t", "float16")])
def test_rounding_toward_zero_throughout_a_long_sum_is_permitted(reference, kind, dtype):
    body = f"{kind} s = {kind}(0); for (int k = 0; k < 20000; k++) s += x[k % 32]; y[i] = s;"
    case = case_of(body, (X / 16).astype(dtype), dtype)
    assert on_device(case, reference.with_quirks(["round-to-zero"]), reference).grade == PERMITTED


def test_loop_that_is_cut_short_is_forbidden(reference):
    case = case_of("float s = 0; for (int k = 0; k < 66000; k++) s += x[k % 32]; y[i] = s;")
    assert judged(case, exact(case, reference) * np.float32(65535 / 66000), reference).grade == FORBIDDEN


def test_constant_added_in_ten_thousand_launches_is_permitted(reference):
    case = case_of("y[i] += 0.1;", start=0)
    permitted = PermittedError(replace(case, launches=case.launches * 10_000), ["y"], reference)
    grades = [permitted.judge({"y": np.full(32, each, "f4")}).grade for each in (1000, 1000.5, 1005)]
    assert grades == [PERMITTED, DOUBTFUL, FORBIDDEN]


def test_errors_follow_copies_and_end_with_a_fill(reference):
    first = case_of("y[i] = x[i] / 3;")
    second = replace(case_of("y[i] = x[i] * 1000;").launches[0], bindings=("x", "y"))
    steps = [first.launches[0], Copy("y", "x", size=128), Fill("x", size=4, word=0x3E800001), second]
    permitted = PermittedError(first.with_steps(steps), ["y"], reference)
    y = permitted.exact["y"]
    off = {"y": (y.view(np.uint32) + 4).view(np.float32)}  # More than one product's rounding.
    assert permitted.comparison(off).mismatches[0].wrong.nonzero()[0].tolist() == [0]
    assert permitted.comparison(off, atol=1e-3).passed


NEAR_ONE = changed(X + 2, 3, 3)
"""A third of element 3 is 1, give or take a rounding. The others are well above."""


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize(
    ("body", "flipped", "beyond"),
    [
        ("y[i] = x[i] / 3 > 1 ? 7 : 5;", 7, 100),
        ("if (x[i] / 3 > 1) y[i] = x[i] + 4; else y[i] = 5;", 7, 100),
        ("y[i] = 5; if (x[i] / 3 > 1) y[i] = 7;", 7, 100),
        ("y[i] = floor(x[i] / 3) * 0.37 + 5;", 5, 100),
        ("y[i] = float(clamp(int(x[i] / 3) * 10 + 2, 0, 255));", 2, 100),
        ("y[i] = step(x[i] / 3, 1.0);", 0, 100),
        ("y[i] = x[int(x[i] / 3)];", 1e9, None),
        ("int n = 0; for (float v = x[i] / 3; v > 1; v -= 5) n++; y[i] = n;", 1, None),
    ],
)
def test_flip_reaches_only_what_depends_on_it(reference, body, flipped, beyond, optimise):
    case = case_of(body, NEAR_ONE, optimise=optimise)
    y = exact(case, reference)
    assert judged(case, changed(y, 3, flipped), reference).grade == PERMITTED
    found = judged(case, changed(changed(y, 3, flipped), 4, y[4] + 1), reference)
    assert (found.grade, found.count, found.furthest.index) == (FORBIDDEN, 1, 4)
    assert beyond is None or judged(case, changed(y, 3, beyond), reference).grade == FORBIDDEN


@pytest.mark.parametrize("relu", ["max(v, 0)", "v > 0 ? v : 0"])
def test_relu_at_zero_stays_tight(reference, relu):
    case = case_of(f"float v = x[i] / 3 - 1; y[i] = {relu};", NEAR_ONE)
    y = exact(case, reference)
    assert [judged(case, changed(y, 3, each), reference).grade for each in (1e-7, 1e-4)] == [PERMITTED, FORBIDDEN]


def test_store_is_left_out_or_added_only_where_a_flip_decides(reference):
    case = case_of("if (x[i] / 3 > 1) y[i] = 7;", NEAR_ONE, count=40, start=0)
    y = exact(case, reference)
    grades = [judged(case, changed(y, *each), reference).grade for each in ((3, 7), (4, 0), (35, 7))]
    assert grades == [PERMITTED, FORBIDDEN, FORBIDDEN]


def test_argmax_may_be_either_of_two_that_tie(reference):
    body = "int best = 0; for (int k = 1; k < 32; k++) if (x[k] / 3 > x[best] / 3) best = k; y[i] = best;"
    clear, tied = (case_of(body, changed(changed(X, 5, 9), 20, each), "int32") for each in (8, 9))
    assert [judged(each, np.full(32, 20, "i4"), reference).grade for each in (clear, tied)] == [FORBIDDEN, PERMITTED]


def test_index_that_is_kept_in_a_float_is_exact(reference):
    case = case_of("y[i] = x[int(floor((float(i) + 1) * 0.5))] + float(100000 + i);")
    y = exact(case, reference)
    assert all(judged(case, changed(y, at, y[at] + 1), reference).grade == FORBIDDEN for at in (0, 1))


@pytest.mark.parametrize(
    "pack",
    [
        "packHalf2x16(vec2(a, b))",
        "packFloat2x16(f16vec2(a, b))",
        "uint(float16BitsToUint16(float16_t(a))) | uint(float16BitsToUint16(float16_t(b))) << 16",
    ],
)
def test_packed_halves_are_judged_one_by_one(reference, pack):
    case = case_of(f"float a = x[i] + 50.3, b = x[i] * 0.37; y[i] = {pack};", y="uint32")
    y = exact(case, reference)
    assert judged(case, y + 0x10001, reference).grade == PERMITTED
    found = judged(case, changed(y, 2, y[2] + 0x10009), reference)
    assert (found.grade, found.furthest.index, found.furthest.dtype) == (FORBIDDEN, 4, "float16")


def test_float_in_a_buffer_of_words_is_a_float(reference):
    case = case_of("y[i] = floatBitsToUint(x[i] / 3);", y="uint32")
    y = exact(case, reference)
    assert [judged(case, y + each, reference).grade for each in (2, 50)] == [PERMITTED, FORBIDDEN]


def test_rounding_to_bfloat16_by_hand_may_flip_only_at_a_tie(reference):
    body = "uint u = floatBitsToUint(x[i] / 3); y[i] = uint16_t(u + 0x7FFF + (u >> 16 & 1) >> 16);"
    case = case_of(body, changed(X, 3, 3 * (1 + 2.0**-8)), "uint16")
    y = exact(case, reference)
    assert [judged(case, changed(y, at, y[at] + 1), reference).grade for at in (3, 4)] == [PERMITTED, FORBIDDEN]


def test_quantised_bytes_in_a_word_may_each_be_off_by_one(reference):
    case = case_of("y[i] = pack32(i8vec4(round(vec4(x[i] / 3 - 1.5, 7, -x[i] / 3 + 3.5, 9))));", NEAR_ONE, "int32")
    y = exact(case, reference).view(np.int8)
    assert y[12:16].tolist() == [0, 7, 2, 9]
    grades = [judged(case, changed(y, *each), reference).grade for each in ((12, -1), (14, 3), (13, 8), (14, 4))]
    assert grades == [PERMITTED, PERMITTED, FORBIDDEN, FORBIDDEN]


@pytest.mark.parametrize(
    "passing",
    [
        "s[t] = v; barrier(); v = s[t ^ 1];",
        "float own[4]; own[t & 3] = v; v = own[i & 3];",
        "v = subgroupShuffleXor(v, 1);",
        "v = subgroupAdd(v) / 8;",
        "y[i] = v; memoryBarrierBuffer(); barrier(); v = y[i ^ 1]; memoryBarrierBuffer(); barrier();",
    ],
)
@pytest.mark.parametrize("tier", ["quick", "optimised"])
def test_error_passes_through_memory_and_between_invocations(passing, tier):
    case = case_of(f"float v = x[i] + 1000; v -= 1000; {passing} y[i] = v;", top="shared float s[32];")
    reference = Reference(worker=_InProcess())
    with mock.patch.multiple(tiers, QUICK_WORK=-1 if tier == "optimised" else 1 << 40, QUICK_WORK_PER_OPERATION=0):
        y = exact(case, reference)
        grades = [judged(case, y + np.float32(each), reference).grade for each in (1e-4, 1e-2)]
    assert grades == [PERMITTED, FORBIDDEN]


def test_product_of_cooperative_matrices_may_be_summed_in_its_own_type(reference):
    def matrix(use):
        return f"coopmat<float16_t, gl_ScopeSubgroup, 8, 8, gl_MatrixUse{use}>"

    body = f"""{matrix("A")} a; {matrix("B")} b;
        coopMatLoad(a, x, 0, 8, 0); coopMatLoad(b, x, 64, 8, 0);
        coopMatStore(coopMatMulAdd(a, b, {matrix("Accumulator")}(0)), y, gl_SubgroupID * 64, 8, 0);"""
    x = floats(128, 1, 2).astype("f2")
    case, total = case_of(body, x, "float16", 256), np.zeros((8, 8), "f2")
    for k in range(8):
        total += x[:64].reshape(8, 8)[:, k, None] * x[64:].reshape(8, 8)[k]
    y = np.tile(total.ravel(), 4)
    assert [judged(case, each, reference).grade for each in (y, y * np.float16(1.1))] == [PERMITTED, FORBIDDEN]


@pytest.mark.parametrize(
    "append", ["y[1 + atomicAdd(y[0], 1)] = i;", "int at = atomicAdd(y[0], 1); if (at < 32) y[1 + at] = i;"]
)
def test_appended_items_are_judged_as_a_set(reference, append):
    case = case_of(f"if (i % 3 != 0) {{ {append} }}", y="int32", count=33, start=0)
    found = on_device(case, reference.with_quirks(["reverse-order"]), reference)
    assert (found.grade, found.permission) == (PERMITTED, Permission.ATOMIC_ORDER)
    y = exact(case, reference.with_quirks(["reverse-order"]))
    assert judged(case, changed(y, 0, y[0] - 1), reference).grade == FORBIDDEN
    assert judged(case, changed(y, 5, y[6]), reference).grade == (DOUBTFUL if "if" in append else FORBIDDEN)


def test_atomic_sum_may_be_made_in_any_order(reference):
    case = case_of("atomicAdd(y[0], x[i]);", changed(X, 31, 1e6), count=1, start=0)
    found = on_device(case, reference.with_quirks(["reverse-order"]), reference)
    assert (found.grade, found.permission) == (PERMITTED, Permission.ATOMIC_ORDER)
    assert judged(case, np.float32([9e5]), reference).grade == FORBIDDEN


def test_robust_overread_opens_only_what_it_reaches(reference):
    case = replace(case_of("y[i] = x[i] + x[i + 1];"), enabled=Enabled(frozenset({"robustBufferAccess"})))
    y = changed(exact(case, reference), 31, 77)
    assert judged(case, y, reference).permission is Permission.OVERRUN
    assert judged(case, changed(y, 30, 77), reference).grade == FORBIDDEN


def test_nan_among_the_inputs_opens_only_what_it_reaches(reference):
    case = case_of("y[i] = x[i] * 2;", changed(X, 3, np.nan))
    y = changed(exact(case, reference), 3, 0)
    assert judged(case, y, reference).permission is Permission.NON_FINITE
    assert judged(case, changed(y, 4, np.nan), reference).grade == FORBIDDEN


def test_mask_of_the_lowest_float_hides_nothing_in_a_later_softmax(reference):
    case = case_of("y[i] = x[i] + (i < 16 ? 0 : -3.4028235e38);")
    softmax = "float s = 0; for (int k = 0; k < 32; k++) s += exp(x[k] - 2); y[i] = exp(x[i] - 2) / s;"
    case = replace(case, launches=(*case.launches, replace(case_of(softmax).launches[0], bindings=("y", "x"))))
    permitted = PermittedError(case, ["x"], reference)
    x = permitted.exact["x"]
    for wrong in x * np.float32(1.0005), changed(x, 20, 1e-20):
        assert permitted.judge({"x": wrong}).grade == FORBIDDEN


@pytest.mark.parametrize(("factor", "x", "regrouped"), [("300.0hf", X / 20, np.inf), ("0.0001hf", X * 3e4, 0)])
def test_regrouping_may_overflow_or_underflow_unless_it_is_forbidden(reference, factor, x, regrouped):
    y, product = np.full(32, regrouped, "f2"), f"float16_t r = x[i] * {factor} * {factor}; y[i] = r;"
    cases = (case_of(f"{each} {product}", x.astype("f2"), "float16") for each in ("", "precise"))
    assert [judged(each, y, reference).grade for each in cases] == [PERMITTED, FORBIDDEN]


@pytest.mark.parametrize(("function", "grade"), [("exp", PERMITTED), ("exp2", FORBIDDEN)])
def test_the_factor_that_takes_exp_to_base_2_may_be_regrouped(reference, function, grade):
    """Lavapipe 26.2 multiplies the first factor by log2(e), and then the infinity by 0."""
    case = case_of(f"y[i] = {function}(x[i] * x[i ^ 1]);", np.resize(np.float32([-3.4e38, 0]), 32))
    assert judged(case, np.full(32, np.nan, "f4"), reference).grade == grade


@pytest.mark.parametrize("shrunk", ["v * v * 1e-37", "(v * v + 1) * 1e-37", "v * v / 1e37"])
def test_clamp_does_not_make_an_overflow_certain(reference, shrunk):
    """A driver that regroups it, or rounds it to the largest number, never reaches the clamp's bound."""
    case = case_of(f"float v = x[i] + 2e19; y[i] = min({shrunk}, 100);")
    permitted = PermittedError(case, ["y"], reference)
    assert permitted.exact["y"][0] == 100
    assert permitted.judge({"y": np.full_like(permitted.exact["y"], 34)}).grade < FORBIDDEN


def test_trace_permits_regrouping_too(reference):
    case = case_of("y[i] = x[i] * 300.0hf * 299.0hf; if (i > 99) y[i] = 0.0hf;", (X / 20).astype("f2"), "float16")
    module = case.launches[0].shader
    first, second = (each for _, each in module.find("OpFMul"))
    zero = next(each.id_at(1) for _, each in module.find("OpStore") if module.constant(each.id_at(1)) == 0)
    infinity = second._replace(opcode="OpFDiv", operands=(first.result, zero))
    device = Miscompiler(reference, lambda _, each: infinity if each.result == second.result else None)
    assert first_difference(case, device, reference).permission is Permission.OVERFLOW


@pytest.mark.parametrize(
    ("result", "x", "in_halves"),
    [
        ("sqrt(v * v)", X * 300, lambda v: np.sqrt(v * v)),
        ("sqrt(v * v) * 1000", X * 1e-5, lambda v: np.sqrt(v * v) * 1000),
        ("floor(v)", np.arange(32, dtype="f4") + 99.99, np.floor),
        ("max(v, 1.5)", X, lambda v: np.maximum(v, 1.5)),
    ],
)
def test_relaxed_precision_may_be_worked_in_halves(reference, result, x, in_halves):
    with np.errstate(over="ignore"):
        y = in_halves(x.astype("f2")).astype("f4")
    cases = (case_of(f"{each} float v = x[i]; y[i] = {result};", x) for each in ("mediump", "highp"))
    assert [judged(each, y, reference).grade for each in cases] == [PERMITTED, FORBIDDEN]


def test_relaxed_precision_narrows_integers(reference):
    x = np.arange(32, dtype="i4") * 10
    case = case_of("mediump int v = x[i]; y[i] = v * v;", x, "int32")
    y = (x * x).astype("i2").astype("i4")
    assert [judged(case, each, reference).grade for each in (y, changed(y, 2, 0))] == [PERMITTED, FORBIDDEN]


def test_residual_of_a_precise_two_sum_is_exact_in_either_rounding_mode(reference):
    body = "float a = x[i] * 8192, b = x[i ^ 1], s = a + b, e = b - (s - a); y[i] = e;"
    precise, dropped = case_of(f"precise {body}"), np.zeros(32, "f4")
    assert [judged(each, dropped, reference).grade for each in (precise, case_of(body))] == [FORBIDDEN, PERMITTED]
    truncating = reference.with_quirks(["round-to-zero"])
    assert on_device(precise, truncating, reference).grade == PERMITTED
    assert PermittedError(precise, ["y"], reference).comparison({"y": exact(precise, truncating)}).passed
    assert first_difference(precise, truncating, reference).permission is Permission.ROUNDING


def test_error_that_cannot_be_carried_is_doubtful_and_named(reference):
    case = case_of("int e; y[i] = frexp(x[i] / 3, e);")
    found = judged(case, exact(case, reference) + 1, reference)
    assert (found.grade, found.not_carried) == (DOUBTFUL, "FrexpStruct")


def test_case_that_the_executor_cannot_run_is_undecided(reference):
    with pytest.raises(Undecided, match="loop"):
        PermittedError(case_of("while (x[i] > 0) y[i] = 1;"), ["y"], reference)


def test_culprit_is_the_instruction_that_adds_most_in_whichever_launch(reference):
    case = case_of("y[i] = sin(x[i]) * 0.3;")
    later = replace(case_of("y[i] = x[i] * 1.7 + 1;").launches[0], bindings=("y", "x"))
    permitted = PermittedError(replace(case, launches=(*case.launches, later)), ["x"], reference)
    launch, position = permitted.culprit(Permission.ROUNDING, {"x": np.ones(32, bool)})
    assert (launch, case.launches[0].shader.instructions[position].operation) == (0, "Sin")


def test_safe_tolerance_covers_all_that_is_permitted(reference):
    case = case_of("y[i] = sin(x[i]);", rtol=0, atol=0)
    permitted, right = PermittedError(case, ["y"], reference), {"y": np.sin(X)}
    rtol, atol = permitted.safe_tolerance(right, right)
    slack = atol + rtol * right["y"]
    assert slack.max() < 0.01 and permitted.comparison({"y": (right["y"] + 1.05 * slack).astype("f4")}).wrong == 32


LAWFUL = ["flush-denormals", "round-to-zero", "fuse", "naive-tanh", "reverse-order", "zero-memory"]


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.sets(st.sampled_from(LAWFUL), min_size=1))
def test_random_shader_is_permitted_on_lawful_devices_and_forbidden_with_a_small_error(
    reference, system_lavapipe, current_lavapipe, seed, quirks
):
    case = random_case(seed)
    permitted = PermittedError(case, case.outputs, reference)
    for device in reference.with_quirks(quirks), system_lavapipe, current_lavapipe:
        found = on_device(case, device, reference)
        assert found is None or found.grade == PERMITTED, (device, found)
        assert permitted.judge(device.run(case, checks=False).buffers).grade <= PERMITTED
    for name in "rounded", "exact":
        wrong = permitted.exact[name].copy().reshape(-1)
        wrong[np.random.default_rng(seed).choice(np.flatnonzero(np.abs(wrong) > 1))] *= 1.0005
        assert permitted.judge({name: wrong}).grade == FORBIDDEN
