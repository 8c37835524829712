"""What is handed to TVM's maintainers: the statement that TVM stops on, and scripts that fail until it is fixed."""

import ast
import importlib
import json
import os
import runpy
import subprocess
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
import tvm
from tvm import relax, s_tir, te
from tvm.s_tir import dlight, meta_schedule
from tvm.script import tirx as T

import spvdbg
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.devices.device import Reference
from spvdbg.diagnose.diagnosis import Source
from spvdbg.diagnose.examine.stages.search import first_wrong_stage
from spvdbg.stages.saved import encode
from spvdbg.stages.translate import translate
from spvdbg.tvm.reproducing.draft import ScriptDraft
from spvdbg.tvm.reproducing.in_turns import in_turns
from spvdbg.tvm.reproducing.own_passes import ways_to_load
from spvdbg.tvm.reproducing.races import race_reproducer
from spvdbg.tvm.reproducing.runner import ScriptRunner
from spvdbg.tvm.reproducing.shrinking import shrink
from spvdbg.tvm.reproducing.stops import first_sight
from spvdbg.tvm.reproducing.wrong_values import reproducer
from spvdbg.tvm.watching import hooks
from spvdbg.tvm.watching.compiling import CompileStep, StoppedBuild
from tests.support import ROOT
from tests.tvm_support import kernels
from tests.tvm_support.lowering import TARGET, history_of, model_history, model_of, saved
from tests.tvm_support.stand_in import ensure_vulkan

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    ensure_vulkan()
    hooks.install()
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def reference():
    with Reference() as device:
        yield device


def run_script(text):
    """Under a name of its own, since Python keeps a file's source by that."""
    (file := Path(f"repro{len(list(Path().glob('repro*')))}.py").absolute()).write_text(text)
    runpy.run_path(str(file), run_name="__main__")


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_is_for_a_maintainer(text):
    imports = [each for each in ast.parse(text).body if isinstance(each, ast.Import | ast.ImportFrom)]
    assert {ast.unparse(each).split()[1].partition(".")[0] for each in imports} == {"numpy", "tvm"}
    assert text.count("\n") <= 60
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        run_script(text)


def test_a_loop_that_stops_a_pass_is_named_among_other_functions_and_statements():
    @T.prim_func(s_tir=True)
    def partly(x: T.Buffer((32,), "float32"), out: T.Buffer((32,), "float32"), count: T.int32):
        for lane in T.thread_binding(32, thread="threadIdx.x"):
            out[lane] = x[lane] * T.float32(2)
            for each in T.vectorized(count):
                x[each] = T.float32(7)

    with pytest.raises(RuntimeError, match="Failed to vectorize") as caught:
        spvdbg.debug(lambda: kernels.build(tvm.IRModule({"half": kernels.half_launched(), "partly": partly})))()
    found = caught.value.spvdbg_diagnosis
    assert (found.verdict, found.source.pass_name) == ("compile-error", "tirx.VectorizeLoop")
    assert (found.source.function, found.source.statement) == ("partly", "x[each] = T.float32(7.0)")
    text = (found.saving.folder / "repro.py").read_text()
    assert "out" not in text.partition("class Module")[2] and "half" not in text
    with pytest.raises(RuntimeError, match="Failed to vectorize"):
        run_script(text)


def test_what_the_doctor_knows_of_the_message_is_given():
    step = CompileStep("pass", "tirx.VerifyMemory", {}, None, "")
    error = RuntimeError("Memory verification failed:\n  Did you forget to bind?")
    assert "Bind its loops" in first_sight(StoppedBuild(error, [step], False)).advice


def test_an_error_that_the_test_expects_is_not_its_failure():
    def refuse(*_):
        raise RuntimeError("refused")

    def expecting():
        with pytest.raises(RuntimeError):
            tvm.transform.module_pass(refuse, opt_level=0, name="Refusing")(tvm.IRModule())
        raise KeyError("its own")

    with pytest.raises(KeyError) as caught:
        spvdbg.debug(expecting)()
    assert caught.value.spvdbg_diagnosis.verdict == "unknown"


