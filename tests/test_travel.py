"""A case or a recording runs on any device that has what its shaders use, and the right device is chosen."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from spvdbg import Buffer, Case, Launch, SpvdbgError, lint, open_device
from spvdbg.case.buffers import linked
from spvdbg.case.model import Enabled
from spvdbg.devices.driver import Driver, is_same_device, open_exactly, preferring
from spvdbg.devices.fit import unsupported
from spvdbg.devices.outcome import DeviceInfo
from tests.planted.fault import floats, kernel, mapping
from tests.support import ROOT, current_manifest, replaced, spvdbg_json
from tests.test_record import recorded

pytestmark = pytest.mark.slow
DOUBLING = mapping(kernel("y[i] = 2 * x[i];"), floats(), 2 * floats())


def doubles(device, case):
    outcome = device.run(case)
    assert outcome.ok, outcome.message
    return np.array_equal(outcome.buffers["y"], 2 * floats())


def test_features_that_the_host_merely_enabled_are_no_obstacle(system_lavapipe):
    features = frozenset({"cooperativeMatrix", "maintenance8", "shaderSubgroupRotate", "shaderBufferFloat16AtomicAdd"})
    assert not system_lavapipe.info.offers(features)
    case = replace(DOUBLING, enabled=Enabled(features))
    assert doubles(system_lavapipe, case) and not lint(case, system_lavapipe)


def test_nor_is_a_capability_that_a_shader_merely_declares(system_lavapipe):
    declared = 'OpCapability Shader\nOpCapability ExpectAssumeKHR\nOpExtension "SPV_KHR_expect_assume"'
    assert not system_lavapipe.info.offers(["shaderExpectAssume"])
    shader = replaced(DOUBLING.launches[0].shader, "OpCapability Shader", declared)
    assert doubles(system_lavapipe, DOUBLING.with_launch(0, shader=shader))


def test_a_subgroup_size_is_required_only_of_a_shader_that_can_tell(system_lavapipe):
    assert doubles(system_lavapipe, DOUBLING.with_launch(0, subgroup_size=32))
    shader = kernel("y[i] = subgroupAdd(x[i]);", "#extension GL_KHR_shader_subgroup_arithmetic : enable")
    assert "subgroups of 32" in system_lavapipe.run(DOUBLING.with_launch(0, shader=shader, subgroup_size=32)).message


def test_a_layout_is_required_only_of_a_shader_that_has_it():
    device = DeviceInfo("plain", "gpu", "simulated", 32, offered=frozenset({"VK_KHR_storage_buffer_storage_class"}))
    top = "#extension GL_EXT_scalar_block_layout : enable\nlayout(binding = 2, scalar) buffer V { vec3 v[]; };"
    packed = replace(DOUBLING.launches[0], shader=kernel("y[i] = v[i].x;", top))
    enabled = Enabled(frozenset({"scalarBlockLayout"}))
    assert not list(unsupported(DOUBLING.launches[0], enabled, device))
    assert "scalarBlockLayout" in next(unsupported(packed, enabled, device))


def test_ranges_that_are_aligned_for_another_device_are_copied(current_lavapipe):
    whole = np.concatenate([[7], floats(), [8], np.zeros(64), [9]]).astype("f4")
    ranges = {name: Buffer("float32", (64,), memory="all", offset=at) for name, at in (("x", 4), ("y", 264))}
    launch = Launch(DOUBLING.launches[0].shader, "main", DOUBLING.launches[0].groups, ("x", "y"))
    got = current_lavapipe.realigning().run(Case(linked({"all": Buffer.of(whole), **ranges}), (launch,))).buffers
    assert got["all"].tolist() == [7, *floats(), 8, *(2 * floats()), 9]


def both_lavapipes():
    """The system's is last, or its older C++ library gets loaded."""
    return [current_manifest(), str(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")))]


def test_each_command_takes_a_recording_to_its_own_device(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", os.pathsep.join(both_lavapipes()))
    with open_device() as default:
        other = next(each for each in default.available if each != default.info)
    for manifest in both_lavapipes():
        with open_device(manifest) as device:
            if is_same_device(device.info, other):
                recorded(tmp_path / "recording", "wide_comparison", VK_DRIVER_FILES=manifest)
    for command in ("run", "trace", "lint", "probe"):
        assert other.name in str(spvdbg_json(command, tmp_path / "recording")["device"]), command


def test_the_recorded_device_is_found_when_it_is_not_the_default(monkeypatch, system_lavapipe, current_lavapipe):
    monkeypatch.setenv("VK_DRIVER_FILES", os.pathsep.join(both_lavapipes()))
    with open_device() as default:
        for wanted in (system_lavapipe.info, current_lavapipe.info):
            found = preferring(default, wanted)
            assert is_same_device(found.info, wanted) and doubles(found, DOUBLING)
        assert preferring(default, replace(wanted, ids=(1, 2))) is default
    assert preferring(system_lavapipe, current_lavapipe.info) is system_lavapipe


def test_a_name_does_not_open_a_device_whose_name_only_starts_with_it(monkeypatch):
    """The list of devices is simulated."""
    listed = [DeviceInfo(name, "gpu", "simulated", 32) for name in ("Maker 3060 Ti", "Maker 3060", "Maker 3060")]
    monkeypatch.setattr(Driver, "available", listed)
    for selector, index in (("Maker 3060", 1), ("3060", 1), ("ti", 0), ("2", 2)):
        with open_device(selector) as device:
            assert device.info is listed[index]
    with open_device("Maker") as device, pytest.raises(SpvdbgError, match="Several devices match"):
        print(device.info)
    with open_exactly("Maker 3060", 1) as device:
        assert device.info is listed[2]
    del listed[1:]
    with pytest.raises(SpvdbgError, match="devices here are: Maker 3060 Ti"):
        open_exactly("Maker 3060")


FULL_DEVICE = """
from types import SimpleNamespace
import vulkan as vk
from spvdbg.devices.outcome import RunOptions
from spvdbg.devices.stepper import Sessions
from spvdbg.devices.vulkan.backend import VulkanBackend
from tests.test_travel import DOUBLING

allocate, asked = vk.vkAllocateMemory, []
types = [SimpleNamespace(propertyFlags=each) for each in (1, 14)]  # the device's, and the host's
vk.vkGetPhysicalDeviceMemoryProperties = lambda _: SimpleNamespace(memoryTypeCount=2, memoryTypes=types)

def allocating(device, request, allocator):
    asked.append(request.memoryTypeIndex)
    if request.memoryTypeIndex == 0:
        raise vk.VkErrorOutOfDeviceMemory
    request.memoryTypeIndex = 0
    return allocate(device, request, allocator)

from spvdbg.devices.vulkan.memory import DeviceMemories
place = DeviceMemories._allocate
DeviceMemories._allocate = lambda self, placed, size, _, kinds: place(self, placed, size, 3, kinds)
vk.vkAllocateMemory = allocating
sessions = Sessions(VulkanBackend())
sessions.open(0, DOUBLING, RunOptions(), [], [])
list(sessions.run(0, range(1)))
print(asked[-2:], (sessions.final(0).changed["y"].view("f4") == DOUBLING.expected["y"]).all())
"""


def test_full_device_memory_falls_back_to_the_host_s():
    """Lavapipe has one type of memory, so the two types and the shortage are simulated."""
    done = subprocess.run([sys.executable, "-c", FULL_DEVICE], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == "[0, 1] True", done.stderr
