import itertools
import json
import os
import re
import subprocess
import sys
import unittest
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm.testing
from tvm.script import tirx as T

import spvdbg
from shaders.sources import references
from shaders.sources.stray_block import with_stray_block
from spvdbg.case.reader import load_case
from spvdbg.cli.main import main
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module
from spvdbg.tvm import registry
from spvdbg.tvm.shaders.postproc import CALLBACK
from spvdbg.tvm.watching import hooks
from tests.compare_bug import with_the_bug
from tests.support import ROOT
from tests.tvm_support import kernels
from tests.tvm_support.kernels import WIDTH, build, on_device
from tests.tvm_support.lowering import break_pass
from tests.tvm_support.stand_in import ensure_vulkan

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    ensure_vulkan()
    hooks.install()
    monkeypatch.chdir(tmp_path)
    with registry.replaced(CALLBACK, None), with_the_bug():
        yield


def failure_of(test, *arguments, raises=AssertionError, **options):
    """The note on a decorated test's exception, and its diagnosis.json."""
    with pytest.raises(raises) as caught:
        spvdbg.debug(**options)(test)(*arguments)
    note = " ".join(caught.value.__notes__[-1].split())
    assert "could not diagnose" not in note
    return note, json.loads((caught.value.spvdbg_diagnosis.saving.folder / "diagnosis.json").read_text())


def random_rows(rows=4):
    return np.random.default_rng().standard_normal((rows, WIDTH), np.float32)


def softmax(drawn=None):
    x = random_rows()
    if drawn is not None:
        drawn.append(x)
    tvm.testing.assert_allclose(kernels.relax_function(kernels.softmax())(x), references.softmax(x), rtol=1e-4)


def scale(factor=2.0):
    x = random_rows()
    out = on_device(np.zeros_like(x))
    build(kernels.scale())(on_device(x), out, 2.0)
    np.testing.assert_allclose(x * factor, out.numpy(), rtol=1e-5)  # the result second, as many of TVM's tests have it
    return "its own value"


def gemm_with_stray_block():
    tvm.register_global_func(CALLBACK, lambda code, target: with_stray_block(code))
    a, b = np.random.rand(2, 128, 128).astype(np.float32)
    c = on_device(np.zeros_like(a))
    build(kernels.gemm())(on_device(a), on_device(b), c)
    tvm.testing.assert_allclose(c.numpy(), a @ b.T, rtol=1e-5)


def test_a_passing_test_passes_and_writes_nothing(tmp_path):
    assert spvdbg.debug(scale)() == "its own value"
    assert not list(tmp_path.iterdir())


def test_a_driver_bug_is_proved_replays_and_can_be_worked_around():
    drawn, folder = [], Path("spvdbg-out/softmax")
    note, diagnosis = failure_of(softmax, drawn)
    assert (diagnosis["verdict"], diagnosis["launch"]) == ("driver-bug", 0)
    assert "OpSLessThan" in note
    assert "passes with the fixed shader" in note
    assert "T.launch_thread" in (folder / "report.html").read_text()

    case = load_case(folder / "case")
    assert all(np.array_equal(drawn[0], again) for again in drawn[1:])
    np.testing.assert_array_equal(case.buffers["x"].data, drawn[0], strict=True)
    assert main([*diagnosis["replay"][1:], "--out", "again"]) == 1
    assert json.loads(Path("again/diagnosis.json").read_text())["ids"] == diagnosis["ids"]

    spvdbg.debug(substitute=diagnosis["fixed"])(softmax)()


def test_a_kernel_from_a_fixture_is_fixed_and_a_stale_substitute_is_not_used():
    compiled = build(kernels.masked())
    note, diagnosis = failure_of(kernels.check_masked, compiled)
    assert "passes with the fixed shader" in note
    (statement,) = diagnosis["statements"]
    assert "wide[0] < 4" in statement["text"] and statement["line"].startswith("kernels.py:")
    assert note.index("Where: kernels.py:") < note.index("wide[0] < 4") < note.index("= OpSLessThan")

    (fingerprints := Path(diagnosis["fixed"], "replaces.json")).write_text('{"masked_kernel.spv": "0"}')
    with pytest.warns(UserWarning, match="masked_kernel: the kernel has changed"):
        _, again = failure_of(kernels.check_masked, compiled, substitute=diagnosis["fixed"])
    assert again["verdict"] == "driver-bug"
    assert fingerprints.read_text() == '{"masked_kernel.spv": "0"}'


