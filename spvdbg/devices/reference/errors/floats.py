"""How an operation on floats passes its operands' errors on, and what it adds of its own."""

import math
import re
from collections.abc import Callable, Container
from typing import NamedTuple

from spvdbg.devices.reference.errors.error import (
    OPEN,
    Error,
    Origins,
    as_double,
    cause_of,
    gap,
    greater,
    highest,
    is_finite,
    is_some,
    lesser,
    magnitude,
    number_of,
    opened,
    plus,
    squared,
    times,
)
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.marks import Mark
from spvdbg.precision import bounds
from spvdbg.precision.bounds import LARGEST, SMALLEST_NORMAL, ULP
from spvdbg.precision.stored import FORMAT_NUMBERS, FORMATS, Cause
from spvdbg.spirv.module import Module

_MOST_TERMS, _MOST_FACTORS = 8, 4
_MOST_UNROLLED = 64  # terms of a loop's sum, where a compiler unrolls the loop and regroups them
_EXTREME = re.compile("[FN](Min|Max|Clamp)")
_LOG2_E = math.log2(math.e)
_FINEST_STEP = 2.0**-8  # of the short numbers whose sums are taken to be exact in any order


class _Sum(NamedTuple):
    """Terms that a compiler can see together, and so may add in any order."""

    size: Node
    """The sum of their magnitudes."""
    terms: int
    are_short: Node
    """All are exact, and whole multiples of a step."""


def _without_negation(x: Node) -> Node:
    return x.original.args[0].original if x.original.op == "fneg" else x.original


def _power_of_two_above(exponent: Node) -> Node:
    whole = lesser(greater(exponent, -1022), 1024).apply("float.ceil").cast("fptosi", "i32")
    return exponent.eq(exponent).choose(((whole + 1023).resized("i64") << 52).reinterpreted("double"), OPEN)


def _exponential(base: float) -> Callable[[Node, Node, Node], Node]:
    def moved(error: Node, x: Node, result: Node) -> Node:
        growth = error * math.log(base)
        far = _power_of_two_above((x + error) * math.log2(base))
        return (growth <= 1).choose(result * growth * (growth + 1), far)

    return moved


def _over(dividend: Node, divisor: Node) -> Node:
    """Where the divisor is a distance from a pole."""
    return dividend if dividend.is_always(0) else (divisor > 0).choose(dividend / divisor, OPEN)


# How far the result moves, from the operand's error, the operand and the result's magnitude.
_MOVES: dict[str, Callable[[Node, Node, Node], Node]] = {
    "exp": _exponential(math.e),
    "exp2": _exponential(2),
    "log": lambda error, x, _: _over(error, x - error),
    "log2": lambda error, x, _: _over(error * _LOG2_E, x - error),
    "sqrt": lambda error, _, result: lesser(error / result, error.apply("float.sqrt")),
    "inversesqrt": lambda error, x, result: _over(result * error * 0.5, x - error),
    **dict.fromkeys(("sin", "cos"), lambda error, *_: (error < OPEN).choose(lesser(error, 2), OPEN)),
    "atan": lambda error, x, _: error / (squared(greater(abs(x) - error, 0)) + 1),
}


