"""`spvdbg export`."""

import argparse
import logging
import sys
from pathlib import Path

from spvdbg.cli.common import add_case
from spvdbg.cli.files import check_output_file

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_case(parser)
    parser.add_argument("--amber", action="store_true", required=True, help="as AmberScript")
    parser.add_argument("-o", "--out", type=Path, metavar="FILE", help="where to write it (default: standard output)")


def execute(arguments: argparse.Namespace) -> int:
    from spvdbg.case.reader import load_case
    from spvdbg.comparison.oracle import with_expectation
    from spvdbg.output import replacing
    from spvdbg.report.amber.script import amber_lines, check_exportable, unnamed_features
    from spvdbg.report.plain import printable

    case = load_case(arguments.case)
    check_exportable(case)
    if arguments.out:
        inputs = arguments.case.iterdir() if arguments.case.is_dir() else [arguments.case]
        check_output_file(arguments.out, (each for each in inputs if each.suffix != ".amber"))
    for feature in unnamed_features(case):
        log.warning("AmberScript can't ask for %s, so Amber will run the test with that feature off.", feature)
    lines = (printable(line) + "\n" for line in amber_lines(with_expectation(case)))
    if arguments.out:
        with replacing(arguments.out) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(lines)
        print(printable(f"Wrote {arguments.out}"))
    else:
        sys.stdout.writelines(lines)
    return 0
