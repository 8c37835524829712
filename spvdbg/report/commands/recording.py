"""What `spvdbg record` says when it is done, and `spvdbg reduce` of a recording."""

from pathlib import Path

from rich import filesize

from spvdbg.case.model import Case
from spvdbg.output import BLOBS
from spvdbg.report.advice import Advice, bisect_command
from spvdbg.report.json import Json
from spvdbg.report.terminal import Page, terminal_width
from spvdbg.report.text import as_text, write_step


def recording_text(case: Case, folder: Path) -> str:
    assert case.recording
    count, device = len(case.launches), case.recording.device["name"]
    said = [f"Recorded {count:,} {'launch' if count == 1 else 'launches'} on {device}, in {folder} ({_size(folder)})."]
    said += [
        f"{len(numbers):,} more are left out: spvdbg can't record {what}."
        for what, numbers in case.recording.gaps.items()
    ]
    privacy = (
        "It holds all that the shaders were given, such as weights and prompts, and may hold stale memory of the "
        "process. Before you send it, `spvdbg reduce` cuts it down to one launch."
    )
    text = as_text([" ".join([*said, *case.recording.remarks]), privacy], terminal_width())
    return _with_next_step(text, Advice("Find what is wrong.", bisect_command(folder)))


def _with_next_step(text: str, step: Advice) -> str:
    page = Page(terminal_width())
    write_step(page, "Next: ", step)
    return f"{text.rstrip()}\n\n{page}"


def cut_text(case: Case, folder: Path) -> str:
    numbers = " to ".join(map(str, dict.fromkeys(_numbers(case)[:1] + _numbers(case)[-1:])))
    held = f"It holds only the buffers that are used there: {', '.join(list(case.memories)[:8])}."
    text = as_text([f"Cut down to launch {numbers}, in {folder} ({_size(folder)}).", held], terminal_width())
    return _with_next_step(text, Advice("Before you send it, see what it shows by itself.", bisect_command(folder)))


def cut_json(case: Case, folder: Path) -> Json:
    return {"case": str(folder), "finished": True, "launch": _numbers(case)[-1], "launches": _numbers(case)}


def _numbers(case: Case) -> list[int]:
    assert case.recording
    return [each.number for each in case.recording.launches]


def _size(folder: Path) -> str:
    files = [*folder.iterdir(), *folder.glob(f"{BLOBS}/*")]
    return filesize.decimal(sum(each.stat().st_size for each in files if each.is_file()))
