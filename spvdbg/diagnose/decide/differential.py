"""The verdict on a case that is valid and defined, from how the device and the reference executor differ."""

from dataclasses import replace

from spvdbg.diagnose.decide.conclusion import CLEAN, Conclusion, gaps
from spvdbg.diagnose.decide.launch import of_deviation, of_overflow
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import BeyondTolerance, Differential, Examination, Fixed, Note
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.rewrite.edit import describe

_UNMOVED = Note("Fixing the faults that were found changes no bit of the device's result.")
_NOT_THE_DRIVER = Note("It is not the driver: the shader is valid, and is wrong on the reference executor too.")


def well_defined(examined: Examination) -> Conclusion | None:
    if (differential := examined.differential) is None:
        return None
    on_reference, deviations = differential.on_reference, differential.deviations
    facts = CLEAN, Note(f"On the reference executor, {on_reference}." if on_reference else ""), *gaps(examined)
    if not differential.is_measured:
        summary = "The result is not the expected one. Rounding may explain that, but it is not shown to."
        return Conclusion("unknown", summary, facts)
    if differential.miscomputed and (overflow := differential.miscomputed.overflow):
        found = of_overflow(examined.case.launches[overflow.launch], overflow.step, overflow.dtype)
        moved = Note("It matters: with its infinities clamped, on the reference executor, the wrong elements change.")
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
    return Conclusion("unknown", "The result is wrong, but no one launch is off by more than Vulkan permits.", facts)


def _wrong_codegen(examined: Examination, differential: Differential) -> Conclusion:
    found, on_reference = differential.miscomputed, differential.on_reference
    assert found and on_reference
    facts: list[Fact] = [*map(Note, symptoms(on_reference))]
    notes = [
        f"The driver also gets launch {examined.number_of(each.launch)} wrong, but fixing that is not enough."
        for each in differential.deviations[:1]
    ]
    if step := found.non_finite:
        made = describe(examined.case.launches[found.launch].shader, step.position)
        operands = f", from {' and '.join(step.operands.values())}" if step.operands else ""
        notes.append(f"The {step.value} is first made by {made}{operands}.")
    if found.subgroup_size:
        own = examined.device.subgroup_size
        notes.append(f"It is right with subgroups of {found.subgroup_size} (simulated), and this device's have {own}.")
    innocence = CLEAN if examined.device.simulated else _NOT_THE_DRIVER
    facts += [*map(Note, notes), innocence, *gaps(examined), *([Fixed(found.fix)] if found.fix else [])]
    is_one_of_several = found.feeding and not found.positions
    shader = "A shader" if is_one_of_several else "The shader"
    summary = f"{shader} computes something other than the expected values."
    if found.subgroup_size:
        summary = f"{shader} assumes subgroups of {found.subgroup_size} invocations, and is wrong with other sizes."
    if is_one_of_several:
        candidates = (*found.feeding, found.launch)
        facts.append(Note("Expected values for the buffers between those launches would tell them apart."))
        return Conclusion("wrong-codegen", summary, tuple(facts), candidates=candidates)
    return Conclusion("wrong-codegen", summary, tuple(facts), found.launch, found.positions, fix=found.fix)


def _permitted(examined: Examination, differential: Differential) -> Conclusion:
    found = differential.permitted
    assert found
    launch, shader = found.launch, examined.case.launches[found.launch].shader
    facts: list[Fact] = [_UNMOVED if differential.is_unmoved else CLEAN]
    positions: tuple[int, ...] = () if found.position is None else (found.position,)
    if not (found.flip and (found.flip[0], found.flip[1].position) == (launch, found.position)):
        facts += [Note(f"{describe(shader, each)} adds most to the difference.") for each in positions]
    if found.flip:
        flipped, step = found.flip
        name = describe(examined.case.launches[flipped].shader, step.position)
        given = f"In invocation {step.invocation}, {name} gives {step.value} on the reference executor"
        facts.append(Note(f"{given}, and a driver may give {step.other} there."))
        launch, positions = flipped, (step.position, *positions[: flipped == launch])
    if not found.tolerance:
        facts.append(BeyondTolerance(found.permission))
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
    first = differential.deviations[0]
    original, edited = examined.case.launches[first.launch].shader, first.flagged.launch.shader
    fix = differential.workarounds_alone or differential.fix
    found = of_deviation(first.flagged, first, fix)
    places = (edited.position_in(original, each) for each in found.positions)
    return replace(found, launch=first.launch, positions=tuple(each for each in places if each is not None))
