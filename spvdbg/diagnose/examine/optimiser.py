"""Finds the pass of a SPIR-V optimiser that first gives a wrong shader."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.fix import find_fixes, from_good_shader
from spvdbg.comparison.good.contrast import Executed
from spvdbg.comparison.good.judge import GoodJudge
from spvdbg.comparison.good.likeness import is_same_code
from spvdbg.comparison.good_shader import under_entry
from spvdbg.comparison.permitted_error import Undecided
from spvdbg.devices.device import Reference
from spvdbg.diagnose.diagnosis import StageState
from spvdbg.diagnose.examine.stages.halving import Narrowed, narrow
from spvdbg.spirv.module import Module
from spvdbg.stages.nodes import CannotRun
from spvdbg.stages.optimiser import OptimiserStage


@dataclass(frozen=True, eq=False)
class PassSearch:
    """What running the optimiser's stages on one launch's inputs shows."""

    shader: Module
    """The one at fault."""
    stages: Sequence[OptimiserStage] = field(repr=False)
    are_right: dict[int, bool]
    narrowed: Narrowed | None = None
    """None if the last stage is right, or the first is wrong."""
    is_reproduced: bool = True
    """Whether the last stage is the shader at fault."""
    changed: tuple[int, ...] = ()
    """Positions in the first wrong stage: the fewest of the pass's changes that must be undone."""
    obstacle: str = ""

    @property
    def states(self) -> tuple[StageState, ...]:
        return tuple(
            StageState(
                stage.name or "unoptimised",
                "not run" if index not in self.are_right else "right" if self.are_right[index] else "wrong",
            )
            for index, stage in enumerate(self.stages)
        )


def first_wrong_pass(
    alone: Case, stages: Sequence[OptimiserStage], reference: Reference, deadline: Deadline
) -> PassSearch:
    """`alone` is the launch at fault. A stage is wrong if it is invalid, undefined, or gives another result."""
    launch, last = alone.launches[0], len(stages) - 1
    found = PassSearch(launch.shader, stages, {}, is_reproduced=is_same_code(launch.shader, stages[last].shader))

    def case_at(index: int) -> Case:
        return alone.with_launch(0, shader=under_entry(stages[index].shader, launch.entry))

    def is_sound(index: int) -> bool:
        return stages[index].shader.complaint is None and not reference.run(case_at(index), kept=launch.writes).faults

    def is_right(index: int) -> bool:
        deadline.check()
        answer = judge.once(case_at(index)) if is_sound(index) else "fails"
        if answer == "can't tell":
            raise CannotRun(f"the shader after {stages[index].name}")
        found.are_right[index] = answer == "passes"
        return found.are_right[index]

    try:
        good = Executed(case_at(0), reference)
        outputs = [(name, name) for name in dict.fromkeys([*launch.writes, *good.writers])]
        judge = GoodJudge(alone, good, outputs, reference)
        if not is_right(0) or is_right(last):
            return found
    except (Undecided, CannotRun) as obstacle:
        return replace(found, obstacle=str(obstacle))
    narrowed = narrow(0, last, is_right)
    judge = GoodJudge(case_at(narrowed.wrong), good, outputs, reference)
    judge.deadline = deadline
    undoing = from_good_shader(case_at(narrowed.right).launches[0].shader)
    fix = next(find_fixes(judge, [0], undoing), None) if judge.first() == "fails" else None
    return replace(found, narrowed=narrowed, changed=fix.positions(0) if fix else (), obstacle=narrowed.obstacle)
