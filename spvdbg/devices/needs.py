"""What a shader needs of a device, after the Vulkan specification's tables of SPIR-V capabilities and extensions."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from spvdbg.case.model import Enabled
from spvdbg.case.steps import Launch
from spvdbg.devices.outcome import MatrixProduct
from spvdbg.spirv.editor import width_capability
from spvdbg.spirv.instruction import Instruction, unquote
from spvdbg.spirv.module import Module

SUBGROUP_OPERATIONS = ("", "Vote", "Arithmetic", "Ballot", "Shuffle", "ShuffleRelative", "Clustered", "Quad")
"""In the order of VkSubgroupFeatureFlagBits. A device offers each under its capability's name."""
FLOAT_CONTROLS = (
    "DenormPreserve",
    "DenormFlushToZero",
    "SignedZeroInfNanPreserve",
    "RoundingModeRTE",
    "RoundingModeRTZ",
)
MATRIX_OPERATIONS = ("Reductions", "Conversions", "PerElementOperations")
IMAGE_DESCRIPTORS = ("SampledImage", "StorageImage", "UniformTexelBuffer", "StorageTexelBuffer")
OFF_UNLESS_ASKED_FOR = frozenset(
    {
        *("robustBufferAccess", "robustBufferAccess2", "robustImageAccess2", "nullDescriptor", "maintenance8"),
        *("scalarBlockLayout", "uniformBufferStandardLayout", "workgroupMemoryExplicitLayoutScalarBlockLayout"),
        *("cooperativeMatrixRobustBufferAccess", "bufferDeviceAddressCaptureReplay", "bufferDeviceAddressMultiDevice"),
        *("pipelineRobustness", "robustImageAccess"),
    }
)
"""As in TVM. Most would excuse a fault that the user's own program suffers from."""
_UPDATES = ("Add", "MinMax")
_STORAGE_ONLY = {"Int8": "8Bit", "Int16": "16Bit", "Float16": "16Bit"}


def _atomics(operation: str) -> tuple[str, str]:
    return f"shaderBuffer{operation}", f"shaderShared{operation}"


def _lowered(*capabilities: str) -> dict[str, tuple[str, ...]]:
    """Those whose feature has their own name."""
    return {each: (each[0].lower() + re.sub("(KHR|NV|EXT)$", "", each[1:]),) for each in capabilities}


