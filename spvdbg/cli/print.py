"""`spvdbg print`"""

import argparse
import re
from pathlib import Path

from spvdbg.cli import choosing, common
from spvdbg.errors import SpvdbgError


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    parser.add_argument("where", metavar="FILE:LINE", help="a line of the shader's source, or an instruction's %%ID")
    choosing.add_launch(parser, "its number in the whole program (default: the first that has the file)")
    choosing.add_kernel(parser)
    parser.add_argument(
        "--invocation",
        type=_coordinates,
        default=(),
        metavar="X,Y,Z",
        help="its global id, or with --workgroup its local one (default: 0,0,0)",
    )
    parser.add_argument("--workgroup", type=_coordinates, metavar="X,Y,Z", help="the invocation's workgroup")
    parser.add_argument("--turns", type=choosing.span, metavar="A:B", help="from turn A up to B (default: 0:64)")
    parser.add_argument("--instructions", action="store_true", help="show each instruction's result too")
    parser.add_argument("--shader", type=Path, metavar="EDITED", help="run this GLSL or SPIR-V in the kernel's place")
    choosing.add_compiling(parser)
    common.add_device(parser)
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    if (arguments.defines or arguments.includes) and not arguments.shader:
        raise SpvdbgError("-D and -I are for compiling GLSL. Give that with --shader, or leave them out.")
    with common.chosen_device(arguments) as device:
        from spvdbg.case.reader import load_case
        from spvdbg.explore.edited import ShaderFile
        from spvdbg.explore.printing import DEFAULT_TURNS, values_at
        from spvdbg.report.explore.printing import line_values_json, line_values_page

        found = values_at(
            load_case(arguments.case),
            arguments.where,
            device,
            launch=arguments.launch,
            kernel=arguments.kernel,
            invocation=arguments.invocation,
            workgroup=arguments.workgroup,
            turns=arguments.turns or DEFAULT_TURNS,
            shader=arguments.shader and ShaderFile(arguments.shader, arguments.defines, arguments.includes),
            instructions=arguments.instructions,
        )
    if arguments.json:
        common.print_json(line_values_json(found))
    else:
        line_values_page(found).print()
    return 0


def _coordinates(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\(?[0-9]{1,10}(, ?[0-9]{1,10}){0,2}\)?", text):
        raise argparse.ArgumentTypeError("give up to three numbers, as in 5 or 5,2,0")
    return tuple(map(int, re.findall("[0-9]+", text)))
