"""The conclusion on one flagged launch: from its values alone, or with what examining it has added."""

from collections.abc import Callable
from dataclasses import replace

from spvdbg.case.arrays import largest_of, numpy_dtype
from spvdbg.case.names import kernel_name
from spvdbg.case.steps import Launch
from spvdbg.comparison.fix import Fix
from spvdbg.comparison.marks import Deviating, Doubt, Flawed, NonFinite
from spvdbg.diagnose.decide.conclusion import CLEAN, Conclusion, verdict_of
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import Beyond, Deviation, Fixed, Note, Origin, Unmodelled
from spvdbg.diagnose.examine.suspects import suspects_in
from spvdbg.rewrite.edit import describe
from spvdbg.trace.result import Step

# Each is a reason not to blame the driver, whatever else is known.
_DOUBTS: tuple[tuple[Callable[[Deviation], object], str], ...] = (
    (lambda each: not each.reproduces, "it is right when it is run again by itself, on the same inputs"),
    (
        lambda each: each.device_lost,
        "the device was lost, which is also how a watchdog ends a launch that is only long",
    ),
    (lambda each: each.may_be_slow, "the device may only be slow. Try a larger --timeout"),
    (
        lambda each: each.control != "fails",
        "merely reassembling the shader fixes it, so look at how its binary is encoded",
    ),
    (lambda each: each.flagged.unmodelled, Doubt.UNMODELLED.value),
)
_UNPROVEN = "no instruction was caught giving a forbidden result, and no edit that keeps the meaning fixes it"
_UNTRACED = "only a trace on that device can tell whether Vulkan permits as much"


def of_flaw(flagged: Flawed) -> Conclusion:
    suspect = suspects_in(flagged.case, flagged.violations, flagged.findings)[0]
    facts = [Note(text) for each in suspect.violations[:1] for text in (f"That breaks {each.rule}.", each.remedy)]
    facts += map(Note, suspect.bound_twice(flagged.case))
    ids, latent = suspect.ids(flagged.launch.shader), flagged.is_latent
    return Conclusion(verdict_of(suspect), suspect.summary, tuple(facts), 0, suspect.positions(), ids, latent=latent)


def of_deviation(flagged: Deviating, found: Deviation | None, fix: Fix | None) -> Conclusion:
    """`found` is None if it has not been run again. `fix` is what is offered: of the launch, or of its whole case."""
    entry = kernel_name(flagged.launch)
    if flagged.subgroups:
        quirks = " and ".join(sorted(flagged.subgroups.quirks))
        simulated = Note(f"Simulating {quirks}, which is lawful, gives the very result that this device gives.")
        if flagged.subgroups.subgroup_size != (flagged.launch.subgroup_size or flagged.device.subgroup_size):
            summary = f"The result of {entry} depends on the subgroup size, which this device may vary."
            return Conclusion("unknown", summary, (simulated, Note("Have the pipeline require a size.")), 0)
        summary = f"{entry} relies on how invocations are put in subgroups, which Vulkan leaves open."
        return Conclusion("undefined-behaviour", summary, (simulated,), 0)
    if found and found.permitted:
        return Conclusion("pass", f"The difference comes from {found.permitted.permission.value}.")
    seen: list[Fact] = [Beyond(flagged.judgement), *filter(None, [found and found.witness])]
    seen += [Fixed(fix)] if fix else []
    placed = Conclusion("unknown", "", (), 0, found.positions if found else (), fix=fix)
    placed = replace(placed, comparison=found.comparison if found else None)
    if doubt := _doubt(flagged, found):
        seen += [Unmodelled(flagged.place.launch, flagged.unmodelled)] if flagged.unmodelled else []
        summary = f"The device and the reference executor differ on launch {flagged.place.launch}, but {doubt}."
        return replace(placed, summary=summary, facts=tuple(seen))
    doing = {"crash": "crashes on", "hang": "hangs on"}.get(flagged.status, "miscompiles")
    subject = _subject(found) if found else ""
    summary = f"The driver {doing} {subject} in {entry}." if subject else f"The driver {doing} {entry}."
    right = Note("The reference executor runs it to its end." if flagged.status != "ok" else "")
    return replace(placed, verdict="driver-bug", summary=summary, facts=(CLEAN, right, *seen, _about_fix(found, fix)))


