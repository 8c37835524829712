"""Checks on a file that a user names for output."""

from collections.abc import Iterable
from pathlib import Path

from spvdbg.errors import SpvdbgError
from spvdbg.output import check_not_recorded, check_writable


def check_output_file(file: Path, inputs: Iterable[Path] = ()) -> None:
    if file.is_dir():
        raise SpvdbgError(f"{file} is a folder. Name a file for the output.")
    for each in inputs:
        if file.resolve() == each.resolve() or (file.exists() and each.exists() and file.samefile(each)):
            raise SpvdbgError(f"{file} is also an input of this command. Name another file for the output.")
    check_not_recorded(file)
    check_writable(file.parent)
