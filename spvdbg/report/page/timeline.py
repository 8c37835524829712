"""A program's launches at a glance: two rows of bars, its layers, and a table of its kernels."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from spvdbg.comparison.marks import MarkedLaunch
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.report.layers import share
from spvdbg.report.plain import one_line, without_paths
from spvdbg.report.wording import verdict

WIDTH = 1000
_MOST_READ = 10_000  # launches with a read-out. Past that, each stands for its neighbours too
_MOST_NAMES = 1000
_MOST_BANDS = 200
_NEARBY = 50
_LEAST_ERROR = 1e-8


class KernelRow(NamedTuple):
    name: str
    launches: int
    first: int
    error: str
    magnitude: str
    verdict: str


class Timeline(NamedTuple):
    errors: str
    magnitudes: str
    """Each is an SVG path, 100 high."""
    magnitude_range: tuple[float, float]
    unmeasured: list[tuple[float, float]]
    bands: list[tuple[float, float, str]]
    """Where each layer starts, its width and its name."""
    faults: list[float]
    first: int
    last: int
    start: int
    """The read-out's."""
    data: str
    kernels: list[KernelRow]
    nearby: list[tuple[MarkedLaunch, str]]


def timeline(diagnosis: Diagnosis) -> Timeline | None:
    if len(marked := diagnosis.overview.timeline) < 2:
        return None
    verdicts = {each.place.launch: verdict(each) for each in diagnosis.also_seen.kernels}
    culprit = diagnosis.launch
    at = next((index for index, each in enumerate(marked) if each.place.launch == culprit), 0)
    bars, step = _groups(marked, WIDTH // 2), WIDTH / len(marked)
    sizes = [each.magnitude for each in marked if each.magnitude > 0] or [1.0]
    least, most = (
        10.0 ** math.ceil(math.log10(min(sizes)) - 1),
        10.0 ** min(math.floor(math.log10(max(sizes)) + 1), 308),
    )
    least = max(least, most * 1e-12, 1e-300)
    read = [
        max(each, key=lambda one: (one.place.launch in verdicts, one.error or 0))
        for each in _groups(marked, _MOST_READ)
    ]
    return Timeline(
        _path([share(min(max(one.error or 0 for one in each), 1), _LEAST_ERROR, 1) for each in bars]),
        _path([share(max(one.magnitude for one in each), least, max(most, 10 * least)) for each in bars]),
        (least, most),
        [run[:2] for run in _runs([str(all(e.error is None for e in each)) for each in bars]) if run[2] == "True"],
        [run for run in _runs([_short(each[0].place.layer) for each in _groups(marked, _MOST_BANDS)]) if run[2]],
        [(index + 0.5) * step for index, each in enumerate(marked) if each.place.launch in verdicts][:_MOST_BANDS],
        marked[0].place.launch,
        marked[-1].place.launch,
        at * len(read) // len(marked),
        _data(read, verdicts),
        _kernels(marked, verdicts),
        [(each, verdicts.get(each.place.launch, "")) for each in marked[max(at - _NEARBY, 0) :][: 2 * _NEARBY]],
    )


def shown_error(error: float | None) -> str:
    return "not measured" if error is None else f"{error:.2g}"


def _short(layer: str) -> str:
    """A band has room for its number alone."""
    return re.sub(r".*[._](?=\d+$)", "", layer)


def _groups(marked: Sequence[MarkedLaunch], most: int) -> list[Sequence[MarkedLaunch]]:
    count = min(most, len(marked))
    return [marked[at * len(marked) // count : (at + 1) * len(marked) // count] for at in range(count)]


def _path(shares: Sequence[float]) -> str:
    steps = (f"V{100 - round(100 * each)}H{(at + 1) * WIDTH / len(shares):.4g}" for at, each in enumerate(shares))
    return f"M0 100{''.join(steps)}V100Z"


def _runs(names: Sequence[str]) -> list[tuple[float, float, str]]:
    runs = [(list(run), name) for name, run in groupby(range(len(names)), names.__getitem__)]
    return [
        (round(run[0] * WIDTH / len(names), 1), round(len(run) * WIDTH / len(names), 1), name) for run, name in runs
    ]


def _data(marked: Sequence[MarkedLaunch], verdicts: dict[int, str]) -> str:
    """For pictures.js, as columns, with each name given once."""
    labels = [", ".join(filter(None, [each.entry, each.place.layer])) for each in marked]
    names = {name: index for index, name in enumerate(list(dict.fromkeys(labels))[:_MOST_NAMES])}
    columns = {
        "names": [one_line(without_paths(each), 60) for each in names],
        "steps": [now.place.launch - (marked[at - 1].place.launch if at else 0) for at, now in enumerate(marked)],
        "named": [names.get(each, -1) for each in labels],
        "errors": " ".join("-" if each.error is None else f"{each.error:.2g}" for each in marked),
        "magnitudes": " ".join(f"{each.magnitude:.3g}" for each in marked),
        "verdicts": verdicts,
    }
    return json.dumps(columns, separators=(",", ":"))


def _kernels(marked: Sequence[MarkedLaunch], verdicts: dict[int, str]) -> list[KernelRow]:
    """The faulty ones first."""
    launches = defaultdict(list)
    for each in marked:
        launches[each.entry].append(each)
    rows = (
        KernelRow(
            name,
            len(own),
            own[0].place.launch,
            shown_error(max((each.error for each in own if each.error is not None), default=None)),
            f"{max(each.magnitude for each in own):.3g}",
            next((verdicts[each.place.launch] for each in own if each.place.launch in verdicts), ""),
        )
        for name, own in launches.items()
    )
    return sorted(rows, key=lambda each: not each.verdict)
