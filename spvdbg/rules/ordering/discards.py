"""A transition from the layout UNDEFINED discards an image's contents. This finds the reads of what was lost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case
from spvdbg.rules.ordering.accesses import COMPUTE, LAYOUT, StepAccess
from spvdbg.rules.ordering.clocks import NEVER


class LostRead(NamedTuple):
    writer: StepAccess
    discard: StepAccess
    reader: StepAccess
    runs: Array
    """The bytes that are lost and read, as rows of a start and a stop."""


def around_discards(possible: Sequence[StepAccess]) -> list[StepAccess]:
    """The accesses to each memory that is written, then discarded, then read."""
    written: dict[str, set[Span]] = defaultdict(set)
    discarded, found = set[str](), set[str]()
    for each in possible:
        span = each.span
        if each.discards and any(map(span.overlaps, written[span.memory])):
            discarded.add(span.memory)
        elif each.use.writes and each.use.stage != LAYOUT:
            written[span.memory].add(span)
        elif not each.use.writes and span.memory in discarded:
            found.add(span.memory)
    return [each for each in possible if each.span.memory in found and (each.discards or each.use.stage != LAYOUT)]


def lost_reads(case: Case, accesses: Iterable[StepAccess]) -> Iterator[LostRead]:
    """A launch's read may yet be of what it has written itself, or of no consequence."""
    by_memory: dict[str, list[StepAccess]] = defaultdict(list)
    for each in accesses:
        by_memory[each.span.memory].append(each)
    for memory, own in by_memory.items():
        yield from _in_memory(sorted(own, key=lambda each: (each.step, each.use.writes)), case.buffers[memory].nbytes)


def _in_memory(accesses: Sequence[StepAccess], size: int) -> Iterator[LostRead]:
    # For each byte, the index of its last write, and of a discard since then.
    writers, discards = np.full(size, NEVER, np.int32), np.full(size, NEVER, np.int32)
    for index, access in enumerate(accesses):
        touched = _touched(access, size)
        if access.discards:
            discards[touched & (writers != NEVER) & (discards == NEVER)] = index
        elif access.use.writes:
            writers[touched], discards[touched] = index, NEVER
        elif (lost := touched & (discards != NEVER)).any():
            # A program may copy a whole image, and use only the part that it has written again.
            has_live_bytes = (touched & ~lost & (writers != NEVER)).any()
            if access.use.stage == COMPUTE or not has_live_bytes:
                first = int(lost.argmax())
                runs = np.flatnonzero(np.diff(lost, prepend=False, append=False)).reshape(-1, 2)
                yield LostRead(accesses[writers[first]], accesses[discards[first]], access, runs)


def _touched(access: StepAccess, size: int) -> Array:
    """A bool for each byte of its memory."""
    runs = np.array([access.span[1:]]) if access.runs is None else access.runs
    lengths = np.diff(runs.ravel(), prepend=0, append=size)
    return np.repeat(np.arange(lengths.size) % 2 == 1, lengths)
