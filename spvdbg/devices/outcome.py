"""What is asked of a device, and what it answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from spvdbg.precision.judgement import Judgement
from spvdbg.precision.permission import Perturbation

if TYPE_CHECKING:  # so that a worker can be started before NumPy is loaded
    from spvdbg.case.arrays import Array
    from spvdbg.case.steps import HostWrite
    from spvdbg.precision.stored import StoredErrors
    from spvdbg.spirv.reflect import Triple

Status = Literal["ok", "crash", "hang", "unsupported", "misfit"]
"""`unsupported`: the device lacks something. `misfit`: the launch lacks something that its shader needs."""

Carried = Literal["nothing", "errors", "errors and origins"]
"""From launch to launch, beside the values."""

FindingKind = Literal[
    "out-of-bounds",
    "robust-overrun",
    "race",
    "same-value-race",
    "unwritten-read",
    "undefined-result",
    "harmless-undefined",
    "divergent-barrier",
    "endless-loop",
    "fragment-dependence",
    "never-written",
    "texel-overflow",
    "clamped-texel",
    "outside-image",
]


class MatrixProduct(NamedTuple):
    """A multiplication of cooperative matrices."""

    vendor: str
    """The suffix of its instruction."""
    scope: int
    dtypes: tuple[str, ...]
    """Of A, B, C and the result, without their signs."""
    sizes: tuple[int, ...]
    """M, N and K."""
    is_flexible: bool = False
    """Multiples of those sizes will do too."""

    def is_among(self, offered: MatrixProduct) -> bool:
        multiples = all(size % unit == 0 for size, unit in zip(self.sizes, offered.sizes, strict=True))
        return self[:3] == offered[:3] and (multiples if offered.is_flexible else self.sizes == offered.sizes)

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.sizes))} of {self.dtypes[0]} into {self.dtypes[3]}"


@dataclass(frozen=True)
class DeviceLimits:
    workgroup_count: tuple[int, int, int]
    workgroup_size: tuple[int, int, int]
    invocations: int
    shared_bytes: int
    push_constant_bytes: int
    storage_buffer_bytes: int
    uniform_buffer_bytes: int
    storage_buffers: int
    uniform_buffers: int
    descriptor_sets: int
    storage_alignment: int
    uniform_alignment: int
    subgroup_sizes: tuple[int, ...]
    """Those that a pipeline can require."""
    matrix_products: tuple[MatrixProduct, ...] = ()


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    kind: Literal["gpu", "cpu", "reference"]
    driver: str
    subgroup_size: int
    spirv_version: tuple[int, int] = (1, 6)
    """The newest that it takes."""
    offered: frozenset[str] | None = field(default=None, repr=False)
    """Its features, extensions and properties, as `spvdbg.devices.needs` names them. None means all."""
    limits: DeviceLimits | None = field(default=None, repr=False)
    quirks: frozenset[str] = frozenset()
    ids: tuple[int, int] | None = field(default=None, repr=False)
    """Its vendorID and deviceID, if they are known."""

    @property
    def simulated(self) -> bool:
        return self.kind == "reference"

    def offers(self, any_of: Iterable[str]) -> bool:
        return self.offered is None or not self.offered.isdisjoint(any_of)

    def __str__(self) -> str:
        return f"{self.name} (simulated)" if self.simulated else self.name


class Tracing(NamedTuple):
    """How the reference executor carries errors for a shader that records its values. What it loads is exact."""

    log: str
    """The only buffer whose errors are wanted."""
    exchanged: tuple[tuple[int, int], ...] = ()
    """The ids of a device's values, which are exact too. Each comes with that of the result which it replaces."""


