"""Images, views and samplers, to and from their entries in case.json."""

import math

from spvdbg import limits
from spvdbg.case.images.formats import FORMATS, TexelFormat
from spvdbg.case.images.model import CUBE_FACES, BoundSampler, Image, ImageView, Sampler, ViewKind
from spvdbg.case.manifest import BufferEntry2, ImageEntry, SamplerEntry, ViewEntry
from spvdbg.case.steps import View
from spvdbg.errors import SpvdbgError, did_you_mean

_KINDS: dict[int, tuple[ViewKind, ...]] = {
    1: ("1d", "1d-array"),
    2: ("2d", "2d-array", "cube", "cube-array"),
    3: ("3d", "2d", "2d-array"),
}


def read_image(entry: BufferEntry2, subject: str) -> Image | None:
    if entry.image is None:
        return None
    extent, layers, levels = entry.image.extent, entry.image.layers, entry.image.levels
    if len(extent) == 3 and layers > 1:
        raise SpvdbgError(f"{subject} is a 3D image with layers, which Vulkan doesn't have. Remove `layers`.")
    if levels > (most := max(extent).bit_length()):
        raise SpvdbgError(f"{subject} has {levels} levels, and an image of that extent has up to {most}. Give fewer.")
    image = Image(_format(entry.image.format, subject), extent, layers, levels)
    limits.IMAGE_BYTES.check(image.nbytes, subject)
    if (entry.dtype, math.prod(entry.shape)) != (image.format.dtype, math.prod(image.shape)):
        raise SpvdbgError(
            f'{subject} doesn\'t fit its image. Give it "dtype": "{image.format.dtype}", "shape": {list(image.shape)}.'
        )
    return image


def image_entry(image: Image) -> ImageEntry:
    return ImageEntry(image.format.name, image.extent, image.layers, image.levels)


def read_image_view(entry: ViewEntry, image: Image | None, size: int, subject: str) -> ImageView | None:
    """None for a plain view of a buffer, of which it takes `size` bytes."""
    if image is None:
        if (entry.kind, entry.levels, entry.layers, entry.swizzle, entry.layout) != (None, None, None, "RGBA", ""):
            raise SpvdbgError(f"{subject} is of an image, but {entry.buffer!r} has no `image`. Give it one.")
        if entry.format is None:
            return None
        if size < (format_ := _format(entry.format, subject)).texel_bytes:
            raise SpvdbgError(f"{subject} has {size} bytes, too few for one texel of {format_.name}. Enlarge it.")
        return ImageView.of_buffer(format_, size)
    if size != image.nbytes:
        raise SpvdbgError(f"{subject} takes some bytes of an image. Choose `levels` and `layers` instead.")
    format_ = image.format if entry.format is None else _format(entry.format, subject)
    if format_.texel_bytes != image.format.texel_bytes:
        raise SpvdbgError(
            f"{subject} has format {format_.name}, whose texels differ in size from {image.format.name}'s. "
            "Choose one of the same size."
        )
    kind = entry.kind or ImageView.whole(image).kind
    if kind not in (kinds := _KINDS[len(image.extent)]):
        raise SpvdbgError(f"{subject} is {kind}, of a {len(image.extent)}D image. Make it one of: {', '.join(kinds)}.")
    levels = _part(entry.levels, image.levels, "levels", subject)
    # The slices of a 3D image stand in for layers.
    is_sliced = len(image.extent) == 3 and kind != "3d"
    layers = _part(entry.layers, image.extent_at(levels.start)[2] if is_sliced else image.layers, "layers", subject)
    view = ImageView(image, kind, format_, levels, layers, entry.swizzle, entry.layout)
    if problem := _problem_with(view):
        raise SpvdbgError(f"{subject} is {kind}, and must have {problem}. Change its `kind`, `levels` or `layers`.")
    return view


def _problem_with(view: ImageView) -> str | None:
    faces = CUBE_FACES if view.kind.startswith("cube") else 1
    if len(view.layers) != faces and not view.kind.endswith("array"):
        return "six layers" if faces > 1 else "one layer"
    if len(view.layers) % faces:
        return "six layers for each cube"
    if faces > 1 and view.image.extent[0] != view.image.extent[1]:
        return "a square image"
    if len(view.image.extent) == 3 and view.kind != "3d" and len(view.levels) > 1:
        return "one level of its 3D image"
    return None


def view_entry(view: View) -> ViewEntry:
    """With only what differs from a view of the whole image."""
    entry = ViewEntry(view.buffer, *view.place)
    if (texels := view.texels) is None:
        return entry
    if texels.kind == "buffer":
        entry.format = texels.format.name
        return entry
    whole = ImageView.whole(texels.image)
    entry.swizzle, entry.layout = texels.swizzle, texels.layout
    if texels.format != whole.format:
        entry.format = texels.format.name
    if texels.kind != whole.kind:
        entry.kind = texels.kind
    if texels.levels != whole.levels:
        entry.levels = texels.levels.start, texels.levels.stop
    if texels.layers != whole.layers or texels.kind != whole.kind:
        entry.layers = texels.layers.start, texels.layers.stop
    return entry


def read_sampler(entry: SamplerEntry, subject: str) -> BoundSampler:
    limits.DESCRIPTOR_INDEX.check(max(entry.set, entry.binding, entry.element), subject)
    if entry.min_lod > entry.max_lod:
        raise SpvdbgError(f"{subject} has a `min_lod` above its `max_lod`. Exchange them.")
    sampler = Sampler(
        entry.mag_filter,
        entry.min_filter,
        entry.mipmap_mode,
        entry.address_modes,
        entry.border,
        entry.unnormalized,
        entry.lod_bias,
        entry.min_lod,
        entry.max_lod,
    )
    return BoundSampler(sampler, entry.binding, entry.set, entry.element)


def sampler_entry(bound: BoundSampler) -> SamplerEntry:
    return SamplerEntry(*bound.place, **vars(bound.sampler))


def _format(name: str, subject: str) -> TexelFormat:
    if name not in FORMATS:
        advice = did_you_mean(name.upper().removeprefix("VK_FORMAT_"), FORMATS)
        raise SpvdbgError(f"{subject} has format {name!r}, which is no uncompressed colour format. {advice}")
    return FORMATS[name]


def _part(given: tuple[int, int] | None, count: int, what: str, subject: str) -> range:
    start, stop = given or (0, count)
    if not start < stop <= count:
        raise SpvdbgError(f"{subject}: [{start}, {stop}] is no part of its image's {count} {what}. Give [start, stop].")
    return range(start, stop)
