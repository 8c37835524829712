"""Images on the reference executor: what each instruction gives, and what the checks see."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.arrays import raw
from spvdbg.case.images.formats import FORMATS
from spvdbg.case.images.model import BoundSampler, Image, ImageView, Sampler
from spvdbg.case.images.texels import decode, encode
from spvdbg.case.steps import View
from spvdbg.rules.modelled import unmodelled
from tests.executor_support import execute, kinds
from tests.image_support import Bound, image, image_buffer, image_kernel, rows

FLOATS = "R32_SFLOAT"
LINEAR = Sampler("linear", "linear", "linear")
EDGES = ("clamp-to-edge",) * 3


def results(case, name="y", tier="quick"):
    outcome = execute(case, tier)
    assert outcome.ok and not outcome.faults, (outcome.message, outcome.faults)
    return outcome.buffers[name]


def test_texels_are_coded_as_the_format_chapter_says():
    colour = [1, 0.5, 0, 1 / 3]
    assert encode(FORMATS["B8G8R8A8_UNORM"], colour).tolist() == [0, 128, 255, 85]
    assert encode(FORMATS["R8G8B8A8_SRGB"], colour).tolist() == [255, 188, 0, 85]
    assert encode(FORMATS["A2B10G10R10_UNORM_PACK32"], colour).view("<u4") == 1 << 30 | 512 << 10 | 1023
    assert encode(FORMATS["B10G11R11_UFLOAT_PACK32"], [1, -2, 2, 0]).view("<u4") == 16 << 27 | 15 << 6
    assert decode(FORMATS["R8G8_SNORM"], np.array([-128, 127], np.int8)).tolist() == [[-1, 1, 0, 1]]


@pytest.mark.parametrize(
    "name",
    [
        *("R16G16B16A16_SFLOAT", "R8G8_SNORM", "B8G8R8A8_SRGB", "R16_UNORM", "R8G8B8A8_SINT", "R32G32_UINT"),
        *("A2B10G10R10_UNORM_PACK32", "A2R10G10B10_SINT_PACK32", "B10G11R11_UFLOAT_PACK32", "R5G6B5_UNORM_PACK16"),
    ],
)
def test_a_format_is_written_and_read(name):
    format_, colours = FORMATS[name], np.random.default_rng(0).uniform(-1.2, 1.2, (8, 4)).astype(np.float32)
    prefix = {"UINT": "u", "SINT": "i"}.get(format_.numeric, "")
    colours = {"u": np.abs(colours * 1e9), "i": colours * 1.5}[prefix].astype(int) if prefix else colours
    body = "imageStore(a, i, x[i]); y[i] = imageLoad(a, i);"
    vector = f"{prefix}vec4"
    outcome = execute(
        image_kernel(body, a=image(f"uniform {prefix}image1D", name, (8,)), x=rows(vector, colours), y=rows(vector, 8))
    )
    assert raw(outcome.buffers["a"]).tolist() == encode(format_, colours).tolist()
    np.testing.assert_allclose(outcome.buffers["y"], decode(format_, outcome.buffers["a"]), rtol=1e-5)


@pytest.mark.parametrize("tier", ["quick", "optimised"])
def test_a_view_picks_levels_layers_and_channels(tier):
    # Level 1 starts at texel 96 and has 8 in a layer. Level 2 starts at texel 120 and has 2.
    view = {"levels": range(1, 3), "layers": range(1, 3), "swizzle": "G0R1"}
    a = image("uniform sampler2DArray", "R32G32_SFLOAT", (8, 4), np.arange(252), shape=(3, 3), **view)
    body = """if (i < 2) y[i] = texelFetchOffset(a, ivec3(0, 1 - i, 1), i, ivec2(1, 0));
        else y[i] = vec4(textureSize(a, i - 2), textureQueryLevels(a));"""
    wanted = [[235, 0, 234, 1], [251, 0, 250, 1], [4, 2, 2, 2], [2, 1, 2, 2]]
    assert results(image_kernel(body, size=4, a=a, y=rows("vec4", 4)), tier=tier).tolist() == wanted


def test_one_shader_serves_images_of_two_sizes():
    body = "imageStore(a, ivec3(i, imageSize(a).yz - 1), vec4(imageSize(a).x));"
    case = image_kernel(body, size=2, a=image("uniform image3D", FLOATS, (2, 2, 3), 0))
    other = Image(FORMATS[FLOATS], (3, 1, 2))
    second = replace(case.launches[0], bindings=(View("b", 0, texels=ImageView.whole(other)),))
    case = case.with_buffers({**case.buffers, "b": image_buffer(other, 0)}).with_steps([*case.launches, second])
    found = execute(case).buffers
    assert (found["a"].ravel().tolist(), found["b"].ravel().tolist()) == ([0] * 10 + [2, 2], [0, 0, 0, 3, 3, 0])


@pytest.mark.parametrize(
    ("mode", "wanted"),
    [
        ("repeat", [3, 1, 2, 3, 1, 2, 3, 1, 2]),
        ("mirrored-repeat", [3, 3, 2, 1, 1, 2, 3, 3, 2]),
        ("clamp-to-edge", [1, 1, 1, 1, 1, 2, 3, 3, 3]),
        ("clamp-to-border", [0, 0, 0, 0, 1, 2, 3, 0, 0]),
        ("mirror-clamp-to-edge", [3, 3, 2, 1, 1, 2, 3, 3, 3]),
    ],
)
def test_an_address_mode_wraps(mode, wanted):
    a = image("uniform sampler1D", FLOATS, (3,), [1, 2, 3], sampler=Sampler(address_modes=(mode,) * 3))
    case = image_kernel("y[i] = textureLod(a, (i - 3.5) / 3, 0).x;", size=9, a=a, y=rows("float", 9))
    assert results(case).ravel().tolist() == wanted


def test_filters_weigh_texels_and_levels():
    a = image(
        "uniform sampler2D",
        FLOATS,
        (2, 2),
        [0, 8, 16, 24, 100],
        shape=(1, 2),
        sampler=replace(LINEAR, address_modes=EDGES),
    )
    body = """y[0] = vec4(textureLod(a, vec2(0.375, 0.25), 0).x, textureLod(a, vec2(0.5, 0.625), 0).x,
        textureLod(a, vec2(0.25), 0.25).x, textureGrad(a, vec2(0.5), vec2(1, 0), vec2(0)).x);
        y[1] = textureGather(a, vec2(0.5));"""
    assert results(image_kernel(body, size=1, a=a, y=rows("vec4", 2))).tolist() == [[2, 16, 25, 100], [16, 24, 8, 0]]


def test_arrays_of_images_and_separate_samplers_reach_functions():
    declare = """layout(binding = 1) uniform texture1D all[2]; layout(binding = 2) uniform sampler ways[2];
        float at(texture1D a, sampler way) { return textureLod(sampler1D(a, way), 0.5, 0).x; }"""
    body = "y[i] = at(all[nonuniformEXT(i / 2)], ways[nonuniformEXT(i % 2)]);"
    case, line = image_kernel(body, size=4, declare=declare, y=rows("float", 4)), Image(FORMATS[FLOATS], (2,))
    views = [View(name, 1, 0, at, ImageView.whole(line)) for at, name in enumerate("ab")]
    samplers = BoundSampler(Sampler(), 2), BoundSampler(LINEAR, 2, 0, 1)
    case = case.with_buffers({**case.buffers, "a": image_buffer(line, [1, 2]), "b": image_buffer(line, [10, 20])})
    assert results(case.with_launch(0, bindings=("y", *views), samplers=samplers)).ravel().tolist() == [2, 1.5, 20, 15]
    assert "gives no sampler there" in execute(case.with_launch(0, bindings=("y", *views))).message


def test_atomics_count_in_a_texel_buffer():
    a = Bound(
        "layout(r32ui) uniform uimageBuffer {}",
        rows("uint", [0, 0, 5]).buffer,
        ImageView.of_buffer(FORMATS["R32_UINT"], 12),
    )
    assert results(image_kernel("imageAtomicAdd(a, i % imageSize(a), 1u);", groups=2, a=a), "a").tolist() == [6, 5, 10]


@pytest.mark.parametrize(
    ("features", "found"),
    [((), ["out-of-bounds"]), (["robustImageAccess"], ["outside-image"]), (["robustImageAccess2"], [])],
)
def test_a_texel_out_of_bounds_is_a_fault_without_robustness(features, found):
    a = image("uniform sampler2D", FLOATS, (7, 2), 5)
    outcome = execute(
        image_kernel("y[i] = texelFetch(a, ivec2(i - 1, 1), 0);", features=features, a=a, y=rows("vec4", 8))
    )
    assert kinds(outcome) == found
    assert outcome.buffers["y"][:2].tolist() == [[0, 0, 0, 1], [5, 0, 0, 1]]
    assert all("texel (-1, 1) of image a" in each.message and "7×2 texels" in each.message for each in outcome.findings)


def test_a_write_out_of_bounds_is_discarded():
    outcome = execute(
        image_kernel("imageStore(a, ivec2(i, 0), vec4(1));", a=image("uniform image2D", FLOATS, (4, 2), 0))
    )
    assert (kinds(outcome), outcome.faults) == (["outside-image"], [])
    assert outcome.buffers["a"].ravel().tolist() == [1] * 4 + [0] * 4


@pytest.mark.parametrize("tier", ["quick", "optimised"])
@pytest.mark.parametrize(("fence", "found"), [("memoryBarrierBuffer();", ["race"]), ("memoryBarrierImage();", [])])
def test_only_a_barrier_for_images_orders_texels(fence, found, tier):
    body = f"imageStore(a, i, vec4(i)); {fence} barrier(); imageStore(a, 8 + i, imageLoad(a, 7 - i));"
    case = image_kernel(body, a=image("coherent uniform image1D", "R8G8_UNORM", (16,), 0))
    assert [each.kind for each in execute(case, tier).faults] == found
    assert not found or "channel R of texel " in execute(case, tier).faults[0].message


def test_what_the_checks_blur_is_named():
    body = "imageStore(a, i, vec4(i)); memoryBarrierBuffer(); barrier(); y[i] = imageLoad(a, 7 - i);"
    case = image_kernel(body, a=image("coherent uniform image1D", FLOATS, (8,), 0), y=rows("vec4", 8))
    assert "a barrier for other memory does not order" in unmodelled(case.launches[0].shader)[0]


def test_an_unwritten_texel_is_a_fault_only_where_it_has_weight():
    def read_at(place):
        a = image("uniform sampler1D", FLOATS, (3,), [1, 2, 3], sampler=LINEAR)
        a = a._replace(buffer=replace(a.buffer, unwritten=np.arange(12) >= 8))
        return execute(image_kernel(f"y[0] = textureLod(a, {place} / 3, 0).x;", size=1, a=a, y=rows("float", 1)))

    assert kinds(read_at(1.5)) == []
    assert "reads texel 2 of image a" in read_at(1.6).faults[0].message


def test_a_value_that_does_not_fit_is_reported():
    whole = execute(image_kernel("imageStore(a, i, ivec4(i * 20));", a=image("uniform iimage1D", "R8_SINT", (8,))))
    assert kinds(whole) == ["texel-overflow"]
    assert "writes 140" in whole.faults[0].message and "holds only -128 to 127" in whole.faults[0].message
    share = execute(image_kernel("imageStore(a, i, vec4(i));", a=image("uniform image1D", "R8_UNORM", (8,))))
    assert (kinds(share), share.faults) == (["clamped-texel"], [])


@pytest.mark.parametrize(
    ("declaration", "read", "status", "said"),
    [
        ("sampler2DMS", "texelFetch(a, ivec2(0), 0)", "unsupported", "multisampling"),
        ("sampler2DShadow", "vec4(textureLod(a, vec3(0), 0))", "unsupported", "depth"),
        ("sampler3D", "texelFetch(a, ivec3(0), 0)", "misfit", "is a 3d image, and the launch binds a as a 2d image"),
        ("isampler2D", "texelFetch(a, ivec2(0), 0)", "misfit", "holds int32"),
    ],
)
def test_what_cannot_run_is_named(declaration, read, status, said):
    a = image(f"uniform {declaration}", FLOATS, (2, 2), 0)
    outcome = execute(image_kernel(f"y[i] = {read};", a=a, y=rows("vec4", 8)))
    assert outcome.status == status and said in outcome.message
