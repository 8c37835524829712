"""Rows of the table of Relax operators: those that slide a window over an image, or resize one."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.sites import OperatorSite
from spvdbg.hunt.programs.terms import TrialTerm


class _Sliding:
    """Over all axes after the batch and the channels."""

    def __init__(self, site: OperatorSite) -> None:
        choose = site.choose
        self.size = (choose.randint(1, 3), choose.randint(2, 3))[4 - site.rank :]
        self.axes = tuple(range(-len(self.size), 0))
        """Those of `over` that lie within a window."""
        self._stride, self._dilation = choose.randint(1, 2), choose.choice((1, 1, 2))
        may_hold_only_padding = min(self.size) == 1 or self._dilation > 1
        self._padding = 0 if may_hold_only_padding else choose.randrange(2)
        self.options = f"strides={self._stride}, padding={self._padding}, dilation={self._dilation}"

    def over(self, values: Array, filler: float) -> Array:
        count = len(self.size)
        padded = np.pad(values, [(0, 0)] * 2 + [(self._padding, self._padding)] * count, constant_values=filler)
        windows = sliding_window_view(padded, [(each - 1) * self._dilation + 1 for each in self.size], self.axes)
        steps = [1, 1, *[self._stride] * count, *[self._dilation] * count]
        return windows[tuple(slice(None, None, each) for each in steps)]


def convolution(site: OperatorSite) -> TrialTerm:
    window, channels = _Sliding(site), site.x.shape[1]
    groups = channels if site.choose.chance(0.25) else 1
    weights = site.new([groups * site.choose.randint(1, 4 if groups == 1 else 2), channels // groups, *window.size])
    windows = window.over(site.x.exact, 0)

    def convolved(a: Array, b: Array) -> Array:
        pairs = zip(np.split(a, groups, 1), np.split(b, groups), strict=True)
        parts = [np.tensordot(own, kernel, ([1, *window.axes], [1, *window.axes])) for own, kernel in pairs]
        return np.moveaxis(np.concatenate(parts, -1), -1, 1)

    site.check_sum(convolved(np.abs(windows), np.abs(weights.exact)))
    code = f"R.nn.{site.operator}({{0}}, {{1}}, {window.options}, groups={groups})"
    return site.term(code, convolved(windows, weights.exact), site.x, weights)


def transposed_convolution(site: OperatorSite) -> TrialTerm:
    (batch, channels, rows, columns), stride = site.x.shape, site.choose.randint(1, 2)
    outputs, height, width = (site.choose.randint(1, 3) for _ in range(3))
    weights = site.new([channels, outputs, height, width])

    def spread(a: Array, b: Array) -> Array:
        total = np.zeros((batch, outputs, (rows - 1) * stride + height, (columns - 1) * stride + width))
        for down, across in np.ndindex(height, width):
            part = np.einsum("nchw,co->nohw", a, b[:, :, down, across])
            total[:, :, down::stride, across::stride][:, :, :rows, :columns] += part
        return total

    site.check_sum(spread(np.abs(site.x.exact), np.abs(weights.exact)))
    code = f"R.nn.conv2d_transpose({{0}}, {{1}}, strides={stride})"
    return site.term(code, spread(site.x.exact, weights.exact), site.x, weights)


def pooled(site: OperatorSite) -> TrialTerm:
    window, x, counts_padding = _Sliding(site), site.x.exact, site.choose.chance(0.3)
    if site.operator.startswith("max"):
        values = window.over(x, x.min()).max(window.axes)
    else:
        site.check_sum(window.over(np.abs(x), 0).sum(window.axes))
        values = window.over(x, 0).sum(window.axes) / window.over(np.ones_like(x), counts_padding).sum(window.axes)
    options = f"{window.size}, {window.options}, count_include_pad={counts_padding}"
    return site.term(f"R.nn.{site.operator}({{0}}, {options})", values)


def adaptively_pooled(site: OperatorSite) -> TrialTerm:
    sizes, values = [site.choose.randint(1, each) for each in site.x.shape[2:]], site.x.exact
    site.check_sum(np.sum(np.abs(values), tuple(range(2, site.rank))))
    for axis, size in enumerate(sizes, 2):
        length = values.shape[axis]
        spans = (range(at * length // size, math.ceil((at + 1) * length / size)) for at in range(size))
        values = np.stack([np.take(values, each, axis).mean(axis) for each in spans], axis)
    return site.term(f"R.nn.{site.operator}({{0}}, {sizes})", values)


def interpolated(site: OperatorSite) -> TrialTerm:
    sizes, values = (site.size() + 1, site.size() + 1), site.x.exact
    site.check_sum(4 * np.abs(values))
    for axis, size in enumerate(sizes, 2):
        length = values.shape[axis]
        centres = (np.arange(size) + 0.5) * length / size - 0.5
        shares = np.array([np.interp(centres, range(length), each) for each in np.eye(length)])
        values = np.moveaxis(np.tensordot(values, shares, (axis, 0)), -1, axis)
    return site.term(f"R.image.resize2d({{0}}, {sizes})", values)


def enlarged(site: OperatorSite) -> TrialTerm:
    down, across = site.choose.randint(1, 2), site.choose.choice((1, 2, 4))
    values = site.x.exact.repeat(down, 2).repeat(across, 3)
    how = 'method="nearest_neighbor", coordinate_transformation_mode="asymmetric", rounding_method="floor"'
    return site.term(f"R.image.resize2d({{0}}, {values.shape[2:]}, {how})", values)
