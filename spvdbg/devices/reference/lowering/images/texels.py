"""Finds, reads and writes one texel."""

import math
from functools import reduce
from typing import NamedTuple

from spvdbg.case.arrays import numpy_dtype
from spvdbg.case.images.formats import ALPHA, CHANNELS
from spvdbg.devices.reference.ir import FLOATS, Node
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.images.conversion import check_fit, decoded_channel, encoded_channel
from spvdbg.devices.reference.lowering.images.descriptors import GivenImage, Level, level_of
from spvdbg.devices.reference.lowering.memory import traits_of
from spvdbg.devices.reference.lowering.pointers import buffer_region
from spvdbg.devices.reference.plan import Access, Region, Site, SiteKind


class FoundTexel(NamedTuple):
    image: GivenImage
    number: Node
    """Among all of the image's."""
    is_reached: Node
    is_left_open: Node | None = None
    """Whether it is out of bounds where a robustness feature allows more than one value, if that matters."""


def number_in(level: Level, coordinates: Value) -> Node:
    number = coordinates[-1]
    for coordinate, size in zip(coordinates[-2::-1], level.sizes[-2::-1], strict=True):
        number = number * size + coordinate
    return level.start + number


def find_texel(c: Context, image: GivenImage, coordinates: Value, level: Node, verb: str) -> FoundTexel:
    """From whole coordinates, which are checked against the view."""
    for each in (*coordinates, level):
        c.sink(each, "an address")
    within = level_of(c, image, level)
    coordinates = coordinates[: len(within.sizes)]
    is_inside = reduce(Node.__and__, (at.below(size) for at, size in zip(coordinates, within.sizes, strict=True)))
    has_level, features = level.below(image.texels.levels), c.plan.features
    robustness = "robustBufferAccess" if image.type.dim == "Buffer" else "robustImageAccess"
    is_left_open = None
    if f"{robustness}2" not in features:
        # Vulkan discards a write outside an image, with or without robustness.
        is_allowed = robustness in features or (verb == "writes" and image.type.dim != "Buffer")
        _report(c, image, "robust" if is_allowed else "bounds", verb, has_level & ~is_inside, coordinates, level)
        _report(c, image, "bounds", verb, ~has_level, coordinates, level)
        if robustness in features and c.marks.are_on:
            is_left_open = image.when & ~is_inside
    return FoundTexel(image, number_in(within, coordinates), image.when & has_level & is_inside, is_left_open)


def _report(c: Context, image: GivenImage, kind: SiteKind, verb: str, when: Node, place: Value, level: Node) -> None:
    if c.plan.checks and not when.is_always(0):
        x, y, z, *_ = (each.resized("i64") for each in (*place, c.builder.zero, c.builder.zero))
        site = c.sites.add(_site(c, image, kind, verb))
        c.builder.effect("report", "void", image.when & when, x | y << 32, z, level.resized("i64", True), detail=site)


def _site(c: Context, image: GivenImage, kind: SiteKind, verb: str) -> Site:
    return Site(kind, c.position, verb, image.variable, c.plan.views[image.view].slot, image.view)


def region_of(c: Context, image: GivenImage) -> Region:
    region = buffer_region(c, c.plan.views[image.view].slot)
    region.volatile |= c.module.decoration(image.variable, "Volatile") is not None
    return region


def _accesses(c: Context, image: GivenImage, writes: bool) -> list[Access]:
    """One for each of the array's elements that make a texel."""
    format_, region, start = image.texels.format, region_of(c, image), c.plan.views[image.view].offset
    size, traits = format_.texel_bytes // format_.elements, traits_of(c, region, atomic=False, writes=writes)
    region.granule = math.gcd(region.granule, size, start)
    volatile = region.volatile or "Volatile" in str(c.instruction.operands)
    common = c.position, image.variable, image.view, format_.dtype, False, volatile, traits
    return [Access(region, format_.texel_bytes, start + at * size, *common) for at in range(format_.elements)]


def _scalar_type(access: Access) -> str:
    bits = 8 * numpy_dtype(access.dtype).itemsize
    return FLOATS[bits] if "float" in access.dtype else f"i{bits}"


def read_texel(c: Context, found: FoundTexel, op: str = "read") -> Value:
    """Red, green, blue and alpha, before the swizzle. One that isn't reached has zeros in its channels.

    With the op `peek`, no check sees it.
    """
    image, format_ = found.image, found.image.texels.format
    region_of(c, image).read = True
    codes = [
        c.builder.effect(op, _scalar_type(each), found.number, found.is_reached, detail=each)
        for each in _accesses(c, image, writes=False)
    ]
    if format_.is_packed:
        codes = [_field(c, codes[0], each.first_bit, each.bits, format_.is_signed) for each in format_.channels]
    pairs = zip(format_.channels, codes, strict=True)
    values = {each.component: decoded_channel(c, format_, each, code) for each, code in pairs}
    model = next(iter(values.values()))
    colour = [values.get(each, model.like(int(each == ALPHA))) for each in range(len(CHANNELS))]
    if found.is_left_open:
        for each in range(len(CHANNELS)) if image.type.dim == "Buffer" else [ALPHA]:
            colour[each] = c.marks.mark(
                "overrun", c.builder.effect("copy", model.type, colour[each]), colour[each], found.is_left_open
            )
    return tuple(colour)


def _field(c: Context, word: Node, start: int, bits: int, is_signed: bool) -> Node:
    field = (word.resized("i32") << 32 - start - bits).apply("ashr" if is_signed else "lshr", 32 - bits)
    return c.marks.mark("bit_field", field, word, variant=f"{start} {bits}")


def swizzled(image: GivenImage, colour: Value) -> Value:
    return tuple(
        colour[CHANNELS.index(each)] if each in CHANNELS else colour[0].like(int(each)) for each in image.texels.swizzle
    )


def write_texel(c: Context, found: FoundTexel, colour: Value) -> None:
    image, format_ = found.image, found.image.texels.format
    if len(colour) < len(format_.channels):
        raise ValueError(f"it gives {len(colour)} components, and {format_.name} has {len(format_.channels)}")
    region_of(c, image).written = True
    if found.is_left_open and image.type.dim == "Buffer":
        c.builder.effect("overrun", "void", found.is_left_open, detail=region_of(c, image))
    codes = []
    for each in format_.channels:
        check_fit(c, format_, each, colour[each.component], found.is_reached, _site(c, image, "range", "writes"))
        codes.append(encoded_channel(c, format_, each, colour[each.component]))
    if format_.is_packed:
        pairs = zip(codes, format_.channels, strict=True)
        word = reduce(Node.__or__, ((code & (1 << each.bits) - 1) << each.first_bit for code, each in pairs))
        codes = [
            c.marks.mark("bit_fields", word, *codes, variant=" ".join(str(each.bits) for each in format_.channels))
        ]
    for access, code in zip(_accesses(c, image, writes=True), codes, strict=True):
        stored = code if code.is_float else code.resized(_scalar_type(access))
        c.builder.effect("write", "void", found.number, found.is_reached, stored, detail=access)
