"""Compares launches that have no partners, such as a fused kernel, by what the block that they are in leaves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.blobs import digest
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.comparison.good.contrast import Agreement, Contrast, Executed, contrast
from spvdbg.comparison.good.line_up import LaunchBlock


class Refuted(NamedTuple):
    """Two results of one type and size that really differ. The launches that write them go by their indices."""

    writer: int
    good_writer: int
    contrast: Contrast


class BlockTrial:
    """Nothing says which buffer is which, so each result is matched with the good one that has its values."""

    def __init__(self, block: LaunchBlock, ours: Executed, good: Executed) -> None:
        self.block, self.ours, self.good = block, ours, good
        self.matched: dict[str, str] = {}
        self._contrasts: list[Contrast] = []
        outputs = [(name, other) for name in _outputs(ours) for other in _outputs(good)]
        # Those that come equally late are tried first: two launches may well give the same values.
        for name, other in sorted(outputs, key=lambda pair: abs(self._lateness(*pair))):
            if name not in self.matched and other not in self.matched.values() and self._fit(name, other):
                self._contrasts.append(found := contrast(ours, name, good, other))
                if found.agreement is Agreement.SAME:
                    self.matched[name] = other
        self.unmatched = [each for each in _last_words(ours) if each not in self.matched]
        self.good_unmatched = [each for each in _last_words(good) if each not in self.matched.values()]

    def _lateness(self, name: str, other: str) -> int:
        return (len(self.block.bad) - self.ours.writers[name]) - (len(self.block.good) - self.good.writers[other])

    def _fit(self, name: str, other: str) -> bool:
        mine, theirs = self.ours.case.buffers[name], self.good.case.buffers[other]
        return mine.nbytes == theirs.nbytes and mine.numpy_dtype.itemsize == theirs.numpy_dtype.itemsize

    @property
    def agrees(self) -> bool:
        return not (self.unmatched or self.good_unmatched)

    def writer(self, name: str) -> int:
        return self.block.bad[self.ours.writers[name]]

    def good_writer(self, name: str) -> int:
        return self.block.good[self.good.writers[name]]

    def has_matched(self, writer: int) -> bool:
        return any(self.writer(name) == writer for name in self.matched)

    def has_matched_good(self, good_writer: int) -> bool:
        return any(self.good_writer(name) == good_writer for name in self.matched.values())

    def only_copies(self, end: LaunchBlock) -> bool:
        """Whether the block ends with these launches, and each leaves in its outputs just what it reads."""
        if (end.bad.stop, end.good.stop) != (self.block.bad.stop, self.block.good.stop):
            return False
        ends = ((self.ours, len(end.bad)), (self.good, len(end.good)))
        return all(_is_copy(side, each) for side, count in ends for each in side.case.launches[::-1][:count])

    def refuted(self) -> Iterator[Refuted]:
        """Only if the two sides start from the same values."""
        if set(map(digest, _inputs(self.ours.case))) == set(map(digest, _inputs(self.good.case))):
            for each in self._contrasts:
                is_left = each.buffer in self.unmatched and each.good_buffer in self.good_unmatched
                if is_left and each.agreement is Agreement.OTHER:
                    yield Refuted(self.writer(each.buffer), self.good_writer(each.good_buffer), each)


def _is_copy(side: Executed, launch: Launch) -> bool:
    sources = [raw(side.after(each)) for each in launch.reads if not touches(side.case, each, launch.writes)]
    return all(any(np.array_equal(raw(side.after(name)), each) for each in sources) for name in launch.writes)


def _outputs(side: Executed) -> list[str]:
    return [name for name in side.writers if side.changed(name).any()]


def _last_words(side: Executed) -> list[str]:
    """The outputs that no later launch of the block reads or overwrites."""
    case = side.case

    def is_last(name: str) -> bool:
        later = case.launches[side.writers[name] + 1 :]
        return not any(touches(case, name, [*each.reads, *each.writes]) for each in later)

    return list(filter(is_last, _outputs(side)))


def _inputs(case: Case) -> Iterator[Array]:
    """Leaves out what the block itself writes first."""
    written: list[str] = []
    for launch in case.launches:
        yield from (_first_read(case, name) for name in launch.reads if not touches(case, name, written))
        written += launch.writes


def _first_read(case: Case, name: str) -> Array:
    """The host may have written it since the block began."""
    values = case.buffers[name].contents().copy()
    for step in case.steps:
        if isinstance(step, HostWrite) and step.target == name:
            raw(values)[step.offset :][: step.data.size] = step.data
    return values


def touches(case: Case, name: str, others: list[str]) -> bool:
    return any(case.span(name).overlaps(case.span(each)) for each in others)


def is_result(case: Case, writer: int, name: str) -> bool:
    """Whether no launch reads it before it is overwritten, so that it can only be meant for the host."""
    for launch in case.launches[writer + 1 :]:
        if touches(case, name, launch.reads):
            return False
        if name in launch.writes:
            break
    return True
