import numpy as np
import pytest

from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.glsl.repair import is_volatile
from spvdbg.spirv.glsl.roundtrip import round_trip
from spvdbg.spirv.glsl.source_map import SourceMap
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import load_module, read_module
from spvdbg.spirv.reflect import reflect
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg, unwritten

pytestmark = pytest.mark.slow

GEMM = SHADERS / "gemm-stray-block-small" / "gemm_kernel.spv"
SOFTMAX = next((SHADERS / "softmax-dynamic").glob("*.spv"))


def kernel(body, before="", element="float", target="vulkan1.1"):
    buffers = f"layout(binding = 0) buffer X {{ {element} x[]; }}; layout(binding = 1) buffer Y {{ {element} y[]; }};"
    main = f"void main() {{ uint i = gl_LocalInvocationID.x; {body} }}"
    return glsl(f"{before}\nlayout(local_size_x = 4) in; {buffers}\n{main}", target)


def y_after(device, shader, x):
    return device.run(one_launch(shader, 1, {"x": x, "y": unwritten(x.dtype.name, 4)})).buffers["y"].tolist()


@pytest.mark.parametrize("name", ["rmsnorm-2d-f16", "rmsnorm-3d-bf16", "rmsnorm-3d-f64", "matmul-512x128x512"])
def test_tvm_kernel_is_still_right(lavapipe, name):
    case = load_case(SHADERS / name)
    (launch,) = case.launches
    trip = round_trip(launch.shader)
    assert (trip.module.complaint, trip.losses) == (None, ())
    assert (trip.module.version, list(trip.module.entry_points)) == (launch.shader.version, [launch.entry])
    assert reflect(trip.module).push_constants == launch.interface.push_constants
    outcome = lavapipe.run(case.with_shader(launch.shader, trip.module))
    assert compare(outcome.buffers, case.expected, case.rtol, case.atol).passed


def test_stray_block_is_dropped_and_named():
    trip = round_trip(load_module(GEMM))
    assert "Block`, which left the struct undeclared" in trip.repairs[0]
    shared = [each for each, storage in reflect(trip.module).variables.items() if storage == "Workgroup"]
    assert [trip.module.decoration(trip.module.pointee(each).id, "Block") for each in shared] == [None, None]


def test_wide_indices_are_narrowed_and_volatile_accesses_stay():
    original = load_module(SOFTMAX)
    trip = round_trip(original)
    assert any("indices to 32 bits" in each for each in trip.repairs)
    assert trip.module.complaint is None
    stores = [sum(is_volatile(each) for _, each in side.find("OpStore")) for side in (original, trip.module)]
    assert stores[0] == stores[1] > 0


@pytest.mark.parametrize(("opcode", "for_nan"), [("OpFOrdNotEqual", 0), ("OpFUnordNotEqual", 1)])
def test_not_equal_keeps_its_answer_for_nan(lavapipe, opcode, for_nan):
    shader = replaced(kernel("y[i] = float(x[i] != 1.0);"), "OpFUnordNotEqual", opcode)
    x = np.array([0, 1, 2, np.nan], np.float32)
    assert y_after(lavapipe, round_trip(shader).module, x) == [1, 0, 1, for_nan]


@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3"])
def test_version_is_kept(lavapipe, target):
    shader = kernel("y[i] = 2.0 * x[i];", target=target)
    result = round_trip(shader).module
    assert (result.version, result.binary[4:8], result.complaint) == (shader.version, shader.binary[4:8], None)
    assert y_after(lavapipe, result, np.arange(4, dtype=np.float32)) == [0, 2, 4, 6]


def test_subgroup_barrier_in_version_1_0_as_tvm_writes_it():
    newer = kernel("y[i] = x[i]; subgroupBarrier();", "#extension GL_KHR_shader_subgroup_basic : require")
    old = replaced(newer, "%1 = ", 'OpExtension "SPV_KHR_storage_buffer_storage_class"\n%1 = ')
    trip = round_trip(Module(old.instructions, (1, 0)))
    assert (trip.module.version, trip.module.capabilities, trip.losses) == ((1, 0), {"Shader"}, ())
    ((_, barrier),) = trip.module.find("OpControlBarrier")
    assert trip.module.constant(barrier.id_at(0)) == 3


def test_infinite_double_needs_no_int64(lavapipe):
    shader = replaced(kernel("y[i] = x[i] + 77.0lf;", element="double"), " 77\n", " -0x1p+1024\n")
    trip = round_trip(shader)
    assert trip.module.capabilities == shader.capabilities
    assert y_after(lavapipe, trip.module, np.zeros(4)) == [-np.inf] * 4


