"""Grades what a leader left in one launch, by running the launch again with errors carried."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import Array, is_float, numpy_dtype
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.devices.changes import joined, same_bytes, stretches
from spvdbg.devices.disputes import Dispute
from spvdbg.devices.stepper import Machine, Report
from spvdbg.precision.grading import Graded, Stretch, graded, judgement_of
from spvdbg.precision.judgement import Grade, Judgement
from spvdbg.precision.rounding_mode import OTHER_MODE, may_be_other_mode, milder

Run = Callable[[frozenset[str]], Report]
"""Runs the launch under some quirks, from exact inputs."""


class LaunchGrader:
    def __init__(self, machine: Machine, case: Case, launch: Launch, disputed: Sequence[Dispute]) -> None:
        self._machine, self._case, self._launch, self._disputed = machine, case, launch, disputed
        self._writable = dict.fromkeys(each.within for each in disputed)

    def judgement(self, run: Run, quirks: frozenset[str]) -> Judgement:
        """It leaves the disputed bytes in any state, and the others as they are."""
        machine, usual = self._machine, self._judged(run, quirks)
        if OTHER_MODE in quirks or not may_be_other_mode(usual, [self._launch.shader]):
            return usual
        saved = [(span, machine.read(span).copy()) for span in self._writable]
        in_other_mode = self._judged(run, quirks | {OTHER_MODE})
        self._put_back(saved)
        return milder(usual, in_other_mode)

    def if_reproduced(self, run: Callable[[], Report]) -> Judgement | None:
        """Permitted, if a run that rounds in another lawful way leaves what the leader did. It changes no byte."""
        machine, case = self._machine, self._case
        spans = joined([*self._writable, *map(case.span, (*self._launch.writes, *case.held_addresses))])
        saved = [(span, machine.read(span).copy()) for span in spans]
        self._rewind()
        is_same = run().status == "ok" and all(
            same_bytes(machine.read(span), self._led(span, own)) for span, own in saved
        )
        self._put_back(saved)
        if not is_same:
            return None
        found = judgement_of((name, _ranked_by_gap(each)) for name, each in self._elements())
        if (furthest := found.furthest) and is_float(numpy_dtype(furthest.dtype)):
            gap = abs(furthest.got - furthest.right)
            return replace(found, furthest=replace(furthest, likely_error=gap, worst_error=gap))
        return replace(found, furthest=None)  # Only a run with errors knows what was stored in a buffer of integers.

    def _led(self, span: Span, own: Array) -> Array:
        """What the leader left there."""
        contents = own.copy()
        for each in (each for each in self._disputed if span.overlaps(each.span)):
            contents[each.span.start - span.start : each.span.stop - span.start] = each.led
        return contents

    def _put_back(self, saved: Sequence[tuple[Span, Array]]) -> None:
        for span, contents in saved:
            for start, stop in list(stretches(self._machine.read(span), contents)):
                self._machine.restore(HostWrite(span.memory, contents[start:stop], span.start + start))

    def _rewind(self) -> None:
        for each in self._disputed:
            self._machine.restore(HostWrite(each.span.memory, each.before, each.span.start))

    def _judged(self, run: Run, quirks: frozenset[str]) -> Judgement:
        self._rewind()
        if (report := run(quirks)).status != "ok":
            return Judgement(Grade.DOUBTFUL, not_carried=report.message)
        return judgement_of(self._elements(), self._machine.not_carried(), self._case.images)

    def _elements(self) -> Iterator[tuple[str, Graded]]:
        case, machine = self._case, self._machine
        for within in self._writable:
            name = next((each for each in self._launch.buffers if case.span(each) == within), within.memory)
            first, errors = case.span(name).start, machine.errors(within.memory)
            found = (
                Stretch(span.start - first, led, machine.read(span), errors and errors.part(span.start, span.stop))
                for around, span, _, led, _ in self._disputed
                if around == within
            )
            written = (
                view.texels for binding, view in self._launch.bound_views if binding.written and view.buffer == name
            )
            texels = next((each.format for each in written if each), None)
            yield from ((name, each) for each in graded(found, case.buffers[name].numpy_dtype, texels))


def _ranked_by_gap(found: Graded) -> Graded:
    """All permitted, and with one likely error, so that the furthest is the one that differs most."""
    return found._replace(likely=np.ones_like(found.likely), grades=np.full_like(found.grades, Grade.PERMITTED))
