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
        is_inside = arguments.case.suffix != ".zip" and arguments.save.resolve().is_relative_to(folder.resolve())
        if is_inside and arguments.save.suffix != ".npz" and arguments.save.exists():  # as a shader would
            own.append(arguments.save)
        check_output_file(arguments.save, [arguments.case, *own])
    with common.chosen_device(arguments) as device:
        from spvdbg.case.reader import load_case
        from spvdbg.comparison.recorded.playback import device_for
        from spvdbg.diagnose.run import run_case

        case = load_case(arguments.case)
        run = run_case(
            case,
            device_for(case, device),
            checks=not arguments.no_checks,
            assertions=arguments.assertions,
            with_buffers=bool(arguments.save),
        )

    from spvdbg.case.npz import write_arrays
    from spvdbg.output import replacing
    from spvdbg.report.advice import bisect_command
    from spvdbg.report.commands.run import run_json, show_run

    if arguments.save and run.outcome.ok:
        with replacing(arguments.save) as draft:
            write_arrays(draft, run.outcome.buffers)
    if arguments.json:
        common.print_json(run_json(run))
    else:
        # A recording is bisected on the device that made it.
        show_run(run, bisect_command(arguments.case, None if case.recording else arguments.device), arguments.save)
    return int(not run.passed)
