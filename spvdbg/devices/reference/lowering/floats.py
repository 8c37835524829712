"""Float arithmetic: IEEE's, or as the quirks and a perturbation bend it."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from spvdbg.devices.reference.ir import BITS, FLOATS, Node, Operand
from spvdbg.devices.reference.lowering.marks import Marks
from spvdbg.devices.reference.lowering.perturber import Perturber
from spvdbg.precision.bounds import SMALLEST_NORMAL
from spvdbg.spirv.module import Module


class Floats(NamedTuple):
    flushing: frozenset[int]
    truncating: frozenset[int]
    """The widths whose denormals become zero, and those that are rounded toward zero."""
    perturber: Perturber
    marks: Marks

    @classmethod
    def of(cls, module: Module, function: int, quirks: frozenset[str], perturber: Perturber, marks: Marks) -> "Floats":
        """A quirk settles only what the entry point's execution modes leave open."""
        modes = {each.operands[1:] for _, each in module.find("OpExecutionMode") if each.operands[0] == function}

        def widths(quirk: str, asking: str, forbidding: str) -> frozenset[int]:
            return frozenset(
                width
                for width in FLOATS
                if (asking, str(width)) in modes or (quirk in quirks and (forbidding, str(width)) not in modes)
            )

        return cls(
            widths("flush-denormals", "DenormFlushToZero", "DenormPreserve"),
            widths("round-to-zero", "RoundingModeRTZ", "RoundingModeRTE"),
            perturber,
            marks,
        )

    def flushed(self, x: Node) -> Node:
        if not (x.is_float and x.bits in self.flushing):
            return x
        flushed = (abs(x) < SMALLEST_NORMAL[x.bits]).choose(x.like(0).apply("float.copysign", x), x)
        return self.marks.mark("same", flushed, x)

    def add(self, a: Node, b: Operand) -> Node:
        return self._rounded("add", lambda a, b: a + b, _sum_error, a, b)

    def add_in_any_order(self, a: Node, b: Node, terms: int, variant: str = "") -> Node:
        """One step of a sum of so many terms."""
        return self.marks.mark("add", self.add(a, b), a, b, terms=terms, variant=variant)

    def subtract(self, a: Node, b: Operand) -> Node:
        return self._rounded("add", lambda a, b: a - b, lambda total, a, b: _sum_error(total, a, -b), a, b)

    def multiply(self, a: Node, b: Operand) -> Node:
        return self._rounded("multiply", lambda a, b: a * b, lambda product, a, b: _fma(a, b, -product), a, b)

    def divide(self, a: Node, b: Operand) -> Node:
        return self._rounded("divide", lambda a, b: a / b, lambda quotient, a, b: _fma(-quotient, b, a) / b, a, b)

    def root(self, x: Node) -> Node:
        return self._rounded("sqrt", lambda x: x.apply("float.sqrt"), lambda root, x: _fma(-root, root, x), x)

    def fma(self, a: Node, b: Node, c: Node, terms: int = 1, width: int = 0) -> Node:
        """A driver need not fuse it. `terms` and `width` are those of its `Mark`."""
        if a.type == "half" and 16 not in self.truncating:
            fused = self._rounded("fma", _half_fma, _fma_error, a, b, c)
        else:
            fused = self._rounded("fma", _fma, _fma_error, a, b, c)
        if not self.marks.are_on:
            return fused
        product = self.marks.mark("multiply", a * b, a, b, width=width)
        return self.marks.mark("add", fused, c, product, terms=terms, width=width)

    def whole(self, direction: str, x: Node) -> Node:
        """`direction` is floor, ceil, trunc or roundeven."""
        x = self.flushed(x)
        whole = (x.cast("fpext", "float") if x.type == "half" else x).apply(f"float.{direction}")
        return self.marks.mark("whole", whole.cast("fptrunc", x.type), x, variant=direction)

    def nearest(self, x: Node) -> Node:
        """The nearest whole number. A tie may go either way."""
        return self.marks.mark("whole", self.whole("roundeven", x), x, variant="nearest")

    def total(self, terms: list[Node]) -> Node:
        return reduce(self.add, terms)

    def precisely(self, function: Callable[..., Node], *operands: Node, name: str = "other") -> Node:
        """Works in double precision, and rounds once. `name` is that of its `Mark`."""
        wide = function(*(widened(self.flushed(operands[0].like(each))) for each in operands))
        result = self._converted(wide, operands[0].type)
        return self.marks.mark(
            name, result if name == "atanh" else self.perturber.saturated(result, *operands), *operands
        )

    def libm(self, name: str, *operands: Node) -> Node:
        return self.precisely(lambda first, *rest: first.apply(f"libm.{name}", *rest), *operands, name=name)

    def converted(self, x: Node, type_: str) -> Node:
        result = self._converted(x, type_)
        if result.bits < x.bits:
            result = self.perturber.saturated(result, x)
        return result if result is x else self.marks.mark("convert", result, x)

    def _converted(self, x: Node, type_: str) -> Node:
        if not x.is_float or type_[0] == "i":
            raise ValueError("it needs floats")
        x = self.flushed(x)
        if BITS[type_] >= x.bits:
            return x.cast("fpext", type_)
        nearest = _narrowed(x, type_)
        if nearest.bits in self.truncating:
            nearest = _stepped_in(nearest, abs(nearest.cast("fpext", x.type)) > abs(x))
        return self.flushed(nearest)

    def from_integer(self, x: Node, type_: str, signed: bool) -> Node:
        if x.is_float or type_[0] == "i":
            raise ValueError("it needs an integer, and gives a float")
        result = self.perturber.saturated(self._from_integer(x, type_, signed), x)
        return self.marks.mark("from_integer", result, x)

    def _from_integer(self, x: Node, type_: str, signed: bool) -> Node:
        op = "sitofp" if signed else "uitofp"
        if BITS[type_] not in self.truncating:
            return _narrowed(x.cast(op, "float"), type_) if type_ == "half" else x.cast(op, type_)
        x = x.resized("i64", signed)
        upper, lower = (x & -(1 << 32)).cast(op, "double"), (x & 0xFFFFFFFF).cast("uitofp", "double")
        return self._converted(_toward_zero(Node.__add__, _sum_error, [upper, lower]), type_)

    def _rounded(
        self, name: str, operation: Callable[..., Node], error: Callable[..., Node], first: Node, *rest: Operand
    ) -> Node:
        """`error` has the sign of the exact result less the rounded one."""
        if not first.is_float:
            raise ValueError("it needs floats")
        inputs = [self.flushed(first.like(each)) for each in (first, *rest)]
        if first.bits in self.truncating:
            result = self._converted(_toward_zero(operation, error, [widened(each) for each in inputs]), first.type)
        else:
            result = self.flushed(operation(*inputs))
        return self.marks.mark(name, self.perturber.saturated(result, *inputs), first, *map(first.like, rest))


