"""Random expressions of TIR, with inputs on which every element of each is well defined."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.pairs import random_pair
from spvdbg.hunt.programs.scalars import (
    LOOK_UPS,
    SCALAR_OPERATORS,
    TAKE_NAN,
    UNDEFINED,
    ScalarOperator,
    applied,
    scalar_operator,
)
from spvdbg.hunt.programs.terms import COLUMN, CONSTANT, INPUT, ROW, SCALAR, SIZE, TABLE, TrialTerm, array_of, in_order
from spvdbg.hunt.programs.values import (
    EMULATED,
    NUMBERS,
    UNSIGNED,
    IllDefined,
    Number,
    any_value,
    is_float,
    limits_of,
    small_value,
    special_values,
)

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_SIMPLIFIED = (
    *("add", "sub", "mul", "div", "floordiv", "floormod", "truncdiv", "truncmod", "min", "max", "shift_left"),
    *("shift_right", "bitwise_and", "select", "if_then_else", "and", "or", "not", *_COMPARISONS),
)
"""TVM's simplifier has rules for these."""
_OF_INDICES = (
    *("add", "add", "add", "sub", "sub", "mul", "mul", "floordiv", "floordiv", "floordiv", "floormod", "floormod"),
    *("floormod", "truncdiv", "truncmod", "min", "max", "shift_left", "shift_right", "bitwise_and", "bitwise_xor"),
    *("select", "if_then_else", "cast"),
)
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod", "ceildiv")
_BY_A_CONSTANT = (*_DIVISIONS, "mul", "bitwise_and", "shift_left", "shift_right")
_INDEX_CONSTANTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 15, 16, 32, -1, -2, -3, -8)
_PAST_32_BITS = (2**31, 2**32, 2**33 + 1, 100_000_007, 40)
_AS_ARGUMENTS = ("int32", "int64", "float32")
_WILD_TRIES, _TRIES = 12, 40
_LONGEST_TABLE = 96
_ENDS = 3

_GIVING: dict[str, list[ScalarOperator]] = defaultdict(list)
for _each in SCALAR_OPERATORS:
    if (_each.name, _each.result, is_float(_each.operands[0])) != ("cast", "bool", True):  # TVM has none for Vulkan.
        _GIVING[_each.result].append(_each)
_WITHOUT_BOOLEANS = [
    each for each in SCALAR_OPERATORS if "bool" not in each.operands and (each.name, each.result) != ("cast", "bool")
]
_REWRITTEN = [each for each in SCALAR_OPERATORS if each.name in _SIMPLIFIED and each.operands[-1] not in EMULATED]
_WITH_TWO_OPERANDS = [each for each in SCALAR_OPERATORS if each.operands[1:] and each.operands[-1] != "bool"]


@dataclass(frozen=True, eq=False)
class _Blank:
    """An input whose values are still to be found."""

    dtype: str
    may_be_nan: bool = False


@dataclass(frozen=True, eq=False)
class _Sketch:
    operator: ScalarOperator
    operands: tuple["_Sketch | _Blank | TrialTerm", ...]


_Piece = _Sketch | _Blank | TrialTerm


