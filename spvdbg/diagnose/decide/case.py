"""The conclusion on one examined case: a proven cause first, then the earliest launch, and `unknown` before a guess."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from spvdbg.case.names import kernel_name
from spvdbg.case.values import constant_types, defaulted_constants
from spvdbg.comparison.fix import Fix
from spvdbg.devices.quirks import QUIRKS
from spvdbg.diagnose.decide.conclusion import Conclusion, gaps, verdict_of
from spvdbg.diagnose.decide.differential import well_defined
from spvdbg.diagnose.decide.source import with_source
from spvdbg.diagnose.decide.suspect import details, headline
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import Defaults, Differential, Examination, Fixed, Note, Observed, Remedy, Result
from spvdbg.diagnose.examine.suspects import Suspect, interleave, upstream_suspects
from spvdbg.trace.witness import Witness

_UNFIXED = Note("spvdbg found no edit that fixes it, so there may be another cause too.")
_NO_STANDARD = Note(
    "No expected values were given. Those above are the reference executor's, which need not be the ones meant."
)
_GUESSED = Note(
    "The fix ends the fault, and changes the result. No expected values were given, so it may not be what was meant."
)
_OWED_TO_DEFAULTS = ("undefined-behaviour", "hang", "invalid-launch", "wrong-codegen")


def conclude(examined: Examination) -> Conclusion:
    found = next(filter(None, (rule(examined) for rule in _RULES)))
    named = {*found.cause.violations, *found.cause.findings} if found.cause else set()
    found = _about_defaults(found, examined)
    if examined.observed:
        found = _about_observed(found, examined.observed)
    result, inspection = examined.result, examined.inspection
    found = replace(
        found,
        facts=(*_with_result(found, examined), *filter(None, [examined.unsteady])),
        comparison=result.comparison,
        other_violations=tuple(each for each in inspection.violations if each not in named),
        other_findings=tuple(each for each in inspection.outcome.findings if each not in named),
    )
    if search := examined.stages:
        found = replace(with_source(found, search, len(examined.case.launches)), stages=search.states)
    return replace(found, launch=None) if examined.is_brief else found


def _with_result(found: Conclusion, examined: Examination) -> tuple[Fact, ...]:
    """The whole case's result follows the fault that explains it, and takes the place of one launch's."""
    result = examined.result
    is_said = bool(result.status in ("unsupported", "misfit") and found.cause and found.cause.violations)
    # Why the reference executor stops is the finding itself, or else the reason why the launch is unchecked.
    is_said |= examined.device.simulated and (
        result.status == "unsupported" or (result.status == "hang" and bool(found.cause))
    )
    if found.latent or is_said or (result.answer == "passes" and not found.cause):
        return found.facts
    facts = [each for each in found.facts if not isinstance(each, Result)]
    is_caught = any(isinstance(each, Witness) for each in facts[:1])
    at = len(details(found.cause)) if found.cause else int(is_caught)
    return *facts[:at], result, *facts[at:]


def _unjudged(examined: Examination) -> Conclusion | None:
    result, suspects = examined.result, examined.inspection.suspects
    if result.answer != "can't tell" or examined.proof:
        return None
    if result.by_command:
        return Conclusion("unknown", "The test command can't judge the shaders as they are, so no search can start.")
    refused = [each for each in suspects if each.launch == result.launch and each.violations]
    if first := next(iter(sorted(refused, key=lambda each: verdict_of(each) != "invalid-launch") or suspects), None):
        return _accuse(examined, first)
    return Conclusion("unknown", "The device can't run these shaders.", gaps(examined), result.launch)


def _right_result(examined: Examination) -> Conclusion | None:
    result, suspects = examined.result, examined.inspection.suspects
    if result.answer != "passes":
        return None
    if suspects:
        is_right = result.by_command or bool(result.comparison and result.comparison.passed)
        return _accuse(examined, suspects[0], examined.proof.fix if examined.proof else None, latent=is_right)
    if not examined.inspection.outcome.ok:
        said = "The result is right" if result.comparison or result.by_command else "There is no expected.npz"
        summary = f"{said} and the shaders are valid, but spvdbg can't check all that they do."
        return Conclusion("unknown", summary, gaps(examined))
    right = "the test command passes" if result.by_command else result.comparison or "there is nothing to compare"
    runs = f" in each of {result.runs} runs" if result.runs > 1 else ""
    found = "The checks find no fault" if examined.unmodelled else "The shaders are valid, nothing is undefined"
    notes = []
    if not examined.has_own_expectation:
        notes.append("No expected values were given, so the result was compared with the reference executor's.")
    if sizes := " or ".join(map(str, examined.failing_subgroup_sizes)):
        own = examined.device.subgroup_size
        assumed = f"It relies on the subgroup size, which is {own} here: with {sizes} (simulated) it is wrong."
        notes.append(f"{assumed} Have the pipeline require a size.")
    if any(each.kind == "robust-overrun" for each in examined.inspection.outcome.findings):
        notes.append("It goes past the end of a buffer. robustBufferAccess permits that, but leaves the value open.")
    return Conclusion("pass", f"{found}, and {right}{runs}.", (*map(Note, notes), *gaps(examined)))


def _proven_suspect(examined: Examination) -> Conclusion | None:
    return _accuse(examined, examined.proof.suspect, examined.proof.fix) if examined.proof else None


def _beside_suspects(examined: Examination) -> Conclusion | None:
    """No fix made it pass. The fault may be elsewhere, but only firm evidence puts it before a suspect."""
    suspects, result, differential = examined.inspection.suspects, examined.result, examined.differential
    if not suspects:
        return None
    upstream = upstream_suspects(examined.case, suspects, result.comparison, result.launch)
    if differential is None:  # the reference executor gives no result, perhaps for this very reason
        upstream = upstream or [each for each in suspects if result.status == "ok" or each.is_endless_loop]
    elif result.status != "ok" and differential.status == "ok":  # with the fixes, the device gets to the end
        upstream = upstream or list(suspects)
    other = well_defined(examined)
    if differential and differential.is_unmoved and other and other.verdict == "permitted-difference":
        if examined.has_own_expectation:
            return other
        latent = _accuse(examined, suspects[0], latent=True)
        beside = Note(f"The device differs a little from the reference executor, with or without it. {other.summary}")
        return replace(latent, facts=(*latent.facts, beside))
    if differential and other and other.verdict != "unknown" and other.launch is not None:
        tainting = _tainting(other, differential.unfixed)
        if not tainting and other.verdict == "driver-bug" and differential.fix and not differential.workarounds_alone:
            return _both(examined, other, (upstream or suspects)[0], differential)
        is_earlier = not upstream or other.launch < upstream[0].launch
        if not tainting and (is_earlier or (other.verdict == "driver-bug" and other.fix)):
            return other
        upstream = upstream or [each for each in suspects if each.key in {left.key for left in tainting}]
    if upstream:
        return _accuse(examined, upstream[0])
    summary = "The result is wrong, and none of the faults that were found can be the cause."
    return other or Conclusion("unknown", summary, gaps(examined), result.launch)


def _tainting(other: Conclusion, unfixed: Iterable[Suspect]) -> list[Suspect]:
    """A driver owes nothing to a launch that is still at fault, or to one that follows it."""
    excusable = other.verdict == "wrong-codegen"
    return [each for each in unfixed if each.launch <= (other.launch or 0) and not (excusable and each.keeps_meaning)]


def _both(examined: Examination, driver_bug: Conclusion, suspect: Suspect, differential: Differential) -> Conclusion:
    """It takes both the fixes and the workarounds."""
    assert differential.fix and driver_bug.launch is not None
    if driver_bug.launch < suspect.launch:
        return driver_bug
    accused, workarounds = _accuse(examined, suspect, differential.fix), len(differential.fix.edits)
    also = f"There is a driver bug too, which {workarounds - len(differential.start.edits)} of the edits work round."
    return replace(accused, facts=(*accused.facts, Note(f"{also} {driver_bug.summary}")))


def _accuse(examined: Examination, suspect: Suspect, fix: Fix | None = None, latent: bool = False) -> Conclusion:
    shader = examined.case.launches[suspect.launch].shader
    if fix and suspect.violations:  # only those breaches of the rule that had to be fixed
        used = {edit for _, edit in fix.edits}
        needed = tuple(each for each in suspect.violations if not used.isdisjoint(each.fix))
        suspect = replace(suspect, violations=needed or suspect.violations)
    ids, facts = suspect.ids(shader), list[Fact](details(suspect))
    if fix and latent:
        is_vouched_for = examined.has_own_expectation or examined.result.by_command
        result = "still right" if is_vouched_for else "the same"
        facts.append(Note(f"With the fix, the fault is gone and the result is {result}."))
    elif fix and examined.proof and examined.proof.is_guess:
        facts.append(_GUESSED)
    elif fix:
        facts.append(Fixed(fix, examined.result.by_command))
    else:
        if not latent and examined.result.answer != "can't tell":
            facts.append(_UNFIXED)
        is_open = not suspect.keeps_meaning and verdict_of(suspect) != "invalid-module"
        if is_open and not latent and _is_only_compared(examined):
            facts.append(_NO_STANDARD)
        facts += [Remedy(each.remedy) for each in suspect.violations[:1]]
    if not fix and not latent:  # nothing has singled it out from its neighbours
        beside = (each for each in examined.inspection.suspects if each.launch == suspect.launch)
        ids = interleave(ids, *(each.ids(shader) for each in beside if each.rank == suspect.rank))
    facts += map(Note, suspect.bound_twice(examined.case))
    verdict, positions = verdict_of(suspect), suspect.positions()
    summary = headline(suspect, shader)
    return Conclusion(verdict, summary, tuple(facts), suspect.launch, positions, ids, fix, suspect, latent)


def _is_only_compared(examined: Examination) -> bool:
    """With what the reference executor made of the same faulty shader."""
    return examined.result.comparison is not None and not examined.has_own_expectation


def _unexplained(examined: Examination) -> Conclusion:
    """A fix shows where the trouble is, but not whose fault it is: a changed rounding may be all that it did."""
    checked = ", and the reference executor finds nothing undefined" if examined.inspection.outcome.ok else ""
    facts = Note(f"The shaders are valid{checked}."), *gaps(examined)
    if (fix := examined.unexplained_fix) is None:
        return Conclusion("unknown", "The result is wrong, and spvdbg found no cause.", facts)
    launch = fix.edits[0][0]
    summary = f"Editing {examined.case.launches[launch].entry} fixes it, but the evidence doesn't say who is at fault."
    facts = *facts, Fixed(fix, examined.result.by_command)
    return Conclusion("unknown", summary, facts, launch, fix.positions(launch), fix=fix)


_RULES: tuple[Callable[[Examination], Conclusion | None], ...] = (
    _unjudged,
    _right_result,
    _proven_suspect,
    _beside_suspects,
    well_defined,
    _unexplained,
)


def _about_defaults(found: Conclusion, examined: Examination) -> Conclusion:
    """A default that no host uses can break a sound shader, so something has to vouch for the defaults."""
    case = examined.case
    launches = case.launches if found.launch is None else [case.launches[found.launch]]
    launch = next((each for each in launches if defaulted_constants(each)), None)
    if launch is None:
        return found
    note, kernel = Defaults(launch), kernel_name(launch)
    unmatched = [str(spec_id) for spec_id, _ in launch.specialization if spec_id not in constant_types(launch.shader)]
    stray = Note(f"The host gives SpecId {', '.join(unmatched)}, which the shader doesn't have." if unmatched else "")
    found = replace(found, facts=(*found.facts, note, stray))
    if unmatched and found.verdict == "wrong-codegen" and not found.fix:
        summary = f"{kernel} gives other values than expected, perhaps because the host mistook a SpecId."
        return replace(found, verdict="unknown", summary=summary, facts=(note, stray))
    is_confirmed = examined.has_own_expectation and (found.fix or found.latent)
    if launch.specialization or case.enabled or is_confirmed or found.verdict not in _OWED_TO_DEFAULTS:
        return found
    summary = f"{kernel} goes wrong with the defaults of its specialization constants, which its host may not use."
    seen = Note(found.summary), *(details(found.cause) if found.cause else ())
    return Conclusion("unknown", summary, (*seen, replace(note, may_be_cause=True)), found.launch)


def _about_observed(found: Conclusion, observed: Observed) -> Conclusion:
    if observed.quirks:
        said = f"Simulating {' and '.join(sorted(observed.quirks))} reproduces the observed result."
    elif observed.quirks is not None:
        said = "That needs no quirk of a driver: the reference executor gives the observed result."
    elif found.verdict == "pass":
        summary = "No quirk of a driver that spvdbg can simulate gives the observed result."
        advice = Note("Ask the reporter to run `spvdbg bisect` on their device.")
        return Conclusion("unknown", summary, (Note(found.summary), advice))
    else:
        said = "No quirk of a driver that spvdbg can simulate gives the observed result, so this may not be its cause."
    known = sorted(QUIRKS.keys() & (observed.quirks or ()))
    meanings = [Note(f"{name} imitates a driver on which {QUIRKS[name]}.") for name in known]
    latent = found.latent and observed.quirks is not None
    return replace(found, summary=f"{found.summary} {said}", facts=(*found.facts, *meanings), latent=latent)
