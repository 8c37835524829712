"""The one search for a bad launch: a single pass, with each launch run on a device and an oracle from the same inputs.

Both go on from the device's values, so a launch that only passes an earlier error on is right, and drift accuses none.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, largest_of, raw
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.marks import NewFloats, largest_among
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.state import State
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.outcome import StepOutcome
from spvdbg.devices.session import Watched
from spvdbg.errors import SpvdbgError
from spvdbg.precision.judgement import Grade


@dataclass(frozen=True, eq=False)
class LaunchRun:
    """One launch on both sides. Take what you need of it before you draw the next."""

    index: int
    on_device: StepOutcome
    on_oracle: StepOutcome
    before: State

    @property
    def launch(self) -> Launch:
        return self.before.case.launches[self.index]

    @property
    def ended(self) -> bool:
        return self.on_device.ok and self.on_oracle.ok

    @property
    def is_identical(self) -> bool:
        return self.ended and (self.on_oracle.changes is self.on_device.changes)

    @property
    def grade(self) -> Grade:
        """Of the device's result, where the oracle is the reference executor with its checks."""
        if self.is_identical:
            return Grade.EXACT
        return self.on_oracle.judgement.grade if self.on_oracle.judgement else Grade.DOUBTFUL

    @cached_property
    def new_floats(self) -> list[Array]:
        """The values that the device changed. This costs no more than they do, however large their buffers are."""
        case, found = self.before.case, []
        for name in self.launch.writes:
            dtype, (memory, start, stop) = case.buffers[name].numpy_dtype, case.span(name)
            for change in self.on_device.changes if is_float(dtype) else ():
                low, high = max(start, change.offset), min(stop, change.offset + change.data.size)
                low, high = low + (start - low) % dtype.itemsize, high - (high - start) % dtype.itemsize
                if change.target == memory and low < high:
                    before = raw(self.before.view(name))[low - start : high - start].view(dtype)
                    after = change.data[low - change.offset : high - change.offset].view(dtype)
                    found.append(after[bits(after) != bits(before)])
        return found

    @cached_property
    def floats(self) -> tuple[NewFloats, ...]:
        by_type: dict[str, list[Array]] = defaultdict(list)
        for values in self.new_floats:
            by_type[values.dtype.name].append(values)
        return tuple(_measured(dtype, pieces) for dtype, pieces in by_type.items())

    @property
    def error(self) -> float | None:
        """How far the element that is furthest out differs, over the largest new value."""
        if self.is_identical:
            return 0.0
        if not (self.on_oracle.judgement and (furthest := self.on_oracle.judgement.furthest)):
            return 0.0 if self.grade is Grade.EXACT else None
        got, right = float(furthest.got), float(furthest.right)
        difference, size = abs(got - right), max(largest_among(self.floats) or 0, abs(got), abs(right))
        return difference / (size or 1) if math.isfinite(difference) else math.inf

    @property
    def agrees(self) -> bool:
        """To within the case's tolerance."""
        return self.is_identical or (self.ended and self.comparison.passed)

    @property
    def deviates(self) -> bool:
        """The reference executor ends it, and the device's result is forbidden, or doubtful and out of tolerance."""
        if not self.ended:
            return self.on_oracle.ok
        return self.grade is Grade.FORBIDDEN or (self.grade is Grade.DOUBTFUL and not self.agrees)

    @cached_property
    def got(self) -> dict[str, Array]:
        """The buffers that it can write, as the device left them."""
        return self.before.after(self.launch.writes, self.on_device.changes)

    @cached_property
    def right(self) -> dict[str, Array]:
        return self.before.after(self.launch.writes, self.on_oracle.changes)

    @cached_property
    def comparison(self) -> Comparison:
        case = self.before.case
        return compare(self.got, self.right, case.rtol, case.atol, case.images)

    def alone(self) -> Case:
        """As a case of its own, on the inputs that it had. It expects what the oracle left, if anything.

        A tolerance that would forgive a forbidden result is narrowed, so that the case fails.
        """
        alone = self.before.alone(self.launch).with_expected(self.right if self.on_oracle.ok else {})
        judgement = self.on_oracle.judgement
        if self.grade is Grade.FORBIDDEN and self.agrees and judgement and (furthest := judgement.furthest):
            return replace(alone, rtol=0, atol=furthest.worst_error if "float" in furthest.dtype else 0)
        return alone


