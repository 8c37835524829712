"""Writes rows of a diff into the first module, with whatever they need from the second."""

from collections import defaultdict
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from spvdbg.rewrite.operation import rewrites, transforms
from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.diff.changes import Diff, Row, diff
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import DECORATING, NAMING, Module
from spvdbg.toolchain.spirv_tools import Version


class Transplant:
    def __init__(self, difference: Diff) -> None:
        self.difference = difference
        self._kept = set(difference.ids.values())
        self._decorations = defaultdict(list)
        for _, each in difference.b.find(*DECORATING):
            self._decorations[each.id_at(0)].append(each)
        # Another edit gives these constants new values, so they can't be reused for their old ones.
        self._changed = {
            row.old._replace(result=None)
            for row in difference.changes
            if row.section == "constants" and row.old and row.new
        }
        self._homes = _variable_homes(difference)
        self._anchors = _anchors(difference)

    def write_code(self, editor: Editor, indices: tuple[int, ...]) -> None:
        for index in indices:
            row = self.difference.rows[index]
            if row.old_position is not None:
                self.write_line(editor, row)
            elif (anchor := self._anchors[index]) is None:
                editor.add_function().instructions += self._brought(editor, row)
            else:
                editor.before(anchor).instructions += self._brought(editor, row)

    def write_line(self, editor: Editor, row: Row) -> None:
        brought = self._brought(editor, row)
        if row.old_position is not None:
            editor.replace(row.old_position, *brought)
        else:
            editor.require(brought[0].opcode, *brought[0].operands)

    def write_entry(self, editor: Editor, row: Row) -> None:
        """Other edits add their own variables to the same line."""
        assert row.old_position is not None
        head, wanted = self._entry_parts(row)
        listed = editor.current(row.old_position).ids[1:]
        others = (id_ for id_ in listed if id_ not in self._kept)
        editor.replace(row.old_position, head._replace(operands=(*head.operands, *wanted, *others)))

    def changes_entry(self, row: Row) -> bool:
        assert row.old
        head, wanted = self._entry_parts(row)
        return head.operands != row.old.operands[:3] or set(wanted) != self._kept.intersection(row.old.ids[1:])

    def follows_its_target(self, row: Row) -> bool:
        """A decoration of something that only one side has comes and goes with it."""
        if row.old:
            return row.old.opcode in DECORATING and row.old.id_at(0) not in self._kept
        added = self.difference.b.instructions[row.new_position or 0]
        return added.opcode in DECORATING and added.id_at(0) not in self.difference.ids

    def _entry_parts(self, row: Row) -> tuple[Instruction, list[int]]:
        assert row.old and row.new
        ids, listed = self.difference.ids, self.difference.b.instructions[row.new_position or 0].ids[1:]
        return row.old._replace(operands=row.new.operands[:3]), [ids[id_] for id_ in listed if id_ in ids]

    def _brought(self, editor: Editor, row: Row) -> list[Instruction]:
        if row.new_position is None:
            return []
        theirs = self.difference.b.instructions[row.new_position]
        locals_ = self._local_variables(editor, theirs) if row.old is None else []
        return [self._translated(editor, theirs), *locals_]

    def _local_variables(self, editor: Editor, label: Instruction) -> list[Instruction]:
        """Those of a function that is brought whole, if this is its first label."""
        other = self.difference.b
        if label.opcode != "OpLabel":
            return []
        _, block = flow_of(other).locate(other.positions[label.result or 0])
        variables = (each for each in other.instructions[block.start : block.end] if each.opcode == "OpVariable")
        return [self._translated(editor, each) for each in variables if each.result not in self._homes]

    def _translated(self, editor: Editor, theirs: Instruction) -> Instruction:
        ids = (id_ for id_ in (theirs.result, theirs.type_id, *theirs.ids) if id_ is not None)
        return theirs.renumbered({id_: self._number(editor, id_) for id_ in ids})

    def _number(self, editor: Editor, id_: int) -> int:
        if id_ in self.difference.ids:
            return self.difference.ids[id_]
        return editor.once((self.difference.b, id_), lambda: self._introduce_decorated(editor, id_))

    def _introduce_decorated(self, editor: Editor, id_: int) -> int:
        ours = self._introduce(editor, id_)
        for each in self._decorations[id_]:
            rest = self._translated(editor, each._replace(operands=each.operands[1:]))
            editor.require(each.opcode, ours, *rest.operands)
        return ours

    def _introduce(self, editor: Editor, id_: int) -> int:
        """Declares what is declared. An id that code defines only needs a number: its hunk brings the rest."""
        other = self.difference.b
        if id_ not in self._homes and other.positions.get(id_, other.body_start) >= other.body_start:
            return editor.new_id()
        ours = self._translated(editor, other.definition(id_)._replace(result=None))
        if id_ in self._homes:
            return editor.after(self._homes[id_]).value(ours.opcode, ours.type_id or 0, *ours.operands)
        distinct = ours.opcode in ("OpVariable", "OpTypeStruct") or ours.opcode.startswith("OpSpec")
        fresh = distinct or ours.opcode.endswith("Array") or bool(self._decorations[id_]) or ours in self._changed
        declared = editor.declare(ours.opcode, *ours.operands, type_id=ours.type_id, fresh=fresh)
        if ours.opcode == "OpVariable" and any(id_ in each.ids for _, each in other.find("OpEntryPoint")):
            for position, _ in editor.module.find("OpEntryPoint"):
                entry = editor.current(position)
                editor.replace(position, entry._replace(operands=(*entry.operands, declared)))
        return declared


