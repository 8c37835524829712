"""`spvdbg trace`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from spvdbg.cli.common import add_case, add_device, add_json, chosen_device, load_good, print_json
from spvdbg.devices.device import Reference


def configure(parser: argparse.ArgumentParser) -> None:
    add_case(parser)
    add_device(parser)
    question = parser.add_mutually_exclusive_group()
    question.add_argument(
        "--good", type=Path, metavar="GOOD", help="find where a shader first differs from this one, or from this run's"
    )
    question.add_argument("--element", metavar="BUFFER[i,j]", help="show where this element comes from")
    question.add_argument("--nan", action="store_true", help="find the first NaN")
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with ExitStack() as stack:
        is_plain = arguments.good is None and arguments.element is None and not arguments.nan
        reference = stack.enter_context(Reference((), arguments.timeout)) if is_plain else None
        device = stack.enter_context(chosen_device(arguments))

        from spvdbg.case.reader import load_case
        from spvdbg.comparison.recorded.playback import device_for
        from spvdbg.report.commands.trace import trace_json, trace_page
        from spvdbg.report.terminal import terminal_width
        from spvdbg.trace.against_good import trace_mismatch
        from spvdbg.trace.difference import first_difference
        from spvdbg.trace.element import Element
        from spvdbg.trace.nan import first_nan
        from spvdbg.trace.origin import origin_of

        case = load_case(arguments.case)
        device = device_for(case, device)
        if reference:
            found = first_difference(case, device, reference)
        elif arguments.good:
            found = trace_mismatch(case, load_good(arguments.good), device)
        elif arguments.nan:
            found = first_nan(case, device)
        else:
            found = origin_of(case, device, Element.parse(arguments.element, case))
    found = found.numbered_as_in(case)
    if arguments.json:
        print_json(trace_json(found))
    else:
        trace_page(found, terminal_width()).print()
    return 0 if found.result in ("pass", "origin") else 1
