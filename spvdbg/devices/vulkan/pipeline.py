"""A compiled shader with the descriptor sets that feed it."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

import vulkan as vk

from spvdbg.case.steps import Launch
from spvdbg.devices.vulkan.calls import EXHAUSTED, ffi, lib, name_of
from spvdbg.devices.vulkan.descriptor_types import STORAGE, UNIFORM, descriptor_types
from spvdbg.devices.vulkan.images import LaunchImages, Place
from spvdbg.devices.vulkan.memory import Range
from spvdbg.devices.vulkan.queue import Queue
from spvdbg.spirv.reflect import whole_words

_COMPUTE, _BIND_POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
_NOT_ROBUST, _ROBUST = 1, 2  # a pipeline's behaviour for buffers, and for images
_TEXEL_BUFFERS = vk.VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER, vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER


class NotCompiled(Exception):
    """The driver gave up on a shader."""


def pipeline_key(launch: Launch) -> Hashable:
    """All of a launch that its pipeline depends on."""
    elements = frozenset((binding, set_, element) for binding, set_, element in _places(launch) if element)
    robustness = _robustness(launch, "robustBufferAccess"), _robustness(launch, "robustImageAccess")
    options = launch.subgroup_size, _stage_flags(launch), any(launch.first_group), robustness
    return launch.shader, launch.entry, launch.specialization, options, elements


def _places(launch: Launch) -> list[Place]:
    return [*(each.place for each in launch.views), *(each.place for each in launch.samplers)]


def _robustness(launch: Launch, feature: str) -> int:
    """Where the launch has less than its device. A driver that can't be told gives it more, which is allowed."""
    if feature in launch.disabled:
        return _NOT_ROBUST
    return _ROBUST if f"{feature}2" in launch.disabled else 0


def _stage_flags(launch: Launch) -> int:
    full = lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT if launch.full_subgroups else 0
    varying = lib.VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT if launch.varying_subgroups else 0
    return int(full | varying)


