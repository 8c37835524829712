import re

import numpy as np

from tests.planted.fault import N, after_a_copy, fault, floats, integers, kernel, mapping, rewritten
from tests.support import glsl, one_launch, unwritten

INVALID = "invalid-module"
DOUBLE = "y[i] = 2 * x[i];"


@fault(INVALID, "OpTypeRuntimeArray")
def stride_too_short(faulty):
    return mapping(rewritten(kernel(DOUBLE), "ArrayStride 4", "ArrayStride 2", faulty), floats(), 2 * floats())


@fault(INVALID, "OpTypeRuntimeArray")
def stride_missing(faulty):
    return mapping(rewritten(kernel(DOUBLE), r"OpDecorate %\d+ ArrayStride 4", "", faulty), floats(), 2 * floats())


@fault(INVALID, "OpTypeStruct")
def offsets_overlap(faulty):
    shader = kernel("y[i] = a * x[i] + b;", "layout(push_constant) uniform P { float a; float b; };")
    push = np.float32([3, 5]).tobytes()
    return mapping(rewritten(shader, "1 Offset 4", "1 Offset 0", faulty), floats(), 3 * floats() + 5, push=push)


@fault(INVALID, "OpTypeArray")
def uniform_array_packed(faulty):
    shader = kernel("y[i] = w[i % 4] * x[i];", "layout(binding = 2) uniform W { float w[4]; };")
    weights = floats(16)
    buffers = {"x": floats(), "y": unwritten("float32", N), "w": weights}
    expected = {"y": floats() * np.tile(weights[::4], N // 4)}
    return one_launch(rewritten(shader, "ArrayStride 16", "ArrayStride 4", faulty), 2, buffers, expected)


@fault(INVALID, "OpTypeStruct")
def block_missing(faulty):
    return mapping(rewritten(kernel(DOUBLE), r"OpDecorate %\d+ Block", "", faulty), floats(), 2 * floats())


@fault(INVALID, "OpVariable", launch=1)
def binding_missing(faulty):
    shader = rewritten(kernel(DOUBLE), r"OpDecorate %\d+ Binding 1", "", faulty)
    return after_a_copy(mapping(shader, floats(), 2 * floats()))


@fault(INVALID, "OpVariable .* StorageBuffer")
def buffer_not_in_interface(faulty):
    shader = rewritten(kernel(DOUBLE, target="vulkan1.2"), r"(OpEntryPoint.*) %\d+\n", r"\1\n", faulty)
    return mapping(shader, floats(), 2 * floats())


@fault(INVALID, "OpTypeFloat 64")
def float64_not_declared(faulty):
    shader = rewritten(kernel("y[i] = float(double(x[i]) / 3.0lf);"), "OpCapability Float64", "", faulty)
    return mapping(shader, floats(), floats() / 3)


@fault(INVALID, "OpTypeFloat 16")
def float16_not_declared(faulty):
    top = "#extension GL_EXT_shader_explicit_arithmetic_types : enable"
    shader = kernel("y[i] = float(float16_t(x[i]) * 2.0hf);", top)
    return mapping(rewritten(shader, "OpCapability Float16", "", faulty), floats(), 2 * floats(), rtol=2e-3)


def _halves(factor, capability, faulty):
    top = "#extension GL_EXT_shader_explicit_arithmetic_types : enable"
    shader, x = kernel(f"y[i] = x[i] * {factor};", top, "float16_t"), floats().astype(np.float16)
    return mapping(rewritten(shader, f"OpCapability {capability}", "", faulty), x, 2 * x)


@fault(INVALID, "OpTypeFloat 16")
def halves_stored_but_not_declared_for_arithmetic(faulty):
    return _halves("2.0hf", "Float16", faulty)


@fault(INVALID, "OpTypeFloat 16")
def halves_not_declared_for_storage(faulty):
    return _halves("2.0", "StorageBuffer16BitAccess", faulty)


@fault(INVALID, "OpTypePointer StorageBuffer")
def storage_class_without_its_extension(faulty):
    shader = rewritten(kernel(DOUBLE), "Version: 1.3", "Version: 1.0", faulty)
    return mapping(shader, floats(), 2 * floats())


@fault(INVALID, "OpBitCount|FindUMsb", is_fixed=False)
def bit_count_of_64_bits(faulty):
    top = "#extension GL_EXT_shader_explicit_arithmetic_types : enable"
    shader = kernel("int64_t wide = x[i]; y[i] = bitCount(int(wide));", top, "int", "int")
    shader = rewritten(
        shader, r"OpSConvert (%\d+) (%\d+)\n(%\d+ = OpBitCount %\d+) %\d+", r"OpSConvert \1 \2\n\3 \2", faulty
    )
    return mapping(shader, integers(N, 0), [bin(each).count("1") for each in integers(N, 0)])


@fault(INVALID, "OpFMul")
def value_used_before_it_is_defined(faulty):
    shader = kernel("y[i] = x[i] * x[i] + 1;")
    shader = rewritten(shader, r"(.* OpFMul .*\n)(.* OpFAdd .*\n)", r"\2\1", faulty)
    return mapping(shader, floats(), floats() ** 2 + 1)


@fault(INVALID, "OpGroupNonUniformIAdd")
def subgroup_arithmetic_not_declared(faulty):
    top = "#extension GL_KHR_shader_subgroup_arithmetic : enable"
    shader = kernel("int sum = subgroupAdd(x[i]); if (subgroupElect()) atomicAdd(y[0], sum);", top, "int", "int")
    shader = rewritten(shader, "OpCapability GroupNonUniformArithmetic", "", faulty)
    return mapping(shader, integers(), [integers().sum()], start=0)


@fault(INVALID, "OpExtInst .* Exp")
def exp_of_a_double(faulty):
    shader = kernel("y[i] = float(" + ("sqrt(double(x[i]))" if faulty else "exp(x[i])") + ");")
    return mapping(rewritten(shader, "Sqrt", "Exp", faulty), floats(), np.exp(floats()))


@fault(INVALID, "OpIMul")
def value_from_a_branch(faulty):
    shader = kernel("if (x[i] > 0) y[2 * i] = 1; else y[2 * i] = 0; y[2 * i + 1] = x[i];", optimise=True)
    products = re.findall(r"(%\d+) = OpIMul", shader.text)
    shader = rewritten(shader, rf"(OpIAdd %\d+) {products[-1]}\b", rf"\1 {products[0]}", faulty)
    return mapping(shader, floats(), np.stack([floats() > 0, floats()], 1).ravel())


@fault(INVALID, "OpPhi", is_fixed=False)
def phi_with_the_wrong_parent(faulty):
    shader = kernel("float s = 0; for (int k = 0; k <= t; k++) s += x[k]; y[i] = s;", optimise=True)
    shader = rewritten(shader, r"(OpPhi %\d+) (%\d+) (%\d+) (%\d+) (%\d+)", r"\1 \2 \3 \4 \3", faulty)
    return mapping(shader, floats(32), np.cumsum(floats(32)))


@fault(INVALID, "OpTypeArray")
def stride_on_a_shared_array(faulty):
    shader = kernel("s[t] = x[i]; barrier(); y[i] = s[31 - t];", "shared float s[32];")
    array = re.search(r"(%\d+) = OpTypeArray", shader.text)[1]
    shader = rewritten(shader, "OpDecorate", f"OpDecorate {array} ArrayStride 4\nOpDecorate", faulty)
    return mapping(shader, floats(32), floats(32)[::-1])


@fault(INVALID, "OpTypeStruct")
def block_on_a_local_in_a_new_version(faulty):
    shader = glsl(
        """layout(local_size_x = 32) in;
        layout(binding = 0) buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        struct S { float v[2]; };
        void main() { uint i = gl_GlobalInvocationID.x; S s; s.v[i & 1] = x[i]; y[i] = s.v[i & 1]; }""",
        target="vulkan1.2",
    )
    struct = re.search(r'OpName (%\d+) "S"', shader.text)[1]
    return mapping(
        rewritten(shader, "OpDecorate", f"OpDecorate {struct} Block\nOpDecorate", faulty), floats(), floats()
    )
