"""Finds the launch at fault in one recorded run, and has it diagnosed."""

import logging
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.comparison.screening import with_tolerance
from spvdbg.diagnose.bisect import bisect
from spvdbg.diagnose.decide.source import unaccused
from spvdbg.diagnose.diagnosis import Diagnosis, FaultyKernel, Place
from spvdbg.diagnose.evidence import Note
from spvdbg.spirv.module import Module
from spvdbg.trace.overflow import changes_results
from spvdbg.tvm.ir.calls import FunctionCall
from spvdbg.tvm.shaders.substitutes import Substitute
from spvdbg.tvm.testing.definitions import Definitions
from spvdbg.tvm.testing.expectation import Expectation, expectation_of, failed_assertion
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest
from spvdbg.tvm.testing.screening import Suspect
from spvdbg.tvm.testing.survey import LONG_PROGRAM
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import RecordedLaunch

FROM_THE_TEST = "the test's failed assertion"
FROM_THE_GOOD = "the good build or device, on this launch's own recorded inputs"
_FROM_THE_DEFINITION = "the function as it was defined, on this call's own recorded inputs"
_FROM_THE_REFERENCE = "the reference executor, on this launch's own recorded inputs"
_FROM_SATURATION = f"{_FROM_THE_REFERENCE},\nwith each overflow held at the largest number"
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Examined:
    diagnosis: Diagnosis
    launches: Sequence[RecordedLaunch]
    """Those of the diagnosis's case, in its order."""
    expected_from: str
    call: FunctionCall | None = None
    """The one whose stages the case holds."""

    @property
    def culprit(self) -> RecordedLaunch | None:
        return None if self.diagnosis.launch is None else self.launches[self.diagnosis.launch]

    @property
    def fault(self) -> FaultyKernel | None:
        found, launch = self.diagnosis, self.culprit
        if launch is None or found.verdict in ("pass", "permitted-difference"):
            return None
        place = launch.place or Place(launch.generation)
        return FaultyKernel(launch.kernel.name, place, found.verdict, found.summary, found.latent)

    @property
    def is_cause(self) -> bool:
        return self.diagnosis.verdict not in ("pass", "permitted-difference") and not self.diagnosis.latent

    @property
    def substitutes(self) -> list[Substitute]:
        case, mended = self.diagnosis.case, self.diagnosis.mended
        triples = zip(self.launches, case.launches, mended.launches if mended else (), strict=False)
        changed = {each.kernel.digest: new for each, old, new in triples if new.shader != old.shader}
        return [Substitute(new.entry, new.shader.binary, digest) for digest, new in changed.items()]