@lru_cache(maxsize=4)
def transplant_between(module: Module, other: Module) -> Transplant:
    return Transplant(diff(module, other))


@rewrites
def bring_code(editor: Editor, other: Module, rows: tuple[int, ...]) -> None:
    transplant_between(editor.module, other).write_code(editor, rows)


@rewrites
def bring_line(editor: Editor, other: Module, row: Row) -> None:
    transplant_between(editor.module, other).write_line(editor, row)


@rewrites
def bring_entry(editor: Editor, other: Module, row: Row) -> None:
    transplant_between(editor.module, other).write_entry(editor, row)


def _variable_homes(difference: Diff) -> dict[int, int]:
    """For each local variable of the second module, the first label of its function's partner, if it has one."""
    homes, label = {}, 0
    for each in difference.b.instructions[difference.b.body_start :]:
        if each.opcode == "OpLabel":
            label = each.result or 0
        elif each.opcode == "OpVariable" and label in difference.ids:
            homes[each.result or 0] = difference.a.positions[difference.ids[label]]
    return homes


def _anchors(difference: Diff) -> dict[int, int | None]:
    """For each row, the position that an insertion there comes before. None in a function that is all new."""
    anchors: dict[int, int | None] = {}
    following = None
    for index, row in reversed(list(enumerate(difference.rows))):
        if row.old_position is not None:
            following = row.old_position
        elif row.new and row.new.opcode == "OpFunctionEnd":
            following = None
        anchors[index] = following
    return anchors


@transforms
def declarations_in_order(module: Module) -> Module:
    """A changed declaration may now use one that comes after it."""
    lines = module.instructions
    first = next(position for position, each in enumerate(lines) if each.opcode.startswith("OpType"))
    places = range(first, module.body_start)

    def needs(position: int) -> list[int]:
        parts = (module.positions.get(id_, 0) for id_ in (lines[position].type_id or 0, *lines[position].ids))
        return [part for part in parts if part in places]

    if all(part < position for position in places for part in needs(position)):
        return module
    try:
        order = list(TopologicalSorter({position: needs(position) for position in places}).static_order())
    except CycleError:  # forward pointers, which no order satisfies
        return module
    order = [*range(first), *order, *range(module.body_start, len(lines))]
    return module.edited((position, lines[position]) for position in order)


@transforms
def with_version(module: Module, version: Version) -> Module:
    return module.edited(enumerate(module.instructions), version)


@transforms
def drop_if_unused(module: Module, ids: frozenset[int]) -> Module:
    editor, gone = Editor(module), set[int]()
    passive = DECORATING | NAMING | {"OpEntryPoint"}
    for position, each in reversed(list(enumerate(module.instructions))):
        if each.result is not None and each.result in ids:
            users = (module.instructions[user] for user in module.uses[each.result])
            if all(user.opcode in passive or user.result in gone for user in users):
                gone.add(each.result)
                editor.instead(position)
        elif each.opcode == "OpEntryPoint":
            editor.replace(position, each._replace(operands=tuple(id_ for id_ in each.operands if id_ not in gone)))
    return editor.build()
