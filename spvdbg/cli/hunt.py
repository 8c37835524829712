"""`spvdbg hunt`"""

import argparse
import logging
import math
import random
from pathlib import Path
from typing import TYPE_CHECKING

from spvdbg.cli import common
from spvdbg.errors import SpvdbgError
from spvdbg.report.progress import clear_progress

if TYPE_CHECKING:
    from spvdbg.hunt.findings.records import HuntEntry, HuntRecord

_DEFAULT_MINUTES, _DEFAULT_TIMEOUT = 10.0, 120.0
_OF_A_HUNT = ("minutes", "programs", "seed", "files", "only_pass", "workers", "timeout")
log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=_above_zero, metavar="M", help="start no program after that (default: 10)")
    parser.add_argument("--programs", type=common.count, metavar="N", help="try so many, however long that takes")
    parser.add_argument("--seed", type=int, metavar="N", help="it decides the programs (default: a new one)")
    parser.add_argument(
        "--import", dest="files", action="append", type=Path, metavar="FILE.py", help="run it first, in every worker"
    )
    parser.add_argument(
        "--pass", dest="only_pass", metavar="NAME", help="check only this pass, and stop at its first fault"
    )
    parser.add_argument("--workers", type=common.count, metavar="N", help="default: one for each core")
    parser.add_argument(
        "--timeout", type=_above_zero, metavar="S", help="seconds that one program may take (default: 120)"
    )
    parser.add_argument(
        "--merge", nargs="+", type=Path, metavar="DIR", help="add these hunts to --out, and try nothing"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("spvdbg-out", "hunt"), metavar="DIR", help="default: %(default)s"
    )
    common.add_json(parser)


def _above_zero(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a number above 0")
    return float(text)


def execute(arguments: argparse.Namespace) -> int:
    return _merge(arguments) if arguments.merge else _hunt(arguments)


def _merge(arguments: argparse.Namespace) -> int:
    from spvdbg.hunt.findings.folder import check_usable, merge_into
    from spvdbg.hunt.findings.records import records_in

    if any(getattr(arguments, each) is not None for each in _OF_A_HUNT):
        raise SpvdbgError("--merge tries no programs, so it takes only --out and --json. Hunt in a command of its own.")
    check_usable(arguments.out)
    merge_into(arguments.out, arguments.merge)
    return _report(records_in(arguments.out), arguments)


def _hunt(arguments: argparse.Namespace) -> int:
    from spvdbg.diagnose.accepted import project_acceptances
    from spvdbg.hunt.campaign import Campaign, HuntOptions

    for file in arguments.files or ():
        if not (file.is_file() and file.suffix == ".py"):
            raise SpvdbgError(f"--import: {file} is no Python file. Name one that ends in .py.")
    options = HuntOptions(
        random.randrange(1_000_000) if arguments.seed is None else arguments.seed,
        arguments.out,
        arguments.minutes or (math.inf if arguments.programs else _DEFAULT_MINUTES),
        arguments.programs,
        [each.resolve() for each in arguments.files or ()],
        arguments.only_pass,
        arguments.workers,
        arguments.timeout or _DEFAULT_TIMEOUT,
        project_acceptances(Path()),
    )
    campaign = Campaign(options, _say_start, _say_entry)
    try:
        campaign.run()
    except KeyboardInterrupt:
        if (arguments.out / campaign.record.file_name).exists() and campaign.record.tvm:
            _report([campaign.record], arguments)
        raise
    status = _report([campaign.record], arguments)
    if not status and not {"right", "faulty"} & campaign.record.outcomes.keys():
        changed = f" that {options.only_pass} changes" if options.only_pass else ""
        raise SpvdbgError(f"No program{changed} was checked. The report says why. A longer hunt may reach one.")
    return status


def _say_start(record: "HuntRecord") -> None:
    log.warning("hunting in TVM %s, with seed %d.", record.tvm, record.seed)


def _say_entry(entry: "HuntEntry") -> None:
    if entry.section == "findings":
        clear_progress()
        log.warning("program %d: %s", entry.program, entry.name)


def _report(records: "list[HuntRecord]", arguments: argparse.Namespace) -> int:
    from spvdbg.hunt.findings.folder import PAGE
    from spvdbg.hunt.findings.listing import hunt_json, hunt_text
    from spvdbg.hunt.findings.records import merged

    if arguments.json:
        common.print_json(hunt_json(records, arguments.out, PAGE))
    else:
        clear_progress()
        print("\n".join(hunt_text(records, arguments.out, PAGE)))
    # A pass that can't compile a program is at fault. TVM as a whole has such errors in any hunt.
    has_pass = any(each.only_pass for each in records)
    return int(any(has_pass or each.section == "findings" for each in merged(records)))
