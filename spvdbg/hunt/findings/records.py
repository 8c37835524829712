"""What a hunt has found, as `seed-N.json` keeps it."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from spvdbg.errors import SpvdbgError
from spvdbg.hunt.judging.results import FaultKind

Section = Literal["findings", "compile-errors", "unfinished"]
"""Each is a folder. `unfinished` has the programs that were waiting to be shrunk when the hunt was stopped."""
_LONGEST_NAME = 60


class HuntEntry(msgspec.Struct):
    """One cause."""

    section: Section
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]*\Z")]
    kind: FaultKind
    triggers: list[list[str]]
    """For each program that was shrunk to this cause, what was left of it."""
    summary: str
    seed: int
    program: int
    """The number of the first that met it."""
    seen: int = 1
    verdict: str = ""
    """That of its diagnosis, which has had a closer look than `kind`."""
    statement: str = ""
    before: str = ""
    known_bug: str = ""
    is_standalone: bool = True
    """Its repro.py needs only TVM and NumPy."""
    is_latent: bool = False
    is_accepted: bool = False

    def covers(self, kind: FaultKind, traits: Iterable[str]) -> bool:
        """A program that has all of a trigger, and goes wrong in the same way, is taken to have the same cause."""
        has = set(traits)
        return kind == self.kind and any(has.issuperset(each) for each in self.triggers)

    def folder(self, within: Path) -> Path:
        return within / self.section / self.name


class HuntRecord(msgspec.Struct):
    seed: int
    tvm: str
    device: str | None
    only_pass: str | None
    programs: int = 0
    outcomes: dict[str, int] = {}
    """How many programs ended in each way."""
    reasons: dict[str, dict[str, int]] = {}
    """For some of those ways, why."""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    entries: list[HuntEntry] = []

    @property
    def file_name(self) -> str:
        return f"seed-{self.seed}.json"


def records_in(folder: Path) -> list[HuntRecord]:
    found = []
    for file in folder.glob("seed-*.json"):
        try:
            found.append(msgspec.json.decode(file.read_bytes(), type=HuntRecord))
        except msgspec.MsgspecError as error:
            raise SpvdbgError(f"{file} is not the record of a hunt ({error}). Move it out of that folder.") from None
    return sorted(found, key=lambda each: each.seed)


def merged(records: Iterable[HuntRecord]) -> list[HuntEntry]:
    """Each cause once, under its simplest trigger. Accepted ones are left out."""
    entries = (entry for each in records for entry in each.entries if not entry.is_accepted)
    kept: list[HuntEntry] = []
    for entry in sorted(entries, key=lambda each: min(map(len, each.triggers), default=0)):
        same = (
            each
            for each in kept
            if each.section == entry.section
            and (each.name == entry.name or any(each.covers(entry.kind, one) for one in entry.triggers))
        )
        if earlier := next(same, None):
            earlier.seen += entry.seen
        else:
            kept.append(msgspec.structs.replace(entry))
    return sorted(kept, key=lambda each: (each.seed, each.program, each.name))


def name_for(kind: FaultKind, trigger: Iterable[str]) -> str:
    """The same on every machine, so that folders merge."""
    culprit = re.sub(r"^(the SPIR-V|the|tirx\.|s_tir\.) ?", "", kind.culprit)
    name = re.sub(r"[\W_]+", "-", " ".join([culprit, kind.detail, *sorted(trigger)]), flags=re.ASCII).strip("-")
    if 0 < len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME].rpartition('-')[0] or 'fault'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