class ExpressionMaker:
    """For one kernel, whose elements lie in rows and columns."""

    def __init__(
        self, choose: Chooser, shape: tuple[int, int], index_type: str, is_vectorised: bool, is_dynamic: bool
    ) -> None:
        self._is_vectorised, self._is_dynamic = is_vectorised, is_dynamic
        self.divides_negatives = True
        """That is undefined in TVM's SPIR-V, which would make a fault of every other kernel."""
        self._choose, self._shape, self._index_type = choose, shape, index_type
        rows, columns = np.indices(shape, index_type)
        self._row, self._column = TrialTerm(ROW, rows), TrialTerm(COLUMN, columns)
        self._size = TrialTerm(SIZE, np.full(shape, shape[1], index_type))

    def on_data(self) -> TrialTerm:
        """One operator, straight on loaded values."""
        return self._first_defined(self._on_data)

    def with_constant(self) -> TrialTerm:
        return self._first_defined(self._with_constant)

    def nested(self) -> TrialTerm:
        return self._first_defined(self._nested)

    def paired(self) -> TrialTerm:
        """One operator on another's result, as a peephole rule would match them."""
        return self._first_defined(self._paired)

    def of_indices(self) -> TrialTerm:
        return self._first_defined(self._of_indices)

    def to_reduce(self, dtype: str, low: float, high: float) -> TrialTerm:
        """The first row is all negative and the second all positive, which shows a wrong start."""
        ranges = [(low, -1), (1, high), *[(low, high)] * self._shape[0]][: self._shape[0]]
        numbers = [small_value(self._choose, dtype, *each) for each in ranges for _ in range(self._shape[1])]
        return TrialTerm(INPUT, array_of(numbers, dtype, self._shape))

    def large_to_reduce(self, dtype: str, share: float) -> TrialTerm:
        """The same, with special values up to that share of the type's largest. The first two rows have the ends."""
        (rows, columns), largest = self._shape, limits_of(dtype)[1] * share
        usable = sorted({each for each in special_values(dtype) if share == 1 or abs(each) <= largest})
        choices = [usable[:_ENDS], usable[-_ENDS:], *[usable] * rows][:rows]
        numbers = [self._choose.choice(each) for each in choices for _ in range(columns)]
        return TrialTerm(INPUT, array_of(numbers, dtype, self._shape))

    def _first_defined(self, sketch: Callable[[], _Piece]) -> TrialTerm:
        while True:
            with suppress(*UNDEFINED):
                term = self._filled(sketch())
                if term.operands and all(map(self._is_wanted, in_order([term]))):
                    return term

    def _is_wanted(self, term: TrialTerm) -> bool:
        if term.operator in _DIVISIONS and not self.divides_negatives:
            return all(each.values.min() >= 0 for each in term.operands)
        return not (self._is_vectorised and _converts_booleans(term))

    def _on_data(self) -> _Piece:
        options = _WITHOUT_BOOLEANS if self._is_vectorised else SCALAR_OPERATORS
        chosen = self._choose.rarest(
            "on vectors" if self._is_vectorised else "on data", options, lambda each: each.signature
        )
        return _Sketch(chosen, tuple(_Blank(each, chosen.name in TAKE_NAN) for each in chosen.operands))

    def _with_constant(self) -> _Piece:
        chosen = self._choose.rarest("with a constant", _WITH_TWO_OPERANDS, lambda each: each.signature)
        operands: list[_Piece] = [_Blank(each) for each in chosen.operands]
        at = -1 if self._choose.chance(0.8) else -2
        operands[at] = self._constant(chosen.operands[at])
        return _Sketch(chosen, tuple(operands))

    def _constant(self, dtype: str, number: Number = None) -> TrialTerm:
        if number is None:
            number = (
                any_value(self._choose, dtype) if self._choose.chance(0.5) else small_value(self._choose, dtype, -4, 8)
            )
        kind = SCALAR if dtype in _AS_ARGUMENTS and self._choose.chance(0.08) else CONSTANT
        return TrialTerm(kind, array_of([number] * math.prod(self._shape), dtype, self._shape))

    def _nested(self) -> _Piece:
        root = self._choose.rarest("nested", _REWRITTEN, lambda each: each.signature)
        return self._grown(root, self._choose.randint(1, 2), [])

    def _paired(self) -> _Piece:
        outer, place, inner, others = random_pair(self._choose)
        first = _Blank(inner.operands[0])

        def other(dtype: str) -> _Piece:
            is_constant = others == "constant" and dtype != "bool"
            return self._constant(dtype, self._small_constant(dtype)) if is_constant else _Blank(dtype)

        within = (first, *map(other, inner.operands[1:]))
        operands = [other(each) for each in outer.operands]
        if others == "repeated":
            alike = ([each for each in within if _dtype_of(each) == dtype] for dtype in outer.operands)
            operands = [self._choose.choice(some or [own]) for some, own in zip(alike, operands, strict=True)]
        if others == "twin":  # A common operand is what most such rules take out.
            rest = within[1:] if self._choose.chance(0.7) else map(other, inner.operands[1:])
            operands[-1] = _Sketch(inner, (_Blank(first.dtype), *rest))
        operands[place] = _Sketch(inner, within)
        return _Sketch(outer, tuple(operands))

    def _small_constant(self, dtype: str) -> Number:
        """Never 0 or 1, with which TVM would fold most operators away."""
        sizes = (2, 3, 4, 5, 7, 0.5, 1.5) if is_float(dtype) else (2, 3, 4, 5, 7)
        sign = -1 if dtype not in UNSIGNED and self._choose.chance(0.2) else 1
        return sign * self._choose.choice(sizes)

    def _grown(self, chosen: ScalarOperator, depth: int, used: list[_Piece]) -> _Piece:
        """Pieces are used again, since the simplifier's rules are mostly about an operand that comes twice."""
        choose, operands = self._choose, list[_Piece]()
        for dtype in chosen.operands:
            alike = [each for each in used if _dtype_of(each) == dtype]
            is_first = not operands
            if depth and choose.chance(0.8 if is_first else 0.35):
                operands.append(self._grown(self._giving(dtype), depth - 1, used))
            elif alike and choose.chance(0.4):
                operands.append(choose.choice(alike))
            elif not is_first and dtype != "bool" and choose.chance(0.65):
                operands.append(self._constant(dtype))
            else:
                operands.append(_Blank(dtype))
            used.append(operands[-1])
        if all(isinstance(each, TrialTerm) for each in operands):  # Python would fold it before TVM saw it.
            operands[0] = _Blank(chosen.operands[0])
        return _Sketch(chosen, tuple(operands))

    def _giving(self, dtype: str) -> ScalarOperator:
        names = self._choose.choices([_SIMPLIFIED, ("cast",), ()], [7, 2, 1])[0]
        return self._choose.choice([each for each in _GIVING[dtype] if each.name in names] or _GIVING[dtype])

    def _of_indices(self) -> _Piece:
        choose = self._choose
        use = choose.rarest("index", ("value", "look-up", "condition", "with data"))
        if use == "condition":
            return self._condition(2)
        if use == "with data":
            return self._with_data(self._index(choose.randint(0, 2)))
        index = self._index(choose.randint(2, 4))
        if use == "value":
            return index
        dtype, lowest, highest = choose.choice(("int32", "float32")), int(index.values.min()), int(index.values.max())
        fits = lowest >= 0 and highest < _LONGEST_TABLE
        length = highest + 1 if fits else choose.randint(3, 20)
        name = "load" if fits else "guarded_load"
        look_up = next(each for each in LOOK_UPS if each.signature == (name, (dtype, self._index_type), dtype))
        return applied(look_up, [TrialTerm(TABLE, np.arange(1, length + 1).astype(dtype)), index])

    def _with_data(self, index: TrialTerm) -> _Piece:
        dtype = self._choose.rarest("type of an index among data", NUMBERS)
        converted = index if dtype == index.dtype else _apply("cast", dtype, index)
        name = self._choose.choice(("add", "sub", "mul", "max"))
        return _Sketch(scalar_operator(name, [dtype] * 2, dtype), (_Blank(dtype), converted))

    def _index(self, depth: int) -> TrialTerm:
        choose, dtype = self._choose, self._index_type
        if not depth:
            return self._column if choose.chance(0.7) else self._row
        name, first = choose.choice(_OF_INDICES), self._index(depth - 1)
        if name == "cast":
            other = choose.choice(
                [each for each in ("int8", "uint8", "int16", "int32", "uint32", "int64") if each != dtype]
            )
            return _apply("cast", dtype, _apply("cast", other, first))
        if self._is_dynamic and choose.chance(0.3):
            second = self._size
        elif choose.chance(0.85 if name in _BY_A_CONSTANT else 0.5):
            is_large = dtype == "int64" and choose.chance(0.12)
            second = self._constant(dtype, choose.choice(_PAST_32_BITS if is_large else _INDEX_CONSTANTS))
        else:
            second = self._index(choose.randrange(depth))
        if name in ("select", "if_then_else"):
            return _apply(name, dtype, self._condition(min(depth - 1, 1)), first, second)
        if name == "sub" and choose.chance(0.4):
            first, second = second, first
        return _apply(name, dtype, first, second)

    def _condition(self, depth: int) -> TrialTerm:
        choose = self._choose
        if depth and choose.chance(0.4):
            return _apply(choose.choice(("and", "or")), "bool", self._condition(depth - 1), self._condition(depth - 1))
        index = self._index(choose.randint(0, depth + 1))
        # With one of its own values, it comes out both ways.
        bound = self._constant(index.dtype, choose.choice(index.exact.ravel().tolist()))
        return _apply(choose.choice(_COMPARISONS), "bool", index, bound if choose.chance(0.7) else self._index(depth))

    def _filled(self, sketch: _Piece) -> TrialTerm:
        """Each element's inputs are drawn until it is defined, at first from the special values."""
        blanks = list(dict.fromkeys(_blanks_in(sketch)))
        places = range(math.prod(self._shape) if blanks else 0)
        drawn = [self._drawn(sketch, blanks, place) for place in places]
        terms: dict[_Piece, TrialTerm] = {
            blank: TrialTerm(INPUT, array_of([each[blank] for each in drawn], blank.dtype, self._shape))
            for blank in blanks
        }

        def finished(piece: _Piece) -> TrialTerm:
            if isinstance(piece, _Sketch) and piece not in terms:
                terms[piece] = applied(piece.operator, list(map(finished, piece.operands)))
            return piece if isinstance(piece, TrialTerm) else terms[piece]

        return finished(sketch)

    def _drawn(self, sketch: _Piece, blanks: list[_Blank], place: int) -> dict[_Blank, Number]:
        choose = self._choose
        for attempt in range(_TRIES):
            numbers: dict[_Blank, Number] = {}
            for blank in blanks:
                ties = [number for other, number in numbers.items() if other.dtype == blank.dtype]
                if blank.may_be_nan and is_float(blank.dtype) and choose.chance(0.05):
                    numbers[blank] = math.nan
                elif ties and choose.chance(0.15):
                    numbers[blank] = ties[-1]
                elif attempt < _WILD_TRIES:
                    numbers[blank] = any_value(choose, blank.dtype)
                else:
                    numbers[blank] = small_value(choose, blank.dtype, 0, 3)
            with suppress(*UNDEFINED):
                self._value_of(sketch, numbers, place)
                return numbers
        raise IllDefined

    def _value_of(self, piece: _Piece, numbers: dict[_Blank, Number], place: int) -> Number:
        if isinstance(piece, _Blank):
            return numbers[piece]
        if isinstance(piece, TrialTerm):
            number = piece.values.flat[place]
            return float(number) if is_float(piece.dtype) else number.item()
        operands = [self._value_of(each, numbers, place) for each in piece.operands]
        if piece.operator.name in _DIVISIONS and not self.divides_negatives and min(operands) < 0:
            raise IllDefined
        return piece.operator(*operands)


def _converts_booleans(term: TrialTerm) -> bool:
    """TVM's SPIR-V generator can't do that to a vector, and a load of one is such a conversion too."""
    return term.operator in (INPUT, "cast") and any(each.dtype == "bool" for each in (term, *term.operands))


def _apply(name: str, result: str, *operands: TrialTerm) -> TrialTerm:
    return applied(scalar_operator(name, [each.dtype for each in operands], result), operands)


def _dtype_of(piece: _Piece) -> str:
    return piece.operator.result if isinstance(piece, _Sketch) else piece.dtype


def _blanks_in(piece: _Piece) -> Iterator[_Blank]:
    if isinstance(piece, _Blank):
        yield piece
    elif isinstance(piece, _Sketch):
        for operand in piece.operands:
            yield from _blanks_in(operand)
