"""Makes cases with images."""

from functools import cache

import numpy as np

from spvdbg.case.buffers import Buffer
from tests.support import glsl

compiled = cache(glsl)


def image_buffer(image, texels=None):
    """Unwritten, unless its array or a value for every element is given."""
    if texels is None:
        return Buffer(image.format.dtype, image.shape)
    values = np.asarray(texels).astype(image.format.dtype)
    return Buffer.of(values.reshape(image.shape) if values.ndim else np.full(image.shape, values))
