"""Cooperative matrices: SPV_KHR_cooperative_matrix, SPV_NV_cooperative_matrix, and the arithmetic of its second."""

import math
from collections.abc import Callable
from dataclasses import replace

from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering.context import Argument, Choices, Context, Subscript, Value
from spvdbg.devices.reference.lowering.encoded import converted, decoded
from spvdbg.devices.reference.lowering.memory import CheckedPointers, load, locate, store
from spvdbg.devices.reference.lowering.pointers import choices_of, layout_of
from spvdbg.devices.reference.lowering.tiles import Tile
from spvdbg.spirv.types import Type

_WIDEST_ALIGNMENT = 16
_MOST_UNROLLED = 32
_FLOAT = Type(0, "float", 32, packed_bytes=4)


def advanced(choices: Choices, type_: Type, index: Node, stride: int) -> Choices:
    """Pointers to another type, so many strides further on. They may leave an inner array, but not their variable."""

    def moved(subscripts: tuple[Subscript, ...]) -> tuple[Subscript, ...]:
        return Subscript(index, stride, None, is_base=True), *subscripts

    return tuple(each._replace(type=type_, subscripts=moved(each.subscripts)) for each in choices)


def load_element(c: Context, choices: Choices, element: Type, index: Node, when: Node) -> Node:
    """Whatever the type of the array that the pointer leads into."""
    return load(c, _located(c, choices, element, index, when, "reads"))[0]


def store_element(c: Context, choices: Choices, element: Type, index: Node, when: Node, value: Node) -> None:
    store(c, _located(c, choices, element, index, when, "writes"), (value,))


def _located(c: Context, choices: Choices, element: Type, index: Node, when: Node, verb: str) -> CheckedPointers:
    for each in choices:
        each.region.is_punned |= each.type.scalar.packed_bytes != element.packed_bytes
    return locate(c, advanced(choices, element, index, element.packed_bytes), verb, when)


def operands_of(c: Context, choices: Choices) -> list[Node]:
    """What decides where a pointer leads."""
    return [*(each.when for each in choices), *(each.value for each in choices[0].subscripts)]


