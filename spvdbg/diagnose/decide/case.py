"""From evidence to a verdict, with nothing run. docs/verdicts.md has the same rules in words.

A proven cause comes first, then the earliest launch, and `unknown` before a guess.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from spvdbg.case.values import constant_types, defaulted_constants
from spvdbg.comparison.fix import Fix, ids_at
from spvdbg.diagnose.decide.conclusion import Conclusion, gaps
from spvdbg.diagnose.decide.differential import well_defined
from spvdbg.diagnose.diagnosis import Diagnosis, Fact
from spvdbg.diagnose.evidence import Differential, Evidence, Fixed, Note, Observed, SpecialValues
from spvdbg.diagnose.examine.suspects import Suspect, bearing_suspects, interleave

_UNFIXED = Note("No edit was found that fixes it, so other causes are not ruled out.")
_NO_STANDARD = Note("The expected values are only one of its possible results. The device's may be those meant.")
_OWED_TO_DEFAULTS = ("undefined-behaviour", "hang", "invalid-launch", "wrong-codegen")


def decide(evidence: Evidence) -> Diagnosis:
    found = next(filter(None, (rule(evidence) for rule in _RULES)))
    found = _about_defaults(found, evidence)
    if evidence.observed:
        found = _about_observed(found, evidence.observed)
    cause, fix, examination = found.cause, found.fix, evidence.examination
    ids = found.ids or (
        () if found.launch is None else ids_at(evidence.case.launches[found.launch].shader, found.positions)
    )
    failure = () if evidence.result.answer == "passes" and (found.latent or not cause) else (evidence.result,)
    named = {*cause.violations, *cause.findings} if cause else set()
    return Diagnosis(
        found.verdict,
        found.summary,
        evidence.device,
        evidence.case,
        found.launch,
        ids,
        found.positions,
        found.latent,
        facts=(*failure, *_special_values(evidence), *found.facts, *filter(None, [evidence.unsteady])),
        edits=fix.edits if fix else (),
        mended=fix.fixed if fix else None,
        comparison=evidence.result.comparison,
        violations=tuple(each for each in examination.violations if each not in named),
        findings=tuple(each for each in examination.outcome.findings if each not in named),
        probing=evidence.probing,
        tries=evidence.tries,
        safe_tolerance=found.tolerance,
    )


def _special_values(evidence: Evidence) -> tuple[Fact, ...]:
    if evidence.probing and any(each.result == "wrong" for each in evidence.probing.probes[1:]):
        return SpecialValues(evidence.probing), *map(Note, evidence.probing.conclusions)
    return ()


def _unjudged(evidence: Evidence) -> Conclusion | None:
    result, suspects = evidence.result, evidence.examination.suspects
    if result.answer != "can't tell" or evidence.proof:
        return None
    if result.by_command:
        return Conclusion("unknown", "The test command can't judge the case as it is, so no search can start from it.")
    refused = [each for each in suspects if each.launch == result.launch and each.violations]
    if first := next(iter(sorted(refused, key=lambda each: each.verdict != "invalid-launch") or suspects), None):
        return _accuse(evidence, first)
    return Conclusion("unknown", "The device can't run the case.", gaps(evidence), result.launch)


def _right_result(evidence: Evidence) -> Conclusion | None:
    result, suspects = evidence.result, evidence.examination.suspects
    if result.answer != "passes":
        return None
    if suspects:
        is_right = result.by_command or bool(result.comparison and result.comparison.passed)
        return _accuse(evidence, suspects[0], evidence.proof.fix if evidence.proof else None, latent=is_right)
    if evidence.unchecked:
        said = "The result is right" if result.comparison or result.by_command else "The case has no expected.npz"
        summary = f"{said}, and no static rule is broken, but the reference executor can't check all of it."
        return Conclusion("unknown", summary, gaps(evidence))
    right = "the test command passes" if result.by_command else result.comparison or "there is nothing to compare"
    runs = f" in each of {result.runs} runs" if result.runs > 1 else ""
    source = Note("" if evidence.has_own_expectation else "The expected values are the reference executor's.")
    found = "No rule is broken, nothing is undefined" if not evidence.unmodelled else "The checks find no fault"
    sizes, own = " or ".join(map(str, evidence.failing_subgroup_sizes)), evidence.device.subgroup_size
    assumed = f"It relies on the subgroup size, which is {own} here: with {sizes} (simulated) it is wrong."
    overruns = any(each.kind == "robust-overrun" for each in evidence.examination.outcome.findings)
    robust = Note(
        "It leaves a buffer. Under robustBufferAccess, another driver may give any of its values there." * overruns
    )
    facts = source, Note(f"{assumed} Have the pipeline require a size." if sizes else ""), robust, *gaps(evidence)
    return Conclusion("pass", f"{found}, and {right}{runs}.", facts)


def _proven_suspect(evidence: Evidence) -> Conclusion | None:
    return _accuse(evidence, evidence.proof.suspect, evidence.proof.fix) if evidence.proof else None


def _beside_suspects(evidence: Evidence) -> Conclusion | None:
    """No fix made it pass. The fault may be elsewhere, but only firm evidence puts it before a suspect."""
    suspects, result, differential = evidence.examination.suspects, evidence.result, evidence.differential
    if not suspects:
        return None
    bearing = bearing_suspects(evidence.case, suspects, result.comparison, result.launch)
    if differential is None:  # the reference executor gives no result, perhaps for this very reason
        bearing = bearing or [each for each in suspects if result.status == "ok" or each.verdict == "hang"]
    elif result.status != "ok" and differential.status == "ok":  # with the fixes, the device gets to the end
        bearing = bearing or list(suspects)
    other = well_defined(evidence)
    if differential and differential.is_unmoved and other and other.verdict == "permitted-difference":
        if evidence.has_own_expectation:
            return other
        latent = _accuse(evidence, suspects[0], latent=True)
        return replace(latent, facts=(Note(other.summary), *other.facts[:1], *latent.facts))
    if differential and other and other.verdict != "unknown" and other.launch is not None:
        tainting = _tainting(other, differential.unfixed)
        if not tainting and other.verdict == "driver-bug" and differential.fix and not differential.workarounds_alone:
            return _both(evidence, other, (bearing or suspects)[0], differential)
        is_earlier = not bearing or other.launch < bearing[0].launch
        if not tainting and (is_earlier or (other.verdict == "driver-bug" and other.fix)):
            return other
        bearing = bearing or [each for each in suspects if each.key in {left.key for left in tainting}]
    if bearing:
        return _accuse(evidence, bearing[0])
    summary = "The case fails, and none of the faults that were found can be the cause."
    return other or Conclusion("unknown", summary, gaps(evidence), result.launch)


def _tainting(other: Conclusion, unfixed: Iterable[Suspect]) -> list[Suspect]:
    """A driver owes nothing to a launch that is still at fault, or to one that follows it."""
    excusable = other.verdict == "wrong-codegen"
    return [each for each in unfixed if each.launch <= (other.launch or 0) and not (excusable and each.keeps_meaning)]


def _both(evidence: Evidence, driver_bug: Conclusion, suspect: Suspect, differential: Differential) -> Conclusion:
    """It takes both the fixes and the workarounds."""
    assert differential.fix and driver_bug.launch is not None
    if driver_bug.launch < suspect.launch:
        return driver_bug
    accused, workarounds = _accuse(evidence, suspect, differential.fix), len(differential.fix.edits)
    also = f"There is a driver bug too, which {workarounds - len(differential.start.edits)} of the edits work round."
    return replace(accused, facts=(*accused.facts, Note(f"{also} {driver_bug.summary}")))


def _accuse(evidence: Evidence, suspect: Suspect, fix: Fix | None = None, latent: bool = False) -> Conclusion:
    shader = evidence.case.launches[suspect.launch].shader
    if fix and suspect.violations:  # only those breaches of the rule that had to be fixed
        used = {edit for _, edit in fix.edits}
        needed = tuple(each for each in suspect.violations if not used.isdisjoint(each.fix))
        suspect = replace(suspect, violations=needed or suspect.violations)
    ids, facts = suspect.ids(shader), list[Fact]()
    if fix:
        facts += [Fixed(fix, evidence.result.by_command), Note("The fault is gone too." * latent)]
    else:
        facts += [_UNFIXED] * (not latent and evidence.result.answer != "can't tell")
        facts += [_NO_STANDARD] * bool(suspect.findings and not latent and _is_only_compared(evidence))
        facts += [Note(each.remedy) for each in suspect.violations[:1]]
    if not fix and not latent:  # nothing has singled it out from its neighbours
        beside = (each for each in evidence.examination.suspects if each.launch == suspect.launch)
        ids = interleave(ids, *(each.ids(shader) for each in beside if each.verdict == suspect.verdict))
    facts += map(Note, suspect.bound_twice(evidence.case))
    return Conclusion(
        suspect.verdict, suspect.summary, tuple(facts), suspect.launch, suspect.positions(), ids, fix, suspect, latent
    )


def _is_only_compared(evidence: Evidence) -> bool:
    """With what the reference executor made of the same faulty shader."""
    return evidence.result.comparison is not None and not evidence.has_own_expectation


def _unexplained(evidence: Evidence) -> Conclusion:
    """A fix shows where the trouble is, but not whose fault it is: a changed rounding may be all that it did."""
    checked = "" if evidence.unchecked else ", and the reference executor finds nothing undefined"
    facts = Note(f"No static rule is broken{checked}."), *gaps(evidence)
    if (fix := evidence.unexplained_fix) is None:
        return Conclusion("unknown", "The case fails, and no cause was found.", facts)
    launch = fix.edits[0][0]
    summary = f"Editing {evidence.case.launches[launch].entry} fixes it, but the evidence doesn't say who is at fault."
    facts = *facts, Fixed(fix, evidence.result.by_command)
    return Conclusion("unknown", summary, facts, launch, fix.positions(launch), fix=fix)


_RULES: tuple[Callable[[Evidence], Conclusion | None], ...] = (
    _unjudged,
    _right_result,
    _proven_suspect,
    _beside_suspects,
    well_defined,
    _unexplained,
)


def _about_defaults(found: Conclusion, evidence: Evidence) -> Conclusion:
    """A default that no host uses can break a sound shader, so something has to vouch for the defaults."""
    case = evidence.case
    launches = case.launches if found.launch is None else [case.launches[found.launch]]
    launch = next((each for each in launches if defaulted_constants(each)), None)
    if launch is None:
        return found
    listed = ", ".join(f"{spec_id} = {value}" for spec_id, value in defaulted_constants(launch).items())
    note = Note(f"Specialization constants of {launch.entry} were left at their defaults: {listed}.")
    unmatched = [str(spec_id) for spec_id, _ in launch.specialization if spec_id not in constant_types(launch.shader)]
    stray = Note(f"The host gives SpecId {', '.join(unmatched)}, which the shader doesn't have." * bool(unmatched))
    found = replace(found, facts=(*found.facts, note, stray))
    if unmatched and found.verdict == "wrong-codegen" and not found.fix:
        summary = f"{launch.entry} gives other values than expected, perhaps because the host mistook a SpecId."
        return replace(found, verdict="unknown", summary=summary, facts=(note, stray))
    is_confirmed = evidence.has_own_expectation and (found.fix or found.latent)
    if launch.specialization or case.enabled or is_confirmed or found.verdict not in _OWED_TO_DEFAULTS:
        return found
    summary = (
        f"{launch.entry} goes wrong with the defaults of its specialization constants, which its host may not use."
    )
    advice = Note('Give the host\'s values as "specialization" in case.json, even where they are the defaults.')
    return Conclusion("unknown", summary, (Note(found.summary), note, advice), found.launch)


def _about_observed(found: Conclusion, observed: Observed) -> Conclusion:
    if observed.quirks:
        said = f"Simulating {' and '.join(sorted(observed.quirks))} reproduces the observed result."
    elif observed.quirks is not None:
        said = "The reference executor reproduces the observed result with no quirk."
    elif found.verdict == "pass":
        summary = "No quirk reproduces the observed result, and on the reference executor the case passes."
        advice = Note("Ask the reporter to run `spvdbg bisect` on their device.")
        return Conclusion("unknown", summary, (Note(found.summary), advice))
    else:
        said = "No quirk reproduces the observed result, so this fault is not shown to be its cause."
    return replace(found, summary=f"{found.summary} {said}", latent=found.latent and observed.quirks is not None)
