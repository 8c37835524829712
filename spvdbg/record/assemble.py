"""Makes one case of the journals of a program's processes."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import msgspec

from spvdbg import limits
from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case, Enabled
from spvdbg.case.recording import WHY_CUT_SHORT, CutShort, Recording
from spvdbg.devices.driver import Driver
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.devices.vulkan.features import feature_names
from spvdbg.errors import SpvdbgError
from spvdbg.record.journal import Event, Journal, text_of
from spvdbg.record.steps import Converted, Converter

_USUAL_SUBGROUP_SIZE = 32
_FIRST_WINDOWS_EXCEPTION = 0xC0000000


def assemble(journals: Sequence[Journal], status: int | None) -> Case:
    """`status` is the program's, as `subprocess` gives it. It is None if nobody saw the program end."""
    devices = [device for journal in journals for device in _devices_launched_on(journal)]
    reasons: list[CutShort] = [each.stopped for each in journals if each.stopped]
    if not devices:
        raise SpvdbgError(" ".join(["No dispatch was recorded.", *_remarks(reasons, status), _likely_cause(journals)]))
    name = Counter(each.name for each in devices).most_common(1)[0][0]
    used = list({id(each): each for each in devices if each.name == name}.values())
    buffers: dict[str, Buffer] = {}
    steps: list[Converted] = []
    gaps: dict[str, tuple[int, ...]] = {}
    for index, journal in enumerate(journals):
        converter = Converter(journal, text_of(name), buffers, sum(each.launches for each in journals[:index]))
        steps += islice(converter, limits.STEPS.most - len(steps))
        gaps |= {what: (*gaps.get(what, ()), *numbers) for what, numbers in converter.gaps.items()}
    if len(steps) == limits.STEPS.most:
        reasons.append("steps")
    if not (launches := tuple(each.recorded for each in steps if each.recorded)):
        raise SpvdbgError(f"No dispatch could be recorded: the layer can't follow {', or '.join(gaps)}.")
    case = Case(linked(buffers), (), enabled=_enabled(used)).with_steps(each.step for each in steps)
    device = msgspec.json.decode(msgspec.json.encode(_described(used[0]), order="deterministic"))
    remarks = _remarks(reasons, status)
    if status is None or status < 0 or status >= _FIRST_WINDOWS_EXCEPTION:
        reasons.append("killed")
    commands = tuple(each.command for each in steps)
    return case.with_recording(Recording(device, launches, commands, gaps, remarks, reasons[0] if reasons else ""))


def _remarks(reasons: Sequence[CutShort], status: int | None) -> tuple[str, ...]:
    remarks = [WHY_CUT_SHORT[each] for each in dict.fromkeys(reasons)]
    if status is None:
        remarks.append("It is not known how the program ended.")
    elif status < 0:
        remarks.append(f"The program was ended by signal {-status} ({signal.strsignal(-status)}).")
    elif status:
        remarks.append(f"The program exited with status {status}.")
    return tuple(remarks)


def _devices_launched_on(journal: Journal) -> Iterator[Event]:
    first = next((each for each in journal.objects.values() if each.event == "device"), None)
    for launch in (each.event for each in journal.steps if each.event.event == "launch" and first):
        pipeline = journal.objects.get(launch.pipeline)
        yield from filter(None, [journal.objects[pipeline.device] if pipeline else first])


def _likely_cause(journals: Sequence[Journal]) -> str:
    if any(each.stopped for each in journals):
        return "Make more room, or choose later launches or fewer kernels with --launches or --kernel."
    if launches := sum(each.launches for each in journals):
        return f"The program made {launches:,}, and --launches or --kernel chose none of them."
    if any(each.objects for each in journals):
        return "The program created a Vulkan device, but ran no compute shader on it. Check that it chose the GPU."
    if journals:
        return "The program started Vulkan, but created no device. Check that it finds a driver, and is told to use it."
    return (
        "The program never started Vulkan through the system's loader. Check that it is built with Vulkan and told "
        "to use it, and that it doesn't run in a container, under sudo or with its environment cleared."
    )


def _enabled(devices: Sequence[Event]) -> Enabled:
    names = feature_names()
    features = (
        name
        for each in devices
        for type_, flags in each.features.items()
        for name, flag in zip(names[type_], flags, strict=True)
        if flag == "1"
    )
    extensions = (name for each in devices for name in each.extensions if name.replace("_", "").isalnum())
    return Enabled(frozenset(features), frozenset(name for name in extensions if name.startswith("VK_")))


def _described(device: Event) -> DeviceInfo:
    """With its limits, unless the program chose a driver that spvdbg doesn't find."""
    name = text_of(device.name)
    with Driver() as driver, suppress(SpvdbgError):
        if alike := [each for each in driver.available if each.name == name]:
            return replace(alike[0], subgroup_size=device.subgroup_size or alike[0].subgroup_size)
    return DeviceInfo(name, "gpu", "an unknown driver", device.subgroup_size or _USUAL_SUBGROUP_SIZE)
