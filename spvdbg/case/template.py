"""A case to fill in, from what a bare shader says about itself."""

import math
import re
from collections.abc import Iterator
from typing import Literal, cast

import msgspec

from spvdbg.case.arrays import DTYPES, is_float, numpy_dtype
from spvdbg.case.images.entries import image_entry
from spvdbg.case.images.formats import FORMATS, FORMATS_BY_SPIRV_NAME
from spvdbg.case.images.model import CUBE_FACES, Image, ImageView, ViewKind
from spvdbg.case.manifest import BufferEntry2, LaunchStep, Manifest, SamplerEntry, ViewEntry
from spvdbg.case.steps import Launch
from spvdbg.case.values import constant_types, defaulted_constants, specialization_constants
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, Interface, laid_out_bytes, reflect, whole_words
from spvdbg.spirv.types import ImageType, Type

_MOST_ELEMENTS = 1024


def template(module: Module, shader_file: str, entry: str | None = None) -> Manifest:
    """One workgroup, an element of each buffer for each invocation, and push constants of zero."""
    interface = reflect(module, entry)
    buffers: dict[str, BufferEntry2] = {}
    bindings: list[str] = []
    views: list[ViewEntry] = []
    samplers: list[SamplerEntry] = []
    used = {(each.set or 0, each.binding or 0): each for each in interface.bindings}
    for (set_, slot), binding in sorted(used.items()):
        block, stem = module.pointee(binding.variable), re.sub(r"_ptr$|\W", "", module.names.get(binding.variable, ""))
        is_array = block.kind in ("array", "runtime-array")
        for element in range(min(block.length or 1, _MOST_ELEMENTS) if is_array else 1):
            name = stem if stem and not is_array else f"{stem or 'buffer'}{len(buffers)}"
            while name in buffers:
                name += str(slot)
            if binding.needs_sampler:
                samplers.append(SamplerEntry(slot, set_, element))
            if binding.kind == "sampler":
                continue
            if binding.image:
                buffers[name], view = _image(binding, binding.image, interface)
                views.append(msgspec.structs.replace(view, buffer=name, binding=slot, set=set_, element=element))
                continue
            buffers[name] = _buffer(module, binding, block.descriptor, interface.invocations)
            if (set_, slot, element) == (0, len(bindings), 0):
                bindings.append(name)
            else:
                views.append(ViewEntry(name, slot, set_, element))
    pushed = bytes(whole_words(interface.push_constant_bytes)).hex()
    launch = LaunchStep(
        shader_file, interface.entry, (1, 1, 1), tuple(bindings), pushed, tuple(views), samplers=tuple(samplers)
    )
    launch.specialization = dict(_defaults(module, interface.entry))
    return Manifest(2, buffers, [launch])


def _defaults(module: Module, entry: str) -> Iterator[tuple[int, float]]:
    """Of the specialization constants, where JSON has a number for them."""
    for spec_id, value in defaulted_constants(Launch(module, entry, (1, 1, 1), ())).items():
        if spec_id in constant_types(module) and value is not None and math.isfinite(value):
            yield spec_id, value


def specialization_hint(module: Module, entry: str) -> str:
    types, described = constant_types(module), []
    for spec_id in defaulted_constants(Launch(module, entry, (1, 1, 1), ())):
        name = module.names.get(specialization_constants(module)[spec_id])
        described.append(f"SpecId {spec_id} ({', '.join(filter(None, [name, types.get(spec_id, 'bytes')]))})")
    return ", ".join(described)


def _image(binding: Binding, type_: ImageType, interface: Interface) -> tuple[BufferEntry2, ViewEntry]:
    """With a texel for each invocation, and the view of it."""
    numeric = "SFLOAT" if "float" in type_.sampled_dtype else "UINT" if "uint" in type_.sampled_dtype else "SINT"
    format_ = FORMATS_BY_SPIRV_NAME.get(type_.format) or FORMATS[f"R32G32B32A32_{numeric}"]
    extent, layers = interface.workgroup_size[: type_.dimensions], 1
    if type_.dim == "Cube":
        extent, layers = (max(extent),) * 2, CUBE_FACES
    image = Image(format_, extent, layers)
    fill: Literal["random", 0] = "random" if is_float(numpy_dtype(format_.dtype)) else 0
    buffer = BufferEntry2(format_.dtype, image.shape, fill if binding.read else None)
    if type_.dim == "Buffer":
        return buffer, ViewEntry("", 0, format=format_.name)
    buffer.image, kind = image_entry(image), cast(ViewKind, type_.view_kind)
    return buffer, ViewEntry("", 0, kind=None if kind == ImageView.whole(image).kind else kind)


def _buffer(module: Module, binding: Binding, block: Type, invocations: int) -> BufferEntry2:
    element = block
    while element.parts and element.kind != "vector":
        element = element.parts[-1]
    dtype = element.dtype if element.dtype in DTYPES else "uint32"
    fixed = -(-laid_out_bytes(module, block) // numpy_dtype(dtype).itemsize)
    is_open_ended = bool(block.parts) and block.parts[-1].kind == "runtime-array"
    length = fixed + is_open_ended * invocations * element.lanes
    if not binding.read:
        return BufferEntry2(dtype, (length,))
    return BufferEntry2(dtype, (length,), "random" if is_float(numpy_dtype(dtype)) else 0)
