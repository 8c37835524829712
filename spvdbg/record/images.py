"""A journal's images, views and samplers, as a case has them."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from spvdbg import limits
from spvdbg.case.images.entries import read_image_view, view_entry
from spvdbg.case.images.formats import CHANNELS, FORMATS, FORMATS_BY_NUMBER, FORMATS_BY_SPIRV_NAME, TexelFormat
from spvdbg.case.images.model import CUBE_FACES, AddressMode, Border, Filter, Image, ImageView, Sampler, ViewKind
from spvdbg.case.steps import View
from spvdbg.errors import SpvdbgError
from spvdbg.record.journal import Event, Journal, Unfollowed, Use
from spvdbg.spirv.types import ImageType

# By VkImageLayout. Others, which compute work has no use for, go by their numbers.
_LAYOUTS = {0: "UNDEFINED", 1: "GENERAL", 2: "COLOR_ATTACHMENT_OPTIMAL", 5: "SHADER_READ_ONLY_OPTIMAL"}
_LAYOUTS |= {6: "TRANSFER_SRC_OPTIMAL", 7: "TRANSFER_DST_OPTIMAL", 8: "PREINITIALIZED", 1000001002: "PRESENT_SRC_KHR"}
_LAYOUTS |= {1000111000: "SHARED_PRESENT_KHR", 1000314000: "READ_ONLY_OPTIMAL", 1000314001: "ATTACHMENT_OPTIMAL"}
_SWIZZLES = {1: "0", 2: "1", 3: "R", 4: "G", 5: "B", 6: "A"}  # by VkComponentSwizzle
_HIGHEST_LOD = 1000.0  # VK_LOD_CLAMP_NONE
_PLAIN_FORMATS = {"int32": "R32_SINT", "uint32": "R32_UINT", "int64": "R64_SINT", "uint64": "R64_UINT"}


class JournalImages:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._views: dict[tuple[int, int], ImageView] = {}
        self._samplers: dict[int, Sampler] = {}
        uses = (use for each in journal.steps for use in each.event.uses) if journal.images else ()
        self._aliased = {each.memory for each in uses if each.is_aliased}

    def __contains__(self, use: Use) -> bool:
        return use.memory in self._journal.images

    def whole(self, use: Use) -> Use:
        """A use of part of an image is widened to all of it, since a case has an image whole or not at all."""
        return Use(use.role, use.memory, 0, self._journal.images[use.memory].size, use.name) if use in self else use

    def image(self, use: Use) -> Image:
        made = self._journal.images[use.memory]
        if made.size > limits.IMAGE_BYTES.most:
            raise Unfollowed("an image of 2 GiB or more")
        return Image(texel_format(made.format), made.extent[: made.dimensions], made.layers, made.levels)

    def view(self, use: Use) -> ImageView:
        if (use.view, use.layout) not in self._views:
            self._views[use.view, use.layout] = _checked(self._view(use, self._journal.objects[use.view]))
        return self._views[use.view, use.layout]

    def _view(self, use: Use, view: Event) -> ImageView:
        return ImageView(
            self.image(use),
            get_args(ViewKind)[view.kind],
            texel_format(view.format),
            range(view.first_level, view.first_level + view.levels),
            range(view.first_layer, view.first_layer + view.layers),
            "".join(_SWIZZLES.get(each, own) for each, own in zip(view.swizzle, CHANNELS, strict=True)),
            self.layout(use, use.layout),
        )

    def sampler(self, id_: int) -> Sampler:
        if id_ not in self._samplers:
            self._samplers[id_] = _sampler(self._journal.objects[id_])
        return self._samplers[id_]

    def layout(self, use: Use, number: int) -> str:
        """Empty for a buffer, and for an image whose layout may change with no barrier in the journal."""
        made, unseen = self._journal.images.get(use.memory), self._journal.unseen
        if not made or made.is_shared or "layouts" in unseen or (made.can_be_drawn and "passes" in unseen):
            return ""
        return _LAYOUTS.get(number, f"LAYOUT_{number}")

    def old_layout(self, use: Use, barrier: Event) -> str:
        """Empty where it can't be held against the program."""
        layout = self.layout(use, barrier.layout)
        if barrier.changes_owner:  # Both queues state the one change.
            return ""
        # What is discarded may be written again with no step to show it.
        may_be_refilled = "texels" in self._journal.unseen or self._journal.images[use.memory].is_linear
        return "" if layout == "UNDEFINED" and may_be_refilled else layout

    def is_aliased(self, use: Use) -> bool:
        return use.memory in self._aliased

    def is_linear(self, use: Use) -> bool:
        return bool(self._journal.images[use.memory].is_linear)

    def is_fresh(self, use: Use) -> bool:
        """Whether it starts with no contents, and only the journal's steps can give it any."""
        may_be_written_unseen = "texels" in self._journal.unseen or self.is_linear(use) or self.is_aliased(use)
        return self.first_layout(use) == "UNDEFINED" and not may_be_written_unseen

    def first_layout(self, use: Use) -> str:
        """Empty if the journal may lack the first barriers."""
        if "selection" in (self._journal.stopped, *self._journal.partial):
            return ""
        return self.layout(use, self._journal.images[use.memory].layout)


def texel_format(number: int) -> TexelFormat:
    if number not in FORMATS_BY_NUMBER:
        from vulkan import ffi  # which needs the loader

        raise Unfollowed(f"the format {ffi.string(ffi.cast('VkFormat', number)).removeprefix('VK_FORMAT_')}")
    return FORMATS_BY_NUMBER[number]


def _checked(view: ImageView) -> ImageView:
    """One that Vulkan forbids would keep the whole case from being read."""
    try:
        read_image_view(view_entry(View("image", 0, texels=view)), view.image, view.image.nbytes, "it")
    except SpvdbgError:
        raise Unfollowed("a view that doesn't fit its image") from None
    return view


def _sampler(made: Event) -> Sampler:
    magnified, minified, between_levels = (get_args(Filter)[each] for each in made.filters)
    u, v, w = (get_args(AddressMode)[each] for each in made.address_modes)
    bias, lowest, highest = _lods(bytes.fromhex(made.hex))
    if not lowest <= highest:
        raise Unfollowed("a sampler whose minLod is above its maxLod")
    border = get_args(Border)[made.border // 2]  # each has floats, then integers
    return Sampler(
        magnified, minified, between_levels, (u, v, w), border, bool(made.unnormalized), bias, lowest, highest
    )


def _lods(data: bytes) -> Iterator[float]:
    return (max(-_HIGHEST_LOD, min(each, _HIGHEST_LOD)) for each in struct.unpack("<3f", data))


def smallest_view(declared: ImageType) -> ImageView:
    """One that fits what a shader declares."""
    if declared.is_multisampled:
        raise Unfollowed("multisampling")
    plain = FORMATS[_PLAIN_FORMATS.get(declared.sampled_dtype, "R32_SFLOAT")]
    format_ = FORMATS_BY_SPIRV_NAME.get(declared.format, plain)
    kind: ViewKind | None = next((each for each in get_args(ViewKind) if each == declared.view_kind), None)
    if kind is None:
        raise Unfollowed(f"an image of the dimension {declared.dim}")
    layers = CUBE_FACES if declared.dim == "Cube" else 1
    return replace(ImageView.whole(Image(format_, (1,) * declared.dimensions, layers)), kind=kind)
