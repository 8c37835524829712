"""What a workaround costs, as text and JSON."""

from spvdbg.diagnose.bench import Bench, Timing
from spvdbg.report.json import Json, comparison_json, device_json
from spvdbg.report.terminal import Page


def write_bench(page: Page, bench: Bench, case: str, other: str) -> None:
    """`case` and `other` are their names."""
    low, high = bench.interval
    interval = f"{low:.2f} to {high:.2f} {'over the runs' if bench.is_whole_range else 'with 99% confidence'}"
    if bench.within_noise:
        page.paragraph(f"The difference is within the noise (the ratio of the times is {interval}).", "bold")
    else:
        page.paragraph(f"{other} takes {bench.ratio:.2f} times as long as {case} ({interval}).", "bold")
    page.gap()
    sides = [(case, bench.case), (other, bench.other)]
    page.table(("", "result", "mean", "P50", "P90"), [(name, *_cells(each)) for name, each in sides])
    page.gap()
    for name, each in sides:
        if not each.comparison.passed:
            page.paragraph(f"{name} is wrong, so it may not do the same work: {each.comparison}.", "red", hang=2)
    if len(set(bench.launches)) > 1:
        counts = f"{case} and {other} make {bench.launches[0]:,} and {bench.launches[1]:,} launches"
        page.paragraph(f"{counts}, so the ratio is not the cost of one change.", "red", hang=2)
    page.paragraph(f"Device time on {bench.device}, {len(bench.ratios)} interleaved runs each.", "dim")


def bench_json(bench: Bench) -> Json:
    return {
        "ratio": bench.ratio,
        "interval": list(bench.interval),
        "within_noise": bench.within_noise,
        "case": _timing_json(bench.case),
        "other": _timing_json(bench.other),
        "device": device_json(bench.device),
    }


def _cells(timing: Timing) -> tuple[str, ...]:
    times = (f"{each * 1e3:,.3f} ms" for each in (timing.mean, timing.p50, timing.p90))
    return "right" if timing.comparison.passed else "wrong", *times


def _timing_json(timing: Timing) -> Json:
    figures = {"mean": timing.mean, "p50": timing.p50, "p90": timing.p90, "seconds": list(timing.seconds)}
    return figures | {"comparison": comparison_json(timing.comparison)}
