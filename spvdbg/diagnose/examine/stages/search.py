"""Finds the first of a function's stages that is wrong: its definition, a pass, or the SPIR-V generator."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from spvdbg.case.model import Case
from spvdbg.comparison.stage_oracle import Difference, StageOracle
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding, Outcome
from spvdbg.diagnose.diagnosis import Source, StageState
from spvdbg.diagnose.examine.stages.generator import wrong_instruction
from spvdbg.diagnose.examine.stages.halving import narrow
from spvdbg.diagnose.examine.stages.statement import changed_binding, changed_statement, faulty_statement
from spvdbg.spirv.module import Module
from spvdbg.stages.host.program import Clobber
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.saved import Stage, Stages, decode


@dataclass(frozen=True, eq=False)
class StageSearch:
    """What running the stages shows."""

    result: Literal["agrees", "found", "range", "unchecked"]
    stages: Stages = field(repr=False)
    source: Source | None = None
    difference: Difference | None = None
    """Of the first wrong stage."""
    fault: Finding | None = None
    """The undefined behaviour in that stage."""
    last_right: int | None = None
    first_wrong: int | None = None
    """One past the last stage stands for the SPIR-V."""
    obstacle: str = ""
    """What could not be run."""
    clobber: Clobber | None = None
    good: Module | None = None
    """The kernel with the generator's wrong instructions put right."""
    are_right: Mapping[int, bool] = field(default_factory=dict)
    """For each stage that was run, by its index."""

    @property
    def states(self) -> tuple[StageState, ...]:
        names = ["definition", *(each.name or "code between passes" for each in self.stages.stages[1:]), "SPIR-V"]
        return tuple(
            StageState(
                name, "not run" if index not in self.are_right else "right" if self.are_right[index] else "wrong"
            )
            for index, name in enumerate(names)
        )


def first_wrong_stage(case: Case, reference: Reference) -> StageSearch:
    search = _Search(case, decode(case.stages), reference, reference.run(case))
    try:
        found = search.run()
    except CannotRun as obstacle:
        found = StageSearch("unchecked", search.stages, obstacle=str(obstacle))
    return replace(found, are_right=search.are_right)


