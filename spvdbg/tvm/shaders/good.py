"""The decorator's `good=`: a build or a device that is known to be right."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from spvdbg.errors import SpvdbgError
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.substitutes import ShaderSource, read_substitutes


@dataclass(frozen=True)
class Good:
    device: str | None = None
    shaders: Mapping[str, bytes] = field(default_factory=dict)
    """By entry name."""


def read_good(given: ShaderSource | None) -> Good:
    """A library that TVM exported, shaders as `substitute=` takes them, or a device as `--device` names it."""
    if given is None:
        return Good()
    if not isinstance(given, str | os.PathLike | Mapping):
        raise SpvdbgError(f"good= is {given!r}. Give a device's name, an exported library, or a folder of shaders.")
    if isinstance(given, Mapping) or Path(given).is_dir():
        return Good(shaders={each.entry: each.shader for each in read_substitutes(given)})
    if Path(given).is_file() and Path(given).suffix.lower() != ".json":
        from spvdbg.tvm.shaders.extract import shaders_in

        return Good(shaders={binary.entry_name(each) or "": each for each in shaders_in(Path(given))})
    if Path(given).suffix.lower() in (".so", ".dll", ".dylib", ".spv", ".tar"):
        raise SpvdbgError(f"good= names {given}, which does not exist. Give the path of a build that is right.")
    return Good(device=os.fspath(given))
