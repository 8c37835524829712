import json

import pytest
import tvm

from spvdbg.tvm.doctor.signatures import SIGNATURES, match_log
from tests.support import ROOT, spvdbg, spvdbg_json, without_own_tools
from tests.tvm_support.stand_in import has_real_vulkan

pytestmark = pytest.mark.slow

# As TVM, the loader, the validation layers, shells and NumPy word them.
LINES = {
    "vulkan-sdk-missing": "  Cannot find Vulkan, USE_VULKAN=ON",
    "vulkan-not-enabled": "InternalError: Check failed: (allow_missing) is false: Device API vulkan is not enabled.",
    "missing-capability": "Vulkan target does not support Int64 capability.  If your device supports 64-bit int",
    "over-a-limit": "Vulkan shader main_kernel uses 65536 bytes of shared memory, but target supports only",
    "boolean-buffer": "Attempted to access buffer mask as element type T.int8 using an index of size 1 when the "
    "element type is T.bool",
    "unbound-loop": "    Variable `A` is directly accessed by host memory.  Did you forget to bind?",
    "entry-point-not-found": "AttributeError: Module has no function 'main'",
    "invalid-spirv": "Check failed: res == SPV_SUCCESS (-10 vs. 0) :  index=41 error:Invalid use of 8-bit storage",
    "validation-error": "Validation Error: [ VUID-vkCmdDispatch-groupCountX-00386 ] Object 0: handle = 0x1",
    "portability-driver-hidden": "Applications that wish to enumerate portability drivers must enable the",
    "driver-not-loadable": "ERROR | DRIVER: loader_get_json: Failed to open JSON file missing_icd.json",
    "no-driver": "Vulkan Error, code=-9: VK_ERROR_INCOMPATIBLE_DRIVER",
    "no-loader": "OSError: libvulkan.so.1: cannot open shared object file: No such file or directory",
    "missing-layer": "Vulkan Error, code=-6: VK_ERROR_LAYER_NOT_PRESENT",
    "no-such-device": "Requested Vulkan device_id=3, but only 1 devices present",
    "missing-feature": "Vulkan Error, code=-8: VK_ERROR_FEATURE_NOT_PRESENT",
    "device-lost": "Check failed: (__e == VK_SUCCESS) is false: Vulkan Error, code=-4: VK_ERROR_DEVICE_LOST",
    "out-of-memory": "Vulkan Error, code=-2: VK_ERROR_OUT_OF_DEVICE_MEMORY",
    "killed": "c++: fatal error: Killed signal terminated program cc1plus",
    "crashed": "Fatal Python error: Segmentation fault",
    "wrong-result": "E   Not equal to tolerance rtol=1e-05, atol=1e-07",
}


def last_stage(folder, **environment):
    return spvdbg_json("doctor", cwd=folder, **environment)["stages"][-1]


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda each: each.name)
def test_each_signature_knows_its_line(signature):
    assert [each.signature for each in match_log([LINES[signature.name]])] == [signature]


def test_knows_the_installed_tvms_error_for_a_missing_function():
    with pytest.raises(AttributeError) as missing:
        tvm.runtime.system_lib()["absent"]
    assert [each.signature.name for each in match_log([str(missing.value)])] == ["entry-point-not-found"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_explains_a_log_in_its_order(encoding, tmp_path):
    lines = ["building", f"\x1b[31m{LINES['device-lost']}\x1b[0m", LINES["killed"], LINES["device-lost"]]
    (log := tmp_path / "log").write_text("\n".join(lines), encoding=encoding)
    matches = spvdbg_json("doctor", "--log", log)["matches"]
    assert [(each["signature"], each["line_number"], each["count"]) for each in matches] == [
        ("device-lost", 2, 2),
        ("killed", 3, 1),
    ]
    done = spvdbg("doctor", "--log", log)
    assert done.returncode == 1
    assert "device-lost  line 2, and 1 more" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_a_log_with_no_signature_and_a_missing_log(tmp_path):
    (log := tmp_path / "log").write_bytes(b"\xff\x00 5 passed, 0 killed\n")
    assert spvdbg("doctor", "--log", log).returncode == 0
    assert spvdbg("doctor", "--log", tmp_path / "absent").returncode == 2


def test_stops_at_a_missing_program(tmp_path):
    stages = json.loads(without_own_tools("doctor", "--json", PATH=str(tmp_path), VULKAN_SDK="").stdout)["stages"]
    assert [(each["stage"], each["passed"]) for each in stages] == [("programs", False)]
    assert "apt install spirv-tools" in stages[0]["next_step"]


def test_stops_at_a_missing_driver(tmp_path):
    nowhere = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))
    failed = last_stage(tmp_path, **nowhere)
    assert (failed["stage"], failed["passed"]) == ("driver", False)


@pytest.mark.parametrize(
    ("planted", "detail"),
    [("raise ImportError('planted')", "planted"), ("import os; os.kill(os.getpid(), 11)", "The process crashed")],
)
def test_survives_a_broken_tvm_and_keeps_its_log(planted, detail, tmp_path):
    (tmp_path / "tvm.py").write_text(planted)
    failed = last_stage(tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert (failed["stage"], failed["passed"]) == ("TVM", False)
    assert detail in failed["detail"]
    assert (tmp_path / failed["artefacts"] / "log.txt").read_text()


def test_goes_as_far_as_the_installed_tvm_can(tmp_path):
    done = spvdbg("doctor", "--json", cwd=tmp_path)
    last = json.loads(done.stdout)["stages"][-1]
    if has_real_vulkan():
        assert (done.returncode, last["stage"], last["passed"]) == (0, "result", True)
        assert not list(tmp_path.iterdir())
    else:
        assert (done.returncode, last["stage"], last["passed"]) == (1, "TVM's Vulkan", False)
        assert "USE_VULKAN ON" in last["next_step"]
