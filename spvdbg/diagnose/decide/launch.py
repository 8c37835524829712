"""The conclusion on one flagged launch: from its values alone, or with what examining it has added."""

from collections.abc import Callable
from dataclasses import replace

from spvdbg.case.arrays import largest_of, numpy_dtype
from spvdbg.case.names import kernel_name
from spvdbg.case.steps import Launch
from spvdbg.comparison.fix import Fix
from spvdbg.comparison.marks import Deviating, Doubt, Flawed, NonFinite
from spvdbg.diagnose.decide.conclusion import CLEAN, Conclusion, verdict_of
from spvdbg.diagnose.decide.suspect import details, headline
from spvdbg.diagnose.diagnosis import Fact
from spvdbg.diagnose.evidence import Beyond, BeyondTolerance, Deviation, Fixed, Note, Origin, Remedy, Result, Unmodelled
from spvdbg.diagnose.examine.suspects import suspects_in
from spvdbg.precision.permission import Permission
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
    facts: list[Fact] = [*details(suspect), *(Remedy(each.remedy) for each in suspect.violations[:1])]
    facts += map(Note, suspect.bound_twice(flagged.case))
    ids, latent = suspect.ids(flagged.launch.shader), flagged.is_latent
    verdict, summary = verdict_of(suspect), headline(suspect, flagged.launch.shader)
    return Conclusion(verdict, summary, tuple(facts), 0, suspect.positions(), ids, cause=suspect, latent=latent)


def of_deviation(flagged: Deviating, found: Deviation | None, fix: Fix | None) -> Conclusion:
    """`found` is None if it has not been run again. `fix` is what is offered: of the launch, or of its whole case."""
    entry = kernel_name(flagged.launch)
    if flagged.subgroups:
        quirks = " and ".join(sorted(flagged.subgroups.quirks))
        simulated = Note(f"A simulated driver with other subgroups ({quirks}), which is legal, gives this result.")
        if flagged.subgroups.subgroup_size != (flagged.launch.subgroup_size or flagged.device.subgroup_size):
            summary = f"The result of {entry} depends on the subgroup size, which this device may vary."
            return Conclusion("unknown", summary, (simulated, Note("Have the pipeline require a size.")), 0)
        summary = f"{entry} relies on how invocations are put in subgroups, which Vulkan leaves open."
        return Conclusion("undefined-behaviour", summary, (simulated,), 0)
    if found and found.permitted:
        return Conclusion("pass", f"The difference comes from {found.permitted.permission.value}.")
    seen: list[Fact] = [Beyond(flagged.judgement), *filter(None, [found and found.witness])]
    if found and found.witness and found.comparison:  # It is the proof, and the result only says what came of it.
        seen = [found.witness, Result("fails", comparison=found.comparison)]
    fixed = [Fixed(fix, is_workaround=True)] if fix else []
    placed = Conclusion("unknown", "", (), 0, found.positions if found else (), fix=fix)
    placed = replace(placed, comparison=found.comparison if found else None)
    if doubt := _doubt(flagged, found):
        seen += [Unmodelled(entry, flagged.unmodelled)] if flagged.unmodelled else []
        summary = "The device does not give the result that spvdbg works out, and it is not proven why."
        return replace(placed, summary=summary, facts=(*seen, *fixed, Note(f"The driver is not blamed: {doubt}.")))
    doing = {"crash": "crashes on", "hang": "hangs on"}.get(flagged.status, "miscompiles")
    subject = _subject(found) if found else ""
    summary = f"The driver {doing} {subject or 'a valid shader'}."
    does = "is right" if flagged.status == "ok" else "runs to its end"
    innocent = Note(f"The shader is valid, and {does} on the reference executor.")
    return replace(placed, verdict="driver-bug", summary=summary, facts=(*seen, innocent, *fixed, _no_fix(found, fix)))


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
        return found.witness.subject + (_operand_type(found) if found.witness.kind == "result" else "")
    if not (found.workaround and all(edit.positions for _, edit in found.workaround.edits)):
        return ""
    instructions = found.flagged.launch.shader.instructions
    return " and ".join(list(dict.fromkeys(instructions[each].operation for each in found.positions))[:2])


def _operand_type(found: Deviation) -> str:
    """As in ` on int64`, where that is what an operation is given."""
    shader = found.flagged.launch.shader
    types = (shader.definition(each).type_id for at in found.positions[:1] for each in shader.instructions[at].ids)
    numbers = (shader.type(each).scalar for each in types if each)
    first = next(numbers, None)
    return f" on {first.dtype}" if first and first.kind in ("int", "float") else ""


def _no_fix(found: Deviation | None, fix: Fix | None) -> Note:
    if found is None:
        return Note("It was judged by its values alone. To name the instruction, spvdbg must run on that device.")
    if fix:
        return Note("")
    if found.is_cut_off:
        return Note("The search for a workaround was stopped before it had tried every kind.")
    return Note("No workaround was found that makes the whole result right.")


def of_overflow(launch: Launch, step: Step, dtype: str) -> Conclusion:
    operands, limit = " and ".join(step.operands.values()), largest_of(numpy_dtype(dtype))
    operation = launch.shader.instructions[step.position].operation
    fact = Note(f"{operation} of {operands} gives {step.value}, in invocation {step.invocation}.")
    summary = f"{operation} overflows {dtype}, whose largest value is {limit:g}."
    return Conclusion("overflow", summary, (fact,), 0, (step.position,))


def of_non_finite(flagged: NonFinite, origin: Origin | None) -> Conclusion:
    launch, step = flagged.launch, origin.step if origin else None
    result = f"the program gets another result from launch {flagged.reached.launch}."
    if flagged.made_by == "liberty":
        summary = (
            f"On this driver {kernel_name(launch)} gives a NaN or an infinity for a number, as Vulkan permits there."
        )
        instead = Note(f"With the reference executor's numbers in their place, {result}")
        return Conclusion("permitted-difference", summary, (instead, BeyondTolerance(Permission.NON_FINITE), CLEAN), 0)
    if flagged.made_by == "overflow":
        clamped = Note(f"It matters: with these infinities clamped, on the reference executor, {result}")
        if origin and step:
            found = of_overflow(launch, step, origin.dtype)
            return replace(found, facts=(*found.facts, clamped, CLEAN))
        return Conclusion("overflow", f"A value overflows in {kernel_name(launch)}.", (clamped, CLEAN), 0)
    replaced = Note(f"It matters: with a finite value in its place, on the reference executor, {result}")
    if origin is None:
        return Conclusion(
            "unknown", f"{kernel_name(launch)} writes a NaN or an infinity, which was not traced.", (replaced,), 0
        )
    if step is None:
        return Conclusion(
            "pass", f"{kernel_name(launch)} writes a NaN or an infinity that no arithmetic was seen to make."
        )
    name, operands = launch.shader.instructions[step.position].operation, " and ".join(step.operands.values())
    summary = f"{name} makes a {step.value} that spoils the program's result."
    made = Note(f"Its operands are {operands}, in invocation {step.invocation}." if operands else "")
    return Conclusion("wrong-codegen", summary, (made, replaced, CLEAN), 0, (step.position,))
