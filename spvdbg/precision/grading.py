"""Grades each element of a result against the errors that the reference executor stored beside its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_poison, largest_of, numpy_dtype
from spvdbg.case.images.formats import Channel, TexelFormat
from spvdbg.case.images.model import Image
from spvdbg.precision.judgement import Departure, Grade, Judgement
from spvdbg.precision.permission import Permission
from spvdbg.precision.stored import (
    CAUSE_BITS,
    DOUBLE_FRACTION_BITS,
    FORMAT_NUMBERS,
    FORMATS,
    MAY_LEAVE_FINITE,
    Cause,
    Format,
    StoredErrors,
)

CHUNK_BYTES = 1 << 18
WIDEST = 8
_BESIDE_A_JUMP = 1.125


class Stretch(NamedTuple):
    """Bytes of one buffer, as a device and as the reference executor left them."""

    start: int
    """In the buffer, and a multiple of `WIDEST`."""
    got: Array
    right: Array
    errors: StoredErrors | None
    """None if they are exact."""


class Graded(NamedTuple):
    """Elements of one type that differ. Each array has an entry for each."""

    indices: Array
    got: Array
    right: Array
    likely: Array
    worst: Array
    causes: Array
    grades: Array

    def only(self, chosen: Array) -> "Graded":
        return Graded(*(each[chosen] for each in self))


def distance(values: Array, exact: Array) -> Array:
    """0 between two NaNs or equal infinities, and infinite between one of those and anything else."""
    with np.errstate(all="ignore"):
        ours, theirs = values.astype(float), exact.astype(float)
        same = (values == exact) | (np.isnan(ours) & np.isnan(theirs))
        # Large integers that differ can be the same float.
        apart = np.maximum(np.abs(ours - theirs), 1 if exact.dtype.kind in "iub" else 0)
        return np.where(same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


def error_of(values: Array, stored: Array) -> Array:
    """What stored errors amount to, in the units of their values."""
    format_ = _format_of(values.dtype)
    steps = stored.view(f"u{format_.size}")
    error = steps.astype(float)
    if format_.fraction_bits:
        with np.errstate(all="ignore"):
            base = np.abs(values.astype(float)) + format_.smallest_normal
            top = base.view(np.uint64) + (steps.astype(np.uint64) << DOUBLE_FRACTION_BITS - format_.fraction_bits)
            error = top.view(float) - base
        error = np.where(steps == 0, 0, np.where(error >= 0, error, np.inf))
    return np.where(~steps == 0, np.inf, error)


def permitted(likely: Array, worst: Array) -> Array:
    """Added in squares, small errors vanish beside a jump, though they come on top of it."""
    return np.asarray(np.minimum(likely * _BESIDE_A_JUMP, worst))


def _format_of(dtype: np.dtype[np.generic]) -> Format:
    return FORMATS[FORMAT_NUMBERS.get(dtype.name) or FORMAT_NUMBERS[f"int{8 * dtype.itemsize}"]]


def graded(
    stretches: Iterable[Stretch], dtype: np.dtype[np.generic], texels: TexelFormat | None = None
) -> Iterator[Graded]:
    """The elements that differ in one buffer. `dtype` is the buffer's, for bytes that no store gave a type.

    `texels` is the format that it was written in, if any.
    """
    reordered: dict[np.dtype[np.generic], list[Graded]] = defaultdict(list)
    for stretch in stretches:
        for at in range(0, stretch.got.size, CHUNK_BYTES):
            for found in _graded_chunk(stretch, at, dtype):
                if texels and texels.is_packed and found.got.itemsize == texels.texel_bytes:
                    found = _by_channel(found, texels)
                if (moved := found.causes == Cause.ATOMIC_ORDER).any():
                    reordered[found.got.dtype].append(found.only(moved))
                    found = found.only(~moved)
                if found.indices.size:
                    yield found
    for parts in reordered.values():
        yield _as_a_set(Graded(*map(np.concatenate, zip(*parts, strict=True))))


def _graded_chunk(stretch: Stretch, at: int, own: np.dtype[np.generic]) -> Iterator[Graded]:
    def chunk(plane: Array) -> Array:
        part = plane[at : at + CHUNK_BYTES]
        return np.pad(part, (0, -part.size % WIDEST)) if part.size % WIDEST else part

    got, right = chunk(stretch.got), chunk(stretch.right)
    if not (differs := got != right).any():
        return
    errors = stretch.errors
    likely, worst, tags = map(chunk, (errors.likely, errors.worst, errors.tags)) if errors else [np.zeros_like(got)] * 3
    numbers = tags >> CAUSE_BITS
    present = numbers[differs]
    for number in range(int(present.min()), int(present.max()) + 1):
        dtype = own if not number or FORMATS[number] == _format_of(own) else numpy_dtype(FORMATS[number].dtype)
        unsigned = f"u{dtype.itemsize}"
        if (chosen := np.flatnonzero((differs & (numbers == number)).view(unsigned))).size:
            values = right.view(dtype)[chosen]
            found = Graded(
                chosen + (stretch.start + at) // dtype.itemsize,
                got.view(dtype)[chosen],
                values,
                error_of(values, likely.view(unsigned)[chosen]),
                error_of(values, worst.view(unsigned)[chosen]),
                tags[:: dtype.itemsize][chosen] & (1 << CAUSE_BITS) - 1,
                chosen,
            )
            yield with_grades(found)


def _by_channel(found: Graded, format_: TexelFormat) -> Graded:
    """Each packed texel as the channel that is furthest out. Its errors are packed like its values."""

    def channel(each: Channel) -> Graded:
        def field(words: Array) -> Array:
            return np.asarray(words.astype(np.int64) >> each.first_bit & (1 << each.bits) - 1)

        def code(words: Array) -> Array:
            return np.asarray(field(words) - ((field(words) > format_.codes(each)[-1]) << each.bits), words.dtype)

        likely, worst = (field(np.minimum(error, 2**32 - 1)).astype(float) for error in (found.likely, found.worst))
        return with_grades(found._replace(got=code(found.got), right=code(found.right), likely=likely, worst=worst))

    channels = [channel(each) for each in format_.channels]
    furthest = np.argmax([2 * each.grades + (each.got != each.right) for each in channels], axis=0)
    return Graded(*(np.choose(furthest, parts) for parts in zip(*channels, strict=True)))


def _gaps(found: Graded) -> Array:
    dtype = found.right.dtype
    if not _format_of(dtype).fraction_bits:  # Integers wrap, whatever their sign.
        step = found.got.view(f"u{dtype.itemsize}") - found.right.view(f"u{dtype.itemsize}")
        return np.asarray(np.minimum(step, -step), float)
    with np.errstate(all="ignore"):
        got, right = found.got.astype(float), found.right.astype(float)
        gaps = np.abs(got - right)
    if not np.isfinite(gaps).all():
        # An infinity stands for all that lies past the largest number.
        past = np.nextafter(largest_of(dtype), np.inf)
        gaps = distance(np.where(np.isinf(got) & np.isfinite(right), np.copysign(past, got), got), right)
    return np.asarray(gaps)


def with_grades(found: Graded) -> Graded:
    """From its values, errors and causes."""
    gaps, causes, format_ = _gaps(found), found.causes, _format_of(found.right.dtype)
    is_likely = gaps <= permitted(found.likely, found.worst)
    if format_.fraction_bits:
        with np.errstate(invalid="ignore"):  # Garbage may be a signalling NaN.
            got, right = found.got.astype(float), found.right.astype(float)
        if not (is_finite := np.isfinite(got) & np.isfinite(right)).all():
            is_likely |= ~is_finite & np.isinf(found.worst) & np.isin(causes, MAY_LEAVE_FINITE)
            is_likely &= ~is_poison(found.got)
            causes = np.where(~is_finite & (causes < Cause.NO_BOUND), Cause.OVERFLOW, causes)
        if not (got.all() and gaps.all()):
            causes = np.where((got == 0) & (np.abs(right) < format_.smallest_normal), Cause.DENORMALS, causes)
            causes = np.where(gaps == 0, np.where(got == 0, Cause.SIGNED_ZERO, Cause.NON_FINITE), causes)
    grades = np.where(is_likely, Grade.PERMITTED, np.where(gaps <= found.worst, Grade.DOUBTFUL, Grade.FORBIDDEN))
    return found._replace(causes=causes, grades=grades)


def _as_a_set(found: Graded) -> Graded:
    """Where atomics chose the places, the same values may lie in any order."""
    if found.grades.max() == Grade.PERMITTED:
        return found
    ours, theirs = (np.argsort(each, kind="stable") for each in (found.got, found.right))
    # Values that lie close may pair up either way, so each gets the widest of the worst cases.
    paired = found.only(theirs)._replace(indices=found.indices[ours], got=found.got[ours])
    paired = with_grades(paired._replace(worst=np.full_like(found.worst, found.worst.max())))
    paired = paired._replace(causes=found.causes)
    return min(paired, found, key=lambda each: int(each.grades.max()))


def judgement_of(
    elements: Iterable[tuple[str, Graded]], not_carried: str = "", images: Mapping[str, Image] | None = None
) -> Judgement:
    """Takes each buffer's name with its elements, the opcodes that have no rule, and the case's images."""
    grade, count, furthest, cause, record = Grade.EXACT, 0, None, Cause.NONE, -1.0
    for buffer, found in elements:
        if (highest := Grade(int(found.grades.max()))) < grade:
            continue
        if highest > grade:
            grade, count, cause, record = highest, 0, Cause.NONE, -1.0
        found = found.only(found.grades == grade) if found.grades.min() < grade else found
        count, cause = count + found.indices.size, max(cause, Cause(int(found.causes.max())))
        with np.errstate(all="ignore"):
            excess = np.fmax(_gaps(found) / (found.worst if grade == Grade.FORBIDDEN else found.likely), 0)
        if excess[at := int(excess.argmax())] > record:
            record, furthest = excess[at], _departure(buffer, found, at, (images or {}).get(buffer))
    if cause == Cause.NOT_CARRIED and grade == Grade.DOUBTFUL:
        return Judgement(grade, count, furthest, not_carried=not_carried)
    permission = cause.permission or Permission.ROUNDING
    return Judgement(grade, count, furthest, permission if Grade.EXACT < grade < Grade.FORBIDDEN else None)


def _departure(buffer: str, found: Graded, at: int, image: Image | None) -> Departure:
    number = float if _format_of(found.right.dtype).fraction_bits else int
    values = number(found.got[at]), number(found.right[at])
    errors = float(permitted(found.likely[at], found.worst[at])), float(found.worst[at])
    index = int(found.indices[at])
    texel = image.describe_byte(index * found.right.itemsize) if image else ""
    return Departure(buffer, index, found.right.dtype.name, *values, *errors, texel)
