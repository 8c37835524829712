"""The one value that text, JSON, HTML and notebooks all show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.comparison.good.unlike import Unlike
from spvdbg.comparison.judge import Try
from spvdbg.comparison.marks import Coverage, MarkedLaunch
from spvdbg.comparison.run import Place
from spvdbg.devices.outcome import DeviceInfo, Finding
from spvdbg.display import Displayed
from spvdbg.rewrite.edit import Edit
from spvdbg.rules.violation import Violation
from spvdbg.spirv.debug.lines import SourceLine, lines_of
from spvdbg.spirv.module import Module
from spvdbg.stages.from_spirv import TirStatement, generated_from, statements_at

Verdict = Literal[
    "pass",
    "invalid-module",
    "invalid-launch",
    "hang",
    "undefined-behaviour",
    "wrong-codegen",
    "definition-mismatch",
    "overflow",
    "permitted-difference",
    "driver-bug",
    "compile-error",
    "unknown",
]


@dataclass(frozen=True)
class Probe:
    """One run on special values."""

    inputs: str
    """As in `A=0, B=1`."""
    result: Literal["right", "wrong", "crash", "hang", "undecided"]
    """`undecided`: the trusted side gave no answer, or Vulkan lets drivers differ on such values."""
    got: str = ""
    expected: str = ""
    wrong: int = 0
    elements: int = 0
    element: str = ""
    """The one whose values are given, with its buffer's name."""


@dataclass(frozen=True)
class Probing(Displayed):
    probes: tuple[Probe, ...]
    conclusions: tuple[str, ...]
    device: str
    trusted: str
    scope: str = ""
    """Says so if only some of the workgroups were run."""


@dataclass(frozen=True)
class Source:
    """Where in TVM a fault comes from."""

    stage: Literal["definition", "pass", "codegen"]
    pass_name: str | None
    function: str
    statement: str = ""
    before: str = ""
    """The statement as the pass was given it."""
    line: str = ""
    """The file and line of the user's TVMScript, if TVM has kept them."""
    is_located: bool = True
    """If not, the statement is merely the function's last."""
    index: int | None = None
    """Of the first wrong stage."""
    scripts: tuple[str, str] = field(default=("", ""), repr=False)
    """The function before and after."""
    primitive: str = ""
    """Of a schedule: the line of its trace after which the function is first wrong."""
    record: str = ""
    """The record of a MetaSchedule database that the schedule comes from."""


@dataclass(frozen=True)
class StageState:
    """A stage, on the case's inputs. The search goes by halves, so it leaves most of them unrun."""

    name: str
    state: Literal["right", "wrong", "not run"]


@dataclass(frozen=True)
class FaultyKernel:
    entry: str
    place: Place
    """Of its first launch that was seen to be at fault."""
    verdict: Verdict
    summary: str
    latent: bool = False
    lines: tuple[SourceLine, ...] = ()
    is_accepted: bool = False


@dataclass(frozen=True)
class Magnitude:
    """The largest finite value that a layer writes, in the type that it comes nearest to filling."""

    layer: str
    largest: float
    """0 if it writes no finite value."""
    dtype: str
    limit: float
    overflows: bool = False
    """And that changes the program's result."""
    has_nan: bool = False
    has_infinity: bool = False
    also_overflows: bool = False
    """That is not shown to change the result."""


@dataclass(frozen=True)
class Intermediate:
    """One that the test expects, beside the device's tensor that is most like it.

    Or else a layer's output in a model's definition, beside that after a pass which loses precision on purpose.
    """

    name: str
    error: float | None
    """The norm of the difference over that of the expected values. None if no tensor has as many elements."""
    launch: int | None = None
    is_jump: bool = False
    grows_most: bool = False
    """Of the second kind: no layer adds more to the error than this."""
    non_finite: int = 0
    """How many elements are NaN or infinite where a number is expected. The error counts them as 0."""


class Fact(Protocol):
    """One piece of evidence. See `spvdbg.diagnose.evidence`."""

    def __str__(self) -> str:
        """A sentence, or nothing if there is nothing to say."""


@dataclass(frozen=True)
class Location:
    """The launch and the instructions at fault."""

    index: int
    """Among the launches of the diagnosis's case."""
    place: Place | None = None
    """If that case was cut from a longer program."""
    ids: tuple[int, ...] = ()
    """In the original shader, best first, at most 5."""
    positions: tuple[int, ...] = ()
    """Of the instructions in the original shader, best first."""


@dataclass(frozen=True, eq=False)
class Grounds:
    """The proof, or what was ruled out."""

    facts: tuple[Fact, ...] = ()
    comparison: Comparison | None = None
    """The device's result for the case as it was, if it gave one."""
    probing: Probing | None = None
    tries: tuple[Try, ...] = ()
    stages: tuple[StageState, ...] = ()
    unlike: Unlike | None = None
    """The launch that differs from a good one, if that is the answer."""
    is_seen_by_lint: bool = False
    is_seen_by_checks: bool = False
    """Those of the reference executor find the cause."""
    has_more_like_it: bool = False
    """They, or lint, find it in more places than the answer describes."""
    has_own_expectation: bool = False
    """The result was judged by the user's values or command, and not only by the reference executor."""


