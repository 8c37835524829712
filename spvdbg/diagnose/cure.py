"""Searches for the smallest set of edits that makes a shader pass. Anything can be the judge."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from spvdbg.diagnose.edit import Edit, apply_edits
from spvdbg.diagnose.edits import structure, variables
from spvdbg.diagnose.edits.operations import REWRITES
from spvdbg.diagnose.edits.toward import edits_toward
from spvdbg.diagnose.search import Answer, minimise
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.flow import culprit_id
from spvdbg.spirv.module import Module
from spvdbg.spirv.roundtrip import round_trip

MOST_IDS = 5
Group = tuple[str, list[Edit]]
"""Edits that can be applied together, and what to call them."""

log = logging.getLogger(__name__)


def _toward_round_trip(module: Module, entry: str) -> Iterable[Edit]:
    trip = round_trip(module, entry)
    return () if trip.losses else edits_toward(module, trip.module)


# To add a kind of edit, add its finder. Those that point at single instructions come before those that don't.
FINDERS: dict[str, Callable[[Module, str], Iterable[Edit]]] = {
    "drop-decoration": structure.drop_decorations,
    **{each.kind: each.edits for each in REWRITES},
    "drop-hint": structure.drop_control_hints,
    "add-barrier": structure.add_barriers,
    "initialise": variables.zero_variables,
    "separate-variable": variables.separate_variables,
    "round-trip": _toward_round_trip,
    "bypass-shared": variables.bypass_shared_memory,
    "spirv-opt": structure.run_optimiser,
}


@dataclass(frozen=True)
class Cure:
    original: Module
    edits: tuple[Edit, ...]

    @cached_property
    def module(self) -> Module:
        return apply_edits(self.original, self.edits)

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(position for edit in self.edits for position in edit.positions))

    @property
    def ids(self) -> tuple[int, ...]:
        return ids_at(self.original, self.positions)


def ids_at(module: Module, positions: Iterable[int]) -> tuple[int, ...]:
    ids: dict[int | None, None] = {}
    for position in positions:
        if len(ids) > MOST_IDS:
            break
        ids[culprit_id(module, position)] = None
    return tuple(filter(None, ids))[:MOST_IDS]


def edit_groups(
    module: Module,
    entry: str,
    good: Module | None = None,
    *,
    host_changes: bool = False,
    only: Collection[str] | None = None,
) -> Iterator[Group]:
    """In the order to try them. Edits that need another buffer are left out unless the host can make changes."""
    if good is not None:
        yield "toward-good", edits_toward(module, good)
    for name in (each for each in FINDERS if only is None or each in only):
        try:
            edits = [edit for edit in FINDERS[name](module, entry) if host_changes or not edit.change]
        except SpvdbgError as error:
            log.info("no %s edits: %s", name, error)
            continue
        if edits:
            yield name, edits


def is_acceptable(original: Module, edits: Sequence[Edit]) -> bool:
    """An edit may not be what makes a module invalid: a driver's answer to that would mean nothing."""
    try:
        return apply_edits(original, edits).complaint is None or original.complaint is not None
    except SpvdbgError:
        return False


def cures(module: Module, groups: Iterable[Group], judge: Callable[[Sequence[Edit]], Answer]) -> Iterator[Cure]:
    """For each group that passes as a whole, its smallest part that does."""

    def checked(edits: Sequence[Edit]) -> Answer:
        return judge(edits) if is_acceptable(module, edits) else "can't tell"

    for name, edits in groups:
        log.info("trying %s (%d edits)", name, len(edits))
        if edits and checked(edits) == "passes":
            yield Cure(module, tuple(minimise(edits, checked)))


def find_cure(
    module: Module, entry: str, judge: Callable[[Module], Answer], *, good: Module | None = None
) -> Cure | None:
    """For a judge that sees only the shader, such as a test that is run again."""
    remembered = cache(judge)
    return next(
        cures(module, edit_groups(module, entry, good), lambda edits: remembered(apply_edits(module, edits))), None
    )
