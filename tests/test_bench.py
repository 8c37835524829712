import numpy as np
import pytest

from spvdbg.case.compare import Comparison
from spvdbg.case.writer import save_case
from spvdbg.diagnose.bench import Bench, Timing, bench, median_interval
from spvdbg.report.commands.bench import write_bench
from spvdbg.report.terminal import Page
from tests.reports import DEVICE
from tests.support import SHADERS, glsl, one_launch, spvdbg, spvdbg_json, unwritten


def doubling(expression):
    buffers = "layout(binding = 0) buffer X { int x[]; }; layout(binding = 1) buffer Y { int y[]; };"
    shader = glsl(f"{buffers} void main() {{ uint i = gl_WorkGroupID.x; y[i] = {expression}; }}")
    return one_launch(shader, 8, {"x": np.arange(8, dtype=np.int32), "y": unwritten("int32", 8)})


def measured(case, other):
    return Bench(DEVICE, *(Timing(Comparison((), 1), tuple(each)) for each in (case, other)))


def text_of(result):
    page = Page(80)
    write_bench(page, result, "bug", "fixed")
    return str(page)


def test_figures():
    result = measured(range(1, 12), range(2, 24, 2))
    assert (result.case.mean, result.case.p50, result.case.p90, result.ratio) == (6, 6, 10, 2)
    assert text_of(result).startswith("fixed takes 2.00 times as long as bug (2.00 to 2.00 with 99% confidence)")
    assert "(simulated)" in text_of(result)
    assert "(2.00 to 2.00 over the runs)" in text_of(measured([1] * 7, [2] * 7))


@pytest.mark.parametrize(("count", "interval"), [(5, (1, 5)), (8, (1, 8)), (12, (2, 11)), (15, (3, 13)), (20, (4, 17))])
def test_interval_is_the_sign_tests(count, interval):
    assert median_interval(range(1, count + 1)) == interval


def test_noise_is_seldom_called_a_difference_and_drift_cancels():
    rng, drift = np.random.default_rng(0), np.linspace(1, 3, 15)

    def alarms(factor):
        runs = (drift * rng.lognormal(0, 0.05, (2, 15)) for _ in range(300))
        return sum(not measured(case, factor * other).within_noise for case, other in runs)

    assert alarms(1) <= 6
    assert alarms(1.2) >= 294
    assert "within the noise" in text_of(measured([1, 2, 1, 2, 1], [2, 1, 2, 1, 2]))


def test_runs_are_checked_warmed_up_and_interleaved(lavapipe, monkeypatch):
    sides = [doubling(each).with_expected({"y": np.arange(0, 16, 2, dtype=np.int32)}) for each in ("x[i] * 2", "x[i]")]
    order, run = [], lavapipe.run
    monkeypatch.setattr(lavapipe, "run", lambda case, **more: (order.append(sides.index(case)), run(case, **more))[1])
    result = bench(*sides, lavapipe, 5)
    assert order == [0, 1] + [1, 0, 0, 1] * 3 + [1, 0]
    assert (len(result.case.seconds), result.case.comparison.passed, result.other.comparison.passed) == (5, True, False)
    assert "fixed is wrong" in text_of(result)


def test_command_with_a_shader_and_no_expected_values(tmp_path):
    save_case(doubling("x[i] * 2"), tmp_path / "case")
    for name, expression in {"right.spv": "x[i] + x[i]", "wrong.spv": "x[i] + 2"}.items():
        (tmp_path / name).write_bytes(doubling(expression).launches[0].shader.binary)
    options = [tmp_path / "case", "--device", "llvmpipe", "--runs", "5", "--against"]
    result = spvdbg_json("bench", *options, tmp_path / "right.spv")
    assert result["other"]["comparison"]["passed"]
    assert 0 < result["other"]["p50"] <= result["other"]["p90"]
    assert result["interval"][0] <= result["ratio"] <= result["interval"][1]
    assert spvdbg("bench", *options, tmp_path / "wrong.spv").returncode == 1
    misfit = spvdbg("bench", *options, SHADERS / "gemm-stray-block" / "gemm_kernel.spv")
    assert (misfit.returncode, "binding 2" in misfit.stderr) == (2, True)
