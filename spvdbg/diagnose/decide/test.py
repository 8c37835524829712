"""The conclusions that rest on the user's test: its assertion, and what it does when it is run again."""

import math
from dataclasses import replace

from spvdbg.diagnose.decide.case import conclude
from spvdbg.diagnose.decide.conclusion import Conclusion
from spvdbg.diagnose.diagnosis import Fact, Source
from spvdbg.diagnose.evidence import FailedElsewhere, HiddenFailure, Note, OfTest, Part, RerunSearch
from spvdbg.diagnose.examine.rounding import MARGIN
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.rules.lint import lint_module

_FAULTLESS = "Every function computes what it is defined to, and the device gets every launch right."
_WENT_AWAY = "The failure went away under recording"
_UNSEEN = Note("The launches could not be seen, so the test itself judged each edit, and no inputs were saved.")
_MOST_EDITS_SAID = 5
_SMALL_SHARE = 0.1


def of_faultless_test(test: OfTest, lossy_passes: list[str]) -> Conclusion:
    """For when no launch and no call is at fault. It stands only if all of them were checked."""
    facts: list[Fact] = [
        Note(f"{each} loses precision on purpose, so what it left was taken as the definition.")
        for each in lossy_passes
    ]
    if test.failure != "assertion":
        return Conclusion("pass", _FAULTLESS, tuple(facts))
    if rounding := test.rounding:
        off = f"{rounding.function} is up to {rounding.defined_error:.2g} off all the same"
        facts.append(Note(f"In full precision, on the reference executor, {off}."))
    if difference := test.difference:
        facts.append(Note(f"Taking the assertion's first argument for the result, {difference}."))
        facts += map(Note, symptoms(difference))
    if first := test.first_unlike_good:
        launch = f"launch {first.place.launch}, {first.launch.entry}"
        facts.append(Note(f"The first to differ from the good build is {launch}: look at its definition."))
    summary = "The test expects something that the model doesn't compute, or allows too little for rounding."
    facts.insert(0, Note(_FAULTLESS))
    return Conclusion("definition-mismatch", summary, tuple(facts), source=Source("definition", None, test.function))


def of_rounding(test: OfTest, lossy_passes: list[str]) -> Conclusion | None:
    """In full precision the test has to pass, or else ask for more than even that gives and be much nearer."""
    found = test.rounding
    if not (found and (found.definition_passes or found.defined_error < _SMALL_SHARE * found.error)):
        return None
    passes = " and ".join(lossy_passes)
    if not math.isfinite(found.error):
        summary = f"After {passes}, {found.function} gives a NaN or an infinity, which no tolerance covers."
        return Conclusion("unknown", summary, (Note("In full precision, on the reference executor, it gives none."),))
    outcome = "meets the test's tolerance" if found.definition_passes else "still misses the test's tolerance"
    facts = [
        Note(f"The result is up to {found.error:.2g} off, where a typical value is {found.typical:.2g}."),
        Note(
            f"In full precision, on the reference executor, {found.function} {outcome}: "
            f"it is at most {found.defined_error:.2g} off."
        ),
        Note(f"The tolerance below covers {MARGIN} times the error on these inputs." if found.tolerance else ""),
    ]
    if found.error > _SMALL_SHARE * found.typical:
        facts.append(Note("So large an error would hide real faults. Keep more precision where it grows most."))
    summary = f"The difference comes from the precision that is given up on purpose by {passes}."
    return Conclusion("permitted-difference", summary, tuple(facts), tolerance=found.tolerance)


def of_failed_test(found: Conclusion, has_launches: bool) -> Conclusion:
    """In place of `pass`, which a test that failed is never told."""
    why = found.summary if has_launches else "spvdbg saw it launch no Vulkan kernel."
    summary = "The test failed for a reason outside its shaders."
    return Conclusion("unknown", summary, (Note(why), *found.facts, FailedElsewhere()))


def of_asserted(part: Part) -> Conclusion | None:
    """That the values are not those expected accuses no kernel. Their definitions have been asked about that."""
    found = conclude(part.examination)
    return None if found.verdict in ("pass", "unknown", "wrong-codegen", "definition-mismatch") else found


def of_unlike_good(part: Part, test: OfTest) -> Conclusion:
    found = conclude(part.examination)
    if found.verdict != "wrong-codegen" or (test.proof and test.proof.is_proven):
        return found
    entry = part.case.launches[0].entry
    summary = f"{entry} gives other results than the good one, which may only be launched in another way."
    return replace(found, verdict="unknown", summary=summary)


def of_hidden_failure(hidden: HiddenFailure) -> Conclusion:
    if not hidden.comes_back:
        return Conclusion("unknown", f"{_WENT_AWAY}, and did not come back without it: the test fails only at times.")
    if hidden.overwritten is None:
        summary = f"{_WENT_AWAY}, which waits for each launch, and came back without it."
        return Conclusion("unknown", summary, (Note("Look for a missing wait between launches, or before a copy."),))
    earlier, later = hidden.overwritten[0].place.launch, hidden.overwritten[1].launch
    summary = f"TVM writes the scalars of launch {later} over those of launch {earlier}, which may not have run yet."
    facts = (
        Note("It has one uniform buffer for all the scalars that push constants can't hold."),
        Note("The test passes if only such launches are waited for. Without that, it fails again."),
        Note(f"{_WENT_AWAY}, so the saved copy of this launch is right by itself."),
        Note("To work round it, call device.sync() after each launch of over 16 scalars."),
    )
    return Conclusion("invalid-launch", summary, facts, 0)


def of_rerun_search(search: RerunSearch) -> Conclusion:
    """With no inputs for the reference executor, only a broken static rule can say whose fault it is."""
    if not search.is_repeatable:
        summary = "The test doesn't fail in the same way when it is run again, so it can't judge a search."
        return Conclusion("unknown", summary, (_UNSEEN,))
    if not (search.fix and search.proof):
        return Conclusion("unknown", "No equivalent rewrite of its shaders makes the test pass.", (_UNSEEN,))
    if search.proof.control != "fails":
        why = Note(
            "It may leave its output unwritten, with the last run's result in it. "
            "Give the test an output of zeros, or inputs without a fixed seed."
        )
        return Conclusion("unknown", "Once a rewritten shader had passed, the original passed too.", (why, _UNSEEN))
    fix, launches = search.fix, search.fix.original.launches
    edits = (Note(f"In {launches[at].entry}: {edit.description}.") for at, edit in fix.edits[:_MOST_EDITS_SAID])
    first, facts = launches[index := fix.edits[0][0]], (*edits, _UNSEEN)
    if broken := [each for each in lint_module(first.shader) if {each.position} == set(fix.positions(index))]:
        return Conclusion("invalid-module", f"{first.entry} breaks {broken[0].rule}: {broken[0].message}", facts)
    either = Note(
        "So the driver gets the shader wrong, or the shader relies on what Vulkan leaves open. "
        "A test with a local device can tell which."
    )
    summary = f"Rewriting {first.entry} without changing its meaning fixes the test."
    return Conclusion("unknown", summary, (*facts, either))
