"""`spvdbg.capture`: keep the shaders that TVM generates, and swap in others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spvdbg.spirv.module import Module
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.extract import save_shaders
from spvdbg.tvm.shaders.postproc import rewriting_shaders
from spvdbg.tvm.shaders.substitutes import ShaderSource, Substitutes, read_substitutes


class Capture:
    """What TVM generated, after any callback of the user's own and before any substitution."""

    def __init__(self) -> None:
        self.binaries: list[bytes] = []
        """Each distinct shader, in the order of first appearance."""

    @property
    def shaders(self) -> dict[str, Module]:
        """By entry name. Where builds repeat a name, the later shaders are `NAME-2`, `NAME-3` and so on."""
        shaders: dict[str, Module] = {}
        entries = [binary.entry_name(shader) or "" for shader in self.binaries]
        for index, (entry, shader) in enumerate(zip(entries, self.binaries, strict=True)):
            earlier = entries[:index].count(entry)
            shaders[f"{entry}-{earlier + 1}" if earlier else entry] = Module.from_binary(shader)
        return shaders

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes each shader as `NAME.spv`."""
        return save_shaders(self.binaries, Path(folder))


@contextmanager
def capture(substitute: ShaderSource | None = None) -> Iterator[Capture]:
    """Keeps every shader that TVM compiles for Vulkan within the block.

    `substitute` is a folder of shaders, or a mapping from entry name to a Module, bytes or a path.
    """
    captured, substitutes = Capture(), Substitutes(read_substitutes(substitute))

    def keep(shader: bytes) -> bytes:
        if shader not in captured.binaries:
            captured.binaries.append(shader)
        return substitutes.choose(shader)

    with rewriting_shaders(keep):
        yield captured
    substitutes.warn_of_unused()
