"""A case to fill in, from what a bare shader says about itself."""

import re

from spvdbg.case.arrays import DTYPES, is_float, numpy_dtype
from spvdbg.case.manifest import BufferEntry2, LaunchStep, Manifest, ViewEntry
from spvdbg.case.steps import Launch
from spvdbg.case.values import constant_types, defaulted_constants
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, laid_out_bytes, reflect, whole_words
from spvdbg.spirv.types import Type

_MOST_ELEMENTS = 1024


def template(module: Module, shader_file: str, entry: str | None = None) -> Manifest:
    """One workgroup, an element of each buffer for each invocation, and push constants of zero."""
    interface = reflect(module, entry)
    buffers: dict[str, BufferEntry2] = {}
    bindings: list[str] = []
    views: list[ViewEntry] = []
    used = {(each.set or 0, each.binding or 0): each for each in interface.bindings}
    for (set_, slot), binding in sorted(used.items()):
        block, stem = module.pointee(binding.variable), re.sub(r"_ptr$|\W", "", module.names.get(binding.variable, ""))
        is_array = block.kind in ("array", "runtime-array")
        for element in range(min(block.length or 1, _MOST_ELEMENTS) if is_array else 1):
            name = stem if stem and not is_array else f"{stem or 'buffer'}{len(buffers)}"
            while name in buffers:
                name += str(slot)
            buffers[name] = _buffer(module, binding, block.element if is_array else block, interface.invocations)
            if (set_, slot, element) == (0, len(bindings), 0):
                bindings.append(name)
            else:
                views.append(ViewEntry(name, slot, set_, element))
    pushed = bytes(whole_words(interface.push_constant_bytes)).hex()
    launch = LaunchStep(shader_file, interface.entry, (1, 1, 1), tuple(bindings), pushed, tuple(views))
    return Manifest(2, buffers, [launch])


def specialization_hint(module: Module, entry: str) -> str:
    defaults = defaulted_constants(Launch(module, entry, (1, 1, 1), ()))
    types = constant_types(module)
    return ", ".join(
        f"{spec_id} ({types.get(spec_id, 'bytes')}, by default {each})" for spec_id, each in defaults.items()
    )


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
