"""Finds the shaders in a library that TVM compiled, without loading it."""

import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from spvdbg.errors import SpvdbgError
from spvdbg.output import publishing
from spvdbg.tvm.shaders import binary

_WORD_COUNT = struct.Struct("<Q")


def shaders_in(library: Path) -> list[bytes]:
    with library.open("rb") as stream:
        found = []
        if library.stat().st_size:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
                found = list(dict.fromkeys(_embedded(contents)))
    if not found:
        raise SpvdbgError(
            f"{library} holds no SPIR-V that TVM embedded. Give a library that `export_library` wrote for a "
            "vulkan target. If it is compressed (.tar, .zip, .apk), unpack it first."
        )
    return found


def save_shaders(shaders: Iterable[bytes], folder: Path) -> list[Path]:
    names: list[str] = []
    with publishing(folder) as staging:
        for shader in shaders:
            names.append(binary.file_name(shader, names))
            (staging / names[-1]).write_bytes(shader)
    return [folder / name for name in names]


def _embedded(contents: mmap.mmap) -> Iterator[bytes]:
    """Every version of TVM saves a shader as a vector of words, with their count in front."""
    start = contents.find(binary.MAGIC, _WORD_COUNT.size)
    while start >= 0:
        end = start + 4 * _WORD_COUNT.unpack_from(contents, start - _WORD_COUNT.size)[0]
        if end <= len(contents) and binary.is_whole_module(shader := contents[start:end]):
            yield shader
        start = contents.find(binary.MAGIC, start + 1)
