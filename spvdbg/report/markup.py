"""Listings as HTML: coloured, with what isn't shown folded away, and never past a size."""

import re
from collections.abc import Sequence
from functools import lru_cache
from html import escape
from itertools import groupby

from markupsafe import Markup

from spvdbg.report.listing import Line
from spvdbg.report.plain import one_line
from spvdbg.report.wording import counted

_LONGEST_LINE = 400
_SHORTEST_FOLD = 3
_EMPTY_FOLD_BYTES = 150
# Elements rather than classes, so that a listing still reads where styles are stripped.
_ELEMENTS = {" ": "span", "-": "del", "+": "ins", ">": "mark"}

# A language is a pattern whose groups are named after the element that colours them. Loading a lexer of
# Pygments' would take longer than all the rest of a report.
_STRING = r'"(?:[^"\\]|\\.)*"'
SPIRV = re.compile(rf"(?P<var>%\d+)|(?P<b>\bOp\w+)|(?P<i>{_STRING}|(?<!\S)-?\d\S*)")
GLSL_OR_TIR = re.compile(
    r"(?P<b>\b(?:if|else|for|in|do|while|with|def|switch|case|break|continue|return|struct|layout|buffer|uniform|shared"
    r"|const|void|bool|double|(?:u?int|float)(?:\d+_t)?|[a-z]?\d*vec\d)\b)"
    rf"|(?P<i>{_STRING}|\b\d[\w.]*(?:(?<=e)[-+]\d+)?)"
)


@lru_cache(maxsize=4096)  # a diff repeats the lines of the listing above it
def _coloured(text: str, language: re.Pattern[str]) -> str:
    pieces, done = [], 0
    for token in language.finditer(text):
        pieces.append(f"{escape(text[done : token.start()])}<{token.lastgroup}>{escape(token[0])}</{token.lastgroup}>")
        done = token.end()
    return "".join(pieces) + escape(text[done:])


class Lister:
    """Spends one allowance of bytes on listings: first on the lines that are shown, then on the folds."""

    def __init__(self, allowance: int, language: re.Pattern[str] = SPIRV) -> None:
        self._left = allowance
        self._language = language

    def __call__(self, lines: Sequence[Line]) -> Markup:
        return self.several([lines])[0]

    def several(self, listings: Sequence[Sequence[Line]]) -> list[Markup]:
        pieces: list[list[str]] = [[] for _ in listings]
        folds: list[tuple[list[str], int, list[Line]]] = []
        for made, lines in zip(pieces, listings, strict=True):
            done = 0
            for shown, run in _runs(lines):
                if self._left <= 0:
                    made.append(f"<pre>{_left_out(len(lines) - done)}</pre>")
                    break
                if not shown:
                    folds.append((made, len(made), run))
                    self._left -= _EMPTY_FOLD_BYTES
                made.append(self._block(run, self._left) if shown else "")
                done += len(run)
        # Short folds first: what they leave goes to the long ones.
        for index, (made, place, run) in enumerate(sorted(folds, key=lambda fold: len(fold[2]))):
            inside = self._block(run, self._left // (len(folds) - index))
            made[place] = f"<details><summary>{_fold_title(run)}</summary>{inside}</details>"
        return [Markup(f'<div class="listing">{"".join(made)}</div>') for made in pieces]

    def _block(self, lines: Sequence[Line], allowance: int) -> str:
        """Lines are taken from both ends, which are next to what is shown."""
        head: list[str] = []
        tail: list[str] = []
        while allowance > 100 and len(head) + len(tail) < len(lines):
            side, line = (head, lines[len(head)]) if len(head) <= len(tail) else (tail, lines[-1 - len(tail)])
            side.append(self._line(line))
            size = len(side[-1].encode())
            allowance, self._left = allowance - size, self._left - size
        missing = len(lines) - len(head) - len(tail)
        return f"<pre>{''.join([*head, _left_out(missing) * bool(missing), *reversed(tail)])}</pre>"

    def _line(self, line: Line) -> str:
        tag, code = _ELEMENTS[line.sign], _coloured(one_line(line.text, _LONGEST_LINE), self._language)
        note = f"<small>  ; {escape(one_line(line.note, _LONGEST_LINE))}</small>" if line.note else ""
        return f"<{tag}>{escape(line.sign)} {code}{note}\n</{tag}>"


def _runs(lines: Sequence[Line]) -> list[tuple[bool, list[Line]]]:
    """Shown and folded stretches in turn. A fold of a line or two would hide nothing."""
    plain = [(shown, list(run)) for shown, run in groupby(lines, lambda each: each.shown)]
    merged = groupby(plain, lambda run: run[0] or len(run[1]) < _SHORTEST_FOLD)
    return [(shown, [line for _, run in runs for line in run]) for shown, runs in merged]


def _fold_title(lines: Sequence[Line]) -> str:
    culprits = sum(each.sign == ">" for each in lines)
    return counted(len(lines), "line") + f", with {counted(culprits, 'more culprit')}" * bool(culprits)


def _left_out(count: int) -> str:
    return f'<span class="gap">  {counted(count, "line")} left out to keep this page small\n</span>'
