"""What a report shows of a program beyond its culprit, and the part of it that travels with the report."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import takewhile

from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import Lockstep, launch_alone
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.diagnosis import Diagnosis, FaultyKernel, Moment, Place, Verdict
from spvdbg.diagnose.evidence import Evidence
from spvdbg.diagnose.timeline import moment
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module

_LARGE_LAUNCHES, _LARGE_BYTES = 100, 64 << 20
_LEAST_SECONDS, _SHARE_OF_THE_DIAGNOSIS = 0.25, 0.05


def faulty_kernels(found: Diagnosis, evidence: Evidence) -> tuple[FaultyKernel, ...]:
    """The culprit, and each other shader that breaks a rule, does something undefined or has a workaround."""
    launches, faults = evidence.case.launches, list[tuple[int, Verdict, str, bool]]()
    if found.launch is not None and found.verdict not in ("pass", "unknown", "permitted-difference"):
        faults.append((found.launch, found.verdict, found.summary, found.latent))
    if found.verdict != "unknown":
        faults += [(each.launch, each.verdict, each.summary, found.latent) for each in evidence.examination.suspects]
    for each in evidence.differential.deviations if evidence.differential and found.verdict == "driver-bug" else ():
        if each.workaround and each.reproduces and not each.unmodelled:
            faults.append((each.launch, "driver-bug", "An edit that keeps its meaning fixes it.", False))
    first: dict[Module, FaultyKernel] = {}
    for index, verdict, summary, latent in faults:
        launch = launches[index]
        first.setdefault(launch.shader, FaultyKernel(launch.entry, Place(index), verdict, summary, latent))
    return tuple(sorted(first.values(), key=lambda each: each.place.launch))


def with_overview(found: Diagnosis, given: Case, device: Device, reference: Reference) -> Diagnosis:
    """A recording's diagnosis has all this already."""
    if given.recording:
        return found
    reference = reference.judging(device.info)
    is_large = len(given.launches) > _LARGE_LAUNCHES or sum(e.nbytes for e in given.memories.values()) > _LARGE_BYTES
    portable = _suspect_alone(found, given, device, reference) if is_large and given.launches[1:] else None
    timeline = _timeline(found, given, device, reference) if given.launches[1:] else ()
    return replace(found, portable=portable or given, timeline=timeline)


def _timeline(found: Diagnosis, case: Case, device: Device, reference: Reference) -> tuple[Moment, ...]:
    """Launches are measured for as long as that adds little to the diagnosis, and the rest only listed."""

    def place(index: int) -> Place:
        return Place(index, layer=dict(case.launches[index].origin).get("layer", ""))

    measured: list[Moment] = []
    if found.comparison:  # so the device gets to the end
        deadline = time.monotonic() + max(_LEAST_SECONDS, _SHARE_OF_THE_DIAGNOSIS * found.seconds)
        with closing(iter(Lockstep(case, device, DeviceOracle(reference, checks=False)))) as runs:
            in_time = takewhile(lambda _: time.monotonic() < deadline, runs)
            measured = [moment(each, place(each.index)) for each in in_time]
    rest = range(len(measured), len(case.launches))
    return *measured, *(Moment(index, case.launches[index].entry, place(index).layer) for index in rest)


def _suspect_alone(found: Diagnosis, case: Case, device: Device, reference: Reference) -> Case | None:
    """None where the verdict rests on expected values that are not this launch's own."""
    if (index := found.launch) is None:
        return None
    own = {name: each for name, each in case.expected.items() if name in case.launches[index].writes}
    own = {name: each for name, each in own.items() if case.last_writer(name) == index}
    needs_expectation = found.verdict in ("wrong-codegen", "overflow", "permitted-difference", "unknown")
    if needs_expectation and not (own and found.verdict in ("wrong-codegen", "overflow")):
        return None
    with suppress(SpvdbgError):
        alone = launch_alone(case, index, device if found.verdict == "driver-bug" else reference)
        return replace(
            alone, expected=own if needs_expectation or found.verdict == "invalid-launch" else {}, stages=b""
        )
    return None
