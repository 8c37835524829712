"""Finds the comparison, or the rounding to a whole number, whose outcome a permitted error may change."""

import numpy as np

from spvdbg.case.model import Case
from spvdbg.devices.device import Reference
from spvdbg.trace.element import Element
from spvdbg.trace.page import TracePage
from spvdbg.trace.paging import Watch, can_run_alone, find_writer
from spvdbg.trace.recorder import TracePlan
from spvdbg.trace.result import Step
from spvdbg.trace.sites import all_sites, watched_type

_DISCRETE = ("OpFOrd", "OpFUnord", "OpConvertFTo", "Round", "Floor", "Ceil", "Trunc", "Step", "FSign")


def first_flip(alone: Case, element: Element, reference: Reference) -> Step | None:
    """In the invocation that writes an element, or else in its workgroup. The step's `other` is what it may become."""
    launch = alone.launches[0]
    instructions = launch.shader.instructions
    sites = all_sites(launch.shader, launch.entry)
    sites = tuple(each for each in sites if instructions[each.position].operation.startswith(_DISCRETE))
    if not (sites and (writer := find_writer(alone, reference, element))):
        return None
    for only in writer.invocation, None:
        watch = Watch(
            alone, reference, TracePlan(sites), writer.workgroup, can_run_alone(launch), only=only, with_errors=True
        )
        if step := next(filter(None, map(_first_on, watch.pages())), None):
            return step
    return None


def _first_on(page: TracePage) -> Step | None:
    may_flip = np.zeros(page.tags.shape, bool)
    for tag in np.unique(page.tags[page.tags > 0]):
        invocations, turns = np.nonzero(page.tags == tag)
        errors = page.errors(invocations, turns, watched_type(page.module, page.sites[tag - 1]))
        may_flip[invocations, turns] = errors.likely > 0
    if (at := next(page.in_order(*np.nonzero(may_flip)), None)) is None:
        return None
    return page.step(at, {"true": "false", "false": "true"}.get(page.shown(at) or "", "another whole number"))
