"""Shaders to use in place of those that TVM generates."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from spvdbg.errors import SpvdbgError
from spvdbg.tvm.shaders import binary

FINGERPRINTS = "replaces.json"
"""Beside the shaders: for each file, the SHA-256 of the shader that it stands in for."""

ShaderSource = str | os.PathLike[str] | Mapping[str, object]


@dataclass(frozen=True)
class Substitute:
    entry: str
    shader: bytes
    replaces: str | None = None
    """None replaces any shader of this entry name."""


class Substitutes:
    def __init__(self, substitutes: Iterable[Substitute] = ()) -> None:
        self.all = list(substitutes)
        self._by_original = {(each.entry, each.replaces): each for each in self.all}
        self._by_shader = {each.shader: each for each in self.all}
        self._seen: set[str | None] = set()
        self._used: set[Substitute] = set()

    def choose(self, shader: bytes) -> bytes:
        if not self.all:
            return shader
        entry = binary.entry_name(shader) or ""
        self._seen.add(entry)
        exact = self._by_original.get((entry, binary.digest(shader))) or self._by_shader.get(shader)
        if chosen := exact or self._by_original.get((entry, None)):
            self._used.add(chosen)
            return chosen.shader
        return shader

    @property
    def all_used(self) -> bool:
        return self._used.issuperset(self._by_original.values())

    def warn_of_unused(self) -> None:
        for entry in sorted({each.entry for each in self.all} - {each.entry for each in self._used}):
            reason = (
                "the kernel has changed since its substitute was made"
                if entry in self._seen
                else "there is no such kernel"
            )
            warnings.warn(
                f"spvdbg did not substitute {entry}: {reason}. Drop the substitute, or make it again.", stacklevel=3
            )


def read_substitutes(source: ShaderSource | None) -> list[Substitute]:
    """From a folder of shaders, or from shaders (bytes, a Module or a path) by entry name."""
    if source is None:
        return []
    if isinstance(source, Mapping):
        return [_named(entry, shader) for entry, shader in source.items()]
    folder = Path(source, "fixed") if Path(source, "fixed").is_dir() else Path(source)
    if not (files := sorted([*folder.glob("*.spv"), *folder.glob("*.spvasm")])):
        raise SpvdbgError(f"{folder} is no folder of .spv files. Give `substitute=` the `fixed` folder of a diagnosis.")
    fingerprints = _read_fingerprints(folder / FINGERPRINTS)
    shaders = {file.name: _shader_bytes(file) for file in files if not fingerprints or file.name in fingerprints}
    return [
        Substitute(binary.entry_name(shader) or "", shader, fingerprints.get(name)) for name, shader in shaders.items()
    ]


def write_substitutes(substitutes: Iterable[Substitute], folder: Path) -> None:
    """Into a folder that is the caller's own. A shader that is already there isn't written twice."""
    folder.mkdir(parents=True, exist_ok=True)
    present = {file.read_bytes(): file.name for file in folder.glob("*.spv")}
    fingerprints = {}
    for each in substitutes:
        name = present.pop(each.shader, None) or binary.file_name(each.shader, {file.name for file in folder.iterdir()})
        (folder / name).write_bytes(each.shader)
        fingerprints[name] = each.replaces
    (folder / FINGERPRINTS).write_text(json.dumps(fingerprints, indent=2) + "\n", encoding="utf-8")


def _named(entry: str, given: object) -> Substitute:
    shader = _shader_bytes(given)
    if (found := binary.entry_name(shader)) != entry:
        raise SpvdbgError(
            f"The substitute for {entry} has the entry point {found!r}, which TVM would not find. "
            "Rename it in OpEntryPoint, as `spvdbg roundtrip` does."
        )
    return Substitute(entry, shader)


def _shader_bytes(given: object) -> bytes:
    from spvdbg.spirv.module import Module
    from spvdbg.spirv.reader import load_module, read_module

    if isinstance(given, Module):
        return given.binary
    if isinstance(given, bytes | bytearray):
        return read_module(bytes(given)).binary
    if isinstance(given, str | os.PathLike):
        return load_module(Path(given)).binary
    raise SpvdbgError(f"A substitute must be a Module, SPIR-V bytes or a path, not {type(given).__name__}.")


def _read_fingerprints(file: Path) -> dict[str, str | None]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise SpvdbgError(f"{file} is damaged: {error}. Delete it to substitute by entry name alone.") from None
