"""How a buffer's bytes are laid out as an image, and how a shader sees and samples them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from spvdbg.case.images.formats import TexelFormat
from spvdbg.spirv.reflect import Triple

ViewKind = Literal["1d", "2d", "3d", "cube", "1d-array", "2d-array", "cube-array", "buffer"]
Filter = Literal["nearest", "linear"]
AddressMode = Literal["repeat", "mirrored-repeat", "clamp-to-edge", "clamp-to-border", "mirror-clamp-to-edge"]
"""In the order of VkSamplerAddressMode."""
Border = Literal["transparent-black", "opaque-black", "opaque-white"]
CUBE_FACES = 6


class Texel(NamedTuple):
    x: int = 0
    y: int = 0
    z: int = 0
    layer: int = 0
    level: int = 0


@dataclass(frozen=True)
class Image:
    """Its texels are packed tightly: level after level, and in each by layer, z, y and x."""

    format: TexelFormat
    extent: tuple[int, ...]
    """The width of level 0, then its height and its depth, as far as it has those dimensions."""
    layers: int = 1
    levels: int = 1

    def extent_at(self, level: int) -> Triple:
        width, height, depth, *_ = (max(each >> level, 1) for each in (*self.extent, 1, 1))
        return width, height, depth

    @cached_property
    def level_starts(self) -> tuple[int, ...]:
        """How many texels come before each level, and lastly how many there are."""
        starts = [0]
        for level in range(self.levels):
            starts.append(starts[-1] + self.layers * math.prod(self.extent_at(level)))
        return tuple(starts)

    @property
    def nbytes(self) -> int:
        return self.level_starts[-1] * self.format.texel_bytes

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its array. Levels differ in size, so with several it is a list of texels."""
        if self.levels > 1:
            return self.level_starts[-1], self.format.elements
        layers = (self.layers,) if self.layers > 1 else ()
        return *layers, *reversed(self.extent), self.format.elements

    def offset_of(self, texel: Texel) -> int:
        """In bytes."""
        width, height, depth = self.extent_at(texel.level)
        within = ((texel.layer * depth + texel.z) * height + texel.y) * width + texel.x
        return (self.level_starts[texel.level] + within) * self.format.texel_bytes

    def texel_at(self, offset: int) -> Texel:
        """The one that a byte belongs to."""
        index = offset // self.format.texel_bytes
        level = sum(start <= index for start in self.level_starts[1:-1])
        width, height, depth = self.extent_at(level)
        row, x = divmod(index - self.level_starts[level], width)
        plane, y = divmod(row, height)
        layer, z = divmod(plane, depth)
        return Texel(x, y, z, layer, level)

    def describe(self, texel: Texel) -> str:
        """`texel (3, 4) of layer 1`, with only what this image has."""
        place = ", ".join(map(str, texel[: len(self.extent)]))
        words = f"texel ({place})" if len(self.extent) > 1 else f"texel {place}"
        if self.layers > 1:
            words += f" of layer {texel.layer}"
        return f"{words} at level {texel.level}" if self.levels > 1 else words

    def describe_byte(self, offset: int) -> str:
        """`channel G of texel (3, 4)`."""
        texel, format_ = self.describe(self.texel_at(offset)), self.format
        if format_.elements == 1:
            return texel
        element = offset % format_.texel_bytes * format_.elements // format_.texel_bytes
        return f"channel {format_.letters[element]} of {texel}"

    def part(self, level: int, layers: range) -> tuple[int, int]:
        """The offset and the size in bytes of some layers of a level."""
        start = self.offset_of(Texel(layer=layers.start, level=level))
        return start, len(layers) * math.prod(self.extent_at(level)) * self.format.texel_bytes


@dataclass(frozen=True)
class ImageView:
    """A bound buffer's bytes as texels: a VkImageView, or for a texel buffer a VkBufferView."""

    image: Image
    """What the whole buffer holds."""
    kind: ViewKind
    format: TexelFormat
    """The image's own, or another with texels of the same size."""
    levels: range = range(1)
    layers: range = range(1)
    swizzle: str = "RGBA"
    """What the shader gets as red, green, blue and alpha: each a channel, `0` or `1`."""
    layout: str = ""
    """The one that the descriptor states, such as GENERAL. Empty if the case doesn't say."""

    @classmethod
    def whole(cls, image: Image) -> "ImageView":
        kinds: tuple[ViewKind, ...] = ("1d-array", "2d-array") if image.layers > 1 else ("1d", "2d", "3d")
        return cls(image, kinds[len(image.extent) - 1], image.format, range(image.levels), range(image.layers))

    def extent_at(self, level: int) -> Triple:
        """The width, the height, and the depth or the count of layers. The view's first level is its level 0."""
        width, height, depth = self.image.extent_at(self.levels[level])
        return width, height, depth if self.kind == "3d" else len(self.layers)

    def offset_at(self, level: int) -> int:
        """Of the first texel that it has at that level."""
        # Where slices stand in for layers, they lie just as layers do.
        first = Texel(z=self.layers.start) if len(self.image.extent) == 3 else Texel(layer=self.layers.start)
        return self.image.offset_of(first._replace(level=self.levels[level]))

    def is_apart_from(self, other: "ImageView") -> bool:
        """Whether the two are of one image, and share no texel."""
        is_sliced = len(self.image.extent) == 3 and self.kind != other.kind
        has_other_layers = not is_sliced and _are_apart(self.layers, other.layers)
        return self.image == other.image and (has_other_layers or _are_apart(self.levels, other.levels))

    @classmethod
    def of_buffer(cls, format_: TexelFormat, size: int) -> "ImageView":
        """A texel buffer of so many bytes."""
        return cls(Image(format_, (size // format_.texel_bytes,)), "buffer", format_)


def _are_apart(one: range, other: range) -> bool:
    return one.stop <= other.start or other.stop <= one.start


@dataclass(frozen=True)
class Sampler:
    """A VkSampler."""

    mag_filter: Filter = "nearest"
    min_filter: Filter = "nearest"
    mipmap_mode: Filter = "nearest"
    address_modes: tuple[AddressMode, AddressMode, AddressMode] = ("repeat", "repeat", "repeat")
    border: Border = "transparent-black"
    """It has floats or integers, as the image has."""
    unnormalized: bool = False
    """Whether coordinates count texels."""
    lod_bias: float = 0.0
    min_lod: float = 0.0
    max_lod: float = 1000.0


class BoundSampler(NamedTuple):
    """At the place of a view, the two make a combined image sampler."""

    sampler: Sampler
    binding: int
    set: int = 0
    element: int = 0

    @property
    def place(self) -> tuple[int, int, int]:
        return self.binding, self.set, self.element
