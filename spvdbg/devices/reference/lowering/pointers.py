"""Where a pointer leads: access chains, variable pointers and device addresses."""

from collections.abc import Callable, Iterator, Sequence

from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Choices, Context, Pointer, Subscript, Value, displaced
from spvdbg.devices.reference.lowering.layout import SEQUENCES, Layout
from spvdbg.devices.reference.plan import ADDRESSED, NOWHERE, PUSH_CONSTANTS, WINDOW_BITS, Region
from spvdbg.spirv.analysis.pointers import escapes
from spvdbg.spirv.layout import types_within
from spvdbg.spirv.types import Type


def layout_of(c: Context, region: Region) -> Layout:
    return c.explicit_layout if region.overlaid else c.packed_layout


def buffer_region(c: Context, slot: int) -> Region:
    defined = slot not in c.plan.partly_unwritten
    return c.regions.setdefault(slot, Region("buffer", slot=slot, starts_defined=defined, overlaid=True))


def pointee_of(c: Context, pointer: Type) -> Type:
    return c.module.type(c.module.definition(pointer.id).id_at(1))


def choices_of(c: Context, id_: int) -> Choices:
    value, choices = c.argument(id_)
    if (type_ := c.module.type_of(id_)).kind not in ("pointer", "address"):
        raise ValueError(f"%{id_} is not a pointer")
    return choices or _resolved(c, (value or ())[0], type_)


def _resolved(c: Context, address: Node, type_: Type) -> Choices:
    """By the window that the address lies in, unless its origin is known."""
    pointee, known = pointee_of(c, type_), _known_root(c, address)
    unit = smallest_scalar(pointee)
    c.sink(address, "an address")

    def within(root: Pointer) -> Pointer:
        distance = address - c.base(root)
        when = c.builder.true if known else (distance + (1 << WINDOW_BITS - 1)).below(1 << WINDOW_BITS)
        base = Subscript(distance.apply("ashr", unit.bit_length() - 1), unit, None, is_base=True)
        return root._replace(type=pointee, when=when, offset=0, subscripts=(base,))

    nowhere = Pointer(buffer_region(c, NOWHERE), None, pointee, c.builder.false)
    return tuple(map(within, [known] if known else _roots(c, type_.storage))) or (nowhere,)


def smallest_scalar(type_: Type) -> int:
    return min((each.packed_bytes for each in types_within(type_).values() if not each.parts), default=1) or 1


def _roots(c: Context, storage: str) -> Iterator[Pointer]:
    """All that a pointer of this storage class may lead into."""
    if storage == "PhysicalStorageBuffer":
        yield from (_addressed(c, at) for at, view in enumerate(c.plan.views) if view.set == ADDRESSED)
        yield from (each for each in c.decoded if each.variable is not None)
    for variable, its_storage in c.interface.variables.items():
        if its_storage == storage and escapes(c.module, variable):
            yield from c.pointers[variable]


def _addressed(c: Context, view: int) -> Pointer:
    return Pointer(buffer_region(c, c.plan.views[view].slot), None, Type(0, "other"), c.builder.true, view)


def _known_root(c: Context, address: Node) -> Pointer | None:
    """That spares the code for the other buffers, which would all count as written."""
    while address not in c.roots and address.op == "add" and address.args[1].op in ("const", "mul", "shl", "zext"):
        address = address.args[0]
    if address.op == "read" and address.detail.region.slot == PUSH_CONSTANTS and address.args[0].is_always(0):
        view = dict(c.plan.pushed_addresses).get(address.detail.offset)
        return None if view is None else _addressed(c, view)
    return c.roots.get(address)


def _index(c: Context, id_: int) -> Node:
    (index,) = c.value(id_)
    return index.resized("i64" if index.bits == 64 else "i32", c.module.type_of(id_).signed)


def _path(c: Context, start: Pointer, indices: Sequence[int]) -> tuple[Type, int, tuple[Subscript, ...]]:
    """The type that the indices lead to, and how far on it lies."""
    layout, type_, offset, subscripts = layout_of(c, start.region), start.type, 0, list[Subscript]()
    for id_ in indices:
        if type_.kind == "struct":
            if not 0 <= (member := c.number(id_)) < len(type_.parts):
                raise ValueError(f"the struct has no member {member}")
            at, type_ = layout.members(type_)[member]
            offset += at
            continue
        if type_.kind not in (*SEQUENCES, "runtime-array", "cooperative-matrix"):
            raise ValueError("it has too many indices")
        index, length = _index(c, id_), None if type_.kind == "runtime-array" else c.length(type_)
        if length is None and start.region.slot in (None, PUSH_CONSTANTS):
            raise ValueError("only a buffer can hold a runtime array")
        if length and index.op == "const" and 0 <= index.low < length:
            offset += index.low * layout.stride(type_)
        else:
            subscripts.append(Subscript(index, layout.stride(type_), length))
        type_ = type_.element
    return type_, offset, tuple(subscripts)


def is_descriptor_array(c: Context, type_: Type) -> bool:
    is_array = type_.kind in ("array", "runtime-array")
    return is_array and any(c.module.decoration(type_.element.id, each) == () for each in ("Block", "BufferBlock"))


def _picked_descriptor(c: Context, elements: Choices, id_: int) -> Choices:
    index = _index(c, id_)
    c.sink(index, "an address")
    picked = [each._replace(type=each.type.element, when=index.eq(at)) for at, each in enumerate(elements)]
    return tuple([each for each in picked if not each.when.is_always(0)] or picked[:1])


def _element_stride(c: Context, id_: int) -> int:
    """Of the array that a pointer is taken to lead into."""
    pointer = c.module.type_of(id_)
    layout = layout_of(c, choices_of(c, id_)[0].region)
    stated = layout is c.explicit_layout and c.module.decoration_number(pointer.id, "ArrayStride")
    return stated or layout.size(pointee_of(c, pointer))


def lower_chain(c: Context) -> Choices:
    base, *indices = c.instruction.ids
    choices, address = choices_of(c, base), c.argument(base).value
    if "Ptr" in c.instruction.opcode:
        start, step = c.value(base)[0], c.value(indices.pop(0))[0].resized("i64", signed=True)
        address = (start + step * _element_stride(c, base),)
        choices = _resolved(c, address[0], c.module.type_of(base))
    elif indices and choices[0].view is not None and is_descriptor_array(c, choices[0].type):
        choices = _picked_descriptor(c, choices, indices.pop(0))
    type_, offset, subscripts = _path(c, choices[0], indices)
    choices = tuple(
        each._replace(type=type_, offset=each.offset + offset, subscripts=each.subscripts + subscripts)
        for each in choices
    )
    c.define(c.instruction.result or 0, address and (displaced(address[0], offset, subscripts),), choices)
    return choices


def _copy_object(c: Context) -> Value | None:
    value, choices = c.argument(c.instruction.id_at(0))
    if choices is None:
        return value
    c.define(c.instruction.result or 0, value, choices)
    return None


def _difference(c: Context) -> Value:
    distance = c.scalar(0) - c.scalar(1)
    return (distance.apply("sdiv", _element_stride(c, c.instruction.id_at(0))).resized(c.result_scalar),)


INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    "OpCopyObject": _copy_object,
    "OpPtrDiff": _difference,
}
