"""What a physical device offers, and the part of it that a case has its device created with."""

from itertools import pairwise
from typing import Any, NamedTuple

import vulkan as vk

from spvdbg.case.model import Enabled
from spvdbg.devices.needs import EXTENSIONS, FLOAT_CONTROLS, IN_CORE_SINCE, OFF_UNLESS_ASKED_FOR, SUBGROUP_OPERATIONS
from spvdbg.devices.outcome import DeviceInfo, DeviceLimits
from spvdbg.devices.vulkan.calls import ffi
from spvdbg.devices.vulkan.matrices import matrix_products


class _FeatureStruct(NamedTuple):
    """Each is a type and a link, and then a VkBool32 for each name."""

    extension: str
    type: int
    names: tuple[str, ...]


def _bound(extension: str, name: str) -> _FeatureStruct:
    struct = getattr(vk, f"VkPhysicalDevice{name}")()
    return _FeatureStruct(extension, struct.sType, tuple(field for field, _ in ffi.typeof(struct).fields[2:]))


_COOPERATIVE_MATRIX_2 = ("WorkgroupScope", "FlexibleDimensions", "Reductions", "Conversions", "PerElementOperations")
_FEATURE_STRUCTS = (
    _bound("VK_KHR_16bit_storage", "16BitStorageFeatures"),
    _bound("VK_KHR_8bit_storage", "8BitStorageFeatures"),
    _bound("VK_KHR_shader_float16_int8", "ShaderFloat16Int8Features"),
    _bound("VK_KHR_variable_pointers", "VariablePointersFeatures"),
    _bound("VK_KHR_shader_atomic_int64", "ShaderAtomicInt64Features"),
    _bound("VK_EXT_shader_atomic_float", "ShaderAtomicFloatFeaturesEXT"),
    _bound("VK_EXT_shader_atomic_float2", "ShaderAtomicFloat2FeaturesEXT"),
    _bound("VK_KHR_shader_integer_dot_product", "ShaderIntegerDotProductFeatures"),
    _bound("VK_KHR_vulkan_memory_model", "VulkanMemoryModelFeatures"),
    _bound("VK_KHR_workgroup_memory_explicit_layout", "WorkgroupMemoryExplicitLayoutFeaturesKHR"),
    _bound("VK_NV_cooperative_matrix", "CooperativeMatrixFeaturesNV"),
    _bound("VK_KHR_cooperative_matrix", "CooperativeMatrixFeaturesKHR"),
    _bound("VK_KHR_shader_subgroup_extended_types", "ShaderSubgroupExtendedTypesFeatures"),
    _bound("VK_KHR_shader_subgroup_uniform_control_flow", "ShaderSubgroupUniformControlFlowFeaturesKHR"),
    _bound("VK_EXT_subgroup_size_control", "SubgroupSizeControlFeatures"),
    _bound("VK_KHR_zero_initialize_workgroup_memory", "ZeroInitializeWorkgroupMemoryFeatures"),
    _bound("VK_KHR_maintenance4", "Maintenance4Features"),
    _bound("VK_KHR_buffer_device_address", "BufferDeviceAddressFeatures"),
    _bound("VK_EXT_descriptor_indexing", "DescriptorIndexingFeatures"),
    _bound("VK_EXT_scalar_block_layout", "ScalarBlockLayoutFeatures"),
    _bound("VK_KHR_uniform_buffer_standard_layout", "UniformBufferStandardLayoutFeatures"),
    _bound("VK_EXT_robustness2", "Robustness2FeaturesEXT"),
    _bound("VK_EXT_pipeline_robustness", "PipelineRobustnessFeaturesEXT"),
    _bound("VK_EXT_image_robustness", "ImageRobustnessFeatures"),
    _bound("VK_EXT_shader_image_atomic_int64", "ShaderImageAtomicInt64FeaturesEXT"),
    _bound("VK_EXT_image_2d_view_of_3d", "Image2DViewOf3DFeaturesEXT"),
    _bound("VK_KHR_shader_clock", "ShaderClockFeaturesKHR"),
    # Newer than the binding.
    _FeatureStruct("VK_KHR_maintenance8", 1000574000, ("maintenance8",)),
    _FeatureStruct("VK_KHR_shader_maximal_reconvergence", 1000434000, ("shaderMaximalReconvergence",)),
    _FeatureStruct(
        "VK_KHR_shader_subgroup_rotate", 1000416000, ("shaderSubgroupRotate", "shaderSubgroupRotateClustered")
    ),
    _FeatureStruct("VK_KHR_shader_expect_assume", 1000544000, ("shaderExpectAssume",)),
    _FeatureStruct("VK_KHR_shader_float_controls2", 1000528000, ("shaderFloatControls2",)),
    _FeatureStruct("VK_KHR_shader_quad_control", 1000235000, ("shaderQuadControl",)),
    _FeatureStruct("VK_EXT_shader_replicated_composites", 1000564000, ("shaderReplicatedComposites",)),
    _FeatureStruct(
        "VK_KHR_shader_bfloat16",
        1000141000,
        tuple(f"shaderBFloat16{each}" for each in ("Type", "DotProduct", "CooperativeMatrix")),
    ),
    _FeatureStruct("VK_EXT_shader_float8", 1000567000, ("shaderFloat8", "shaderFloat8CooperativeMatrix")),
    _FeatureStruct(
        "VK_NV_cooperative_matrix2",
        1000593000,
        tuple(f"cooperativeMatrix{each}" for each in (*_COOPERATIVE_MATRIX_2, "TensorAddressing", "BlockLoads")),
    ),
)
_VULKAN_14 = _FeatureStruct(
    "",
    55,
    (
        *("globalPriorityQuery", "shaderSubgroupRotate", "shaderSubgroupRotateClustered"),
        *("shaderFloatControls2", "shaderExpectAssume"),  # and more, which no shader needs
    ),
)
_CORE_FEATURES = (
    *("robustBufferAccess", "shaderInt16", "shaderInt64", "shaderFloat64"),
    *("shaderStorageBufferArrayDynamicIndexing", "shaderUniformBufferArrayDynamicIndexing"),
    *("shaderStorageImageArrayDynamicIndexing", "shaderSampledImageArrayDynamicIndexing"),
    *("shaderStorageImageReadWithoutFormat", "shaderStorageImageWriteWithoutFormat"),
    *("shaderStorageImageExtendedFormats", "shaderImageGatherExtended", "imageCubeArray"),
)
# A device that has the first must enable it. The second only allows one more address mode.
_ALWAYS = "VK_KHR_portability_subset", "VK_KHR_sampler_mirror_clamp_to_edge"
_KNOWN_EXTENSIONS = {*EXTENSIONS.values(), *IN_CORE_SINCE, *(each.extension for each in _FEATURE_STRUCTS), *_ALWAYS}
_NEWEST_SPIRV = {(1, 0): (1, 0), (1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}
_HEADER_WORDS = ffi.sizeof("VkBaseOutStructure") // 4


class Features:
    """`chain`, `core` and `extensions` are for creating the device, which then has the features in `wanted`."""

    def __init__(self, physical: Any, instance_version: tuple[int, int], enabled: Enabled | None = None) -> None:
        self._physical = physical
        self.properties = vk.vkGetPhysicalDeviceProperties(physical)
        self._version = min(instance_version, api_version(self.properties.apiVersion))
        listed = {each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(physical, None)}
        self._offered = listed | {name for name, since in IN_CORE_SINCE.items() if since <= self._version}
        rows = [row for row in _FEATURE_STRUCTS if row.extension in self._offered and self._version >= (1, 1)]
        self._structs = {
            row: ffi.new("uint32_t[]", [row.type] + [0] * (_HEADER_WORDS - 1 + len(row.names))) for row in rows
        }
        if rows:
            request = vk.VkPhysicalDeviceFeatures2()
            request.pNext = self._linked(rows)
            vk.vkGetPhysicalDeviceFeatures2(physical, request)
        core = vk.vkGetPhysicalDeviceFeatures(physical)
        self._offered |= {name for name in _CORE_FEATURES if getattr(core, name)}
        self._offered |= {
            name for row in rows for at, name in enumerate(row.names) if self._structs[row][_HEADER_WORDS + at]
        }

        self.wanted = wanted = self._offered & enabled.features if enabled else self._offered - OFF_UNLESS_ASKED_FOR
        for row in rows:
            self._structs[row][_HEADER_WORDS : _HEADER_WORDS + len(row.names)] = [each in wanted for each in row.names]
        rows = [row for row in rows if not wanted.isdisjoint(row.names)]
        self.chain = self._linked(rows)
        self.core = vk.VkPhysicalDeviceFeatures(**{name: name in wanted for name in _CORE_FEATURES})
        asked = {*enabled.extensions, *IN_CORE_SINCE, *_ALWAYS} if enabled else _KNOWN_EXTENSIONS
        self.extensions = sorted(listed & _KNOWN_EXTENSIONS & {*asked, *(row.extension for row in rows)})

    def _linked(self, rows: list[_FeatureStruct]) -> Any:
        links = [*(ffi.cast("VkBaseOutStructure*", self._structs[row]) for row in rows), ffi.NULL]
        for link, following in pairwise(links):
            link.pNext = following
        return links[0]

    def describe(self, instance: Any) -> DeviceInfo:
        subgroups, driver = vk.VkPhysicalDeviceSubgroupProperties(), vk.VkPhysicalDeviceDriverProperties()
        sizes, floats = vk.VkPhysicalDeviceSubgroupSizeControlProperties(), vk.VkPhysicalDeviceFloatControlsProperties()
        for struct, is_known in (
            (subgroups, True),
            (driver, self._version >= (1, 2) or "VK_KHR_driver_properties" in self._offered),
            (sizes, "VK_EXT_subgroup_size_control" in self._offered),
            (floats, "VK_KHR_shader_float_controls" in self._offered),
        ):
            if is_known and self._version >= (1, 1):
                vk.vkGetPhysicalDeviceProperties2(self._physical, vk.VkPhysicalDeviceProperties2(pNext=struct))
        controls = (f"shader{mode}Float{width}" for mode in FLOAT_CONTROLS for width in (16, 32, 64))
        operations = (name for bit, name in enumerate(SUBGROUP_OPERATIONS) if subgroups.supportedOperations >> bit & 1)
        words = [ffi.string(each).decode(errors="replace") for each in (driver.driverName, driver.driverInfo)]
        newest, limits = _NEWEST_SPIRV[self._version], self.properties.limits
        can_require = sizes.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
        required = range(sizes.minSubgroupSize, sizes.maxSubgroupSize + 1) if can_require else ()
        return DeviceInfo(
            name=self.properties.deviceName,
            kind="cpu" if self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU else "gpu",
            driver=" ".join(words).strip() or f"version {self.properties.driverVersion:#x}",
            subgroup_size=subgroups.subgroupSize or 1,
            spirv_version=max(newest, (1, 4)) if "VK_KHR_spirv_1_4" in self._offered else newest,
            offered=frozenset(self._offered).union(
                (each for each in controls if getattr(floats, each)), (f"GroupNonUniform{each}" for each in operations)
            ),
            ids=(self.properties.vendorID, self.properties.deviceID),
            limits=DeviceLimits(
                tuple(limits.maxComputeWorkGroupCount),
                tuple(limits.maxComputeWorkGroupSize),
                limits.maxComputeWorkGroupInvocations,
                limits.maxComputeSharedMemorySize,
                limits.maxPushConstantsSize,
                limits.maxStorageBufferRange,
                limits.maxUniformBufferRange,
                limits.maxPerStageDescriptorStorageBuffers,
                limits.maxPerStageDescriptorUniformBuffers,
                limits.maxBoundDescriptorSets,
                limits.minStorageBufferOffsetAlignment,
                limits.minUniformBufferOffsetAlignment,
                tuple(each for each in required if each & (each - 1) == 0),
                tuple(matrix_products(instance, self._physical, self._offered)),
            ),
        )


def feature_names() -> dict[int, tuple[str, ...]]:
    """By the type of each struct in which a program can enable features that spvdbg knows."""
    versions = (_bound("", f"Vulkan1{minor}Features") for minor in (1, 2, 3))
    core = tuple(name for name, _ in ffi.typeof("VkPhysicalDeviceFeatures").fields)
    return {
        vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2: core,
        **{each.type: each.names for each in (*versions, _VULKAN_14, *_FEATURE_STRUCTS)},
    }


def api_version(packed: int) -> tuple[int, int]:
    return packed >> 22 & 0x7F, packed >> 12 & 0x3FF
