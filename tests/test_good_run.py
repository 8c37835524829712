"""`bisect BAD --good GOOD`: the first launch that really differs, and why."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

import spvdbg
from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Copy, Fill, Launch
from spvdbg.spirv.module import Module
from spvdbg.toolchain.programs import call
from spvdbg.trace.against_good import trace_mismatch
from tests import support
from tests.layered import (
    BROKEN,
    GROUPS,
    KERNELS,
    SIZE,
    TIDIED,
    Layer,
    changed,
    history,
    kernel,
    program,
    recorded,
    scalars,
    unary,
)
from tests.support import glsl, one_launch

LAYERS = [Layer("scale", scale=0.5), Layer("window"), Layer("shift"), Layer("scale", scale=1.5)]
GOOD = program(LAYERS)[0]
SCALE = KERNELS["scale"][0]


@pytest.fixture(scope="module")
def beside(current_lavapipe, system_lavapipe, reference):
    """Records the two on different drivers."""

    def bisect(bad, good=GOOD, **options):
        good = recorded(good, system_lavapipe) if isinstance(good, Case) else good
        recording = recorded(bad, current_lavapipe)
        return spvdbg.bisect(recording, current_lavapipe, good=good, reference=reference, **options)

    return bisect


def answer(found):
    return found.verdict, found.launch


def operations(found):
    return [found.shader.instructions[each].operation for each in found.positions]


@pytest.mark.parametrize("seed", range(16))
def test_the_one_real_change_is_found_among_harmless_ones(beside, seed):
    good, bad, right, layers = history(seed)
    assert answer(beside(bad, good)) == right, layers


@pytest.mark.parametrize("index", range(3))
def test_the_changed_instruction_is_named_and_undoing_it_is_the_proof(beside, index, current_lavapipe):
    layers = changed([replace(each, version=TIDIED) for each in LAYERS], index, version=BROKEN)
    found = beside(program(layers)[0])
    assert answer(found) == ("wrong-codegen", 2 * index)
    assert operations(found)[0] == KERNELS[LAYERS[index].name][3] and len(found.repair.edits) == 1
    fixed = found.mended
    assert spvdbg.compare(current_lavapipe.run(fixed).buffers, fixed.expected, fixed.rtol, fixed.atol).passed
    assert found.coverage.faulty == 1 and not found.coverage.unchecked


def test_a_harmless_change_of_several_parts_in_the_same_shader_is_left_out(beside):
    good = kernel("float sum = 9; for (uint k = 0; k < 4; k++) sum += x[k]; v = w[i] / sum;")
    bad = kernel("float sum = 9; for (uint k = 1; k < 4; k++) sum += x[k]; float share = 1 / sum; v = w[i] * share;")
    found = beside(*(GOOD.with_launch(0, shader=each) for each in (bad, good)))
    assert (len(found.repair.edits), operations(found)) == (1, ["OpStore"])


def test_a_result_that_is_copied_back_in_another_way_is_no_pass(beside):
    def reading_back(**copy):
        case = replace(GOOD, buffers={**GOOD.buffers, "staging": Buffer.of(np.zeros(SIZE, np.float32))})
        return case.with_steps([*case.steps, Copy(case.launches[-1].writes[0], "staging", **copy)])

    good = reading_back(size=64)
    assert beside(good, good).verdict == "pass"
    for bad in reading_back(size=60), reading_back(size=64, source_offset=4), GOOD:
        found = beside(bad, good)
        assert (found.verdict, found.coverage.unchecked) == ("unknown", 1)


def test_of_two_changed_scalars_only_the_one_that_matters_is_named(beside):
    push = np.uint32(SIZE + 9).tobytes() + np.float32(2).tobytes()
    found = beside(GOOD.with_launch(6, push_constants=push))
    assert answer(found) == ("invalid-launch", 6) and "s is 2.0 here and 1.5 there." in found.summary
    assert [edit.description for _, edit in found.repair.edits] == ["give s as 1.5"]


def test_a_specialization_constant_and_a_uniform_buffer_are_the_hosts(beside):
    head = "layout(constant_id = 3) const float BIAS = 0; layout(binding = 3) uniform U { float gain; };"
    launch = replace(GOOD.launches[0], shader=kernel(f"{SCALE} v = v * gain + BIAS;", head))

    def case(bias, gain):
        own = replace(launch.with_view("gain", 3), specialization=((3, np.float32(bias).tobytes()),))
        return Case({**GOOD.buffers, "gain": Buffer.of(np.float32([gain] * 4))}, (own, *GOOD.launches[1:]))

    for bad, said in (case(2, 1), "BIAS is 2.0 here"), (case(1, 2), "uniform buffer gain"):
        found = beside(bad, case(1, 1))
        assert answer(found) == ("invalid-launch", 0) and said in found.summary


@pytest.mark.parametrize("index", [1, 3])
def test_a_fused_kernel_that_is_wrong_is_accused(beside, index):
    bad, firsts = program(changed(LAYERS, index, is_fused=True, version=BROKEN))
    found = beside(bad)
    assert answer(found) == ("wrong-codegen", firsts[index])
    assert f"the good run's launches {2 * index} and {2 * index + 1}" in found.summary
    assert operations(found) == [KERNELS[LAYERS[index].name][3]] and len(found.repair.edits) == 1


def test_the_halves_of_a_split_kernel_are_told_apart_only_by_a_fix(beside):
    good = program(changed(LAYERS, 1, is_fused=True))[0]
    assert answer(beside(program(changed(LAYERS, 1, version=BROKEN))[0], good)) == ("wrong-codegen", 2)
    found = beside(GOOD.with_launch(3, shader=unary("sin(v) * v * v")), good)
    assert (*answer(found), found.candidates) == ("wrong-codegen", None, (2, 3))


def with_launch_before(case, index, launch):
    return case.with_steps([*case.steps[:index], launch, *case.steps[index:]])


DOUBLING = Launch(unary("2 * v"), "main", (GROUPS, 1, 1), ("values1", "values1"))


def test_a_launch_that_is_left_out_or_added(beside):
    longer = with_launch_before(GOOD, 2, DOUBLING)
    left_out, added = beside(GOOD, longer), beside(longer)
    assert answer(left_out) == answer(added) == ("invalid-launch", 2)
    assert "leaves out the good run's launch 2" in left_out.summary and "doesn't make this launch" in added.summary


@pytest.mark.parametrize("is_in_good", [False, True])
def test_a_launch_with_no_partner_is_unchecked_and_hides_no_fault(beside, is_in_good):
    def with_dump(case):
        dumping = case.with_buffers({**case.buffers, "dump": Buffer.of(np.zeros(SIZE, "f4"))})
        return with_launch_before(dumping, 3, replace(DOUBLING, bindings=("values2", "dump")))

    for layers, right in (LAYERS, ("unknown", None)), (changed(LAYERS, 1, version=BROKEN), ("wrong-codegen", 2)):
        case = program(layers)[0]
        found = beside(case, with_dump(GOOD)) if is_in_good else beside(with_dump(case))
        assert answer(found) == right and found.coverage.unchecked


def test_a_result_that_is_written_astray_is_the_writers_fault(beside):
    found = beside(GOOD.with_launch(3, bindings=("values2", "values0")))
    assert answer(found) == ("invalid-launch", 3) and "launch 4 reads this result" in found.evidence[0]


def test_a_last_result_that_is_put_elsewhere_is_no_pass(beside):
    found = beside(GOOD.with_launch(7, bindings=("values6", "values0")))
    assert answer(found) == ("unknown", None) and found.coverage.unchecked == 1


def test_a_fill_that_is_left_out(beside):
    adding = replace(
        GOOD.launches[2], shader=kernel(f"{SCALE} v += y[i];"), bindings=("values1", "weights1", "values0")
    )
    steps = [*GOOD.launches[:2], Fill("values0", 4 * SIZE, 0), adding]
    found = beside(GOOD.with_steps([*steps[:2], adding]), GOOD.with_steps(steps))
    assert answer(found) == ("invalid-launch", 2) and "doesn't fill y" in found.summary


def test_other_inputs_accuse_nobody_and_hide_no_shader(beside):
    assert answer(beside(program(LAYERS, seed=1)[0])) == ("unknown", 0)
    assert answer(beside(program(changed(LAYERS, 2, scale=2), seed=1)[0])) == ("unknown", 0)
    assert answer(beside(program(changed(LAYERS, 2, is_fused=True), seed=1)[0])) == ("unknown", 0)
    assert answer(beside(program(changed(LAYERS, 2, version=BROKEN), seed=1)[0])) == ("wrong-codegen", 4)


def test_a_change_that_the_next_kernel_makes_up_for_is_harmless(beside):
    halved = GOOD.with_launch(2, push_constants=scalars(0.375))
    assert answer(beside(halved.with_launch(3, shader=unary("2 * v / (1 + abs(2 * v))")))) == ("pass", None)
    assert answer(beside(halved.with_launch(3, shader=unary("v / (abs(v) + 1)")))) == ("invalid-launch", 2)


def test_launches_in_another_order_and_renumbered_bindings_are_harmless(beside):
    first, second = GOOD.launches[0], replace(GOOD.launches[0], bindings=("input", "weights1", "values1"))
    joining = replace(first, bindings=("values0", "values1", "values2"))
    assert (
        answer(beside(GOOD.with_steps([second, first, joining]), GOOD.with_steps([first, second, joining])))[0]
        == "pass"
    )
    renumbered = kernel(SCALE, bindings=(1, 0, 2))
    assert (
        answer(beside(GOOD.with_launch(0, shader=renumbered, bindings=("weights0", "input", "values0"))))[0] == "pass"
    )
    assert answer(beside(GOOD.with_launch(0, shader=renumbered))) == ("wrong-codegen", 0)


def test_drift_that_has_grown_large_accuses_nobody(beside):
    def chaotic(expression):
        launch = Launch(unary(expression), "main", (GROUPS, 1, 1), ("input", "input"))
        return GOOD.with_steps([launch] * 40).with_inputs({"input": np.linspace(0.1, 0.9, SIZE, dtype="f4")})

    bad, good = chaotic("3.9 * v * (1 - v)"), chaotic("3.9 * (v * (1 - v))")
    with spvdbg.open_device("reference") as device:
        assert np.abs(device.run(bad).buffers["input"] - device.run(good).buffers["input"]).max() > 0.1
    assert answer(beside(bad, good)) == ("pass", None)


def test_lost_precision_comes_after_any_other_cause(beside):
    head = "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require"
    halves = kernel("v = float(float16_t(x[i]) * float16_t(s)) + w[i];", head)
    found = beside(GOOD.with_launch(0, shader=halves))
    assert answer(found) == ("wrong-codegen", 0) and "far less precision" in found.summary
    assert answer(beside(program(changed(LAYERS, 2, scale=2))[0].with_launch(0, shader=halves))) == (
        "invalid-launch",
        4,
    )


def test_a_narrowed_kernel_that_overflows_later_is_an_overflow(beside):
    head = "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require"
    halves = kernel("float16_t h = float16_t(x[i]) * float16_t(s); v = float(h * float16_t(s)) + w[i];", head)
    good = GOOD.with_steps([GOOD.launches[0], replace(GOOD.launches[0], push_constants=scalars(999))])
    good = good.with_shader(good.launches[0].shader, kernel("v = x[i] * s * s + w[i];"))
    assert answer(beside(good.with_shader(good.launches[0].shader, halves), good)) == ("overflow", 1)


def test_a_fault_that_the_good_run_has_too_is_not_the_answer(beside):
    racing = kernel(f"{SCALE} last = i; if (last > 99) v = 0;", "shared uint last;")
    good, bad = (
        program(each)[0].with_launch(0, shader=racing) for each in (LAYERS, changed(LAYERS, 2, version=BROKEN))
    )
    found = beside(bad, good)
    assert answer(found) == ("wrong-codegen", 4)
    assert [each.verdict for each in found.also_seen.kernels] == ["undefined-behaviour", "wrong-codegen"]
    assert answer(beside(good, good)) == ("unknown", None)
    assert answer(beside(good)) == ("undefined-behaviour", 0)


def test_a_change_that_brings_in_undefined_behaviour_is_called_so(beside):
    found = beside(GOOD.with_launch(4, shader=kernel("v = x[i + 1] + w[i] * s;")))
    assert answer(found) == ("undefined-behaviour", 4)


def test_a_driver_that_differs_is_a_driver_bug(system_lavapipe, current_lavapipe, reference):
    case = spvdbg.load_case(support.SHADERS / "softmax-dynamic")
    bad, good = recorded(case, system_lavapipe), recorded(case, current_lavapipe)
    right = "driver-bug" if "22.3" in system_lavapipe.info.driver else "pass"
    assert spvdbg.bisect(bad, reference, good=good).verdict == right


def test_plain_cases_compare_too(reference):
    bad = program(changed(LAYERS, 1, version=BROKEN))[0]
    expected = {"values7": reference.run(GOOD).buffers["values7"]}
    for case in bad, bad.with_expected(expected):
        assert answer(spvdbg.bisect(case, reference, good=GOOD)) == ("wrong-codegen", 2)
    assert answer(spvdbg.bisect(bad, reference, good=GOOD.launches[2].shader)) == ("wrong-codegen", 2)
    with pytest.raises(spvdbg.SpvdbgError, match="misses its own expected values"):
        spvdbg.bisect(GOOD, reference, good=bad.with_expected(expected))


def test_a_good_shader_finds_its_own_launch_among_those_called_main(beside, current_lavapipe):
    bad, good = program(changed(LAYERS, 2, version=BROKEN))[0], GOOD.launches[4].shader
    found = beside(bad, good)
    assert (*answer(found), operations(found)[0]) == ("wrong-codegen", 4, "OpIAdd")
    assert answer(beside(GOOD.with_launch(4, shader=kernel("v = w[i] * s + x[(1 + i) % n];")), good)) == ("pass", None)
    with pytest.raises(spvdbg.SpvdbgError, match="most like launch 0's, but gives what launch 4's does"):
        beside(program(changed(LAYERS, 2, version=TIDIED))[0], good)
    recording = recorded(bad, current_lavapipe, first_number=100)
    for right in good, GOOD:
        trace = trace_mismatch(recording, right, current_lavapipe)
        assert (trace.result, trace.numbered_as_in(recording).launch) == ("differs", 104)
    assert trace_mismatch(bad, good, current_lavapipe).launch == 4
    with pytest.raises(spvdbg.SpvdbgError, match="like none"):
        beside(bad, glsl("layout(local_size_x = 1) in; shared int a; void main() { atomicAdd(a, 1); }"))


def test_a_recording_is_held_to_its_expected_values(current_lavapipe, reference, tmp_path):
    expected = {name: reference.run(GOOD).buffers[name] for name in ("values1", "values2")}
    for layers, right in (LAYERS, ("pass", None)), (changed(LAYERS, 1, version=BROKEN), ("wrong-codegen", 2)):
        recording = replace(recorded(program(layers)[0], current_lavapipe), expected=expected)
        assert answer(spvdbg.bisect(recording, current_lavapipe, reference=reference)) == right
    spvdbg.save_case(replace(recording, expected={}), tmp_path)
    np.savez(tmp_path / "expected.npz", **expected)
    assert support.spvdbg("run", tmp_path, "--device", "reference").returncode == 1


def test_a_pass_says_first_that_the_logic_was_not_judged(beside):
    found = beside(program(changed(LAYERS, 1, version=BROKEN))[0], None)
    assert found.verdict == "pass" and "logic was not judged" in found.summary and "--good" in found.summary


def test_the_command_and_the_replay_that_it_saves(current_lavapipe, tmp_path):
    for name, layers in ("good", LAYERS), ("bad", changed(LAYERS, 2, scale=2)):
        spvdbg.save_case(recorded(program(layers)[0], current_lavapipe), tmp_path / name)
    done = support.spvdbg("bisect", "bad", "--good", "good", "--device", "reference", "--out", "out", cwd=tmp_path)
    assert done.stdout.startswith("invalid-launch") and "(launch 4)" in done.stdout.splitlines()[1]
    assert "--device is not used" in done.stderr
    (replay,) = (line for line in (tmp_path / "out/report.md").read_text().splitlines() if "bisect case" in line)
    again = support.spvdbg_json(*shlex.split(replay)[1:], cwd=tmp_path / "out")
    assert again["verdict"] == "invalid-launch" and "s is 2.0" in again["summary"]


# Its passes are right, so one is given a flag that changes the meaning.
FREEZING = [
    "spirv-opt",
    "--eliminate-local-single-store",
    "--set-spec-const-default-value",
    "0:5",
    "--freeze-spec-const",
    "-O",
]


@pytest.mark.parametrize("is_recorded", [False, True])
def test_the_optimisers_pass_is_named(is_recorded, current_lavapipe, reference):
    good = glsl("""layout(local_size_x = 4) in; layout(constant_id = 0) const uint STEP = 2;
    layout(binding = 0) buffer X { uint x[]; }; void main() { uint i = gl_GlobalInvocationID.x; x[i] += STEP; }""")
    bad = Module.from_binary(call(*FREEZING, "-", "-o", "-", stdin=good.binary))
    case = one_launch(bad, 1, {"x": np.uint32([1, 2, 3, 4])}, {"x": np.uint32([3, 4, 5, 6])})
    case = recorded(case, current_lavapipe) if is_recorded else case
    found = spvdbg.bisect(case, reference, good=good, optimiser=FREEZING)
    assert (*answer(found), found.source.pass_name) == ("wrong-codegen", 0, "set-spec-const-default-value")
    innocent = spvdbg.bisect(case, reference, good=good, optimiser=["spirv-opt", "-O"])
    assert innocent.source is None and any("No pass is named" in each for each in innocent.evidence)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"good": GOOD, "optimiser": ["spirv-opt", "-O"]}, "needs the unoptimised shader"),
        ({"good": GOOD.launches[0].shader, "optimiser": ["no-such-optimiser"]}, "is no program"),
        ({"good": GOOD.launches[0].shader, "optimiser": ["spirv-opt", "--no-such-pass"]}, "fails on the good shader"),
        ({"good": GOOD.launches[0].shader, "optimiser": ["spirv-opt"]}, "runs no pass"),
    ],
)
def test_an_optimiser_that_cant_be_used_is_refused(options, complaint, reference):
    with pytest.raises(spvdbg.SpvdbgError, match=complaint):
        spvdbg.bisect(GOOD, reference, **options)
