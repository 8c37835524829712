"""Which subgroups a launch may lawfully have had."""

from dataclasses import replace

import numpy as np
import pytest

from spvdbg.comparison.subgroup_sizes import other_subgroupings
from spvdbg.devices.outcome import DeviceInfo, DeviceLimits
from tests.support import glsl, one_launch, unwritten

LIMITS = DeviceLimits((1, 1, 1), (1, 1, 1), *[1] * 10, subgroup_sizes=(8, 16, 32))
DEVICE = DeviceInfo("a GPU with a range of sizes", "gpu", "", 16, limits=LIMITS)


def counting(value="subgroupAdd(1u)", target="vulkan1.1", size="local_size_x = 64", **changes):
    source = f"""#extension GL_KHR_shader_subgroup_arithmetic : require
    layout({size}) in; layout(binding = 0) buffer Y {{ uint y[]; }};
    void main() {{ y[gl_LocalInvocationIndex] = {value}; }}"""
    return one_launch(glsl(source, target), 1, {"y": unwritten("uint32", 64)}).with_launch(0, **changes)


@pytest.mark.parametrize(
    ("case", "device", "seen"),
    [
        (counting(target="vulkan1.3"), DEVICE, [8, 32]),
        (counting(varying_subgroups=True), DEVICE, [8, 32]),
        (counting(target="vulkan1.3"), replace(DEVICE, limits=None), [4, 8, 32, 64, 64]),
        (counting(target="vulkan1.3", subgroup_size=32), DEVICE, []),
        (counting(), DEVICE, [8]),
        (counting(full_subgroups=True), DEVICE, []),
        (counting("gl_SubgroupSize"), DEVICE, []),
        (counting("1u", "vulkan1.3"), DEVICE, []),
        (counting(size="local_size_x = 4, local_size_y = 16", subgroup_size=32), DEVICE, [4]),
    ],
)
def test_the_other_executors_have_the_subgroups_that_vulkan_allows(case, device, seen, reference):
    others = other_subgroupings(case.launches[0], device, reference.judging(device))
    assert [np.unique(each.run(case).buffers["y"]).item() for each in others] == seen
