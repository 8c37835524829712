"""How a reduction's edits are applied, and what makes one case smaller than another."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from spvdbg.case.model import Case
from spvdbg.comparison.fix import Placed
from spvdbg.errors import MalformedModule
from spvdbg.rewrite.edit import Edit, apply_edits, apply_to_case
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.module import Module
from spvdbg.toolchain.programs import ToolFailed, call
from spvdbg.toolchain.spirv_tools import VULKAN_TARGET

_SWEEP = (
    "--eliminate-dead-branches",
    "--eliminate-dead-code-aggressive",
    "--eliminate-dead-functions",
    "--merge-blocks",
    "--eliminate-dead-const",
)


def applied(case: Case, placed: Sequence[Placed], *, sweep: bool) -> Case | None:
    """With `sweep`, code that an edit leaves unused goes with it."""
    edits: dict[Module, list[Edit]] = {}
    try:
        for launch, edit in reversed(placed):  # so that dropping a launch moves none that is still to be edited
            if edit.changes_shader:
                edits.setdefault(case.launches[launch].shader, []).insert(0, edit)
            else:
                case = apply_to_case(case, launch, [edit])
        for shader, chosen in edits.items():
            edited = _without_copies(apply_edits(shader, chosen))
            case = case.with_shader(shader, swept(edited) if sweep else edited)
    except (ToolFailed, MalformedModule):
        return None
    return case.with_expected({}) if case.launches else None


def swept(module: Module) -> Module:
    return optimised(module, *_SWEEP)


@lru_cache(maxsize=64)
def optimised(module: Module, *passes: str) -> Module:
    """Validity is judged afterwards, and a module may have come with a complaint of its own."""
    target = f"--target-env={VULKAN_TARGET[module.version]}"
    return Module.from_binary(
        call("spirv-opt", target, "--skip-validation", *passes, "-", "-o", "-", stdin=module.binary)
    )


def _without_copies(module: Module) -> Module:
    """An edit replaces a value by making it a copy. Here its users take the original."""
    editor = Editor(module)
    source: dict[int, int] = {}
    for position, copy in module.find("OpCopyObject"):
        source[copy.result or 0] = source.get(copy.id_at(0), copy.id_at(0))
        editor.replace(position)
    for position in {user for id_ in source for user in module.uses[id_] if user > module.body_start}:
        if module.instructions[position].opcode != "OpCopyObject":
            editor.replace(position, module.instructions[position].renumbered(source))
    return editor.build() if source else module


class Size(NamedTuple):
    """In order of importance."""

    launches: int
    workgroups: int
    instructions: int
    """In functions, counting OpFunction, OpLabel and OpFunctionEnd."""
    invocations: int
    """In the largest workgroup."""
    buffer_bytes: int
    declarations: int
    clutter: int
    """Steps, bindings, push constants, data that must be stored, and the magnitude of integer constants."""


def size_of(case: Case) -> Size:
    shaders = case.first_launches
    return Size(
        len(case.launches),
        sum(prod(launch.groups) for launch in case.launches),
        sum(len(shader.instructions) - shader.body_start for shader in shaders),
        max(launch.interface.invocations for launch in case.launches),
        sum(buffer.nbytes for buffer in case.memories.values()),
        sum(shader.body_start for shader in shaders),
        len(case.steps)
        + sum(len(launch.views) + len(launch.push_constants) for launch in case.launches)
        + sum(buffer.fill in (None, "random") for buffer in case.buffers.values())
        + sum(abs(value) for shader in shaders for value in integer_constants(shader).values()),
    )


def integer_constants(module: Module) -> dict[int, int]:
    """By position."""
    values = ((position, module.constant(each.result or 0)) for position, each in module.find("OpConstant"))
    return {position: value for position, value in values if isinstance(value, int)}


def key_of(case: Case) -> str:
    """Within one reduction, data is only ever cut short or replaced by a fill, so it needn't be hashed."""
    launches = [(each.shader.digest, each.groups, each.bindings, each.push_constants) for each in case.launches]
    buffers = [(name, each.shape, each.fill) for name, each in case.buffers.items()]
    return hashlib.sha256(repr((launches, buffers, case.commands)).encode()).hexdigest()
