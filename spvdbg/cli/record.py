"""`spvdbg record`"""

import argparse
import re
import sys
from pathlib import Path

from spvdbg.errors import SpvdbgError
from spvdbg.output import numbered

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="becomes the case (default: spvdbg-out/PROGRAM-recording)"
    )
    parser.add_argument("--replace", action="store_true", help="replace a recording that is in that folder already")
    parser.add_argument(
        "--launches", type=_span, default=(0, None), metavar="A:B", help="from dispatch A up to B, counting from 0"
    )
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="NAME",
        help="only those with this in their entry point, debug name or label. It can be repeated",
    )
    parser.add_argument(
        "--max-size", type=_size, default="32G", metavar="SIZE", help="stop recording at this size (default: 32G)"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program and its arguments")


def execute(arguments: argparse.Namespace) -> int:
    if not (command := arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command):
        raise SpvdbgError("There is no program to record. Give it last: spvdbg record --out bug -- ./program")
    from spvdbg.record.environment import Selection
    from spvdbg.record.program import record
    from spvdbg.report.commands.recording import recording_text
    from spvdbg.report.progress import clear_progress

    folder = arguments.out or Path("spvdbg-out", f"{Path(command[0]).stem}-recording")
    if not arguments.out and not arguments.replace:
        folder = next(each for each in numbered(folder) if _is_unused(each))
    first, stop = arguments.launches
    selection = Selection(first, stop, tuple(arguments.kernel), arguments.max_size)
    case, status = record(command, folder, selection, replace=arguments.replace)
    clear_progress()
    print(recording_text(case, folder), file=sys.stderr)
    return status


def _is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _span(text: str) -> tuple[int, int | None]:
    if text.isdecimal():
        return int(text), int(text) + 1
    if not (found := re.fullmatch(r"([0-9]*):([0-9]*)", text)) or (found[2] and int(found[1] or 0) >= int(found[2])):
        raise argparse.ArgumentTypeError("give one number, or a range such as 100:200, 100: or :200")
    return int(found[1] or 0), int(found[2]) if found[2] else None


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([KMG]?)(I?B)?", text.upper())):
        raise argparse.ArgumentTypeError("give a size such as 500M or 2G")
    return int(float(found[1]) * _UNITS[found[2]])
