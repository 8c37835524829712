"""Every conclusion that the evidence allows about a program, in the order in which they are to be believed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.comparison.fix import Fix
from spvdbg.comparison.good.unlike import Unlike, Why
from spvdbg.comparison.marks import Departing, Deviating, Flagged, Flawed, NonFinite
from spvdbg.comparison.recorded.hazard_wording import described
from spvdbg.comparison.recorded.hazards import Hazard
from spvdbg.comparison.recorded.playback import cut
from spvdbg.comparison.recorded.unwritten_texels import UnwrittenUse
from spvdbg.comparison.run import Place, places_in
from spvdbg.comparison.survey import Survey
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.diagnose.accepted import Acceptance, covering
from spvdbg.diagnose.decide.case import conclude
from spvdbg.diagnose.decide.conclusion import Conclusion, verdict_of
from spvdbg.diagnose.decide.good import OWED_TO_A_PASS, of_shared_faults, of_unlike, with_pass
from spvdbg.diagnose.decide.launch import of_deviation, of_flaw, of_non_finite
from spvdbg.diagnose.decide.source import of_compile_error, of_departure
from spvdbg.diagnose.decide.suspect import headline
from spvdbg.diagnose.decide.test import (
    of_asserted,
    of_faultless_test,
    of_hidden_failure,
    of_rerun_search,
    of_rounding,
    of_unlike_good,
)
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import Evidence, Examination, Fixed, HiddenByRecording, Note, OfTest, Part
from spvdbg.diagnose.examine.optimiser import PassSearch


class Standing(IntEnum):
    """The lowest is the answer."""

    PROVEN_ON_THE_WHOLE = 0
    """It is why the user's own case fails."""
    CAUSE = 1
    HIDDEN_HAZARD = 2
    TOLERANCE = 3
    LATENT = 4
    UNKNOWN = 5
    SHARED = 6
    """The good run has it too, and with the same result."""
    ACCEPTED = 7
    FAULTLESS = 8
    ALSO_SEEN = 9
    """Examining the whole case has weighed it already."""


@dataclass(frozen=True, eq=False)
class Placed:
    """A conclusion, with what it is about."""

    conclusion: Conclusion
    standing: Standing
    case: Case
    device: DeviceInfo
    places: Sequence[Place] | None = None
    """Of the case's launches, if it was cut from a longer program."""
    flagged: Flagged | None = None
    is_examined: bool = True
    hazard: Hazard | None = None
    acceptance: Acceptance | None = None

    def number(self, index: int) -> int:
        return self.places[index].launch if self.places else index

    @property
    def order(self) -> tuple[int, int]:
        launch = self.conclusion.launch
        return self.standing, -1 if launch is None and not self.places else self.number(launch or 0)


def conclusions(survey: Survey, evidence: Evidence) -> list[Placed]:
    # At one launch, a fault in the commands that lead up to it comes before what the launch then does.
    found = [*_of_whole(evidence.whole), *(_of_hazard(each, survey, evidence) for each in evidence.hazards)]
    found += [_of_flagged(each, evidence) for each in survey.flagged]
    found += [_of_unfinished(evidence.unfinished)] if evidence.unfinished else []
    found += _of_test(evidence.test, survey, evidence) if evidence.test else []
    found += [_of_replay(evidence.replayed)] if evidence.replayed else []
    found = _beside_the_good(found, survey, evidence) if survey.good else found
    found = [_with_acceptance(each, evidence) for each in found] if evidence.accepted else found
    found = [_with_offer(each, evidence) for each in found]
    return sorted((_with_pass(each, evidence.passes) for each in found), key=lambda each: each.order)


def untried_workaround(survey: Survey, evidence: Evidence) -> Fix | None:
    """The edits that prove a driver bug, if that is the answer and they have not been tried on other inputs."""
    for each in conclusions(survey, evidence)[:1]:
        if each.conclusion.verdict == "driver-bug" and not each.conclusion.is_offered:
            return each.conclusion.fix
    return None


def has_cause(survey: Survey, evidence: Evidence) -> bool:
    return any(each.standing <= Standing.CAUSE for each in conclusions(survey, evidence))


