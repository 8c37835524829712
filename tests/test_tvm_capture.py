import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tvm

import spvdbg
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module
from spvdbg.tvm import registry
from spvdbg.tvm.shaders.postproc import CALLBACK
from tests.support import replaced
from tests.tvm_support import kernels
from tests.tvm_support.stand_in import ensure_vulkan

SCALE = Module.from_binary((kernels.RECORDED / "scale_kernel.spv").read_bytes())
SHIFT = replaced(SCALE, "OpFMul", "OpFAdd")


@pytest.fixture(autouse=True)
def vulkan():
    ensure_vulkan()
    with registry.replaced(CALLBACK, None):
        yield


def three_scaled_by_two():
    x, out = (kernels.on_device(np.full((1, kernels.WIDTH), 3, np.float32)) for _ in range(2))
    kernels.build(kernels.scale())(x, out, 2.0)
    return out.numpy()[0, 0]


def test_importing_spvdbg_leaves_tvm_alone():
    script = "import sys, spvdbg; spvdbg.capture, spvdbg.debug; sys.exit('tvm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_keeps_every_shader_by_entry_name(tmp_path):
    with spvdbg.capture() as captured:
        assert three_scaled_by_two() == 6
        kernels.build(kernels.looped())
    assert sorted(captured.shaders) == ["looped_kernel", "looped_kernel_1", "scale_kernel"]
    assert captured.shaders["scale_kernel"] == SCALE
    assert captured.save(tmp_path)[0].read_bytes() == SCALE.binary
    assert registry.get(CALLBACK) is None


def test_keeps_both_shaders_of_a_repeated_name():
    with spvdbg.capture() as captured:
        for shader in (SCALE, SHIFT, SCALE):
            registry.get(CALLBACK)(shader.binary, None)
    assert captured.shaders == {"scale_kernel": SCALE, "scale_kernel-2": SHIFT}


@pytest.mark.parametrize("form", ["module", "bytes", "path", "folder"])
def test_a_substitute_changes_tvms_result(form, tmp_path):
    (file := tmp_path / "any name.spv").write_bytes(SHIFT.binary)
    given = {"module": SHIFT, "bytes": SHIFT.binary, "path": file}
    with spvdbg.capture(tmp_path if form == "folder" else {"scale_kernel": given[form]}) as captured:
        assert three_scaled_by_two() == 5
    assert captured.shaders["scale_kernel"] == SCALE


def test_chains_to_a_callback_and_restores_it_after_an_exception():
    targets = []

    @tvm.register_global_func(CALLBACK)
    def own(code, target):
        targets.append(target.kind.name)
        return SHIFT.binary

    with pytest.raises(KeyError), spvdbg.capture() as captured:
        assert three_scaled_by_two() == 5
        raise KeyError
    assert three_scaled_by_two() == 5
    assert targets == ["vulkan", "vulkan"]
    assert captured.shaders == {"scale_kernel": SHIFT}


def test_a_simulated_old_tvm_passes_one_argument_and_has_register_func(monkeypatch):
    table = {CALLBACK: lambda code: code}
    old = SimpleNamespace(
        _ffi=None,
        get_global_func=lambda name, allow_missing: table.get(name),
        register_func=lambda name, function, override: table.update({name: function}),
    )
    before = table[CALLBACK]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tvm", old)
        patch.setitem(sys.modules, "tvm._ffi.registry", SimpleNamespace(remove_global_func=table.pop))
        with spvdbg.capture({"scale_kernel": SHIFT}) as captured:
            returned = table[CALLBACK](bytearray(SCALE.binary))
        assert table.pop(CALLBACK) is before
        with spvdbg.capture():
            assert CALLBACK in table
    assert (type(returned), returned, table) == (bytearray, SHIFT.binary, {})
    assert captured.shaders == {"scale_kernel": SCALE}


def test_warns_of_a_substitute_that_was_never_used():
    with pytest.warns(UserWarning, match="scale_kernel: there is no such"), spvdbg.capture({"scale_kernel": SHIFT}):
        kernels.build(kernels.overrun())


@pytest.mark.parametrize(
    ("substitute", "complaint"),
    [
        ({"main": SHIFT}, "has the entry point 'scale_kernel'"),
        ({"scale_kernel": 3}, "not int"),
        ({"scale_kernel": SHIFT.binary[:100]}, "shader"),
        ("no such folder", "no folder of .spv files"),
    ],
)
def test_refuses_a_bad_substitute(substitute, complaint):
    with pytest.raises(SpvdbgError, match=complaint), spvdbg.capture(substitute):
        pass
