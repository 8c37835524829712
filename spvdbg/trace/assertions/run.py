"""Runs a whole case with assertions."""

from dataclasses import replace

from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.device import Device
from spvdbg.devices.fit import misfits
from spvdbg.devices.outcome import Outcome
from spvdbg.rewrite.instrument.launching import check_room_for_log, unused_name
from spvdbg.trace.assertions.checks import with_assertions
from spvdbg.trace.assertions.log import CAPACITY, Assertions, FailedAssertion, new_log, read_log


def run_with_assertions(case: Case, device: Device, *, bounds: bool = True) -> tuple[Outcome, Assertions]:
    """A failure's generation number is the index of its launch, and a buffer goes by its name in the case."""
    buffers, launches, checked, logs = dict(case.buffers), [], [], []
    for index, launch in enumerate(case.launches):
        for problem, _ in misfits(launch):
            return Outcome("misfit", launch=index, message=problem), Assertions()
        check_room_for_log(launch, device.info)
        checked.append(with_assertions(launch.specialised, launch.entry, launch.free_binding, bounds=bounds))
        logs.append(unused_name(f"log{index}", buffers))
        sizes = [buffers[each.buffer].nbytes for each in launch.views] if launch.binds_in_order else []
        buffers[logs[-1]] = Buffer.of(new_log(index, sizes))
        launches.append(replace(launch.with_view(logs[-1], launch.free_binding), shader=checked[-1].module))
    outcome, found = (
        device.run(replace(case.with_buffers(buffers), launches=tuple(launches)), checks=False),
        Assertions(),
    )
    if not outcome.ok:
        return outcome, found
    for launch, name in zip(case.launches, logs, strict=True):
        more = read_log(outcome.buffers[name], checked.__getitem__)
        failures = (*found.failures, *(_named(each, launch) for each in more.failures))
        found = Assertions(failures[:CAPACITY], found.total + more.total)
    return replace(outcome, buffers={name: outcome.buffers[name] for name in case.buffers}), found


def _named(failure: FailedAssertion, launch: Launch) -> FailedAssertion:
    names = {each.buffer for each in launch.views if each.binding == failure.binding}
    return replace(failure, variable=names.pop()) if len(names) == 1 else failure
