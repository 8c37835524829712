"""`spvdbg bisect`"""

import argparse
import logging
import os
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from spvdbg.cli import common
from spvdbg.devices.device import Device, Reference
from spvdbg.errors import SpvdbgError
from spvdbg.limits import DEFAULT_TIME_LIMIT

if TYPE_CHECKING:  # so that the workers start before NumPy is loaded
    from spvdbg.case.model import Case
    from spvdbg.diagnose.diagnosis import Diagnosis

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    common.add_device(parser)
    parser.add_argument("--good", type=Path, metavar="GOOD", help="a recording, a case or a shader known to be right")
    parser.add_argument(
        "--optimiser", metavar="COMMAND", help='what made the shader from the good one, as in "spirv-opt -O"'
    )
    parser.add_argument(
        "--observed", type=Path, metavar="RESULT.npz", help="from `run --save` on another machine: imitate its driver"
    )
    parser.add_argument(
        "--test",
        metavar="COMMAND",
        help="your own check of each edited copy, whose folder takes the place of {} or comes last. "
        "It exits with 0 if the result is right, and 125 if it can't tell",
    )
    parser.add_argument(
        "--repeats",
        type=common.count,
        metavar="N",
        help="runs to catch a fault that comes and goes (default: up to 31, in 2 s)",
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        default=DEFAULT_TIME_LIMIT,
        metavar="S",
        help="after so many seconds, answer with what is known (default: %(default)g)",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the report and the fixed case (default: spvdbg-out/CASE)"
    )
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.observed and arguments.device:
        log.warning("--observed chooses a simulated device by itself, so --device is not used.")
    with ExitStack() as opened:
        arguments.device = "reference" if arguments.observed else arguments.device
        device = opened.enter_context(common.chosen_device(arguments))
        reference = device if isinstance(device, Reference) else opened.enter_context(Reference(timeout=device.timeout))

        from spvdbg.case.model import Case
        from spvdbg.case.npz import read_arrays
        from spvdbg.case.reader import load_case
        from spvdbg.diagnose.accepted import project_acceptances
        from spvdbg.diagnose.bisect import bisect
        from spvdbg.diagnose.diagnosis import Saving
        from spvdbg.diagnose.inquiry import Interrupted
        from spvdbg.diagnose.portable import portable_case, portable_good
        from spvdbg.output import MANIFEST, check_free, is_free
        from spvdbg.report.folder import RESULT_NAMES, write_diagnosis

        case = load_case(arguments.case, needs_launch=False)
        folder = arguments.out or common.default_folder(arguments.case)
        common.check_apart(folder, arguments.case)
        check_free(folder, RESULT_NAMES)
        good = common.load_good(arguments.good) if arguments.good else None
        if isinstance(good, Case):
            common.check_apart(folder, arguments.good)
        if arguments.device and case.recording and not arguments.observed:
            _warn_if_unused(device, case, arguments)
        interrupt, portable = None, case
        try:
            diagnosis = bisect(
                case,
                device,
                good=good,
                optimiser=None if arguments.optimiser is None else _words(arguments.optimiser, "--optimiser"),
                observed=arguments.observed and read_arrays(arguments.observed, case.buffers),
                test=None if arguments.test is None else _words(arguments.test, "--test"),
                repeats=arguments.repeats,
                time_limit=arguments.time_limit,
                accepted=project_acceptances(Path()) if case.recording else (),
                reference=reference,
            )
            portable = case if arguments.observed else portable_case(diagnosis, case, device, reference)
        except Interrupted as interrupted:
            diagnosis, interrupt = interrupted.diagnosis, interrupted.__cause__
    good_run = portable_good(diagnosis, portable) if isinstance(good, Case) else None
    diagnosis = replace(diagnosis, saving=Saving(_replay(arguments), case=portable, good_run=good_run))
    if interrupt:  # Whoever presses Ctrl-C wants no wait for a report.
        print_diagnosis(diagnosis, arguments.json)
        raise interrupt
    fixed = folder / "fixed"
    had_fix = (fixed / MANIFEST).exists()
    try:
        # A folder of the user's own that is called `case` stays as it is.
        with_case = diagnosis.verdict != "pass" and is_free(folder, "case")
        diagnosis = write_diagnosis(
            diagnosis, folder, with_case=with_case, extra=partial(_copy_givens, arguments, with_case)
        )
    finally:  # a full disk must not cost the verdict
        print_diagnosis(diagnosis, arguments.json)
    if had_fix and not (fixed / MANIFEST).exists():
        log.warning("This report replaced an earlier one, whose fix in %s is gone. --out keeps them apart.", fixed)
    return int(diagnosis.fails)


def _warn_if_unused(device: Device, case: "Case", arguments: argparse.Namespace) -> None:
    from spvdbg.comparison.recorded.playback import device_for, recorded_device
    from spvdbg.devices.driver import is_same_device
    from spvdbg.report.wording import command_line

    assert case.recording
    if not is_same_device(device_for(case, device).info, recorded_device(case.recording)):
        command = command_line(["spvdbg", "run", str(arguments.case), "--device", arguments.device])
        log.warning("--device is not used: the recording was made on another. To replay it on this one: %s", command)


def print_diagnosis(diagnosis: "Diagnosis", as_json: bool) -> None:
    from spvdbg.report.json import diagnosis_json
    from spvdbg.report.text import show

    if as_json:
        common.print_json(diagnosis_json(diagnosis))
    else:
        show(diagnosis)


def _copy_givens(arguments: argparse.Namespace, with_case: bool, staging: Path) -> None:
    from spvdbg.case.reader import is_case
    from spvdbg.report.advice import GIVEN_FILES

    for flag, name in GIVEN_FILES.items() if with_case else ():
        if (file := getattr(arguments, flag.lstrip("-"))) and not is_case(file):
            (staging / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, staging / name)


def _words(command: str, flag: str) -> list[str]:
    try:
        # On Windows a backslash separates folders, and escapes nothing.
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise SpvdbgError(f"{flag}: {error}. Check the command's quotes.") from None


def _replay(arguments: argparse.Namespace) -> tuple[str, ...]:
    names = ["observed" if arguments.observed else "device", "good", "optimiser", "test", "repeats"]
    given = [(f"--{name}", str(value)) for name in names if (value := getattr(arguments, name))]
    return "spvdbg", "bisect", str(arguments.case), *(word for pair in given for word in pair)
