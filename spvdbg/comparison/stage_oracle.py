"""Runs a function's stages on the reference executor, and judges values by its definition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spvdbg.case.arrays import Array, is_float, largest_of
from spvdbg.case.buffers import Buffer
from spvdbg.case.compare import Comparison, Mask, compare
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding, Outcome
from spvdbg.errors import SpvdbgError
from spvdbg.precision.permission import SATURATION
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.program import Program
from spvdbg.stages.saved import Stages
from spvdbg.stages.translate import translate

# TVM lowers some functions to approximations, such as erf to a polynomial. Those are no fault either.
_RTOL, _ATOL_PER_RTOL = 2e-5, 0.1
_NARROW_ROUNDINGS = 4
_NEAR_THE_LIMIT = 8  # Partial sums that cancel may be this much larger than any result.


@dataclass(frozen=True, eq=False)
class StageRun:
    program: Program
    values: Mapping[str, Array] = field(repr=False)
    """Under the names of the case's own result buffers."""
    faults: list[Finding]


class StageOracle:
    def __init__(self, stages: Stages, buffers: Mapping[str, Buffer], reference: Reference) -> None:
        self.stages, self._buffers, self._reference = stages, buffers, reference
        self._names = [each.buffer for each in stages.results]

    def run(self, index: int, checks: bool = True) -> StageRun:
        """Raises CannotRun."""
        stage = self.stages.stages[index]
        program = translate(self.stages, stage, self._buffers)
        outcome = self._reference.run(program.case, checks=checks, kept=program.results)
        if not outcome.ok:
            raise CannotRun(f"it to the end: {outcome.message}")
        if not stage.has_barriers and any(each.kind == "divergent-barrier" for each in outcome.faults):
            raise CannotRun("threads in lock-step through a loop whose length differs between them")
        return StageRun(program, self._renamed(program, outcome), outcome.faults)

    def _renamed(self, program: Program, outcome: Outcome) -> dict[str, Array]:
        return {name: outcome.buffers[own] for name, own in zip(self._names, program.results, strict=True)}

    def totals(self, index: int) -> list[float]:
        """For each statement of each kernel, the sum of all that it stores."""
        program = translate(self.stages, self.stages.stages[index], self._buffers, logged=True)
        buffers = self._reference.run(program.case, checks=False).buffers
        return [
            float(each)
            for kernel in program.kernels
            for each in buffers.get(kernel.log or "", np.zeros(0))[: len(kernel.statements)]
        ]

    @cached_property
    def definition(self) -> StageRun:
        return self.run(0)

    @cached_property
    def tolerance(self) -> tuple[float, float]:
        rtol = max(_RTOL, _NARROW_ROUNDINGS * self.definition.program.epsilon)
        floats = (np.abs(each.astype(np.float64)) for each in self.definition.values.values() if is_float(each.dtype))
        sizes = [float(np.median(finite)) for each in floats if (finite := each[np.isfinite(each) & (each > 0)]).size]
        return rtol, rtol * _ATOL_PER_RTOL * min(sizes, default=0.0)

    def departure(self, values: Mapping[str, Array]) -> Comparison | None:
        """How values differ from the definition's, if by more than rounding and the order of a sum explain."""
        comparison = compare(values, self.definition.values, *self.tolerance)
        if not comparison.passed:
            right = self.definition.values
            values = {
                name: np.where(self._is_out_of_range(name, values[name]), right[name], values[name]) for name in right
            }
            comparison = compare(values, right, *self.tolerance)
        if comparison.passed:
            return None
        own = {name: values[theirs] for name, theirs in zip(self.definition.program.results, self._names, strict=True)}
        try:
            return None if self._permitted.comparison(own, *self.tolerance).passed else comparison
        except (Undecided, SpvdbgError):
            raise CannotRun("it with other roundings, which may explain a difference") from None

    def _is_out_of_range(self, name: str, values: Array) -> Mask:
        """Where the definition overflows, or comes so near that another order of a sum may."""
        right = self.definition.values[name]
        overflowed = self._overflowed.get(name, np.zeros(right.shape, bool))
        if not is_float(right.dtype):
            return overflowed
        sizes, limit = np.abs(right.astype(np.float64)), largest_of(right.dtype)
        is_near = overflowed.any() or sizes[sizes < limit].max(initial=0) > limit / _NEAR_THE_LIMIT
        return np.asarray(overflowed | (~np.isfinite(values) & is_near))

    @cached_property
    def _overflowed(self) -> dict[str, Mask]:
        """The definition's infinities and NaNs that come of an overflow, which another order of a sum may avoid."""
        program, values = self.definition.program, self.definition.values
        odd = {name: ~np.isfinite(each) for name, each in values.items() if is_float(each.dtype)}
        if not any(each.any() for each in odd.values()):
            return {}
        held = self._reference.perturbed(SATURATION).run(program.case, checks=False, kept=program.results)
        moved = compare(self._renamed(program, held), values, 0, 0).mismatches if held.ok else ()
        return {each.buffer: each.wrong & odd[each.buffer] for each in moved if each.buffer in odd}

    @cached_property
    def _permitted(self) -> PermittedError:
        program = self.definition.program
        return PermittedError(program.case, program.results, self._reference)
