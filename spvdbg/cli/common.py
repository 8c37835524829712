"""Arguments and output that several commands share."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from spvdbg.devices.device import DEFAULT_TIMEOUT, Device
from spvdbg.devices.driver import open_device
from spvdbg.errors import SpvdbgError
from spvdbg.output import MANIFEST, holds_recording, numbered, own_files
from spvdbg.report.progress import clear_progress

if TYPE_CHECKING:  # so that the workers start before NumPy is loaded
    from spvdbg.case.model import Case
    from spvdbg.spirv.module import Module


def add_case(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "case", type=Path, metavar="CASE", help="a case or a recording: its folder, its case.json, or a zip"
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        metavar="D",
        help="a number or part of a name from `spvdbg devices`, an ICD manifest, reference (spvdbg's own simulator), "
        "or reference:QUIRK[,QUIRK] to imitate a driver (default: the first GPU, else a CPU driver, else reference)",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT,
        metavar="S",
        help="seconds that one launch may take (default: %(default)g)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def chosen_device(arguments: argparse.Namespace) -> Device:
    """Call it before importing what needs NumPy: the worker then starts up meanwhile."""
    return open_device(arguments.device, timeout=arguments.timeout)


def load_good(path: Path) -> "Case | Module":
    """What --good names: a recording or a case, or else a shader."""
    from spvdbg.case.reader import is_case, load_case
    from spvdbg.spirv.reader import load_module

    if not path.exists():
        raise SpvdbgError(f"--good: {path} does not exist. Name a recording, a case or a shader.")
    return load_case(path) if is_case(path) else load_module(path)


def default_folder(case: Path, suffix: str = "") -> Path:
    """Where results go when --out is not given. That is never the place of a recording, or of the case itself."""
    place = case.resolve()
    name = place.name if place.is_dir() else place.parent.name if place.suffix.lower() == ".json" else place.stem
    folder = Path("spvdbg-out", name + suffix)
    if not suffix and ((folder / MANIFEST).exists() or holds_recording(folder)):
        folder = Path("spvdbg-out", f"{name}-report")
    return next(each for each in numbered(folder) if not holds_recording(each) and not _would_replace(each, case))


def print_json(value: object) -> None:
    clear_progress()
    print(json.dumps(value, indent=2, allow_nan=False))


def count(text: str) -> int:
    """An argument's type."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def check_apart(folder: Path, case: Path) -> None:
    """New results replace the earlier ones in a folder, and the case may be one of those."""
    if _would_replace(folder, case):
        raise SpvdbgError(f"Writing to {folder} would replace the case itself. Choose another folder with --out.")


def _would_replace(folder: Path, case: Path) -> bool:
    manifest = (case / MANIFEST if case.is_dir() else case).resolve()
    return manifest.is_relative_to(folder.resolve()) and manifest in own_files(folder.resolve())
