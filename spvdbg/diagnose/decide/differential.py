"""The verdict on a case that is valid and defined, from how the device and the reference executor differ."""

from collections.abc import Callable

from spvdbg.case.arrays import largest_of, numpy_dtype
from spvdbg.diagnose.decide.conclusion import MOST_GAPS, Conclusion, gaps
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import Deviation, Differential, Evidence, Fixed, Note, Unmodelled
from spvdbg.diagnose.symptoms import symptoms
from spvdbg.rewrite.edit import describe
from spvdbg.trace.overflow import Overflow

_CLEAN = Note("The shader is valid, and nothing in it is undefined on these inputs.")
_UNMOVED = Note("Fixing the faults that were found changes no bit of the device's result.")


def well_defined(evidence: Evidence) -> Conclusion | None:
    if (differential := evidence.differential) is None:
        return None
    on_reference, deviations = differential.on_reference, differential.deviations
    facts = _CLEAN, Note(f"On the reference, {on_reference}." if on_reference else ""), *gaps(evidence)
    if not differential.is_measured:
        return Conclusion("unknown", "The result is wrong, and what Vulkan permits here could not be measured.", facts)
    if differential.miscomputed and (overflow := differential.miscomputed.overflow):
        return _overflow(evidence, overflow)
    if differential.miscomputed and all(each.workaround for each in deviations):
        return _wrong_codegen(evidence, differential)
    if differential.miscomputed:
        return Conclusion("unknown", "The device, the reference executor and the expected values all disagree.", facts)
    if deviations:
        return _deviating(evidence, differential, deviations[0])
    if differential.permitted:
        return _permitted(evidence, differential)
    if on_reference is None:
        return None
    return Conclusion("unknown", "The case fails, but no one launch is wrong by more than Vulkan permits.", facts)


def _overflow(evidence: Evidence, overflow: Overflow) -> Conclusion:
    index, step, dtype = overflow
    launch, operands = evidence.case.launches[index], " and ".join(step.operands.values())
    name, limit = describe(launch.shader, step.position), largest_of(numpy_dtype(dtype))
    facts = (
        Note(
            f"Of {operands}, it gives {step.value}, in invocation {step.invocation}. The largest {dtype} is {limit:g}."
        ),
        Note("On the reference executor, the wrong elements change once this kernel's overflows are held back."),
        _CLEAN,
    )
    return Conclusion("overflow", f"{name} overflows {dtype} in {launch.entry}.", facts, index, (step.position,))


def _wrong_codegen(evidence: Evidence, differential: Differential) -> Conclusion:
    found, on_reference = differential.miscomputed, differential.on_reference
    assert found and on_reference
    facts: list[Fact] = [*map(Note, symptoms(on_reference)), _CLEAN, *evidence.unmodelled[:MOST_GAPS]]
    notes = [
        f"The driver also gets launch {each.launch} wrong, but fixing that is not enough."
        for each in differential.deviations[:1]
    ]
    if step := found.non_finite:
        made = describe(evidence.case.launches[found.launch].shader, step.position)
        operands = f"of {' and '.join(step.operands.values())}, " * bool(step.operands)
        notes.append(f"{made} first makes it: {operands}it gives {step.value}.")
    if found.subgroup_size:
        own = evidence.device.subgroup_size
        notes.append(f"It is right with subgroups of {found.subgroup_size} (simulated), and this device's have {own}.")
    if found.feeding:
        listed = ", ".join(map(str, found.feeding[-8:]))
        notes.append(f"The fault may also be in a launch that feeds it ({listed}): no expected values vouch for those.")
    if not (evidence.has_good_shader or found.non_finite):
        notes.append("Given a shader that is right, --good places the fault.")
    facts += [*map(Note, notes), *([Fixed(found.fix)] if found.fix else [])]
    summary = "computes something other than the expected values: the reference executor agrees with the device."
    if found.subgroup_size:
        summary = f"assumes subgroups of {found.subgroup_size}, and so {summary}"
    return Conclusion(
        "wrong-codegen",
        f"Launch {found.launch} {summary}",
        tuple(facts),
        found.launch,
        found.positions,
        fix=found.fix,
    )