def _addressing(c: Context, tile: Tile, first: int) -> tuple[Choices, Callable[[Node, Node], Node]]:
    """The pointer, and how many components after it the element of a row and a column lies."""
    layout, stride = (first + 1, first) if c.instruction.opcode.endswith("NV") else (first, first + 1)
    if (by_columns := c.number(c.instruction.id_at(layout))) > 1:
        raise Unsupported(f"the reference executor has no cooperative matrix layout {by_columns}")
    choices, size = choices_of(c, c.instruction.id_at(0)), tile.type.element.packed_bytes
    stride_bytes = c.scalar(stride).resized("i32") * layout_of(c, choices[0].region).size(choices[0].type)
    tile.check_uniform([*operands_of(c, choices), stride_bytes])
    _check_alignment(c, stride_bytes, math.gcd(size * (tile.rows if by_columns else tile.columns), _WIDEST_ALIGNMENT))
    if "Store" in c.instruction.opcode:
        c.undefined_behaviour(stride_bytes, stride_bytes <= 0, "the stride is not above 0")
    step = (stride_bytes // size).resized("i64")

    def index_of(*place: Node) -> Node:
        line, within = (each.resized("i64") for each in place[:: -1 if by_columns else 1])
        return line * step + within

    return choices, index_of


def _check_alignment(c: Context, stride_bytes: Node, alignment: int) -> None:
    """VUID-RuntimeSpirv-OpCooperativeMatrixLoadKHR-08986."""
    if c.plan.checks:
        offset = (c.scalar(0) & alignment - 1).resized("i32")
        reason = f"is not a multiple of {alignment} bytes"
        c.undefined_behaviour(offset, offset.ne(0), f"its pointer {reason}", offset)
        c.undefined_behaviour(offset, (stride_bytes & alignment - 1).ne(0), f"its stride {reason}", stride_bytes)


def _load(c: Context) -> Value:
    tile = Tile(c, c.result_type)
    choices, index_of = _addressing(c, tile, 1)

    def component(number: Node) -> None:
        row, column, is_element = tile.place(number)
        value = load_element(c, choices, tile.type.element, index_of(row, column), is_element)
        tile.set(number, value)

    c.repeat(tile.length, component)
    return (tile.start,)


def _store(c: Context) -> None:
    tile = Tile.operand(c, 1)
    choices, index_of = _addressing(c, tile, 2)

    def component(number: Node) -> None:
        row, column, is_element = tile.place(number)
        store_element(c, choices, tile.type.element, index_of(row, column), is_element, tile.own(number))

    c.repeat(tile.length, component)


class _Product:
    """A × B + C. Narrow floats are summed in 32 bits, though a driver may sum them in the result's type."""

    def __init__(self, c: Context) -> None:
        self._context, self._result = c, c.result_type.element
        self._flags = "".join(map(str, c.instruction.operands[3:]))
        self._wide = self._result if self._result.width > 32 or self._result.kind == "int" else _FLOAT
        self._scalar = c.scalar_type(self._wide)

    def _is_signed(self, name: str, type_: Type) -> bool:
        return type_.signed if self._context.instruction.opcode.endswith("NV") else f"Matrix{name}Signed" in self._flags

    def _widened(self, name: str, tile: Tile, x: Node) -> Node:
        if self._wide.kind == "int":
            return x.resized(self._scalar, self._is_signed(name, tile.type.element))
        return self._context.floats.converted(decoded(x, tile.type.element), self._scalar)

    def _staged(self, name: str, tile: Tile) -> Tile:
        """Widened once, and not for each use."""
        wide = replace(tile.type, parts=(self._wide,))
        return Tile.of(self._context, wide, lambda number, *_: self._widened(name, tile, tile.own(number)))

    def lower(self) -> Value:
        c = self._context
        a, b, addend = (Tile.operand(c, each) for each in range(3))
        if (a.columns, a.rows, b.columns) != (b.rows, addend.rows, addend.columns):
            raise ValueError("its matrices don't fit each other")
        a.check_uniform()
        a, b = self._staged("A", a), self._staged("B", b)
        unrolled = math.gcd(a.columns, _MOST_UNROLLED) if c.plan.optimised else 1

        def element(number: Node, row: Node, column: Node, _: Node) -> Node:
            def terms(outer: Node, total: Node) -> Value:
                for inner in (outer * unrolled + each for each in range(unrolled)):
                    total = self._with_term(total, a.at(row, inner), b.at(inner, column), a.columns)
                return (total,)

            first = self._widened("C", addend, addend.own(number))
            if "Saturating" not in self._flags:
                return self._narrowed(*c.repeat(a.columns // unrolled, terms, first))
            (total,) = c.repeat(a.columns // unrolled, terms, first.like(0))
            return total.apply(f"llvm.{'s' if self._is_signed('Result', self._result) else 'u'}add.sat", first)

        a.meet()
        result = Tile.of(c, c.result_type, element)
        a.meet()
        return (result.start,)

    def _with_term(self, total: Node, a: Node, b: Node, terms: int) -> Node:
        if not total.is_float:
            return total + a * b
        return self._context.floats.fma(a, b, total, terms, width=max(self._result.width, 16))

    def _narrowed(self, total: Node) -> Node:
        return converted(self._context, total, self._wide, self._result) if total.is_float else total


def gathered(c: Context, source: Tile, element: Callable[[Node, Node], Node]) -> Value:
    """A result whose element of a row and a column is made of any of the source's."""
    source.check_uniform()
    source.meet()
    result = Tile.of(c, c.result_type, lambda _, row, column, __: element(row, column))
    source.meet()
    return (result.start,)


def _rearranged(c: Context) -> Value:
    source, result, transposes = Tile.operand(c, 0), c.result_type.tile, "Transpose" in c.instruction.opcode
    if not result or (result.rows, result.columns)[:: -1 if transposes else 1] != (source.rows, source.columns):
        raise ValueError("its result has another shape")
    return gathered(c, source, lambda row, column: source.at(column, row) if transposes else source.at(row, column))


def _reduce(c: Context) -> Value:
    source, mode, function = Tile.operand(c, 0), c.instruction.literal_at(1), c.instruction.id_at(2)
    height = 2 if mode == "2x2" else source.rows if "Column" in mode else 1
    width = 2 if mode == "2x2" else source.columns if "Row" in mode else 1
    result = Tile(c, c.result_type)
    for count, extent, whole in (result.rows, height, source.rows), (result.columns, width, source.columns):
        if extent != whole and count * extent != whole:
            raise ValueError("its result has another shape")

    def element(row: Node, column: Node) -> Node:
        top, left = row * height % source.rows, column * width % source.columns

        def combined(number: Node, total: Node) -> Value:
            term = source.at(top + (number + 1) // width, left + (number + 1) % width)
            return c.call(function, [Argument((total,)), Argument((term,))])

        first = source.at(top, left)
        return c.repeat(height * width - 1, combined, first)[0] if height * width > 1 else first

    return gathered(c, source, element)


def _per_element(c: Context) -> Value:
    matrix, function, *others = c.instruction.ids
    arguments = [(c.module.type_of(each), c.argument(each)) for each in (matrix, *others)]
    tile = Tile.operand(c, 0)
    if tile.rows * tile.columns % tile.sharers:  # The function would be called for components that are no elements.
        raise Unsupported(f"`{c.instruction}` has a matrix that {tile.sharers} invocations can't share evenly")

    def element(number: Node, row: Node, column: Node, _: Node) -> Node:
        given = (
            Argument((Tile(c, type_, each.value[0]).own(number),)) if type_.tile and each.value else each
            for type_, each in arguments
        )
        return c.call(function, [Argument((row,)), Argument((column,)), *given])[0]

    return (Tile.of(c, c.result_type, element).start,)


def _length(c: Context) -> Value:
    return (c.builder.const("i32", c.length(c.module.type(c.instruction.id_at(0)))),)


_OF_BOTH: dict[str, Callable[[Context], Value | None]] = {
    "Load": _load,
    "Store": _store,
    "MulAdd": lambda c: _Product(c).lower(),
    "Length": _length,
}
# spirv-dis has given them either suffix.
_OF_THE_SECOND = {"Convert": _rearranged, "Transpose": _rearranged, "Reduce": _reduce, "PerElementOp": _per_element}
INSTRUCTIONS: dict[str, Callable[[Context], Value | None]] = {
    **{f"OpCooperativeMatrix{name}{vendor}": row for name, row in _OF_BOTH.items() for vendor in ("KHR", "NV")},
    **{f"OpCooperativeMatrix{name}{vendor}": row for name, row in _OF_THE_SECOND.items() for vendor in ("NV", "EXT")},
    "OpCooperativeMatrixConvertUseEXT": _rearranged,
}