def _doubt(flagged: Deviating, found: Deviation | None) -> str:
    """Why the driver is not convicted, if it is not."""
    if found is None:
        return "" if flagged.is_forbidden else flagged.doubt.value if flagged.doubt else _UNTRACED
    if doubt := next((words for applies, words in _DOUBTS if applies(found)), None):
        return doubt
    # Failing again by itself, it can't owe its result to something that the recording missed.
    is_forbidden = replace(flagged, doubt=None).is_forbidden and flagged.doubt is not Doubt.SUBGROUPS
    return "" if is_forbidden or found.witness or found.workaround or flagged.status == "crash" else _UNPROVEN


def _subject(found: Deviation) -> str:
    if found.witness:
        return found.witness.subject
    if not (found.workaround and all(edit.positions for _, edit in found.workaround.edits)):
        return ""
    instructions = found.flagged.launch.shader.instructions
    return " and ".join(list(dict.fromkeys(instructions[each].operation for each in found.positions))[:2])


def _about_fix(found: Deviation | None, fix: Fix | None) -> Note:
    if found is None:
        return Note("It was judged by its values. On that device, `spvdbg bisect` can name the instruction.")
    if fix:
        return Note("The fixed shader means the same.")
    if found.is_cut_off:
        return Note("The search for a workaround was stopped before it had tried every kind.")
    return Note("No edits were found that make the whole case right.")


def of_overflow(launch: Launch, step: Step, dtype: str) -> Conclusion:
    operands, limit = " and ".join(step.operands.values()), largest_of(numpy_dtype(dtype))
    fact = f"Of {operands}, it gives {step.value}, in invocation {step.invocation}. The largest {dtype} is {limit:g}."
    summary = f"{describe(launch.shader, step.position)} overflows {dtype} in {kernel_name(launch)}."
    return Conclusion("overflow", summary, (Note(fact),), 0, (step.position,))


def of_non_finite(flagged: NonFinite, origin: Origin | None) -> Conclusion:
    launch, step = flagged.launch, origin.step if origin else None
    result = f"the result of launch {flagged.reached.launch} changes, which the program gets back."
    if flagged.made_by == "liberty":
        summary = (
            f"On this driver {kernel_name(launch)} gives a NaN or an infinity for a number, as Vulkan permits there."
        )
        instead = Note(f"With the reference executor's numbers in their place, {result}")
        return Conclusion("permitted-difference", summary, (instead, CLEAN), 0)
    if flagged.made_by == "overflow":
        clamped = Note(f"With finite values in place of this kernel's overflows, on the reference executor, {result}")
        if origin and step:
            found = of_overflow(launch, step, origin.dtype)
            return replace(found, facts=(*found.facts, clamped, CLEAN))
        return Conclusion("overflow", f"A value overflows in {kernel_name(launch)}.", (clamped, CLEAN), 0)
    replaced = Note(f"With a finite value in its place, on the reference executor, {result}")
    if origin is None:
        return Conclusion(
            "unknown", f"{kernel_name(launch)} writes a NaN or an infinity, which was not traced.", (replaced,), 0
        )
    if step is None:
        return Conclusion(
            "pass", f"{kernel_name(launch)} writes a NaN or an infinity that no arithmetic was seen to make."
        )
    name, operands = describe(launch.shader, step.position), " and ".join(step.operands.values())
    summary = f"{name} in {kernel_name(launch)} makes the {step.value} that changes the program's result."
    made = Note(f"Of {operands}, it gives {step.value}, in invocation {step.invocation}." if operands else "")
    return Conclusion("wrong-codegen", summary, (made, replaced, CLEAN), 0, (step.position,))
