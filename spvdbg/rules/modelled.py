"""What the checks understand of a shader. Of one that uses anything else, their silence proves nothing.

A name belongs here once the reference executor or a static rule follows what it means, or it means nothing at run time.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.needs import IMAGE_DESCRIPTORS, MATRIX_OPERATIONS, SUBGROUP_OPERATIONS
from spvdbg.spirv.analysis.images import image_users
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.instruction import unquote
from spvdbg.spirv.layout import variables_in
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.synchronisation import Scope, Semantics, storage_of, synchronisations, written_storage

_DOT_PRODUCTS = ("", "InputAll", "Input4x8Bit", "Input4x8BitPacked")

# By the word that a report uses for each kind. A name that was promoted to the core stands without its KHR.
MODELLED: dict[str, frozenset[str]] = {
    "capability": frozenset(
        {
            *("Shader", "Matrix", "Int8", "Int16", "Int64", "Float16", "Float64", "Int64Atomics"),
            *("VulkanMemoryModel", "VulkanMemoryModelDeviceScope", "GroupNonUniformRotate"),
            *("StorageBuffer16BitAccess", "UniformAndStorageBuffer16BitAccess", "StoragePushConstant16"),
            *("StorageBuffer8BitAccess", "UniformAndStorageBuffer8BitAccess", "StoragePushConstant8"),
            *("DenormPreserve", "DenormFlushToZero", "RoundingModeRTE", "RoundingModeRTZ", "SignedZeroInfNanPreserve"),
            *(f"GroupNonUniform{each}" for each in SUBGROUP_OPERATIONS),
            *("VariablePointers", "VariablePointersStorageBuffer", "PhysicalStorageBufferAddresses"),
            *("CooperativeMatrix", "CooperativeMatrixNV", "TensorAddressingNV", "CooperativeMatrixTensorAddressingNV"),
            *(f"CooperativeMatrix{each}{vendor}" for each in MATRIX_OPERATIONS for vendor in ("NV", "EXT")),
            *("BFloat16Type", "BFloat16CooperativeMatrix", "Float8EXT", "Float8CooperativeMatrixEXT"),
            *("ShaderNonUniform", "RuntimeDescriptorArray", "StorageBufferArrayNonUniformIndexing"),
            *("Image1D", "Sampled1D", "ImageBuffer", "SampledBuffer", "ImageCubeArray", "SampledCubeArray"),
            *("ImageQuery", "ImageGatherExtended", "StorageImageExtendedFormats", "Int64ImageEXT"),
            *("StorageImageReadWithoutFormat", "StorageImageWriteWithoutFormat"),
            *(f"{each}ArrayNonUniformIndexing" for each in IMAGE_DESCRIPTORS),
            *(f"DotProduct{each}" for each in _DOT_PRODUCTS),
            *(f"AtomicFloat{width}{each}EXT" for width in (16, 32, 64) for each in ("Add", "MinMax")),
        }
    ),
    "extension": frozenset(
        {
            *("SPV_KHR_storage_buffer_storage_class", "SPV_KHR_16bit_storage", "SPV_KHR_8bit_storage"),
            *("SPV_KHR_float_controls", "SPV_KHR_integer_dot_product", "SPV_KHR_non_semantic_info"),
            *("SPV_EXT_shader_atomic_float_add", "SPV_EXT_shader_atomic_float16_add"),
            *("SPV_EXT_shader_atomic_float_min_max", "SPV_GOOGLE_decorate_string"),
            *("SPV_GOOGLE_hlsl_functionality1", "SPV_GOOGLE_user_type"),
            *("SPV_KHR_vulkan_memory_model", "SPV_KHR_no_integer_wrap_decoration", "SPV_KHR_subgroup_rotate"),
            *("SPV_KHR_variable_pointers", "SPV_KHR_physical_storage_buffer", "SPV_EXT_descriptor_indexing"),
            *("SPV_KHR_cooperative_matrix", "SPV_NV_cooperative_matrix", "SPV_NV_cooperative_matrix2"),
            *("SPV_NV_tensor_addressing", "SPV_KHR_bfloat16", "SPV_EXT_float8", "SPV_EXT_shader_image_int64"),
            *("SPV_KHR_subgroup_uniform_control_flow", "SPV_KHR_maximal_reconvergence"),
        }
    ),
    "instruction set": frozenset({"GLSL.std.450"}),
    "addressing model": frozenset({"Logical", "PhysicalStorageBuffer64"}),
    "memory model": frozenset({"GLSL450", "Simple", "Vulkan"}),
    "execution mode": frozenset(
        {
            *("LocalSize", "LocalSizeId", "SubgroupUniformControlFlow", "MaximallyReconverges"),
            *("DenormPreserve", "DenormFlushToZero", "RoundingModeRTE", "RoundingModeRTZ", "SignedZeroInfNanPreserve"),
        }
    ),
    "decoration": frozenset(
        {
            *("Block", "BufferBlock", "Offset", "ArrayStride", "DescriptorSet", "Binding", "BuiltIn", "SpecId"),
            *("NonWritable", "NonReadable", "Coherent", "Volatile", "Aliased", "AliasedPointer", "NonUniform"),
            *("NoContraction", "RelaxedPrecision", "FPRoundingMode", "NoSignedWrap", "NoUnsignedWrap"),
            *("MatrixStride", "ColMajor", "RowMajor"),
            *("UserSemantic", "UserTypeGOOGLE", "HlslSemanticGOOGLE", "CounterBuffer", "HlslCounterBufferGOOGLE"),
        }
    ),
    "built-in": frozenset(
        {
            *("LocalInvocationId", "LocalInvocationIndex", "GlobalInvocationId"),
            *("WorkgroupId", "WorkgroupSize", "NumWorkgroups"),
            *("SubgroupId", "SubgroupSize", "NumSubgroups", "SubgroupLocalInvocationId"),
            *(f"Subgroup{each}Mask" for each in ("Eq", "Ge", "Gt", "Le", "Lt")),
        }
    ),
    "storage class": frozenset(
        {"StorageBuffer", "Uniform", "PushConstant", "Workgroup", "Private", "Function", "Input", "UniformConstant"}
    ),
    "memory operand": frozenset({"None", "Volatile", "Aligned", "Nontemporal", "NonPrivatePointer"}),
    "loop control": frozenset({"None", "Unroll", "DontUnroll", "PeelCount", "PartialCount"}),
    "function control": frozenset({"None", "Inline", "DontInline"}),
    "barrier scope": frozenset({"Workgroup", "Subgroup"}),
    "group operation scope": frozenset({"Subgroup"}),
    "barrier memory scope": frozenset({"Device", "QueueFamily", "Workgroup", "Subgroup", "Invocation"}),
    "atomic scope": frozenset({"Device", "QueueFamily", "Workgroup", "Subgroup"}),
    # The last three name memory that a shader made of the above can't have.
    "memory semantics": frozenset(
        {
            *(
                "Acquire",
                "Release",
                "AcquireRelease",
                "UniformMemory",
                "WorkgroupMemory",
                "MakeAvailable",
                "MakeVisible",
            ),
            *("ImageMemory", "SubgroupMemory", "CrossWorkgroupMemory", "AtomicCounterMemory"),
        }
    ),
}
_ON_SHARED = {"MakePointerAvailable", "MakePointerVisible"}  # Elsewhere their scope matters.
_COMPUTED = "that is computed"
_SCOPES, _SEMANTICS = ({int(each): each.name for each in names} for names in (Scope, Semantics))


def unmodelled(module: Module) -> list[str]:
    """A phrase for each thing that the shader uses and no check follows: `the decoration Restrict`."""
    return list(_unmodelled(module))


@lru_cache(maxsize=1024)
def _unmodelled(module: Module) -> tuple[str, ...]:
    used = dict.fromkeys([*_declared(module), *_synchronising(module)])
    named = (f"the {kind} {name}" for kind, name in used if {name, name.removesuffix("KHR")}.isdisjoint(MODELLED[kind]))
    return *named, *_incoherent(module), *_unordered_images(module), *_picked_descriptors(module)


def _picked_descriptors(module: Module) -> Iterator[str]:
    """Without the decoration, the index must be the same for all invocations, and nothing checks that."""
    for variable in variables_in(module, "StorageBuffer", "Uniform", "UniformConstant"):
        chains = (module.instructions[at] for at in module.uses[variable] if module.pointee(variable).kind != "struct")
        indices = (each.ids[1] for each in chains if each.opcode in ACCESS_CHAINS and each.ids[1:])
        if any(module.constant(each) is None and module.decoration(each, "NonUniform") is None for each in indices):
            yield f"a computed index into the descriptors {module.label(variable)}, which has to be uniform"


def _incoherent(module: Module) -> Iterator[str]:
    """The checks let a barrier order any buffer. GLSL's memory model promises that only for a coherent one."""
    masks = (it.value or 0 for each in synchronisations(module) for it in each.semantics)
    if "VulkanMemoryModel" in module.capabilities or not any(each & Semantics.UniformMemory for each in masks):
        return
    for variable in variables_in(module, "StorageBuffer", "Uniform"):
        block, opcodes = module.pointee(variable), {module.instructions[at].opcode for at in accesses(module, variable)}
        places = [(variable, None), *((block.id, member) for member in range(len(block.parts)))]
        if {"OpLoad", "OpStore"} <= opcodes and all(
            module.decoration(id_, "Coherent", at) is None for id_, at in places
        ):
            yield f"the buffer {module.label(variable)}, which a barrier orders though it is not Coherent"


