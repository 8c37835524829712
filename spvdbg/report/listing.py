"""Chooses which lines of a shader or a diff a reader sees first."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Literal, NamedTuple

from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.errors import SpvdbgError
from spvdbg.report.source import shown_text
from spvdbg.report.wording import name_in, names_in, operand_notes, script_diff
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.spirv.debug.strip import debug_only
from spvdbg.spirv.diff.changes import Diff, Row
from spvdbg.spirv.glsl.source_map import SourceMap
from spvdbg.spirv.module import Module

_CONTEXT = 2
_CULPRITS_SHOWN = 2  # when there are more, they are alike
_MOST_FILES = 3
_SOURCE_CONTEXT = 4
_SOURCE_LINES_SHOWN = 5
_MOST_MAPPED = 50
_MOST_RELATED = 12
_SHORT_SCRIPT = 40
_UNLINKED = {"OpVariable", "OpLabel", "OpFunction", "OpFunctionEnd", "OpFunctionParameter"}


class Line(NamedTuple):
    text: str
    sign: Literal[" ", "-", "+", ">"] = " "
    """`>` marks a culprit."""
    shown: bool = False
    note: str = ""
    link: str = ""
    """Lines of different languages that share it are the same code."""
    is_source: bool = False
    """It is the author's own, and is shown as it was written."""

    @property
    def signed(self) -> str:
        return f"{self.sign} {self.text}"


def excerpt(lines: Iterable[Line]) -> list[Line]:
    """The lines that are shown, with dots where others lie between them."""
    parts = [list(run) for shown, run in groupby(lines, lambda each: each.shown) if shown]
    return [line for part in parts for line in (Line("..."), *part)][1:]


def diff_listings(difference: Diff) -> Iterator[tuple[str, list[Line]]]:
    """Each section that has a change."""
    for section, group in groupby(difference.rows, lambda row: row.section):
        rows = list(group)
        if changed := [index for index, row in enumerate(rows) if row.changed]:
            near = _around(changed, _CONTEXT if section == "code" else 0)
            lines: list[Line] = []
            for is_change, run in groupby(enumerate(rows), lambda pair: pair[1].changed):
                if is_change:
                    lines += _changed_lines(difference, [row for _, row in run])
                else:
                    lines += [Line(str(row.old), shown=index in near) for index, row in run]
            yield section, lines


def _changed_lines(difference: Diff, rows: list[Row]) -> list[Line]:
    """A line that was changed says what its operands were and are, since ids alone don't."""
    removed, added = [], []
    for row in rows:
        moved = set(row.old.ids).symmetric_difference(row.new.ids) if row.old and row.new else None
        if row.old:
            ids = [id_ for id_ in row.old.ids if moved is None or id_ in moved]
            removed.append(Line(str(row.old), "-", True, names_in(difference.a, ids)))
        if row.new:
            own = () if row.new_position is None else difference.b.instructions[row.new_position].ids
            shown_as = {raw: id_ for raw, id_ in zip(own, row.new.ids, strict=True) if moved is None or id_ in moved}
            added.append(Line(str(row.new), "+", True, names_in(difference.b, shown_as, shown_as)))
    return removed + added


def spirv_listing(shader: Module, culprits: Sequence[int]) -> list[Line]:
    return list(_spirv_lines(shader, culprits).values())


def _spirv_lines(shader: Module, culprits: Sequence[int]) -> dict[int, Line]:
    """All but debug information. Shown are the first culprits, their neighbours, and what explains them."""
    hidden = debug_only(shader).difference(culprits)
    listed = [position for position in range(len(shader.instructions)) if position not in hidden]
    first = culprits[:_CULPRITS_SHOWN]
    near = _around((bisect_left(listed, each) for each in first if each >= shader.body_start), _CONTEXT)
    explaining = {*first, *_related(shader, first)}
    lines = {}
    for index, position in enumerate(listed):
        each = shader.instructions[position]
        name = name_in(shader, each.result) if each.result else None
        lines[position] = Line(str(each), " ", index in near or position in explaining, name or "")
    for position in culprits:
        lines[position] = lines[position]._replace(sign=">", note=operand_notes(shader, position))
    return lines


