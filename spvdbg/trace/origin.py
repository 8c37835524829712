"""Where an element of a buffer comes from: its launch, its store, and back from there to the inputs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import launches_alone
from spvdbg.devices.device import Device, finished
from spvdbg.trace import paging
from spvdbg.trace.dataflow import Dataflow
from spvdbg.trace.element import Element
from spvdbg.trace.page import TracePage, spelled
from spvdbg.trace.paging import LastWrite, Watch, can_run_alone, find_writer, seeking, writer_on
from spvdbg.trace.recorder import TracePlan
from spvdbg.trace.result import Trace
from spvdbg.trace.sites import has_unseen_stores
from spvdbg.trace.walk import TracedEvent, Walk


class WrittenElement(NamedTuple):
    """The last store to an element."""

    launch: int
    alone: Case
    element: Element
    """In the buffer that the launch knows it by."""
    writer: LastWrite


_CUT_SHORT = "The computation is longer than the trace: earlier steps and their inputs are missing."


def origin_of(case: Case, device: Device, element: Element) -> Trace:
    outcome = finished(device.run(case, checks=False), device)
    value = spelled(outcome.buffers[element.buffer].reshape(-1)[element.flat :][:1])
    if (written := last_write(case, device, element, len(case.launches))) is None:
        if any(map(has_unseen_stores, case.first_launches)):
            unseen = (
                "Stores of cooperative matrices, and through addresses, variable pointers or arrays of images, "
                "are not followed."
            )
            return Trace("unknown", f"{element.name(case)} is {value}. {unseen}", device.info)
        start = "is never written" if case.buffers[element.buffer].data is None else f"starts as {value}, and stays so"
        start = f"is {value}" if case.commands else start
        return Trace("origin", f"{element.name(case)} {start}: no launch stores to it.", device.info)
    found = Trace("unknown", "", device.info, written.launch, case.launches[written.launch].entry)
    if (walk := walk_back(written, device)) is None:
        changes = "What writes it last changes from run to run, or under tracing."
        return replace(found, summary=f"{element.name(case)} is {value}. {changes}")
    return replace(
        found,
        result="origin",
        summary=f"{element.name(case)} is {value}. Its store comes first below, then what went into it.",
        workgroup=written.writer.workgroup,
        steps=walk.steps(),
        unlisted=walk.unlisted,
        sources=tuple(
            replace(each, written_by=_last_writer(case, written.launch, each.buffer)) for each in walk.sources()
        ),
        notes=(
            *(f"It also takes texels of {name}, which are not followed further." for name in walk.sampled),
            *([_CUT_SHORT] if walk.is_cut else []),
        ),
    )


def last_write(case: Case, device: Device, element: Element, before: int) -> WrittenElement | None:
    """By the launches before this one. The last that can write it mostly does, so that is tried by itself first."""
    known_as = {index: each for index in range(before) if (each := element.among(case, case.launches[index].writes))}
    found = None
    for indices in (list(known_as)[-1:], list(known_as)[:-1]):
        for index, alone in launches_alone(case, set(indices), device) if found is None else ():
            if writer := find_writer(alone, device, known_as[index]):
                found = WrittenElement(index, alone, known_as[index], writer)
    return found


def _last_writer(case: Case, before: int, buffer: str) -> int | None:
    same = set(case.overlapping(buffer))
    return next((index for index in reversed(range(before)) if not same.isdisjoint(case.launches[index].writes)), None)


def walk_back(written: WrittenElement, device: Device) -> Walk | None:
    _, case, element, writer = written
    flow = Dataflow(case.launches[0])
    watch = seeking(case, device, element, TracePlan(flow.sites_behind(writer.position)))
    watch = replace(watch, workgroup=writer.workgroup, alone=can_run_alone(case.launches[0]))
    own = crowd = watch.page(0, watch.room(paging.FIRST_PAGE_EVENTS))
    last = writer_on(own)
    if not last or (last.workgroup, last.position) != (writer.workgroup, writer.position):
        return None
    if not own.is_whole:
        # The writer gets a page to itself. Of the others, only what they put in shared memory matters.
        room = min(last.events_before, paging.PAGE_EVENTS)
        own = replace(watch, only=last.invocation).page(last.events_before - room, room)
        crowd = _last_page(
            replace(watch, plan=TracePlan(flow.sites_behind(*flow.shared_writes_behind(writer.position))))
        )
    invocation = last.invocation - own.first_invocation
    store = own.moment(invocation, last.events_before - 1 - int(own.starts[invocation]))
    return Walk(flow, TracedEvent(own, store), crowd)


def _last_page(watch: Watch) -> TracePage:
    counts = watch.page(0, 0).counts
    room = max(1, min(int(counts.max()), watch.room(paging.PAGE_EVENTS)))
    return watch.page(np.maximum(counts - room, 0), room)
