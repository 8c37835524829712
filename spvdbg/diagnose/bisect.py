"""Takes a case or a recording through the one pipeline."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.comparison.command import command_words
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.good_shader import counterparts
from spvdbg.comparison.hazards import hazards
from spvdbg.comparison.playback import cut, device_for, recorded_device
from spvdbg.comparison.run import places_in, recorded_run
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import DEFAULT_TIMEOUT, Device, Reference
from spvdbg.devices.driver import is_same_device, using
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Evidence, Observed
from spvdbg.diagnose.examine.observed import reproducing_quirks
from spvdbg.diagnose.inquiry import Inquiry
from spvdbg.errors import SpvdbgError
from spvdbg.limits import DEFAULT_TIME_LIMIT
from spvdbg.spirv.module import Module


def bisect(
    case: Case,
    device: Device | str | None = None,
    *,
    good: Module | None = None,
    observed: Mapping[str, Array] | None = None,
    test: Sequence[str] | None = None,
    repeats: int | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    reference: Reference | None = None,
) -> Diagnosis:
    """Names the launch, the instruction and who is at fault. It writes nothing.

    `observed` holds the buffers that another machine's device left: that device is then simulated, and `device` is not
    used. `test` is a command that judges a case's folder in place of the device. After `time_limit` seconds, it
    answers with what is known.
    """
    if not time_limit > 0:
        raise SpvdbgError(f"The time limit is {time_limit:g}. Give a number of seconds above 0.")
    if case.recording and (observed is not None or test is not None):
        raise SpvdbgError("A recording is judged by its own values. Leave out --observed and --test.")
    if good is not None:
        counterparts(case, good)  # refuses one that fits no launch
    deadline, command = Deadline(time_limit), None if test is None else command_words(test)
    with ExitStack() as opened:
        if reference is None:
            timeout = device.timeout if isinstance(device, Device) else DEFAULT_TIMEOUT
            reference = device if isinstance(device, Reference) else opened.enter_context(Reference(timeout=timeout))
        simulated = None if observed is None else _observed(case, observed, reference)
        local = reference.with_quirks(simulated.quirks or ()) if simulated else opened.enter_context(using(device))
        ran_on = recorded_device(case.recording) if case.recording else local.info
        local = device_for(case, local)
        is_here = is_same_device(local.info, ran_on)
        survey, evidence = Survey(reference, deadline), Evidence(case, ran_on)
        inquiry = Inquiry(survey, evidence, local if is_here else None, reference, deadline, lambda _: good, repeats)
        if case.recording:
            return inquiry.answer(lambda: _take_recording(inquiry, case, reference.judging(ran_on)))
        return inquiry.answer(lambda: _take_case(inquiry, case, command, simulated))


def _take_case(inquiry: Inquiry, case: Case, command: Sequence[str] | None, observed: Observed | None) -> None:
    inquiry.survey.announce(places_in(case), case)
    inquiry.evidence.whole = replace(inquiry.examiner(case, command).examine(case, inquiry.survey), observed=observed)


def _take_recording(inquiry: Inquiry, case: Case, reference: Reference) -> None:
    assert case.recording
    inquiry.survey.add(recorded_run(case))
    inquiry.evidence.hazards += hazards(case, reference, partial(_leave_out_of_hazards, inquiry.survey))
    # If the program ended while the device was at work, there are no results to go by.
    unfinished = (index for index, each in enumerate(case.recording.launches) if each.results is None)
    if (first := next(unfinished, None)) is not None:
        part = cut(case, case.launch_steps[first], len(case.steps) - 1)
        inquiry.evidence.unfinished = inquiry.examine_part(part, places_in(part))


def _leave_out_of_hazards(survey: Survey, numbers: Sequence[int]) -> None:
    known = {number for each in survey.unchecked().values() for number in each}
    reason = "it could not be run to see whether it lacks a barrier"
    survey.leave_out([each for each in numbers if each not in known], reason)


def _observed(case: Case, observed: Mapping[str, Array], reference: Reference) -> Observed:
    if not any(name in observed for name in case.outputs):
        raise SpvdbgError(f"The observed result lacks {', '.join(case.outputs)}. Save it with `spvdbg run --save`.")
    return Observed(reproducing_quirks(case, observed, reference))