def _measured(dtype: str, pieces: Iterable[Array]) -> NewFloats:
    largest, infinities, nans = [], 0, 0
    with np.errstate(invalid="ignore"):
        for values in pieces:
            sizes = np.abs(values)
            ordinary = sizes[sizes < largest_of(values.dtype)]
            if ordinary.size:
                largest.append(float(ordinary.max()))
            if ordinary.size < values.size:
                infinities += int(np.isinf(values).sum())
                nans += int(np.isnan(values).sum())
    return NewFloats(dtype, max(largest, default=None), infinities, nans)


class Lockstep:
    """Iterate over it once. It ends after a launch that the device doesn't finish.

    The leader is a device, or the outcome of each step as it was recorded. With no oracle, the leader is its own.
    Launches that are not `watched` are left out unless the device fails in one, which makes the pass cheaper.
    """

    def __init__(
        self,
        case: Case,
        leader: Device | Iterable[StepOutcome],
        oracle: DeviceOracle | None = None,
        timeout: float | None = None,
        watched: Watched | None = None,
    ) -> None:
        self._case, self._leader, self._oracle, self._timeout, self._watched = case, leader, oracle, timeout, watched
        self.state = State(case)
        """As the device has left it so far."""

    def __iter__(self) -> Generator[LaunchRun, None, None]:
        has_record = self._oracle and self._oracle.checks and isinstance(self._oracle.device, Reference)
        with ExitStack() as sessions:
            for led, own in self._pairs(sessions):
                if led.launch is not None and (not self._watched or self._watched(led.launch) or not led.ok):
                    yield LaunchRun(led.launch, led, own, self.state)
                self.state.advance(led.step, led.changes, own.written if has_record else None)

    def _pairs(self, sessions: ExitStack) -> Iterator[tuple[StepOutcome, StepOutcome]]:
        leader, oracle = self._leader, self._oracle
        if isinstance(leader, Device):
            if oracle and not oracle.good and isinstance(leader, Reference) and leader.info == oracle.device.info:
                checks, oracle = oracle.checks, None
            else:
                checks = False
            watched = None if oracle else self._watched  # An oracle follows step by step.
            stream = leader.stream(self._case, checks=checks, timeout=self._timeout, watched=watched)
            leader = sessions.enter_context(closing(stream))
        if oracle is None:
            return ((each, each) for each in leader)
        return sessions.enter_context(closing(oracle.follow(self._case, leader)))


def launches_alone(case: Case, indices: Collection[int], device: Device) -> Iterator[tuple[int, Case]]:
    """These launches in order, each on the inputs that the device gives it, as far as the device gets."""
    if not indices:
        return
    last = max(indices)
    lockstep = _up_to(case, last, device, indices)
    for each in lockstep:
        if each.index in indices:
            yield each.index, each.before.alone(each.launch)
        if not each.on_device.ok:
            return
    yield last, lockstep.state.alone(case.launches[last])


def launch_alone(case: Case, index: int, device: Device) -> Case:
    for _, alone in launches_alone(case, [index], device):
        return alone
    raise SpvdbgError(
        f"{device.info} gives no result for the launches before {index}. Run `spvdbg bisect` on the case."
    )


def from_launch(case: Case, index: int, device: Device) -> Case:
    """The rest of a case, starting from what the device's earlier steps leave."""
    first = case.launch_steps[index]
    lockstep = _up_to(case, index, device)
    deque(lockstep, maxlen=0)
    names = [*(name for step in case.steps[first:] for name in step.buffers), *case.expected]
    return replace(case, buffers=lockstep.state.buffers(names)).with_steps(case.steps[first:])


def _up_to(case: Case, launch: int, device: Device, watched: Collection[int] = ()) -> Lockstep:
    earlier = case.with_steps(case.steps[: case.launch_steps[launch]])
    oracle = DeviceOracle(device) if isinstance(device, Reference) else None  # which knows what is unwritten
    return Lockstep(earlier, device, oracle, watched=watched.__contains__) if earlier.steps else Lockstep(earlier, ())
