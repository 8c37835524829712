"""What differs between two modules, whatever their ids and the order of their declarations."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from spvdbg.display import Displayed
from spvdbg.spirv.debug.strip import debug_only
from spvdbg.spirv.diff.align import Alignment, Sides, align
from spvdbg.spirv.diff.outline import significant
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import NAMING, Module

Section = Literal["capabilities", "entry points", "decorations", "types", "constants", "variables", "code", "names"]
VERSION = "; Version:"
"""Stands as the opcode of the row that compares the two headers."""

# How many operands say what a statement is about. The rest is what it says of that.
_SUBJECT_OPERANDS = {
    "OpMemoryModel": 0,
    "OpEntryPoint": 2,
    "OpExecutionMode": 2,
    "OpDecorate": 2,
    "OpMemberDecorate": 3,
    "OpName": 1,
    "OpMemberName": 2,
}


class Row(NamedTuple):
    section: Section
    old: Instruction | None
    new: Instruction | None
    """Written with the first module's ids."""
    old_position: int | None = None
    new_position: int | None = None

    @property
    def changed(self) -> bool:
        return self.old != self.new


@dataclass(frozen=True, eq=False)
class Diff(Displayed):
    """False when nothing differs."""

    a: Module
    b: Module
    ids: dict[int, int] = field(repr=False)
    """From b's ids to a's, for those that have a partner."""
    rows: tuple[Row, ...] = field(repr=False)
    """Both modules side by side, section by section."""
    is_literal: bool = False
    """Each side has its own ids."""

    @cached_property
    def changes(self) -> tuple[Row, ...]:
        return tuple(row for row in self.rows if row.changed)

    def __bool__(self) -> bool:
        return bool(self.changes)


def diff(a: Module, b: Module) -> Diff:
    alignment = align(a, b)
    writer = _RowWriter(alignment)
    old, new = (Instruction(VERSION, operands=("{}.{}".format(*each.version),)) for each in (a, b))
    rows = [
        Row("capabilities", old, new),
        *(writer.row(sides) for sides in writer.statements()),
        *(writer.row(sides) for sides in writer.declarations()),
        *(writer.row(sides, "code") for sides in alignment.code),
    ]
    return Diff(a, b, alignment.ids, _by_section(rows))


def literal_diff(a: Module, b: Module) -> Diff:
    """For a module and an edit of it, which has kept its ids. Applying the rows to the one gives the other.

    Debug information is left out.
    """
    rows = []
    in_a, in_b = _without_debug_information(a), _without_debug_information(b)
    matcher = SequenceMatcher(None, [a.instructions[at] for at in in_a], [b.instructions[at] for at in in_b], False)
    for _, start, stop, new_start, new_stop in matcher.get_opcodes():
        left, right = in_a[start:stop], in_b[new_start:new_stop]
        is_paired = [a.instructions[each].result for each in left] == [b.instructions[each].result for each in right]
        apart: list[Sides] = [*((each, None) for each in left), *((None, each) for each in right)]
        for old, new in zip(left, right, strict=True) if is_paired else apart:
            module, position = (a, old) if old is not None else (b, new or 0)
            section = "code" if position >= module.body_start else _section(module.instructions[position])
            sides = (None if at is None else each.instructions[at] for each, at in ((a, old), (b, new)))
            rows.append(Row(section, next(sides), next(sides), old, new))
    return Diff(a, b, {each: each for each in b.positions if each in a.positions}, _by_section(rows), is_literal=True)


def _without_debug_information(module: Module) -> list[int]:
    left_out = debug_only(module)
    return [position for position in range(len(module.instructions)) if position not in left_out]


def _by_section(rows: list[Row]) -> tuple[Row, ...]:
    rank = {section: index for index, section in enumerate(get_args(Section))}
    return tuple(sorted(rows, key=lambda row: rank[row.section]))


class _RowWriter:
    def __init__(self, alignment: Alignment) -> None:
        self.a, self.b, self.ids, _ = alignment
        # An id with no partner keeps its number, unless the first module has a use for that.
        bound = max(self.a.module.bound, self.b.module.bound)
        clashing = [id_ for id_ in self.b.module.positions if id_ not in self.ids and id_ in self.a.module.positions]
        self._numbers = self.ids | {id_: bound + index for index, id_ in enumerate(clashing)}

    def row(self, sides: Sides, section: Section | None = None) -> Row:
        left, right = sides
        old = None if left is None else self.a.module.instructions[left]
        new = None if right is None else self._translated(right)
        if old and right is not None and new and old != new and self._agree(old, new, right):
            new = old
        shown = old or new
        assert shown
        return Row(section or _section(shown), old, new, left, right)

    def statements(self) -> Iterator[Sides]:
        old = {position: self.a.module.instructions[position] for position in self.a.statements}
        new = {position: self._translated(position) for position in self.b.statements}
        partners: dict[int, int] = {}
        for describe in (lambda each: each, _subject):
            free = defaultdict(list)
            for position in reversed(new):
                free[describe(new[position])].append(position)
            for position, each in old.items():
                if position not in partners and free[describe(each)]:
                    partners[position] = free[describe(each)].pop()
                    del new[partners[position]]
        yield from ((position, partners.get(position)) for position in old)
        yield from ((None, position) for position in new)

    def declarations(self) -> Iterator[Sides]:
        in_a, in_b = self.a.module.positions, self.b.module.positions
        partners = {self.ids[id_]: in_b[id_] for id_ in self.b.declarations if id_ in self.ids}
        yield from ((in_a[id_], partners.get(id_)) for id_ in self.a.declarations)
        yield from ((None, in_b[id_]) for id_ in self.b.declarations if id_ not in self.ids)

    def _translated(self, position: int) -> Instruction:
        return self.b.module.instructions[position].renumbered(self._numbers)

    def _agree(self, old: Instruction, new: Instruction, position: int) -> bool:
        """Whether they differ only in spelling: the order of an interface, or which copy of a constant they use."""
        if old.opcode != new.opcode or old.type_id != new.type_id or len(significant(old)) != len(significant(new)):
            return False
        if old.opcode == "OpEntryPoint":
            return old.operands[:3] == new.operands[:3] and sorted(old.ids) == sorted(new.ids)
        operands = zip(old.operands, new.operands, self.b.module.instructions[position].operands, strict=False)
        return all(left == right or self._same_constant(left, raw) for left, right, raw in operands)

    def _same_constant(self, left: int | str, right: int | str) -> bool:
        if not isinstance(left, int) or not isinstance(right, int) or left not in self.a.declarations:
            return False
        is_constant = self.a.declarations[left].opcode.startswith("OpConstant")
        return is_constant and self.a.decorated[left] == self.b.decorated.get(right)


def _subject(statement: Instruction) -> Hashable:
    return statement.opcode, statement.operands[: _SUBJECT_OPERANDS.get(statement.opcode)]


def _section(instruction: Instruction) -> Section:
    opcode = instruction.opcode
    if opcode in ("OpCapability", "OpExtension", "OpExtInstImport", "OpMemoryModel"):
        return "capabilities"
    if opcode.startswith(("OpEntryPoint", "OpExecutionMode")):
        return "entry points"
    if "Decorat" in opcode:
        return "decorations"
    if opcode in NAMING:
        return "names"
    return "types" if opcode.startswith("OpType") else "variables" if opcode == "OpVariable" else "constants"
