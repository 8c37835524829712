"""Takes a shader through GLSL and back, so that the host can't tell the result from the original."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from spvdbg.errors import SpvdbgError
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.glsl.convert import compile_glsl, cross, with_storage_buffers, without_int64_literals
from spvdbg.spirv.glsl.repair import losses, repair
from spvdbg.spirv.glsl.restore import restored
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.types import Type
from spvdbg.toolchain.programs import ToolFailed

STAGES = _ORIGINAL, _REPAIRED, GLSL_STAGE, _COMPILED, _RESULT = (
    "1-original.spvasm",
    "2-repaired.spvasm",
    "3-shader.comp",
    "4-compiled.spvasm",
    "5-result.spvasm",
)


@dataclass(frozen=True)
class RoundTrip:
    module: Module
    glsl: str = field(repr=False)
    """What was compiled."""
    repairs: tuple[str, ...]
    losses: tuple[str, ...]
    """How the meaning, or what it asks of the device, has changed. Empty if both were kept."""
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
    result = restored(compiled, module, entry)
    stages |= {GLSL_STAGE: glsl.encode(), _COMPILED: compiled.text.encode(), _RESULT: result.text.encode()}
    if changes := list(interface_changes(module, result, entry)):
        raise RoundTripFailed(f"The GLSL has another interface: {'; '.join(changes)}.", stages)
    needs = (f"it now needs the capability {each}" for each in sorted(_capabilities_gained(module, result)))
    return RoundTrip(result, glsl, tuple(repairs), (*losses(module), *needs), stages)


def _capabilities_gained(before: Module, after: Module) -> frozenset[str]:
    """Each is a feature that the host may not have enabled. Any subgroup capability implies the basic one."""
    implied = {"GroupNonUniform"} if any(each.startswith("GroupNonUniform") for each in before.capabilities) else set()
    return after.capabilities - before.capabilities - implied


def _repaired(module: Module) -> tuple[Module, list[str]]:
    editor = Editor(module)
    repairs = repair(editor)
    return editor.build(), repairs


def _written_out(module: Module, entry: str) -> str:
    glsl = without_int64_literals(cross(module, entry))
    modern = any(each.operands[0] == "StorageBuffer" for _, each in module.find("OpVariable"))
    return with_storage_buffers(glsl) if modern and module.version < (1, 3) else glsl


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