# Any one of a row's features, properties or extensions gives the capability.
_CAPABILITIES: dict[str, tuple[str, ...]] = {
    **{each: (f"shader{each}",) for each in ("Int8", "Int16", "Int64", "Float16", "Float64")},
    **_lowered(
        *(f"{each}{bits}BitAccess" for each in ("StorageBuffer", "UniformAndStorageBuffer") for bits in (8, 16))
    ),
    **_lowered("StoragePushConstant8", "StoragePushConstant16", "VariablePointers", "VariablePointersStorageBuffer"),
    **_lowered("VulkanMemoryModel", "VulkanMemoryModelDeviceScope", "RuntimeDescriptorArray"),
    **_lowered(*(f"WorkgroupMemoryExplicitLayout{each}KHR" for each in ("", "8BitAccess", "16BitAccess"))),
    **_lowered(*(f"CooperativeMatrix{each}{by}" for each in MATRIX_OPERATIONS for by in ("NV", "EXT"))),
    **_lowered("CooperativeMatrixTensorAddressingNV", "CooperativeMatrixBlockLoadsNV", "CooperativeMatrixKHR"),
    **{f"GroupNonUniform{each}": (f"GroupNonUniform{each}",) for each in SUBGROUP_OPERATIONS},
    **{each: tuple(f"shader{each}Float{width}" for width in (16, 32, 64)) for each in FLOAT_CONTROLS},
    **{
        f"AtomicFloat{width}{each}EXT": _atomics(f"Float{width}Atomic{each}") for width in (16, 64) for each in _UPDATES
    },
    **{
        f"AtomicFloat32{each}EXT": (*_atomics(f"Float32Atomic{each}"), f"shaderImageFloat32Atomic{each}")
        for each in _UPDATES
    },
    **{
        f"DotProduct{each}{suffix}": ("shaderIntegerDotProduct",)
        for each in ("", "InputAll", "Input4x8Bit", "Input4x8BitPacked")
        for suffix in ("", "KHR")
    },
    **{
        f"{kind}BufferArray{how}Indexing": (f"shader{kind}BufferArray{how}Indexing",)
        for kind in ("Storage", "Uniform")
        for how in ("Dynamic", "NonUniform")
    },
    **{f"BFloat16{each}KHR": (f"shaderBFloat16{each}",) for each in ("Type", "DotProduct", "CooperativeMatrix")},
    **{f"Float8{each}EXT": (f"shaderFloat8{each}",) for each in ("", "CooperativeMatrix")},
    **{
        f"{kind}Array{how}Indexing": (f"shader{kind}Array{how}Indexing",)
        for kind in IMAGE_DESCRIPTORS
        for how in ("Dynamic", "NonUniform")
    },
    # Vulkan 1.3 has these two for all, and leaves it to each format.
    **{
        f"StorageImage{each}WithoutFormat": (f"shaderStorageImage{each}WithoutFormat", "VK_KHR_format_feature_flags2")
        for each in ("Read", "Write")
    },
    **dict.fromkeys(("ImageCubeArray", "SampledCubeArray"), ("imageCubeArray",)),
    "ImageGatherExtended": ("shaderImageGatherExtended",),
    "Int64ImageEXT": ("shaderImageInt64Atomics",),
    "Int64Atomics": (*_atomics("Int64Atomics"), "shaderImageInt64Atomics"),
    "CooperativeMatrixNV": ("VK_NV_cooperative_matrix",),
    "PhysicalStorageBufferAddresses": ("bufferDeviceAddress",),
    "GroupNonUniformRotateKHR": ("shaderSubgroupRotate",),
    "GroupNonUniformPartitionedNV": ("VK_NV_shader_subgroup_partitioned",),
    "SubgroupBallotKHR": ("VK_EXT_shader_subgroup_ballot",),
    "SubgroupVoteKHR": ("VK_EXT_shader_subgroup_vote",),
    "ShaderClockKHR": ("VK_KHR_shader_clock",),
    "ShaderNonUniform": ("VK_EXT_descriptor_indexing",),
    "ExpectAssumeKHR": ("shaderExpectAssume",),
    "FloatControls2": ("shaderFloatControls2",),
    "QuadControlKHR": ("shaderQuadControl",),
    "ReplicatedCompositesEXT": ("shaderReplicatedComposites",),
}
_SAME_NAME = (
    *("KHR_8bit_storage", "KHR_16bit_storage", "KHR_storage_buffer_storage_class", "KHR_variable_pointers"),
    *("KHR_vulkan_memory_model", "KHR_workgroup_memory_explicit_layout", "KHR_shader_clock", "KHR_device_group"),
    *("KHR_cooperative_matrix", "NV_cooperative_matrix", "NV_cooperative_matrix2", "NV_shader_subgroup_partitioned"),
    *("EXT_descriptor_indexing", "GOOGLE_decorate_string", "GOOGLE_hlsl_functionality1", "GOOGLE_user_type"),
    *("AMD_shader_ballot", "AMD_shader_trinary_minmax", "AMD_gcn_shader", "AMD_gpu_shader_half_float"),
    *("AMD_gpu_shader_int16", "NV_shader_sm_builtins", "INTEL_shader_integer_functions2"),
)
_WITH_SHADER = (
    *("float_controls", "float_controls2", "non_semantic_info", "integer_dot_product", "subgroup_rotate", "bfloat16"),
    *("subgroup_uniform_control_flow", "maximal_reconvergence", "expect_assume", "quad_control", "fma"),
    *("terminate_invocation", "relaxed_extended_instruction", "untyped_pointers"),
)
EXTENSIONS: dict[str, str] = {
    **{f"SPV_{each}": f"VK_{each}" for each in _SAME_NAME},
    **{f"SPV_KHR_{each}": f"VK_KHR_shader_{each}" for each in _WITH_SHADER},
    "SPV_KHR_physical_storage_buffer": "VK_KHR_buffer_device_address",
    "SPV_EXT_shader_image_int64": "VK_EXT_shader_image_atomic_int64",
    "SPV_EXT_float8": "VK_EXT_shader_float8",
    "SPV_KHR_shader_ballot": "VK_EXT_shader_subgroup_ballot",
    "SPV_KHR_subgroup_vote": "VK_EXT_shader_subgroup_vote",
    "SPV_EXT_shader_atomic_float_add": "VK_EXT_shader_atomic_float",
    "SPV_EXT_shader_atomic_float16_add": "VK_EXT_shader_atomic_float2",
    "SPV_EXT_shader_atomic_float_min_max": "VK_EXT_shader_atomic_float2",
    "SPV_EXT_replicated_composites": "VK_EXT_shader_replicated_composites",
}
_EXECUTION_MODES = {
    "SubgroupUniformControlFlowKHR": "shaderSubgroupUniformControlFlow",
    "MaximallyReconvergesKHR": "shaderMaximalReconvergence",
    "LocalSizeId": "maintenance4",
}
IN_CORE_SINCE = {
    **dict.fromkeys(("VK_KHR_16bit_storage", "VK_KHR_storage_buffer_storage_class"), (1, 1)),
    **dict.fromkeys(("VK_KHR_variable_pointers", "VK_KHR_device_group"), (1, 1)),
    **dict.fromkeys(("VK_KHR_8bit_storage", "VK_KHR_shader_float16_int8", "VK_KHR_shader_atomic_int64"), (1, 2)),
    **dict.fromkeys(("VK_KHR_vulkan_memory_model", "VK_KHR_shader_float_controls", "VK_KHR_spirv_1_4"), (1, 2)),
    **dict.fromkeys(
        ("VK_KHR_buffer_device_address", "VK_EXT_descriptor_indexing", "VK_EXT_scalar_block_layout"), (1, 2)
    ),
    **dict.fromkeys(("VK_KHR_shader_subgroup_extended_types", "VK_KHR_uniform_buffer_standard_layout"), (1, 2)),
    **dict.fromkeys(("VK_KHR_shader_integer_dot_product", "VK_KHR_shader_non_semantic_info"), (1, 3)),
    **dict.fromkeys(("VK_KHR_zero_initialize_workgroup_memory", "VK_KHR_maintenance4"), (1, 3)),
    "VK_EXT_image_robustness": (1, 3),
    **dict.fromkeys(("VK_EXT_subgroup_size_control", "VK_KHR_shader_terminate_invocation"), (1, 3)),
    "VK_KHR_format_feature_flags2": (1, 3),
}
_NEEDS_NO_ENABLING = frozenset(
    {
        *IN_CORE_SINCE,
        *("VK_KHR_shader_subgroup_rotate", "VK_KHR_shader_expect_assume", "VK_KHR_shader_float_controls2"),  # 1.4
        *(f"GroupNonUniform{each}" for each in SUBGROUP_OPERATIONS),
        *(name for each in FLOAT_CONTROLS for name in _CAPABILITIES[each]),
    }
)
KNOWN_FEATURES = frozenset(
    {*OFF_UNLESS_ASKED_FOR, *_EXECUTION_MODES.values(), "subgroupSizeControl", "computeFullSubgroups"}
    | {"shaderImageFloat32Atomics", "cooperativeMatrixFlexibleDimensions", "cooperativeMatrixWorkgroupScope"}
    | {name for row in _CAPABILITIES.values() for name in row if name[0].islower()}
)


