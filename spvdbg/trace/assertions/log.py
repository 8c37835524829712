"""The buffer in which a checked shader reports, and how to read it.

The host writes the header: a generation number, then each binding's size in bytes. The shader writes the rest:
how many records were claimed, a 64-bit count of failures, and the records.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.analysis.pointers import variable_name
from spvdbg.spirv.debug.lines import SourceLine, lines_of
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Triple

Kind = Literal["out-of-bounds", "nan", "overflow"]

_EXTENTS = {"x": "width", "y": "height", "z": "depth", "layer": "count of layers", "level": "count of levels"}
SIZED_BINDINGS = 63
UNKNOWN_SIZE = 0xFFFFFFFF
GENERATION, SIZES = 0, 1
HEADER_WORDS = SIZES + SIZED_BINDINGS
CLAIMED, TOTAL_LOW, TOTAL_HIGH, RECORDS = range(HEADER_WORDS, HEADER_WORDS + 4)
CAPACITY = 64
RECORD_WORDS = 11  # generation, check, the index's two words, length or origin, workgroup, invocation
LOG_WORDS = RECORDS + CAPACITY * RECORD_WORDS


class Check(NamedTuple):
    kind: Kind
    position: int
    variable: int
    index_id: int | None
    axis: str = ""
    """Of an image: `x`, `y`, `z`, `layer` or `level`."""


@dataclass(frozen=True)
class Checked:
    module: Module
    original: Module
    entry: str
    checks: tuple[Check, ...] = field(repr=False)


@dataclass(frozen=True)
class FailedAssertion:
    """An invocation's first failure of one kind."""

    kind: Kind
    launch: int
    """The generation number that the log held."""
    entry: str
    position: int
    instruction: str
    id: int | None
    variable: str
    binding: int | None
    index: int | None
    length: int | None
    workgroup: Triple
    invocation: Triple
    origin: str | None = None
    """The first instruction that gave this invocation a NaN, or an infinity from finite operands."""
    shader: Module | None = field(default=None, repr=False, compare=False)
    origin_position: int | None = None
    axis: str = ""
    """For an image, what its index counts."""

    @property
    def lines(self) -> tuple[SourceLine, ...]:
        """Of the instruction, and then of its origin."""
        return lines_of(self.shader).of([self.position, self.origin_position]) if self.shader else ()

    @property
    def problem(self) -> str:
        element = self.variable if self.index is None else f"{self.variable}[{self.index}]"
        if self.axis:
            element = f"{self.variable} at {self.axis} = {self.index}"
        if self.kind == "nan":
            return f"NaN is stored to {element}"
        if self.kind == "overflow":
            return f"An infinity from `{self.origin}` is stored to {element}"
        return f"{element} is out of bounds: the {_EXTENTS.get(self.axis, 'length')} is {self.length}"

    def __str__(self) -> str:
        line = "".join(f"{each}: " for each in self.lines[:1])
        return f"{line}{self.problem} (`{self.instruction}`, workgroup {self.workgroup}, invocation {self.invocation})."


@dataclass(frozen=True)
class Assertions:
    failures: tuple[FailedAssertion, ...] = ()
    total: int = 0

    @property
    def dropped(self) -> int:
        """Failures that were counted, and not described."""
        return self.total - len(self.failures)

    def __bool__(self) -> bool:
        return self.total > 0


def new_log(generation: int = 0, sizes: Sequence[int | None] = ()) -> Array:
    """`sizes` has the bytes at each binding. Where it doesn't, the range that was bound counts."""
    log = np.zeros(LOG_WORDS, np.uint32)
    log[GENERATION] = generation
    log[SIZES:HEADER_WORDS] = UNKNOWN_SIZE
    for binding, size in enumerate(sizes[:SIZED_BINDINGS]):
        if size is not None and size < 1 << 31:  # the shader adds padding to it, in 32 bits
            log[SIZES + binding] = size
    return log


def read_log(log: Array, checked_for: Callable[[int], Checked]) -> Assertions:
    """`checked_for` gives the shader that was launched under a generation number."""
    words = np.ascontiguousarray(log).reshape(-1).view(np.uint32)
    records = words[RECORDS:LOG_WORDS].reshape(CAPACITY, RECORD_WORDS)[: int(words[CLAIMED])].tolist()
    failures = sorted(
        (_failure(record, checked_for(record[0])) for record in records),
        key=lambda each: (each.launch, each.kind != "out-of-bounds", each.workgroup[::-1], each.invocation[::-1]),
    )
    return Assertions(tuple(failures), int(words[TOTAL_LOW]) | int(words[TOTAL_HIGH]) << 32)


def _failure(record: list[int], checked: Checked) -> FailedAssertion:
    generation, number, low, high, detail, group_x, group_y, group_z, x, y, z = record
    check, module = checked.checks[number], checked.original
    origin = detail if check.kind != "out-of-bounds" and detail else None
    index = None
    if check.index_id is not None:
        width = max(32, module.type_of(check.index_id).width)
        index = int.from_bytes((low | high << 32).to_bytes(8, "little")[: width // 8], "little", signed=True)
    return FailedAssertion(
        check.kind,
        generation,
        checked.entry,
        check.position,
        str(module.instructions[check.position]),
        culprit_id(module, check.position),
        variable_name(module, check.variable),
        module.decoration_number(check.variable, "Binding"),
        index,
        detail if check.kind == "out-of-bounds" else None,
        (group_x, group_y, group_z),
        (x, y, z),
        None if origin is None else str(module.instructions[origin]),
        module,
        origin,
        check.axis,
    )
