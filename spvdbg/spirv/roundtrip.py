"""Takes a shader through GLSL and back, so that the host can't tell the result from the original."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from spvdbg.errors import SpvdbgError
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.glsl import compile_glsl, cross, with_storage_buffers
from spvdbg.spirv.instruction import Instruction, quote
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import accesses, reflect
from spvdbg.spirv.repair import VOLATILE_NAME, is_volatile, losses, repair
from spvdbg.spirv.types import Type
from spvdbg.toolchain.programs import ToolFailed

STAGES = _ORIGINAL, _REPAIRED, GLSL_STAGE, _COMPILED, _RESULT = (
    "1-original.spvasm",
    "2-repaired.spvasm",
    "3-shader.comp",
    "4-compiled.spvasm",
    "5-result.spvasm",
)
# Execution modes that GLSL can't state. Each needs the capability of the same name.
_FLOAT_CONTROLS = (
    "DenormPreserve",
    "DenormFlushToZero",
    "SignedZeroInfNanPreserve",
    "RoundingModeRTE",
    "RoundingModeRTZ",
)


@dataclass(frozen=True)
class RoundTrip:
    module: Module
    glsl: str = field(repr=False)
    """What was compiled."""
    repairs: tuple[str, ...]
    losses: tuple[str, ...]
    """How the meaning has changed. Empty if it was kept."""
    stages: dict[str, bytes] = field(repr=False)
    """What each step made, by file name."""


class RoundTripFailed(SpvdbgError):
    """Keeps the stages that were reached, from which a user can go on by hand."""

    def __init__(self, message: str, stages: dict[str, bytes]) -> None:
        super().__init__(message)
        self.stages = stages


def round_trip(module: Module, entry: str | None = None, glsl: str | None = None) -> RoundTrip:
    """The shader as glslc compiles it, with its own entry name, version and interface.

    Given `glsl`, compiles that in place of what spirv-cross would write.
    """
    entry = reflect(module, entry).entry
    stages, repairs = {_ORIGINAL: module.text.encode()}, list[str]()
    if glsl is None:
        repaired, repairs = _repaired(module)
        stages[_REPAIRED] = repaired.text.encode()
        glsl = _written_out(repaired, entry)
    stages[GLSL_STAGE] = glsl.encode()
    try:
        binary, glsl, extensions = compile_glsl(glsl, module.version)
    except ToolFailed as error:
        raise RoundTripFailed(f"The GLSL does not compile ({error.complaint}).", stages) from None
    repairs += [f"enabled {name}" for name in extensions]
    compiled = Module.from_binary(binary)
    result = _restored(compiled, module, entry)
    stages |= {GLSL_STAGE: glsl.encode(), _COMPILED: compiled.text.encode(), _RESULT: result.text.encode()}
    if changes := list(interface_changes(module, result, entry)):
        raise RoundTripFailed(f"The GLSL has another interface: {'; '.join(changes)}.", stages)
    return RoundTrip(result, glsl, tuple(repairs), tuple(losses(module)), stages)


def to_glsl(module: Module, entry: str | None = None) -> str:
    return _written_out(_repaired(module)[0], reflect(module, entry).entry)


def _repaired(module: Module) -> tuple[Module, list[str]]:
    editor = Editor(module)
    repairs = repair(editor)
    return editor.build(), repairs


def _written_out(module: Module, entry: str) -> str:
    glsl = cross(module, entry)
    modern = any(each.operands[0] == "StorageBuffer" for _, each in module.find("OpVariable"))
    return with_storage_buffers(glsl) if modern and module.version < (1, 3) else glsl


def _restored(compiled: Module, original: Module, entry: str) -> Module:
    """Puts back what GLSL has no words for."""
    editor, interface = Editor(compiled), reflect(compiled)
    for position, each in compiled.find("OpEntryPoint"):
        editor.replace(position, each.with_operand(2, quote(entry)))
    for position, each in compiled.find("OpExecutionModeId"):
        # LocalSizeId needs maintenance4, which the host may not have enabled.
        if all(compiled.definition(size).opcode == "OpConstant" for size in each.ids[1:]):
            sizes = map(str, interface.workgroup_size)
            editor.instead(position).do("OpExecutionMode", interface.function, "LocalSize", *sizes)
    for _, each in original.find("OpExecutionMode"):
        if each.operands[0] == original.entry_points[entry] and each.operands[1] in _FLOAT_CONTROLS:
            editor.require("OpExtension", quote("SPV_KHR_float_controls"))
            editor.require("OpCapability", each.operands[1])
            editor.require("OpExecutionMode", interface.function, *each.operands[1:])
    for _, each in compiled.find("OpVariable"):
        if VOLATILE_NAME.search(compiled.names.get(each.result or 0, "")):
            for position in accesses(compiled, each.result or 0):
                editor.replace(position, _volatile(compiled.instructions[position]))
    return Module(editor.build().instructions, original.version)


def _volatile(access: Instruction) -> Instruction:
    if access.opcode not in ("OpLoad", "OpStore") or is_volatile(access):
        return access
    slot = 1 if access.opcode == "OpLoad" else 2
    return access.with_operand(slot, "|".join(["Volatile", *map(str, access.operands[slot : slot + 1])]))


def interface_changes(before: Module, after: Module, entry: str) -> Iterator[str]:
    """What a host that launches `before` would have to do differently for `after`."""
    old, new = reflect(before, entry), reflect(after, entry)
    if old.workgroup_size != new.workgroup_size:
        yield f"the workgroup size was {old.workgroup_size} and is {new.workgroup_size}"
    # A use may vanish with a dead load, so what one side uses is sought among all that the other declares.
    was, now = _slots(before, old.variables), _slots(after, new.variables)
    for slot, (used, layout) in was.items():
        if slot not in now and used:
            yield f"{slot} is gone"
        elif slot in now and now[slot][1] != layout and (used or now[slot][0]):
            yield f"{slot} was {layout} and is {now[slot][1]}"
    yield from (f"{slot} is new" for slot, (used, _) in now.items() if used and slot not in was)


def _slots(module: Module, used: dict[int, str]) -> dict[str, tuple[bool, str]]:
    """Whether each descriptor and the push constant block is used, and how it is laid out."""
    slots = {}
    variables = (each.result or 0 for _, each in module.find("OpVariable"))
    for variable in sorted(variables, key=lambda each: each in used):
        storage, block = module.type_of(variable).storage, module.pointee(variable)
        if storage == "PushConstant":
            slots["the push constant block"] = variable in used, _layout(module, block)
        elif storage in ("StorageBuffer", "Uniform"):
            set_, binding = (module.decoration_number(variable, name) or 0 for name in ("DescriptorSet", "Binding"))
            is_uniform = storage == "Uniform" and module.decoration(block.id, "BufferBlock") is None
            layout = f"{'uniform' if is_uniform else 'buffer'} {_layout(module, block)}"
            slots[f"set {set_}, binding {binding}"] = variable in used, layout
    return slots


def _layout(module: Module, type_: Type) -> str:
    if type_.kind == "struct":
        offsets = (module.decoration_number(type_.id, "Offset", index) for index in range(len(type_.parts)))
        members = (f"{_layout(module, part)} at {offset}" for part, offset in zip(type_.parts, offsets, strict=True))
        return "{" + ", ".join(members) + "}"
    if type_.kind in ("array", "runtime-array"):
        stride = module.decoration_number(type_.id, "ArrayStride")
        return f"{_layout(module, type_.element)}[{type_.length or ''}] every {stride} bytes"
    return f"{_layout(module, type_.element)}x{type_.length}" if type_.length else type_.dtype
