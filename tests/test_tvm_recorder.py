import inspect
import json
import random
import struct
from types import SimpleNamespace

import numpy as np
import pytest

import spvdbg
from spvdbg.case.blobs import locate
from spvdbg.tvm.testing.repeatable import RepeatableTest
from spvdbg.tvm.watching import hooks, recorder
from spvdbg.tvm.watching.launch_log import DEFAULT_BUDGET
from tests.test_tvm_capture import SHIFT
from tests.tvm_support import kernels
from tests.tvm_support.kernels import WIDTH, build, on_device
from tests.tvm_support.stand_in import allocation_size, ensure_vulkan, has_real_vulkan

pytestmark = pytest.mark.slow

X = np.arange(3 * WIDTH, dtype=np.float32).reshape(3, WIDTH)


@pytest.fixture
def repeatable(tmp_path):
    ensure_vulkan()
    hooks.install()
    return lambda call, budget=DEFAULT_BUDGET, around=(): RepeatableTest(
        call, around, tmp_path / "a" / "b", budget=budget
    )


def recorded(test):
    run = test.rerun(copying=recorder.Copying.ALL)
    assert run.error is None
    return run.log


def replays_alike(test, launch, device):
    case, names = test.replays.alone(launch)
    outcome = device.run(case)
    return all(
        outcome.buffers[names[handle]].tobytes() == each.after.tobytes() for handle, each in launch.buffers.items()
    )


def test_records_kernel_extents_scalars_buffers_and_line(repeatable, lavapipe):
    def call():
        x, out = on_device(X), on_device(np.zeros_like(X))
        build(kernels.scale())(x, out, 2.5)

    recording = recorded(test := repeatable(call))
    (launch,) = recording.launches
    assert (launch.generation, launch.kernel.name, launch.groups) == (0, "scale_kernel", (3, 1, 1))
    assert launch.extents == {"blockIdx.x": 3, "threadIdx.x": WIDTH}
    assert (launch.site.file, launch.site.line) == (__file__, inspect.getsourcelines(call)[1] + 2)
    assert "threadIdx.x" in launch.kernel.prim_func.script()
    case, _ = test.replays.alone(launch)
    assert case.launches[0].push_constants == struct.pack("<f4xi4x", 2.5, 3)
    np.testing.assert_array_equal(case.buffers["x"].data, X, strict=True)
    np.testing.assert_array_equal(lavapipe.run(case).buffers["out"], X * 2.5)
    assert sorted(each.after is each.before for each in launch.buffers.values()) == [False, True]


def test_a_host_loop_and_its_workspace_chain_into_one_case(repeatable, lavapipe):
    test = repeatable(lambda: build(kernels.looped())(on_device(X[0]), 3))
    launches = list(recorded(test).launches)
    assert [each.kernel.name for each in launches] == ["looped_kernel", "looped_kernel_1"] * 3
    assert test.replays.feeding(launches[-1], launches) == launches
    case, _ = test.replays.chained(launches)
    assert sorted(case.buffers) == ["work", "x"]
    np.testing.assert_array_equal(lavapipe.run(case).buffers["x"], X[0] + 3)


def test_a_write_by_the_host_starts_a_new_buffer(repeatable):
    def call():
        looped, x = build(kernels.looped()), on_device(X[0])
        looped(x, 1)
        x.copyfrom(X[2])
        looped(x, 1)

    launches = list(recorded(test := repeatable(call)).launches)
    np.testing.assert_array_equal(test.replays.chained(launches)[0].buffers["x-2"].data, X[2])


def test_the_relax_vm_with_a_dynamic_shape(repeatable, system_lavapipe):
    test = repeatable(lambda: kernels.relax_function(kernels.model())(X))
    launches = recorded(test).launches
    assert [each.kernel.name for each in launches] == ["tir_tanh_kernel", "softmax_kernel", "tir_sqrt_kernel"]
    assert all(each.scalars[-1] == 3 and replays_alike(test, each, system_lavapipe) for each in launches)
    assert {array.shape for each in launches for array in test.replays.written(each).values()} == {X.shape}


def test_a_view_at_an_offset(repeatable, lavapipe):
    def call():
        view = on_device(X)._create_view((WIDTH,), relative_byte_offset=4 * WIDTH)
        build(kernels.from_view())(view, on_device(X[0]))

    (launch,) = recorded(test := repeatable(call)).launches
    case, _ = test.replays.alone(launch)
    assert case.buffers["x"].size == 2 * WIDTH
    np.testing.assert_array_equal(lavapipe.run(case).buffers["out"], X[1])


