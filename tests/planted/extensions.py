"""Faults in the SPIR-V that tuned kernels use."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

from spvdbg.case.buffers import Address, Buffer
from spvdbg.case.model import Enabled
from spvdbg.case.steps import View
from spvdbg.spirv.reader import read_module
from tests.planted.fault import N, fault, floats, integers, kernel, mapping, rewritten
from tests.support import glsl, one_launch, unwritten

UNDEFINED = "undefined-behaviour"
on_current = partial(fault, needs="current_lavapipe")
on_reference = partial(fault, needs="reference")
A, B = floats(512).astype("float16").reshape(2, 16, 16)
PRODUCT = A.astype("float32") @ B.astype("float32")


def enabling(*names):
    return "".join(f"#extension GL_{each} : require\n" for each in names)


MATRICES = enabling("KHR_cooperative_matrix", "KHR_memory_scope_semantics", "KHR_shader_subgroup_basic")
MATRICES += enabling("EXT_shader_explicit_arithmetic_types", "NV_cooperative_matrix2", "EXT_buffer_reference")
MATRICES += """
#define MATRIX(type, use) coopmat<type, gl_ScopeSubgroup, 8, 8, gl_MatrixUse##use>
#define SUM MATRIX(float, Accumulator)
#define ROWS gl_CooperativeMatrixLayoutRowMajor
"""
STORE = "coopMatStore(sum, c, row * 16 + column, 16, ROWS);"


def matmul(start="= SUM(0)", steps=16, stride=16, then=STORE, top="", expected=PRODUCT, width=8):
    """16×16×16, a tile of 8×8 to each workgroup."""
    shader = glsl(
        f"""{MATRICES} layout(local_size_x = {width}) in;
        layout(binding = 0) buffer A {{ float16_t a[]; }};
        layout(binding = 1) buffer B {{ float16_t b[]; }};
        layout(binding = 2) buffer C {{ float c[]; }};
        {top}
        void main() {{
            uint row = gl_WorkGroupID.y * 8, column = gl_WorkGroupID.x * 8, t = gl_LocalInvocationID.x;
            MATRIX(float16_t, A) left; MATRIX(float16_t, B) right; SUM sum {start};
            for (uint k = 0; k < {steps}; k += 8) {{
                coopMatLoad(left, a, row * 16 + k, {stride}, ROWS);
                coopMatLoad(right, b, k * 16 + column, 16, ROWS);
                sum = coopMatMulAdd(left, right, sum);
            }}
            {then}
        }}""",
        "vulkan1.3",
    )
    buffers = {"a": A, "b": B, "c": unwritten("float32", 16, 16)}
    return one_launch(shader, (2, 2, 1), buffers, {"c": expected.astype("float32")}, rtol=1e-2, atol=1e-2)


@on_current(UNDEFINED, "CooperativeMatrixLoad", is_fixed=False)
def a_tile_too_many(faulty):
    return matmul(steps=24 if faulty else 16)


@on_current(UNDEFINED, "OpLoad|OpVariable")
def accumulator_never_filled(faulty):
    return matmul(start="" if faulty else "= SUM(0)")


@on_current(UNDEFINED, "CooperativeMatrixLoad", is_fixed=False)
def stride_not_aligned(faulty):
    return matmul(stride=15 if faulty else 16)


@on_current(UNDEFINED, "AccessChain", is_fixed=False)
def tile_stored_by_half_a_subgroup(faulty):
    return matmul(then=f"if (t < {4 if faulty else 8}) {STORE}")


@on_current(UNDEFINED, "AccessChain", is_fixed=False)
def tile_address_differs_by_lane(faulty):
    return matmul(then=f"row ^= t / {4 if faulty else 8} * 8; {STORE}")


@on_current(UNDEFINED, "AccessChain", is_fixed=False)
def bias_added_by_component_number(faulty):
    bias = np.tile(np.arange(8.0), 2)[:, None] if faulty else 1
    return matmul(
        then=f"for (int i = 0; i < sum.length(); i++) sum[i] += {'i' if faulty else 1}; {STORE}",
        expected=PRODUCT + bias,
    )


@on_current(UNDEFINED, "AccessChain")
def staged_tile_read_with_no_barrier(faulty):
    copy = "for (uint i = 0; i < 8; i++) c[(row + t) * 16 + column + i] = s[t * 8 + i];"
    return matmul(
        then=f"coopMatStore(sum, s, 0, 8, ROWS); {'' if faulty else 'barrier();'} {copy}", top="shared float s[64];"
    )


@on_current(UNDEFINED, "AccessChain", is_fixed=False)
def staged_column_read_with_no_barrier(faulty):
    """Each invocation reads just what it holds in the reference executor's usual layout."""
    copy = "for (uint i = 0; i < 8; i++) c[(row + i) * 16 + column + t] = s[i * 8 + t];"
    return matmul(
        then=f"coopMatStore(sum, s, 0, 8, ROWS); {'' if faulty else 'barrier();'} {copy}", top="shared float s[64];"
    )


