"""Cuts a recording down to what a maintainer needs."""

from spvdbg.case.model import Case
from spvdbg.comparison.recorded.playback import cut
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.bisect import bisect
from spvdbg.errors import SpvdbgError


def for_sending(case: Case, number: int | None, device: Device, reference: Reference, with_launch: str) -> Case:
    """The launch with this number, or else the one at fault. A missing barrier takes the steps on both sides.

    `with_launch` is the command that chooses launch N, for when none is seen to be at fault.
    """
    if case.recording is None:
        raise SpvdbgError("--launch is for a recording, and this is a plain case. Leave it out.")
    steps = {each.number: step for each, step in zip(case.recording.launches, case.launch_steps, strict=True)}
    if number is None:
        if (found := bisect(case, device, reference=reference)).place is None:
            raise SpvdbgError(
                f"{found.summary} Choose the launch to keep, such as the one that `bisect --good` names, "
                f"and put its number in place of N: {with_launch}"
            )
        return found.case
    if number not in steps:
        raise SpvdbgError(f"The recording has no launch {number}. Its launches go from {min(steps)} to {max(steps)}.")
    return cut(case, steps[number], steps[number])
