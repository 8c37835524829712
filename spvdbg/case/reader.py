"""Reads a case, which may come from a stranger."""

import difflib
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from spvdbg import limits
from spvdbg.case.folder import MANIFEST, ORIGINS, RECORDING, STAGES, CaseFolder, Unpacked
from spvdbg.case.manifest import RecordingFile, parse_manifest
from spvdbg.case.model import Case, Enabled
from spvdbg.case.read_buffers import (
    check_total_size,
    declared_buffers,
    declared_images,
    expected_values,
    filled_buffers,
)
from spvdbg.case.read_steps import StepReader
from spvdbg.case.recording import CutShort, Recorded, Recording
from spvdbg.case.steps import Launch
from spvdbg.errors import SpvdbgError

_DECISIVE_FEATURES = ("robustBufferAccess", "robustBufferAccess2", "scalarBlockLayout", "uniformBufferStandardLayout")
# A recording.json with no `cut_short` gives the reason in one of these fixed spellings.
_STORED_ENDINGS: dict[str, CutShort] = {
    "The recording ends early, because the disk": "disk",
    "The recording ends early, at the size": "size",
    "The recording ends early, because the layer": "memory",
    "The recording ends early, at the limit": "steps",
    "The device was lost": "lost",
    "The program was ended by signal": "killed",
}

log = logging.getLogger(__name__)


def load_case(path: str | os.PathLike[str], *, needs_launch: bool = True) -> Case:
    """Reads a case from its folder, its case.json, or a zip of either.

    Without `needs_launch`, it also reads a recording in which the layer could follow no launch.
    """
    case = _read(Path(path))
    if needs_launch and case.recording and not case.launches:
        gaps = " or ".join(case.recording.gaps) or "the program"
        raise SpvdbgError(f"{path} has no launch: spvdbg can't record {gaps}. Turn that off, and record again.")
    return case


def _read(given: Path) -> Case:
    if given.is_dir():
        return _read_folder(CaseFolder(given), MANIFEST)
    if not given.is_file():
        raise SpvdbgError(f"{given} does not exist. Name a case: its folder, its case.json or a zip of it.")
    if given.suffix.lower() == ".json":
        return _read_folder(CaseFolder(given.parent), given.name)
    if given.suffix.lower() == ".zip":
        return _read_zip(given)
    raise SpvdbgError(
        f"{given} is not a case: name its folder, its case.json or a zip of it. "
        f"If this is a bare shader, `spvdbg init {given}` writes a case for it."
    )


def is_case(path: Path) -> bool:
    """Going by its name, as `load_case` does."""
    return path.is_dir() or path.suffix.lower() in (".json", ".zip")


def _read_zip(file: Path) -> Case:
    unpacked = Unpacked(file)
    try:
        return _read_folder(CaseFolder(unpacked.manifest.parent, unpacked), unpacked.manifest.name)
    except SpvdbgError as error:
        raise SpvdbgError(str(error).replace(str(unpacked.root), str(file))) from None


def _read_folder(folder: CaseFolder, manifest_name: str) -> Case:
    if (text := folder.read(manifest_name, limits.MANIFEST_BYTES)) is None:
        folder.refuse_near_miss(manifest_name)
        raise SpvdbgError(
            f"{folder.path} has no case.json. Name a case's folder, or write one with `spvdbg init SHADER`."
        )
    source = folder.path / manifest_name
    manifest = parse_manifest(text, source)
    buffers = declared_buffers(manifest.buffers, source)
    recorded = folder.read(RECORDING, limits.MANIFEST_BYTES)
    # A recording may have no launch, if the layer could follow none. It still says what the program did.
    reader = StepReader(buffers, declared_images(manifest.buffers, source), folder)
    steps = reader.read(manifest.steps, source, needs_launch=recorded is None)
    enabled = manifest.enabled
    _check_spelling(enabled.features if enabled else (), source)
    check_total_size(buffers, manifest.buffers, steps, source)
    case = Case(
        filled_buffers(buffers, manifest.buffers, folder, source),
        (),
        expected_values(buffers, manifest.buffers, folder, source),
        manifest.rtol,
        manifest.atol,
        enabled=None if enabled is None else Enabled(frozenset(enabled.features), frozenset(enabled.extensions)),
        stages=folder.read(STAGES, limits.STAGES_BYTES) or b"",
    ).with_steps(steps)
    case = replace(case, launches=_with_origins(case.launches, folder))
    _check_disabled(case, source)
    return case if recorded is None else case.with_recording(_recording(recorded, case, reader, folder))


