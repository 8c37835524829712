"""What examining finds out and `decide` goes by. Each fact is a typed value, and `str` gives its sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.case.steps import Launch
from spvdbg.case.values import defaulted_constants, specialization_constants
from spvdbg.comparison.fix import Fix
from spvdbg.comparison.good.unlike import Unlike
from spvdbg.comparison.judge import Try
from spvdbg.comparison.marks import Deviating, Flagged, Flawed, NonFinite
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.recorded.hazards import Hazard
from spvdbg.comparison.rerun import Rerun, Swaps
from spvdbg.comparison.run import Call, Place
from spvdbg.devices.outcome import DeviceInfo, Status
from spvdbg.diagnose.accepted import Acceptance
from spvdbg.diagnose.diagnosis import FaultyKernel, Probing
from spvdbg.diagnose.examine.optimiser import PassSearch
from spvdbg.diagnose.examine.stages.search import StageSearch
from spvdbg.diagnose.examine.suspects import Inspection, Suspect
from spvdbg.diagnose.examine.unlike import Undoing
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.precision.permission import Permission
from spvdbg.trace.overflow import Overflow
from spvdbg.trace.result import Step
from spvdbg.trace.witness import Witness

_UNTRIED = "The workaround could not be tried on other inputs."
_MOST_KERNELS_NAMED = 4


@dataclass(frozen=True)
class Note:
    """For the reader alone: nothing is decided by one."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Remedy:
    """What to do about a broken rule that no edit has fixed."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class BeyondTolerance:
    """Vulkan permits the difference, and it is too large for a wider tolerance to be of use."""

    permission: Permission

    def __str__(self) -> str:
        return "No sensible tolerance covers that."


@dataclass(frozen=True)
class Defaults:
    """The specialization constants that a launch gives no value."""

    launch: Launch
    may_be_cause: bool = False

    def __str__(self) -> str:
        shader, listed = self.launch.shader, []
        for spec_id, value in defaulted_constants(self.launch).items():
            name = shader.names.get(specialization_constants(shader)[spec_id])
            listed.append(f"SpecId {spec_id} ({name}) = {value}" if name else f"SpecId {spec_id} = {value}")
        kernel = kernel_name(self.launch)
        return f"Specialization constants of {kernel} were left at their defaults: {', '.join(listed)}."


@dataclass(frozen=True)
class HiddenByRecording:
    def __str__(self) -> str:
        return (
            "It is latent only in the recorded values: recording adds barriers of its own, which hide it. "
            "It may well be why your program fails."
        )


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
        if self.comparison is None:
            return ""
        return f"{self.comparison}." if self.comparison.mismatches else "The result is as expected."


@dataclass(frozen=True)
class Unsteady:
    failures: int
    runs: int
    repeats: int

    def __str__(self) -> str:
        chance = (1 - self.failures / self.runs) ** self.repeats
        return (
            f"The fault showed in {self.failures} of {self.runs} runs. So a fix counted only after {self.repeats} "
            f"right runs in a row, which luck alone gives with a chance of {chance:.1g}."
        )


@dataclass(frozen=True)
class Unchecked:
    launches: Sequence[int]
    reason: str

    def __str__(self) -> str:
        more = f" and {len(self.launches) - 1:,} more were" if self.launches[1:] else " was"
        return f"Launch {min(self.launches)}{more} not checked: {self.reason.rstrip('.')}."


@dataclass(frozen=True)
class Stopped:
    why: Literal["interrupted", "out of time"]

    def __str__(self) -> str:
        event = "spvdbg was interrupted" if self.why == "interrupted" else "The time limit was reached"
        return f"{event}, so this is only what was known by then."


@dataclass(frozen=True)
class Beyond:
    """Elements that are further from the reference executor's than their permitted error."""

    judgement: Judgement

    def __str__(self) -> str:
        if (furthest := self.judgement.furthest) is None:
            return ""
        got, right = f"{furthest.got:.9g}", f"{furthest.right:.9g}"
        values = f"{furthest.name} is {got} on the device and {right} on the reference executor"
        if self.judgement.grade is not Grade.FORBIDDEN:
            return f"{values}. Rounding is likely to move it by {furthest.likely_error:.2g}."
        allowed = f"at most {furthest.worst_error:.2g} of error" if furthest.worst_error else "no error"
        return f"{values}. Vulkan allows {allowed} there."


@dataclass(frozen=True)
class Unmodelled:
    kernel: str
    features: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.kernel} uses what spvdbg can't check in full: {', '.join(self.features)}."


@dataclass(frozen=True)
class Fixed:
    """The judge has passed it."""

    fix: Fix
    by_command: bool = False
    is_workaround: bool = False
    is_simulated: bool = False

    def __str__(self) -> str:
        edits = "a workaround that means the same" if self.is_workaround else "the fix"
        if self.by_command:
            return f"With {edits}, the test command passes."
        elements = sum(each.size for each in self.fix.fixed.expected.values())
        result = "the result is" if elements == 1 else f"all {elements:,} elements are"
        return f"With {edits}, {result} right on {'the simulated' if self.is_simulated else 'this'} device."


