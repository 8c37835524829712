"""Grades what a leader left in one launch, by running the launch again with errors carried."""

from collections.abc import Callable, Iterator, Sequence

from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.devices.changes import stretches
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
        for span, contents in saved:
            for start, stop in list(stretches(machine.read(span), contents)):
                machine.restore(HostWrite(span.memory, contents[start:stop], span.start + start))
        return milder(usual, in_other_mode)

    def _judged(self, run: Run, quirks: frozenset[str]) -> Judgement:
        for each in self._disputed:
            self._machine.restore(HostWrite(each.span.memory, each.before, each.span.start))
        if (report := run(quirks)).status != "ok":
            return Judgement(Grade.DOUBTFUL, not_carried=report.message)
        return judgement_of(self._elements(), self._machine.not_carried())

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
            yield from ((name, each) for each in graded(found, case.buffers[name].numpy_dtype))
