"""Chooses the case that travels with a report: all of a small one, and of a large one only the launch at fault."""

from contextlib import suppress
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import launch_alone
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.errors import SpvdbgError

_LARGE_LAUNCHES, _LARGE_BYTES = 100, 64 << 20


def portable_case(found: Diagnosis, given: Case, device: Device, reference: Reference) -> Case:
    is_large = len(given.launches) > _LARGE_LAUNCHES or sum(e.nbytes for e in given.memories.values()) > _LARGE_BYTES
    if given.recording or found.grounds.unlike or (found.place and is_large):  # It has been cut already.
        return found.case
    if is_large and given.launches[1:]:
        return _launch_at_fault(found, given, device, reference.judging(device.info)) or given
    return given


def portable_good(found: Diagnosis, portable: Case) -> Case | None:
    """The part of a good run that goes with the portable case. None if the answer doesn't rest on it."""
    flagged = found.grounds.unlike
    return flagged.good.case if flagged and flagged.good and portable is flagged.case else None


def _launch_at_fault(found: Diagnosis, case: Case, device: Device, reference: Reference) -> Case | None:
    """None where the verdict rests on expected values that are not this launch's own."""
    if (index := found.index) is None:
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
