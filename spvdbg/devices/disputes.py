"""The bytes that a follower and its leader leave different in one step."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.devices.changes import Change, joined, same_bytes
from spvdbg.precision.grading import WIDEST


class Dispute(NamedTuple):
    """A stretch that either side changed. It holds whole elements."""

    within: Span
    """What the step can write around it, or else the stretch itself."""
    span: Span
    before: Array
    led: Array
    """What the leader left."""
    differs: bool


def disputes(
    snapshot: Sequence[tuple[Span, Array]], own: Sequence[Change], led: Sequence[Change], read: Callable[[Span], Array]
) -> list[Dispute]:
    """`snapshot` has what the step can write, as it was. `read` gives what the follower left."""
    found, outside = [], list(led)
    for within, contents in snapshot:
        inside = [each for each in outside if within.overlaps(_span_of(each))]
        outside = [piece for each in outside for piece in _beyond(each, within)]
        changed = [_span_of(each) for each in (*inside, *own) if within.overlaps(_span_of(each))]
        spans = joined([_whole_elements(each, within) for each in changed])
        starts, by_span = [each.start for each in spans], defaultdict(list)
        for change in inside:
            by_span[max(bisect_right(starts, change[1]) - 1, 0)].append(change)
        for number, span in enumerate(spans):
            before = contents[span.start - within.start : span.stop - within.start]
            after = _changed(before, span, by_span[number])
            found.append(Dispute(within, span, before, after, not same_bytes(after, read(span))))
    for change in outside:
        before, after = read(span := _span_of(change)).copy(), np.frombuffer(change[2], np.uint8)
        found.append(Dispute(span, span, before, after, not same_bytes(after, before)))
    return found


def _span_of(change: Change) -> Span:
    memory, offset, data = change
    return Span(memory, offset, offset + len(data))


def _beyond(change: Change, span: Span) -> Iterator[Change]:
    memory, offset, data = change
    if not span.overlaps(_span_of(change)):
        yield change
        return
    if offset < span.start:
        yield memory, offset, data[: span.start - offset]
    if offset + len(data) > span.stop:
        yield memory, span.stop, data[span.stop - offset :]


def _whole_elements(span: Span, within: Span) -> Span:
    start, stop = span.start - (span.start - within.start) % WIDEST, span.stop + (within.start - span.stop) % WIDEST
    return Span(span.memory, max(start, within.start), min(stop, within.stop))


def _changed(before: Array, span: Span, changes: Sequence[Change]) -> Array:
    if len(changes) == 1 and _span_of(changes[0]) == span:
        return np.frombuffer(changes[0][2], np.uint8)
    after = before.copy()
    for _, offset, data in changes:
        start, stop = max(offset, span.start), min(offset + len(data), span.stop)
        after[start - span.start : stop - span.start] = np.frombuffer(data, np.uint8)[start - offset : stop - offset]
    return after
