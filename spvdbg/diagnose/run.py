"""Runs a case once and judges the result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from spvdbg.case.arrays import raw
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.oracle import with_expectation
from spvdbg.comparison.playback import as_recorded
from spvdbg.devices.changes import same_bytes
from spvdbg.devices.device import Device
from spvdbg.devices.outcome import DeviceInfo, Outcome
from spvdbg.errors import SpvdbgError

if TYPE_CHECKING:
    from spvdbg.trace.assertions import Assertions


@dataclass(frozen=True)
class RunResult:
    case: Case
    device: DeviceInfo
    outcome: Outcome
    comparison: Comparison | None
    """None if there is no result, or nothing to compare it with."""
    assertions: "Assertions | None"
    remark: str = ""

    @property
    def passed(self) -> bool:
        is_right = self.comparison is None or self.comparison.passed
        return self.outcome.ok and is_right and not self.outcome.faults and not self.assertions


def run_case(case: Case, device: Device, *, checks: bool = True, assertions: bool = False) -> RunResult:
    failed = None
    if assertions:
        from spvdbg.trace.assertions import run_with_assertions

        outcome, failed = run_with_assertions(case, device)
    else:
        outcome = device.run(case, checks=checks)
    if outcome.status == "unsupported":
        where = "The case" if outcome.launch is None else f"Launch {outcome.launch}"
        raise SpvdbgError(f"{where} can't run: {outcome.message.rstrip('.')}. Choose another device with --device.")
    if not outcome.ok:
        return RunResult(case, device.info, outcome, None, failed)
    if case.recording:
        recorded = as_recorded(case).expected
        is_exact = all(same_bytes(raw(outcome.buffers[name]), raw(each)) for name, each in recorded.items())
        remark = (
            "It gives the recorded values bit for bit." if is_exact else "The expected values are the recorded ones."
        )
        return RunResult(
            case, device.info, outcome, compare(outcome.buffers, recorded, case.rtol, case.atol), failed, remark
        )
    if not case.expected and device.info.simulated and not device.info.quirks:
        return RunResult(
            case, device.info, outcome, None, failed, "There is no expected.npz to compare the result with."
        )
    remark = "" if case.expected else "The expected values are the reference executor's."
    expected = with_expectation(case, device.info, device.timeout).expected
    return RunResult(
        case, device.info, outcome, compare(outcome.buffers, expected, case.rtol, case.atol), failed, remark
    )
