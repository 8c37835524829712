"""Where the parts of a type lie in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

from spvdbg.devices.reference.ir import Unsupported
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

SEQUENCES = ("vector", "matrix", "array", "tensor")


class Layout:
    """Goes by the decorations where they count, and packs tightly elsewhere."""

    def __init__(self, module: Module, length: Callable[[Type], int], explicit: bool) -> None:
        self._module, self._length = module, length
        self._explicit = explicit
        self._sizes: dict[Type, int] = {}
        self._strides: dict[Type, int] = {}
        self._members: dict[Type, list[tuple[int, Type]]] = {}

    def size(self, type_: Type) -> int:
        """From its first byte to its last. A runtime array counts as empty."""
        if type_ not in self._sizes:
            self._sizes[type_] = self._measure(type_)
        return self._sizes[type_]

    def stride(self, type_: Type) -> int:
        declared = self._strides.get(type_) or (
            self._explicit and self._module.decoration_number(type_.id, "ArrayStride")
        )
        return declared or max(self.size(type_.element), 1)

    def members(self, struct: Type) -> list[tuple[int, Type]]:
        """The offset and the type of each."""
        if struct not in self._members:
            parts = [self._as_member(struct, index, each) for index, each in enumerate(struct.parts)]
            packed = accumulate(map(self.size, parts), initial=0)
            declared = (self._module.decoration_number(struct.id, "Offset", at) for at in range(len(parts)))
            offsets = [
                at if self._explicit and at is not None else tight for at, tight in zip(declared, packed, strict=False)
            ]
            self._members[struct] = list(zip(offsets, parts, strict=True))
        return self._members[struct]

    def _as_member(self, struct: Type, index: int, type_: Type) -> Type:
        """It is the member that says how a matrix lies, so that gets copies of the types, with strides of their own."""
        stride = self._explicit and self._module.decoration_number(struct.id, "MatrixStride", index)
        if not stride or type_.kind not in ("matrix", "array", "runtime-array"):
            return type_
        if type_.kind != "matrix":
            return replace(type_, parts=(self._as_member(struct, index, type_.element),))
        matrix, scalar = replace(type_, parts=(replace(type_.element),)), type_.element.element.packed_bytes
        is_row_major = self._module.decoration(struct.id, "RowMajor", index) is not None
        self._strides[matrix], self._strides[matrix.element] = (scalar, stride) if is_row_major else (stride, scalar)
        return matrix

    def scalars(self, type_: Type, start: int = 0) -> Iterator[tuple[int, Type]]:
        """A cooperative matrix counts as one."""
        if type_.kind == "struct":
            for offset, part in self.members(type_):
                yield from self.scalars(part, start + offset)
        elif type_.kind in SEQUENCES:
            for index in range(self._length(type_)):
                yield from self.scalars(type_.element, start + index * self.stride(type_))
        else:
            yield start, type_

    def _measure(self, type_: Type) -> int:
        if type_.kind == "struct":
            return max((at + self.size(part) for at, part in self.members(type_)), default=0)
        if type_.kind in SEQUENCES or type_.tile:
            return self.stride(type_) * (self._length(type_) - 1) + self.size(type_.element)
        if type_.kind == "pointer":
            return 8
        if type_.kind in ("void", "other", "image", "sampled-image", "sampler"):
            raise Unsupported(f"the reference executor has no memory of type `{self._module.definition(type_.id)}`")
        return type_.packed_bytes
