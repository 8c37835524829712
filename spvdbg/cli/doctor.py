"""`spvdbg doctor`."""

import argparse
import codecs
import io
import textwrap
from pathlib import Path

from spvdbg.cli.common import add_json, print_json
from spvdbg.errors import SpvdbgError
from spvdbg.report.plain import printable
from spvdbg.tvm.doctor.checks import SetupCheck, check_setup
from spvdbg.tvm.doctor.signatures import Match, match_log

_WIDTH = 79


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log", type=Path, metavar="FILE", help="explain a build or test log instead")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("spvdbg-out", "doctor"),
        metavar="DIR",
        help="where a failed stage's files are kept (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout", type=float, default=120, metavar="S", help="seconds that TVM may take (default: %(default)g)"
    )
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.log:
        return _explain_log(arguments.log, arguments.json)
    if not arguments.timeout > 0:
        raise SpvdbgError(f"The timeout is {arguments.timeout:g}. Give a number of seconds above 0.")
    checks = []
    for check in check_setup(arguments.out, arguments.timeout):
        checks.append(check)
        if not arguments.json:
            _print_check(check)
    if arguments.json:
        print_json({"stages": [vars(each) | {"artefacts": each.artefacts and str(each.artefacts)} for each in checks]})
    return 0 if checks[-1].passed else 1


def _print_check(check: SetupCheck) -> None:
    _print_wrapped(f"{'ok' if check.passed else 'FAILED':8}{check.stage:14}", check.detail)
    if not check.passed:
        print()
        _print_wrapped("Next: ", check.next_step)
    if check.artefacts:
        _print_wrapped("Kept: ", str(check.artefacts))


def _explain_log(log: Path, as_json: bool) -> int:
    with log.open("rb") as stream:  # PowerShell's `>` writes UTF-16
        wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        matches = match_log(io.TextIOWrapper(stream, "utf-16" if wide else "utf-8", errors="replace"))
    if as_json:
        print_json({"matches": [_match_json(each) for each in matches]})
    elif not matches:
        print("No known signature is in this log. `spvdbg doctor` checks the set-up.")
    else:
        for index, match in enumerate(matches):
            if index:
                print()
            _print_match(match)
    return 1 if matches else 0


def _match_json(match: Match) -> dict[str, object]:
    name, _, meaning, next_step = match.signature
    return vars(match) | {"signature": name, "meaning": meaning, "next_step": next_step}


def _print_match(match: Match) -> None:
    others = f", and {match.count - 1:,} more" if match.count > 1 else ""
    print(f"{match.signature.name}  line {match.line_number}{others}")
    _print_wrapped("  > ", match.line[:220])
    _print_wrapped("  ", match.signature.meaning)
    _print_wrapped("  Next: ", match.signature.next_step)


def _print_wrapped(label: str, text: str) -> None:
    wrapper = textwrap.TextWrapper(_WIDTH, label, " " * len(label), break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(text)), flush=True)