def test_a_model_names_its_first_wrong_kernel_and_the_line_and_later_ones_are_fixed_too():
    compiled = build(kernels.masked())

    def model():
        x = random_rows()
        tvm.testing.assert_allclose(kernels.relax_function(kernels.model())(x), kernels.model_reference(x), rtol=1e-3)
        kernels.check_masked(compiled)

    note, diagnosis = failure_of(model)
    assert diagnosis["verdict"] == "driver-bug"
    assert (diagnosis["entry"], diagnosis["launch"], diagnosis["case_launch"]) == ("softmax_kernel", 1, 0)
    assert "kernels.py" in diagnosis["context"]["Launched by"]
    assert 'machine["main"]' in diagnosis["context"]["Launched by"]
    assert [(each["entry"], each["place"]["launch"]) for each in diagnosis["faulty"]][1:] == [("masked_kernel", 3)]
    assert re.search(r"passes with the \d+ fixed shaders", note), note
    spvdbg.debug(substitute=diagnosis["fixed"])(model)()
    assert len(Path("spvdbg-out/model/launches.jsonl").read_text().splitlines()) == 3


def test_all_that_one_run_shows_to_be_wrong_is_fixed_before_the_next():
    masked, function, runs = build(kernels.masked()), kernels.relax_function(kernels.softmax()), itertools.count()

    def two_wrong():
        next(runs)
        x = random_rows()
        masked(on_device(x[0]), kept := on_device(x[0] * 0))
        errors = function(x) - references.softmax(x), kept.numpy() - x[0] * (np.arange(WIDTH) < 4)
        assert all(np.abs(each).max() < 1e-5 for each in errors)

    assert "passes with the 2 fixed shaders" in failure_of(two_wrong)[0]
    assert next(runs) == 3  # as it is, recorded, and fixed


def test_a_simulated_device_shows_the_stray_block():
    note, diagnosis = failure_of(gemm_with_stray_block, device="reference:alias-blocks")
    assert diagnosis["verdict"] == "invalid-module"
    assert diagnosis["instructions"] == [f"OpDecorate %{diagnosis['ids'][0]} Block"]
    assert "simulated" in note
    assert "passes with the fixed shader" in note


def test_a_wrong_expectation_accuses_no_driver():
    _, diagnosis = failure_of(scale, 3.0)
    assert (diagnosis["verdict"], diagnosis["fixed"]) == ("definition-mismatch", None)


def test_too_few_workgroups_in_a_buffer_of_zeros():
    def half():
        x, out = random_rows(8), on_device(np.zeros((8, WIDTH), np.float32))
        build(kernels.half_launched())(on_device(x), out)
        np.testing.assert_allclose(out.numpy(), x + 1)

    note, diagnosis = failure_of(half)
    assert diagnosis["verdict"] == "invalid-launch"
    assert "can't be swapped into the test" in note


def test_a_slice_of_a_long_chain_is_judged_against_the_test():
    def loop():
        x = on_device(start := np.arange(WIDTH, dtype=np.float32))
        build(kernels.looped())(x, 10)
        np.testing.assert_array_equal(x.numpy()[4:12], start[4:12] + 10.5)

    note, diagnosis = failure_of(loop)
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("definition-mismatch", None)
    assert "recorded in a second run" in note and diagnosis["coverage"]["unchecked"] == 0
    case = load_case("spvdbg-out/loop/case")
    assert len(case.launches) == 20
    assert list(case.expected["x[4:12]"]) == [each + 10.5 for each in range(4, 12)]


@pytest.mark.parametrize(("before", "launches"), [(scale, 1), (lambda: build(kernels.scale()), 0)])
def test_a_failure_outside_the_shaders_is_told_so_and_never_pass(before, launches):
    def lookup():
        before()
        return {}["absent"]

    note, diagnosis = failure_of(lookup, raises=KeyError)
    assert "failed for a reason outside its shaders" in note
    assert (diagnosis["verdict"], diagnosis["coverage"]["right"]) == ("unknown", launches)


def test_values_that_are_no_launchs_output_are_cleared_by_the_definition():
    def summed():
        out = on_device(x := random_rows())
        build(kernels.scale())(on_device(x), out, 2.0)
        np.testing.assert_allclose(out.numpy().sum(axis=1), 3 * x.sum(axis=1))

    note, diagnosis = failure_of(summed)
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("definition-mismatch", None)
    assert "Every function computes what it is defined to" in note