class Examiner:
    def __init__(self, test: RepeatableTest, run: Attempt) -> None:
        """Some of the run's launches must have contents."""
        self._test, self._replays, self._run = test, test.replays, run
        self.survey, last = test.surveyed(run), run.recording.launches[-1]
        self.device, self._reference = test.device_of(last), test.reference_for(last)
        self._expectation = expectation_of(run, test.replays)
        self._examined: dict[RecordedLaunch, Examined] = {}
        self.definitions = Definitions(
            self.survey.calls, self.survey.vm_calls, self._replays, self._reference, test.is_late
        )

    def examine(self) -> Examined | None:
        """The first proven cause, else the first thing that is wrong at all. None if every launch is faultless."""
        lesser = []
        for examined in self._candidates():
            if examined.is_cause:
                return self._with_hint(examined)
            lesser.append(examined)
        # A diagnosis against the test's own values says more than one against the reference's.
        lesser.sort(key=lambda each: (each.diagnosis.verdict == "pass", each.expected_from != FROM_THE_TEST))
        return lesser[0] if lesser else None

    def _with_hint(self, examined: Examined) -> Examined:
        found = examined.diagnosis
        if found.verdict != "definition-mismatch" or not (first := next(self.unlike_the_good(), None)):
            return examined
        note = Note(f"The first to differ from the good build is {first.launch}: look at its definition.")
        return replace(examined, diagnosis=replace(found, facts=(*found.facts, note)))

    def mendable_besides(self, first: Examined) -> Iterator[Examined]:
        """Other kernels that this run shows to be wrong. Each that is mended now saves a run of the test."""
        mended = {each.kernel for each in first.launches}
        for examined in self._in_order(mended):
            if examined.is_cause and examined.substitutes and not self._test.is_late():
                mended.update(each.kernel for each in examined.launches)
                yield examined

    def examine_one(self, launch: RecordedLaunch) -> Examined:
        return self._alone(Suspect(launch, self._replays.alone(launch)[0]), self._expectation)

    def _candidates(self) -> Iterator[Examined]:
        sources = self._in_order, self._against_the_good, self._graphs, self._overflows, self._asserted, self._latent
        for source in sources:
            for examined in () if self._test.is_late() else source():
                yield examined
                if self._test.is_late():
                    return

    def _in_order(self, but: Container[CompiledKernel] = ()) -> Iterator[Examined]:
        """A launch's own trouble comes before its function's."""
        definitions, screening = self.definitions, self.survey.screening
        events = [(each.launch.generation, 0, each) for each in screening.suspects]
        calls = [(each.launches[-1].generation, 1, each) for each in definitions.functions]
        for _, _, event in sorted([*events, *calls], key=lambda each: each[:2]):
            if isinstance(event, Suspect) and event.launch.kernel not in but:
                call = definitions.around(event.launch, definitions.functions)
                if call and definitions.shares_outputs(call):  # Then a kernel's race may be the memory plan's doing.
                    yield from self._graphs()
                yield self.suspected(event)
            elif isinstance(event, FunctionCall) and event.launches[0].kernel not in but and definitions.departs(event):
                yield from self._staged(event)

    def suspected(self, suspect: Suspect) -> Examined:
        if suspect.launch not in self._examined:
            examined = self._traced(suspect, self._expectation)
            is_right = examined.diagnosis.verdict == "pass"
            self._examined[suspect.launch] = _unrepeatable(examined) if is_right else examined
        return self._examined[suspect.launch]

    def _graphs(self) -> Iterator[Examined]:
        way = self.survey.trail.to_output
        graphs = (
            each for each in self.definitions.graphs if not way or each.launches[0].generation <= way.origin.generation
        )
        yield from self._staged(next(filter(self.definitions.departs, graphs), None))

    def _against_the_good(self) -> Iterator[Examined]:
        """Only where the reference executor or a definition has nothing to say."""
        vouched = {each.kernel for call in self.definitions.agreed for each in call.launches}
        for launch, case in self.unlike_the_good(vouched):
            yield Examined(self._bisected(case, [launch]), [launch], FROM_THE_GOOD)

    def unlike_the_good(self, vouched: Container[CompiledKernel] = ()) -> Iterator[Suspect]:
        """For each kernel, a launch whose result the good build or device doesn't give."""
        for kernel, launches in self.survey.firsts.items():
            good, device = self._good_shader(launches[0]), self._test.good_device
            if not ((good and kernel not in vouched) or (device and kernel.name in self.survey.screening.unsupported)):
                continue
            for launch in (each for each in launches if each.finished):
                case, names = self._replays.alone(launch)
                outcome = (device or self.device).run(case.with_launch(0, shader=good) if good else case, checks=False)
                got = {names[handle]: each for handle, each in self._replays.written(launch).items()}
                case = with_tolerance(case, {name: outcome.buffers[name] for name in got if outcome.ok})
                if not compare(got, case.expected, case.rtol, case.atol).passed:
                    yield Suspect(launch, case)
                    break

    def _good_shader(self, launch: RecordedLaunch) -> Module | None:
        shader = self._test.good.shaders.get(launch.kernel.name, launch.kernel.shader)
        return None if shader == launch.kernel.shader else self._replays.module(shader)

    def _bisected(self, case: Case, launches: Sequence[RecordedLaunch]) -> Diagnosis:
        log.info("bisecting %s", launches[0])
        good = next(filter(None, map(self._good_shader, launches)), None)
        return bisect(case, self.device, good=good, reference=self._reference)

    def _overflows(self) -> Iterator[Examined]:
        """One whose infinities are seen to reach the output, or else one that changes it on the reference executor."""
        way, overflows = self.survey.trail.to_output, self.survey.screening.overflows
        if way and self._may_fail_by_non_finite():
            yield self._overflow(Suspect(way.origin, self.survey.screening.held_back(way.origin)))
        for suspect in overflows.values():
            case, names = self._replays.chained(launches := self.survey.after_overflows[suspect.launch])
            written = {names[handle]: each for handle, each in self._replays.written(launches[-1]).items()}
            case = with_tolerance(case, written)
            if all(np.isfinite(each).all() for each in written.values()) and changes_results(
                case, case.launches[0].shader, written, self._reference
            ):
                found = self._overflow(suspect)
                note = Note(f"No infinity is left by {launches[-1]}, but its result changes too.")
                yield replace(found, diagnosis=replace(found.diagnosis, facts=(*found.diagnosis.facts, note)))

    def _may_fail_by_non_finite(self) -> bool:
        """Not if the test's own expected values have the same ones."""
        if not (self._run.error and (assertion := failed_assertion(self._run.error))):
            return True
        first, second = (np.isfinite(each) for each in assertion.sides)
        return bool((first != second).any() or first.all())

    def _overflow(self, suspect: Suspect) -> Examined:
        found = self._bisected(suspect.case, [suspect.launch])
        if found.verdict != "overflow":  # The expected values were made up for this one question.
            summary = f"The result of {suspect.launch} depends on an overflow, which could not be traced."
            found = unaccused(found, summary, Note("No kernel is accused."))
        return Examined(found, [suspect.launch], _FROM_SATURATION)

    def _asserted(self) -> Iterator[Examined]:
        """A long chain is left to its definitions: to bisect it would take many runs of the model."""
        recording, expectation = self._run.recording, self._expectation
        if expectation and len(launches := recording.with_contents) == recording.launch_count:
            feeding = self._replays.feeding(expectation.launch, launches)
            if len(feeding) <= LONG_PROGRAM or not self.definitions.vouches_for(self.survey.callers):
                yield self._expectation_checked(feeding, expectation)

    def _latent(self) -> Iterator[Examined]:
        for flaw in self.survey.screening.flaws.values():
            if not (self._expectation and self._expectation.launch is flaw.suspect.launch):
                yield self._traced(flaw.suspect, None)
                return

    def _staged(self, call: FunctionCall | None, expectation: Expectation | None = None) -> Iterator[Examined]:
        """Nothing, if the call's stages can't be run."""
        staged = None
        with self.definitions.noting(call.function if call else ""):
            staged = call and self.definitions.staged(call)
        if not (call and staged):
            return
        case, made = staged
        if expectation:
            case = self._expecting(case, made.names[expectation.handle], expectation)
        diagnosis = self._bisected(case, call.launches)
        notes = (Note(f"No kernel is given {each}, so it was taken to hold ones.") for each in made.made_up)
        diagnosis = replace(diagnosis, facts=(*diagnosis.facts, *notes))
        yield Examined(diagnosis, call.launches, FROM_THE_TEST if expectation else _FROM_THE_DEFINITION, call)

    def _traced(self, suspect: Suspect, expectation: Expectation | None) -> Examined:
        """Undefined behaviour is followed up the stages. A driver's bug needs none of them."""
        launch, case = suspect
        if not case.expected:
            own = expectation if expectation and expectation.launch is launch else None
            for examined in self._staged(self.definitions.around(launch, self.definitions.functions), own):
                if examined.diagnosis.verdict != "pass":
                    return examined
        return self._alone(suspect, expectation)

    def _expectation_checked(self, feeding: Sequence[RecordedLaunch], expectation: Expectation) -> Examined:
        """With stages, the last kernel is not accused merely for being the last."""
        definitions, last = self.definitions, expectation.launch
        call = definitions.around(last, [*definitions.graphs, *definitions.functions])
        mismatch = None
        if definitions.vouches_for((each.kernel, each.call.function if each.call else None) for each in feeding):
            staged = self._staged(call, expectation)
            mismatch = next((each for each in staged if each.diagnosis.verdict == "definition-mismatch"), None)
        if mismatch and set(feeding) <= set(mismatch.launches):  # Otherwise, earlier calls' rounding may explain it.
            return mismatch
        examined = self._against_the_test(feeding, expectation)
        found, culprit = examined.diagnosis, examined.culprit
        if call is None or culprit is None or found.verdict not in ("wrong-codegen", "undefined-behaviour"):
            return examined
        if found.verdict == "undefined-behaviour":
            own = expectation if culprit is last else None
            traced = self._staged(definitions.around(culprit, definitions.functions), own)
            return next((each for each in traced if each.diagnosis.latent == found.latent), examined)
        if mismatch:
            return mismatch
        summary = "The result is not what the test expects, and no fault was found in the stages that could be checked."
        return replace(examined, diagnosis=unaccused(found, summary, Note("No kernel is accused.")))

    def _alone(self, suspect: Suspect, expectation: Expectation | None) -> Examined:
        launch, case = suspect
        if expectation and expectation.launch is launch:
            return self._against_the_test([launch], expectation)
        return Examined(self._bisected(case, [launch]), [launch], _FROM_THE_REFERENCE)

    def _against_the_test(self, launches: Sequence[RecordedLaunch], expectation: Expectation) -> Examined:
        case, names = self._replays.chained(launches)
        case = self._expecting(case, names[expectation.handle], expectation)
        return Examined(self._bisected(case, launches), launches, FROM_THE_TEST)

    def _expecting(self, case: Case, name: str, expectation: Expectation) -> Case:
        values, buffer = expectation.values, case.buffers[name]
        if buffer.memory is None and values.nbytes == buffer.nbytes:
            compared = Buffer.of(buffer.contents().reshape(-1).view(values.dtype).reshape(values.shape))
        else:  # The test looked at a part of the buffer.
            memory, start = buffer.memory or name, expectation.start
            name = f"{memory}[{start}:{start + values.size}]"
            compared = Buffer(values.dtype.name, values.shape, memory=memory, offset=start * values.itemsize)
        buffers = linked({**case.buffers, name: compared})
        return replace(case, buffers=buffers, expected={name: values}, rtol=expectation.rtol, atol=expectation.atol)


def _unrepeatable(examined: Examined) -> Examined:
    (launch,) = examined.launches
    how = "left a result that the reference executor doesn't give" if launch.finished else "did not finish"
    summary = f"In the test, {launch.kernel.name} {how}, yet replayed on the same device and bytes it is right."
    return replace(examined, diagnosis=replace(examined.diagnosis, verdict="unknown", launch=0, summary=summary))
