"""Follows NaNs and infinities from the launch that makes them to those that pass them on."""

from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float
from spvdbg.diagnose.diagnosis import Place
from spvdbg.tvm.watching.launch_log import RecordedLaunch
from spvdbg.tvm.watching.replay import Replays

_MOST_STOPS = 12


class Way(NamedTuple):
    origin: RecordedLaunch
    """The launch that overflowed."""
    stops: tuple[str, ...]
    """The first few launches on it, and the last."""
    length: int


class Trail:
    """Give it every launch, in order."""

    def __init__(self, replays: Replays) -> None:
        self._replays = replays
        self._ways: dict[int, Way] = {}
        """By handle, for the buffers that hold what an overflow has made."""
        self._latest: Way | None = None
        self._to_a_result: Way | None = None
        self.first: str | None = None
        """Where the first of all was written. Old bytes that a buffer happened to hold don't count."""

    @property
    def to_output(self) -> Way | None:
        """The first that ends in what a call of the VM gives, or else in the test's last launch."""
        return self._to_a_result or self._latest

    def reaching(self, launch: RecordedLaunch) -> Way | None:
        if not any(handle in self._ways for handle in launch.handles):
            return None
        read = self._replays.read(launch)
        ways = (self._ways[handle] for handle, each in read.items() if handle in self._ways and _has_non_finite(each))
        return min(ways, key=lambda each: each.origin.generation, default=None)

    def follow(self, launch: RecordedLaunch, way: Way | None, overflows: bool) -> None:
        """`way` is the one that reaches it."""
        way, self._latest = way or (Way(launch, (), 0) if overflows else None), None
        for handle, after in self._replays.written(launch).items():
            self._ways.pop(handle, None)
            if not _has_non_finite(after):
                continue
            self.first = self.first or self._described(launch, handle, after)
            if way:
                stop = f"{launch}{_within(launch.place)}: {_counted(after)}"
                self._ways[handle] = self._latest = Way(way.origin, (*way.stops[:_MOST_STOPS], stop), way.length + 1)
                if launch.call and _is_result(launch, handle):
                    self._to_a_result = self._to_a_result or self._latest

    def _described(self, launch: RecordedLaunch, handle: int, after: Array) -> str | None:
        buffers = launch.buffers or {}
        before = self._replays.array(launch, buffers[handle], buffers[handle].before)
        if not (fresh := ~np.isfinite(after) & (bits(after) != bits(before))).any():
            return None
        index, writes = [int(each) for each in np.argwhere(fresh)[0]], self._replays.writes(launch)
        inputs = (each for each, values in self._replays.read(launch).items() if _has_non_finite(values))
        held = "".join(f"\nIts input {buffers[each].name} held one." for each in inputs if each not in writes)
        return f"{buffers[handle].name}{index} = {after[tuple(index)]}, written by {launch}, at {launch.site}{held}"


def _has_non_finite(values: Array) -> bool:
    return is_float(values.dtype) and not np.isfinite(values).all()


def _is_result(launch: RecordedLaunch, handle: int) -> bool:
    """A result's storage may have served earlier tensors of the call."""
    call = launch.call
    if not (call and any(each.handle == handle for each in call.results or ())):
        return False
    return not any(handle in each.handles for each in call.launches if each.generation > launch.generation)


def _within(place: Place | None) -> str:
    return f", {place.layer}" if place and place.layer else ""


def _counted(values: Array) -> str:
    counts = {"inf": int(np.isinf(values).sum()), "NaN": int(np.isnan(values).sum())}
    return " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) + f" of {values.size:,}"
