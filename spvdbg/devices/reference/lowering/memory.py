"""Loads and stores, with their bounds checks."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import NamedTuple

from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering.builtins import BUILT_INS
from spvdbg.devices.reference.lowering.composites import picked
from spvdbg.devices.reference.lowering.context import Choices, Context, Pointer, Value
from spvdbg.devices.reference.lowering.pointers import choices_of, layout_of, lower_chain
from spvdbg.devices.reference.lowering.tiles import Tile
from spvdbg.devices.reference.plan import PUSH_CONSTANTS, Access, Region, Site, SiteKind, Trait
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.pointers import is_access
from spvdbg.spirv.module import Module
from spvdbg.spirv.synchronisation import Scope, Semantics, synchronisations, written_storage
from spvdbg.spirv.types import Type

MOST_BLOCK_BYTES = 1 << 40


class CheckedPointer(NamedTuple):
    pointer: Pointer
    element: Node
    stride: int
    in_bounds: Node
    overruns: Node | None = None
    """Whether it is out of bounds in the way that robustBufferAccess allows, if that matters."""


CheckedPointers = list[CheckedPointer]
"""One for each of a pointer's choices. At most one is in bounds."""


def _elements_that_fit(c: Context, pointer: Pointer, stride: int, end: int) -> Node:
    """How many indices keep an access inside its buffer or variable, if at index 0 it ends at byte `end`."""
    if (view := pointer.view) is None:
        size = c.builder.const("i64", pointer.region.size)
    else:
        size = c.builder.const("i64", c.plan.shape.sizes[view]) if c.plan.shape else c.field(f"size{view}")
    return (size + (stride - end)).apply("llvm.smax", 0) // stride


def _is_index_of(index: Node, length: Node) -> Node:
    if index.type == "i32":
        length = length.apply("llvm.smin", (1 << 31) - 1).resized("i32")
    return index.below(length)


