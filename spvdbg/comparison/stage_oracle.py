"""Runs a function's stages on the reference executor, and judges values by its definition."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spvdbg.case.arrays import Array, float_limits, is_float, largest_of
from spvdbg.case.buffers import Buffer
from spvdbg.case.compare import Comparison, compare
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.precision.judgement import Grade
from spvdbg.stages.host.program import Program
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stage, Stages
from spvdbg.stages.translate import translate
from spvdbg.stages.widen import float_constants, widened_call

Results = Mapping[str, Array]
"""Under the names of the case's own result buffers."""


@dataclass(frozen=True, eq=False)
class StageRun:
    program: Program
    values: Results = field(repr=False)
    faults: list[Finding]


@dataclass(frozen=True, eq=False)
class Difference:
    """From what a function is defined to give, by more than rounding explains."""

    comparison: Comparison | None
    """None if the results have other types or shapes."""
    types: tuple[str, str] | None = None
    """Then these are the definition's, and the others."""
    is_in_wider_types: bool = False
    """Both were run so, since their own rounding could hide it."""


class Standard:
    """A stage that says what is right: its results, each element with the error that Vulkan permits it."""

    def __init__(self, stages: Stages, index: int, buffers: Mapping[str, Buffer], reference: Reference) -> None:
        self._stages, self._stage, self._buffers, self._reference = stages, stages.stages[index], buffers, reference
        self._program = translate(stages, self._stage, buffers)
        try:
            self._permitted = PermittedError(self._program.case, result_names(self._program), reference)
        except Undecided as error:
            raise CannotRun(f"it to the end: {error}") from None
        self.values = _results_of(stages, self._program, self._permitted.exact)

    def difference(self, values: Results) -> Difference | None:
        """Raises CannotRun where that can't be told."""
        if not self.has_types_of(values):
            return Difference(None, (_types(self.values), _types(values)))
        values = dict(zip(values, map(self._within_range, result_names(self._program), values.values()), strict=True))
        grade = self._permitted.judge(self._as_own(values)).grade
        if grade <= Grade.PERMITTED:
            return None
        if self._program.rounds_by_hand:
            raise CannotRun("it with the error of rounding to its narrow type of float")
        if self._program.has_packed_access and not self._stage.packs_upwards and self._fits_packed_upwards(values):
            raise CannotRun("it with its elements in the other order within each byte, which would explain the result")
        if grade is Grade.DOUBTFUL and self._is_as_accurate(values):
            return None
        wrong = {each.buffer: each.wrong for each in self._permitted.comparison(self._as_own(values)).mismatches}
        masks = dict(zip(self.values, map(wrong.get, result_names(self._program)), strict=True))
        beyond = {
            name: np.where(mask, values[name], self.values[name]) for name, mask in masks.items() if mask is not None
        }
        return Difference(compare({**self.values, **beyond}, self.values, 0, 0))

    def _fits_packed_upwards(self, values: Results) -> bool:
        """TVM itself packs in both orders, so a pass that takes the other is not accused."""
        stages = replace(self._stages, stages=(replace(self._stage, packs_upwards=True),))
        return Standard(stages, 0, self._buffers, self._reference).difference(values) is None

    def has_types_of(self, values: Results) -> bool:
        return _types(values) == _types(self.values)

    def difference_of(self, stage: Stage, values: Results) -> Difference | None:
        """Of a later stage, which gives these values."""
        if (found := self.difference(values)) or not self.is_too_loose_for(values):
            return found
        stages, buffers = widened_call(self._stages, self._stage, self._buffers)
        wide, wide_values = Standard(stages, 0, buffers, self._reference), self._in_wider_types(stage)
        found = wide.difference(wide_values)
        if not found and wide.is_too_loose_for(wide_values):
            raise CannotRun("it with an error that is smaller than its results")
        if found and not float_constants(stage) <= float_constants(self._stage):
            raise CannotRun("it closely enough to tell its new constants from rounding")
        return found and replace(found, is_in_wider_types=True)

    def is_too_loose_for(self, values: Results) -> bool:
        """Through the layers of a model in float16, the permitted error grows until it would cover anything."""
        if not self._stages.is_graph or compare(values, self.values, 0, 0).passed:
            return False
        return self.tolerance() is None

    def tolerance(self) -> tuple[float, float] | None:
        """An rtol and an atol that cover the permitted error, for a case that is to expect these values."""
        return self._permitted.safe_tolerance(self._permitted.exact, self._permitted.exact)

    def _as_own(self, values: Results) -> Results:
        return dict(zip(result_names(self._program), values.values(), strict=True))

    def _within_range(self, name: str, values: Array) -> Array:
        """Without the infinities and NaNs that another order of a sum may make.

        An order that gets as far as the type's limit rounds there, so the element's worst case includes that rounding.
        """
        if not is_float(values.dtype) or np.isfinite(values).all():
            return values
        rounding = largest_of(values.dtype) * float(float_limits(values.dtype).eps) / 2
        may_overflow = ~np.isfinite(values) & (self._permitted.worst(name) >= rounding)
        return np.where(may_overflow, self._permitted.exact[name], values)

    def _is_as_accurate(self, values: Results) -> bool:
        """A long sum's roundings may all go one way, so that the definition is itself further off than is likely.

        Only as much of a difference counts, then, as takes a value further from the true result than the definition's.
        """
        if (true := self._true) is None:
            return False
        rest = {name: _beyond(each, self.values[name], true[name]) for name, each in values.items()}
        return self._permitted.judge(self._as_own(rest)).grade <= Grade.PERMITTED

    @cached_property
    def _true(self) -> Results | None:
        try:
            return self._in_wider_types(self._stage)
        except CannotRun:
            return None

    def _in_wider_types(self, stage: Stage) -> Results:
        stages, buffers = widened_call(self._stages, stage, self._buffers)
        values = StageOracle(stages, buffers, self._reference).run(0, checks=False).values
        return dict(zip(self.values, values.values(), strict=True))