@dataclass(frozen=True)
class Offer:
    """What has become of the edits that prove a driver bug, on the way to a workaround."""

    fix: Fix | None
    """None if none holds on other inputs."""
    other_inputs: int = 0
    """How many sets of them it is right on."""
    also_in: tuple[str, ...] = ()
    """Kernels of the program that it doesn't cover, and that have such instructions too."""

    def __str__(self) -> str:
        if self.fix is None:
            return "Edits that mean the same put this result right, but not that of other inputs, so none is offered."
        shaders = len({self.fix.original.launches[index].shader for index, _ in self.fix.edits})
        said = ["The workaround also holds on other inputs." if self.other_inputs else _UNTRIED]
        if shaders > 1:
            said.append(f"It changes {shaders:,} shaders.")
        if self.also_in:
            names = ", ".join(list(dict.fromkeys(self.also_in))[:_MOST_KERNELS_NAMED])
            count = f"{len(self.also_in):,} more of the program's shaders"
            said.append(f"Such instructions are also in {count}, which may need it too: {names}.")
        return " ".join(said)


@dataclass(frozen=True)
class Proof:
    """With this fix the suspect is gone, and the case passes."""

    suspect: Suspect
    fix: Fix
    is_guess: bool = False
    """It gives another result than the device did, and nothing says which was meant."""


@dataclass(frozen=True, eq=False)
class Deviation:
    """What running a deviating launch again, by itself on its own device, has shown so far."""

    flagged: Deviating
    alone: Case = field(repr=False)
    """Expecting the reference executor's result."""
    comparison: Comparison | None = None
    """The elements that are beyond their permitted error."""
    device_lost: bool = False
    reproduces: bool = True
    control: Answer = "fails"
    may_be_slow: bool = False
    permitted: "Permitted | None" = None
    """A trace found each instruction within what Vulkan allows."""
    witness: Witness | None = None
    workaround: Fix | None = None
    """Of `alone`. The reference executor has checked that it keeps the meaning."""
    is_cut_off: bool = False
    """The search for a workaround ran out of time."""

    @property
    def launch(self) -> int:
        return self.flagged.place.launch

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
    """False if the error that Vulkan permits neither explains the expected values nor rules them out."""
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
            f"With its inputs filled as {each.inputs}, {each.element} is {each.got} and should be {each.expected}."
            for each in special
            if each.result == "wrong"
        ]
        right = [f"With {each.inputs}, it is right." for each in special if each.result == "right"]
        return " ".join(wrong[:1] + right[:1]) if wrong else ""


@dataclass(frozen=True, eq=False)
class Examination:
    """Of one case: does it pass, and if not, what makes it pass?"""

    case: Case
    """With the reference executor's result as its expected values, if it came with none."""
    device: DeviceInfo
    result: Result
    inspection: Inspection
    has_own_expectation: bool = True
    unsteady: Unsteady | None = None
    unmodelled: tuple[Unmodelled, ...] = ()
    failing_subgroup_sizes: tuple[int, ...] = ()
    """Simulated, for a case that is right on the device."""
    proof: Proof | None = None
    differential: Differential | None = None
    unexplained_fix: Fix | None = None
    """Edits with which the case passes, found with no oracle to say why."""
    stages: StageSearch | None = None
    observed: Observed | None = None
    is_brief: bool = False
    """Only its stages were examined, so none of its launches can be named."""
    numbers: Sequence[int] | None = None
    """Of the launches, if the case is cut from a longer program."""

    def number_of(self, index: int) -> int:
        return self.numbers[index] if self.numbers else index


@dataclass(frozen=True, eq=False)
class Part:
    """Some of a longer program's launches, examined as a case of their own."""

    case: Case
    """As it was cut, so a recording's part has the recorded values."""
    places: Sequence[Place]
    examination: Examination
    is_on_own_device: bool = True


@dataclass(frozen=True)
class Origin:
    """The instruction at which a launch makes an infinity or a NaN."""

    step: Step | None
    """None if the trace finds that the value is an input or a constant, or can't follow it."""
    dtype: str = ""


