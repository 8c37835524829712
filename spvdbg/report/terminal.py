"""Lines for the terminal: wrapped, aligned, and free of anything that a stranger's text could do to it."""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

from spvdbg.report.plain import one_line

Span = tuple[str, str]
"""Text and its style, in rich's words."""

WIDTH = 100
"""Of text that goes to no terminal, and the most for one."""

# Code that stands in a sentence: a quotation, an index, a call or a tuple, and an instruction with its operands.
_CODE = re.compile(r"`[^`]*`|\[[^][]*\]|\w\([^()]*\)|\([-\d, ]+\)|%\d+(?: =)? Op\w+|\bOp\w+(?: %?\d+)+|launch \d+")
_GLUE = "\0"  # `one_line` leaves none in the text


class Page:
    def __init__(self, width: int) -> None:
        self.width = width
        self._lines: list[list[Span]] = []

    def line(self, *spans: Span) -> None:
        """Never wrapped, so that a path or a command can be copied whole."""
        self._lines.append([(one_line(text), style) for text, style in spans])

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append([])

    def paragraph(self, text: str, style: str = "", lead: Span = ("", ""), indent: int = 0, hang: int = 0) -> None:
        """Wrapped text. `lead` starts the first line, and the others are indented by `hang` more."""
        first = " " * indent + one_line(lead[0])
        glued = textwrap.wrap(
            _CODE.sub(lambda code: code[0].replace(" ", _GLUE), one_line(text)),
            self.width,
            initial_indent=" " * len(first),
            subsequent_indent=" " * (indent + hang),
            break_on_hyphens=False,
            break_long_words=False,
        )
        wrapped = [each.replace(_GLUE, " ") for each in glued]
        self._lines += [[(first, lead[1]), (each[len(first) :], style)] for each in wrapped[:1]]
        self._lines += [[(each, style)] for each in wrapped[1:]]

    def headline(self, lead: Span, text: str, style: str = "") -> None:
        """In a file or a pipe it stays one line, for `head` and `grep`."""
        if sys.stdout and sys.stdout.isatty():
            self.paragraph(text, style, lead, hang=2)
        else:
            self.line(lead, (text, style))

    def statement(self, lead: Span, text: str) -> None:
        """Of TVMScript. A long one is broken only after the colon of an `if`."""
        condition, colon, body = text.partition(": ")
        if len(lead[0] + text) > self.width and text.startswith("if ") and colon:
            self.line(lead, (f"{condition}:", ""))
            self.line((" " * (len(lead[0]) + 4) + body, ""))
        else:
            self.line(lead, (text, ""))

    def annotated(self, text: str, note: str, style: str = "", indent: int = 2) -> None:
        """Code, with a note beside it if there is room, else below."""
        if note and indent + len(text) + 4 + len(note) <= self.width:
            self.line((" " * indent + text, style), ("    " + note, "dim"))
        else:
            self.line((" " * indent + text, style))
            self.paragraph(note, "dim", indent=indent + 4)

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Sequence[str] = ()) -> None:
        """When it is too wide, the widest columns wrap."""
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        columns = (Column(Text(one_line(each)), overflow="fold") for each in headings)
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row, style in zip(rows, styles or [""] * len(rows), strict=True):
            table.add_row(*(Text(one_line(cell)) for cell in row), style=style)
        for line in Console(width=self.width - 2).render_lines(table, pad=False):
            style = str(line[0].style or "")
            self._lines.append([(("  " + "".join(each.text for each in line)).rstrip(), style)])

    def __str__(self) -> str:
        return "\n".join("".join(text for text, _ in line) for line in self._lines).strip("\n")

    def print(self) -> None:
        if not sys.stdout.isatty():
            print(self)
            return
        print(" " * (shutil.get_terminal_size().columns - 1), end="\r", flush=True)  # wipes the line of progress
        from rich.console import Console  # takes as long to import as a small case takes to run
        from rich.text import Text

        Console(soft_wrap=True).print(Text("\n").join(Text.assemble(*line) for line in self._lines), highlight=False)


def terminal_width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, WIDTH)) if sys.stdout.isatty() else WIDTH