class FloatRules:
    def __init__(
        self, module: Module, origins: Origins, error_of: Callable[[Node], Error], decisive: Container[object]
    ):
        """`decisive` has the values that may decide a comparison or a whole number, where being exact matters."""
        self._origins, self._error_of, self._decisive = origins, error_of, decisive
        self._sums: dict[Node, _Sum] = {}
        self._factors: dict[Node, tuple[Node, ...]] = {}
        opcodes = {each.opcode for each in module.instructions}
        self._has_extremes = any(map(_EXTREME.search, module.operations))
        modes = (each.operands[1:] for _, each in module.find("OpExecutionMode"))
        self._modes = {each for each in modes if opcodes.isdisjoint(bounds.EXEMPT_FROM.get(str(each[0]), ()))}
        self.of_marks: dict[str, Callable[..., Error]] = {
            "add": self._add,
            "multiply": self._multiply,
            "divide": self._divide,
            "convert": self._convert,
            "encode": self._encode,
            "from_integer": self._from_integer,
            "whole": self._whole,
            "extreme": self._extreme,
            "inherit": self._inherit,
            "atan2": self._atan2,
            "loosen": self._loosen,
            "approximate": self._approximate,
            "interpolate": self._interpolate,
            **dict.fromkeys(_MOVES, self._function),
        }
        """Each takes the mark, its node and the operands."""

    def keeps_special(self, x: Node) -> bool:
        return ("SignedZeroInfNanPreserve", str(x.bits)) in self._modes

    def _flushable(self, x: Node) -> Node:
        """Its magnitude if it may be a denormal, and otherwise 0."""
        size, tiny, error = magnitude(x), SMALLEST_NORMAL[x.bits], self._error_of(x)
        if ("DenormPreserve", str(x.bits)) in self._modes or (x.op == "const" and not 0 < number_of(size) < tiny):
            return size.like(0)
        return (size < (tiny if error.is_exact else lesser(error.worst, tiny) + tiny)).choose(size, 0)

    def _flushed(self, x: Node) -> Error:
        error, lost = self._error_of(x), self._flushable(x)
        if lost.is_always(0):
            return error
        source = x.original
        flush = self._origins.of(Cause.DENORMALS, source.detail.position if source.op == "mark" else None)
        origin = (lost > error.worst).choose(flush, error.origin)
        return error._replace(
            likely=plus(error.likely, squared(lost * bounds.JUMP_MARGIN)), worst=plus(error.worst, lost), origin=origin
        )

    def settled(self, x: Node, *, is_operand: bool = False) -> Error:
        """A float's error, not squared. An infinity or a NaN has no likely error, and has no worst once it is used."""
        error, finite = self._flushed(x), is_finite(x)
        worst = opened(error.worst)
        likely = worst if self._error_of(x).is_exact else lesser(error.likely.apply("float.sqrt"), worst)
        if self.keeps_special(x):
            return error._replace(likely=finite.choose(likely, 0), worst=worst)
        is_free = ~finite if is_operand else ~finite & is_some(worst)
        origin = highest([error.origin, is_free.choose(self._origins.of(Cause.NON_FINITE), 0)])
        return Error(finite.choose(likely, 0), is_free.choose(OPEN, worst), origin, error.format)

    def _moved(self, x: Node, function: Callable[[Node], Node]) -> Error:
        """What an operand's error does to the result."""
        error = self.settled(x, is_operand=True)
        if error.is_exact:
            return error
        return from_figures(error.mapped(lambda each: each.eq(0).choose(0, function(each))))

    def _own(self, bound: Node, margin: float = bounds.LIKELY_MARGIN, cause: Cause = Cause.ROUNDING) -> Error:
        likely, worst = squared(times(bound, margin)), times(bound, bounds.OWN_ROUNDING)
        return Error(likely, worst, self._origins.of(cause), bound.builder.zero)

    def _basic(self, mark: Mark, bound: Node) -> Error:
        return self._own(bound, bounds.DRIFT_MARGIN if mark.width > 16 else bounds.LIKELY_MARGIN)

    def _overflow(self, result: Node, *operands: Node) -> Error:
        made = ~is_finite(result)
        for each in operands:
            made &= is_finite(each)
        return self._origins.open(made, Cause.OVERFLOW, likely=False)

    def _rare_overflow(self, mark: Mark, result: Node, *operands: Node) -> Error:
        """Without this it is still open, as any infinity is, so wide types save the time."""
        is_wanted = mark.width == 16 or self._origins.finds_culprits or self.keeps_special(result)
        return self._overflow(result, *operands) if is_wanted else Error.none(result.builder)

    def _is_exact(self, *operands: Node) -> Node:
        return ~is_some(self._origins.total(*map(self._error_of, operands)).worst)

    def _sum_of(self, x: Node, is_decisive: bool, alone: bool = False) -> _Sum:
        source = _without_negation(x)
        if source in self._sums and not alone:
            return self._sums[source]
        if not is_decisive:
            return _Sum(magnitude(x), 1, x.builder.false)
        steps = magnitude(x) * (1 if x.bits == 16 else 1 / _FINEST_STEP)
        return _Sum(magnitude(x), 1, steps.apply("float.floor").eq(steps) & self._is_exact(x))

    def _add(self, mark: Mark, result: Node, x: Node, y: Node) -> Error:
        """In whatever order n terms are added, the error is within n - 1 roundings of the sum of their magnitudes."""
        is_decisive, tiny = result in self._decisive, SMALLEST_NORMAL[result.bits]
        first, second = self._sum_of(x, is_decisive), self._sum_of(y, is_decisive)
        if first.terms + second.terms > _MOST_TERMS or mark.is_precise:
            first, second = self._sum_of(x, is_decisive, alone=True), self._sum_of(y, is_decisive, alone=True)
        total = _Sum(plus(first.size, second.size), first.terms + second.terms, first.are_short & second.are_short)
        bound = plus(times(first.size, second.terms), times(second.size, first.terms)) * ULP[mark.width]
        if mark.width == 16 or mark.is_precise:
            passed = [self._flushed(x), self._flushed(y)]
        else:
            passed, bound = [self._error_of(x), self._error_of(y)], bound + 2 * tiny
        if mark.is_precise:
            own = self._precise(mark, result, *passed)
        else:
            self._sums[result] = total
            own = self._basic(mark, bound)
            own = own._replace(worst=plus(own.worst, plus(self._absorbed(mark, x, y), self._absorbed(mark, y, x))))
        if mark.terms > 1:
            cause = Cause.SUM_ORDER if mark.variant == "atomic" else Cause.ROUNDING
            worst = own.worst + second.size * (mark.terms * ULP[mark.width])
            own = own._replace(worst=worst, origin=self._origins.of(cause))
        if is_decisive and mark.terms == 1:
            own = own.unless(total.are_short & _has_room(total.size, magnitude(x), magnitude(y), mark.width))
        return self._origins.total(*passed, own, self._rare_overflow(mark, result, x, y))

    def _absorbed(self, mark: Mark, total: Node, addend: Node) -> Node:
        """A loop's terms may be added one by one to what follows the loop, and each be rounded at that size.

        A product is taken for the loop's own next term, which is counted as it comes.
        """
        error, size, other = self._error_of(total), magnitude(total), magnitude(addend)
        if error.is_exact or total.original.op == "mark" or addend.original in self._factors:
            return size.like(0)
        is_swamped = is_some(error.worst) & (size < other)
        return is_swamped.choose(lesser(other * (_MOST_UNROLLED * ULP[mark.width]), size), 0)

    def _precise(self, mark: Mark, result: Node, *passed: Error) -> Error:
        """It is correctly rounded, so exact operands leave no freedom but the rounding mode, which is tried apart."""
        bound = (magnitude(result) + SMALLEST_NORMAL[result.bits]) * ULP[mark.width]
        is_exact = ~is_some(self._origins.total(*passed).worst)
        return self._basic(mark, bound).unless(is_exact) if mark.width == result.bits else self._basic(mark, bound)

    def _multiply(self, mark: Mark, result: Node, x: Node, y: Node) -> Error:
        of_x, of_y, size_x, size_y = self._flushed(x), self._flushed(y), magnitude(x), magnitude(y)
        passed = (
            of_x._replace(
                likely=times(of_x.likely, plus(squared(size_y), of_y.likely)),
                worst=times(of_x.worst, plus(size_y, of_y.worst)),
            ),
            of_y._replace(likely=times(of_y.likely, squared(size_x)), worst=times(of_y.worst, size_x)),
        )
        if mark.is_precise:
            return self._origins.total(*passed, self._precise(mark, result, *passed), self._overflow(result, x, y))
        # A compiler may multiply each term of a sum by itself.
        product = self._sum_of(x, False).size * self._sum_of(y, False).size
        own = self._basic(mark, product * ULP[mark.width] + lesser(product, _least(result.bits)))
        if mark.width == 16:
            flushes = is_some(plus(self._flushable(x), self._flushable(y)))
            own = own._replace(origin=flushes.choose(self._origins.of(Cause.DENORMALS), own.origin))
        if result in self._decisive:
            own = own.unless(self._is_exact(x, y) & _is_product(result, size_x, size_y, mark.width))
        regrouped, shrunk = self._regrouped(mark, result, x, y), [*self._shrunk(x, y), *self._shrunk(y, x)]
        return self._origins.total(*passed, own, *regrouped, *shrunk, self._rare_overflow(mark, result, x, y))

    def _shrunk(self, x: Node, factor: Node, *, divides: bool = False) -> list[Error]:
        """An infinity may be the largest number on another driver, and its factor 0. The product may then be small.

        Only a minimum or a maximum needs to be told, since all else takes an inexact infinity to be open.
        """
        if not self._has_extremes:
            return []
        size = magnitude(factor)
        may_shrink = is_some(self._error_of(x).worst) & (size > 1 if divides else size < 1)
        if not divides:
            may_shrink |= size <= self._flushed(factor).worst
        return [self._origins.open(~is_finite(x) & may_shrink, Cause.OVERFLOW, likely=False)]

    def _factors_of(self, x: Node) -> tuple[Node, ...]:
        """Hardware has only base 2, so a natural logarithm is a product too."""
        source = _without_negation(x)
        if source.op == "mark" and source.detail.name == "log":
            return as_double(x) * _LOG2_E, as_double(x).like(1 / _LOG2_E)
        return self._factors.get(source, (x,))

    def _rebased(self, mark: Mark, exponent: Node) -> Error:
        """For base 2 it is multiplied by log2(e), which may be regrouped with any one of its own factors."""
        factors, over = self._factors_of(exponent), exponent.builder.false
        for each in factors if factors[1:] else ():
            over |= magnitude(each) * _LOG2_E > LARGEST[mark.width]
        return self._origins.open(over, Cause.OVERFLOW, likely=False)

    def _regrouped(self, mark: Mark, result: Node, x: Node, y: Node) -> list[Error]:
        """Two factors that a compiler multiplies first may overflow or underflow."""
        left, right = self._factors_of(x), self._factors_of(y)
        if len(left) + len(right) > _MOST_FACTORS:
            left, right = (x,), (y,)
        self._factors[result] = left + right
        if len(left) + len(right) == 2:
            return []
        over = under = result.builder.false
        for pair in (magnitude(a) * magnitude(b) for a in left for b in right):
            over |= (pair > LARGEST[mark.width]) & (pair < OPEN)
            under |= (pair < SMALLEST_NORMAL[mark.width]) & (pair > 0)
        lost = self._own(magnitude(result), bounds.JUMP_MARGIN, Cause.DENORMALS).unless(~under)
        return [self._origins.open(over, Cause.OVERFLOW, likely=False), lost]

    def _bounded(self, mark: Mark, result: Node, *operands: Node) -> Error:
        """What the tables allow the operation itself."""
        x, y = (is_finite(each).choose(as_double(each), 0) for each in [*operands, *operands][:2])
        operation = bounds.Operation(as_double(result), x, y, mark.width)
        own = self._own(bounds.ERROR_BOUNDS[mark.name](operation) + _least(result.bits))
        if mark.name not in bounds.NO_BOUND:
            return own
        unbounded = self._origins.open(bounds.NO_BOUND[mark.name](operation), Cause.NO_BOUND, likely=False)
        return self._origins.total(own, unbounded)

    def _divide(self, mark: Mark, result: Node, x: Node, y: Node) -> Error:
        of_y, size, divisor = self.settled(y, is_operand=True), magnitude(result), magnitude(y)
        of_x, tiny = self.settled(x, is_operand=True), SMALLEST_NORMAL[mark.width]
        room = of_y.mapped(lambda each: divisor - each)
        passed = [
            from_figures(each._replace(likely=_over(each.likely, room.likely), worst=_over(each.worst, room.worst)))
            for each in (of_x, of_y.mapped(lambda each: times(each, size)))
        ]
        own = self._bounded(mark, result, x, y).unless(x.eq(0))
        if x.original in self._sums:
            own = self._origins.total(own, self._own(self._sum_of(x, False).size / divisor * ULP[mark.width]))
        if result in self._decisive:  # The reciprocal of a power of two is exact.
            is_power = (divisor.as_int() << 12).eq(0)
            own = own.unless(is_power & self._is_exact(x, y) & _is_product(x, size, divisor, mark.width))
        # The reciprocal may be flushed, or the divisor be an overflow that another driver doesn't have.
        lost = self._own(magnitude(x) * tiny, bounds.JUMP_MARGIN, Cause.DENORMALS).unless(~(divisor > 1 / tiny))
        overflow = self._overflow(result, x, y).unless(y.eq(0))
        return self._origins.total(*passed, own, lost, overflow, *self._shrunk(x, y, divides=True))

    def _function(self, mark: Mark, result: Node, x: Node) -> Error:
        passed = self._moved(x, lambda error: _MOVES[mark.name](error, as_double(x), magnitude(result)))
        own, special = self._bounded(mark, result, x), self._overflow(result, x).unless(x <= 0)
        if mark.name == "sqrt":
            own = own.unless(x.eq(0))
            may_be_negative = self.settled(x).likely > magnitude(x) * bounds.DRIFT_MARGIN
            special = self._origins.open(may_be_negative, Cause.NON_FINITE, likely=False)
        rebased = [self._rebased(mark, x)] if mark.name == "exp" else []
        return self._origins.total(passed, own, special, *rebased)

    def _atan2(self, mark: Mark, result: Node, y: Node, x: Node) -> Error:
        reach = greater(magnitude(x), magnitude(y))

        def turned(error: Node) -> Node:
            return lesser(_over(error * 2, reach - error), 2 * math.pi)

        # It jumps where it crosses the negative axis, and a zero may have either sign.
        jump = self.settled(y).mapped(lambda error: ((x < 0) & (magnitude(y) <= error)).choose(reach.like(7), 0))
        passed = self._moved(x, turned), self._moved(y, turned), from_figures(jump)
        return self._origins.total(*passed, self._bounded(mark, result, y, x))

    def _convert(self, mark: Mark, result: Node, x: Node) -> Error:
        if result.bits >= x.bits:
            return self._flushed(x)
        bound = lesser(magnitude(x), magnitude(x) * ULP[result.bits] + _least(result.bits))
        own = self._own(bound).unless(self._is_exact(x) & as_double(result).eq(as_double(x)))
        return self._origins.total(self._flushed(x), own, self._overflow(result, x))

    def _encode(self, mark: Mark, result: Node, x: Node, nearest: Node) -> Error:
        """To bfloat16 or float8, in the units of the float."""
        format_, size = FORMATS[FORMAT_NUMBERS[mark.variant]], magnitude(x)
        bound = (size < format_.smallest_normal).choose(size, 0) + size * 2.0**-format_.fraction_bits
        own = self._own(bound).unless(self._is_exact(x) & nearest.eq(x) & (size >= format_.smallest_normal))
        return self._origins.total(self._flushed(x), own, self._overflow(nearest, x))

    def _loosen(self, mark: Mark, result: Node, x: Node) -> Error:
        return self._origins.total(self._error_of(x), self._own(magnitude(x) * (float(mark.variant) * ULP[x.bits])))

    def _approximate(self, mark: Mark, result: Node, x: Node, bound: Node) -> Error:
        likely, origin = as_double(bound), self._origins.of(Cause.ROUNDING)
        own = Error(squared(likely) if x.is_float else likely, likely * float(mark.variant), origin, origin.like(0))
        return self._origins.total(self._error_of(x), own)

    def _interpolate(self, mark: Mark, result: Node, x: Node, coordinate: Node, slope: Node) -> Error:
        moved = self._moved(coordinate, lambda error: (error <= 0.5).choose(error * as_double(slope), OPEN))
        return self._origins.total(self._error_of(x), moved)

    def exchange(self, result: Node, own: Node) -> None:
        """A device's value takes the place of the executor's own, whose terms or factors it still stands for."""
        own = own.original
        if own in self._sums:
            self._sums[result] = self._sums[own]
        if own in self._factors:
            self._factors[result] = self._factors[own]

    def relax(self, x: Node) -> Error:
        """It may be held in 16 bits, with a range of 2 to the 14th."""
        size, fits = magnitude(x), x.cast("fptrunc", "half").cast("fpext", "float").eq(x)
        is_tiny = size < SMALLEST_NORMAL[16]
        own = self._own(size * ULP[16]).unless(fits & self._is_exact(x))
        own = self._own(size, bounds.JUMP_MARGIN, Cause.DENORMALS).or_else(is_tiny, own)
        overflows = self._origins.open(size > bounds.RELAXED_RANGE, Cause.OVERFLOW, likely=False)
        return self._origins.total(self._error_of(x), own, overflows)

    def _from_integer(self, mark: Mark, result: Node, x: Node) -> Error:
        passed, size = self._error_of(x), magnitude(result)
        own = self._own(size * ULP[result.bits]).unless(plus(size, passed.worst) < 2 / ULP[result.bits])
        if max(-x.low, x.high) < 2 / ULP[result.bits] and passed.is_exact:
            return Error.none(x.builder)
        return self._origins.total(from_jumps(passed), own, self._rare_overflow(mark, result))

    def _whole(self, mark: Mark, result: Node, x: Node) -> Error:
        """To a whole number, in a float or in an integer."""
        value, error = as_double(x), self.settled(x)

        def span(figure: Node) -> Node:
            if mark.variant == "nearest":
                low, high = (value - figure - 0.5).apply("float.ceil"), (value + figure + 0.5).apply("float.floor")
                own = value.apply("float.roundeven")
            elif mark.variant == "either":  # neighbour
                low, high = (value - figure).apply("float.floor"), (value + figure).apply("float.ceil")
                own = value.apply("float.roundeven")
            else:
                low, own, high = (e.apply(f"float.{mark.variant}") for e in (value - figure, value, value + figure))
            return is_finite(x).choose(opened(greater(high - own, own - low)), figure)

        jumps = error.mapped(span)
        origin = self._origins.moved_here(error.origin)
        if mark.variant == "nearest":
            origin = is_some(error.worst).choose(origin, self._origins.of(Cause.TIE))
        elif mark.variant == "either":
            origin = is_some(error.worst).choose(origin, self._origins.of(Cause.ROUNDING))
        jumps = jumps._replace(origin=is_some(jumps.worst).choose(origin, 0))
        return from_jumps(jumps) if result.is_float else jumps

    def _extreme(self, mark: Mark, result: Node, x: Node, y: Node) -> Error:
        found = from_figures(extreme(self._origins, result, (x, self.settled(x)), (y, self.settled(y))))
        has_nan = x.compare("fcmp uno", y)
        return self._origins.total(found, self._origins.open(has_nan, Cause.NON_FINITE, likely=True))

    def _inherit(self, mark: Mark, result: Node, formula: Node, x: Node) -> Error:
        """As wrong as its formula. Where that overflows and the function doesn't, nothing is promised."""
        overflows = ~is_finite(formula) & is_finite(result)
        if unbounded := bounds.NO_BOUND.get(mark.variant):
            overflows |= unbounded(bounds.Operation(result, as_double(x), x, mark.width)) & is_finite(x)
        apart = is_finite(formula).choose(gap(result, formula), magnitude(result) * (4 * ULP[mark.width]))
        found = self._origins.total(from_figures(self.settled(formula)), self._own(apart, 1))
        kept = cause_of(found.origin) > Cause.INHERITED
        origin = kept.choose(found.origin, self._origins.of(Cause.INHERITED))
        origin = overflows.choose(self._origins.of(Cause.FORMULA_OVERFLOW), origin)
        return found._replace(worst=overflows.choose(OPEN, found.worst), origin=origin)

    def compare(self, x: Node, y: Node, tests_for_nan: bool) -> Error:
        """Of a comparison's outcome."""
        both = self._origins.total(self.settled(x), self.settled(y))
        apart = abs(as_double(x) - as_double(y))
        if tests_for_nan:
            flips = both._replace(likely=apart.like(0), worst=(both.worst < OPEN).choose(0, apart.like(1)))
        else:
            flips = both.mapped(lambda error: ((error > 0) & (apart <= error)).choose(apart.like(1), 0))
        flips = as_flips(self._origins, flips)
        if self.keeps_special(x):
            return flips
        has_nan = self._origins.open(x.compare("fcmp uno", y), Cause.NON_FINITE, likely=True)
        return self._origins.total(flips, has_nan, self._origins.open(apart.ne(apart), Cause.NON_FINITE, likely=False))