class Pipeline:
    def __init__(self, queue: Queue, launch: Launch) -> None:
        self._queue = queue
        self._made = ExitStack()
        self._push_bytes = whole_words(launch.interface.push_constant_bytes)
        kinds = descriptor_types(launch.interface)
        # The place of each descriptor, and its type.
        self._descriptors = {
            (set_, binding, element): kinds[set_, binding]
            for binding, set_, element in _places(launch)
            if (set_, binding) in kinds
        }
        self._has_images = not {STORAGE, UNIFORM}.issuperset(kinds.values())
        self._lay_out(kinds)
        self._compile(launch)

    def _lay_out(self, kinds: dict[tuple[int, int], int]) -> None:
        counts = Counter(place[:2] for place in self._descriptors)
        layouts = []
        for number in range(1 + max((number for number, _ in kinds), default=0)):
            slots = [
                vk.VkDescriptorSetLayoutBinding(
                    binding=place[1], descriptorType=kind, descriptorCount=counts[place], stageFlags=_COMPUTE
                )
                for place, kind in kinds.items()
                if place[0] == number
            ]
            layouts.append(self._make("DescriptorSetLayout", pBindings=slots))
        ranges = [vk.VkPushConstantRange(stageFlags=_COMPUTE, size=self._push_bytes)] if self._push_bytes else []
        self._layout = self._make("PipelineLayout", pSetLayouts=layouts, pPushConstantRanges=ranges)
        totals = Counter([STORAGE, *self._descriptors.values()])  # a pool may not be empty
        sizes = [vk.VkDescriptorPoolSize(type=kind, descriptorCount=count) for kind, count in totals.items()]
        pool = self._make("DescriptorPool", maxSets=len(layouts), pPoolSizes=sizes)
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        self._sets = vk.vkAllocateDescriptorSets(self._queue.device, request)

        self._ranges = ffi.new("VkDescriptorBufferInfo[]", len(self._descriptors))
        self._images = ffi.new("VkDescriptorImageInfo[]", len(self._descriptors))
        self._buffer_views = ffi.new("VkBufferView[]", len(self._descriptors))
        self._writes = ffi.new("VkWriteDescriptorSet[]", len(self._descriptors))
        for index, ((number, binding, element), kind) in enumerate(self._descriptors.items()):
            self._writes[index] = {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": self._sets[number],
                "dstBinding": binding,
                "dstArrayElement": element,
                "descriptorCount": 1,
                "descriptorType": kind,
                "pBufferInfo": self._ranges + index,
                "pImageInfo": self._images + index,
                "pTexelBufferView": self._buffer_views + index,
            }

    def _compile(self, launch: Launch) -> None:
        binary, values = launch.shader.binary, dict(launch.specialization)
        entries, data = [], b""
        for spec_id, value in values.items():
            entries.append(vk.VkSpecializationMapEntry(constantID=spec_id, offset=len(data), size=len(value)))
            data += value.ljust(8, b"\0")
        constants = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=len(data), pData=ffi.from_buffer(data))
        size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=launch.subgroup_size)
        name = ffi.new("char[]", launch.entry.encode())
        try:
            stage = vk.VkPipelineShaderStageCreateInfo(
                pNext=size if launch.subgroup_size else None,
                flags=_stage_flags(launch),
                stage=_COMPUTE,
                module=self._make("ShaderModule", codeSize=len(binary), pCode=binary),
                pName=name,
                pSpecializationInfo=constants if values else None,
            )
            buffers, images = _robustness(launch, "robustBufferAccess"), _robustness(launch, "robustImageAccess")
            robustness = vk.VkPipelineRobustnessCreateInfoEXT(
                storageBuffers=buffers, uniformBuffers=buffers, images=images
            )
            recipe = vk.VkComputePipelineCreateInfo(
                pNext=robustness if (buffers or images) and "pipelineRobustness" in self._queue.enabled else None,
                flags=lib.VK_PIPELINE_CREATE_DISPATCH_BASE_BIT if any(launch.first_group) else 0,
                stage=stage,
                layout=self._layout,
            )
            self._pipeline = vk.vkCreateComputePipelines(self._queue.device, vk.VK_NULL_HANDLE, 1, [recipe], None)[0]
        except (*EXHAUSTED, vk.VkErrorDeviceLost):
            raise
        except (vk.VkError, KeyError) as error:
            raise NotCompiled(f"the driver answered {name_of(error)} when it was to compile the shader") from None
        self._made.callback(vk.vkDestroyPipeline, self._queue.device, self._pipeline, None)

    def _make(self, kind: str, **fields: Any) -> Any:
        return self._queue.make(kind, self._made, **fields)

    def free(self) -> None:
        self._made.close()

    def dispatch(self, launch: Launch, constants: bytes, range_of: Callable[[str], Range]) -> float | None:
        """Gives the device's time for it, if the device has a clock."""
        self._describe_buffers(launch, range_of)
        if not self._has_images:
            return self._run(launch, constants)
        with ExitStack() as made:
            images = LaunchImages(self._queue, launch, range_of, made)
            self._describe_images(images)
            images.fill()
            seconds = self._run(launch, constants)
            images.copy_back()
        return seconds

    def _describe_buffers(self, launch: Launch, range_of: Callable[[str], Range]) -> None:
        buffers = {(each.set, each.binding, each.element): each.buffer for each in launch.views}
        for index, (place, kind) in enumerate(self._descriptors.items()):
            if kind in (STORAGE, UNIFORM):
                handle, offset, size = range_of(buffers[place])
                size = min(size, self._queue.limits.maxUniformBufferRange) if kind == UNIFORM else size
                self._ranges[index] = handle, offset, size or 1  # no range may be empty

    def _describe_images(self, images: LaunchImages) -> None:
        for index, ((set_, binding, element), kind) in enumerate(self._descriptors.items()):
            view = images.views.get((binding, set_, element), ffi.NULL)
            if kind in _TEXEL_BUFFERS:
                self._buffer_views[index] = view
            else:
                sampler = images.samplers.get((binding, set_, element), ffi.NULL)
                self._images[index] = sampler, view, vk.VK_IMAGE_LAYOUT_GENERAL

    def _run(self, launch: Launch, constants: bytes) -> float | None:
        queue = self._queue
        lib.vkUpdateDescriptorSets(queue.device, len(self._writes), self._writes, 0, ffi.NULL)
        commands = queue.begin(timed=True)
        lib.vkCmdBindPipeline(commands, _BIND_POINT, self._pipeline)
        lib.vkCmdBindDescriptorSets(commands, _BIND_POINT, self._layout, 0, len(self._sets), self._sets, 0, ffi.NULL)
        if self._push_bytes:
            # Bytes that the host doesn't pass are undefined in Vulkan. Zeros make the run repeatable.
            padded = ffi.from_buffer(constants.ljust(self._push_bytes, b"\0"))
            lib.vkCmdPushConstants(commands, self._layout, _COMPUTE, 0, self._push_bytes, padded)
        if any(launch.first_group):
            lib.vkCmdDispatchBase(commands, *launch.first_group, *launch.groups)
        else:
            lib.vkCmdDispatch(commands, *launch.groups)
        return queue.finish()