def worth_examining(survey: Survey, evidence: Evidence) -> Flagged | None:
    """The next flagged launch that could change the answer. After the first cause, values are enough for a list."""
    found = conclusions(survey, evidence)
    cause = next((each for each in found if each.is_examined and each.standing <= Standing.CAUSE), None)
    if cause and cause.standing is Standing.PROVEN_ON_THE_WHOLE:
        return None
    waiting = (each for each in found if not each.is_examined and each.standing is not Standing.ALSO_SEEN)
    earliest = min(waiting, key=lambda each: each.order[1], default=None)
    return earliest.flagged if earliest and not (cause and cause.order[1] < earliest.order[1]) else None


def _standing(found: Conclusion) -> Standing:
    if found.verdict in ("pass", "unknown"):
        return Standing.FAULTLESS if found.verdict == "pass" else Standing.UNKNOWN
    if found.latent:
        return Standing.LATENT
    return Standing.CAUSE if found.is_fault else Standing.TOLERANCE


def _of_whole(examined: Examination | None) -> Iterator[Placed]:
    if examined is None:
        return
    found = conclude(examined)
    standing = Standing.PROVEN_ON_THE_WHOLE if _standing(found) is Standing.CAUSE else _standing(found)
    yield Placed(found, standing, examined.case, examined.device)
    if found.verdict == "unknown":
        return
    launches = examined.case.launches
    others = []
    for suspect in examined.inspection.suspects:
        summary = headline(suspect, launches[suspect.launch].shader)
        others.append(Conclusion(verdict_of(suspect), summary, launch=suspect.launch, latent=found.latent))
    for each in examined.differential.deviations if examined.differential else ():
        others.append(replace(of_deviation(each.flagged, each, each.workaround), launch=each.launch))
    yield from (Placed(each, Standing.ALSO_SEEN, examined.case, examined.device) for each in others)


def _of_flagged(flagged: Flagged, evidence: Evidence) -> Placed:
    case, device, whole = flagged.case, flagged.device, evidence.whole
    places: Sequence[Place] = [flagged.place]
    is_vouched_for = bool(whole and whole.result.by_command)
    is_vouched_for |= bool(whole and whole.has_own_expectation and whole.result.answer == "passes")
    match flagged:
        case Flawed():
            part = evidence.flaws.get(flagged)
            found, is_examined = _of_flawed(flagged, part), flagged in evidence.flaws
            if part:
                case, device, places = part.case, part.examination.device, part.places
        case Departing():
            part, is_examined = evidence.calls.get(flagged.call), flagged.call in evidence.calls
            found = conclude(part.examination) if part else of_departure(flagged)
            case, places = part.case if part else case, flagged.call.places
        case Deviating():
            deviation, is_examined = evidence.deviations.get(flagged), flagged in evidence.deviations
            found = of_deviation(flagged, deviation, deviation.workaround if deviation else None)
            if flagged.subgroups and (
                whole or found.verdict == "unknown"
            ):  # It is lawful, and nothing says it is wrong.
                found = Conclusion("pass", found.summary)
        case Unlike():
            found, places = of_unlike(flagged, evidence.unlike.get(flagged)), flagged.places
            is_examined = flagged in evidence.unlike
        case NonFinite():
            found, is_examined = of_non_finite(flagged, evidence.origins.get(flagged)), flagged in evidence.origins
            if is_vouched_for or (whole and flagged.made_by == "liberty"):  # The case's tolerance has judged it.
                found, is_examined = Conclusion("pass", found.summary), True
            elif evidence.test and found.verdict == "wrong-codegen":  # Its definition has been asked about that.
                found = replace(found, verdict="definition-mismatch")
    found = replace(found, latent=True) if is_vouched_for and found.is_fault else found
    standing = Standing.ALSO_SEEN if whole and _has_weighed(whole, flagged) else _standing(found)
    return Placed(found, standing, case, device, places, flagged, is_examined)


def _has_weighed(whole: Examination, flagged: Flagged) -> bool:
    """Launches after one that is undefined are given garbage, and what they make of it is no fault of theirs."""
    deviations = whole.differential.deviations if whole.differential else ()
    suspects, launches = whole.inspection.suspects, whole.case.launches
    if isinstance(flagged, Unlike):
        return False
    if isinstance(flagged, Deviating):
        return any(each.launch == flagged.place.launch for each in deviations)
    is_downstream = any(each.launch <= flagged.place.launch and not each.keeps_meaning for each in suspects)
    return is_downstream or any(launches[each.launch].shader == flagged.launch.shader for each in suspects)


