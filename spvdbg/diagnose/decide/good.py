"""The conclusions that a good run, a good shader or an optimiser's stages allow."""

from collections.abc import Sequence
from dataclasses import replace

from spvdbg.case.arrays import is_poison
from spvdbg.comparison.good.sides import BY_FILL, BY_HOST
from spvdbg.comparison.good.unlike import Stray, Unlike, Why
from spvdbg.comparison.run import Place
from spvdbg.diagnose.decide.conclusion import Conclusion, verdict_of
from spvdbg.diagnose.decide.suspect import details, headline
from spvdbg.diagnose.diagnosis import Fact, Source
from spvdbg.diagnose.evidence import Note
from spvdbg.diagnose.examine.optimiser import PassSearch
from spvdbg.diagnose.examine.unlike import Undoing
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.rewrite.fixes.launch import spelled
from spvdbg.spirv.instruction import Instruction

OWED_TO_A_PASS = ("wrong-codegen", "undefined-behaviour", "invalid-module", "hang", "overflow")
_MOST_SAID = 4


def of_unlike(flagged: Unlike, undoing: Undoing | None) -> Conclusion:
    """`undoing` is None if it has not been examined."""
    undoing = undoing or Undoing()
    if flagged.why in (Why.CHANGED, Why.LESS_PRECISE):
        found = _of_change(flagged, undoing)
    else:
        found = _of_replacement(flagged, undoing) if flagged.why is Why.REPLACED else _of_buffers(flagged)
    facts = _difference(flagged), *found.facts, _about_fix(flagged, undoing)
    return replace(found, facts=facts, fix=undoing.fix, comparison=flagged.comparison, unlike=flagged)


def _good(flagged: Unlike) -> str:
    return "the good run" if flagged.good_places else "the good shader"


def _of_change(flagged: Unlike, undoing: Undoing) -> Conclusion:
    changes, edits = flagged.changes, [edit for _, edit in undoing.fix.edits] if undoing.fix else []
    by_shader = any(each.changes_shader for each in edits) if edits else changes.shader
    by_host = any(each.changes_host for each in edits) if edits else changes.by_host
    if by_host and not by_shader:
        scalars = undoing.scalars if edits else changes.scalars
        said = [f"{each.name} is {each.shown(each.ours)} here and {each.shown(each.good)} there" for each in scalars]
        if changes.groups and (not edits or any(each.kind == "groups" for each in edits)):
            said.append("it has {} workgroups here and {} there".format(*map(spelled, changes.groups)))
        if changes.first_groups and (not edits or any(each.kind == "first-group" for each in edits)):
            said.append("its first workgroup is {} here and {} there".format(*changes.first_groups))
        if not edits or any(each.kind == "image-setting" for each in edits):
            said += map(str, changes.image_settings)
        summary = f"The host launches it differently from the good run: {'; '.join(said[:_MOST_SAID])}."
        return Conclusion("invalid-launch", summary, (Note("" if changes.shader else "The shader is the same."),), 0)
    if not by_shader and changes.subgroup_sizes:
        summary = "The shader relies on the subgroup size, which is {} here and {} in the good run."
        return Conclusion("wrong-codegen", summary.format(*changes.subgroup_sizes), launch=0)
    theirs = "the good run's" if flagged.good_places else "the good one"
    if suspect := undoing.suspect:
        own, gone = suspect.positions(), Note(f"That comes from how the shader differs from {theirs}.")
        is_race = any(each.kind == "race" for each in suspect.findings)  # What was taken out has no line.
        positions = (*own, *undoing.positions) if is_race else (*undoing.positions[:1], *own)
        summary, found = headline(suspect, flagged.launch.shader), (*details(suspect), gone)
        return Conclusion(verdict_of(suspect), summary, found, 0, tuple(dict.fromkeys(positions)))
    how = "with far less precision than" if flagged.why is Why.LESS_PRECISE else "something other than"
    facts = [Note(each) for each in symptoms(flagged.comparison)] if flagged.comparison else []
    if by_host:
        facts.append(Note("Its scalars or workgroups have changed with it, so the mistake may be in either."))
    return Conclusion("wrong-codegen", f"The shader computes {how} {theirs}.", tuple(facts), 0, undoing.positions)


def _of_replacement(flagged: Unlike, undoing: Undoing) -> Conclusion:
    theirs = f"the good run's {_launches(flagged.good_places)}"
    note = Note("No launch of the good run does the same job, and no one instruction was found to make the difference.")
    summary = f"It takes the place of {theirs}, and computes something else."
    if undoing.fix:
        return Conclusion("wrong-codegen", summary, (), undoing.fix.edits[0][0], undoing.positions)
    if len(flagged.candidates) == 1:
        return Conclusion("wrong-codegen", summary, (note,), flagged.candidates[0])
    ours = _launches([flagged.places[each] for each in flagged.candidates]).capitalize()
    summary = f"{ours} take the place of {theirs}, and compute something else."
    return Conclusion("wrong-codegen", summary, (note,), candidates=flagged.candidates)


