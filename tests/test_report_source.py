"""A shader with debug information goes through everything, and each answer is in its author's terms."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

import spvdbg
from spvdbg.comparison.oracle import expecting
from spvdbg.reduce.reduction import reductions
from spvdbg.report.html import report_page
from spvdbg.report.json import diagnosis_json
from spvdbg.report.markdown import as_markdown
from spvdbg.report.text import as_text
from spvdbg.rewrite.edit import apply_edits, apply_to_case
from spvdbg.rewrite.from_diff import edits_from_diff
from spvdbg.rewrite.workarounds.catalogue import WORKAROUNDS
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.spirv.debug.strip import stripped
from tests.debug_builds import BUILDS, compiled, plant_with
from tests.miscompiler import Miscompiler, swapping
from tests.planted import FAULTS
from tests.support import ROOT, SHADERS, one_launch, spvdbg_json, unwritten
from tests.support import spvdbg as command
from tests.test_edits import like_tvm

pytestmark = pytest.mark.slow

WRITE, READ = "staged[me] = x[me];", "return staged[3 - me] /2/ 4;"
RACING = f"""#version 450
layout(local_size_x = 4) in;
layout(binding = 0) buffer X {{ float x[]; }};
layout(binding = 1) buffer Y {{ float y[]; }};
shared float staged[4];
float neighbour(uint me) {{
\t{READ}
}}
void main() {{
    uint me = gl_LocalInvocationID.x;
    {WRITE}
    y[me] = neighbour(me);
}}
"""
SOUND = RACING.replace(WRITE, f"{WRITE} barrier();")
X = np.float32([8, 16, 24, 32])


def case_of(source, build="glslc -g", x=X):
    return one_launch(compiled(source, build), 1, {"x": x, "y": unwritten("float32", 4)}, {"y": X[::-1] / 8})


@pytest.fixture(scope="module")
def race(reference):
    return spvdbg.bisect(case_of(RACING), reference, reference=reference)


def test_a_race_leads_with_both_lines(race):
    assert set(race.lines) == {("kernel.comp", 7, READ), ("kernel.comp", 11, WRITE)}
    assert diagnosis_json(race)["lines"] == [
        {"file": file, "line": line, "text": text} for file, line, text in race.lines
    ]
    lead = as_text(race).partition("\n- ")[0]
    for shown in (
        f"kernel.comp:7   {READ}",
        "called from kernel.comp:12",
        f"kernel.comp:11   {WRITE}",
        "is staged[me]",
    ):
        assert shown in lead
    assert f"kernel.comp:7   {READ}" in as_markdown(race).split("\n\n")[3]
    assert "compile the shader" not in as_text(race)


def test_the_report_and_the_notebook_show_the_real_source(race, visit):
    for html in (race._repr_html_(), report_page(race)):
        with visit(html) as page:
            assert READ in page.inner_text("header .lines")
            assert [each.split()[0] for each in page.locator("#culprit h3").all_inner_texts()] == [
                "kernel.comp",
                "SPIR-V",
            ]
            marked = page.locator("#culprit .views > div").first.locator("mark").all_inner_texts()
            assert [" ".join(each.split()) for each in marked] == [f"> 7 {READ}", f"> 11 {WRITE}"]
    with visit(report_page(race)) as page:
        page.locator("#culprit span[data-link]", has_text="y[me] = neighbour").hover()
        assert "OpFunctionCall" in "".join(page.locator("#culprit .linked").all_text_contents())


def test_source_stays_text(reference, visit):
    hostile = "</code><script>alert(1)</script> ``` \x1b[2J \u202e"
    source = RACING.replace(WRITE, f"{WRITE} // {hostile}").replace("void main", '#line 9 "<img src=x>"\nvoid main')
    source = source.replace("450", "450\n#extension GL_GOOGLE_cpp_style_line_directive : require")
    found = spvdbg.bisect(case_of(source), reference, reference=reference)
    assert ("<img src=x>", 11, f"{WRITE} // {hostile}") in found.lines
    for view in (as_text(found), as_markdown(found), report_page(found)):
        assert "\\x1b[2J" in view and not re.search("[\x1b\u202e]", view)
    assert not re.search("<script|<img", MarkdownIt().render(as_markdown(found)))
    with visit(report_page(found)) as page:
        assert page.locator("script").count() == 1 and page.locator("img[src=x]").count() == 0


def test_a_file_that_the_shader_names_is_never_read(race, reference, tmp_path):
    (file := tmp_path / "kernel.comp").write_text("on the disk\n" * 20)
    text = re.sub(r'(?s)(OpSource GLSL 450 %\d+) ".*?"', r"\1", race.shader.text)
    (tmp_path / "a.spvasm").write_text(text.replace('"kernel.comp"', json.dumps(file.as_posix())))
    case = race.case.with_shader(race.shader, spvdbg.load_module(tmp_path / "a.spvasm"))
    found = spvdbg.bisect(case, reference, reference=reference)
    assert {(each.line, each.text) for each in found.lines} == {(7, ""), (11, "")}
    assert "on the disk" not in report_page(found) and str(tmp_path) not in report_page(found) + as_markdown(found)


def test_without_debug_information_one_line_says_how_to_get_it_unless_tvm_made_the_shader(reference):
    found = spvdbg.bisect(FAULTS["barrier_missing_after_staging"].build(True), reference, reference=reference)
    assert diagnosis_json(found)["lines"] == []
    for view in (as_text(found), as_markdown(found), report_page(found)):
        assert view.count("compile the shader with glslc -g.") == 1
    found = spvdbg.bisect(spvdbg.load_case(SHADERS / "forgiven-race"), reference, reference=reference)
    assert found.positions and "compile the shader" not in as_text(found)


def test_slangs_race(reference):
    case = one_launch(spvdbg.load_module(ROOT / "tests/slang/neighbour.spvasm"), 1, {"x": X}, {"x": X[::-1]})
    found = spvdbg.bisect(case, reference, reference=reference)
    assert (found.verdict, {each.line for each in found.lines}) == ("undefined-behaviour", {6, 11})
    assert spvdbg.bisect(found.mended, reference, reference=reference).verdict == "pass"


def test_run_assertions_lint_and_trace_give_lines(tmp_path):
    def output(case, name, *flags):
        spvdbg.save_case(case, tmp_path)
        return command(name, tmp_path, *flags).stdout, spvdbg_json(name, tmp_path, *flags)

    on_reference = "--device", "reference"
    text, fields = output(case_of(SOUND, x=X[:3]), "run", "--assertions", *on_reference)
    assert f"kernel.comp:11   {WRITE}" in text.partition("assertion")[2]
    assert fields["assertions"]["failures"][0]["lines"][0]["line"] == 11
    text, fields = output(case_of(RACING), "run", *on_reference)
    assert text.index("kernel.comp:7") < text.index("no barrier")
    assert {line["line"] for each in fields["findings"] if each["kind"] == "race" for line in each["lines"]} == {7, 11}
    text, fields = output(case_of(SOUND, BUILDS[1]).with_launch(0, bindings=("x",)), "lint", *on_reference)
    assert "kernel.comp:4   layout(binding = 1)" in text and fields["violations"][0]["lines"][0]["line"] == 4
    text, fields = output(case_of(SOUND.replace("/2/ 4", "/ 0.0 * 0.0")), "trace", "--nan", *on_reference)
    assert text.split("\n\n")[1].startswith("  kernel.comp:7   return") and fields["steps"][0]["line"]["line"] == 7


@pytest.mark.parametrize("build", BUILDS)
def test_a_driver_bug_is_traced_to_its_line_worked_round_and_reduced(build, reference):
    source = SOUND.replace("/2/ 4", "* (int(me) - 9 < 0 ? 0.125 : 1)")
    case, device = case_of(source, build), Miscompiler(reference, swapping("OpSLessThan", "OpULessThan"))
    found = spvdbg.bisect(case, device, reference=reference)
    assert (found.verdict, [each.line for each in found.lines]) == ("driver-bug", [7]), found.summary
    assert found.mended_shader.complaint is None and lines_of(found.mended_shader)
    if build == BUILDS[-1]:
        smallest = next(each for each in reductions(case, device, reference, 1) if each.after.instructions < 20)
        assert "Debug" not in smallest.case.launches[0].shader.text


@pytest.mark.parametrize("name", ["scan_in_place", "local_array_too_short", "barrier_inside_the_if"])
def test_a_fix_is_found_as_it_is_without_debug_information(name, reference, monkeypatch):
    plant_with(BUILDS[-1], monkeypatch)
    found = spvdbg.bisect(FAULTS[name].build(True), reference, reference=reference)
    assert (found.verdict, bool(found.lines), found.mended_shader.complaint) == (FAULTS[name].verdict, True, None)


@pytest.mark.parametrize("build", BUILDS)
def test_the_same_workarounds_are_offered_and_keep_the_result(build, reference, monkeypatch):
    plant_with(build, monkeypatch)
    case = like_tvm()
    case, shader = expecting(case, reference.run(case)), case.launches[0].shader
    for kind, finder in WORKAROUNDS.items():
        edits = list(finder(shader, "main"))
        assert len(edits) == len(list(finder(stripped(shader), "main"))), kind
        assert not edits or apply_edits(shader, edits).complaint is None, kind
        if kind in ("round-trip", "initialise"):
            edited = replace(apply_to_case(case, 0, edits), expected={})
            assert np.array_equal(reference.run(edited).buffers["y"], case.expected["y"])


@pytest.mark.parametrize("build", BUILDS)
def test_a_diff_sees_the_code_and_not_where_it_stands(build):
    shader, moved = compiled(SOUND, build), SOUND.replace("shared", "// a remark\n\n\nshared")
    assert not spvdbg.diff(shader, compiled(moved, build))
    other = compiled(moved.replace("3 - me", "2 - me"), build)
    assert 0 < len(spvdbg.diff(shader, other).changes) < 4
    edited = apply_edits(shader, edits_from_diff(shader, other))
    assert edited.complaint is None and not any(row.section == "code" for row in spvdbg.diff(edited, other).changes)
