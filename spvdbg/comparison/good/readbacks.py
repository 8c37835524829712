"""Copies that bring a launch's result to the host. No launch reads them, so only the copies can be compared."""

from collections import Counter, defaultdict
from typing import NamedTuple

from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.case.steps import Copy, Launch


class _Readback(NamedTuple):
    size: int
    source_offset: int
    """From the start of the range that the launch wrote."""
    target_offset: int


def read_back_otherwise(bad: Case, good: Case) -> list[int]:
    """The launches whose results the good run doesn't copy in that way. The last one stands for a missing copy."""
    ours, theirs = _readbacks(bad), Counter(readback for _, readback in _readbacks(good))
    found = []
    for launch, readback in ours:
        theirs[readback] -= 1
        if theirs[readback] < 0:
            found.append(launch)
    is_missing = any(count > 0 for count in theirs.values())
    return [len(bad.launches) - 1] if is_missing and not found else found


def _readbacks(case: Case) -> list[tuple[int, _Readback]]:
    """Each with the index of the launch that wrote its source."""
    read = {case.span(name).memory for launch in case.launches for name in launch.reads}
    writers: dict[str, dict[Span, int]] = defaultdict(dict)
    found, index = [], -1
    for step in case.steps:
        if isinstance(step, Launch):
            index += 1
            for span in map(case.span, step.writes):
                writers[span.memory][span] = index
        elif isinstance(step, Copy) and (target := case.span(step.target)).memory not in read:
            memory, start, _ = case.span(step.source)
            copied = Span(memory, start + step.source_offset, start + step.source_offset + step.source_size)
            written = [(launch, span.start) for span, launch in writers[memory].items() if span.overlaps(copied)]
            if written:
                launch, start = max(written)
                found.append((launch, _Readback(step.size, copied.start - start, target.start + step.target_offset)))
    return found
