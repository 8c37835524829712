import pytest

from spvdbg import load_module
from spvdbg.rules.modelled import unmodelled
from tests.planted.fault import kernel, rewritten
from tests.support import SHADERS, glsl


def test_a_sample_kernel_is_modelled_whole():
    for file in (SHADERS / "softmax-dynamic").glob("*.spv"):
        assert unmodelled(load_module(file)) == []


def test_barriers_atomics_and_subgroup_operations_from_glsl_are_modelled():
    shader = glsl("""#extension GL_KHR_shader_subgroup_arithmetic : require
        layout(local_size_x = 8) in; layout(binding = 0) buffer Y { uint y[]; }; shared uint s;
        void main() { s = 0; barrier(); atomicAdd(s, 1); memoryBarrier(); atomicAdd(y[0], subgroupAdd(s)); }""")
    assert unmodelled(shader) == []


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("OpCapability Shader", "OpCapability Shader\nOpCapability MinLod", "the capability MinLod"),
        ("OpCapability Shader", 'OpCapability Shader\nOpExtension "SPV_X_new"', "the extension SPV_X_new"),
        ("DescriptorSet 0", "Invariant", "the decoration Invariant"),
        ("BuiltIn WorkgroupId", "BuiltIn DeviceIndex", "the built-in DeviceIndex"),
        ("LocalSize ", "LocalSizeHint ", "the execution mode LocalSizeHint"),
        (" 264", " 272", "the memory semantics SequentiallyConsistent"),
    ],
)
def test_anything_outside_the_table_is_named(old, new, phrase):
    assert unmodelled(rewritten(kernel("barrier(); y[i] = x[g];"), old, new)) == [phrase]