class StageOracle:
    """A pass that loses precision on purpose is nobody's fault: what it leaves is the standard for those after it."""

    def __init__(self, stages: Stages, buffers: Mapping[str, Buffer], reference: Reference) -> None:
        self.stages, self._buffers, self._reference = stages, buffers, reference
        self.lossy = [index for index, each in enumerate(stages.stages) if index and each.is_lossy]
        self._standards: dict[int, Standard] = {}
        self._runs: dict[tuple[int, bool], StageRun] = {}

    def run(self, index: int, checks: bool = True) -> StageRun:
        """Raises CannotRun, as all the methods do."""
        if (index, checks) not in self._runs:
            stage = self.stages.stages[index]
            program = translate(self.stages, stage, self._buffers)
            outcome = self._reference.run(program.case, checks=checks, kept=result_names(program))
            if not outcome.ok:
                raise CannotRun(f"it to the end: {outcome.message}")
            if not stage.has_barriers and any(each.kind == "divergent-barrier" for each in outcome.faults):
                raise CannotRun("threads in lock-step through a loop whose length differs between them")
            values = _results_of(self.stages, program, outcome.buffers)
            self._runs[index, checks] = StageRun(program, values, outcome.faults)
        return self._runs[index, checks]

    def totals(self, index: int) -> list[float]:
        """For each statement of each kernel, the sum of all that it stores."""
        program = translate(self.stages, self.stages.stages[index], self._buffers, logged=True)
        buffers = self._reference.run(program.case, checks=False).buffers
        return [
            float(each)
            for kernel in program.kernels
            for each in buffers.get(kernel.log or "", np.zeros(0))[: len(kernel.statements)]
        ]

    def standard(self, index: int | None = None) -> Standard:
        """For that stage, or else for the compiled function."""
        chosen = self._standard_for(index)
        if chosen not in self._standards:
            self._standards[chosen] = Standard(self.stages, chosen, self._buffers, self._reference)
        return self._standards[chosen]

    def _standard_for(self, index: int | None) -> int:
        return max((each for each in self.lossy if index is None or each <= index), default=0)

    def _values(self, index: int) -> Results:
        """From any run of that stage."""
        if index in self._standards:
            return self._standards[index].values
        return self.run(index, checks=(index, True) in self._runs).values

    def gives_exactly(self, values: Results, index: int | None = None) -> bool:
        """Whether the standard for that stage does, or else that for the compiled function."""
        own = self._values(self._standard_for(index))
        return _types(own) == _types(values) and compare(values, own, 0, 0).passed

    def difference_at(self, index: int, checks: bool = True) -> Difference | None:
        if index not in self.lossy:
            values = self.run(index, checks).values
            if self.stages.is_graph and self.gives_exactly(values, index):
                return None
            return self.standard(index).difference_of(self.stages.stages[index], values)
        if self.stages.stages[index].approximates:
            return None
        # The error that its narrower types permit has to cover all that it changes.
        before, after = self._values(self._standard_for(index - 1)), self.standard(index).values
        if [each.shape for each in before.values()] != [each.shape for each in after.values()]:
            return Difference(None, (_types(before), _types(after)))
        with np.errstate(all="ignore"):
            found = self.standard(index).difference(
                {name: before[name].astype(each.dtype) for name, each in after.items()}
            )
        return found and self.standard(index - 1).difference(after)

    @property
    def checkpoints(self) -> list[int]:
        """The stages that the last standard doesn't vouch for."""
        return [each for index in self.lossy for each in (index - 1, index) if each]


def result_names(program: Program) -> list[str]:
    return [each.buffer for each in program.results]


def _results_of(stages: Stages, program: Program, buffers: Results) -> Results:
    if len(program.results) != len(stages.results):
        raise CannotRun("a function that gives another number of results")
    return {theirs.buffer: buffers[own.buffer] for theirs, own in zip(stages.results, program.results, strict=True)}


def _types(values: Results) -> str:
    return ", ".join(f"{each.dtype.name}{list(each.shape)}" for each in values.values())


def _beyond(values: Array, defined: Array, true: Array) -> Array:
    """The defined values, moved by as much as each value is further than they are from the true one."""
    if not is_float(defined.dtype):
        return np.where(values == true, defined, values)
    with np.errstate(all="ignore"):
        ours, own = np.abs(values.astype(float) - true), np.abs(defined.astype(float) - true)
        has_overflowed = ~np.isfinite(defined) & np.isfinite(true)
        moved = (defined.astype(float) + (ours - own)).astype(defined.dtype)
        return np.where((ours <= own) | has_overflowed, defined, np.where(np.isfinite(moved), moved, values))
