"""A small, named change to a shader or to what the host does, as plain data."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from spvdbg.case.model import Case
from spvdbg.rewrite.operation import OperationCall, Target, rewrites, transforms
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import Operand
from spvdbg.spirv.module import Module


@dataclass(frozen=True)
class Edit:
    kind: str
    description: str
    """As an order: `drop OpDecorate %31 Block`."""
    positions: tuple[int, ...] = ()
    """The instructions that it concerns, in the original module."""
    calls: tuple[OperationCall, ...] = field(default=(), repr=False)
    """What carries it out. None for a change to neither the shader nor the host, such as a wider tolerance."""

    @classmethod
    def of(
        cls, kind: str, description: str, positions: tuple[int, ...], operation: Callable[..., Any], *more: Hashable
    ) -> "Edit":
        return cls(kind, description, positions, (OperationCall.of(operation, *more),))

    @classmethod
    def at(cls, position: int, kind: str, description: str, operation: Callable[..., None], *more: Hashable) -> "Edit":
        """The usual edit, which concerns one instruction. Its position is the operation's first argument."""
        return cls.of(kind, description, (position,), operation, position, *more)

    def then(self, operation: Callable[..., Any], *arguments: Hashable) -> "Edit":
        return replace(self, calls=(*self.calls, OperationCall.of(operation, *arguments)))

    @property
    def changes_host(self) -> bool:
        return any(each.target is Target.HOST for each in self.calls)

    @property
    def changes_shader(self) -> bool:
        return any(each.target is not Target.HOST for each in self.calls)


def apply_edits(module: Module, edits: Iterable[Edit]) -> Module:
    """Always from the untouched module, so nothing needs undoing."""
    return _applied(module, tuple(module.origins), tuple(call for edit in edits for call in edit.calls))


@lru_cache(maxsize=8)  # a try is built, validated and run by different hands
def _applied(module: Module, ancestors: tuple[str, ...], calls: tuple[OperationCall, ...]) -> Module:
    """`ancestors` keeps apart equal modules that were made from different ones."""
    editor = Editor(module)
    for call in calls:
        if call.target is Target.EDITOR:
            call.function(editor, *call.arguments)
        elif call.target is Target.INSTRUCTION:
            position, *rest = call.arguments
            assert isinstance(position, int)
            call.function(editor, editor.instead(position), module.instructions[position], *rest)
    edited = editor.build()
    for call in dict.fromkeys(each for each in calls if each.target is Target.MODULE):
        edited = call.function(edited, *call.arguments)
    return edited


def apply_to_case(case: Case, launch: int, edits: Sequence[Edit]) -> Case:
    """Edits a launch's shader wherever it is launched."""
    shader = case.launches[launch].shader
    sharing = [index for index, each in enumerate(case.launches) if each.shader == shader]
    for edit in edits:
        for call in (each for each in edit.calls if each.target is Target.HOST):
            for index in sharing if edit.changes_shader else [launch]:
                case = call.function(case, index, *call.arguments)
    if any(edit.changes_shader for edit in edits):
        return case.with_shader(shader, apply_edits(shader, edits))
    return case


@rewrites
def remove(editor: Editor, position: int) -> None:
    editor.instead(position)


@rewrites
def set_operand(editor: Editor, position: int, index: int, operand: Operand) -> None:
    editor.replace(position, editor.current(position).with_operand(index, operand))


@transforms
def _reassemble(module: Module) -> Module:
    return module.reassembled()


REASSEMBLE = Edit.of("reassemble", "reassemble the shader, with no edit", (), _reassemble)
"""The control for every other edit to a shader: whatever this fixes, they fix by accident."""


def drop(module: Module, position: int) -> Edit:
    return Edit.at(position, "drop-decoration", f"drop {module.instructions[position]}", remove)


def describe(module: Module, position: int) -> str:
    """An instruction in a few words: `%58 OpSLessThan`, `OpStore to %54`."""
    instruction = module.instructions[position]
    if instruction.result is not None:
        return f"%{instruction.result} {instruction.operation}"
    if instruction.opcode in ("OpStore", "OpImageWrite"):
        return f"{instruction.opcode} to %{instruction.id_at(0)}"
    return (
        str(instruction) if position < module.body_start else f"{instruction.opcode} in %{culprit_id(module, position)}"
    )
