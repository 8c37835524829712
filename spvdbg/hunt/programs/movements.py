"""Rows of the table of Relax operators: those that only move elements."""

import math
from itertools import permutations

import numpy as np

from spvdbg.hunt.programs.sites import OperatorSite
from spvdbg.hunt.programs.terms import TrialTerm


def _permuted(site: OperatorSite, x: TrialTerm, axes: list[int] | None) -> TrialTerm:
    return site.term(f"R.permute_dims({{0}}, {axes})", np.transpose(x.exact, axes), x, name="permute_dims")


def permute_dims(site: OperatorSite) -> TrialTerm:
    _unchanged, *orders = permutations(range(site.rank))
    return _permuted(site, site.x, list(site.choose.choice(orders)) if site.rank > 2 else None)


def expand_dims(site: OperatorSite) -> TrialTerm:
    axis = site.choose.randint(0, site.rank)
    return site.term(f"R.expand_dims({{0}}, {axis})", np.expand_dims(site.x.exact, axis))


def squeeze(site: OperatorSite) -> TrialTerm:
    axis = site.choose.choice([at for at, each in enumerate(site.x.shape) if each == 1])
    return site.term(f"R.squeeze({{0}}, {axis - site.rank})", site.x.exact.squeeze(axis))


def flatten(site: OperatorSite) -> TrialTerm:
    return site.term("R.flatten({0})", site.x.exact.ravel())


def flip(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    return site.term(f"R.flip({{0}}, {axis})", np.flip(site.x.exact, axis))


def tile(site: OperatorSite) -> TrialTerm:
    repeats = [site.choose.randint(1, 4) for _ in range(site.choose.randint(1, min(site.rank, 2)))]
    return site.term(f"R.tile({{0}}, {repeats})", np.tile(site.x.exact, repeats))


def repeat(site: OperatorSite) -> TrialTerm:
    count, axis = site.choose.randint(2, 3), site.axis()
    return site.term(f"R.repeat({{0}}, {count}, {axis})", np.repeat(site.x.exact, count, axis))


def concat(site: OperatorSite) -> TrialTerm:
    axis = site.axis()
    parts = [site.x, site.new(site.shape_with(axis, site.size()))]
    site.choose.shuffle(parts)
    return site.term(f"R.concat([{{0}}, {{1}}], {axis})", np.concatenate([each.exact for each in parts], axis), *parts)


def concat_of_transposes(site: OperatorSite) -> TrialTerm:
    axes = site.choose.choice([None, site.choose.sample(range(site.rank), site.rank)])
    parts = [_permuted(site, each, axes) for each in (site.x, site.new(site.x.shape))]
    axis = site.axis() - site.choose.choice((0, site.rank))
    values = np.concatenate([each.exact for each in parts], axis)
    return site.term(f"R.concat([{{0}}, {{1}}], {axis})", values, *parts, name="concat")


def stack(site: OperatorSite) -> TrialTerm:
    axis, other = site.axis(), site.new(site.x.shape)
    return site.term(f"R.stack([{{0}}, {{1}}], {axis})", np.stack([site.x.exact, other.exact], axis), site.x, other)


def match_cast(site: OperatorSite) -> TrialTerm:
    return site.term("builder.match_cast({0}, {0}.ty)", site.x.exact)


def pad(site: OperatorSite) -> TrialTerm:
    mode = site.choose.choice(("constant", "reflect", "replicate", "circular"))
    most = [min(each - 1, 2) for each in site.x.shape]
    widths = [(site.choose.randint(0, each), site.choose.randint(0, each)) for each in most]
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    values = np.pad(site.x.exact, widths, modes[mode])  # type: ignore[call-overload]
    return site.term(f'R.nn.pad({{0}}, {[each for pair in widths for each in pair]}, "{mode}", 0)', values)


def triangle(site: OperatorSite) -> TrialTerm:
    diagonal = site.choose.randint(-2, 2)
    return site.term(f"R.{site.operator}({{0}}, {diagonal})", getattr(np, site.operator)(site.x.exact, diagonal))


def reshape(site: OperatorSite) -> TrialTerm:
    left, shape = math.prod(site.x.shape), []
    for _ in range(site.choose.randint(0, 3)):
        shape.append(site.choose.choice([each for each in range(1, left + 1) if left % each == 0]))
        left //= shape[-1]
    return site.term(f"R.reshape({{0}}, {[*shape, left]})", site.x.exact.reshape(*shape, left))


def broadcast_to(site: OperatorSite) -> TrialTerm:
    shape = [site.size(), *(site.size() if each == 1 else each for each in site.x.shape)]
    return site.term(f"R.broadcast_to({{0}}, {shape})", np.broadcast_to(site.x.exact, shape))


def strided_slice(site: OperatorSite) -> TrialTerm:
    axis, step = site.axis(), site.choose.choice((1, 1, 2, 3, -1, -2))
    length = site.x.shape[axis]
    begin, end = sorted(site.choose.sample(range(length + 1), 2))
    if step < 0:
        begin, end = end - 1, begin - 1 - length
    values = np.take(site.x.exact, range(length)[begin:end:step], axis)
    return site.term(f"R.strided_slice({{0}}, [{axis}], [{begin}], [{end}], [{step}])", values)


def slice_scatter(site: OperatorSite) -> TrialTerm:
    axis, step = site.axis(), site.choose.randint(1, 3)
    begin, end = sorted(site.choose.sample(range(site.x.shape[axis] + 1), 2))
    update, values = site.new(site.shape_with(axis, len(range(begin, end, step)))), site.x.exact
    values[(slice(None),) * axis + (slice(begin, end, step),)] = update.exact
    return site.term(f"R.slice_scatter({{0}}, {{1}}, {begin}, {end}, {step}, {axis})", values, site.x, update)


def split(site: OperatorSite) -> TrialTerm:
    axis, part = site.axis(), site.choose.randrange(2)
    place = site.choose.randrange(1, site.x.shape[axis])
    return site.term(
        f"builder.emit(R.split({{0}}, [{place}], {axis}))[{part}]", np.split(site.x.exact, [place], axis)[part]
    )


def layout_transform(site: OperatorSite) -> TrialTerm:
    rows, columns = site.x.shape
    block = site.choose.choice([each for each in range(1, columns + 1) if columns % each == 0])
    values = site.x.exact.reshape(rows, columns // block, block).transpose(1, 0, 2)
    return site.term(f"R.layout_transform({{0}}, lambda i, j: (j // {block}, i, j % {block}))", values)
