"""Where the parts of a type lie in memory."""

from collections.abc import Iterator
from itertools import accumulate

from spvdbg.devices.reference.context import Context
from spvdbg.devices.reference.ir import BITS
from spvdbg.spirv.types import Type


class Layout:
    """Goes by Offset and ArrayStride where they count, and packs tightly elsewhere."""

    def __init__(self, c: Context, explicit: bool) -> None:
        self._context = c
        self._explicit = explicit
        self._sizes: dict[int, int] = {}

    def size(self, type_: Type) -> int:
        """From its first byte to its last. A runtime array counts as empty."""
        if type_.id not in self._sizes:
            self._sizes[type_.id] = self._measure(type_)
        return self._sizes[type_.id]

    def stride(self, type_: Type) -> int:
        declared = self._explicit and self._context.module.decoration_number(type_.id, "ArrayStride")
        return declared or max(self.size(type_.element), 1)

    def offsets(self, struct: Type) -> list[int]:
        module = self._context.module
        packed = accumulate(map(self.size, struct.parts), initial=0)
        declared = [module.decoration_number(struct.id, "Offset", member) for member in range(len(struct.parts))]
        return [at if self._explicit and at is not None else tight for at, tight in zip(declared, packed, strict=False)]

    def scalars(self, type_: Type, start: int = 0) -> Iterator[tuple[int, Type]]:
        if type_.kind == "struct":
            for offset, part in zip(self.offsets(type_), type_.parts, strict=True):
                yield from self.scalars(part, start + offset)
        elif type_.kind in ("vector", "array"):
            for index in range(self._context.length(type_)):
                yield from self.scalars(type_.element, start + index * self.stride(type_))
        else:
            yield start, type_

    def _measure(self, type_: Type) -> int:
        if type_.kind == "struct":
            ends = (at + self.size(part) for at, part in zip(self.offsets(type_), type_.parts, strict=True))
            return max(ends, default=0)
        if type_.kind in ("vector", "array"):
            return self.stride(type_) * (self._context.length(type_) - 1) + self.size(type_.element)
        if type_.kind == "runtime-array":
            return 0
        return 4 if type_.kind == "bool" else BITS[self._context.scalar_type(type_)] // 8
