"""`spvdbg save`"""

import argparse
from contextlib import nullcontext
from pathlib import Path

from spvdbg.cli import choosing, common
from spvdbg.cli.files import check_output_file
from spvdbg.errors import SpvdbgError


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    choosing.add_launch(parser, "its number in the whole program (default: the only one)")
    parser.add_argument("-o", dest="output", type=Path, required=True, metavar="FILE.npz", help="the file to write")
    common.add_device(parser)
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.output.suffix != ".npz":
        raise SpvdbgError(f"{arguments.output} would be in NumPy's .npz format. Give it a name that ends in .npz.")
    folder = arguments.case if arguments.case.is_dir() else arguments.case.parent
    check_output_file(arguments.output, [arguments.case, folder / "inputs.npz", folder / "expected.npz"])

    from spvdbg.case.npz import write_arrays
    from spvdbg.case.reader import load_case
    from spvdbg.explore.arrays import launch_arrays
    from spvdbg.explore.reaching import whose_values
    from spvdbg.output import replacing
    from spvdbg.report.explore.arrays import arrays_json, arrays_page

    case = load_case(arguments.case)
    if arguments.launch is None and len(case.launches) != 1:
        raise SpvdbgError(f"The case has {len(case.launches):,} launches. Choose one with --launch N.")
    number = case.number_of(0) if arguments.launch is None else arguments.launch
    with choosing.device_unless_recorded(arguments, bool(case.recording)) or nullcontext() as device:
        arrays, info = launch_arrays(case, number, device), whose_values(case, device)
    with replacing(arguments.output) as draft:
        write_arrays(draft, arrays)
    if arguments.json:
        common.print_json(arrays_json(arrays, number, info, arguments.output))
    else:
        arrays_page(arrays, number, info, arguments.output).print()
    return 0