def test_a_fault_that_has_left_the_ring_is_found(monkeypatch):
    monkeypatch.setattr("spvdbg.tvm.watching.launch_log.RING_LAUNCHES", 4)

    def early():
        x, out = random_rows()[0], on_device(np.zeros(WIDTH, np.float32))
        looped = build(kernels.looped())
        looped(on_device(x), 1)
        build(kernels.masked())(on_device(x), out)
        looped(out, 6)
        assert np.allclose(out.numpy(), x * (np.arange(WIDTH) < 4) + 6, atol=1e-5)

    note, diagnosis = failure_of(early)
    assert (diagnosis["verdict"], diagnosis["launch"], diagnosis["case_launch"]) == ("driver-bug", 2, 0)
    assert "masked_kernel (launch 2)" in note and "passes with the fixed shader" in note
    assert len(load_case("spvdbg-out/early/case").launches) == 1
    failure_of(early, whole=True)
    assert len(load_case("spvdbg-out/early/program").launches) == 15


def test_the_time_limit_ends_with_what_is_known():
    note, diagnosis = failure_of(softmax, time_limit=1e-9)
    assert diagnosis["verdict"] == "unknown"
    assert diagnosis["coverage"]["unchecked"] == diagnosis["coverage"]["launches"] == 1
    assert "The time limit was reached" in note and "outside its shaders" not in note


def test_says_where_the_first_infinity_is_written():
    def root():
        x = on_device(np.full((2, WIDTH), 1e30, np.float32))
        scaling, out = build(kernels.scale()), on_device(np.full((2, WIDTH), np.nan, np.float32))
        scaling(x, out, 2.0)
        scaling(out, x, 1e30)
        assert np.isfinite(x.numpy()).all()

    _, diagnosis = failure_of(root)
    assert (diagnosis["verdict"], diagnosis["launch"]) == ("overflow", 1)
    assert diagnosis["context"]["The infinity's way to the output"] == "launch 1, scale_kernel: 64 inf of 64"


def test_says_when_the_first_nan_came_from_the_host():
    def given_nan():
        x, out = (on_device(np.full((1, WIDTH), value, np.float32)) for value in (np.nan, 0))
        build(kernels.scale())(x, out, 2.0)
        assert np.isfinite(out.numpy()).all()

    assert failure_of(given_nan)[1]["context"]["First NaN or inf"].endswith("Its input x held one.")


def test_a_test_that_fails_only_once_proves_nothing():
    compiled, calls = build(kernels.masked()), itertools.count()

    def once():
        with suppress(AssertionError) if next(calls) else nullcontext():
            kernels.check_masked(compiled)

    note, _ = failure_of(once)
    assert "with nothing changed, the test doesn't fail as it did" in note


def test_assertions_report_an_overrun_with_its_launch_and_line():
    def overrun(fail):
        x, out = on_device(random_rows()[0]), on_device(random_rows()[0])
        build(kernels.looped())(x, 1)
        build(kernels.overrun())(x, out)
        assert not fail

    with pytest.warns(UserWarning, match=r"launch 2, overrun_kernel, at .*test_tvm_decorator.py:\d+: .*32"):
        spvdbg.debug(assertions=True)(overrun)(False)
    note, diagnosis = failure_of(overrun, True, assertions=True)
    assert "Assertion failed in launch 2, overrun_kernel" in note
    assert (diagnosis["verdict"], diagnosis["entry"]) == ("undefined-behaviour", "overrun_kernel")


def test_with_launches_unseen_the_test_itself_finds_the_kernel_and_the_edit(monkeypatch):
    monkeypatch.setattr("spvdbg.tvm.watching.host.can_redirect", lambda: False)  # as with an old TVM

    def two_kernels():
        scale()
        kernels.check_masked()

    note, diagnosis = failure_of(two_kernels)
    assert "Rewriting masked_kernel" in note and "OpSLessThan" in diagnosis["evidence"][0]
    assert (diagnosis["verdict"], diagnosis["launch"]) == ("unknown", None)
    assert "passes with the fixed shader" in note
    spvdbg.debug(substitute="spvdbg-out/two_kernels")(two_kernels)()


def test_with_launches_unseen_a_fix_of_a_broken_rule_is_an_invalid_module(reference):
    """A simulated phone is handed the shader as the compile hook leaves it."""
    phone, sample = reference.with_quirks(["alias-blocks"]), load_case(ROOT / "shaders" / "gemm-stray-block-small")

    def on_a_phone():
        shader = Module.from_binary(hooks._observers[-1].compiled(sample.launches[0].shader.binary))
        np.testing.assert_allclose(
            phone.run(sample.with_launch(0, shader=shader)).buffers["C"], sample.expected["C"], 1e-5
        )

    note, diagnosis = failure_of(on_a_phone)
    assert diagnosis["verdict"] == "invalid-module"
    assert "Block" in diagnosis["evidence"][0]
    assert "passes with the fixed shader" in note


