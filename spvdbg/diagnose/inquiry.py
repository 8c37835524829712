"""The one pipeline: Runs are surveyed, what was flagged is examined, and `decide` gives the diagnosis."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline, OutOfTime
from spvdbg.comparison.definitions import staged_case
from spvdbg.comparison.good.unlike import Unlike
from spvdbg.comparison.good_shader import counterpart, stands_for_any
from spvdbg.comparison.lockstep import launch_alone
from spvdbg.comparison.marks import Departing, Deviating, Flawed, NonFinite
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.run import Call, Place
from spvdbg.comparison.stage_oracle import Results
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.decide.diagnosis import decide
from spvdbg.diagnose.decide.program import untried_workaround, worth_examining
from spvdbg.diagnose.diagnosis import Cost, Diagnosis
from spvdbg.diagnose.evidence import Evidence, Offer, Part
from spvdbg.diagnose.examine.case import CaseExaminer
from spvdbg.diagnose.examine.deviation import DeviationExaminer
from spvdbg.diagnose.examine.offer import offer_of
from spvdbg.diagnose.examine.origin import origin_in
from spvdbg.diagnose.examine.unlike import undo
from spvdbg.diagnose.probe import Prober
from spvdbg.rules.launch import recorded_violations
from spvdbg.spirv.module import Module
from spvdbg.stages.nodes import CannotRun


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what was known by then."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        super().__init__()
        self.diagnosis = diagnosis


class Inquiry:
    def __init__(
        self,
        survey: Survey,
        evidence: Evidence,
        device: Device | None,
        reference: Reference,
        deadline: Deadline,
        good: Callable[[Case], Module | None] = lambda _: None,
        repeats: int | None = None,
        is_brief: bool = False,
    ) -> None:
        """`device` is the one that the program ran on, if it is here. `good` finds a right shader for some launches.

        A brief inquiry finds the stage that is wrong, and tries no fix.
        """
        self._is_brief = is_brief
        self.survey, self.evidence = survey, evidence
        self._device, self.reference, self.deadline = device, reference.judging(evidence.device), deadline
        self.good, self._repeats = good, repeats
        self._workers = {each.worker for each in (device, reference) if each}
        self._began = Cost(self._runs(), time.monotonic())

    def answer(self, first: Callable[[], object]) -> Diagnosis:
        """`first` is the work that depends on the input: it fills the survey, and may examine cases."""
        try:
            first()
            self.examine_flagged()
            self._probe()
        except OutOfTime:
            self.evidence.stopped = "out of time"
        except KeyboardInterrupt as interrupt:
            self.evidence.stopped = "interrupted"
            raise Interrupted(self._diagnosis()) from interrupt
        return self._diagnosis()

    def about(self, survey: Survey, evidence: Evidence) -> "Inquiry":
        """Into another run of the same program."""
        return Inquiry(survey, evidence, self._device, self.reference, self.deadline, self.good, self._repeats)

    def examiner(self, case: Case, command: Sequence[str] | None = None) -> CaseExaminer:
        """Where the program's own device is not here, the reference executor stands in for it."""
        device, good = self._device or self.reference, self.good(case)
        good = good if good and stands_for_any(case, good) else None
        return CaseExaminer(self.evidence, device, self.reference, self.deadline, good, command, self._repeats)

    def examine_part(self, case: Case, places: Sequence[Place], got: Results | None = None) -> Part:
        """`got` is what the device left of a call's results in the program itself."""
        examiner = replace(self.examiner(case), numbers=[each.launch for each in places], got=got)
        examination = (examiner.by_stages if self._is_brief else examiner.examine)(case.with_recording(None))
        return Part(case, places, examination, is_on_own_device=self._device is not None)

    def examine_flagged(self) -> None:
        evidence = self.evidence
        while flagged := worth_examining(self.survey, evidence):
            self.deadline.check()
            match flagged:
                case Flawed() if any(recorded_violations(flagged.case)):  # A replay gets those right.
                    evidence.flaws[flagged] = None
                case Flawed() if self._is_brief:
                    evidence.flaws[flagged] = self._examine_call(flagged.call) if flagged.call else None
                case Flawed():
                    part = self._examine_call(flagged.call) if flagged.call else None
                    evidence.flaws[flagged] = part or self.examine_part(flagged.case, [flagged.place])
                case Departing():
                    self._examine_call(flagged.call)
                case Deviating() if self._device:
                    examiner = DeviationExaminer(evidence, self._device, self.reference, self.deadline)
                    good = counterpart(flagged.case, self.examiner(flagged.case).good, 0)
                    examiner.examine(flagged, good, self._device.timeout, always_minimal=False)
                case Deviating():
                    evidence.deviations[flagged] = None
                case Unlike():
                    evidence.unlike[flagged] = undo(
                        flagged, self._device, self.reference, self.deadline, evidence.tries
                    )
                case NonFinite():
                    evidence.origins[flagged] = origin_in(flagged, self.reference)
        if self._device and (fix := untried_workaround(self.survey, evidence)):
            evidence.offers[fix] = Offer(fix)  # in case of an interruption
            evidence.offers[fix] = offer_of(fix, evidence.case, self._device, self.reference, self.deadline)

    def _examine_call(self, call: Call) -> Part | None:
        if call not in self.evidence.calls:
            try:
                self.evidence.calls[call] = self.examine_part(staged_case(call, self.reference), call.places, call.got)
            except CannotRun:
                self.evidence.calls[call] = None
        return self.evidence.calls[call]

    def _probe(self) -> None:
        """Special values say what the fault does, wherever something can say what the launch should do."""
        found, reference = decide(self.survey, self.evidence), self.reference
        if not self._device or found.index is None or found.latent or not found.grounds.comparison:
            return
        if found.grounds.unlike:  # The good one says more.
            return
        self.deadline.check()
        deviations = (each for each in self.evidence.deviations.values() if each and each.launch == found.launch)
        if found.verdict == "driver-bug" and (deviation := next(deviations, None)):
            prober = Prober(deviation.alone, self._device, DeviceOracle(reference), reference)
        elif found.mended_shader in (None, found.shader) or any(edit.changes_host for _, edit in found.repair.edits):
            return
        elif reference.run(found.case, checks=False, kept=found.case.outputs).ok:
            oracle = DeviceOracle(self._device, found.mended_shader, label="the fixed shader")
            prober = Prober(launch_alone(found.case, found.index, reference), self._device, oracle, reference)
        else:
            return
        self.evidence.probing = prober.run(brief=True)

    def _runs(self) -> int:
        return sum(each.runs for each in self._workers)

    def _diagnosis(self) -> Diagnosis:
        cost = Cost(self._runs() - self._began.runs, time.monotonic() - self._began.seconds)
        return replace(decide(self.survey, self.evidence), cost=cost)
