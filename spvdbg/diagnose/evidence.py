"""What `gather` finds out and `decide` goes by. Each fact is a typed value, and `str` gives its sentence."""

from dataclasses import dataclass, field

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.comparison.fix import Fix
from spvdbg.comparison.judge import Try
from spvdbg.comparison.minimise import Answer
from spvdbg.devices.outcome import DeviceInfo, Status
from spvdbg.diagnose.diagnosis import Probing
from spvdbg.diagnose.examine.suspects import Examination, Suspect
from spvdbg.precision.permission import Permission
from spvdbg.trace.overflow import Overflow
from spvdbg.trace.result import Step
from spvdbg.trace.witness import Witness


@dataclass(frozen=True)
class Note:
    """For the reader alone: nothing is decided by one."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Result:
    """The case as it is, before its judge."""

    answer: Answer
    by_command: bool = False
    status: Status = "ok"
    launch: int | None = None
    """Where the device stopped, if it did."""
    message: str = ""
    comparison: Comparison | None = None
    runs: int = 1

    def __str__(self) -> str:
        if self.by_command:
            return {"passes": "The test command passes.", "fails": "The test command fails."}.get(
                self.answer, "The test command exits with 125: it can't tell."
            )
        if self.status != "ok":
            doing = {"crash": "crashes", "hang": "hangs"}.get(self.status, "can't run it")
            return f"The device {doing}: {self.message.rstrip('.')}."
        return f"As it is, {self.comparison}." if self.comparison else ""


@dataclass(frozen=True)
class Unsteady:
    failures: int
    runs: int
    repeats: int

    def __str__(self) -> str:
        chance = (1 - self.failures / self.runs) ** self.repeats
        return (
            f"The fault showed in {self.failures} of {self.runs} runs, so a try counted as a pass only after "
            f"{self.repeats} right runs in a row: by luck alone, a chance of {chance:.1g}."
        )


@dataclass(frozen=True)
class Unchecked:
    """The first launch of a shader that the reference executor can't run."""

    launch: int
    reason: str

    def __str__(self) -> str:
        return f"Launch {self.launch} was not checked: {self.reason.rstrip('.')}."


@dataclass(frozen=True)
class Unmodelled:
    launch: int
    features: tuple[str, ...]

    def __str__(self) -> str:
        return f"Launch {self.launch} uses what the checks don't model: {', '.join(self.features)}."


@dataclass(frozen=True)
class Fixed:
    """The judge has passed it."""

    fix: Fix
    by_command: bool = False

    def __str__(self) -> str:
        edits = "this one edit" if len(self.fix.edits) == 1 else f"these {len(self.fix.edits)} edits"
        if self.by_command:
            return f"With {edits}, the test command passes."
        elements = sum(each.size for each in self.fix.fixed.expected.values())
        result = "the result is" if elements == 1 else f"all {elements:,} elements are"
        return f"With {edits}, {result} right on this device."


@dataclass(frozen=True)
class Proof:
    """With this fix the suspect is gone, and the case passes."""

    suspect: Suspect
    fix: Fix


@dataclass(frozen=True, eq=False)
class Deviation:
    """A launch that the device and the reference executor end differently, with no permission shown to be why."""

    launch: int
    alone: Case = field(repr=False)
    """On the inputs that it had, expecting the reference executor's result."""
    status: Status = "ok"
    device_lost: bool = False
    reproduces: bool = True
    """By itself."""
    control: Answer = "fails"
    unmodelled: tuple[str, ...] = ()
    may_be_slow: bool = False
    overruns: bool = False
    """Under robustBufferAccess."""
    layout: str | None = None
    """A quirk, for a way of forming subgroups that Vulkan allows, which gives the device's very result."""
    reached_by: Permission | None = None
    witness: Witness | None = None
    workaround: Fix | None = None
    """Of `alone`. The reference executor has checked that it keeps the meaning."""

    @property
    def positions(self) -> tuple[int, ...]:
        edited = self.workaround.positions(0) if self.workaround else ()
        return tuple(dict.fromkeys([*(self.witness.positions if self.witness else ()), *edited]))


@dataclass(frozen=True)
class Permitted:
    """Using a permission reproduces the failure."""

    permission: Permission
    launch: int
    position: int | None = None
    """The instruction that contributes most."""
    flip: tuple[int, Step] | None = None
    """The launch and the step whose outcome that changes."""
    tolerance: tuple[float, float] | None = None
    fix: Fix | None = None


@dataclass(frozen=True)
class Miscomputed:
    """The reference executor doesn't give the expected values either, and no permission would."""

    launch: int
    positions: tuple[int, ...] = ()
    feeding: tuple[int, ...] = ()
    """Earlier launches that no expected values vouch for."""
    non_finite: Step | None = None
    """What first made a NaN or an infinity that is in the result."""
    overflow: Overflow | None = None
    subgroup_size: int | None = None
    """Another, with which it is right."""
    fix: Fix | None = None


@dataclass(frozen=True, eq=False)
class Differential:
    """The device beside the reference executor, once every suspect that can be fixed has been."""

    start: Fix
    unfixed: tuple[Suspect, ...] = ()
    status: Status = "ok"
    """Of the device's run from that start."""
    on_reference: Comparison | None = None
    deviations: tuple[Deviation, ...] = ()
    fix: Fix | None = None
    """The start and the workarounds, if the case passes with them."""
    workarounds_alone: Fix | None = None
    """If it also passes without the start's edits."""
    permitted: Permitted | None = None
    miscomputed: Miscomputed | None = None
    is_measured: bool = True
    """False if what Vulkan permits could not be."""
    is_unmoved: bool = False
    """Every suspect is fixed, and that has changed no bit of the device's result."""


@dataclass(frozen=True)
class Observed:
    """The device is a simulation of someone else's."""

    quirks: frozenset[str] | None
    """Those that reproduce its result. None if none do."""


@dataclass(frozen=True)
class SpecialValues:
    probing: Probing

    def __str__(self) -> str:
        special = self.probing.probes[1:]
        wrong = [
            f"{each.inputs} gives {each.got}, expected {each.expected}" for each in special if each.result == "wrong"
        ]
        right = [f"{each.inputs} is right" for each in special if each.result == "right"]
        return f"Special values: {'; '.join(wrong[:2] + right[:1])}." if wrong else ""


@dataclass(frozen=True, eq=False)
class Evidence:
    case: Case
    """With the reference executor's result as its expected values, if it came with none."""
    device: DeviceInfo
    result: Result
    examination: Examination
    has_own_expectation: bool = True
    has_good_shader: bool = False
    unsteady: Unsteady | None = None
    unchecked: tuple[Unchecked, ...] = ()
    unmodelled: tuple[Unmodelled, ...] = ()
    failing_subgroup_sizes: tuple[int, ...] = ()
    """Simulated, for a case that is right on the device."""
    proof: Proof | None = None
    differential: Differential | None = None
    unexplained_fix: Fix | None = None
    """Edits with which the case passes, found with no oracle to say why."""
    observed: Observed | None = None
    probing: Probing | None = None
    tries: tuple[Try, ...] = ()