def test_an_error_in_spvdbg_never_hides_the_tests_own(monkeypatch):
    monkeypatch.setattr("spvdbg.tvm.watching.memory.read", lambda *_: 1 / 0)
    assert spvdbg.debug(scale)() == "its own value"
    assert "could not be read (division by zero)" in failure_of(scale, 3.0)[0]
    monkeypatch.setattr("spvdbg.tvm.testing.explain.Explainer.explain", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="Not equal to tolerance") as caught:
        spvdbg.debug(scale)(3.0)
    assert caught.value.__notes__ == ["spvdbg could not diagnose this failure: ZeroDivisionError: division by zero"]


def test_a_folder_that_cannot_be_written_costs_only_the_files():
    Path("spvdbg-out").write_text("a file")
    assert spvdbg.debug(scale)() == "its own value"
    with pytest.raises(AssertionError) as caught:
        spvdbg.debug(scale)(3.0)
    assert "definition-mismatch" in caught.value.__notes__[0]
    assert "Nothing was written" in caught.value.__notes__[0]


def test_unittest_methods_and_skips(tmp_path):
    class Case(unittest.TestCase):
        @spvdbg.debug
        def test_fails(self):
            self.assertEqual(1, 2)

        @spvdbg.debug
        def test_skips(self):
            self.skipTest("not today")

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(result)
    assert (len(result.failures), len(result.skipped), result.errors) == (1, 1, [])
    assert [each.name for each in (tmp_path / "spvdbg-out").iterdir()] == ["test_fails"]


def test_bad_options_are_refused_before_the_test_runs():
    with pytest.raises(SpvdbgError, match="by keyword"):
        spvdbg.debug("reference")
    with pytest.raises(SpvdbgError, match="whole number of bytes"):
        spvdbg.debug(budget=-1)
    with pytest.raises(SpvdbgError, match="No device matches"):
        spvdbg.debug(device="absent")(pytest.fail)()


def test_a_script_that_dies_leaves_its_shaders_and_launches(tmp_path):
    script = """
import os, numpy, spvdbg
from tests.tvm_support import kernels, stand_in
stand_in.ensure_vulkan()

@spvdbg.debug
def main():
    kernels.build(kernels.looped())(kernels.on_device(numpy.zeros(32, "float32")), 2)
    os._exit(9)

main()
"""
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode == 9
    (folder,) = (tmp_path / "spvdbg-out").glob("main.unfinished-*")
    last = json.loads((folder / "launches.jsonl").read_text().splitlines()[-1])
    assert (last["generation"], last["kernel"], last["line"]) == (3, "looped_kernel_1", "<string>:8")
    assert (folder / last["shader"]).read_bytes() == (kernels.RECORDED / "looped_kernel_1.spv").read_bytes()


def miscompiled_shift(kernel, monkeypatch):
    def multiplying(node):
        return node.a * node.b if isinstance(node, tvm.tirx.Add) and str(node.ty.dtype) == "float32" else None

    def shift(patcher):
        break_pass(patcher, tvm.tirx.transform, "FlattenBuffer", multiplying)
        build(kernel)(on_device(x := random_rows()), out := on_device(np.zeros_like(x)), 2.0)
        assert np.allclose(out.numpy(), x + 2)

    return failure_of(shift, monkeypatch)


def test_a_pass_is_named_from_a_bare_assertion(monkeypatch):
    @T.prim_func(s_tir=True)
    def scale(x_handle: T.handle, out_handle: T.handle, factor: T.float32):
        rows = T.int32()
        x = T.match_buffer(x_handle, (rows, WIDTH), "float32")
        out = T.match_buffer(out_handle, (rows, WIDTH), "float32")
        for row in T.thread_binding(rows, thread="blockIdx.x"):
            for lane in T.thread_binding(WIDTH, thread="threadIdx.x"):
                out[row, lane] = x[row, lane] + factor

    _, diagnosis = miscompiled_shift(scale, monkeypatch)
    source = diagnosis["source"]
    assert (diagnosis["entry"], source["stage"], source["pass"]) == ("scale_kernel", "pass", "tirx.FlattenBuffer")
    assert source["before"].endswith("+ factor") and source["statement"].endswith("* factor")
    assert not Path("spvdbg-out/shift/repro.py").exists()  # Outside the test, that pass is right.


def test_a_test_s_own_patches_do_not_pile_up(monkeypatch):
    def patching(patcher):
        patcher.setattr(kernels, "MANY_SCALARS", kernels.MANY_SCALARS + 1)
        seen.append(kernels.MANY_SCALARS)
        softmax()

    seen = []
    failure_of(patching, monkeypatch)
    assert len(seen) > 1 and len(set(seen)) == 1
