"""Examines one case: does it pass, and if not, what makes it pass? It stops when more could not change the verdict."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.comparison.command import CommandJudge
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.fix import find_fixes
from spvdbg.comparison.judge import DeviceJudge, Judge
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.oracle import expecting
from spvdbg.comparison.run import run_on
from spvdbg.comparison.stage_oracle import Results
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.evidence import Evidence, Examination, Proof, Result, Unmodelled, Unsteady
from spvdbg.diagnose.examine.deviation import DeviationExaminer
from spvdbg.diagnose.examine.differential import Comparer
from spvdbg.diagnose.examine.open_choices import failing_subgroup_sizes, fragment_findings
from spvdbg.diagnose.examine.proof import Prover, fix_by_good_shader
from spvdbg.diagnose.examine.short_launch import short_launches
from spvdbg.diagnose.examine.stages.search import StageSearch, first_wrong_stage
from spvdbg.diagnose.examine.suspects import Inspection, upstream_suspects
from spvdbg.rules.lint import lint_case
from spvdbg.rules.modelled import unmodelled
from spvdbg.spirv.module import Module

_SECONDS_FOR_A_KNOWN_HANG = 2.0
_COMMAND_TIMEOUTS = 10  # a user's test does much besides one launch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseExaminer:
    evidence: Evidence
    """Tries and deviations are added to it as they come."""
    device: Device
    reference: Reference
    deadline: Deadline
    good: Module | None = None
    command: Sequence[str] | None = None
    repeats: int | None = None
    numbers: Sequence[int] | None = None
    """Of the launches, if the case is cut from a longer program."""
    got: Results | None = None
    """What the device left of the results in that program."""

    def examine(self, given: Case, survey: Survey | None = None) -> Examination:
        """A `survey` is given the case's Run on the device, as soon as it is known how long to wait for that."""
        stages = first_wrong_stage(given, self.reference) if given.stages else None
        if survey and stages and stages.result == "unchecked":
            survey.leave_out(range(len(given.launches)), f"spvdbg can't run {stages.obstacle}")
        if stages and (found := self._of_wrong_graph(given, stages)):
            return found
        examiner = replace(self, good=self.good or (stages.good if stages else None))
        return replace(examiner._examine(given, survey), stages=stages)

    def by_stages(self, case: Case) -> Examination:
        """Of a call that is known to be wrong. It is not run on the device again."""
        search, outcome = first_wrong_stage(case, self.reference), self.reference.run(case)
        inspection = Inspection((), outcome, suspects=())
        return Examination(case, self.device.info, self._as_surveyed(case), inspection, stages=search, is_brief=True)

    def _as_surveyed(self, case: Case) -> Result:
        comparison = compare(self.got, case.expected, case.rtol, case.atol) if self.got and case.expected else None
        return Result("fails", comparison=None if comparison and comparison.passed else comparison)

    def _of_wrong_graph(self, case: Case, search: StageSearch) -> Examination | None:
        """A pass that is caught changing a graph's values is the cause, and its launches have been surveyed.

        To run a whole model on the device again, and search it for another, would cost more than all the rest.
        """
        if not (self.got and search.stages.is_graph and search.difference and not search.fault):
            return None
        outcome = self.reference.run(case, kept=list(self.got))
        if not outcome.ok:
            return None
        result = self._as_surveyed(case)
        inspection = Inspection(tuple(lint_case(case, self.device.info)), outcome, suspects=())
        return Examination(
            case, self.device.info, result, inspection, has_own_expectation=bool(case.expected), stages=search
        )

    def _examine(self, given: Case, survey: Survey | None) -> Examination:
        began, inspection = time.monotonic(), self._inspect(given)
        case, suspects = given if given.expected else expecting(given, inspection.outcome), inspection.suspects
        # The user's own case has a tolerance. A part of a longer program has none, so its permitted error is used.
        # Nor can a tolerance say that a texel may round either way.
        has_tolerance = given.expected or (self.numbers is None and not given.written_formats)
        on_device = DeviceJudge(case, self.device, None if has_tolerance else self.reference)
        if any(each.is_endless_loop for each in suspects):
            on_device.timeout = min(on_device.timeout, _SECONDS_FOR_A_KNOWN_HANG)
        elif suspects and inspection.outcome.ok:  # the verdict won't rest on whether the device was only slow
            on_device.expect_within(time.monotonic() - began)
        if not given.expected:
            on_device.standard = f"on {self.device.info}, against the reference executor"
        judge = CommandJudge(case, self.command, _COMMAND_TIMEOUTS * self.device.timeout) if self.command else on_device
        judge.tries, judge.deadline, judge.numbers = self.evidence.tries, self.deadline, self.numbers

        log.info("running the case on %s", self.device.info)
        # A suspect is named whether or not the result is ever wrong, so a right one needn't be repeated.
        answer = judge.first(self.repeats, repeats_right=not suspects or bool(self.command))
        result = _result(on_device, judge, answer)
        overruns = any(each.kind == "out-of-bounds" for each in inspection.outcome.findings)
        if survey:
            survey.add(run_on(self.device, given, on_device.timeout, on_device.symptom))
        if overruns:
            self.device.restart()  # the overrun may have damaged the driver
        shaders = case.first_launches.items()
        found = Examination(
            case,
            self.device.info,
            result,
            inspection,
            has_own_expectation=bool(given.expected),
            unmodelled=tuple(
                Unmodelled(kernel_name(case.launches[index]), tuple(used))
                for each, index in shaders
                if (used := unmodelled(each))
            ),
            numbers=self.numbers,
        )
        prover = Prover(judge, inspection, self.reference, self.device.info, self.good, found.has_own_expectation)
        has_standard = given.expected or self.command or self.good
        if not has_standard and (settled := _of_read_outside_image(found, prover, on_device)):
            found = settled
        elif answer == "passes" and suspects:
            found = _with_latent_fix(found, prover, on_device)
        elif answer == "fails" or result.status == "misfit":
            found = replace(found, proof=prover.prove_cause(suspects))
            if found.proof and found.proof.suspect.key[1] == "race" and not self.command:
                found = _expecting_as_fixed(found, found.proof.fix.fixed, on_device)
        elif answer == "passes" and inspection.outcome.ok:
            found = replace(found, failing_subgroup_sizes=failing_subgroup_sizes(case, self.reference))
        if answer == "fails" and not found.proof:
            found = self._beyond_suspects(found, prover, judge, survey)
        if found.result.answer != answer:
            judge.revise_first(found.result.answer)
        unsteady = Unsteady(judge.failures, judge.runs, judge.repeats) if judge.is_unsteady else None
        return replace(found, unsteady=unsteady)

    def _inspect(self, case: Case) -> Inspection:
        log.info("checking the case on the reference executor")
        violations, trusted = lint_case(case, self.device.info), self.reference.run(case)
        if trusted.ok and not trusted.faults:
            trusted = replace(trusted, findings=(*trusted.findings, *fragment_findings(case, self.reference)))
        log.info("looking for launches with too few workgroups")
        violations += short_launches(case, trusted, self.reference)
        return Inspection.of(case, violations, trusted)

    def _beyond_suspects(self, found: Examination, prover: Prover, judge: Judge, survey: Survey | None) -> Examination:
        suspects, trusted = found.inspection.suspects, found.inspection.outcome
        if isinstance(judge, DeviceJudge) and (trusted.ok or (trusted.status == "unsupported" and not suspects)):
            upstream = upstream_suspects(found.case, suspects, found.result.comparison, found.result.launch)
            deviations = DeviationExaminer(self.evidence, self.device, self.reference, self.deadline)
            comparer = Comparer(judge, self.reference, prover.fix_together(suspects)[0], self.good, deviations, survey)
            differential = comparer.compare(upstream[0].launch if upstream else None)
            found = replace(found, differential=differential)
            if trusted.ok or differential.deviations:
                return found
        can_judge = found.result.by_command or (found.case.expected and found.result.status != "hang")
        if suspects or not can_judge:
            return found
        return replace(found, unexplained_fix=fix_by_good_shader(judge, self.good) or next(find_fixes(judge), None))


