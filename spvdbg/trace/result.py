"""What a trace found."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from spvdbg.case.model import Case
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.precision.permission import Permission
from spvdbg.spirv.debug.lines import SourceLine, lines_of
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Triple

Result = Literal["pass", "differs", "rounding", "vanished", "nan", "origin", "unknown"]
DifferenceKind = Literal["value", "address", "path"]


@dataclass(frozen=True)
class Step:
    """One execution of one instruction."""

    position: int
    id: int | None
    instruction: str
    invocation: Triple
    operands: Mapping[str, str]
    """Those that were recorded, or are constants. A pointer is given as the element that it leads to."""
    value: str | None = None
    other: str | None = None
    """The value on the side that it was compared with."""
    shader: Module | None = field(default=None, repr=False, compare=False)
    """The one that `position` is in."""

    @property
    def line(self) -> SourceLine | None:
        return lines_of(self.shader).at(self.position) if self.shader else None


@dataclass(frozen=True)
class InputElements:
    """The elements of one buffer that went into a result."""

    buffer: str
    count: int
    first: str
    last: str
    written_by: int | None = None
    """The last earlier launch that can write the buffer."""


class Fork(NamedTuple):
    """Where two sides part after a step."""

    times: int
    """How often the invocation has taken that step, this time included."""
    on_device: int | None
    """The position that it goes on to. None if it ends."""
    on_reference: int | None


@dataclass(frozen=True)
class Trace:
    result: Result
    summary: str
    device: DeviceInfo = field(repr=False)
    launch: int | None = None
    entry: str | None = None
    workgroup: Triple | None = None
    steps: tuple[Step, ...] = ()
    """The answer first."""
    sides: tuple[str, str] = ("device", "reference")
    """Whose a step's `value` and `other` are."""
    sources: tuple[InputElements, ...] = ()
    notes: tuple[str, ...] = ()
    kind: DifferenceKind | None = None
    """How the first step differs from the reference executor's."""
    permission: Permission | None = None
    """What permits that."""
    is_certain: bool = False
    """Every instruction up to it was judged on equal operands. With a permission: every one in the workgroup."""
    fork: Fork | None = None
    unlisted: int = 0
    """How many more steps went into an element than are listed."""

    def numbered_as_in(self, case: Case) -> "Trace":
        """For showing: each launch has its number in the whole program, in place of its index in the case."""

        def number(index: int | None) -> int | None:
            return None if index is None else case.number_of(index)

        sources = tuple(replace(each, written_by=number(each.written_by)) for each in self.sources)
        return replace(self, launch=number(self.launch), sources=sources)
