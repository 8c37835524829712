"""The one value that text, JSON, HTML and notebooks all show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.comparison.judge import Try
from spvdbg.devices.outcome import DeviceInfo, Finding
from spvdbg.display import Displayed
from spvdbg.rewrite.edit import Edit
from spvdbg.rules.violation import Violation
from spvdbg.spirv.module import Module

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
    "unknown",
]

WHO_FIXES: dict[Verdict, str] = {
    "invalid-module": "the code generator",
    "invalid-launch": "the host code",
    "hang": "the code generator",
    "undefined-behaviour": "the code generator or the schedule",
    "wrong-codegen": "the code generator, or the expected values",
    "definition-mismatch": "the model or the test",
    "overflow": "the type or the scaling",
    "permitted-difference": "the tolerance or the algorithm",
    "driver-bug": "the driver's vendor",
}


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
    store: int | None = field(default=None, repr=False)
    """If the pass makes a store of each store, and this one's values are the first to change: its place among them."""


@dataclass(frozen=True)
class Rung:
    """A stage, on the case's inputs. The search halves the ladder, so it leaves most of them unrun."""

    name: str
    state: Literal["right", "wrong", "not run"]


@dataclass(frozen=True)
class Place:
    """Where a launch lies in the program that it was recorded from."""

    launch: int
    call: str = ""
    """The function of the Relax VM."""
    call_index: int | None = None
    layer: str = ""
    binding: str = ""
    weights: tuple[str, ...] = ()
    """Those that it reads, or else that were last read before it."""
    reads_weights: bool = False
    name: str = ""
    """What a recorded program calls the pipeline."""


@dataclass(frozen=True)
class Moment:
    """One launch beside the reference executor, on the same inputs."""

    launch: int
    entry: str
    layer: str = ""
    error: float | None = None
    """The largest difference over the largest result. None if the launch was not checked."""
    magnitude: float = 0.0
    """Of the largest finite value that it writes."""


@dataclass(frozen=True)
class FaultyKernel:
    entry: str
    place: Place
    """Of its first launch that was seen to be at fault."""
    verdict: Verdict
    summary: str
    latent: bool = False


@dataclass(frozen=True)
class Magnitude:
    """The largest finite value that a layer writes, in the type that it comes nearest to filling."""

    layer: str
    largest: float
    dtype: str
    limit: float
    overflows: bool = False
    has_nan: bool = False


@dataclass(frozen=True)
class Intermediate:
    """One that the test expects, beside the device's tensor that is most like it."""

    name: str
    error: float | None
    """The norm of the difference over that of the expected values. None if no tensor has as many elements."""
    launch: int | None = None
    is_jump: bool = False


class Fact(Protocol):
    """One piece of evidence. See `spvdbg.diagnose.evidence`."""

    def __str__(self) -> str:
        """A sentence, or nothing if there is nothing to say."""


@dataclass(frozen=True, eq=False)
class Diagnosis(Displayed):
    verdict: Verdict
    summary: str
    device: DeviceInfo
    case: Case = field(repr=False)
    launch: int | None = None
    ids: tuple[int, ...] = ()
    """The culprit's ids in the original shader, best first, at most 5."""
    positions: tuple[int, ...] = field(default=(), repr=False)
    """The culprit instructions in the original shader, best first."""
    latent: bool = False
    """The device gave the right result all the same."""
    facts: tuple[Fact, ...] = field(default=(), repr=False)
    """The proof, or what was ruled out."""
    edits: tuple[tuple[int, Edit], ...] = field(default=(), repr=False)
    """What made `mended`, each with its launch."""
    mended: Case | None = field(default=None, repr=False)
    """Verified to give the right result on the device."""
    comparison: Comparison | None = field(default=None, repr=False)
    """The device's result for the case as it was, if it gave one."""
    violations: tuple[Violation, ...] = field(default=(), repr=False)
    """Broken rules that are not the named cause."""
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    """What else the reference executor saw."""
    probing: Probing | None = field(default=None, repr=False)
    tries: tuple[Try, ...] = field(default=(), repr=False)
    safe_tolerance: tuple[float, float] | None = None
    """For `permitted-difference`: the smallest rtol and atol that a conforming driver is expected to meet."""
    runs: int = 0
    seconds: float = 0.0
    replay: tuple[str, ...] = ()
    """The command that gives this diagnosis again, as its arguments."""
    tir: str | None = field(default=None, repr=False)
    context: Mapping[str, str] = field(default_factory=dict)
    """Further facts by heading, such as the Python line that launched the kernel."""
    folder: Path | None = field(default=None, repr=False)
    """Where it was written, once it has been."""
    source: Source | None = None
    place: Place | None = None
    """If `case` was cut from a longer program."""
    faulty: tuple[FaultyKernel, ...] = field(default=(), repr=False)
    """Every kernel of that program that was found at fault."""
    magnitudes: tuple[Magnitude, ...] = field(default=(), repr=False)
    intermediates: tuple[Intermediate, ...] = field(default=(), repr=False)
    timeline: tuple[Moment, ...] = field(default=(), repr=False)
    ladder: tuple[Rung, ...] = field(default=(), repr=False)
    portable: Case | None = field(default=None, repr=False)
    """What goes in the report's folder, if that is not `case`."""

    @property
    def evidence(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str, self.facts)))

    @property
    def shader(self) -> Module | None:
        return None if self.launch is None else self.case.launches[self.launch].shader

    @property
    def entry(self) -> str | None:
        return None if self.launch is None else self.case.launches[self.launch].entry

    @property
    def mended_shader(self) -> Module | None:
        return None if self.launch is None or self.mended is None else self.mended.launches[self.launch].shader

    @property
    def fixed(self) -> Path | None:
        return self.folder / "fixed" if self.folder and self.mended else None
