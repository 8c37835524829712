"""From what the stages show to who in the compiler is at fault, with nothing run."""

from dataclasses import replace

from spvdbg.comparison.marks import Departing
from spvdbg.diagnose.decide.conclusion import Conclusion
from spvdbg.diagnose.diagnosis import Fact, Source, Verdict
from spvdbg.diagnose.evidence import CompileError, Fixed, Note, Result
from spvdbg.diagnose.examine.stages.search import StageSearch
from spvdbg.diagnose.examine.suspects import as_sentence
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.stages.names import SCHEDULE

_LEGALISED = Note("What an operator means is taken from LegalizeOps, so a bug in that pass would look the same.")


def of_departure(flagged: Departing) -> Conclusion:
    """From its values alone. A function's last kernel stands for it, and none for a graph."""
    stages = flagged.call.stages
    launch = None if stages.is_graph else len(flagged.case.launches) - 1
    return Conclusion("wrong-codegen", f"{stages.entry} does not compute what it is defined to.", launch=launch)


def of_compile_error(error: CompileError) -> Conclusion:
    who = error.pass_name or ("The SPIR-V generator" if error.is_in_generator else "TVM")
    does = "crashes" if error.is_crash else "stops"
    facts = [Note(error.message), Note(error.advice)]
    if not error.function:
        facts.append(Note("No function was found that does the same by itself, with TVM's defaults."))
        return Conclusion("compile-error", f"{who} {does} while compiling.", tuple(facts))
    if error.statement_count == 1:
        facts.append(Note("It does the same when that statement is all that is left of the function."))
    elif error.statement_count:
        facts.append(Note(f"It does the same on {error.statement_count} statements, of which that is the last."))
    else:
        facts.append(Note("It does the same on that function alone, in which no statement could be singled out."))
    source = Source("codegen" if error.is_in_generator else "pass", error.pass_name, error.function, error.statement)
    return Conclusion("compile-error", f"{who} {does} on {error.function}.", tuple(facts), source=source)


def with_source(found: Conclusion, search: StageSearch, launches: int) -> Conclusion:
    """`found` is the conclusion on the SPIR-V alone. The stages have nothing to add about a driver or a rule."""
    is_wrong = search.result in ("found", "range")
    is_by_a_pass = bool(search.source and search.source.stage == "pass")  # It may have written the host's code.
    if found.verdict == "invalid-launch" and is_by_a_pass:
        return _accusation(found, search, launches)
    if is_wrong and found.verdict in ("pass", "unknown", "permitted-difference", "overflow"):
        # The definition gives something else, whatever the case expects.
        found = Conclusion(
            "wrong-codegen", "", _results(found), comparison=found.comparison, other_findings=found.other_findings
        )
    if found.verdict not in ("wrong-codegen", "undefined-behaviour"):
        return found
    if search.result == "agrees":
        return _definition_mismatch(found, search) if found.verdict == "wrong-codegen" else found
    if search.result == "found":
        return _accusation(found, search, launches)
    gap = Note(f"TVM's passes could not be searched further, because spvdbg can't run {search.obstacle}.")
    if search.result == "unchecked" and found.verdict == "wrong-codegen":
        summary = f"{search.stages.entry} does not give the expected values, and TVM's passes could not be checked."
        return replace(_unplaced(found), verdict="unknown", summary=summary, facts=(*_results(found), gap))
    if search.result == "unchecked":
        return replace(found, facts=(*found.facts, gap))
    right, wrong = _after(search, search.last_right), _after(search, search.first_wrong)
    span = f"right {right}, and wrong {'after a later run of that pass' if wrong == right else wrong}"
    placed = _placed(found, search, launches)
    return replace(placed, summary=f"{search.stages.entry} is {span}.", facts=(*_results(found), gap))


def _results(found: Conclusion) -> tuple[Fact, ...]:
    return tuple(each for each in found.facts if isinstance(each, Result) and each.answer == "fails")


