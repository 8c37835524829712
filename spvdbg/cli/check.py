"""`spvdbg check`"""

import argparse
import runpy
import sys
import traceback
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path

from spvdbg.cli import common
from spvdbg.errors import SpvdbgError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="run the launches on this device (default: TVM's own)")
    parser.add_argument("--good", metavar="BUILD|D", help="an exported library, shaders or a device known to be right")
    parser.add_argument("--whole", action="store_true", help="save every launch, as the case `program`")
    parser.add_argument(
        "--time-limit", type=common.count, default=3600, metavar="S", help="then end with what is known (default: 3600)"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="for the report (default: spvdbg-out/SCRIPT)")
    common.add_json(parser)
    parser.add_argument("script", type=Path, metavar="SCRIPT.py", help="it runs in this Python, as __main__")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own arguments")


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.script.is_file():
        raise SpvdbgError(f"{arguments.script} is no file. Name a Python script that runs TVM on Vulkan.")
    from spvdbg.cli.bisect import print_diagnosis
    from spvdbg.diagnose.inquiry import Interrupted
    from spvdbg.tvm.testing.decorator import Options, run_recorded
    from spvdbg.tvm.watching import hooks

    hooks.install()
    options = Options(
        arguments.device, good=arguments.good, check=True, whole=arguments.whole, time_limit=arguments.time_limit
    )
    folder = (arguments.out or common.default_folder(arguments.script)).absolute()
    script = partial(_run_as_main, arguments.script.absolute(), arguments.words)
    try:
        with redirect_stdout(sys.stderr) if arguments.json else nullcontext():
            run, diagnosis = run_recorded(script, [], arguments.script.name, folder, options)
    except Interrupted as interrupted:
        print_diagnosis(interrupted.diagnosis, arguments.json)
        raise interrupted.__cause__ or interrupted from None
    if run.error:
        print(f"The script failed: {run.complaint}", file=sys.stderr)
        if not run.log.launch_count or diagnosis is None:
            traceback.print_exception(run.error)
    if diagnosis is None or not run.log.launch_count:
        raise SpvdbgError("Nothing was checked. Give a script that gets as far as launching a Vulkan kernel with TVM.")
    print_diagnosis(diagnosis, arguments.json)
    return int(diagnosis.fails or run.error is not None)


def _run_as_main(script: Path, words: list[str]) -> None:
    argv, path = sys.argv, list(sys.path)
    sys.argv, sys.path[:] = [str(script), *words], [str(script.parent), *path]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise AssertionError(f"it exited with {ending.code!r}") from None
    finally:
        sys.argv, sys.path[:] = argv, path
