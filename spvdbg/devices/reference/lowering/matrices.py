"""Linear algebra. A matrix's scalars lie column by column."""

from collections.abc import Callable
from itertools import product

from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.composites import dot_product
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.floats import widened


def _columns(c: Context, operand: int) -> list[Value]:
    """A vector is one column."""
    scalars, type_ = c.operand(operand), c.module.type_of(c.instruction.id_at(operand))
    height = type_.element.length if type_.kind == "matrix" else len(scalars)
    return [scalars[start : start + height] for start in range(0, len(scalars), height)]


def _rows(c: Context, operand: int) -> list[Value]:
    return list(zip(*_columns(c, operand), strict=True))


def _product(c: Context, rows: list[Value]) -> Value:
    return tuple(dot_product(c, row, column) for column in _columns(c, 1) for row in rows)


def _minor(columns: list[Value], column: int, row: int) -> list[Value]:
    return [each[:row] + each[row + 1 :] for at, each in enumerate(columns) if at != column]


def _cofactor(c: Context, columns: list[Value], column: int, row: int) -> Node:
    minor = _determinant(c, _minor(columns, column, row))
    return -minor if (column + row) % 2 else minor


def _determinant(c: Context, columns: list[Value]) -> Node:
    if len(columns) == 1:
        return columns[0][0]
    return c.floats.total([c.floats.multiply(x, _cofactor(c, columns, 0, row)) for row, x in enumerate(columns[0])])


def _precise_determinant(c: Context) -> Value:
    """Its terms cancel, so it is worked out in doubles. A driver may use the matrix's own type."""
    columns = [tuple(map(widened, each)) for each in _columns(c, 2)]
    result = c.floats.converted(_determinant(c, columns), c.result_scalar)
    return (c.marks.mark("inherit", result, _determinant(c, _columns(c, 2)), result) if c.marks.are_on else result,)


def _inverse(c: Context) -> Value:
    columns = _columns(c, 2)
    whole, places = _determinant(c, columns), product(range(len(columns)), repeat=2)
    quotients = (c.floats.divide(_cofactor(c, columns, row, column), whole) for column, row in places)
    return tuple(c.undefined(each, whole.eq(0), "the matrix is singular") for each in quotients)


def _less_scaled(c: Context, vector: Value, factor: Node, other: Value) -> Value:
    return tuple(c.floats.subtract(x, c.floats.multiply(factor, y)) for x, y in zip(vector, other, strict=True))


def _reflect(c: Context) -> Value:
    incident, normal = c.operand(2), c.operand(3)
    return _less_scaled(c, incident, c.floats.multiply(dot_product(c, normal, incident), 2), normal)


def _refract(c: Context) -> Value:
    incident, normal, floats = c.operand(2), c.operand(3), c.floats
    cosine, ratio = dot_product(c, normal, incident), floats.converted(c.scalar(4), normal[0].type)
    sine_squared = floats.subtract(ratio.like(1), floats.multiply(cosine, cosine))
    left = floats.subtract(ratio.like(1), floats.multiply(floats.multiply(ratio, ratio), sine_squared))
    factor = floats.add(floats.multiply(ratio, cosine), floats.root(left))
    bent = _less_scaled(c, tuple(floats.multiply(ratio, x) for x in incident), factor, normal)
    return tuple((left < 0).choose(0, each) for each in bent)


def _face_forward(c: Context) -> Value:
    is_facing = dot_product(c, c.operand(4), c.operand(3)) < 0
    return tuple(is_facing.choose(each, -each) for each in c.operand(2))


EXTENDED: dict[str, Callable[[Context], Value]] = {
    "Determinant": _precise_determinant,
    "MatrixInverse": _inverse,
    "Reflect": _reflect,
    "Refract": _refract,
    "FaceForward": _face_forward,
}
INSTRUCTIONS: dict[str, Callable[[Context], Value]] = {
    "OpMatrixTimesVector": lambda c: _product(c, _rows(c, 0)),
    "OpMatrixTimesMatrix": lambda c: _product(c, _rows(c, 0)),
    "OpVectorTimesMatrix": lambda c: _product(c, [c.operand(0)]),
    "OpMatrixTimesScalar": lambda c: tuple(c.floats.multiply(each, c.scalar(1)) for each in c.operand(0)),
    "OpOuterProduct": lambda c: tuple(c.floats.multiply(a, b) for b in c.operand(1) for a in c.operand(0)),
    "OpTranspose": lambda c: tuple(each for row in _rows(c, 0) for each in row),
}
