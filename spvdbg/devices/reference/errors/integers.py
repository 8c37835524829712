"""How operations on integers and booleans pass errors on. They add none of their own.

An integer that holds a float's bits has that float's error in steps, so code that rounds to bfloat16 by adding and
shifting needs no rule of its own.
"""

from collections.abc import Callable, Sequence

from spvdbg.devices.reference.errors.error import (
    OPEN,
    Error,
    Origins,
    as_bits,
    from_bits,
    gap,
    greater,
    highest,
    is_some,
    lesser,
    opened,
    plus,
    times,
)
from spvdbg.devices.reference.errors.floats import as_flips, extreme
from spvdbg.devices.reference.ir import Node
from spvdbg.precision.stored import FIRST_FLOAT, FORMAT_NUMBERS, FORMATS, Cause

_SINGLE, _BFLOAT = FORMAT_NUMBERS["float32"], FORMAT_NUMBERS["bfloat16"]


def _unsigned(x: Node) -> Node:
    return x.cast("uitofp", "double")


def _size(x: Node) -> Node:
    return x.builder.const("double", abs(x.low)) if x.op == "const" else abs(x.cast("sitofp", "double"))


def _of_a_float(format_: Node) -> Node:
    """Arithmetic on packed integers gives a plain one."""
    return (format_ >= FIRST_FLOAT).choose(format_, 0)


def _is_wider(format_: Node, bits: int) -> Node:
    wider = format_.builder.false
    for number in (number for number, each in enumerate(FORMATS) if 8 * each.size > bits):
        wider |= format_.eq(number)
    return wider


def _anything(error: Error, when: Node | None = None) -> Error:
    """Each figure that isn't 0 is open."""
    when = when or error.worst.builder.true
    return error.mapped(lambda each: (is_some(each) & when).choose(OPEN, each))


