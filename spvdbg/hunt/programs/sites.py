"""What a row of the table of Relax operators is given, to make its term with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.terms import CONSTANT, INPUT, TrialTerm, array_of, in_order
from spvdbg.hunt.programs.values import SIGNED, IllDefined, Number, any_value, fitted, is_float, small_value

Drawing = Callable[[Chooser, str], Number]
DRAWINGS: dict[str, Drawing] = {
    "special": any_value,
    "mixed": lambda choose, dtype: small_value(choose, dtype, -4, 4),
    "negative": lambda choose, dtype: small_value(choose, dtype, -6, -0.25),
    "positive": lambda choose, dtype: small_value(choose, dtype, 1, 4),
    "under one": lambda choose, dtype: small_value(choose, dtype, -0.9, 0.9),
}
MOST_ELEMENTS = 1024


@dataclass
class OperatorSite:
    """The place in a graph for the next operator. Its methods raise IllDefined if that would not be."""

    choose: Chooser
    operator: str
    x: TrialTerm
    """What the graph has computed so far."""
    drawing: Drawing

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def axis(self) -> int:
        return self.choose.randrange(self.rank)

    def size(self) -> int:
        return self.choose.randint(1, 6)

    def shape_with(self, axis: int, size: int) -> list[int]:
        return [size if at == axis else each for at, each in enumerate(self.x.shape)]

    def new(self, shape: Sequence[int], dtype: str = "", drawing: Drawing | None = None) -> TrialTerm:
        return new_input(self.choose, tuple(shape), dtype or self.x.dtype, drawing or self.drawing)

    def constant(self, shape: Sequence[int], dtype: str = "") -> TrialTerm:
        return TrialTerm(CONSTANT, self.new(shape, dtype).values)

    def beside(self) -> TrialTerm:
        """An operand that broadcasts with `x`: an earlier value, a constant or a new input."""
        choose, x = self.choose, self.x
        earlier = [each for each in in_order([x]) if (each.shape, each.dtype) == (x.shape, x.dtype)]
        if earlier[1:] and choose.chance(0.4):
            return choose.choice(earlier)
        if choose.chance(0.2):
            return self.constant(())
        if choose.chance(0.4):
            return self.new([1 if choose.chance(0.4) else each for each in x.shape[self.axis() :]] if x.shape else ())
        return self.new(x.shape)

    def indices(self, shape: Sequence[int], low: int, high: int) -> TrialTerm:
        dtype = self.choose.choice(("int32", "int64"))
        return self.new(shape, dtype, lambda choose, _: choose.randint(low, high))

    def term(self, code: str, values: Any, *operands: TrialTerm, dtype: str = "", name: str = "") -> TrialTerm:
        """`values` are exact. By default its one operand is `x`, and it has that type."""
        dtype, exact = dtype or self.x.dtype, np.asarray(values)
        if not 0 < exact.size <= MOST_ELEMENTS:
            raise IllDefined
        numbers = [fitted(each, dtype) for each in exact.ravel().tolist()]
        return TrialTerm(name or self.operator, array_of(numbers, dtype, exact.shape), code, operands or (self.x,))

    def check_sum(self, of_magnitudes: Array, dtype: str = "") -> None:
        """Its terms may be added in any order."""
        dtype = dtype or self.x.dtype
        if dtype in SIGNED or is_float(dtype):
            fitted(max(np.max(of_magnitudes), 1), dtype)


def new_input(choose: Chooser, shape: tuple[int, ...], dtype: str, drawing: Drawing) -> TrialTerm:
    if math.prod(shape) > MOST_ELEMENTS:
        raise IllDefined
    return TrialTerm(INPUT, array_of([drawing(choose, dtype) for _ in range(math.prod(shape))], dtype, shape))
