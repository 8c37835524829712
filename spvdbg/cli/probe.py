"""`spvdbg probe`"""

import argparse
import runpy
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from spvdbg.cli import common
from spvdbg.devices.driver import open_device
from spvdbg.errors import SpvdbgError


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    common.add_device(parser)
    side = parser.add_argument_group(
        "the trusted side (default: the reference executor)"
    ).add_mutually_exclusive_group()
    side.add_argument("--trusted", metavar="D", help="another device")
    side.add_argument("--good", type=Path, metavar="SHADER", help="a shader that is known to be right")
    side.add_argument(
        "--function", metavar="FILE.py:NAME", help="your function from the inputs, by name, to the output"
    )
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with ExitStack() as opened:
        device = opened.enter_context(common.chosen_device(arguments))
        other = arguments.trusted and opened.enter_context(open_device(arguments.trusted, timeout=arguments.timeout))

        from spvdbg.case.reader import load_case
        from spvdbg.diagnose.probe import probe
        from spvdbg.report.json import probing_json
        from spvdbg.report.text import show
        from spvdbg.spirv.reader import load_module

        case, good = load_case(arguments.case), arguments.good and load_module(arguments.good)
        probing = probe(case, device, other or good or (_function(arguments.function) if arguments.function else None))
    if arguments.json:
        common.print_json(probing_json(probing))
    else:
        show(probing)
    results = {each.result for each in probing.probes}
    return 1 if results & {"wrong", "crash", "hang"} else 0 if "right" in results else 2


def _function(place: str) -> Callable[..., object]:
    file, _, name = place.rpartition(":")
    if not Path(file).is_file():
        raise SpvdbgError(f"--function {place}: there is no such file. Write it as FILE.py:NAME.")

    def blame(error: Exception) -> SpvdbgError:
        return SpvdbgError(
            f"--function {place} raised {error!r}. It gets each buffer that has starting contents, by name."
        )

    try:
        function = runpy.run_path(file)[name]
    except Exception as error:
        raise SpvdbgError(f"--function {place} could not be loaded ({error!r}). Check the file and the name.") from None

    def guarded(**inputs: object) -> object:
        try:
            return function(**inputs)
        except Exception as error:
            raise blame(error) from None

    guarded.__name__ = name
    return guarded
