"""From a recording to a diagnosis: a proven cause, else a missing barrier, else a latent fault, else unknown."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from spvdbg.case.model import Case
from spvdbg.comparison.fix import ids_at
from spvdbg.comparison.hazards import Hazard, described, hazards
from spvdbg.comparison.playback import cut, recorded_device
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.diagnosis import Diagnosis, FaultyKernel
from spvdbg.diagnose.evidence import Note
from spvdbg.diagnose.recorded.examine import Bisect, Examiner
from spvdbg.diagnose.recorded.survey import Survey, place_of

_CAUSE, _HAZARD, _LATENT, _UNKNOWN = range(4)
_MOST_LISTED = 5


class _Fault(NamedTuple):
    rank: int
    diagnosis: Diagnosis


def bisect_recording(case: Case, local: Device, reference: Reference, bisect: Bisect) -> Diagnosis:
    assert case.recording
    began, device = time.monotonic(), recorded_device(case.recording)
    workers = {local.worker, reference.worker}
    runs_before = sum(each.runs for each in workers)
    examiner = Examiner(device, local, reference.judging(device), bisect)
    survey = Survey(case, device, examiner.reference)
    faults = [*_in_launches(case, survey, examiner), *_in_last_submission(case, survey, examiner)]
    faults += [_missing_barrier(case, each, examiner) for each in hazards(case, examiner.reference)]
    ranked = [each.diagnosis for each in sorted(faults, key=lambda each: (each.rank, _number(each.diagnosis)))]
    gaps = list(_gaps(case, survey))
    found = ranked[0] if ranked else _faultless(case, survey, examiner, gaps)
    if found.device.simulated:
        gaps.append(f"It was recorded on {device.name}, which is not here.")
    listed = {
        each.shader: FaultyKernel(each.entry or "", each.place, each.verdict, each.summary, each.latent)
        for each in reversed(ranked)
        if each.place
    }
    return replace(
        found,
        facts=(*found.facts, *map(Note, (*gaps, *case.recording.remarks))),
        faulty=tuple(sorted(listed.values(), key=lambda each: each.place.launch)),
        timeline=tuple(survey.timeline),
        runs=sum(each.runs for each in workers) - runs_before,
        seconds=time.monotonic() - began,
    )


def _number(found: Diagnosis) -> int:
    return found.place.launch if found.place else 0


def _placed(found: Diagnosis, part: Case) -> _Fault:
    """The diagnosis's case keeps the recorded values, so that it can be judged anywhere."""
    place = None if found.launch is None else place_of(part, found.launch)
    rank = _UNKNOWN if found.verdict == "unknown" else _LATENT if found.latent else _CAUSE
    return _Fault(rank, replace(found, case=part, place=place))


def _in_launches(case: Case, survey: Survey, examiner: Examiner) -> Iterator[_Fault]:
    settled = set()
    for index in sorted({*survey.flawed, *survey.deviating, *survey.overflowing}):
        if (shader := case.launches[index].shader) in settled:
            continue
        part, found = cut(case, *[case.launch_steps[index]] * 2), None
        if index in survey.flawed:
            found = examiner.flawed(part, survey.violations.get(index, ()))
            if index in survey.stray_writers and found.verdict == "undefined-behaviour":
                found = replace(found, latent=False)  # what it overwrote is not in the launch's own result
        elif index in survey.deviating:
            found = examiner.deviating(part, any(each < index for each in survey.stray_writers))
        if found is None and index in survey.overflowing:
            found = examiner.overflowing(part)
        if found and found.verdict not in ("pass", "permitted-difference"):
            yield (fault := _placed(found, part))
            settled |= {shader} if fault.rank == _CAUSE else set()


def _in_last_submission(case: Case, survey: Survey, examiner: Examiner) -> Iterator[_Fault]:
    """If the program ended while the device was at work, there are no results to go by."""
    if (first := len(survey.timeline)) == len(case.launches):
        return
    part = cut(case, case.launch_steps[first], len(case.steps) - 1)
    found = examiner.replayed(part)
    if found.verdict in ("pass", "permitted-difference"):
        number = place_of(part, 0).launch
        summary = f"The device never finished the launches from {number} on, and replaying them shows no fault."
        found = replace(found, verdict="unknown", summary=summary, launch=None, mended=None, edits=())
    yield _placed(replace(found, latent=False), part)


def _missing_barrier(case: Case, hazard: Hazard, examiner: Examiner) -> _Fault:
    earlier, later = hazard.pair[:2]
    # A case needs a launch. Between two transfers, the fault goes by the next one.
    last = later.step
    if not any(earlier.step <= each <= last for each in case.launch_steps):
        last = next((each for each in case.launch_steps if each > last), last)
    first = min(earlier.step, case.launch_steps[-1])
    part = cut(case, first, last)
    in_question = next((each.step - first for each in (later, earlier) if each.step in case.launch_steps), None)
    launch = len(part.launches) - 1 if in_question is None else part.launch_steps.index(in_question)
    reader = earlier if later.writes else later
    positions = (hazard.load.position or 0,) if hazard.load and reader.step - first == in_question else ()
    summary, evidence = described(hazard, case)
    hidden = "Recording adds barriers of its own, so the fault can't show in the recorded values."
    found = Diagnosis(
        "invalid-launch",
        summary,
        examiner.recorded,
        part,
        launch,
        ids_at(part.launches[launch].shader, positions),
        positions,
        latent=True,
        facts=tuple(map(Note, (*evidence, hidden))),
    )
    return _placed(found, part)._replace(rank=_HAZARD)


def _gaps(case: Case, survey: Survey) -> Iterator[str]:
    assert case.recording
    reasons = {f"the layer can't follow {what}": list(numbers) for what, numbers in case.recording.gaps.items()}
    reasons |= {why: [place_of(case, each).launch for each in indices] for why, indices in survey.unchecked.items()}
    for why, numbers in list(reasons.items())[:_MOST_LISTED]:
        more = f" and {len(numbers) - 1:,} more were" if numbers[1:] else " was"
        yield f"Launch {min(numbers, default=0)}{more} not checked: {why.rstrip('.')}."


def _faultless(case: Case, survey: Survey, examiner: Examiner, gaps: list[str]) -> Diagnosis:
    checked = [each for each in survey.timeline if each.error is not None]
    exact = sum(not each.error for each in checked)
    facts = (
        Note(f"Of {len(checked):,} checked, {exact:,} gave exactly the reference executor's values."),
        Note("The others differ by little, or in ways that Vulkan permits." * (exact < len(checked))),
        Note("Reads of memory that nothing wrote, and races with the host, are not looked for."),
        Note("Whether the shaders compute what was meant is not something that a recording can show."),
    )
    if gaps:
        summary = "No fault was found, but not every launch could be checked."
        return Diagnosis("unknown", summary, examiner.recorded, case, facts=facts)
    summary = "No broken rule, undefined behaviour or missing barrier was found, and the device gets each launch right."
    return Diagnosis("pass", summary, examiner.recorded, case, facts=facts)
