"""Float arithmetic: IEEE's, or as the quirks bend it."""

import math
from collections.abc import Callable
from functools import reduce

from spvdbg.devices.reference.ir import BITS, Node

_SMALLEST_NORMAL = {"half": 2.0**-14, "float": 2.0**-126, "double": 2.0**-1022}


class Floats:
    def __init__(self, quirks: frozenset[str]) -> None:
        self._flushes = "flush-denormals" in quirks
        self._truncates = "round-to-zero" in quirks

    def flushed(self, x: Node) -> Node:
        if not (self._flushes and x.is_float):
            return x
        return (abs(x) < _SMALLEST_NORMAL[x.type]).choose(x.like(0).apply("float.copysign", x), x)

    def add(self, a: Node, b: Node) -> Node:
        return self._rounded(lambda a, b: a + b, _sum_error, a, b)

    def subtract(self, a: Node, b: Node) -> Node:
        return self._rounded(lambda a, b: a - b, lambda total, a, b: _sum_error(total, a, -b), a, b)

    def multiply(self, a: Node, b: Node) -> Node:
        return self._rounded(lambda a, b: a * b, lambda product, a, b: _fma(a, b, -product), a, b)

    def divide(self, a: Node, b: Node) -> Node:
        return self._rounded(lambda a, b: a / b, lambda quotient, a, b: _fma(-quotient, b, a) / b, a, b)

    def root(self, x: Node) -> Node:
        return self._rounded(lambda x: x.apply("float.sqrt"), lambda root, x: _fma(-root, root, x), x)

    def fma(self, a: Node, b: Node, c: Node) -> Node:
        if a.type == "half" and not self._truncates:  # by way of float, it would be rounded twice
            return self.precisely(_fma, a, b, c)
        return self._rounded(_fma, _fma_error, a, b, c)

    def total(self, terms: list[Node]) -> Node:
        return reduce(self.add, terms)

    def precisely(self, function: Callable[..., Node], *operands: Node) -> Node:
        """Works in double precision, and rounds once."""
        wide = function(*(widened(self.flushed(operands[0].like(each))) for each in operands))
        return self.converted(wide, operands[0].type)

    def libm(self, name: str, *operands: Node) -> Node:
        return self.precisely(lambda first, *rest: first.apply(f"libm.{name}", *rest), *operands)

    def converted(self, x: Node, type_: str) -> Node:
        if not x.is_float or type_[0] == "i":
            raise ValueError("it needs floats")
        x = self.flushed(x)
        if BITS[type_] >= x.bits:
            return x.cast("fpext", type_)
        nearest = _narrowed(x, type_)
        if self._truncates:
            nearest = _stepped_in(nearest, abs(nearest.cast("fpext", x.type)) > abs(x))
        return self.flushed(nearest)

    def from_integer(self, x: Node, type_: str, signed: bool) -> Node:
        if x.is_float or type_[0] == "i":
            raise ValueError("it needs an integer, and gives a float")
        op = "sitofp" if signed else "uitofp"
        if not self._truncates:
            return _narrowed(x.cast(op, "float"), type_) if type_ == "half" else x.cast(op, type_)
        x = x.resized("i64", signed)
        upper, lower = (x & -(1 << 32)).cast(op, "double"), (x & 0xFFFFFFFF).cast("uitofp", "double")
        return self.converted(self.add(upper, lower), type_)

    def _rounded(self, operation: Callable[..., Node], error: Callable[..., Node], *operands: Node) -> Node:
        """`error` has the sign of the exact result less the rounded one."""
        if not operands[0].is_float:
            raise ValueError("it needs floats")
        inputs = [self.flushed(operands[0].like(each)) for each in operands]
        if not self._truncates:
            return self.flushed(operation(*inputs))
        wide = [widened(each) for each in inputs]
        nearest = operation(*wide)
        missed = error(nearest, *wide)
        overshot = ((nearest > 0) & (missed < 0)) | ((nearest < 0) & (missed > 0))
        ordinary = reduce(Node.__and__, [abs(each) < math.inf for each in wide]) & wide[:2][-1].ne(0)
        overflowed = abs(nearest).eq(math.inf) & ordinary
        return self.converted(_stepped_in(nearest, overshot | overflowed), operands[0].type)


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
