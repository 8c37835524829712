"""Images, texel buffers and samplers in AmberScript.

Amber can't give every texel's bits exactly, so a case's texels stay in its buffers. Each view becomes an IMAGE of its
own, which is filled from there before its launch, and copied back after it.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from spvdbg.case.buffers import Span
from spvdbg.case.images.model import BoundSampler, ImageView
from spvdbg.case.images.sampling import has_integer_border
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch, View
from spvdbg.rules.ordering.accesses import spans_of, used_views

_SIDES = "WIDTH", "HEIGHT", "DEPTH"


class Exported(NamedTuple):
    """One view."""

    name: str
    view: View
    texels: ImageView
    span: Span
    is_written: bool


def exported_views(case: Case, index: int) -> list[Exported]:
    launch = case.launches[index]
    written = {view for binding, view in used_views(launch) if binding.written}
    views = dict.fromkeys(view for binding, view in used_views(launch) if binding.image)
    return [
        Exported(_name("texels", index, each.place), each, each.texels, _span(each, case), each in written)
        for each in views
        if each.texels
    ]


def _name(prefix: str, index: int, place: tuple[int, int, int]) -> str:
    binding, set_, element = place
    return f"{prefix}{index}_{set_}_{binding}_{element}"


def _span(view: View, case: Case) -> Span:
    assert view.texels
    span = spans_of(view, case)[0]
    return span._replace(stop=span.start + view.texels.image.nbytes) if view.texels.kind == "buffer" else span


def unexportable(case: Case, index: int) -> Iterator[str]:
    """What a launch has, and AmberScript lacks."""
    launch, views = case.launches[index], exported_views(case, index)
    for each in views:
        texels = each.texels
        if texels.kind not in ("buffer", f"{len(texels.image.extent)}d"):
            yield f"a {texels.kind} view of a {len(texels.image.extent)}D image"
        if len(texels.levels) > 1:
            yield "a view of several levels"
        if texels.swizzle != "RGBA":
            yield "a swizzled view"
        if texels.format.elements == 3:  # Amber pads it to four.
            yield f"the format {texels.format.name}"
        if (each.span.stop - each.span.start) % 4:
            yield "texels that don't fill whole words"
    for one, other in combinations(views, 2):
        if (one.is_written or other.is_written) and one.span.overlaps(other.span):
            yield "two views of texels that it writes"
    if any(each.sampler.lod_bias for each in launch.samplers):
        yield "a sampler with a lod_bias"
    for each in views:
        if len({bound.sampler for bound in _samplers_at(launch, each.view.set, each.view.binding)}) > 1:
            yield "an array of images with different samplers"


def declarations(launch: Launch, index: int, views: list[Exported]) -> Iterator[str]:
    for name, _, texels, _, _ in views:
        extent = texels.image.extent_at(texels.levels.start)[: len(texels.image.extent)]
        if texels.kind == "buffer":
            yield f"\nBUFFER {name} DATA_TYPE {texels.format.name} SIZE {extent[0]} FILL 0"
        else:
            sides = " ".join(f"{side} {size}" for side, size in zip(_SIDES, extent, strict=False))
            yield f"\nIMAGE {name} FORMAT {texels.format.name} DIM_{len(extent)}D {sides} FILL 0"
    yield from (_sampler(launch, index, each) for each in launch.samplers)


def _sampler(launch: Launch, index: int, bound: BoundSampler) -> str:
    """With one level in each view, its mipmap mode means nothing."""
    sampler, border = bound.sampler, "int" if has_integer_border(launch, bound) else "float"
    words = [
        f"SAMPLER {_name('sampler', index, bound.place)}",
        f"MAG_FILTER {sampler.mag_filter} MIN_FILTER {sampler.min_filter}",
        *(f"ADDRESS_MODE_{axis} {mode}" for axis, mode in zip("UVW", sampler.address_modes, strict=True)),
        f"BORDER_COLOR {border}_{sampler.border}",
    ]
    levels = (
        "UNNORMALIZED_COORDS" if sampler.unnormalized else f"MIN_LOD {sampler.min_lod:f} MAX_LOD {sampler.max_lod:f}"
    )
    return " ".join([*(each.replace("-", "_") for each in words), levels])


def _samplers_at(launch: Launch, set_: int, binding: int) -> list[BoundSampler]:
    found = (each for each in launch.samplers if (each.set, each.binding) == (set_, binding))
    return sorted(found, key=lambda each: each.element)


def bind_lines(launch: Launch, index: int, views: list[Exported]) -> Iterator[str]:
    """An image and a sampler that share a binding are one combined descriptor."""
    bindings = (each for each in launch.interface.bindings if not each.is_block)
    kinds = {
        (each.set or 0, each.binding or 0): each.kind for each in sorted(bindings, key=lambda each: bool(each.image))
    }
    for (set_, binding), kind in kinds.items():
        own = (each for each in views if (each.view.set, each.view.binding) == (set_, binding))
        names = [each.name for each in sorted(own, key=lambda each: each.view.element)]
        samplers = [_name("sampler", index, each.place) for each in _samplers_at(launch, set_, binding)]
        if kind == "sampler":
            bound = _listed("SAMPLER", samplers)
        elif samplers and kind in ("sampled-image", "combined-image-sampler"):
            bound = f"{_listed('BUFFER', names)} AS combined_image_sampler SAMPLER {samplers[0]}"
        else:
            bound = f"{_listed('BUFFER', names)} AS {kind.replace('-', '_')}"
        yield f"  BIND {bound} DESCRIPTOR_SET {set_} BINDING {binding}"


def _listed(word: str, names: list[str]) -> str:
    return f"{word}{'_ARRAY' if len(names) > 1 else ''} {' '.join(names)}"