def _unordered_images(module: Module) -> Iterator[str]:
    """The checks let a barrier for buffers order images too, and the other way round, in a shader that writes both."""
    masks = {it.value or 0 for each in synchronisations(module) for it in each.semantics}
    if "OpTypeImage" not in module.operations or not (
        ordering := [each for each in masks if each & written_storage(module)]
    ):
        return
    bindings = (each for entry in module.entry_points for each in reflect(module, entry).bindings)
    for each in (each for each in bindings if each.read and each.written):
        name = f"the {'buffer' if each.is_block else 'image'} {module.label(each.variable)}"
        opcodes = {module.instructions[at].opcode for at in image_users(module, each.variable)}
        is_coherent = "VulkanMemoryModel" in module.capabilities or module.decoration(each.variable, "Coherent") == ()
        if not all(mask & storage_of(each) for mask in ordering):
            yield f"{name}, which a barrier for other memory does not order"
        elif {"OpImageRead", "OpImageWrite"} <= opcodes and not is_coherent:
            yield f"{name}, which a barrier orders though it is not Coherent"


def undeclared_aliases(case: Case, launch: Launch) -> list[str]:
    """A compiler may take two bindings to be apart, and reorder one invocation's accesses to them."""
    for (first, view), (second, other) in combinations(launch.bound_views, 2):
        name = view.buffer
        is_declared = all(launch.shader.decoration(each.variable, "Aliased") is not None for each in (first, second))
        is_shared = (first.written or second.written) and case.span(name).overlaps(case.span(other.buffer))
        if view.texels and other.texels and view.texels.is_apart_from(other.texels):
            continue
        if is_shared and first.variable != second.variable and not is_declared:
            return [f"{name} at both binding {first.binding} and binding {second.binding}, with no Aliased decoration"]
    return []


