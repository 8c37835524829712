"""A recording of a case on any device, made without the layer."""

import msgspec

from spvdbg.case.recording import Recorded, Recording


def recording_of(case, device, first_number=0, **fields):
    outcomes = [each for each in device.stream(case, checks=False) if each.launch is not None]
    launches = tuple(Recorded(first_number + each.launch, each.changes) for each in outcomes)
    recording = Recording(msgspec.to_builtins(device.info), launches, ("vkCmdDispatch",) * len(case.steps), **fields)
    return case.with_expected({}).with_recording(recording)
