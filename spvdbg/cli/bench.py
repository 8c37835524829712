"""`spvdbg bench`."""

import argparse
from pathlib import Path

from spvdbg.cli.common import add_case, add_device, add_json, chosen_device, print_json


def configure(parser: argparse.ArgumentParser) -> None:
    add_case(parser)
    parser.add_argument(
        "--against",
        type=Path,
        required=True,
        metavar="OTHER",
        help="another case, such as bisect's fixed/, or a shader to launch in place of the one with its entry name",
    )
    parser.add_argument("--runs", type=int, default=15, metavar="N", help="timed runs of each (default: %(default)s)")
    add_device(parser)
    add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with chosen_device(arguments) as chosen:
        from spvdbg.case.reader import load_case
        from spvdbg.comparison.good_shader import with_good_shader
        from spvdbg.comparison.oracle import with_expectation
        from spvdbg.comparison.recorded.playback import device_for
        from spvdbg.diagnose.bench import bench
        from spvdbg.report.commands.bench import bench_json, write_bench
        from spvdbg.report.terminal import Page, terminal_width
        from spvdbg.spirv.reader import load_module

        case = load_case(arguments.case)
        device = device_for(case, chosen)
        if arguments.against.suffix.lower() in (".spv", ".spvasm"):
            case = with_expectation(case, device.info)  # which the other shader must then meet too
            other = with_good_shader(case, load_module(arguments.against))
        else:
            other = load_case(arguments.against)
        result = bench(case, other, device, arguments.runs)
    if arguments.json:
        print_json(bench_json(result))
    else:
        page = Page(terminal_width())
        write_bench(page, result, str(arguments.case), str(arguments.against))
        page.print()
    return int(not (result.case.comparison.passed and result.other.comparison.passed))
