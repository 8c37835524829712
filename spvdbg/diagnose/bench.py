"""What a workaround costs, by the device's own clock."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, median, quantiles

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.comparison.judge import compare_with_expected
from spvdbg.comparison.oracle import with_expectation
from spvdbg.devices.device import Device, finished
from spvdbg.devices.outcome import DeviceInfo, Outcome
from spvdbg.errors import SpvdbgError

FEWEST_RUNS, MOST_RUNS = 5, 1000
_WARM_UP_RUNS = 2
_FALSE_ALARMS = 0.01

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timing:
    comparison: Comparison
    seconds: tuple[float, ...]
    """Of all the launches together, for each run."""

    @property
    def mean(self) -> float:
        return fmean(self.seconds)

    @property
    def p50(self) -> float:
        return median(self.seconds)

    @property
    def p90(self) -> float:
        return quantiles(self.seconds, n=10, method="inclusive")[-1]


@dataclass(frozen=True)
class Bench:
    device: DeviceInfo
    case: Timing
    other: Timing
    launches: tuple[int, ...] = ()
    """How many each side makes."""

    @property
    def ratios(self) -> list[float]:
        """The other's time over the case's, for each pair of neighbouring runs, so that drift cancels."""
        return [other / case for case, other in zip(self.case.seconds, self.other.seconds, strict=True)]

    @property
    def ratio(self) -> float:
        return median(self.ratios)

    @property
    def interval(self) -> tuple[float, float]:
        return median_interval(self.ratios)

    @property
    def is_whole_range(self) -> bool:
        """The interval is, since there are too few runs for one of 99%."""
        return 2 * 0.5 ** len(self.ratios) > _FALSE_ALARMS

    @property
    def within_noise(self) -> bool:
        low, high = self.interval
        return low <= 1 <= high


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's 99% interval, which assumes no distribution. For under 8 values, their whole range."""
    count, ordered = len(values), sorted(values)
    tails = accumulate(math.comb(count, index) / 2**count for index in range(count))
    skipped = max(sum(2 * tail <= _FALSE_ALARMS for tail in tails) - 1, 0)
    return ordered[skipped], ordered[-1 - skipped]


def bench(case: Case, other: Case, device: Device, runs: int) -> Bench:
    """A wrong side is timed too: the side without the workaround usually is wrong."""
    if not FEWEST_RUNS <= runs <= MOST_RUNS:
        raise SpvdbgError(f"--runs is {runs}. Give a number from {FEWEST_RUNS} to {MOST_RUNS}.")
    sides = [with_expectation(each, device.info) for each in (case, other)]
    comparisons = [compare_with_expected(each, _run(each, device)) for each in sides]
    seconds: list[list[float]] = [[], []]
    for turn in range(-_WARM_UP_RUNS, runs):
        log.info("warming up" if turn < 0 else f"run {turn + 1} of {runs}")
        for index in (0, 1) if turn % 2 else (1, 0):  # so that neither always goes first
            seconds[index].append(_time(sides[index], device))
    ours, theirs = (
        Timing(each, tuple(times[_WARM_UP_RUNS:])) for each, times in zip(comparisons, seconds, strict=True)
    )
    return Bench(device.info, ours, theirs, tuple(len(each.launches) for each in sides))


def _run(case: Case, device: Device) -> Outcome:
    return finished(device.run(case, checks=False), device)


def _time(case: Case, device: Device) -> float:
    if not (seconds := sum(_run(case, device).seconds)) > 0:
        raise SpvdbgError(f"{device.info} gave no timestamps for these launches. Use another device or a larger case.")
    return seconds
