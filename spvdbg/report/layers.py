"""A model's layers as bars on a logarithmic scale, for the terminal and the page alike."""

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from spvdbg.diagnose.diagnosis import Diagnosis, Intermediate, Magnitude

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
        jump = next((index for index, each in enumerate(found) if each.is_jump or each.grows_most), 0)
        shown = found[max(0, jump - _MOST_BARS // 2) :][:_MOST_BARS]
        scale = f"Relative error, on a logarithmic scale from {_LEAST_ERROR:g} to 1."
        yield Plot("Error by layer", scale, list(map(_error_bar, shown)), _departure(found))
    if diagnosis.verdict == "overflow" and diagnosis.overview.magnitudes:
        scale = f"The largest finite value, on a logarithmic scale from {_LEAST_MAGNITUDE:g} to its type's limit."
        yield Plot("Magnitude by layer", scale, list(map(_magnitude_bar, diagnosis.overview.magnitudes[:_MOST_BARS])))


def share(value: float, least: float, most: float) -> float:
    return min(math.log(max(value, least) / least) / (math.log(most) - math.log(least)), 1)


def _error_bar(each: Intermediate) -> Bar:
    if each.error is None:
        return Bar(each.name, 0, "no tensor of its size", False)
    launch = "" if each.launch is None else f", launch {each.launch}"
    mark = ": jump" if each.is_jump else ": grows most" if each.grows_most else ""
    return Bar(each.name, share(each.error, _LEAST_ERROR, 1), f"{each.error:.1e}{launch}{mark}", bool(mark))


def _magnitude_bar(each: Magnitude) -> Bar:
    value = f"{each.largest:.5g} of {each.limit:.5g}" + (
        ": overflows" if each.overflows else ", and NaN" if each.has_nan else ""
    )
    return Bar(each.layer, share(each.largest, _LEAST_MAGNITUDE, each.limit), value, each.overflows)


def _departure(found: tuple[Intermediate, ...]) -> str:
    matched = [each for each in found if each.error is not None]
    before = list(takewhile(lambda each: not each.is_jump, matched))
    if not matched:
        return "No tensor on the device has as many elements as any that was given to spvdbg.expect."
    for at, each in enumerate(matched):
        if each.grows_most:
            rise = f"from {matched[at - 1].error if at else 0:.1e} to {each.error:.1e}"
            return f"Beside the model in full precision, the error grows most in {each.name}: {rise}."
    if len(before) == len(matched):
        worst = max(each.error or 0 for each in matched)
        return f"No layer jumps. The error is at most {worst:.1e}, and grows no faster than rounding makes it."
    jump = matched[len(before)]
    last = f", after {before[-1].error:.1e} in {before[-1].name} (launch {before[-1].launch})" if before else ""
    return f"{jump.name} is the first to depart: its error jumps to {jump.error:.1e}{last}."
