"""The nodes that say how far one value may be off, and the arithmetic on them that all rules share."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from spvdbg.devices.reference.ir import Builder, Node, Operand
from spvdbg.precision.stored import DOUBLE_FRACTION_BITS, PLACE_BITS, Cause, Format

OPEN = math.inf
"""The error of a value that may be anything. An error that is NaN means the same."""


class Error(NamedTuple):
    """Both figures are doubles. A boolean whose figure is not 0 may be flipped."""

    likely: Node
    """Squared, for a float: its roundings add up in squares."""
    worst: Node
    origin: Node
    format: Node
    """Of an integer that holds a float's bits, or several packed values: their number in `FORMATS`. Otherwise 0."""

    @classmethod
    def none(cls, builder: Builder) -> "Error":
        return cls(builder.const("double", 0), builder.const("double", 0), builder.zero, builder.zero)

    @property
    def is_exact(self) -> bool:
        """Whatever the inputs."""
        return self.worst.is_always(0)

    def unless(self, condition: Node) -> "Error":
        return self.or_else(~condition, Error.none(condition.builder))

    def or_else(self, condition: Node, other: "Error") -> "Error":
        """This one where the condition holds."""
        return Error(*map(condition.choose, self, other))

    def mapped(self, function: Callable[[Node], Node]) -> "Error":
        return self._replace(likely=function(self.likely), worst=function(self.worst))


def plus(a: Node, b: Operand) -> Node:
    b = a.like(b)
    return a if b.is_always(0) else b if a.is_always(0) else a + b


def times(a: Node, b: Operand) -> Node:
    b = a.like(b)
    return a if a.is_always(0) or b is a.like(1) else b if b.is_always(0) else a * b


def squared(x: Node) -> Node:
    return times(x, x)


def lesser(a: Node, b: Operand) -> Node:
    """The second, if either is NaN."""
    return (a < b).choose(a, b)


def greater(a: Node, b: Operand) -> Node:
    """The second, if either is NaN."""
    return (a > b).choose(a, b)


def opened(x: Node) -> Node:
    """Never NaN."""
    return x if x.op == "const" else lesser(x, OPEN)


def is_some(x: Node) -> Node:
    return x.builder.false if x.is_always(0) else x.ne(0)


def number_of(constant: Node) -> float:
    return float(np.array(constant.detail, f"i{constant.bits // 8}").view(f"f{constant.bits // 8}"))


def as_double(x: Node) -> Node:
    return x.builder.const("double", number_of(x)) if x.op == "const" else x.cast("fpext", "double")


def magnitude(x: Node) -> Node:
    return x.builder.const("double", abs(number_of(x))) if x.op == "const" else abs(as_double(x))


def is_finite(x: Node) -> Node:
    return x.builder.const("i1", math.isfinite(number_of(x))) if x.op == "const" else magnitude(x) < OPEN


def gap(a: Node, b: Node) -> Node:
    """Between two floats; or between two integers, the shorter way round."""
    if a.is_float:
        return a.eq(b).choose(0, opened(abs(as_double(a) - as_double(b))))
    return (a - b).apply("llvm.umin", b - a).cast("uitofp", "double")


def cause_of(origin: Node) -> Node:
    return origin >> PLACE_BITS


def highest(origins: Iterable[Node]) -> Node:
    return reduce(_higher, origins)


def _higher(a: Node, b: Node) -> Node:
    if a is b or a.high <= b.low:
        return b
    return a if b.high <= a.low else a.apply("llvm.umax", b)


class Origins:
    """Makes origins, and chooses among them."""

    def __init__(self, builder: Builder, finds_culprits: bool) -> None:
        self._builder, self.finds_culprits = builder, finds_culprits
        self.position = 0
        """Of the instruction at hand."""

    def of(self, cause: Cause, position: int | None = None) -> Node:
        origin = self._builder.const("i32", cause << PLACE_BITS)
        return origin | self._place(position) if self.finds_culprits else origin

    def _place(self, position: int | None = None) -> Node:
        first = self._builder.pure("field", "i64", detail="first_place").resized("i32")
        return first + (self.position if position is None else position)

    def moved_here(self, origin: Node) -> Node:
        """The same cause, for an instruction that turns a small error into a jump."""
        return cause_of(origin) << PLACE_BITS | self._place() if self.finds_culprits else origin

    def total(self, *parts: Error) -> Error:
        """The sum of some errors. Only the search for a culprit pays to know which is the largest."""
        some = [each for each in parts if not each.is_exact] or list(parts[:1])
        likely, worst = (reduce(plus, [each[figure] for each in some]) for figure in (0, 1))
        origin = highest(each.origin for each in some)
        if self.finds_culprits and len(some) > 1:
            largest = reduce(lambda a, b: b.or_else(_permitted_squared(b) > _permitted_squared(a), a), some)
            origin = (cause_of(origin) < Cause.NO_BOUND).choose(largest.origin, origin)
        return Error(likely, worst, origin, self._builder.zero)

    def open(self, when: Node, cause: Cause, *, likely: bool) -> Error:
        """No worst case where the condition holds, and with `likely` no likely error either."""
        zero = self._builder.const("double", 0)
        worst = when.choose(OPEN, zero)
        return Error(worst if likely else zero, worst, when.choose(self.of(cause), 0), self._builder.zero)


def _permitted_squared(error: Error) -> Node:
    """One rounding's margin reaches far past its worst case, and would make it outweigh a function's error."""
    return lesser(error.likely, squared(error.worst))


def in_steps(size: Node, error: Node, format_: Format) -> Node:
    """A float's error as `StoredErrors` counts it, which is how far its bits may rise as an integer."""
    if error.is_always(0):
        return error
    shift, base = DOUBLE_FRACTION_BITS - format_.fraction_bits, size + format_.smallest_normal
    steps = ((base + error).as_int() - base.as_int() + ((1 << shift) - 1) >> shift).cast("sitofp", "double")
    return error.eq(0).choose(0, (base + error < OPEN).choose(greater(steps, 1), OPEN))


def from_steps(size: Node, steps: Node, format_: Format) -> Node:
    if steps.is_always(0):
        return steps
    shift, base = DOUBLE_FRACTION_BITS - format_.fraction_bits, size + format_.smallest_normal
    fits = steps < 2.0 ** (61 - shift)
    top = base.as_int() + (fits.choose(steps, 0).cast("fptosi", "i64") << shift)
    error = top.reinterpreted("double") - base
    return steps.eq(0).choose(0, (fits & (error >= 0)).choose(error, OPEN))


def as_bits(steps: Node, type_: str) -> Node:
    """All ones if it doesn't fit."""
    zero = steps.builder.const(type_, 0)
    if steps.is_always(0):
        return zero
    fits = steps < min(2.0**zero.bits - 1, 2.0**62)
    return fits.choose(fits.choose(steps, 0).apply("float.ceil").cast("fptosi", "i64").resized(type_), -1)


def from_bits(bits: Node) -> Node:
    return bits.eq(-1).choose(OPEN, bits.cast("uitofp", "double"))
