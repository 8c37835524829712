"""The stages of one function, with the arguments that it was called on: what `stages.bin` holds."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from spvdbg.errors import SpvdbgError
from spvdbg.stages.node_table import NodeRow, from_rows, to_rows
from spvdbg.stages.nodes import RelaxFunction, TvmNode


@dataclass(frozen=True)
class Tensor:
    """The start of one of a case's buffers, seen with a shape and one of TVM's types."""

    buffer: str
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    """How many elements lie before it, if it is a view of a larger tensor."""

    @property
    def held_shape(self) -> tuple[int, ...]:
        """Of those elements and its own."""
        return (self.offset + math.prod(self.shape),) if self.offset else self.shape


_Plain = Tensor | int | float | None
Argument = _Plain | list[_Plain | list[_Plain]]
"""A list is a tuple of tensors, such as a cache for each layer, or a shape. None is an object, such as a KV cache."""


@dataclass(frozen=True)
class PackedCall:
    """What a packed function did in the test."""

    function: str
    numbers: tuple[int | float, ...]
    """Its operands that are numbers or shapes."""
    reads: tuple[bool, ...]
    """For each tensor that it was given, whether that is an input."""
    writes: tuple[Tensor | None, ...]
    """For each, what it left there, unless that is an input which it did not change."""
    result: Argument


@dataclass(frozen=True, eq=False)
class Primitive:
    """One line of a schedule's trace, with the function as it leaves it."""

    line: str
    function: TvmNode
    script: str


@dataclass(frozen=True, eq=False)
class Stage:
    name: str | None
    """The pass that left it. None for the user's own code."""
    functions: Mapping[str, TvmNode]
    script: str = ""
    """TVMScript, only for show."""
    has_barriers: bool = False
    """Until TVM has inserted them, a workgroup's threads are meant to run in lock-step."""
    was_skipped: bool = False
    """The pass should have run here, and did not."""
    primitives: tuple[Primitive, ...] = ()
    """If it is the work of a schedule: those that changed the function."""
    record: str = ""
    """Where in a MetaSchedule database that schedule is."""
    packs_upwards: bool = False
    """The first of a byte's elements has the lowest bits, as in TVM's C. In its tensors it has the highest."""

    @property
    def approximates(self) -> bool:
        """Its pass puts other formulas in, on purpose. One that only handles what was quantised before does not."""
        return bool(re.fullmatch(r"FastMathTransform|(?!Fuse).*(?<!de)quanti[sz].*", self.name or "", re.IGNORECASE))

    @property
    def is_lossy(self) -> bool:
        """Its pass loses precision on purpose."""
        return self.name == "ToMixedPrecision" or self.approximates


@dataclass(frozen=True, eq=False)
class Stages:
    entry: str
    arguments: tuple[Argument, ...]
    results: tuple[Tensor, ...]
    """Where the case's launches leave what the function gives: a TIR function's outputs, or a Relax function's."""
    stages: tuple[Stage, ...]
    """The first is the definition."""
    packed_calls: tuple[PackedCall, ...] = ()
    """A graph's. Their inputs are the last of `results`."""

    @property
    def is_graph(self) -> bool:
        return isinstance(self.stages[0].functions[self.entry], RelaxFunction)


class _SavedStage(msgspec.Struct):
    name: str | None
    functions: dict[str, int]
    script: str
    has_barriers: bool
    was_skipped: bool
    primitives: tuple[tuple[str, int, str], ...] = ()
    record: str = ""


class _StagesFile(msgspec.Struct):
    format: Literal[1]
    entry: str
    arguments: tuple[Argument, ...]
    results: tuple[Tensor, ...]
    nodes: list[NodeRow]
    stages: list[_SavedStage]
    packed_calls: tuple[PackedCall, ...] = ()


def encode(stages: Stages) -> bytes:
    """What passes leave alone, such as a weight, is stored once."""
    functions = [function for stage in stages.stages for function in stage.functions.values()]
    rows, row_of = to_rows([*functions, *(each.function for stage in stages.stages for each in stage.primitives)])
    saved = [
        _SavedStage(
            each.name,
            {name: row_of[function] for name, function in each.functions.items()},
            each.script,
            each.has_barriers,
            each.was_skipped,
            tuple((primitive.line, row_of[primitive.function], primitive.script) for primitive in each.primitives),
            each.record,
        )
        for each in stages.stages
    ]
    file = _StagesFile(1, stages.entry, stages.arguments, stages.results, rows, saved, stages.packed_calls)
    return msgspec.msgpack.encode(file)


def decode(data: bytes) -> Stages:
    try:
        file = msgspec.msgpack.decode(data, type=_StagesFile)
        nodes, stages = from_rows(file.nodes), []
        for saved in file.stages:
            functions = {name: nodes[at] for name, at in saved.functions.items()}
            stage = Stage(saved.name, functions, saved.script, saved.has_barriers, saved.was_skipped)
            primitives = tuple(Primitive(line, nodes[at], script) for line, at, script in saved.primitives)
            stages.append(replace(stage, primitives=primitives, record=saved.record))
        stages[0].functions[file.entry]
    except (msgspec.MsgspecError, LookupError, ValueError) as error:
        raise SpvdbgError(
            f"The case's stages.bin is damaged, or from a newer spvdbg ({error}). Remove it: the case runs without."
        ) from None
    return Stages(file.entry, file.arguments, file.results, tuple(stages), file.packed_calls)
