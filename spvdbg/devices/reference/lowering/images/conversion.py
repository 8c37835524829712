"""Between the values that a shader has and the codes that a texel's channels hold."""

from spvdbg.case.images.formats import HALF_BITS, Channel, TexelFormat
from spvdbg.devices.reference.ir import Node
from spvdbg.devices.reference.lowering.context import Context
from spvdbg.devices.reference.lowering.floats import is_nan, widened
from spvdbg.devices.reference.lowering.glsl import greatest, least
from spvdbg.devices.reference.plan import Site

_SRGB_STEP = 1 / 255
"""Vulkan gives the curve no precision. It is held to one code."""


def decoded_channel(c: Context, format_: TexelFormat, channel: Channel, code: Node) -> Node:
    """A 32-bit float, or an integer of at least 32 bits."""
    if format_.is_integer:
        return code.resized("i64" if code.bits == 64 else "i32", format_.is_signed)
    if format_.numeric == "UFLOAT":
        code = (code.resized("i16") << HALF_BITS - channel.bits).reinterpreted("half")
    if code.is_float:
        return c.floats.converted(code, "float")
    whole = code.resized("i32", format_.is_signed)
    share = c.floats.divide(c.floats.from_integer(whole, "float", signed=True), format_.codes(channel)[-1])
    if format_.is_signed:
        return greatest(c, share, share.like(-1))
    return _to_linear(c, share) if format_.is_curved(channel) else share


def _to_linear(c: Context, x: Node) -> Node:
    curve = ((widened(x) + 0.055) / 1.055).apply("libm.pow", 2.4).cast("fptrunc", "float")
    linear, slope = c.marks.exact((x <= 0.04045).choose(x / 12.92, curve)), x * 2.3 + 0.1
    return c.marks.approximate(c.marks.interpolated(linear, x, slope), slope * _SRGB_STEP)


def _to_srgb(c: Context, x: Node) -> Node:
    floats, knee = c.floats, x.like(0.0031308)
    power = floats.libm("exp2", floats.multiply(floats.libm("log2", greatest(c, x, knee)), 1 / 2.4))
    curve = floats.subtract(floats.multiply(power, 1.055), 0.055)
    return c.marks.approximate((x <= knee).choose(floats.multiply(x, 12.92), curve), x.like(_SRGB_STEP / 2))


def encoded_channel(c: Context, format_: TexelFormat, channel: Channel, value: Node) -> Node:
    """A float of the channel's width, or an integer whose low bits are the code."""
    codes = format_.codes(channel)
    if format_.is_integer:
        if channel.bits >= value.bits:
            return value.resized(f"i{channel.bits}", format_.is_signed)
        if format_.is_signed:
            return value.apply("llvm.smax", codes[0]).apply("llvm.smin", codes[-1])
        return value.apply("llvm.umin", codes[-1])
    if format_.numeric == "SFLOAT":
        return c.floats.converted(value, "half" if channel.bits == 16 else "float")
    value = c.floats.converted(value, "float")
    if format_.numeric == "UFLOAT":
        return _small_float(c, value, channel.bits)
    share = least(c, greatest(c, value, value.like(-1 if format_.is_signed else 0)), value.like(1))
    scaled = c.floats.multiply(_to_srgb(c, share) if format_.is_curved(channel) else share, codes[-1])
    return c.marks.mark("whole", scaled.apply("float.roundeven").cast("fptosi", "i32"), scaled, variant="either")


def _small_float(c: Context, value: Node, bits: int) -> Node:
    """It is a half without its sign and the end of its fraction. Either neighbour will do."""
    positive = c.marks.mark("extreme", ((value > 0) | is_nan(value)).choose(abs(value), 0), value, value.like(0))
    half = c.floats.converted(positive, "half").as_int().resized("i32")
    code = half >> HALF_BITS - bits
    return c.marks.approximate(code, (code << HALF_BITS - bits).ne(half).choose(value.like(1), 0))


def check_fit(c: Context, format_: TexelFormat, channel: Channel, value: Node, made: Node, site: Site) -> None:
    """Reports a value that is `made` to be stored, and lies outside the channel's range."""
    codes = format_.codes(channel)
    if format_.is_integer and channel.bits < value.bits:
        is_outside = ~(value - codes[0]).below(1 << channel.bits)
        dtype = f"{'int' if format_.is_signed else 'uint'}{value.bits}"
    elif format_.numeric in ("UNORM", "SNORM", "SRGB"):
        step, least_share = 1 / codes[-1], -1 if format_.is_signed else 0
        is_outside, dtype = (value > 1 + step) | (value < least_share - step), f"float{value.bits}"
    else:
        return
    if c.plan.checks and not is_outside.is_always(0):
        number = c.sites.add(site._replace(formats=(dtype,)))
        c.builder.effect("report", "void", made & is_outside, value, value.as_int().like(channel.bits), detail=number)
