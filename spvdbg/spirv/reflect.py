"""What a host must know to launch an entry point."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from spvdbg.errors import MalformedModule, SpvdbgError, did_you_mean
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.images import SIZE_QUERIES, image_users
from spvdbg.spirv.analysis.pointers import accesses, escapes, parts_used
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import ImageType, Type

Triple = tuple[int, int, int]
DescriptorKind = Literal[
    "storage",
    "uniform",
    "storage-image",
    "sampled-image",
    "combined-image-sampler",
    "sampler",
    "storage-texel-buffer",
    "uniform-texel-buffer",
]


@dataclass(frozen=True)
class Binding:
    variable: int
    set: int | None
    binding: int | None
    """None when the decoration is missing."""
    kind: DescriptorKind
    read: bool
    written: bool
    image: ImageType | None = None
    """For all but buffers and samplers."""

    @property
    def is_block(self) -> bool:
        """Whether it is a storage or a uniform buffer."""
        return self.kind in ("storage", "uniform")

    @property
    def noun(self) -> str:
        return f"{self.kind} buffer" if self.is_block else self.kind.replace("-", " ")

    @property
    def needs_sampler(self) -> bool:
        return self.kind in ("sampler", "combined-image-sampler")


@dataclass(frozen=True)
class Member:
    """Of a push-constant or uniform block."""

    offset: int
    size: int
    dtype: str
    used: bool


@dataclass(frozen=True)
class Interface:
    entry: str
    function: int
    workgroup_size: Triple
    bindings: tuple[Binding, ...]
    """Those that the entry point uses."""
    push_constants: tuple[Member, ...]
    variables: dict[int, str]
    """The storage class of each module-level variable that the entry point uses."""
    shared_bytes: int

    @property
    def invocations(self) -> int:
        return math.prod(self.workgroup_size)

    @property
    def push_constant_bytes(self) -> int:
        return max((each.offset + each.size for each in self.push_constants), default=0)


@lru_cache(maxsize=4096)
def reflect(module: Module, entry: str | None = None) -> Interface:
    """The interface of an entry point; with no name, of the first."""
    if not module.entry_points:
        raise MalformedModule("The shader has no GLCompute entry point. Give a compute shader.")
    name = next(iter(module.entry_points)) if entry is None else entry
    if name not in module.entry_points:
        raise SpvdbgError(f"The shader has no entry point {name!r}. {did_you_mean(name, module.entry_points)}")
    function = module.entry_points[name]
    functions = flow_of(module).reachable_from(function)
    used = {id_ for each in functions for _, line in module.semantic(each.start, each.end) for id_ in line.ids}
    variables = {
        each.result: each.literal_at(0)
        for each in module.instructions[: module.body_start]
        if each.opcode == "OpVariable" and each.result is not None and each.result in used
    }

    def stored_in(*classes: str) -> list[int]:
        return [variable for variable, storage in variables.items() if storage in classes]

    blocks = [_binding(module, each, variables[each]) for each in stored_in("StorageBuffer", "Uniform")]
    opaque = [found for each in stored_in("UniformConstant") if (found := _image_binding(module, each))]
    return Interface(
        name,
        function,
        _workgroup_size(module, function),
        (*blocks, *opaque),
        tuple(member for each in stored_in("PushConstant") for member in block_members(module, each)),
        variables,
        _shared_bytes(module, stored_in("Workgroup")),
    )


def unflattened(index: int, extents: Triple) -> Triple:
    row, x = divmod(index, extents[0])
    return x, row % extents[1], row // extents[1]


def whole_words(size: int) -> int:
    """A size in bytes, rounded up to a multiple of 4."""
    return -(-size // 4) * 4


def laid_out_bytes(module: Module, type_: Type, member: tuple[int, int] | None = None) -> int:
    """From a type's first byte to its last, going by its decorations. A runtime array counts as empty.

    A matrix is laid out by the `member` that it is, or is in: a struct's id and an index.
    """
    if type_.kind == "struct":
        offsets = (module.decoration_number(type_.id, "Offset", index) or 0 for index in range(len(type_.parts)))
        sizes = (laid_out_bytes(module, part, (type_.id, index)) for index, part in enumerate(type_.parts))
        return max(map(sum, zip(offsets, sizes, strict=True)), default=0)
    if type_.kind == "array" and (stride := module.decoration_number(type_.id, "ArrayStride")):
        return stride * (type_.length - 1) + laid_out_bytes(module, type_.element, member)
    if type_.kind == "matrix" and member and (stride := module.decoration_number(member[0], "MatrixStride", member[1])):
        is_row_major = module.decoration(member[0], "RowMajor", member[1]) is not None
        lines = type_.element.length if is_row_major else type_.length
        return stride * (lines - 1) + type_.packed_bytes // lines
    return type_.packed_bytes


def _binding(module: Module, variable: int, storage: str) -> Binding:
    block = module.pointee(variable).descriptor
    is_storage = storage == "StorageBuffer" or module.decoration(block.id, "BufferBlock") is not None
    opcodes = {module.instructions[position].opcode for position in accesses(module, variable)} - {"OpArrayLength"}
    is_anything = "OpStore" in opcodes and escapes(module, variable)
    return Binding(
        variable,
        module.decoration_number(variable, "DescriptorSet"),
        module.decoration_number(variable, "Binding"),
        "storage" if is_storage else "uniform",
        read=is_anything or any("Store" not in each for each in opcodes),
        written=is_storage and any("Load" not in each for each in opcodes),
    )


def _image_binding(module: Module, variable: int) -> Binding | None:
    """None for what is neither an image nor a sampler."""
    type_ = module.pointee(variable).descriptor
    place = module.decoration_number(variable, "DescriptorSet"), module.decoration_number(variable, "Binding")
    if (image := type_.image) is None:
        return Binding(variable, *place, "sampler", read=False, written=False) if type_.kind == "sampler" else None
    kind: DescriptorKind
    if image.dim == "Buffer":
        kind = "storage-texel-buffer" if image.is_storage else "uniform-texel-buffer"
    elif type_.kind == "sampled-image":
        kind = "combined-image-sampler"
    else:
        kind = "storage-image" if image.is_storage else "sampled-image"
    opcodes = {module.instructions[position].opcode for position in image_users(module, variable)} - SIZE_QUERIES
    return Binding(
        variable,
        *place,
        kind,
        read=bool(opcodes - {"OpImageWrite", "OpImageTexelPointer", "OpAtomicStore"}),
        written=any(each.startswith(("OpImageWrite", "OpAtomic")) for each in opcodes - {"OpAtomicLoad"}),
        image=image,
    )


def block_members(module: Module, variable: int) -> list[Member]:
    block = module.pointee(variable)
    used = parts_used(module, variable)
    return [
        Member(
            module.decoration_number(block.id, "Offset", index) or 0,
            laid_out_bytes(module, member, (block.id, index)),
            member.dtype,
            used=index in used,
        )
        for index, member in enumerate(block.parts)
    ]


def _shared_bytes(module: Module, variables: list[int]) -> int:
    types = [module.pointee(variable) for variable in variables]
    if "WorkgroupMemoryExplicitLayoutKHR" in module.capabilities:
        blocks = [each for each in types if module.decoration(each.id, "Block") is not None]
        if blocks:  # these share one piece of storage
            return max(laid_out_bytes(module, each) for each in blocks)
    return sum(each.packed_bytes for each in types)


def _workgroup_size(module: Module, function: int) -> Triple:
    sizes: list[int | float | None] = []
    for _, mode in module.find("OpExecutionMode", "OpExecutionModeId"):
        if mode.operands[:2] == (function, "LocalSize"):
            sizes = [int(size) for size in mode.operands[2:]]
        elif mode.operands[:2] == (function, "LocalSizeId"):
            sizes = [module.constant(size) for size in mode.ids[1:]]
    # A constant decorated WorkgroupSize overrides the execution mode.
    for _, each in module.find("OpConstantComposite", "OpSpecConstantComposite"):
        if module.decoration(each.result or 0, "BuiltIn") == ("WorkgroupSize",):
            sizes = [module.constant(size) for size in each.ids]
    match sizes:
        case [int(x), int(y), int(z)] if min(x, y, z) > 0:
            return x, y, z
    raise MalformedModule("The entry point declares no workgroup size. Give it an OpExecutionMode LocalSize.")
