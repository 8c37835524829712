"""What the stand-in can't show: Vulkan modules that are exported, loaded and run over RPC."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tvm
from tvm import relax, rpc

import spvdbg
from spvdbg.diagnose.run import run_case
from spvdbg.tvm.shaders.extract import shaders_in
from tests.support import ROOT, current_manifest
from tests.support import spvdbg as command
from tests.test_tvm_decorator import failure_of, in_an_empty_folder, random_rows, softmax  # noqa: F401
from tests.tvm_support import kernels, transformer
from tests.tvm_support.stand_in import has_real_vulkan

pytestmark = [pytest.mark.tvm_vulkan, pytest.mark.skipif(not has_real_vulkan(), reason="needs a TVM built with Vulkan")]


def test_a_watched_module_still_shows_and_exports_its_shaders(tmp_path):
    @spvdbg.debug
    def export():
        built = kernels.build(kernels.scale())
        built.export_library(str(tmp_path / "scale.so"))
        return built.mod.imports[0].inspect_source()

    assert "OpEntryPoint" in export()
    assert shaders_in(tmp_path / "scale.so") == [(kernels.RECORDED / "scale_kernel.spv").read_bytes()]


def test_a_library_that_was_compiled_earlier_is_diagnosed_and_fixed(tmp_path):
    kernels.build(kernels.model()).export_library(library := str(tmp_path / "model.so"))

    def loaded():
        machine, x = relax.VirtualMachine(tvm.runtime.load_module(library), tvm.vulkan()), random_rows()
        np.testing.assert_allclose(kernels.run_relax(machine, x), kernels.model_reference(x), rtol=1e-3)

    note, diagnosis = failure_of(loaded)
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("driver-bug", "softmax_kernel")
    assert "passes with the 3 fixed shaders" in note  # Each has such a comparison.


def test_a_captured_shader_fixed_and_put_back_turns_tvms_result_right():
    with spvdbg.capture() as captured, pytest.raises(AssertionError):
        softmax()
    sample = spvdbg.load_case(kernels.RECORDED.parents[2] / "shaders" / "softmax-dynamic")
    case = sample.with_shader(sample.launches[0].shader, captured.shaders["softmax_kernel"])
    with spvdbg.capture({"softmax_kernel": spvdbg.bisect(case, "llvmpipe").mended_shader}):
        softmax()


def test_searches_through_tvms_rpc_server(tmp_path):
    server = rpc.Server(host="127.0.0.1", silent=True)

    def remote_softmax():
        remote, x = rpc.connect("127.0.0.1", server.port), random_rows()
        kernels.build(kernels.model()).export_library(str(tmp_path / "model.so"))
        remote.upload(str(tmp_path / "model.so"))
        machine = relax.VirtualMachine(remote.load_module("model.so"), remote.vulkan())
        machine.set_input("main", tvm.runtime.tensor(x, remote.vulkan()))
        machine.invoke_stateful("main")
        np.testing.assert_allclose(machine.get_outputs("main").numpy(), kernels.model_reference(x), rtol=1e-3)

    try:
        note, _ = failure_of(remote_softmax)
    finally:
        server.terminate()
    assert "Rewriting softmax_kernel" in note
    assert "passes with the fixed shader" in note


def test_a_transformer_block_names_its_first_wrong_kernel_and_the_line():
    def block():
        inputs, machine = (
            transformer.random_inputs(6),
            relax.VirtualMachine(kernels.build(transformer.module()), tvm.vulkan()),
        )
        result = machine["main"](*map(kernels.on_device, inputs))
        tvm.testing.assert_allclose(result.numpy(), transformer.reference(*inputs), rtol=1e-3, atol=1e-4)

    note, diagnosis = failure_of(block)
    assert diagnosis["verdict"] == "driver-bug"
    assert 'result = machine["main"]' in diagnosis["context"]["Launched by"]
    assert "The test passes with the" in note


def run_script(folder, text):
    (folder / "script.py").write_text(text)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(ROOT)])}
    return subprocess.run([sys.executable, "script.py"], cwd=folder, env=environment, capture_output=True, text=True)


def test_a_script_that_loads_a_library_exits_cleanly(tmp_path):
    kernels.build(kernels.scale()).export_library(str(tmp_path / "scale.so"))
    ended = run_script(tmp_path, "import spvdbg, tvm\nspvdbg.debug(lambda: tvm.runtime.load_module('./scale.so'))()")
    assert ended.returncode == 0, ended.stderr


def test_a_library_that_was_loaded_before_the_decorator_is_seen(tmp_path):
    kernels.build(kernels.overrun()).export_library(str(tmp_path / "overrun.so"))
    script = """
