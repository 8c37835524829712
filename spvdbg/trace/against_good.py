"""Finds where a shader's values first differ from those of a shader that works, on one device."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.compare import compare, wrong_elements
from spvdbg.case.model import Case
from spvdbg.comparison.good.by_run import GoodRun
from spvdbg.comparison.good.by_shader import GoodShader
from spvdbg.comparison.good.unlike import Compared
from spvdbg.comparison.good_shader import counterparts
from spvdbg.comparison.lockstep import launch_alone, launches_alone
from spvdbg.comparison.run import places_in
from spvdbg.devices.device import Device, Reference, finished
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.analysis.slicer import Slicer, Via
from spvdbg.spirv.diff.changes import Diff, diff
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect
from spvdbg.trace import paging
from spvdbg.trace.element import Element
from spvdbg.trace.page import Moment, TracePage, decode
from spvdbg.trace.paging import Watch, can_run_alone, find_writer
from spvdbg.trace.recorder import EPOCH, LOW, TAG, TracePlan
from spvdbg.trace.result import Step, Trace
from spvdbg.trace.sites import TraceSite, all_sites, watched_type

_SIDES = ("this shader", "good shader")
_MOST_POSITIONS = 5


def trace_mismatch(case: Case, good: Module | Case, device: Device) -> Trace:
    if isinstance(good, Case) or case.recording:
        with nullcontext(device) if isinstance(device, Reference) else Reference(timeout=device.timeout) as reference:
            compared = (GoodRun(good) if isinstance(good, Case) else GoodShader(good)).compare(case, reference, ())
            found = _trace_first_unlike(case, compared, device)
        if found or isinstance(good, Case):
            return found or Trace("pass", "On the same inputs, each launch gives what the good run gives.", device.info)
    # The two may mean the same, and differ only on this device.
    twin_of = {case.launches[index].shader: twin for index, twin in counterparts(case, good)}
    finished(device.run(case, checks=False), device)
    twinned = {index for index, each in enumerate(case.launches) if each.shader in twin_of}
    for index, alone in launches_alone(case, twinned, device):
        launch = alone.launches[0]
        if found := _trace_launch(alone, twin_of[launch.shader], device):
            return replace(found, launch=index, entry=launch.entry, sides=_SIDES)
    return Trace("pass", "Both shaders give the same result.", device.info)


def _trace_first_unlike(case: Case, compared: Iterator[Compared], device: Device) -> Trace | None:
    """None if every launch agrees with the good one."""
    unchecked = None
    for each in compared:
        if unlike := each.unlike:
            found = None
            if unlike.partner and unlike.changes.shader and not unlike.stray:
                found = _trace_launch(unlike.case, unlike.partner.shader, device)
            summary = "This launch is the first to differ, but no value of its shader does. Try `spvdbg bisect`."
            found = found or Trace("unknown", summary, device.info)
            index = [place.launch for place in places_in(case)].index(each.launch)
            return replace(found, launch=index, entry=unlike.launch.entry, sides=_SIDES)
        unchecked = unchecked or (each if each.reason else None)
    return unchecked and Trace(
        "unknown", f"Launch {unchecked.launch} was not compared: {unchecked.reason}.", device.info
    )


def first_mismatch(case: Case, launch: int, good: Module, reference: Device) -> tuple[int, ...]:
    """Positions in the launch's shader, best first. Empty if the two agree, or can't be compared step by step."""
    try:
        found = _trace_launch(launch_alone(case, launch, reference), good, reference)
    except SpvdbgError:
        return ()
    if not found or not found.steps:
        return ()
    return _suspects(diff(case.launches[launch].shader, good), found.steps[0].position)


def _trace_launch(case: Case, good: Module, device: Device) -> Trace | None:
    launch = case.launches[0]
    entry = launch.entry if launch.entry in good.entry_points else reflect(good).entry
    other = case.with_launch(0, shader=good, entry=entry)
    got, right = (finished(device.run(each, checks=False), device).buffers for each in (case, other))
    written = {name: right[name] for name in (*other.launches[0].writes, *launch.writes)}
    if not (mismatches := compare(got, written, case.rtol, case.atol).mismatches):
        return None
    if other.launches[0].interface.workgroup_size != launch.interface.workgroup_size:
        raise SpvdbgError("The two shaders differ in workgroup size, so no invocations pair up. Try `spvdbg diff`.")
    element = Element(mismatches[0].buffer, int(mismatches[0].wrong.argmax()))
    notes: tuple[str, ...] = (f"{mismatches[0]}.",)
    writer = find_writer(other, device, element) or find_writer(case, device, element)
    difference = diff(launch.shader, good)
    pairs = _paired_sites(difference, launch.entry, entry)
    group = writer.workgroup if writer else (0, 0, 0)
    alone = all(can_run_alone(each.launches[0]) for each in (case, other))
    watches = [
        Watch(each, device, TracePlan(tuple(sites)), group, alone)
        for each, sites in ((case, pairs), (other, pairs.values()))
    ]
    if not (step := first_step(*watches)):
        summary = "The results differ, but no value that both shaders compute does. `spvdbg diff` shows the rest."
        return Trace("unknown", summary, device.info, workgroup=group, notes=notes)
    changed = [
        launch.shader.instructions[each] for each in _suspects(difference, step.position) if each != step.position
    ]
    notes += tuple(f"It uses `{each}`, which the good shader lacks or has otherwise." for each in changed)
    return Trace(
        "differs", f"The shaders first differ at %{step.id}.", device.info, None, None, group, (step,), notes=notes
    )


def _paired_sites(difference: Diff, entry: str, good_entry: str) -> dict[TraceSite, TraceSite]:
    partner = {row.old_position: row.new_position for row in difference.rows if row.section == "code"}
    theirs, pairs = set(all_sites(difference.b, good_entry)), {}
    for site in all_sites(difference.a, entry):
        if (position := partner.get(site.position)) is not None and (
            twin := site._replace(position=position)
        ) in theirs:
            types = watched_type(difference.a, site), watched_type(difference.b, twin)
            if len({each and (each.scalar.kind, each.scalar.width, each.lanes) for each in types}) == 1:
                pairs[site] = twin
    return pairs


class _Numbered(NamedTuple):
    """A page's events, each with a key that the same execution of the same site has in the other shader."""

    page: TracePage
    keys: Array
    invocations: Array
    indices: Array


