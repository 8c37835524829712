"""Pages that need no network, and the parts that notebooks share with them."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import groupby
from pathlib import PureWindowsPath
from typing import NamedTuple

from jinja2 import Environment, FileSystemBytecodeCache, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from spvdbg import __version__
from spvdbg.case.compare import Comparison, Mismatch
from spvdbg.case.model import Case
from spvdbg.diagnose.diagnosis import Diagnosis, StageState
from spvdbg.report import answer, wording
from spvdbg.report.advice import next_steps, portable_replay, where_to_run
from spvdbg.report.environment import environment
from spvdbg.report.layers import plots
from spvdbg.report.listing import Line, decompiled_listings, diff_listings, script_listing, source_listings
from spvdbg.report.page.elements import ShownElement, notable_elements, read_out
from spvdbg.report.page.heatmap import HeatMap, heat_map
from spvdbg.report.page.markup import Lister
from spvdbg.report.page.search import MOST_TRIES, try_groups
from spvdbg.report.page.terms import Glossary
from spvdbg.report.page.tiles import workgroup_starts
from spvdbg.report.page.timeline import timeline
from spvdbg.report.plain import one_line, without_paths
from spvdbg.report.source import compile_hints, quotations, shown_text
from spvdbg.spirv.diff.changes import Diff

# With three maps of at most 170 kB, a timeline and the templates' limits on lists, these keep a report under 2 MB.
_SPIRV_BYTES, _GLSL_BYTES, _TIR_BYTES, _DIFF_BYTES, _READ_OUT_BYTES = 190_000, 90_000, 50_000, 240_000, 300_000
_DIFF_PAGE_BYTES = 1_800_000
_SHARE_FOR_A_CELL = 0.05  # A notebook holds many outputs, and is often kept under version control.
_MOST_MAPS = 3
_MOST_DIFFS = 8
_MOST_STAGES = 300


class Picture(NamedTuple):
    mismatch: Mismatch
    map: HeatMap
    elements: list[ShownElement]
    read_out: Markup


class CodeView(NamedTuple):
    title: str
    remark: str
    listing: Markup
    is_marked: bool
    """Some of its lines are at fault."""
    is_wide: bool = False
    """Source has long lines, and gets a row to itself."""


def report_page(diagnosis: Diagnosis, with_case: bool = False) -> str:
    """`with_case` if the case lies beside it."""
    title = f"{diagnosis.verdict}: {diagnosis.summary}"
    return whole_page(title, diagnosis_body(diagnosis, with_case))


def diff_page(difference: Diff, first: str, second: str) -> str:
    """`first` and `second` are the shaders' files."""
    title = " → ".join(_told_apart(first, second))
    sections = diff_sections(difference, Lister(_DIFF_PAGE_BYTES))
    return whole_page(title, fill("diff_page.html", title=title, sections=sections, difference=difference))


def _told_apart(first: str, second: str) -> tuple[str, str]:
    """An absolute path is cut down to its last part, or its last two if that is what tells them apart."""

    def tail(file: str, count: int) -> str:
        path = PureWindowsPath(file)  # which takes either kind of slash
        return "/".join(path.parts[1:][-count:]) if path.root else file

    count = 2 if tail(first, 1) == tail(second, 1) else 1
    return tail(first, count), tail(second, count)


def diagnosis_body(diagnosis: Diagnosis, with_case: bool = False, is_cell: bool = False) -> Markup:
    """A notebook's cell has less room for folded lines, no script and no margin."""
    share = _SHARE_FOR_A_CELL if is_cell else 1
    diffs = wording.fixed_diffs(diagnosis, _MOST_DIFFS)
    allowance = int(_DIFF_BYTES * share) // max(len(diffs), 1)
    launches, views = timeline(diagnosis), list(_views(diagnosis, share))
    return fill(
        "diagnosis.html",
        diagnosis=diagnosis,
        glossary=Glossary(()) if is_cell else Glossary(),
        facts=answer.facts(diagnosis) if is_cell else answer.proof(diagnosis),
        with_case=with_case,
        is_cell=is_cell,
        replay=portable_replay(diagnosis) if with_case else diagnosis.saving.replay,
        searches=try_groups(diagnosis.grounds.tries),
        tries_left_out=max(len(diagnosis.grounds.tries) - MOST_TRIES, 0),
        steps=next_steps(diagnosis),
        where_to_run=where_to_run(diagnosis),
        quoted=[each for each in quotations(diagnosis.shader, diagnosis.positions) if each.line],
        hints=compile_hints([(diagnosis.shader, diagnosis.positions)]),
        views=views,
        is_marked=any(each.is_marked for each in views),
        stage_runs=_stage_runs(diagnosis.grounds.stages),
        timeline=launches,
        timeline_data=_attribute(launches.data if launches and not is_cell else ""),
        maps=pictures(diagnosis.grounds.comparison, diagnosis.case, 0 if is_cell else _READ_OUT_BYTES),
        diffs=[(title, each, diff_sections(each, Lister(allowance))) for title, each in diffs],
    )