def _declared(module: Module) -> Iterator[tuple[str, str]]:
    for each in module.instructions:
        match each.opcode, each.operands:
            case "OpCapability", (str(name),):
                yield "capability", name
            case "OpExtension", (str(name),):
                yield "extension", unquote(name)
            case "OpExtInstImport", (str(name),) if not name.startswith('"NonSemantic.'):
                yield "instruction set", unquote(name)
            case "OpMemoryModel", (str(addressing), str(memory)):
                yield from (("addressing model", addressing), ("memory model", memory))
            case "OpExecutionMode" | "OpExecutionModeId", (function, str(name), *_):
                if function in module.entry_points.values():
                    yield "execution mode", name
            case ("OpDecorate", (_, "BuiltIn", str(name))) | ("OpMemberDecorate", (_, _, "BuiltIn", str(name))):
                yield "built-in", name
            case "OpDecorate" | "OpDecorateId" | "OpDecorateString", (_, str(name), *_):
                yield "decoration", name
            case "OpMemberDecorate" | "OpMemberDecorateString", (_, _, str(name), *_):
                yield "decoration", name
            case "OpDecorationGroup", _:
                yield "decoration", f"group %{each.result}"
            case "OpVariable", (str(name), *_):
                yield "storage class", name
            case "OpLoad" | "OpStore" | "OpCopyMemory", operands:
                masks = (mask for mask in operands if isinstance(mask, str) and not mask.isdigit())
                names = {name for mask in masks for name in mask.split("|")}
                if names & _ON_SHARED and module.type_of(each.id_at(0)).storage == "Workgroup":
                    names -= _ON_SHARED
                yield from (("memory operand", name) for name in sorted(names))
            case "OpLoopMerge", (_, _, str(mask), *_):
                yield from (("loop control", name) for name in mask.split("|"))
            case "OpFunction", (str(mask), _):
                yield from (("function control", name) for name in mask.split("|"))


def _synchronising(module: Module) -> Iterator[tuple[str, str]]:
    for each in synchronisations(module):
        is_barrier = each.instruction.opcode.endswith("Barrier")
        for kind, scope in (
            ("barrier scope" if is_barrier else "group operation scope", each.execution_scope),
            ("barrier memory scope" if is_barrier else "atomic scope", each.memory_scope),
        ):
            if scope:
                yield kind, _COMPUTED if scope.value is None else _SCOPES.get(scope.value, str(scope.value))
        for semantics in each.semantics:
            if (mask := semantics.value) is None:
                yield "memory semantics", _COMPUTED
                continue
            bits = (1 << shift for shift in range(32) if mask >> shift & 1)
            yield from (("memory semantics", _SEMANTICS.get(bit, hex(bit))) for bit in bits)
