"""Fine points that the SPIR-V and Vulkan specifications decide."""

import numpy as np

from spvdbg.spirv.module import Module
from tests.planted.fault import after_a_copy, fault, floats, integers, kernel, mapping, rewritten
from tests.support import glsl, one_launch, unwritten

UNDEFINED, POINTER = "undefined-behaviour", "AccessChain"
SCOPED = "#extension GL_KHR_memory_scope_semantics : require\n"
MODEL = f"#pragma use_vulkan_memory_model\n{SCOPED}"
BALLOT = "#extension GL_KHR_shader_subgroup_ballot : require"
INTS = {"x": "int", "y": "int"}
MIRRORED = floats().reshape(2, 32)[:, ::-1].ravel()


def decorated(module, opcode, decoration):
    result = [each.result for _, each in module.find(opcode)][-1]
    return rewritten(module, "(?=OpDecorate)", f"OpDecorate %{result} {decoration}\n")


@fault(UNDEFINED, "OpSDiv")
def division_by_zero_that_is_discarded(faulty):
    x, divisor = integers(64, 0, 3), "x[i]" if faulty else "max(x[i], 1)"
    shader = kernel(f"int q = 12 / {divisor}; y[i] = x[i] == 0 ? -1 : q;", **INTS)
    return mapping(shader, x, np.where(x, 12 // np.maximum(x, 1), -1))


@fault(UNDEFINED, "OpConvertFToS")
def conversion_that_is_discarded(faulty):
    x = np.where(floats() > 0, 3e9, floats()).astype(np.float32)
    shader = kernel(f"int n = int({'x[i]' if faulty else 'min(x[i], 9)'}); y[i] = x[i] > 0 ? 9 : n;", y="int")
    return mapping(shader, x, np.minimum(x, 9).astype(int))


def wrapping(expression, opcode, decoration, right):
    def build(faulty):
        x = integers(64, 1, 50) + (2**31 - 64) * faulty
        shader = decorated(kernel(f"y[i] = {expression};", target="vulkan1.2", **INTS), opcode, decoration)
        return mapping(shader, x, right(x.astype(np.int64)))

    build.__name__ = f"{opcode}_wraps_under_{decoration}"
    fault(UNDEFINED, opcode)(build)


wrapping("x[i] + 99", "OpIAdd", "NoSignedWrap", lambda x: x + 99)
wrapping("-99 - x[i]", "OpISub", "NoSignedWrap", lambda x: -99 - x)
wrapping("x[i] * 5", "OpIMul", "NoSignedWrap", lambda x: x * 5)
wrapping("x[i] << 1", "OpShiftLeftLogical", "NoSignedWrap", lambda x: x << 1)
wrapping("x[i] + 0x7fffffff + 99", "OpIAdd", "NoUnsignedWrap", lambda x: x + 0x7FFFFFFF + 99)
wrapping("99 - x[i]", "OpISub", "NoUnsignedWrap", lambda x: 99 - x)
wrapping("x[i] * 5", "OpIMul", "NoUnsignedWrap", lambda x: x * 5)
wrapping("x[i] << 2", "OpShiftLeftLogical", "NoUnsignedWrap", lambda x: x << 2)


@fault(UNDEFINED, "OpVectorExtractDynamic")
def lane_past_a_vector_that_is_discarded(faulty):
    shader = kernel(f"float v = (vec4(1, 2, 3, 4) * x[i])[{'t' if faulty else 't & 3'}]; y[i] = t < 4 ? v : 0;")
    return mapping(shader, floats(), floats() * np.tile([1, 2, 3, 4] + [0] * 28, 2))


@fault(UNDEFINED, None, is_fixed=False)
def unreachable_that_is_reached(faulty):
    shader = kernel(f"y[i] = x[i]; if (x[i] > {1 if faulty else 9}) return; y[i] = x[i];")
    return mapping(rewritten(shader, "OpReturn\n", "OpUnreachable\n"), floats(), floats())


@fault(UNDEFINED, POINTER)
def pointer_formed_before_its_guard(faulty):
    shader = kernel("if (i < 50) y[i] = 1;")
    chain = r"(OpSelectionMerge.*\n.*\n.*\n)(.*OpLoad.*\n.*OpAccessChain.*\n)"
    return mapping(rewritten(shader, chain, r"\2\1", faulty), floats(), np.ones(50))


@fault(UNDEFINED, "OpGroupNonUniformBroadcast", is_fixed=False)
def broadcast_from_a_lane_that_varies(faulty):
    lane = "t & 1" if faulty else "g"
    shader = kernel(
        f"y[i] = subgroupShuffle(1.0 + x[0], {lane});",
        f"{BALLOT}\n{BALLOT.replace('ballot', 'shuffle')}",
        target="vulkan1.2",
    )
    shader = rewritten(
        rewritten(shader, "OpGroupNonUniformShuffle", "OpGroupNonUniformBroadcast"),
        "GroupNonUniformShuffle",
        "GroupNonUniformBallot",
    )
    return mapping(shader, floats(), np.full(64, 1 + floats()[0]))


@fault(UNDEFINED, "OpVariable|OpLoad")
def local_kept_from_the_last_call_in_a_loop(faulty):
    top = f"float scaled(float v, int k) {{ float f; if ({'k == 0' if faulty else 'true'}) f = 1; return f * v; }}"
    return mapping(
        kernel("float s = 0; for (int k = 0; k < 3; k++) s += scaled(x[i], k); y[i] = s;", top), floats(), 3 * floats()
    )


def through_a_buffer(between, top="", qualifier="coherent"):
    shader = kernel(
        f"w[i] = x[i]; {between} y[i] = w[32 * g + 31 - t];",
        f"{top}layout(binding = 2) {qualifier} buffer W {{ float w[]; }};",
        target="vulkan1.2",
    )
    return one_launch(
        shader, 2, {"x": floats(), "y": unwritten("float32", 64), "w": unwritten("float32", 64)}, {"y": MIRRORED}
    )


@fault(UNDEFINED, POINTER)
def fence_after_its_barrier(faulty):
    return through_a_buffer("barrier(); memoryBarrierBuffer();" if faulty else "memoryBarrierBuffer(); barrier();")


_BUFFER_BARRIER = (
    "controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease{});"
)
_AVAILABLE = " | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible"


@fault(UNDEFINED, POINTER)
def private_accesses_across_a_barrier(faulty):
    return through_a_buffer(_BUFFER_BARRIER.format(_AVAILABLE), MODEL, "" if faulty else "nonprivate")


@fault(UNDEFINED, POINTER)
def write_that_is_never_made_available(faulty):
    return through_a_buffer(_BUFFER_BARRIER.format("" if faulty else _AVAILABLE), MODEL, "nonprivate")


@fault(UNDEFINED, "OpAtomicIAdd|AccessChain")
def atomic_scope_too_narrow(faulty):
    shader = kernel(f"atomicAdd(y[0], x[i], gl_Scope{'Workgroup' if faulty else 'Device'}, 0, 0);", SCOPED, **INTS)
    return mapping(shader, integers(), [integers().sum()], start=0)


@fault(UNDEFINED, POINTER, is_fixed=False)
def message_between_workgroups_behind_a_workgroup_fence(faulty):
    fence = "groupMemoryBarrier();" if faulty else "memoryBarrierBuffer();"
    body = f"w[g] = x[g]; {fence} if (atomicAdd(count, 1) == 1) {{ {fence} y[0] = w[0] + w[1]; }}"
    shader = kernel(body, "layout(binding = 2) coherent buffer W { int count; int w[]; };", size=1, **INTS)
    return one_launch(
        shader, 2, {"x": np.int32([3, 4]), "y": np.int32([0]), "w": np.zeros(3, np.int32)}, {"y": np.int32([7])}
    )


@fault(UNDEFINED, POINTER)
def one_buffer_as_input_and_output(faulty):
    case = mapping(kernel("y[i] = x[32 * g + 31 - t];"), floats(), MIRRORED)
    return case.with_launch(0, bindings=("x", "x")).with_expected({"x": MIRRORED}) if faulty else case


def with_semantics(name, value):
    def build(faulty):
        shader = kernel("s[t] = x[i]; barrier(); y[i] = s[31 - t];", "shared float s[32];")
        return mapping(rewritten(shader, r" 264\n", f" {value}\n", faulty), floats(), MIRRORED)

    build.__name__ = f"barrier_{name}"
    fault("invalid-module", "OpConstant")(build)


with_semantics("sequentially_consistent", 0x110)
with_semantics("with_two_orders", 0x106)
with_semantics("with_no_order", 0x100)


@fault("invalid-module")
def header_with_a_schema(faulty):
    binary = kernel("y[i] = x[i];").binary
    return mapping(Module.from_binary(binary[:16] + bytes([faulty]) + binary[17:]), floats(), floats())


@fault("invalid-launch", is_fixed=False)
def extension_that_the_device_lacks(faulty):
    shader = rewritten(kernel("y[i] = x[i];"), r"(?=%1 = )", 'OpExtension "SPV_AMD_gcn_shader"\n', faulty)
    return mapping(shader, floats(), floats())


@fault("invalid-launch", is_fixed=False)
def matrix_in_push_constants_cut_short(faulty):
    matrix, x = np.arange(12, dtype=np.float32).reshape(3, 4), floats()
    shader = kernel(
        "y[i] = (m * vec3(x[i], 1, 2))[i % 3];", "layout(push_constant) uniform P { layout(row_major) mat3 m; };"
    )
    right = (matrix[:, :3] @ np.stack([x, x * 0 + 1, x * 0 + 2]))[np.arange(64) % 3, np.arange(64)]
    return mapping(shader, x, right, push=matrix.tobytes()[: 36 if faulty else 44])


@fault("wrong-codegen", "Exp", is_fixed=False, launch=1)
def infinity_made_one_launch_before_the_result(faulty):
    x = floats(64, 0, 100)
    first = after_a_copy(mapping(kernel(f"y[i] = exp(x[i] - {0 if faulty else 100});"), x, x))
    last = glsl(
        "layout(local_size_x = 32) in; layout(binding = 0) buffer Y { float y[]; };"
        "void main() { y[gl_GlobalInvocationID.x] *= 2; }"
    )
    doubling = one_launch(last, 2, {"y": x}).launches
    return first.with_steps([*first.launches, *doubling]).with_expected({"y": 2 * np.exp(x - 100)})


@fault(UNDEFINED, POINTER, is_fixed=False)
def last_workgroup_never_acquires(faulty):
    shader = glsl(
        f"""layout(local_size_x = 1) in;
        layout(binding = 0) coherent buffer Parts {{ uint arrived; uint parts[]; }};
        layout(binding = 1) buffer Y {{ uint y[]; }};
        void main() {{
            parts[gl_WorkGroupID.x] = 7;
            memoryBarrierBuffer();
            if (atomicAdd(arrived, 1) == 0) return;
            {"" if faulty else "memoryBarrierBuffer();"}
            y[0] = parts[0] + parts[1];
        }}"""
    )
    buffers = {"parts": np.zeros(3, np.uint32), "y": unwritten("uint32", 1)}
    return one_launch(shader, 2, buffers, {"y": np.array([14], np.uint32)})
