"""TIR's operators and intrinsics. To add one, add a row to `_ROWS`."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from spvdbg.hunt.programs.terms import TABLE, TrialTerm, array_of
from spvdbg.hunt.programs.values import (
    BOOL,
    EMULATED,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SHORT_FLOATS,
    SIGNED,
    IllDefined,
    Number,
    bits_of,
    fitted,
    is_float,
    wrapped,
)

Meaning = Callable[..., Number]
"""Of Python's numbers. It raises one of UNDEFINED where the operator has no one result."""
UNDEFINED = (ArithmeticError, LookupError, TypeError, ValueError)
TAKE_NAN = ("eq", "ne", "is_number")
"""Programs use these to find NaNs. What any other does with one is open."""
_SAME = ""
_WIDE_INTEGERS = ("int32", "uint32", "int64", "uint64")
_REAL = (*NUMBERS, "bfloat16")
_LARGEST_ARGUMENT = 10


class ScalarOperator(NamedTuple):
    """A row, for one type."""

    name: str
    code: str
    operands: tuple[str, ...]
    result: str
    meaning: Meaning

    @property
    def signature(self) -> tuple[str, tuple[str, ...], str]:
        return self.name, self.operands, self.result

    def __call__(self, *numbers: Number) -> Number:
        return fitted(self.meaning(*numbers), self.result)


class _ScalarRow(NamedTuple):
    name: str
    code: str
    dtypes: Sequence[str]
    meaning: Meaning
    operands: tuple[str, ...] = (_SAME, _SAME)
    result: str = _SAME
    needs_type: bool = False
    """Its meaning takes the type first."""