def _of_flawed(flagged: Flawed, part: Part | None) -> Conclusion:
    if part is None:
        return of_flaw(flagged)
    found = conclude(part.examination)
    if found.verdict == "pass" or (found.verdict == "unknown" and flagged.violations):
        return replace(of_flaw(flagged), launch=part.places.index(flagged.place))
    # Whether a simulation forgives it says nothing of the real device. What it overwrote is not in its own result.
    is_astray = flagged.may_write_astray and found.verdict == "undefined-behaviour"
    return replace(found, latent=False) if is_astray or not part.is_on_own_device else found


def _beside_the_good(everything: Sequence[Placed], survey: Survey, evidence: Evidence) -> list[Placed]:
    """What differs from the good one comes before what the two have in common."""
    differs = any(isinstance(each.flagged, Unlike) and each.standing is Standing.CAUSE for each in everything)
    shared_launches = {each.place.launch for each, is_same in survey.shared.items() if is_same}
    found = []
    for each in everything:
        standing, flagged, conclusion = each.standing, each.flagged, each.conclusion
        if isinstance(flagged, Unlike) and flagged.why is Why.LESS_PRECISE:  # It may be meant, as with other settings.
            standing = max(standing, Standing.TOLERANCE)
        elif isinstance(flagged, Unlike) and _overflows_once_narrowed(flagged, survey):
            standing = Standing.ALSO_SEEN
        elif flagged and flagged in survey.shared and conclusion.verdict != "pass":
            # If it gives another result here, it may yet be why only this run is wrong.
            standing = max(standing, Standing.SHARED if survey.shared[flagged] else Standing.TOLERANCE)
        elif each.hazard and each.hazard in evidence.shared_hazards:
            standing = Standing.SHARED
        elif evidence.whole and not flagged and standing < Standing.FAULTLESS:
            is_unplaced = conclusion.verdict in ("wrong-codegen", "overflow") or conclusion.launch in shared_launches
            if differs and is_unplaced:
                standing = Standing.ALSO_SEEN
            elif conclusion.latent and conclusion.launch in shared_launches:
                standing = Standing.SHARED
        found.append(replace(each, standing=standing, is_examined=each.is_examined or standing is Standing.SHARED))
    if min((each.standing for each in found), default=None) is Standing.SHARED:
        found.append(Placed(of_shared_faults(), Standing.UNKNOWN, evidence.case, evidence.device))
    return found


def _overflows_once_narrowed(flagged: Unlike, survey: Survey) -> bool:
    """Then the overflow says more than that the result differs."""
    is_narrowed = any(
        each.why is Why.LESS_PRECISE and each.launch.shader == flagged.launch.shader for each in survey.of_kind(Unlike)
    )
    overflows = (each for each in survey.of_kind(NonFinite) if each.made_by == "overflow")
    return is_narrowed and any(each.place == flagged.place for each in overflows)


def _with_acceptance(placed: Placed, evidence: Evidence) -> Placed:
    """Where something has failed, an accepted finding may be why, so it keeps its standing."""
    found, flagged = placed.conclusion, placed.flagged
    has_failed = (evidence.test and evidence.test.failure) or (evidence.as_recorded and not evidence.as_recorded.passed)
    # Only the first infinity that matters is looked for, so accepting that would hide the others.
    if has_failed or not found.is_fault or found.launch is None or isinstance(flagged, NonFinite | Unlike):
        return placed
    faults: list[Collection[str]] = [[found.verdict]]
    if isinstance(flagged, Flawed):
        faults = [[each.verdict] for each in flagged.violations]
        faults += [["undefined-behaviour", each.kind] for each in flagged.findings]
    elif placed.hazard and isinstance(placed.hazard.fault, UnwrittenUse):
        faults = [[found.verdict, "unwritten-read"]]
    acceptance = covering(evidence.accepted, kernel_name(placed.case.launches[found.launch]), faults)
    return (
        replace(placed, standing=Standing.ACCEPTED, is_examined=True, acceptance=acceptance) if acceptance else placed
    )


