"""The report in a real browser, by pointer and by keyboard, and its folder on another machine."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import spvdbg
from spvdbg.case.compare import compare
from spvdbg.comparison.marks import Coverage
from spvdbg.diagnose.diagnosis import Diagnosis, Grounds, Magnitude
from spvdbg.report.advice import next_steps
from spvdbg.report.html import diff_page, report_page
from spvdbg.report.markdown import as_markdown
from spvdbg.report.wording import fixed_diffs
from spvdbg.spirv.debug.strip import stripped
from spvdbg.spirv.diff.changes import diff
from tests.reports import gemm_diagnosis, long_model
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg_json, unwritten
from tests.support import spvdbg as command

pytestmark = pytest.mark.slow

# The least contrast of any visible text against all that lies behind it.
_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const paint = (colour) => { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); };
  const luminance = () => [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3).map((each) => each / 255)
    .map((each) => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4)
    .reduce((sum, each, at) => sum + each * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (each) => { if (each) { behind(each.parentElement); paint(getComputedStyle(each).backgroundColor); } };
  return [...document.querySelectorAll("main *")]
    .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.nodeValue?.trim()))
    .map((each) => {
      behind(each);
      const paper = luminance();
      paint(getComputedStyle(each).color);
      return [Math.max(paper / luminance(), luminance() / paper), each.outerHTML.slice(0, 80)];
    }).sort((a, b) => a[0] - b[0])[0];
}"""

_HAS_SCROLLED = """(element) => new Promise((resolve, reject) => {
  setInterval(() => element.scrollLeft > 0 && resolve(), 20);
  setTimeout(() => reject(new Error("It did not scroll.")), 20000);
})"""


@pytest.fixture(scope="module")
def model_page():
    return report_page(long_model())


def point_at(page, selector, across, down):
    element = page.locator(selector).first
    box = element.bounding_box()
    element.hover(position={"x": across * box["width"], "y": down * box["height"]})


def test_the_timeline_has_every_launch_and_every_faulty_kernel(visit, model_page):
    with visit(model_page) as page:
        assert "launch 4321, kernel_3, layers.5; wrong-codegen; error: 0.5" in page.inner_text("#timeline output")
        page.focus("#timeline input")
        page.keyboard.press("ArrowRight")
        assert page.inner_text("#timeline output").startswith("launch 4322, kernel_4")
        point_at(page, "#timeline svg", 0.9, 0.5)
        assert abs(int(re.search(r"\d+", page.inner_text("#timeline output"))[0]) - 9000) < 30
        assert page.locator("#timeline svg").last.locator(".fault").count() == 2
        assert page.locator("#faulty li").count() == 1  # The other is the answer.
        assert page.locator(".bands span").count() == 12


def test_the_stages_lead_to_code_that_is_linked_across_languages(visit, model_page):
    with visit(model_page) as page:
        assert page.locator(".stages .state").all_inner_texts() == ["right", "not run", "right", "wrong", "wrong"]
        page.click(".stages a")
        assert page.url.endswith("#culprit")
        page.hover("#culprit ins")
        linked = " ".join(page.locator("#culprit pre > .linked").all_text_contents())
        assert "OpFMul" in linked and "B_tile" in linked
        page.click("#unfold")
        page.locator("#culprit pre > span", has_text="OpControlBarrier").first.hover()
        assert "barrier()" in page.locator("#culprit pre > .linked").last.inner_text()


