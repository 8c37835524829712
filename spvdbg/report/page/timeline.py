"""A program's launches at a glance: their marks, errors and largest values as charts, and as tables."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, get_args

from spvdbg.comparison.marks import Mark, MarkedLaunch, largest_among
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.report.layers import share
from spvdbg.report.plain import one_line, without_paths
from spvdbg.report.wording import verdict

WIDTH = 1000
_FEWEST_CHARTED = 9  # Of fewer launches, the table says all at a glance.
_MOST_READ = 10_000  # launches with a read-out. Past that, each stands for its neighbours too
_MOST_NAMES = 1000
_MOST_BANDS = 200
_MOST_PARTED = 150  # bars with a gap between them
_NEARBY = 50
_LEAST_ERROR = 1e-8
_BEST_TO_WORST: tuple[Mark, ...] = get_args(Mark)

Launches = Sequence[MarkedLaunch]
Verdicts = Mapping[int, str]
"""By the number of each kernel's first launch at fault."""


class ChartStretch(NamedTuple):
    """Of the width of a chart."""

    start: float
    width: float
    name: str


class Chart(NamedTuple):
    title: str
    bars: str
    """An SVG path, 100 high."""
    low: float
    high: float
    without_number: list[ChartStretch]
    """Each is named `unmeasured` or `non-finite`."""


class LaunchRow(NamedTuple):
    """One launch, or all of a kernel's."""

    kernel: str
    result: str
    mark: Mark
    """The worst."""
    first: int
    launches: int
    layer: str
    error: str
    largest: str


class Timeline(NamedTuple):
    marks: list[ChartStretch]
    """Empty if the program is too short for charts."""
    charts: list[Chart]
    bands: list[ChartStretch]
    """The layers."""
    faults: list[float]
    first: int
    last: int
    start: int
    """The read-out's."""
    data: str
    kernels: list[LaunchRow]
    nearby: list[LaunchRow]
    was_compared: bool
    has_fault_without_error: bool


