"""The cooperative matrices that a device can multiply."""

from collections.abc import Container, Iterator
from typing import Any

from spvdbg.devices.outcome import MatrixProduct
from spvdbg.devices.vulkan.calls import ffi, lib

_DTYPES = dict(enumerate(["float16", "float32", "float64", *["int8", "int16", "int32", "int64"] * 2]))
_DTYPES |= {1000141000: "bfloat16", 1000491002: "float8_e4m3fn", 1000491003: "float8_e5m2"}
_HEADER_WORDS = ffi.sizeof("VkBaseOutStructure") // 4
# What the device must offer, the end of the query's name, its struct's type and fields, and the field with the scope.
_QUERIES = (
    ("VK_KHR_cooperative_matrix", "PropertiesKHR", 1000506001, 10, 8),
    ("VK_NV_cooperative_matrix", "PropertiesNV", 1000249001, 8, 7),
    ("cooperativeMatrixFlexibleDimensions", "FlexibleDimensionsPropertiesNV", 1000593001, 10, 8),
)


def matrix_products(instance: Any, physical: Any, offered: Container[str]) -> Iterator[MatrixProduct]:
    for needed, name, type_, fields, scope in (each for each in _QUERIES if each[0] in offered):
        found = lib.vkGetInstanceProcAddr(instance, f"vkGetPhysicalDeviceCooperativeMatrix{name}".encode())
        if not found:
            continue
        query, count = ffi.cast("int(*)(VkPhysicalDevice, uint32_t*, void*)", found), ffi.new("uint32_t*")
        query(physical, count, ffi.NULL)
        rows = ffi.new(f"uint32_t[][{_HEADER_WORDS + fields}]", [[type_]] * count[0])
        query(physical, count, rows)
        for row in (list(each)[_HEADER_WORDS:] for each in rows):
            dtypes = tuple(_DTYPES.get(each, "other") for each in row[3:7])
            yield MatrixProduct("NV" if "_NV_" in needed else "KHR", row[scope], dtypes, (*row[:3],), "Flex" in name)