@pytest.mark.parametrize(("shape", "dtype"), [((20, 30), "float32"), ((6, 5, 40), "int64"), ((900, 1300), "float16")])
def test_a_heat_map_reads_out_its_elements(shape, dtype, visit):
    expected = np.full(shape, 3, dtype)
    (got := expected.copy()).reshape(-1)[[1, -1]] = 4, 70
    found = replace(gemm_diagnosis(), grounds=Grounds(comparison=compare({"y": got}, {"y": expected}, 0, 0)))
    last = f"y{[each - 1 for each in shape]}"
    with visit(report_page(found)) as page:
        point_at(page, ".picture", 0.997, 0.997)
        assert page.inner_text("#wrong output").startswith(f"{last} is 70, expected 3")
        point_at(page, ".picture", 0.002, 0.002)
        page.focus(".picture")
        page.keyboard.press("ArrowRight" if expected.size < 10_000 else "ArrowLeft")
        assert page.inner_text("#wrong output").startswith(f"y{[0] * (len(shape) - 1) + [1]} is 4, expected 3")
        assert page.locator("#wrong .axis").first.inner_text().split() == ["column", "0", str(shape[-1] - 1)]
        assert last in page.inner_text("table.elements") and "+67" in page.inner_text("table.elements")


def test_a_tap_reads_what_is_under_the_finger(visit, model_page):
    with visit(model_page, has_touch=True, viewport={"width": 400, "height": 700}) as page:
        for selector in (".picture", "#timeline svg"):
            box = page.locator(selector).first.bounding_box()
            page.locator(selector).first.tap(position={"x": 0.75 * box["width"], "y": 0.75 * box["height"]})
        row, column = map(int, re.search(r"\[(\d+), (\d+)\]", page.inner_text("#wrong output")).groups())
        assert abs(row - 96) <= 1 and abs(column - 96) <= 1
        assert abs(int(re.search(r"\d+", page.inner_text("#timeline output"))[0]) - 7500) < 60


def test_at_400_pixels_each_fault_is_in_sight_and_keys_reach_the_rest(visit):
    found = long_model()
    marked = [replace(each, kernel=f"fused_{'reshape_' * 8}{each.kernel}") for each in found.overview.timeline]
    layers = (Magnitude("model.decoder.layers.11.self_attention.output", 9, "float16", 65504, overflows=True),)
    found = replace(found, verdict="overflow", overview=replace(found.overview, timeline=marked, magnitudes=layers))
    with visit(report_page(found), viewport={"width": 400, "height": 700}) as page:
        page.click("#unfold")
        edges = page.eval_on_selector_all("td.bad, .bad td", "all => all.map(td => td.getBoundingClientRect().right)")
        assert len(edges) > 6 and max(edges) <= 400
        for scroller in ("#timeline details:last-of-type .wide[tabindex='0']", "#culprit .listing >> nth=2"):
            page.locator(scroller).focus()
            page.keyboard.press("ArrowRight")
            page.locator(scroller).evaluate(_HAS_SCROLLED)


def test_everything_works_by_keyboard(visit, model_page):
    with visit(model_page) as page:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert page.locator("details:not([open])").count() == 0
        page.keyboard.press("Tab")
        assert "OpFMul" in page.inner_text("#definition")  # the id in the headline
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator("button:focus").count():
                break
        page.keyboard.press("Enter")
        assert page.inner_text(":focus") == "Copied"
        assert (
            page.evaluate("getSelection().toString()").strip() == "spvdbg run fixed --device reference:fuse --no-checks"
        )
        page.locator("#culprit .listing").nth(1).focus()
        for key in ["ArrowDown"] * 3 + ["ArrowUp"]:
            page.keyboard.press(key)
        assert page.inner_text(":focus").strip().startswith(str(long_model().shader.instructions[1]))
        page.locator("#culprit mark").first.evaluate("line => { line.tabIndex = -1; line.focus(); }")
        page.keyboard.press("ArrowRight")
        assert "OpFMul" in page.inner_text("#definition")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_contrast_and_numbers_stay_whole_at_400_pixels(scheme, visit, model_page):
    with visit(model_page, color_scheme=scheme, viewport={"width": 400, "height": 700}) as page:
        page.click("#unfold")
        ratio, element = page.evaluate(_CONTRAST)
        assert ratio >= 4.5, element
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        lines = (
            "cell => { const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length; }"
        )
        assert max(page.eval_on_selector_all("td.data", f"all => all.map({lines})")) == 1


