"""A hunt's folder: one for each cause, a record for each seed, and the page that lists them all."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from spvdbg.diagnose.diagnosis import Saving
from spvdbg.errors import SpvdbgError
from spvdbg.hunt.findings.listing import hunt_page
from spvdbg.hunt.findings.records import HuntRecord, records_in
from spvdbg.hunt.judging.results import WrittenUp
from spvdbg.output import check_free, publishing, replacing
from spvdbg.report.folder import write_diagnosis
from spvdbg.tvm.testing.results import shown_path

PAGE = "index.html"


def check_usable(folder: Path) -> None:
    check_free(folder, ())
    if (folder / PAGE).exists() and not records_in(folder):
        raise SpvdbgError(f"{folder / PAGE} is in the way: no hunt wrote it. Move it, or choose another with --out.")


def write_scripts(folder: Path, scripts: Mapping[str, str]) -> None:
    with publishing(folder) as staging:
        _add_scripts(staging, scripts)


def _add_scripts(folder: Path, scripts: Mapping[str, str]) -> None:
    for name, text in scripts.items():
        (folder / name).write_text(text, encoding="utf-8")


def write_finding(folder: Path, written: WrittenUp, scripts: Mapping[str, str]) -> None:
    found, repro = written.diagnosis, shown_path(folder.absolute() / "repro.py")
    replay: tuple[str, ...] = "python", repro
    if written.has_case:
        replay = "spvdbg", "bisect", shown_path(folder.absolute() / "case"), "--device", found.device.name
    overview = replace(found.overview, context={**found.overview.context, "Reproducer": repro})
    found = replace(found, overview=overview, saving=Saving(replay, has_reproducer=True))
    write_diagnosis(found, folder, with_case=written.has_case, extra=lambda staging: _add_scripts(staging, scripts))


def save_record(folder: Path, record: HuntRecord) -> None:
    with replacing(folder / record.file_name) as file:
        file.write_bytes(msgspec.json.format(msgspec.json.encode(record)))
    with replacing(folder / PAGE) as file:
        file.write_bytes(hunt_page(records_in(folder)).encode())


def merge_into(folder: Path, others: Sequence[Path]) -> None:
    """Of two hunts with one seed, the longer is kept. A cause that both folders have keeps its first files."""
    found = [(other, records_in(other)) for other in others]
    for other, records in found:
        if not records:
            raise SpvdbgError(f"{other} holds no hunt. Name a folder that `spvdbg hunt` wrote.")
    for other, record in ((other, record) for other, records in found for record in records):
        if any(each.seed == record.seed and each.programs >= record.programs for each in records_in(folder)):
            continue
        for entry in (each for each in record.entries if not (each.is_accepted or each.folder(folder).exists())):
            _copy_entry(entry.folder(other), entry.folder(folder), other)
        save_record(folder, record)


def _copy_entry(source: Path, target: Path, root: Path) -> None:
    """The folder may come from a stranger."""
    if not all(each.resolve().is_relative_to(root.resolve()) for each in (source, *source.rglob("*"))):
        raise SpvdbgError(f"{source} has a link that leads out of {root}. Remove the link.")
    shutil.copytree(source, target)
