"""Takes a case or a recording through the one pipeline."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from spvdbg.case.arrays import Array
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.command import command_words
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.good.by_run import GoodRun, shared_hazards
from spvdbg.comparison.good.by_shader import GoodShader
from spvdbg.comparison.good.unlike import GoodOne
from spvdbg.comparison.good_shader import counterparts
from spvdbg.comparison.lockstep import launch_alone
from spvdbg.comparison.recorded.hazards import hazards
from spvdbg.comparison.recorded.playback import Playback, cut, device_for, recorded_device
from spvdbg.comparison.run import places_in, recorded_run
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import DEFAULT_TIMEOUT, Device, Reference
from spvdbg.devices.driver import is_same_device, using
from spvdbg.diagnose.accepted import Acceptance
from spvdbg.diagnose.decide.diagnosis import decide
from spvdbg.diagnose.decide.good import OWED_TO_A_PASS
from spvdbg.diagnose.decide.program import has_cause
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Evidence, Note, Observed
from spvdbg.diagnose.examine.observed import reproducing_quirks
from spvdbg.diagnose.examine.optimiser import first_wrong_pass
from spvdbg.diagnose.inquiry import Inquiry
from spvdbg.errors import SpvdbgError
from spvdbg.limits import DEFAULT_TIME_LIMIT
from spvdbg.spirv.module import Module
from spvdbg.stages.optimiser import OptimiserStage, optimiser_stages

_NOT_THE_OPTIMISER = Note(
    "The optimiser's passes were not searched, since no fault was found in the shader that it made."
)

log = logging.getLogger(__name__)


def bisect(
    case: Case,
    device: Device | str | None = None,
    *,
    good: Module | Case | None = None,
    optimiser: Sequence[str] | None = None,
    observed: Mapping[str, Array] | None = None,
    test: Sequence[str] | None = None,
    repeats: int | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    accepted: Sequence[Acceptance] = (),
    reference: Reference | None = None,
) -> Diagnosis:
    """Names the launch, the instruction and who is at fault. It writes nothing.

    `good` is a shader, a recording or a case that is known to be right. `optimiser` is spirv-opt with the flags that
    made the case's shader from the good one. `observed` holds the buffers that another machine's device left: that
    device is then simulated, and `device` is not used. `test` is a command that judges a case's folder in place of the
    device. After `time_limit` seconds, it answers with what is known.
    """
    if not time_limit > 0:
        raise SpvdbgError(f"The time limit is {time_limit:g}. Give a number of seconds above 0.")
    if case.recording and (observed is not None or test is not None):
        raise SpvdbgError("A recording is judged by its own values. Leave out --observed and --test.")
    if case.recording and repeats:
        log.warning("A recording is judged by its own values, so --repeats counts only for a launch that is run again.")
    shader = good if isinstance(good, Module) else None
    if optimiser is not None and shader is None:
        raise SpvdbgError("--optimiser needs the unoptimised shader. Give that as --good.")
    stood_for = {case.launches[index].shader for index, _ in counterparts(case, shader)} if shader else set()
    stages = optimiser_stages(optimiser, shader) if shader and optimiser is not None else []
    deadline, command = Deadline(time_limit), None if test is None else command_words(test)

    def good_shader(part: Case) -> Module | None:
        return None if stood_for.isdisjoint(part.first_launches) else shader

    with ExitStack() as opened:
        if reference is None:
            timeout = device.timeout if isinstance(device, Device) else DEFAULT_TIMEOUT
            reference = device if isinstance(device, Reference) else opened.enter_context(Reference(timeout=timeout))
        simulated = None if observed is None else _observed(case, observed, reference)
        local = reference.with_quirks(simulated.quirks or ()) if simulated else opened.enter_context(using(device))
        ran_on = recorded_device(case.recording) if case.recording else local.info
        local = device_for(case, local)
        here = local if is_same_device(local.info, ran_on) else None
        survey = Survey(reference, deadline, _to_compare_with(case, good, command, reference.judging(ran_on)))
        evidence = Evidence(case, ran_on, accepted=accepted)
        inquiry = Inquiry(survey, evidence, here, reference, deadline, good_shader, repeats)

        def take() -> None:
            if case.recording:
                _take_recording(inquiry, case)
            else:
                _take_case(inquiry, case, command, simulated)
            if stages:
                _search_passes(inquiry, stages, good_shader)

        return inquiry.answer(take)


def _to_compare_with(
    case: Case, good: Module | Case | None, command: Sequence[str] | None, reference: Reference
) -> GoodOne | None:
    """Where a plain case has a judge of its own, a good shader only helps to place what that finds."""
    if isinstance(good, Module):
        return GoodShader(good) if case.recording or not (case.expected or command) else None
    if good and good.expected and (own := _with_expected(good, reference)) and not own.passed:
        raise SpvdbgError(f"The good case misses its own expected values: {own}. Give one that is right.")
    return GoodRun(good) if good else None


def _with_expected(case: Case, reference: Reference) -> Comparison | None:
    """None if it has no final result."""
    if case.recording is None:
        outcome = reference.run(case, checks=False, kept=case.expected)
        return compare(outcome.buffers, case.expected, case.rtol, case.atol, case.images) if outcome.ok else None
    if any(each.results is None for each in case.recording.launches):
        return None
    state = Playback(case).advance_to(len(case.steps))
    return compare({name: state.view(name) for name in case.expected}, case.expected, case.rtol, case.atol, case.images)


def _take_case(inquiry: Inquiry, case: Case, command: Sequence[str] | None, observed: Observed | None) -> None:
    inquiry.survey.announce(places_in(case), case)
    inquiry.evidence.whole = replace(inquiry.examiner(case, command).examine(case, inquiry.survey), observed=observed)


def _take_recording(inquiry: Inquiry, case: Case) -> None:
    assert case.recording
    survey, evidence, reference = inquiry.survey, inquiry.evidence, inquiry.reference
    survey.add(recorded_run(case))
    evidence.hazards += hazards(case, reference, partial(_leave_out_of_hazards, survey), inquiry.deadline)
    if evidence.hazards and isinstance(survey.good, GoodRun):
        evidence.shared_hazards += shared_hazards(evidence.hazards, case, survey.good.case, reference)
    # If the program ended while the device was at work, there are no results to go by.
    unfinished = (index for index, each in enumerate(case.recording.launches) if each.results is None)
    if (first := next(unfinished, None)) is not None:
        part = cut(case, case.launch_steps[first], len(case.steps) - 1)
        evidence.unfinished = inquiry.examine_part(part, places_in(part))
    if case.expected:
        evidence.as_recorded = _with_expected(case, reference)
        if evidence.as_recorded is None:
            evidence.remarks.append(Note("The expected values are not used, since the program never finished."))
        elif not evidence.as_recorded.passed:
            inquiry.examine_flagged()
            evidence.replayed = None if has_cause(survey, evidence) else inquiry.examine_part(case, places_in(case))


def _search_passes(
    inquiry: Inquiry, stages: Sequence[OptimiserStage], good_shader: Callable[[Case], Module | None]
) -> None:
    inquiry.examine_flagged()
    found, evidence = decide(inquiry.survey, inquiry.evidence), inquiry.evidence
    if found.index is not None and found.verdict in OWED_TO_A_PASS:
        with suppress(SpvdbgError):  # An earlier launch can't be run.
            alone = launch_alone(found.case.with_recording(None), found.index, inquiry.reference)
            if good_shader(alone):
                evidence.passes = first_wrong_pass(alone, stages, inquiry.reference, inquiry.deadline)
    if evidence.passes is None:
        evidence.remarks.append(_NOT_THE_OPTIMISER)


def _leave_out_of_hazards(survey: Survey, numbers: Sequence[int]) -> None:
    known = {number for each in survey.unchecked().values() for number in each}
    reason = "it could not be run to see whether it lacks a barrier or uses unwritten texels"
    survey.leave_out([each for each in numbers if each not in known], reason)


def _observed(case: Case, observed: Mapping[str, Array], reference: Reference) -> Observed:
    if not any(name in observed for name in case.outputs):
        raise SpvdbgError(f"The observed result lacks {', '.join(case.outputs)}. Save it with `spvdbg run --save`.")
    return Observed(reproducing_quirks(case, observed, reference))
