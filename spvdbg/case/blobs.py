"""Large contents, which stay in their files. They are mapped read-only, and known by their SHA-256."""

import hashlib
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.output import file_digest

SMALLEST_MAPPED = 256 << 10
# macOS refuses more, whatever its hard limit says.
_OPEN_FILES = 10_240 if sys.platform == "darwin" else 1 << 16


class _MappedFile(mmap.mmap):
    path: Path
    status: os.stat_result
    address: int
    digests: dict[tuple[int, int], str]
    keep_alive: object


def mapped(file: Path, keep_alive: object = None) -> Array:
    """The bytes of a file that is not empty. `keep_alive`, such as its temporary folder, lasts as long as any view."""
    _allow_many_open_files()
    with file.open("rb") as stream:
        mapping = _MappedFile(stream.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.status = os.fstat(stream.fileno())
    array = np.frombuffer(mapping, np.uint8)
    mapping.path, mapping.address, mapping.digests, mapping.keep_alive = (
        file.resolve(),
        array.ctypes.data,
        {},
        keep_alive,
    )
    return array


def locate(array: Array) -> tuple[Path, int] | None:
    """The file and offset at which a mapped array's bytes lie. None if the file has since been replaced or removed."""
    if (mapping := _mapping_of(array)) is None:
        return None
    try:
        is_same = os.path.samestat(mapping.path.stat(), mapping.status)
    except OSError:
        return None
    return (mapping.path, array.ctypes.data - mapping.address) if is_same else None


def let_go(array: Array) -> None:
    """A mapped array's pages need not stay resident."""
    if (mapping := _mapping_of(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def digest(array: Array) -> str:
    """The SHA-256 of an array's bytes, in hex. That of a mapped one is worked out once."""
    if (mapping := _mapping_of(array)) is None:
        return hashlib.sha256(raw(np.ascontiguousarray(array)).data).hexdigest()
    part = array.ctypes.data - mapping.address, array.nbytes
    if part not in mapping.digests:
        # Read through the mapping, every page would stay resident.
        found = file_digest(mapping.path, *part) if locate(array) else hashlib.sha256(raw(array).data).hexdigest()
        mapping.digests[part] = found
    return mapping.digests[part]


def store(array: Array, folder: Path) -> str:
    """Puts an array's bytes in a folder of blobs, and gives their name. One that is a blob already is linked."""
    folder.mkdir(exist_ok=True)
    file, place = folder / digest(array), locate(array)
    if place and place[0].name == file.name:
        with suppress(OSError):  # it is there already, or on another disk
            os.link(place[0], file)
    if not file.exists():
        file.write_bytes(raw(np.ascontiguousarray(array)).data)
    return file.name


def store_whole_file(array: Array, folder: Path) -> tuple[str, tuple[int, int]] | None:
    """For part of a mapped file: links all of it as a blob, and gives its name and the part. It takes no room."""
    if (mapping := _mapping_of(array)) is None:
        return None
    whole, start = np.frombuffer(mapping, np.uint8), array.ctypes.data - mapping.address
    if not (file := folder / digest(whole)).exists():
        folder.mkdir(exist_ok=True)
        with suppress(OSError):  # then it is copied
            os.link(mapping.path, file) if locate(array) else None
        store(whole, folder)
    return file.name, (start, start + array.nbytes)


def _mapping_of(array: Array) -> _MappedFile | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, _MappedFile) and array.flags.c_contiguous and array.size else None


@cache
def _allow_many_open_files() -> None:
    """Each mapping holds its file open, and a model has more weights than the usual allowance of 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
