"""What a recording has beyond a case: the device that ran it, and what that device really wrote."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from spvdbg.case.steps import HostWrite

CutShort = Literal[
    "",
    "size",
    "disk",
    "memory",
    "lost",
    "steps",
    "launches",
    "selection",
    "host-accesses",
    "unfollowed",
    "killed",
    "torn",
]
Problem = Literal["source-overrun", "target-overrun", "overlap", "source-outside", "target-outside"]
MisuseKind = Literal[
    "descriptor-type",
    "usage",
    "format",
    "atomics",
    "other-format",
    "cube",
    "slice",
    "texel-count",
    "texel-alignment",
    "linear-filter",
    "border-type",
    "unnormalized-levels",
    "mirror-clamp",
]
WHY_CUT_SHORT: dict[CutShort, str] = {
    "size": "The recording ends early, at the size that --max-size allows.",
    "disk": "The recording ends early, because the disk was full.",
    "memory": "The recording ends early, because the layer ran out of memory.",
    "lost": "The device was lost.",
    "steps": "The recording ends early, at the limit on the number of steps.",
    "launches": "The recording ends early, at the limit on the number of launches.",
    "selection": "The recording has only the launches that --launches or --kernel chose.",
    "host-accesses": "The recording has only the first 100,000 accesses by the host beside work in flight.",
    "unfollowed": "The recording ends early, at a submission that the layer can't follow.",
    "killed": "The program was stopped before it had finished.",
    "torn": "The recording ends early, because its end was never written.",
}


class Misuse(NamedTuple):
    """In how the program made an image, a view or a sampler. `spvdbg/rules/misuses.py` has each kind in words."""

    kind: MisuseKind
    set: int
    binding: int


@dataclass(frozen=True)
class Recorded:
    """One launch."""

    number: int
    """Among all of the program's dispatches, recorded or not."""
    results: tuple[HostWrite, ...] | None = field(default=None, repr=False)
    """None if the program ended before the device did, or while the driver was compiling this launch's shader."""
    indirect: str | None = None
    """The buffer that its workgroup counts came from."""
    overlong: tuple[tuple[int, int, int], ...] = ()
    """The set and binding of each descriptor that passes the end of its VkBuffer, and by how many bytes."""
    missized: tuple[tuple[int, int], ...] = ()
    """The SpecId and the size of each specialization constant given another than its type's. The launch's is right."""
    misuses: tuple[Misuse, ...] = ()


HOST = -1
"""In place of a queue: the step is the host's own. A barrier of the host's is a wait, and holds back every queue."""


@dataclass(frozen=True)
class HostAccess:
    """The host's use of mapped bytes, at a time when it had not waited for some work that is given those bytes."""

    step: int
    """It came before this step, which may be one past the last."""
    memory: str
    start: int
    stop: int
    writes: bool
    """A write is certain: the first and the last byte changed. A read is only what `command` suggests."""
    command: str


@dataclass(frozen=True)
class InvalidTransfer:
    """A copy, fill or update that Vulkan forbids. It is no step: what it wrote comes as bytes that changed."""

    step: int
    """It came before this step, which may be one past the last."""
    command: str
    problem: Problem
    offset: int
    size: int
    buffer_size: int
    buffer_name: str = ""
    """Its debug name."""


@dataclass(frozen=True)
class Recording:
    device: Mapping[str, Any] = field(repr=False)
    """A `DeviceInfo`, as JSON has it."""
    launches: tuple[Recorded, ...] = field(repr=False)
    commands: tuple[str, ...] = field(repr=False)
    """For each step, the program's call. Empty for bytes that were found to have changed."""
    gaps: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """What the layer can't follow, with the numbers of the launches that are left out because of it."""
    remarks: tuple[str, ...] = ()
    """Such as how the program ended."""
    cut_short: CutShort = ""
    """Why it lacks some of what the program did, or would have done. Empty if it is whole. See `WHY_CUT_SHORT`."""
    queues: tuple[int, ...] = field(default=(), repr=False)
    """For each step, the number of its queue, or `HOST`. Empty if the queues were not told apart."""
    host_accesses: tuple[HostAccess, ...] = field(default=(), repr=False)
    invalid_transfers: tuple[InvalidTransfer, ...] = ()
    fresh_images: tuple[int, ...] = field(default=(), repr=False)
    """The steps that create images which start unwritten, and which nothing but later steps can write."""

    def of_steps(self, first: int, stop: int, launches: tuple[Recorded, ...]) -> "Recording":
        """For a case that has only these steps, whose launches are given."""
        return replace(
            self,
            launches=launches,
            commands=self.commands[first:stop],
            gaps={},
            fresh_images=tuple(each - first for each in self.fresh_images if first <= each < stop),
            queues=self.queues[first:stop],
            host_accesses=tuple(
                replace(each, step=each.step - first) for each in self.host_accesses if first <= each.step <= stop
            ),
            invalid_transfers=tuple(
                replace(each, step=each.step - first) for each in self.invalid_transfers if first <= each.step <= stop
            ),
        )
