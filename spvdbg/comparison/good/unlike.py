"""What comparing a launch with a good one gives."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.good.changes import Changes, Port
from spvdbg.comparison.good.contrast import Executed
from spvdbg.comparison.marks import Flagged
from spvdbg.comparison.run import Place, Run
from spvdbg.devices.device import Reference

BY_ROUNDING = "rounding is neither shown to explain how it differs from the good one, nor ruled out"


class Why(Enum):
    CHANGED = auto()
    """On equal inputs. Its shader, its scalars or its workgroups differ."""
    LESS_PRECISE = auto()
    REPLACED = auto()
    """It stands for other launches of the good run, as a fused kernel does."""
    ADDED = auto()
    DROPPED = auto()
    """It reads what a launch of the good run wrote, which this run lacks."""
    UNIFORM = auto()
    """The host put other values in a uniform buffer."""
    INPUT = auto()
    """It is bound to other bytes."""
    OUTPUT = auto()
    """It writes where the later launches don't look."""
    DATA = auto()
    """The host gave it other data. That accuses nobody: the two runs may have had other inputs."""


class Stray(NamedTuple):
    """An element that a launch reads, and that its partner finds otherwise."""

    port: Port
    element: int
    ours: str
    good: str
    writer: int
    good_writer: int
    """The number of a launch in each run, `BY_HOST` or `BY_FILL`."""


@dataclass(frozen=True, eq=False)
class Unlike(Flagged):
    """Its result is not the good one's. Its case has the good run's inputs, and expects the good result."""

    why: Why
    places: Sequence[Place]
    """Of its case's launches. There are several only where kernels were split or fused."""
    good_places: Sequence[Place] = ()
    """None for a good shader."""
    comparison: Comparison | None = None
    changes: Changes = field(default_factory=Changes)
    good: Executed | None = field(default=None, repr=False)
    outputs: Sequence[tuple[str, str]] = ()
    """Each of its buffers with the good one that it was compared with."""
    partner: Launch | None = field(default=None, repr=False)
    """The good launch, on this case's buffers, if it does the same job."""
    stray: Stray | None = None
    reader: Place | None = None
    """The first launch that misses what it has written astray."""
    candidates: tuple[int, ...] = (0,)
    """Those of its case's launches that may be at fault."""


class Compared(NamedTuple):
    """One launch may come more than once, since a later one can show what is wrong with it."""

    launch: int
    """Its number."""
    unlike: Unlike | None = None
    reason: str = ""
    """Why it is unchecked."""
    is_repeat: bool = False
    """It differs as an earlier launch of its shader did."""
    partner: Run | None = None
    """The good launch by itself, if that was asked for."""
    is_much_the_same: bool = True
    """With that: whether the two really left nearly the same values."""


class GoodOne(Protocol):
    """A good run or a good shader."""

    def compare(self, case: Case, reference: Reference, flagged: Collection[int]) -> Iterator[Compared]:
        """Every launch of the case. The partners of the `flagged` ones are wanted."""
