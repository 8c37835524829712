"""Runs a launch in the cheapest way that suits it.

A small launch gets scalar code that is quick to compile. A heavy one gets optimised vector code on all cores, for as
long as its workgroups keep out of each other's elements. The choice never depends on a clock or on the cache.
"""

import math
import os
from collections.abc import Mapping
from functools import lru_cache

from spvdbg.case.arrays import Array
from spvdbg.devices.reference.arena import Stop
from spvdbg.devices.reference.buffers import Bytes
from spvdbg.devices.reference.checking.endless import budget_fields
from spvdbg.devices.reference.codegen.jit import widest_vector
from spvdbg.devices.reference.dispatch import NO_LIMIT, Dispatch
from spvdbg.devices.reference.kernel import Kernel
from spvdbg.devices.reference.plan import Plan
from spvdbg.spirv.reflect import Triple, reflect

# Scalar code does about this many operations in the time that optimising takes: at all, and for each operation.
QUICK_WORK, QUICK_WORK_PER_OPERATION = 60_000_000, 500_000
_MANY_WORKGROUPS, _SAMPLED_WORKGROUPS = 32, 2

kernel_for = lru_cache(maxsize=1024)(Kernel)


def optimising_work(kernel: Kernel) -> int:
    return QUICK_WORK + QUICK_WORK_PER_OPERATION * kernel.operations


class Runner:
    def __init__(
        self, plan: Plan, groups: Triple, buffers: Mapping[int, Bytes], fields: Mapping[str, int], timeout: float
    ) -> None:
        """`fields` are for the arena."""
        self._fields = {**fields, **budget_fields(timeout)}
        self._plan, self._groups, self._buffers, self._seconds_left = plan, groups, buffers, timeout
        self._invocations = reflect(plan.module, plan.entry).invocations
        self._workgroups = math.prod(groups)
        self._quick = kernel_for(plan)
        self._saved: list[tuple[Array, Array]] = []
        self.sample: Dispatch | None = None
        """The first workgroups under the full checks, if the others had fewer."""

    def run(self, repeats: int) -> Dispatch:
        """Gives the attempt that counts. About `repeats` launches of the shader will share the optimising."""
        quick, workgroups = self._quick, self._workgroups
        allowance = optimising_work(quick) // repeats
        looks_small = quick.estimated_work * self._invocations * workgroups <= allowance
        if looks_small and quick.work_is_known:
            stages = [(workgroups, NO_LIMIT)]
        else:
            self._saved = self._save()
            # The first few workgroups tell whether the rest would be too many.
            stages = [(workgroups // 16, allowance // 8), (workgroups, allowance)]
        return (self._attempt(quick, 1, stages) if looks_small else None) or self._run_optimised()

    def _run_optimised(self) -> Dispatch:
        threads = min(_cores(), self._workgroups)
        width = 1 if self._quick.has_atomics else min(widest_vector(), 1 << (self._invocations - 1).bit_length())
        if any(each.startswith("CooperativeMatrix") for each in self._plan.module.capabilities):
            width = min(width, self._plan.subgroup_size)  # A row of a matrix then lies along a vector.
        plan = self._plan._replace(optimised=True, width=width)
        # A loop that never ends or a missing barrier mostly shows in the first workgroup, so that may go ahead alone.
        stages = [(1, NO_LIMIT), (self._workgroups, NO_LIMIT)]
        if self._workgroups < _MANY_WORKGROUPS and not self._quick.has_watched_loops:
            del stages[0]
        dispatch = self._screened(plan, threads, stages) if self._can_screen() else None
        dispatch = (
            dispatch or self._attempt(kernel_for(plan), threads, stages) or self._attempt(kernel_for(plan), 1, stages)
        )
        assert dispatch, "one thread has nobody to clash with"
        return dispatch

    def _screened(self, plan: Plan, threads: int, stages: list[tuple[int, int]]) -> Dispatch | None:
        """The first workgroups are enough to describe a race, which takes long to follow through all."""
        dispatch = self._attempt(kernel_for(plan._replace(screened=True)), threads, stages)
        if dispatch or self._workgroups < _MANY_WORKGROUPS:
            return dispatch
        sample = self._attempt(kernel_for(plan), 1, [(_SAMPLED_WORKGROUPS, NO_LIMIT)])
        self._restore()
        if not (sample and sample.stop == Stop.DONE and (racing := sample.racing_regions())):
            return None
        dispatch = self._attempt(
            kernel_for(plan._replace(screened=True, racing=racing)), 1 if "buffer" in racing else threads, stages
        )
        self.sample = sample if dispatch else None
        return dispatch

    def _can_screen(self) -> bool:
        """Screening knows only workgroup barriers, and numbers the invocations in 32 bits."""
        synchronises_finely = self._quick.has_atomics or self._quick.synchronises_finely
        return self._plan.checks and not synchronises_finely and self._workgroups * self._invocations < 1 << 32

    def _save(self) -> list[tuple[Array, Array]]:
        """What a fresh attempt needs put back. If no written buffer is read, it makes the same writes again."""
        written = {slot: region for slot, region in self._quick.buffers.items() if region.written}
        if not any(each.read for each in written.values()):
            return []
        arrays = [array for slot in written for array in (self._buffers[slot].data, self._buffers[slot].written)]
        if self._plan.errors and self._plan.errors.across_launches:
            arrays += self._error_planes()
        return [(each, each.copy()) for each in arrays if each is not None]

    def _error_planes(self) -> list[Array]:
        written = (self._buffers[slot].errors for slot, region in self._quick.buffers.items() if region.written)
        return [plane for each in written if each for plane in each.planes.values()]

    def _attempt(self, kernel: Kernel, threads: int, stages: list[tuple[int, int]]) -> Dispatch | None:
        """A stage is the number of workgroups to have run, and the most work to have done by then."""
        dispatch = Dispatch(kernel, self._groups, self._buffers, self._fields, threads)
        for past, work_limit in stages:
            if dispatch.stop == Stop.DONE:
                dispatch.run(past, work_limit, self._seconds_left - dispatch.seconds)
        self._seconds_left -= dispatch.seconds
        # Which workgroup is the first to hang can only be told in order.
        in_order = threads == 1 or dispatch.started == 1
        if dispatch.timed_out or dispatch.stop in (Stop.DONE, Stop.CLOCK_OVERFLOW):
            return dispatch
        if dispatch.stop == Stop.ENDLESS and in_order:
            return dispatch
        self._restore()
        return None

    def _restore(self) -> None:
        for array, copy in self._saved:
            array[:] = copy
        if self._plan.errors and not self._plan.errors.across_launches:
            for plane in self._error_planes():
                plane[:] = 0


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
