"""The difference between two modules, as edits to the first that can each be tried alone."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.transplant import (
    Transplant,
    bring_code,
    bring_entry,
    bring_line,
    declarations_in_order,
    drop_if_unused,
    transplant_between,
    with_version,
)
from spvdbg.spirv.diff.changes import VERSION, Diff, Row
from spvdbg.spirv.editor import width_capability
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module

KIND = "from-diff"
_DECLARATIONS = ("types", "constants", "variables")
_MOST_POSITIONS = 8
_MOST_SPELLED_OUT = 2
_MOST_GLOSSED = 4


def edits_from_diff(module: Module, other: Module) -> list[Edit]:
    """Each brings the declarations of `other` that it needs. All together they give `other`'s meaning."""
    transplant = transplant_between(module, other)
    difference = transplant.difference
    edits = [edit for row in difference.changes for edit in _header_edit(transplant, row)]
    meanings = _meanings(difference)
    for rows in _hunks(difference):
        changed = [difference.rows[index] for index in rows]
        description = _describe(changed) + _gloss(changed, meanings)
        edits.append(Edit.of(KIND, description, _concerned(difference, rows), bring_code, other, tuple(rows)))
    return [*edits, *_sweep(difference)]


def _header_edit(transplant: Transplant, row: Row) -> Iterator[Edit]:
    module, other, shown = transplant.difference.a, transplant.difference.b, row.old or row.new
    if row.section in ("code", "names") or shown is None:
        return
    place = () if row.old_position is None else (row.old_position,)
    if shown.opcode == VERSION:
        version = other.version
        yield Edit.of(KIND, "make it SPIR-V {}.{}".format(*version), (), with_version, version)
    elif shown.result is not None:
        if row.old and row.new:
            users = [each for each in module.uses[shown.result] if each > module.body_start][: _MOST_POSITIONS - 1]
            positions = (*users, *place) if row.section == "constants" else (*place, *users)
            yield Edit.of(KIND, _describe([row]), positions, bring_line, other, row).then(declarations_in_order)
    elif shown.opcode == "OpEntryPoint" and row.old and row.new:
        if transplant.changes_entry(row):
            yield Edit.of(KIND, _describe([row]), place, bring_entry, other, row)
    elif not transplant.follows_its_target(row):
        targets = tuple(module.positions[id_] for id_ in shown.ids[:1] if id_ in module.positions)
        yield Edit.of(KIND, _describe([row]), place or targets, bring_line, other, row)


def _hunks(difference: Diff) -> list[list[int]]:
    """Indices of changed rows of code, grouped so that no group defines or removes what another one uses."""
    rows = difference.rows
    changed = [index for index, row in enumerate(rows) if row.section == "code" and row.changed]
    leader = {index: index for index in changed}

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    definers = {id_: index for index in changed for id_ in _redefined(rows[index])}
    for index in changed:
        used = (id_ for side in (rows[index].old, rows[index].new) if side for id_ in side.ids)
        tied = [definers[id_] for id_ in used if id_ in definers]
        if index - 1 in leader and not (_is_in_place(rows[index]) or _is_in_place(rows[index - 1])):
            tied.append(index - 1)
        for other in tied:
            leader[find(other)] = find(index)
    groups = defaultdict(list)
    for index in changed:
        groups[find(index)].append(index)
    return list(groups.values())


def _is_in_place(row: Row) -> bool:
    """A change that leaves the blocks as they are, and so doesn't depend on its neighbours."""
    return bool(row.old and row.new) and not str(row.old).startswith("OpBranch")


def _redefined(row: Row) -> Iterator[int]:
    """The result that a row adds, removes or gives another type."""
    if not (row.old and row.new and row.old.type_id == row.new.type_id):
        yield from (side.result for side in (row.old, row.new) if side and side.result is not None)


def _concerned(difference: Diff, indices: list[int]) -> tuple[int, ...]:
    """What a hunk changes; for one that only inserts, the instruction that it comes before."""
    own = [position for index in indices if (position := difference.rows[index].old_position) is not None]
    following = (difference.rows[index].old_position for index in range(indices[0], len(difference.rows)))
    return tuple(own[:_MOST_POSITIONS] or [next((each for each in following if each is not None), 0)])


def _describe(rows: list[Row]) -> str:
    def order(row: Row) -> str:
        if row.old and row.new:
            return f"change {row.old} to {row.new}"
        return f"drop {row.old}" if row.old else f"add {row.new}"

    if len(rows) <= _MOST_SPELLED_OUT:
        return ", and ".join(map(order, rows))
    old, new = [row.old for row in rows if row.old], [row.new for row in rows if row.new]
    if old and new:
        return f"replace {_summary(old)} with {_summary(new)}"
    return f"drop {_summary(old)}" if old else f"add {_summary(new)}"


def _meanings(difference: Diff) -> dict[int, str]:
    """The values of constants and the names of variables. A constant that changes has no one value."""
    found = {}
    for row in (each for each in difference.rows if not (each.changed and each.old and each.new)):
        if (line := row.old or row.new) is None or line.result is None:
            continue
        if line.opcode == "OpConstant":
            found[line.result] = str(line.operands[0])
        elif line.opcode == "OpVariable" and row.old and (name := difference.a.names.get(line.result)):
            found[line.result] = name
    return found


def _gloss(rows: list[Row], meanings: dict[int, str]) -> str:
    """As in ` (%14 is 0)`, for rows that are spelled out."""
    ids = dict.fromkeys(id_ for row in rows for line in (row.old, row.new) if line for id_ in line.ids)
    known = [f"%{id_} is {meanings[id_]}" for id_ in ids if id_ in meanings][:_MOST_GLOSSED]
    return f" ({', '.join(known)})" if known and len(rows) <= _MOST_SPELLED_OUT else ""


def _summary(instructions: list[Instruction]) -> str:
    if len(instructions) == 1:
        return str(instructions[0])
    opcodes = [opcode for opcode, _ in groupby(each.opcode for each in instructions)]
    return f"{len(instructions)} instructions ({', '.join(opcodes[:3])}{', ...' if len(opcodes) > 3 else ''})"


def _sweep(difference: Diff) -> Iterator[Edit]:
    """Declarations that the other module lacks do no harm, unless one takes memory or needs a capability."""
    gone = [row for row in difference.changes if row.section in _DECLARATIONS and row.new is None]
    costly = [row for row in gone if row.old and (row.section == "variables" or width_capability(row.old))]
    if costly:
        ids = frozenset(row.old.result for row in gone if row.old and row.old.result)
        positions = tuple(row.old_position or 0 for row in costly[:_MOST_POSITIONS])
        yield Edit.of(KIND, "drop the unused declarations that the other shader lacks", positions, drop_if_unused, ids)
