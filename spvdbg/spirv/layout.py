"""Explicit layout: which types need it, and what it should be."""

from collections.abc import Collection, Iterator

from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

LAYOUT_DECORATIONS = frozenset({"Block", "BufferBlock", "Offset", "ArrayStride", "MatrixStride"})
HOST_VISIBLE = ("StorageBuffer", "Uniform", "PushConstant")


def types_within(type_: Type) -> dict[int, Type]:
    """A type and all that it is made of, by id."""
    found, pending = {}, [type_]
    while pending:
        if (each := pending.pop()).id not in found:
            found[each.id] = each
            pending += each.parts
    return found


def variables_in(module: Module, *storage: str) -> list[int]:
    return [each.result or 0 for _, each in module.find("OpVariable") if each.operands[0] in storage]


def host_visible_types(module: Module) -> set[int]:
    explicit = "WorkgroupMemoryExplicitLayoutKHR" in module.capabilities
    variables = variables_in(module, *HOST_VISIBLE, *(["Workgroup"] if explicit else []))
    return {id_ for variable in variables for id_ in types_within(module.pointee(variable))}


def decorations_among(module: Module, names: Collection[str]) -> Iterator[int]:
    """The positions of the decorations with these names."""
    for position, each in module.find("OpDecorate", "OpMemberDecorate"):
        if each.operands[1 if each.opcode == "OpDecorate" else 2] in names:
            yield position


class NaturalLayout:
    """std430, or std140 for a uniform buffer: what a host that packs its data in the usual way would write."""

    def __init__(self, uniform: bool) -> None:
        self._least_aggregate_alignment = 16 if uniform else 1

    def alignment(self, type_: Type) -> int:
        if type_.kind == "vector":
            return type_.element.packed_bytes * (2 if type_.length == 2 else 4)
        if type_.parts:
            return max(self._least_aggregate_alignment, *map(self.alignment, type_.parts))
        return max(1, type_.packed_bytes)

    def stride(self, array: Type) -> int:
        return _round_up(self.size(array.element), self.alignment(array))

    def offsets(self, struct: Type) -> list[int]:
        """One for each member, and then the end of the last."""
        offsets = [0]
        for member in struct.parts:
            offsets[-1] = _round_up(offsets[-1], self.alignment(member))
            offsets.append(offsets[-1] + self.size(member))
        return offsets

    def size(self, type_: Type) -> int:
        if type_.kind == "struct":
            return _round_up(self.offsets(type_)[-1], self.alignment(type_))
        return self.stride(type_) * type_.length if type_.kind in ("array", "matrix") else type_.packed_bytes


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
