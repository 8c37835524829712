"""A driver that gets one instruction wrong gets others like it wrong, if only on other inputs."""

from collections.abc import Collection, Iterable

from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.workarounds.catalogue import INSTRUCTION_REWRITES, WORKAROUNDS
from spvdbg.spirv.module import Module

Likeness = tuple[object, ...]
"""An operation with its types. It names no id, so it holds from one shader to another."""


def likeness(module: Module, position: int) -> Likeness:
    def described(type_id: int | None) -> object:
        if not type_id:
            return None
        type_ = module.type(type_id)
        return type_.scalar.kind, type_.scalar.width, type_.lanes

    instruction = module.instructions[position]
    operands = (module.definition(each).type_id for each in instruction.ids)
    return instruction.operation, *map(described, [instruction.type_id, *operands])


def positions_like(module: Module, positions: Collection[int]) -> list[int]:
    operations = {module.instructions[at].operation for at in positions}
    wanted = {likeness(module, at) for at in positions}
    body = range(module.body_start + 1, len(module.instructions))
    return [at for at in body if module.instructions[at].operation in operations and likeness(module, at) in wanted]


def rewritten_by(edits: Iterable[tuple[Module, Edit]]) -> dict[Likeness, str]:
    """What these edits rewrite, each with the kind of its rewrite. Edits to a shader's structure are left out."""
    rewrites = ((module, edit) for module, edit in edits if edit.kind in INSTRUCTION_REWRITES and edit.positions)
    return {likeness(module, edit.positions[0]): edit.kind for module, edit in rewrites}


def same_rewrites(rewritten: dict[Likeness, str], module: Module, entry: str) -> list[Edit]:
    """Of every instruction like those."""
    return [
        edit
        for kind in dict.fromkeys(rewritten.values())
        for edit in WORKAROUNDS[kind](module, entry)
        if rewritten.get(likeness(module, edit.positions[0])) == kind
    ]
