"""case.json, format 1."""

import re
from typing import Annotated, Literal

import msgspec

from spvdbg.errors import SpvdbgError, did_you_mean

FORMAT = 1

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Tolerance = Annotated[float, msgspec.Meta(ge=0)]


class BufferEntry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    dtype: str
    shape: tuple[_Count, ...]
    fill: int | float | Literal["random"] | None = None


class LaunchEntry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    shader: str
    entry: str
    groups: tuple[_Count, _Count, _Count]
    bindings: tuple[str, ...]
    push_constants: str = ""


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    buffers: dict[str, BufferEntry]
    launches: Annotated[list[LaunchEntry], msgspec.Meta(min_length=1)]
    rtol: _Tolerance = 1e-5
    atol: _Tolerance = 1e-6


class _AnyFormat(msgspec.Struct):
    format: int = FORMAT


def parse_manifest(data: bytes, source: object) -> Manifest:
    try:
        text = data.decode("utf-8-sig")
        if (stated := msgspec.json.decode(text, type=_AnyFormat).format) != FORMAT:
            raise SpvdbgError(f"{source} is in format {stated}, and this spvdbg reads format {FORMAT}. Upgrade spvdbg.")
        return msgspec.json.decode(text, type=Manifest)
    except UnicodeDecodeError:
        raise SpvdbgError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except msgspec.ValidationError as error:
        raise SpvdbgError(f"{source}: {error}. {_advice(str(error))}") from None
    except RecursionError:
        raise SpvdbgError(f"{source} is nested too deeply to be a case. See docs/case-format.md.") from None
    except msgspec.DecodeError as error:
        at = re.search(r"byte (\d+)", str(error))
        line = text.encode()[: int(at[1]) if at else None].count(b"\n") + 1
        raise SpvdbgError(
            f"{source}, line {line}: {error}. Mend the JSON: it allows no comments, single quotes or trailing commas."
        ) from None


def format_manifest(manifest: Manifest) -> bytes:
    """JSON with a line for each buffer and each launch."""

    def line(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    buffers = ",\n".join(f"    {line(name)}: {line(entry)}" for name, entry in manifest.buffers.items())
    launches = ",\n".join(f"    {line(entry)}" for entry in manifest.launches)
    return (
        f'{{\n  "format": {manifest.format},\n  "buffers": {{\n{buffers}\n  }},\n  "launches": [\n{launches}\n  ],\n'
        f'  "rtol": {line(manifest.rtol)},\n  "atol": {line(manifest.atol)}\n}}\n'
    ).encode()


def _advice(problem: str) -> str:
    if not (unknown := re.search(r"unknown field `(.*?)`(?: - at `\$\.(\w+)|$)", problem)):
        return "See docs/case-format.md."
    owners: dict[str, type[msgspec.Struct]] = {"buffers": BufferEntry, "launches": LaunchEntry}
    return did_you_mean(unknown[1], owners.get(unknown[2], Manifest).__struct_fields__)