def test_float_controls_are_kept():
    shader = replaced(
        kernel("y[i] = x[i];"), "LocalSize 4 1 1", "LocalSize 4 1 1\nOpExecutionMode %4 DenormPreserve 32"
    )
    result = round_trip(shader).module
    assert "DenormPreserve 32" in result.text
    assert result.complaint is None


def test_lost_meaning_is_said():
    shader = kernel("atomicAdd(y[0], x[i]);", element="uint")
    ((position, atomic),) = shader.find("OpAtomicIAdd")
    four = next(each.result for _, each in shader.find("OpConstant") if each.operands == ("4",))
    releasing = replaced(shader, str(shader.instructions[position]), str(atomic.with_operand(2, four)))
    assert round_trip(shader).losses == ()
    assert round_trip(releasing).losses == ("its atomics ordered other accesses, and are now relaxed",)


def test_missing_extension_is_enabled(lavapipe):
    shader = kernel("y[i] = x[i] + 1.0;")
    trip = round_trip(shader, glsl=round_trip(shader).glsl.replace("+ 1.0", "+ float(int16_t(i) + int16_t(5))"))
    assert trip.repairs == ("enabled GL_EXT_shader_explicit_arithmetic_types_int16",)
    assert trip.losses == ("it now needs the capability Int16",)
    assert y_after(lavapipe, trip.module, np.zeros(4, np.float32)) == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("binding = 1", "binding = 2", "set 0, binding 1 is gone; set 0, binding 2 is new"),
        ("local_size_x = 4", "local_size_x = 8", r"workgroup size was \(4, 1, 1\) and is \(8, 1, 1\)"),
        ("float x[]", "int x[]", "binding 0 was buffer {float32.* and is buffer {int32"),
    ],
)
def test_changed_interface_is_refused(old, new, complaint):
    shader = kernel("y[i] = x[i];")
    with pytest.raises(SpvdbgError, match=complaint):
        round_trip(shader, glsl=round_trip(shader).glsl.replace(old, new))


def test_second_round_trip_stays_readable():
    assert "RESERVED" not in round_trip(round_trip(load_module(GEMM)).module).glsl


def test_instructions_map_to_their_glsl():
    shader = load_module(GEMM)
    source = SourceMap(shader, "gemm_kernel")

    def line_of(opcode):
        return source.lines[source.lines_of(next(shader.find(opcode))[0])[0]].strip()

    assert line_of("OpControlBarrier") == "barrier();"
    assert line_of("OpSLessThan").startswith("for (")
    assert "A_tile" in line_of("OpFMul")


def test_user_edits_the_glsl_and_resumes(lavapipe, tmp_path):
    shader, out, source = tmp_path / "a b.spv", tmp_path / "out.spv", tmp_path / "mine.comp"
    shader.write_bytes(kernel("y[i] = x[i] + 1.0;").binary)
    first = spvdbg("roundtrip", shader, "-o", out, "--glsl", source)
    assert (first.returncode, "edit it" in first.stdout) == (0, True)
    assert (tmp_path / "out-stages" / "3-shader.comp").read_bytes() == source.read_bytes()

    edited = b"\xef\xbb\xbf" + source.read_bytes().replace(b"+ 1.0", b"+ 7.0").replace(b"\n", b"\r\n")
    source.write_bytes(edited)
    assert spvdbg("roundtrip", shader, "-o", out, "--glsl", source).returncode == 0
    assert source.read_bytes() == edited
    assert y_after(lavapipe, load_module(out), np.zeros(4, np.float32)) == [7] * 4

    good, broken = out.read_bytes(), edited.replace(b"+ 7.0", b"+ seven")
    source.write_bytes(broken)
    failed = spvdbg("roundtrip", shader, "-o", out, "--glsl", source)
    line = broken[: broken.index(b"seven")].count(b"\n") + 1
    assert (failed.returncode, f"line {line}: 'seven'" in failed.stderr) == (2, True)
    assert (source.read_bytes(), out.read_bytes()) == (broken, good)


def test_users_files_are_never_overwritten(tmp_path):
    shader, out = tmp_path / "a.spv", tmp_path / "out.spvasm"
    shader.write_bytes(GEMM.read_bytes())
    assert "also an input" in spvdbg("roundtrip", shader, "-o", shader).stderr
    assert spvdbg("roundtrip", shader, "-o", out).returncode == 0
    assert list(read_module(out.read_bytes()).entry_points) == ["gemm_kernel"]
    stage = tmp_path / "out-stages" / "3-shader.comp"
    stage.write_text("// mine")
    for more in ([], ["--glsl", stage]):
        assert spvdbg("roundtrip", shader, "-o", out, *more).returncode == 2
    assert (stage.read_text(), shader.read_bytes()) == ("// mine", GEMM.read_bytes())
