"""`spvdbg init`"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shader", type=Path, metavar="SHADER", help="a .spv or .spvasm file")
    parser.add_argument("--entry", metavar="NAME", help="its entry point (default: the first)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the new case's folder (default: SHADER-case)")


def execute(arguments: argparse.Namespace) -> int:
    from spvdbg.case.manifest import format_manifest
    from spvdbg.case.template import specialization_hint, template
    from spvdbg.output import publishing
    from spvdbg.report.advice import Advice, bisect_command
    from spvdbg.report.terminal import Page, terminal_width
    from spvdbg.report.text import write_step
    from spvdbg.spirv.reader import load_module
    from spvdbg.spirv.reflect import reflect

    module, folder = load_module(arguments.shader), arguments.out or Path(f"{arguments.shader.stem}-case")
    interface = reflect(module, arguments.entry)
    with publishing(folder) as staging:
        (staging / "shader.spv").write_bytes(module.binary)
        (staging / "case.json").write_bytes(format_manifest(template(module, "shader.spv", interface.entry)))

    page = Page(terminal_width())
    page.line(("Wrote ", ""), (str(folder / "case.json"), "bold"))
    page.paragraph("The shader doesn't say these, so fill them in:")
    size = "×".join(map(str, interface.workgroup_size))
    scalars = ", ".join(f"{each.dtype} at byte {each.offset}" for each in interface.push_constants)
    wanted = ["each buffer's shape", f"groups: how many workgroups of {size} invocations"]
    wanted += [f"push_constants, in hex and little-endian: {scalars}"] if scalars else []
    if constants := specialization_hint(module, interface.entry):
        wanted.append(f"specialization, which has the defaults, if the host sets other values: {constants}")
    for each in [*wanted, "real values, if you have them, in inputs.npz and expected.npz"]:
        page.paragraph(each, lead=("- ", "dim"), indent=2, hang=2)
    page.gap()
    write_step(page, "Next: ", Advice("Once they are filled in, find what is wrong.", bisect_command(folder)))
    page.print()
    return 0
