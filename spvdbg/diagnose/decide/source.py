"""From what the stages show to who in the compiler is at fault, with nothing run."""

from dataclasses import replace

from spvdbg.diagnose.decide.conclusion import Conclusion
from spvdbg.diagnose.diagnosis import Fact, Verdict
from spvdbg.diagnose.evidence import Fixed, Note, Result
from spvdbg.diagnose.ladder import Climb
from spvdbg.diagnose.symptoms import symptoms


def with_source(found: Conclusion, climb: Climb) -> Conclusion:
    """`found` is the conclusion on the SPIR-V alone. The stages have nothing to add about a driver or a rule."""
    if found.verdict == "invalid-launch" and climb.source and climb.source.stage == "pass":  # it wrote the host's code
        return _accusation(found, climb)
    if found.verdict == "overflow" and climb.result == "found":  # The definition has no such values.
        return _accusation(replace(found, verdict="wrong-codegen", ids=(), positions=()), climb)
    if found.verdict not in ("wrong-codegen", "undefined-behaviour"):
        return found
    if climb.result == "agrees":
        return _definition_mismatch(found, climb) if found.verdict == "wrong-codegen" else found
    if climb.result == "found":
        return _accusation(found, climb)
    gap = Note(f"The stages say no more, because the oracle can't run {climb.obstacle}.")
    if climb.result == "unchecked" and found.verdict == "wrong-codegen":
        summary = f"{climb.stages.entry} does not give the expected values, and its stages could not be checked."
        return unaccused(found, summary, gap)
    if climb.result == "unchecked":
        return replace(found, facts=(*found.facts, gap))
    span = f"right {_after(climb, climb.last_right)}, and wrong {_after(climb, climb.first_wrong)}"
    placed = _unplaced(found) if climb.stages.is_graph else found
    return replace(placed, summary=f"{climb.stages.entry} is {span}.", facts=(*_results(found), gap))


def unaccused(found: Conclusion, summary: str, note: Note) -> Conclusion:
    return replace(_unplaced(found), verdict="unknown", summary=summary, facts=(*_results(found), note))


def _results(found: Conclusion) -> tuple[Fact, ...]:
    return tuple(each for each in found.facts if isinstance(each, Result))


def _unplaced(found: Conclusion) -> Conclusion:
    return replace(found, launch=None, ids=(), positions=(), fix=None, candidates=())


def _after(climb: Climb, index: int | None) -> str:
    if not index:
        return "as it is defined"
    stages = climb.stages.stages
    return "in SPIR-V" if index == len(stages) else f"after {stages[index].name or 'the code between two passes'}"


def _definition_mismatch(found: Conclusion, climb: Climb) -> Conclusion:
    summary = f"{climb.stages.entry} computes what it is defined to, and the expected values are something else."
    agreed = Note("Its definition, run through none of TVM's passes, gives what the SPIR-V and the device give.")
    legalised = Note(
        "Operators are defined by LegalizeOps, so a wrong rule there looks the same." * climb.stages.is_graph
    )
    facts = *_results(found), *map(Note, symptoms(found.comparison) if found.comparison else ()), agreed, legalised
    return replace(_unplaced(found), verdict="definition-mismatch", summary=summary, facts=facts, source=climb.source)


def _accusation(found: Conclusion, climb: Climb) -> Conclusion:
    source, entry = climb.source, climb.stages.entry
    assert source and climb.first_wrong is not None
    verdict: Verdict = "undefined-behaviour" if climb.fault else "wrong-codegen"
    culprit = source.pass_name or ("The SPIR-V generator" if source.stage == "codegen" else "Code outside the passes")
    if source.stage == "definition":
        summary = f"{entry} has undefined behaviour as it is defined."
    elif source.stage == "pass" and climb.stages.stages[climb.first_wrong].was_skipped:
        summary = f"{culprit} did not run, which leaves {entry} without the barriers that it needs."
    else:
        summary = f"{culprit} {'brings undefined behaviour into' if climb.fault else 'miscompiles'} {entry}."
    facts: list[Fact] = [*map(Note, climb.notes)]
    if climb.difference and climb.difference.mismatches:
        wrong, at = climb.difference.mismatches[0], climb.difference.mismatches[0].first
        element = f"{wrong.buffer}{list(at)} is {wrong.expected[at]!s} as defined, and {wrong.got[at]!s}"
        share = f"{wrong.count:,} of {wrong.wrong.size:,} elements differ"
        facts.append(Note(f"{element} {_after(climb, climb.first_wrong)}. {share}."))
    if not source.is_located:
        facts.append(Note("No one statement could be singled out, so the function's last is shown."))
    if climb.last_right is not None:
        facts.append(Note("On the same inputs, the stage before is right."))
    if found.verdict != "wrong-codegen":
        facts += [Note(f"As it is launched: {found.summary}"), *found.facts]
    else:
        facts += [*_results(found), *(each for each in found.facts if isinstance(each, Fixed))]
    placed = _unplaced(found) if climb.stages.is_graph and not climb.fault else found
    if placed.candidates:  # The function is at fault, and its last kernel stands for it.
        placed = replace(placed, launch=placed.candidates[-1], candidates=())
    return replace(placed, verdict=verdict, summary=summary, facts=tuple(facts), source=source)
