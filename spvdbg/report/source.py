"""Instructions in the author's terms: the line that they come from, and how to get lines where there are none."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spvdbg.report.terminal import Page
from spvdbg.report.wording import operand_notes
from spvdbg.spirv.debug.lines import SourceLine, lines_of
from spvdbg.spirv.module import Module

# By the generator's number in Khronos's registry. TVM gives none, and has no such option.
_DEBUG_OPTIONS = {
    8: "glslang -gVS",
    13: "glslc -g",
    14: "dxc -spirv -fspv-debug=vulkan-with-source",
    40: "slangc -g2 (in SlangPy, debug_info=standard)",
}
_MOST_PLACES = 5
_MOST_ON_A_LINE = 2
_MOST_CALLS = 3
_LONGEST_TEXT = 300


class Quotation(NamedTuple):
    """A line of source with the instructions at fault on it, or one instruction that has no line."""

    line: SourceLine | None
    positions: list[int]
    calls: str = ""
    """As in `called from a.comp:7, from a.comp:20`."""


def quotations(shader: Module | None, positions: Iterable[int | None]) -> list[Quotation]:
    """The first few, in the order given."""
    found: dict[SourceLine | int, Quotation] = {}
    for position in (each for each in dict.fromkeys(positions) if each is not None):
        if shader is None:
            break
        line = lines_of(shader).at(position)
        if (line or position) not in found and len(found) < _MOST_PLACES:
            found[line or position] = Quotation(line, [], _calls(shader, position) if line else "")
        if quoted := found.get(line or position):
            quoted.positions.append(position)
    return list(found.values())


def _calls(shader: Module, position: int) -> str:
    calls = lines_of(shader).callers(position)[:_MOST_CALLS]
    return "called " + ", ".join(f"from {each}" for each in calls) if calls else ""


def shown_text(text: str) -> str:
    """A tab would be spelled out, and a generated shader may be all on one line."""
    return text[:_LONGEST_TEXT].expandtabs(4) + ("..." if len(text) > _LONGEST_TEXT else "")


def quote(page: Page, shader: Module | None, positions: Iterable[int | None], indent: int = 2) -> None:
    """Each line of source, and under it the instructions."""
    for line, at_fault, calls in quotations(shader, positions):
        assert shader
        if line:
            quote_line(page, line, indent)
        inner = indent + 4 if line else indent
        page.paragraph(calls, "dim", indent=inner, hang=4)
        for position in at_fault[:_MOST_ON_A_LINE]:
            page.annotated(str(shader.instructions[position]), operand_notes(shader, position), "cyan", inner)
        if more := len(at_fault[_MOST_ON_A_LINE:]):
            page.paragraph(f"and {more:,} more on that line", "dim", indent=inner)


def quote_line(page: Page, line: SourceLine, indent: int = 2) -> None:
    """`file:line` is never broken, since editors and terminals open it on a click."""
    place, text = f"{' ' * indent}{line}", shown_text(line.text)
    if text and len(place) + 3 + len(text) <= page.width:
        page.line((place, "bold"), (f"   {text}", ""))
    else:
        page.line((place, "bold"))
        if text:
            page.line((" " * (indent + 2) + text, ""))


def compile_hints(culprits: Iterable[tuple[Module | None, Sequence[int | None]]]) -> list[str]:
    """How to get the source of the shaders with these positions, where they don't hold it. Each hint once."""
    return list(dict.fromkeys(hint for shader, positions in culprits if shader for hint in _hint(shader, positions)))


def _hint(shader: Module, positions: Sequence[int | None]) -> Iterator[str]:
    is_in_code = any(each is not None and each > shader.body_start for each in positions)
    if is_in_code and shader.generator in _DEBUG_OPTIONS:
        lines = lines_of(shader)
        if not (lines and lines.texts):
            wanted = "each line's text" if lines else "the source line"
            yield f"To see {wanted}, compile the shader with {_DEBUG_OPTIONS[shader.generator]}."


def lines_json(lines: Iterable[SourceLine]) -> list[dict[str, object]]:
    return [each._asdict() for each in lines]
