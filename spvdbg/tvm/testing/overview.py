"""The test around a fault, for the reader: magnitudes, infinities and NaNs, and intermediate results."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, bits, is_float, largest_of, numpy_dtype
from spvdbg.comparison.marks import MarkedLaunch, NonFinite
from spvdbg.comparison.survey import Survey
from spvdbg.diagnose.diagnosis import Magnitude
from spvdbg.tvm.testing.intermediates import Matching
from spvdbg.tvm.watching.launch_log import RecordedLaunch
from spvdbg.tvm.watching.replay import Replays

_MOST_LINES = 12


class _Written(NamedTuple):
    """A launch's narrowest buffer of floats, or the one that has infinities or NaNs."""

    dtype: str
    size: int
    infinities: int
    nans: int


def _magnitude(layer: str, launches: Sequence[MarkedLaunch], proven_overflows: Collection[int]) -> Magnitude:
    floats = [each for launch in launches for each in launch.floats or ()]
    limits = {each.dtype: largest_of(numpy_dtype(each.dtype)) for each in floats}
    fullest = max(floats, key=lambda each: (each.largest or 0) / limits[each.dtype])
    overflows = any(each.place.launch in proven_overflows for each in launches)
    return Magnitude(
        layer,
        fullest.largest or 0.0,
        fullest.dtype,
        limits[fullest.dtype],
        overflows,
        has_nan=any(each.nans for each in floats),
        has_infinity=any(each.infinities for each in floats),
        also_overflows=not overflows and any(each.overflows for each in launches),
    )


class Measures:
    """Give it every launch, in order."""

    def __init__(self, replays: Replays, expected: Sequence[tuple[str, Array]]) -> None:
        self._replays, self._written = replays, dict[int, _Written]()
        self.matching = Matching(expected)
        self.first_non_finite = ""
        """Old bytes that a buffer happened to hold don't count."""

    def take(self, launch: RecordedLaunch) -> None:
        found = []
        for handle, after in self._replays.written(launch).items() if launch.finished else ():
            self.matching.take(launch.generation, after)
            if is_float(after.dtype):
                odd = after[~np.isfinite(after)]
                nans = int(np.isnan(odd).sum())
                found.append(_Written(after.dtype.name, after.size, odd.size - nans, nans))
                if odd.size and not self.first_non_finite:
                    self.first_non_finite = self._described(launch, handle, after)
        if found:
            worst = max(found, key=lambda each: (each.infinities + each.nans, -numpy_dtype(each.dtype).itemsize))
            self._written[launch.generation] = worst

    def _described(self, launch: RecordedLaunch, handle: int, after: Array) -> str:
        buffers = launch.buffers or {}
        before = self._replays.array(launch, buffers[handle], buffers[handle].before)
        if not (fresh := ~np.isfinite(after) & (bits(after) != bits(before))).any():
            return ""
        index, writes = [int(each) for each in np.argwhere(fresh)[0]], self._replays.writes(launch)
        inputs = {each: values for each, values in self._replays.read(launch).items() if each not in writes}
        held = (each for each, values in inputs.items() if is_float(values.dtype) and not np.isfinite(values).all())
        written = f"{buffers[handle].name}{index} = {after[tuple(index)]}, written by {launch}, at {launch.site}"
        return "\n".join([written, *(f"Its input {buffers[each].name} held one." for each in held)])

    def magnitudes(self, survey: Survey) -> tuple[Magnitude, ...]:
        overflows = {each.place.launch for each in survey.of_kind(NonFinite) if each.made_by == "overflow"}
        layers: dict[str, list[MarkedLaunch]] = defaultdict(list)
        for launch in (each for each in survey.launches if each.floats):
            layers[launch.place.layer or launch.kernel].append(launch)
        return tuple(_magnitude(layer, launches, overflows) for layer, launches in layers.items())

    def way_to_the_output(self, survey: Survey, made: NonFinite) -> str:
        """The launches that write infinities or NaNs, from the one that makes them to the result that they change."""
        lines = list(self._way(survey, range(made.place.launch, made.reached.launch + 1)))
        if len(lines) > _MOST_LINES + 2:
            lines[_MOST_LINES:-1] = [f"({len(lines) - _MOST_LINES - 1:,} more launches)"]
        return "\n".join(lines)

    def _way(self, survey: Survey, numbers: range) -> Iterator[str]:
        for launch in (each for each in survey.launches if each.place.launch in numbers):
            written = self._written.get(number := launch.place.launch, _Written("", 0, 0, 0))
            name = ", ".join(filter(None, [f"launch {number}", launch.kernel, launch.place.layer]))
            counts = [
                f"{count:,} {kind}" for kind, count in (("inf", written.infinities), ("NaN", written.nans)) if count
            ]
            if counts:
                yield f"{name}: {' and '.join(counts)} of {written.size:,}"
            elif number == numbers[-1]:
                yield f"{name}: no infinity is left, but its result changes too"
