"""The files of a case. None of them may lie outside its folder."""

import difflib
import logging
import os
import re
import shutil
import stat
import tempfile
import weakref
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np

from spvdbg import limits
from spvdbg.case.arrays import Array
from spvdbg.case.blobs import SMALLEST_MAPPED, digest, mapped
from spvdbg.case.buffers import Buffer
from spvdbg.case.npz import DAMAGED, read_arrays
from spvdbg.errors import SpvdbgError
from spvdbg.output import BLOBS, JOURNALS, has_journals
from spvdbg.output import EXPECTED as EXPECTED
from spvdbg.output import INPUTS as INPUTS
from spvdbg.output import MANIFEST as MANIFEST
from spvdbg.output import RECORDING as RECORDING
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import load_module

ORIGINS, STAGES = "origins.json", "stages.bin"

log = logging.getLogger(__name__)


class CaseFolder:
    """Each shader and blob is read once, however often the case names it."""

    def __init__(self, path: Path, keep_alive: object = None) -> None:
        if has_journals(path) and not (path / MANIFEST).exists():
            raise SpvdbgError(f"The recording in {path} was never saved. `spvdbg bisect` on that folder saves it.")
        self.path = path
        self._keep_alive = keep_alive
        self._shaders: dict[str, Module] = {}
        self._blobs: dict[str, Array] = {}

    def file(self, name: str) -> Path:
        limits.FILE_NAME.check(len(name.encode()), f"{self.path}: the file name {name[:20]!r}...")
        file = self.path / name.replace("\\", "/")
        if _leaves_folder(name) or not Path(os.path.realpath(file)).is_relative_to(self.path.resolve()):
            raise SpvdbgError(f"{self.path}: {name!r} leads outside the case's folder. Copy the file into the folder.")
        return file

    def read(self, name: str, limit: limits.Limit) -> bytes | None:
        if not (file := self.file(name)).is_file():
            return None
        limit.check(file.stat().st_size, file)
        return file.read_bytes()

    def shader(self, name: str) -> Module:
        if name not in self._shaders:
            if not (file := self.file(name)).exists():
                self.refuse_near_miss(name, closeness=1)
            self._shaders[name] = load_module(file)
        return self._shaders[name]

    def arrays(self, name: str, buffers: Mapping[str, Buffer]) -> dict[str, Array]:
        """Those of a .npz file, which need not be there."""
        if (file := self.file(name)).exists():
            return read_arrays(file, buffers, self._keep_alive)
        self.refuse_near_miss(name)
        for other in self.path.glob("*.np[yz]"):
            if file.stem.rstrip("sed") in other.stem.lower():
                log.warning("%s is not read. If it is meant to be, save it as %s.", other, name)
        return {}

    def blob(self, name: str, subject: str) -> Array:
        if name not in self._blobs:
            if not (file := self.file(f"{BLOBS}/{name}")).is_file():
                raise SpvdbgError(f"{subject} needs {file}, which is missing. Copy the case again, with its {BLOBS}/.")
            is_small = file.stat().st_size < SMALLEST_MAPPED
            data = np.frombuffer(file.read_bytes(), np.uint8) if is_small else mapped(file, self._keep_alive)
            if (found := digest(data)) != name:
                raise SpvdbgError(
                    f"{file} has been altered or cut short. Copy it again or, if you meant the change, "
                    f"name it by its new SHA-256, there and in {MANIFEST}: {found}"
                )
            self._blobs[name] = data
        return self._blobs[name]

    def refuse_near_miss(self, name: str, closeness: float = 0.82) -> None:
        """For a file that is not there. Going on without `Expected.npz` would give a false pass."""
        stem, suffix = PurePosixPath(name.lower()).stem, PurePosixPath(name.lower()).suffix
        suffixes = "|".join(map(re.escape, [suffix, ".txt", *([".npy", ".zip"] if suffix == ".npz" else [])]))
        for other in sorted(self.path.iterdir()):
            # Without what a browser, a file manager or a second numpy.savez adds to a name.
            bare = re.sub(rf"( ?\(\d+\)| (- )?copy| \d+|{suffixes}|\s)+$", "", other.name.lower()).strip()
            if (
                "." not in bare[len(stem) :]
                and difflib.SequenceMatcher(None, bare, stem).ratio() >= closeness
                and other.is_file()
            ):
                raise SpvdbgError(
                    f"{self.path} has {other.name!r} but no {name}, and only that exact name is read. "
                    f"Save it as {name}, or move it out of the folder."
                )


class Unpacked:
    """A zip's files in a temporary folder, which lasts as long as this object."""

    def __init__(self, file: Path) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="spvdbg-"))
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
                self.manifest = self.root / _manifest_in(archive, file)
                archive.extractall(self.root, archive.infolist())
        except DAMAGED as error:
            raise SpvdbgError(f"{file} can't be unpacked ({error}). Unpack it yourself and name the folder.") from None


def _leaves_folder(name: str) -> bool:
    # Windows paths know both separators, so this judges a name alike on every system.
    path = PureWindowsPath(name)
    return bool(path.anchor) or ".." in path.parts or "\0" in name


def _manifest_in(archive: zipfile.ZipFile, file: Path) -> PurePosixPath:
    members = archive.infolist()
    limits.ARCHIVE_FILES.check(len(members), file)
    limits.ARCHIVE_BYTES.check(sum(member.file_size for member in members), file)
    for member in members:
        if _leaves_folder(member.filename) or stat.S_ISLNK(member.external_attr >> 16):
            raise SpvdbgError(f"{file}: {member.filename!r} leads outside the case's folder. Zip the folder alone.")
    found = [path for member in members if (path := PurePosixPath(member.filename)).name.lower() == MANIFEST]
    if not found and any(JOURNALS in PurePosixPath(member.filename).parts for member in members):
        raise SpvdbgError(f"The recording in {file} was never saved. Unpack it, and name the folder.")
    # A deeper one is the case's own fixed/ twin.
    depth = min((len(each.parts) for each in found), default=0)
    outermost = [path for path in found if len(path.parts) == depth]
    if len(outermost) != 1:
        raise SpvdbgError(f"{file} holds {len(outermost)} cases (folders with a case.json). Zip exactly one.")
    return outermost[0]