# Each Python that imports TVM from here has a generator that dies on a square root.
CRASHING_TVM = """
import ctypes, sys
sys.path.remove(folder := __path__[0].removesuffix("/tvm"))
del sys.modules["tvm"]
import tvm
sys.path.insert(0, folder)
from tests.tvm_support.stand_in import ensure_vulkan
ensure_vulkan()
def generate(module, target):
    if "sqrt" in module.script() or "glsl450" in module.script():
        ctypes.string_at(0)
    return tvm.tirx.build(tvm.tirx.PrimFunc([], tvm.tirx.Evaluate(0)).with_attr("global_symbol", "none"), "llvm")
tvm.register_global_func("target.build.vulkan", generate, override=True)
"""
CRASHING_SCRIPT = """
import tvm
from tvm.script import tirx as T
@T.prim_func(s_tir=True)
def roots(x: T.Buffer((8,), "float32"), out: T.Buffer((8,), "float32")):
    for lane in T.thread_binding(8, thread="threadIdx.x"):
        out[lane] = T.sqrt(x[lane]) + T.float32(1)
        x[lane] = T.float32(0)
tvm.compile(roots, "vulkan")
"""


def test_check_outlives_a_crash_of_the_compiler(tmp_path):
    (package := tmp_path / "crashing" / "tvm").mkdir(parents=True)
    (package / "__init__.py").write_text(CRASHING_TVM)
    Path("script.py").write_text(CRASHING_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(package.parent), str(ROOT)])}
    command = [sys.executable, "-m", "spvdbg", "check", "--json", "script.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    found = json.loads(done.stdout)
    assert (found["verdict"], found["summary"]) == ("compile-error", "The SPIR-V generator crashes on roots.")
    assert found["source"]["statement"] == "out[lane] = T.sqrt(x[lane])"
    assert "shrinking" not in done.stderr  # Progress is for terminals.


def test_the_script_ends_when_check_is_killed():
    Path("script.py").write_text("import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(600)")
    with subprocess.Popen([sys.executable, "-m", "spvdbg", "check", "script.py"], stdout=subprocess.PIPE) as check:
        script = psutil.Process(int(check.stdout.readline()))
        assert script.pid != check.pid
        check.kill()
        try:
            check.communicate(timeout=60)  # The pipe ends with the last process that has it.
        except subprocess.TimeoutExpired:
            script.kill()
            raise


def test_a_function_of_dynamic_shape_shrinks_to_the_statement_that_matters():
    a = te.placeholder((tvm.tirx.Var("rows", "int64"), 8), name="a")
    b = te.compute(a.shape, lambda i, j: te.exp(a[i, j]) + 1, name="b")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i, j: b[i, j] * 3, name="c")])
    draft = ScriptDraft.of(tvm.IRModule({"main": function}), "main")
    smallest = shrink(draft, lambda each, _: "T.exp" in each.text, Deadline())[-1]
    assert smallest.text.endswith("b[v_i, v_j] = T.exp(a[v_i, v_j])")
    assert smallest.parameters == ["a_handle"]


def reproduced(history, source, inputs, output, reference):
    stages, buffers = saved(history, source.function, inputs, output)
    index = [each.name for each in stages.stages].index(source.pass_name)
    source = Source(source.stage, source.pass_name, source.function, index=index)
    return reproducer(history, source, Case(buffers, (), stages=encode(stages)), Deadline(), reference)


def test_a_wrong_pass_of_tir_fails_on_values_until_it_is_fixed(reference):
    history = history_of(kernels.tiled_bias())
    source = Source("pass", "tirx.FlattenBuffer", "fused_tile_strided_slice_add")
    text = reproduced(history, source, [random(5), random(16, 16)], random(16, 16), reference)
    assert_is_for_a_maintainer(text)
    assert "llvm" in text and "range(256)" not in text
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        run_script(text.replace("period", "renamed"))
    # Without the simplification that is wrong, as a fixed TVM would compile it.
    run_script(text.replace("threadIdx_x % 16 % 5", "T.bitwise_and(threadIdx_x, 15) % 5"))