@dataclass(frozen=True, eq=False)
class RerunProof:
    """The user's test, run again with fixed shaders or without a pass."""

    control: Answer
    """With neither."""
    rerun: Rerun
    swaps: Swaps = field(default_factory=dict)
    disabled_pass: str = ""
    others: tuple[FaultyKernel, ...] = ()
    """Kernels that showed as wrong once the earlier ones were fixed."""

    @property
    def is_proven(self) -> bool:
        return self.control == "fails" and self.rerun.answer == "passes" and self.rerun.used_all

    def __str__(self) -> str:
        shaders = "the fixed shader" if len(self.swaps) == 1 else f"the {len(self.swaps)} fixed shaders"
        change = f"with {self.disabled_pass} disabled" if self.disabled_pass else f"with {shaders}"
        if self.rerun.answer == "can't tell":
            return f"None. Run again {change}, the test failed in another way: {self.rerun.complaint}"
        if not self.rerun.used_all:
            return f"None. Run again, the test did not compile or launch the same kernels, so {shaders} went unused."
        if self.rerun.answer == "fails":
            why = "Another pass may do the same." if self.disabled_pass else "Something else is wrong too."
            return f"The test still fails {change}. {why}"
        if self.control != "fails":
            return "None. Run again with nothing changed, the test doesn't fail as it did."
        return f"The test passes {change}. Otherwise it fails again, on the same inputs."


@dataclass(frozen=True, eq=False)
class RerunSearch:
    """With no launch seen, the test has judged edits of its shaders."""

    shader_count: int
    fix: Fix | None = None
    proof: RerunProof | None = None
    is_repeatable: bool = True


@dataclass(frozen=True, eq=False)
class HiddenFailure:
    """The test passes while it is recorded, which makes each launch wait for the one before."""

    comes_back: bool
    overwritten: tuple[Flagged, Place] | None = None
    """A launch whose scalars another overwrites too soon, if it is enough to wait for such launches."""


@dataclass(frozen=True)
class FailedElsewhere:
    def __str__(self) -> str:
        return "Look at the host code and the test itself."


@dataclass(frozen=True)
class Rounding:
    """The asserted values, from the function as it was before any pass lost precision on purpose."""

    function: str
    definition_passes: bool
    """The test's assertion."""
    defined_error: float
    """The largest difference of its values from those that the test wants."""
    error: float
    """The same for the device's."""
    typical: float
    """The mean size of the wanted values."""
    tolerance: tuple[float, float] | None


@dataclass(eq=False)
class CompileError:
    """TVM stopped while it was compiling, and that is how the test failed."""

    pass_name: str | None
    is_in_generator: bool
    message: str
    is_crash: bool
    advice: str
    """What `doctor --log` knows of the message."""
    function: str = ""
    """By itself, in another process, it stops TVM in the same way."""
    statement: str = ""
    statement_count: int = 0
    """Of those that are left when it is shrunk. `statement` is their last."""


@dataclass(eq=False)
class OfTest:
    """What is known of a test that was watched, besides its launches."""

    failure: Literal["assertion", "exception"] | None
    difference: Comparison | None = None
    """Between the two sides of a failed NumPy assertion."""
    function: str = ""
    """The last that it called."""
    remarks: list[Note] = field(default_factory=list)
    passed_when_recorded: bool = False
    asserted: Part | None = None
    """The launches that lead to the asserted values, judged as the test judges them."""
    rounding: Rounding | None = None
    first_unlike_good: Flagged | None = None
    unlike_good: Part | None = None
    """That launch, if nothing else vouches for it."""
    hidden: HiddenFailure | None = None
    compile_error: CompileError | None = None
    search: RerunSearch | None = None
    proof: RerunProof | None = None


@dataclass(eq=False)
class Evidence:
    """It grows as an inquiry goes on, and `decide` can be asked at any point."""

    case: Case
    """What the answer is about, if it names no part."""
    device: DeviceInfo
    whole: Examination | None = None
    """Of that case, if it can be judged as a whole: by its expected values, a command or the reference executor."""
    flaws: dict[Flawed, Part | None] = field(default_factory=dict)
    """None where a replay could not show the fault."""
    deviations: dict[Deviating, Deviation | None] = field(default_factory=dict)
    """None where the device is not here."""
    calls: dict[Call, Part | None] = field(default_factory=dict)
    """Each with its stages. None where they can't be run."""
    origins: dict[NonFinite, Origin] = field(default_factory=dict)
    unfinished: Part | None = None
    """The launches that were at work when the program ended."""
    hazards: list[Hazard] = field(default_factory=list)
    shared_hazards: list[Hazard] = field(default_factory=list)
    """Those of them that the good run has too."""
    unlike: dict[Unlike, Undoing] = field(default_factory=dict)
    passes: PassSearch | None = None
    as_recorded: Comparison | None = None
    """Of what a recording's device left, with its expected values."""
    replayed: Part | None = None
    """The whole recording, if it misses those values and no launch shows why."""
    remarks: list[Note] = field(default_factory=list)
    """On what the user gave, and that could not be used."""
    accepted: Sequence[Acceptance] = ()
    test: OfTest | None = None
    offers: dict[Fix, Offer] = field(default_factory=dict)
    """By the edits that prove a driver bug."""
    probing: Probing | None = None
    tries: list[Try] = field(default_factory=list)
    stopped: Literal["interrupted", "out of time"] | None = None
