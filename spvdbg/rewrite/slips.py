"""Edits that each undo one possible slip in a shader that was written to take the place of others, as by fusing them.

Such shaders can't be lined up. But most of their instructions have a like one on the other side, and a slip leaves
one that has none, and that differs from another such in only its operation or one constant.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.from_diff import KIND
from spvdbg.rewrite.operation import rewrites
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module


class _Form(NamedTuple):
    """An instruction without its ids."""

    types: tuple[object, ...]
    """Of its result and its arguments."""
    is_extended: bool
    operation: str
    constants: tuple[str | None, ...]
    """For each argument."""


def slips_undone(shader: Module, replaced: Iterable[Module]) -> list[Edit]:
    """Those for which fewest instructions are candidates come first."""
    ours = dict(_forms(shader))
    own, theirs = Counter(ours.values()), Counter(form for each in replaced for _, form in _forms(each))
    surplus, lacking = own - theirs, theirs - own
    positions = sorted((at for at, form in ours.items() if form in surplus), key=lambda at: own[ours[at]])
    return [edit for at in positions for form in lacking for edit in _edit(at, ours[at], form)]


def _forms(shader: Module) -> Iterator[tuple[int, _Form]]:
    for position, each in enumerate(shader.instructions):
        if position > shader.body_start and position not in shader.non_semantic and _works_on_values(shader, each):
            types = [shader.type_of(one) for one in filter(None, [each.result, *each.arguments])]
            definitions = map(shader.definition, each.arguments)
            constants = tuple(one.literal_at(0) if one.opcode == "OpConstant" else None for one in definitions)
            shapes = tuple((one.scalar.kind, one.scalar.width, one.scalar.signed, one.lanes) for one in types)
            yield position, _Form(shapes, each.opcode == "OpExtInst", each.operation, constants)


def _works_on_values(shader: Module, instruction: Instruction) -> bool:
    is_plain = instruction.opcode == "OpExtInst" or instruction.operands == instruction.ids
    has_type = instruction.type_id is not None or instruction.opcode == "OpStore"
    definitions = [shader.definition(each) for each in instruction.arguments] if is_plain and has_type else []
    return bool(definitions) and all(each.type_id and each.opcode != "OpFunction" for each in definitions)


def _edit(position: int, ours: _Form, theirs: _Form) -> Iterator[Edit]:
    if (ours.types, ours.is_extended) != (theirs.types, theirs.is_extended):
        return
    pairs = enumerate(zip(ours.constants, theirs.constants, strict=False))
    changed = [(argument, old, new) for argument, (old, new) in pairs if old != new]
    if ours.operation != theirs.operation and not changed:
        description = f"change {ours.operation} to {theirs.operation}"
        yield Edit.at(position, KIND, description, _set_operation, theirs.operation)
    elif ours.operation == theirs.operation and len(changed) == 1:
        argument, old, new = changed[0]
        if old and new:
            yield Edit.at(position, KIND, f"change {old} to {new} in {ours.operation}", _set_constant, argument, new)


@rewrites
def _set_operation(editor: Editor, position: int, operation: str) -> None:
    old = editor.module.instructions[position]
    is_extended = old.opcode == "OpExtInst"
    editor.replace(position, old.with_operand(1, operation) if is_extended else old._replace(opcode=operation))


@rewrites
def _set_constant(editor: Editor, position: int, argument: int, literal: str) -> None:
    old = editor.module.instructions[position]
    constant = editor.constant(editor.module.type_of(old.arguments[argument]).id, literal)
    editor.replace(position, old.with_operand(len(old.operands) - len(old.arguments) + argument, constant))