def test_a_wrong_pass_of_a_graph_is_cut_down_to_the_bindings_that_matter(reference):
    def body(heads, mix, probe):
        swapped = relax.op.permute_dims(relax.op.matmul(relax.op.abs(heads), mix), [1, 0, 2])
        return relax.op.tanh(relax.op.matmul(swapped, probe))

    arrays = random(3, 3, 3), random(3, 3), random(3, 2)
    history = model_history(body, *arrays, first=[relax.transform.AdjustMatmulOrder()])
    text = reproduced(history, Source("pass", "AdjustMatmulOrder", "main"), arrays, random(3, 3, 2), reference)
    assert_is_for_a_maintainer(text)
    assert "R.tanh" not in text and "R.abs" not in text
    run_script(text.replace("tvm.relax.transform.AdjustMatmulOrder()(module)", "module"))


def test_bound_weights_are_written_out(reference):
    def body(heads):
        swapped = relax.op.permute_dims(relax.op.matmul(heads, relax.const(random(3, 3))), [1, 0, 2])
        return relax.op.add(relax.op.matmul(swapped, relax.const(random(3, 2))), relax.const(random(2)))

    history = model_history(body, random(3, 3, 3), first=[relax.transform.AdjustMatmulOrder()])
    source = Source("pass", "AdjustMatmulOrder", "main")
    text = reproduced(history, source, [random(3, 3, 3)], random(3, 3, 2), reference)
    assert_is_for_a_maintainer(text)
    assert "R.const(" in text and "R.add" not in text
    run_script(text.replace("tvm.relax.transform.AdjustMatmulOrder()(module)", "module"))


def test_a_race_shows_in_two_orders_of_the_threads(reference):
    @T.prim_func(s_tir=True)
    def shifted(other: T.Buffer((8,), "float32"), x: T.Buffer((9,), "float32")):
        for lane in T.thread_binding(8, thread="threadIdx.x"):
            other[lane] = T.float32(1)
            x[lane] = x[lane + 1] * T.float32(2)

    history = history_of(shifted)
    stages, buffers = saved(history, "shifted", [random(8)], random(9))
    with closing(ScriptRunner()) as runner:
        text = race_reproducer(history, stages, buffers | {"out": Buffer.of(random(9))}, runner, reference, Deadline())
    assert_is_for_a_maintainer(text)
    assert "other" not in text.partition("import")[2]


def scanning(waits):
    """Each thread adds an earlier thread's sum to its own, which that thread may be changing, unless it waits."""

    @T.prim_func(s_tir=True)
    def scan(x: T.Buffer((2, 8), "float32"), out: T.Buffer((2, 8), "float32")):
        for row in T.thread_binding(2, thread="blockIdx.x"):
            with T.sblock():
                own = T.sblock_alloc_buffer((1,), "float32", scope="local")
                sums = T.sblock_alloc_buffer((8,), "float32", scope="shared")
                for y in T.thread_binding(2, thread="threadIdx.y"):
                    for lane in T.thread_binding(4, thread="threadIdx.x"):
                        at: T.let[T.int32] = y * 4 + lane
                        sums[at] = x[row, at]
                        for step in T.unroll(3):
                            if not waits:
                                sums[at] += T.if_then_else(at >= 1 << step, sums[at - (1 << step)], T.float32(0))
                            elif at >= 1 << step:
                                own[0] = sums[at - (1 << step)]
                                sums[at] += own[0]
                        out[row, at] = sums[at]

    return scan


def test_threads_that_share_memory_give_the_same_in_either_order_unless_they_race():
    serial = in_turns(ScriptDraft.of(tvm.IRModule({"scan": scanning(waits=True)}), "scan"))
    compiled, x = tvm.compile(serial.parsed(), "llvm"), random(2, 8)
    for backwards in 0, 1:
        compiled["scan"](tvm.runtime.tensor(x), out := tvm.runtime.tensor(np.zeros_like(x)), backwards)
        np.testing.assert_allclose(out.numpy(), x.cumsum(1), atol=1e-5)


