"""`spvdbg extract`."""

import argparse
from pathlib import Path

from spvdbg.report.plain import printable
from spvdbg.tvm.shaders.extract import save_shaders, shaders_in


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("library", type=Path, metavar="LIB", help="a .so, .dll, .dylib or .o from export_library")
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="DIR", help="the folder for the .spv files")


def execute(arguments: argparse.Namespace) -> int:
    for file in save_shaders(shaders_in(arguments.library), arguments.out):
        print(printable(str(file)))
    return 0
