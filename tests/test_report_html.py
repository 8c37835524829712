import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from spvdbg.report import answer
from spvdbg.report.html import diff_page, report_page
from spvdbg.report.page.heatmap import heat_map
from spvdbg.report.page.tiles import workgroup_starts
from spvdbg.spirv.diff.changes import diff
from spvdbg.spirv.module import Module
from tests.reports import HOSTILE, gemm_diagnosis, long_model, long_timeline
from tests.support import SHADERS, glsl, one_launch, replaced, unwritten

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def diagnosis():
    return gemm_diagnosis()


def test_report_has_its_parts_in_order(visit, diagnosis):
    with visit(report_page(diagnosis)) as page:
        assert page.inner_text("h1").split()[0] == "driver-bug"
        assert "(simulated)" in page.inner_text("header .content")
        sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
        assert sections == ["culprit", "next", "wrong", "probes", "fix", "also", "search", "replay"]
        assert [each.split()[0] for each in page.locator("#culprit h3").all_inner_texts()] == ["TIR", "SPIR-V", "GLSL"]
        spirv, source = page.locator("#culprit mark").all_inner_texts()
        assert "OpFMul" in spirv
        assert "B_tile" in source
        assert page.eval_on_selector("img", "image => image.naturalWidth") > 100
        assert page.inner_text("#replay .command") == "spvdbg bisect gemm_kernel"


def test_a_stranger_is_told_what_made_it_and_what_its_terms_mean(visit):
    with visit(report_page(long_model())) as page:
        assert page.inner_text("main").startswith("Made by spvdbg")
        explained = page.locator(".terms b").all_inner_texts()
        assert {"wrong-codegen", "launch", "simulated", "case", "stage", "reference executor"} <= set(explained)
        assert len(explained) == len(set(explained))
        for part in page.locator("header, section").all():
            assert part.locator("dfn").count() == part.locator(".terms p:visible").count()


def test_the_page_says_what_the_terminal_says_and_where_to_run_each_command(visit, diagnosis):
    with visit(report_page(diagnosis, with_case=True)) as page:
        said = page.inner_text("header .content")
        brief = [answer.where(diagnosis), answer.who_fixes(diagnosis), *answer.fix_in_brief(diagnosis)]
        assert [said.count(each) for each in (diagnosis.summary, *brief, *diagnosis.evidence)] == [1] * 5
        with_commands = page.locator("section:has(.command)").all_inner_texts()
        assert ["the folder that holds this report" in each for each in with_commands] == [True, True]


def test_unchanged_lines_fold(visit, diagnosis):
    with visit(report_page(diagnosis)) as page:
        start = page.locator("#fix pre > span", has_text="OpFunction %")
        assert page.locator("#fix del").is_visible()
        assert page.locator("#fix ins").is_visible()
        assert not start.is_visible()
        page.locator("#fix .listing summary").first.click()
        assert start.is_visible()
        page.locator("#fix .listing summary").first.click()
        assert not start.is_visible()


def test_ids_light_up_their_uses(visit, diagnosis):
    shader = diagnosis.shader
    operand = shader.instructions[diagnosis.positions[0]].id_at(0)
    with visit(report_page(diagnosis)) as page:
        page.locator("#culprit mark var", has_text=f"%{operand}").hover()
        assert page.locator("#culprit var.lit").all_text_contents() == [f"%{operand}"] * (1 + len(shader.uses[operand]))
        assert page.locator("#fix ins var.lit").count() == 1
        assert page.inner_text("#definition") == str(shader.definition(operand))
        page.hover("h1")
        assert page.locator(".lit").count() == 0
        page.locator("#culprit mark var").first.click()
        page.hover("h1")
        assert set(page.locator("var.lit").all_text_contents()) == {f"%{diagnosis.ids[0]}"}
        assert page.locator("summary.lit").count() > 0


@pytest.mark.parametrize("name", [HOSTILE, '"></title></style><img src=x onerror=alert(1)>'])
def test_names_stay_text(visit, name):
    hostile = gemm_diagnosis(name)
    with visit(report_page(hostile)) as page:
        for part in ("h1", "#culprit", "#wrong", "#probes", "#search", "#also", "#replay"):
            assert name in page.text_content(part)
        assert name in page.title()
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 1)


def test_diff_page(visit):
    a, b = gemm_diagnosis().shader, gemm_diagnosis(HOSTILE).mended_shader
    with visit(diff_page(diff(a, b), "a.spv", HOSTILE)) as page:
        assert page.inner_text("h1") == f"a.spv → {HOSTILE}"
        assert page.locator("h3").all_inner_texts() == ["entry points", "code", "names"]
        assert HOSTILE in page.locator("ins").first.inner_text()
        page.locator("del var").first.hover()
        assert page.locator("var.lit").count() >= 2


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_both_schemes_and_a_narrow_screen(visit, diagnosis, scheme, is_dark):
    with visit(report_page(diagnosis), color_scheme=scheme, viewport={"width": 420, "height": 300}) as page:
        brightness = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L"))
        assert (np.median(brightness) < 100) == is_dark
        assert np.ptp(brightness) > 150
        assert page.evaluate("document.documentElement.scrollWidth") <= 420


