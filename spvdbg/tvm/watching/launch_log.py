"""What one run of a test compiled and launched."""

import json
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from spvdbg.case.arrays import Array
from spvdbg.tvm.watching.callsite import CallSite
from spvdbg.tvm.watching.kernel import CompiledKernel

RING_LAUNCHES = 1024
DEFAULT_BUDGET = 1 << 30


@dataclass(eq=False)
class Snapshot:
    """One buffer around one launch."""

    name: str
    handle: int
    dtype: str | None
    shape: tuple[int, ...] | None
    before: Array = field(repr=False)
    after: Array = field(repr=False)
    """Bytes. The very same array, if the launch changed none or didn't finish."""


@dataclass(eq=False, slots=True)
class RecordedLaunch:
    generation: int
    """How many launches the test had made before it."""
    kernel: CompiledKernel
    handles: tuple[int, ...]
    numbers: tuple[Any, ...]
    """The scalars, then the launch extents."""
    site: CallSite | None
    device_id: int
    host_call: "HostCall"
    vm_call: "VmCall | None"
    buffers: dict[int, Snapshot] | None = None
    """By handle, so a buffer that is bound twice is here once. None if the contents weren't kept."""
    finished: bool = False

    @property
    def starts_call(self) -> bool:
        return self.generation == self.host_call.first

    @property
    def changed_bytes(self) -> int:
        return sum(each.after.size for each in (self.buffers or {}).values() if each.after is not each.before)

    @property
    def scalars(self) -> tuple[float, ...]:
        return self.numbers[: len(self.kernel.scalar_types)]

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.kernel.launch_tags, self.numbers[len(self.kernel.scalar_types) :], strict=False))

    @property
    def groups(self) -> tuple[int, int, int]:
        # TVM's runtime launches one workgroup for an extent of 0.
        x, y, z = (self.extents.get(f"blockIdx.{axis}") or 1 for axis in "xyz")
        return x, y, z

    def __str__(self) -> str:
        return f"launch {self.generation}, {self.kernel.name}"


@dataclass(eq=False, slots=True)
class HostCall:
    """Of a TIR function."""

    first: int
    """The generation of its first launch."""
    size: int = 0
    """How many launches it has made."""
    handles: set[int] = field(default_factory=set)
    """Of the buffers that those were given."""
    other_arguments: dict[int, Any] = field(default_factory=dict)
    """By their places, its scalars and Snapshots of the tensors that no launch was given. Empty if it wasn't seen."""


@dataclass(eq=False)
class RecordedPackedCall:
    """The VM's call of a packed function."""

    function: str
    launches: range
    """The generations of those that it made."""
    operands: list[Any]
    """As they were before it."""
    tensors: list[Snapshot]
    """Those among its operands, before and after."""
    result: Any


@dataclass(eq=False)
class VmCall:
    """Of a function of the Relax VM."""

    function: str
    index: int
    """How many calls of the VM the test had made before it."""
    arguments: list[Any] = field(default_factory=list)
    """Snapshots, numbers, None for other objects, and lists of them."""
    packed_calls: list[RecordedPackedCall] = field(default_factory=list)
    results: list[Snapshot] | None = None
    """None until it has returned."""
    size: int = 0
    obstacle: str = ""
    """What it is, if its arguments or results could not be kept."""


class LaunchLog:
    """A ring of the last launches. Before one loses its contents, it is handed to `check`, with those around it."""

    def __init__(
        self,
        budget: int = DEFAULT_BUDGET,
        check: Callable[[Sequence[RecordedLaunch]], None] | None = None,
        whole: bool = False,
    ) -> None:
        """`budget` is the most bytes of results to hold. With `whole`, nothing is dropped."""
        self._budget, self._check, self._is_whole = budget, check, whole
        self.launches: deque[RecordedLaunch] = deque()
        self.launch_count = 0
        self.shaders: dict[bytes, str] = {}
        """Every shader compiled or launched, and its file in the crash log."""
        self.gaps: dict[str, None] = {}
        """Why some launches have no contents."""
        self.held_bytes = 0
        self.waiting: list[RecordedLaunch] = []
        """Those with contents that have not been handed over."""
        self._is_closed = False
        self._descriptions: dict[object, str] = {}

    @property
    def with_contents(self) -> list[RecordedLaunch]:
        return [launch for launch in self.launches if launch.buffers is not None]

    def add(self, launch: RecordedLaunch) -> None:
        """The launches of a call are handed over together if the budget allows, so that the call can be compared."""
        is_between_calls = launch.starts_call and not (launch.vm_call and launch.vm_call.size)
        is_due = is_between_calls and (len(self.waiting) >= RING_LAUNCHES or 2 * self.held_bytes > self._budget)
        if self._check and self.waiting and not self._is_whole and (is_due or self.held_bytes > self._budget):
            self._check(checked := self.hand_over())
            for each in checked:
                each.buffers, each.vm_call = None, None
        if not self._is_whole and len(self.launches) == RING_LAUNCHES:
            self.launches.popleft()
        self.launches.append(launch)
        self.launch_count += 1
        launch.host_call.size += 1
        launch.host_call.handles.update(launch.handles)
        if launch.vm_call:
            launch.vm_call.size += 1

    def drop_contents(self, why: str) -> None:
        """Those that have not been handed over, and those of any launch that is still running."""
        self.gaps[why], self._is_closed = None, True
        for each in self.hand_over():
            each.buffers = None

    def keep(self, launch: RecordedLaunch, buffers: dict[int, Snapshot]) -> None:
        if self._is_closed:
            return
        launch.buffers = buffers
        self.held_bytes += launch.changed_bytes
        self.waiting.append(launch)

    def hand_over(self) -> list[RecordedLaunch]:
        launches, self.waiting, self.held_bytes = self.waiting, [], 0
        return launches

    def json_line(self, launch: RecordedLaunch) -> str:
        """A loop repeats its launches, and encoding one takes longer than launching a small kernel."""
        key = launch.kernel, launch.handles, launch.numbers, launch.site
        if (description := self._descriptions.get(key)) is None:
            if len(self._descriptions) == RING_LAUNCHES:
                self._descriptions.clear()
            description = self._descriptions[key] = json.dumps(self._described(launch))
        return f'{{"generation": {launch.generation}, {description[1:]}\n'

    def _described(self, launch: RecordedLaunch) -> dict[str, object]:
        return {
            "kernel": launch.kernel.name,
            "shader": self.shaders[launch.kernel.shader],
            "extents": launch.extents,
            "scalars": [value if math.isfinite(value) else str(value) for value in launch.scalars],
            "buffers": list(zip(launch.kernel.buffer_names, launch.handles, strict=True)),
            "line": launch.site and str(launch.site),
        }
