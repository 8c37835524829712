"""A launch's images, samplers and texel buffers.

A case's texels stay in its buffers. Each image is made for one launch, filled from its buffer, and copied back.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, get_args

import vulkan as vk

from spvdbg.case.images.model import AddressMode, Border, BoundSampler, Filter, Image, ImageView, ViewKind
from spvdbg.case.images.sampling import has_integer_border
from spvdbg.case.steps import Launch
from spvdbg.devices.vulkan.calls import ffi, lib
from spvdbg.devices.vulkan.formats import NotOffered, check_format
from spvdbg.devices.vulkan.memory import FOR_IMAGES, Range, allocate
from spvdbg.devices.vulkan.queue import Queue
from spvdbg.spirv.reflect import Binding

_COLOUR, _GENERAL = vk.VK_IMAGE_ASPECT_COLOR_BIT, vk.VK_IMAGE_LAYOUT_GENERAL
_TRANSFERS = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
_SWIZZLES = {"0": 1, "1": 2, "R": 3, "G": 4, "B": 5, "A": 6}  # VkComponentSwizzle
_IDENTITY = "RGBA"

Place = tuple[int, int, int]
"""A binding, a set and an element."""


class _BoundImage(NamedTuple):
    name: str
    place: Place
    texels: ImageView
    binding: Binding

    @property
    def usage(self) -> int:
        is_storage = self.binding.kind == "storage-image"
        return int(vk.VK_IMAGE_USAGE_STORAGE_BIT if is_storage else vk.VK_IMAGE_USAGE_SAMPLED_BIT)

    @property
    def is_slice(self) -> bool:
        """Whether it sees part of a 3D image as a 2D one."""
        return len(self.texels.image.extent) == 3 and self.texels.kind != "3d"


class _Filled(NamedTuple):
    handle: Any
    image: Image
    source: Range
    is_written: bool


class LaunchImages:
    """They last as long as `made`."""

    def __init__(self, queue: Queue, launch: Launch, range_of: Callable[[str], Range], made: ExitStack) -> None:
        self._queue, self._launch, self._made = queue, launch, made
        self._filled: list[_Filled] = []
        self.views: dict[Place, Any] = {}
        """Each VkImageView or VkBufferView."""
        self.samplers = {each.place: self._sampler(each) for each in launch.samplers}
        sharing: dict[tuple[Range, Image], list[_BoundImage]] = defaultdict(list)
        for each in _bound(launch):
            check_format(queue, launch, each.binding, each.name, each.texels)
            if each.texels.kind == "buffer":
                self.views[each.place] = self._buffer_view(each, range_of(each.name))
            else:
                sharing[range_of(each.name), each.texels.image].append(each)
        for (source, image), users in sharing.items():
            handle = self._image(image, users)
            self._filled.append(_Filled(handle, image, source, any(each.binding.written for each in users)))
            self.views |= {each.place: self._image_view(handle, each) for each in users}

    def fill(self) -> None:
        commands = self._queue.begin()
        for each in self._filled:
            _make_general(commands, each)
            regions = _regions(each)
            lib.vkCmdCopyBufferToImage(commands, each.source[0], each.handle, _GENERAL, len(regions), regions)
        self._queue.finish()

    def copy_back(self) -> None:
        commands = self._queue.begin()
        for each in (each for each in self._filled if each.is_written):
            regions = _regions(each)
            lib.vkCmdCopyImageToBuffer(commands, each.handle, _GENERAL, each.source[0], len(regions), regions)
        self._queue.finish()

    def _image(self, image: Image, users: list[_BoundImage]) -> Any:
        queue, usage, flags = self._queue, _TRANSFERS, 0
        for each in users:
            usage |= each.usage
            flags |= _flags_for(each)
            if each.is_slice:
                self._check_slice(each)
        self._check_size(users[0].name, image, usage, flags)
        handle = queue.make(
            "Image",
            self._made,
            flags=flags,
            imageType=len(image.extent) - 1,
            format=image.format.number,
            extent=vk.VkExtent3D(*image.extent_at(0)),
            mipLevels=image.levels,
            arrayLayers=image.layers,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=usage,
        )
        needs = vk.vkGetImageMemoryRequirements(queue.device, handle)
        memory, _ = allocate(queue, needs.size, needs.memoryTypeBits, FOR_IMAGES)
        self._made.callback(vk.vkFreeMemory, queue.device, memory, None)
        vk.vkBindImageMemory(queue.device, handle, memory, 0)
        return handle

    def _check_slice(self, bound: _BoundImage) -> None:
        feature = "image2DViewOf3D" if bound.binding.kind == "storage-image" else "sampler2DViewOf3D"
        if bound.texels.kind != "2d":
            raise NotOffered(f"{bound.name} is a 3D image that is bound as a 2D array, which no descriptor may be")
        if feature not in self._queue.enabled:
            raise NotOffered(f"{bound.name} is a 3D image that is bound as a 2D one, which needs {feature}")

    def _check_size(self, name: str, image: Image, usage: int, flags: int) -> None:
        queue, kind = self._queue, f"{len(image.extent)}D image of {image.format.name}"
        try:
            most = vk.vkGetPhysicalDeviceImageFormatProperties(
                queue.physical, image.format.number, len(image.extent) - 1, vk.VK_IMAGE_TILING_OPTIMAL, usage, flags
            )
        except vk.VkErrorFormatNotSupported:
            raise NotOffered(f"{name} is a {kind}, which {queue.name} doesn't offer for this use") from None
        width, height, depth = image.extent_at(0)
        for what, count, limit in (
            ("texels in a row", width, most.maxExtent.width),
            ("rows", height, most.maxExtent.height),
            ("slices", depth, most.maxExtent.depth),
            ("layers", image.layers, most.maxArrayLayers),
            ("levels", image.levels, most.maxMipLevels),
            ("bytes", image.nbytes, most.maxResourceSize),
        ):
            if count > limit:
                raise NotOffered(f"{name} has {count:,} {what}, and {queue.name} allows a {kind} {limit:,}")

    def _image_view(self, handle: Any, bound: _BoundImage) -> Any:
        texels = bound.texels
        if texels.kind == "cube-array" and "imageCubeArray" not in self._queue.enabled:
            raise NotOffered(f"{bound.name} is bound as an array of cubes, which needs imageCubeArray")
        swizzle = [0] * 4 if texels.swizzle == _IDENTITY else [_SWIZZLES[each] for each in texels.swizzle]
        parts = texels.levels.start, len(texels.levels), texels.layers.start, len(texels.layers)
        # Its format need not suit what the image's other views are for.
        usage = vk.VkImageViewUsageCreateInfo(usage=bound.usage)
        return self._queue.make(
            "ImageView",
            self._made,
            pNext=usage,
            image=handle,
            viewType=get_args(ViewKind).index(texels.kind),
            format=texels.format.number,
            components=vk.VkComponentMapping(*swizzle),
            subresourceRange=vk.VkImageSubresourceRange(_COLOUR, *parts),
        )

    def _buffer_view(self, bound: _BoundImage, source: Range) -> Any:
        queue, image = self._queue, bound.texels.image
        if not 0 < (count := image.extent[0]) <= (most := queue.limits.maxTexelBufferElements):
            raise NotOffered(f"{bound.name} has {count:,} texels, and {queue.name} allows a texel buffer 1 to {most:,}")
        handle, offset, _ = source
        return queue.make(
            "BufferView", self._made, buffer=handle, format=image.format.number, offset=offset, range=image.nbytes
        )

    def _sampler(self, bound: BoundSampler) -> Any:
        sampler, filters = bound.sampler, get_args(Filter)
        modes = [get_args(AddressMode).index(each) for each in sampler.address_modes]
        is_integer = has_integer_border(self._launch, bound)
        # Vulkan lets a sampler that counts texels have only one level.
        has_levels = not sampler.unnormalized
        return self._queue.make(
            "Sampler",
            self._made,
            magFilter=filters.index(sampler.mag_filter),
            minFilter=filters.index(sampler.min_filter),
            mipmapMode=filters.index(sampler.mipmap_mode) if has_levels else 0,
            addressModeU=modes[0],
            addressModeV=modes[1],
            addressModeW=modes[2],
            mipLodBias=sampler.lod_bias,
            minLod=sampler.min_lod if has_levels else 0,
            maxLod=sampler.max_lod if has_levels else 0,
            borderColor=2 * get_args(Border).index(sampler.border) + is_integer,  # each has floats, then integers
            unnormalizedCoordinates=sampler.unnormalized,
        )


def _bound(launch: Launch) -> list[_BoundImage]:
    return [
        _BoundImage(view.buffer, view.place, view.texels, binding)
        for binding in launch.interface.bindings
        for view in launch.views
        if binding.image and view.texels and (view.set, view.binding) == (binding.set or 0, binding.binding or 0)
    ]


def _flags_for(bound: _BoundImage) -> int:
    flags, texels = 0, bound.texels
    if texels.format != texels.image.format:
        flags |= vk.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT | lib.VK_IMAGE_CREATE_EXTENDED_USAGE_BIT
    if texels.kind.startswith("cube"):
        flags |= vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT
    if bound.is_slice:
        flags |= lib.VK_IMAGE_CREATE_2D_VIEW_COMPATIBLE_BIT_EXT
    return flags


def _make_general(commands: Any, filled: _Filled) -> None:
    barrier = vk.VkImageMemoryBarrier(
        dstAccessMask=vk.VK_ACCESS_TRANSFER_WRITE_BIT,
        oldLayout=vk.VK_IMAGE_LAYOUT_UNDEFINED,
        newLayout=_GENERAL,
        image=filled.handle,
        subresourceRange=vk.VkImageSubresourceRange(_COLOUR, 0, filled.image.levels, 0, filled.image.layers),
    )
    stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
    lib.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, ffi.NULL, 0, ffi.NULL, 1, ffi.addressof(barrier))


def _regions(filled: _Filled) -> Any:
    """One for each level."""
    image, (_, offset, _) = filled.image, filled.source
    regions = [
        {
            "bufferOffset": offset + image.part(level, range(image.layers))[0],
            "imageSubresource": (_COLOUR, level, 0, image.layers),
            "imageExtent": image.extent_at(level),
        }
        for level in range(image.levels)
    ]
    return ffi.new("VkBufferImageCopy[]", regions)
