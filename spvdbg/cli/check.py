"""`spvdbg check`"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import nullcontext, redirect_stdout, suppress
from functools import partial
from pathlib import Path

from spvdbg.cli import common
from spvdbg.errors import SpvdbgError
from spvdbg.output import handling_signals
from spvdbg.tvm import launcher

_OUTER_PID = "SPVDBG_CHECK_OUTER_PID"
_SIGNALLED = 128
_WATCH_SECONDS = 0.5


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
    folder = (arguments.out or common.default_folder(arguments.script)).absolute()
    # A program that calls this, and may have set TVM up, wants its own process used.
    is_the_command = sys.argv[1:2] == ["check"] and "tvm" not in sys.modules
    if outer := os.environ.pop(_OUTER_PID, None):
        threading.Thread(target=_end_with, args=(int(outer),), daemon=True).start()
    elif is_the_command:
        return _outliving_a_crash(folder)
    return _check(arguments, folder)


def _end_with(pid: int) -> None:
    """A process that is killed can't pass that on. A pipe would tell too, but the standard ones are the script's."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        outer = psutil.Process(pid)
        while outer.is_running() and outer.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _outliving_a_crash(folder: Path) -> int:
    """Runs the command in another process. If TVM's compiler kills that, a second run stops short of the place."""
    from spvdbg.devices.worker import FAULTS
    from spvdbg.tvm.watching.crash_log import noted_step, unfinished_folder

    for is_last in False, True:
        process = _run_again()
        if process.returncode not in FAULTS:
            return _SIGNALLED - process.returncode if process.returncode < 0 else process.returncode
        left = unfinished_folder(folder, process.pid)
        if not (step := noted_step(left)) or is_last:
            break
        print(f"spvdbg: TVM crashed in {step}. The script runs again, as far as that.", file=sys.stderr)
    where = f"in {step}, which doesn't crash by itself" if step else "while TVM was not compiling"
    kept = f" Its shaders and last launches are in {left}." if left.exists() else ""
    raise SpvdbgError(f"The script crashed {where}.{kept} If a launch did that, try --device reference.")


def _run_again() -> "subprocess.Popen[bytes]":
    command = launcher.command("spvdbg.cli.main:main", *sys.argv[1:])
    process = subprocess.Popen(command, env=os.environ | {_OUTER_PID: str(os.getpid())}, close_fds=False)

    def pass_on(number: int, _: object) -> None:
        """A terminal gives Ctrl-C to both processes, and a second one would cut the answer short."""
        has_terminal = sys.platform == "win32" or any(map(os.isatty, range(3)))
        if signal.Signals(number).name in ("SIGTERM", "SIGHUP") or not has_terminal:
            process.send_signal(number)

    with handling_signals(pass_on):
        process.wait()
    return process


def _check(arguments: argparse.Namespace, folder: Path) -> int:
    from spvdbg.cli.bisect import print_diagnosis
    from spvdbg.diagnose.inquiry import Interrupted
    from spvdbg.tvm.testing.decorator import Options, run_recorded
    from spvdbg.tvm.watching import hooks

    hooks.install()
    options = Options(
        arguments.device, good=arguments.good, check=True, whole=arguments.whole, time_limit=arguments.time_limit
    )
    script = partial(_run_as_main, arguments.script.absolute(), arguments.words)
    try:
        with redirect_stdout(sys.stderr) if arguments.json else nullcontext():
            run, diagnosis = run_recorded(script, [], arguments.script.name, folder, options)
    except Interrupted as interrupted:
        print_diagnosis(interrupted.diagnosis, arguments.json)
        raise interrupted.__cause__ or interrupted from None
    has_answer = bool(run.log.launch_count or run.stopped_build)
    if run.error:
        print(f"The script failed: {run.complaint}", file=sys.stderr)
        if not has_answer or diagnosis is None:
            traceback.print_exception(run.error)
    if diagnosis is None or not has_answer:
        raise SpvdbgError("Nothing was checked. Give a script that gets as far as launching a Vulkan kernel with TVM.")
    print_diagnosis(diagnosis, arguments.json)
    return int(diagnosis.fails or run.error is not None)


def _run_as_main(script: Path, words: list[str]) -> None:
    argv, path = sys.argv, list(sys.path)
    sys.argv, sys.path[:] = [str(script), *words], [str(script.parent), *path]
    try:
        launcher.run_as_main(str(script), {})
    except SystemExit as ending:
        if ending.code:
            raise AssertionError(f"it exited with {ending.code!r}") from None
    finally:
        sys.argv, sys.path[:] = argv, path
