"""case.json, in formats 1 to 3."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from spvdbg.case.images.model import AddressMode, Border, Filter, Sampler, ViewKind
from spvdbg.case.recording import CutShort, HostAccess, InvalidTransfer, Misuse
from spvdbg.case.steps import Barrier
from spvdbg.errors import SpvdbgError, did_you_mean

_Count = Annotated[int, Meta(ge=0)]
_Word = Annotated[int, Meta(ge=0, le=2**32 - 1)]
_Tolerance = Annotated[float, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_Level = Annotated[float, Meta(ge=-1e30, le=1e30)]
_Layout = Annotated[str, Meta(pattern=r"^[A-Z0-9_]*\Z")]
_Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
_Flags = tuple[Annotated[str, Meta(pattern=r"^[A-Z0-9_]+\Z")], ...]


class _Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class BufferEntry(_Entry):
    dtype: str
    shape: tuple[_Count, ...]
    fill: int | float | Literal["random"] | None = None


class LaunchEntry(_Entry):
    shader: str
    entry: str
    groups: tuple[_Count, _Count, _Count]
    bindings: tuple[str, ...]
    push_constants: str = ""


class Format1(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    buffers: dict[str, BufferEntry]
    launches: Annotated[list[LaunchEntry], Meta(min_length=1)]
    rtol: _Tolerance = 1e-5
    atol: _Tolerance = 1e-6


class AddressEntry(_Entry):
    at: _Count
    buffer: str
    offset: _Count = 0


class ImageEntry(_Entry):
    format: str
    extent: Annotated[tuple[_Positive, ...], Meta(min_length=1, max_length=3)]
    layers: _Positive = 1
    levels: _Positive = 1


class BufferEntry2(BufferEntry):
    memory: str | None = None
    offset: _Count = 0
    blob: _Digest | None = None
    expected_blob: _Digest | None = None
    unwritten: tuple[tuple[_Count, _Count], ...] = ()
    addresses: tuple[AddressEntry, ...] = ()
    image: ImageEntry | None = None


class ViewEntry(_Entry):
    buffer: str
    binding: _Word
    set: _Word = 0
    element: _Word = 0
    offset: _Count = 0
    size: _Count | None = None
    format: str | None = None
    kind: ViewKind | None = None
    levels: tuple[_Count, _Count] | None = None
    layers: tuple[_Count, _Count] | None = None
    swizzle: Annotated[str, Meta(pattern=r"^[RGBA01]{4}\Z")] = "RGBA"
    layout: _Layout = ""


class SamplerEntry(_Entry):
    binding: _Word
    set: _Word = 0
    element: _Word = 0
    mag_filter: Filter = Sampler.mag_filter
    min_filter: Filter = Sampler.min_filter
    mipmap_mode: Filter = Sampler.mipmap_mode
    address_modes: tuple[AddressMode, AddressMode, AddressMode] = Sampler.address_modes
    border: Border = Sampler.border
    unnormalized: bool = Sampler.unnormalized
    lod_bias: _Level = Sampler.lod_bias
    min_lod: _Level = Sampler.min_lod
    max_lod: _Level = Sampler.max_lod


class TransitionEntry(_Entry):
    buffer: str
    old_layout: _Layout
    new_layout: _Layout


class HexValue(_Entry):
    hex: str


class _TaggedStep(_Entry, tag_field="step"):
    pass


class LaunchStep(_TaggedStep, tag="launch"):
    shader: str
    entry: str
    groups: tuple[_Count, _Count, _Count]
    bindings: tuple[str, ...] = ()
    push_constants: str = ""
    views: tuple[ViewEntry, ...] = ()
    addresses: tuple[AddressEntry, ...] = ()
    specialization: dict[_Word, bool | int | float | HexValue] = {}
    subgroup_size: _Word | None = None
    full_subgroups: bool = False
    varying_subgroups: bool = False
    first_group: tuple[_Word, _Word, _Word] | None = None
    disabled: tuple[Annotated[str, Meta(pattern=r"^\w+\Z")], ...] = ()
    samplers: tuple[SamplerEntry, ...] = ()


class CopyStep(_TaggedStep, tag="copy"):
    source: str
    target: str
    size: _Count | None = None
    source_offset: _Count = 0
    target_offset: _Count = 0
    repeats: Annotated[tuple[tuple[_Positive, _Count, _Count], ...], Meta(max_length=2)] = ()
    source_layout: _Layout = ""
    target_layout: _Layout = ""


class FillStep(_TaggedStep, tag="fill"):
    target: str
    offset: _Count = 0
    size: _Count | None = None
    value: int | float | None = None
    word: _Word | None = None
    texel: str | None = None
    layout: _Layout = ""


class HostWriteStep(_TaggedStep, tag="host-write"):
    target: str
    offset: _Count = 0
    values: list[int | float] | None = None
    hex: str | None = None
    blob: _Digest | None = None
    addresses: tuple[AddressEntry, ...] = ()
    part: tuple[_Count, _Count] | None = None


class BarrierStep(_TaggedStep, tag="barrier"):
    source_stages: _Flags = Barrier.source_stages
    source_access: _Flags = Barrier.source_access
    target_stages: _Flags = Barrier.target_stages
    target_access: _Flags = Barrier.target_access
    buffers: tuple[str, ...] = ()
    transitions: tuple[TransitionEntry, ...] = ()


class EnabledEntry(_Entry):
    features: tuple[Annotated[str, Meta(pattern=r"^[a-z]\w*\Z")], ...] = ()
    extensions: tuple[Annotated[str, Meta(pattern=r"^VK_\w+\Z")], ...] = ()


StepEntry = LaunchStep | CopyStep | FillStep | HostWriteStep | BarrierStep


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    """Format 2, which can say all that format 1 can, or format 3, which adds images."""

    format: int
    buffers: dict[str, BufferEntry2]
    steps: list[StepEntry]
    enabled: EnabledEntry | None = None
    rtol: _Tolerance = 1e-5
    atol: _Tolerance = 1e-6


class RecordedEntry(_Entry):
    number: _Count
    results: list[HostWriteStep] | None = None
    indirect: str | None = None
    overlong: tuple[tuple[_Count, _Count, _Count], ...] = ()
    missized: tuple[tuple[_Count, _Count], ...] = ()
    misuses: tuple[Misuse, ...] = ()


class RecordingFile(_Entry):
    device: dict[str, Any]
    launches: list[RecordedEntry]
    commands: tuple[str, ...]
    gaps: dict[str, tuple[_Count, ...]] = {}
    remarks: tuple[str, ...] = ()
    cut_short: CutShort | None = None
    """None in a file that has the reason only among its remarks."""
    queues: tuple[Annotated[int, Meta(ge=-1)], ...] = ()
    host_accesses: tuple[HostAccess, ...] = ()
    invalid_transfers: tuple[InvalidTransfer, ...] = ()
    fresh_images: tuple[_Count, ...] = ()


class _AnyFormat(msgspec.Struct):
    format: int = 1


_STEPS = {
    str(each.__struct_config__.tag): each for each in (LaunchStep, CopyStep, FillStep, HostWriteStep, BarrierStep)
}
# What may stand under each key, by format.
_CONTENTS: dict[int, dict[str, tuple[type[msgspec.Struct], ...]]] = {
    1: {"": (Format1,), "buffers": (BufferEntry,), "launches": (LaunchEntry,)},
    2: {
        "": (Manifest,),
        "buffers": (BufferEntry2,),
        "steps": tuple(_STEPS.values()),
        "views": (ViewEntry,),
        "addresses": (AddressEntry,),
        "specialization": (HexValue,),
        "enabled": (EnabledEntry,),
    },
}
_CONTENTS[3] = _CONTENTS[2] | {"image": (ImageEntry,), "samplers": (SamplerEntry,), "transitions": (TransitionEntry,)}
_SPELLINGS = {
    "swizzle": "Give four of R, G, B, A, 0 and 1: BGR1.",
    "layout": "Spell a layout as GENERAL or SHADER_READ_ONLY_OPTIMAL.",
    "blob": "A blob goes by the SHA-256 of its bytes, in lower-case hex.",
    "features": "Spell a feature as Vulkan does: robustBufferAccess.",
    "extensions": "Name Vulkan's extension, not SPIR-V's: VK_KHR_16bit_storage.",
    "disabled": "Spell each as `enabled` does: robustBufferAccess.",
    "stages": "Spell a stage as COMPUTE_SHADER or TRANSFER.",
    "access": "Spell an access as SHADER_WRITE or TRANSFER_READ.",
}


def parse_manifest(data: bytes, source: object) -> Manifest:
    stated = 1
    try:
        text = data.decode("utf-8-sig")
        if (stated := msgspec.json.decode(text, type=_AnyFormat).format) not in _CONTENTS:
            raise SpvdbgError(f"{source} is in format {stated}, and this spvdbg reads formats 1 to 3. Upgrade spvdbg.")
        if stated == 1:
            return _from_format_1(msgspec.json.decode(text, type=Format1))
        manifest = msgspec.json.decode(text, type=Manifest)
        if stated == 2 and _has_images(manifest):
            raise SpvdbgError(f'{source} has images, which belong to format 3. Write "format": 3.')
        return manifest
    except UnicodeDecodeError:
        raise SpvdbgError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except msgspec.ValidationError as error:
        raise SpvdbgError(f"{source}: {error}. {_advice(str(error), stated)}") from None
    except RecursionError:
        raise SpvdbgError(f"{source} is nested too deeply to be a case. See docs/case-format.md.") from None
    except msgspec.DecodeError as error:
        at = re.search(r"byte (\d+)", str(error))
        line = text.encode()[: int(at[1]) if at else None].count(b"\n") + 1
        raise SpvdbgError(
            f"{source}, line {line}: {error}. Fix the JSON: it allows no comments, single quotes or trailing commas."
        ) from None


def format_manifest(manifest: Manifest) -> bytes:
    """JSON with a line for each buffer and each step, in the oldest format that can say it all."""

    def line(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    def lines(value: object) -> str:
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"    {line(name)}: {line(each)}" for name, each in value.items()) + "\n  }"
        if isinstance(value, list):
            return "[\n" + ",\n".join(f"    {line(each)}" for each in value) + "\n  ]"
        return line(value)

    fields = msgspec.structs.asdict(to_format_1(manifest) or manifest)
    if _has_images(manifest):
        fields["format"] = 3
    body = ",\n".join(f'  "{key}": {lines(value)}' for key, value in fields.items() if value is not None)
    return f"{{\n{body}\n}}\n".encode()


def _has_images(manifest: Manifest) -> bool:
    return any(each.image for each in manifest.buffers.values()) or any(map(_speaks_of_images, manifest.steps))


def _speaks_of_images(step: StepEntry) -> bool:
    match step:
        case LaunchStep():
            return bool(step.samplers) or any(each.format for each in step.views)
        case CopyStep():
            return bool(step.repeats or step.source_layout or step.target_layout)
        case FillStep():
            return bool(step.texel or step.layout)
        case BarrierStep():
            return bool(step.transitions)
    return False


def to_format_1(manifest: Manifest) -> Format1 | None:
    """None if something would be lost."""
    buffers = {name: BufferEntry(each.dtype, each.shape, each.fill) for name, each in manifest.buffers.items()}
    launches = [
        LaunchEntry(each.shader, each.entry, each.groups, each.bindings, each.push_constants)
        for each in manifest.steps
        if isinstance(each, LaunchStep)
    ]
    older = Format1(1, buffers, launches, manifest.rtol, manifest.atol)
    return older if _from_format_1(older) == manifest else None


def _from_format_1(older: Format1) -> Manifest:
    buffers = {name: BufferEntry2(each.dtype, each.shape, each.fill) for name, each in older.buffers.items()}
    steps: list[StepEntry] = [LaunchStep(*msgspec.structs.astuple(each)) for each in older.launches]
    return Manifest(2, buffers, steps, None, older.rtol, older.atol)


def _advice(problem: str, stated: int) -> str:
    within = re.search(r" - at `\$.*?(\w*)(\[[\d.]+\])*`$", problem)
    key = within[1] if within else ""
    if tag := re.match(r"Invalid value '(.*)' - at `\$\.steps\[\d+\]\.step`", problem):
        return did_you_mean("launch" if tag[1] == "dispatch" else tag[1], _STEPS)
    if "missing required field `step`" in problem:
        return f"Say which kind of step it is: {', '.join(_STEPS)}."
    if "at `key` in" in problem and "specialization" in problem:
        return "Each key is a SpecId, which is a number."
    if "matching regex" in problem:
        return _SPELLINGS[key.rpartition("_")[2]]
    if not (unknown := re.search(r"unknown field `(.*?)`(?: - at |$)", problem)):
        return "See docs/case-format.md."
    if stated == 1 and unknown[1] in ("image", "samplers"):
        return 'It belongs to format 3: write "format": 3, and "steps" in place of "launches".'
    if stated == 1 and unknown[1] in _keys(2, "steps" if key == "launches" else key):
        return 'It belongs to format 2: write "format": 2, and "steps" in place of "launches".'
    if stated > 1 and (key, unknown[1]) == ("", "launches"):
        return f'Format {stated} lists them under "steps", each with "step": "launch".'
    others = [each for each in _keys(stated, key) if each != unknown[1]]
    return did_you_mean(unknown[1], others) if others else "See docs/case-format.md."


def _keys(stated: int, under: str) -> list[str]:
    return list(
        dict.fromkeys(
            name for each in _CONTENTS[1 if stated == 1 else 3].get(under, ()) for name in each.__struct_fields__
        )
    )
