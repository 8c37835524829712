"""Arguments that choose launches and kernels, and those that give an edited shader."""

import argparse
import re
import sys
from pathlib import Path

from spvdbg.devices.device import DEFAULT_TIMEOUT, Device
from spvdbg.devices.driver import open_device
from spvdbg.errors import SpvdbgError


def span(text: str) -> range:
    """An argument's type: A:B, with either left out, or one number."""
    if re.fullmatch(r"[0-9]{1,18}", text):
        return range(int(text), int(text) + 1)
    found = re.fullmatch(r"([0-9]{0,18}):([0-9]{0,18})", text)
    if not found or not (chosen := range(int(found[1] or 0), int(found[2] or sys.maxsize))):
        raise argparse.ArgumentTypeError("give one number, or a range such as 100:200, 100: or :200")
    return chosen


def add_launch(parser: argparse.ArgumentParser, purpose: str, *, required: bool = False) -> None:
    parser.add_argument("--launch", type=int, metavar="N", required=required, help=purpose)


def add_launches(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--launches", type=span, metavar="A:B", help="from launch A up to B, by their numbers in the whole program"
    )


def add_kernel(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kernel", metavar="NAME", help="the kernel of this name, or else those with this in their name or label"
    )


def add_compiling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="a macro for GLSL"
    )
    parser.add_argument(
        "-I", dest="includes", action="append", default=[], type=Path, metavar="DIR", help="a folder for #include"
    )


def device_unless_recorded(arguments: argparse.Namespace, is_recording: bool) -> Device | None:
    """For a command that takes a recording's values as they are."""
    if not is_recording:
        return open_device(arguments.device, timeout=arguments.timeout)
    if arguments.device is not None or arguments.timeout != DEFAULT_TIMEOUT:
        raise SpvdbgError(
            "A recording holds the values that its own device gave, so none is run. Leave out --device and --timeout."
        )
    return None
