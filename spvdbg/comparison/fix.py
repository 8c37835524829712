"""A fix is a case with edits that make it pass. Any judge can drive the search for the smallest."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from operator import itemgetter

from spvdbg.case.model import Case
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer, minimise
from spvdbg.errors import SpvdbgError
from spvdbg.rewrite.edit import Edit, apply_edits, apply_to_case
from spvdbg.rewrite.from_diff import edits_from_diff
from spvdbg.rewrite.workarounds.catalogue import WORKAROUNDS, Finder
from spvdbg.spirv.analysis.flow import culprit_id
from spvdbg.spirv.module import Module

MOST_IDS = 5

Placed = tuple[int, Edit]
"""An edit with its launch."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Fix:
    """Until a judge has passed it, only a proposal. The edits' positions are in the original's shaders."""

    original: Case
    fixed: Case
    edits: tuple[Placed, ...] = ()

    @classmethod
    def of(cls, case: Case) -> "Fix":
        return cls(case, case)

    def then(self, launch: int, edits: Sequence[Edit]) -> "Fix":
        """More edits, whose positions are in the fixed shader."""
        before, now = self.original.launches[launch].shader, self.fixed.launches[launch].shader

        def as_in_original(edit: Edit) -> Edit:
            positions = (now.position_in(before, each) for each in edit.positions)
            return replace(edit, positions=tuple(each for each in positions if each is not None))

        placed = ((launch, as_in_original(edit)) for edit in edits)
        return Fix(self.original, apply_to_case(self.fixed, launch, edits), (*self.edits, *placed))

    def positions(self, launch: int, since: int = 0) -> tuple[int, ...]:
        return tuple(
            dict.fromkeys(at for index, edit in self.edits[since:] if index == launch for at in edit.positions)
        )

    def answer(self, judge: Judge) -> Answer:
        return judge.ask(self.fixed, self.edits)


def from_good_shader(good: Module) -> dict[str, Finder]:
    """The differences from a shader that is right, as one more kind of edit."""
    return {"from-diff": lambda module, _: edits_from_diff(module, good)}


def just(edits: list[Edit], module: Module, entry: str) -> list[Edit]:
    """With its first argument given, a finder of edits that are known already."""
    return edits


def ids_at(module: Module, positions: Iterable[int]) -> tuple[int, ...]:
    ids: dict[int | None, None] = {}
    for position in positions:
        if len(ids) > MOST_IDS:
            break
        ids[culprit_id(module, position)] = None
    return tuple(filter(None, ids))[:MOST_IDS]


def is_acceptable(original: Module, edits: Sequence[Edit]) -> bool:
    """An edit may not be what makes a module invalid: a driver's answer to that would mean nothing."""
    try:
        return apply_edits(original, edits).complaint is None or original.complaint is not None
    except SpvdbgError:
        return False


def find_fixes(
    judge: Judge,
    launches: Iterable[int] | None = None,
    finders: Mapping[str, Finder] = WORKAROUNDS,
    *,
    host_changes: bool = False,
    minimal: bool = True,
) -> Iterator[Fix]:
    """Tries each kind of edit on the shaders of these launches, or of all. If that passes: which shaders, which edits.

    Edits that need another buffer are left out, unless the judge can make such `host_changes`.
    """
    case = judge.case
    indices = list(case.first_launches.values() if launches is None else launches)

    def by_launch(placed: Sequence[Placed]) -> list[tuple[int, list[Edit]]]:
        return [(index, [edit for _, edit in own]) for index, own in groupby(placed, itemgetter(0))]

    def applied(placed: Sequence[Placed]) -> Fix:
        fix = Fix.of(case)
        for index, edits in by_launch(placed):
            fix = fix.then(index, edits)
        return fix

    @cache
    def answer(placed: tuple[Placed, ...]) -> Answer:
        is_valid = all(is_acceptable(case.launches[index].shader, edits) for index, edits in by_launch(placed))
        return applied(placed).answer(judge) if is_valid else "can't tell"

    for kind, finder in finders.items():
        log.info("trying edits of the kind %s", kind)
        proposed = [each for index in indices if (each := _proposed(finder, case, index, host_changes))]
        if not proposed or answer(sum(proposed, ())) != "passes":
            continue
        needed = sum(minimise(proposed, lambda some: answer(sum(some, ()))), ())
        yield applied(minimise(needed, lambda some: answer(tuple(some))) if minimal else needed)


def _proposed(finder: Finder, case: Case, index: int, host_changes: bool) -> tuple[Placed, ...]:
    launch = case.launches[index]
    try:
        edits = [edit for edit in finder(launch.shader, launch.entry) if host_changes or not edit.changes_host]
    except SpvdbgError as error:  # as when spirv-cross can't write the shader
        log.info("no such edits: %s", error)
        return ()
    return tuple((index, edit) for edit in edits) if edits and is_acceptable(launch.shader, edits) else ()
