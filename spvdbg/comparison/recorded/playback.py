"""Takes a recording through its steps with no device: each launch writes what it was recorded to write."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from spvdbg.case.arrays import raw
from spvdbg.case.model import Case
from spvdbg.case.recording import HostAccess, Recording
from spvdbg.case.steps import Copy, Fill, HostWrite, Launch, Step
from spvdbg.comparison.state import State
from spvdbg.devices.changes import in_memory
from spvdbg.devices.device import Device
from spvdbg.devices.driver import preferring
from spvdbg.devices.outcome import DeviceInfo, StepOutcome
from spvdbg.devices.quirks import SUBGROUP_SIZES
from spvdbg.errors import SpvdbgError


def recorded_device(recording: Recording) -> DeviceInfo:
    try:
        device = msgspec.convert(recording.device, DeviceInfo)
        limits = device.limits
        if device.subgroup_size not in SUBGROUP_SIZES or (
            limits and min(*limits.workgroup_count, limits.storage_alignment, limits.uniform_alignment) < 1
        ):
            raise msgspec.ValidationError("no device has such limits")
    except msgspec.ValidationError as error:
        raise SpvdbgError(f"The recording's device can't be read: {error}. Copy the recording again.") from None
    return replace(device, quirks=frozenset())


def device_for(case: Case, device: Device) -> Device:
    """For a recording, the device that made it takes the place of one that was opened by default."""
    return preferring(device, recorded_device(case.recording)) if case.recording else device


class Playback:
    """Iterate over it once. It ends before a launch that the device never finished."""

    def __init__(self, case: Case) -> None:
        assert case.recording
        self._case, self._launches = case, case.recording.launches
        self.state = State(case)
        """Before the step whose outcome was last drawn."""
        self._drawn = -1
        self._outcomes = self._played()

    def __iter__(self) -> Iterator[StepOutcome]:
        return self._outcomes

    def _played(self) -> Iterator[StepOutcome]:
        launch = 0
        for index, step in enumerate(self._case.steps):
            is_launch = isinstance(step, Launch)
            if (writes := self._launches[launch].results if is_launch else writes_of(step, self.state)) is None:
                return
            changes = tuple(in_memory(self._case, each) for each in writes)
            self._drawn = index
            yield StepOutcome(index, launch if is_launch else None, changes=changes)
            self.state.advance(index, changes, None)
            launch += is_launch

    def advance_to(self, step: int) -> State:
        """To just before a step that has not been passed yet."""
        if step > self._drawn:
            next((each for each in self if each.step >= step), None)
        return self.state


def writes_of(step: Step, state: State) -> tuple[HostWrite, ...]:
    """What a command writes."""
    match step:
        case HostWrite():
            return (step,)
        case Fill():
            return (HostWrite(step.target, step.data, step.offset),)
        case Copy() if step.repeats:
            return tuple(write for piece in step.pieces for write in writes_of(piece, state))
        case Copy():
            memory, start, _ = state.case.span(step.source)
            moved = (each._replace(at=each.at - start - step.source_offset) for each in state.addresses(memory))
            data = raw(state.view(step.source))[step.source_offset :][: step.size].copy()
            addresses = tuple(each for each in moved if 0 <= each.at <= step.size - 8)
            return (HostWrite(step.target, data, step.target_offset, addresses),)
    return ()


def as_recorded(case: Case) -> Case:
    """A plain case that expects what the device left in every buffer that a launch writes."""
    state = Playback(case).advance_to(len(case.steps))
    return case.with_expected({name: state.view(name) for launch in case.launches for name in launch.writes})


def cut(case: Case, first: int, last: int) -> Case:
    """A recording of these steps alone. It holds no bytes that they can't reach."""
    recording = case.recording
    assert recording
    steps, playback = case.steps[first : last + 1], Playback(case)
    recorded = {at: each for at, each in zip(case.launch_steps, recording.launches, strict=True) if first <= at <= last}
    names = [name for step in steps for name in step.buffers]
    names += [each.indirect for each in recorded.values() if each.indirect]
    buffers = None
    for outcome in playback:
        buffers = playback.state.buffers(names) if outcome.step == first else buffers
        if outcome.step in recorded:
            after = playback.state.after(case.steps[outcome.step].writes, outcome.changes)
            results = tuple(HostWrite(name, raw(each)) for name, each in after.items())
            recorded[outcome.step] = replace(recorded[outcome.step], results=results)
        if outcome.step == last:
            break
    own = (replace(each, data=each.data.copy()) if isinstance(each, HostWrite) else each for each in steps)
    part = replace(case, buffers=playback.state.buffers(names) if buffers is None else buffers, expected={})
    kept = recording.of_steps(first, last + 1, tuple(recorded.values()))
    by_host = (moved for each in kept.host_accesses for moved in _within(each, case, part))
    return part.with_steps(own).with_recording(replace(kept, host_accesses=tuple(dict.fromkeys(by_host))))


def _within(access: HostAccess, whole: Case, part: Case) -> Iterator[HostAccess]:
    """The part's memories are pieces of the whole's. A read that is cut down would seem more precise than it was."""
    for name in (each for each in part.buffers if each in whole.buffers):
        (memory, start, stop), (piece, moved, _) = whole.span(name), part.span(name)
        low, high = max(start, access.start), min(stop, access.stop)
        if memory == access.memory and low < high and (access.writes or 2 * (high - low) >= access.stop - access.start):
            yield replace(access, memory=piece, start=low + moved - start, stop=high + moved - start)
