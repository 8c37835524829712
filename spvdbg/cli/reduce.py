"""`spvdbg reduce`."""

import argparse
import logging
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from spvdbg.cli.common import add_case, add_device, add_json, check_apart, chosen_device, default_folder, print_json
from spvdbg.devices.device import Device, Reference
from spvdbg.errors import SpvdbgError

if TYPE_CHECKING:
    from spvdbg.case.model import Case

_SECONDS_BETWEEN_SAVES = 2.0

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_case(parser)
    add_device(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="becomes the case (default: spvdbg-out/NAME-reduced)")
    parser.add_argument("--jobs", type=int, metavar="N", help="tries at a time (default: one for each CPU, at most 4)")
    parser.add_argument(
        "--launch", type=int, metavar="N", help="of a recording, the one to keep (default: the culprit)"
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.jobs is not None and not 1 <= arguments.jobs <= 64:
        raise SpvdbgError(f"--jobs is {arguments.jobs}. Give a number from 1 to 64.")
    with Reference((), arguments.timeout) as reference, chosen_device(arguments) as device:
        return _reduce(arguments, device, reference)


def _reduce(arguments: argparse.Namespace, device: Device, reference: Reference) -> int:
    from spvdbg.case.reader import load_case
    from spvdbg.case.writer import CASE_FILES, save_case, shader_files
    from spvdbg.comparison.recorded.playback import device_for
    from spvdbg.output import check_free
    from spvdbg.reduce.reduction import reductions
    from spvdbg.report.commands.reduce import reduction_json, reduction_page
    from spvdbg.report.terminal import terminal_width

    case, folder = load_case(arguments.case), arguments.out or default_folder(arguments.case, "-reduced")
    device = device_for(case, device)
    if arguments.case.resolve() in (folder.resolve(), folder.resolve() / "case.json"):
        raise SpvdbgError(f"{folder} is the case itself, which would be lost. Name another folder with --out.")
    check_apart(folder, arguments.case)
    check_free(folder, [*CASE_FILES, *shader_files(case).values()])
    if arguments.launch is not None or (case.recording and len(case.launches) > 1):
        if arguments.jobs:
            log.warning("--jobs is not used: a recording is first cut down to one launch. Reduce that again.")
        return _cut(arguments, case, folder, device, reference)
    best, finished, saved_at = None, False, float("-inf")
    try:
        with closing(reductions(case, device, reference, arguments.jobs)) as steps:
            for best in steps:
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:  # in case the process is killed outright
                    save_case(best.case, folder)
                    saved_at = time.monotonic()
        finished = True
    finally:
        if best:
            save_case(best.case, folder)
            if arguments.json:
                print_json(reduction_json(best, folder, finished=finished))
            else:
                reduction_page(best, folder, terminal_width(), finished=finished).print()
    if best is None:
        raise SpvdbgError(_why_nothing(case, device))
    return 0


def _why_nothing(case: "Case", device: Device) -> str:
    said = (
        f"{device.info} agrees with the reference executor, so there is nothing to reduce: "
        "a shader is shrunk only to show a driver's bug."
    )
    if case.recording:
        return f"{said} For any other fault, this one launch is as small as it gets."
    return f"{said} If another device gets it wrong, name that with --device."


def _cut(arguments: argparse.Namespace, case: "Case", folder: Path, device: Device, reference: Reference) -> int:
    from spvdbg.case.writer import save_case
    from spvdbg.reduce.recording import for_sending
    from spvdbg.report.commands.recording import cut_json, cut_text
    from spvdbg.report.wording import command_line

    out = ["--out", str(arguments.out)] if arguments.out else []
    with_launch = command_line(["spvdbg", "reduce", str(arguments.case), "--launch", "N", *out])
    part = for_sending(case, arguments.launch, device, reference, with_launch)
    save_case(part, folder)
    if arguments.json:
        print_json(cut_json(part, folder))
    else:
        print(cut_text(part, folder))
    return 0
