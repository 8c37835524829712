"""Vulkan's copies to, from and between images, as copies of bytes."""

from typing import NamedTuple

from spvdbg.case.images.model import Image, Texel
from spvdbg.case.steps import Copy, Repeat
from spvdbg.spirv.reflect import Triple


class Pitches(NamedTuple):
    """One end of a copy: where its first texel lies, and the bytes from one row, and one plane, to the next."""

    buffer: str
    offset: int
    row: int
    plane: int
    """A plane is a layer, or a slice of a 3D image."""
    layout: str = ""

    @classmethod
    def in_image(cls, buffer: str, image: Image, first: Texel, layout: str = "") -> "Pitches":
        width, height, _ = image.extent_at(first.level)
        row = width * image.format.texel_bytes
        return cls(buffer, image.offset_of(first), row, row * height, layout)


def copy_of_texels(source: Pitches, target: Pitches, counts: Triple, texel_bytes: int) -> Copy:
    """Of so many texels in a row, rows and planes, in as few pieces as can be."""
    texels, rows, planes = counts
    size = texels * texel_bytes
    repeats: list[Repeat] = []
    for each in (Repeat(rows, source.row, target.row), Repeat(planes, source.plane, target.plane)):
        if not repeats and each.source_stride == each.target_stride == size:
            size *= each.times
        elif each.times > 1:
            repeats.append(each)
    offsets = source.offset, target.offset
    return Copy(source.buffer, target.buffer, size, *offsets, tuple(repeats), source.layout, target.layout)
