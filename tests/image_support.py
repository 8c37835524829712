"""Makes cases with images."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from spvdbg.case.buffers import Buffer
from spvdbg.case.images.formats import FORMATS
from spvdbg.case.images.model import BoundSampler, Image, ImageView, Sampler
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Launch, View
from tests.support import glsl

compiled = cache(glsl)
_START = """#extension GL_EXT_shader_image_load_formatted : enable
#extension GL_EXT_nonuniform_qualifier : enable
"""


def image_buffer(image, texels=None):
    """Unwritten, unless its array or a value for every element is given."""
    if texels is None:
        return Buffer(image.format.dtype, image.shape)
    values = np.asarray(texels).astype(image.format.dtype)
    return Buffer.of(values.reshape(image.shape) if values.ndim else np.full(image.shape, values))


class Bound(NamedTuple):
    """A GLSL declaration, in which {} stands for the name, and what is bound to it."""

    declaration: str
    buffer: Buffer
    texels: ImageView | None = None
    sampler: Sampler | None = None


def image(declaration, format_, extent, texels=None, *, shape=(1, 1), sampler=None, **view):
    """`shape` has the image's layers and levels, and `view` what differs from a view of all of it."""
    whole = Image(FORMATS[format_], extent, *shape)
    is_combined = "sampler" in declaration
    return Bound(
        f"{declaration} {{}}",
        image_buffer(whole, texels),
        replace(ImageView.whole(whole), **view),
        sampler or (Sampler() if is_combined else None),
    )


def rows(element, values):
    """A storage buffer of a GLSL type such as vec4: an array, or so many unwritten elements."""
    dtype = {"i": "int32", "u": "uint32"}.get(element[0], "float32")
    is_count = isinstance(values, int)
    lanes = int(element[-1]) if element[-1].isdigit() else 1
    buffer = Buffer(dtype, (values, lanes)) if is_count else Buffer.of(np.asarray(values, dtype))
    return Bound(f"buffer Of_{{0}} {{{{ {element} {{0}}[]; }}}}", buffer)


def image_kernel(body, *, size=8, groups=1, declare="", features=None, **bound):
    """A case for a GLSL main(), in which `i` is the global index. Each binding goes by its name."""
    lines = [
        f"layout(binding = {at}) {each.declaration.format(name)};" for at, (name, each) in enumerate(bound.items())
    ]
    main = f"void main() {{ int i = int(gl_GlobalInvocationID.x);\n{body} }}"
    shader = compiled("\n".join([_START, f"layout(local_size_x = {size}) in;", *lines, declare, main]))
    views = tuple(View(name, at, texels=each.texels) for at, (name, each) in enumerate(bound.items()))
    samplers = tuple(BoundSampler(each.sampler, at) for at, each in enumerate(bound.values()) if each.sampler)
    launch = Launch(shader, "main", (groups, 1, 1), views, samplers=samplers)
    enabled = None if features is None else Enabled(frozenset(features))
    return Case({name: each.buffer for name, each in bound.items()}, (launch,), enabled=enabled)
