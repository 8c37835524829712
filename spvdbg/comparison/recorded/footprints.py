"""The bytes that some of a recording's launches really touched, from one pass of the reference executor."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, HostWrite, Launch, Step
from spvdbg.comparison.recorded.playback import Playback
from spvdbg.devices.device import Reference
from spvdbg.devices.fit import has_addresses
from spvdbg.devices.outcome import Footprint, RunOptions, StepOutcome


class Marking(Reference):
    def _handed(self, case: Case, options: RunOptions) -> tuple[Case, RunOptions]:
        return case, replace(options, footprints=True)


def footprints(case: Case, steps: Collection[int], reference: Reference) -> dict[int, tuple[Footprint, ...]]:
    """For the launches at these steps, each on its recorded inputs. One that can't be run is left out."""
    if not steps:
        return {}
    last = max(steps)
    launches = [case.steps[each] for each in steps]
    is_all_needed = has_addresses(case)
    needed = {case.span(name).memory for launch in launches for name in launch.buffers}

    def is_taken(index: int, step: Step) -> bool:
        if isinstance(step, Launch):
            return index in steps
        return is_all_needed or (isinstance(step, HostWrite) and case.span(step.target).memory in needed)

    # Any other step only has its recorded changes written, where they are needed.
    taken = [step if is_taken(index, step) else Barrier() for index, step in enumerate(case.steps[: last + 1])]

    def recorded() -> Iterator[StepOutcome]:
        for outcome in islice(Playback(case), last + 1):
            changes = (each for each in outcome.changes if is_all_needed or each.target in needed)
            yield replace(outcome, changes=tuple(changes))

    marking = Marking(reference.info.quirks, reference.timeout, reference.worker)
    found, known = {}, dict[object, Footprint]()
    with closing(marking.follow(case.with_steps(taken), recorded(), checks=False)) as outcomes:
        for _, own in outcomes:
            if own.step in steps and own.ok:
                # A program repeats itself, so those that are alike share their room.
                found[own.step] = tuple(
                    known.setdefault((each[:3], each.runs.tobytes()), each) for each in own.footprints
                )
    return found
