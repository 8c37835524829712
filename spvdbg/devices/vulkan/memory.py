"""A case's memories in a few allocations, device-local while there is room. Those that are slow to map are staged."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import vulkan as vk

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.devices.vulkan.calls import check, ffi, lib
from spvdbg.devices.vulkan.queue import Queue
from spvdbg.spirv.reflect import whole_words

PIECE_BYTES = 4 << 20
_ALLOCATION_BYTES = 256 << 20
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = _MAPPABLE | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
# The kinds of memory to try, best first.
FOR_SHADERS = (_LOCAL | _CACHED, _LOCAL, _CACHED, 0)
FOR_IMAGES = (_LOCAL, 0)
_FOR_STAGING = (_CACHED, _MAPPABLE)

Range = tuple[Any, int, int]
"""A VkBuffer, an offset and a size."""


def allocate(
    queue: Queue, size: int, allowed: int, kinds: tuple[int, ...], *, addressed: bool = False
) -> tuple[Any, int]:
    """An allocation, and its type's properties. The program under test may have filled the device's own memory."""
    types = queue.memory
    offered = {at: types.memoryTypes[at].propertyFlags for at in range(types.memoryTypeCount) if allowed >> at & 1}
    usable = {at: properties for at, properties in offered.items() if not properties & ~(_LOCAL | _CACHED)}
    flags = vk.VkMemoryAllocateFlagsInfo(flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
    for index in dict.fromkeys(at for kind in kinds for at in usable if usable[at] & kind == kind):
        request = vk.VkMemoryAllocateInfo(
            pNext=flags if addressed else None, allocationSize=size, memoryTypeIndex=index
        )
        with suppress(vk.VkErrorOutOfDeviceMemory):
            return vk.vkAllocateMemory(queue.device, request, None), usable[index]
    raise vk.VkErrorOutOfDeviceMemory


class _PlacedBuffer(NamedTuple):
    name: str
    offset: int
    size: int


class DeviceMemories:
    """A VkBuffer for each."""

    def __init__(
        self, queue: Queue, sizes: Mapping[str, int], kinds: tuple[int, ...], *, addressed: bool = False
    ) -> None:
        self._queue, self._made, self._addressed = queue, ExitStack(), addressed
        self.handles: dict[str, Any] = {}
        self.mapped: dict[str, Array] = {}
        usage = _USAGE | (lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT if addressed else 0)
        request, handle, needs = (
            vk.VkBufferCreateInfo(usage=usage),
            ffi.new("VkBuffer*"),
            ffi.new("VkMemoryRequirements*"),
        )
        placed: list[_PlacedBuffer] = []
        end = 0
        for name, size in sizes.items():
            request.size = max(4, whole_words(size))  # drivers read narrow types by words, and no buffer may be empty
            check(lib.vkCreateBuffer(queue.device, ffi.addressof(request), ffi.NULL, handle))
            self.handles[name] = handle[0]
            lib.vkGetBufferMemoryRequirements(queue.device, handle[0], needs)
            if placed and end + needs.size > _ALLOCATION_BYTES:
                self._allocate(placed, end, needs.memoryTypeBits, kinds)  # the bits go by usage alone
                placed, end = [], 0
            placed.append(_PlacedBuffer(name, end + -end % needs.alignment, size))
            end = placed[-1].offset + needs.size
        if placed:
            self._allocate(placed, end, needs.memoryTypeBits, kinds)

    def _allocate(self, placed: list[_PlacedBuffer], size: int, allowed: int, kinds: tuple[int, ...]) -> None:
        device = self._queue.device
        memory, properties = allocate(self._queue, size, allowed, kinds, addressed=self._addressed)
        self._made.callback(vk.vkFreeMemory, device, memory, None)
        for each in placed:
            check(lib.vkBindBufferMemory(device, self.handles[each.name], memory, each.offset))
        if any(kind & _MAPPABLE and properties & kind == kind for kind in kinds):
            whole = np.frombuffer(vk.vkMapMemory(device, memory, 0, size, 0), np.uint8)
            self.mapped |= {each.name: whole[each.offset : each.offset + each.size] for each in placed}

    def address(self, name: str) -> int:
        device, request = self._queue.device, vk.VkBufferDeviceAddressInfo(buffer=self.handles[name])
        names = (f"vkGetBufferDeviceAddress{suffix}".encode() for suffix in ("", "KHR", "EXT"))
        function = next(each for name in names if (each := lib.vkGetDeviceProcAddr(device, name)))
        return int(ffi.cast("PFN_vkGetBufferDeviceAddress", function)(device, ffi.addressof(request)))

    def free(self) -> None:
        self.mapped.clear()
        for handle in self.handles.values():
            lib.vkDestroyBuffer(self._queue.device, handle, ffi.NULL)
        self._made.close()


class Staging:
    """Reads and writes memories, whether they are mapped or not."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._own = DeviceMemories(queue, {"staging": PIECE_BYTES}, _FOR_STAGING)
        self._handle, self._mapped = self._own.handles["staging"], self._own.mapped["staging"]

    def write(self, memories: DeviceMemories, name: str, start: int, data: Array) -> None:
        if name in memories.mapped:
            memories.mapped[name][start : start + data.size] = data
            return
        for at in range(0, data.size, PIECE_BYTES):
            piece = data[at : at + PIECE_BYTES]
            self._mapped[: piece.size] = piece
            self._copy(self._handle, memories.handles[name], 0, start + at, piece.size)

    def read(self, memories: DeviceMemories, span: Span) -> Array:
        if span.memory in memories.mapped:
            return memories.mapped[span.memory][span.start : span.stop]
        data = np.empty(span.stop - span.start, np.uint8)
        for at in range(0, data.size, PIECE_BYTES):
            piece = data[at : at + PIECE_BYTES]
            self._copy(memories.handles[span.memory], self._handle, span.start + at, 0, piece.size)
            piece[:] = self._mapped[: piece.size]
        return data

    def _copy(self, source: Any, target: Any, *region: int) -> None:
        lib.vkCmdCopyBuffer(self._queue.begin(), source, target, 1, ffi.new("VkBufferCopy*", region))
        self._queue.finish()

    def free(self) -> None:
        self._own.free()
