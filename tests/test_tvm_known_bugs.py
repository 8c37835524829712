"""The page of TVM's bugs is true of this TVM, and a diagnosis that meets one says so."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import tirx as T

from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.diagnose.diagnosis import Source
from spvdbg.hunt.judging.examining import Compilable, ProgramExaminer
from spvdbg.stages.saved import encode
from spvdbg.tvm.known_bugs import KNOWN_BUGS, known_bug_in, with_known_bug
from spvdbg.tvm.launcher import run_as_main
from spvdbg.tvm.reproducing.own_passes import SAFE_EXIT
from spvdbg.tvm.reproducing.wrong_values import ReproOptions, _assertion, reproducer
from spvdbg.tvm.watching import hooks
from tests.support import ROOT
from tests.tvm_support.lowering import history_of, saved

SCRIPTS = {each.stem: each for each in sorted((ROOT / "examples" / "tvm_bugs").glob("*.py"))}
ON_THE_CPU = {name for name, file in SCRIPTS.items() if "vulkan" not in file.read_text()}
CRASHING = "scatter_overread"
PAGE = (ROOT / "docs" / "tvm-bugs.md").read_text(encoding="utf-8")
OWN_PASS = """
from tvm import tirx

@tirx.transform.prim_func_pass(opt_level=0, name="Careless")
def careless(function, _module, _context):
    rule = lambda node: node.a - node.b if isinstance(node, tirx.Max) else None
    return function.with_body(tirx.stmt_functor.ir_transform(function.body, None, rule))
"""


def test_each_bug_has_a_script_and_each_script_a_row_on_the_page():
    assert {each.name for each in KNOWN_BUGS} <= set(SCRIPTS)
    assert [name for name in SCRIPTS if f"tvm_bugs/{name}.py" not in PAGE] == []


def test_the_script_that_reads_astray_fails_and_its_way_round_passes():
    def status(*options):
        return subprocess.run([sys.executable, SCRIPTS[CRASHING], *options], capture_output=True).returncode

    assert status() != 0 and status("--way-round") == 0


@pytest.mark.parametrize("name", sorted(ON_THE_CPU - {CRASHING}))
def test_a_script_fails_and_its_way_round_passes(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    with pytest.raises(AssertionError):
        run_as_main(str(SCRIPTS[name]), {})
    monkeypatch.setattr(sys, "argv", [name, "--way-round"])
    run_as_main(str(SCRIPTS[name]), {})


def test_a_diagnosis_names_the_bug_that_it_meets_in_the_releases_that_have_it(tmp_path):
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((2,), "float32"), out: T.Buffer((2,), "int32")):
        for i in T.thread_binding(2, thread="threadIdx.x"):
            out[i] = T.Select(x[i] == x[i], 1, 0)

    arguments = [np.array([1, np.nan], np.float32), np.zeros(2, np.int32)]
    program = Compilable(lambda target: tvm.compile(tvm.IRModule({"main": main}), target), print, arguments)
    found, *_ = ProgramExaminer(tmp_path / "step-0", "StmtSimplify").by_stages(program)
    assert known_bug_in(found, "0.26.0").name == "self_comparison" and known_bug_in(found, "0.99.0") is None
    assert "self_comparison" in with_known_bug(found).overview.context["Known bug"]


def test_a_narrowing_cast_is_told_from_the_simplifiers_other_bugs(tmp_path):
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((2,), "uint32"), out: T.Buffer((2,), "int32")):
        for i in T.thread_binding(2, thread="threadIdx.x"):
            out[i] = T.Select(T.Cast("int32", T.Cast("int64", x[i])) <= 0, 1, 0)

    arguments = [np.array([1, 2**32 - 1], np.uint32), np.zeros(2, np.int32)]
    program = Compilable(lambda target: tvm.compile(tvm.IRModule({"main": main}), target), print, arguments)
    found, *_ = ProgramExaminer(tmp_path / "step-0", "StmtSimplify").by_stages(program)
    assert known_bug_in(found, "0.27.0").name == "narrowing_cast"


def test_a_pass_that_leaves_a_graph_with_another_type_than_it_declares_is_named(tmp_path):
    x, a, b = variables = [relax.Var(name, relax.TensorType((4, 4), "float16")) for name in "xab"]
    builder = relax.BlockBuilder()
    with builder.function("main", variables):
        with builder.dataflow():
            result = builder.emit_output(relax.op.matmul(x, a + b, out_dtype="float32"))
        builder.emit_func_output(result)

    def build(target):
        return tvm.compile(relax.transform.ExpandMatmulOfSum()(builder.get()), target)

    program = Compilable(build, print, [np.ones((4, 4), np.float16)] * 3)
    found, *_ = ProgramExaminer(tmp_path / "step-0", "ExpandMatmulOfSum").by_stages(program)
    assert (found.verdict, found.source.pass_name) == ("wrong-codegen", "ExpandMatmulOfSum")


def test_a_reproducer_passes_on_the_right_float16_values():
    right = np.array([-2.015625, 0.3], np.float16)
    code = _assertion({"out": right}, {0: np.arange(2)}, (1e-5, 1e-6))
    exec(code, {"np": np, "got": right})
    with pytest.raises(AssertionError):
        exec(code, {"np": np, "got": np.nextafter(right, np.float16(0))})


def test_a_reproducer_imports_a_pass_of_the_tests_own(reference, tmp_path, monkeypatch):
    Path(tmp_path, "careless_passes.py").write_text(OWN_PASS)
    monkeypatch.syspath_prepend(tmp_path)
    hooks.install()

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((8,), "int32"), out: T.Buffer((8,), "int32")):
        for i in T.thread_binding(8, thread="threadIdx.x"):
            out[i] = T.max(x[i], 3)

    history = history_of(importlib.import_module("careless_passes").careless(tvm.IRModule({"main": main})))
    stages, buffers = saved(history, "main", [np.arange(8, dtype=np.int32)], np.zeros(8, np.int32))
    source, case = Source("pass", "Careless", "main", index=1), Case(buffers, (), stages=encode(stages))
    text = reproducer(history, source, case, Deadline(), reference, ReproOptions(most_tries=0))
    assert "from careless_passes import careless" in text
    (script := tmp_path / "repro.py").write_text(text.replace(SAFE_EXIT, ""))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        run_as_main(str(script), {})