class Need(NamedTuple):
    what: str
    """A capability, an extension, or a use in a few words."""
    any_of: tuple[str, ...]
    position: int | None = None
    is_declared: bool = False
    """By OpCapability or OpExtension. A driver that lacks it must not even see the shader."""

    def is_enabled(self, enabled: Enabled | None) -> bool:
        """A case doesn't say its Vulkan version, so an extension that some version includes counts as there."""
        names = set(self.any_of)
        return enabled is None or bool(
            names & enabled.features or names & enabled.extensions or names & _NEEDS_NO_ENABLING
        )


def needed_capabilities(module: Module) -> set[str]:
    """Those that the module declares, and those that its types need whether it declares them or not."""
    implied = {
        capability for _, each in module.find("OpTypeInt", "OpTypeFloat") if (capability := width_capability(each))
    }
    declared = " ".join(module.capabilities)
    return {*module.capabilities, *(each for each in implied if _STORAGE_ONLY.get(each, "\0") not in declared)}


def matrix_products(module: Module) -> list[MatrixProduct]:
    found = []
    for _, each in module.find("OpCooperativeMatrixMulAddKHR", "OpCooperativeMatrixMulAddNV"):
        types = [module.type_of(id_) for id_ in (*each.ids, each.result or 0)]
        if (a := types[0].tile) and (result := types[-1].tile):
            dtypes = tuple(type_.component.dtype.removeprefix("u") for type_ in types)
            vendor = each.opcode.partition("MulAdd")[2]
            found.append(MatrixProduct(vendor, result.scope, dtypes, (result.rows, result.columns, a.columns)))
    return list(dict.fromkeys(found))


