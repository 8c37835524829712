"""Pickles requests so that a worker is sent no shader twice, and no array that is in a file or is all zeros."""

import dataclasses
import mmap
import pickle
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.blobs import locate
from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.sparse import is_all_zeros
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module

_LARGE_BYTES = 64 << 10
_KEPT_BYTES = 256 << 20
_INSTRUCTION_BYTES = 1000  # with the analyses that a module gathers
_FIELDS = {kind: [each.name for each in dataclasses.fields(kind) if each.init] for kind in (Case, Launch)}


class Sender:
    """The parent's end. It alone decides what the worker keeps."""

    def __init__(self) -> None:
        self._kept: dict[str, int] = {}
        self._kept_bytes = 0

    def send(self, request: object, stream: IO[bytes]) -> None:
        _Pickler(stream, self).dump(request)
        dropped = []
        while self._kept_bytes > _KEPT_BYTES:
            dropped.append(oldest := next(iter(self._kept)))
            self._kept_bytes -= self._kept.pop(oldest)
        pickle.dump(dropped, stream)
        stream.flush()

    def is_new(self, key: str, size: int) -> bool:
        """From now on it is not."""
        had = self._kept.pop(key, None)
        self._kept[key] = size
        self._kept_bytes += size - (had or 0)
        return had is None


class _Pickler(pickle.Pickler):
    def __init__(self, stream: IO[bytes], sender: Sender) -> None:
        super().__init__(stream, protocol=5)
        self._sender = sender

    def reducer_override(self, value: Any) -> Any:
        if (names := _FIELDS.get(type(value))) is not None:  # without what they have cached
            fields = {name: () if name == "origin" else getattr(value, name) for name in names}
            return (_case, (fields,)) if isinstance(value, Case) else (Launch, tuple(fields.values()))
        if isinstance(value, Buffer) and value.memory and value.data is not None:  # Its memory has those bytes.
            return Buffer, (value.dtype, value.shape, None, value.fill, value.memory, value.offset)
        if isinstance(value, Module):
            is_new = self._sender.is_new(value.digest, _INSTRUCTION_BYTES * len(value.instructions))
            return (_keep_module, (value.digest, value.__reduce__()[1])) if is_new else (_kept, (value.digest,))
        if isinstance(value, np.ndarray) and value.nbytes >= _LARGE_BYTES and value.flags.c_contiguous:
            return self._reduce_array(value)
        return NotImplemented

    def _reduce_array(self, array: Array) -> Any:
        if place := locate(array):
            return _mapped, (str(place[0]), place[1], array.nbytes, array.dtype, array.shape)
        if is_all_zeros(raw(array)):  # as a recording's memories start
            return _zeros, (array.nbytes, array.dtype, array.shape)
        # Hashing it, to learn that the worker has it already, would take longer than sending it.
        return _array, (pickle.PickleBuffer(raw(array).data), array.dtype, array.shape)


_KEPT: dict[str, Any] = {}
"""In a worker."""
_FILES: weakref.WeakValueDictionary[tuple[str, int], mmap.mmap] = weakref.WeakValueDictionary()
"""By path and inode. Cases that are open at once share their weights."""


def receive(stream: IO[bytes]) -> Any:
    request = pickle.load(stream)
    for key in pickle.load(stream):
        del _KEPT[key]
    return request


def _case(fields: dict[str, Any]) -> Case:
    fields["buffers"] = linked(fields["buffers"])
    return Case(**fields)


def _kept(key: str) -> Any:
    return _KEPT[key]


def _keep_module(key: str, arguments: tuple[Any, ...]) -> Module:
    module = Module(*arguments)
    _KEPT[key], module.digest = module, key
    return module


def _array(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.frombuffer(data, dtype).reshape(shape)


def _zeros(size: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.zeros(size, np.uint8).view(dtype).reshape(shape)


def _mapped(path: str, offset: int, size: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    try:
        if (mapping := _FILES.get(key := (path, Path(path).stat().st_ino))) is None:
            with Path(path).open("rb") as file:
                _FILES[key] = mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, np.uint8, size, offset).view(dtype).reshape(shape)
    except (OSError, ValueError) as error:
        raise SpvdbgError(f"{path} can no longer be read ({error})") from None
