"""The uncompressed colour formats, after the Vulkan specification's chapter on formats."""

import re
from typing import Literal, NamedTuple, cast

Numeric = Literal["UNORM", "SNORM", "UINT", "SINT", "SFLOAT", "UFLOAT", "SRGB"]
CHANNELS = "RGBA"
ALPHA = 3
HALF_BITS = 15
"""Without its sign. The unsigned floats of 10 and 11 bits are the first of those."""
_SPIRV_SUFFIXES = {"UNORM": "", "SNORM": "Snorm", "UINT": "ui", "SINT": "i", "SFLOAT": "f"}
_SPIRV_PACKED = {
    "A2B10G10R10_UNORM_PACK32": "Rgb10A2",
    "A2B10G10R10_UINT_PACK32": "Rgb10a2ui",
    "B10G11R11_UFLOAT_PACK32": "R11fG11fB10f",
}


class Channel(NamedTuple):
    component: int
    """Among red, green, blue and alpha."""
    bits: int
    first_bit: int
    """Within the texel."""


class TexelFormat(NamedTuple):
    name: str
    """Vulkan's, without VK_FORMAT_."""
    number: int
    """The VkFormat."""
    numeric: Numeric
    channels: tuple[Channel, ...]
    """From the lowest bit up."""

    @property
    def texel_bytes(self) -> int:
        return sum(each.bits for each in self.channels) // 8

    @property
    def is_packed(self) -> bool:
        """Whether its channels share one word."""
        return any(each.bits % 8 for each in self.channels)

    @property
    def is_integer(self) -> bool:
        """Whether a shader gets integers from it."""
        return self.numeric in ("UINT", "SINT")

    @property
    def is_signed(self) -> bool:
        return self.numeric in ("SINT", "SNORM", "SFLOAT")

    def is_curved(self, channel: Channel) -> bool:
        """Whether it holds that channel along the sRGB curve."""
        return self.numeric == "SRGB" and channel.component != ALPHA

    def codes(self, channel: Channel) -> range:
        """The integers that a channel's bits can be."""
        return range(-(1 << channel.bits - 1), 1 << channel.bits - 1) if self.is_signed else range(1 << channel.bits)

    @property
    def dtype(self) -> str:
        """Of the array that holds such texels."""
        if self.is_packed:
            return f"uint{8 * self.texel_bytes}"
        kind = {"SFLOAT": "float", "SINT": "int", "SNORM": "int"}.get(self.numeric, "uint")
        return f"{kind}{self.channels[0].bits}"

    @property
    def elements(self) -> int:
        """How many of that array's elements make a texel."""
        return 1 if self.is_packed else len(self.channels)

    @property
    def letters(self) -> str:
        """Its channels, from the lowest bit up: `BGRA`."""
        return "".join(CHANNELS[each.component] for each in self.channels)

    @property
    def spirv_name(self) -> str | None:
        """How OpTypeImage names it, if it can."""
        if "_PACK" in self.name:
            return _SPIRV_PACKED.get(self.name)
        if self.letters not in ("R", "RG", "RGBA") or self.numeric not in _SPIRV_SUFFIXES:
            return None
        return f"{self.letters.title()}{self.channels[0].bits}{_SPIRV_SUFFIXES[self.numeric]}"

    def __repr__(self) -> str:
        return self.name


def _named(name: str, number: int) -> TexelFormat:
    """A name lists its channels in the order of their bytes, but those of a packed format from the highest bit down."""
    layout, numeric, *packing = name.split("_")
    listed = re.findall(r"([RGBA])(\d+)", layout)
    channels: list[Channel] = []
    for letter, bits in reversed(listed) if packing else listed:
        channels.append(Channel(CHANNELS.index(letter), int(bits), sum(each.bits for each in channels)))
    return TexelFormat(name, number, cast(Numeric, numeric), tuple(channels))


# Each numeric format, with how far its VkFormat lies from its family's first.
_BYTES = {"UNORM": 0, "SNORM": 1, "UINT": 4, "SINT": 5, "SRGB": 6}
_TEN_BITS = {"UNORM": 0, "SNORM": 1, "UINT": 4, "SINT": 5}
_HALVES = {"UNORM": 0, "SNORM": 1, "UINT": 4, "SINT": 5, "SFLOAT": 6}
_WORDS = {"UINT": 0, "SINT": 1, "SFLOAT": 2}
_FAMILIES = (
    ("R4G4B4A4_{}_PACK16", 2, {"UNORM": 0}),
    ("B4G4R4A4_{}_PACK16", 3, {"UNORM": 0}),
    ("R5G6B5_{}_PACK16", 4, {"UNORM": 0}),
    ("B5G6R5_{}_PACK16", 5, {"UNORM": 0}),
    ("A1R5G5B5_{}_PACK16", 8, {"UNORM": 0}),
    ("R8_{}", 9, _BYTES),
    ("R8G8_{}", 16, _BYTES),
    ("R8G8B8_{}", 23, _BYTES),
    ("R8G8B8A8_{}", 37, _BYTES),
    ("B8G8R8A8_{}", 44, _BYTES),
    ("A8B8G8R8_{}_PACK32", 51, _BYTES),
    ("A2R10G10B10_{}_PACK32", 58, _TEN_BITS),
    ("A2B10G10R10_{}_PACK32", 64, _TEN_BITS),
    ("R16_{}", 70, _HALVES),
    ("R16G16_{}", 77, _HALVES),
    ("R16G16B16_{}", 84, _HALVES),
    ("R16G16B16A16_{}", 91, _HALVES),
    ("R32_{}", 98, _WORDS),
    ("R32G32_{}", 101, _WORDS),
    ("R32G32B32_{}", 104, _WORDS),
    ("R32G32B32A32_{}", 107, _WORDS),
    ("R64_{}", 110, {"UINT": 0, "SINT": 1}),
    ("B10G11R11_{}_PACK32", 122, {"UFLOAT": 0}),
)
FORMATS = {
    family.format(numeric): _named(family.format(numeric), first + step)
    for family, first, steps in _FAMILIES
    for numeric, step in steps.items()
}
FORMATS_BY_NUMBER = {each.number: each for each in FORMATS.values()}
FORMATS_BY_SPIRV_NAME = {each.spirv_name: each for each in FORMATS.values() if each.spirv_name}