def needs(launch: Launch) -> Iterator[Need]:
    yield from shader_needs(launch.shader)
    if launch.subgroup_size:
        yield Need("a required subgroup size", ("subgroupSizeControl",), is_declared=True)
    if launch.full_subgroups:
        yield Need("full subgroups", ("computeFullSubgroups",), is_declared=True)


@lru_cache(maxsize=1024)
def shader_needs(module: Module) -> tuple[Need, ...]:
    declared = {each.literal_at(0): position for position, each in module.find("OpCapability")}
    found = {
        name: Need(name, _CAPABILITIES[name], declared.get(name), is_declared=True)
        for name in sorted(needed_capabilities(module) & _CAPABILITIES.keys())
    }
    for position, each in enumerate(module.instructions):
        if each.opcode == "OpExtension" and (name := unquote(each.literal_at(0))) in EXTENSIONS:
            found[name] = Need(name, (EXTENSIONS[name],), position, is_declared=True)
        elif use := _use(module, each):
            found.setdefault(use[0], Need(use[0], (use[1],), position))
    return tuple(found.values())


def _use(module: Module, each: Instruction) -> tuple[str, str] | None:
    """What VUID-RuntimeSpirv asks of an instruction beyond its capability: the use in words, and the feature."""
    if each.opcode.startswith("OpExecutionMode"):
        if (mode := each.literal_at(1)) in FLOAT_CONTROLS:
            return f"{mode} for {each.operands[2]} bits", f"shader{mode}Float{each.operands[2]}"
        return (mode, _EXECUTION_MODES[mode]) if mode in _EXECUTION_MODES else None
    if each.opcode == "OpVariable" and each.operands[0] == "Workgroup" and each.ids:
        return "shared memory that starts as zero", "shaderZeroInitializeWorkgroupMemory"
    if each.opcode.startswith("OpGroupNonUniform") and each.type_id:
        type_ = module.type(each.type_id).scalar
        if type_.width in (8, 16) or (type_.kind, type_.width) == ("int", 64):
            return f"subgroup operations on {type_.dtype}", "shaderSubgroupExtendedTypes"
    if each.opcode.startswith("OpAtomic") and (pointer := module.type_of(each.id_at(0))).kind == "pointer":
        type_, where = pointer.element, {"Workgroup": "Shared", "Image": "Image"}.get(pointer.storage, "Buffer")
        kind = {"OpAtomicFAddEXT": "Add", "OpAtomicFMinEXT": "MinMax", "OpAtomicFMaxEXT": "MinMax"}.get(
            each.opcode, "s"
        )
        if type_.kind == "float" or type_.width == 64:
            feature = f"shader{where}{type_.kind.title()}{type_.width}Atomic{kind}"
            return f"{each.opcode} on {type_.dtype} in {pointer.storage} memory", feature
    return None
