"""Cooperative matrices, specialization, pointers, subgroups and narrow floats, in every tool."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spvdbg
from spvdbg.case.buffers import Buffer
from spvdbg.case.writer import save_case
from spvdbg.devices.reference.codegen.disk_cache import remembered
from spvdbg.trace.assertions import run_with_assertions
from spvdbg.trace.products import first_wrong_product
from tests.executor_support import both_tiers, execute
from tests.miscompiler import Miscompiler, swapping
from tests.planted import NEWER_FAULTS
from tests.planted import extensions as planted
from tests.planted.fault import floats, kernel, mapping, rewritten
from tests.support import current_manifest, glsl, one_launch, spvdbg_json, unwritten

pytestmark = pytest.mark.slow

ON_LAVAPIPE = [name for name, each in NEWER_FAULTS.items() if each.needs == "current_lavapipe"]


def is_right(case, outcome):
    return outcome.ok and spvdbg.compare(outcome.buffers, case.expected, case.rtol, case.atol).passed


@pytest.mark.parametrize("name", NEWER_FAULTS)
def test_a_fault_is_named_and_its_twin_is_not(name, request, reference):
    fault = NEWER_FAULTS[name]
    device = request.getfixturevalue(fault.needs)
    found = spvdbg.bisect(fault.build(True), device, reference=reference)
    assert found.verdict == fault.verdict, (found.summary, found.evidence)
    named = [str(found.shader.definition(id_)) for id_ in found.ids]
    assert not fault.culprit or any(re.search(fault.culprit, each) for each in named), named
    assert (found.mended is not None) == fault.is_fixed, (found.summary, found.evidence)
    twin = spvdbg.bisect(fault.build(False), device, reference=reference, repeats=2)
    assert twin.verdict == "pass", (twin.summary, twin.evidence)


@pytest.mark.parametrize("name", NEWER_FAULTS)
def test_vector_code_finds_and_computes_the_same(name):
    faulty, twin = (NEWER_FAULTS[name].build(each) for each in (True, False))
    quick, optimised = ({each.kind for each in execute(faulty, tier).faults} for tier in ("quick", "optimised"))
    assert bool(quick) == bool(optimised) and optimised <= quick
    for checks in (False, True):
        assert is_right(twin, outcome := execute(twin, "optimised", checks=checks)) and not outcome.faults


@pytest.mark.parametrize("name", ON_LAVAPIPE)
def test_assertions_leave_a_sound_shader_as_it_is(name, current_lavapipe):
    case = NEWER_FAULTS[name].build(False)
    outcome, failed = run_with_assertions(case, current_lavapipe)
    assert is_right(case, outcome) and (not failed or name == "overrun_without_robustness")


def dropping_the_addend(module, instruction):
    if "MulAdd" in instruction.opcode:
        zeros = next(
            each.result for _, each in module.find("OpConstantComposite") if each.type_id == instruction.type_id
        )
        return instruction.with_operand(2, zeros)
    return None


def test_a_driver_that_multiplies_wrongly_is_caught_in_the_act(current_lavapipe, reference):
    assert first_wrong_product(planted.matmul(), current_lavapipe) is None
    found = spvdbg.bisect(planted.matmul(), Miscompiler(current_lavapipe, dropping_the_addend), reference=reference)
    assert found.verdict == "driver-bug" and "miscompiles OpCooperativeMatrixMulAddKHR" in found.summary


def test_a_trace_goes_past_addresses(current_lavapipe, reference):
    case = planted.by_address("y[i] = source.at[i] * 2;")
    found = spvdbg.bisect(case, Miscompiler(current_lavapipe, swapping("OpFMul", "OpFAdd")), reference=reference)
    assert found.verdict == "driver-bug" and "miscompiles OpFMul" in found.summary


def test_an_element_that_a_matrix_stores_is_not_called_unwritten(tmp_path):
    save_case(planted.matmul(), tmp_path)
    found = spvdbg_json("trace", tmp_path, "--device", current_manifest(), "--element", "c[0,0]")
    assert found["result"] == "unknown" and "not followed" in found["summary"]


@both_tiers
@pytest.mark.parametrize("quirk", ["subgroup-1", "subgroup-4", "subgroup-32", "other-fragments", "reverse-order"])
def test_a_product_does_not_depend_on_who_holds_its_elements(tier, quirk):
    case = planted.matmul(width=32, then=f"if (gl_SubgroupID == 0) {planted.STORE}")
    assert is_right(case, outcome := execute(case, tier, quirk)) and not outcome.faults


def test_matrices_in_phis_keep_their_values():
    swap = """SUM other = sum * 2.0;
        for (int i = 0; i < c.length() - 253; i++) { SUM old = sum; sum = other + SUM(1); other = old; }"""
    case = planted.matmul(then=f"{swap} {planted.STORE}", expected=2 * planted.PRODUCT + 2)
    shader = case.launches[0].shader
    binary = spvdbg.toolchain.spirv_tools.optimise(shader.binary, shader.version, "--ssa-rewrite")
    case = case.with_shader(shader, spvdbg.Module.from_binary(binary))
    assert "OpPhi" in case.launches[0].shader.text and is_right(case, execute(case))


def test_integer_matrices_agree_with_lavapipe(current_lavapipe):
    shader = glsl(
        f"""{planted.MATRICES} layout(local_size_x = 8) in;
        layout(binding = 0) buffer A {{ uint a[]; }};
        layout(binding = 1) buffer C {{ int c[]; }};
        void main() {{
            MATRIX(int8_t, A) left; MATRIX(int8_t, B) right;
            coopMatLoad(left, a, 0, 2, ROWS);
            coopMatLoad(right, a, 16, 2, gl_CooperativeMatrixLayoutColumnMajor);
            coopMatStore(-coopMatMulAdd(left, right, MATRIX(int, Accumulator)(5)) * 3, c, 0, 8, ROWS);
        }}""",
        "vulkan1.3",
    )
    a = np.random.default_rng(0).integers(-128, 128, (2, 8, 8), "int8")
    case = one_launch(shader, 1, {"a": a, "c": unwritten("int32", 8, 8)}, {"c": -3 * (a[0].astype("i4") @ a[1].T + 5)})
    assert is_right(case, execute(case)) and is_right(case, current_lavapipe.run(case))


@both_tiers
def test_a_transposed_tile_is_decoded_from_blocks(tier):
    shader = glsl(
        f"""{planted.MATRICES} layout(local_size_x = 32) in;
        struct Block {{ float scale; int8_t codes[4]; }};
        layout(binding = 0) buffer A {{ Block a[]; }};
        layout(binding = 1) buffer C {{ float c[]; }};
        layout(buffer_reference, std430, buffer_reference_align = 4) buffer At {{ Block block; }};
        float decode(const in At at, const in uint block[2], const in uint within[2]) {{
            return at.block.scale * at.block.codes[within[1]];
        }}
        void main() {{
            const uint MODE = gl_CooperativeMatrixClampModeConstantNV;
            tensorLayoutNV<2, MODE> rows = createTensorLayoutNV(2, MODE);
            rows = setTensorLayoutDimensionNV(setTensorLayoutBlockSizeNV(rows, 1, 4), 5, 16);
            rows = sliceTensorLayoutNV(setTensorLayoutClampValueNV(rows, floatBitsToUint(9.0)), 0, 8, 0, 16);
            coopmat<float, gl_ScopeWorkgroup, 16, 8, gl_MatrixUseAccumulator> tile;
            coopMatLoadTensorNV(tile, a, 0, rows, createTensorViewNV(2, false, 1, 0), decode);
            coopMatStore(tile, c, 0, 8, ROWS);
        }}""",
        "vulkan1.3",
    )
    scales, codes = floats(20), np.arange(80, dtype="int8").reshape(20, 4)
    blocks = np.hstack([scales.view("int8").reshape(20, 4), codes])
    expected = np.vstack([(scales[:, None] * codes).reshape(5, 16), np.full((3, 16), 9, "float32")]).T.copy()
    case = one_launch(shader, 1, {"a": blocks, "c": unwritten("float32", 16, 8)}, {"c": expected})
    assert is_right(case, outcome := execute(case, tier)) and not outcome.faults


def test_a_size_of_matrix_that_the_device_lacks_never_reaches_it(current_lavapipe):
    case = planted.matmul()
    shader = case.launches[0].shader
    odd = spvdbg.spirv.reader.read_module(re.sub(r"(OpConstant %\d+) 8\n", r"\1 12\n", shader.text).encode())
    outcome = current_lavapipe.run(case.with_shader(shader, odd))
    assert outcome.status == "unsupported" and "12×12×12 of float16 into float32" in outcome.message


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bfloat16_t", ml_dtypes.bfloat16),
        ("floate4m3_t", ml_dtypes.float8_e4m3fn),
        ("floate5m2_t", ml_dtypes.float8_e5m2),
    ],
)
def test_narrow_floats_round_as_ml_dtypes_does(name, dtype):
    ties = (np.arange(1 << 16, dtype="uint32") << 16).view("float32")
    x = np.concatenate(
        [ties, (ties.view("uint32") + 0x8000).view("float32"), (ties.view("uint32") + 1).view("float32")]
    )
    with np.errstate(all="ignore"):
        case = mapping(planted.through(name), x, x.astype(dtype).astype(float), rtol=0, atol=0)
    assert is_right(case, execute(case))


@settings(max_examples=25)
@given(st.integers(-99, 99), st.integers(1, 9))
def test_a_size_that_is_computed_from_constants(first, second):
    top = """layout(constant_id = 0) const int A = 1; layout(constant_id = 1) const int B = 1;
        const uint SIZE = (uint(A / B) >> 28) + (A < -B ? 3u : uint(A * A % B)) + 1; shared float s[SIZE];"""
    case = mapping(kernel("s[0] = 0; y[i] = int(s.length());", top, y="int", size=1), floats(1), [0])
    case = planted.specialised(case, id0=first, id1=second)
    assert 4 * execute(case).buffers["y"][0] == case.launches[0].interface.shared_bytes


def test_defaults_that_no_host_uses_accuse_nobody(reference):
    found = spvdbg.bisect(case := planted.mirrored(), reference)
    assert found.verdict == "unknown" and "left at their defaults: SpecId 0" in " ".join(found.evidence)
    assert spvdbg.lint(case.launches[0].shader, reference) == []
    assert "has 0 elements" in spvdbg.lint(planted.mirrored(id0=32, id1=0))[0].message


def test_defaults_that_the_expected_values_bear_out_are_only_mentioned(reference):
    shader = kernel("y[i] = x[i] + x[i + STEP] * 0;", "layout(constant_id = 7) const int STEP = 1;")
    found = spvdbg.bisect(mapping(shader, floats(), floats()), reference)
    assert found.verdict == "undefined-behaviour" and "defaults: SpecId 7 (STEP) = 1" in " ".join(found.evidence)


def test_a_shader_that_assumes_32_passes_there_and_is_told_so():
    found = spvdbg.bisect(planted.summed_by_subgroups(1), "reference:subgroup-32")
    assert found.verdict == "pass" and "with 8 or 16 (simulated) it is wrong" in " ".join(found.evidence)


def test_an_address_that_strays_into_the_next_buffer_is_out_of_bounds():
    case = planted.by_address("y[i] = source.at[i + 64] * 2;")
    heap = Buffer.of(np.tile(floats(), 2))
    buffers = spvdbg.case.buffers.linked({**case.buffers, "heap": heap, "x": Buffer("float32", (64,), memory="heap")})
    (finding,) = execute(replace(case, buffers=buffers)).faults
    assert (finding.kind, finding.buffer, finding.index) == ("out-of-bounds", "x", 64)


def test_a_matmul_is_reduced(tmp_path):
    case = planted.matmul(then=f"sum[0] = 1; {planted.STORE}")
    save_case(replace(case, expected={}), tmp_path / "case")
    result = spvdbg_json(
        "reduce", tmp_path / "case", "--device", "reference:other-fragments", "--out", tmp_path / "out"
    )
    assert result["after"]["instructions"] < result["before"]["instructions"] / 2


def test_a_heavy_launch_with_a_race_still_has_its_last_workgroup_checked():
    body = "s[t] = x[i]; y[i + (g == 39 ? 32 : 0)] = s[31 - t];"
    case = mapping(kernel(body, "shared float s[32];"), floats(1280), floats(1280))
    assert {each.kind for each in execute(case, "optimised").faults} >= {"race", "out-of-bounds"}


def test_machine_code_is_kept_on_disk_and_made_again_if_it_is_torn(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [remembered("key", lambda made=each: made) for each in (b"first", b"second")] == [b"first"] * 2
    (file,) = tmp_path.rglob("kernels/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert remembered("key", lambda: b"third") == b"third"


def test_geometry_and_inverses_agree_with_lavapipe(lavapipe):
    body = """vec3 a = vec3(x[i], x[t], 0.5), n = normalize(vec3(1, x[63 - t], 2));
        mat3 inverted = inverse(mat3(a, n, cross(a, n)) + mat3(9));
        vec3 turned = reflect(a, n) + refract(normalize(a), n, 1.1) + faceforward(n, a, n);
        y[i] = dot(inverted[1] + turned, vec3(1, 2, 3));"""
    case = mapping(kernel(body), floats(), floats(), atol=1e-4)
    assert is_right(case.with_expected({"y": lavapipe.run(case).buffers["y"]}), execute(case))


def test_addresses_as_integers_and_a_fused_product():
    body = """uint64_t at = uint64_t(source) + 4 * i;
        y[i] = fma(Row(at).at[0], expectEXT(int(at - uint64_t(source)), 0) == 4 * i ? 2 : 0, 0);"""
    case = planted.by_address(body)
    shader = rewritten(case.launches[0].shader, r"OpExtInst (%\d+) %\d+ Fma", r"OpFmaKHR \1")
    assert is_right(case, outcome := execute(case.with_launch(0, shader=shader))) and not outcome.faults


@pytest.mark.parametrize(("opcode", "equal"), [("OpPtrEqual", 1), ("OpPtrNotEqual", 0)])
def test_pointers_are_compared(opcode, equal):
    case = NEWER_FAULTS["variable_pointer_walks_off_its_buffer"].build(False)
    (pointer,), (_, chosen) = (
        case.launches[0].shader.find("OpPtrAccessChain"),
        next(case.launches[0].shader.find("OpSelect")),
    )
    truth = case.launches[0].shader.type_of(chosen.ids[0]).id
    case = case.with_launch(
        0, shader=case.launches[0].shader.edited(enumerate(case.launches[0].shader.instructions), (1, 4))
    )
    test = rf"%900 = {opcode} %{truth} %{pointer[1].result} %{chosen.result}\n"
    test += rf"\1 = OpSelect \2 %900 %{pointer[1].ids[1]} %901"
    shader = rewritten(case.launches[0].shader, rf"(%\d+) = OpLoad (%\d+) %{pointer[1].result}", test)
    shader = rewritten(shader, r"%\d+ = OpConstant (%\d+) 4", r"\g<0>\n%901 = OpConstant \1 -1")
    got = execute(case.with_launch(0, shader=shader)).buffers["y"]
    assert got.tolist() == ([0] + [-1] * 7 if equal else [-1, *range(1, 8)])