import numpy, spvdbg, tvm
library = tvm.runtime.load_module("./overrun.so")
@spvdbg.debug(check=True)
def main():
    x, out = (tvm.runtime.tensor(numpy.ones(32, "float32"), tvm.vulkan()) for _ in range(2))
    library["overrun"](x, out)
main()
"""
    ended = run_script(tmp_path, script)
    assert ended.returncode == 1 and "overrun_kernel (launch 0)" in ended.stderr


def test_a_library_that_ran_before_the_decorator_rules_out_a_pass(tmp_path):
    script = """
import numpy, spvdbg
from tests.tvm_support.kernels import build, on_device, scale
x, out = (on_device(numpy.ones((3, 32), "float32")) for _ in range(2))
earlier = build(scale())
earlier(x, out, 2.0)
@spvdbg.debug(check=True)
def main():
    earlier(x, out, 2.0)
    build(scale())(x, out, 2.0)
main()
"""
    ended = run_script(tmp_path, script)
    assert ended.returncode == 0 and "before spvdbg began to watch" in " ".join(ended.stderr.split())


def test_the_hazard_on_the_uniform_buffer_of_scalars_is_named(tmp_path):
    @spvdbg.debug(out=tmp_path)
    def twice():
        many, outs = (
            kernels.build(kernels.many_scalars()),
            [kernels.on_device(np.zeros(32, np.int32)) for _ in range(2)],
        )
        for value, out in enumerate(outs, 1):
            many(out, *[value] * kernels.MANY_SCALARS)
        assert [each.numpy()[0] for each in outs] == [153, 306]

    with pytest.raises(AssertionError) as caught:
        twice()
    diagnosis = caught.value.spvdbg_diagnosis
    assert (diagnosis.verdict, diagnosis.entry) == ("invalid-launch", "many_kernel")
    assert "one uniform buffer" in diagnosis.evidence[0]


def test_an_exported_library_is_recorded_and_replays_bit_for_bit(tmp_path, current_lavapipe):
    kernels.build(kernels.model()).export_library(str(tmp_path / "model.so"))
    # Left to free the library at exit, TVM crashes, and a program that crashed is never told `pass`.
    script = """import ctypes, numpy, tvm, tvm.relax, tvm_ffi
library = tvm.runtime.load_module("./model.so")
tvm_ffi.LIB.TVMFFIObjectIncRef(ctypes.c_void_p(library.__chandle__()))
machine = tvm.relax.VirtualMachine(library, tvm.vulkan())
machine["main"](tvm.runtime.tensor(numpy.random.rand(6, 32).astype("float32"), tvm.vulkan())).numpy()"""
    options = {"cwd": tmp_path, "VK_ICD_FILENAMES": current_manifest(), "XDG_RUNTIME_DIR": str(tmp_path)}
    assert "Recorded" in command("record", "--out", "bug", "--", sys.executable, "-c", script, **options).stderr
    assert run_case(case := spvdbg.load_case(tmp_path / "bug"), current_lavapipe).is_as_recorded
    assert spvdbg.bisect(case, current_lavapipe).verdict == "pass"
