"""Finds where a launch reads other values than its partner, and how the host brought that about."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, raw
from spvdbg.case.buffers import Span
from spvdbg.case.compare import Mask
from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.good.blocks import is_result
from spvdbg.comparison.good.changes import Port, ports
from spvdbg.comparison.good.line_up import LaunchBlock
from spvdbg.comparison.good.sides import Side, Twin
from spvdbg.comparison.good.unlike import Stray
from spvdbg.comparison.recorded.footprints import Marking
from spvdbg.devices.device import Reference
from spvdbg.precision.grading import distance

NEAR = 0.02
"""Values that differ by less than this share of their size may owe it to rounding. It only ever withholds blame."""
_NEEDLE_BYTES, _FEWEST_DISTINCT_BYTES = 32, 6


class Misread(NamedTuple):
    stray: Stray
    """The first."""
    is_near: bool


def misreads(alone: Case, differing: Sequence[Port], twin: Twin, good: Side, reference: Reference) -> list[Misread]:
    """A buffer may differ in parts that the launch never reads. Writers go by their indices."""
    if not differing:
        return []
    marking = Marking(reference.info.quirks, reference.timeout, reference.worker)
    with closing(marking.stream(alone, checks=False)) as outcomes:
        footprints = [each for outcome in outcomes for each in outcome.footprints if each.is_atomic or not each.writes]
    found = []
    for port in differing:
        ours, theirs = comparable(twin.state.view(port.buffer), good.state.view(port.good_buffer))
        span = alone.span(port.buffer)
        is_read = _covered([each.runs for each in footprints if each.memory == span.memory], span.start, ours)
        if (unequal := np.flatnonzero(is_read & (bits(ours) != bits(theirs)))).size:
            at = int(unequal[0])
            good_at = at * ours.itemsize // good.state.view(port.good_buffer).itemsize
            writers = twin.writers.of(port.buffer, at), good.writers.of(port.good_buffer, good_at)
            stray = Stray(port, at, str(ours[at]), str(theirs[at]), *writers)
            found.append(Misread(stray, is_near(ours[unequal], theirs[unequal])))
    return found


def comparable(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """As much as both have, in the type of the first."""
    count = min(ours.nbytes, theirs.nbytes) // ours.itemsize
    return ours.reshape(-1)[:count], raw(theirs)[: count * ours.itemsize].view(ours.dtype)


def is_near(ours: Array, theirs: Array) -> bool:
    if not is_float(ours.dtype):
        return np.array_equal(ours, theirs)
    with np.errstate(all="ignore"):
        size = np.linalg.norm(np.nan_to_num(theirs.astype(float), posinf=0, neginf=0))
        return bool(np.linalg.norm(distance(ours, theirs)) <= NEAR * size)


def _covered(all_runs: list[Array], start: int, elements: Array) -> Mask:
    edges = np.zeros(elements.size + 1, np.int32)
    for runs in all_runs:
        np.add.at(edges, np.clip((runs[:, 0] - start) // elements.itemsize, 0, elements.size), 1)
        np.add.at(edges, np.clip(-((start - runs[:, 1]) // elements.itemsize), 0, elements.size), -1)
    return np.asarray(np.cumsum(edges[:-1], dtype=np.int32) > 0)


def is_bound_elsewhere(stray: Stray, twin: Twin, good: Side) -> bool:
    """For bytes of the host's. True if both runs have the same data, and only the binding differs."""
    port = stray.port
    ours, theirs = raw(twin.state.view(port.buffer)), raw(good.state.view(port.good_buffer))
    at = stray.element * twin.state.view(port.buffer).itemsize
    if _is_shifted(ours, theirs) or _is_shifted(theirs, ours):
        return True
    if twin.case.span(port.buffer) == good.case.span(port.good_buffer):
        return False
    searches = (ours[at:], good.case), (theirs[at:], twin.case)
    return any(_find(needle, each) is not None for needle, case in searches for each in _host_data(case))


def _is_shifted(ours: Array, theirs: Array) -> bool:
    if not (shift := _find(ours, theirs)):
        return False
    return np.array_equal(*comparable(ours, theirs[shift:]))


def _find(values: Array, within: Array) -> int | None:
    """Where the first few of the values are. None also if they are too plain to mean anything, as zeros are."""
    needle = values[:_NEEDLE_BYTES].tobytes()
    found = len(set(needle)) >= _FEWEST_DISTINCT_BYTES and re.search(re.escape(needle), within.data)
    return found.start() if found else None


def _host_data(case: Case) -> Iterator[Array]:
    yield from (raw(each.data) for each in case.memories.values() if each.data is not None and each.fill != 0)
    yield from (step.data for step in case.steps if isinstance(step, HostWrite))


class Correspondence:
    """Which range of the bad run stands where which of the good run does, over all pairs of launches."""

    def __init__(self, bad: Case, good: Case, blocks: Sequence[LaunchBlock]) -> None:
        self._bad, self._good = bad, good
        self._partners = {each.good[0]: each.bad[0] for each in blocks if each.is_pair}

    def astray_writer(self, stray: Stray) -> tuple[int, Port] | None:
        """If a launch misses another's result, either may be wrongly bound: the one with the odder binding is."""
        if (writer := self._partners.get(stray.good_writer)) is None:
            return None
        wanted = self._good.span(stray.port.good_buffer)
        for port in ports(self._bad.launches[writer], self._good.launches[stray.good_writer]):
            is_source = port.is_written and self._good.span(port.good_buffer).overlaps(wanted)
            if is_source and self._usualness(port) < self._usualness(stray.port):
                return writer, port
        return None

    def moved_results(self) -> list[int]:
        """Where the two runs bind all else alike: the launches that put a result for the host somewhere else."""
        moved = []
        for theirs, ours in self._partners.items():
            for port in ports(self._bad.launches[ours], self._good.launches[theirs]):
                if self._bad.span(port.buffer)[:2] != self._good.span(port.good_buffer)[:2]:
                    if not (port.is_written and is_result(self._good, theirs, port.good_buffer)):
                        return []
                    moved.append(ours)
        return moved

    def _usualness(self, port: Port) -> tuple[int, int, bool]:
        ours, theirs = self._bad.span(port.buffer), self._good.span(port.good_buffer)
        clashes = sum(count for (one, other), count in self._counts.items() if one == ours and other != theirs)
        return self._counts[ours, theirs], -clashes, ours == theirs

    @cached_property
    def _counts(self) -> Counter[tuple[Span, Span]]:
        launches = ((self._bad.launches[ours], self._good.launches[theirs]) for theirs, ours in self._partners.items())
        joined = (port for pair in launches for port in ports(*pair))
        return Counter((self._bad.span(each.buffer), self._good.span(each.good_buffer)) for each in joined)
