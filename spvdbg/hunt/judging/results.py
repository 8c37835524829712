"""What a worker says of a program. It is plain data, which crosses between processes."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spvdbg.diagnose.diagnosis import Diagnosis

Route = Literal["device", "stages", "isolated"]
"""Launches run on TVM's device, not at all, or on that device in a process of its own."""
PassPath = tuple[str, ...]
"""The name of a pass, after those of the passes that it runs inside."""


class WorkerAnswer(NamedTuple):
    value: Any
    """What the function gave, or the SpvdbgError that it raised."""
    cpu_seconds: float
    """All that the worker has used."""
    may_be_corrupt: bool


class TvmSetUp(NamedTuple):
    version: str
    device: str | None
    """None if programs are checked only as far as the SPIR-V generator."""
    target: dict[str, object]


class Habitat(NamedTuple):
    """The programs in whose pipelines a pass runs."""

    has_kernels: bool = True
    choice: str | None = None
    """The optional pass or the schedule that a graph's pipeline needs for it."""
    cut_off: PassPath = ()
    """Once this begins, the pass will not run again."""


class FaultKind(NamedTuple):
    """Faults of different kinds have different causes. Those of one kind may still have several."""

    verdict: str
    culprit: str
    """A pass, the generator, the definition or the driver."""
    detail: str = ""


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    operations: frozenset[str] = frozenset()
    """For a driver's: those of the shader, each with its type."""
    route: Route = "device"
    """On which it shows."""
    statement: str = ""
    """The one at fault, as a stage has it."""


@dataclass(frozen=True)
class Stoppage:
    """TVM raised an error, crashed or hung while it compiled."""

    kind: FaultKind
    message: str


@dataclass(frozen=True)
class NoFault:
    why: Literal["right", "untouched", "unchecked", "unsupported", "failed"]
    """`untouched`: the pass that is hunted changed nothing. `failed`: spvdbg itself did."""
    reason: str = ""


Judged = Fault | Stoppage | NoFault


@dataclass(frozen=True, eq=False)
class WrittenUp:
    diagnosis: Diagnosis
    repro: str | None
    """One that needs only TVM and NumPy."""
    has_case: bool
    operations: frozenset[str] = frozenset()
    """For a driver's fault: the one to blame, if that is known."""
