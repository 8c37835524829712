"""A case with images is exported, and read back by the reader that runs Amber's own tests in benchmarks/."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.amber_scripts import read_script
from spvdbg.case.images.formats import FORMATS
from spvdbg.case.images.model import ImageView, Sampler
from spvdbg.case.steps import Copy, Fill, Repeat
from spvdbg.errors import SpvdbgError
from spvdbg.report.amber.script import amber_lines, check_exportable
from tests.image_support import Bound, image, image_kernel, rows


def blurring():
    """From level 1 of one layer of an image, and a texel buffer, into an image that is cleared and partly copied to."""
    linear = Sampler("linear", "linear", address_modes=("mirror-clamp-to-edge",) * 3)
    part = {"kind": "2d", "levels": range(1, 2), "layers": range(1, 2)}
    offsets = rows("uint", np.arange(4) << 24).buffer
    case = image_kernel(
        "imageStore(to, ivec2(i, 0), textureLod(from, vec2(i / 4.0, 0.25), 0) + texelFetch(more, i).a);",
        size=4,
        **{"from": image("uniform sampler2D", "R32_SFLOAT", (8, 4), range(80), shape=(2, 2), sampler=linear, **part)},
        more=Bound("uniform usamplerBuffer {}", offsets, ImageView.of_buffer(FORMATS["R8G8B8A8_UINT"], 16)),
        to=image("layout(rgba16f) uniform writeonly image2D", "R16G16B16A16_SFLOAT", (4, 3)),
    )
    clear = Fill("to", 96, 0, texel=np.arange(4, dtype="f2").tobytes())
    return case.with_steps([clear, Copy("to", "to", 2, 2, 32, (Repeat(2, 4, 32),)), *case.launches])


def test_the_script_gives_what_the_case_does(system_lavapipe, tmp_path):
    case, file = blurring(), tmp_path / "test.amber"
    result = system_lavapipe.run(case).buffers["to"]
    assert result[0, :, 0].tolist() == [72, 73.5, 75.5, 77.5] and result[1:, 0, 0].tolist() == [1, 3]
    check_exportable(case)
    for expected, is_right in ((result, True), (result + np.float16(0.5), False)):
        file.write_text("\n".join(amber_lines(case.with_expected({"to": expected}))))
        script = read_script(file)
        buffers = system_lavapipe.run(script.case).buffers
        assert all(check(buffers) for check in script.checks) == is_right
    assert "IMAGE texels0_0_0_0 FORMAT R32_SFLOAT DIM_2D WIDTH 4 HEIGHT 2 FILL 0" in file.read_text()
    assert "DEVICE_EXTENSION VK_KHR_sampler_mirror_clamp_to_edge" in file.read_text()


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"levels": range(2)}, "a view of several levels"), ({"swizzle": "RRRR"}, "a swizzled view")],
)
def test_what_amber_lacks_is_refused_by_name(changes, words):
    case = blurring()
    first, *others = case.launches[0].views
    changed = case.with_launch(0, bindings=(first._replace(texels=replace(first.texels, **changes)), *others))
    with pytest.raises(SpvdbgError, match=f"Launch 0 has {words}, which AmberScript"):
        check_exportable(changed)