@dataclass(frozen=True)
class RunOptions:
    checks: bool = True
    """Only the reference executor has any."""
    quirks: frozenset[str] = frozenset()
    subgroup_size: int = 8
    """For the reference executor."""
    timeout: float = 60.0
    """Seconds for each launch."""
    device: int = 0
    """Among those that a Vulkan worker lists."""
    realigns: bool = False
    """Whether a driver gets a copy of each range that is not aligned for it. A replay from another device needs it."""
    perturbation: Perturbation | None = None
    """For the reference executor."""
    kept: frozenset[str] | None = None
    """The only buffers whose final contents are wanted. Other memories may be freed after their last step."""
    footprints: bool = False
    """Whether the reference executor reports the bytes that each launch touches. It goes with no checks."""
    carried: Carried = "nothing"
    """For the reference executor."""
    tracing: Tracing | None = None


@dataclass(frozen=True)
class Finding:
    """Something that the reference executor saw. Repeats are counted, and the first is described."""

    kind: FindingKind
    launch: int
    message: str
    position: int | None = None
    """The instruction at fault: the access, the barrier, the loop's OpLoopMerge, or the one that made a bad value."""
    other: int | None = None
    """The other access of a race, or the store, address or branch that a bad value reached."""
    variable: int | None = None
    buffer: str | None = None
    index: int | None = None
    workgroup: Triple | None = None
    invocation: Triple | None = None
    other_workgroup: Triple | None = None
    other_invocation: Triple | None = None
    values: tuple[str, ...] = ()
    count: int = 1

    @property
    def is_note(self) -> bool:
        return self.kind in (
            "same-value-race",
            "robust-overrun",
            "harmless-undefined",
            "clamped-texel",
            "outside-image",
        )


class Footprint(NamedTuple):
    """The bytes of a memory that a launch really touched in one way."""

    memory: str
    writes: bool
    is_atomic: bool
    runs: Array
    """Rows of a start and a stop, in order."""


@dataclass(frozen=True, eq=False)
class StepOutcome:
    step: int
    """Its index in the case's steps."""
    launch: int | None
    """Its index in the case's launches. None for a command."""
    status: Status = "ok"
    message: str = ""
    changes: tuple[HostWrite, ...] = ()
    """Stretches of memories, as they are now, that hold every byte that changed and few others. They are read-only.

    Only what the step can write is looked at, so what an overrun does to other buffers is not among them.
    """
    written: tuple[HostWrite, ...] = ()
    """The same for the reference executor's record of a memory that began partly unwritten. Nonzero is written."""
    findings: tuple[Finding, ...] = ()
    seconds: float | None = None
    """The device's own time for a launch, if it has a clock."""
    device_lost: bool = False
    """The crash was VK_ERROR_DEVICE_LOST, which is also how a watchdog ends a launch that is merely long."""
    may_overflow: bool = False
    """The reference executor has had a float overflow, though perhaps in a value that nothing uses."""
    footprints: tuple[Footprint, ...] = ()
    judgement: Judgement | None = None
    """From the reference executor as a follower: of what the leader left, if both ended the launch and they differ.

    It takes the launch's inputs as exact, and the launch as well defined.
    """

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def faults(self) -> list[Finding]:
        return [each for each in self.findings if not each.is_note]


@dataclass(frozen=True, eq=False)
class Outcome:
    status: Status
    buffers: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """Final contents, when the status is `ok`. A range is a view of its memory."""
    launch: int | None = None
    """Where it stopped otherwise."""
    message: str = ""
    findings: tuple[Finding, ...] = ()
    unwritten: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """From the reference executor's checks: a mask for each buffer with elements that nothing has written."""
    seconds: tuple[float, ...] = ()
    """The device's own time for each launch. Empty if it has no clock."""
    device_lost: bool = False
    may_overflow: bool = False
    """Both as for a step."""
    errors: Mapping[str, StoredErrors] = field(default_factory=dict, repr=False)
    """If they were carried: those of each buffer that has any."""
    not_carried: str = ""
    """The opcodes whose errors had no rule."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def faults(self) -> list[Finding]:
        return [each for each in self.findings if not each.is_note]
