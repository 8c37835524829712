"""Rows of the table of Relax operators: those that combine many elements."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.sites import DRAWINGS, OperatorSite
from spvdbg.hunt.programs.terms import TrialTerm

_EPSILON = 1e-3
_WIDER = {"int8": "int32", "float16": "float32"}


def _reduced(site: OperatorSite, function: str, bound: str = "") -> TrialTerm:
    """`bound` is the function that gives, of the magnitudes, the largest that a partial result may be."""
    axes = tuple(sorted(site.choose.sample(range(site.rank), site.choose.randint(1, min(site.rank, 2)))))
    keeps = len(axes) == site.rank or site.choose.chance(0.4)
    if bound:
        site.check_sum(getattr(np, bound)(np.maximum(np.abs(site.x.exact), 1), axes, keepdims=True))
    values = getattr(np, function)(site.x.exact, axes, keepdims=keeps)
    return site.term(f"R.{site.operator}({{0}}, {list(axes)}, keepdims={keeps})", values)


def total(site: OperatorSite) -> TrialTerm:
    return _reduced(site, "sum", "sum")


def product(site: OperatorSite) -> TrialTerm:
    return _reduced(site, "prod", "prod")


def extreme(site: OperatorSite) -> TrialTerm:
    return _reduced(site, site.operator)


def statistic(site: OperatorSite) -> TrialTerm:
    site.check_sum(np.sum(4 * site.x.exact**2))
    return _reduced(site, {"mean": "mean", "variance": "var"}[site.operator])


def place_of_extreme(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    values = getattr(np, site.operator)(site.x.exact, axis, keepdims=True)
    return site.term(f"R.{site.operator}({{0}}, {axis}, keepdims=True)", values, dtype="int64")


def running_total(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    site.check_sum(np.sum(np.abs(site.x.exact), axis))
    return site.term(f"R.cumsum({{0}}, {axis})", np.cumsum(site.x.exact, axis))


def softmax(site: OperatorSite) -> TrialTerm:
    axis, x = site.axis(), site.x.exact
    site.check_sum(np.exp(2 * np.abs(x) / 3))
    logarithms = x - np.log(np.exp(x).sum(axis, keepdims=True))
    return site.term(
        f"R.nn.{site.operator}({{0}}, {axis})", np.exp(logarithms) if site.operator == "softmax" else logarithms
    )


def normalised(site: OperatorSite) -> TrialTerm:
    x, scale, shift = site.x.exact, site.new(site.x.shape[-1:]), site.new(site.x.shape[-1:])
    site.check_sum(np.sum(4 * x**2, -1))
    if site.operator == "rms_norm":
        values = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + _EPSILON) * scale.exact
        return site.term(f"R.nn.rms_norm({{0}}, {{1}}, -1, {_EPSILON})", values, site.x, scale)
    values = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPSILON) * scale.exact + shift.exact
    return site.term(f"R.nn.layer_norm({{0}}, {{1}}, {{2}}, -1, {_EPSILON})", values, site.x, scale, shift)


def batch_norm(site: OperatorSite) -> TrialTerm:
    channels = site.x.shape[-1:]
    scale, shift, mean = site.new(channels), site.new(channels), site.new(channels)
    variance = site.new(channels, drawing=DRAWINGS["positive"])
    values = (site.x.exact - mean.exact) / np.sqrt(variance.exact + _EPSILON) * scale.exact + shift.exact
    call = f"R.nn.batch_norm({{0}}, {{1}}, {{2}}, {{3}}, {{4}}, {site.rank - 1}, {_EPSILON}, training=False)"
    return site.term(f"builder.emit({call})[0]", values, site.x, scale, shift, mean, variance)


def _matmul(site: OperatorSite, a: TrialTerm, b: TrialTerm, may_widen: bool = True) -> TrialTerm:
    is_wider = a.dtype == "int8" or (may_widen and site.choose.chance(0.5))
    dtype = _WIDER.get(a.dtype, a.dtype) if is_wider else a.dtype
    site.check_sum(np.matmul(np.abs(a.exact), np.abs(b.exact)), dtype)
    option = "" if dtype == a.dtype else f', out_dtype="{dtype}"'
    return site.term(f"R.matmul({{0}}, {{1}}{option})", np.matmul(a.exact, b.exact), a, b, dtype=dtype, name="matmul")


def matmul(site: OperatorSite) -> TrialTerm:
    """A square second operand keeps the shape, so that axes which are mixed up still fit."""
    inner = site.x.shape[-1]
    return _matmul(site, site.x, site.new([inner, site.choose.choice((inner, site.size()))]))


def as_weights(site: OperatorSite) -> TrialTerm:
    return _matmul(site, site.new([site.choose.choice((1, site.size())), site.x.shape[-2]]), site.x)


def linear(site: OperatorSite) -> TrialTerm:
    weights = site.new([site.size(), site.x.shape[-1]])
    return _matmul(site, site.x, site.term("R.permute_dims({0})", weights.exact.T, weights, name="permute_dims"))


def parallel_matmuls(site: OperatorSite) -> TrialTerm:
    columns, has_bias, has_relu = site.size(), site.choose.chance(0.6), site.choose.chance(0.5)
    branches = []
    for _ in range(2):
        branch = _matmul(site, site.x, site.new([site.x.shape[-1], columns]), may_widen=False)
        if has_bias:
            bias = site.new([site.choose.choice((columns, columns, 1))])
            branch = site.term("R.add({0}, {1})", branch.exact + bias.exact, branch, bias, name="add")
        if has_relu:
            branch = site.term("R.nn.relu({0})", np.maximum(branch.exact, 0), branch, name="relu")
        branches.append(branch)
    return site.term("R.subtract({0}, {1})", branches[0].exact - branches[1].exact, *branches, name="subtract")


class _Sliding:
    """Over the last two axes."""

    def __init__(self, site: OperatorSite) -> None:
        choose = site.choose
        self.size = choose.randint(1, 3), choose.randint(2, 3)
        self._stride, self._dilation, self._padding = (
            choose.randint(1, 2),
            choose.choice((1, 1, 2)),
            choose.randrange(2),
        )
        if min(self.size) == 1 or self._dilation > 1:  # Else a window might hold nothing but padding.
            self._padding = 0
        self.options = f"strides={self._stride}, padding={self._padding}, dilation={self._dilation}"

    def over(self, values: Array, filler: float) -> Array:
        """With two more axes, for the place within the window."""
        around = (self._padding, self._padding)
        padded = np.pad(values, [(0, 0), (0, 0), around, around], constant_values=filler)
        reach = [(each - 1) * self._dilation + 1 for each in self.size]
        windows = sliding_window_view(padded, reach, (2, 3))
        return windows[:, :, :: self._stride, :: self._stride, :: self._dilation, :: self._dilation]


def convolution(site: OperatorSite) -> TrialTerm:
    window = _Sliding(site)
    weights = site.new([site.choose.randint(1, 4), site.x.shape[1], *window.size])
    windows = window.over(site.x.exact, 0)

    def convolved(a: Array, b: Array) -> Array:
        return np.tensordot(a, b, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)

    site.check_sum(convolved(np.abs(windows), np.abs(weights.exact)))
    return site.term(f"R.nn.conv2d({{0}}, {{1}}, {window.options})", convolved(windows, weights.exact), site.x, weights)


def pooled(site: OperatorSite) -> TrialTerm:
    window, x = _Sliding(site), site.x.exact
    if site.operator == "max_pool2d":
        values = window.over(x, x.min()).max((4, 5))
    else:
        site.check_sum(window.over(np.abs(x), 0).sum((4, 5)))
        values = window.over(x, 0).sum((4, 5)) / window.over(np.ones_like(x), 0).sum((4, 5))
    return site.term(f"R.nn.{site.operator}({{0}}, {window.size}, {window.options})", values)
