"""TVM's saved form of a Vulkan module: `VulkanModuleNode::SaveToBytes`, read and edited."""

import io
import struct
from dataclasses import dataclass
from typing import Any

from spvdbg.tvm import registry

_TYPE_CODES = {0: "int", 1: "uint", 2: "float"}
_HANDLE_CODE = 3


@dataclass(frozen=True)
class SavedKernel:
    name: str
    buffer_count: int
    scalar_types: tuple[str, ...]
    launch_tags: tuple[str, ...]
    shader: bytes
    record: slice  # where the shader's flag and words are, with their length in front


def read_kernels(archive: bytes) -> list[SavedKernel]:
    reader = _Reader(archive)
    reader.blob()  # the format's name
    signatures = {reader.blob().decode(): _read_signature(reader) for _ in range(reader.count())}
    kernels = []
    for _ in range(reader.count()):
        name, start = reader.blob().decode(), reader.tell()
        shader = reader.blob()[struct.calcsize("<IQ") :]
        kernels.append(SavedKernel(name, *signatures[name], shader, slice(start, reader.tell())))
    return kernels


def saved_form(module: Any) -> bytes:
    """TVM saves only a module's imports, so an empty one is made to import it."""
    function = registry.import_tvm().get_global_func
    carrier = function("runtime.CSourceModuleCreate")("", "c", [], [])
    carrier.import_module(module)
    packed: bytes = function("runtime.ModulePackImportsToTensor")(carrier).numpy().tobytes()
    return _Reader(packed.partition(b"vulkan")[2]).blob()


def with_shader(archive: bytes, kernel: SavedKernel, shader: bytes) -> bytes:
    _, flag = struct.unpack_from("<QI", archive, kernel.record.start)
    record = struct.pack("<IQ", flag, len(shader) // 4) + shader
    before, after = archive[: kernel.record.start], archive[kernel.record.stop :]
    return before + struct.pack("<Q", len(record)) + record + after


class _Reader(io.BytesIO):
    def count(self) -> int:
        return int(struct.unpack("<Q", self.read(8))[0])

    def blob(self, item_size: int = 1) -> bytes:
        return self.read(self.count() * item_size)


def _read_signature(reader: _Reader) -> tuple[int, tuple[str, ...], tuple[str, ...]]:
    reader.blob()  # the name again
    types = list(struct.iter_unpack("<BBH", reader.blob(4)))
    tags = tuple(reader.blob().decode() for _ in range(reader.count()))
    reader.blob(4)  # tags that only CUDA uses
    scalars = tuple(f"{_TYPE_CODES[code]}{bits}" for code, bits, _ in types if code != _HANDLE_CODE)
    return len(types) - len(scalars), scalars, tags