def _toward_zero(operation: Callable[..., Node], error: Callable[..., Node], operands: list[Node]) -> Node:
    nearest = operation(*operands)
    missed = error(nearest, *operands)
    overshot = ((nearest > 0) & (missed < 0)) | ((nearest < 0) & (missed > 0))
    divisor = operands[:2][-1]  # of a division. No other operation overflows with a zero there
    ordinary = reduce(Node.__and__, [abs(each) < math.inf for each in operands]) & divisor.ne(0)
    return _stepped_in(nearest, overshot | (abs(nearest).eq(math.inf) & ordinary))


def widened(x: Node) -> Node:
    if not x.is_float:
        raise ValueError("it needs floats")
    return x.cast("fpext", "double")


def is_nan(x: Node) -> Node:
    return x.compare("fcmp uno", x)


def _narrowed(x: Node, type_: str) -> Node:
    if (x.type, type_) != ("double", "half"):
        return x.cast("fptrunc", type_)
    # Few processors do this in one step. Rounding to odd first makes the second rounding the right one.
    single = x.cast("fptrunc", "float")
    inward = _stepped_in(single, abs(widened(single)) > abs(x))
    odd = inward.as_int() | widened(single).compare("fcmp one", x).resized("i32")
    return odd.reinterpreted("float").cast("fptrunc", "half")


def _stepped_in(x: Node, condition: Node) -> Node:
    """The neighbour toward zero, where the condition holds."""
    bits = x.as_int()
    return (bits - condition.resized(bits.type)).reinterpreted(x.type)


def _fma(a: Node, b: Node, c: Node) -> Node:
    return a.apply("llvm.fma", b, c)


def _half_fma(a: Node, b: Node, c: Node) -> Node:
    """In floats, where the product is exact. The sum is rounded to odd, so that narrowing it rounds as if once."""
    a, b, c = (each.cast("fpext", "float") for each in (a, b, c))
    total = a * b + c
    missed = _sum_error(total, a * b, c)
    odd = _stepped_in(total, missed * total < 0).as_int() | missed.compare("fcmp one", missed.like(0)).resized("i32")
    return odd.reinterpreted("float").cast("fptrunc", "half")


def _sum_error(total: Node, a: Node, b: Node) -> Node:
    """Knuth's two-sum."""
    b_share = total - a
    return (a - (total - b_share)) + (b - b_share)


def _fma_error(result: Node, a: Node, b: Node, c: Node) -> Node:
    """Boldo and Muller's exact error of a fused multiply-add."""
    product = a * b
    residue = _fma(a, b, -product)
    low = c + residue
    high = product + low
    return ((high - result) + _sum_error(high, product, low)) + _sum_error(low, c, residue)
