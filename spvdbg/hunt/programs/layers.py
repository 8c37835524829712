"""Rows of the table of Relax operators: those that combine many elements."""

import numpy as np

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
    return _reduced(site, "var" if site.operator == "variance" else site.operator)


def place_of_extreme(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    values = getattr(np, site.operator)(site.x.exact, axis, keepdims=True)
    return site.term(f"R.{site.operator}({{0}}, {axis}, keepdims=True)", values, dtype="int64")


def running_total(site: OperatorSite) -> TrialTerm:
    axis, is_exclusive = site.axis(), site.choose.chance(0.3)
    site.check_sum(np.sum(np.abs(site.x.exact), axis))
    values = np.cumsum(site.x.exact, axis) - (site.x.exact if is_exclusive else 0)
    return site.term(f"R.cumsum({{0}}, {axis}, exclusive={is_exclusive})", values)


def running_product(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    site.check_sum(np.prod(np.maximum(np.abs(site.x.exact), 1), axis, keepdims=True))
    return site.term(f"R.cumprod({{0}}, {axis})", np.cumprod(site.x.exact, axis))


def _log_softmax(x: Array, axis: int) -> Array:
    logarithms: Array = x - np.log(np.exp(x).sum(axis, keepdims=True))
    return logarithms


def softmax(site: OperatorSite) -> TrialTerm:
    axis, x = site.axis(), site.x.exact
    site.check_sum(np.exp(2 * np.abs(x) / 3))
    logarithms = _log_softmax(x, axis)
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


def group_norm(site: OperatorSite) -> TrialTerm:
    """An instance norm has a group for each channel."""
    x, (batch, channels, *rest) = site.x.exact, site.x.shape
    divisors = [each for each in range(1, channels + 1) if channels % each == 0]
    groups = channels if site.operator == "instance_norm" else site.choose.choice(divisors)
    grouped, scale, shift = x.reshape(batch, groups, -1), site.new([channels]), site.new([channels])
    site.check_sum(np.sum(4 * grouped**2, -1))
    normal = (grouped - grouped.mean(-1, keepdims=True)) / np.sqrt(grouped.var(-1, keepdims=True) + _EPSILON)
    values = normal.reshape(batch, channels, -1) * scale.exact[:, None] + shift.exact[:, None]
    count = "" if site.operator == "instance_norm" else f"{groups}, "
    code = f"R.nn.{site.operator}({{0}}, {{1}}, {{2}}, {count}1, {list(range(2, site.rank))}, {_EPSILON})"
    return site.term(code, values.reshape(batch, channels, *rest), site.x, scale, shift)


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


def einsum(site: OperatorSite) -> TrialTerm:
    own = "abc"[: site.rank]
    shared = site.choose.sample(own, site.choose.randint(1, site.rank))
    other = site.new([*(site.x.shape[own.index(each)] for each in shared), site.size()])
    kept = site.choose.sample(own + "z", site.choose.randint(1, site.rank))
    subscripts = f"{own},{''.join(shared)}z->{''.join(kept)}"
    x, y = site.x.values.astype(float), other.values.astype(float)
    site.check_sum(np.einsum(subscripts, np.abs(x), np.abs(y)))
    return site.term(f'R.einsum([{{0}}, {{1}}], "{subscripts}")', np.einsum(subscripts, x, y), site.x, other)


def attention(site: OperatorSite) -> TrialTerm:
    batch, queries, heads, width = site.x.shape
    keys, values = (site.new([batch, length, heads, width]) for length in [queries + site.choose.randint(0, 2)] * 2)
    scores = np.einsum("bqhw,bkhw->bhqk", site.x.exact, keys.exact) / np.sqrt(width)
    site.check_sum(np.exp(np.einsum("bqhw,bkhw->bhqk", np.abs(site.x.exact), np.abs(keys.exact)) / 3))
    site.check_sum(np.sum(np.abs(values.exact), 1))
    mixed = np.einsum("bhqk,bkhw->bqhw", np.exp(_log_softmax(scores, -1)), values.exact)
    return site.term("R.nn.attention({0}, {1}, {2})", mixed, site.x, keys, values)
