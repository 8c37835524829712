"""Faults in a recording's commands: steps that really touch the same bytes in no order, invalid transfers, and
images that are in the wrong layout, have lost their contents or never had any.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from spvdbg.case.buffers import Span, linked
from spvdbg.case.model import Case
from spvdbg.case.recording import HOST, InvalidTransfer
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.recorded.footprints import footprints
from spvdbg.comparison.recorded.layout_faults import met_layouts
from spvdbg.comparison.recorded.playback import Playback
from spvdbg.comparison.recorded.unwritten_texels import UnwrittenUse, unwritten_uses
from spvdbg.comparison.state import State
from spvdbg.devices.changes import in_memory
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.rules.ordering.accesses import COMPUTE, LAYOUT, StepAccess, narrowed, possible_accesses
from spvdbg.rules.ordering.conflicts import Conflict, conflicts, contested_steps
from spvdbg.rules.ordering.discards import LostRead, around_discards, lost_reads
from spvdbg.rules.ordering.layouts import WrongLayout
from spvdbg.spirv.analysis.steering import is_steered_by_data

CommandFault = Conflict | InvalidTransfer | WrongLayout | LostRead | UnwrittenUse


@dataclass(frozen=True, eq=False)
class Hazard:
    fault: CommandFault
    first: int
    last: int
    """The steps that it takes to show it. They hold a launch."""
    launch: int
    """The index of the launch that it goes by."""
    positions: tuple[int, ...] = ()
    """In that launch's shader."""
    load: Finding | None = None
    """If a launch reads the bytes of a conflict: a load of them that affects its result."""
    kept_texels: bool = False
    """For a wrong layout or a discard: whether the recorded device left the image as it was all the same."""

    @property
    def is_hidden(self) -> bool:
        """Whether the layer's own barriers and waits keep it from showing in the recorded values."""
        return isinstance(self.fault, Conflict)


def hazards(
    case: Case,
    reference: Reference,
    leave_out: Callable[[list[int]], None] = lambda _: None,
    deadline: Deadline | None = None,
) -> Iterator[Hazard]:
    """The first of each kind of invalid transfer and wrong layout, and the first between each two kernels or commands.

    `leave_out` is given the numbers of the launches that may be in a hazard, and that couldn't be run to find out.
    """
    assert case.recording
    if not case.launches:  # A hazard goes by one.
        return
    transfers = {(each.command, each.problem): each for each in reversed(case.recording.invalid_transfers)}
    for transfer in reversed(transfers.values()):
        yield _placed(case, transfer, transfer.step, transfer.step - 1)
    for wrong in met_layouts(case, reference):
        yield _of_layout(case, wrong)
    possible = possible_accesses(case)
    # A launch that is left out may have written again what was discarded.
    yield from _discarded(case, [] if case.recording.gaps else around_discards(possible), reference, leave_out)
    contested = contested_steps(case, possible)
    accesses = _real_accesses(case, [each for each in possible if each.step in contested], reference, leave_out)
    yield from _without_echoes(sorted(_confirmed(case, accesses, reference), key=lambda each: each.last))
    for use in unwritten_uses(case, reference, leave_out, deadline or Deadline()):
        hazard = _placed(case, use, use.first, use.last, [use.step])
        yield replace(hazard, positions=(use.load.position or 0,), load=use.load)


def _of_layout(case: Case, wrong: WrongLayout) -> Hazard:
    """A barrier or a transfer goes by the next launch that is given the image, if there is one."""
    later = (each for each in case.launch_steps if each >= wrong.step)
    users = (
        at for at in later if wrong.stated.span.memory in (case.span(name).memory for name in case.steps[at].buffers)
    )
    hazard = _placed(case, wrong, wrong.since, wrong.step, list(islice(users, 1)))
    return replace(hazard, kept_texels=_is_kept(case, wrong.stated.span, hazard))


def _is_kept(case: Case, span: Span, hazard: Hazard) -> bool:
    """Whether the layer found no change in these bytes that the hazard's steps don't explain."""
    assert case.recording
    steps = (case.steps[at] for at in range(hazard.first, hazard.last + 1) if not case.recording.commands[at])
    changes = (in_memory(case, each) for each in steps if isinstance(each, HostWrite))
    return not any(span.overlaps(Span(each.target, each.offset, each.offset + each.data.size)) for each in changes)


