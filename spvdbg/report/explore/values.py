"""Numbers and ranges, as the author's commands all write them."""

import math
from collections.abc import Sequence

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.explore.summary import ValueSummary
from spvdbg.report.json import Json

_MOST_SHOWN = 16


def launches(count: int) -> str:
    return f"{count:,} launch" if count == 1 else f"{count:,} launches"


def typed(dtype: str, shape: Sequence[int]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]" if shape else dtype


def value_text(values: Array | np.generic) -> str:
    """With the fewest digits that give the same bits back."""
    if not np.ndim(values):
        return str(value_json(values)).lower()
    flat = np.ravel(values)
    return f"({', '.join(map(value_text, flat[:_MOST_SHOWN]))}{', ...' if flat.size > _MOST_SHOWN else ''})"


def value_json(values: Array | np.generic) -> object:
    """JSON has no NaN or infinity, so those are strings."""
    if np.ndim(values):
        return [value_json(each) for each in np.asarray(values)]
    if values.dtype.kind in "iub":
        return values.item()
    return number if math.isfinite(number := float(str(values))) else str(number)


def summary_text(summary: ValueSummary, new: ValueSummary | None = None) -> str:
    """`new` is the summary of the elements that have just changed."""
    least, greatest = (f"{each:.4g}" if isinstance(each, float) else str(each) for each in summary[:2])
    parts = [] if summary.least is None else [least if summary.least == summary.greatest else f"{least} to {greatest}"]
    fresh = new or summary
    for count, changed, noun in ((summary.nans, fresh.nans, "NaN"), (summary.infinities, fresh.infinities, "inf")):
        if count:
            parts.append(f"{count:,} {noun}" if changed == count else f"{count:,} {noun} ({changed:,} new)")
    if summary.unwritten:
        parts.append(f"{summary.unwritten:,} unwritten")
    return ", ".join(parts) or "empty"


def summary_json(summary: ValueSummary) -> Json:
    return dict(summary._asdict())
