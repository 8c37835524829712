"""A tiny engine on plain Vulkan: three layers, each a gain and a softmax. Its rows should sum to 1, and don't.

An argument names another source file for the softmax.
"""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import vulkan as vk

ROWS, WIDTH, GAINS = 16, 4, (2, 200, 2)
SIZE = 4 * ROWS * WIDTH
STAGE, POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER

instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(), None)
physical = vk.vkEnumeratePhysicalDevices(instance)[0]
queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=0, pQueuePriorities=[1.0])]
device = vk.vkCreateDevice(physical, vk.VkDeviceCreateInfo(pQueueCreateInfos=queues), None)


def mapped_buffer():
    info = vk.VkBufferCreateInfo(size=SIZE, usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
    buffer = vk.vkCreateBuffer(device, info, None)
    needs, offered = vk.vkGetBufferMemoryRequirements(device, buffer), vk.vkGetPhysicalDeviceMemoryProperties(physical)
    wanted = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
    fitting = (at for at in range(offered.memoryTypeCount) if needs.memoryTypeBits >> at & 1)
    type_ = next(at for at in fitting if offered.memoryTypes[at].propertyFlags & wanted == wanted)
    memory = vk.vkAllocateMemory(
        device, vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=type_), None
    )
    vk.vkBindBufferMemory(device, buffer, memory, 0)
    values = np.frombuffer(vk.vkMapMemory(device, memory, 0, SIZE, 0), "f4").reshape(ROWS, WIDTH)
    return vk.VkDescriptorBufferInfo(buffer, 0, SIZE), values


def pipeline(file):
    code = subprocess.check_output(["glslc", "-g", file, "-o", "-"], cwd=Path(__file__).parent)
    module = vk.vkCreateShaderModule(device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None)
    stage = vk.VkPipelineShaderStageCreateInfo(stage=STAGE, module=module, pName="main")
    info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
    return vk.vkCreateComputePipelines(device, vk.VK_NULL_HANDLE, 1, [info], None)[0]


(weights_range, weights), (scores_range, _) = mapped_buffer(), mapped_buffer()
weights[:] = np.random.default_rng(0).random((ROWS, WIDTH))

bindings = [vk.VkDescriptorSetLayoutBinding(at, STORAGE, 1, STAGE) for at in range(2)]
set_layout = vk.vkCreateDescriptorSetLayout(device, vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings), None)
info = vk.VkPipelineLayoutCreateInfo(
    pSetLayouts=[set_layout], pPushConstantRanges=[vk.VkPushConstantRange(STAGE, 0, 8)]
)
layout = vk.vkCreatePipelineLayout(device, info, None)
kernels = pipeline("sharpen.comp"), pipeline(sys.argv[1] if sys.argv[1:] else "softmax.comp")

info = vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=[vk.VkDescriptorPoolSize(STORAGE, 2)])
info = vk.VkDescriptorSetAllocateInfo(
    descriptorPool=vk.vkCreateDescriptorPool(device, info, None), pSetLayouts=[set_layout]
)
descriptors = vk.vkAllocateDescriptorSets(device, info)[0]
write = vk.VkWriteDescriptorSet(
    dstSet=descriptors, descriptorType=STORAGE, pBufferInfo=[weights_range, scores_range], descriptorCount=2
)
vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)

pool = vk.vkCreateCommandPool(device, vk.VkCommandPoolCreateInfo(), None)
commands = vk.vkAllocateCommandBuffers(device, vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1))[
    0
]
vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
vk.vkCmdBindDescriptorSets(commands, POINT, layout, 0, 1, [descriptors], 0, None)
seen = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
barrier = vk.VkMemoryBarrier(srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT, dstAccessMask=seen)
compute = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
for gain in GAINS:
    vk.vkCmdPushConstants(commands, layout, STAGE, 0, 8, vk.ffi.from_buffer(struct.pack("If", WIDTH, gain)))
    for kernel in kernels:
        vk.vkCmdBindPipeline(commands, POINT, kernel)
        vk.vkCmdDispatch(commands, ROWS // 8, 1, 1)
        vk.vkCmdPipelineBarrier(
            commands, compute, compute | vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, [barrier], 0, None, 0, None
        )
vk.vkEndCommandBuffer(commands)
queue = vk.vkGetDeviceQueue(device, 0, 0)
vk.vkQueueSubmit(queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
vk.vkQueueWaitIdle(queue)
print(f"{np.isclose(weights.sum(axis=1), 1).sum()} of {ROWS} rows sum to 1.")
