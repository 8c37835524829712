"""The stages of one function, with the arguments that it was called on: what `stages.bin` holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from spvdbg.errors import SpvdbgError
from spvdbg.stages.nodes import Node, walk


@dataclass(frozen=True)
class Tensor:
    """The start of one of a case's buffers, seen with a shape and one of TVM's types."""

    buffer: str
    dtype: str
    shape: tuple[int, ...]


Argument = Tensor | int | float | list[Tensor | int | list[Tensor | int]]
"""A list is a tuple of tensors, such as a cache for each layer, or a shape."""


@dataclass(frozen=True, eq=False)
class Stage:
    name: str | None
    """The pass that left it. None for the user's own code."""
    functions: Mapping[str, Node]
    script: str = ""
    """TVMScript, only for show."""
    has_barriers: bool = False
    """Until TVM has inserted them, a workgroup's threads are meant to run in lock-step."""
    was_skipped: bool = False
    """The pass should have run here, and did not."""

    @property
    def stores(self) -> list[Node]:
        return [each for each in walk(self.functions.values()) if each.kind == "Store"]


@dataclass(frozen=True, eq=False)
class Stages:
    entry: str
    arguments: tuple[Argument, ...]
    results: tuple[Tensor, ...]
    """Where the case's launches leave what the function gives: a TIR function's outputs, or a Relax function's."""
    stages: tuple[Stage, ...]
    """The first is the definition."""

    @property
    def is_graph(self) -> bool:
        return self.stages[0].functions[self.entry].kind == "Function"


class _SavedNode(msgspec.Struct, array_like=True):
    kind: str
    children: list[int]
    name: str
    dtype: str
    value: int | float | str | None
    data: bytes | None


class _SavedStage(msgspec.Struct):
    name: str | None
    functions: dict[str, int]
    script: str
    has_barriers: bool
    was_skipped: bool


class _File(msgspec.Struct):
    format: Literal[1]
    entry: str
    arguments: tuple[Argument, ...]
    results: tuple[Tensor, ...]
    nodes: list[_SavedNode]
    stages: list[_SavedStage]


def encode(stages: Stages) -> bytes:
    """What passes leave alone, such as a weight, is stored once."""
    roots = (function for stage in stages.stages for function in stage.functions.values())
    index = {node: at for at, node in enumerate(walk(roots))}
    nodes = []
    for each in index:
        value, data = (None, each.value) if isinstance(each.value, bytes) else (each.value, None)
        nodes.append(_SavedNode(each.kind, [index[one] for one in each.children], each.name, each.dtype, value, data))
    saved = [
        _SavedStage(
            each.name,
            {name: index[function] for name, function in each.functions.items()},
            each.script,
            each.has_barriers,
            each.was_skipped,
        )
        for each in stages.stages
    ]
    return msgspec.msgpack.encode(_File(1, stages.entry, stages.arguments, stages.results, nodes, saved))


def decode(data: bytes) -> Stages:
    try:
        file, nodes = msgspec.msgpack.decode(data, type=_File), list[Node]()
        for each in file.nodes:  # A child comes before its parent, so there can be no circle.
            children = tuple(nodes[at] for at in each.children)
            nodes.append(
                Node(each.kind, children, each.name, each.dtype, each.value if each.data is None else each.data)
            )
        stages = []
        for saved in file.stages:
            functions = {name: nodes[at] for name, at in saved.functions.items()}
            stages.append(Stage(saved.name, functions, saved.script, saved.has_barriers, saved.was_skipped))
        stages[0].functions[file.entry]
    except (msgspec.MsgspecError, LookupError, UnicodeError) as error:
        raise SpvdbgError(
            f"The case's stages.bin is damaged, or from a newer spvdbg ({error}). Remove it: the case runs without."
        ) from None
    return Stages(file.entry, file.arguments, file.results, tuple(stages))