@on_current("invalid-launch", "OpTypeCooperativeMatrix", is_fixed=False)
def workgroup_narrower_than_the_matrices(faulty):
    return matmul(width=4 if faulty else 8)


@on_current("wrong-codegen", is_fixed=False)
def maxima_of_columns_for_rows(faulty):
    top = """float larger(const in float a, const in float b) { return max(a, b); }
        float shifted(const in uint row, const in uint column, const in float x) { return x + column; }"""
    way = "Column" if faulty else "Row"
    then = f"""SUM most; coopMatReduceNV(most, sum, gl_CooperativeMatrixReduce{way}NV, larger);
        coopMatPerElementNV(sum, most, shifted); {STORE}"""
    most = PRODUCT.reshape(16, 2, 8).max(2, keepdims=True)
    return matmul(then=then, top=top, expected=(most + np.arange(8)).reshape(16, 16))


@on_reference(UNDEFINED, "AccessChain|TensorLayout", is_fixed=False)
def tensor_edge_not_clamped(faulty):
    kind = f"2, gl_CooperativeMatrixClampMode{'Undefined' if faulty else 'Constant'}NV"
    then = f"""tensorLayoutNV<{kind}> whole = createTensorLayoutNV({kind});
        whole = setTensorLayoutStrideNV(setTensorLayoutDimensionNV(whole, 13, 16), 16, 1);
        coopMatStoreTensorNV(sum, c, 0, sliceTensorLayoutNV(whole, row, 8, column, 8));"""
    case = matmul(then=then, expected=np.where(np.arange(16)[:, None] < 13, PRODUCT, 0))
    return replace(case, buffers={**case.buffers, "c": Buffer.of(np.zeros((16, 16), "float32"))})


@on_reference(UNDEFINED, "CooperativeMatrixLoadNV", is_fixed=False)
def tensor_core_tile_past_its_buffer(faulty):
    shader = glsl(f"""{enabling("NV_cooperative_matrix", "KHR_memory_scope_semantics")}
        {enabling("EXT_shader_explicit_arithmetic_types")}
        layout(local_size_x = 8) in;
        layout(binding = 0) buffer A {{ float16_t a[]; }};
        layout(binding = 1) buffer B {{ float16_t b[]; }};
        layout(binding = 2) buffer C {{ float c[]; }};
        void main() {{
            fcoopmatNV<16, gl_ScopeSubgroup, 16, 16> left, right;
            coopMatLoadNV(left, a, 0, {32 if faulty else 16}, false);
            coopMatLoadNV(right, b, 0, 16, true);
            coopMatStoreNV(coopMatMulAddNV(left, right, fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>(0)), c, 0, 16, false);
        }}""")
    return one_launch(
        shader, 1, {"a": A, "b": B.T.copy(), "c": unwritten("float32", 16, 16)}, {"c": PRODUCT}, atol=1e-4
    )


def specialised(case, **values):
    given = tuple((int(name[2:]), np.int32(value).tobytes()) for name, value in values.items())
    return case.with_launch(0, specialization=given)


SIZED = "layout(local_size_x_id = 0) in; layout(constant_id = 1) const int HALF = 0; shared float s[2 * HALF];"


def mirrored(**values):
    shader = kernel("s[t] = x[i]; barrier(); y[i] = s[31 - t];", SIZED, size=1)
    return specialised(mapping(shader, floats(), floats().reshape(2, 32)[:, ::-1].ravel()), **values)


@on_current(UNDEFINED, "AccessChain")
def shared_array_specialised_too_short(faulty):
    return mirrored(id0=32, id1=12 if faulty else 16)


