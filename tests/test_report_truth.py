"""What a page says of launches, layers and tries is true, also of NaNs, infinities and what was not measured."""

import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest

import spvdbg
from spvdbg.case.compare import compare
from spvdbg.comparison.judge import Conditions, Try
from spvdbg.comparison.marks import MarkedLaunch, NewFloats
from spvdbg.comparison.run import Place
from spvdbg.diagnose.diagnosis import Magnitude, Overview
from spvdbg.report.html import diff_page, report_page
from spvdbg.report.layers import plots
from spvdbg.report.listing import script_listing
from spvdbg.report.page.elements import notable_elements, read_out
from spvdbg.report.page.heatmap import heat_map
from spvdbg.report.page.search import try_groups
from spvdbg.report.page.terms import TERMS, Glossary
from spvdbg.report.page.timeline import timeline
from spvdbg.spirv.diff.changes import diff
from spvdbg.stages.from_spirv import TirStatement
from spvdbg.tvm.testing.intermediates import Matching
from tests.miscompiler import Miscompiler, swapping
from tests.planted.fault import floats, kernel
from tests.reports import gemm_diagnosis
from tests.support import glsl, one_launch
from tests.test_survey import RISING, chain

pytestmark = pytest.mark.slow


def with_overview(verdict="overflow", **fields):
    return replace(gemm_diagnosis(), verdict=verdict, overview=Overview(**fields))


@pytest.fixture(scope="module")
def overflowing(system_lavapipe, reference):
    """Launches 1 and 4 overflow. Every entry point is called `main`."""
    square, difference, again = "y[i] = x[i] * x[i];", "y[i] = x[i] - x[63 - i];", "y[i] = (i + 2) * 3e38;"
    case = chain(RISING * 1e20, "y[i] = x[i];", square, difference, "y[i] = x[i];", again)
    case = case.with_launch(4, bindings=("b0", "b5"))
    return spvdbg.bisect(case, system_lavapipe, reference=reference, repeats=1)


def test_nans_and_infinities_are_not_shown_as_zero(overflowing):
    rows = timeline(overflowing).nearby
    assert [each.largest for each in rows[:3]] == ["6.4e+21", "inf", "NaN"]
    assert [each.error for each in rows[:3]] == ["0", "same inf", "same NaN"]


def test_a_further_overflow_is_named_and_not_blamed(overflowing):
    assert (overflowing.verdict, overflowing.launch, overflowing.coverage.faulty) == ("overflow", 1, 1)
    assert any("also overflow in main-4 (launch 4)" in each for each in overflowing.evidence)
    results = [each.result for each in timeline(overflowing).nearby]
    assert results == ["right", "overflow", "right", "right", "right, but overflows"]


def test_shaders_that_are_all_called_main_are_kept_apart(overflowing):
    marked = overflowing.overview.timeline
    assert [each.kernel for each in marked] == ["main", "main-1", "main-2", "main", "main-4"]
    later = [replace(each, place=Place(each.place.launch + 5), mark="right") for each in marked]
    kernels = timeline(replace(overflowing, overview=Overview([*marked, *later]))).kernels
    assert [(each.kernel, each.launches) for each in kernels] == [
        ("main-1", 2),
        ("main-4", 2),
        ("main", 4),
        ("main-2", 2),
    ]
    assert [each.kernel for each in kernels if each.mark == "faulty"] == ["main-1"]


def test_the_executor_is_not_compared_with_itself(reference):
    found = spvdbg.bisect(chain(floats(), "y[i] = -x[i];", "y[i] = 0;"), reference)
    assert [each.error for each in found.overview.timeline] == [None, None]
    assert timeline(found).nearby[1].largest == "no new float"  # The buffer held zeros already.
    assert "<th>error" not in report_page(found)


def test_what_was_not_measured_has_no_number():
    measured = MarkedLaunch(Place(0), "a", "permitted", "", 1e-7, (NewFloats("float32", 2.0),))
    lost = MarkedLaunch(Place(1), "b", "unexplained", "", float("inf"), (NewFloats("float32", 3.0, nans=1),))
    rest = [MarkedLaunch(Place(at), "c", "unchecked") for at in range(2, 10)]
    shown = timeline(with_overview(timeline=[measured, lost, *rest]))
    assert {each.kernel: (each.result, each.error, each.largest) for each in shown.kernels} == {
        "a": ("permitted", "1e-07", "2"),
        "b": ("unexplained", "infinite", "NaN (finite: 3)"),
        "c": ("unchecked", "not compared", "not measured"),
    }
    gaps = [(100, 100, "non-finite"), (200, 800, "unmeasured")]
    assert [each.without_number for each in shown.charts] == [gaps, gaps]


def test_an_overflowing_layer_has_the_longest_bar_and_is_never_left_out():
    layers = [Magnitude(f"layer {at}", 60000, "float16", 65504) for at in range(500)]
    layers[3] = replace(layers[3], largest=0.5, overflows=True, has_infinity=True)
    layers[4] = replace(layers[4], largest=0, has_nan=True)
    layers[499] = replace(layers[499], largest=2, also_overflows=True)
    (plot,) = plots(with_overview(magnitudes=tuple(layers)))
    assert [each.label for each in plot.bars if each.share == 1] == ["layer 3", "layer 499"]
    assert plot.bars[4].value == "NaN" and "200 of the 500" in plot.scale