def source_listings(shader: Module, culprits: Sequence[int]) -> tuple[list[Line], dict[str, list[Line]]]:
    """The SPIR-V, and the files that the culprits are in. There are none if the shader doesn't hold their text."""
    lines = lines_of(shader)
    at_fault = lines.of(culprits)
    wanted = [each.file for each in at_fault] or lines.files
    files = [each for each in dict.fromkeys(wanted) if each in lines.texts][:_MOST_FILES]
    spirv = _spirv_lines(shader, culprits)
    for position in spirv:
        if (line := lines.at(position)) and line.file in files:
            spirv[position] = spirv[position]._replace(link=f"{files.index(line.file)}-{line.line}")
    listings = {}
    for index, file in enumerate(files):
        marked = [each.line for each in at_fault if each.file == file]
        shown = _around(marked[:_SOURCE_LINES_SHOWN], _SOURCE_CONTEXT) or set(list(lines.texts[file])[:_SHORT_SCRIPT])
        listings[file] = [
            Line(
                f"{number:4}  {shown_text(text)}",
                ">" if number in marked else " ",
                number in shown,
                link=f"{index}-{number}" if lines.positions_on(file, number) else "",
                is_source=True,
            )
            for number, text in lines.texts[file].items()
        ]
    return list(spirv.values()), listings


def decompiled_listings(shader: Module, entry: str, culprits: Sequence[int]) -> tuple[list[Line], list[Line]]:
    """The SPIR-V and the GLSL. That is empty when spirv-cross can't read the shader, which may well be invalid."""
    spirv = _spirv_lines(shader, culprits)
    try:
        source = SourceMap(shader, entry)
        found = [source.lines_of(position) for position in culprits[:_MOST_MAPPED]]
    except SpvdbgError:
        return list(spirv.values()), []
    marked, shown = set(chain(*found)), _around(chain(*found[:_CULPRITS_SHOWN]), _CONTEXT)
    narrowed = (re.sub(r"^( +)\1", r"\1", text) for text in source.lines)
    for position in spirv:
        if position >= shader.body_start and shader.instructions[position].opcode not in _UNLINKED:
            spirv[position] = spirv[position]._replace(link="".join(map(str, source.lines_of(position))))
    linked = {each.link for each in spirv.values()}
    return list(spirv.values()), [
        Line(text, ">" if index in marked else " ", index in shown, link=str(index) if str(index) in linked else "")
        for index, text in enumerate(narrowed)
    ]


def script_listing(diagnosis: Diagnosis) -> list[Line]:
    """What the pass at fault did, or else the kernel's TIR. Stores like the culprit's are marked."""
    if changes := script_diff(diagnosis):
        signs: dict[str, Literal["-", "+"]] = {"-": "-", "+": "+"}
        return [Line("..." if each[0] == "@" else each[1:], signs.get(each[0], " "), True) for each in changes]
    source = diagnosis.source
    stored = re.search(r"(\w+)\[[^=]*\] = ", source.statement) if source and source.is_located else None
    texts = (diagnosis.overview.tir or (source.scripts[1] if source else "")).splitlines()
    marked = {at for at, text in enumerate(texts) if stored and re.match(rf"\s*{stored[1]}(_\d+)?\[.*\] = ", text)}
    marked = marked or _lines_reading(texts, [each.text for each in diagnosis.statements])
    # Where the shader's own lines are marked, a script with no mark is only background.
    shown = _around(marked, _CONTEXT) or range(0 if diagnosis.positions else _SHORT_SCRIPT)
    return [Line(text, ">" if at in marked else " ", at in shown) for at, text in enumerate(texts)]


def _lines_reading(script: Sequence[str], statements: Iterable[str]) -> set[int]:
    """TVMScript has an underscore for a dot in a name, and may wrap a number in its type."""

    def spelling(text: str) -> str:
        return re.sub(r"[\s()]", "", re.sub(r"T\.\w+\(([-+.\de]+)\)", r"\1", text)).replace(".", "_")

    wanted = {spelling(each.rpartition(": ")[2]) for each in statements}  # without their conditions
    return {at for at, text in enumerate(script) if wanted and spelling(text) in wanted}


def _related(shader: Module, culprits: Sequence[int]) -> Iterator[int]:
    """Where a culprit's operands are defined; for a type, also the variables that have it."""
    for culprit in culprits:
        defined = [shader.positions[id_] for id_ in shader.instructions[culprit].ids if id_ in shader.positions]
        found = defined[:_MOST_RELATED]
        for position in found:
            each = shader.instructions[position]
            if culprit < shader.body_start and each.opcode.startswith("OpType") and len(found) < _MOST_RELATED:
                users = (user for user in shader.uses[each.result or 0] if user > position)
                found += [user for user in users if _declares(shader, user)][:_MOST_RELATED]
        yield from found


def _declares(shader: Module, position: int) -> bool:
    return shader.instructions[position].opcode.startswith(("OpType", "OpVariable"))


def _around(indices: Iterable[int], distance: int) -> set[int]:
    return {index + offset for index in indices for offset in range(-distance, distance + 1)}
