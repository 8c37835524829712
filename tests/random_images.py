"""Seeded cases that sample or convert texels, on which a driver and the reference executor must agree."""

import random
from typing import get_args

import numpy as np

from spvdbg.case.images.formats import FORMATS
from spvdbg.case.images.model import AddressMode, Border, Image, Sampler
from spvdbg.case.images.texels import encode
from tests.image_support import image, image_kernel, rows

COUNT = 256
_KINDS = {"1D": "1d", "2D": "2d", "3D": "3d", "1DArray": "1d-array", "2DArray": "2d-array"}


def _prefix(format_):
    return {"UINT": "u", "SINT": "i"}.get(format_.numeric, "")


def _colours(format_, count, generator):
    if not format_.is_integer:
        return generator.uniform(-1.2, 1.2, (count, 4)).astype(np.float32)
    codes = [format_.codes(each) for each in format_.channels]
    narrowest = min(codes, key=lambda each: each.stop)
    return generator.integers(narrowest.start, narrowest.stop, (count, 4))


def sampling_case(seed):
    """It samples one image at random places and levels, some of them on the edges and centres of texels."""
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    format_ = choose.choice(
        [each for each in FORMATS.values() if each.texel_bytes in (1, 2, 4, 8, 16) and "64" not in each.name]
    )
    suffix, prefix = choose.choice(list(_KINDS)), _prefix(format_)
    dimensions, layers = int(suffix[0]), choose.randint(1, 3) if "Array" in suffix else 1
    extent = tuple(choose.randint(1, 9) for _ in range(dimensions))
    whole = Image(format_, extent, layers, choose.randint(1, max(extent).bit_length()))
    filters = ["nearest"] if prefix else ["nearest", "linear"]
    sampler = Sampler(
        *(choose.choice(filters) for _ in range(3)),
        tuple(choose.choice(get_args(AddressMode)) for _ in range(3)),
        choose.choice(get_args(Border)),
        lod_bias=choose.choice([0, 0, 0.3]),
        min_lod=choose.choice([0, 0, 0.6]),
    )
    swizzle = "RGBA" if sampler.border == "opaque-black" else choose.choice(["RGBA", "RGBA", "BGA1", "0RRA"])
    levels = range(choose.randrange(whole.levels) // 2, whole.levels)
    places = generator.uniform(-1.5, 2.5, (COUNT, 4))
    places[::4, :dimensions] = generator.integers(-4, 20, (COUNT // 4, dimensions)) / (2 * np.array(extent))
    places[::2, 3] = np.round(places[::2, 3] * 2) / 2
    place, offset = (
        f"x[i].{'xyz'[: dimensions + ('Array' in suffix)]}",
        ["-1", "ivec2(2, -1)", "ivec3(1, 0, -2)"][dimensions - 1],
    )
    reads = [f"textureLod(a, {place}, x[i].w)"] * 2 + [f"textureLodOffset(a, {place}, x[i].w, {offset})"]
    if dimensions == 2:
        reads.append(f"textureGather(a, {place}, 1)")
    texels = encode(format_, _colours(format_, whole.level_starts[-1], generator)).view(format_.dtype)
    view = {"kind": _KINDS[suffix], "levels": levels, "swizzle": swizzle}
    a = image(
        f"uniform {prefix}sampler{suffix}",
        format_.name,
        extent,
        texels,
        shape=(layers, whole.levels),
        sampler=sampler,
        **view,
    )
    body = f"y[i] = {choose.choice(reads)};"
    return image_kernel(body, size=32, groups=COUNT // 32, a=a, x=rows("vec4", places), y=rows(f"{prefix}vec4", COUNT))


def cube_case(sampler, kind):
    """It samples a cube, or an array of two, in random directions."""
    generator, layers = np.random.default_rng(0), 12 if kind == "cube-array" else 6
    texels, suffix = generator.random(20 * layers), "Array" if layers > 6 else ""
    a = image(
        f"uniform samplerCube{suffix}", "R32_SFLOAT", (4, 4), texels, shape=(layers, 2), sampler=sampler, kind=kind
    )
    body = f"y[i] = textureLod(a, x[i].{'xyzw' if suffix else 'xyz'}, x[i].w);"
    places = rows("vec4", generator.uniform(-1, 1, (COUNT, 4)))
    return image_kernel(body, size=32, groups=COUNT // 32, a=a, x=places, y=rows("vec4", COUNT))


def conversion_case(name, seed=0):
    """It writes random colours to a storage image, and reads another."""
    format_, generator = FORMATS[name], np.random.default_rng(seed)
    prefix, texels = _prefix(format_), encode(format_, _colours(format_, COUNT, generator)).view(format_.dtype)
    return image_kernel(
        "imageStore(a, i, x[i]); y[i] = texelFetch(b, i, 0);",
        size=32,
        groups=COUNT // 32,
        a=image(f"writeonly uniform {prefix}image1D", name, (COUNT,)),
        b=image(f"uniform {prefix}sampler1D", name, (COUNT,), texels),
        x=rows(f"{prefix}vec4", _colours(format_, COUNT, generator)),
        y=rows(f"{prefix}vec4", COUNT),
    )
