"""Puts a shader that is known to be good in the place of a case's own."""

from spvdbg.case.model import Case
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.module import Module


def counterparts(case: Case, good: Module) -> list[tuple[int, Module]]:
    """The first launch of each shader that the good one stands for, and the good one under that entry's name."""
    first = case.first_launches
    if named := sorted(index for index in first.values() if case.launches[index].entry in good.entry_points):
        return [(index, good) for index in named]
    if len(first) > 1 or len(good.entry_points) != 1:
        entries = ", ".join(dict.fromkeys(each.entry for each in case.launches))
        raise SpvdbgError(f"The good shader has none of the case's entry points. Name its entry as one of: {entries}.")
    editor = Editor(good)
    for position, entry_point in good.find("OpEntryPoint"):
        editor.replace(position, entry_point.with_operand(2, quote(case.launches[0].entry)))
    return [(0, editor.build())]


def with_good_shader(case: Case, good: Module) -> Case:
    for index, shader in counterparts(case, good):
        case = case.with_shader(case.launches[index].shader, shader)
    return case


def counterpart(case: Case, good: Module | None, launch: int) -> Module | None:
    """The good shader, if it stands for this launch's."""
    twins = {case.launches[index].shader: each for index, each in counterparts(case, good)} if good else {}
    return twins.get(case.launches[launch].shader)


def stands_for_any(case: Case, good: Module) -> bool:
    """A part of a program may have none of the launches that the good shader is for."""
    try:
        return bool(counterparts(case, good))
    except SpvdbgError:
        return False
