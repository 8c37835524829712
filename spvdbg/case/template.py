"""A case to fill in, from what a bare shader says about itself."""

import re

from spvdbg.case.arrays import DTYPES, is_float, numpy_dtype
from spvdbg.case.manifest import FORMAT, BufferEntry, LaunchEntry, Manifest
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, laid_out_bytes, reflect, whole_words

_MOST_BINDINGS = 1024


def template(module: Module, shader_file: str, entry: str | None = None) -> Manifest:
    """One workgroup, an element of each buffer for each invocation, and push constants of zero."""
    interface = reflect(module, entry)
    used = {each.binding or 0: each for each in interface.bindings}
    buffers: dict[str, BufferEntry] = {}
    for slot in range(min(max(used, default=-1) + 1, _MOST_BINDINGS)):
        binding = used.get(slot)
        name = re.sub(r"_ptr$|\W", "", module.names.get(binding.variable, "")) if binding else ""
        name = name if name and name not in buffers else f"{name or 'buffer'}{slot}"
        buffers[name] = _buffer(module, binding, interface.invocations) if binding else BufferEntry("uint32", (1,), 0)
    push_constants = bytes(whole_words(interface.push_constant_bytes)).hex()
    return Manifest(
        FORMAT, buffers, [LaunchEntry(shader_file, interface.entry, (1, 1, 1), tuple(buffers), push_constants)]
    )


def _buffer(module: Module, binding: Binding, invocations: int) -> BufferEntry:
    block = element = module.pointee(binding.variable)
    while element.parts and element.kind != "vector":
        element = element.parts[-1]
    dtype = element.dtype if element.dtype in DTYPES else "uint32"
    fixed = -(-laid_out_bytes(module, block) // numpy_dtype(dtype).itemsize)
    is_open_ended = bool(block.parts) and block.parts[-1].kind == "runtime-array"
    length = fixed + is_open_ended * invocations * element.lanes
    if not binding.read:
        return BufferEntry(dtype, (length,))
    return BufferEntry(dtype, (length,), "random" if is_float(numpy_dtype(dtype)) else 0)