def test_notebook_views_need_no_script(visit):
    hostile = gemm_diagnosis(HOSTILE)
    renamed = diff(gemm_diagnosis().shader, hostile.shader)
    cells = [
        each._repr_html_()
        for each in (hostile, hostile.shader, hostile.grounds.probing, hostile.grounds.comparison, renamed)
    ]
    with visit("<!DOCTYPE html><meta charset='utf-8'>" + "".join(cells)) as page:
        assert page.locator("script").count() == 0
        assert [HOSTILE in text for text in page.locator(".spvdbg").all_inner_texts()] == [True] * 5


def test_huge_result_stays_under_two_megabytes(diagnosis):
    body = "".join(f"y[{index}] = y[{index + 1}] * {index}.5 + y[0];" for index in range(2500))
    shader = glsl(f"layout(binding = 0) buffer Y {{ float y[]; }}; void main() {{ {body} }}")
    assert len(shader.instructions) > 20_000
    mended = Module((each._replace(opcode=each.opcode.replace("FMul", "FDiv")) for each in shader.instructions), (1, 3))
    noise = np.random.default_rng(0).choice(np.array([1, 1.0001, 1.01, 2, np.nan], np.float32), (4096, 4096))
    got = {"y": noise, "a": noise[:400, :640], "b": noise[400:800, :640], "c": noise[800:1200, :640]}
    case = one_launch(shader, 1, {name: unwritten("float32", *each.shape) for name, each in got.items()})
    comparison = compare(got, {name: np.ones_like(each) for name, each in got.items()}, 0, 0)
    huge = replace(
        diagnosis,
        case=case,
        location=replace(diagnosis.location, positions=(15_000,)),
        repair=replace(diagnosis.repair, case=case.with_shader(shader, mended), edits=diagnosis.repair.edits * 2500),
        grounds=replace(diagnosis.grounds, comparison=comparison, tries=diagnosis.grounds.tries * 5000),
        overview=replace(diagnosis.overview, tir="x = 1\n" * 50_000, timeline=long_timeline(50_000)),
        also_seen=replace(diagnosis.also_seen, kernels=long_model().also_seen.kernels * 100),
    )
    html = report_page(huge)
    assert len(html.encode()) < 2_000_000
    assert html.count("<mark") == 2
    assert len(diff_page(diff(shader, mended), "a", "b").encode()) < 2_000_000


def test_invalid_shader_is_shown_without_glsl(diagnosis):
    _, branch = next(diagnosis.shader.find("OpBranch"))
    broken = replaced(diagnosis.shader, str(branch), "OpBranch %9999")
    html = report_page(replace(diagnosis, case=diagnosis.case.with_shader(diagnosis.shader, broken)))
    assert "%9999" in html
    assert "<h3>GLSL" not in html


def pixels_of(picture):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.source.partition(",")[2]))))


def test_heat_map_draws_workgroup_borders(diagnosis):
    starts = workgroup_starts(diagnosis.case, "gemm_kernel")
    assert starts.tolist() == [0, 64, 64 * 128, 64 * 128 + 64]
    picture = heat_map(diagnosis.grounds.comparison.mismatches[0], starts)
    counts = {meaning: count for meaning, _, count in picture.legend}
    assert counts == {"right": 4096, "off by 10% or more": 4096, "never written": 8192}
    plain, middle = heat_map(diagnosis.grounds.comparison.mismatches[0]), picture.width // 2
    rows, columns = np.nonzero(pixels_of(picture) != pixels_of(plain))
    assert rows.size == 2 * picture.width - 1
    assert ((rows == middle) | (columns == middle)).all()


@pytest.mark.parametrize("shape", [(), (1,), (1000,), (3, 100_000), (100_000, 3), (2048, 2048), (5, 7, 1)])
def test_one_wrong_element_shows_at_any_shape(shape):
    expected = np.zeros(shape, np.int32)
    got = expected.copy()
    got.reshape(-1)[-1] = 1
    picture = heat_map(compare({"y": got}, {"y": expected}, 0, 0).mismatches[0])
    assert 3 in pixels_of(picture)
    assert 20 <= picture.width <= 640
    assert 20 <= picture.height <= 400


def test_workgroups_are_not_guessed():
    softmax = load_case(SHADERS / "softmax-dynamic")
    assert workgroup_starts(softmax, softmax.outputs[0]).tolist() == [0, 32, 64, 96, 128, 160]
    scatter = glsl("layout(binding = 0) buffer Y { int y[]; }; void main() { y[y[gl_WorkGroupID.x]] = 1; }")
    assert workgroup_starts(one_launch(scatter, 4, {"y": np.arange(8, dtype=np.int32)}), "y") is None
