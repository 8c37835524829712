"""The one place where a Diagnosis is made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.comparison.fix import ids_at
from spvdbg.comparison.good.by_run import GoodRun
from spvdbg.comparison.marks import Coverage, Deviating, Flawed, Mark, MarkedLaunch
from spvdbg.comparison.recorded.unwritten_texels import fresh_images
from spvdbg.comparison.run import Place
from spvdbg.comparison.survey import Survey
from spvdbg.diagnose.accepted import Acceptance
from spvdbg.diagnose.decide.conclusion import MOST_GAPS, Conclusion
from spvdbg.diagnose.decide.program import Placed, Standing, conclusions
from spvdbg.diagnose.decide.test import of_failed_test
from spvdbg.diagnose.diagnosis import AlsoSeen, Diagnosis, Fact, FaultyKernel, Grounds, Location, Overview, Repair
from spvdbg.diagnose.evidence import Evidence, Fixed, Note, Result, SpecialValues, Stopped, Unchecked
from spvdbg.diagnose.examine.short_launch import TOO_FEW_WORKGROUPS
from spvdbg.diagnose.examine.suspects import as_sentence
from spvdbg.rules.launch import recorded_violations
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.spirv.module import Module
from spvdbg.trace.witness import Witness

_MOST_OVERFLOWS_NAMED = 8
_HOW_TO_JUDGE = Note("Give --good a recording or a shader that is right, or put expected.npz in this recording.")


def decide(survey: Survey, evidence: Evidence) -> Diagnosis:
    """It runs nothing, and can be asked at any point: what has not been examined yet goes by its values."""
    everything = conclusions(survey, evidence)
    marks = survey.marks(_settled(everything))
    best = next((each for each in everything if each.standing < Standing.FAULTLESS), None)
    best = best or next((each for each in everything if each.standing is Standing.FAULTLESS and not each.places), None)
    best = best or Placed(_faultless(survey, evidence), Standing.FAULTLESS, evidence.case, evidence.device)
    found, test = _within_coverage(best.conclusion, marks, survey, evidence), evidence.test
    is_accepted = best.acceptance is not None and _all_judged(marks) and not (survey.is_cut_short or evidence.stopped)
    if best.acceptance and not is_accepted:
        found = Conclusion("unknown", "Only accepted findings were seen, but not every launch could be checked.")
    has_no_launch = not (marks or survey.is_cut_short or evidence.stopped or (test and test.search))
    if test and test.failure and not test.compile_error and (found.verdict == "pass" or has_no_launch):
        found = of_failed_test(best.conclusion if marks else Conclusion("pass", ""), bool(marks))
    later = test.proof.others if test and test.proof else ()
    facts = *_with_special_values(found.facts, evidence), *_limits(best, marks, survey, evidence)
    facts += tuple(_accepted(everything))
    if found.verdict == "overflow" and found.launch is not None:
        facts += tuple(_further_overflows(survey, best.number(found.launch)))
    return Diagnosis(
        found.verdict,
        found.summary,
        best.device,
        best.case,
        Coverage.of(marks.values()),
        found.latent,
        _location(found, best),
        tuple(map(best.number, found.candidates)),
        found.source,
        _grounds(found, facts, best, evidence),
        Repair(found.fix.edits, found.fix.fixed, found.tolerance) if found.fix else Repair((), None, found.tolerance),
        AlsoSeen(_faulty_kernels([best, *everything], later), found.other_violations, found.other_findings),
        Overview(_timeline(survey, marks)),
        is_accepted=is_accepted,
        numbers=tuple(each.launch for each in best.places or ()),
    )


def _grounds(found: Conclusion, facts: tuple[Fact, ...], about: Placed, evidence: Evidence) -> Grounds:
    rules = {each.rule for each in found.cause.violations} if found.cause else set()
    rules -= {TOO_FEW_WORKGROUPS, *(each.rule for each in recorded_violations(about.case))}
    whole = evidence.whole
    has_own_expectation = bool(whole and (whole.has_own_expectation or whole.result.by_command))
    if about.device.simulated:
        facts = tuple(replace(each, is_simulated=True) if isinstance(each, Fixed) else each for each in facts)
    return Grounds(
        facts,
        found.comparison,
        evidence.probing,
        tuple(evidence.tries),
        found.stages,
        found.unlike,
        is_seen_by_lint=bool(rules),
        is_seen_by_checks=bool(found.cause and found.cause.findings),
        has_more_like_it=bool(found.cause and len(found.cause.violations or found.cause.findings) > 1),
        has_own_expectation=has_own_expectation or bool(evidence.as_recorded and evidence.as_recorded.passed),
    )


def _settled(everything: Sequence[Placed]) -> dict[int, Mark]:
    """Where more than its values is known of a launch."""
    settled: dict[int, Mark] = {}
    for each in everything:
        if isinstance(each.flagged, Deviating):
            is_excused = each.conclusion.verdict == "pass"
            settled[each.flagged.place.launch] = "permitted" if is_excused else "unexplained"
    for each in everything:
        if each.conclusion.is_fault and each.conclusion.launch is not None:
            settled[each.number(each.conclusion.launch)] = "faulty"
    return settled


def _timeline(survey: Survey, marks: Mapping[int, Mark]) -> list[MarkedLaunch]:
    """With the marks that the coverage counts."""
    pairs = ((each, marks[each.place.launch]) for each in survey.launches)
    return [each if each.mark == mark else replace(each, mark=mark) for each, mark in pairs]


def _further_overflows(survey: Survey, cause: int) -> Iterator[Note]:
    """Only the first that matters is proven. With that one in place, the others may change nothing."""
    launches = survey.launches
    blamed = {each.kernel for each in launches if each.place.launch == cause}
    first: dict[str, int] = {}
    for each in launches:
        if each.overflows and each.kernel not in blamed:
            first.setdefault(each.kernel, each.place.launch)
    named = [f"{kernel} (launch {number})" for kernel, number in first.items()]
    if named[_MOST_OVERFLOWS_NAMED:]:
        named[_MOST_OVERFLOWS_NAMED:] = [f"and {len(named) - _MOST_OVERFLOWS_NAMED:,} more kernels"]
    if named:
        yield Note(f"Values also overflow in {', '.join(named)}. That is not shown to change the program's result.")


def _faultless(survey: Survey, evidence: Evidence) -> Conclusion:
    summary = "No launch that was checked breaks a rule, does something undefined, lacks a barrier or is miscompiled."
    if not evidence.case.recording:
        return Conclusion("pass", summary)
    facts = [Note(summary), Note(f"As recorded, {evidence.as_recorded}." if evidence.as_recorded else "")]
    if isinstance(survey.good, GoodRun):
        summary = "On the same inputs, each launch gives what the good run gives."
    elif survey.good:
        summary = "The good shader gives what the recorded one does. No other shader's logic was judged."
    elif evidence.as_recorded:
        summary = "The recording has the expected values."
    else:
        summary = "The device does what the shaders say. Their logic was not judged: that takes --good."
        facts.append(_HOW_TO_JUDGE)
    return Conclusion("pass", summary, (*facts, _about_unwritten_reads(evidence.case)))


def _about_unwritten_reads(case: Case) -> Note:
    followed, images = len(fresh_images(case).keys() & case.images), len(case.images)
    if not followed:
        return Note("Reads of memory that nothing wrote are not looked for.")
    which = "images" if followed == images else f"{followed:,} of the {images:,} images"
    return Note(f"Reads of memory that nothing wrote are looked for in {which}, and not in buffers.")


def _all_judged(marks: Mapping[int, Mark]) -> bool:
    return {"unchecked", "unexplained"}.isdisjoint(marks.values())


def _within_coverage(found: Conclusion, marks: Mapping[int, Mark], survey: Survey, evidence: Evidence) -> Conclusion:
    """To pass a program, or to blame its test, every launch has to be right or permitted."""
    is_whole = set(marks.values()) <= {"right", "permitted"} and not (survey.is_cut_short or evidence.stopped)
    is_whole &= evidence.as_recorded is None or evidence.as_recorded.passed
    is_harmless = found.verdict == "permitted-difference" and _all_judged(marks)
    if found.is_fault or found.verdict == "unknown" or (is_whole and marks) or is_harmless:
        return found
    summary = "No fault was found, but not every launch could be checked."
    says_all_is_well = evidence.test and found.launch is None
    so_far = Note("" if says_all_is_well else f"As far as it went: {found.summary}")
    return Conclusion("unknown", summary, (so_far, *found.facts), comparison=found.comparison, stages=found.stages)


def _with_special_values(facts: tuple[Fact, ...], evidence: Evidence) -> tuple[Fact, ...]:
    """They follow the failure itself. Once an instruction is caught in the act, they have nothing to add."""
    probing = None if any(isinstance(each, Witness) for each in facts) else evidence.probing
    if not (probing and any(each.result == "wrong" for each in probing.probes[1:])):
        return facts
    at = next((at + 1 for at, each in enumerate(facts) if isinstance(each, Result)), 0)
    return *facts[:at], SpecialValues(probing), *map(Note, probing.conclusions), *facts[at:]


def _limits(best: Placed, marks: Mapping[int, Mark], survey: Survey, evidence: Evidence) -> Iterator[Fact]:
    """What the answer leaves out."""
    if evidence.whole is None:
        for place, note in list(survey.notes.values())[:MOST_GAPS]:
            yield Note(f"Harmless, in launch {place.launch}: {as_sentence(note.message)}")
    unchecked = {why: [each for each in all if marks[each] == "unchecked"] for why, all in survey.unchecked().items()}
    yield from [Unchecked(numbers, why) for why, numbers in unchecked.items() if numbers][:MOST_GAPS]
    if evidence.whole and survey.good and best.standing is Standing.FAULTLESS:
        yield Note(f"It gives what the good {'case' if isinstance(survey.good, GoodRun) else 'shader'} gives.")
    if evidence.as_recorded and not evidence.as_recorded.passed and not evidence.replayed:
        yield Note(f"As recorded, {evidence.as_recorded}.")
    yield from evidence.remarks
    if evidence.test:
        yield from evidence.test.remarks
    if evidence.stopped:
        yield Stopped(evidence.stopped)
    if recording := evidence.case.recording:
        if best.device.simulated:
            yield Note(f"It was recorded on {evidence.device.name}, and is judged by its recorded values alone.")
        yield from map(Note, recording.remarks)


def _accepted(everything: Sequence[Placed]) -> Iterator[Note]:
    first: dict[tuple[str, Acceptance], int] = {}
    for each in everything:
        if each.acceptance and (index := each.conclusion.launch) is not None:
            first.setdefault((kernel_name(each.case.launches[index]), each.acceptance), each.number(index))
    for (kernel, acceptance), number in first.items():
        yield Note(f"Accepted: {acceptance.kind} in {kernel}, from launch {number}. {as_sentence(acceptance.reason)}")


def _location(found: Conclusion, about: Placed) -> Location | None:
    if found.launch is None:
        return None
    ids = found.ids or ids_at(about.case.launches[found.launch].shader, found.positions)
    return Location(found.launch, about.places[found.launch] if about.places else None, ids, found.positions)


def _may_be_given_garbage(later: Placed, cause: Placed) -> bool:
    """The root of a negative number is no fault of a kernel whose inputs an earlier launch has spoilt."""
    flagged = later.flagged
    if not (isinstance(flagged, Flawed) and cause.standing <= Standing.CAUSE and cause.order[1] < later.order[1]):
        return False
    return not flagged.violations and all(each.kind == "undefined-result" for each in flagged.findings)


def _faulty_kernels(everything: Sequence[Placed], later: Sequence[FaultyKernel]) -> tuple[FaultyKernel, ...]:
    """`later` were found in other runs of the program."""
    first: dict[Module, FaultyKernel] = {}
    for each in everything:
        found = each.conclusion
        is_repeated = each.flagged and each.standing is Standing.ALSO_SEEN
        is_consequence = _may_be_given_garbage(each, everything[0])
        if found.is_fault and found.launch is not None and not (is_repeated or is_consequence):
            launch = each.case.launches[found.launch]
            place = each.places[found.launch] if each.places else Place(found.launch)
            lines = lines_of(launch.shader).of(found.positions)
            is_accepted = each.acceptance is not None
            kernel = FaultyKernel(launch.entry, place, found.verdict, found.summary, found.latent, lines, is_accepted)
            first.setdefault(launch.shader, kernel)
    known = {each.entry for each in first.values()}
    others = {each.entry: each for each in reversed(later) if each.entry not in known}
    return tuple(sorted([*first.values(), *others.values()], key=lambda each: each.place.launch))
