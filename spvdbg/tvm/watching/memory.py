"""Reach device memory from the bare handles that a launch carries."""

import ctypes
import importlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.tvm import registry

VULKAN_DEVICE_TYPE = 7
_SMALL_CONTAINER = 32  # A model's list of weights is too long to search at every launch.


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class TensorExtent:
    """What is known of the allocation behind a handle."""

    size: int
    dtype: str | None
    shape: tuple[int, ...] | None  # None for a view at an offset


def read(handle: int, size: int, device_id: int) -> Array:
    host = np.empty(size, np.uint8)
    _copy("runtime.TVMTensorCopyToBytes", handle, host, device_id)
    return host


def write(handle: int, contents: bytes, device_id: int) -> None:
    _copy("runtime.TVMTensorCopyFromBytes", handle, np.frombuffer(contents, np.uint8).copy(), device_id)


def tensor_extents(values: Iterable[Any]) -> dict[int, TensorExtent]:
    """By handle, the furthest-reaching Vulkan Tensor among these values and small containers."""
    tensor_type = importlib.import_module("tvm_ffi").Tensor
    extents: dict[int, TensorExtent] = {}
    for value in values:
        for item in _members(value):
            if issubclass(type(item), tensor_type) and _is_on_vulkan(item):
                handle, extent = _extent(item)
                if handle not in extents or extents[handle].size < extent.size:
                    extents[handle] = extent
    return extents


def is_tensor(value: Any) -> bool:
    return isinstance(value, importlib.import_module("tvm_ffi").Tensor)


def allocated_size(handle: int) -> int | None:
    """Ask the driver how big the buffer behind a handle is. It may round up."""
    query = _memory_requirements_function()
    if query is None or not handle:
        return None
    device, buffer = (ctypes.c_void_p * 2).from_address(handle)  # TVM's VulkanBuffer starts so
    requirements = (ctypes.c_uint64 * 3)()
    query(ctypes.c_void_p(device), ctypes.c_void_p(buffer), requirements)
    return int(requirements[0])


def _memory_requirements_function() -> Any:
    """From the very library that TVM calls, since a handle means nothing to any other."""
    runtime = getattr(registry.import_tvm().base, "_LOADED_LIBS", {}).get("tvm_runtime_vulkan")
    if runtime is None:
        return None
    library = ctypes.CDLL("vulkan-1") if sys.platform == "win32" else runtime
    return getattr(library, "vkGetBufferMemoryRequirements", None)


def _copy(function_name: str, handle: int, host: Any, device_id: int) -> None:
    """Borrow the host array's DLPack description, and point it at the device buffer."""
    if not host.size:
        return
    capsule = host.__dlpack__()
    tensor = _described(capsule)
    tensor.data, tensor.device_type, tensor.device_id = handle, VULKAN_DEVICE_TYPE, device_id
    ffi = importlib.import_module("tvm_ffi")
    copy = ffi.get_global_func(function_name)
    copy(ffi.from_dlpack(capsule), ctypes.c_void_p(host.ctypes.data), host.size)


def _described(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def _is_on_vulkan(tensor: Any) -> bool:
    return bool(tensor.__chandle__() and tensor.device.dlpack_device_type() == VULKAN_DEVICE_TYPE)


def _extent(tensor: Any) -> tuple[int, TensorExtent]:
    capsule = tensor.__dlpack__()
    described = _described(capsule)
    bits = tensor.numel() * tensor.dtype.bits * tensor.dtype.lanes
    shape = None if described.byte_offset else tuple(tensor.shape)
    return described.data, TensorExtent(described.byte_offset + (bits + 7) // 8, str(tensor.dtype), shape)


def _members(value: Any) -> Iterable[Any]:
    if type(value) in (list, tuple, dict) and len(value) <= _SMALL_CONTAINER:
        members: Iterable[Any] = value.values() if type(value) is dict else value
        return members
    return (value,)
