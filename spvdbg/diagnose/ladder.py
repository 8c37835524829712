"""Finds the first of a function's stages that is wrong: its definition, a pass, or the SPIR-V generator."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from spvdbg.case.arrays import Array
from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.comparison.stage_oracle import StageOracle, StageRun
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.diagnosis import Rung, Source
from spvdbg.diagnose.generator import wrong_instruction
from spvdbg.diagnose.statement import changed_binding, changed_statement, faulty_statement
from spvdbg.spirv.module import Module
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stages, decode


@dataclass(frozen=True, eq=False)
class Climb:
    """What running the stages shows."""

    result: Literal["agrees", "found", "range", "unchecked"]
    stages: Stages = field(repr=False)
    source: Source | None = None
    difference: Comparison | None = None
    """Of the first wrong stage from the definition."""
    fault: Finding | None = None
    """The undefined behaviour in that stage."""
    last_right: int | None = None
    first_wrong: int | None = None
    """One past the last stage stands for the SPIR-V."""
    obstacle: str = ""
    """What could not be run."""
    notes: tuple[str, ...] = ()
    good: Module | None = None
    """The kernel with the generator's wrong instructions put right."""
    states: Mapping[int, bool] = field(default_factory=dict)
    """Whether each stage that was run is right, by its index."""

    @property
    def rungs(self) -> tuple[Rung, ...]:
        names = ["definition", *(each.name or "code between passes" for each in self.stages.stages[1:]), "SPIR-V"]
        return tuple(
            Rung(name, "not run" if index not in self.states else "right" if self.states[index] else "wrong")
            for index, name in enumerate(names)
        )


def climb(case: Case, reference: Reference) -> Climb:
    stages = decode(case.stages)
    states: dict[int, bool] = {}
    try:
        return replace(_Ladder(case, stages, reference, states).climb(), states=states)
    except CannotRun as obstacle:
        return Climb("unchecked", stages, obstacle=str(obstacle), states=states)


class _Ladder:
    def __init__(self, case: Case, stages: Stages, reference: Reference, states: dict[int, bool]) -> None:
        self._case, self._stages, self._reference, self._states = case, stages, reference, states
        self._oracle = StageOracle(stages, case.buffers, reference)
        self._compiled = reference.run(case)

    def climb(self) -> Climb:
        definition, compiled = self._oracle.definition, self._compiled
        if not compiled.ok:
            raise CannotRun(f"the SPIR-V: {compiled.message}")
        if definition.faults and not compiled.faults:
            raise CannotRun(f"a definition that is itself undefined: {definition.faults[0].message}")
        is_right = not (compiled.faults or self._oracle.departure(self._results(compiled.buffers)))
        self._states |= {0: not definition.faults, len(self._stages.stages): is_right}
        if definition.faults:
            return self._blame(None, 0, None, definition)
        if is_right:
            return Climb("agrees", self._stages, Source("definition", None, self._stages.entry))
        right, wrong, runs, obstacle = 0, len(self._stages.stages), {0: definition}, ""
        candidates = list(range(1, wrong))
        while candidates := [each for each in candidates if right < each < wrong]:
            index = candidates.pop(len(candidates) // 2)
            try:
                runs[index] = self._oracle.run(index)
                self._states[index] = not self._is_wrong(runs[index])
                right, wrong = (index, wrong) if self._states[index] else (right, index)
            except CannotRun as error:
                obstacle = str(error)
        if wrong > right + 1:
            return Climb("range", self._stages, last_right=right, first_wrong=wrong, obstacle=obstacle)
        if wrong not in runs:
            return self._blame_generator(right, runs[right])
        return self._blame(right, wrong, runs[right], runs[wrong])

    def _results(self, buffers: Mapping[str, Array]) -> dict[str, Array]:
        for each in self._stages.results:
            got, right = buffers.get(each.buffer), self._oracle.definition.values[each.buffer]
            if got is None or (got.shape, got.dtype) != (right.shape, right.dtype):
                raise CannotRun(f"stages whose result {each.buffer} is not the case's")
        return {each.buffer: buffers[each.buffer] for each in self._stages.results}

    def _is_wrong(self, run: StageRun) -> bool:
        """Undefined behaviour that never reaches the SPIR-V is not what is being traced."""
        return bool((run.faults and self._compiled.faults) or self._oracle.departure(run.values))

    def _blame(self, right: int | None, wrong: int, before: StageRun | None, after: StageRun) -> Climb:
        stages, stage = self._stages, self._stages.stages[wrong]
        fault = after.faults[0] if after.faults and self._compiled.faults else None
        if before and fault and fault.kind == "race" and before.program.was_serialised > after.program.was_serialised:
            obstacle = "the threads of the earlier stages side by side, and so can't see their races"
            return Climb("range", stages, last_right=0, first_wrong=wrong, obstacle=obstacle)
        scripts = "" if right is None else stages.stages[right].script, stage.script
        is_own = right is None or stage.name is None
        source = Source(
            "definition" if right is None else "pass",
            None if is_own else stage.name,
            stages.entry,
            index=wrong,
            scripts=scripts,
        )
        difference = None if right is None else self._oracle.departure(after.values)
        if stages.is_graph and right is not None:
            source = changed_binding(source, after.program)
        elif fault and not (difference and fault.kind == "unwritten-read"):  # Then it is a store that has changed.
            source = faulty_statement(source, after.program, fault)
        elif before and right is not None and difference:
            totals = self._oracle.totals(right), self._oracle.totals(wrong)
            source = changed_statement(source, (before.program, after.program), totals)
        notes = tuple(str(each) for each in after.program.clobbers[:1])
        return Climb("found", stages, source, difference, fault, right, wrong, notes=notes)

    def _blame_generator(self, last: int, lowered: StageRun) -> Climb:
        """Only if the SPIR-V was launched as the last stage says, since the host's own code is never run here."""
        stages, launches = self._stages, self._case.launches
        if stages.is_graph or [each.launch.groups for each in lowered.program.kernels] != [
            each.groups for each in launches
        ]:
            obstacle = "the code that the host is compiled to"
            return Climb("range", stages, last_right=last, first_wrong=last + 1, obstacle=obstacle)

        def is_fix(case: Case) -> bool:
            outcome = self._reference.run(case)
            return outcome.ok and not outcome.faults and not self._oracle.departure(self._results(outcome.buffers))

        source = Source("codegen", None, stages.entry, scripts=("", stages.stages[last].script))
        source, good = wrong_instruction(source, lowered.program, self._case, is_fix)
        difference = self._oracle.departure(self._results(self._compiled.buffers))
        found = Climb("found", stages, source, difference, last_right=last, first_wrong=last + 1, good=good)
        return replace(found, fault=next(iter(self._compiled.faults), None))
