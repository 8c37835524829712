import os
import signal
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import spvdbg
from spvdbg.case.arrays import is_poison
from tests.planted.fault import after_a_copy, floats, kernel, mapping
from tests.support import one_launch, replaced, spvdbg_json, unwritten
from tests.support import spvdbg as command

pytestmark = pytest.mark.slow

TYPES = "#extension GL_EXT_shader_explicit_arithmetic_types : enable"
DOUBLING = mapping(kernel("y[i] = 2 * x[i];"), floats(), 2 * floats())
SLOW = mapping(
    kernel("float s = 0; for (int k = 0; k < 60000; k++) s = sin(s + x[k & 63]); y[i & 63] = s;"),
    floats(),
    floats(),
    groups=60000,
)


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "float16", "int64", "uint64", "float64"])
def test_every_width(name, lavapipe):
    x = np.arange(35).astype(name)
    shader = kernel("if (i < 35) y[i] = x[i] + x[34 - i];", TYPES, f"{name}_t", f"{name}_t")
    assert lavapipe.run(one_launch(shader, 2, {"x": x, "y": unwritten(name, 35)})).buffers["y"].tolist() == [34] * 35


def test_launches_see_each_other_and_get_their_constants_and_uniforms(lavapipe):
    top = "layout(push_constant) uniform P { float a; }; layout(binding = 2) uniform U { float b; };"
    buffers = {"x": floats(), "y": unwritten("float32", 64), "u": np.float32([5])}
    case = after_a_copy(one_launch(kernel("y[i] = a * x[i] + b;", top), 2, buffers, push=np.float32(4).tobytes()))
    outcome = lavapipe.run(case)
    assert np.array_equal(outcome.buffers["y"], 4 * floats() + 5)
    assert len(outcome.seconds) == 2


def test_a_buffer_larger_than_the_staging_area_and_poison_where_nothing_is_written(lavapipe):
    x = floats(3_000_000)
    shader = kernel("if (i < 2999000) y[i] = x[i];", size=128)
    got = lavapipe.run(mapping(shader, x, x, groups=23438)).buffers["y"]
    assert np.array_equal(got[:-1000], x[:-1000]) and is_poison(got[-1000:]).all()


def test_one_array_given_for_two_buffers_is_two_buffers(lavapipe):
    x = floats()
    buffers = lavapipe.run(one_launch(DOUBLING.launches[0].shader, 2, {"x": x, "y": x})).buffers
    assert np.array_equal(buffers["x"], floats()) and np.array_equal(buffers["y"], 2 * floats())


def test_a_missing_capability_is_named_before_the_driver_sees_it(lavapipe):
    shader = replaced(
        DOUBLING.launches[0].shader, "OpCapability Shader", "OpCapability Shader\nOpCapability CooperativeMatrixNV"
    )
    runs = lavapipe.worker.runs
    outcome = lavapipe.run(DOUBLING.with_launch(0, shader=shader))
    assert outcome.status == "unsupported" and "CooperativeMatrixNV" in outcome.message
    assert lavapipe.worker.runs == runs


def test_the_worker_stays_warm_and_a_hang_replaces_it():
    with spvdbg.open_device("llvmpipe") as device:
        worker = device.worker.pid
        assert device.run(DOUBLING).ok and device.run(DOUBLING).ok and device.worker.pid == worker
        outcome = device.run(replace(SLOW, launches=DOUBLING.launches + SLOW.launches), timeout=2)
        assert (outcome.status, outcome.launch) == ("hang", 1)
        assert device.run(DOUBLING).ok and device.worker.pid != worker


def test_a_driver_that_crashes_in_a_launch_is_a_result():
    with spvdbg.open_device("llvmpipe") as device:
        assert device.run(DOUBLING).ok
        threading.Timer(0.5, os.kill, (device.worker.pid, signal.SIGSEGV)).start()
        outcome = device.run(SLOW)
        assert outcome.status == "crash" and f"signal {signal.SIGSEGV.value}" in outcome.message
        assert device.run(DOUBLING).ok


def test_a_device_is_chosen_by_number_name_or_manifest(system_lavapipe):
    listed = spvdbg_json("devices")
    number = next(each["device"] for each in listed["devices"] if "llvmpipe" in each["name"])
    manifest = os.environ.get("VK_DRIVER_FILES") or next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    for name in (number, "LavaPipe", str(manifest)):
        with spvdbg.open_device(name) as device:
            assert device.info == system_lavapipe.info
    assert "alias-blocks" in listed["quirks"]


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("voodoo", "No device matches"),
        ("42", "No device matches"),
        ("reference:alias-block", "Did you mean 'alias-blocks'"),
        ("reference:subgroup-3", "power of two"),
        ("gone.json", "does not exist"),
    ],
)
def test_an_unknown_device_is_refused(device, message, tmp_path):
    spvdbg.save_case(DOUBLING, tmp_path)
    done = command("run", tmp_path, "--device", device)
    assert done.returncode == 2 and message in done.stderr


def test_with_no_driver_the_default_is_the_reference_and_a_named_one_is_refused(tmp_path):
    spvdbg.save_case(DOUBLING, tmp_path)
    nothing = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))
    assert spvdbg_json("run", tmp_path, **nothing)["device"]["simulated"]
    done = command("run", tmp_path, "--device", "llvmpipe", **nothing)
    assert done.returncode == 2 and "mesa-vulkan-drivers" in done.stderr