def test_a_race_in_shared_memory_shows_too(reference):
    history = history_of(scanning(waits=False))
    stages, buffers = saved(history, "scan", [random(2, 8)], random(2, 8))
    with closing(ScriptRunner()) as runner:
        text = race_reproducer(history, stages, buffers, runner, reference, Deadline())
    assert_is_for_a_maintainer(text)
    assert "sums[" in text


def two_steps():
    a = te.placeholder((8, 32), name="a")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 3, name="b")
    return te.create_prim_func([a, te.compute(a.shape, lambda i, j: b[i, j] + 1, name="c")])


def truncating(function):
    schedule = s_tir.Schedule(function)
    rows, lanes = schedule.get_loops("c")
    schedule.compute_at("b", lanes)
    schedule.set_scope("b", 0, "local")
    schedule.unsafe_set_dtype("b", 0, "int32")
    schedule.bind(rows, "blockIdx.x")
    schedule.bind(lanes, "threadIdx.x")
    return schedule


def source_in(history, function, reference):
    """The last stage stands in for the SPIR-V."""
    stages, buffers = saved(history, function, [random(8, 32)], random(8, 32))
    compiled = translate(stages, stages.stages[-1], buffers).case
    return first_wrong_stage(Case(buffers | compiled.buffers, compiled.steps, stages=encode(stages)), reference).source


def test_a_wrong_schedule_is_bisected_to_its_primitive(reference):
    source = source_in(history_of(truncating(two_steps()).mod), "main", reference)
    assert (source.pass_name, source.record) == ("the schedule", "")
    assert source.primitive.startswith("sch.unsafe_set_dtype(") and "int32" in source.statement


def test_so_is_one_that_a_rule_of_dlight_makes(reference):
    class Truncating(dlight.ScheduleRule):
        def apply(self, function, _target, _tunable):
            return truncating(function)

    with tvm.target.Target(TARGET):
        module = dlight.ApplyDefaultSchedule(Truncating())(tvm.IRModule({"main": two_steps()}))
    source = source_in(history_of(module), "main", reference)
    assert source.pass_name == "ApplyDefaultSchedule" and source.primitive.startswith("sch.unsafe_set_dtype(")


@pytest.mark.parametrize("is_current", [True, False], ids=["with-database", "work-dir"])
def test_the_record_of_a_database_is_named(is_current, reference):
    def body(x):
        function = relax.BlockBuilder.current().add_func(two_steps().without_attr("global_symbol"), "steps")
        return relax.call_tir(function, [x], x.ty)

    module, target = model_of(body, random(8, 32)), tvm.target.Target(TARGET)
    database = meta_schedule.database.JSONDatabase(work_dir=".")
    workload = database.commit_workload(tvm.IRModule({"main": two_steps()}))
    for trace, seconds in (s_tir.Schedule(two_steps()).trace, 2.0), (truncating(two_steps()).trace, 0.5):
        database.commit_tuning_record(meta_schedule.database.TuningRecord(trace, workload, [seconds], target))
    with target:
        applying = relax.transform.MetaScheduleApplyDatabase(work_dir=None if is_current else ".")
    with database if is_current else nullcontext():
        history = history_of(applying(module))
    source = source_in(history, "steps", reference)
    assert source.primitive.startswith("sch.unsafe_set_dtype(")
    assert source.record == "the record on line 2 of database_tuning_record.json, timed at 0.5 s"
    # No pass of the graph is accused of what the schedule did to the function that it calls.
    assert len({each.functions["steps"] for each in history.graph_stages("main")}) == 1


@pytest.mark.parametrize("at_import", [True, False])
def test_an_import_is_asked_whether_it_installs_a_pass(at_import, tmp_path, monkeypatch):
    name = f"patching_{at_import}"
    patch = "def install():\n    tvm.s_tir.transform.LowerOpaqueBlock = lambda: None\n"
    Path(f"{name}.py").write_text(f"import tvm\n{patch}if {at_import}:\n    install()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(s_tir.transform, "LowerOpaqueBlock", s_tir.transform.LowerOpaqueBlock)  # to be put back
    importlib.import_module(name).install()
    (way,) = ways_to_load("NoSuchPass", ())
    with closing(ScriptRunner()) as runner:
        assert runner.run(way.probe).got is at_import