def test_one_nan_in_a_layer_is_no_small_error():
    right = np.array([0, 1, 2, -np.inf], np.float32)
    matching = Matching([("masked", right), ("spoilt", right[:3])])
    matching.take(0, right)
    matching.take(1, np.array([np.nan, 1, 2], np.float32))
    (plot,) = plots(with_overview("definition-mismatch", intermediates=tuple(matching.intermediates)))
    assert [(each.share, each.is_marked) for each in plot.bars] == [(0, False), (1, True)]
    assert "spoilt is the first to depart" in plot.conclusion and "NaN" in plot.bars[1].value


def test_one_edit_that_passes_alone_and_fails_in_the_whole_is_not_in_one_table(system_lavapipe, reference):
    x = floats()
    case = chain(x, "y[i] = x[i] - 1;", "y[i] = x[i] - 2;", expected=x - 3)
    found = spvdbg.bisect(case, Miscompiler(system_lavapipe, swapping("OpFSub", "OpFAdd")), reference=reference)
    groups = try_groups(found.grounds.tries)
    whole, alone = groups[:2]
    assert whole.title.startswith("The whole case") and whole.title.endswith("the expected values")
    assert alone.title.startswith("Launch 0 alone") and alone.title.endswith("the reference executor")
    assert whole.rows[0] == alone.rows[0] == ("fails", "no change")
    assert all(len({change for _, change in each.rows}) == len(each.rows) for each in groups)


def test_the_first_try_agrees_with_the_answer_where_a_race_has_no_expected_values(system_lavapipe, reference):
    """Lavapipe runs these invocations in step, so only the reference executor is led astray."""
    shader = glsl("""layout(local_size_x = 4) in; layout(binding = 0) buffer Y { float y[]; }; shared float tile[4];
        void main() { uint i = gl_LocalInvocationIndex; tile[i] = 0; barrier();
        tile[i] = y[i]; y[i] = tile[3 - i]; }""")
    case = one_launch(shader, 1, {"y": RISING[:4]})
    found = spvdbg.bisect(case, system_lavapipe, reference=reference, repeats=1)
    assert found.latent and try_groups(found.grounds.tries)[0].rows[0] == ("passes", "no change")


def test_long_lists_of_edits_that_begin_alike_are_told_apart():
    conditions = Conditions((0,), "on a device")
    halves = [tuple((0, f"edit {each}") for each in half) for half in ((1, 2, 3, 4), (1, 5, 6, 7))]
    tries = [
        Try(conditions, halves[0], "fails"),
        Try(conditions, halves[1], "passes"),
        Try(conditions, halves[0], "fails"),
    ]
    (group,) = try_groups(tries)
    assert len({each.change for each in group.rows}) == len(group.rows) == 2


@pytest.mark.parametrize("seed", range(5))
def test_a_block_reads_out_its_worst_element(seed):
    random = np.random.default_rng(seed)
    expected = np.ones(random.integers(40, 90, 2), np.float32)
    got = np.where(random.random(expected.shape) < 0.3, random.uniform(2, 99, expected.shape), 1).astype(np.float32)
    (mismatch,) = compare({"y": got}, {"y": expected}, 0, 0).mismatches
    picture = heat_map(mismatch)
    data = json.loads(read_out(mismatch, picture, most_bytes=2000))
    height, width = data["block"]
    tops, lefts = range(0, got.shape[0], height), range(0, got.shape[1], width)
    worst = [got[top : top + height, left : left + width].max() for top in tops for left in lefts]
    assert height > 1 and np.frombuffer(base64.b64decode(data["got"]), "<f4").tolist() == worst
    assert str(got.max()) in [each.got for each in notable_elements(mismatch, picture)]


def test_the_culprit_is_marked_in_the_tir():
    tir = "def f():\n    sum_local[0] = T.float16(0.0)\n    sum_local[0] = sum_local[0] + x[i + T.int64(1)]"
    statement = TirStatement("sum.local[0] = sum.local[0] + x[i + 1]", "")
    assert [each.sign for each in script_listing(with_overview(tir=tir, statements=(statement,)))] == [" ", " ", ">"]


@pytest.mark.parametrize(
    ("first", "second", "title"),
    [
        ("/home/someone/a.spv", r"C:\Users\someone\b.spv", "a.spv → b.spv"),
        ("/home/someone/good/a.spv", "/home/someone/bad/a.spv", "good/a.spv → bad/a.spv"),
        ("good/a.spv", "bad/a.spv", "good/a.spv → bad/a.spv"),
    ],
)
def test_the_diff_page_has_no_absolute_path(first, second, title):
    shader = kernel("y[i] = x[i];")
    html = diff_page(diff(shader, shader), first, second)
    assert "someone" not in html and f"<h1>{title}</h1>" in html and "Made by" in html


def test_a_term_is_explained_once_where_it_is_first_used_in_prose():
    glossary = Glossary()
    parts = ['<p class="case">A stage.</p><pre>case</pre><code>case</code>', "<p>Cases of each stage, in a case.</p>"]
    (first, first_terms), (second, second_terms) = map(glossary.first_uses, parts)
    assert [[each.name for each in terms] for terms in (first_terms, second_terms)] == [["stage"], ["case"]]
    assert re.findall("<dfn>(.*?)</dfn>", first + second) == ["stage", "Cases"]


@pytest.mark.parametrize("term", TERMS, ids=lambda each: each.name)
def test_no_explanation_needs_another(term):
    assert {each.name for each in Glossary().first_uses(term.meaning)[1]} <= {"launch", term.name}
