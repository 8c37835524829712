"""Colours to and from the bytes of texels."""

import numpy as np
from numpy.typing import ArrayLike

from spvdbg.case.arrays import Array, raw
from spvdbg.case.images.formats import ALPHA, HALF_BITS, Channel, TexelFormat


def encode(format_: TexelFormat, colours: ArrayLike) -> Array:
    """The bytes for rows of red, green, blue and alpha. Each value becomes the nearest that fits."""
    rows = np.asarray(colours).reshape(-1, 4)
    codes = [_code(format_, each, rows[:, each.component]) for each in format_.channels]
    if not format_.is_packed:
        return raw(np.stack(codes, axis=1).astype(format_.dtype))
    fields = (
        (code.astype(np.int64) & (1 << each.bits) - 1) << each.first_bit
        for code, each in zip(codes, format_.channels, strict=True)
    )
    return raw(np.bitwise_or.reduce(list(fields)).astype(format_.dtype))


def decode(format_: TexelFormat, texels: Array) -> Array:
    """Rows of red, green, blue and alpha, as a shader reads them."""
    rows = raw(texels).view(format_.dtype).reshape(-1, format_.elements)
    colours = np.zeros((len(rows), 4), np.int64 if format_.is_integer else np.float64)
    colours[:, ALPHA] = 1
    for at, each in enumerate(format_.channels):
        if format_.is_packed:
            code = rows[:, 0].astype(np.int64) >> each.first_bit & (1 << each.bits) - 1
            code -= (code > format_.codes(each).stop - 1) << each.bits
        else:
            code = rows[:, at]
        colours[:, each.component] = _value(format_, each, code)
    return colours


def _code(format_: TexelFormat, channel: Channel, values: Array) -> Array:
    codes = format_.codes(channel)
    if format_.is_integer:
        return values if channel.bits == 64 else np.clip(values.astype(np.int64), codes[0], codes[-1])
    with np.errstate(over="ignore", invalid="ignore"):
        if format_.numeric == "SFLOAT":
            return values.astype(format_.dtype)
        if format_.numeric == "UFLOAT":
            halves = np.where(values <= 0, 0, values).astype(np.float16).view(np.uint16)
            return np.asarray(halves >> HALF_BITS - channel.bits)
    share = np.clip(np.nan_to_num(values.astype(float)), -1 if format_.is_signed else 0, 1)
    if format_.is_curved(channel):
        share = np.where(share <= 0.0031308, share * 12.92, 1.055 * share ** (1 / 2.4) - 0.055)
    return np.asarray(np.rint(share * codes[-1]))


def _value(format_: TexelFormat, channel: Channel, code: Array) -> Array:
    if format_.is_integer or format_.numeric == "SFLOAT":
        return code
    if format_.numeric == "UFLOAT":
        return (code << HALF_BITS - channel.bits).astype(np.uint16).view(np.float16)
    share = np.maximum(code / format_.codes(channel)[-1], -1)
    if format_.is_curved(channel):
        return np.where(share <= 0.04045, share / 12.92, ((share + 0.055) / 1.055) ** 2.4)
    return np.asarray(share)
