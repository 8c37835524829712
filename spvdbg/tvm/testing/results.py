"""What a failed test leaves in `spvdbg-out/<test name>/`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from spvdbg.case.model import Case
from spvdbg.case.writer import write_case
from spvdbg.diagnose.diagnosis import Diagnosis, Saving
from spvdbg.diagnose.evidence import FailedElsewhere
from spvdbg.report.advice import nearby
from spvdbg.report.folder import write_diagnosis
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.substitutes import ShaderSource, Substitute, write_substitutes
from spvdbg.tvm.watching.launch_log import LaunchLog

_TEST_FILE = "test.txt"


@dataclass(frozen=True, eq=False)
class Explanation:
    diagnosis: Diagnosis
    log: LaunchLog
    fixed: Sequence[Substitute] = ()
    repro: str | None = None
    program: Case | None = None
    """Every launch, if that was asked for."""


def choose_folder(folder: Path, identity: str, substitute: ShaderSource | None) -> Path:
    """Not the folder of a test of the same name in another file, nor the one that the workaround is read from."""
    with suppress(OSError):
        if (folder / _TEST_FILE).read_text(encoding="utf-8").strip() != identity:
            folder = folder.with_name(f"{folder.name}-{binary.digest(identity.encode())[:8]}")
    if (
        substitute
        and not isinstance(substitute, Mapping)
        and Path(substitute).resolve().is_relative_to(folder.resolve())
    ):
        return folder.with_name(f"{folder.name}-substituted")
    return folder


def write_results(explanation: Explanation, identity: str, folder: Path) -> Diagnosis:
    log, diagnosis = explanation.log, explanation.diagnosis

    def add_files(staging: Path) -> None:
        (staging / _TEST_FILE).write_text(f"{identity}\n", encoding="utf-8")
        if log.launches:
            (staging / "launches.jsonl").write_bytes("".join(map(log.json_line, log.launches)).encode())
        for shader, name in log.shaders.items():
            (staging / "shaders").mkdir(exist_ok=True)
            (staging / "shaders" / name).write_bytes(shader)
        if explanation.repro:
            (staging / "repro.py").write_text(explanation.repro, encoding="utf-8")
        if explanation.program:
            write_case(explanation.program, staging / "program")
        if explanation.fixed:
            write_substitutes(explanation.fixed, staging / "fixed")

    context, replay = dict(diagnosis.overview.context), tuple[str, ...]()
    if explanation.fixed:
        copy = f"Copy {shown_path(folder / 'fixed')} into your project,"
        context["To use the fixed shaders"] = f"{copy}\nand use @spvdbg.debug(substitute=THE_COPY)."
    if with_case := bool(diagnosis.case.launches):
        replay = "spvdbg", "bisect", shown_path(folder / "case"), "--device", diagnosis.device.name
    saving = Saving(replay, has_reproducer=bool(explanation.repro))
    diagnosis = replace(diagnosis, overview=replace(diagnosis.overview, context=context), saving=saving)
    return write_diagnosis(diagnosis, folder, with_case=with_case, extra=add_files)


def cause_of(diagnosis: Diagnosis) -> str:
    """The same for tests that fail for one reason, whatever their kernels' names and ids."""
    if any(isinstance(each, FailedElsewhere) for each in diagnosis.grounds.facts):
        return "outside the shaders"
    if diagnosis.source and diagnosis.source.pass_name:
        return f"{diagnosis.verdict}, {diagnosis.source.pass_name}"
    shader = diagnosis.shader
    opcodes = sorted({shader.instructions[position].opcode for position in diagnosis.positions[:1]}) if shader else []
    fixes = sorted({edit.kind for _, edit in diagnosis.repair.edits})
    return ", ".join([f"{diagnosis.verdict} (latent)" if diagnosis.latent else diagnosis.verdict, *(fixes or opcodes)])


def shown_path(path: Path) -> str:
    return os.fspath(nearby(path))
