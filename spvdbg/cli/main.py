"""The `spvdbg` command."""

import argparse
import importlib
import io
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from spvdbg import __version__
from spvdbg.errors import SpvdbgError


class Command(NamedTuple):
    purpose: str
    example: str


# Each has a module of its name here, with `configure(parser)` and `execute(arguments) -> status`.
_GROUPS = {
    "To find the fault": {
        "bisect": Command("say what is wrong, where, and who must fix it", "bug"),
        "check": Command("look for faults in every kernel that a TVM script launches", "model.py"),
        "hunt": Command("find TVM's miscompiles, or your own pass's, with random programs", "--minutes 5"),
        "record": Command("run any Vulkan program, and save its compute work as a case", "--out bug -- ./program"),
    },
    "To look closer": {
        "run": Command("run a case and compare it with the expected values", "bug --assertions"),
        "lint": Command("list the rules of SPIR-V and Vulkan that a shader breaks", "kernel.spv"),
        "probe": Command("run on simple inputs, such as all zeros, and say what they show", "bug"),
        "trace": Command("find the first instruction whose value is wrong", "bug"),
        "diff": Command("compare two shaders, whatever their ids", "old.spv new.spv"),
        "roundtrip": Command("take a shader through GLSL and back", "kernel.spv -o new.spv --glsl kernel.comp"),
    },
    "To work on a kernel": {
        "launches": Command("list the launches, with their scalars and results", "bug --non-finite"),
        "print": Command("show the values at a line of a shader's source", "bug norm.comp:14 --launch 7"),
        "save": Command("store a launch's inputs and results for NumPy", "bug --launch 7 -o launch7.npz"),
        "try": Command("say which results an edited shader changes", "bug fixed.comp --kernel softmax"),
        "apply": Command("run a program with an edited shader", "bug fixed.comp --kernel softmax -- ./program"),
    },
    "To report a bug": {
        "reduce": Command("shrink a failing case or a recording for sending", "bug --out small"),
        "export": Command("write a case as an AmberScript test", "small --amber -o bug.amber"),
        "bench": Command("measure what a workaround costs", "bug --against spvdbg-out/bug/fixed"),
    },
    "To set up": {
        "init": Command("write a case to fill in for a bare shader", "kernel.spv --out bug"),
        "extract": Command("write out the shaders in a library that TVM compiled", "model.so -o shaders"),
        "devices": Command("list the devices, and the drivers' quirks that can be simulated", "--json"),
        "doctor": Command("check the set-up, or explain a log", "--log failure.txt"),
    },
}
COMMANDS = {name: each for group in _GROUPS.values() for name, each in group.items()}
COULD_NOT_RUN = 2
_INTRODUCTION = """\
For a failing TVM test, run `pytest --spvdbg`. For a TVM script, start with
`check`. For any other Vulkan program, `record` it and then `bisect`.

A case is a folder with shaders, their inputs, and the launches (dispatches)
that run them. `record` and `init` make one. Below, `bug` is a case."""
_SIGNALLED = 128


class _Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="spvdbg",
        description=f"Finds out why a Vulkan compute kernel gives wrong numbers.\n\n{_INTRODUCTION}\n\n{_overview()}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Exit status: 0 pass, 1 something was found, 2 could not run.",
    )
    parser.add_argument("--version", action="version", version=f"spvdbg {__version__}")
    commands = parser.add_subparsers(dest="chosen", metavar="COMMAND", required=True, help="one of those above")
    try:
        for name, (purpose, example) in COMMANDS.items():
            description = f"{purpose[0].upper()}{purpose[1:]}."
            subparser = commands.add_parser(name, description=description, epilog=f"Example: spvdbg {name} {example}")
            if words[:1] == [name]:  # the others stay unloaded
                command = importlib.import_module(f"spvdbg.cli.{name}")
                command.configure(subparser)
        arguments = parser.parse_args(words)

        from spvdbg.report.progress import showing_progress

        if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the console can't spell is no reason to fail
            sys.stdout.reconfigure(errors="backslashreplace")
        with _ending_on_signals(), showing_progress():
            _save_journals(arguments)
            return int(command.execute(arguments))
    except _Terminated as ending:
        return _fail("terminated.", _SIGNALLED + ending.number)
    except KeyboardInterrupt:
        return _fail("interrupted.", _SIGNALLED + signal.SIGINT)
    except BrokenPipeError:  # as under `| head`
        sys.stdout = None
        return COULD_NOT_RUN
    except SpvdbgError as error:
        return _fail(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}. Check the path, its permissions and the disk's free space.")
    except MemoryError:
        return _fail("This machine ran out of memory. Use smaller shapes, or fewer launches.")


def _overview() -> str:
    def listed(group: dict[str, Command]) -> Iterator[str]:
        return (f"  {name:10} {purpose}\n{'':15}spvdbg {name} {example}" for name, (purpose, example) in group.items())

    return "\n\n".join("\n".join([f"{title}:", *listed(group)]) for title, group in _GROUPS.items())


def _ending_on_signals() -> AbstractContextManager[None]:
    """As on Ctrl-C, so that children are ended, what is known is saved and temporary files are removed."""
    from spvdbg.output import STOP_SIGNALS, handling_signals

    def stop(number: int, _: object) -> None:
        raise _Terminated(number)

    return handling_signals(stop, [each for each in STOP_SIGNALS if each.name in ("SIGTERM", "SIGHUP")])


def _save_journals(arguments: argparse.Namespace) -> None:
    """Whichever command is first given what a killed `record` left makes a case of it."""
    from spvdbg.output import MANIFEST, has_journals

    for path in (each for name, each in vars(arguments).items() if isinstance(each, Path) and name != "out"):
        if has_journals(folder := path.parent if path.name == MANIFEST else path):
            from spvdbg.record.saving import recover

            recover(folder)


def _fail(message: str, status: int = COULD_NOT_RUN) -> int:
    from spvdbg.report.plain import printable

    print(f"spvdbg: {printable(message)}", file=sys.stderr)
    return status
