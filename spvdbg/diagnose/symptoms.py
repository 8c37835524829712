"""Puts the pattern in a wrong result into words."""

from collections.abc import Callable

import numpy as np

from spvdbg.case.arrays import Array, is_poison
from spvdbg.case.compare import Comparison, Mismatch

_RATIOS = {2.0: "twice", 0.5: "half", -1.0: "the negative of"}
_FEWEST_FOR_A_PATTERN = 4


def symptoms(comparison: Comparison) -> list[str]:
    found = (symptom(mismatch) for mismatch in comparison.mismatches for symptom in _SYMPTOMS)
    return [each for each in found if each]


def _axis_names(mismatch: Mismatch) -> list[str]:
    axes, image = mismatch.wrong.ndim, mismatch.image
    if image and mismatch.wrong.shape == image.shape:
        if image.levels > 1:
            return ["texels", "channels"]
        within = ["slices", "rows", "columns"][-len(image.extent) :]
        return ["layers", *within, "channels"][-axes:]
    return ["elements"] if axes == 1 else [*(f"axis {axis} indices" for axis in range(axes - 2)), "rows", "columns"]


def _where(mismatch: Mismatch, mask: Array) -> str:
    """`rows 512 on`, `columns 0 to 7`, or else a count."""
    names, count = _axis_names(mismatch), int(mask.sum())
    for axis, name in enumerate(names if mask.ndim and count < mask.size else ()):
        hit = np.flatnonzero(mask.any(axis=tuple(each for each in range(mask.ndim) if each != axis)))
        if count == len(hit) * mask.size // mask.shape[axis] and hit[-1] - hit[0] == len(hit) - 1:
            return f"{name} {hit[0]} on" if hit[-1] == mask.shape[axis] - 1 else f"{name} {hit[0]} to {hit[-1]}"
    return "all elements" if count == mask.size else f"{count:,} elements"


def _never_written(mismatch: Mismatch) -> str | None:
    if not mismatch.never_written:
        return None
    return f"In {mismatch.buffer}, {_where(mismatch, mismatch.wrong & is_poison(mismatch.got))} are never written."


def _written_and_wrong(mismatch: Mismatch) -> tuple[Array, Array, str]:
    mask = mismatch.wrong & ~is_poison(mismatch.got)
    with np.errstate(invalid="ignore"):
        return (
            mismatch.got[mask].astype(float),
            mismatch.expected[mask].astype(float),
            _where(mismatch, mask) if mask.any() else "",
        )


def _relation(mismatch: Mismatch) -> str | None:
    got, expected, where = _written_and_wrong(mismatch)
    if got.size < min(_FEWEST_FOR_A_PATTERN, mismatch.wrong.size) or not got.size:
        return None
    subject = f"In {mismatch.buffer}, {where}"
    if np.isnan(got).all():
        return f"{subject} are NaN."
    if (got == got[0]).all() and (expected != expected[0]).any():
        return f"{subject} are {got[0]:g}, whatever they should be."
    with np.errstate(all="ignore"):
        ratio, offset = got / expected, got - expected
        if _is_steady(ratio) and ratio[0]:
            factor = next(
                (word for each, word in _RATIOS.items() if np.isclose(ratio[0], each, 1e-3)), f"{ratio[0]:.4g} times"
            )
            return f"{subject} are {factor} the right value."
        if _is_steady(offset):
            return f"{subject} are off by {offset[0]:.4g}."
    return None if where[0].isdigit() or where.startswith("all") else f"In {mismatch.buffer}, only {where} are wrong."


def _is_steady(values: Array) -> bool:
    """Steady next to its own distance from 1 too, or any small error would be "1.000 times"."""
    first = values[0]
    return bool(
        np.isfinite(values).all() and np.abs(values - first).max() <= 2e-3 * min(abs(first), abs(first - 1) or 1)
    )


_SYMPTOMS: tuple[Callable[[Mismatch], str | None], ...] = (_never_written, _relation)
