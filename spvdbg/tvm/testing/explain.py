"""From a run of a test to a diagnosis."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from spvdbg.case.compare import compare
from spvdbg.diagnose.decide.source import unaccused
from spvdbg.diagnose.diagnosis import Diagnosis, Place, Source
from spvdbg.diagnose.evidence import Note
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.tvm.ir.history import script_of
from spvdbg.tvm.ir.repro import reproducer
from spvdbg.tvm.testing.assertions import DeviceAssertions
from spvdbg.tvm.testing.coverage import coverage, uncopied
from spvdbg.tvm.testing.examiner import FROM_THE_GOOD, FROM_THE_TEST, Examined, Examiner
from spvdbg.tvm.testing.expectation import failed_assertion
from spvdbg.tvm.testing.faulty import faulty_kernels
from spvdbg.tvm.testing.hazard import hidden_by_recording
from spvdbg.tvm.testing.proof import Proof, prove
from spvdbg.tvm.testing.repeatable import Attempt, RepeatableTest, shared_reference
from spvdbg.tvm.testing.rerun_search import launches_went_unseen, search_by_rerunning
from spvdbg.tvm.testing.results import OUTSIDE, Explanation, bare_diagnosis

_FAULTLESS = "Every launch is valid and defined, and gives what the reference executor gives."
_DEFINED = "Every function computes what it is defined to."


def explain(test: RepeatableTest, run: Attempt, assertions: DeviceAssertions | None) -> Explanation:
    """A run that has passed is checked all the same."""
    started = time.monotonic()
    if launches_went_unseen(run):
        explanation = search_by_rerunning(test, run)
    elif not run.recording.launches:
        summary = f"{OUTSIDE if run.error else 'Nothing was checked'}: spvdbg saw it launch no Vulkan kernel."
        explanation = Explanation(bare_diagnosis("unknown", summary), run.recording)
    else:
        shared_reference(), test.device_of(run.recording.launches[-1])  # Both workers start while the test runs again.
        explanation = _from_launches(test, run, assertions)
    return replace(explanation, diagnosis=replace(explanation.diagnosis, seconds=time.monotonic() - started))


def _from_launches(test: RepeatableTest, first: Attempt, assertions: DeviceAssertions | None) -> Explanation:
    run, notes = first, assertions.lines if assertions else []
    was_surveyed_too_soon = first.intermediates and first.survey and first.survey.firsts
    if (first.cut_short or was_surveyed_too_soon) and not test.is_late():
        run, note = _with_all_contents(test, first)
        notes.append(note)
    if not (run.recording.waiting or (run.survey and run.survey.firsts)):
        diagnosis = bare_diagnosis("unknown", f"None of the {run.recording.launch_count:,} launches was checked.")
        return Explanation(replace(diagnosis, facts=tuple(map(Note, [*notes, *uncopied(test, run)]))), run.recording)
    examiner, examined = Examiner(test, run), None
    if assertions and assertions.failures and (flagged := assertions.failures[0][0]).buffers is not None:
        examined = examiner.examine_one(flagged)
    if examined is None or examined.diagnosis.verdict == "pass":  # A kernel may store a NaN on purpose.
        examined = examiner.examine()
    proof, repro = Proof(), None
    if first.error and not run.error and not (examined and examined.is_cause):
        diagnosis = hidden_by_recording(test, run)
    elif examined is None or not _is_the_answer(examined, run, examiner):
        diagnosis = _nothing_found(test, run, examiner, examined)
    else:
        proof = prove(test, examined, examiner) if first.error else proof
        diagnosis = _described(test, examined, proof, has_failed=first.error is not None)
        if examined.call and diagnosis.source:
            with suppress(Exception):  # TVM can't print or rewrite every function.
                repro = reproducer(examined.call, diagnosis.source, diagnosis.case)
    survey, faulty = examiner.survey, faulty_kernels(test, examiner, examined, proof)
    diagnosis = replace(
        diagnosis,
        facts=(*diagnosis.facts, *map(Note, [*notes, *coverage(test, run, examiner)])),
        context={**diagnosis.context, **dict(_non_finite(diagnosis, examiner))},
        faulty=tuple(faulty),
        timeline=tuple(survey.timeline),
        magnitudes=tuple(survey.magnitudes.values()),
        intermediates=tuple(survey.matching.intermediates),
    )
    program = test.replays.chained(run.recording.with_contents)[0] if test.whole else None
    return Explanation(diagnosis, run.recording, proof.mended if proof.passed else (), repro, program)


def _with_all_contents(test: RepeatableTest, first: Attempt) -> tuple[Attempt, str]:
    again = test.control()
    if test.answer(again) == "can't tell":
        return first, f"The test could not be run again to record all its buffers: {again.complaint}"
    if again.error:
        return again, "The buffers were recorded in a second run of the test, which failed in the same way."
    return again, "The test passed when it was run again to record its buffers." * bool(first.error)


def _is_the_answer(examined: Examined, run: Attempt, examiner: Examiner) -> bool:
    """What changed no result gives way to a definition that the test's assertion contradicts."""
    if examined.diagnosis.verdict == "pass":
        return False
    if run.error is None:
        return examined.diagnosis.verdict != "permitted-difference"
    is_side_issue = not examined.is_cause and examined.expected_from != FROM_THE_TEST
    return not (is_side_issue and isinstance(run.error, AssertionError) and _is_as_defined(run, examiner))


def _is_as_defined(run: Attempt, examiner: Examiner) -> bool:
    return _all_were_run(run, examiner) and examiner.definitions.vouches_for(examiner.survey.callers)


