"""Tells `errors/` what an operation means, where its scalar code doesn't show that."""

from collections.abc import Callable
from typing import NamedTuple

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Plan


class Mark(NamedTuple):
    """The detail of a `mark` node. That is a copy of its first argument, whose error follows from the others alone."""

    name: str
    position: int
    width: int
    """Of the precision that it is held to."""
    is_precise: bool = False
    """NoContraction forbids fusing and rearranging it."""
    terms: int = 1
    """How many a sum may have, if it may add them in any order."""
    variant: str = ""


class Marks:
    """In a kernel that carries no errors, each method gives back what it is given."""

    def __init__(self, builder: Builder, plan: Plan, position: Callable[[], int]) -> None:
        self._builder, self._module, self._position = builder, plan.module, position
        self._is_wanted = plan.errors is not None
        self.exchanged = dict(plan.errors.exchanged if plan.errors else ())

    @property
    def are_on(self) -> bool:
        """Specialization constants must stay constants."""
        return self._is_wanted and self._position() > self._module.body_start

    def _has(self, decoration: str) -> bool:
        return self._module.decoration(self._module.instructions[self._position()].result or 0, decoration) == ()

    @property
    def is_relaxed(self) -> bool:
        return self.are_on and self._has("RelaxedPrecision")

    def mark(self, name: str, result: Node, *operands: Node, terms: int = 1, variant: str = "", width: int = 0) -> Node:
        if not self.are_on or result.op == "const":
            return result
        width = width or (16 if result.bits == 32 and self.is_relaxed else result.bits)
        # In a longer instruction, such as OpDot or Fma, the order is open even so.
        is_basic = self._module.instructions[self._position()].opcode in _BASIC
        mark = Mark(name, self._position(), width, is_basic and self._has("NoContraction"), terms, variant)
        marked = self._builder.effect("mark", result.type, result, *operands, detail=mark)
        marked.low, marked.high = result.low, result.high
        return marked

    def undefined(self, result: Node, when: Node) -> Node:
        """The checks report any that matters to a whole launch. A replay sees the discarded ones too."""
        return self.mark("undefined", result, result, when) if self.exchanged and not when.is_always(0) else result

    def exact(self, x: Node) -> Node:
        """A value of the executor's own, whose operands' errors are accounted for elsewhere."""
        return self.mark("exact", x, x)

    def approximate(self, x: Node, likely: Node, worst_factor: float = 1) -> Node:
        """A value that may be off by so much more, and at worst by a multiple of that."""
        return self.mark("approximate", x, x, self.exact(likely), variant=str(worst_factor))

    def interpolated(self, x: Node, operand: Node, slope: Node) -> Node:
        """A value that moves by so much for each unit that an operand is off. Past half a unit, it may be anything."""
        return self.mark("interpolate", x, x, operand, self.exact(slope))

    def loosened(self, x: Node) -> Node:
        """A result whose FPMaxErrorDecorationINTEL allows it so many ULP more. Translated TIR has those."""
        result = self._module.instructions[self._position()].result or 0
        ulps = self._module.decoration(result, "FPMaxErrorDecorationINTEL")
        return self.mark("loosen", x, x, variant=str(ulps[0])) if ulps and x.is_float else x

    def relaxed(self, x: Node, is_signed: bool = True) -> Node:
        """An operand or a result of a RelaxedPrecision instruction."""
        is_short = not x.is_float and (x.op == "const" or -(1 << 15) <= x.low <= x.high < 1 << 15)
        return x if x.bits != 32 or is_short else self.mark("relax", x, x, variant="" if is_signed else "unsigned")


_BASIC = ("OpFAdd", "OpFSub", "OpFMul", "OpVectorTimesScalar")
