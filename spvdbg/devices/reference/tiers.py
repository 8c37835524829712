"""Runs a launch in the cheapest way that suits it.

A small launch gets scalar code that is quick to compile. A heavy one gets optimised vector code on all cores, for as
long as its workgroups keep out of each other's elements. The choice never depends on a clock or on the cache.
"""

import math
import os
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal

from spvdbg.case.arrays import Array
from spvdbg.devices.reference.arena import Stop
from spvdbg.devices.reference.dispatch import Bytes, Dispatch
from spvdbg.devices.reference.kernel import Kernel
from spvdbg.devices.reference.plan import Plan
from spvdbg.spirv.reflect import Triple, reflect

# Scalar code does about this many operations in the time that optimising takes: at all, and for each operation.
QUICK_WORK, QUICK_WORK_PER_OPERATION = 30_000_000, 200_000
_WIDEST = 16

kernel_for = lru_cache(maxsize=128)(Kernel)


class Runner:
    def __init__(self, plan: Plan, groups: Triple, buffers: Mapping[int, Bytes], timeout: float) -> None:
        self._plan, self._groups, self._buffers, self._timeout = plan, groups, buffers, timeout
        self._invocations = reflect(plan.module, plan.entry).invocations
        self._quick = kernel_for(plan)
        self.seconds = 0.0
        """Of the attempt that counted, without compiling."""

    def run(self) -> tuple[Dispatch, Stop]:
        saved = self._saved()
        for dispatch, stop, settled in self._attempts():
            if settled or dispatch.timed_out:
                return dispatch, stop
            del dispatch  # its shadows are large
            for array, copy in saved:
                array[:] = copy
        raise AssertionError("the last attempt is always settled")

    def _saved(self) -> list[tuple[Array, Array]]:
        """What a fresh attempt needs put back. If no written buffer is read, it makes the same writes again."""
        written = {slot: region for slot, region in self._quick.buffers.items() if region.written}
        if not any(each.read for each in written.values()):
            return []
        arrays = (array for slot in written for array in (self._buffers[slot].data, self._buffers[slot].written))
        return [(each, each.copy()) for each in arrays if each is not None]

    def _attempts(self) -> Iterator[tuple[Dispatch, Stop, bool]]:
        workgroups = math.prod(self._groups)
        allowance = QUICK_WORK + QUICK_WORK_PER_OPERATION * self._quick.operations
        if self._quick.estimated_work * self._invocations * workgroups <= allowance:
            yield self._run_quickly(allowance)
        threads = min(_cores(), workgroups)
        if self._plan.checks and not self._quick.has_atomics and workgroups * self._invocations < 1 << 32:
            yield self._run_optimised("invocation", threads)
        if threads > 1:
            yield self._run_optimised("workgroup", threads)
        yield self._run_optimised(None, 1)

    def _run_quickly(self, allowance: int) -> tuple[Dispatch, Stop, bool]:
        dispatch = Dispatch(self._quick, self._groups, self._buffers)
        start = time.monotonic()
        # The first few workgroups tell whether the rest would be too many.
        sample = dispatch.workgroups // 16
        stop = dispatch.run(start + self._timeout, range(sample), allowance // 8)
        if stop == Stop.DONE:
            stop = dispatch.run(start + self._timeout, range(sample, dispatch.workgroups), allowance)
        self.seconds = time.monotonic() - start
        return dispatch, stop, stop != Stop.WORK_LIMIT

    def _run_optimised(
        self, claims: Literal["invocation", "workgroup"] | None, threads: int
    ) -> tuple[Dispatch, Stop, bool]:
        width = 1 if self._quick.has_atomics else min(_WIDEST, 1 << (self._invocations - 1).bit_length())
        kernel = kernel_for(self._plan._replace(optimised=True, width=width, claims=claims))
        dispatch = Dispatch(kernel, self._groups, self._buffers, threads)
        start = time.monotonic()
        stop = dispatch.run(start + self._timeout)
        self.seconds = time.monotonic() - start
        # Which workgroup is the first to hang can only be told in order.
        return dispatch, stop, stop == Stop.DONE or (threads == 1 and stop != Stop.CLASH)


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
