"""The decorator's `assertions=`: every launch also runs with checks for bounds, NaNs and overflows in its shader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from spvdbg.devices.device import Device
from spvdbg.errors import SpvdbgError
from spvdbg.trace.assertions import run_with_assertions
from spvdbg.tvm.watching.launch_log import RecordedLaunch, Snapshot
from spvdbg.tvm.watching.replay import Replays

_FAILURES_KEPT = 5


@dataclass
class DeviceAssertions:
    """The checked copy runs in spvdbg's worker, so the test's own results are the unchanged shader's."""

    replays: Replays
    device_of: Callable[[RecordedLaunch], Device]
    failures: list[tuple[RecordedLaunch, str]] = field(default_factory=list)
    total: int = 0
    launches: int = 0

    def __call__(self, launch: RecordedLaunch, buffers: Mapping[int, Snapshot]) -> None:
        outcome, assertions = run_with_assertions(self.replays.alone(launch, buffers)[0], self.device_of(launch))
        if not outcome.ok:
            raise SpvdbgError(f"{launch.kernel.name} with assertions: {outcome.status}: {outcome.message}")
        self.launches += 1
        self.total += assertions.total
        self.failures += [(launch, str(each)) for each in assertions.failures[: _FAILURES_KEPT - len(self.failures)]]

    @property
    def lines(self) -> list[str]:
        lines = [f"Assertion failed in {launch}, at {launch.site}: {failure}" for launch, failure in self.failures]
        if more := self.total - len(self.failures):
            lines.append(f"{more:,} more assertions failed.")
        return lines or [f"No assertion failed in {self.launches:,} launches."]