def _checked_division(dtype: str, a: int, b: int) -> None:
    fitted(a // b, dtype)


def truncated_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def truncated_remainder(dtype: str, a: int, b: int) -> int:
    _checked_division(dtype, a, b)
    return a - b * truncated_quotient(a, b)


def floored_remainder(dtype: str, a: int, b: int) -> int:
    _checked_division(dtype, a, b)
    return a % b


def _ceiling_quotient(dtype: str, a: int, b: int) -> int:
    """As TVM defines it, which holds only for a positive divisor."""
    if b <= 0 or fitted(a + b, dtype) != a + b:
        raise IllDefined
    return int(fitted(a + b - 1, dtype)) // b


def shifted(direction: Meaning, dtype: str, a: int, count: int) -> int:
    if not 0 <= count < bits_of(dtype):
        raise IllDefined
    return int(direction(a, count))


def _unsigned(dtype: str, a: int) -> int:
    return a % int(2 ** bits_of(dtype))


def moderate(function: Meaning) -> Meaning:
    """Vulkan promises little of such a function for large arguments."""

    def limited(*numbers: float) -> Number:
        if max(map(abs, numbers)) > _LARGEST_ARGUMENT:
            raise IllDefined
        return function(*numbers)

    return limited


def power(x: float, y: float) -> float:
    if x == 0 and y <= 0:
        raise IllDefined
    return math.pow(x, y)


def angle(y: float, x: float) -> float:
    if y == 0 and x <= 0:  # There it depends on the sign of a zero.
        raise IllDefined
    return math.atan2(y, x)


def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def converted(dtype: str, x: Number) -> Number:
    """An integer wraps, as in NumPy. A float has to fit."""
    if is_float(dtype) or dtype == "bool":
        return x
    if isinstance(x, float) and (wrapped(int(x), dtype) != int(x) or (x < 0 and dtype not in SIGNED)):
        raise IllDefined
    return wrapped(int(x), dtype)


def _reinterpreted(source: str, target: str, x: Number) -> Number:
    if is_float(source) and x == 0:  # Its sign would show.
        raise IllDefined
    return np.array(x, source).view(target).item()


def _chosen(condition: bool, if_true: Number, if_false: Number) -> Number:
    return if_true if condition else if_false


def _element(table: Sequence[Number], index: int) -> Number:
    if index < 0:
        raise IllDefined
    return table[index]


def _element_or_zero(table: Sequence[Number], index: int) -> Number:
    return table[index] if 0 <= index < len(table) else 0


def _infix(name: str, symbol: str, dtypes: Sequence[str], meaning: Meaning, result: str = _SAME) -> _ScalarRow:
    return _ScalarRow(name, f"({{0}} {symbol} {{1}})", dtypes, meaning, result=result)


def _unary(name: str, dtypes: Sequence[str], meaning: Meaning) -> _ScalarRow:
    return _ScalarRow(name, f"T.{name}({{0}})", dtypes, meaning, (_SAME,))


def _binary(name: str, dtypes: Sequence[str], meaning: Meaning) -> _ScalarRow:
    return _ScalarRow(name, f"T.{name}({{0}}, {{1}})", dtypes, meaning)


def _typed(row: _ScalarRow) -> _ScalarRow:
    return row._replace(needs_type=True)


_ROWS = (
    _infix("add", "+", _REAL, operator.add),
    _infix("sub", "-", _REAL, operator.sub),
    _infix("mul", "*", _REAL, operator.mul),
    _infix("div", "/", FLOATS, operator.truediv),
    _binary("truncdiv", INTEGERS, truncated_quotient),
    _binary("floordiv", INTEGERS, operator.floordiv),
    _typed(_binary("truncmod", INTEGERS, truncated_remainder)),
    _typed(_binary("floormod", INTEGERS, floored_remainder)),
    _typed(_binary("ceildiv", _WIDE_INTEGERS, _ceiling_quotient)),
    _binary("min", _REAL, min),
    _binary("max", _REAL, max),
    _unary("abs", (*SIGNED, *FLOATS), abs),
    _ScalarRow("negative", "(-{0})", (*SIGNED, *FLOATS), operator.neg, (_SAME,)),
    _infix("lt", "<", _REAL, operator.lt, "bool"),
    _infix("le", "<=", _REAL, operator.le, "bool"),
    _infix("gt", ">", _REAL, operator.gt, "bool"),
    _infix("ge", ">=", _REAL, operator.ge, "bool"),
    _infix("eq", "==", _REAL, operator.eq, "bool"),
    _infix("ne", "!=", _REAL, operator.ne, "bool"),
    _ScalarRow("is_number", "({0} == {0})", FLOATS, lambda x: not math.isnan(x), (_SAME,), "bool"),
    _ScalarRow("and", "({0} and {1})", BOOL, operator.and_),
    _ScalarRow("or", "({0} or {1})", BOOL, operator.or_),
    _ScalarRow("not", "(not {0})", BOOL, operator.not_, (_SAME,)),
    _ScalarRow("select", "T.Select({0}, {1}, {2})", (*_REAL, *BOOL), _chosen, ("bool", _SAME, _SAME)),
    _ScalarRow("if_then_else", "T.if_then_else({0}, {1}, {2})", (*_REAL, *BOOL), _chosen, ("bool", _SAME, _SAME)),
    _binary("bitwise_and", INTEGERS, operator.and_),
    _binary("bitwise_or", INTEGERS, operator.or_),
    _binary("bitwise_xor", INTEGERS, operator.xor),
    _unary("bitwise_not", INTEGERS, operator.invert),
    _typed(_binary("shift_left", INTEGERS, partial(shifted, operator.lshift))),
    _typed(_binary("shift_right", INTEGERS, partial(shifted, operator.rshift))),
    _typed(_unary("popcount", _WIDE_INTEGERS, lambda dtype, x: _unsigned(dtype, x).bit_count())),
    _typed(_unary("clz", _WIDE_INTEGERS, lambda dtype, x: bits_of(dtype) - _unsigned(dtype, x).bit_length()))._replace(
        result="int32"
    ),
    _unary("floor", FLOATS, math.floor),
    _unary("ceil", FLOATS, math.ceil),
    _unary("trunc", FLOATS, math.trunc),
    _unary("round", FLOATS, round),
    _unary("nearbyint", FLOATS, round),
    _unary("sqrt", FLOATS, math.sqrt),
    _unary("rsqrt", FLOATS, lambda x: 1 / math.sqrt(x)),
    _unary("log", SHORT_FLOATS, math.log),
    _unary("log2", SHORT_FLOATS, math.log2),
    _unary("exp", SHORT_FLOATS, math.exp),
    _unary("exp2", SHORT_FLOATS, lambda x: 2.0**x),
    _unary("sigmoid", SHORT_FLOATS, moderate(sigmoid)),
    _unary("erf", SHORT_FLOATS, math.erf),
    *(_unary(name, SHORT_FLOATS, moderate(getattr(math, name))) for name in ("sin", "cos", "tan", "sinh", "cosh")),
    *(_unary(name, SHORT_FLOATS, moderate(getattr(math, name))) for name in ("tanh", "asinh", "acosh", "atanh")),
    *(_unary(name, SHORT_FLOATS, getattr(math, name)) for name in ("asin", "acos", "atan")),
    _binary("atan2", SHORT_FLOATS, moderate(angle)),
    _binary("pow", SHORT_FLOATS, moderate(power)),
)


def _expanded(row: _ScalarRow) -> Iterator[ScalarOperator]:
    for dtype in row.dtypes:
        meaning = partial(row.meaning, dtype) if row.needs_type else row.meaning
        operands = tuple(each or dtype for each in row.operands)
        yield ScalarOperator(row.name, row.code, operands, row.result or dtype, meaning)


def _conversions() -> Iterator[ScalarOperator]:
    pairs = [(source, target) for source in (*NUMBERS, *BOOL) for target in (*NUMBERS, *BOOL) if source != target]
    pairs += [pair for each in EMULATED for other in SHORT_FLOATS for pair in ((each, other), (other, each))]
    for source, target in pairs:
        yield ScalarOperator("cast", f'T.Cast("{target}", {{0}})', (source,), target, partial(converted, target))
        if source in NUMBERS and target in NUMBERS and bits_of(source) == bits_of(target):
            meaning = partial(_reinterpreted, source, target)
            yield ScalarOperator("reinterpret", f'T.reinterpret("{target}", {{0}})', (source,), target, meaning)


def _look_ups() -> Iterator[ScalarOperator]:
    """The first operand of each is a table."""
    for dtype in "int32", "float32":
        for index in "int32", "int64":
            choice = f"(0 <= {{1}} and {{1}} < {{0}}.shape[0], {{0}}[{{1}}], T.{dtype}(0))"
            yield ScalarOperator("load", "{0}[{1}]", (dtype, index), dtype, _element)
            yield ScalarOperator("guarded_load", f"T.if_then_else{choice}", (dtype, index), dtype, _element_or_zero)


SCALAR_OPERATORS = (*(each for row in _ROWS for each in _expanded(row)), *_conversions())
LOOK_UPS = tuple(_look_ups())
_BY_SIGNATURE = {each.signature: each for each in (*SCALAR_OPERATORS, *LOOK_UPS)}


def scalar_operator(name: str, operands: Sequence[str], result: str) -> ScalarOperator:
    return _BY_SIGNATURE[name, tuple(operands), result]


def applied(chosen: ScalarOperator, operands: Sequence[TrialTerm]) -> TrialTerm:
    """To each element. Raises one of UNDEFINED."""
    shape = operands[-1].shape
    columns = [
        [each.exact.tolist()] * math.prod(shape) if each.operator == TABLE else each.exact.ravel().tolist()
        for each in operands
    ]
    results = [chosen(*numbers) for numbers in zip(*columns, strict=True)]
    return TrialTerm(chosen.name, array_of(results, chosen.result, shape), chosen.code, tuple(operands))


def reapplied(term: TrialTerm, operands: Sequence[TrialTerm]) -> TrialTerm:
    return applied(scalar_operator(term.operator, [each.dtype for each in operands], term.dtype), operands)
