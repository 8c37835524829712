"""What a physical device offers, in SPIR-V's terms."""

from itertools import pairwise
from typing import Any, NamedTuple

import vulkan as vk

from spvdbg.devices.outcome import DeviceInfo, DeviceLimits


class _FeatureStruct(NamedTuple):
    name: str
    core_since: tuple[int, int] | None
    extension: str
    capabilities: dict[str, tuple[str, ...]]
    """Any one of the features gives the capability."""


def _atomics(operation: str) -> tuple[str, str]:
    return f"shaderBuffer{operation}", f"shaderShared{operation}"


_DOT_PRODUCTS = ("DotProduct", "DotProductInputAll", "DotProductInput4x8Bit", "DotProductInput4x8BitPacked")
_FEATURE_STRUCTS = (
    _FeatureStruct(
        "16BitStorageFeatures",
        (1, 1),
        "VK_KHR_16bit_storage",
        {
            "StorageBuffer16BitAccess": ("storageBuffer16BitAccess",),
            "UniformAndStorageBuffer16BitAccess": ("uniformAndStorageBuffer16BitAccess",),
            "StoragePushConstant16": ("storagePushConstant16",),
        },
    ),
    _FeatureStruct(
        "8BitStorageFeatures",
        (1, 2),
        "VK_KHR_8bit_storage",
        {
            "StorageBuffer8BitAccess": ("storageBuffer8BitAccess",),
            "UniformAndStorageBuffer8BitAccess": ("uniformAndStorageBuffer8BitAccess",),
            "StoragePushConstant8": ("storagePushConstant8",),
        },
    ),
    _FeatureStruct(
        "ShaderFloat16Int8Features",
        (1, 2),
        "VK_KHR_shader_float16_int8",
        {"Float16": ("shaderFloat16",), "Int8": ("shaderInt8",)},
    ),
    _FeatureStruct(
        "VariablePointersFeatures",
        (1, 1),
        "VK_KHR_variable_pointers",
        {
            "VariablePointers": ("variablePointers",),
            "VariablePointersStorageBuffer": ("variablePointersStorageBuffer",),
        },
    ),
    _FeatureStruct(
        "ShaderAtomicInt64Features", (1, 2), "VK_KHR_shader_atomic_int64", {"Int64Atomics": _atomics("Int64Atomics")}
    ),
    _FeatureStruct(
        "ShaderAtomicFloatFeaturesEXT",
        None,
        "VK_EXT_shader_atomic_float",
        {f"AtomicFloat{width}AddEXT": _atomics(f"Float{width}AtomicAdd") for width in (32, 64)},
    ),
    _FeatureStruct(
        "ShaderAtomicFloat2FeaturesEXT",
        None,
        "VK_EXT_shader_atomic_float2",
        {f"AtomicFloat{width}MinMaxEXT": _atomics(f"Float{width}AtomicMinMax") for width in (16, 32, 64)}
        | {"AtomicFloat16AddEXT": _atomics("Float16AtomicAdd")},
    ),
    _FeatureStruct(
        "ShaderIntegerDotProductFeatures",
        (1, 3),
        "VK_KHR_shader_integer_dot_product",
        {name + suffix: ("shaderIntegerDotProduct",) for name in _DOT_PRODUCTS for suffix in ("", "KHR")},
    ),
    _FeatureStruct(
        "VulkanMemoryModelFeatures", (1, 2), "VK_KHR_vulkan_memory_model", {"VulkanMemoryModel": ("vulkanMemoryModel",)}
    ),
    _FeatureStruct(
        "WorkgroupMemoryExplicitLayoutFeaturesKHR",
        None,
        "VK_KHR_workgroup_memory_explicit_layout",
        {"WorkgroupMemoryExplicitLayoutKHR": ("workgroupMemoryExplicitLayout",)},
    ),
    _FeatureStruct(
        "CooperativeMatrixFeaturesNV", None, "VK_NV_cooperative_matrix", {"CooperativeMatrixNV": ("cooperativeMatrix",)}
    ),
    _FeatureStruct(
        "CooperativeMatrixFeaturesKHR",
        None,
        "VK_KHR_cooperative_matrix",
        {"CooperativeMatrixKHR": ("cooperativeMatrix",)},
    ),
    _FeatureStruct("ShaderSubgroupExtendedTypesFeatures", (1, 2), "VK_KHR_shader_subgroup_extended_types", {}),
    _FeatureStruct("ZeroInitializeWorkgroupMemoryFeatures", (1, 3), "VK_KHR_zero_initialize_workgroup_memory", {}),
    _FeatureStruct("Maintenance4Features", (1, 3), "VK_KHR_maintenance4", {}),
)
# robustBufferAccess stays off, as in TVM: it would hide overruns that the user's program doesn't.
_CORE_FEATURES = {"Int16": "shaderInt16", "Int64": "shaderInt64", "Float64": "shaderFloat64"}
# In the order of VkSubgroupFeatureFlagBits.
_SUBGROUP_OPERATIONS = ("", "Vote", "Arithmetic", "Ballot", "Shuffle", "ShuffleRelative", "Clustered", "Quad")
_PLAIN_EXTENSIONS = (
    "VK_KHR_portability_subset",
    "VK_KHR_shader_float_controls",
    "VK_KHR_shader_non_semantic_info",
    "VK_KHR_spirv_1_4",
    "VK_KHR_storage_buffer_storage_class",
)
_NEWEST_SPIRV = {(1, 0): (1, 0), (1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}


class Features:
    """All that a device has for compute shaders, ready to be switched on."""

    def __init__(self, physical: Any, instance_version: tuple[int, int]) -> None:
        self._physical = physical
        self.properties = vk.vkGetPhysicalDeviceProperties(physical)
        self._version = min(instance_version, api_version(self.properties.apiVersion))
        self._offered = {each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(physical, None)}
        rows = [row for row in _FEATURE_STRUCTS if self._has(row.core_since, row.extension)]
        self.extensions = sorted(self._offered & {*_PLAIN_EXTENSIONS, *(row.extension for row in rows)})

        self._structs = {row.name: getattr(vk, f"VkPhysicalDevice{row.name}")() for row in rows}
        self.chain = _chained(list(self._structs.values()))
        if self._version >= (1, 1):
            vk.vkGetPhysicalDeviceFeatures2(physical, vk.VkPhysicalDeviceFeatures2(pNext=self.chain))
        core = vk.vkGetPhysicalDeviceFeatures(physical)
        self.core = vk.VkPhysicalDeviceFeatures(**{name: getattr(core, name) for name in _CORE_FEATURES.values()})

    def _has(self, core_since: tuple[int, int] | None, extension: str) -> bool:
        is_core = core_since is not None and self._version >= core_since
        return self._version >= (1, 1) and (is_core or extension in self._offered)

    def describe(self) -> DeviceInfo:
        subgroups, driver = vk.VkPhysicalDeviceSubgroupProperties(), vk.VkPhysicalDeviceDriverProperties()
        if self._version >= (1, 1):
            chain = _chained([subgroups, driver] if self._has((1, 2), "VK_KHR_driver_properties") else [subgroups])
            vk.vkGetPhysicalDeviceProperties2(self._physical, vk.VkPhysicalDeviceProperties2(pNext=chain))
        words = [vk.ffi.string(each).decode(errors="replace") for each in (driver.driverName, driver.driverInfo)]
        newest = _NEWEST_SPIRV[self._version]
        limits = self.properties.limits
        return DeviceInfo(
            name=self.properties.deviceName,
            kind="cpu" if self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU else "gpu",
            driver=" ".join(words).strip() or f"version {self.properties.driverVersion:#x}",
            subgroup_size=subgroups.subgroupSize or 1,
            spirv_version=max(newest, (1, 4)) if "VK_KHR_spirv_1_4" in self._offered else newest,
            lacks=self._lacks(subgroups.supportedOperations),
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
            ),
        )

    def _lacks(self, subgroup_operations: int) -> frozenset[str]:
        has = {capability: getattr(self.core, name) for capability, name in _CORE_FEATURES.items()}
        for bit, name in enumerate(_SUBGROUP_OPERATIONS):
            has[f"GroupNonUniform{name}"] = subgroup_operations >> bit & 1
        for row in _FEATURE_STRUCTS:
            for capability, names in row.capabilities.items():
                has[capability] = row.name in self._structs and any(getattr(self._structs[row.name], n) for n in names)
        return frozenset(capability for capability, present in has.items() if not present)


def api_version(packed: int) -> tuple[int, int]:
    return packed >> 22 & 0x7F, packed >> 12 & 0x3FF


def _chained(structs: list[Any]) -> Any:
    for struct, following in pairwise(structs):
        struct.pNext = vk.ffi.addressof(following)
    return structs[0] if structs else None