def _of_buffers(flagged: Unlike) -> Conclusion:
    stray = flagged.stray
    if flagged.why is Why.ADDED:
        summary = "The good run doesn't make this launch, which overwrites values that a later one reads."
        return Conclusion("invalid-launch", summary, launch=0)
    if stray is None:
        return Conclusion("invalid-launch", "The host binds ranges of other sizes than in the good run.", launch=0)
    name = stray.port.name
    if flagged.reader:
        summary = f"The host binds {name} to other bytes than in the good run."
        missed = Note(f"In the good run, launch {flagged.reader.launch} reads this result. Here it reads older values.")
        return Conclusion("invalid-launch", summary, (missed,), 0)
    facts = _read(stray), Note("On the good run's buffers, it gives the good run's result.")
    if flagged.why is Why.DATA:
        summary = f"The host puts other data in {name} than in the good run."
        advice = Note("If the two runs had other inputs, record them again on the same. If not, look at that upload.")
        return Conclusion("unknown", summary, (facts[0], advice), 0)
    summary = {
        Why.UNIFORM: f"The host puts other values in the uniform buffer {name} than in the good run.",
        Why.DROPPED: f"The host leaves out the good run's launch {stray.good_writer}, whose result this one reads.",
        Why.INPUT: f"The host binds {name} to other bytes than in the good run.",
    }[flagged.why]
    if stray.good_writer == BY_FILL and stray.writer != BY_FILL:
        summary = f"The host doesn't fill {name} as it does in the good run."
    return Conclusion("invalid-launch", summary, facts, 0)


def _read(stray: Stray) -> Note:
    def source(writer: int) -> str:
        return {BY_HOST: "the host", BY_FILL: "a fill"}.get(writer, f"launch {writer}")

    ours, good = f"{stray.ours} from {source(stray.writer)}", f"{stray.good} from {source(stray.good_writer)}"
    return Note(f"Element {stray.element:,} of {stray.port.name} is {ours} here, and {good} there.")


def _launches(places: Sequence[Place]) -> str:
    *others, last = (str(each.launch) for each in places)
    return f"launches {', '.join(others)} and {last}" if others else f"launch {last}"


def _difference(flagged: Unlike) -> Note:
    if not (flagged.comparison and flagged.comparison.mismatches):
        return Note("")
    wrong = flagged.comparison.mismatches[0]
    at, share = wrong.first, f"{wrong.count:,} of {wrong.wrong.size:,} elements of {wrong.buffer} differ"
    is_left = is_poison(wrong.got)[at]
    lead = "So" if flagged.stray else "On the same inputs,"
    theirs = f"the good run's {_launches(flagged.good_places[-1:])}" if flagged.good_places else "the good shader"
    got = "is never written" if is_left else f"is {wrong.got[at]!s}"
    return Note(f"{lead} {share}: {wrong.buffer}{list(at)} {got}, where {theirs} leaves {wrong.expected[at]!s}.")


def _about_fix(flagged: Unlike, undoing: Undoing) -> Fact:
    if undoing.fix is None:
        return Note("")
    count = len(undoing.fix.edits)
    edits = "one difference" if count == 1 else f"{count} differences"
    where = "on this device" if undoing.is_confirmed else "on the reference executor"
    return Note(f"With the fix, which undoes just {edits}, it gives {_good(flagged)}'s result {where}.")


def of_shared_faults() -> Conclusion:
    summary = "No launch differs from the good run's, but both runs have faults, so neither can be passed."
    return Conclusion("unknown", summary)


def with_pass(found: Conclusion, search: PassSearch, entry: str) -> Conclusion:
    """`found` is the conclusion on the shader that the search was made for."""
    narrowed, stages = search.narrowed, search.stages
    found = replace(found, stages=search.states)
    if narrowed is None or narrowed.wrong > narrowed.right + 1:
        return replace(found, facts=(*found.facts, Note(_no_pass(search))))
    stage, earlier = stages[narrowed.wrong], stages[narrowed.right]
    changed = [stage.shader.instructions[each] for each in search.changed]
    source = Source("pass", stage.name, entry, index=narrowed.wrong, scripts=(earlier.listing, stage.listing))
    for first in changed[:1]:
        source = replace(source, statement=stage.line_of(first) or str(first), before=earlier.line_of(first))
    kept = [at for each in changed if (at := _in_launched_shader(each, search)) is not None]
    facts = [Note("On the same inputs, the shader is right before that pass and wrong after it.")]
    if not search.is_reproduced:
        facts.append(Note("This optimiser's final shader is not quite the one that was launched."))
    positions = tuple(dict.fromkeys([*kept, *found.positions]))
    if found.verdict != "wrong-codegen":
        facts.append(Note(f"After it: {found.summary}"))
    summary = f"The optimiser's pass {stage.name} breaks the shader."
    return replace(found, summary=summary, facts=(*facts, *found.facts), source=source, positions=positions, ids=())


def _in_launched_shader(instruction: Instruction, search: PassSearch) -> int | None:
    """Passes keep the ids of what they don't replace."""
    position = search.shader.positions.get(instruction.result or 0) if search.is_reproduced else None
    return position if position and search.shader.instructions[position].opcode == instruction.opcode else None


def _no_pass(search: PassSearch) -> str:
    if search.obstacle:
        return f"No pass is named, because the reference executor can't judge {search.obstacle.rstrip('.')}."
    if not search.are_right[0]:
        return "No pass is named, because the unoptimised shader is itself invalid or undefined on these inputs."
    if search.is_reproduced:
        return "No pass is at fault: on these inputs, the optimised shader gives what the unoptimised one does."
    return "No pass is named: this optimiser makes another shader than the one launched, and that is right."
