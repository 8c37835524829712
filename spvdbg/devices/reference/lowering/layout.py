"""Where the parts of a type lie in memory."""

from collections.abc import Callable, Iterator
from itertools import accumulate

from spvdbg.devices.reference.ir import Unsupported
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type


class Layout:
    """Goes by Offset and ArrayStride where they count, and packs tightly elsewhere."""

    def __init__(self, module: Module, length: Callable[[Type], int], explicit: bool) -> None:
        self._module, self._length = module, length
        self._explicit = explicit
        self._sizes: dict[int, int] = {}
        self._offsets: dict[int, list[int]] = {}

    def size(self, type_: Type) -> int:
        """From its first byte to its last. A runtime array counts as empty."""
        if type_.id not in self._sizes:
            self._sizes[type_.id] = self._measure(type_)
        return self._sizes[type_.id]

    def stride(self, type_: Type) -> int:
        declared = self._explicit and self._module.decoration_number(type_.id, "ArrayStride")
        return declared or max(self.size(type_.element), 1)

    def offsets(self, struct: Type) -> list[int]:
        if struct.id not in self._offsets:
            packed = accumulate(map(self.size, struct.parts), initial=0)
            declared = (self._module.decoration_number(struct.id, "Offset", at) for at in range(len(struct.parts)))
            pairs = zip(declared, packed, strict=False)
            self._offsets[struct.id] = [at if self._explicit and at is not None else tight for at, tight in pairs]
        return self._offsets[struct.id]

    def scalars(self, type_: Type, start: int = 0) -> Iterator[tuple[int, Type]]:
        if type_.kind == "struct":
            for offset, part in zip(self.offsets(type_), type_.parts, strict=True):
                yield from self.scalars(part, start + offset)
        elif type_.kind in ("vector", "array"):
            for index in range(self._length(type_)):
                yield from self.scalars(type_.element, start + index * self.stride(type_))
        else:
            yield start, type_

    def _measure(self, type_: Type) -> int:
        if type_.kind == "struct":
            ends = (at + self.size(part) for at, part in zip(self.offsets(type_), type_.parts, strict=True))
            return max(ends, default=0)
        if type_.kind in ("vector", "array"):
            return self.stride(type_) * (self._length(type_) - 1) + self.size(type_.element)
        if type_.kind not in ("bool", "int", "float", "runtime-array"):
            raise Unsupported(f"the reference executor has no memory of type `{self._module.definition(type_.id)}`")
        return type_.packed_bytes
