"""Device-local buffers, filled and read through one staging buffer."""

from typing import Any

import numpy as np
import vulkan as vk

from spvdbg.case.arrays import Array
from spvdbg.devices.vulkan.queue import Queue
from spvdbg.spirv.reflect import whole_words

_STAGING_BYTES = 4 << 20
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT


class DeviceBuffer:
    def __init__(self, queue: Queue, nbytes: int, preferences: tuple[int, ...] = ()) -> None:
        self._device = queue.device
        # Drivers read narrow types by whole words, and Vulkan has no empty buffers.
        self.nbytes = max(4, whole_words(nbytes))
        self.handle = vk.vkCreateBuffer(self._device, vk.VkBufferCreateInfo(size=self.nbytes, usage=_USAGE), None)
        needs = vk.vkGetBufferMemoryRequirements(self._device, self.handle)
        memory_type = next(
            index
            for flags in preferences or (vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0)
            for index in range(queue.memory.memoryTypeCount)
            if needs.memoryTypeBits >> index & 1 and queue.memory.memoryTypes[index].propertyFlags & flags == flags
        )
        request = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=memory_type)
        self.memory = vk.vkAllocateMemory(self._device, request, None)
        vk.vkBindBufferMemory(self._device, self.handle, self.memory, 0)

    def free(self) -> None:
        vk.vkDestroyBuffer(self._device, self.handle, None)
        vk.vkFreeMemory(self._device, self.memory, None)


class Staging:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._buffer = DeviceBuffer(
            queue, _STAGING_BYTES, (_MAPPABLE | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, _MAPPABLE)
        )
        self._mapped = np.frombuffer(vk.vkMapMemory(queue.device, self._buffer.memory, 0, _STAGING_BYTES, 0), np.uint8)

    def upload(self, array: Array, target: DeviceBuffer) -> None:
        for offset, piece in _pieces(array):
            self._mapped[: piece.size] = piece
            self._copy(self._buffer, target, vk.VkBufferCopy(dstOffset=offset, size=piece.size))

    def download(self, source: DeviceBuffer, array: Array) -> bool:
        """Overwrites the array, and says whether that changed it."""
        changed = False
        for offset, piece in _pieces(array):
            self._copy(source, self._buffer, vk.VkBufferCopy(srcOffset=offset, size=piece.size))
            if changed or not np.array_equal(piece, self._mapped[: piece.size]):
                piece[:], changed = self._mapped[: piece.size], True
        return changed

    def _copy(self, source: DeviceBuffer, target: DeviceBuffer, region: Any) -> None:
        with self._queue.commands() as commands:
            vk.vkCmdCopyBuffer(commands, source.handle, target.handle, 1, [region])


def _pieces(array: Array) -> list[tuple[int, Array]]:
    raw = array.reshape(-1).view(np.uint8)
    return [(offset, raw[offset : offset + _STAGING_BYTES]) for offset in range(0, raw.size, _STAGING_BYTES)]
