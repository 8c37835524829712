"""`spvdbg apply`"""

import argparse
import sys
from pathlib import Path

from spvdbg.cli import choosing, common

_COULD_NOT_RUN = 2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original", type=Path, metavar="ORIGINAL", help="a recording, or the program's own shader")
    parser.add_argument("edited", type=Path, metavar="EDITED", help="GLSL, or a .spv or .spvasm shader")
    choosing.add_kernel(parser)
    choosing.add_launch(parser, "the kernel of this launch")
    choosing.add_compiling(parser)
    common.add_json(parser)
    parser.add_argument("command", nargs=argparse.PARSER, metavar="-- COMMAND", help="the program and its arguments")


def execute(arguments: argparse.Namespace) -> int:
    from spvdbg.case.reader import is_case, load_case
    from spvdbg.explore.edited import ShaderFile
    from spvdbg.record.applying import apply_shader
    from spvdbg.report.explore.applying import applied_json, applied_page
    from spvdbg.spirv.reader import load_module

    run = apply_shader(
        load_case(arguments.original) if is_case(arguments.original) else load_module(arguments.original),
        ShaderFile(arguments.edited, arguments.defines, arguments.includes),
        arguments.command[1:] if arguments.command[0] == "--" else arguments.command,
        launch=arguments.launch,
        kernel=arguments.kernel,
        stdout=sys.stderr if arguments.json else None,
    )
    if arguments.json:
        common.print_json(applied_json(run))
    else:
        print(applied_page(run, arguments.launch), file=sys.stderr)
    return run.status or (0 if run.was_used and not run.refused else _COULD_NOT_RUN)
