"""A list of launches, printed as each is reached."""

import json
from collections.abc import Iterable, Mapping

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.case.names import shortened
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.explore.listing import ListedBuffer, ListedLaunch
from spvdbg.report.explore.values import launches, summary_json, summary_text, typed, value_json, value_text
from spvdbg.report.json import Json, device_json
from spvdbg.report.terminal import Page, terminal_width

_LONGEST_BRIEF = 32
_LEAD = len("constants  ")


def show_launches(
    listed: Iterable[ListedLaunch], case: Case, device: DeviceInfo, *, is_brief: bool = False
) -> ListedLaunch | None:
    """Gives the last."""
    count, last = 0, None
    for last in listed:
        count += 1
        (_brief if is_brief else _in_full)(last).print()
        if not is_brief:
            print()
    page = Page(terminal_width())
    how = "as recorded" if case.recording else "run"
    page.paragraph(" ".join([f"{count:,} of {launches(len(case.launches))}, {how} on {device}.", *_remarks(case)]))
    page.print()
    return last


def _remarks(case: Case) -> list[str]:
    if not case.recording:
        return []
    gaps = case.recording.gaps.items()
    left_out = (f"{len(numbers):,} more are left out: spvdbg can't record {what}." for what, numbers in gaps)
    return [*left_out, *case.recording.remarks]


def _grid(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def _brief(listed: ListedLaunch) -> Page:
    page = Page(terminal_width())
    results = (summary_text(each.result.whole, each.result.new) for each in listed.buffers if each.result)
    outcome = f"no result: {listed.problem}" if listed.problem else "; ".join(results)
    kernel = shortened(listed.kernel, _LONGEST_BRIEF)
    page.line(
        (f"{listed.launch:<5} {kernel:<{_LONGEST_BRIEF}} ", "bold"),
        (f"{_grid(listed.workgroups):<10} ", ""),
        (outcome, "red" if listed.writes_non_finite or listed.problem else ""),
        (f"  {shortened(listed.label)}".rstrip(), "dim"),
    )
    return page


def _in_full(listed: ListedLaunch) -> Page:
    page = Page(terminal_width())

    def row(lead: str, text: str, style: str = "") -> None:
        page.paragraph(text, style, lead=(lead.ljust(_LEAD), "dim"), indent=2, hang=_LEAD)

    size = f" of {_grid(listed.workgroup_size)}" if listed.workgroup_size else ""
    heading = f"launch {listed.launch}, {shortened(listed.kernel)}"
    page.line((heading, "bold"), (f", {_grid(listed.workgroups)} workgroups{size}", ""))
    row("label", shortened(listed.label))
    row("scalars", _assignments(listed.scalars))
    row("constants", _assignments(listed.constants))
    for each in listed.buffers:
        argument, result = each.argument, each.result
        alias = f" (buffer {shortened(argument.other_name)})" if argument.other_name else ""
        text = f"{shortened(each.name)}{alias}, {typed(each.dtype, each.shape)}"
        if argument.is_read and each.changed_by is not None:
            text += f", from launch {each.changed_by}"
        if result:
            text += f": {summary_text(result.whole, result.new)}; {result.changed:,} changed"
        is_alarming = result is not None and bool(result.new.nans or result.new.infinities)
        use = "reads" if not argument.is_written else "updates" if argument.is_read else "writes"
        row(use, text, "red" if is_alarming else "")
    row("no result", listed.problem, "red")
    return page


def _assignments(values: Mapping[str, Array]) -> str:
    return " ".join(f"{shortened(name)}={value_text(each).replace(' ', '')}" for name, each in values.items())


def stream_launches_json(listed: Iterable[ListedLaunch], case: Case, device: DeviceInfo) -> ListedLaunch | None:
    """One object, with a line for each launch. Gives the last."""
    gaps = case.recording.gaps if case.recording else {}
    facts = {
        "device": device_json(device),
        "recorded": case.recording is not None,
        "total": len(case.launches),
        "left_out": dict(gaps),
        "remarks": case.recording.remarks if case.recording else (),
    }
    last, opening = None, json.dumps(facts).removesuffix("}") + ', "launches": ['
    for each in listed:  # Nothing is printed before the first, since choosing them may fail.
        print("," if last else opening, json.dumps(_launch_json(each), allow_nan=False), sep="\n", end="")
        last = each
    print("" if last else opening, "]}", sep="\n")
    return last


def _launch_json(listed: ListedLaunch) -> Json:
    return {
        "launch": listed.launch,
        "kernel": listed.kernel,
        "label": listed.label,
        "file": listed.file,
        "workgroups": listed.workgroups,
        "workgroup_size": listed.workgroup_size,
        "scalars": {name: value_json(each) for name, each in listed.scalars.items()},
        "constants": {name: value_json(each) for name, each in listed.constants.items()},
        "buffers": [_buffer_json(each) for each in listed.buffers],
        "problem": listed.problem or None,
    }


def _buffer_json(listed: ListedBuffer) -> Json:
    argument, result = listed.argument, listed.result
    return {
        "name": listed.name,
        "buffer": argument.buffer,
        "set": argument.view.set if argument.view else None,
        "binding": argument.view.binding if argument.view else None,
        "dtype": listed.dtype,
        "shape": listed.shape,
        "read": argument.is_read,
        "written": argument.is_written,
        "changed_by": listed.changed_by,
        "result": result and {**summary_json(result.whole), "changed": result.changed, "new": summary_json(result.new)},
    }
