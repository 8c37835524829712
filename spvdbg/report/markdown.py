"""A diagnosis to paste into a bug tracker."""

import re
from collections.abc import Iterable, Iterator, Sequence

from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.report import answer, wording
from spvdbg.report.advice import next_steps, portable_replay, where_to_run
from spvdbg.report.environment import environment
from spvdbg.report.layers import plots
from spvdbg.report.listing import diff_listings, excerpt, spirv_listing
from spvdbg.report.plain import one_line, without_paths
from spvdbg.report.source import compile_hints, quotations, shown_text

# GitHub takes 65,536 characters in an issue.
_MOST_LINES = 60
_MOST_ITEMS = 20
_LONGEST_LINE = 160
_WORD = re.compile(r"(?:\[[\d, ]*\]|\S)+")  # an index such as [2, 3] stays in one piece
# A word that no tracker would take for markup, a link, a mention or an emoji.
_PLAIN_WORD = re.compile(r"""(?!www\.)[("']*[-+]?(?:[^\W_]|[%=,.'/×+-])*[)"'.,;:?!]*""")


def as_markdown(diagnosis: Diagnosis, with_case: bool = False) -> str:
    """`with_case` if the case lies beside it."""
    parts = [
        *_answer(diagnosis),
        *_next(diagnosis),
        *_model(diagnosis),
        *_proof(diagnosis),
        *_others(diagnosis),
        *_reproduction(diagnosis, with_case),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _answer(diagnosis: Diagnosis) -> Iterator[str]:
    yield f"## {wording.verdict(diagnosis)}: {_text(diagnosis.summary)}"
    for label, text in (answer.WHERE, answer.where(diagnosis)), (answer.WHO, answer.who_fixes(diagnosis)):
        yield f"**{label}:** {_text(text)}" if text else ""
    if diagnosis.lines:
        yield _block("text", list(_source_lines(diagnosis)))
    if statements := [*wording.model_lines(diagnosis), *wording.statement_lines(diagnosis)]:
        yield _fenced("text", [f"{label:8}{text}" for label, text in statements])
    if changes := wording.script_diff(diagnosis):
        yield _fenced("diff", changes)
    if diagnosis.shader and diagnosis.positions:
        lines = excerpt(spirv_listing(diagnosis.shader, diagnosis.positions))
        yield _fenced("text", [f"{each.signed}  ; {each.note}" if each.note else each.signed for each in lines])
    yield _items([*answer.facts(diagnosis), answer.checked(diagnosis)])
    for heading, text in diagnosis.overview.context.items():
        yield f"{_text(heading)}:"
        yield _fenced("text", text.splitlines())


def _source_lines(diagnosis: Diagnosis) -> Iterator[str]:
    for line, _, calls in quotations(diagnosis.shader, diagnosis.positions):
        if line:
            yield f"{without_paths(str(line))}   {shown_text(line.text)}".rstrip()
        if calls:
            yield f"    {without_paths(calls)}"


def _next(diagnosis: Diagnosis) -> Iterator[str]:
    yield "### What to do next"
    yield _text(where_to_run(diagnosis))
    for sentence, command in next_steps(diagnosis):
        yield _text(sentence)
        yield _fenced("sh", [wording.command_line(command)]) if command else ""
    yield from map(_text, compile_hints([(diagnosis.shader, diagnosis.positions)]))


def _model(diagnosis: Diagnosis) -> Iterator[str]:
    if stages := [f"{each.state:6} {each.name}" for each in diagnosis.grounds.stages if each.state != "not run"]:
        yield f"### Stages that were run, of {len(diagnosis.grounds.stages)}"
        yield _fenced("text", stages)
    if faults := wording.other_faults(diagnosis):
        yield "### Also seen"
        yield _items(faults)
    for plot in plots(diagnosis):
        yield f"### {plot.title}"
        yield _text(f"{plot.conclusion} {plot.scale}")
        yield _fenced("text", [f"{each.label:24} {'#' * round(20 * each.share):20} {each.value}" for each in plot.bars])


def _proof(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.grounds.probing and diagnosis.grounds.probing.probes[1:]:
        yield "### With special values as its inputs"
        yield _table(wording.PROBE_HEADINGS, [wording.probe_cells(each) for each in diagnosis.grounds.probing.probes])
    if diagnosis.repair.edits:
        yield f"### {answer.fix_title(diagnosis)}"
        yield _items(wording.edit_lines(diagnosis))
    for title, difference in wording.fixed_diffs(diagnosis, most=2):
        lines = [each.signed for _, section in diff_listings(difference) for each in excerpt(section)]
        yield _fenced("diff", [f"@@ {title} @@", *lines])


def _others(diagnosis: Diagnosis) -> Iterator[str]:
    if found := [f"{kind}: {text}" for kind, text, _ in wording.also_found(diagnosis)]:
        yield "### Also found"
        yield _items(found)


def _reproduction(diagnosis: Diagnosis, with_case: bool) -> Iterator[str]:
    replay = portable_replay(diagnosis) if with_case else diagnosis.saving.replay
    yield "### To reproduce" if replay else "### Environment"
    if replay:
        yield _fenced("sh", [wording.command_line(replay)], longest=2000)
    yield _items([f"{name}: {value}" for name, value in environment(diagnosis).items()])


def _text(text: str) -> str:
    """Any word that could be markup goes in a code span, which also suits the names that most of them are."""
    words = _WORD.findall(one_line(without_paths(text), 600))
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in words)


def _code(word: str) -> str:
    code = word.rstrip(".,;:") or word
    ticks, pad = _ticks(code, 1), " " if "`" in code else ""
    return f"{ticks}{pad}{code}{pad}{ticks}{word[len(code) :]}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _items(sentences: Sequence[str]) -> str:
    return "\n".join(f"- {_text(each)}" for each in _cut(sentences, _MOST_ITEMS))


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(_text(cell[:_LONGEST_LINE]).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows[:_MOST_ITEMS])])


def _fenced(language: str, lines: Sequence[str], longest: int = _LONGEST_LINE) -> str:
    return _block(language, [without_paths(each) for each in lines], longest)


def _block(language: str, lines: Sequence[str], longest: int = 2000) -> str:
    """For source too, in which `a /b/ c` is no path."""
    body = "\n".join(one_line(each, longest) for each in _cut(lines, _MOST_LINES))
    return f"{_ticks(body, 3)}{language}\n{body}\n{_ticks(body, 3)}"


def _cut(lines: Sequence[str], most: int) -> list[str]:
    return [*lines[:most], f"and {len(lines) - most:,} more"] if len(lines) > most else list(lines)
