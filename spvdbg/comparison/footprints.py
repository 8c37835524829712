"""The bytes that some of a recording's launches really touched, from one pass of the reference executor."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, Launch, Step
from spvdbg.comparison.playback import Playback
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Footprint, RunOptions, StepOutcome


class _Marking(Reference):
    def _handed(self, case: Case, options: RunOptions) -> tuple[Case, RunOptions]:
        return case, replace(options, footprints=True)


def footprints(case: Case, steps: Collection[int], reference: Reference) -> dict[int, tuple[Footprint, ...]]:
    """For the launches at these steps, each on its recorded inputs. One that can't be run is left out."""
    if not steps:
        return {}
    last = max(steps)
    # Any other launch only has its recorded results written.
    kept: list[Step] = [
        Barrier() if isinstance(step, Launch) and index not in steps else step
        for index, step in enumerate(case.steps[: last + 1])
    ]

    def recorded() -> Iterator[StepOutcome]:
        for outcome in Playback(case):
            yield outcome
            if outcome.step == last:
                return

    marking = _Marking(reference.info.quirks, reference.timeout, reference.worker)
    found, known = {}, dict[object, Footprint]()
    with closing(marking.follow(case.with_steps(kept), recorded(), checks=False)) as outcomes:
        for _, own in outcomes:
            if own.step in steps and own.ok:
                # A program repeats itself, so those that are alike share their room.
                found[own.step] = tuple(
                    known.setdefault((each[:3], each.runs.tobytes()), each) for each in own.footprints
                )
    return found
