"""A logical device and its compute queue."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import vulkan as vk

from spvdbg.devices.vulkan.features import Features

_FOREVER = 2**64 - 1


class Queue:
    def __init__(self, physical: Any, features: Features) -> None:
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
        family = next(index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        wanted = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, queueCount=1, pQueuePriorities=[1.0])
        request = vk.VkDeviceCreateInfo(
            pNext=features.chain,
            pQueueCreateInfos=[wanted],
            ppEnabledExtensionNames=features.extensions,
            pEnabledFeatures=features.core,
        )
        self.device = vk.vkCreateDevice(physical, request, None)
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self.limits = features.properties.limits
        self._queue = vk.vkGetDeviceQueue(self.device, family, 0)
        self._pool = vk.vkCreateCommandPool(self.device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
        one = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        self._allocated = vk.vkAllocateCommandBuffers(self.device, one)
        self._fence = vk.vkCreateFence(self.device, vk.VkFenceCreateInfo(), None)
        self._clock_bits = families[family].timestampValidBits
        clock = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
        self._clock = vk.vkCreateQueryPool(self.device, clock, None)

    @contextmanager
    def commands(self) -> Iterator[Any]:
        """Records commands, then runs them and waits. Their writes are visible to all that follows."""
        commands = self._allocated[0]
        vk.vkResetCommandPool(self.device, self._pool, 0)
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        yield commands
        barrier = vk.VkMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT | vk.VK_ACCESS_HOST_READ_BIT,
        )
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        vk.vkCmdPipelineBarrier(
            commands, stages, stages | vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, [barrier], 0, None, 0, None
        )
        vk.vkEndCommandBuffer(commands)
        vk.vkResetFences(self.device, 1, [self._fence])
        vk.vkQueueSubmit(self._queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], self._fence)
        vk.vkWaitForFences(self.device, 1, [self._fence], True, _FOREVER)

    @contextmanager
    def timed_commands(self, seconds: list[float]) -> Iterator[Any]:
        """The same, and appends the device's time for them if it has a clock."""
        with self.commands() as commands:
            if self._clock_bits:
                vk.vkCmdResetQueryPool(commands, self._clock, 0, 2)
                vk.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, self._clock, 0)
            yield commands
            if self._clock_bits:
                vk.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._clock, 1)
        if self._clock_bits:
            ticks = vk.ffi.new("uint64_t[2]")
            flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
            vk.vkGetQueryPoolResults(self.device, self._clock, 0, 2, 16, ticks, 8, flags)
            seconds.append((ticks[1] - ticks[0]) % 2**self._clock_bits * self.limits.timestampPeriod * 1e-9)
