"""The verdict on a case that is valid and defined, from how the device and the reference executor differ."""

from dataclasses import replace

from spvdbg.diagnose.decide.conclusion import CLEAN, MOST_GAPS, Conclusion, gaps
from spvdbg.diagnose.decide.launch import of_deviation, of_overflow
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import Differential, Examination, Fixed, Note
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.rewrite.edit import describe

_UNMOVED = Note("Fixing the faults that were found changes no bit of the device's result.")
_MOST_CANDIDATES_SAID = 8


def well_defined(examined: Examination) -> Conclusion | None:
    if (differential := examined.differential) is None:
        return None
    on_reference, deviations = differential.on_reference, differential.deviations
    facts = CLEAN, Note(f"On the reference, {on_reference}." if on_reference else ""), *gaps(examined)
    if not differential.is_measured:
        summary = "The result is not the expected one, and rounding is neither shown to explain that nor ruled out."
        return Conclusion("unknown", summary, facts)
    if differential.miscomputed and (overflow := differential.miscomputed.overflow):
        found = of_overflow(examined.case.launches[overflow.launch], overflow.step, overflow.dtype)
        moved = Note("On the reference executor, the wrong elements change once this kernel's overflows are clamped.")
        return replace(found, facts=(*found.facts, moved, CLEAN), launch=overflow.launch)
    if differential.miscomputed and all(each.workaround for each in deviations):
        return _wrong_codegen(examined, differential)
    if differential.miscomputed:
        return Conclusion("unknown", "The device, the reference executor and the expected values all disagree.", facts)
    if deviations:
        return _deviating(examined, differential)
    if differential.permitted:
        return _permitted(examined, differential)
    if on_reference is None:
        return None
    return Conclusion("unknown", "The case fails, but no one launch is wrong by more than Vulkan permits.", facts)


def _wrong_codegen(examined: Examination, differential: Differential) -> Conclusion:
    found, on_reference = differential.miscomputed, differential.on_reference
    assert found and on_reference
    facts: list[Fact] = [*map(Note, symptoms(on_reference)), CLEAN, *examined.unmodelled[:MOST_GAPS]]
    notes = [
        f"The driver also gets launch {each.launch} wrong, but fixing that is not enough."
        for each in differential.deviations[:1]
    ]
    if step := found.non_finite:
        made = describe(examined.case.launches[found.launch].shader, step.position)
        operands = f"of {' and '.join(step.operands.values())}, " if step.operands else ""
        notes.append(f"{made} first makes it: {operands}it gives {step.value}.")
    if found.subgroup_size:
        own = examined.device.subgroup_size
        notes.append(f"It is right with subgroups of {found.subgroup_size} (simulated), and this device's have {own}.")
    if not (examined.has_good_shader or found.non_finite):
        notes.append("Given a shader that is right, --good places the fault.")
    facts += [*map(Note, notes), *([Fixed(found.fix)] if found.fix else [])]
    summary = "computes something other than the expected values: the reference executor agrees with the device."
    if found.subgroup_size:
        summary = f"assumes subgroups of {found.subgroup_size}, and so {summary}"
    if found.feeding and not found.positions:
        candidates = (*found.feeding, found.launch)
        listed = ", ".join(map(str, candidates[-_MOST_CANDIDATES_SAID:]))
        listed = f"..., {listed}" if len(candidates) > _MOST_CANDIDATES_SAID else listed
        facts.append(Note("Expected values for the buffers between those launches would tell them apart."))
        return Conclusion("wrong-codegen", f"One of launches {listed} {summary}", tuple(facts), candidates=candidates)
    summary = f"Launch {found.launch} {summary}"
    return Conclusion("wrong-codegen", summary, tuple(facts), found.launch, found.positions, fix=found.fix)


def _permitted(examined: Examination, differential: Differential) -> Conclusion:
    found = differential.permitted
    assert found
    launch, shader = found.launch, examined.case.launches[found.launch].shader
    facts = [_UNMOVED if differential.is_unmoved else CLEAN]
    positions: tuple[int, ...] = () if found.position is None else (found.position,)
    facts += [Note(f"{describe(shader, each)} contributes most.") for each in positions]
    if found.flip:
        flipped, step = found.flip
        name = describe(examined.case.launches[flipped].shader, step.position)
        facts.append(Note(f"That flips {name} from {step.value} to {step.other}, in invocation {step.invocation}."))
        launch, positions = flipped, (step.position, *positions[: flipped == launch])
    if not found.tolerance:
        facts.append(Note("No sensible tolerance covers that, so the algorithm or the test has to change."))
    summary = f"The difference comes from {found.permission.value}."
    return Conclusion(
        "permitted-difference",
        summary,
        tuple(facts),
        launch,
        tuple(dict.fromkeys(positions)),
        fix=found.fix,
        tolerance=found.tolerance,
    )


def _deviating(examined: Examination, differential: Differential) -> Conclusion:
    """The conclusion on the first such launch by itself, in the whole case's terms."""
    first, *later = differential.deviations
    original, edited = examined.case.launches[first.launch].shader, first.flagged.launch.shader
    fix = differential.workarounds_alone or differential.fix
    found = of_deviation(first.flagged, first, fix)
    places = (edited.position_in(original, each) for each in found.positions)
    found = replace(found, launch=first.launch, positions=tuple(each for each in places if each is not None))
    also = [str(each.launch) for each in later if each.workaround or each.witness]
    if also and found.verdict == "driver-bug":
        note = Note(f"The driver also gets {'launches' if also[1:] else 'launch'} {', '.join(also)} wrong.")
        return replace(found, facts=(*found.facts, note))
    return found
