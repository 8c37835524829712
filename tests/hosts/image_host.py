"""Just enough more of a Vulkan program for images. Every image holds one float in a texel, unless it is told not to."""

from typing import NamedTuple

import numpy as np
import vulkan as vk

from tests.hosts.host import ALL, READ, STORAGE, WRITE, Host

UNDEFINED, GENERAL = vk.VK_IMAGE_LAYOUT_UNDEFINED, vk.VK_IMAGE_LAYOUT_GENERAL
READ_ONLY, PREINITIALIZED = vk.VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, vk.VK_IMAGE_LAYOUT_PREINITIALIZED
SOURCE, TARGET = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
WRITTEN, SAMPLED = vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER
COLOUR, FLOAT = vk.VK_IMAGE_ASPECT_COLOR_BIT, vk.VK_FORMAT_R32_SFLOAT
FOR_SHADERS = vk.VK_IMAGE_USAGE_SAMPLED_BIT | vk.VK_IMAGE_USAGE_STORAGE_BIT
FOR_TRANSFERS = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
STAGE, POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
THE_REST = 2**32 - 1
_HEAD = "layout(local_size_x = 4, local_size_y = 4) in;\n#define AT ivec2(gl_GlobalInvocationID)\n"


class Image(NamedTuple):
    handle: object
    memory: object
    format: int
    aspect: int

    def part(self, level=None, layer=None):
        levels, layers = ((0, THE_REST) if each is None else (each, 1) for each in (level, layer))
        return vk.VkImageSubresourceRange(self.aspect, *levels, *layers)


def layers_of(level=0, layer=0, count=1):
    return vk.VkImageSubresourceLayers(COLOUR, level, layer, count)


class ImageHost(Host):
    def __init__(self, **options):
        super().__init__(
            chain=vk.VkPhysicalDeviceVulkan13Features(synchronization2=True, dynamicRendering=True), **options
        )
        self.nearest = self.sampler()

    def sampler(self, **fields):
        return vk.vkCreateSampler(self.device, vk.VkSamplerCreateInfo(**fields), None)

    def image(self, name, extent=(4, 4, 1), memory=None, aspect=COLOUR, **fields):
        plain = {"imageType": 1 + (extent[2] > 1), "format": FLOAT, "mipLevels": 1, "arrayLayers": 1, "samples": 1}
        info = vk.VkImageCreateInfo(extent=vk.VkExtent3D(*extent), **plain | {"usage": FOR_SHADERS} | fields)
        handle = vk.vkCreateImage(self.device, info, None)
        size = vk.vkGetImageMemoryRequirements(self.device, handle).size
        memory = memory or vk.vkAllocateMemory(self.device, vk.VkMemoryAllocateInfo(allocationSize=size), None)
        vk.vkBindImageMemory(self.device, handle, memory, 0)
        self.name(handle, vk.VK_OBJECT_TYPE_IMAGE, name)
        return Image(handle, memory, info.format, aspect)

    def view(self, image, layout=GENERAL, level=0, layer=0, sampler=None, **fields):
        """As a descriptor has it."""
        plain = {"viewType": vk.VK_IMAGE_VIEW_TYPE_2D, "format": image.format}
        info = vk.VkImageViewCreateInfo(image=image.handle, subresourceRange=image.part(level, layer), **plain | fields)
        return vk.VkDescriptorImageInfo(sampler or self.nearest, vk.vkCreateImageView(self.device, info, None), layout)

    def kernel(self, source, kinds, pushed=False, immutable=None, late=False):
        """`kinds` has each binding's type, and `immutable` a sampler for the first."""
        slots = [vk.VkDescriptorSetLayoutBinding(at, kind, 1, STAGE) for at, kind in enumerate(kinds)]
        if immutable:
            slots[0] = vk.VkDescriptorSetLayoutBinding(0, kinds[0], 1, STAGE, [immutable])
        flags = vk.VkDescriptorSetLayoutBindingFlagsCreateInfo(pBindingFlags=[int(late)] * len(kinds))
        info = vk.VkDescriptorSetLayoutCreateInfo(pNext=flags, flags=int(pushed) | 2 * late, pBindings=slots)
        return self.pipeline_for(_HEAD + source, info)._replace(kind=kinds, is_pushed=pushed)

    def write_set(self, set_, kernel, descriptors):
        writes = _writes(set_, kernel, descriptors)
        vk.vkUpdateDescriptorSets(self.device, len(writes), writes, 0, None)
        return set_

    def launch(self, commands, kernel, *descriptors, set_=None):
        """Of one workgroup. With no descriptors and no set, it keeps those that are bound."""
        vk.vkCmdBindPipeline(commands.handle, POINT, kernel.handle)
        if descriptors and kernel.is_pushed:
            writes = _writes(None, kernel, descriptors)
            push = vk.vkGetDeviceProcAddr(self.device, "vkCmdPushDescriptorSetKHR")
            push(commands.handle, POINT, kernel.layout, 0, len(writes), writes)
        elif descriptors or set_:
            set_ = set_ or self.write_set(self.descriptor_set(kernel), kernel, descriptors)
            vk.vkCmdBindDescriptorSets(commands.handle, POINT, kernel.layout, 0, 1, [set_], 0, None)
        vk.vkCmdDispatch(commands.handle, 1, 1, 1)

    def draw_nothing(self, commands):
        """With a pipeline that discards all that it draws."""
        module = self.module("void main() { gl_Position = vec4(0); }", "vertex")
        stage = vk.VkPipelineShaderStageCreateInfo(stage=vk.VK_SHADER_STAGE_VERTEX_BIT, module=module, pName="main")
        info = vk.VkGraphicsPipelineCreateInfo(
            pNext=vk.VkPipelineRenderingCreateInfo(pColorAttachmentFormats=[FLOAT]),
            pStages=[stage],
            pVertexInputState=vk.VkPipelineVertexInputStateCreateInfo(),
            pInputAssemblyState=vk.VkPipelineInputAssemblyStateCreateInfo(
                topology=vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
            ),
            pRasterizationState=vk.VkPipelineRasterizationStateCreateInfo(rasterizerDiscardEnable=True, lineWidth=1),
            layout=vk.vkCreatePipelineLayout(self.device, vk.VkPipelineLayoutCreateInfo(), None),
        )
        pipeline = vk.vkCreateGraphicsPipelines(self.device, vk.VK_NULL_HANDLE, 1, [info], None)[0]
        vk.vkCmdBindPipeline(commands.handle, vk.VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline)
        vk.vkCmdDraw(commands.handle, 3, 1, 0, 0)

    def floats(self, count, first=0):
        return self.buffer(np.arange(first, first + count, dtype="f4"))