def _discarded(
    case: Case, possible: list[StepAccess], reference: Reference, leave_out: Callable[[list[int]], None]
) -> Iterator[Hazard]:
    """The first read of discarded texels by each kernel or command."""
    if not possible:
        return
    unknown: list[int] = []
    accesses = _real_accesses(case, possible, reference, unknown.extend)
    leave_out(unknown)
    settled: set[Hashable] = set()
    playback = Playback(case)
    for lost in [] if unknown else sorted(lost_reads(case, accesses), key=lambda each: each.reader.step):
        reader, load = lost.reader, None
        if reader.maker in settled:
            continue
        if reader.use.stage == COMPUTE:
            as_conflict = Conflict(lost.discard, reader, lost.runs, is_executed_in_order=True)
            loads = _loads(case, playback.advance_to(reader.step), [as_conflict], reference)
            if (load := next((each for _, each in loads), None)) is None:
                continue
        settled.add(reader.maker)
        hazard = _placed(case, lost, lost.writer.step, reader.step, [reader.step])
        positions = (load.position or 0,) if load else ()
        yield replace(hazard, positions=positions, load=load, kept_texels=_is_kept(case, lost.discard.span, hazard))


def _without_echoes(found: list[Hazard]) -> Iterator[Hazard]:
    """A barrier that is too narrow for an image also fails to order its own change of that image's layout."""
    faults = [(each, each.fault) for each in found if isinstance(each.fault, Conflict)]
    plain = {fault.later.span.memory for _, fault in faults if not fault.changes_layout}
    return (each for each, fault in faults if not fault.changes_layout or fault.later.span.memory not in plain)


def _real_accesses(
    case: Case, possible: list[StepAccess], reference: Reference, leave_out: Callable[[list[int]], None]
) -> list[StepAccess]:
    """Each cut down to the bytes that it really touches."""
    first_alike = _first_alike(case, possible)
    touched = footprints(case, set(first_alike.values()), reference)
    assert case.recording
    recorded = dict(zip(case.launch_steps, case.recording.launches, strict=True))
    leave_out([recorded[step].number for step, first in first_alike.items() if first not in touched])
    real: list[StepAccess] = []
    for each in possible:
        if each.use.stage == COMPUTE:
            real += narrowed(each, _launch_of(case, each).shader, touched.get(first_alike[each.step], ()))
        else:
            real.append(each)
    return real


def _first_alike(case: Case, accesses: Sequence[StepAccess]) -> dict[int, int]:
    """For each launch's step, that of the first which must touch the same bytes of the memories that are written.

    A model's layers differ only in their weights, so few of its launches have to be run.
    """
    written = {each.span.memory for each in accesses if each.use.writes}
    firsts: dict[Hashable, int] = {}
    found: dict[int, int] = {}
    for step, launch in {each.step: _launch_of(case, each) for each in accesses if each.use.stage == COMPUTE}.items():
        spans = ((view[1:], case.span(view.buffer)) for view in launch.views)
        ranges = tuple((place, span if span.memory in written else span.stop - span.start) for place, span in spans)
        key = step if is_steered_by_data(launch.shader) else (replace(launch, bindings=()), ranges)
        found[step] = firsts.setdefault(key, step)
    return found


