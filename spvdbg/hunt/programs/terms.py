"""An expression with the values that it has on the program's inputs. TIR and Relax programs are both made of these."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.values import Number, is_float

INPUT, TABLE, SCALAR, CONSTANT, ROW, COLUMN = "input", "table", "scalar", "constant", "row", "column"
"""What a term with no operands may be. A kernel reads an input at the element's place, and a table anywhere."""
SIZE = "size"
"""Another such term: how many columns a kernel has."""


@dataclass(frozen=True, eq=False)
class TrialTerm:
    operator: str
    values: Array = field(repr=False)
    """By NumPy. They serve to keep programs well defined, and judge nothing."""
    code: str = ""
    """With `{0}` for its first operand."""
    operands: tuple["TrialTerm", ...] = ()

    @property
    def dtype(self) -> str:
        return str(self.values.dtype.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def exact(self) -> Array:
        """As Python's integers, or in float64."""
        return self.values.astype(float if is_float(self.dtype) else bool if self.dtype == "bool" else object)


def array_of(numbers: Sequence[Number], dtype: str, shape: tuple[int, ...]) -> Array:
    return np.array(numbers, float if is_float(dtype) else dtype).astype(dtype).reshape(shape)


def in_order(roots: Iterable[TrialTerm]) -> list[TrialTerm]:
    """Each term once, after its operands."""
    found: dict[TrialTerm, None] = {}

    def visit(term: TrialTerm) -> None:
        if term not in found:
            for operand in term.operands:
                visit(operand)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def operators_in(roots: Iterable[TrialTerm]) -> Iterator[str]:
    """One that is there more than once is also given as `name twice`."""
    for name, count in Counter(each.operator for each in in_order(roots) if each.operands).items():
        yield name
        if count > 1:
            yield f"{name} twice"


def with_operands(term: TrialTerm, operands: Sequence[TrialTerm]) -> TrialTerm:
    """For operands that have the same values as its own."""
    return replace(term, operands=tuple(operands))


def substituted(
    root: TrialTerm,
    old: TrialTerm,
    new: TrialTerm,
    rebuild: Callable[[TrialTerm, Sequence[TrialTerm]], TrialTerm] = with_operands,
) -> TrialTerm:
    now = {old: new}
    for term in in_order([root]):
        if term not in now and any(each in now for each in term.operands):
            now[term] = rebuild(term, [now.get(each, each) for each in term.operands])
    return now.get(root, root)


def smaller_terms(root: TrialTerm) -> Iterator[TrialTerm]:
    """Each of its parts alone, the smallest first. Then itself, with each part's values given as an input."""
    parts = [each for each in in_order([root]) if each.operands and each is not root]
    yield from sorted(parts, key=lambda each: len(in_order([each])))
    for part in reversed(parts):
        yield substituted(root, part, TrialTerm(INPUT, part.values))
