"""A logical device and its compute queue."""

from contextlib import ExitStack
from typing import Any

import vulkan as vk

from spvdbg.devices.vulkan.calls import check, ffi, lib
from spvdbg.devices.vulkan.features import Features

_FOREVER = 2**64 - 1
_ALL_COMMANDS = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT


class Queue:
    def __init__(self, physical: Any, features: Features) -> None:
        self.physical, self.enabled = physical, features.wanted
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
        computing = [index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        # One that does no graphics, if there is one: that is TVM's choice.
        family = min(computing, key=lambda index: families[index].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT)
        wanted = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, queueCount=1, pQueuePriorities=[1.0])
        request = vk.VkDeviceCreateInfo(
            pQueueCreateInfos=[wanted],
            ppEnabledExtensionNames=features.extensions,
            pEnabledFeatures=features.core,
        )
        request.pNext = features.chain
        self.device = vk.vkCreateDevice(physical, request, None)
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self._properties = vk.vkGetPhysicalDeviceProperties(physical)
        self.name, self.limits = self._properties.deviceName, self._properties.limits
        self._queue = vk.vkGetDeviceQueue(self.device, family, 0)
        self._pool = vk.vkCreateCommandPool(self.device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
        one = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        self._allocated = vk.vkAllocateCommandBuffers(self.device, one)
        self._fences = ffi.new("VkFence[]", [vk.vkCreateFence(self.device, vk.VkFenceCreateInfo(), None)])
        self._clock_bits = families[family].timestampValidBits
        clock = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
        self._clock = vk.vkCreateQueryPool(self.device, clock, None)
        self._ticks = ffi.new("uint64_t[2]")
        self._begin = vk.VkCommandBufferBeginInfo(flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._submit = vk.VkSubmitInfo(pCommandBuffers=[self._allocated[0]])
        self._barrier = vk.VkMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT | vk.VK_ACCESS_HOST_READ_BIT,
        )

    def make(self, kind: str, made: ExitStack, **fields: Any) -> Any:
        """An object, such as a `Sampler`, that lasts until `made` is closed."""
        handle = getattr(vk, f"vkCreate{kind}")(self.device, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None)
        made.callback(getattr(vk, f"vkDestroy{kind}"), self.device, handle, None)
        return handle

    def begin(self, timed: bool = False) -> Any:
        """A command buffer to record into."""
        commands = self._allocated[0]
        check(lib.vkResetCommandPool(self.device, self._pool, 0))
        check(lib.vkBeginCommandBuffer(commands, ffi.addressof(self._begin)))
        self._is_timed = timed and self._clock_bits
        if self._is_timed:
            lib.vkCmdResetQueryPool(commands, self._clock, 0, 2)
            lib.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, self._clock, 0)
        return commands

    def finish(self) -> float | None:
        """Runs the commands and waits, after which their writes are visible to all. Gives their time, if taken."""
        commands, stages = self._allocated[0], _ALL_COMMANDS | vk.VK_PIPELINE_STAGE_HOST_BIT
        if self._is_timed:
            lib.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._clock, 1)
        barrier = ffi.addressof(self._barrier)
        lib.vkCmdPipelineBarrier(commands, _ALL_COMMANDS, stages, 0, 1, barrier, 0, ffi.NULL, 0, ffi.NULL)
        check(lib.vkEndCommandBuffer(commands))
        check(lib.vkResetFences(self.device, 1, self._fences))
        check(lib.vkQueueSubmit(self._queue, 1, ffi.addressof(self._submit), self._fences[0]))
        check(lib.vkWaitForFences(self.device, 1, self._fences, True, _FOREVER))
        if not self._is_timed:
            return None
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        check(lib.vkGetQueryPoolResults(self.device, self._clock, 0, 2, 16, self._ticks, 8, flags))
        return float((self._ticks[1] - self._ticks[0]) % 2**self._clock_bits * self.limits.timestampPeriod * 1e-9)

    def free(self) -> None:
        vk.vkDestroyQueryPool(self.device, self._clock, None)
        vk.vkDestroyFence(self.device, self._fences[0], None)
        vk.vkDestroyCommandPool(self.device, self._pool, None)
        vk.vkDestroyDevice(self.device, None)