def _least(width: int) -> float:
    """The smallest denormal."""
    return SMALLEST_NORMAL[width] * ULP[width]


def _has_room(total: Node, x: Node, y: Node, width: int) -> Node:
    """Whether every partial sum of short terms is exact."""
    is_whole = x.apply("float.floor").eq(x) & y.apply("float.floor").eq(y)
    return (total < 1 / ULP[width] * _FINEST_STEP) | (is_whole & (total <= 2 / ULP[width]))


def _is_product(product: Node, x: Node, y: Node, width: int) -> Node:
    """Whether it is exactly that of two magnitudes."""
    is_exact = x.apply("llvm.fma", y, -magnitude(product)).eq(0)
    return is_exact if width == product.bits else product.builder.false


def from_figures(error: Error) -> Error:
    """A float's error, from one whose likely figure is not squared."""
    return error._replace(likely=squared(error.likely), format=error.format.like(0))


def from_jumps(error: Error) -> Error:
    return from_figures(error._replace(likely=times(error.likely, bounds.JUMP_MARGIN)))


def as_flips(origins: Origins, flips: Error) -> Error:
    """An outcome that only the order of atomics decides is mostly made not to matter, so no flip is likely."""
    is_order = cause_of(flips.origin).eq(Cause.ATOMIC_ORDER)
    origin = is_some(flips.worst).choose(origins.moved_here(flips.origin), 0)
    return Error(is_order.choose(0, flips.likely), flips.worst, origin, origin.like(0))


def extreme(origins: Origins, result: Node, *operands: tuple[Node, Error]) -> Error:
    """Of a minimum or a maximum. An operand counts only as far as its error reaches past the result."""
    parts = []
    for value, error in (each for each in operands if not each[1].is_exact):
        apart = gap(value, result)
        reach = error.mapped(lambda each: (apart < each).choose(each - apart, 0))  # noqa: B023 (used at once)
        may_be_finite = ~(error.worst < OPEN) & (cause_of(error.origin) >= Cause.FORMULA_OVERFLOW)
        reach = reach._replace(worst=may_be_finite.choose(OPEN, reach.worst))
        parts.append(reach._replace(origin=is_some(reach.worst).choose(error.origin, 0)))
    if len(parts) < 2:
        return parts[0] if parts else Error.none(result.builder)
    (a, b), origin = parts, origins.total(*parts).origin
    return Error(greater(a.likely, b.likely), greater(a.worst, b.worst), origin, highest([a.format, b.format]))
