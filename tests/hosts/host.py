"""Just enough of a Vulkan program. It knows nothing of spvdbg."""

import struct
import subprocess
from typing import NamedTuple

import numpy as np
import vulkan as vk

COMPUTE, TRANSFER = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT
ALL = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
READ, WRITE = vk.VK_ACCESS_MEMORY_READ_BIT, vk.VK_ACCESS_MEMORY_WRITE_BIT
STORAGE, DYNAMIC = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC
INLINE = vk.VK_DESCRIPTOR_TYPE_INLINE_UNIFORM_BLOCK
_STAGE, _POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
_ADDRESSED = 2  # VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
_USAGE = 0x20123  # addresses, indirect, storage and transfers


class Buffer(NamedTuple):
    handle: object
    size: int
    values: np.ndarray | None

    def part(self, offset=0, size=None):
        return vk.VkDescriptorBufferInfo(self.handle, offset, size or self.size - offset)


class Pipeline(NamedTuple):
    handle: object
    layout: object
    set_layout: object
    kind: int
    is_pushed: bool


class Host:
    def __init__(self, extensions=(), chain=None, debug_utils=True, in_1_2=None, queues=1, **features):
        """`chain` has more features, as a structure or as a pointer to one."""
        application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
        names = ["VK_EXT_debug_utils"] if debug_utils else None
        info = vk.VkInstanceCreateInfo(pApplicationInfo=application, ppEnabledExtensionNames=names)
        self.instance = vk.vkCreateInstance(info, None)
        physical = vk.vkEnumeratePhysicalDevices(self.instance)[0]
        newer = vk.VkPhysicalDeviceVulkan12Features(
            pNext=chain, timelineSemaphore=True, bufferDeviceAddress=True, **in_1_2 or {}
        )
        info = vk.VkDeviceCreateInfo(
            pNext=newer,
            pQueueCreateInfos=[vk.VkDeviceQueueCreateInfo(queueFamilyIndex=0, pQueuePriorities=[1.0] * queues)],
            ppEnabledExtensionNames=["VK_KHR_push_descriptor", *extensions],
            pEnabledFeatures=vk.VkPhysicalDeviceFeatures(**features),
        )
        self.device = vk.vkCreateDevice(physical, info, None)
        self.queue = vk.vkGetDeviceQueue(self.device, 0, 0)
        self._types = vk.vkGetPhysicalDeviceMemoryProperties(physical)
        self._pool = vk.vkCreateCommandPool(self.device, vk.VkCommandPoolCreateInfo(), None)
        sizes = [vk.VkDescriptorPoolSize(each, 8192) for each in (STORAGE, DYNAMIC, *range(6))]  # images and so on
        sizes.append(vk.VkDescriptorPoolSize(INLINE, 256))
        blocks = vk.VkDescriptorPoolInlineUniformBlockCreateInfo(maxInlineUniformBlockBindings=4)
        late = vk.lib.VK_DESCRIPTOR_POOL_CREATE_UPDATE_AFTER_BIND_BIT
        info = vk.VkDescriptorPoolCreateInfo(pNext=blocks, flags=late, maxSets=2048, pPoolSizes=sizes)
        self._sets = vk.vkCreateDescriptorPool(self.device, info, None)

    def buffer(self, values, mapped=True, usage=0):
        """One that is not mapped starts with no contents."""
        handle = vk.vkCreateBuffer(self.device, vk.VkBufferCreateInfo(size=values.nbytes, usage=_USAGE | usage), None)
        needs = vk.vkGetBufferMemoryRequirements(self.device, handle)
        wanted = 6 if mapped else 1  # visible and coherent, or local to the device
        types = (at for at in range(self._types.memoryTypeCount) if needs.memoryTypeBits >> at & 1)
        type_ = next(at for at in types if self._types.memoryTypes[at].propertyFlags & wanted == wanted)
        flags = vk.VkMemoryAllocateFlagsInfo(flags=_ADDRESSED)
        info = vk.VkMemoryAllocateInfo(pNext=flags, allocationSize=needs.size, memoryTypeIndex=type_)
        memory = vk.vkAllocateMemory(self.device, info, None)
        vk.vkBindBufferMemory(self.device, handle, memory, 0)
        if not mapped:
            return Buffer(handle, values.nbytes, None)
        view = np.frombuffer(vk.vkMapMemory(self.device, memory, 0, values.nbytes, 0), values.dtype)
        view[:] = values
        return Buffer(handle, values.nbytes, view)

    def address(self, buffer):
        info = vk.VkBufferDeviceAddressInfo(buffer=buffer.handle)
        return vk.lib.vkGetBufferDeviceAddress(self.device, vk.ffi.addressof(info))

    def function(self, name, *argument_types):
        """One that the binding may not know. It returns nothing. None if the device lacks it."""
        pointer = vk.lib.vkGetDeviceProcAddr(self.device, name.encode())
        return vk.ffi.cast(f"void (*)({', '.join(argument_types)})", pointer) if pointer else None

    def pipeline(self, source, bindings=2, kind=STORAGE, pushed=False, **options):
        slots = [vk.VkDescriptorSetLayoutBinding(at, kind, 1, _STAGE) for at in range(bindings)]
        info = vk.VkDescriptorSetLayoutCreateInfo(flags=int(pushed), pBindings=slots)
        return self.pipeline_for(source, info, **options)._replace(kind=kind, is_pushed=pushed)

    def module(self, source, stage="compute"):
        words = ["glslc", f"-fshader-stage={stage}", "--target-env=vulkan1.2", "-", "-o", "-"]
        text = f"#version 450\n{source}".encode()
        code = subprocess.run(words, input=text, stdout=subprocess.PIPE, check=True).stdout
        return vk.vkCreateShaderModule(self.device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)

    def pipeline_for(self, source, set_info, name=None, constant=None, constant_size=4, stage=None, **fields):
        """`stage` and `fields` are for the stage's create info and the pipeline's."""
        module = self.module(source)
        set_layout = vk.vkCreateDescriptorSetLayout(self.device, set_info, None)
        constants = [vk.VkPushConstantRange(_STAGE, 0, 32)]
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout], pPushConstantRanges=constants)
        layout = vk.vkCreatePipelineLayout(self.device, info, None)
        value, entries = vk.ffi.new("int32_t[]", [constant or 0]), [vk.VkSpecializationMapEntry(0, 0, constant_size)]
        special = None if constant is None else vk.VkSpecializationInfo(pMapEntries=entries, dataSize=4, pData=value)
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=_STAGE, module=module, pName="main", pSpecializationInfo=special, **stage or {}
        )
        info = vk.VkComputePipelineCreateInfo(stage=stage, **{"layout": layout} | fields)
        handle = vk.vkCreateComputePipelines(self.device, vk.VK_NULL_HANDLE, 1, [info], None)[0]
        vk.vkDestroyShaderModule(self.device, module, None)
        if name:
            self.name(handle, vk.VK_OBJECT_TYPE_PIPELINE, name)
        return Pipeline(handle, layout, set_layout, STORAGE, False)

    def name(self, handle, type_, name):
        number = int(vk.ffi.cast("uint64_t", handle))
        info = vk.VkDebugUtilsObjectNameInfoEXT(objectType=type_, objectHandle=number, pObjectName=name)
        vk.vkGetInstanceProcAddr(self.instance, "vkSetDebugUtilsObjectNameEXT")(self.device, info)

    def descriptor_set(self, pipeline):
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=self._sets, pSetLayouts=[pipeline.set_layout])
        return vk.vkAllocateDescriptorSets(self.device, info)[0]

    def begin(self, secondary=False):
        info = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, level=int(secondary), commandBufferCount=1)
        handle = vk.vkAllocateCommandBuffers(self.device, info)[0]
        flags, nothing = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, vk.VkCommandBufferInheritanceInfo()
        vk.vkBeginCommandBuffer(handle, vk.VkCommandBufferBeginInfo(flags=flags, pInheritanceInfo=nothing))
        return Commands(self, handle)

    def submit(self, commands, wait=True, fence=None, **more):
        vk.vkQueueSubmit(self.queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands.ended()], **more)], fence)
        if wait:
            vk.vkQueueWaitIdle(self.queue)

    def in_flight(self, commands):
        """Submits them, and gives a function that waits for their fence."""
        fence = vk.vkCreateFence(self.device, vk.VkFenceCreateInfo(), None)
        self.submit(commands, wait=False, fence=fence)
        return lambda: vk.vkWaitForFences(self.device, 1, [fence], True, 2**64 - 1)

    def timeline(self):
        type_ = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        return vk.vkCreateSemaphore(self.device, vk.VkSemaphoreCreateInfo(pNext=type_), None)

    def close(self):
        vk.vkDestroyCommandPool(self.device, self._pool, None)
        vk.vkDestroyDevice(self.device, None)
        vk.vkDestroyInstance(self.instance, None)


