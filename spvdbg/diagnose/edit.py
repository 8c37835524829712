"""A small, named change to a shader."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from spvdbg.spirv.editor import Editor
from spvdbg.spirv.module import Module


@dataclass(frozen=True)
class Edit:
    kind: str
    description: str
    """As an order: `drop OpDecorate %31 Block`."""
    positions: tuple[int, ...] = ()
    """The instructions that it concerns, in the original module."""
    rewrite: Callable[..., None] | None = field(default=None, repr=False)
    """Called with an Editor and `arguments`. None for a change that isn't to the shader's instructions."""
    arguments: tuple[Hashable, ...] = field(default=(), repr=False)
    transform: Callable[[Module], Module] | None = field(default=None, repr=False)
    """In place of `rewrite`, for a program that works on the whole module."""

    @classmethod
    def at(cls, position: int, kind: str, description: str, rewrite: Callable[..., None], *more: Hashable) -> "Edit":
        """The usual edit, which concerns one instruction: `rewrite(editor, position, *more)`."""
        return cls(kind, description, (position,), rewrite, (position, *more))


def apply_edits(module: Module, edits: Iterable[Edit]) -> Module:
    """Always from the untouched module, so nothing needs undoing."""
    editor, transforms = Editor(module), []
    for edit in edits:
        if edit.rewrite:
            edit.rewrite(editor, *edit.arguments)
        if edit.transform:
            transforms.append(edit.transform)
    edited = editor.build()
    for transform in transforms:
        edited = transform(edited)
    return edited
