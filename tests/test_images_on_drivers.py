"""Cases with images, samplers and texel buffers run on real drivers."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.buffers import Buffer
from spvdbg.case.images.formats import FORMATS
from spvdbg.case.images.model import BoundSampler, Image, ImageView, Sampler
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch, View
from tests.image_support import compiled, image_buffer
from tests.support import unwritten

FLOATS, WORDS = FORMATS["R32_SFLOAT"], FORMATS["R32_UINT"]


def launch_of(declarations, body, views, samplers=()):
    head = "layout(local_size_x = 4) in;\nlayout(binding = 1) buffer Out { vec4 y[]; };"
    shader = compiled(f"{head}\n{declarations}\nvoid main() {{ int x = int(gl_GlobalInvocationID.x); {body} }}")
    return Launch(shader, "main", (1, 1, 1), (*views, View("y", 1)), samplers=samplers)


def run(device, launch, **buffers):
    return device.run(Case({**buffers, "y": unwritten("float32", 4, 4)}, (launch,)))


def test_one_level_and_layer_is_read_and_another_written(lavapipe):
    image = Image(FLOATS, (8, 2), layers=3, levels=2)
    source = ImageView(image, "2d", FLOATS, range(1), range(2, 3))
    target = ImageView(image, "2d", WORDS, range(1, 2), range(1, 2))
    launch = launch_of(
        "layout(binding = 0) uniform sampler2D a; layout(binding = 2, r32ui) uniform uimage2D b;",
        "imageStore(b, ivec2(x, 0), floatBitsToUint(texelFetch(a, ivec2(2 * x, 1), 0)));",
        [View("t", 0, texels=source), View("t", 2, texels=target)],
        (BoundSampler(Sampler(), 0),),
    )
    expected = np.arange(60, dtype="f4")
    outcome = run(lavapipe, launch, t=image_buffer(image, expected))
    expected[52:56] = [40, 42, 44, 46]
    assert outcome.buffers["t"].ravel().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler("linear", "linear"), [20, 15, 25, 20]),
        (Sampler("linear", "linear", address_modes=("clamp-to-edge",) * 3), [10, 15, 25, 30]),
        (
            Sampler("linear", "linear", address_modes=("clamp-to-border",) * 3, border="opaque-white"),
            [5.5, 15, 25, 15.5],
        ),
    ],
)
def test_a_separate_sampler_filters_a_swizzled_view(lavapipe, sampler, expected):
    image = Image(FLOATS, (3,))
    launch = launch_of(
        "layout(binding = 0) uniform texture1D a; layout(set = 1, binding = 0) uniform sampler s;",
        "y[x] = textureLod(sampler1D(a, s), x / 3.0, 0);",
        [View("t", 0, texels=replace(ImageView.whole(image), swizzle="0R10"))],
        (BoundSampler(sampler, 0, 1),),
    )
    y = run(lavapipe, launch, t=image_buffer(image, [10, 20, 30])).buffers["y"]
    np.testing.assert_allclose(y, [[0, each, 1, 0] for each in expected], atol=0.1)


def test_texel_buffers_of_both_kinds(lavapipe):
    launch = launch_of(
        "layout(binding = 0) uniform samplerBuffer a; layout(binding = 2, r32ui) uniform uimageBuffer b;",
        "y[x] = texelFetch(a, x); imageAtomicAdd(b, 1, uint(x));",
        [
            View("a", 0, texels=ImageView.of_buffer(FORMATS["R16G16_SFLOAT"], 16)),
            View("b", 2, texels=ImageView.of_buffer(WORDS, 8)),
        ],
    )
    outcome = run(lavapipe, launch, a=Buffer.of(np.arange(8, dtype="f2")), b=Buffer.of(np.ones(2, "u4")))
    assert outcome.buffers["y"].tolist() == [[2 * x, 2 * x + 1, 0, 1] for x in range(4)]
    assert outcome.buffers["b"].tolist() == [1, 7]


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (Image(FORMATS["R8G8B8A8_SRGB"], (4, 1)), "t has the format R8G8B8A8_SRGB, which llvmpipe"),
        (Image(FLOATS, (1 << 17, 1)), "t has 131,072 texels in a row, and llvmpipe"),
    ],
)
def test_what_a_driver_lacks_is_named(lavapipe, image, words):
    launch = launch_of(
        "layout(binding = 0) uniform writeonly image2D a;",
        "imageStore(a, ivec2(x, 0), vec4(1));",
        [View("t", 0, texels=ImageView.whole(image))],
    )
    outcome = run(lavapipe, launch, t=image_buffer(image))
    assert outcome.status == "unsupported" and outcome.message.startswith(words)
