"""A hazard in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from spvdbg.case.model import Case
from spvdbg.case.recording import HOST, InvalidTransfer
from spvdbg.case.steps import SIGNAL, Barrier
from spvdbg.comparison.recorded.hazards import Hazard
from spvdbg.rules.ordering.accesses import TRANSFER, StepAccess, queues_of
from spvdbg.rules.ordering.conflicts import Conflict

_MOST_BARRIERS_SHOWN = 3


def described(hazard: Hazard, case: Case) -> tuple[str, list[str]]:
    """The summary, and the evidence."""
    if isinstance(conflict := hazard.fault, InvalidTransfer):
        return _of_transfer(conflict)
    earlier, later = conflict.earlier, conflict.later
    does, did = ("writes" if each.use.writes else "reads" for each in (later, earlier))
    buffer = (earlier if later.use.stage in (TRANSFER, "HOST") else later).buffer
    summary = (
        f"{_named(later, case)} {does} bytes of {buffer} that {_named(earlier, case)} {did}, {_lack(conflict, case)}."
    )
    load = hazard.load
    touched = f"{load.buffer}[{load.index}]" if load else f"{np.diff(conflict.runs).sum():,} bytes"
    found = [f"On these inputs, both really touch {touched}."]
    if later.use.queue == HOST and not later.use.writes:
        found = [f"The device really writes {touched} of those that the host asks for with {later.command}."]
    evidence = [*found, *_too_narrow(conflict, case), _advice(conflict)]
    return summary if summary.startswith("vk") else summary[0].upper() + summary[1:], evidence


def _of_transfer(transfer: InvalidTransfer) -> tuple[str, list[str]]:
    if transfer.problem == "overlap":
        summary = f"{transfer.command} copies {transfer.size:,} bytes between ranges that overlap."
        return summary, ["Vulkan leaves the result undefined. Copy by way of another buffer."]
    is_source = transfer.problem == "source-overrun"
    buffer = transfer.buffer_name or ("its source" if is_source else "its target")
    summary = (
        f"{transfer.command} {'reads' if is_source else 'writes'} {transfer.size:,} bytes from offset "
        f"{transfer.offset:,} of {buffer}, which has only {transfer.buffer_size:,}."
    )
    excess = min(transfer.size, transfer.offset + transfer.size - transfer.buffer_size)
    return summary, [f"{excess:,} bytes lie past the buffer. Correct the offset or the size, or enlarge the buffer."]


def _named(access: StepAccess, case: Case) -> str:
    assert case.recording
    if access.use.queue == HOST:
        return "the host"
    if access.use.stage == TRANSFER:
        return access.command
    return f"launch {case.recording.launches[case.launch_steps.index(access.step)].number} ({access.command})"


def _barriers(conflict: Conflict, case: Case) -> list[tuple[int, Barrier]]:
    """Those between the two accesses that hold the later one back."""
    queues, steps = queues_of(case), range(conflict.earlier.step, conflict.later.step)
    between = ((at, case.steps[at]) for at in steps if queues[at] in (conflict.later.use.queue, HOST))
    barriers = ((at, each) for at, each in between if isinstance(each, Barrier))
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


def _advice(conflict: Conflict) -> str:
    earlier, later = conflict.earlier.use, conflict.later.use
    if later.queue == HOST:
        return "Wait for that submission's fence first, or give each submission in flight bytes of its own."
    if earlier.queue != later.queue:
        return f"Signal a semaphore after the first, and wait for it at {later.stage} before the second."
    source, target = (_scope([each.stage], [each.kind] if earlier.writes else []) for each in (earlier, later))
    why = "The commands run in order, but the write need not be seen. " if conflict.is_executed_in_order else ""
    return f"{why}Add a barrier from {source} to {target} that covers those bytes."


def _coverage(barrier: Barrier, case: Case, access: StepAccess) -> str:
    start, spans = case.span(access.buffer).start, (case.span(name) for name in barrier.buffers)
    if span := next((each for each in spans if each.overlaps(access.span)), None):
        low, high = max(span.start, access.span.start), min(span.stop, access.span.stop)
        return f", for bytes {low - start:,} to {high - start - 1:,} of {access.buffer}"
    return ", for other bytes" if barrier.buffers else ""


def _scope(stages: Sequence[str], access: Sequence[str]) -> str:
    return f"{'|'.join(stages) or 'NONE'} ({'|'.join(access) or 'no access'})"
