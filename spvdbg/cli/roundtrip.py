"""`spvdbg roundtrip`."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from spvdbg import limits
from spvdbg.cli.files import check_output_file
from spvdbg.errors import SpvdbgError
from spvdbg.output import check_free, publishing, replacing
from spvdbg.report.terminal import Page, terminal_width
from spvdbg.spirv.glsl.roundtrip import GLSL_STAGE, STAGES, RoundTrip, RoundTripFailed, round_trip
from spvdbg.spirv.reader import load_module


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shader", type=Path, metavar="SHADER", help="a .spv or .spvasm shader")
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="OUT.spv", help="where the result goes")
    parser.add_argument(
        "--glsl",
        type=Path,
        metavar="FILE",
        help="GLSL to edit: written if FILE doesn't exist; if it does, compiled as it is and never changed",
    )
    parser.add_argument("--entry", metavar="NAME", help="the entry point to keep (default: the first)")


def execute(arguments: argparse.Namespace) -> int:
    shader, file = load_module(arguments.shader), arguments.glsl
    stages = arguments.out.parent / f"{arguments.out.stem}-stages"
    check_output_file(arguments.out, [arguments.shader, *filter(None, [file])])
    if file and file.resolve().parent == stages.resolve():
        raise SpvdbgError(f"{file} is among the stages, which each run replaces. Move it out of {stages}.")
    check_free(stages, STAGES)
    edited = _read_glsl(file) if file and (file.exists() or file.is_symlink()) else None
    try:
        trip = round_trip(shader, arguments.entry, edited)
    except RoundTripFailed as error:
        _keep(error.stages, stages, None if edited else file)
        where = f"It is in {file}" if file else f"Copy {stages / GLSL_STAGE}, fix the copy and give it as --glsl"
        raise SpvdbgError(f"{error} {where}.") from None
    _keep(trip.stages, stages, None if edited else file)
    with replacing(arguments.out) as draft:
        draft.write_bytes(trip.module.text.encode() if arguments.out.suffix == ".spvasm" else trip.module.binary)
    _tell(trip, arguments, stages, resumed=edited is not None)
    return 0


def _read_glsl(file: Path) -> str:
    limits.SHADER_BYTES.check(file.stat().st_size, file)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "#version" not in text:
        raise SpvdbgError(f"{file} is not GLSL in UTF-8: it has no #version line. Name a new file to have it written.")
    return text


def _keep(stages: Mapping[str, bytes], folder: Path, new_glsl: Path | None) -> None:
    with publishing(folder) as staging:
        for name, data in stages.items():
            (staging / name).write_bytes(data)
    if new_glsl:
        with replacing(new_glsl) as draft:
            draft.write_bytes(stages[GLSL_STAGE])


def _tell(trip: RoundTrip, arguments: argparse.Namespace, stages: Path, resumed: bool) -> None:
    page = Page(terminal_width())
    source = f", from {arguments.glsl}" if resumed else ""
    page.line((str(arguments.out), "bold"), (f": same entry name, version and interface{source}", ""))
    for repair in trip.repairs:
        page.paragraph(repair, lead=("- ", "dim"), indent=2, hang=2)
    for loss in trip.losses:
        page.paragraph(f"{loss}.", lead=("Not the same shader: ", "bold red"), hang=2)
    page.line(("Stages: ", "bold"), (str(stages), ""))
    if arguments.glsl and not resumed:
        page.line(("GLSL: ", "bold"), (f"{arguments.glsl} (edit it, then run this again)", ""))
    page.print()
