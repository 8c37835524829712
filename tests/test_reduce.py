"""Reducing whole cases. Faults are planted, by a quirk or by a simulated miscompiler."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from spvdbg.case.compare import compare
from spvdbg.case.reader import load_case
from spvdbg.case.writer import save_case
from spvdbg.cli.main import main
from spvdbg.errors import SpvdbgError
from spvdbg.reduce import reduction, shader_passes
from spvdbg.reduce.edits import applied
from spvdbg.reduce.reduction import reductions
from spvdbg.rules.lint import lint_module
from tests.miscompiler import Miscompiler, Stopping, swapping
from tests.support import SHADERS, spvdbg, spvdbg_json
from tests.test_trace import XOR_AS_OR, kernel

pytestmark = pytest.mark.slow

LOOP = "int t = x[i]; for (int k = 0; k < 3; k++) { if (t > 100) t /= 2; t += x[k] * 2; } y[i] = t ^ 1;"


def passes_on(device, case):
    outcome = device.run(case)
    faults = [each for each in outcome.faults if each.kind != "never-written"]
    return not faults and compare(outcome.buffers, case.expected, case.rtol, case.atol).passed


def opcodes(case):
    return [each.opcode for launch in case.launches for each in launch.shader.instructions]


@pytest.fixture
def gemm_case(tmp_path):
    save_case(load_case(SHADERS / "gemm-stray-block-small"), tmp_path / "case")
    return tmp_path / "case"


def test_every_step_is_valid_defined_and_still_wrong(reference):
    x = np.int32([1, 2, 3, 4] * 2)
    copy, case = kernel("y[i] = x[i];", x).launches[0], kernel(LOOP, x, optimise=False)
    case = replace(case, launches=(copy, replace(case.launches[0], bindings=("y", "x")), copy))
    device = Miscompiler(reference, XOR_AS_OR)
    steps = list(reductions(case, device, reference, jobs=1))
    for step in steps:
        assert not lint_module(step.case.launches[0].shader)
        assert passes_on(reference, step.case) and not passes_on(device, step.case)
    last = steps[-1]
    assert (last.launch, last.after[:2], last.after.buffer_bytes) == (1, (1, 1), 4)
    assert last.after.instructions <= 8 and "OpBitwiseXor" in opcodes(last.case)


def test_fault_in_the_last_workgroup_alone(reference):
    case = kernel("y[i] = int(gl_WorkGroupID.x / 7) ^ 1;", np.zeros(8, np.int32), size=1)
    *_, last = reductions(case, Miscompiler(reference, XOR_AS_OR), reference, jobs=1)
    assert last.after.workgroups == 1


def test_fault_that_needs_dead_code_is_reduced_too(reference):
    case = kernel("int dead = x[i] % 5; y[i] = (x[i] * 3) ^ 1;", np.int32([1] * 4), optimise=False)
    fault = swapping("OpBitwiseXor", "OpBitwiseOr", lambda module, _: any(module.find("OpSMod")))
    *_, last = reductions(case, Miscompiler(reference, fault), reference, jobs=1)
    assert "OpSMod" in opcodes(last.case) and "OpIMul" not in opcodes(last.case)
    assert "OpLoad" not in opcodes(last.case) and last.after.buffer_bytes == 4


def test_crash_stays_a_crash(reference):
    case = kernel("y[i] = (x[i] * 3) % 5 + 1;", np.int32([1] * 4))
    *_, last = reductions(case, Stopping(reference, "crash", "OpSMod"), reference, jobs=1)
    assert last.failure.status == "crash" and last.case.expected
    assert "OpSMod" in opcodes(last.case) and "OpIMul" not in opcodes(last.case)


def test_invalid_module_keeps_its_complaint_and_gains_none(reference):
    case, device = load_case(SHADERS / "gemm-stray-block-small"), reference.with_quirks(["alias-blocks"])
    with closing(reductions(case, device, reference, jobs=2)) as steps:
        last = next(each for each in steps if each.after.instructions <= 90)  # the rest takes longer, and shows no more
    before, after = ({each.rule for each in lint_module(each.launches[0].shader)} for each in (case, last.case))
    assert before >= after != set()
    assert passes_on(reference, last.case) and not passes_on(device, last.case)


def test_tvm_softmax_on_lavapipe(system_lavapipe, reference, tmp_path):
    """Lavapipe 22.3 gets a signed 64-bit comparison wrong. On later ones there is nothing to reduce."""
    done = spvdbg("reduce", SHADERS / "softmax-dynamic", "--device", "llvmpipe", "--out", tmp_path, "--json")
    if passes_on(system_lavapipe, load_case(SHADERS / "softmax-dynamic")):
        assert done.returncode == 2 and "nothing to reduce" in done.stderr
        return
    reduced = load_case(tmp_path)
    assert json.loads(done.stdout)["after"]["instructions"] <= 40 and "OpSLessThan" in opcodes(reduced)
    assert passes_on(reference, reduced) and not passes_on(system_lavapipe, reduced)


@pytest.mark.parametrize("optimise", [False, True])
def test_loop_is_run_once(reference, optimise):
    case = kernel("for (int k = 0; k < x[i]; k++) y[i] = k + 7;", np.int32([5] * 4), optimise=optimise)
    shader = case.launches[0].shader
    once = applied(case, [(0, each) for each in shader_passes.run_loops_once(shader)], sweep=True)
    assert once.launches[0].shader.complaint is None
    assert reference.run(once).buffers["y"].tolist() == [7] * 4


@pytest.mark.parametrize(("body", "quirk"), [("x[i] / 3", "round-to-zero"), ("tanh(x[i] * 30)", "naive-tanh")])
def test_what_vulkan_permits_is_refused(reference, body, quirk):
    case = kernel(f"y[i] = {body};", np.float32([1, 2, 4, 5]), "float", rtol=0, atol=0)
    with pytest.raises(SpvdbgError, match="no fault of the driver's"):
        list(reductions(case, reference.with_quirks([quirk]), reference, jobs=1))


def test_a_fault_is_not_traded_for_a_permitted_difference(reference):
    case = kernel("y[i] = x[i] / 3 + float(int(x[i]) ^ 1);", np.float32([1, 5, 7, 11]), "float", rtol=0, atol=0)
    device = Miscompiler(reference.with_quirks(["round-to-zero"]), XOR_AS_OR)
    assert all("OpBitwiseXor" in opcodes(each.case) for each in reductions(case, device, reference, jobs=1))


def test_the_bad_launch_of_many_is_found_in_a_few_runs(reference):
    x = np.int32([1, 2, 3, 4])
    right, wrong = (kernel(body, x).launches[0] for body in ("y[i] = x[i] + 2;", "y[i] = x[i] ^ 1;"))
    chain = [replace(wrong if index == 30 else right, bindings=("yx", "xy")[index % 2 == 0]) for index in range(40)]
    case, before = replace(kernel("", x), launches=tuple(chain)), reference.worker.runs
    first = next(reductions(case, Miscompiler(reference, XOR_AS_OR), reference, jobs=1))
    assert (first.launch, len(first.case.launches)) == (30, 1) and reference.worker.runs - before < 10


def test_undefined_behaviour_is_refused(reference):
    case = kernel("y[i] = s[i] ^ 1;", np.int32([0] * 4))
    with pytest.raises(SpvdbgError, match="undefined behaviour"):
        list(reductions(case, reference.with_quirks(["zero-memory"]), reference, jobs=1))


def test_wrong_expectation_is_refused(lavapipe, reference):
    case = kernel("y[i] = x[i];", np.int32([1] * 4)).with_expected({"y": np.int32([0] * 4)})
    with pytest.raises(SpvdbgError, match="agrees with the reference"):
        list(reductions(case, lavapipe, reference, jobs=1))


def test_interrupt_leaves_the_best_so_far(gemm_case, tmp_path, monkeypatch, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(reduction, "PASSES", (interrupt,))
    device, out = "reference:alias-blocks", tmp_path / "out"
    assert main(["reduce", str(gemm_case), "--device", device, "--out", str(out), "--jobs", "1"]) == 130
    assert capsys.readouterr().out.startswith("Interrupted.")
    assert load_case(out).launches[0].groups == (1, 1, 1)
    assert not spvdbg_json("run", out, "--device", device)["comparison"]["passed"]


def test_users_files_are_not_overwritten(gemm_case, tmp_path):
    (tmp_path / "case.json").write_text("mine")
    for out, complaint in ((gemm_case, "the case itself"), (tmp_path, "in the way")):
        done = spvdbg("reduce", gemm_case, "--device", "reference:alias-blocks", "--out", out)
        assert done.returncode == 2 and complaint in done.stderr
    assert (tmp_path / "case.json").read_text() == "mine"