def _result(on_device: DeviceJudge, judge: Judge, answer: Answer) -> Result:
    case, outcome = on_device.case, on_device.symptom
    comparison = on_device.comparison(case, outcome) if outcome.ok and case.expected else None
    return Result(
        answer, judge is not on_device, outcome.status, outcome.launch, outcome.message, comparison, judge.runs
    )


def _with_latent_fix(found: Examination, prover: Prover, on_device: DeviceJudge) -> Examination:
    suspect = found.inspection.suspects[0]
    if (fix := prover.fix_alone(suspect, minimal=False)) is None:
        return found
    return replace(_expecting_as_fixed(found, fix.fixed, on_device), proof=Proof(suspect, fix))


def _of_read_outside_image(found: Examination, prover: Prover, on_device: DeviceJudge) -> Examination | None:
    """The device's result is the only sign of what was meant. No other fix's values can be called the right ones."""
    suspect = next(iter(found.inspection.suspects), None)
    if not (suspect and suspect.reads_outside_image(found.case) and on_device.symptom.ok):
        return None
    if fix := prover.fix_that_keeps(suspect, lambda fixed: on_device.comparison(fixed, on_device.symptom).passed):
        return replace(_expecting_as_fixed(found, fix.fixed, on_device), proof=Proof(suspect, fix))
    if fix := prover.fix_alone(suspect, minimal=False):
        result = replace(found.result, answer="fails", comparison=None)
        return replace(found, result=result, proof=Proof(suspect, fix, is_guess=True))
    return None


def _expecting_as_fixed(found: Examination, fixed: Case, on_device: DeviceJudge) -> Examination:
    """With none of its own, the values that a case has been expecting came from the faulty shader itself."""
    if found.has_own_expectation or not on_device.symptom.ok:
        return found
    comparison = on_device.comparison(fixed, on_device.symptom)
    result = replace(found.result, comparison=comparison)
    if comparison.passed:  # It was only the reference executor that the fault led astray.
        result = replace(result, answer="passes")
    return replace(found, case=found.case.with_expected(fixed.expected), result=result)