def test_a_plus_line_shows_the_new_definition(visit):
    old = gemm_diagnosis().shader
    _, multiply = next(old.find("OpFMul"))
    with visit(
        diff_page(diff(old, replaced(old, str(multiply), str(multiply._replace(opcode="OpFAdd")))), "a", "b")
    ) as page:
        for side, opcode in (("ins", "OpFAdd"), ("del", "OpFMul")):
            page.locator(f"{side} var").first.hover()
            assert opcode in page.inner_text("#definition")
        assert page.inner_text("h1 + p").startswith("Instructions: 1 changed")


def test_the_diff_is_of_the_very_shader_that_is_fixed(reference):
    shader = glsl("""layout(local_size_x = 8) in; layout(binding = 0) buffer Y { float y[]; }; shared float tile[6];
        void main() { uint i = gl_LocalInvocationIndex; tile[i] = i; barrier(); y[i] = tile[7 - i]; }""")
    case = one_launch(shader, 1, {"y": unwritten("float32", 8)}, {"y": np.arange(8, dtype="f4")[::-1]})
    found = spvdbg.bisect(case, reference)
    ((_, shown),) = fixed_diffs(found, 1)
    fixed = stripped(found.mended_shader)
    assert sorted(str(row.new) for row in shown.rows if row.new) == sorted(map(str, fixed.instructions))


def test_a_next_step_suits_the_cause(reference):
    short = spvdbg.bisect(spvdbg.load_case(SHADERS / "matmul-half-launched"), reference)
    assert [each.command[1:2] for each in next_steps(short)] == [(), ("run",)]
    no_launch = Diagnosis("unknown", "No launch.", reference.info, spvdbg.Case({}, ()), Coverage())
    assert [each.command for each in next_steps(no_launch)] == [("spvdbg", "doctor")]


def test_no_absolute_path_is_in_a_report():
    found = gemm_diagnosis()
    context = {"Launched by": "/home/someone/work/test_model.py:3", "And": r"C:\Users\someone\model.py:4"}
    saving = replace(found.saving, replay=("spvdbg", "bisect", "/home/someone/case"))
    found = replace(found, overview=replace(found.overview, context=context), saving=saving)
    for text in (report_page(found), as_markdown(found)):
        assert "someone" not in text and "test_model.py:3" in text


def test_the_folder_travels_and_its_commands_run_there(tmp_path):
    first = spvdbg_json(
        "bisect", SHADERS / "gemm-stray-block-small", "--device", "reference:alias-blocks", "--out", tmp_path / "made"
    )
    moved = shutil.move(tmp_path / "made", tmp_path / "elsewhere")
    text = (moved / "report.md").read_text(encoding="utf-8")
    assert str(tmp_path) not in text and str(SHADERS) not in text + (moved / "report.html").read_text(encoding="utf-8")
    lines = re.findall(r"```sh\nspvdbg (.*)\n", text)
    assert [command(*each.split(), cwd=moved).returncode for each in lines] == [0, 1]
    again = json.loads((moved / "spvdbg-out" / "case" / "diagnosis.json").read_text(encoding="utf-8"))
    assert (again["verdict"], again["ids"]) == (first["verdict"], first["ids"])


def test_of_a_long_program_only_the_suspect_travels(tmp_path):
    source = "layout(local_size_x = 8) in; layout(binding = 0) buffer Y { float y[]; }; void main() { y[%s] += 1; }"
    right, overrun, race = (
        glsl(source % each) for each in ("gl_LocalInvocationIndex", "gl_LocalInvocationIndex + 1", 0)
    )
    case = one_launch(right, 1, {"y": np.zeros(8, "f4")})
    case = case.with_steps(case.launches * 200).with_launch(120, shader=overrun).with_launch(150, shader=race)
    spvdbg.save_case(case, tmp_path / "long")
    found = spvdbg_json("bisect", tmp_path / "long", "--device", "reference", "--out", tmp_path / "out")
    assert [each["place"]["launch"] for each in found["faulty"]] == [120, 150]
    assert 'id="timeline"' in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    (suspect,) = spvdbg.load_case(tmp_path / "out" / "case").launches
    assert suspect.shader == overrun