@dataclass(frozen=True, eq=False)
class Repair:
    """What makes the case pass."""

    edits: tuple[tuple[int, Edit], ...] = ()
    """Each with its launch's index."""
    case: Case | None = None
    """With those edits. It has given the right result on the device."""
    safe_tolerance: tuple[float, float] | None = None
    """For `permitted-difference`: the smallest rtol and atol that a conforming driver is expected to meet."""


@dataclass(frozen=True)
class AlsoSeen:
    """Faults that are not the named cause."""

    kernels: tuple[FaultyKernel, ...] = ()
    """Every kernel that was found at fault, each once, the cause's included."""
    violations: tuple[Violation, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, eq=False)
class Overview:
    """The program around the fault."""

    timeline: Sequence[MarkedLaunch] = ()
    magnitudes: tuple[Magnitude, ...] = ()
    intermediates: tuple[Intermediate, ...] = ()
    graph_place: Place | None = None
    """Of a graph's fault, which is no launch's. Its `launch` is the call's first."""
    tir: str | None = None
    statements: tuple[TirStatement, ...] = ()
    """The culprit in that TIR."""
    context: Mapping[str, str] = field(default_factory=dict)
    """Further facts by heading, such as the Python line that launched the kernel. They are only shown."""


@dataclass(frozen=True, eq=False)
class Saving:
    """What is written for a diagnosis, and how to get it again."""

    replay: tuple[str, ...] = ()
    """The command, as its arguments."""
    folder: Path | None = None
    """Where it was written, once it has been."""
    case: Case | None = None
    """What goes in that folder, if it is not the diagnosis's own case."""
    has_reproducer: bool = False
    good_run: Case | None = None
    """As much of one as goes with that case."""


class Cost(NamedTuple):
    runs: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Diagnosis(Displayed):
    """Only `decide` makes one."""

    verdict: Verdict
    summary: str
    """What is wrong, in one line."""
    device: DeviceInfo
    case: Case = field(repr=False)
    coverage: Coverage
    latent: bool = False
    """The device gave the right result all the same."""
    location: Location | None = None
    candidates: tuple[int, ...] = ()
    """With no location: the numbers of the launches among which the fault lies."""
    source: Source | None = None
    grounds: Grounds = field(default=Grounds(), repr=False)
    repair: Repair = field(default=Repair(), repr=False)
    also_seen: AlsoSeen = field(default=AlsoSeen(), repr=False)
    overview: Overview = field(default=Overview(), repr=False)
    saving: Saving = field(default=Saving(), repr=False)
    cost: Cost = field(default=Cost(), repr=False)
    is_accepted: bool = False
    """Every launch was checked, and the project has accepted all that was found."""
    numbers: tuple[int, ...] = field(default=(), repr=False)
    """Of the case's launches, if it was cut from a longer program."""

    def number_of(self, index: int) -> int:
        """A launch's number in the whole program, which is the only one that is shown."""
        if index < len(self.numbers):
            return self.numbers[index]
        return self.place.launch if self.place and index == self.index else index

    @property
    def fails(self) -> bool:
        """Whether it should stop a build."""
        return self.verdict != "pass" and not self.is_accepted

    @property
    def evidence(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str, self.grounds.facts)))

    @property
    def index(self) -> int | None:
        return self.location.index if self.location else None

    @property
    def place(self) -> Place | None:
        return self.location.place if self.location else None

    @property
    def launch(self) -> int | None:
        """As the whole program counts."""
        return self.place.launch if self.place else self.index

    @property
    def ids(self) -> tuple[int, ...]:
        return self.location.ids if self.location else ()

    @property
    def positions(self) -> tuple[int, ...]:
        return self.location.positions if self.location else ()

    @property
    def shader(self) -> Module | None:
        return None if self.index is None else self.case.launches[self.index].shader

    @property
    def lines(self) -> tuple[SourceLine, ...]:
        """The culprit in the author's source, best first. Empty if the shader has no debug information."""
        return lines_of(self.shader).of(self.positions) if self.shader else ()

    @cached_property
    def statements(self) -> tuple[TirStatement, ...]:
        """The culprit in the TIR that TVM made the shader from, best first. Empty where that can't be told."""
        if self.overview.statements or not (self.positions and self.shader and self.case.stages):
            return self.overview.statements
        return statements_at(generated_from(self.case.stages, self.entry or ""), self.shader, self.positions)

    @property
    def entry(self) -> str | None:
        return None if self.index is None else self.case.launches[self.index].entry

    @property
    def mended(self) -> Case | None:
        return self.repair.case

    @property
    def mended_shader(self) -> Module | None:
        return None if self.index is None or self.mended is None else self.mended.launches[self.index].shader

    @property
    def fixed(self) -> Path | None:
        return self.saving.folder / "fixed" if self.saving.folder and self.mended else None
