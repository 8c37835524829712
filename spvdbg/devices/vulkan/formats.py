"""Whether a driver can use a format as a launch does."""

from collections.abc import Iterator

import vulkan as vk

from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.images.sampling import sampled_through
from spvdbg.case.steps import Launch
from spvdbg.devices.vulkan.queue import Queue
from spvdbg.spirv.analysis.images import image_users
from spvdbg.spirv.reflect import Binding

_LINEAR, _ATOMICS, _TEXEL_ATOMICS = "for linear filtering", "for atomics on images", "for atomics on texel buffers"
_FEATURES = {
    "for storage images": vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT,
    "for sampled images": vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT,
    "for storage texel buffers": vk.VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_BIT,
    "for uniform texel buffers": vk.VK_FORMAT_FEATURE_UNIFORM_TEXEL_BUFFER_BIT,
    _LINEAR: vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT,
    _ATOMICS: vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_ATOMIC_BIT,
    _TEXEL_ATOMICS: vk.VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_ATOMIC_BIT,
}


class NotOffered(Exception):
    """The device lacks something that a launch needs."""


def check_format(queue: Queue, launch: Launch, binding: Binding, name: str, texels: ImageView) -> None:
    properties = vk.vkGetPhysicalDeviceFormatProperties(queue.physical, texels.format.number)
    offered = properties.bufferFeatures if texels.kind == "buffer" else properties.optimalTilingFeatures
    for use in _uses(launch, binding):
        if not offered & _FEATURES[use]:
            raise NotOffered(f"{name} has the format {texels.format.name}, which {queue.name} doesn't offer {use}")


def _uses(launch: Launch, binding: Binding) -> Iterator[str]:
    assert binding.image
    users = image_users(launch.shader, binding.variable)
    is_buffer = binding.image.dim == "Buffer"
    if binding.image.is_storage:
        yield "for storage texel buffers" if is_buffer else "for storage images"
    else:
        yield "for uniform texel buffers" if is_buffer else "for sampled images"
    if any(launch.shader.instructions[each].opcode.startswith("OpAtomic") for each in users):
        yield _TEXEL_ATOMICS if is_buffer else _ATOMICS
    for each in launch.samplers:
        if _is_linear(each.sampler) and binding in sampled_through(launch, each):
            yield _LINEAR


def _is_linear(sampler: Sampler) -> bool:
    return "linear" in (sampler.mag_filter, sampler.min_filter, sampler.mipmap_mode)
