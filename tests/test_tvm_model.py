"""The decorator on a whole language model."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import spvdbg
from spvdbg.cli.main import main
from spvdbg.errors import SpvdbgError
from spvdbg.tvm import registry
from spvdbg.tvm.shaders.postproc import CALLBACK
from spvdbg.tvm.watching import hooks
from tests.support import ROOT
from tests.test_tvm_capture import SHIFT
from tests.test_tvm_decorator import failure_of, random_rows
from tests.tvm_support import decoder, kernels
from tests.tvm_support.decoder import Config
from tests.tvm_support.kernels import WIDTH, build, on_device
from tests.tvm_support.stand_in import ensure_vulkan

pytestmark = pytest.mark.slow

HALF = Config("float16")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    ensure_vulkan()
    hooks.install()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("spvdbg.tvm.watching.launch_log.RING_LAUNCHES", 32)  # less than one token


def decoding(config, gains=(), reference_gains=None, watch=lambda *_: None):
    weights = decoder.random_weights(config, gains)
    others = weights if reference_gains is None else decoder.random_weights(config, reference_gains)
    got, tolerance = decoder.on_vulkan(config, weights), 0.1 if config.dtype == "float16" else 1e-3
    np.testing.assert_allclose(got, decoder.in_numpy(config, others, watch), rtol=tolerance, atol=tolerance)


def test_a_wrong_opcode_is_named_in_the_models_terms_from_one_build():
    compiled = []

    def callback(shader, target):
        compiled.append(bytes(shader))
        return decoder.adding_for_multiplying(shader)

    with registry.replaced(CALLBACK, callback):
        note, diagnosis = failure_of(decoding, Config())
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("wrong-codegen", "gate_kernel")
    assert f"gate_kernel (launch {diagnosis['launch']})" in note and "in call 0 (forward), binding " in note
    assert "layers_0, in " in note.partition("Who must fix it")[0]
    assert diagnosis["launch"] > 5 and diagnosis["place"]["weights"] == ["layers_0_up_weight"]
    assert "OpFAdd" in diagnosis["instructions"][0] and "passes with the fixed shader" in note
    assert len(compiled) == len(set(compiled))


def test_an_overflow_is_followed_from_its_instruction_to_the_output():
    note, diagnosis = failure_of(decoding, HALF, {"layers.1.up.weight": 300})
    assert (diagnosis["verdict"], diagnosis["entry"], diagnosis["place"]["layer"]) == (
        "overflow",
        "gate_kernel",
        "layers_1",
    )
    assert "OpFMul" in diagnosis["instructions"][0]  # not the exponential, which overflows too and does no harm
    way = diagnosis["context"]["The infinity's way to the output"].splitlines()
    assert "gate_kernel" in way[0] and way[-1].endswith("64 NaN of 64")
    rows = {each["layer"]: each for each in diagnosis["magnitudes"]}
    assert rows["layers_0"]["largest"] < 100 and not rows["layers_0"]["overflows"]
    assert rows["layers_1"]["overflows"] and rows["layers_1"]["limit"] == 65504
    assert rows["layers_1"]["has_nan"] and not rows["layers_0"]["has_nan"]
    assert "Magnitude by layer" in note
    assert main([*diagnosis["replay"][1:], "--out", "again"]) == 1
    assert json.loads(Path("again/diagnosis.json").read_text())["instructions"] == diagnosis["instructions"]


def test_an_overflow_that_leaves_no_infinity_in_the_output():
    _, diagnosis = failure_of(decoding, replace(HALF, norms_narrowly=True), {"layers.1.down.weight": 300})
    assert (diagnosis["verdict"], diagnosis["place"]["call_index"]) == ("overflow", 0)
    assert "no infinity is left" in diagnosis["context"]["The infinity's way to the output"]


def test_a_wrong_index_in_the_definition_accuses_nobody_and_a_mask_is_no_overflow():
    _, diagnosis = failure_of(decoding, Config(shift=1))
    assert (diagnosis["verdict"], diagnosis["entry"], diagnosis["faulty"]) == ("definition-mismatch", None, [])


def test_expect_names_the_first_layer_that_departs():
    note, diagnosis = failure_of(decoding, HALF, (), {"layers.1.down.weight": 2}, spvdbg.expect)
    first, second, _ = diagnosis["intermediates"]
    assert first["error"] < 0.01 and not first["is_jump"]
    assert second["is_jump"] and second["launch"] > first["launch"]
    assert "layers.1 is the first to depart" in note


def test_expect_tells_rounding_from_a_jump():
    def strict():
        weights = decoder.random_weights(HALF)
        right = decoder.in_numpy(HALF, weights, lambda name, x: spvdbg.expect({name: x, "other": np.ones(7)}))
        np.testing.assert_allclose(decoder.on_vulkan(HALF, weights), right, rtol=1e-6)

    note, _ = failure_of(strict)
    assert "No layer jumps" in note and "no tensor of its size" in note


def test_expect_refuses_what_is_no_array():
    with pytest.raises(SpvdbgError, match="a name and an array"):
        spvdbg.expect(np.ones(3))
    with pytest.raises(SpvdbgError, match="x is no array of numbers"):
        spvdbg.debug(spvdbg.expect)("x", "text")


@pytest.mark.parametrize("config", [Config(), HALF], ids=lambda each: each.dtype)
def test_a_sound_model_passes_its_check_and_leaves_nothing(config, tmp_path, recwarn):
    spvdbg.debug(check=True)(decoding)(config)
    assert not list(tmp_path.iterdir()) and not [each for each in recwarn if "spvdbg" in str(each.message)]


def overrunning():
    build(kernels.overrun())(on_device(random_rows()[0]), on_device(random_rows()[0]))


def test_check_fails_a_passing_test_for_an_overrun():
    _, diagnosis = failure_of(overrunning, check=True)
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("undefined-behaviour", "overrun_kernel")


@pytest.mark.parametrize(("kernel", "status", "verdict"), [("overrun", 1, "undefined-behaviour"), ("scale", 0, "pass")])
def test_the_check_command_needs_no_edit_to_the_script(kernel, status, verdict, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, numpy\nfrom tests.tvm_support.kernels import *\n"
        "x, out = (on_device(numpy.ones((1, 32) if sys.argv[1] == 'scale' else 32, 'float32')) for _ in 'xo')\n"
        "build(globals()[sys.argv[1]]())(x, out, *map(float, sys.argv[2:]))\nprint('its own output')\n"
    )
    start = (
        f"import sys; sys.path.append({str(ROOT)!r}); from tests.tvm_support import stand_in; stand_in.ensure_vulkan()"
    )
    command = f"{start}; from spvdbg.cli.main import main; sys.exit(main())"
    words = ["check", "--json", "script.py", kernel, *(["2"] if kernel == "scale" else [])]
    ended = subprocess.run([sys.executable, "-c", command, *words], capture_output=True, text=True)
    assert (ended.returncode, json.loads(ended.stdout)["verdict"]) == (status, verdict), ended.stderr
    assert "its own output" in ended.stderr


def test_a_good_build_places_the_fault_where_there_are_no_stages(monkeypatch):
    good = {"scale_kernel": (kernels.RECORDED / "scale_kernel.spv").read_bytes()}
    monkeypatch.setattr("spvdbg.tvm.watching.kernel.CompiledKernel.history", None)  # as in a library

    with spvdbg.capture({"scale_kernel": SHIFT}):
        shift = build(kernels.scale())

    def scaled():
        shift(on_device(x := random_rows()), out := on_device(np.zeros((4, WIDTH), np.float32)), 2.0)
        assert np.allclose(out.numpy(), 2 * x)

    assert failure_of(scaled)[1]["entry"] is None
    note, diagnosis = failure_of(scaled, good=good)
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("wrong-codegen", "scale_kernel")
    assert "OpFAdd" in diagnosis["instructions"][0] and "passes with the fixed shader" in note


def test_a_good_device_is_asked_too_and_an_unknown_one_is_refused():
    def scaled():
        build(kernels.half_launched())(on_device(x := random_rows(8)), out := on_device(x * 0))
        np.testing.assert_allclose(out.numpy(), x + 1)

    assert "128 of 256 elements" in failure_of(scaled, good="reference")[1]["context"]["On the good device"]
    with pytest.raises(SpvdbgError, match="No device matches"):
        spvdbg.debug(good="absent")(scaled)()


def test_a_failure_that_goes_away_under_recording_is_said_to():
    def racing():
        build(kernels.looped())(on_device(random_rows()[0]), 4)
        is_recorded = not hooks.observer().cut_short
        assert is_recorded

    note, diagnosis = failure_of(racing)
    assert diagnosis["verdict"] == "unknown"
    assert "went away under recording, which waits for each launch, and came back without it" in note