def _with_offer(placed: Placed, evidence: Evidence) -> Placed:
    """The proof and the culprit stay as they were found."""
    found = placed.conclusion
    if found.fix is None or (offer := evidence.offers.get(found.fix)) is None:
        return placed
    facts: list[Fact] = []
    for fact in found.facts:
        if offer.fix or not isinstance(fact, Fixed):
            facts.append(fact)
        if isinstance(fact, Fixed):
            facts.append(offer)
    return replace(placed, conclusion=replace(found, fix=offer.fix, facts=tuple(facts), is_offered=True))


def _with_pass(placed: Placed, search: PassSearch | None) -> Placed:
    found = placed.conclusion
    launch = None if found.launch is None else placed.case.launches[found.launch]
    if search and launch and launch.shader == search.shader and found.verdict in OWED_TO_A_PASS:
        return replace(placed, conclusion=with_pass(found, search, launch.entry))
    return placed


def _of_replay(part: Part) -> Placed:
    found = conclude(part.examination)
    if found.verdict == "pass" or found.latent:
        summary = "The recorded results are not the expected values, but replaying the recording gives those."
        found = Conclusion("unknown", summary)
    return Placed(found, _standing(found), part.examination.case, part.examination.device, part.places)


def _of_unfinished(part: Part) -> Placed:
    found = replace(conclude(part.examination), latent=False)
    if not found.is_fault and found.verdict != "unknown":
        first = part.places[0].launch
        summary = f"The device never finished the launches from {first} on, and replaying them shows no fault."
        found = Conclusion("unknown", summary)
    return Placed(found, _standing(found), part.case, part.examination.device, part.places)


def _of_test(test: OfTest, survey: Survey, evidence: Evidence) -> Iterator[Placed]:
    def about(found: Conclusion, part: Part | None = None) -> Placed:
        case, places = (part.case, part.places) if part else (evidence.case, None)
        return Placed(found, _standing(found), case, evidence.device, places)

    if test.compile_error:
        yield replace(about(of_compile_error(test.compile_error)), standing=Standing.PROVEN_ON_THE_WHOLE)
    if test.asserted and (found := of_asserted(test.asserted)):
        yield about(found, test.asserted)
    if found := of_rounding(test, list(survey.lossy_passes)):
        yield about(found)
    if test.unlike_good:
        yield about(of_unlike_good(test.unlike_good, test), test.unlike_good)
    if test.search:
        yield about(of_rerun_search(test.search))
    if test.hidden:
        placed, first = about(of_hidden_failure(test.hidden)), test.hidden.overwritten
        yield replace(placed, case=first[0].case, places=[first[0].place]) if first else placed
    case = test.asserted.case if test.asserted else evidence.case
    yield Placed(of_faultless_test(test, list(survey.lossy_passes)), Standing.FAULTLESS, case, evidence.device)


def _of_hazard(hazard: Hazard, survey: Survey, evidence: Evidence) -> Placed:
    case = evidence.case
    part, (summary, sentences) = cut(case, hazard.first, hazard.last), described(hazard, case)
    launch = part.launch_steps.index(case.launch_steps[hazard.launch] - hazard.first)
    facts: tuple[Fact, ...] = tuple(map(Note, sentences))
    if hazard.is_hidden:
        facts += (HiddenByRecording(),)
    if isinstance(hazard.fault, UnwrittenUse):
        is_right = bool(evidence.as_recorded and evidence.as_recorded.passed)
        found = Conclusion("undefined-behaviour", summary, facts, launch, hazard.positions, latent=is_right)
        return Placed(found, _standing(found), part, evidence.device, places_in(part), hazard=hazard)
    # A wrong layout comes before the driver as the cause of a launch's wrong values.
    deviating = (each.place.launch for each in survey.flagged if isinstance(each, Deviating))
    is_latent = hazard.is_hidden or (hazard.kept_texels and max(deviating, default=-1) < case.number_of(hazard.launch))
    found = Conclusion("invalid-launch", summary, facts, launch, hazard.positions, latent=is_latent)
    standing = Standing.HIDDEN_HAZARD if is_latent else Standing.CAUSE
    return Placed(found, standing, part, evidence.device, places_in(part), hazard=hazard)