def _numbered(watch: Watch, room: int, pages: int) -> Iterator[_Numbered]:
    sites = len(watch.plan.sites) + 1
    so_far, page = np.zeros(watch.launch.interface.invocations * sites, np.int64), None
    for number in range(pages):
        page = watch.page(number * room, room, page)
        invocations, indices = np.nonzero(page.tags)
        series = invocations * sites + page.tags[invocations, indices]
        order = np.argsort(series, kind="stable")
        series = series[order]
        ordinals = so_far[series] + np.arange(len(series)) - np.searchsorted(series, series)
        so_far += np.bincount(series, minlength=len(so_far))
        yield _Numbered(page, series << 32 | ordinals, invocations[order], indices[order])


def first_step(ours: Watch, theirs: Watch) -> Step | None:
    longest = max(1, *(int(each.page(0, 0).counts.max()) for each in (ours, theirs)))
    room = min(longest, ours.room(paging.PAGE_EVENTS))
    pages = min(-(-longest // room), paging.MOST_PAGES)
    for left, right in zip(_numbered(ours, room, pages), _numbered(theirs, room, pages), strict=True):
        differing = dict(_first_of_each_site(left, right))
        positions = {left.page.site(at).position for at in differing}
        for at in sorted(differing):
            if _has_effect(left.page, left.page.site(at), positions):
                return left.page.step(at, right.page.shown(differing[at]))
        if pages == 1:
            return _unpaired(left, right)
    return None


def _first_of_each_site(left: _Numbered, right: _Numbered) -> Iterator[tuple[Moment, Moment]]:
    _, mine, yours = np.intersect1d(left.keys, right.keys, assume_unique=True, return_indices=True)
    here, there = (left.invocations[mine], left.indices[mine]), (right.invocations[yours], right.indices[yours])
    page, events = left.page, (left.page.events[here], right.page.events[there])
    unequal = np.flatnonzero((events[0][:, LOW:EPOCH] != events[1][:, LOW:EPOCH]).any(axis=1))
    tags = events[0][unequal, TAG]
    for tag in np.unique(tags):
        site, chosen = page.sites[tag - 1], unequal[tags == tag]
        values = [decode(each[chosen], watched_type(page.module, site)) for each in events]
        chosen = chosen[wrong_elements(values[0], values[1], page.case.rtol, page.case.atol)]
        is_ordered = not (
            site.kind == "value" and page.module.instructions[site.position].opcode.startswith("OpAtomic")
        )
        if chosen.size and is_ordered:
            first = chosen[np.lexsort((here[0][chosen], here[1][chosen], events[0][chosen, EPOCH]))[0]]
            yield (
                page.moment(int(here[0][first]), int(here[1][first])),
                right.page.moment(int(there[0][first]), int(there[1][first])),
            )


def _has_effect(page: TracePage, site: TraceSite, differing: set[int]) -> bool:
    """Whether a difference reaches an access or a branch. Two shaders may get to one value by different steps."""
    if site.kind != "value":
        return True
    module, recorded = page.module, {each.position for each in page.sites}
    reached = Slicer(module).forward([site.position], ~Via.MEMORY, lambda at: at in differing or at not in recorded)
    return any(
        each.result is None or each.opcode.startswith(("OpAtomic", "OpFunctionCall"))
        for each in (module.instructions[at] for at in reached)
    )


def _unpaired(left: _Numbered, right: _Numbered) -> Step | None:
    """An instruction that one shader runs more often than the other."""
    for one, other, words in ((left, right, ("runs", "does not run")), (right, left, ("does not run", "runs"))):
        extra = ~np.isin(one.keys, other.keys)
        if at := next(one.page.in_order(one.invocations[extra], one.indices[extra]), None):
            module, position = left.page.module, left.page.sites[one.page.tag_of[one.page.site(at)] - 1].position
            instruction = str(module.instructions[position])
            return Step(
                position, culprit_id(module, position), instruction, one.page.invocation(at), {}, *words, module
            )
    return None


def _suspects(difference: Diff, position: int) -> tuple[int, ...]:
    """The instruction, and what it uses that has no like in the good shader."""
    module = difference.a
    changed = {row.old_position for row in difference.changes}
    partnered = {row.old_position for row in difference.rows if row.new}

    def may_differ(at: int) -> bool:
        """A value that has a partner was compared, and agreed."""
        return at not in partnered or module.instructions[at].opcode.endswith("AccessChain")

    slicer = Slicer(module)
    sliced = slicer.backward([position], ~Via.MEMORY, may_differ)
    found = dict.fromkeys([position, *(each for at in sliced for each in _operands(module, at))])
    kept = [each for each in found if each in changed or each == position]
    return tuple(sorted(kept, key=lambda each: (each < module.body_start, each not in changed)))[:_MOST_POSITIONS]


def _operands(module: Module, position: int) -> list[int]:
    return [module.positions[id_] for id_ in module.instructions[position].ids if module.definition(id_).type_id]
