"""Finds the first NaN among the values that lead to one in a buffer."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import bits, is_float
from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import launch_alone
from spvdbg.devices.device import Device, finished
from spvdbg.trace.assertions import run_with_assertions
from spvdbg.trace.dataflow import Dataflow
from spvdbg.trace.page import TracePage, decode
from spvdbg.trace.paging import Watch, can_run_alone
from spvdbg.trace.recorder import TracePlan
from spvdbg.trace.result import Step, Trace
from spvdbg.trace.sites import watched_type


def first_nan(case: Case, device: Device) -> Trace:
    outcome, assertions = run_with_assertions(case, device, bounds=False)
    finished(outcome, device)
    if not assertions:
        return _no_nan(case, device)
    failure = assertions.failures[0]
    alone = launch_alone(case, failure.launch, device)
    plan = TracePlan(Dataflow(alone.launches[0]).sites_behind(failure.position))
    found = Trace("vanished", "", device.info, failure.launch, failure.entry, failure.workgroup, notes=(str(failure),))
    for by_itself in (True, False) if can_run_alone(alone.launches[0]) else (False,):
        if step := _first_on(Watch(alone, device, plan, failure.workgroup, by_itself).pages()):
            return replace(found, result="nan", summary=_summary(step), steps=(step,))
    return replace(found, summary="A NaN is stored, but none is seen when the values that lead to it are recorded.")


def _no_nan(case: Case, device: Device) -> Trace:
    """Checks for NaN are instrumentation too, so the plain run has the last word."""
    buffers = finished(device.run(case, checks=False), device).buffers
    for name in dict.fromkeys(name for launch in case.launches for name in launch.writes):
        got, before = buffers[name], case.buffers[name].contents()
        if is_float(got.dtype) and (np.isnan(got) & (bits(got) != bits(before))).any():
            summary = (
                f"{name} gets a NaN, but no store of one is seen: it is stored as bits, or checking makes it vanish."
            )
            return Trace("unknown", summary, device.info)
    return Trace("pass", "No NaN is stored to any buffer.", device.info)


def _first_on(pages: Iterable[TracePage]) -> Step | None:
    first: tuple[int, Step] | None = None
    for page in pages:
        types = [None, *(watched_type(page.module, site) for site in page.sites)]
        floats = {each.scalar.width: each for each in types if each and each.scalar.kind == "float"}
        is_nan = np.zeros(page.tags.shape, bool)
        for type_ in floats.values():
            alike = np.array([each is not None and each.dtype == type_.dtype for each in types])
            is_nan |= alike[page.tags] & np.isnan(decode(page.events, type_))
        at = next(page.in_order(*np.nonzero(is_nan)), None)
        if at and (first is None or at.epoch < first[0]):
            first = at.epoch, page.step(at)
        if first and page.has_passed(first[0]):
            break
    return first[1] if first else None


def _summary(step: Step) -> str:
    if any(f" = {each} " in step.instruction for each in ("OpLoad", "OpImageRead", "OpImageFetch")):
        return f"The first NaN is read from {next(iter(step.operands.values()), 'memory')}."
    if any("nan" in value for value in step.operands.values()):
        return f"The first NaN is a constant, which %{step.id} uses."
    return f"The first NaN is made by %{step.id}."
