"""What the host knows while a function runs: sizes, scalars, and where each buffer lies."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from spvdbg.stages.nodes import BufferVar, CannotRun, Const, Let, PrimCall, TvmNode, Var, dtype_of, unwrapped

Equation = tuple[TvmNode, float]
"""An expression, and the value that it had."""
_MOST_VISITS = 2_000_000
_LARGEST_SOLVED = 1 << 31
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "lt", "le", "gt", "ge", "eq", "ne")},
    **{"floormod": operator.mod, "min": min, "max": max, "ceil": math.ceil, "floor": math.floor, "log2": math.log2},
    **{"and": operator.and_, "or": operator.or_, "not": operator.not_, "bitwise_and": operator.and_},
    **dict.fromkeys(("select", "if_then_else"), lambda condition, yes, no: yes if condition else no),
    **dict.fromkeys(("cast", "likely"), lambda x: x),
    "div": lambda a, b: a / b if isinstance(a, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "mod": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "shift_left": lambda a, b: a << min(b, 64),
    "shift_right": operator.rshift,
    "clz": lambda x: x,
}


@dataclass(frozen=True, eq=False)
class Allocation:
    name: str
    """For a global one, its name in the case."""
    scope: str
    dtype: str
    length: int
    strides: tuple[int, ...] = ()
    """In place of the buffer's own, if it is read where it lies in a tensor whose axes have another order."""


@dataclass
class HostScope:
    numbers: dict[TvmNode, float] = field(default_factory=dict)
    allocations: dict[TvmNode, Allocation] = field(default_factory=dict)
    """By buffer or pointer."""
    _visits: int = 0

    def visit(self) -> None:
        """Nodes may be shared, so a small file can stand for an endless function."""
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise CannotRun(f"a function of over {_MOST_VISITS:,} nodes")

    def evaluate(self, node: TvmNode) -> Any:
        self.visit()
        if isinstance(node, Const):
            return node.value
        if node in self.numbers:
            return self.numbers[node]
        if isinstance(node, Let):
            self.numbers[node.variable] = self.evaluate(node.value)
            return self.evaluate(node.body)
        if not isinstance(node, PrimCall) or node.name not in _OPERATORS:
            raise CannotRun(f"{node.label} in a size, or in code for the host")
        result = _OPERATORS[node.name](*map(self.evaluate, node.operands))
        if node.name == "clz":
            return (64 if dtype_of(node.operands[0]).endswith("64") else 32) - int(result).bit_length()
        if abs(result) >= 2**64:
            raise CannotRun("a size that overflows")
        return float(result) if "float" in node.dtype else int(result)

    def shape(self, extents: Iterable[TvmNode]) -> tuple[int, ...]:
        return tuple(int(self.evaluate(each)) for each in extents)

    def match(self, pattern: Iterable[TvmNode], numbers: Iterable[float]) -> None:
        """Gives values to the variables that stand alone in a shape."""
        for node, number in zip(pattern, numbers, strict=False):
            if isinstance(variable := unwrapped(node, "cast"), Var):
                self.numbers.setdefault(variable, number)

    def solve(self, sizes: Sequence[Equation], others: Sequence[Equation]) -> None:
        """Gives values to variables that stand only within sizes, as in `batch * 12`, if the others then hold too.

        Of several in one size, all but one are taken as 1. Nothing that is known can tell that from their true values.
        """
        trial = HostScope(dict(self.numbers))
        for size, number in sorted(sizes, key=lambda each: len(self._unknowns(each[0]))):
            if unknowns := trial._unknowns(size):
                trial.numbers |= dict.fromkeys(unknowns, 1)
                trial.numbers[unknowns[-1]] = trial._least_for(unknowns[-1], size, int(number))
        solved = trial.numbers.keys() - self.numbers.keys()
        affected = (each for each in (*sizes, *others) if not solved.isdisjoint(each[0].within))
        if all(not trial._unknowns(node) and trial.evaluate(node) == number for node, number in affected):
            self.numbers |= trial.numbers

    def _unknowns(self, node: TvmNode) -> list[Var]:
        return [each for each in node.all_of(Var) if each not in self.numbers]

    def _least_for(self, variable: Var, size: TvmNode, wanted: int) -> int:
        """The least value with which the size reaches that, given that it grows with the variable."""

        def size_with(value: int) -> int:
            return int(HostScope(self.numbers | {variable: value}).evaluate(size))

        return 1 + bisect_left(range(1, _LARGEST_SOLVED), wanted, key=size_with)

    def allocation(self, pointer: TvmNode) -> Allocation:
        key = unwrapped(pointer, "buffer_data")
        if key not in self.allocations:
            raise CannotRun(f"the memory of {key.label}, which nothing allocates")
        return self.allocations[key]

    def declared_length(self, buffer: BufferVar) -> int:
        shape, strides = self.shape(buffer.shape), self.shape(buffer.strides)
        return max(map(operator.mul, shape, strides)) if strides else math.prod(shape)
