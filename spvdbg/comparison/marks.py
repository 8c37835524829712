"""What a Survey says of each launch, and what it keeps of those that need a closer look."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.run import Call, Place
from spvdbg.devices.outcome import DeviceInfo, Finding, Status
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.rules.violation import Violation

Mark = Literal["right", "permitted", "unchecked", "unexplained", "faulty"]
"""From best to worst.

`right`: bit for bit the reference executor's result. `permitted`: within what Vulkan allows each element.
`unchecked`: left out, for the reason given. `unexplained`: it differs, and neither a fault nor a permission is shown.
"""


class Coverage(NamedTuple):
    """Counts of launches."""

    launches: int = 0
    right: int = 0
    permitted: int = 0
    faulty: int = 0
    unexplained: int = 0
    unchecked: int = 0

    @classmethod
    def of(cls, marks: Iterable[Mark]) -> "Coverage":
        counts = Counter[str](marks)
        return cls(counts.total(), **counts)

    def __str__(self) -> str:
        marks = "right", "within the error that Vulkan permits", "faulty", "unexplained", "unchecked"
        counts = ", ".join(f"{count:,} {mark}" for mark, count in zip(marks, self[1:], strict=True) if count)
        checked = f"Checked {self.launches - self.unchecked:,} of {self.launches:,} launches"
        return f"{checked}: {counts}." if counts else f"{checked}."


class NewFloats(NamedTuple):
    """The values of one type that a launch changed."""

    dtype: str
    largest: float | None
    """In size, short of the type's very largest, which is a mask's or stands for an infinity. None if there is none."""
    infinities: int = 0
    nans: int = 0


def largest_among(floats: Iterable[NewFloats]) -> float | None:
    return max((each.largest for each in floats if each.largest is not None), default=None)


@dataclass(slots=True)
class MarkedLaunch:
    place: Place
    kernel: str
    """No other shader of the program has this name."""
    mark: Mark
    reason: str = ""
    """Why it is unchecked."""
    error: float | None = None
    """The difference of the element that is furthest out, over the largest value. None if nothing was compared."""
    floats: tuple[NewFloats, ...] | None = None
    """None if the device's result was not looked at."""
    overflows: bool = False
    """A value becomes infinite in it, and clamping that changes what it writes. The program may not mind."""


class Doubt(Enum):
    """A reason why values alone can't convict a driver. Each completes "The driver is not blamed:"."""

    UNMODELLED = "the shader uses what spvdbg can't check, and so may be at fault itself"
    ADDRESSES = "the shader uses buffer addresses, and the recording may lack some of what they lead to"
    SUBGROUPS = "its result depends on how invocations are put in subgroups"
    DISTURBED = "an earlier launch may have changed its inputs unseen"


@dataclass(frozen=True, eq=False)
class Flagged:
    """A launch that is kept to be examined."""

    place: Place
    device: DeviceInfo
    case: Case = field(repr=False)
    """The launch alone, on the inputs that it had. If it comes from a recording, this is one too."""

    @property
    def launch(self) -> Launch:
        return self.case.launches[0]

    @property
    def plain_case(self) -> Case:
        return self.case.with_recording(None)


@dataclass(frozen=True, eq=False)
class Flawed(Flagged):
    """It breaks a rule, or does something undefined."""

    violations: tuple[Violation, ...]
    findings: tuple[Finding, ...]
    is_latent: bool
    """Its result is the reference executor's all the same."""
    may_write_astray: bool
    """Out of bounds, where its own result would not show it."""
    call: Call | None = None
    """Of the function that made it, whose stages may show where that comes from."""


@dataclass(frozen=True, eq=False)
class Departing(Flagged):
    """A call that doesn't give what its function is defined to. Its case has all the call's launches."""

    call: Call


@dataclass(frozen=True, eq=False)
class Deviating(Flagged):
    """It is valid and defined, and the device's result is not one that Vulkan is seen to permit."""

    got: Mapping[str, Array] = field(repr=False)
    """The buffers that it can write, as the device left them."""
    judgement: Judgement
    status: Status = "ok"
    doubt: Doubt | None = None
    unmodelled: tuple[str, ...] = ()
    overruns: tuple[Finding, ...] = ()
    """Under robustBufferAccess."""
    seconds: float = 0.0
    """That the reference executor took."""
    subgroups: DeviceInfo | None = None
    """A simulated device that forms its subgroups in another lawful way, and does permit the result."""

    @property
    def is_forbidden(self) -> bool:
        """Whether its values are proof by themselves."""
        return self.judgement.grade is Grade.FORBIDDEN and not (self.doubt or self.subgroups)


MadeBy = Literal["overflow", "arithmetic", "liberty"]
"""`arithmetic` is a NaN or a pole, such as a division by zero. A `liberty` is the driver's: the executor makes none."""


@dataclass(frozen=True, eq=False)
class NonFinite(Flagged):
    """It makes an infinity or a NaN, and that changes what the program gets back."""

    made_by: MadeBy
    reached: Place
    """The first launch with a result of the program's that changes."""
