"""Tensor layouts and views (SPV_NV_tensor_addressing), and the cooperative matrix loads and stores that use them."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from spvdbg.devices.reference.ir import BITS, Node
from spvdbg.devices.reference.lowering.context import Argument, Choices, Context, Value
from spvdbg.devices.reference.lowering.cooperative import advanced, load_element, operands_of, store_element
from spvdbg.devices.reference.lowering.opcodes import divided
from spvdbg.devices.reference.lowering.pointers import choices_of, pointee_of
from spvdbg.devices.reference.lowering.tiles import Tile
from spvdbg.spirv.layout import types_within

_UNDEFINED, _CONSTANT, _EDGE, _REPEAT, _MIRRORED = range(5)


class _TensorLayout(NamedTuple):
    blocks: Value
    extents: Value
    strides: Value
    offsets: Value
    spans: Value
    clamp_value: Value

    @classmethod
    def of(cls, value: Value) -> "_TensorLayout":
        rank = len(value) // 5
        return cls(*(value[at : at + rank] for at in range(0, len(value), rank)))


class _TensorView(NamedTuple):
    extents: Value
    strides: Value
    clip: Value
    """The offset and the span of the rows, and then of the columns."""

    @classmethod
    def of(cls, value: Value) -> "_TensorView":
        rank = len(value) // 2 - 2
        return cls(value[:rank], value[rank:-4], value[-4:])


def _dense_strides(extents: Sequence[Node]) -> Value:
    return tuple(accumulate(extents[:0:-1], Node.__mul__, initial=extents[0].like(1)))[::-1]


def _with_extents(layout: _TensorLayout, extents: Value) -> _TensorLayout:
    blocks = [divided("udiv", each + block - 1, block) for each, block in zip(extents, layout.blocks, strict=True)]
    zeros = tuple(each.like(0) for each in extents)
    return layout._replace(extents=extents, strides=_dense_strides(blocks), offsets=zeros, spans=extents)


def _sliced(layout: _TensorLayout, given: Value) -> _TensorLayout:
    return layout._replace(offsets=tuple(map(Node.__add__, layout.offsets, given[::2])), spans=given[1::2])


def _changing(
    read: Callable[[Value], tuple[Value, ...]], change: Callable[..., tuple[Value, ...]]
) -> Callable[[Context], Value]:
    def changed(c: Context) -> Value:
        given = tuple(c.scalar(each).as_int() for each in range(1, len(c.instruction.operands)))
        return sum(change(read(c.operand(0)), given), ())

    return changed


def _new_layout(c: Context) -> Value:
    zeros = c.zeros(c.result_type)
    return *(each + 1 for each in zeros[: len(zeros) // 5]), *zeros[len(zeros) // 5 :]


def _new_view(c: Context) -> Value:
    zero = c.builder.zero
    return *c.zeros(c.result_type)[:-4], *(zero, ~zero) * 2


def _coordinates(index: Node, extents: Value, order: Sequence[int]) -> list[Node]:
    found = dict[int, Node]()
    for axis in reversed(order):
        found[axis], index = divided("urem", index, extents[axis]), divided("udiv", index, extents[axis])
    return [found[axis] for axis in range(len(order))]


def _linear(coordinates: Sequence[Node], strides: Value) -> Node:
    return reduce(Node.__add__, map(Node.__mul__, coordinates, strides))


def _modulo(x: Node, period: Node) -> Node:
    remainder = divided("srem", x, period)
    return (remainder < 0).choose(remainder + period, remainder)


def _clamped(mode: int, x: Node, extent: Node) -> Node:
    if mode == _EDGE:
        return x.apply("llvm.smax", 0).apply("llvm.smin", extent - 1)
    if mode == _MIRRORED:
        folded = _modulo(x, extent * 2 - 2)
        return (folded < extent).choose(folded, extent * 2 - 2 - folded)
    return _modulo(x, extent) if mode == _REPEAT else x


class _TensorElement(NamedTuple):
    at: Node
    blocks: Value
    within_block: Value
    is_unclipped: Node
    is_inside: Node


class _Addressing:
    def __init__(self, c: Context, tile: Tile) -> None:
        self._context, self._tile = c, tile
        self.choices: Choices = choices_of(c, c.instruction.id_at(0))
        self.layout = _TensorLayout.of(c.operand(2))
        self._mode = c.number(c.module.definition(c.module.type_of(c.instruction.id_at(2)).id).id_at(1))
        if "Store" in c.instruction.opcode:
            self._mode = min(self._mode, _CONSTANT)
        operands = c.instruction.operands
        last = max(at for at, each in enumerate(operands) if isinstance(each, str))
        self.extras = dict(zip(str(operands[last]).split("|"), map(int, operands[last + 1 :]), strict=False))
        view = c.value(self.extras["TensorView"]) if "TensorView" in self.extras else ()
        self._view = _TensorView.of(view) if view else None
        tile.check_uniform([*operands_of(c, self.choices), *c.operand(2), *view])

    def _viewed(self, view: _TensorView, row: Node, column: Node) -> tuple[Node, Node]:
        c, (top, height, left, width) = self._context, view.clip
        _, has_extents, *order = map(c.number, c.module.definition(c.module.type_of(self.extras["TensorView"]).id).ids)
        is_unclipped = (row >= top) & (row - top).below(height) & (column >= left) & (column - left).below(width)
        index = (row - top) * width.apply("llvm.umin", self._tile.columns) + (column - left)
        extents = view.extents if has_extents else self.layout.spans
        strides = view.strides if has_extents else _dense_strides(extents)
        return _linear(_coordinates(index, extents, order), strides), is_unclipped

    def element(self, row: Node, column: Node, is_element: Node) -> _TensorElement:
        c, layout = self._context, self.layout
        index, is_unclipped = row * self._tile.columns + column, is_element
        if self._view:
            index, is_unclipped = self._viewed(self._view, row, column)
            is_unclipped &= is_element
        in_span = _coordinates(index, layout.spans, range(len(layout.spans)))
        places = list(map(Node.__add__, in_span, layout.offsets))
        places = [_clamped(self._mode, *each) for each in zip(places, layout.extents, strict=True)]
        is_inside = reduce(Node.__and__, map(Node.below, places, layout.extents))
        if self._mode == _UNDEFINED:
            c.undefined_behaviour(index, is_unclipped & ~is_inside, "an element lies outside its tensor", row, column)
        blocks, within = (
            tuple(divided(op, *each) for each in zip(places, layout.blocks, strict=True)) for op in ("udiv", "urem")
        )
        return _TensorElement(_linear(blocks, layout.strides), blocks, within, is_unclipped, is_inside)


def _decoded(c: Context, function: int, choices: Choices, element: _TensorElement, otherwise: Node) -> Node:
    parameter = c.module.instructions[c.module.positions[function] + 1]
    block = pointee_of(c, c.module.type_of(parameter.result or 0))
    alignment = max(each.packed_bytes for each in types_within(block).values() if not each.parts)
    size = -(-c.explicit_layout.size(block) // alignment) * alignment

    def call() -> Node:
        c.decoded = pointer = advanced(choices, block, element.at, size)
        arguments = [Argument((c.address(pointer),), pointer), Argument(element.blocks), Argument(element.within_block)]
        (value,), c.decoded = c.call(function, arguments), ()
        return value

    return c.only_if(element.is_unclipped & element.is_inside, call, otherwise)


def _load(c: Context) -> Value:
    old = Tile.operand(c, 1)
    addressing = _Addressing(c, old)

    def component(number: Node, *place: Node) -> Node:
        found, choices = addressing.element(*place), addressing.choices
        constant = addressing.layout.clamp_value[0].resized(f"i{BITS[old.scalar]}").reinterpreted(old.scalar)
        if function := addressing.extras.get("DecodeFunc"):
            value = _decoded(c, function, choices, found, constant)
        else:
            value = load_element(c, choices, old.type.element, found.at, found.is_unclipped & found.is_inside)
        value = found.is_inside.choose(value, constant)
        return value if found.is_unclipped.is_always(1) else found.is_unclipped.choose(value, old.own(number))

    return (Tile.of(c, c.result_type, component).start,)


def _store(c: Context) -> None:
    tile = Tile.operand(c, 1)
    addressing = _Addressing(c, tile)

    def component(number: Node) -> None:
        found = addressing.element(*tile.place(number))
        when = found.is_unclipped & found.is_inside
        store_element(c, addressing.choices, tile.type.element, found.at, when, tile.own(number))

    c.repeat(tile.length, component)


INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    "OpCreateTensorLayoutNV": _new_layout,
    "OpTensorLayoutSetBlockSizeNV": _changing(_TensorLayout.of, lambda layout, given: layout._replace(blocks=given)),
    "OpTensorLayoutSetDimensionNV": _changing(_TensorLayout.of, _with_extents),
    "OpTensorLayoutSetStrideNV": _changing(_TensorLayout.of, lambda layout, given: layout._replace(strides=given)),
    "OpTensorLayoutSliceNV": _changing(_TensorLayout.of, _sliced),
    "OpTensorLayoutSetClampValueNV": _changing(
        _TensorLayout.of, lambda layout, given: layout._replace(clamp_value=given)
    ),
    "OpCreateTensorViewNV": _new_view,
    "OpTensorViewSetDimensionNV": _changing(
        _TensorView.of, lambda view, given: (given, _dense_strides(given), view.clip)
    ),
    "OpTensorViewSetStrideNV": _changing(_TensorView.of, lambda view, given: view._replace(strides=given)),
    "OpTensorViewSetClipNV": _changing(_TensorView.of, lambda view, given: view._replace(clip=given)),
    "OpCooperativeMatrixLoadTensorNV": _load,
    "OpCooperativeMatrixStoreTensorNV": _store,
}
