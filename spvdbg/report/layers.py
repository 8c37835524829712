"""A model's layers as bars on a logarithmic scale, for the terminal and the page alike."""

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from spvdbg.diagnose.diagnosis import Diagnosis, Intermediate, Magnitude
from spvdbg.report.wording import counted

_LEAST_ERROR = 1e-8
_LEAST_MAGNITUDE = 1e-2
_MOST_BARS = 200


class Bar(NamedTuple):
    label: str
    share: float
    """Of the full length, from 0 to 1."""
    value: str
    is_marked: bool


class Plot(NamedTuple):
    title: str
    scale: str
    bars: list[Bar]
    conclusion: str = ""


def plots(diagnosis: Diagnosis) -> Iterator[Plot]:
    if found := diagnosis.overview.intermediates:
        scale = f"Relative error, on a logarithmic scale from {_LEAST_ERROR:g} to 1."
        yield _plot("Error by layer", scale, list(map(_error_bar, found)), _departure(found))
    if diagnosis.verdict == "overflow" and diagnosis.overview.magnitudes:
        scale = f"The largest value, on a logarithmic scale from {_LEAST_MAGNITUDE:g} to its type's limit."
        yield _plot("Magnitude by layer", scale, list(map(_magnitude_bar, diagnosis.overview.magnitudes)))


def _plot(title: str, scale: str, bars: list[Bar], conclusion: str = "") -> Plot:
    """Of too many bars, it keeps the marked ones, and those that are nearest to the first of them."""
    first = next((at for at, each in enumerate(bars) if each.is_marked), 0)
    kept = sorted(range(len(bars)), key=lambda at: (not bars[at].is_marked, abs(at - first)))[:_MOST_BARS]
    if len(kept) < len(bars):
        scale += f" Only {len(kept)} of the {len(bars):,} layers are shown."
    return Plot(title, scale, [bars[at] for at in sorted(kept)], conclusion)


def share(value: float, least: float, most: float) -> float:
    return min(math.log(max(value, least) / least) / (math.log(most) - math.log(least)), 1)


def _error_bar(each: Intermediate) -> Bar:
    if each.error is None:
        return Bar(each.name, 0, "no tensor of its size", False)
    launch = "" if each.launch is None else f", launch {each.launch}"
    mark = ": jump" if each.is_jump else ": grows most" if each.grows_most else ""
    length = 1 if each.non_finite else share(each.error, _LEAST_ERROR, 1)
    return Bar(each.name, length, f"{_error_of(each)}{launch}{mark}", bool(mark))


def _error_of(each: Intermediate) -> str:
    return f"NaN or inf in {counted(each.non_finite, 'element')}" if each.non_finite else f"{each.error:.1e}"


def _magnitude_bar(each: Magnitude) -> Bar:
    if each.overflows or each.also_overflows:
        verb = "overflows" if each.overflows else "also overflows"
        return Bar(each.layer, 1, f"past {each.limit:.5g}: {verb}", True)
    odd = " and ".join(name for name, is_there in (("inf", each.has_infinity), ("NaN", each.has_nan)) if is_there)
    if odd and not each.largest:
        return Bar(each.layer, 1 if each.has_infinity else 0, odd, False)
    value = f"{each.largest:.5g} of {each.limit:.5g}"
    return Bar(
        each.layer, share(each.largest, _LEAST_MAGNITUDE, each.limit), f"{value}, and {odd}" if odd else value, False
    )


def _departure(found: tuple[Intermediate, ...]) -> str:
    matched = [each for each in found if each.error is not None]
    before = list(takewhile(lambda each: not each.is_jump, matched))
    if not matched:
        return "No tensor on the device has as many elements as any that was given to spvdbg.expect."
    for at, each in enumerate(matched):
        if each.grows_most:
            rise = f"from {matched[at - 1].error if at else 0:.1e} to {_error_of(each)}"
            return f"Beside the model in full precision, the error grows most in {each.name}: {rise}."
    if len(before) == len(matched):
        worst = max(each.error or 0 for each in matched)
        return f"No layer jumps. The error is at most {worst:.1e}, and grows no faster than rounding makes it."
    jump = matched[len(before)]
    last = f", after {before[-1].error:.1e} in {before[-1].name} (launch {before[-1].launch})" if before else ""
    return f"{jump.name} is the first to depart: its error jumps to {_error_of(jump)}{last}."