def test_a_view_at_a_constant_offset_is_not_cut_short_by_its_declaration(repeatable, lavapipe, monkeypatch):
    if not has_real_vulkan():
        monkeypatch.setattr("spvdbg.tvm.watching.memory.allocated_size", allocation_size)
    held = SimpleNamespace(
        view=on_device(X)._create_view((WIDTH,), relative_byte_offset=4 * WIDTH), out=on_device(X[0])
    )
    # Called like this, neither tensor is ever in a variable.
    test = repeatable(lambda: build(kernels.from_second_row()).jit()["second_row"](held.view, held.out))
    case, _ = test.replays.alone(recorded(test).launches[0])
    assert case.buffers["x"].size >= 2 * WIDTH
    np.testing.assert_array_equal(lavapipe.run(case).buffers["out"][:WIDTH], X[1])


def test_scalars_past_the_push_constants_go_in_a_uniform_buffer(repeatable, lavapipe):
    scalars = range(kernels.MANY_SCALARS)
    test = repeatable(lambda: build(kernels.many_scalars())(on_device(np.zeros(WIDTH, np.int32)), *scalars))
    case, _ = test.replays.alone(recorded(test).launches[0])
    assert (case.launches[0].bindings, case.launches[0].push_constants) == (("out", "scalars"), b"")
    assert lavapipe.run(case).buffers["out"][0] == sum(each * (each + 1) for each in scalars)


def test_each_build_keeps_its_own_kernel_when_names_repeat(repeatable):
    scale = build(kernels.scale())
    with spvdbg.capture({"scale_kernel": SHIFT}):
        shift = build(kernels.scale())
    x, out = on_device(X), on_device(X)
    launches = recorded(repeatable(lambda: (scale(x, out, 2.0), shift(x, out, 2.0)))).launches
    results = [each.buffers[out.data_ptr()].after.tobytes() for each in launches]
    assert results == [(X * 2).tobytes(), (X + 2).tobytes()]
    scale(x, out, 3.0)  # with nobody observing
    np.testing.assert_array_equal(out.numpy(), X * 3)


def test_the_ring_and_the_journal_keep_the_last_launches(repeatable, tmp_path, monkeypatch):
    monkeypatch.setattr("spvdbg.tvm.watching.launch_log.RING_LAUNCHES", 8)
    monkeypatch.setattr("spvdbg.tvm.watching.crash_log.LAUNCHES_PER_FILE", 8)
    folder, logs = tmp_path / "a" / "b", {}

    def call():
        build(kernels.looped())(on_device(X[0]), 10)
        logs.update({file.name: file.read_bytes() for file in folder.iterdir()})

    recording = recorded(repeatable(call))
    assert (recording.launch_count, recording.launches[0].generation, len(recording.launches)) == (20, 12, 8)
    lines = [json.loads(line) for line in (logs["launches.old.jsonl"] + logs["launches.jsonl"]).splitlines()]
    assert [line["generation"] for line in lines] == list(range(8, 20))
    assert logs[lines[-1]["shader"]] == recording.launches[-1].kernel.shader
    assert not list(tmp_path.iterdir())


def test_contents_stay_within_the_budget_and_are_checked_before_they_go(repeatable):
    test = repeatable(lambda: build(kernels.looped())(on_device(X[0]), 8), budget=4 * X[0].nbytes)
    run = test.rerun(copying=recorder.Copying.ALL)
    assert 0 < len(run.log.with_contents) <= 6
    run.handover.finish(run.log)
    assert [each.mark for each in run.handover.survey.launches] == ["right"] * 16


def test_a_weight_is_held_once_in_a_file_until_the_host_changes_it(repeatable):
    def call():
        scale, weight = build(kernels.scale()), np.ones((4096, WIDTH), np.float32)
        x, out = on_device(weight), on_device(weight)
        for factor in (2.0, 3.0):
            scale(x, out, factor)
        x.copyfrom(weight * 5)
        scale(x, out, 2.0)

    first, second, third = (each.buffers[each.handles[1]].before for each in recorded(repeatable(call)).launches)
    assert first is second and locate(first)
    assert set(third.view(np.float32)) == {5}


def test_a_rerun_does_not_compile_again_unless_the_module_is_another(repeatable):
    sources = iter([kernels.scale, kernels.scale, kernels.looped])
    test = repeatable(lambda: build(next(sources)()).mod)
    first = test.run().value
    assert test.rerun().value.same_as(first)
    assert not test.rerun().value.same_as(first)


def test_a_first_run_copies_only_its_first_launches(repeatable):
    run = repeatable(lambda: build(kernels.looped())(on_device(X[0]), 20)).run()
    assert run.cut_short
    assert (run.log.launch_count, len(run.log.with_contents)) == (40, recorder.QUICK_LAUNCHES)


def test_a_rerun_draws_the_same_random_numbers(repeatable):
    shared = np.random.default_rng()

    def call():
        return random.random(), np.random.rand(), np.random.default_rng().random(), shared.random()

    test = repeatable(call, around=[shared])
    first = test.run().value
    assert test.rerun().value == first
    assert set(call()).isdisjoint(first)
