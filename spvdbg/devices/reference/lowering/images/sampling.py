"""Sampling, after the Vulkan specification's chapter of that name."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from spvdbg.case.images.formats import ALPHA
from spvdbg.case.images.model import CUBE_FACES, AddressMode, Sampler
from spvdbg.devices.reference.ir import Node, Operand
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.glsl import greatest, least
from spvdbg.devices.reference.lowering.images.cubes import across_edges
from spvdbg.devices.reference.lowering.images.descriptors import GivenImage, Level, level_of
from spvdbg.devices.reference.lowering.images.texels import FoundTexel, number_in, read_texel, swizzled
from spvdbg.devices.reference.lowering.opcodes import divided
from spvdbg.precision import bounds

_FURTHEST = 2.0**29  # texels, so that twice a coordinate still fits an integer
_ROUNDING_NOISE = 2.0**-22
_ON_A_FACE: tuple[AddressMode, AddressMode, AddressMode] = ("clamp-to-edge", "clamp-to-edge", "clamp-to-edge")
_GATHERED = ((0, 1), (1, 1), (1, 0), (0, 0))


class Lookup(NamedTuple):
    """What one instruction asks of one image and one sampler."""

    c: Context
    image: GivenImage
    sampler: Sampler
    when: Node
    coordinates: Value
    """Floats: one for each dimension, and then any layer."""
    offset: Value
    """Whole texels along each dimension."""
    face: Node | None = None
    """Of a cube, whose coordinates are then those on this face."""

    def at_level(self, lod: Node) -> Value:
        """Red, green, blue and alpha."""
        c, sampler, last = self.c, self.sampler, self.image.texels.levels - 1
        lod = _clamped(c, c.floats.add(lod, sampler.lod_bias), sampler.min_lod, sampler.max_lod)
        is_magnified = lod <= 0
        if last == 0 or sampler.max_lod <= 0:
            return swizzled(self.image, self._filtered(c.builder.zero, is_magnified))
        level = _snapped(c, _clamped(c, lod, 0, last), bounds.LEVEL_STEP)
        if sampler.mipmap_mode == "nearest":
            nearest = c.marks.mark("whole", _floor(-level + 0.5) * -1, level, variant="nearest")
            colour = self._filtered(nearest, is_magnified)
            if colour[0].is_float:  # Where it may be another level, the weights may be any.
                flips = c.floats.from_integer(nearest, "float", signed=True)
                colour = tuple(c.marks.interpolated(each, flips, each.like(0)) for each in colour)
            return swizzled(self.image, colour)
        first, share = _split(c, level)
        finer = self._filtered(first, is_magnified)
        coarser = self._replace(when=self.when & share.ne(0))._filtered(
            (first + 1).apply("llvm.smin", last), is_magnified
        )
        colour = _weighted(c, [(share.like(1) - share, finer), (share, coarser)])
        if c.marks.are_on:
            beside = [(first + each).apply("llvm.smax", 0).apply("llvm.smin", last) for each in (-1, 1)]
            others = [self._around(level_of(c, self.image, each), [0])[0] for each in beside]
            taken = tuple(map(share.ne(0).choose, coarser, finer))
            colour = self._with_filter_error(colour, _spreads([finer, taken, *others]), [level])
        return swizzled(self.image, colour)

    def lod_of(self, gradients: Sequence[Value]) -> Node:
        """From the coordinates' derivatives along x and along y."""
        c, sizes = self.c, level_of(self.c, self.image, self.c.builder.zero).sizes
        steps = [[x * size.cast("sitofp", "float") for x, size in zip(each, sizes, strict=False)] for each in gradients]
        squares = (reduce(Node.__add__, (x * x for x in each)) for each in steps)
        longest = reduce(lambda a, b: (a < b).choose(b, a), squares, self.coordinates[0].like(2.0**-100))
        lod = (longest.cast("fpext", "double").apply("libm.log2") * 0.5).cast("fptrunc", "float")
        return c.marks.approximate(c.marks.exact(lod), lod.like(bounds.GRADIENT_LEVELS))

    def gathered(self, component: int, offsets: Sequence[Value] | None) -> Value:
        """One component of four texels: those that a linear filter takes, or the first of them at each offset."""
        c, level = self.c, level_of(self.c, self.image, self.c.builder.zero)
        first = [_whole(c, c.floats.subtract(each, 0.5)) for each in self._in_texels(level)]
        steps: Sequence[Sequence[Operand]] = offsets or _GATHERED
        places = ([at + step for at, step in zip(first, each, strict=True)] for each in steps)
        return tuple(swizzled(self.image, self._texel(level, each))[component] for each in places)

    def _filtered(self, number: Node, is_magnified: Node) -> Value:
        level, sampler = level_of(self.c, self.image, number), self.sampler
        if sampler.mag_filter == sampler.min_filter == "nearest":
            return self._nearest(level)
        if sampler.mag_filter == sampler.min_filter:
            colour = self._linear(level)
        else:  # A device may do both with its linear filter, and its errors.
            is_linear = is_magnified if sampler.mag_filter == "linear" else ~is_magnified
            linear = self._replace(when=self.when & is_linear)._linear(level)
            colour = tuple(map(is_linear.choose, linear, self._replace(when=self.when & ~is_linear)._nearest(level)))
        if not self.c.marks.are_on:
            return colour
        # These are all that it may take, if the coordinates are off by up to half a texel.
        spreads, coordinates = _spreads(self._around(level, [-1, 0, 1])), self._in_texels(level)
        if self.face:  # What lies past a corner is open, and has up to a quarter of the weight.
            middle = level.sizes[0].cast("sitofp", "float") * 0.5
            across, down = (abs(each - middle) > middle - 0.5 for each in coordinates)
            bounds_there = ((across & down).choose(each * 0.25, 0) for each in spreads)
            colour = tuple(map(self.c.marks.approximate, colour, bounds_there))
        return self._with_filter_error(colour, spreads, coordinates)

    def _in_texels(self, level: Level) -> list[Node]:
        """The coordinates, as a device may snap them."""
        c, found = self.c, []
        for coordinate, size in zip(self.coordinates, level.sizes[: len(self.offset)], strict=False):
            scale = c.marks.exact(size.cast("sitofp", "float"))
            if self.sampler.unnormalized:
                found.append(_snapped(c, coordinate, bounds.SUBTEXEL_STEP))
            else:  # How it is scaled and wrapped is open, so even one on a texel's very edge may take either side.
                scaled, step = c.floats.multiply(coordinate, scale), bounds.SUBTEXEL_STEP
                found.append(c.marks.approximate(scaled, scaled.like(step), bounds.COARSEST_STEP / step))
        return found

    def _nearest(self, level: Level) -> Value:
        place = [_whole(self.c, each) for each in self._in_texels(level)]
        if self.face:  # It stays on that face.
            place = [_wrapped(each, level.sizes[0], "clamp-to-edge") for each in place]
        return self._texel(level, place)

    def _linear(self, level: Level) -> Value:
        c, coordinates = self.c, self._in_texels(level)
        if self.image.texels.format.is_integer:
            raise ValueError(f"{self.image.texels.format.name} can't be filtered")
        firsts, shares = zip(*(_split(c, each - 0.5) for each in coordinates), strict=True)
        terms = []
        for corner in product((0, 1), repeat=len(coordinates)):
            factors = (share if is_far else share.like(1) - share for share, is_far in zip(shares, corner, strict=True))
            weight = reduce(Node.__mul__, factors)
            # What has no weight may as well be unwritten.
            lookup = self._replace(when=self.when & c.marks.exact(weight.ne(0)))
            terms.append((weight, lookup._texel(level, [at + step for at, step in zip(firsts, corner, strict=True)])))
        return _weighted(c, terms)

    def _around(self, level: Level, distances: Sequence[int]) -> list[Value]:
        """The texels at such distances from the nearest, along each axis. No check sees them read."""
        own = [_floor(each) for each in self._in_texels(level)]
        steps = product(distances, repeat=len(own))
        return [self._texel(level, [at + step for at, step in zip(own, each, strict=True)], "peek") for each in steps]

    def _with_filter_error(self, colour: Value, spreads: Value, coordinates: Sequence[Node]) -> Value:
        """A coordinate's error moves the weights, and a filter may work at its format's own precision."""
        marks, format_, found = self.c.marks, self.image.texels.format, list(colour)
        for channel in format_.channels:
            value, spread = colour[channel.component], spreads[channel.component]
            absolute, relative = bounds.filter_error(format_, channel)
            value = marks.approximate(value, ((abs(value) + spread) * relative + absolute) * len(coordinates), 2)
            for each in coordinates:
                value = marks.interpolated(value, each, spread)
            found[channel.component] = value
        return tuple(found)

    def _texel(self, level: Level, place: Sequence[Node], op: str = "read") -> Value:
        c, is_inside, wrapped = self.c, self.c.builder.true, []
        face, modes = self.face, self.sampler.address_modes
        if face:
            (face, place), modes = across_edges(face, place, level.sizes[0]), _ON_A_FACE
        for at, step, size, mode in zip(place, self.offset, level.sizes, modes, strict=False):
            wrapped.append(_wrapped(at + step, size, mode))
            if mode == "clamp-to-border":
                is_inside &= wrapped[-1].below(size)
        if self.image.type.is_arrayed:
            layer = self.coordinates[len(place)]
            nearest = c.marks.mark("whole", _floor(layer.apply("float.roundeven")), layer, variant="nearest")
            wrapped.append(_wrapped(nearest, level.sizes[-1] // (CUBE_FACES if face else 1), "clamp-to-edge"))
        if face:
            wrapped.append(wrapped.pop() * CUBE_FACES + face if self.image.type.is_arrayed else face)
        found = FoundTexel(self.image, number_in(level, tuple(wrapped)), self.when & is_inside)
        colour, border = list(read_texel(c, found, op)), self.sampler.border
        for each in (channel.component for channel in self.image.texels.format.channels):
            is_one = border == "opaque-white" or (border, each) == ("opaque-black", ALPHA)
            colour[each] = is_inside.choose(colour[each], int(is_one))
        return tuple(colour)


def _clamped(c: Context, x: Node, low: float, high: float) -> Node:
    return least(c, greatest(c, x, x.like(low)), x.like(high))


def _snapped(c: Context, x: Node, likely_step: float) -> Node:
    """A device keeps only some bits of the fraction. That changes nothing for one that has no more."""
    steps = x * (1 / bounds.COARSEST_STEP)
    bound = steps.apply("float.floor").eq(steps).choose(0, x.like(likely_step))
    return c.marks.approximate(x, bound, bounds.COARSEST_STEP / likely_step)


def _floor(x: Node) -> Node:
    """As an integer, whatever the float."""
    held = (x > -_FURTHEST).choose((x < _FURTHEST).choose(x, _FURTHEST), -_FURTHEST)
    return held.apply("float.floor").cast("fptosi", "i32")


def _whole(c: Context, x: Node) -> Node:
    return c.marks.mark("whole", _floor(x), x, variant="floor")


def _split(c: Context, x: Node) -> tuple[Node, Node]:
    """The whole part and the fraction. A coordinate that only rounding keeps from a whole number is taken as that."""
    nearest = x.apply("float.roundeven")
    x = (abs(x - nearest) <= (abs(x) + 1) * _ROUNDING_NOISE).choose(nearest, x)
    return c.marks.exact(_floor(x)), c.marks.exact(x - x.apply("float.floor"))


def _weighted(c: Context, terms: Sequence[tuple[Node, Value]]) -> Value:
    rows = [[c.floats.multiply(each, c.marks.exact(weight)) for each in colour] for weight, colour in terms]
    return tuple(c.floats.total(list(each)) for each in zip(*rows, strict=True))


def _spreads(colours: Sequence[Value]) -> Value:
    """For each component, from the least to the greatest. A NaN, as in an unwritten texel, is passed over."""
    found = []
    for values in zip(*colours, strict=True):
        high = reduce(lambda a, b: (b > a).choose(b, a), values, values[0].like(-math.inf))
        low = reduce(lambda a, b: (b < a).choose(b, a), values, values[0].like(math.inf))
        found.append((high > low).choose(high - low, 0))
    return tuple(found)


def _modulo(x: Node, size: Node) -> Node:
    rest = divided("srem", x, size)
    return (rest < 0).choose(rest + size, rest)


def _mirrored(x: Node) -> Node:
    return x.apply("llvm.smax", ~x)


def _wrapped(x: Node, size: Node, mode: AddressMode) -> Node:
    match mode:
        case "repeat":
            return _modulo(x, size)
        case "mirrored-repeat":
            return size - 1 - _mirrored(_modulo(x, size * 2) - size)
        case "clamp-to-edge":
            return x.apply("llvm.smax", 0).apply("llvm.smin", size - 1)
        case "mirror-clamp-to-edge":
            return _mirrored(x).apply("llvm.smin", size - 1)
        case "clamp-to-border":
            return x
