"""The search among stages, be they TVM's or a SPIR-V optimiser's."""

from collections.abc import Callable
from typing import NamedTuple

from spvdbg.stages.nodes import CannotRun


class Narrowed(NamedTuple):
    """They are neighbours, unless the stages between them can't be run."""

    right: int
    wrong: int
    obstacle: str = ""


def narrow(right: int, wrong: int, is_right: Callable[[int], bool]) -> Narrowed:
    """By halves, from a stage that is right and a later one that is wrong. `is_right` may raise CannotRun."""
    candidates, obstacle = list(range(right + 1, wrong)), ""
    while candidates := [each for each in candidates if right < each < wrong]:
        index = candidates.pop(len(candidates) // 2)
        try:
            right, wrong = (index, wrong) if is_right(index) else (right, index)
        except CannotRun as error:
            obstacle = str(error)
    return Narrowed(right, wrong, obstacle)