@on_current(UNDEFINED, "AccessChain", is_fixed=False)
def column_past_a_row_major_matrix(faulty):
    shader = glsl(f"""layout(local_size_x = 3) in;
        layout(binding = 0, row_major) buffer M {{ mat3x2 m; }};
        layout(binding = 1) buffer Y {{ vec2 y[]; }};
        void main() {{ uint i = gl_LocalInvocationID.x;
            y[i] = m[i + {int(faulty)}] * determinant(m * transpose(m)); }}""")
    rows = floats(8).reshape(2, 4)
    expected = rows[:, :3].T * np.linalg.det(rows[:, :3] @ rows[:, :3].T)
    return one_launch(shader, 1, {"m": rows, "y": unwritten("float32", 3, 2)}, {"y": expected.copy()}, rtol=1e-4)


@on_current(UNDEFINED, "OpLoad|PtrAccessChain", is_fixed=False)
def variable_pointer_walks_off_its_buffer(faulty):
    shader = read_module(
        f"""; Version: 1.3
        OpCapability Shader OpCapability VariablePointers OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main" %index OpExecutionMode %main LocalSize 8 1 1
        OpDecorate %index BuiltIn LocalInvocationIndex OpDecorate %array ArrayStride 4 OpDecorate %to_int ArrayStride 4
        OpDecorate %block Block OpMemberDecorate %block 0 Offset 0
        {" ".join(f"OpDecorate %{it} DescriptorSet 0 OpDecorate %{it} Binding {at}" for at, it in enumerate("aby"))}
        %void = OpTypeVoid %function = OpTypeFunction %void %int = OpTypeInt 32 1 %bool = OpTypeBool
        %array = OpTypeRuntimeArray %int %block = OpTypeStruct %array %to_block = OpTypePointer StorageBuffer %block
        %to_int = OpTypePointer StorageBuffer %int %input = OpTypePointer Input %int %index = OpVariable %input Input
        %a = OpVariable %to_block StorageBuffer %b = OpVariable %to_block StorageBuffer
        %y = OpVariable %to_block StorageBuffer
        %zero = OpConstant %int 0 %four = OpConstant %int 4 %start = OpConstant %int {int(faulty)}
        %main = OpFunction %void None %function %entry = OpLabel %i = OpLoad %int %index
        %in_a = OpAccessChain %to_int %a %zero %zero %in_b = OpAccessChain %to_int %b %zero %start
        %is_low = OpSLessThan %bool %i %four %chosen = OpSelect %to_int %is_low %in_a %in_b
        %element = OpPtrAccessChain %to_int %chosen %i %value = OpLoad %int %element
        %out = OpAccessChain %to_int %y %zero %i OpStore %out %value OpReturn OpFunctionEnd""".encode()
    )
    a, b = integers(16).reshape(2, 8)
    return one_launch(shader, 1, {"a": a, "b": b, "y": unwritten("int32", 8)}, {"y": np.hstack([a[:4], b[4:]])})


def by_address(body, pushed="source"):
    """`head` holds the address of x, and `source` is that address."""
    top = f"""{enabling("EXT_buffer_reference2", "EXT_shader_explicit_arithmetic_types_int64", "EXT_expect_assume")}
        layout(buffer_reference, buffer_reference_align = 4) buffer Row {{ float at[]; }};
        layout(buffer_reference) buffer Head {{ Row row; }};
        layout(push_constant) uniform Pushed {{ {"Row" if pushed == "source" else "Head"} {pushed}; }};"""
    case = mapping(kernel(body, top, target="vulkan1.2"), floats(), floats() * 2)
    head = Buffer("uint64", (1,), np.zeros(1, "uint64"), addresses=(Address(0, "x"),))
    address = Address(0, "x" if pushed == "source" else "head")
    return replace(case, buffers={**case.buffers, "head": head}).with_launch(
        0, push_constants=bytes(8), addresses=(address,)
    )


@on_current(UNDEFINED, "OpLoad|AccessChain", is_fixed=False)
def address_overrun(faulty):
    return by_address(f"y[i] = source.at[i + {int(faulty)}] * 2;")


@on_current(UNDEFINED, "OpLoad|AccessChain", is_fixed=False)
def address_from_memory_overrun(faulty):
    return by_address(f"Row row = head.row; y[i] = row.at[i - {int(faulty)}] * 2;", "head")


@on_reference(UNDEFINED, "OpLoad|AccessChain", is_fixed=False)
def null_address(faulty):
    case = by_address("y[i] = source.at[i] * 2;")
    return case.with_launch(0, addresses=()) if faulty else case


