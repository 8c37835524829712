"""Lists a case's launches, each with what it was given and what it left."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.names import label_of
from spvdbg.case.writer import shader_files
from spvdbg.comparison.state import State
from spvdbg.devices.device import Device
from spvdbg.devices.outcome import StepOutcome
from spvdbg.errors import MalformedModule
from spvdbg.explore.choice import Numbers, chosen, kernel_names, numbers_of
from spvdbg.explore.fields import UsedBuffer, arguments_of, constants_of, scalars_of
from spvdbg.explore.reaching import source_of_values, steps_up_to
from spvdbg.explore.summary import AfterLaunch, Summariser
from spvdbg.spirv.reflect import Triple


@dataclass(frozen=True)
class ListedBuffer:
    argument: UsedBuffer
    dtype: str
    shape: tuple[int, ...]
    changed_by: int | None
    """The launch that last changed any of it. None if nothing has, or if that was the host or a transfer."""
    result: AfterLaunch | None
    """None unless the launch may write it, and has finished."""

    @property
    def name(self) -> str:
        return self.argument.name


@dataclass(frozen=True)
class ListedLaunch:
    launch: int
    """Its number in the whole program."""
    kernel: str
    label: str
    file: str
    """The name that spvdbg saves its shader under."""
    workgroups: Triple
    workgroup_size: Triple | None
    """None, with no scalars or buffers, if the shader is too broken to tell."""
    scalars: Mapping[str, Array]
    constants: Mapping[str, Array]
    buffers: tuple[ListedBuffer, ...]
    problem: str = ""
    """Why it has no results. No later launch is listed."""

    @property
    def writes_non_finite(self) -> bool:
        return any(each.result.new.nans or each.result.new.infinities for each in self.buffers if each.result)


def list_launches(
    case: Case,
    device: Device | str | None = None,
    *,
    launches: Numbers = None,
    kernel: str | None = None,
    non_finite: bool = False,
) -> Iterator[ListedLaunch]:
    """One by one, as they are reached. A launch that has no result ends the list, whether it was chosen or not."""
    wanted = frozenset(chosen(case, launches, kernel))
    lister = _LaunchLister(case)
    with source_of_values(case, device) as opened:
        for outcome, before in steps_up_to(case, range(max(wanted) + 1), opened):
            lister.summariser.forget(outcome.changes)
            if outcome.launch is not None and (outcome.launch in wanted or not outcome.ok):
                listed = lister.listed(outcome.launch, outcome, before)
                if listed.writes_non_finite or listed.problem or not non_finite:
                    yield listed
            lister.writers.note(outcome)


class _LaunchLister:
    def __init__(self, case: Case) -> None:
        self._case, self._numbers = case, numbers_of(case)
        self._names, self._files = kernel_names(case), shader_files(case)
        self.summariser, self.writers = Summariser(), _Writers(case)

    def listed(self, index: int, outcome: StepOutcome, before: State) -> ListedLaunch:
        launch = self._case.launches[index]
        heading = self._numbers[index], self._names[index], label_of(launch), self._files[launch.shader], launch.groups
        problem = "" if outcome.ok else outcome.message or outcome.status
        try:
            size = launch.interface.workgroup_size
        except MalformedModule:  # `lint` says what is wrong with it.
            return ListedLaunch(*heading, None, {}, {}, (), problem)
        arguments = (each for each in arguments_of(launch, self._case) if not each.holds_scalars)
        buffers = tuple(self._buffer(each, outcome, before) for each in arguments)
        return ListedLaunch(*heading, size, scalars_of(launch, before), constants_of(launch), buffers, problem)

    def _buffer(self, argument: UsedBuffer, outcome: StepOutcome, before: State) -> ListedBuffer:
        buffer, result = self._case.buffers[argument.buffer], None
        if argument.is_written and outcome.ok:
            result = self.summariser.after(before, argument.buffer, outcome.changes)
        index = self.writers.last_of(argument.buffer)
        return ListedBuffer(
            argument, buffer.dtype, buffer.shape, None if index is None else self._numbers[index], result
        )


class _Writers:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._changes: dict[str, list[tuple[Span, int | None]]] = defaultdict(list)
        self._known: dict[str, tuple[int, int | None]] = {}
        """For a buffer: how many of its memory's changes have been looked at, and its last writer among those."""

    def note(self, outcome: StepOutcome) -> None:
        for each in outcome.changes:
            span = Span(each.target, each.offset, each.offset + each.data.size)
            self._changes[each.target].append((span, outcome.launch))

    def last_of(self, buffer: str) -> int | None:
        span = self._case.span(buffer)
        changes, (seen, writer) = self._changes[span.memory], self._known.get(buffer, (0, None))
        newer = (changes[at] for at in reversed(range(seen, len(changes))))
        writer = next((launch for changed, launch in newer if changed.overlaps(span)), writer)
        self._known[buffer] = len(changes), writer
        return writer
