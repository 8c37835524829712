"""`spvdbg run`"""

import argparse
from pathlib import Path

from spvdbg.cli import common
from spvdbg.cli.files import check_output_file


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    common.add_device(parser)
    parser.add_argument("--save", type=Path, metavar="RESULT.npz", help="store every buffer by name")
    parser.add_argument("--no-checks", action="store_true", help="switch off the reference executor's checks")
    parser.add_argument(
        "--assertions", action="store_true", help="check for overruns, NaNs and overflows on the device"
    )
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.save:
        folder = arguments.case if arguments.case.is_dir() else arguments.case.parent
        own = [folder / name for name in ("case.json", "inputs.npz", "expected.npz")]
        if arguments.save.suffix != ".npz" and arguments.save.resolve().is_relative_to(folder.resolve()):
            own += [arguments.save] * (arguments.save.exists() and arguments.case.suffix != ".zip")  # as a shader would
        check_output_file(arguments.save, [arguments.case, *own])
    with common.chosen_device(arguments) as device:
        from spvdbg.case.reader import load_case
        from spvdbg.diagnose.run import run_case

        run = run_case(
            load_case(arguments.case), device, checks=not arguments.no_checks, assertions=arguments.assertions
        )

    from spvdbg.case.npz import write_arrays
    from spvdbg.output import replacing
    from spvdbg.report.run import run_json, show_run

    if arguments.save and run.outcome.ok:
        with replacing(arguments.save) as draft:
            write_arrays(draft, run.outcome.buffers)
    if arguments.json:
        common.print_json(run_json(run))
    else:
        show_run(run)
    return int(not run.passed)
