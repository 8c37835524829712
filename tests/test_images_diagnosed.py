"""Cases with images through the whole pipeline: verdicts and their proofs, precision, traces and the other commands."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import spvdbg
from spvdbg.case.images.model import Sampler
from spvdbg.comparison.permitted_error import PermittedError
from spvdbg.diagnose.examine.proof import Prover
from spvdbg.precision.judgement import Grade
from spvdbg.reduce.reduction import reductions
from spvdbg.rules.images import doubtful_images
from spvdbg.rules.lint import lint_case, lint_module
from spvdbg.spirv.analysis.steering import is_steered_by_data
from spvdbg.trace.assertions import run_with_assertions
from spvdbg.trace.element import Element
from spvdbg.trace.nan import first_nan
from spvdbg.trace.origin import origin_of
from tests.image_support import image, image_kernel, rows
from tests.layered import recorded
from tests.miscompiler import Miscompiler, swapping
from tests.random_images import conversion_case, cube_case, sampling_case
from tests.support import spvdbg as command

FLOATS = "R32_SFLOAT"


def blur():
    """It reads one texel too far, where it should take the last again."""
    body = """vec4 next = texelFetch(a, ivec2(i % 4 + 1, i / 4), 0);
        imageStore(b, ivec2(i % 4, i / 4), next + texelFetch(a, ivec2(i % 4, i / 4), 0));"""
    a = image("uniform sampler2D", FLOATS, (4, 2), np.arange(1, 9))
    case = image_kernel(body, a=a, b=image("layout(r32f) uniform image2D", FLOATS, (4, 2)))
    return case.with_expected({"b": np.float32([3, 5, 7, 8, 11, 13, 15, 16]).reshape(2, 4, 1)})


@pytest.mark.parametrize(
    "make",
    [
        *(partial(sampling_case, seed) for seed in (1, 3, 7, 13, 18, 53, 54, 74)),
        partial(cube_case, Sampler(), "cube-array"),
        partial(cube_case, Sampler("linear", "linear"), "cube"),
    ],
)
def test_lavapipe_samples_within_the_permitted_error(make, current_lavapipe, reference):
    case = make()
    permitted, got = PermittedError(case, ["y"], reference), current_lavapipe.run(case).buffers
    assert permitted.judge(got).grade <= Grade.PERMITTED
    assert permitted.judge({"y": np.roll(got["y"], 1, axis=0)}).grade is Grade.FORBIDDEN


def test_a_filter_may_snap_its_weights_and_no_more(reference):
    a = image("uniform sampler1D", FLOATS, (2,), [0, 1], sampler=Sampler("linear", "linear"))
    case = image_kernel("y[0] = textureLod(a, 0.4, 0).x;", size=1, a=a, y=rows("float", 1))
    permitted = PermittedError(case, ["y"], reference)
    grades = [permitted.judge({"y": np.float32([[each]])}).grade for each in (77 / 256, 5 / 16, 0.4)]
    assert grades == [Grade.PERMITTED, Grade.DOUBTFUL, Grade.FORBIDDEN]


@pytest.mark.parametrize("name", ["R8G8B8A8_UNORM", "A2B10G10R10_UNORM_PACK32", "B10G11R11_UFLOAT_PACK32"])
def test_each_channel_may_round_either_way(name, lavapipe, reference):
    case = conversion_case(name)
    permitted = PermittedError(case, ["a", "y"], reference)
    assert permitted.judge(lavapipe.run(case).buffers).grade <= Grade.PERMITTED
    assert permitted.judge({"a": permitted.exact["a"] ^ 8}).grade is Grade.FORBIDDEN  # in the lowest channel


def test_with_no_expected_values_a_texel_is_held_to_its_permitted_error(current_lavapipe):
    assert spvdbg.bisect(conversion_case("R16G16B16A16_SFLOAT"), current_lavapipe).verdict == "pass"


def test_a_recorded_overflow_is_traced_to_the_write(current_lavapipe):
    x, halves = np.arange(32).reshape(8, 4) * 20, "R16G16B16A16_SFLOAT"
    a = image("layout(rgba16f) uniform image1D", halves, (8,))
    first = image_kernel("imageStore(a, i, x[i] * x[i]);", a=a, x=rows("vec4", x))
    second = image_kernel("y[i] = sqrt(imageLoad(a, i));", a=a, y=rows("vec4", 8))
    case = first.with_buffers({**first.buffers, **second.buffers}).with_steps([*first.launches, *second.launches])
    found = spvdbg.bisect(recorded(case, current_lavapipe), current_lavapipe)
    assert (found.verdict, found.launch) == ("overflow", 0) and "OpImageWrite overflows float16" in found.summary


def test_a_read_out_of_bounds_is_proven_by_clamping_it(current_lavapipe):
    found = spvdbg.bisect(blur(), current_lavapipe)
    assert found.verdict == "undefined-behaviour"
    assert found.summary == "The shader reads out of bounds in image a."
    assert "SClamp" in found.mended_shader.operations and "OpSelect" not in found.mended_shader.operations
    assert "texel (3, 0) is 4.0, expected 8.0" in str(found.grounds.comparison)


def test_with_no_expected_values_the_fix_keeps_the_devices_result(current_lavapipe):
    case = blur().with_expected({})
    found = spvdbg.bisect(case, current_lavapipe)
    assert (found.verdict, found.latent) == ("undefined-behaviour", True)
    assert np.array_equal(found.mended.expected["b"], current_lavapipe.run(case).buffers["b"])


def test_a_fix_that_changes_the_result_is_not_said_to_be_right(current_lavapipe, monkeypatch):
    monkeypatch.setattr(Prover, "fix_that_keeps", lambda *_: None)  # as on a device that reads garbage there
    found = spvdbg.bisect(blur().with_expected({}), current_lavapipe)
    said = " ".join(map(str, found.evidence))
    assert found.verdict == "undefined-behaviour" and found.mended and not found.grounds.comparison
    assert "may not be what was meant" in said and "should be" not in said and "right" not in said


def test_a_race_for_a_texel_is_proven_by_a_barrier(current_lavapipe):
    body = "imageStore(a, i, vec4(i)); y[i] = imageLoad(a, 63 - i).x;"
    case = image_kernel(
        body, size=64, a=image("layout(r32f) coherent uniform image1D", FLOATS, (64,), 0), y=rows("float", 64)
    )
    found = spvdbg.bisect(
        case.with_expected({"y": np.arange(64, dtype=np.float32)[::-1].reshape(64, 1).copy()}), current_lavapipe
    )
    assert found.verdict == "undefined-behaviour" and "race for an element of image a" in found.summary
    assert "OpControlBarrier" in found.mended_shader.operations


@pytest.mark.parametrize(
    ("declaration", "format_", "element", "said"),
    [
        ("image1D", "R16_SFLOAT", "vec4", "overflows float16"),
        ("iimage1D", "R16_SINT", "ivec4", "does not fit the format"),
    ],
)
def test_a_value_that_does_not_fit_is_an_overflow(declaration, format_, element, said, current_lavapipe):
    declared = f"layout({'r16f' if element == 'vec4' else 'r16i'}) uniform {declaration}"
    x = np.arange(32).reshape(8, 4) * 4
    first = image_kernel("imageStore(a, i, x[i] * 1000);", a=image(declared, format_, (8,)), x=rows(element, x))
    second = image_kernel("y[i] = imageLoad(a, i).x / 1000;", a=image(declared, format_, (8,)), y=rows("float", 8))
    case = first.with_buffers({**first.buffers, **second.buffers}).with_steps([*first.launches, *second.launches])
    case = case.with_expected({"y": x[:, :1].astype(np.float32)})
    found = spvdbg.bisect(replace(case, rtol=1e-3), current_lavapipe)
    assert (found.verdict, found.launch) == ("overflow", 0) and said in found.summary


def test_a_format_that_is_not_the_shaders_is_an_invalid_launch(current_lavapipe):
    a = image("layout(rgba32f) uniform image1D", "R16G16B16A16_SFLOAT", (8,), 0)
    case = image_kernel("imageStore(a, i, vec4(i));", a=a)
    found = spvdbg.bisect(case, current_lavapipe)
    assert found.verdict == "invalid-launch" and "is declared Rgba32f" in found.summary
    assert not lint_case(found.mended, None)


_IN_TEXELS = Sampler(address_modes=("clamp-to-edge", "clamp-to-border", "repeat"), unnormalized=True)


def _sampled(sampler, **more):
    return image("uniform sampler2D", FLOATS, (2, 2), 0, sampler=sampler, **more)


@pytest.mark.parametrize(
    ("bound", "read", "said"),
    [
        (_sampled(_IN_TEXELS), "textureLod(a, vec2(0), 0)", None),
        (_sampled(Sampler(lod_bias=2)), "textureLodOffset(a, vec2(0), 0, ivec2(-8, 7))", None),
        (_sampled(Sampler(lod_bias=3)), "textureLod(a, vec2(0), 0)", "a bias"),
        (_sampled(Sampler()), "textureGatherOffset(a, vec2(0), ivec2(i))", "an offset"),
        (
            _sampled(replace(_IN_TEXELS, border="opaque-black"), swizzle="ARGB"),
            "textureLod(a, vec2(0), 0)",
            "an opaque black border",
        ),
    ],
)
def test_what_only_some_devices_define_is_a_doubt_and_no_fault(bound, read, said):
    case = image_kernel(f"y[i] = {read};", a=bound, y=rows("vec4", 8))
    assert not lint_case(case, None)
    assert [each.startswith(said) for each in doubtful_images(case, case.launches[0])] == ([True] if said else [])


@pytest.mark.parametrize(
    ("bound", "read", "rule"),
    [
        (image("uniform isampler1D", "R8_UINT", (2,), 0), "texelFetch(a, 0, 0)", "07753"),
        (image("uniform usampler1D", "R8_UINT", (2,), 0, sampler=Sampler("linear")), "textureLod(a, 0, 0)", "04553"),
        (
            image("uniform sampler3D", FLOATS, (2, 2, 2), 0, sampler=Sampler(unnormalized=True)),
            "textureLod(a, vec3(0), 0)",
            "08609",
        ),
        (_sampled(Sampler(unnormalized=True)), "textureLod(a, vec2(0), 0)", "01075"),
        (_sampled(replace(_IN_TEXELS, mag_filter="linear")), "textureLod(a, vec2(0), 0)", "01072"),
        (_sampled(_IN_TEXELS, shape=(1, 2)), "textureLod(a, vec2(0), 0)", "09635"),
        (_sampled(_IN_TEXELS), "textureProjLod(a, vec3(1), 0)", "08610"),
        (
            image("uniform usampler1D", "R8_UINT", (2,), 0, sampler=Sampler(mipmap_mode="linear")),
            "textureLod(a, 0, 0)",
            "04770",
        ),
        (image("uniform usampler1D", "R64_UINT", (2,), 0), "texelFetch(a, 0, 0)", "04470"),
        (image("layout(r32f) uniform image1D", FLOATS, (2,), 0, swizzle="RRRR"), "imageLoad(a, 0)", "00336"),
    ],
)
def test_lint_names_an_image_that_does_not_suit(bound, read, rule):
    (found,) = lint_case(image_kernel(f"y[i] = {read};", a=bound, y=rows("vec4", 8)), None)
    assert found.rule.endswith(rule)


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"sampler": Sampler("linear")}, "the sampler of a has mag_filter linear here and nearest there"),
        ({"swizzle": "GRBA"}, "the view of a has swizzle GRBA here and RGBA there"),
    ],
)
def test_another_view_or_sampler_than_the_good_runs_is_the_hosts_fault(changed, said, current_lavapipe):
    def case(**settings):
        a = image("uniform sampler1D", "R32G32_SFLOAT", (4,), np.arange(8), **settings)
        return image_kernel("y[i] = textureLod(a, (i + 0.3) / 8, 0).x;", a=a, y=rows("float", 8))

    found = spvdbg.bisect(case(**changed), current_lavapipe, good=case())
    assert found.verdict == "invalid-launch" and said in found.summary and found.mended


def test_a_driver_bug_is_reduced_to_one_texel(current_lavapipe, reference):
    a, b = image("uniform sampler2D", FLOATS, (8, 2), 3), image("layout(r32f) uniform image2D", FLOATS, (8, 2), 0)
    case = image_kernel("imageStore(b, ivec2(i, 0), texelFetch(a, ivec2(i, 1), 0) - 1);", a=a, b=b)
    *_, last = reductions(case, Miscompiler(current_lavapipe, swapping("OpFSub", "OpFAdd")), reference, jobs=1)
    assert [each.extent for each in last.case.images.values()] == [(1, 1)]


def test_assertions_catch_a_texel_out_of_bounds(lavapipe):
    outcome, assertions = run_with_assertions(blur(), lavapipe)
    assert outcome.ok and assertions.total == 2
    assert assertions.failures[0].problem == "a at x = 4 is out of bounds: the width is 4"


def test_traces_follow_texels(current_lavapipe):
    case = blur()
    origin = origin_of(case, current_lavapipe, Element.parse("b[1, 1, 0]", case))
    assert "texel (1, 1) of b" in origin.steps[0].operands.values()
    assert [(each.buffer, each.count) for each in origin.sources] == [("a", 2)]
    poisoned = case.with_inputs({"a": np.float32([1, 2, 3, 4, 5, np.nan, 7, 8]).reshape(2, 4, 1)})
    assert first_nan(poisoned, current_lavapipe).summary == "The first NaN is read from texel (1, 1) of a."


def test_data_steers_a_shader_only_through_coordinates():
    def is_steered(body):
        a = image("layout(r32f) uniform image1D", FLOATS, (8,), 0)
        return is_steered_by_data(image_kernel(body, a=a, x=rows("int", [0])).launches[0].shader)

    assert not is_steered("if (i < imageSize(a)) imageStore(a, i, imageLoad(a, i) + x[0]);")
    assert is_steered("imageStore(a, x[0], vec4(0));") and is_steered("x[int(imageLoad(a, 0).x)] = 1;")


def test_init_writes_a_case_that_runs(tmp_path):
    declare = "layout(binding = 3) uniform textureBuffer c; layout(binding = 4) uniform sampler s;"
    declare += "layout(binding = 5) uniform texture2DArray d[2];"
    body = """vec4 sampled = textureLod(sampler2DArray(d[1], s), vec3(0), 0);
        imageStore(b, ivec2(i, 0), texelFetch(a, ivec2(i, 0), 0) * texelFetch(c, i) * sampled);"""
    bound = {
        "a": image("uniform sampler2D", FLOATS, (1, 1)),
        "b": image("layout(rgba8) uniform image2D", FLOATS, (1, 1)),
    }
    shader = (
        image_kernel(body, declare=f"#extension GL_EXT_samplerless_texture_functions : enable\n{declare}", **bound)
        .launches[0]
        .shader
    )
    assert not lint_module(shader)
    (tmp_path / "mix.spv").write_bytes(shader.binary)
    assert command("init", "mix.spv", "--out", "case", cwd=tmp_path).returncode == 0
    assert json.loads((tmp_path / "case/case.json").read_text())["buffers"]["b"]["image"]["format"] == "R8G8B8A8_UNORM"
    done = command("run", "case", "--device", "reference", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
