"""Listings as HTML: coloured, with what isn't shown folded away, and never past a size."""

from collections.abc import Sequence
from functools import cache, lru_cache
from html import escape
from itertools import groupby
from typing import Any, ClassVar

from markupsafe import Markup
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from spvdbg.report.listing import Line
from spvdbg.report.plain import one_line, without_paths
from spvdbg.report.wording import counted

_LONGEST_LINE = 400
_SHORTEST_FOLD = 3
_EMPTY_FOLD_BYTES = 150
# Elements rather than classes, so that a listing still reads where styles are stripped.
_ELEMENTS = {" ": "span", "-": "del", "+": "ins", ">": "mark"}


class _SpirvLexer(RegexLexer):
    """Pygments has none."""

    tokens: ClassVar = {
        "root": [
            (r"%\d+", Token.Name.Variable),
            (r"Op\w+", Token.Keyword),
            (r'"(?:[^"\\]|\\.)*"|-?\d\S*', Token.Literal),
            (r"\w+|.", Token.Text),
        ]
    }


_COLOURS = {Token.Name.Variable: "var", Token.Keyword: "b", Token.Literal: "i"}


@cache
def _lexer(language: str) -> Lexer:
    return _SpirvLexer(ensurenl=False) if language == "spirv" else get_lexer_by_name(language, ensurenl=False)


@lru_cache(maxsize=4096)  # a diff repeats the lines of the listing above it
def _coloured(text: str, language: str) -> str:
    def element(token: tuple[Any, str]) -> str | None:
        return next((name for kind, name in _COLOURS.items() if token[0] in kind), None)

    runs = groupby(_lexer(language).get_tokens(text), element)
    pieces = ((name, escape("".join(piece for _, piece in tokens))) for name, tokens in runs)
    return "".join(f"<{name}>{piece}</{name}>" if name else piece for name, piece in pieces)


class Lister:
    """Spends one allowance of bytes on listings: first on the lines that are shown, then on the folds."""

    def __init__(self, allowance: int, language: str = "spirv") -> None:
        """The language is that, or one of Pygments'."""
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
        return f"<pre>{''.join([*head, _left_out(missing) if missing else '', *reversed(tail)])}</pre>"

    def _line(self, line: Line) -> str:
        text = line.text if line.is_source else without_paths(line.text)
        tag, code = _ELEMENTS[line.sign], _coloured(one_line(text, _LONGEST_LINE), self._language)
        note = f"<small>  ; {escape(one_line(without_paths(line.note), _LONGEST_LINE))}</small>" if line.note else ""
        link = f' data-link="{line.link}"' if line.link else ""
        return f"<{tag}{link}>{escape(line.sign)} {code}{note}\n</{tag}>"


def _runs(lines: Sequence[Line]) -> list[tuple[bool, list[Line]]]:
    """Shown and folded stretches in turn. A fold of a line or two would hide nothing."""
    plain = [(shown, list(run)) for shown, run in groupby(lines, lambda each: each.shown)]
    merged = groupby(plain, lambda run: run[0] or len(run[1]) < _SHORTEST_FOLD)
    return [(shown, [line for _, run in runs for line in run]) for shown, runs in merged]


def _fold_title(lines: Sequence[Line]) -> str:
    culprits = sum(each.sign == ">" for each in lines)
    among = f", with {culprits:,} more at fault" if culprits else ""
    return counted(len(lines), "line") + among


def _left_out(count: int) -> str:
    return f'<span class="gap">  {counted(count, "line")} left out to keep this page small\n</span>'
