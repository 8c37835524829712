"""What `@spvdbg.debug` costs: `python -m benchmarks.decorator`, with a TVM that has Vulkan.

The peer of a passing test is the same test with no decorator, in a process that has none of spvdbg's hooks.
"""

import multiprocessing
import statistics
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
import tvm

import spvdbg
from shaders.sources import kernels as samples
from shaders.sources import references
from tests.tvm_support import kernels, transformer
from tests.tvm_support.kernels import WIDTH, build, on_device
from tests.tvm_support.lowering import break_pass, model_of

REPEATS = 15
BROKEN_PASSES = (
    *("s_tir.CompactBufferAllocation", "s_tir.LowerOpaqueBlock", "tirx.FlattenBuffer", "tirx.StorageRewrite"),
    *("tirx.UnrollLoop", "s_tir.LowerThreadAllreduce", "tirx.LowerIntrin"),
)
MODEL_LAUNCHES = (250, 500, 1000)


def small_kernel(scale=None):
    x = np.random.rand(64, WIDTH).astype(np.float32)
    (scale or build(kernels.scale()))(on_device(x), out := on_device(x), 2.0)
    np.testing.assert_allclose(out.numpy(), x * 2)


def gemm():
    a, b = np.random.rand(2, 512, 512).astype(np.float32)
    build(samples.gemm(512)["gemm"])(on_device(a), on_device(b), c := on_device(a))
    np.testing.assert_allclose(c.numpy(), a @ b.T, rtol=1e-4)


def transformer_block():
    """It checks no values, which lavapipe 22.3 gets wrong."""
    assert kernels.relax_function(transformer.module())(*transformer.random_inputs(6)).shape == (6, WIDTH)


def thousand_launches():
    build(kernels.looped())(x := on_device(np.zeros(WIDTH, np.float32)), 500)
    np.testing.assert_array_equal(x.numpy(), 500)


@cache
def compiled_scale():
    return build(kernels.scale())


def compiled_earlier():
    small_kernel(compiled_scale())


PASSING = {
    "Compile and run one small kernel": small_kernel,
    "Compile and run a 512³ gemm": gemm,
    "Compile and run a transformer block": transformer_block,
    "Compile a loop and make 1,000 tiny launches": thousand_launches,
    "One tiny launch of a kernel compiled earlier": compiled_earlier,
}


def seconds_of(name, decorated, out):
    test = spvdbg.debug(out=out)(PASSING[name]) if decorated else PASSING[name]
    started = time.perf_counter()
    test()
    return time.perf_counter() - started


def diagnosis_cost(launches, out, traced):
    """Seconds and peak bytes for a model whose last launch is the wrong one. Every launch leaves new contents."""

    @spvdbg.debug(out=out)
    def model():
        scale, x = build(kernels.scale()), np.random.rand(512, WIDTH).astype(np.float32)
        tensors = [on_device(x), on_device(x)]
        for step in range(launches - 1):
            scale(tensors[step % 2], tensors[1 - step % 2], 1.001)
        x = tensors[(launches - 1) % 2].numpy()
        np.testing.assert_allclose(kernels.relax_function(kernels.softmax())(x), references.softmax(x), rtol=1e-4)

    if traced:
        tracemalloc.start()
    started = time.perf_counter()
    try:
        model()
    except AssertionError as error:
        assert f"launch {launches - 1} of" in error.spvdbg_diagnosis.context["Kernel"]
        return tracemalloc.get_traced_memory()[1] if traced else time.perf_counter() - started
    raise SystemExit("The model passed. This part needs a driver that gets its softmax wrong: lavapipe 22.3.")


def normalised(op, x, w):
    return op.nn.layer_norm(op.matmul(x, w), op.sum(w, 0), op.sum(w, 1), -1)


def attended(op, x, w):
    hidden = normalised(op, x, w)
    scores = op.nn.softmax(op.matmul(op.tanh(hidden), op.permute_dims(x)))
    return op.mean(op.nn.gelu(op.matmul(op.matmul(scores, hidden), w) + x), 1)


FAILING = {"A normalised product": normalised, "That and attention": attended}


def planted_costs(name, decorated, out):
    """Seconds for each test of a suite. It fails because one pass turns a subtraction into an addition."""
    arrays = np.random.default_rng(0).standard_normal((2, 24, 24), np.float32)

    def adding(node):
        return node.a + node.b if isinstance(node, tvm.tirx.Sub) and str(node.ty.dtype) == "float32" else None

    def result():
        return kernels.relax_function(model_of(partial(FAILING[name], tvm.relax.op), *arrays))(*arrays)

    def test():
        np.testing.assert_allclose(result(), right, rtol=1e-3, atol=1e-3)

    right, seconds = result(), []
    for factory in BROKEN_PASSES:
        with pytest.MonkeyPatch.context() as patcher:
            break_pass(patcher, getattr(tvm, factory.partition(".")[0]).transform, factory.partition(".")[2], adding)
            started = time.perf_counter()
            with pytest.raises(AssertionError) as failure:
                (spvdbg.debug(out=out)(test) if decorated else test)()
            seconds.append(time.perf_counter() - started)
            assert not decorated or failure.value.spvdbg_diagnosis.source.pass_name == factory
    return seconds


def print_planted(out):
    print("| Failing model | Plain, s | With the diagnosis: median | The first failure |\n|---|---|---|---|")
    for name in FAILING:
        times = []
        for decorated in (False, True):
            with new_process() as process:
                times.append(process.submit(planted_costs, name, decorated, out).result())
        plain = statistics.median(times[0])
        print(f"| {name} | {plain:.1f} | {statistics.median(times[1]) / plain:.1f}× | {times[1][0] / plain:.1f}× |")


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def print_passing(out):
    print("| Passing test | Plain, ms | Decorated, ms | Ratio |\n|---|---|---|---|")
    with new_process() as plain, new_process() as decorated:
        for name in PASSING:
            pairs = [
                [side.submit(seconds_of, name, side is decorated, out).result() for side in (plain, decorated)]
                for _ in range(REPEATS + 1)
            ]
            without, with_it = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
            print(f"| {name} | {without * 1e3:.1f} | {with_it * 1e3:.1f} | {with_it / without:.2f} |", flush=True)


def print_diagnosis(out):
    print("| Launches diagnosed | Seconds | Peak Python heap, MB | Time ratio | Memory ratio |\n|---|---|---|---|---|")
    costs = []
    for launches in MODEL_LAUNCHES:
        with new_process() as process:  # timed first, as tracing slows it
            costs.append([process.submit(diagnosis_cost, launches, out, traced).result() for traced in (False, True)])
        (seconds, peak), (first_seconds, first_peak) = costs[-1], costs[0]
        ratios = f"{seconds / first_seconds:.2f} | {peak / first_peak:.2f}"
        print(f"| {launches:,} | {seconds:.1f} | {peak / 1e6:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_passing(folder)
        print()
        print_planted(folder)
        print()
        print_diagnosis(folder)