class _Search:
    def __init__(self, case: Case, stages: Stages, reference: Reference, compiled: Outcome) -> None:
        self._case, self.stages, self._reference, self._compiled = case, stages, reference, compiled
        self._oracle = StageOracle(self.stages, case.buffers, reference)
        self.are_right: dict[int, bool] = {}

    def run(self) -> StageSearch:
        faults, compiled, end = self._oracle.run(0).faults, self._compiled, len(self.stages.stages)
        if not compiled.ok:
            raise CannotRun(f"the SPIR-V: {compiled.message}")
        if faults and not compiled.faults:
            raise CannotRun(f"a definition that is itself undefined: {faults[0].message}")
        self.are_right |= {0: not faults, end: not (compiled.faults or self._difference_of(compiled))}
        if faults:
            return self._blame(None, 0)
        right, wrong = 0, end
        for index in self._oracle.checkpoints:
            if not self._is_right(index):
                wrong = index
                break
            right = index
        if self.are_right[wrong]:
            return StageSearch("agrees", self.stages, Source("definition", None, self.stages.entry))
        right, wrong, obstacle = narrow(right, wrong, self._is_right)
        if wrong > right + 1:
            return StageSearch("range", self.stages, last_right=right, first_wrong=wrong, obstacle=obstacle)
        return self._blame_generator(right) if wrong == end else self._within_schedule(self._blame(right, wrong), wrong)

    def _within_schedule(self, found: StageSearch, index: int) -> StageSearch:
        """The same search again, with a stage for each primitive of the schedule that left the wrong stage."""
        stages, stage = self.stages, self.stages.stages[index]
        if found.source is None:
            return found
        source = replace(found.source, record=stage.record)
        steps = [Stage(stage.name, {stages.entry: each.function}, each.script) for each in stage.primitives]
        finer = replace(stages, stages=(*stages.stages[:index], *steps))
        search, last = _Search(self._case, finer, self._reference, self._compiled), len(finer.stages) - 1
        with suppress(CannotRun):
            if steps and not search._is_right(last):  # Else the pass did more than apply the schedule.
                right, wrong, _ = narrow(index - 1, last, search._is_right)
                if wrong == right + 1 and (own := search._blame(right, wrong).source):
                    line = stage.primitives[wrong - index].line
                    source = replace(own, index=index, primitive=line, record=stage.record)
        return replace(found, source=source)

    def _difference_of(self, compiled: Outcome) -> Difference | None:
        if missing := [each.buffer for each in self.stages.results if each.buffer not in compiled.buffers]:
            raise CannotRun(f"stages whose result {missing[0]} is not the case's")
        values = {each.buffer: compiled.buffers[each.buffer] for each in self.stages.results}
        standard = self._oracle.standard()
        if (found := standard.difference(values)) or not standard.is_too_loose_for(values):
            return found
        return self._oracle.difference_at(len(self.stages.stages) - 1)

    def _is_right(self, index: int) -> bool:
        self.are_right[index] = not (self._lasting_fault(index) or self._oracle.difference_at(index))
        return self.are_right[index]

    def _lasting_fault(self, index: int) -> Finding | None:
        """Undefined behaviour that never reaches the SPIR-V is not what is being traced.

        An overrun may become a race as memory is laid out, but neither becomes an instruction's undefined result.
        """
        lasting = {each.kind == "undefined-result" for each in self._compiled.faults}
        faults = self._oracle.run(index).faults
        return next((each for each in faults if (each.kind == "undefined-result") in lasting), None)

    def _blame(self, right: int | None, wrong: int) -> StageSearch:
        stages, stage, after = self.stages, self.stages.stages[wrong], self._oracle.run(wrong)
        fault = self._lasting_fault(wrong)
        if right is None:
            source = Source("definition", None, stages.entry, index=wrong, scripts=("", stage.script))
            source = faulty_statement(source, after.program, after.faults[0])
            return StageSearch("found", stages, source, None, fault, right, wrong)
        before, difference = self._oracle.run(right).program, self._oracle.difference_at(wrong)
        if fault and fault.kind == "race" and before.was_serialised > after.program.was_serialised:
            obstacle = "the threads of the earlier stages side by side, and so can't see their races"
            return StageSearch("range", stages, last_right=0, first_wrong=wrong, obstacle=obstacle)
        source = Source("pass", stage.name, stages.entry, index=wrong, scripts=(before.stage.script, stage.script))
        if stages.is_graph:
            source = changed_binding(source, after.program)
        elif fault and not (difference and fault.kind == "unwritten-read"):  # Then it is a store that has changed.
            source = faulty_statement(source, after.program, fault)
        elif difference:
            totals = self._oracle.totals(right), self._oracle.totals(wrong)
            source = changed_statement(source, (before, after.program), totals)
        clobber = next(iter(after.program.clobbers), None)
        return StageSearch("found", stages, source, difference, fault, right, wrong, clobber=clobber)

    def _blame_generator(self, last: int) -> StageSearch:
        """Only if the SPIR-V was launched as the last stage says, since the host's own code is never run here."""
        stages, launches, lowered = self.stages, self._case.launches, self._oracle.run(last).program
        is_in_place = any(len(set(each.buffers)) < len(each.views) for each in launches)
        is_alike = [each.launch.groups for each in lowered.kernels] == [each.groups for each in launches]
        unplaced = StageSearch("range", stages, last_right=last, first_wrong=last + 1)
        if stages.is_graph or not is_alike:
            return replace(unplaced, obstacle="the code that the host is compiled to")

        def is_fix(case: Case) -> bool:
            outcome = self._reference.run(case)
            return outcome.ok and not outcome.faults and not self._difference_of(outcome)

        source = Source("codegen", None, stages.entry, scripts=("", stages.stages[last].script))
        source, good = wrong_instruction(source, lowered, self._case, is_fix)
        if is_in_place and not good:
            raise CannotRun("it with its output in place of an input, which may be what changes the result")
        fault = next(iter(self._compiled.faults), None)
        return StageSearch(
            "found", stages, source, self._difference_of(self._compiled), fault, last, last + 1, good=good
        )
