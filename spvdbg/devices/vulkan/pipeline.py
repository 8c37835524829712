"""A compiled shader with the descriptor sets that feed it."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any

import vulkan as vk

from spvdbg.case.steps import Launch
from spvdbg.devices.vulkan.calls import EXHAUSTED, ffi, lib, name_of
from spvdbg.devices.vulkan.queue import Queue
from spvdbg.spirv.reflect import whole_words

_COMPUTE, _BIND_POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
_STORAGE, _UNIFORM = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER

Range = tuple[Any, int, int]
"""A VkBuffer, an offset and a size."""


class NotCompiled(Exception):
    """The driver gave up on a shader."""


def pipeline_key(launch: Launch) -> Hashable:
    """All of a launch that its pipeline depends on."""
    elements = tuple(sorted(each.place for each in launch.views if each.element))
    options = launch.subgroup_size, _stage_flags(launch), any(launch.first_group), _robustness(launch)
    return launch.shader, launch.entry, launch.specialization, options, elements


def _robustness(launch: Launch) -> int:
    """Where the launch has less than its device. A driver that can't be told gives it more, which is allowed."""
    if "robustBufferAccess" in launch.disabled:
        return int(lib.VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT)
    if "robustBufferAccess2" in launch.disabled:
        return int(lib.VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_ROBUST_BUFFER_ACCESS_EXT)
    return 0


def _stage_flags(launch: Launch) -> int:
    full = lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT if launch.full_subgroups else 0
    varying = lib.VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT if launch.varying_subgroups else 0
    return int(full | varying)


class Pipeline:
    def __init__(self, queue: Queue, launch: Launch) -> None:
        self._queue = queue
        self._made = ExitStack()
        self._push_bytes = whole_words(launch.interface.push_constant_bytes)
        kinds = {
            (each.set or 0, each.binding or 0): _STORAGE if each.kind == "storage" else _UNIFORM
            for each in launch.interface.bindings
        }
        # The place of each descriptor, and its type.
        self._descriptors = {
            (each.set, each.binding, each.element): kinds[each.set, each.binding]
            for each in launch.views
            if (each.set, each.binding) in kinds
        }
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
        totals = Counter([_STORAGE, *self._descriptors.values()])  # a pool may not be empty
        sizes = [vk.VkDescriptorPoolSize(type=kind, descriptorCount=count) for kind, count in totals.items()]
        pool = self._make("DescriptorPool", maxSets=len(layouts), pPoolSizes=sizes)
        request = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        self._sets = vk.vkAllocateDescriptorSets(self._queue.device, request)

        self._ranges = ffi.new("VkDescriptorBufferInfo[]", len(self._descriptors))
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
            level = _robustness(launch) if self._queue.has_pipeline_robustness else 0
            robustness = vk.VkPipelineRobustnessCreateInfoEXT(storageBuffers=level, uniformBuffers=level)
            recipe = vk.VkComputePipelineCreateInfo(
                pNext=robustness if level else None,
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
        handle = getattr(vk, f"vkCreate{kind}")(self._queue.device, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None)
        self._made.callback(getattr(vk, f"vkDestroy{kind}"), self._queue.device, handle, None)
        return handle

    def free(self) -> None:
        self._made.close()

    def dispatch(self, launch: Launch, constants: bytes, range_of: Callable[[str], Range]) -> float | None:
        """Gives the device's time for it, if the device has a clock."""
        queue = self._queue
        buffers = {(each.set, each.binding, each.element): each.buffer for each in launch.views}
        for index, (place, kind) in enumerate(self._descriptors.items()):
            handle, offset, size = range_of(buffers[place])
            size = min(size, queue.limits.maxUniformBufferRange) if kind == _UNIFORM else size
            self._ranges[index] = handle, offset, size or 1  # no range may be empty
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
