"""Code that clamps an overflow to the largest number, where a launch's Perturbation says so."""

import math
from collections.abc import Callable

from spvdbg.devices.reference.ir import Builder, Node
from spvdbg.devices.reference.plan import Plan
from spvdbg.precision.bounds import LARGEST
from spvdbg.precision.permission import Perturbation
from spvdbg.spirv.module import Module

_ANYWHERE = range(1 << 62)


def perturbation_fields(perturbation: Perturbation, shader: Module) -> dict[str, int]:
    """What the code reads from the arena."""
    digest, positions = perturbation.within or (shader.digest, _ANYWHERE)
    count = len(positions) if digest == shader.digest != perturbation.sparing else 0
    return {"first_position": positions.start, "positions": count}


class Perturber:
    def __init__(self, builder: Builder, plan: Plan, position: Callable[[], int]) -> None:
        self._builder, self._plan, self._position = builder, plan, position

    def saturated(self, result: Node, *operands: Node) -> Node:
        """The largest number in place of an infinity, unless that came with an operand or is exact, as at a pole."""
        if not self._plan.perturbed:
            return result
        arguments = self._builder.const("i64", self._position()), result, *operands
        return (
            _saturated(*arguments) if self._plan.optimised else self._builder.invoke(_saturated, _saturated, *arguments)
        )


def _saturated(position: Node, result: Node, *operands: Node) -> Node:
    first, count = (position.builder.pure("field", "i64", detail=each) for each in ("first_position", "positions"))
    is_overflow = abs(result).eq(math.inf) & operands[0].ne(0) & operands[:2][-1].ne(0)
    for each in (each for each in operands if each.is_float):
        is_overflow &= abs(each) < math.inf
    largest = result.like(LARGEST[result.bits]).apply("float.copysign", result)
    return ((position - first).below(count) & is_overflow).choose(largest, result)
