"""Missing barriers. Of the steps that nothing orders, only those that really touch the same bytes are at fault."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.buffers import Span, linked
from spvdbg.case.model import Case
from spvdbg.case.steps import SIGNAL, Barrier, Launch
from spvdbg.comparison.playback import Playback
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.rules.ordering import COMPUTE, Access, Unordered, shared, unordered_pairs


class Hazard(NamedTuple):
    pair: Unordered
    shared_bytes: int
    """Those that the writer writes and the other may reach."""
    load: Finding | None
    """If it is a launch that reads one of them."""


def hazards(case: Case, reference: Reference) -> Iterator[Hazard]:
    """The first of each two kernels. Launches that repeat earlier ones in all but their inputs are not looked at."""
    pairs: dict[object, Unordered] = {}
    for each in unordered_pairs(case):
        if not (each.earlier.is_atomic and each.later.is_atomic):
            pairs.setdefault((*((case.steps[side.step], side[1:]) for side in each[:2]), each.span), each)
    waiting = sorted(pairs.values(), key=lambda each: each.later.step, reverse=True)
    needed = Counter(side.step for each in waiting for side in each[:2])
    playback, touches, named = Playback(case), dict[int, _Touches](), set()
    for outcome in playback if waiting else ():
        if outcome.step in needed:
            step = case.steps[outcome.step]
            touches[outcome.step] = _Touches(
                playback.state.alone(step) if isinstance(step, Launch) else None, reference
            )
        while waiting and waiting[-1].later.step == outcome.step:
            pair = waiting.pop()
            kernels = tuple(getattr(case.steps[side.step], "shader", None) for side in pair[:2])
            if kernels not in named and (found := _confirmed(pair, touches)):
                named.add(kernels)
                yield found
            for side in pair[:2]:
                needed[side.step] -= 1
                if not needed[side.step]:
                    del touches[side.step]


def _confirmed(pair: Unordered, touches: "dict[int, _Touches]") -> Hazard | None:
    writer, other = (pair.earlier, pair.later) if pair.earlier.writes else (pair.later, pair.earlier)
    written = touches[writer.step].written(writer, pair.span)
    if other.writes:
        written &= touches[other.step].written(other, pair.span)
    if not (count := int(written.sum())):
        return None
    if other.writes or other.stage != COMPUTE:
        return Hazard(pair, count, None)
    load = touches[other.step].load_of(other, pair.span, written)
    return Hazard(pair, count, load) if load else None


class _Touches:
    """What a step does to its bytes. For a launch, the reference executor's record of unwritten ones tells."""

    def __init__(self, alone: Case | None, reference: Reference) -> None:
        self._alone, self._reference = alone, reference
        self._written: dict[str, Array] = {}

    def written(self, access: Access, span: Span) -> Array:
        """A bool for each byte of the span."""
        if self._alone is None:
            return np.ones(span.stop - span.start, bool)
        if access.buffer not in self._alone.buffers:  # nothing that the launch is given has its address
            return np.zeros(span.stop - span.start, bool)
        name, buffer = access.buffer, self._alone.buffers[access.buffer]
        if name not in self._written:
            outcome = self._reference.run(self._marked(name, 0, np.ones(buffer.nbytes, bool)), kept=[name])
            left = outcome.unwritten.get(name, np.full(buffer.shape, not outcome.ok))
            self._written[name] = ~np.repeat(raw(left) != 0, buffer.numpy_dtype.itemsize)
        return self._written[name][span.start - access.span.start : span.stop - access.span.start].copy()

    def load_of(self, access: Access, span: Span, mask: Array) -> Finding | None:
        """One that reads a masked byte, in a way that affects the launch."""
        if not self._alone or access.buffer not in self._alone.buffers:
            return None
        case = self._marked(access.buffer, span.start - access.span.start, mask)
        findings = self._reference.run(case, kept=[access.buffer]).findings
        same = case.overlapping(access.buffer)
        return next((each for each in findings if each.kind == "unwritten-read" and each.buffer in same), None)

    def _marked(self, name: str, offset: int, mask: Array) -> Case:
        case = self._alone
        assert case
        memory, start, _ = case.span(name)
        unwritten = np.zeros(case.buffers[memory].nbytes, bool)
        unwritten[start + offset :][: mask.size] = mask
        return case.with_buffers(linked({**case.buffers, memory: replace(case.buffers[memory], unwritten=unwritten)}))


def described(hazard: Hazard, case: Case) -> tuple[str, list[str]]:
    """The summary, and the evidence."""
    recording = case.recording
    assert recording
    earlier, later, _, is_executed_in_order = hazard.pair
    numbers = dict(zip(case.launch_steps, (each.number for each in recording.launches), strict=True))

    def named(access: Access) -> str:
        command = recording.commands[access.step]
        return f"launch {numbers[access.step]} ({command})" if access.step in numbers else command

    does, did = ("writes" if each.writes else "reads" for each in (later, earlier))
    buffer = (later if later.step in numbers else earlier).buffer
    barriers = [(at, each) for at in range(earlier.step, later.step) if isinstance(each := case.steps[at], Barrier)]
    lack = "no barrier between them" if not barriers else "too narrow a barrier between them"
    summary = f"{named(later)} {does} bytes of {buffer} that {named(earlier)} {did}, with {lack}."
    touched = f"{hazard.load.buffer}[{hazard.load.index}]" if hazard.load else f"{hazard.shared_bytes:,} bytes"
    found = [f"On these inputs, both really touch {touched}."]
    signalled = {stage for _, each in barriers for stage in each.target_stages}
    for at, each in barriers[-3:]:
        command, stages = recording.commands[at], each.source_stages
        if any(stage.startswith(SIGNAL) and stage not in signalled for stage in stages):
            found.append(f"The signal for {command} is given before {named(earlier)}, so it doesn't cover that.")
        else:
            scopes = _scope(stages, each.source_access), _scope(each.target_stages, each.target_access)
            found.append(f"{command} orders {' before '.join(scopes)}{_coverage(each, case, later)}.")
    source, target = (_scope([each.stage], [each.kind] * earlier.writes) for each in (earlier, later))
    why = "The commands run in order, but the write need not be seen. " * is_executed_in_order
    found.append(f"{why}Add a barrier from {source} to {target} that covers those bytes.")
    return summary.replace("launch", "Launch", summary.startswith("launch")), found


def _coverage(barrier: Barrier, case: Case, access: Access) -> str:
    start, spans = case.span(access.buffer).start, (case.span(name) for name in barrier.buffers)
    if span := next((shared(each, access.span) for each in spans if each.overlaps(access.span)), None):
        return f", for bytes {span.start - start:,} to {span.stop - start - 1:,} of {access.buffer}"
    return ", for other bytes" * bool(barrier.buffers)


def _scope(stages: Sequence[str], access: Sequence[str]) -> str:
    return f"{'|'.join(stages) or 'NONE'} ({'|'.join(access) or 'no access'})"
