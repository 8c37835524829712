"""A hazard in words."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from spvdbg.case.buffers import Span
from spvdbg.case.images.model import Image, Texel
from spvdbg.case.model import Case
from spvdbg.case.recording import HOST, InvalidTransfer
from spvdbg.case.steps import SIGNAL, Barrier, Launch
from spvdbg.comparison.recorded.hazards import Hazard
from spvdbg.comparison.recorded.unwritten_texels import UnwrittenUse
from spvdbg.devices.outcome import Finding
from spvdbg.rules.ordering.accesses import LAYOUT, TRANSFER, StepAccess, queues_of
from spvdbg.rules.ordering.conflicts import Conflict
from spvdbg.rules.ordering.discards import LostRead
from spvdbg.rules.ordering.layouts import ALLOWED, WrongLayout

_MOST_BARRIERS_SHOWN = 3


def described(hazard: Hazard, case: Case) -> tuple[str, list[str]]:
    """The summary, and the evidence."""
    if isinstance(conflict := hazard.fault, InvalidTransfer):
        return _of_transfer(conflict)
    if isinstance(conflict, WrongLayout):
        return _of_layout(conflict, case)
    if isinstance(conflict, LostRead):
        return _of_lost_read(conflict, hazard.load, case)
    if isinstance(conflict, UnwrittenUse):
        return _of_unwritten_use(conflict, case)
    if conflict.changes_layout:
        return _of_transition(conflict, case)
    earlier, later = conflict.earlier, conflict.later
    does, did = ("writes" if each.use.writes else "reads" for each in (later, earlier))
    buffer = (earlier if later.use.stage in (TRANSFER, "HOST") else later).buffer
    what = "texels" if buffer in case.images else "bytes"
    summary = (
        f"{_named(later, case)} {does} {what} of {buffer} that {_named(earlier, case)} {did}, {_lack(conflict, case)}."
    )
    load = hazard.load
    unit = case.images[buffer].format.texel_bytes if buffer in case.images else 1
    touched = _loaded(load, case) if load else f"{-(-np.diff(conflict.runs).sum() // unit):,} {what}"
    found = [f"On these inputs, both really touch {touched}."]
    if later.use.queue == HOST and not later.use.writes:
        found = [f"The device really writes {touched} of those that the host asks for with {later.command}."]
    evidence = [*found, *_too_narrow(conflict, case), _advice(conflict, what)]
    return _capitalised(summary), evidence


def _capitalised(sentence: str) -> str:
    return sentence if sentence.startswith("vk") else sentence[0].upper() + sentence[1:]


def _loaded(load: Finding, case: Case) -> str:
    if load.buffer not in case.images:
        return f"{load.buffer}[{load.index}]"
    image = case.images[load.buffer]
    texel = image.texel_at((load.index or 0) * case.buffers[load.buffer].numpy_dtype.itemsize)
    return f"texel ({', '.join(map(str, texel[: len(image.extent)]))}) of {_subresource(load.buffer, image, texel)}"


def _subresource(name: str, image: Image, texel: Texel) -> str:
    level = f"level {texel.level} of " if image.levels > 1 else ""
    return f"layer {texel.layer} of {level}{name}" if image.layers > 1 else f"{level}{name}"


def _image_at(span: Span, otherwise: str, case: Case) -> str:
    """The image that these bytes start in, with their level and layer if it has several."""
    for name, image in case.images.items():
        if (whole := case.span(name)).overlaps(span):
            return _subresource(name, image, image.texel_at(max(span.start - whole.start, 0)))
    return otherwise


def _of_layout(wrong: WrongLayout, case: Case) -> tuple[str, list[str]]:
    assert case.recording
    stated, who = wrong.stated, _capitalised(_step_named(wrong.step, case))
    image = _image_at(stated.span, stated.buffer, case)
    if not wrong.actual:
        summary = f"{who} takes {image} as {stated.purpose} in the layout {stated.layout}, which doesn't allow that."
        return summary, [f"Change its layout to {' or '.join(ALLOWED[stated.purpose])} first, and state that one."]
    summary = f"{who} states the layout {stated.layout} for {image}, which is in {wrong.actual}."
    if case.recording.commands[wrong.since] == "vkCreateImage":
        cause = "No barrier has changed its layout since it was created."
    else:
        cause = f"The last barrier to change its layout is {_barrier_named(wrong.since, case)}."
    if stated.purpose == "the old layout":
        return summary, [cause, f"Give {wrong.actual} as the barrier's oldLayout."]
    return summary, [cause, f"Add an image barrier from {wrong.actual} to {stated.layout} before it."]


def _of_lost_read(lost: LostRead, load: Finding | None, case: Case) -> tuple[str, list[str]]:
    image = _image_at(lost.reader.span._replace(start=int(lost.runs[0, 0])), lost.reader.buffer, case)
    summary = f"{_named(lost.reader, case)} reads texels of {image} that a change from the layout UNDEFINED discarded."
    writer, barrier = _named(lost.writer, case), _barrier_named(lost.discard.step, case)
    return _capitalised(summary), [
        _capitalised(f"{writer} writes them, then {barrier} discards them, and nothing writes them again."),
        *([f"On these inputs, the launch really uses {_loaded(load, case)}."] if load else []),
        "A driver may keep them or not. Give the layout that the image is in as that barrier's oldLayout.",
    ]


def _of_unwritten_use(use: UnwrittenUse, case: Case) -> tuple[str, list[str]]:
    change = f"{use.result} gets other values"
    if use.last != use.step:
        later = _step_named(use.last, case)
        change = f"{later} gives {use.result} other values" if use.result else f"{later} copies out other values"
    return f"The shader uses a texel of image {use.load.buffer} that nothing has written.", [
        f"It reads {_loaded(use.load, case)}, to which no launch, copy or clear has given a value.",
        f"Such texels may hold anything. With other values in them, {change} on the reference executor.",
        "Write or clear them first, or don't read them.",
    ]


def _of_transition(conflict: Conflict, case: Case) -> tuple[str, list[str]]:
    earlier, later = conflict.earlier, conflict.later
    image = _image_at(later.span._replace(start=int(conflict.runs[0, 0])), later.buffer, case)
    if earlier.use.queue != later.use.queue:
        summary = f"{_named(later, case)} and {_named(earlier, case)} use {image} on two queues, in no order."
        return _capitalised(summary), ["One of them changes its layout.", _advice(conflict, "texels")]
    change, user = (later, earlier) if later.use.stage == LAYOUT else (earlier, later)
    barrier, does = case.steps[change.step], "writes" if user.use.writes else "reads"
    assert isinstance(barrier, Barrier)
    side, stages = ("source", barrier.source_stages) if change is later else ("destination", barrier.target_stages)
    summary = f"{change.command} may change the layout of {image} while {_named(user, case)} {does} it."
    return summary, [f"The barrier's {side} stages are {'|'.join(stages) or 'NONE'}. Add {user.use.stage} to them."]


def _barrier_named(step: int, case: Case) -> str:
    assert case.recording
    command, index = case.recording.commands[step], bisect_left(case.launch_steps, step)
    if index == len(case.launches):
        return f"the {command} after launch {case.number_of(index - 1)}"
    return f"the {command} before launch {case.number_of(index)}"


def _of_transfer(transfer: InvalidTransfer) -> tuple[str, list[str]]:
    if transfer.problem == "overlap":
        summary = f"{transfer.command} copies {transfer.size:,} bytes between ranges that overlap."
        return summary, ["Vulkan leaves the result undefined. Copy by way of another buffer."]
    is_source = transfer.problem.startswith("source")
    buffer = transfer.buffer_name or ("its source" if is_source else "its target")
    if transfer.problem.endswith("outside"):
        summary = f"{transfer.command} {'reads' if is_source else 'writes'} a region that doesn't lie within {buffer}."
        return summary, ["Check the region's level, layers, offset and extent against the image's."]
    summary = (
        f"{transfer.command} {'reads' if is_source else 'writes'} {transfer.size:,} bytes from offset "
        f"{transfer.offset:,} of {buffer}, which has only {transfer.buffer_size:,}."
    )
    excess = min(transfer.size, transfer.offset + transfer.size - transfer.buffer_size)
    return summary, [f"{excess:,} bytes lie past the buffer. Correct the offset or the size, or enlarge the buffer."]


def _named(access: StepAccess, case: Case) -> str:
    return "the host" if access.use.queue == HOST else _step_named(access.step, case)


def _step_named(step: int, case: Case) -> str:
    assert case.recording
    command = case.recording.commands[step]
    is_launch = isinstance(case.steps[step], Launch)
    return f"launch {case.number_of(case.launch_steps.index(step))} ({command})" if is_launch else command


def _barriers(conflict: Conflict, case: Case) -> list[tuple[int, Barrier]]:
    """Those between the two accesses that hold the later one back."""
    queues, steps = queues_of(case), range(conflict.earlier.step, conflict.later.step)
    between = ((at, case.steps[at]) for at in steps if queues[at] in (conflict.later.use.queue, HOST))
    barriers = ((at, each) for at, each in between if isinstance(each, Barrier) and each.target_stages)
    return [(at, each) for at, each in barriers if not any(stage.startswith(SIGNAL) for stage in each.target_stages)]


def _lack(conflict: Conflict, case: Case) -> str:
    if conflict.later.use.queue == HOST:
        return "before it has waited for that"
    if conflict.earlier.use.queue != conflict.later.use.queue:
        return "on another queue, with no semaphore or wait that orders them"
    has_barriers = any(queues_of(case)[at] != HOST for at, _ in _barriers(conflict, case))
    return f"with {'too narrow a' if has_barriers else 'no'} barrier between them"


def _too_narrow(conflict: Conflict, case: Case) -> Iterator[str]:
    assert case.recording
    earlier, later = conflict.earlier, conflict.later
    between = (each for each in case.steps[earlier.step : later.step] if isinstance(each, Barrier))
    signalled = {stage for each in between for stage in each.target_stages}
    for at, each in _barriers(conflict, case)[-_MOST_BARRIERS_SHOWN:]:
        command, signals = case.recording.commands[at], {one for one in each.source_stages if one.startswith(SIGNAL)}
        if signals - signalled:
            yield f"The signal for {command} is given before {_named(earlier, case)}, so it doesn't cover that."
        elif queues_of(case)[at] == HOST:
            yield f"{command} waits for other work than {_named(earlier, case)}."
        else:
            source = "its signal" if signals else _scope(each.source_stages, each.source_access)
            target = _scope(each.target_stages, each.target_access)
            yield f"{command} orders {source} before {target}{_coverage(each, case, later)}."


def _advice(conflict: Conflict, what: str) -> str:
    earlier, later = conflict.earlier.use, conflict.later.use
    if later.queue == HOST:
        return "Wait for that submission's fence first, or give each submission in flight bytes of its own."
    if earlier.queue != later.queue:
        return f"Signal a semaphore after the first, and wait for it at {later.stage} before the second."
    # Only the second form of barrier has SHADER_SAMPLED_READ.
    kinds = (each.kind.replace("SAMPLED_READ", "SAMPLED_READ or SHADER_READ") for each in (earlier, later))
    source, target = (
        _scope([each.stage], [kind] if earlier.writes else [])
        for each, kind in zip((earlier, later), kinds, strict=True)
    )
    why = "The commands run in order, but the write need not be seen. " if conflict.is_executed_in_order else ""
    return f"{why}Add a barrier from {source} to {target} that covers those {what}."


def _coverage(barrier: Barrier, case: Case, access: StepAccess) -> str:
    start, spans = case.span(access.buffer).start, [case.span(name) for name in barrier.buffers]
    if images := [name for span in spans if (name := _covered_image(span, case))]:
        return f", for {' and '.join(images[:_MOST_BARRIERS_SHOWN])}"
    if span := next((each for each in spans if each.overlaps(access.span)), None):
        low, high = max(span.start, access.span.start), min(span.stop, access.span.stop)
        return f", for bytes {low - start:,} to {high - start - 1:,} of {access.buffer}"
    return ", for other bytes" if barrier.buffers else ""


def _covered_image(span: Span, case: Case) -> str | None:
    for name, image in case.images.items():
        if (whole := case.span(name)) == span:
            return name
        if whole.overlaps(span):
            first, last = (image.texel_at(each - whole.start) for each in (span.start, span.stop - 1))
            more = f" to layer {last.layer}" if last.layer > first.layer else ""
            return f"{_subresource(name, image, first)}{more}"
    return None


def _scope(stages: Sequence[str], access: Sequence[str]) -> str:
    return f"{'|'.join(stages) or 'NONE'} ({'|'.join(access) or 'no access'})"
