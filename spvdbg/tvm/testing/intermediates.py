"""`spvdbg.expect`: values that the test's reference passes through, matched with the device's tensors."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spvdbg.case.arrays import Array, is_float
from spvdbg.errors import SpvdbgError
from spvdbg.tvm.watching import hooks

if TYPE_CHECKING:  # A passing test doesn't pay for this import.
    from spvdbg.diagnose.diagnosis import Intermediate

_UNRELATED = 0.5  # With an error so large, the nearest tensor may be any.
_MASKED = 1e30
_JUMP = 10  # times the largest error before it
_ROUNDINGS = 30  # An error of up to this many units in the last place is never a jump.


def expect(name: str | Mapping[str, Any], values: Any = None, /) -> None:
    """Gives an intermediate result of the reference, or several by name, in the order of the model's layers.

    Outside a test that spvdbg watches, it does nothing.
    """
    if not isinstance(name, Mapping if values is None else str):
        raise SpvdbgError('spvdbg.expect takes a name and an array, as in expect("layer 3", x), or a dict of them.')
    for key, each in name.items() if isinstance(name, Mapping) else [(name, values)]:
        if observer := hooks.observer():
            observer.expected(str(key), _as_array(key, each))


def _as_array(name: str, values: Any) -> Array:
    if hasattr(values, "detach"):  # PyTorch's, which NumPy can't take in bfloat16 or from a GPU
        values = values.detach().cpu().double()
    array = np.asarray(values.numpy() if hasattr(values, "numpy") else values)
    if not (array.size and (array.dtype.kind in "biuf" or is_float(array.dtype))):
        raise SpvdbgError(f"spvdbg.expect: {name} is no array of numbers, or is empty. Give one tensor for each name.")
    return array.flatten()


class Matching:
    """Names say nothing to TVM, and fusion leaves few tensors. So each is matched by its size and its values."""

    def __init__(self, expected: Sequence[tuple[str, Array]]) -> None:
        self._names = [name for name, _ in expected]
        self._expected = [values for _, values in expected]
        self._by_size: dict[int, list[int]] = defaultdict(list)
        for index, (_, values) in enumerate(expected):
            self._by_size[values.size].append(index)
        self._rows = {
            size: _finite(np.stack([expected[each][1].astype(np.float64) for each in indices]))
            for size, indices in self._by_size.items()
        }
        self._norms = {size: np.einsum("ij,ij->i", rows, rows) for size, rows in self._rows.items()}
        self._best: dict[int, tuple[float, int, float, int]] = {}
        """For each, the least error so far, its launch, that tensor's precision, and the numbers that it has lost."""

    def take(self, generation: int, written: Array) -> None:
        if written.size not in self._rows:
            return
        got, norms = _finite(written.reshape(-1).astype(np.float64)), self._norms[written.size]
        squares = np.maximum(norms - 2 * (self._rows[written.size] @ got) + got @ got, 0)
        unit = unit_of(written)
        for index, error in zip(self._by_size[written.size], np.sqrt(squares / np.where(norms, norms, 1)), strict=True):
            if error < self._best.get(index, (math.inf,))[0]:
                self._best[index] = float(error), generation, unit, lost_numbers(written, self._expected[index])

    @property
    def intermediates(self) -> "list[Intermediate]":
        """Rounding adds a little in each layer. Only the first error that is far beyond that is called a jump."""
        from spvdbg.diagnose.diagnosis import Intermediate

        found, worst, has_jumped = [], 0.0, False
        for index, name in enumerate(self._names):
            if index not in self._best:
                found.append(Intermediate(name, None))
                continue
            error, launch, unit, lost = self._best[index]
            jumps = not has_jumped and (lost > 0 or is_jump(error, worst, unit))
            found.append(Intermediate(name, error, launch if error < _UNRELATED else None, jumps, non_finite=lost))
            worst, has_jumped = max(worst, error), has_jumped or jumps
        return found


def is_jump(error: float, worst_before: float, unit: float) -> bool:
    return error > max(_JUMP * worst_before, _ROUNDINGS * unit, 1e-6)


def unit_of(values: Array) -> float:
    """In the last place of 1."""
    return float(np.spacing(values.dtype.type(1))) if is_float(values.dtype) else 0.0


def relative_error(got: Array, right: Array) -> float:
    """The norm of the difference over that of the right values."""
    ours, theirs = _finite(got.astype(np.float64)), _finite(right.astype(np.float64))
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))


def lost_numbers(got: Array, right: Array) -> int:
    """How many elements are NaN or infinite where the right one is a number, and no mask's."""
    with np.errstate(invalid="ignore"):
        is_lost = ~np.isfinite(got.reshape(-1))
        return int((np.abs(right.reshape(-1)[is_lost].astype(np.float64)) < _MASKED).sum())


def _finite(values: Array) -> Array:
    """A mask's -inf, or its type's least number, is the same on both sides and would drown the rest."""
    return np.where(np.abs(values) < _MASKED, values, 0)
