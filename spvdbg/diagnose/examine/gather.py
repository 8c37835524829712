"""Runs what it takes to collect the evidence on a case. It stops when more could not change the verdict."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.comparison.command import CommandJudge
from spvdbg.comparison.fix import find_fixes
from spvdbg.comparison.judge import DeviceJudge, Judge, compare_with_expected
from spvdbg.comparison.lockstep import Lockstep
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.oracle import DeviceOracle, expecting
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.evidence import Evidence, Proof, Result, Unchecked, Unmodelled, Unsteady
from spvdbg.diagnose.examine.differential import Comparer
from spvdbg.diagnose.examine.open_choices import failing_subgroup_sizes, fragment_findings
from spvdbg.diagnose.examine.proof import Prover, fix_by_good_shader
from spvdbg.diagnose.examine.short_launch import short_launches
from spvdbg.diagnose.examine.suspects import Examination, bearing_suspects
from spvdbg.rules.lint import lint_case
from spvdbg.rules.modelled import unmodelled
from spvdbg.spirv.module import Module

_SECONDS_FOR_A_KNOWN_HANG = 2.0
_COMMAND_TIMEOUTS = 10  # a user's test does much besides one launch

log = logging.getLogger(__name__)


def gather(
    given: Case,
    device: Device,
    reference: Reference,
    good: Module | None = None,
    command: Sequence[str] | None = None,
    repeats: int | None = None,
) -> Evidence:
    began = time.monotonic()
    examination, unchecked = _examine(given, device, reference)
    case, suspects = given if given.expected else expecting(given, examination.outcome), examination.suspects
    on_device = DeviceJudge(case, device)
    if any(each.verdict == "hang" for each in suspects):
        on_device.timeout = min(on_device.timeout, _SECONDS_FOR_A_KNOWN_HANG)
    elif suspects and examination.outcome.ok:  # the verdict won't rest on whether the device was only slow
        on_device.expect_within(time.monotonic() - began)
    judge = CommandJudge(case, command, _COMMAND_TIMEOUTS * device.timeout) if command else on_device

    log.info("running the case on %s", device.info)
    # A suspect is named whether or not the result is ever wrong, so a right one needn't be repeated.
    answer = judge.first(repeats, repeats_right=not suspects or bool(command))
    evidence = Evidence(
        case,
        device.info,
        _result(case, on_device, judge, answer),
        examination,
        has_own_expectation=bool(given.expected),
        has_good_shader=good is not None,
        unchecked=unchecked,
        unmodelled=tuple(
            Unmodelled(index, tuple(found))
            for shader, index in case.first_launches.items()
            if (found := unmodelled(shader))
        ),
    )
    if any(each.kind == "out-of-bounds" for each in examination.outcome.findings):
        device.restart()  # the overrun may have damaged the driver
    prover = Prover(judge, examination, reference, device.info, good, evidence.has_own_expectation)
    if answer == "passes" and suspects:
        evidence = _with_latent_fix(evidence, prover, on_device)
    elif answer == "fails" or evidence.result.status == "misfit":
        evidence = replace(evidence, proof=prover.prove_cause(suspects))
    elif answer == "passes" and examination.outcome.ok:
        evidence = replace(evidence, failing_subgroup_sizes=failing_subgroup_sizes(case, reference))
    if answer == "fails" and not evidence.proof:
        evidence = _beyond_suspects(evidence, prover, judge, reference, good)
    unsteady = Unsteady(judge.failures, judge.runs, judge.repeats) if judge.is_unsteady else None
    return replace(evidence, unsteady=unsteady, tries=tuple(judge.tries))


def _examine(case: Case, device: Device, reference: Reference) -> tuple[Examination, tuple[Unchecked, ...]]:
    log.info("checking the case on the reference executor")
    violations, trusted = lint_case(case, device.info), reference.run(case)
    unchecked: dict[Module, Unchecked] = {}
    if not trusted.ok and trusted.launch is not None:
        unchecked[case.launches[trusted.launch].shader] = Unchecked(trusted.launch, trusted.message)
    is_valid = not any(each.launch == trusted.launch for each in violations)
    if trusted.status == "unsupported" and len(case.launches) > 1 and is_valid:
        # The device's values carry the reference executor past what it can't run.
        findings = [each for each in trusted.findings if each.launch <= (trusted.launch or 0)]
        for each in Lockstep(case, device, DeviceOracle(reference)):
            findings += each.on_oracle.findings if each.index > (trusted.launch or 0) else ()
            if not each.on_oracle.ok:
                unchecked.setdefault(each.launch.shader, Unchecked(each.index, each.on_oracle.message))
        trusted = replace(trusted, findings=tuple(findings))
    if trusted.ok and not trusted.faults:
        trusted = replace(trusted, findings=(*trusted.findings, *fragment_findings(case, reference)))
    log.info("looking for launches with too few workgroups")
    violations += short_launches(case, trusted, reference)
    return Examination.of(case, violations, trusted), tuple(unchecked.values())


def _result(case: Case, on_device: DeviceJudge, judge: Judge, answer: Answer) -> Result:
    outcome = on_device.symptom
    comparison = compare_with_expected(case, outcome) if outcome.ok and case.expected else None
    return Result(
        answer, judge is not on_device, outcome.status, outcome.launch, outcome.message, comparison, judge.runs
    )


def _with_latent_fix(evidence: Evidence, prover: Prover, on_device: DeviceJudge) -> Evidence:
    suspect = evidence.examination.suspects[0]
    if (fix := prover.fix_alone(suspect, minimal=False)) is None:
        return evidence
    if not evidence.has_own_expectation and on_device.symptom.ok:
        # The values that seemed right came from the faulty shader itself.
        case = evidence.case.with_expected(fix.fixed.expected)
        result = replace(evidence.result, comparison=compare_with_expected(case, on_device.symptom))
        evidence = replace(evidence, case=case, result=result)
    return replace(evidence, proof=Proof(suspect, fix))


def _beyond_suspects(
    evidence: Evidence, prover: Prover, judge: Judge, reference: Reference, good: Module | None
) -> Evidence:
    suspects, trusted = evidence.examination.suspects, evidence.examination.outcome
    if isinstance(judge, DeviceJudge) and (trusted.ok or (trusted.status == "unsupported" and not suspects)):
        bearing = bearing_suspects(evidence.case, suspects, evidence.result.comparison, evidence.result.launch)
        comparer = Comparer(judge, reference, prover.fix_together(suspects)[0], good)
        evidence = replace(evidence, differential=comparer.compare(bearing[0].launch if bearing else None))
        if trusted.ok or (evidence.differential and evidence.differential.deviations):
            return evidence
    can_judge = evidence.result.by_command or (evidence.case.expected and evidence.result.status != "hang")
    if suspects or not can_judge:
        return evidence
    return replace(evidence, unexplained_fix=fix_by_good_shader(judge, good) or next(find_fixes(judge), None))