class Commands:
    def __init__(self, host, handle):
        self._host, self.handle, self._has_ended = host, handle, False

    def bind(self, pipeline, parts, pushed=(), offsets=None):
        """One write rolls over into all the bindings."""
        vk.vkCmdBindPipeline(self.handle, _POINT, pipeline.handle)
        set_ = None if pipeline.is_pushed else self._host.descriptor_set(pipeline)
        write = vk.VkWriteDescriptorSet(
            dstSet=set_, descriptorType=pipeline.kind, descriptorCount=len(parts), pBufferInfo=parts
        )
        if pipeline.is_pushed:
            writes = [
                vk.VkWriteDescriptorSet(dstBinding=at, descriptorType=STORAGE, descriptorCount=1, pBufferInfo=[each])
                for at, each in enumerate(parts)
            ]
            push = vk.vkGetDeviceProcAddr(self._host.device, "vkCmdPushDescriptorSetKHR")
            push(self.handle, _POINT, pipeline.layout, 0, len(writes), writes)
        elif parts:
            vk.vkUpdateDescriptorSets(self._host.device, 1, [write], 0, None)
            vk.vkCmdBindDescriptorSets(self.handle, _POINT, pipeline.layout, 0, 1, [set_], len(offsets or ()), offsets)
        if data := pushed if isinstance(pushed, bytes) else struct.pack(f"{len(pushed)}I", *pushed):
            vk.vkCmdPushConstants(self.handle, pipeline.layout, _STAGE, 0, len(data), vk.ffi.from_buffer(data))

    def launch(self, pipeline, parts, pushed=(), groups=1, offsets=None):
        self.bind(pipeline, parts, pushed, offsets)
        vk.vkCmdDispatch(self.handle, groups, 1, 1)

    def copy(self, source, target):
        vk.vkCmdCopyBuffer(self.handle, source.handle, target.handle, 1, [vk.VkBufferCopy(0, 0, target.size)])

    def barrier(self, source=ALL, target=ALL, flushed=WRITE, seen=READ | WRITE, part=None):
        if part is None:
            memory = [vk.VkMemoryBarrier(srcAccessMask=flushed, dstAccessMask=seen)]
            vk.vkCmdPipelineBarrier(self.handle, source, target, 0, 1, memory, 0, None, 0, None)
        else:
            covered = {"buffer": part.buffer, "offset": part.offset, "size": part.range}
            buffers = [vk.VkBufferMemoryBarrier(srcAccessMask=flushed, dstAccessMask=seen, **covered)]
            vk.vkCmdPipelineBarrier(self.handle, source, target, 0, 0, None, 1, buffers, 0, None)

    def ended(self):
        if not self._has_ended:
            vk.vkEndCommandBuffer(self.handle)
        self._has_ended = True
        return self.handle
