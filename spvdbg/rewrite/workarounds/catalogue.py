"""Every kind of workaround, and those that concern given instructions."""

from collections.abc import Callable, Collection, Iterable

from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.from_diff import edits_from_diff
from spvdbg.rewrite.workarounds import floats, operations, structure, variables
from spvdbg.spirv.analysis.pointers import is_pointer, root_of
from spvdbg.spirv.glsl.roundtrip import round_trip
from spvdbg.spirv.module import Module

Finder = Callable[[Module, str], Iterable[Edit]]
"""Takes a shader and the name of its entry point."""

_REWRITES = (*operations.REWRITES, *floats.REWRITES)
_STRUCTURAL: dict[str, Finder] = {
    "drop-hint": structure.drop_control_hints,
    "add-barrier": structure.add_barriers,
    "initialise": variables.zero_variables,
    "separate-variable": variables.separate_variables,
}


def _from_round_trip(module: Module, entry: str) -> Iterable[Edit]:
    trip = round_trip(module, entry)
    return () if trip.losses else edits_from_diff(module, trip.module)


# To add a kind, add its finder. Those that point at single instructions come before those that don't.
WORKAROUNDS: dict[str, Finder] = {
    "drop-decoration": structure.drop_decorations,
    **{each.kind: each.edits for each in _REWRITES},
    **_STRUCTURAL,
    "round-trip": _from_round_trip,
    "bypass-shared": variables.bypass_shared_memory,
    "spirv-opt": structure.run_optimiser,
}
INSTRUCTION_REWRITES = frozenset(each.kind for each in _REWRITES)
INTEGER_ONLY = {"unsigned-compare", "narrow-integer", "widen-integer", "extend-by-hand", "unsigned-division"}
"""The kinds that leave every float operation alone, so that no freedom over NaN or infinity explains their effect."""


def workarounds_at(module: Module, entry: str, positions: Collection[int]) -> dict[str, list[Edit]]:
    """By kind, likeliest first: the edits to these instructions, then those to the variables that they access.

    No kind is empty, and no program is run to find them.
    """
    found = {each.kind: each.edits_at(module, positions) for each in _REWRITES}
    pointers = (id_ for at in positions for id_ in module.instructions[at].ids if is_pointer(module, id_))
    near = {*positions, *(module.positions[root_of(module, each)] for each in pointers)}
    for kind in ("drop-decoration", *_STRUCTURAL, "bypass-shared"):
        found[kind] = [edit for edit in WORKAROUNDS[kind](module, entry) if not near.isdisjoint(edit.positions)]
    return {kind: edits for kind, edits in found.items() if edits}
