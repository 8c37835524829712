"""Makes one case of the journals of a program's processes."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from spvdbg.case.buffers import linked
from spvdbg.case.model import Case, Enabled
from spvdbg.case.recording import WHY_CUT_SHORT, CutShort, Recording
from spvdbg.case.steps import Launch, Step
from spvdbg.devices.driver import Driver
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.errors import SpvdbgError
from spvdbg.record.enabled import of_device
from spvdbg.record.journal import Event, Journal, text_of
from spvdbg.record.steps import Converted, Draft, JournalConverter
from spvdbg.record.unchecked import of_checks_left_out

_USUAL_SUBGROUP_SIZE = 32
_FIRST_WINDOWS_EXCEPTION = 0xC0000000


def assemble(journals: Sequence[Journal], status: int | None) -> Case:
    """`status` is the program's, as `subprocess` gives it. It is None if nobody saw the program end."""
    reasons: list[CutShort] = [reason for each in journals for reason in (each.stopped, *each.partial) if reason]
    if not (devices := [device for journal in journals for device in _devices_used(journal)]):
        raise SpvdbgError(" ".join(["No dispatch was recorded.", *_remarks(reasons, status), _likely_cause(journals)]))
    name = Counter(each.name for each in devices).most_common(1)[0][0]
    device = next(each for each in devices if each.name == name)
    draft = Draft(text_of(name))
    converters = [JournalConverter(each, draft) for each in journals]
    for converter in converters:
        converter.add_steps()
    for converter in converters:  # last, since nothing after a launch that never finished can be checked
        converter.add_uncompiled()
    if draft.cut_short:
        reasons.append(draft.cut_short)
    remarks = *of_checks_left_out(journals, draft), *_remarks(reasons, status)
    if status is None or status < 0 or status >= _FIRST_WINDOWS_EXCEPTION:
        reasons.append("killed")
    recording = Recording(
        msgspec.json.decode(msgspec.json.encode(_described(device), order="deterministic")),
        tuple(each.recorded for each in draft.steps if each.recorded),
        tuple(each.command for each in draft.steps),
        {what: tuple(numbers) for what, numbers in draft.gaps.items()},
        remarks,
        reasons[0] if reasons else "",
        tuple(each.queue for each in draft.steps),
        tuple(draft.host_accesses),
        tuple(draft.invalid_transfers),
        () if draft.gaps else tuple(draft.fresh_images),  # A launch that is left out may have written them.
    )
    return _case(draft, device).with_recording(recording)


def _case(draft: Draft, device: Event) -> Case:
    """It enables all that any launch had, and each launch lists what it lacked of that."""
    own = {each.enabled for each in draft.steps if each.enabled} or {of_device(device)}
    features = frozenset(name for each in own for name in each.features)
    extensions = frozenset(name for each in own for name in each.extensions)
    lacking = {each: (features - each.features) | (extensions - each.extensions) for each in own}

    def with_own_features(converted: Converted) -> Step:
        if isinstance(converted.step, Launch) and converted.enabled and lacking[converted.enabled]:
            return replace(converted.step, disabled=lacking[converted.enabled])
        return converted.step

    case = Case(linked(draft.buffers), (), enabled=Enabled(features, extensions))
    return case.with_steps(map(with_own_features, draft.steps))


def _remarks(reasons: Sequence[CutShort], status: int | None) -> tuple[str, ...]:
    remarks = [WHY_CUT_SHORT[each] for each in dict.fromkeys(reasons)]
    if status is None:
        remarks.append("It is not known how the program ended.")
    elif status < 0:
        remarks.append(f"The program was ended by signal {-status} ({signal.strsignal(-status)}).")
    elif status:
        remarks.append(f"The program exited with status {status}.")
    return tuple(remarks)


def _devices_used(journal: Journal) -> Iterator[Event]:
    """One for each launch. That of a launch with a gap is not known, and taken to be the first."""
    first = next((each for each in journal.objects.values() if each.event == "device"), None)
    for launch in (each.event for each in journal.steps if each.event.event == "launch"):
        if device := journal.objects[journal.objects[launch.pipeline].device] if launch.pipeline else first:
            yield device
    yield from (journal.objects[each.device] for each in journal.uncompiled)


def _likely_cause(journals: Sequence[Journal]) -> str:
    if any(each.stopped in ("size", "disk", "memory", "steps") for each in journals):
        return "Make more room, or choose later launches or fewer kernels with --launches or --kernel."
    if any(each.stopped in ("lost", "unfollowed", "torn") for each in journals):
        return "That was before its first launch had finished."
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


def _described(device: Event) -> DeviceInfo:
    """With its limits, unless the program chose a driver that spvdbg doesn't find."""
    name = text_of(device.name)
    with Driver() as driver, suppress(SpvdbgError):
        if alike := [each for each in driver.available if each.name == name]:
            return replace(alike[0], subgroup_size=device.subgroup_size or alike[0].subgroup_size)
    return DeviceInfo(name, "gpu", "an unknown driver", device.subgroup_size or _USUAL_SUBGROUP_SIZE)