def _all_were_run(run: Attempt, examiner: Examiner) -> bool:
    judgements = examiner.survey.judgements
    return judgements.total() == run.recording.launch_count and not judgements["unsupported"]


def _described(test: RepeatableTest, examined: Examined, proof: Proof, has_failed: bool) -> Diagnosis:
    diagnosis = examined.diagnosis
    if examined.expected_from == FROM_THE_GOOD and diagnosis.verdict == "wrong-codegen" and not proof.passed:
        summary = f"{diagnosis.entry} gives other results than the good one, which may only be launched in another way."
        return unaccused(diagnosis, summary, Note(proof.sentence))
    context = dict(diagnosis.context)
    if launch := examined.culprit:
        context["Kernel"] = f"{launch.kernel.name}, launch {launch.generation} of the test"
        if launch.generation != diagnosis.launch:
            context["Kernel"] += f" and {diagnosis.launch} of the saved case"
        if launch.site:
            context["Launched by"] = f"{launch.site}: {launch.site.code}"
        tir = launch.kernel.prim_func and script_of(launch.kernel.prim_func)
        diagnosis = replace(diagnosis, tir=tir, place=launch.place or Place(launch.generation))
    context["Expected values"] = f"from {examined.expected_from}"
    if test.good_device and diagnosis.case.expected:
        case, outcome = diagnosis.case, test.good_device.run(diagnosis.case, checks=False)
        result = compare(outcome.buffers, case.expected, case.rtol, case.atol) if outcome.ok else outcome.message
        context["On the good device"] = f"{test.good_device.info}: {result}"
    if not has_failed:
        context["Not yet a failure"] = "Nothing raised an error, on this device and these inputs."
    elif diagnosis.latent and not proof.passed:
        context["Not the cause"] = (
            "This fault changed no result that spvdbg saw.\nThe test may fail for another reason."
        )
    if proof.sentence:
        context["Proof"] = proof.sentence
    if proof.workaround:
        context["Workaround"] = proof.workaround
    if proof.others:
        others = (each for each in proof.others if each.entry != diagnosis.entry)
        context["Also wrong"] = "; ".join(f"launch {e.place.launch}, {e.entry} ({e.verdict})" for e in others)
    return replace(diagnosis, context={heading: text for heading, text in context.items() if text})


def _non_finite(diagnosis: Diagnosis, examiner: Examiner) -> Iterator[tuple[str, str]]:
    trail = examiner.survey.trail
    way, place = trail.to_output, diagnosis.place
    if way and place and diagnosis.verdict == "overflow" and way.origin.generation == place.launch:
        skipped = [f"({way.length - len(way.stops):,} more launches)"] * (way.length > len(way.stops))
        yield "The infinity's way to the output", "\n".join([*way.stops[:-1], *skipped, way.stops[-1]])
    if trail.first:
        yield "First NaN or inf", trail.first


def _nothing_found(test: RepeatableTest, run: Attempt, examiner: Examiner, examined: Examined | None) -> Diagnosis:
    recording, is_as_defined = run.recording, _is_as_defined(run, examiner)
    faultless = _FAULTLESS * (not examiner.survey.screening.flaws)
    is_contradicted = not (examined and examined.expected_from == FROM_THE_TEST)
    if not _all_were_run(run, examiner) or test.is_late():
        checked = examiner.survey.judgements.total() - examiner.survey.judgements["unsupported"]
        summary = f"No fault was found in the launches that were checked: {checked:,} of {recording.launch_count:,}."
        diagnosis = bare_diagnosis("unknown", summary)
    elif run.error is None:
        diagnosis = bare_diagnosis("pass", f"{faultless} {_DEFINED * is_as_defined}".strip())
    elif is_as_defined and is_contradicted and isinstance(run.error, AssertionError):
        diagnosis = _definition_mismatch(run, examiner, faultless)
    elif is_as_defined:
        diagnosis = bare_diagnosis("pass", f"{OUTSIDE}. {_DEFINED} {faultless} Look at the host code and the test.")
    elif is_contradicted and failed_assertion(run.error):
        diagnosis = bare_diagnosis(
            "unknown",
            f"{OUTSIDE}, unless TVM generated the wrong computation. {faultless} The values that the test compared "
            "are no launch's output: compare a buffer itself to have the computation checked.",
        )
    else:
        advice = "Look at the host code, the test, and what TVM was asked to compute."
        diagnosis = bare_diagnosis("pass", f"{OUTSIDE}. {faultless} {advice}")
    case = examined.diagnosis.case if examined else test.replays.chained(recording.with_contents[-1:])[0]
    return replace(diagnosis, case=case, device=examiner.device.info)


def _definition_mismatch(run: Attempt, examiner: Examiner, faultless: str) -> Diagnosis:
    summary = f"{_DEFINED} {faultless} What the test asserts is something else, or allows too little for rounding."
    calls, notes = [*examiner.definitions.functions, *examiner.definitions.graphs], list[str]()
    if run.error and (assertion := failed_assertion(run.error)):
        first, second = ({"result": each.astype(float)} for each in assertion.sides)
        difference = compare(first, second, assertion.rtol, assertion.atol)
        notes += [f"Taking the assertion's first argument for the result, {difference}.", *symptoms(difference)]
    if not run.intermediates and len(examiner.survey.firsts) > 1:
        notes.append("Give spvdbg.expect the reference's intermediate results, to learn the first that departs.")
    diagnosis = bare_diagnosis("definition-mismatch", " ".join(summary.split()))
    return replace(diagnosis, source=Source("definition", None, calls[-1].function), facts=tuple(map(Note, notes)))
