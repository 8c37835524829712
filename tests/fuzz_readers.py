"""Spoilt files for each reader. A reader may refuse one with SpvdbgError, and may do nothing else but read it."""

import io
import json
import random
import shutil
import zipfile
from contextlib import suppress
from functools import cache

from spvdbg.case.manifest import parse_manifest
from spvdbg.case.npz import read_arrays
from spvdbg.case.reader import load_case
from spvdbg.case.template import template
from spvdbg.errors import SpvdbgError
from spvdbg.rules.lint import lint
from spvdbg.spirv.diff.changes import diff
from spvdbg.spirv.reader import read_module
from spvdbg.tvm.shaders.extract import shaders_in
from tests import whole_programs
from tests.support import SHADERS

CASES = ("softmax-dynamic", "forgiven-race", "rmsnorm-2d-bf16")
_WORDS = (0, 1, 2, 3, 255, 0xFFFF, 0x10000, 0x7FFFFFFF, 0xFFFFFFFF)
_VALUES = (
    None,
    True,
    -1,
    0,
    1.5,
    1e300,
    2**70,
    "",
    "random",
    "..",
    "\0",
    "\ud800",
    "x" * 300,
    [],
    [[]],
    [0],
    [2**40] * 3,
    {},
)


@cache
def _case(name):
    return load_case(SHADERS / name)


def spoil_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(min(len(data), chance.choice([200, len(data)])) or 1)
        match chance.randrange(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + chance.choice([1, 4, 16])]
            case 2:
                data[at & ~3 : (at & ~3) + 4] = chance.choice(_WORDS).to_bytes(4, "little")
            case _:
                data[at : at + 1] = bytes([chance.randrange(chance.choice([64, 256]))])
    return bytes(data)


def spoil_text(text, chance):
    lines = text.splitlines()
    for _ in range(chance.choice([1, 1, 2, 4])):
        at, other = chance.randrange(len(lines)), chance.choice(lines)
        words = lines[at].split() or [""]
        like = chance.choice(other.split() or [""]) if chance.random() < 0.3 else f"%{chance.randrange(1, len(lines))}"
        words[chance.randrange(len(words))] = like
        lines[at : at + 1] = chance.choice([[], [other, lines[at]], [" ".join(words)], [" ".join(words)]])
    return "\n".join(lines)


def spoil_json(value, chance):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.15:
        return chance.choice(_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoil_json(value[key], chance)
    return value


def _use(module, original):
    lint(module)
    diff(original, module)
    template(module, "shader.spv")


def binary(name, chance, scratch):
    original = _case(name).launches[0].shader
    _use(read_module(spoil_bytes(original.binary, chance)), original)


def assembly(name, chance, scratch):
    original = _case(name).launches[0].shader
    _use(read_module(spoil_text(original.text, chance).encode()), original)


def manifest_bytes(name, chance, scratch):
    parse_manifest(spoil_bytes((SHADERS / name / "case.json").read_bytes(), chance), "case.json")


def manifest_values(name, chance, scratch):
    if not (folder := scratch / name).exists():
        shutil.copytree(SHADERS / name, folder)
    (folder / "case.json").write_text(
        json.dumps(spoil_json(json.loads((SHADERS / name / "case.json").read_text()), chance))
    )
    load_case(folder)


def format_2(name, chance, scratch):
    folder = whole_programs.write(scratch / "whole", spoil_json(whole_programs.manifest(), chance) or [0])
    if chance.random() < 0.1:
        spoilt = chance.choice([folder / "case.json", folder / "blobs" / whole_programs.BLOB])
        spoilt.write_bytes(spoil_bytes(spoilt.read_bytes(), chance))
    lint(load_case(folder))


def _zipped(files, chance):
    """Spoils a member, so that the checksums hold, or else the archive."""
    inside = chance.choice([None, *files])
    with zipfile.ZipFile(
        stream := io.BytesIO(), "w", chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    ) as archive:
        for name, data in files.items():
            archive.writestr(
                zipfile.ZipInfo(name), spoil_bytes(data, chance) if name == inside else data, archive.compression
            )
    data = stream.getvalue()
    return (
        data
        if inside
        else data[:-150] + spoil_bytes(data[-150:], chance)
        if chance.random() < 0.5
        else spoil_bytes(data, chance)
    )


def arrays(name, chance, scratch):
    with zipfile.ZipFile(SHADERS / name / "expected.npz") as archive:
        (scratch / "arrays.npz").write_bytes(_zipped({each: archive.read(each) for each in archive.namelist()}, chance))
    read_arrays(scratch / "arrays.npz", _case(name).buffers)


def archive(name, chance, scratch):
    files = {each.name: each.read_bytes() for each in sorted((SHADERS / name).iterdir())}
    (scratch / "case.zip").write_bytes(_zipped(files, chance))
    load_case(scratch / "case.zip")


def library(name, chance, scratch):
    shader = _case(name).launches[0].shader.binary
    (scratch / "lib.so").write_bytes(spoil_bytes(bytes(16) + (len(shader) // 4).to_bytes(8, "little") + shader, chance))
    shaders_in(scratch / "lib.so")


READERS = (binary, assembly, manifest_bytes, manifest_values, format_2, arrays, archive, library)


def is_read(reader, seed, scratch):
    """False if the file was refused."""
    chance = random.Random(seed)
    with suppress(SpvdbgError):
        reader(chance.choice(CASES), chance, scratch)
        return True
    return False
