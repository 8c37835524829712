"""One pass over a run's launches, as they leave the ring. It keeps only what a diagnosis may need."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Protocol

import numpy as np

from spvdbg.case.arrays import Array, is_float, largest_of
from spvdbg.comparison.screening import largest_new
from spvdbg.devices.device import Reference
from spvdbg.diagnose.diagnosis import Magnitude, Moment
from spvdbg.tvm.ir.calls import FunctionCall, function_calls
from spvdbg.tvm.ir.places import Places
from spvdbg.tvm.testing.intermediates import Matching
from spvdbg.tvm.testing.screening import Screening
from spvdbg.tvm.testing.trail import Trail
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import RecordedCall, RecordedLaunch
from spvdbg.tvm.watching.replay import Replays

LONG_PROGRAM = 200  # launches
# Past the first calls, a function is compared with its definition only at a few new sizes.
_FIRST_CALLS, _SIZES_PER_FUNCTION = 64, 4
_LAUNCHES_PER_KERNEL = 4
log = logging.getLogger(__name__)


class Devices(Protocol):
    @property
    def replays(self) -> Replays: ...

    def reference_for(self, launch: RecordedLaunch) -> Reference: ...


class Survey:
    def __init__(
        self, devices: Devices, expected: Sequence[tuple[str, Array]], is_late: Callable[[], bool], total: int
    ) -> None:
        """`total` is how many launches are to come, or 0 if that is not known."""
        self._devices, self._replays, self._is_late, self._total = devices, devices.replays, is_late, total
        self._places, self._started = Places(), time.monotonic()
        self._sizes: dict[object, set[object]] = {}
        self.trail, self.matching = Trail(self._replays), Matching(expected)
        self.judgements: Counter[str] = Counter()
        self.firsts: dict[CompiledKernel, list[RecordedLaunch]] = {}
        """The first few launches of each kernel."""
        self.callers: set[tuple[CompiledKernel, str | None]] = set()
        """Each kernel, with each function of the VM that launched it."""
        self.calls: list[FunctionCall] = []
        self.vm_calls: list[RecordedCall] = []
        """Those that are to be compared with their definitions."""
        self.after_overflows: dict[RecordedLaunch, list[RecordedLaunch]] = {}
        """From each of the screening's overflows on, to the end of its call of the VM."""
        self.magnitudes: dict[str, Magnitude] = {}
        self.timeline: list[Moment] = []
        self.trouble = ""

    @cached_property
    def _first(self) -> RecordedLaunch:
        return next(iter(self.firsts.values()))[0]

    @cached_property
    def screening(self) -> Screening:
        return Screening(self._replays, self._devices.reference_for(self._first))

    def take_unnoticed(self, launches: Sequence[RecordedLaunch]) -> None:
        """In the middle of the test, where trouble must not become the test's failure."""
        try:
            self.take(launches)
        except Exception as error:
            self.trouble = f"{type(error).__name__}: {error}"

    def take(self, launches: Sequence[RecordedLaunch]) -> None:
        for launch in launches:
            launch.place = self._places.of(launch)
            self.callers.add((launch.kernel, launch.call.function if launch.call else None))
            if len(firsts := self.firsts.setdefault(launch.kernel, [])) < _LAUNCHES_PER_KERNEL:
                firsts.append(launch)
        poisoned = set()
        with closing(self.screening.runs(launches)) as runs:
            for launch, run in takewhile(lambda _: not self._is_late(), runs):
                way = self.trail.reaching(launch)
                judgement = self.screening.judge(launch, run, may_differ=way is not None)
                self.judgements["poisoned" if way and judgement == "differs" else judgement] += 1
                poisoned |= {launch} if way else set()
                largest, layer = 0.0, launch.place.layer if launch.place else ""
                if launch.finished:
                    self.trail.follow(launch, way, judgement == "overflows")
                    largest = self._measure(launch, judgement == "overflows", way is not None)
                self.timeline.append(
                    Moment(launch.generation, launch.kernel.name, layer, self.screening.error, largest)
                )
                self._show_progress()
        for launch, _ in self.screening.overflows.values():
            later = (each for each in launches if each.generation >= launch.generation and each.call is launch.call)
            self.after_overflows.setdefault(launch, list(later))
        with suppress(Exception):  # A TVM whose IR has another shape costs the stages, and not the rest.
            self._choose_calls(launches, poisoned)

    def _measure(self, launch: RecordedLaunch, overflows: bool, is_poisoned: bool) -> float:
        """Gives the largest value that it wrote."""
        layer, most = (launch.place and launch.place.layer) or launch.kernel.name, 0.0
        for handle, after in self._replays.written(launch).items():
            self.matching.take(launch.generation, after)
            if is_float(after.dtype):
                buffer, known = (launch.buffers or {})[handle], self.magnitudes.get(layer)
                largest = largest_new(after, self._replays.array(launch, buffer, buffer.before))
                most = max(most, largest)
                found = Magnitude(layer, largest, after.dtype.name, largest_of(after.dtype))
                found = max(found, known or found, key=lambda each: each.largest / each.limit)
                self.magnitudes[layer] = replace(
                    found,
                    overflows=overflows or bool(known and known.overflows),
                    has_nan=bool(known and known.has_nan) or (is_poisoned and bool(np.isnan(after).any())),
                )
        return most

    def _choose_calls(self, launches: Sequence[RecordedLaunch], poisoned: set[RecordedLaunch]) -> None:
        suspects = (*self.screening.suspects, *(each.suspect for each in self.screening.flaws.values()))
        wanted = {each.launch for each in (*suspects, *self.screening.overflows.values())}
        for call in (each for each in function_calls(launches) if poisoned.isdisjoint(each.launches)):
            sizes, size = self._sizes.setdefault((call.history, call.function), set()), call.launches[0].numbers
            is_new = size not in sizes and len(sizes) < _SIZES_PER_FUNCTION
            if (
                is_new
                or (len(self.calls) < _FIRST_CALLS and self._total <= LONG_PROGRAM)
                or not wanted.isdisjoint(call.launches)
            ):
                sizes.add(size)
                self.calls.append(call)
        for vm_call in dict.fromkeys(each.call for each in launches if each.call and each.call not in self.vm_calls):
            is_new = all(each.function != vm_call.function for each in self.vm_calls)
            if is_new or sum(len(each.launches) for each in [*self.vm_calls, vm_call]) <= _FIRST_CALLS:
                self.vm_calls.append(vm_call)

    def _show_progress(self) -> None:
        if (done := self.judgements.total()) % 50 == 0:
            left = (time.monotonic() - self._started) * (self._total - done) / done
            of_total = f" of {self._total:,}, about {left:.0f} s to go" * (self._total > done)
            log.info("checked launch %s%s", f"{done:,}", of_total)
