"""Vulkan's type for each of a shader's descriptors."""

import vulkan as vk

from spvdbg.spirv.reflect import DescriptorKind, Interface

STORAGE, UNIFORM = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
_TYPES: dict[DescriptorKind, int] = {
    "storage": STORAGE,
    "uniform": UNIFORM,
    "storage-image": vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE,
    "sampled-image": vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
    "combined-image-sampler": vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
    "sampler": vk.VK_DESCRIPTOR_TYPE_SAMPLER,
    "storage-texel-buffer": vk.VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER,
    "uniform-texel-buffer": vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER,
}
_FOR_SAMPLING = {_TYPES["sampler"], _TYPES["sampled-image"], _TYPES["combined-image-sampler"]}


def descriptor_types(interface: Interface) -> dict[tuple[int, int], int]:
    """By set and binding. An image and a sampler that share a binding are two halves of one combined descriptor."""
    types: dict[tuple[int, int], int] = {}
    for each in interface.bindings:
        place, type_ = (each.set or 0, each.binding or 0), _TYPES[each.kind]
        other = types.get(place, type_)
        types[place] = _TYPES["combined-image-sampler"] if other != type_ and other in _FOR_SAMPLING else type_
    return types