class IntegerRules:
    def __init__(self, origins: Origins, error_of: Callable[[Node], Error]) -> None:
        self._origins, self._error_of = origins, error_of
        self._rules: dict[str, Callable[..., Error]] = {
            **dict.fromkeys(("add", "sub", "llvm.sadd.sat", "llvm.uadd.sat"), self._add),
            "mul": self._multiply,
            "shl": self._shift_left,
            **dict.fromkeys(("lshr", "ashr"), self._shift_right),
            **dict.fromkeys(("udiv", "sdiv"), self._divide),
            "and": self._and,
            **dict.fromkeys(("or", "xor"), self._or),
            **dict.fromkeys(("zext", "sext"), self._widen),
            "trunc": self._narrow,
            **dict.fromkeys(("llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax"), self._extreme),
        }

    def of(self, node: Node) -> Error:
        if node.op.startswith("icmp"):
            return self._compare(*node.args)
        if node.type == "i1" and node.op in ("and", "or"):
            return self._logical(node, *node.args)
        return self._rules.get(node.op, self._any)(node, *node.args)

    def _any(self, _: Node, *operands: Node) -> Error:
        return _anything(self._origins.total(*map(self._error_of, operands)))

    def _add(self, _: Node, x: Node, y: Node) -> Error:
        errors = self._error_of(x), self._error_of(y)
        return self._origins.total(*errors)._replace(format=_of_a_float(highest(each.format for each in errors)))

    def _multiply(self, _: Node, x: Node, y: Node) -> Error:
        of_x, of_y = self._error_of(x), self._error_of(y)
        from_x = of_x._replace(
            likely=times(of_x.likely, plus(_size(y), of_y.likely)), worst=times(of_x.worst, plus(_size(y), of_y.worst))
        )
        return self._origins.total(from_x, of_y.mapped(lambda each: times(each, _size(x)))).mapped(opened)

    def _shift_left(self, node: Node, x: Node, count: Node) -> Error:
        if not self._error_of(count).is_exact:
            return self._any(node, x, count)
        error, factor = self._error_of(x), _unsigned(x.like(1) << count)
        keeps_lanes = (count & 7).eq(0)
        return error.mapped(lambda each: times(each, factor))._replace(format=keeps_lanes.choose(error.format, 0))

    def _steps(self, error: Error, rest: Node, unit: Node) -> Error:
        """How many multiples of a unit a value may cross, from `rest` above the last."""

        def crossed(each: Node) -> Node:
            return greater(((rest + each) / unit).apply("float.floor"), ((each - rest) / unit).apply("float.ceil"))

        return error if error.is_exact else error.mapped(crossed)

    def _wraps(self, x: Node, error: Node, is_signed: bool) -> Node:
        value = _unsigned(x ^ 1 << x.bits - 1 if is_signed else x)
        return (error > value) | (value + error >= 2.0**x.bits)

    def _shift_right(self, node: Node, x: Node, count: Node) -> Error:
        if not self._error_of(count).is_exact:
            return self._any(node, x, count)
        unit, format_ = x.like(1) << count, self._error_of(x).format
        error = self._error_of(x)
        if node.op == "lshr" and not error.is_exact:
            error = error.mapped(
                lambda each: ((format_ < FIRST_FLOAT) & self._wraps(x, each, False)).choose(OPEN, each)
            )
        found = self._steps(error, _unsigned(x & unit - 1), _unsigned(unit))
        format_ = (count.eq(16) & format_.eq(_SINGLE)).choose(_BFLOAT, (count & 7).eq(0).choose(format_, 0))
        found = self._origins.total(found, self._sign(x, 1)) if count.is_always(x.bits - 1) else found
        return found._replace(format=format_)

    def _sign(self, x: Node, weight: float) -> Error:
        """What the sign bit adds, if these are the bits of a float that may be zero or of either sign."""
        error, size = self._error_of(x), _unsigned(x & (1 << x.bits - 1) - 1)
        if error.format.is_always(0):
            return Error.none(x.builder)
        is_float = error.format >= FIRST_FLOAT
        found = error.mapped(lambda each: (is_float & (size <= each * 2)).choose(size.like(weight), 0))
        origin = highest([error.origin, self._origins.of(Cause.SIGNED_ZERO)])
        return found._replace(origin=is_some(found.worst).choose(origin, 0))

    def _divide(self, node: Node, x: Node, y: Node) -> Error:
        if not self._error_of(y).is_exact:
            return self._any(node, x, y)
        error = self._error_of(x)
        return error.mapped(lambda each: (each / greater(_size(y), 1)).apply("float.ceil"))._replace(
            format=x.builder.zero
        )

    def _and(self, node: Node, x: Node, mask: Node) -> Error:
        if self._error_of(x).is_exact:
            x, mask = mask, x
        if not self._error_of(mask).is_exact:
            return self._any(node, x, mask)
        unit, format_ = mask & -mask, self._error_of(x).format
        step, most = greater(_unsigned(unit), 1), _unsigned(mask)
        is_field = (mask + unit & mask).eq(0)

        def within(steps: Node) -> Node:
            moved, value = steps * step, _unsigned(node)
            stays = is_field & (moved <= value) & (value + moved <= most)
            return (steps.eq(0) | stays).choose(moved, most)

        found = self._steps(self._error_of(x), _unsigned(x & unit - 1), step).mapped(within)
        if mask.op == "const" and mask.low == -(1 << x.bits - 1):
            found = self._origins.total(found, self._sign(x, -mask.low))
        return found._replace(format=format_)

    def _or(self, node: Node, x: Node, y: Node) -> Error:
        """Of fields that don't overlap, it is their sum."""
        errors = self._error_of(x), self._error_of(y)
        found = self._origins.total(*errors)._replace(format=highest(each.format for each in errors))
        if node.type == "i1" or (node.op == "xor" and y.is_always(-1)):
            return found

        def reach(value: Node, error: Error) -> Node:
            steps = as_bits(error.worst, value.type)
            return value | value + steps | (error.format >= FIRST_FLOAT).choose(value, value - steps) | steps

        return _anything(found, (reach(x, errors[0]) & reach(y, errors[1])).ne(0))

    def _logical(self, node: Node, x: Node, y: Node) -> Error:
        """One operand that is certain can settle it."""
        of_x, of_y = self._error_of(x), self._error_of(y)
        x_settles, y_settles = (each if node.op == "or" else ~each for each in (x, y))

        def flips(a: Node, b: Node) -> Node:
            return ((x_settles & ~is_some(a)) | (y_settles & ~is_some(b))).choose(0, plus(a, b))

        worst = flips(of_x.worst, of_y.worst)
        origin = is_some(worst).choose(highest([of_x.origin, of_y.origin]), 0)
        return Error(flips(of_x.likely, of_y.likely), worst, origin, x.builder.zero)

    def _widen(self, node: Node, x: Node) -> Error:
        error = self._error_of(x)
        if x.type == "i1":
            return error.mapped(lambda each: lesser(each, 1))
        is_float, whole = error.format >= FIRST_FLOAT, 2.0**x.bits - 1

        def widened(each: Node) -> Node:
            wraps = ~is_float & self._wraps(x, each, node.op == "sext")
            return each if each.is_always(0) else wraps.choose(whole, lesser(each, whole))

        return error.mapped(widened)._replace(format=_of_a_float(error.format))

    def _narrow(self, node: Node, x: Node) -> Error:
        error = self._error_of(x)
        is_cut = _is_wider(error.format, node.bits)
        found = _anything(error, is_cut & (error.format >= FIRST_FLOAT))
        found = found.mapped(lambda each: each if each.is_always(0) else (each < 2.0**node.bits - 1).choose(each, OPEN))
        return found._replace(format=is_cut.choose(0, error.format))

    def _extreme(self, node: Node, x: Node, y: Node) -> Error:
        found = extreme(self._origins, node, (x, self._error_of(x)), (y, self._error_of(y)))
        return found._replace(format=_of_a_float(highest(self._error_of(each).format for each in (x, y))))

    def _compare(self, x: Node, y: Node) -> Error:
        both, apart = self._origins.total(self._error_of(x), self._error_of(y)), gap(x, y)
        flips = both.mapped(lambda each: (is_some(each) & (apart <= each)).choose(apart.like(1), 0))
        for value, other in (x, y), (y, x):
            if other.is_always(0) or other.is_always(-1):
                flips = self._origins.total(flips, self._sign(value, 1))
        return as_flips(self._origins, flips)

    def join(self, whole: Node, parts: list[tuple[Node, Error]]) -> Error:
        """Packed values keep their errors in the same fields."""
        errors = [error for _, error in parts]
        plain = whole.builder.const("i32", FORMAT_NUMBERS[f"int{parts[0][0].bits}"])
        found = self._origins.total(*errors)
        if whole.bits > 32:  # A double has no room for all its fields.
            return self._origins.open(is_some(found.worst), Cause.NOT_CARRIED, likely=False)

        def fields(figures: list[Node]) -> Node:
            packed = whole.like(0)
            for number, ((part, _), figure) in enumerate(zip(parts, figures, strict=True)):
                packed |= as_bits(figure, f"i{part.bits}").resized(whole.type) << number * part.bits
            return from_bits(packed)

        likely, worst = fields([each.likely for each in errors]), fields([each.worst for each in errors])
        return Error(likely, worst, found.origin, highest([plain, *(each.format for each in errors)]))

    def bit_fields(self, parts: Sequence[Node], widths: Sequence[int]) -> Error:
        """The channels of a packed texel keep their errors in the same fields too."""
        errors = [self._error_of(each) for each in parts]

        def fields(figures: Sequence[Node]) -> Node:
            packed, start = parts[0].builder.zero, 0
            for figure, width in zip(figures, widths, strict=True):
                packed |= as_bits(figure, "i32").apply("llvm.umin", (1 << width) - 1) << start
                start += width
            return from_bits(packed)

        likely, worst = fields([each.likely for each in errors]), fields([each.worst for each in errors])
        return self._origins.total(*errors)._replace(likely=likely, worst=worst)

    def bit_field(self, whole: Node, start: int, width: int) -> Error:
        found = self._error_of(whole).mapped(lambda each: _unsigned(as_bits(each, "i32") >> start & (1 << width) - 1))
        return found._replace(format=whole.builder.zero)

    def field(self, part: Node, whole: Node, error: Error, start: int) -> Error:
        """One of the packed values. Or else a piece of a wider one, which carries reach."""
        is_piece = error.format.eq(0) | _is_wider(error.format, part.bits)
        own = error.mapped(lambda each: from_bits((as_bits(each, f"i{whole.bits}") >> start).resized(part.type)))
        piece = self._steps(error, _unsigned(whole & (1 << start) - 1), error.worst.like(2.0**start))
        piece = piece.mapped(lambda each: (each < 2.0**part.bits - 1).choose(each, each.like(OPEN)))
        return piece._replace(format=error.format.like(0)).or_else(is_piece, own)
