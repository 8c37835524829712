"""What steps change in a case's memories, as host writes that would do the same."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.buffers import Buffer, Span, starting_bytes
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite

_LEAST_GAP_WORDS = 64
_MOST_STRETCHES = 1024
_WORDS = [np.dtype(f"u{size}") for size in (8, 1, 2, 1, 4, 1, 2, 1)]
_ENTRY_BYTES = 256  # about what Python spends on a small HostWrite

Change = tuple[str, int, bytes]
"""A memory, an offset and the new bytes: what crosses the pipe in place of a HostWrite, which is slower to pickle."""


def _words(data: Array) -> Array:
    """The widest that a row of bytes divides into, since those compare fastest."""
    return data.view(_WORDS[data.size % 8])


def same_bytes(one: Array, other: Array) -> bool:
    return not (_words(one) != _words(other)).any()


def stretches(before: Array, after: Array) -> Iterator[tuple[int, int]]:
    """Where two rows of bytes differ, in whole words. Differences that lie close together share a stretch."""
    words = _words(before)
    word, differs = words.itemsize, (words != _words(after)).tobytes()
    gap, stop = bytes(max(_LEAST_GAP_WORDS, len(differs) // _MOST_STRETCHES)), 0
    while (start := differs.find(1, stop)) >= 0:
        if (stop := differs.find(gap, start)) < 0:
            stop = differs.rfind(1) + 1
        yield start * word, stop * word


def joined(spans: list[Span]) -> list[Span]:
    """One span for each group that overlaps."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and result[-1].overlaps(span):
            result[-1] = result[-1]._replace(stop=max(result[-1].stop, span.stop))
        else:
            result.append(span)
    return result


class Start:
    """A case's memories before its first step."""

    def __init__(self, case: Case) -> None:
        self._buffers = case.buffers

    @cached_property
    def _families(self) -> dict[str, dict[str, Buffer]]:
        families: dict[str, dict[str, Buffer]] = defaultdict(dict)
        for name, each in self._buffers.items():
            families[each.memory or name][name] = each
        return families

    def contents(self, memory: str) -> Array:
        """Bytes, which must not be changed."""
        return starting_bytes(self._families[memory], memory)

    def written(self, memory: str) -> Array | None:
        """A new record with 255 for each byte that is written and 0 for the others. None if all are."""
        buffer = self._buffers[memory]
        if buffer.data is None:
            return np.zeros(buffer.nbytes, np.uint8)
        return None if buffer.unwritten is None else raw(buffer.unwritten) - np.uint8(1)


class ChangeLog:
    """The changes so far, in at most about twice the room of the memories that they are to."""

    def __init__(self, case: Case, start: Callable[[str], Array | None]) -> None:
        self._buffers, self._start = case.buffers, start
        self._entries: dict[str, list[HostWrite]] = defaultdict(list)
        self._room: dict[str, int] = {}

    def __iter__(self) -> Iterator[HostWrite]:
        return (each for entries in self._entries.values() for each in entries)

    def add(self, changes: Iterable[HostWrite]) -> None:
        for change in changes:
            memory, size = change.target, self._buffers[change.target].nbytes
            if change.data.size == size or memory not in self._room:
                self._entries[memory], self._room[memory] = [], 2 * size + 16 * _ENTRY_BYTES
            self._entries[memory].append(change)
            self._room[memory] -= change.data.size + _ENTRY_BYTES
            if self._room[memory] < 0:
                self.add([self.merged(memory)])

    def merged(self, memory: str) -> HostWrite:
        """A new copy of a whole memory."""
        data, addresses = np.array(self._start(memory)), self._buffers[memory].addresses
        for each in self._entries[memory]:
            stop = each.offset + each.data.size
            altered = [old for old in addresses if each.offset <= old.at < stop]
            altered = [
                old for old in altered if (each.data[old.at - each.offset :][:8] != data[old.at : stop][:8]).any()
            ]
            added = (new._replace(at=new.at + each.offset) for new in each.addresses)
            addresses = (*(old for old in addresses if old not in altered), *added)
            data[each.offset : stop] = each.data
        return HostWrite(memory, data, 0, addresses)


def in_memory(case: Case, write: HostWrite) -> HostWrite:
    """The same write, with a memory as its target."""
    memory, start, _ = case.span(write.target)
    return replace(write, target=memory, offset=start + write.offset)
