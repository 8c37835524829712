"""`spvdbg launches`"""

import argparse
from contextlib import nullcontext

from spvdbg.cli import choosing, common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    choosing.add_launches(parser)
    choosing.add_kernel(parser)
    parser.add_argument("--non-finite", action="store_true", help="only those that write a NaN or an infinity")
    parser.add_argument("--brief", action="store_true", help="one line for each")
    common.add_device(parser)
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    from spvdbg.case.reader import load_case
    from spvdbg.errors import SpvdbgError
    from spvdbg.explore.listing import list_launches
    from spvdbg.explore.reaching import whose_values
    from spvdbg.report.explore.listing import show_launches, stream_launches_json

    if arguments.brief and arguments.json:
        raise SpvdbgError("--brief shortens the text, and --json prints none. Give one of them.")
    case = load_case(arguments.case)
    with choosing.device_unless_recorded(arguments, bool(case.recording)) or nullcontext() as device:
        listed = list_launches(
            case, device, launches=arguments.launches, kernel=arguments.kernel, non_finite=arguments.non_finite
        )
        if arguments.json:
            last = stream_launches_json(listed, case, whose_values(case, device))
        else:
            last = show_launches(listed, case, whose_values(case, device), is_brief=arguments.brief)
    return int(last is not None and (arguments.non_finite or bool(last.problem)))
