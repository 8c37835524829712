"""Capabilities and extensions that a module declares and never uses.

Compilers declare them for every `#extension` or target feature in sight. One without a row here counts as used.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache

from spvdbg.spirv.editor import width_capability
from spvdbg.spirv.instruction import Instruction, unquote
from spvdbg.spirv.layout import types_within
from spvdbg.spirv.module import Module
from spvdbg.toolchain.spirv_tools import validate

_IsUsed = Callable[[Module], bool]
_DECLARING = ("OpCapability", "OpExtension")
_MOST_LENIENT = ("--scalar-block-layout", "--workgroup-scalar-block-layout", "--allow-localsizeid")


def _is_valid(module: Module) -> bool:
    """On a device with every feature that relaxes a rule."""
    return validate(module.binary, module.version, *_MOST_LENIENT) is None


def _mentions(pattern: str) -> _IsUsed:
    """For what shows as an opcode, or as an operand such as a built-in or an execution mode."""
    return lambda module: any(re.fullmatch(pattern, word) for word in _words(module))


@lru_cache(maxsize=16)
def _words(module: Module) -> frozenset[str]:
    others = [each for each in module.instructions if each.opcode not in _DECLARING]
    return frozenset(word for each in others for word in (each.opcode, *each.operands) if isinstance(word, str))


def _computes_in(capability: str) -> _IsUsed:
    def is_used(module: Module) -> bool:
        if not any(width_capability(each) == capability for _, each in module.find("OpTypeInt", "OpTypeFloat")):
            return False
        # A narrow type that is only loaded, converted and stored needs no more than its storage capability.
        return capability.endswith("64") or not _is_valid(without_declarations(module, [capability]))

    return is_used


def _stores(bits: int) -> _IsUsed:
    def is_used(module: Module) -> bool:
        pointers = [module.type(each.result or 0) for _, each in module.find("OpTypePointer")]
        if any(each.kind == "address" for each in pointers) or "UntypedPointersKHR" in module.capabilities:
            return True
        held = (types_within(each) for each in pointers if each.storage not in ("Function", "Private", "Workgroup"))
        return any(type_.width == bits for types in held for type_ in types.values())

    return is_used


def _has_wide_atomics(module: Module) -> bool:
    atomics = (each for each in module.instructions if each.opcode.startswith("OpAtomic"))
    pointers = (module.type_of(each.id_at(0)) for each in atomics)
    return any(each.kind != "pointer" or each.element.width == 64 for each in pointers)


_SUBGROUP_OPERATIONS = {
    "Vote": "OpGroupNonUniform(All|Any|AllEqual)",
    "Arithmetic": r"OpGroupNonUniform([IF](Add|Mul)|[SUF](Min|Max)|(Bitwise|Logical)\w+)",
    "Ballot": r"OpGroupNonUniform(Broadcast\w*|\w*Ballot\w*)|Subgroup..Mask\w*",
    "Shuffle": "OpGroupNonUniformShuffle(Xor)?",
    "ShuffleRelative": "OpGroupNonUniformShuffle(Up|Down)",
    "Clustered": "ClusteredReduce",
    "Quad": r"OpGroupNonUniformQuad\w+",
    "RotateKHR": "OpGroupNonUniformRotateKHR",
}
_FLOAT_CONTROLS = "DenormPreserve|DenormFlushToZero|SignedZeroInfNanPreserve|RoundingModeRTE|RoundingModeRTZ"
_CAPABILITY_USES: dict[str, _IsUsed] = {
    **{each: _computes_in(each) for each in ("Int8", "Int16", "Int64", "Float16", "Float64")},
    **{
        name.format(bits): _stores(bits)
        for name in ("StorageBuffer{}BitAccess", "UniformAndStorageBuffer{}BitAccess", "StoragePushConstant{}")
        for bits in (8, 16)
    },
    **{f"GroupNonUniform{name}": _mentions(pattern) for name, pattern in _SUBGROUP_OPERATIONS.items()},
    **{each: _mentions(each) for each in _FLOAT_CONTROLS.split("|")},
    **{
        f"DotProduct{inputs}{suffix}": _mentions(r"Op(S|U|SU)Dot\w*")
        for inputs in ("", "InputAll", "Input4x8Bit", "Input4x8BitPacked")
        for suffix in ("", "KHR")
    },
    **{f"AtomicFloat{bits}AddEXT": _mentions("OpAtomicFAddEXT") for bits in (16, 32, 64)},
    **{f"AtomicFloat{bits}MinMaxEXT": _mentions("OpAtomicF(Min|Max)EXT") for bits in (16, 32, 64)},
    **{
        f"{name}{vendor}": _mentions(r"OpTypeCooperativeMatrix\w+|OpTypeTensor\w+")
        for name in (
            *("CooperativeMatrix", "CooperativeMatrixReductions", "CooperativeMatrixConversions"),
            *("CooperativeMatrixPerElementOperations", "CooperativeMatrixTensorAddressing"),
            *("CooperativeMatrixBlockLoads", "BFloat16CooperativeMatrix", "Float8CooperativeMatrix"),
        )
        for vendor in ("KHR", "NV", "EXT")
    },
    **dict.fromkeys(("BFloat16TypeKHR", "BFloat16DotProductKHR"), _mentions("BFloat16KHR")),
    "Float8EXT": _mentions(r"Float8E\w+"),
    "Int64Atomics": _has_wide_atomics,
    "PhysicalStorageBufferAddresses": _mentions(r"PhysicalStorageBuffer\w*"),
    "VulkanMemoryModel": _mentions("Vulkan(KHR)?"),
    "SubgroupBallotKHR": _mentions(r"OpSubgroup\w+KHR|Subgroup\w+"),
    "SubgroupVoteKHR": _mentions(r"OpSubgroup\w+KHR"),
    "ShaderClockKHR": _mentions("OpReadClockKHR"),
    "ExpectAssumeKHR": _mentions("OpExpectKHR|OpAssumeTrueKHR"),
    "FloatControls2": _mentions("FPFastMath(Default|Mode)"),
    "ReplicatedCompositesEXT": _mentions(r"Op\w+ReplicateEXT"),
}
# All that each of these adds is behind capabilities with such names.
_EXTENSION_CAPABILITIES = {
    "SPV_KHR_8bit_storage": r"\w*StorageBuffer8BitAccess|StoragePushConstant8",
    "SPV_KHR_16bit_storage": r"\w*StorageBuffer16BitAccess|Storage\w+16",
    "SPV_KHR_integer_dot_product": r"DotProduct\w*",
    "SPV_KHR_float_controls": _FLOAT_CONTROLS,
    "SPV_KHR_float_controls2": "FloatControls2",
    "SPV_KHR_subgroup_rotate": "GroupNonUniformRotateKHR",
    "SPV_KHR_subgroup_vote": "SubgroupVoteKHR",
    "SPV_KHR_shader_ballot": "SubgroupBallotKHR",
    "SPV_KHR_shader_clock": "ShaderClockKHR",
    "SPV_KHR_expect_assume": "ExpectAssumeKHR",
    "SPV_KHR_bfloat16": r"BFloat16\w+",
    "SPV_KHR_physical_storage_buffer": r"PhysicalStorageBufferAddresses\w*",
    "SPV_KHR_vulkan_memory_model": r"VulkanMemoryModel\w*",
    "SPV_KHR_variable_pointers": r"VariablePointers\w*",
    "SPV_EXT_float8": r"Float8\w+",
    "SPV_EXT_replicated_composites": "ReplicatedCompositesEXT",
    "SPV_EXT_shader_atomic_float_add": r"AtomicFloat\d+AddEXT",
    "SPV_EXT_shader_atomic_float16_add": "AtomicFloat16AddEXT",
    "SPV_EXT_shader_atomic_float_min_max": r"AtomicFloat\d+MinMaxEXT",
    **dict.fromkeys(
        ("SPV_KHR_cooperative_matrix", "SPV_NV_cooperative_matrix", "SPV_NV_cooperative_matrix2"),
        r"\w*CooperativeMatrix\w+",
    ),
}


def _declared(each: Instruction) -> str | None:
    if each.opcode == "OpExtension":
        return unquote(each.literal_at(0))
    return each.literal_at(0) if each.opcode == "OpCapability" else None


def without_declarations(module: Module, names: Collection[str]) -> Module:
    """The module with none of these capabilities and extensions. Its ids are the same, and its positions are not."""
    return module.edited((at, each) for at, each in enumerate(module.instructions) if _declared(each) not in names)


@lru_cache(maxsize=1024)
def unused_declarations(module: Module) -> frozenset[str]:
    """The names of capabilities and extensions, without all of which the module is valid and means the same.

    There are none in a module that spirv-val rejects, since then nothing confirms the tables here.
    """
    if not _is_valid(module):
        return frozenset()
    unused = {name for name in module.capabilities & _CAPABILITY_USES.keys() if not _CAPABILITY_USES[name](module)}
    extensions = {_declared(each) for _, each in module.find("OpExtension")}
    for name, pattern in _EXTENSION_CAPABILITIES.items():
        if name in extensions and not any(re.fullmatch(pattern, each) for each in module.capabilities - unused):
            unused.add(name)
    if not unused or _is_valid(without_declarations(module, unused)):
        return frozenset(unused)
    # Some declare another by implication, which is in use. Extensions go last, as their capabilities need them.
    confirmed: set[str] = set()
    for name in sorted(unused, key=lambda each: (each in extensions, each)):
        if _is_valid(without_declarations(module, confirmed | {name})):
            confirmed.add(name)
    return frozenset(confirmed)