@on_reference(UNDEFINED, "OpLoad|AccessChain", is_fixed=False)
def descriptor_past_its_array(faulty):
    top = f"{enabling('EXT_nonuniform_qualifier')} layout(set = 1, binding = 0) buffer Z {{ float z[]; }} parts[2];"
    case = mapping(kernel(f"y[i] = parts[nonuniformEXT(g + {int(faulty)})].z[t];", top), floats(), floats())
    halves = {f"half{at}": Buffer.of(each) for at, each in enumerate(floats().reshape(2, 32))}
    views = tuple(View(name, 0, 1, at) for at, name in enumerate(halves))
    return replace(case, buffers={**case.buffers, **halves}).with_launch(
        0, bindings=(*case.launches[0].bindings, *views)
    )


def summed_by_subgroups(count):
    """It adds up so many subgroups' sums."""
    body = f"""float part = subgroupAdd(x[i]); if (subgroupElect()) s[gl_SubgroupID] = part; barrier();
        float sum = 0; for (uint k = 0; k < {count}; k++) sum += s[k]; y[i] = sum;"""
    shader = kernel(body, f"{enabling('KHR_shader_subgroup_arithmetic')} shared float s[32];")
    return mapping(shader, floats(), floats().reshape(2, 32).sum(1).repeat(32))


@on_current("wrong-codegen", is_fixed=False)
def assumes_subgroups_of_32(faulty):
    return summed_by_subgroups(1 if faulty else "gl_NumSubgroups")


@on_current(UNDEFINED, "Rotate", is_fixed=False)
def rotation_differs_by_lane(faulty):
    top = enabling("KHR_shader_subgroup_rotate", "EXT_maximal_reconvergence")
    shader = kernel(f"y[i] = subgroupRotate(x[i], {'t & 1' if faulty else 1});", top)
    case = mapping(shader, floats(), np.roll(floats().reshape(-1, 8), -1, 1).ravel())
    return case.with_launch(0, subgroup_size=8, full_subgroups=True)


@on_current("wrong-codegen", is_fixed=False)
def packed_bytes_taken_as_unsigned(faulty):
    call = "dotPacked4x8EXT(uint(x[i]), 0x01020304u)" if faulty else "dotPacked4x8EXT(x[i], 0x01020304)"
    shader = kernel(f"y[i] = int({call});", enabling("EXT_integer_dot_product"), "int", "int")
    return mapping(shader, integers(), integers().view("int8").reshape(N, 4) @ [4, 3, 2, 1])


@on_current(UNDEFINED, "AccessChain")
def float_sum_is_not_atomic(faulty):
    shader = kernel("y[0] += x[i];" if faulty else "atomicAdd(y[0], x[i]);", enabling("EXT_shader_atomic_float"))
    return mapping(shader, floats(), floats().sum(keepdims=True), start=0)


def through(glsl_type):
    extension = {"bfloat16_t": "bfloat16", "floate4m3_t": "float_e4m3", "floate5m2_t": "float_e5m2"}[glsl_type]
    return kernel(f"y[i] = float({glsl_type}(x[i]));", enabling(f"EXT_{extension}"))


@on_reference("wrong-codegen", is_fixed=False)
def the_other_float8(faulty):
    x = floats(low=-4, high=4) * (1000 if faulty else 1)
    expected = x.astype(ml_dtypes.float8_e5m2).astype(float)
    return mapping(through("floate4m3_t" if faulty else "floate5m2_t"), x, expected)


@on_reference("permitted-difference", is_fixed=True)
def bfloat16_expected_to_be_truncated(faulty):
    cut = (floats().view("uint32") & 0xFFFF0000).view("float32")
    return mapping(
        through("bfloat16_t"), floats(), cut if faulty else floats().astype(ml_dtypes.bfloat16).astype(float)
    )


@on_reference("wrong-codegen", is_fixed=False)
def denormals_flushed_by_an_execution_mode(faulty):
    mode = "DenormFlushToZero" if faulty else "DenormPreserve"
    shader = rewritten(
        kernel("y[i] = x[i] * x[i] * 1e30;", target="vulkan1.2"), "OpCapability Shader", rf"\g<0>\nOpCapability {mode}"
    )
    shader = rewritten(shader, r"OpExecutionMode (%\d+) LocalSize.*", rf"\g<0>\nOpExecutionMode \1 {mode} 32")
    return mapping(shader, np.full(N, 1e-20, "float32"), np.full(N, 1e-10), atol=0)


@on_current(UNDEFINED, "AccessChain")
def overrun_without_robustness(faulty):
    case = mapping(kernel("y[i] = x[i] + (x[i + 1000] > 1e9 ? 1 : 0);"), floats(), floats())
    return replace(case, enabled=Enabled(frozenset() if faulty else frozenset({"robustBufferAccess"})))