def _unplaced(found: Conclusion) -> Conclusion:
    return replace(found, launch=None, ids=(), positions=(), fix=None, candidates=())


def _placed(found: Conclusion, search: StageSearch, launches: int) -> Conclusion:
    """Where nothing else singles a kernel out, a function's last stands for it."""
    if search.stages.is_graph and not search.fault:
        return _unplaced(found)
    return found if found.launch is not None else replace(found, launch=launches - 1, candidates=())


def _after(search: StageSearch, index: int | None) -> str:
    if not index:
        return "as it is defined"
    stages = search.stages.stages
    return "in SPIR-V" if index == len(stages) else f"after {stages[index].name or 'the code between two passes'}"


def _definition_mismatch(found: Conclusion, search: StageSearch) -> Conclusion:
    summary = f"{search.stages.entry} computes what it is defined to, and the expected values are something else."
    facts = [*_results(found), *map(Note, symptoms(found.comparison) if found.comparison else ())]
    facts.append(Note("Run as it is written, with none of TVM's passes, it gives what the device gives."))
    if search.stages.is_graph:
        facts.append(_LEGALISED)
    found = replace(_unplaced(found), source=search.source)
    return replace(found, verdict="definition-mismatch", summary=summary, facts=tuple(facts))


def _accusation(found: Conclusion, search: StageSearch, launches: int) -> Conclusion:
    source, entry = search.source, search.stages.entry
    assert source and search.first_wrong is not None
    verdict: Verdict = "undefined-behaviour" if search.fault else "wrong-codegen"
    culprit = "TVM's SPIR-V generator" if source.stage == "codegen" else "Code outside the passes"
    if source.pass_name:
        culprit = "The schedule" if source.pass_name == SCHEDULE else f"The pass {source.pass_name}"
    if source.stage == "definition":
        summary = f"{entry} has undefined behaviour as it is defined."
    elif source.stage == "pass" and search.stages.stages[search.first_wrong].was_skipped:
        summary = f"{culprit} did not run, which leaves {entry} without the barriers that it needs."
    else:
        summary = f"{culprit} {'brings undefined behaviour into' if search.fault else 'miscompiles'} {entry}."
    facts: list[Fact] = [Note(str(search.clobber or "")), _difference(search)]
    if source.primitive:
        facts.append(Note(f"When its schedule is replayed, the function is right until {source.primitive}"))
    if source.record:
        facts.append(Note(f"The schedule is {source.record}."))
    if not source.is_located:
        facts.append(Note("No one statement could be singled out, so the function's last is shown."))
    if search.last_right is not None:
        facts.append(Note("Up to that point of the compilation, it is right on the same inputs."))
    if found.verdict != "wrong-codegen":
        facts += [Note(found.summary), *found.facts]
    else:
        facts.append(Note(as_sentence(search.fault.message) if search.fault else ""))
        facts += [] if search.difference else _results(found)
        facts += [each for each in found.facts if isinstance(each, Fixed)]
    placed = replace(_placed(found, search, launches), latent=found.latent and not search.difference)
    return replace(placed, verdict=verdict, summary=summary, facts=tuple(facts), source=source)


def _difference(search: StageSearch) -> Note:
    difference, after = search.difference, _after(search, search.first_wrong)
    if difference and difference.types:
        return Note(f"The result is {difference.types[0]} as defined, and {difference.types[1]} {after}.")
    if not (difference and difference.comparison and difference.comparison.mismatches):
        return Note("")
    wrong = difference.comparison.mismatches[0]
    at, share = wrong.first, f"{wrong.count:,} of {wrong.wrong.size:,} elements differ"
    values = f"{wrong.buffer}{list(at)} is {wrong.expected[at]!s} as defined, and {wrong.got[at]!s} {after}"
    how = "With every float in a wider type, " if difference.is_in_wider_types else ""
    return Note(f"{how}{values}. {share}.")
