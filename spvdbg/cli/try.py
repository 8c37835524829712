"""`spvdbg try`"""

import argparse
from pathlib import Path

from spvdbg.cli import choosing, common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_case(parser)
    parser.add_argument("shader", type=Path, metavar="EDITED", help="GLSL, or a .spv or .spvasm shader")
    choosing.add_kernel(parser)
    choosing.add_launches(parser)
    choosing.add_compiling(parser)
    common.add_device(parser)
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with common.chosen_device(arguments) as device:
        from spvdbg.case.reader import load_case
        from spvdbg.explore.edited import ShaderFile
        from spvdbg.explore.trial import try_shader
        from spvdbg.report.explore.trial import trial_json, trial_page

        case = load_case(arguments.case)
        edited = ShaderFile(arguments.shader, arguments.defines, arguments.includes)
        trial = try_shader(case, edited, device, launches=arguments.launches, kernel=arguments.kernel)
    if arguments.json:
        common.print_json(trial_json(trial))
    else:
        trial_page(trial, _live(arguments, trial.launches[0].launch) if case.recording else ()).print()
    return int(bool(trial.changed))


def _live(arguments: argparse.Namespace, launch: int) -> list[str]:
    flags = [*(f"-D{each}" for each in arguments.defines), *(f"-I{each}" for each in arguments.includes)]
    is_named = arguments.kernel and arguments.launches is None  # With launches, the name may fit other shaders too.
    which = ["--kernel", arguments.kernel] if is_named else ["--launch", str(launch)]
    return ["spvdbg", "apply", str(arguments.case), str(arguments.shader), *which, *flags, "--", "PROGRAM"]
