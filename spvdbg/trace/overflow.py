"""Finds the instruction at which finite values become infinite, where that changes a result."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import LaunchRun, Lockstep
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.devices.device import Reference
from spvdbg.precision.permission import SATURATION
from spvdbg.spirv.module import Module
from spvdbg.trace.element import Element
from spvdbg.trace.non_finite import making_steps, overflowing_dtype
from spvdbg.trace.origin import last_write, walk_back
from spvdbg.trace.result import Step

_POLES = ("Log", "InverseSqrt", "Atanh")


class Overflow(NamedTuple):
    launch: int
    step: Step
    dtype: str


def overflow_behind(case: Case, wrong: Comparison, reference: Reference) -> Overflow | None:
    """`wrong` is the reference executor's own. Most of a buffer's wrong elements have to depend on the overflow."""
    if not (clamped := reference.perturbed(SATURATION).run(case, checks=False)).ok:
        return None
    got = {each.buffer: each.got for each in wrong.mismatches}
    moved = {each.buffer: each.wrong for each in compare(clamped.buffers, got, case.rtol, case.atol).mismatches}
    names = [
        e.buffer for e in wrong.mismatches if e.buffer in moved and 2 * np.sum(moved[e.buffer] & e.wrong) > e.count
    ]
    feeding, harmless = set(case.launches_feeding(names)), set[Module]()
    oracle = DeviceOracle(reference.perturbed(SATURATION), checks=False)
    with closing(iter(Lockstep(case, reference.stream(case, checks=False), oracle))) as launches:
        for each in launches if names else ():
            if each.index in feeding and each.launch.shader not in harmless and each.ended and not each.agrees:
                if changes_results(case, each.launch.shader, names, reference):
                    return _within(each, reference)
                harmless.add(each.launch.shader)
    return None


def changes_results(case: Case, shader: Module, results: Collection[str], reference: Reference) -> bool:
    """Whether one shader's overflows do, with all others clamped. A mask's do not."""
    clamped, spared = (
        reference.perturbed(replace(SATURATION, sparing=each)).run(case, checks=False, kept=results)
        for each in (None, shader.digest)
    )
    return clamped.ok and spared.ok and not compare(spared.buffers, clamped.buffers, case.rtol, case.atol).passed


def _within(run: LaunchRun, reference: Reference) -> Overflow | None:
    """Of the overflows on the way to one element, the first that matters by itself. A sigmoid's does not."""
    alone, mismatch, shader = run.before.alone(run.launch), run.comparison.mismatches[0], run.launch.shader
    written = last_write(alone, reference, Element(mismatch.buffer, int(mismatch.wrong.argmax())), 1)
    walk = walk_back(written, reference) if written else None
    made = making_steps(walk, np.isinf) if walk else ()
    steps: dict[int, Step] = {}
    for each in (each for each in made if not _is_pole(each, shader.instructions[each.position].operation)):
        steps.setdefault(each.position, each)

    def matters(step: Step) -> bool:
        only = replace(SATURATION, within=(shader.digest, range(step.position, step.position + 1)))
        clamped = reference.perturbed(only).run(alone, checks=False)
        return clamped.ok and not compare(clamped.buffers, run.got, alone.rtol, alone.atol).passed

    if not steps:
        return None
    step = next(filter(matters, list(steps.values())[:-1]), list(steps.values())[-1])
    return Overflow(run.index, step, overflowing_dtype(shader, step))


def _is_pole(step: Step, operation: str) -> bool:
    has_zero = any(each.lstrip("-") in ("0", "0.0") for each in step.operands.values())
    return operation.startswith(_POLES) or (has_zero and operation in ("OpFDiv", "Pow"))
