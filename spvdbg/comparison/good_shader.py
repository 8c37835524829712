"""Puts a shader that is known to be good in the place of a case's own."""

from spvdbg.case.model import Case
from spvdbg.case.names import source_stem
from spvdbg.comparison.good.likeness import ALIKE, likeness
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.diff.changes import diff
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.module import Module

_CLEAR_LEAD, _NEARLY_AS_LIKE = 0.05, 0.15  # in likeness


def counterparts(case: Case, good: Module) -> list[tuple[int, Module]]:
    """The first launch of each shader that the good one stands for, and the good one under that entry's name."""
    first = case.first_launches
    if named := sorted(index for index in first.values() if case.launches[index].entry in good.entry_points):
        is_nameless = len(named) > 1 and all(case.launches[each].entry == "main" for each in named)
        return [(index, good) for index in ([_likest(case, named, good)] if is_nameless else named)]
    if len(first) > 1 or len(good.entry_points) != 1:
        entries = ", ".join(dict.fromkeys(each.entry for each in case.launches))
        raise SpvdbgError(f"The good shader has none of the case's entry points. Name its entry as one of: {entries}.")
    return [(0, under_entry(good, case.launches[0].entry))]


def _likest(case: Case, launches: list[int], good: Module) -> int:
    """Most engines call every entry point `main`."""
    if good in case.first_launches:
        return case.first_launches[good]
    of_its_file = [each for each in launches if source_stem(case.launches[each].shader) == source_stem(good) != ""]
    if len(launches := of_its_file or launches) == 1:
        return launches[0]
    alike = {index: likeness(case.launches[index].shader, good) for index in launches}
    best, second, *_ = sorted(launches, key=alike.__getitem__, reverse=True)
    if alike[best] < ALIKE:
        raise SpvdbgError("The good shader is like none of the case's shaders. Give a version of one of them.")
    if alike[best] - alike[second] < _CLEAR_LEAD:  # as between the variants of one source file
        close = [each for each in launches if alike[best] - alike[each] < _CLEAR_LEAD]
        changes = {index: len(diff(case.launches[index].shader, good).changes) for index in close}
        best, second, *_ = sorted(close, key=changes.__getitem__)
        if 2 * changes[best] > changes[second]:
            raise SpvdbgError(
                f"The good shader may be a version of launch {min(best, second)}'s or of launch {max(best, second)}'s. "
                "Give a recording or a case that launches it as --good."
            )
    return best


def rivals(case: Case, chosen: Module, good: Module) -> list[int]:
    """The first launches of other shaders that the good one is nearly as like."""
    least = likeness(chosen, good) - _NEARLY_AS_LIKE
    others = (index for each, index in case.first_launches.items() if each != chosen and likeness(each, good) >= least)
    is_named = source_stem(chosen) == source_stem(good) != ""
    return [] if is_named else [each for each in others if case.launches[each].entry == "main"]


def under_entry(shader: Module, entry: str) -> Module:
    """With its one entry point renamed."""
    if entry in shader.entry_points or len(shader.entry_points) != 1:
        return shader
    editor = Editor(shader)
    for position, entry_point in shader.find("OpEntryPoint"):
        editor.replace(position, entry_point.with_operand(2, quote(entry)))
    return editor.build()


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