def _flat_index(c: Context, pointer: Pointer) -> tuple[Node, int]:
    if len(pointer.subscripts) < 2:
        return pointer.subscripts[0][:2] if pointer.subscripts else (c.builder.zero, 8)
    stride = math.gcd(*(each.stride for each in pointer.subscripts))
    flat = c.builder.const("i64" if pointer.region.kind == "buffer" or pointer.subscripts[0].is_base else "i32", 0)
    for each in pointer.subscripts:
        flat += each.value.resized(flat.type, signed=True) * (each.stride // stride)
    return flat, stride


def locate(c: Context, choices: Choices, verb: str, when: Node | None = None) -> CheckedPointers:
    """Where `when` is false, there is no access."""
    when = when or c.builder.true
    strays = when & ~reduce(Node.__or__, (each.when for each in choices))
    if c.plan.checks and not strays.is_always(0):
        site = c.sites.add(Site("stray", c.position, verb, choices[0].variable))
        c.builder.effect("report", "void", strays, detail=site)
    return [_locate(c, each, verb, when & each.when) for each in choices]


def _locate(c: Context, pointer: Pointer, verb: str, in_bounds: Node) -> CheckedPointer:
    """Checks each index against its own array, and the whole access against its buffer."""
    region, builder = pointer.region, c.builder
    index, stride = _flat_index(c, pointer)
    if pointer.reaches_texel:
        return CheckedPointer(pointer, index, stride, in_bounds & pointer.reaches_texel)
    end = pointer.offset + layout_of(c, region).size(pointer.type)
    if max(end, stride) > MOST_BLOCK_BYTES:
        raise ValueError("its address is beyond any buffer")
    limits = []
    for each in pointer.subscripts:
        c.sink(each.value, "an address")
        if each.length is not None:
            limits.append((each.value, builder.const("i64", each.length)))
        elif len(pointer.subscripts) > 1 and not pointer.subscripts[0].is_base:
            limits.append((each.value, _elements_that_fit(c, pointer, each.stride, end)))
    is_buffer = region.kind == "buffer" and region.slot != PUSH_CONSTANTS  # the host pads push constants
    if is_buffer or any(each.is_base for each in pointer.subscripts):
        limits.append((index, _elements_that_fit(c, pointer, stride, end)))
    features = _robustness(c) if is_buffer and pointer.variable is not None else frozenset()
    kind: SiteKind = "robust" if "robustBufferAccess" in features else "bounds"
    is_made = in_bounds
    for subscript, length in limits:
        fits = _is_index_of(subscript, length)
        if c.plan.checks and "robustBufferAccess2" not in features and not fits.is_always(1):
            site = c.sites.add(Site(kind, c.position, verb, pointer.variable, region.slot, pointer.view))
            builder.effect("report", "void", in_bounds & ~fits, subscript, length, detail=site)
        in_bounds &= fits
    is_open = c.marks.are_on and kind == "robust" and "robustBufferAccess2" not in features and in_bounds is not is_made
    return CheckedPointer(pointer, index, stride, in_bounds, is_made & ~in_bounds if is_open else None)


def _robustness(c: Context) -> frozenset[str]:
    is_covered = "Cooperative" not in c.instruction.opcode or "cooperativeMatrixRobustBufferAccess" in c.plan.features
    return c.plan.features if is_covered else frozenset()


@lru_cache(maxsize=1024)
def storage_bits(module: Module) -> dict[str, int]:
    """The memory semantics that name each kind of region.

    An image's region is a buffer too. In a shader that writes both, either bit counts for both.
    """
    return {"buffer": written_storage(module) or Semantics.UniformMemory, "shared": Semantics.WorkgroupMemory}


def traits_of(c: Context, region: Region, atomic: bool, writes: bool) -> Trait:
    """After the Vulkan specification's appendix on the memory model."""
    if atomic:
        scope = c.module.constant(c.instruction.id_at(1))
        if scope in (Scope.Subgroup, Scope.Invocation):
            return Trait.SUBGROUP_SCOPE
        return Trait.WORKGROUP_SCOPE if (scope, region.kind) == (Scope.Workgroup, "buffer") else Trait.NONE
    if "VulkanMemoryModel" not in c.module.capabilities or region.kind not in ("buffer", "shared"):
        return Trait.NONE
    masks = "|".join(each for each in c.instruction.operands if isinstance(each, str)).replace("Texel", "Pointer")
    if "NonPrivatePointer" not in masks:
        return Trait.NOT_RELEASED | Trait.NOT_ACQUIRED
    own, wanted = (
        ("MakePointerAvailable", Semantics.MakeAvailable) if writes else ("MakePointerVisible", Semantics.MakeVisible)
    )
    given = (it.value or 0 for each in synchronisations(c.module) for it in each.semantics)
    if own in masks or any(each & wanted and each & storage_bits(c.module)[region.kind] for each in given):
        return Trait.NONE
    return Trait.NOT_RELEASED if writes else Trait.NOT_ACQUIRED


def _accesses(c: Context, location: CheckedPointer, atomic: bool, writes: bool) -> list[tuple[Access, Type]]:
    """One for each scalar, with the scalar's type."""
    region, variable, type_, _, view, start, *_ = location.pointer
    c.scalar_types(type_)  # refuses too many
    volatile = region.volatile or "Volatile" in str(c.instruction.operands)
    found, traits = [], traits_of(c, region, atomic, writes)
    start += 0 if view is None else c.plan.views[view].offset
    for offset, scalar in layout_of(c, region).scalars(type_, start):
        region.granule = math.gcd(region.granule, location.stride, offset, scalar.component.packed_bytes)
        dtype = {"bool": "uint32", "pointer": "uint64"}.get(scalar.kind) or scalar.component.dtype
        access = Access(region, location.stride, offset, c.position, variable, view, dtype, atomic, volatile, traits)
        found.append((access, scalar))
    return found


def _component(location: CheckedPointer, access: Access, size: int, number: Node) -> tuple[Node, Access]:
    """Of a cooperative matrix in a variable."""
    return location.element.resized("i32") * (location.stride // size) + number, access._replace(stride=size)


def _read(c: Context, location: CheckedPointer, access: Access, type_: Type) -> Node:
    name = c.scalar_type(type_.component)

    def component(number: Node, *_: Node) -> Node:
        index, its = _component(location, access, type_.element.packed_bytes, number)
        return c.builder.effect("read", name, index, location.in_bounds, detail=its)

    if type_.tile:
        return Tile.of(c, type_, component).start
    scalar = c.builder.effect(
        "read", "i32" if name == "i1" else name, location.element, location.in_bounds, detail=access
    )
    return scalar.ne(0) if name == "i1" else scalar


def _write(c: Context, location: CheckedPointer, access: Access, type_: Type, scalar: Node) -> None:
    def component(number: Node) -> None:
        index, its = _component(location, access, type_.element.packed_bytes, number)
        c.builder.effect("write", "void", index, location.in_bounds, Tile(c, type_, scalar).own(number), detail=its)

    if scalar.type != c.scalar_type(type_):
        raise ValueError(f"it stores {scalar.type} through a pointer to {c.scalar_type(type_)}")
    if type_.tile:
        c.repeat(c.length(type_), component)
        return
    stored = scalar.resized("i32") if scalar.type == "i1" else scalar
    c.builder.effect("write", "void", location.element, location.in_bounds, stored, detail=access)


def load(c: Context, locations: CheckedPointers, atomic: bool = False) -> Value:
    if locations[0].pointer.region.kind == "input":
        return _built_in(c, locations[0])
    found: Value = ()
    for each in locations:
        each.pointer.region.read = True
        value = tuple(_read(c, each, *part) for part in _accesses(c, each, atomic, writes=False))
        found = tuple(map(each.in_bounds.choose, value, found)) if found else value
        if each.overruns:
            found = tuple(c.marks.mark("overrun", scalar, scalar, each.overruns) for scalar in found)
    return found


def store(c: Context, locations: CheckedPointers, value: Value, atomic: bool = False) -> None:
    for location in locations:
        region, variable, *_ = location.pointer
        if region.kind == "input" or region.slot == PUSH_CONSTANTS:
            raise ValueError("it writes to read-only memory")
        if any(each.variable == variable and not each.written for each in c.interface.bindings):
            raise ValueError("it writes to a uniform buffer")
        region.written = True
        if location.overruns:  # It may be made anywhere in the buffer.
            c.builder.effect("overrun", "void", location.overruns, detail=region)
        for part, scalar in zip(_accesses(c, location, atomic, writes=True), value, strict=True):
            _write(c, location, *part, scalar)


def _built_in(c: Context, location: CheckedPointer) -> Value:
    pointer, variable = location.pointer, location.pointer.variable or 0
    name = str((c.module.decoration(variable, "BuiltIn") or ["none"])[0]).removesuffix("KHR")
    if name not in BUILT_INS:
        raise Unsupported(f"the input {c.module.label(variable)} has the built-in {name}, which is not known")
    types = c.scalar_types(pointer.type)
    whole = tuple(each.resized(types[0]) for each in BUILT_INS[name](c))
    if pointer.subscripts:
        return (picked(whole, location.element),)
    return whole[pointer.offset * 8 // whole[0].bits :][: len(types)]


def locate_operand(c: Context, operand: int, verb: str) -> CheckedPointers:
    id_ = c.instruction.id_at(operand)
    if c.module.type_of(id_).kind == "address":
        _check_alignment(c, c.value(id_)[0])
    return locate(c, choices_of(c, id_), verb)


def _check_alignment(c: Context, address: Node) -> None:
    literals = [each for each in c.instruction.operands if isinstance(each, str)]
    if literals[1:] and "Aligned" in literals[0] and (alignment := int(literals[1])) > 1:
        excess = address & alignment - 1
        c.undefined_behaviour(excess, excess.ne(0), f"the address is not a multiple of {alignment}, as it promises")


def _access_chain(c: Context) -> None:
    """An index out of bounds is undefined behaviour in the chain itself, even if a branch then skips the access."""
    first, *others = choices = lower_chain(c)
    if c.plan.checks and first.subscripts and not (others or first.subscripts[0].is_base):
        uses = [at for at in c.module.uses[c.instruction.result or 0] if is_access(c.module.instructions[at])]
        if uses and min(uses) > flow_of(c.module).locate(c.position)[1].end:
            locate(c, choices, "points to")


def _array_length(c: Context) -> Value:
    length = c.builder.const("i64", 0)
    for pointer in choices_of(c, c.instruction.id_at(0)):
        if pointer.view is None:
            raise ValueError("only a buffer can hold a runtime array")
        start, array = c.explicit_layout.members(pointer.type)[int(c.instruction.literal_at(1))]
        stride = c.explicit_layout.stride(array)
        length = pointer.when.choose(_elements_that_fit(c, pointer, stride, pointer.offset + start + stride), length)
    return (length.resized(c.result_scalar),)


def _store(c: Context) -> None:
    value = c.operand(1)
    store(c, locate_operand(c, 0, "writes"), value)


def _copy_memory(c: Context) -> None:
    source, target = (choices_of(c, c.instruction.id_at(each)) for each in (1, 0))
    value = load(c, locate(c, source, "reads"))
    store(c, locate(c, target, "writes"), value)


INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    **{f"Op{bounds}{kind}AccessChain": _access_chain for bounds in ("", "InBounds") for kind in ("", "Ptr")},
    "OpLoad": lambda c: load(c, locate_operand(c, 0, "reads")),
    "OpStore": _store,
    "OpCopyMemory": _copy_memory,
    "OpArrayLength": _array_length,
}
