"""The runs that spvdbg made in looking for a fix, grouped so that only like is set beside like."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from spvdbg.comparison.judge import Conditions, Try
from spvdbg.comparison.minimise import Answer

MOST_TRIES = 200
_MOST_EDITS_NAMED = 3


class TryRow(NamedTuple):
    result: Answer
    change: str


class TryGroup(NamedTuple):
    title: str
    rows: list[TryRow]


def try_groups(tries: Sequence[Try]) -> list[TryGroup]:
    """Of the last tries, in their order. There is none if no edit was tried."""
    if not any(each.edits for each in tries):
        return []
    groups = groupby(tries[-MOST_TRIES:], lambda each: each.conditions)
    return [TryGroup(f"{_scope(conditions)}, {conditions.standard}", list(_rows(own))) for conditions, own in groups]


def _scope(conditions: Conditions) -> str:
    if conditions.launches is None:
        return "The whole case"
    first, *others = conditions.launches
    return f"{len(conditions.launches):,} launches from {first} to {others[-1]}" if others else f"Launch {first} alone"


def _rows(tries: Iterator[Try]) -> Iterator[TryRow]:
    """A long list of edits is cut short, so two different lists may read alike."""
    seen, readings = set[Try](), Counter[str]()
    for each in tries:
        if each not in seen:
            seen.add(each)
            change = _change(each)
            readings[change] += 1
            is_ambiguous = readings[change] > 1 and each.edits
            yield TryRow(each.result, f"{change} (choice {readings[change]})" if is_ambiguous else change)


def _change(tried: Try) -> str:
    if tried.is_control:
        return "no change, but assembled again as an edited shader is"
    has_several_launches = len(tried.conditions.launches or ()) != 1 and any(launch for launch, _ in tried.edits)
    named = [f"launch {launch}: {text}" if has_several_launches else text for launch, text in tried.edits]
    if len(named) > _MOST_EDITS_NAMED:
        return f"{len(named):,} edits together: {named[0]}; ..."
    return "; ".join(named) or "no change"
