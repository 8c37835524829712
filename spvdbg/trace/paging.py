"""Runs a launch with a recording shader, one bounded page of events at a time."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.device import Device, Reference, finished
from spvdbg.devices.outcome import Tracing
from spvdbg.rewrite.instrument.launching import check_room_for_log, unused_name
from spvdbg.spirv.builtins import axes_read
from spvdbg.spirv.reflect import Triple
from spvdbg.trace import recorder
from spvdbg.trace.element import Element
from spvdbg.trace.page import TracePage
from spvdbg.trace.recorder import TracePlan, recording_shader

FIRST_PAGE_EVENTS = 1 << 18
PAGE_EVENTS = 1 << 21
"""For the whole workgroup, at 16 bytes each."""
MOST_PAGES = 256

log = logging.getLogger(__name__)


class LastWrite(NamedTuple):
    workgroup: Triple
    position: int
    invocation: int
    events_before: int


@dataclass(frozen=True)
class Watch:
    """One workgroup of a case's only launch."""

    case: Case
    device: Device
    plan: TracePlan
    workgroup: Triple = (0, 0, 0)
    alone: bool = False
    """The other workgroups do nothing, which is far quicker."""
    sought: int = 0
    """The byte whose writer `plan` looks for."""
    only: int | None = None
    """The one invocation to record, which then has a whole page to itself."""
    with_errors: bool = False
    """The device is the reference executor, and its pages say how far each value may be off."""

    @property
    def launch(self) -> Launch:
        return self.case.launches[0]

    @property
    def invocations(self) -> int:
        return self.launch.interface.invocations if self.only is None else 1

    def room(self, events: int) -> int:
        return max(1, events // self.invocations)

    def page(self, start: int | Array, room: int, earlier: TracePage | None = None) -> TracePage:
        """`room` events of each invocation, from its `start`."""
        invocations = self.invocations
        rows = np.zeros((recorder.HEADER_ROWS + invocations * (1 + room), 4), np.uint32)
        rows[recorder.WATCHED] = (*self.workgroup, self.alone)
        rows[recorder.SETTINGS] = room, self.only or 0, invocations, self.sought
        rows[recorder.HEADER_ROWS :][:invocations, recorder.START] = start
        return self._run(rows, earlier)

    def replay(self, recorded: TracePage, earlier: TracePage | None) -> TracePage:
        """The same events as another device's page, each made from that device's operands."""
        rows = recorded.rows.copy()
        rows[recorder.LAST_EPOCH] = recorded.events[..., recorder.EPOCH].max(initial=0)
        return self._run(rows, earlier)

    def _run(self, rows: Array, earlier: TracePage | None = None) -> TracePage:
        launch, name = self.launch, unused_name("log", self.case.buffers)
        check_room_for_log(launch, self.device.info)
        plan = self.plan._replace(images=tuple(launch.image_views.items()))
        shader, exchanged = recording_shader(launch.specialised, launch.entry, launch.free_binding, plan)
        logged = replace(launch.with_view(name, launch.free_binding), shader=shader)
        if self.alone and not axes_read(launch.shader, "NumWorkgroups"):
            x, y, z = self.workgroup
            logged = replace(logged, groups=(x + 1, y + 1, z + 1))
        case = replace(
            self.case.with_buffers({**self.case.buffers, name: Buffer.of(rows)}), launches=(logged,), expected={}
        )
        device = self.device
        if self.with_errors and isinstance(device, Reference):
            device = device.carrying("errors", Tracing(name, exchanged))
        outcome = device.run(case, checks=False)
        buffers = dict(finished(outcome, self.device, "It does give one when it is not traced.").buffers)
        return TracePage(
            self.case,
            self.plan.sites,
            buffers.pop(name),
            buffers,
            earlier.latest() if earlier else None,
            outcome.errors.get(name),
        )

    def pages(self) -> Iterator[TracePage]:
        """From the first event on. The last page has `is_last`, unless there are more than `MOST_PAGES`."""
        page = self.page(0, self.room(FIRST_PAGE_EVENTS))
        longest, room, start = int(page.counts.max()), self.room(PAGE_EVENTS), 0
        if not page.is_last and longest <= room:  # a whole run can be compared more strictly
            page = self.page(0, longest)
        yield page if self.with_errors else page.trimmed()
        for _ in range(MOST_PAGES):
            if page.is_last:
                return
            start += page.events.shape[1]
            log.info("tracing: %d%% of the workgroup's steps", 100 * start // longest)
            yield (page := self.page(start, room, page))


def seeking(case: Case, device: Device, element: Element, plan: TracePlan) -> Watch:
    """A watch that also notes the last write to an element."""
    variables = frozenset(each.variable for each, name in case.launches[0].bound if name == element.buffer)
    byte = element.flat * case.buffers[element.buffer].numpy_dtype.itemsize
    return Watch(case, device, plan._replace(target=variables), sought=byte)


def writer_on(page: TracePage) -> LastWrite | None:
    (x, y, z, _), (position, invocation, events, _) = page.rows[[recorder.WRITER_GROUP, recorder.WRITER]].tolist()
    return LastWrite((x, y, z), position, invocation, events) if position else None


def find_writer(case: Case, device: Device, element: Element) -> LastWrite | None:
    log.info("finding the workgroup that writes %s", element.name(case))
    return writer_on(seeking(case, device, element, TracePlan()).page(0, 0))


def can_run_alone(launch: Launch) -> bool:
    """Without atomics, a workgroup of a well-defined shader can't see what the others do."""
    return prod(launch.groups) > 1 and not any(
        each.opcode.startswith("OpAtomic") for each in launch.shader.instructions
    )