def _permitted(evidence: Evidence, differential: Differential) -> Conclusion:
    found = differential.permitted
    assert found
    launch, shader = found.launch, evidence.case.launches[found.launch].shader
    facts = [_UNMOVED if differential.is_unmoved else _CLEAN]
    positions: tuple[int, ...] = () if found.position is None else (found.position,)
    facts += [Note(f"{describe(shader, each)} contributes most.") for each in positions]
    if found.flip:
        flipped, step = found.flip
        name = describe(evidence.case.launches[flipped].shader, step.position)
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


# Each is a reason not to blame the driver for a deviation.
_DOUBTS: tuple[tuple[Callable[[Deviation], object], str], ...] = (
    (lambda each: not each.reproduces, "it is right when it is run by itself on the same inputs"),
    (
        lambda each: each.device_lost,
        "the device was lost, which is also how a watchdog ends a launch that is only long",
    ),
    (lambda each: each.overruns, "it leaves a buffer, where robustBufferAccess lets it reach any element"),
    (lambda each: each.may_be_slow, "the device may only be slow. Try a larger --timeout"),
    (
        lambda each: each.control != "fails",
        "merely reassembling the shader fixes it, so look at how its binary is encoded",
    ),
    (lambda each: each.unmodelled, "it uses what the checks don't model, and so may be at fault itself"),
    (
        lambda each: not (each.witness or each.workaround or each.status == "crash"),
        "no instruction was caught giving a forbidden result, and no edit that keeps the meaning fixes it",
    ),
)


def _deviating(evidence: Evidence, differential: Differential, first: Deviation) -> Conclusion:
    original, edited = evidence.case.launches[first.launch], first.alone.launches[0].shader
    places = (edited.position_in(original.shader, each) for each in first.positions)
    positions = tuple(each for each in places if each is not None)
    fix = differential.workarounds_alone or differential.fix
    seen: tuple[Fact, ...] = (*filter(None, [first.witness]), *([Fixed(fix)] if fix else []))
    if first.layout:
        summary = f"{original.entry} relies on how invocations are put in subgroups, which Vulkan leaves open."
        reproduced = Note(f"Simulating {first.layout}, which is legal, gives the very result that this device gives.")
        return Conclusion("undefined-behaviour", summary, (reproduced,), first.launch)
    if doubt := next((words for applies, words in _DOUBTS if applies(first)), None):
        summary = f"The device and the reference executor differ on launch {first.launch}, but {doubt}."
        reached = Note(f"The wrong elements depend on {first.reached_by.value}." if first.reached_by else "")
        facts = (*seen, reached, *[Unmodelled(first.launch, first.unmodelled)] * bool(first.unmodelled))
        return Conclusion("unknown", summary, facts, first.launch, positions, fix=fix)
    beyond = ", and the device is further from it than Vulkan permits" * (first.status == "ok")
    notes = ["The mended shader means the same." if fix else "No edits were found that make the whole case right."]
    if later := [str(each.launch) for each in differential.deviations[1:] if each.workaround or each.witness]:
        notes.append(f"The driver also gets {'launches' if later[1:] else 'launch'} {', '.join(later)} wrong.")
    operations = " and ".join(
        list(dict.fromkeys(original.shader.instructions[each].operation for each in positions))[:2]
    )
    is_pinpointed = first.workaround and all(edit.positions for _, edit in first.workaround.edits)
    subject = first.witness.subject if first.witness else operations if is_pinpointed else ""
    doing = {"crash": "crashes on", "hang": "hangs on"}.get(first.status, "miscompiles")
    summary = f"The driver {doing} {f'{subject} in ' * bool(subject)}{original.entry}."
    facts = _CLEAN, Note(f"The reference executor gets it right{beyond}."), *seen, *map(Note, notes)
    return Conclusion("driver-bug", summary, facts, first.launch, positions, fix=fix)