def _recording(text: bytes, case: Case, reader: StepReader, folder: CaseFolder) -> Recording:
    source, advice = folder.path / RECORDING, "Copy the recording again, or remove that file to use it as a plain case."
    try:
        found = msgspec.json.decode(text, type=RecordingFile)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SpvdbgError(f"{source}: {error}. {advice}") from None
    if not _fits(found, case):
        raise SpvdbgError(f"{source} is of other steps than {MANIFEST} has. {advice}")
    launches = (
        Recorded(
            each.number,
            None if each.results is None else tuple(reader.host_write(write, str(source)) for write in each.results),
            each.indirect,
            each.overlong,
            each.missized,
            each.misuses,
        )
        for each in found.launches
    )
    return Recording(
        found.device,
        tuple(launches),
        found.commands,
        found.gaps,
        found.remarks,
        _cut_short(found),
        found.queues,
        found.host_accesses,
        found.invalid_transfers,
        found.fresh_images,
    )


def _fits(file: RecordingFile, case: Case) -> bool:
    steps = len(case.steps)
    return (
        (len(file.launches), len(file.commands)) == (len(case.launches), steps)
        and len(file.queues) in (0, steps)
        and all(each.indirect is None or each.indirect in case.buffers for each in file.launches)
        and all(0 <= each.step <= steps for each in file.invalid_transfers)
        and all(each < steps for each in file.fresh_images)
        and all(0 <= each.step <= steps and 0 <= each.start < each.stop for each in file.host_accesses)
    )


def _cut_short(file: RecordingFile) -> CutShort:
    if file.cut_short is not None:
        return file.cut_short
    stated = (
        reason for remark in file.remarks for start, reason in _STORED_ENDINGS.items() if remark.startswith(start)
    )
    return next(stated, "")


def _check_spelling(features: Iterable[str], source: Path) -> None:
    """A feature that spvdbg doesn't know is passed over, which for one of these would change the verdict."""
    for each in features:
        if each not in _DECISIVE_FEATURES and (close := difflib.get_close_matches(each, _DECISIVE_FEATURES, 1, 0.9)):
            raise SpvdbgError(f"{source} enables {each!r}, which is no feature. Did you mean {close[0]!r}?")


def _check_disabled(case: Case, source: Path) -> None:
    """A name that is passed over here would leave a launch robust, and excuse its fault."""
    enabled = case.enabled or Enabled()
    if others := {name for each in case.launches for name in each.disabled} - enabled.features - enabled.extensions:
        raise SpvdbgError(f"{source}: a launch disables {min(others)!r}, which `enabled` doesn't list. Check its name.")


def _with_origins(launches: tuple[Launch, ...], folder: CaseFolder) -> tuple[Launch, ...]:
    """A launch runs as well without its origin, so a file that no longer fits is only passed over."""
    if (text := folder.read(ORIGINS, limits.MANIFEST_BYTES)) is None:
        return launches
    try:
        origins = msgspec.json.decode(text, type=list[dict[str, str]])
        return tuple(replace(each, origin=tuple(facts.items())) for each, facts in zip(launches, origins, strict=True))
    except (msgspec.DecodeError, ValueError):
        log.warning("%s is not used: it must list one object of strings for each launch.", folder.path / ORIGINS)
        return launches
