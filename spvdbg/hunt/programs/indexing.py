"""Rows of the table of Relax operators: those in which values decide where elements go."""

import numpy as np

from spvdbg.hunt.programs.scalars import Meaning
from spvdbg.hunt.programs.sites import OperatorSite
from spvdbg.hunt.programs.terms import INPUT, TrialTerm
from spvdbg.hunt.programs.values import IllDefined

_UPDATES: dict[str, Meaning] = {"update": lambda _old, new: new, "add": np.add, "max": np.maximum, "min": np.minimum}


def take(site: OperatorSite) -> TrialTerm:
    axis, mode = site.axis(), site.choose.choice(("fast", "fast", "clip", "wrap"))
    length = site.x.shape[axis]
    indices = site.indices([site.size()], *((0, length - 1) if mode == "fast" else (-2 * length, 2 * length)))
    places = indices.values % length if mode == "wrap" else np.clip(indices.values, 0, length - 1)
    return site.term(f'R.take({{0}}, {{1}}, {axis}, "{mode}")', np.take(site.x.exact, places, axis), site.x, indices)


def gather_elements(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    indices = site.indices(site.shape_with(axis, site.size()), 0, site.x.shape[axis] - 1)
    values = np.take_along_axis(site.x.exact, indices.values, axis)
    return site.term(f"R.gather_elements({{0}}, {{1}}, {axis})", values, site.x, indices)


def gather_nd(site: OperatorSite) -> TrialTerm:
    leading = site.x.shape[: site.choose.randint(1, site.rank)]
    places = np.array([[site.choose.randrange(each) for each in leading] for _ in range(site.size())], np.int64)
    return site.term("R.gather_nd({0}, {1})", site.x.exact[tuple(places.T)], site.x, TrialTerm(INPUT, places))


def _distinct_places(site: OperatorSite, axis: int) -> TrialTerm:
    """Of two updates to one element, either might be the last."""
    length = site.x.shape[axis]
    return TrialTerm(INPUT, np.array(site.choose.sample(range(length), min(site.size(), length)), np.int64))


def scatter_elements(site: OperatorSite) -> TrialTerm:
    axis, how, values = site.axis(), site.choose.choice(list(_UPDATES)), site.x.exact
    along = _distinct_places(site, axis).values
    updates = site.new(site.shape_with(axis, along.size))
    places = np.broadcast_to(along.reshape(-1, *[1] * (site.rank - 1 - axis)), updates.shape).copy()
    np.put_along_axis(values, places, _UPDATES[how](np.take_along_axis(values, places, axis), updates.exact), axis)
    code = f'R.scatter_elements({{0}}, {{1}}, {{2}}, {axis}, "{how}")'
    return site.term(code, values, site.x, TrialTerm(INPUT, places), updates)


def scatter_nd(site: OperatorSite) -> TrialTerm:
    how, rows, values = site.choose.choice(list(_UPDATES)), _distinct_places(site, 0).values, site.x.exact
    updates = site.new(site.shape_with(0, rows.size))
    values[rows] = _UPDATES[how](values[rows], updates.exact)
    places = TrialTerm(INPUT, rows.reshape(-1, 1))
    return site.term(f'R.scatter_nd({{0}}, {{1}}, {{2}}, "{how}")', values, site.x, places, updates)


def one_hot(site: OperatorSite) -> TrialTerm:
    depth, axis = site.size(), site.choose.randint(0, site.rank)
    values = np.moveaxis(np.where(site.x.exact[..., None] == np.arange(depth), 5, -1), -1, axis)
    on, off = (f"relax.prim_value(T.int32({each}))" for each in (5, -1))
    return site.term(f"R.one_hot({{0}}, {on}, {off}, {depth}, {axis})", values, dtype="int32")


def bucketize(site: OperatorSite) -> TrialTerm:
    bounds, side = TrialTerm(INPUT, np.unique(site.new([site.size()]).values)), site.choose.choice(("left", "right"))
    values = np.searchsorted(bounds.values, site.x.values, side)  # type: ignore[call-overload]
    return site.term(f"R.bucketize({{0}}, {{1}}, right={side == 'right'})", values, site.x, bounds, dtype="int64")


def in_sorted_order(site: OperatorSite) -> TrialTerm:
    axis, is_descending = site.axis(), site.choose.chance(0.5)
    values = np.sort(site.x.exact, axis)
    if site.operator == "argsort":
        if (np.diff(values, axis=axis) == 0).any():  # Ties may come in either order.
            raise IllDefined
        values = np.argsort(site.x.exact, axis)
    values = np.flip(values, axis) if is_descending else values
    dtype = "int32" if site.operator == "argsort" else ""
    return site.term(f"R.{site.operator}({{0}}, {axis}, descending={is_descending})", values, dtype=dtype)


def topk(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    count = min(site.size(), site.x.shape[axis])
    values = np.take(np.flip(np.sort(site.x.exact, axis), axis), range(count), axis)
    return site.term(f'R.topk({{0}}, {count}, {axis}, "values")', values)
