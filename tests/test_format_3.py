"""Images in a case: the table of formats, their layout, and case.json."""

import json
from dataclasses import replace

import numpy as np
import pytest
import vulkan

from spvdbg.case.buffers import Buffer
from spvdbg.case.images.formats import FORMATS, FORMATS_BY_SPIRV_NAME
from spvdbg.case.images.model import BoundSampler, Image, ImageView, Sampler, Texel
from spvdbg.case.images.transfers import Pitches, copy_of_texels
from spvdbg.case.model import Case
from spvdbg.case.reader import load_case
from spvdbg.case.steps import Barrier, Fill, Launch, Transition, View
from spvdbg.case.writer import save_case
from spvdbg.errors import SpvdbgError
from tests.image_support import compiled, image_buffer

RGBA8 = FORMATS["R8G8B8A8_UNORM"]
PYRAMID = Image(RGBA8, (8, 5), layers=3, levels=4)
SHADER = """
layout(binding = 0) uniform sampler2DArray pictures[2];
layout(binding = 1, r32ui) uniform uimageBuffer counts;
layout(binding = 2) uniform texture2D measured;
layout(binding = 3) uniform sampler apart;
layout(binding = 4) uniform writeonly image2D result;
void put(writeonly image2D to, vec4 value) { imageStore(to, textureSize(sampler2D(measured, apart), 0), value); }
void main() { put(result, textureLod(pictures[1], vec3(imageAtomicAdd(counts, 0, 1u)), 0)); }
"""


@pytest.fixture(scope="module")
def case():
    part = ImageView(PYRAMID, "2d", FORMATS["B8G8R8A8_SRGB"], range(1, 3), range(2, 3), "BG01", "GENERAL")
    views = (
        View("pyramid", 0, texels=ImageView.whole(PYRAMID)),
        View("words", 1, texels=ImageView.of_buffer(FORMATS["R32_UINT"], 256)),
        View("pyramid", 2, texels=part),
    )
    samplers = (BoundSampler(Sampler("linear", max_lod=2.5), 0), BoundSampler(Sampler(unnormalized=True), 3, 1, 2))
    into = Pitches.in_image("pyramid", PYRAMID, Texel(1, 1), "TRANSFER_DST_OPTIMAL")
    steps = [
        Barrier(transitions=(Transition("pyramid", "UNDEFINED", "GENERAL"),)),
        Fill("pyramid", 12, 0, 4, b"\1\2\3\4", "GENERAL"),
        copy_of_texels(Pitches("words", 0, 8, 24), into, (2, 3, 2), 4),
        Launch(compiled(SHADER), "main", (1, 1, 1), views, samplers=samplers),
    ]
    buffers = {"pyramid": image_buffer(PYRAMID), "words": Buffer.of(np.arange(64, dtype=np.uint32))}
    return Case(buffers, ()).with_steps(steps)


def test_each_format_has_vulkans_number():
    assert all(getattr(vulkan, f"VK_FORMAT_{name}") == each.number for name, each in FORMATS.items())
    assert len(FORMATS_BY_SPIRV_NAME) == 41  # all that SPIR-V has
    assert [FORMATS[each].letters for each in ("A2R10G10B10_UINT_PACK32", "B8G8R8A8_SRGB")] == ["BGRA", "BGRA"]


@pytest.mark.parametrize("image", [PYRAMID, Image(RGBA8, (3, 4, 5), levels=3), Image(FORMATS["R16_UINT"], (7,), 2)])
def test_each_texel_has_its_own_bytes(image):
    offsets = range(0, image.nbytes, image.format.texel_bytes)
    assert [image.offset_of(image.texel_at(each)) for each in offsets] == list(offsets)


def test_reflection_follows_images_into_functions():
    found = {
        each.binding: (each.kind, each.read, each.written)
        for each in Launch(compiled(SHADER), "main", (1, 1, 1), ()).interface.bindings
    }
    assert found == {
        0: ("combined-image-sampler", True, False),
        1: ("storage-texel-buffer", True, True),
        2: ("sampled-image", False, False),
        3: ("sampler", False, False),
        4: ("storage-image", False, True),
    }


def test_a_case_with_images_is_saved_whole_in_format_3(case, tmp_path):
    save_case(case, tmp_path / "case")
    assert json.loads((tmp_path / "case/case.json").read_text())["format"] == 3
    assert load_case(tmp_path / "case").steps == case.steps
    save_case(case.with_steps([replace(case.launches[0], bindings=("words",), samplers=())]), tmp_path / "plain")
    assert json.loads((tmp_path / "plain/case.json").read_text())["format"] == 1


def test_a_copy_of_part_of_an_image_takes_each_row(case):
    copy = case.steps[2]
    wanted = [PYRAMID.offset_of(Texel(1, y, layer=layer)) for layer in (0, 1) for y in (1, 2, 3)]
    assert [(each.source_offset, each.target_offset) for each in copy.pieces] == list(
        zip(range(0, 48, 8), wanted, strict=True)
    )
    whole = copy_of_texels(Pitches("words", 0, 32, 160), Pitches.in_image("pyramid", PYRAMID, Texel()), (8, 5, 3), 4)
    assert (whole.size, whole.repeats) == (480, ())


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"format": 3', '"format": 2', 'Write "format": 3'),
        ("R8G8B8A8_UNORM", "VK_FORMAT_R8G8B8A8_UNORM", "Did you mean 'R8G8B8A8_UNORM'"),
        ("R8G8B8A8_UNORM", "R32_SFLOAT", 'Give it "dtype": "float32"'),
        ("B8G8R8A8_SRGB", "R8_SRGB", "differ in size"),
        ('"levels": 4', '"levels": 5', "up to 4"),
        ('"layers": [2, 3]', '"layers": [2, 4]', "no part of its image's 3 layers"),
        ('"layers": [2, 3]', '"layers": [1, 3]', "must have one layer"),
        ('"kind": "2d"', '"kind": "3d"', "of a 2D image"),
        ("BG01", "xyzw", "Give four of"),
        ("mag_filter", "mag_filtre", "Did you mean 'mag_filter'"),
        ("[3, 8, 32]", "[300, 8, 32]", "which has only 256"),
    ],
)
def test_a_mistake_is_named(case, tmp_path, old, new, said):
    save_case(case, tmp_path / "case")
    file = tmp_path / "case/case.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(SpvdbgError, match=said):
        load_case(file)