def timeline(diagnosis: Diagnosis) -> Timeline | None:
    if len(marked := diagnosis.overview.timeline) < 2:
        return None
    verdicts = {each.place.launch: verdict(each) for each in diagnosis.also_seen.kernels}
    culprit = diagnosis.launch
    at = next((index for index, each in enumerate(marked) if each.place.launch == culprit), 0)
    bars, step = _groups(marked, WIDTH // 2), WIDTH / len(marked)
    read = [max(each, key=lambda one: _severity(one, verdicts)) for each in _groups(marked, _MOST_READ)]
    is_charted = len(marked) >= _FEWEST_CHARTED
    layers = _stretches([_short(each[0].place.layer) for each in _groups(marked, _MOST_BANDS)])
    return Timeline(
        _stretches([_worst_mark(each) for each in bars]) if is_charted else [],
        list(filter(None, [_error_chart(bars), _largest_chart(bars)])) if is_charted else [],
        layers,
        [(index + 0.5) * step for index, each in enumerate(marked) if each.place.launch in verdicts][:_MOST_BANDS],
        marked[0].place.launch,
        marked[-1].place.launch,
        _group_of(at, len(marked), len(read)),
        _data(read, verdicts),
        _kernels(marked, verdicts) if is_charted else [],
        [_row([each], verdicts) for each in marked[max(at - _NEARBY, 0) :][: 2 * _NEARBY]],
        was_compared=_worst_error(marked) is not None,
        has_fault_without_error=any(each.mark == "faulty" and each.error == 0 for each in marked),
    )


def _worst_mark(launches: Launches) -> Mark:
    return max((each.mark for each in launches), key=_BEST_TO_WORST.index)


def _worst_error(launches: Launches) -> float | None:
    return max((each.error for each in launches if each.error is not None), default=None)


def _largest(launches: Launches) -> float | None:
    return largest_among(floats for each in launches for floats in each.floats or ())


def _non_finite(launches: Launches) -> list[str]:
    floats = [one for each in launches for one in each.floats or ()]
    seen = ("inf", any(each.infinities for each in floats)), ("NaN", any(each.nans for each in floats))
    return [name for name, is_seen in seen if is_seen]


def _severity(launch: MarkedLaunch, verdicts: Verdicts) -> tuple[bool, int, bool, float]:
    return launch.place.launch in verdicts, _BEST_TO_WORST.index(launch.mark), launch.overflows, launch.error or 0


def _error_text(launches: Launches) -> str:
    error = _worst_error(launches)
    if error is None:
        return "not compared"
    if error == 0 and (non_finite := _non_finite(launches)):  # The reference executor gives them too.
        return f"same {' and '.join(non_finite)}"
    return "infinite" if math.isinf(error) else f"{error:.2g}"


def _largest_text(launches: Launches) -> str:
    if all(each.floats is None for each in launches):
        return "not measured"
    largest, non_finite = _largest(launches), " and ".join(_non_finite(launches))
    if largest is None:
        return non_finite or "no new float"
    return f"{non_finite} (finite: {largest:.3g})" if non_finite else f"{largest:.3g}"


def _result(launches: Launches, verdicts: Verdicts) -> str:
    counts = Counter(each.mark for each in launches)
    marks = [mark for mark in reversed(_BEST_TO_WORST) if counts[mark]]
    said = ", ".join(f"{counts[mark]:,} {mark}" for mark in marks) if marks[1:] else marks[0]
    if fault := next((verdicts[each.place.launch] for each in launches if each.place.launch in verdicts), None):
        return f"{fault}: {said}" if marks[1:] else fault
    return f"{said}, but overflows" if any(each.overflows for each in launches) else said


def _row(launches: Launches, verdicts: Verdicts) -> LaunchRow:
    first = launches[0]
    is_at_fault = any(each.place.launch in verdicts for each in launches)
    return LaunchRow(
        first.kernel,
        _result(launches, verdicts),
        "faulty" if is_at_fault else _worst_mark(launches),
        first.place.launch,
        len(launches),
        first.place.layer,
        _error_text(launches),
        _largest_text(launches),
    )


def _kernels(marked: Launches, verdicts: Verdicts) -> list[LaunchRow]:
    """Those that need a look come first."""
    by_kernel = defaultdict(list)
    for each in marked:
        by_kernel[each.kernel].append(each)

    def concern(launches: Launches) -> tuple[bool, bool, bool]:
        is_at_fault = any(each.place.launch in verdicts or each.mark == "faulty" for each in launches)
        is_open = _worst_mark(launches) in ("unchecked", "unexplained")
        return is_at_fault, any(each.overflows for each in launches), is_open

    return [_row(each, verdicts) for each in sorted(by_kernel.values(), key=concern, reverse=True)]


def _error_chart(bars: Sequence[Launches]) -> Chart | None:
    """None if it would be blank."""
    errors = [_worst_error(each) for each in bars]
    if not any(errors):
        return None
    gaps = ["unmeasured" if each is None else "non-finite" if math.isinf(each) else "" for each in errors]
    heights = (share(each, _LEAST_ERROR, 1) if each and math.isfinite(each) else 0 for each in errors)
    return Chart("Error", _path(heights, len(bars)), _LEAST_ERROR, 1, _stretches(gaps))


def _largest_chart(bars: Sequence[Launches]) -> Chart | None:
    sizes = [_largest(each) for each in bars]
    if not (positive := [each for each in sizes if each]):
        return None
    high = 10.0 ** min(math.floor(math.log10(max(positive)) + 1), 308)
    low = max(10.0 ** math.ceil(math.log10(min(positive)) - 1), high * 1e-12, 1e-300)
    gaps = [
        "non-finite" if _non_finite(each) else "unmeasured" if all(one.floats is None for one in each) else ""
        for each in bars
    ]
    heights = (share(each or 0, low, max(high, 10 * low)) for each in sizes)
    return Chart("Largest value", _path(heights, len(bars)), low, high, _stretches(gaps))


def _short(layer: str) -> str:
    """A band has room for its number alone."""
    return re.sub(r".*[._](?=\d+$)", "", layer)


def _groups(marked: Launches, most: int) -> list[Launches]:
    count = min(most, len(marked))
    return [marked[at * len(marked) // count : (at + 1) * len(marked) // count] for at in range(count)]


def _group_of(index: int, launches: int, groups: int) -> int:
    return ((index + 1) * groups - 1) // launches


def _path(shares: Iterable[float], count: int) -> str:
    step = WIDTH / count
    width = step * 0.85 if count <= _MOST_PARTED else step
    bars = (f"M{at * step:.4g} 100v{-round(100 * each)}h{width:.3g}V100Z" for at, each in enumerate(shares) if each)
    return "".join(bars)


def _stretches(names: Sequence[str]) -> list[ChartStretch]:
    """Of each name but the empty one."""
    step = WIDTH / len(names)
    runs = ((list(run), name) for name, run in groupby(range(len(names)), names.__getitem__) if name)
    return [ChartStretch(round(run[0] * step, 1), round(len(run) * step, 1), name) for run, name in runs]


def _data(marked: Launches, verdicts: Verdicts) -> str:
    """For pictures.js, as columns, with each name and result given once."""
    labels = [", ".join(filter(None, [each.kernel, each.place.layer])) for each in marked]
    names = {name: index for index, name in enumerate(list(dict.fromkeys(labels))[:_MOST_NAMES])}
    said = [_result([each], verdicts) for each in marked]
    results = {result: index for index, result in enumerate(dict.fromkeys(said))}
    columns = {
        "steps": [now.place.launch - (marked[at - 1].place.launch if at else 0) for at, now in enumerate(marked)],
        "names": [one_line(without_paths(each), 60) for each in names],
        "named": [names.get(each, -1) for each in labels],
        "results": list(results),
        "resulted": [results[each] for each in said],
        "errors": ";".join("" if each.error is None else _error_text([each]) for each in marked),
        "largest": ";".join("" if each.floats is None else _largest_text([each]) for each in marked),
    }
    return json.dumps(columns, separators=(",", ":"))