def _confirmed(case: Case, accesses: Sequence[StepAccess], reference: Reference) -> Iterator[Hazard]:
    """A shader's read counts only if it affects the launch, which is seen on the inputs that it had."""
    settled: set[Hashable] = set()
    earlier_reads: dict[int, list[Conflict]] = defaultdict(list)

    def first_of_each(found: Iterable[tuple[Conflict, Finding | None]]) -> Iterator[Hazard]:
        for conflict, load in found:
            if conflict.makers not in settled:
                settled.add(conflict.makers)
                yield _of_conflict(case, conflict, load)

    playback = Playback(case)
    for step, group in groupby(conflicts(case, accesses, settled), key=lambda each: each.later.step):
        reads: list[Conflict] = []
        for conflict in group:
            reader = conflict.reader
            if reader and reader.use.stage == COMPUTE:
                (reads if reader is conflict.later else earlier_reads[reader.step]).append(conflict)
            elif reader is None or reader.use.queue != HOST or _is_surely_read(conflict):
                yield from first_of_each([(conflict, None)])
        if reads := [each for each in reads if each.makers not in settled]:
            yield from first_of_each(_loads(case, playback.advance_to(step), reads, reference))
    playback = Playback(case)
    for step in sorted(earlier_reads):
        if reads := [each for each in earlier_reads[step] if each.makers not in settled]:
            yield from first_of_each(_loads(case, playback.advance_to(step), reads, reference))


def _launch_of(case: Case, access: StepAccess) -> Launch:
    launch = case.steps[access.step]
    assert isinstance(launch, Launch)
    return launch


def _is_surely_read(conflict: Conflict) -> bool:
    """The host's reads can't be seen. A wide range, most of which is at rest, says nothing of these bytes."""
    _, start, stop = conflict.later.span
    return bool(2 * np.diff(conflict.runs).sum() >= stop - start)


def _loads(
    case: Case, state: State, found: Sequence[Conflict], reference: Reference
) -> Iterator[tuple[Conflict, Finding]]:
    """For conflicts with one reader. The executor is told that their bytes are unwritten, and reports their use."""
    readers = [each.reader for each in found if each.reader]
    alone = state.alone(_launch_of(case, readers[0]))
    masks = {}
    for conflict, reader in zip(found, readers, strict=True):
        if reader.buffer in alone.buffers:
            memory, start, _ = alone.span(reader.buffer)
            if memory not in masks:
                masks[memory] = np.zeros(alone.buffers[memory].nbytes, bool)
            for low, high in (conflict.runs + (start - case.span(reader.buffer).start)).tolist():
                masks[memory][low:high] = True
    marked = {name: replace(alone.buffers[name], unwritten=mask) for name, mask in masks.items()}
    outcome = reference.run(alone.with_buffers(linked({**alone.buffers, **marked})), kept=list(masks)[:1])
    for load in (each for each in outcome.faults if each.kind == "unwritten-read" and each.buffer in case.buffers):
        if nearest := _conflict_at(case, load, found):
            yield nearest, load


def _conflict_at(case: Case, load: Finding, found: Iterable[Conflict]) -> Conflict | None:
    """The one whose bytes are nearest to the element that was loaded, which may be of another type than theirs."""
    assert load.buffer
    memory, start, _ = case.span(load.buffer)
    byte = start + (load.index or 0) * case.buffers[load.buffer].numpy_dtype.itemsize

    def distance(conflict: Conflict) -> int:
        return int(np.maximum(conflict.runs[:, 0] - byte, byte + 1 - conflict.runs[:, 1]).min())

    return min((each for each in found if each.later.span.memory == memory), key=distance, default=None)


def _of_conflict(case: Case, conflict: Conflict, load: Finding | None) -> Hazard:
    earlier, later = conflict.earlier, conflict.later
    is_hosts = later.use.queue == HOST
    steps = [earlier.step] if is_hosts else [later.step, earlier.step]
    if later.use.stage == LAYOUT and case.launch_steps[-1] > later.step:  # The barrier is there for the next launch.
        steps = []
    hazard = _placed(case, conflict, earlier.step, later.step - 1 if is_hosts else later.step, steps)
    reader = conflict.reader
    is_readers = load and reader and reader.step == case.launch_steps[hazard.launch]
    return replace(hazard, positions=(load.position or 0,) if load and is_readers else (), load=load)


def _placed(case: Case, fault: CommandFault, first: int, last: int, steps: Sequence[int] = ()) -> Hazard:
    """At the first of `steps` that is a launch. Failing that, at the next launch, or else at the last."""
    step = next((each for each in steps if isinstance(case.steps[each], Launch)), last + 1)
    launch = min(bisect_left(case.launch_steps, step), len(case.launches) - 1)
    step = case.launch_steps[launch]
    return Hazard(fault, min(first, step), max(last, step), launch)
