"""The range of a buffer's values, and how many are no numbers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, is_poison, raw
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.state import State

_BLOCK_BYTES = 1 << 18
_WIDEST_ELEMENT = 8


class ValueSummary(NamedTuple):
    least: float | int | None = None
    greatest: float | int | None = None
    """Of the finite values. None if there are none."""
    nans: int = 0
    infinities: int = 0
    unwritten: int = 0
    """Floats that still hold the poison of a case's unwritten buffer. They don't count as NaNs."""

    @classmethod
    def of(cls, values: Array) -> "ValueSummary":
        if not values.size:
            return cls()
        if not is_float(values.dtype):
            return cls(int(values.min()), int(values.max()))
        wide = values.astype(np.float32) if values.itemsize < 4 else values  # NumPy is slow on narrower floats
        with np.errstate(invalid="ignore"):
            least, greatest = float(wide.min()), float(wide.max())
        if np.isfinite([least, greatest]).all():
            return cls(least, greatest)
        finite = wide[np.isfinite(wide)]
        infinities, unwritten = int(np.isinf(wide).sum()), int(is_poison(values).sum())
        nans = values.size - finite.size - infinities - unwritten
        return cls.of(finite)._replace(nans=nans, infinities=infinities, unwritten=unwritten)

    @classmethod
    def joined(cls, parts: Sequence["ValueSummary"]) -> "ValueSummary":
        return cls(
            min((each.least for each in parts if each.least is not None), default=None),
            max((each.greatest for each in parts if each.greatest is not None), default=None),
            sum(each.nans for each in parts),
            sum(each.infinities for each in parts),
            sum(each.unwritten for each in parts),
        )


class AfterLaunch(NamedTuple):
    whole: ValueSummary
    changed: int
    """How many elements have other bits than before."""
    new: ValueSummary
    """Of those."""


class Summariser:
    """It keeps each block's summary until the block changes, so a row that is added to a KV cache costs only a row."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], dict[tuple[int, int, str], ValueSummary]] = defaultdict(dict)

    def forget(self, changes: Iterable[HostWrite]) -> None:
        """Give it every step's changes, before asking about that step."""
        for change in changes:
            # An element belongs to the block that it starts in.
            first, last = change.offset - _WIDEST_ELEMENT, change.offset + change.data.size
            for block in range(first // _BLOCK_BYTES, last // _BLOCK_BYTES + 1):
                self._known.pop((change.target, block), None)

    def after(self, before: State, name: str, changes: Sequence[HostWrite]) -> AfterLaunch:
        values, (memory, start, _) = before.view(name).reshape(-1), before.case.span(name)
        own = [each for each in changes if each.target == memory]
        parts, new, changed = [], [], 0
        for first, stop in _blocks(start, values):
            old, offset = values[first:stop], start + first * values.itemsize
            known, key = self._known[memory, offset // _BLOCK_BYTES], (offset, old.size, old.dtype.name)
            if (now := _with_changes(old, offset, own)) is not old:
                differing = now[bits(now) != bits(old)]
                new.append(ValueSummary.of(differing))
                changed += differing.size
            if key not in known:
                known[key] = ValueSummary.of(now)
            parts.append(known[key])
        return AfterLaunch(ValueSummary.joined(parts), changed, ValueSummary.joined(new))


def _blocks(start: int, values: Array) -> Iterator[tuple[int, int]]:
    """The first element and the stop of each, for values that lie so many bytes into their memory."""
    first = 0
    while first < values.size:
        room = _BLOCK_BYTES - (start + first * values.itemsize) % _BLOCK_BYTES
        stop = min(first + -(-room // values.itemsize), values.size)
        yield first, stop
        first = stop


def _with_changes(values: Array, offset: int, changes: Sequence[HostWrite]) -> Array:
    """The very same array if no change reaches it."""
    result = values
    for change in changes:
        low, high = max(offset, change.offset), min(offset + values.nbytes, change.offset + change.data.size)
        if low < high:
            result = values.copy() if result is values else result
            raw(result)[low - offset : high - offset] = change.data[low - change.offset : high - change.offset]
    return result