def pictures(comparison: Comparison | None, case: Case | None = None, read_out_bytes: int = 0) -> list[Picture]:
    shown, found = comparison.mismatches[:_MOST_MAPS] if comparison else (), []
    for each in shown:
        map_ = heat_map(each, workgroup_starts(case, each.buffer) if case else None)
        data = read_out(each, map_, read_out_bytes // len(shown)) if read_out_bytes else ""
        found.append(Picture(each, map_, notable_elements(each, map_), _attribute(data)))
    return found


def _attribute(data: str) -> Markup:
    """For single quotes, which spare JSON's own."""
    return Markup(data.replace("&", "&amp;").replace("'", "&#39;").replace("<", "&lt;").replace(">", "&gt;"))


def _with_ids(sentence: str) -> Markup:
    """Its ids respond as a listing's do."""
    text = str(escape(one_line(without_paths(sentence), 1000)))
    return Markup(re.sub(r"%\d+\b", r'<var tabindex="0">\g<0></var>', text))


def _as_written(source: str) -> Markup:
    """Nothing in it is taken for a path."""
    return escape(one_line(shown_text(source)))


def diff_sections(difference: Diff, lister: Lister) -> list[tuple[str, Markup]]:
    """The changes of every section are paid for before any fold."""
    sections = list(diff_listings(difference))
    return list(zip([name for name, _ in sections], lister.several([lines for _, lines in sections]), strict=True))


def _stage_runs(stages: Sequence[StageState]) -> list[tuple[str, list[tuple[int, str]]]]:
    """Stages in a row that have one state, each with its index."""
    runs = groupby(enumerate(stages[:_MOST_STAGES]), lambda pair: pair[1].state)
    return [(state, [(index, stage.name[:80]) for index, stage in run]) for state, run in runs]


def _views(diagnosis: Diagnosis, share: float) -> Iterator[CodeView]:
    """The nearest to the author comes first."""

    def view(title: str, remark: str, lines: Sequence[Line], room: float, language: str) -> CodeView:
        is_marked = any(each.sign != " " for each in lines)
        return CodeView(title, remark, Lister(int(room * share), language)(lines), is_marked)

    if script := script_listing(diagnosis):
        is_diff = any(each.sign in "+-" for each in script)
        remark = "before (-) and after (+) the pass" if is_diff else "as TVM had it"
        yield view("TVMScript" if is_diff else "TIR", remark, script, _TIR_BYTES, "python")._replace(is_wide=True)
    if shader := diagnosis.shader:
        spirv, files = source_listings(shader, diagnosis.positions)
        for file, lines in files.items():
            language = "hlsl" if file.endswith((".hlsl", ".hlsli", ".slang")) else "glsl"
            source = view(file, "from the shader's debug information", lines, _GLSL_BYTES / len(files), language)
            yield source._replace(is_wide=True)
        glsl: list[Line] = []
        if not files:
            spirv, glsl = decompiled_listings(shader, diagnosis.entry or "", diagnosis.positions)
        yield view("SPIR-V", "as the driver is given it", spirv, _SPIRV_BYTES, "spirv")
        if glsl:
            yield view("GLSL", "decompiled from that SPIR-V", glsl, _GLSL_BYTES, "glsl")


def whole_page(title: str, body: Markup) -> str:
    script = asset("listings.js") + asset("pictures.js") + asset("buttons.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    style = asset("page.css") + asset("parts.css")
    return str(
        fill("page.html", title=title, body=body, version=__version__, style=style, script=script, script_digest=digest)
    )


def fill(template: str, **values: object) -> Markup:
    return Markup(_jinja().get_template(template).render(values))


def asset(name: str) -> Markup:
    return Markup(files("spvdbg.report").joinpath("templates").joinpath(name).read_text(encoding="utf-8"))


@cache
def _jinja() -> Environment:
    def finalize(value: object) -> object:
        return value if isinstance(value, Markup) else one_line(without_paths(str(value)), 1000)

    jinja = Environment(
        loader=FunctionLoader(lambda name: str(asset(name))),
        bytecode_cache=FileSystemBytecodeCache(pattern="spvdbg-%s.cache"),  # compiling takes longer than rendering
        autoescape=True,
        undefined=StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals["answer"] = answer
    jinja.globals |= {"wording": wording, "environment": environment, "counted": wording.counted, "plots": plots}
    jinja.filters |= {"with_ids": _with_ids, "as_written": _as_written}
    return jinja
