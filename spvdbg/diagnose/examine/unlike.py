"""Finds the fewest of the differences from a good launch that must be undone to get its result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.fix import Fix, find_fixes, just
from spvdbg.comparison.good.changes import Changes, Scalar
from spvdbg.comparison.good.contrast import Executed
from spvdbg.comparison.good.judge import GoodJudge
from spvdbg.comparison.good.unlike import Unlike, Why
from spvdbg.comparison.good_shader import under_entry
from spvdbg.comparison.judge import DeviceJudge, Try
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.examine.suspects import Suspect, suspects_in
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.fixes.launch import (
    count_groups_from,
    launch_groups,
    pack_push_constants,
    set_image_setting,
    set_push_constant,
    set_specialization,
)
from spvdbg.rewrite.from_diff import KIND, edits_from_diff
from spvdbg.rewrite.slips import slips_undone
from spvdbg.rewrite.workarounds.catalogue import Finder
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.trace.against_good import first_mismatch

_MOST_TRIED_ALONE, _MOST_SLIPS = 12, 48
_MOST_UNTRACED = 3  # positions. Among more, a trace picks the one that matters


@dataclass(frozen=True, eq=False)
class Undoing:
    fix: Fix | None = None
    """With it, the launch gives the good result on the reference executor."""
    is_confirmed: bool = False
    """And on the device."""
    positions: tuple[int, ...] = ()
    scalars: tuple[Scalar, ...] = ()
    """Those that the fix changes."""
    suspect: Suspect | None = None
    """Something undefined that the launch does, and no longer does with the fix."""


def undo(flagged: Unlike, device: Device | None, reference: Reference, deadline: Deadline, tries: list[Try]) -> Undoing:
    if flagged.why not in (Why.CHANGED, Why.LESS_PRECISE, Why.REPLACED) or not flagged.good:
        return Undoing()
    case, changes = flagged.case, flagged.changes
    judge = GoodJudge(case, flagged.good, flagged.outputs, reference)
    judge.tries, judge.deadline, judge.numbers = tries, deadline, [each.launch for each in flagged.places]
    if flagged.why is Why.REPLACED:
        fix = _slip_undone(judge, flagged.candidates, flagged.good.case) if judge.first() == "fails" else None
        return _confirmed(Undoing(fix, positions=fix.positions(fix.edits[0][0]) if fix else ()), device, reference)
    if flagged.partner is None:
        return Undoing()
    partner = replace(flagged.partner, shader=under_entry(flagged.partner.shader, flagged.launch.entry))
    by_scalar = {_scalar_edit(each): each for each in changes.scalars}
    proposals = _proposals(flagged.launch, partner, changes, by_scalar)
    fix = _fewest(judge, proposals) if judge.first() == "fails" else None
    positions = _positions(case, fix, partner, reference) if changes.shader else ()
    if fix is None:
        return Undoing(positions=positions)
    scalars = tuple(by_scalar[edit] for _, edit in fix.edits if edit in by_scalar)
    found = Undoing(fix, positions=positions, scalars=scalars, suspect=_ended_by(fix, reference))
    return _confirmed(found, device, reference)


def _confirmed(found: Undoing, device: Device | None, reference: Reference) -> Undoing:
    if found.fix is None:
        return found
    fixed = _with_tolerance(found.fix.fixed, reference)
    is_confirmed = device is not None and DeviceJudge(fixed, device).once(fixed) == "passes"
    return replace(found, fix=replace(found.fix, fixed=fixed), is_confirmed=is_confirmed)


def _slip_undone(judge: GoodJudge, candidates: Sequence[int], good: Case) -> Fix | None:
    for index in candidates:
        slips = slips_undone(judge.case.launches[index].shader, good.first_launches)[:_MOST_SLIPS]
        finders: dict[str, Finder] = {each.description + str(each.positions): partial(just, [each]) for each in slips}
        if fix := next(find_fixes(judge, [index], finders), None):
            return fix
    return None


def _fewest(judge: GoodJudge, proposals: Iterable[list[Edit]]) -> Fix | None:
    def first_of(lists: Iterable[list[Edit]]) -> Fix | None:
        finders: dict[str, Finder] = {f"{KIND} {at}": partial(just, edits) for at, edits in enumerate(lists)}
        return next(find_fixes(judge, [0], finders, host_changes=True), None)

    fix = first_of(proposals)
    if fix is None or not 2 < len(fix.edits) <= _MOST_TRIED_ALONE:
        return fix
    # The parts of a harmless change can only be left out together, so leaving out one at a time keeps them all.
    return first_of([edit] for _, edit in fix.edits) or fix


def _proposals(launch: Launch, partner: Launch, changes: Changes, scalars: dict[Edit, Scalar]) -> Iterator[list[Edit]]:
    """The host's changes, the shader's, and then both."""
    others = [launch_groups(partner.groups)] if changes.groups else []
    others += [count_groups_from(partner.first_group)] if changes.first_groups else []
    others += [set_image_setting(each.name, each.place, each.good) for each in changes.image_settings]
    of_shader = _shader_edits(launch, partner) if changes.shader else []
    yield [*scalars, *others]
    yield of_shader
    if of_shader and launch.push_constants != partner.push_constants:  # The two blocks may be laid out otherwise.
        of_host = [pack_push_constants([(0, partner.push_constants)])]
        yield [*of_shader, *others, *of_host, *(edit for edit, each in scalars.items() if each.offset is None)]
    elif of_shader and changes.by_host:
        yield [*of_shader, *others, *scalars]


def _scalar_edit(scalar: Scalar) -> Edit:
    description = f"give {scalar.name} as {scalar.shown(scalar.good)}" if scalar.good else f"leave {scalar.name} out"
    if scalar.offset is not None:
        return set_push_constant(description, scalar.offset, scalar.good)
    return set_specialization(description, scalar.spec_id or 0, scalar.good)


def _shader_edits(launch: Launch, partner: Launch) -> list[Edit]:
    """Bindings that the host has renumbered along with the shader stay as they are."""
    edits, instructions = edits_from_diff(launch.shader, partner.shader), launch.shader.instructions

    def renumbers(edit: Edit) -> bool:
        return any({"Binding", "DescriptorSet"} & set(instructions[each].operands) for each in edit.positions)

    return edits if set(partner.views) <= set(launch.views) else [each for each in edits if not renumbers(each)]


def _positions(case: Case, fix: Fix | None, partner: Launch, reference: Reference) -> tuple[int, ...]:
    """What the author changed, and of that, first the instruction whose value is the first to differ."""
    shader = case.launches[0].shader
    edited = [each for each in fix.positions(0) if each not in shader.non_semantic] if fix else []
    if fix and (not edited or (len(edited) <= _MOST_UNTRACED and len(lines_of(shader).of(edited)) <= 1)):
        return tuple(sorted(edited, key=lambda each: each < shader.body_start))
    traced = first_mismatch(case, 0, fix.fixed.launches[0].shader if fix else partner.shader, reference)
    first = [each for each in traced if each in edited or not fix]
    return tuple(dict.fromkeys([*first, *sorted(edited, key=lambda each: each < shader.body_start)]))


def _with_tolerance(case: Case, reference: Reference) -> Case:
    permitted = Executed(case, reference).permitted
    expected = {name: each for name, each in case.expected.items() if name in permitted.exact}
    rtol, atol = permitted.safe_tolerance(expected, permitted.exact) or (case.rtol, case.atol)
    return replace(case, rtol=rtol, atol=atol)


def _ended_by(fix: Fix, reference: Reference) -> Suspect | None:
    kept = fix.original.launches[0].writes
    if fix.fixed.launches[0].shader == fix.original.launches[0].shader:
        return None
    if not (faults := reference.run(fix.original, kept=kept).faults):
        return None
    left = {each.kind for each in reference.run(fix.fixed, kept=kept).faults}
    ended = [each for each in faults if each.kind not in left and each.kind != "never-written"]
    return next(iter(suspects_in(fix.original, (), ended)), None)