def _writes(set_, kernel, descriptors):
    def field(kind):
        if kind == STORAGE:
            return "pBufferInfo"
        return "pImageInfo" if kind <= WRITTEN else "pTexelBufferView"

    return [
        vk.VkWriteDescriptorSet(
            dstSet=set_, dstBinding=at, descriptorType=kind, descriptorCount=1, **{field(kind): [each]}
        )
        for at, (kind, each) in enumerate(zip(kernel.kind, descriptors, strict=True))
    ]


def image_barrier(image, old, new, **part):
    return vk.VkImageMemoryBarrier(
        srcAccessMask=WRITE,
        dstAccessMask=READ | WRITE,
        oldLayout=old,
        newLayout=new,
        image=image.handle,
        subresourceRange=image.part(**part),
    )


def change(commands, image, old=GENERAL, new=GENERAL, source=ALL, target=ALL, **part):
    barriers = [image_barrier(image, old, new, **part)]
    vk.vkCmdPipelineBarrier(commands.handle, source, target, 0, 0, None, 0, None, 1, barriers)


def change2(commands, image, old, new, seen=READ | WRITE):
    barrier = vk.VkImageMemoryBarrier2(
        srcStageMask=ALL,
        srcAccessMask=WRITE,
        dstStageMask=ALL,
        dstAccessMask=seen,
        oldLayout=old,
        newLayout=new,
        image=image.handle,
        subresourceRange=image.part(),
    )
    info = vk.VkDependencyInfo(pImageMemoryBarriers=[barrier])
    vk.lib.vkCmdPipelineBarrier2(commands.handle, vk.ffi.addressof(info))


def region(extent=(4, 4, 1), at=(0, 0, 0), layers=None, structure=vk.VkBufferImageCopy, **fields):
    return structure(
        imageSubresource=layers or layers_of(),
        imageOffset=vk.VkOffset3D(*at),
        imageExtent=vk.VkExtent3D(*extent),
        **fields,
    )


def clear(commands, image, value, layout=GENERAL):
    colour = vk.VkClearColorValue(float32=[value] * 4)
    vk.vkCmdClearColorImage(commands.handle, image.handle, layout, colour, 1, [image.part()])
