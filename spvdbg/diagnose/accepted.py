"""Findings that a project knows of and lives with, from its spvdbg.toml or pyproject.toml."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from spvdbg.errors import SpvdbgError

_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
AcceptableKind = Literal[
    "invalid-module",
    "invalid-launch",
    "undefined-behaviour",
    "wrong-codegen",
    "driver-bug",
    "out-of-bounds",
    "race",
    "unwritten-read",
    "undefined-result",
    "divergent-barrier",
    "fragment-dependence",
]
"""A verdict, or one kind of undefined behaviour."""


class Acceptance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: AcceptableKind
    kernel: _Text
    """Its name, in which `*` stands for any text."""
    reason: _Text


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    accept: tuple[Acceptance, ...] = ()


class _Tools(msgspec.Struct):
    spvdbg: _Settings | None = None


class _Pyproject(msgspec.Struct):
    tool: _Tools = msgspec.field(default_factory=_Tools)


def project_acceptances(start: Path) -> tuple[Acceptance, ...]:
    """From the nearest folder, at or above this one, that has settings for spvdbg."""
    for folder in (start.resolve(), *start.resolve().parents):
        files = (each for each in (folder / "spvdbg.toml", folder / "pyproject.toml") if each.is_file())
        if found := [settings for each in files if (settings := _settings_in(each)) is not None]:
            return tuple(each for settings in found for each in settings.accept)
    return ()


def _settings_in(file: Path) -> _Settings | None:
    try:
        text = file.read_text("utf-8-sig")
        if file.name == "pyproject.toml":
            return msgspec.toml.decode(text, type=_Pyproject).tool.spvdbg
        return msgspec.toml.decode(text, type=_Settings)
    except msgspec.ValidationError as error:
        fix = f"Give each entry a kernel, a reason and one of these kinds: {', '.join(get_args(AcceptableKind))}."
        raise SpvdbgError(f"{file}: {error}. {fix}") from None
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise SpvdbgError(f"{file} can't be read: {error}. Save it as TOML, in UTF-8.") from None


def covering(accepted: Sequence[Acceptance], kernel: str, faults: Sequence[Collection[str]]) -> Acceptance | None:
    """Each fault is given by the kinds that it goes by. If all are accepted, this is the entry for the first."""
    own = [each for each in accepted if fnmatchcase(kernel, each.kernel)]
    found = [next((each for each in own if each.kind in kinds), None) for kinds in faults]
    return found[0] if found and all(found) else None
