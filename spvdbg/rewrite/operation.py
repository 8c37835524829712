"""The functions that edits name. Each is registered by the decorator that says what it works on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Concatenate, TypeVar

from spvdbg.case.model import Case
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module


class Target(Enum):
    EDITOR = auto()
    INSTRUCTION = auto()
    MODULE = auto()
    HOST = auto()


_OPERATIONS: dict[str, tuple[Target, Callable[..., Any]]] = {}


@dataclass(frozen=True)
class OperationCall:
    """A registered operation by name, with the arguments that follow those which its decorator lists."""

    operation: str
    arguments: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Hashable) -> "OperationCall":
        if (name := _name(function)) not in _OPERATIONS:
            raise TypeError(f"{name} needs one of the decorators of {__name__}.")
        return cls(name, arguments)

    @property
    def target(self) -> Target:
        return _OPERATIONS[self.operation][0]

    @property
    def function(self) -> Callable[..., Any]:
        return _OPERATIONS[self.operation][1]

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling a function imports its file, which registers it in the other process.
        return OperationCall.of, (self.function, *self.arguments)


_Rewrite = TypeVar("_Rewrite", bound="Callable[Concatenate[Editor, ...], None]")
_Replace = TypeVar("_Replace", bound="Callable[Concatenate[Editor, Code, Instruction, ...], None]")
_Transform = TypeVar("_Transform", bound="Callable[Concatenate[Module, ...], Module]")
_Change = TypeVar("_Change", bound="Callable[Concatenate[Case, int, ...], Case]")


def rewrites(function: _Rewrite) -> _Rewrite:
    """`function(editor, *arguments)` changes instructions. All the edits of one try share the editor."""
    _OPERATIONS[_name(function)] = Target.EDITOR, function
    return function


def replaces(function: _Replace) -> _Replace:
    """`function(editor, code, old, *rest)` writes what stands in place of the instruction at the first argument."""
    _OPERATIONS[_name(function)] = Target.INSTRUCTION, function
    return function


def transforms(function: _Transform) -> _Transform:
    """`function(module, *arguments)` gives another module. It runs after the edits to instructions."""
    _OPERATIONS[_name(function)] = Target.MODULE, function
    return function


def changes_host(function: _Change) -> _Change:
    """`function(case, launch, *arguments)` gives a case in which the host does something else for that launch."""
    _OPERATIONS[_name(function)] = Target.HOST, function
    return function


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__.removeprefix('spvdbg.')}.{function.__qualname__}"
