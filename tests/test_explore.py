"""Listing launches, saving one, printing a line's values, and trying an edited shader."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spvdbg import (
    Buffer,
    Case,
    Launch,
    Module,
    ShaderFile,
    SpvdbgError,
    launch_arrays,
    list_launches,
    load_case,
    open_device,
    save_case,
    try_shader,
    values_at,
)
from spvdbg.case.arrays import numpy_dtype, raw
from spvdbg.case.names import shortened
from spvdbg.case.recording import Recorded
from spvdbg.case.steps import HostWrite
from spvdbg.comparison.state import State
from spvdbg.explore import summary
from spvdbg.record.dtypes import binding_dtypes
from spvdbg.report.explore.printing import line_values_page
from spvdbg.report.explore.trial import trial_page
from spvdbg.toolchain.programs import call
from spvdbg.trace import paging
from tests.recordings import recording_of
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg, spvdbg_json, unwritten

HEAD = """layout(local_size_x = 4) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform P { uint width; float gain; } p;
"""
SUMS = """#version 450
#include "head.glsl"
float term(uint at) {
    return x[at] * p.gain;
}
void main() {
    uint row = gl_GlobalInvocationID.x;
    float sum = 0;
    for (uint half_ = 0; half_ < 2; half_++)
        for (uint k = half_; k < p.width; k += 2)
            sum += term(row * p.width + k);
    if (row == 99)
        sum = 0;
    y[row] = sum + term(0) - term(0);
}
"""
SPREAD = f"""{HEAD}void main() {{
    uint row = gl_GlobalInvocationID.x;
    for (uint k = 0; k < p.width; k++) y[row * p.width + k] = x[row];
}}"""
ROWS, WIDTH, FIRST = 8, 6, 100
X = np.random.default_rng(0).random((ROWS, WIDTH), np.float32)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "head.glsl").write_text(HEAD)
    (folder / "sums.comp").write_text(SUMS)
    return folder


def compiled(folder, *flags):
    return Module.from_binary(call("glslc", "--target-env=vulkan1.1", *flags, "sums.comp", "-o", "-", cwd=folder))


def program(sums):
    """Row sums, spread over their rows again, and summed with a gain that overflows."""
    buffers = {
        "a": Buffer.of(X.reshape(-1)),
        "b": Buffer.of(np.zeros(ROWS, "f4")),
        "c": Buffer.of(np.zeros(ROWS, "f4")),
    }
    steps = ((sums, "a", "b", 2), (glsl(SPREAD), "b", "a", 0), (sums, "a", "c", 1e37))
    launches = (Launch(each, "main", (2, 1, 1), (x, y), struct.pack("If", WIDTH, gain)) for each, x, y, gain in steps)
    return Case(buffers, tuple(launches))


@pytest.fixture(scope="module")
def recording(sources, system_lavapipe):
    return recording_of(program(compiled(sources, "-g")), system_lavapipe, FIRST)


@pytest.fixture(scope="module")
def saved(recording, tmp_path_factory):
    save_case(recording, folder := tmp_path_factory.mktemp("saved") / "bug")
    return folder


def test_a_listing_has_the_authors_names_and_the_programs_numbers(recording):
    first, second, third = list_launches(recording)
    assert [(each.launch, each.kernel) for each in (first, second, third)] == [
        (100, "sums"),
        (101, "main"),
        (102, "sums"),
    ]
    assert first.scalars == {"width": WIDTH, "gain": 2} and first.file == "sums.spv"
    (x, y), sums = first.buffers, 2 * X.sum(axis=1)
    assert (x.name, x.result, x.changed_by, y.name, y.result.changed) == ("x", None, None, "y", ROWS)
    assert y.result.whole[:2] == pytest.approx((sums.min(), sums.max()))
    assert third.buffers[0].changed_by == 101
    assert third.buffers[1].result.whole.infinities == (sums.astype(float) * WIDTH * 1e37 > 3.41e38).sum() > 0


def test_launches_are_chosen_by_number_name_label_and_result(recording):
    def numbers(case=recording, **choice):
        return [each.launch for each in list_launches(case, **choice)]

    assert numbers(launches=range(101, 500)) == [101, 102] and numbers(launches=101) == [101]
    assert numbers(kernel="sum") == [100, 102] and numbers(non_finite=True) == [102]
    labelled = recording.with_launch(1, origin=(("label", "layer 7"),)).with_recording(recording.recording)
    assert numbers(labelled, kernel="layer") == [101]
    with pytest.raises(SpvdbgError, match=r"no launch 1\. Its numbers go from 100 to 102"):
        numbers(launches=1)
    with pytest.raises(SpvdbgError, match="Did you mean 'sums'"):
        numbers(kernel="summs")
    with pytest.raises(SpvdbgError, match="Leave out --device"):
        numbers(device="reference")


def unfinished(recording, index):
    launches = recording.recording.launches
    lost = (*launches[:index], *(Recorded(each.number) for each in launches[index:]))
    return recording.with_recording(replace(recording.recording, launches=lost))


def test_a_launch_that_never_finished_has_inputs_and_ends_the_list(recording):
    case = unfinished(recording, 1)
    assert [(each.launch, bool(each.problem)) for each in list_launches(case, kernel="sums")] == [
        (100, False),
        (101, True),
    ]
    assert {"x", "y.before"} <= launch_arrays(case, 101).keys() and "y.after" not in launch_arrays(case, 101)
    with pytest.raises(SpvdbgError, match="102 has no inputs, since launch 101 has no result"):
        launch_arrays(case, 102)


def test_shaders_that_share_a_name_are_told_apart(recording):
    def named(case, name):
        launches = tuple(replace(each, origin=(("name", name),)) for each in case.launches)
        return [each.kernel for each in list_launches(replace(case, launches=launches))]

    assert named(recording, "entry") == ["entry", "entry-101", "entry"]
    assert named(recording, 'Unnamed compute pipeline (program="rows:sum")')[0] == "rows:sum"


def test_words_that_are_taken_as_floats_are_recorded_as_floats():
    words = "".join(f"layout(binding = {at}) buffer B{at} {{ uint {name}[]; }};" for at, name in enumerate("abcy"))
    body = "y[0] = uint(uintBitsToFloat(a[0]) + unpackHalf2x16(b[0]).x + uintBitsToFloat(c[0])) + c[1];"
    shader = glsl(f"layout(local_size_x = 1) in; {words} void main() {{ {body} }}")
    assert binding_dtypes(shader, "main") == {(0, 0): "float32", (0, 1): "float16", (0, 2): "uint32", (0, 3): "uint32"}


def test_a_variable_with_two_names_has_both(sources, reference):
    shader = compiled(sources, "-g")
    id_ = next(id_ for id_, name in shader.names.items() if name == "row")
    shared = replaced(shader, f'OpName %{id_} "row"', f'OpName %{id_} "row"\nOpName %{id_} "line"')
    assert values_at(program(shared), "sums.comp:12", reference, invocation=(3,)).turns[0]["row|line"] == 3


def test_a_plain_case_is_run_and_its_unwritten_elements_are_no_nans(reference):
    (listed,) = list_launches(load_case(SHADERS / "matmul-half-launched"), reference)
    ((result, shape),) = [(each.result, each.shape) for each in listed.buffers if each.result]
    assert result.whole.nans == 0 and result.whole.unwritten == result.changed == np.prod(shape) // 2


@given(st.data(), st.sampled_from(["float16", "float32", "float64", "int16"]), st.integers(0, 9))
@settings(max_examples=40)
def test_a_summary_that_is_kept_by_blocks_is_that_of_the_whole(data, dtype, offset):
    heap = Buffer.of(np.zeros(400, np.uint8))
    case = Case({"heap": heap, "part": Buffer(dtype, (40,), memory="heap", offset=offset)}, ())
    state = State(case.with_steps([HostWrite("heap", heap.data)]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summary, "_BLOCK_BYTES", 32)
        summariser = summary.Summariser()
        for _ in range(5):
            written = np.frombuffer(data.draw(st.binary(min_size=1, max_size=40)), np.uint8)
            changes, before = [HostWrite("heap", written, data.draw(st.integers(0, 300)))], state.view("part").copy()
            summariser.forget(changes)
            found = summariser.after(state, "part", changes)
            state.advance(0, changes, None)
            now = state.view("part")
            finite = now[np.isfinite(now)]
            assert found.whole[:2] == (finite.min(), finite.max())
            assert (found.whole.nans + found.whole.unwritten, found.whole.infinities) == (
                np.isnan(now).sum(),
                np.isinf(now).sum(),
            )
            assert found.changed == (raw(now.copy()) != raw(before)).reshape(40, -1).any(axis=1).sum()


def test_saved_arrays_let_numpy_repeat_the_launch(saved, tmp_path):
    assert spvdbg_json("save", saved, "--launch", 100, "-o", tmp_path / "one.npz")["launch"] == 100
    arrays = np.load(tmp_path / "one.npz")
    assert list(arrays) == ["x", "y.before", "y.after", "width", "gain"] and not arrays["y.before"].any()
    right = arrays["x"].reshape(-1, arrays["width"]).sum(axis=1) * arrays["gain"]
    np.testing.assert_allclose(arrays["y.after"], right, rtol=1e-5)


def test_structs_uniforms_and_constants_are_read_by_their_layout(reference):
    shader = glsl("""#extension GL_EXT_shader_explicit_arithmetic_types : require
        layout(local_size_x = 1) in;
        layout(constant_id = 3) const int SHIFT = 1;
        struct Block { float16_t scale; int8_t values[6]; };
        layout(binding = 0) readonly buffer B { Block blocks[]; };
        layout(binding = 1) buffer Y { float y[]; };
        layout(binding = 2) uniform U { float padded[2]; layout(row_major) mat2 turn; ivec2 size; } u;
        void main() { y[0] = float(blocks[1].scale) * float(blocks[1].values[2]) + u.padded[1] + SHIFT; }""")
    blocks = np.zeros(3, [("scale", "f2"), ("values", "i1", 6)])
    blocks["scale"], blocks["values"] = [1, 0.5, 3], np.arange(-9, 9).reshape(3, 6)
    uniforms = np.arange(18, dtype="f4")
    uniforms.view("i4")[16:] = 7, -8
    case = one_launch(shader, 1, {"b": blocks.view("u4"), "y": np.zeros(1, "f4"), "u": uniforms})
    case = case.with_launch(0, specialization=((3, struct.pack("i", -5)),))
    arrays = launch_arrays(recording_of(case, reference), 0)
    for member in ("scale", "values"):
        np.testing.assert_array_equal(arrays[f"blocks.{member}"], blocks[member], strict=True)
    shown = [arrays[each].tolist() for each in ("padded", "turn", "size", "SHIFT", "y.after")]
    assert shown == [[0, 4], [[8, 12], [9, 13]], [7, -8], -5, [0.5 * -1 + 4 - 5]]


def test_bfloat16_is_saved_as_floats(reference):
    case = load_case(SHADERS / "rmsnorm-2d-bf16")
    arrays = launch_arrays(case, 0, reference)
    inputs = [each.data for each in case.buffers.values() if each.data is not None]
    assert inputs[0].dtype == numpy_dtype("bfloat16")
    assert any(each.dtype == np.float32 and np.array_equal(each, inputs[0].astype("f4")) for each in arrays.values())


def test_shader_files_are_named_after_their_kernels(recording, tmp_path):
    named = recording.with_launch(1, origin=(("name", "../soft max<f16>"),))
    save_case(named, tmp_path / "case")
    assert {each.name for each in (tmp_path / "case").glob("*.spv")} == {"sums.spv", "_soft_max_f16_.spv"}
    assert len(shortened("a" * 500 + "z")) == 60 and shortened("a" * 500 + "z").endswith("az")


@pytest.mark.parametrize("device", ["reference", "system_lavapipe"])
def test_a_line_is_shown_on_each_turn_of_its_loops(recording, device, request):
    found = values_at(recording, "sums.comp:11", request.getfixturevalue(device), invocation=(5,))
    assert (found.launch, found.workgroup, found.invocation, found.count) == (100, (1, 0, 0), (1, 0, 0), WIDTH)
    order = [0, 2, 4, 1, 3, 5]
    assert [(each["half_"], each["k"], each["row"]) for each in found.turns] == [(k % 2, k, 5) for k in order]
    assert [each["term()"] for each in found.turns] == list(2 * X[5, order])
    assert [each["sum"] for each in found.turns] == list(np.cumsum(2 * X[5, order]))
    assert ("(simulated)" in str(line_values_page(found))) == (device == "reference")
    assert found.line.text.startswith("sum +=")


def test_a_called_line_has_its_callers_counters_only_while_those_loops_run(recording, system_lavapipe):
    found = values_at(recording, "sums.comp:4", system_lavapipe, workgroup=(1,), invocation=(2,), turns=range(5, 7))
    inside, after = ({each.name: each.value for each in turn.values} for turn in found.turns)
    assert inside == {"half_": 1, "k": 5, "at": 41, "x[41]": X[6, 5], "p.gain": 2, "return": 2 * X[6, 5]}
    assert after == {"at": 0, "x[0]": X[0, 0], "p.gain": 2, "return": 2 * X[0, 0]}
    assert found.count == WIDTH + 2 and "--turns 7:" in str(line_values_page(found))


def test_a_line_that_is_not_reached_or_is_cut_short_says_so(recording, system_lavapipe, monkeypatch):
    assert "never comes here" in str(line_values_page(values_at(recording, "sums.comp:13", system_lavapipe)))
    whole = values_at(recording, "sums.comp:11", system_lavapipe)
    monkeypatch.setattr(paging, "PAGE_EVENTS", 30)
    cut = values_at(recording, "sums.comp:11", system_lavapipe)
    assert cut.is_cut_short and 0 < cut.count < whole.count and cut.turns == whole.turns[: cut.count]
    assert "all that can be recorded" in str(line_values_page(cut))


def test_values_that_are_not_the_recorded_ones_are_pointed_out(recording, system_lavapipe):
    wrong = Recorded(100, (HostWrite("b", raw(np.full(ROWS, 7, "f4"))),))
    case = recording.with_recording(replace(recording.recording, launches=(wrong, *recording.recording.launches[1:])))
    assert values_at(case, "sums.comp:14", system_lavapipe).differs_from_recorded
    assert not values_at(recording, "sums.comp:13", system_lavapipe).differs_from_recorded


def test_optimised_and_stripped_shaders_can_be_printed_too(sources, system_lavapipe):
    optimised = values_at(program(compiled(sources, "-g", "-O")), "sums.comp:14", system_lavapipe, invocation=(3,))
    assert optimised.turns[-1]["y[3]"] == pytest.approx(2 * X[3].sum())
    stripped = program(shader := compiled(sources, "-O"))
    with pytest.raises(SpvdbgError, match=r"None has source lines.*--shader"):
        values_at(stripped, "sums.comp:11", system_lavapipe)
    product = next(shader.find("OpFMul"))[1].result
    by_id = values_at(stripped, f"%{product}", system_lavapipe, launch=0)
    assert by_id.turns[1][f"%{product}:FMul"] == 2 * X[0, 2]
    from_source = values_at(stripped, "sums.comp:11", system_lavapipe, launch=0, shader=sources / "sums.comp")
    assert from_source.turns[0]["sum"] == 2 * X[0, 0]


@pytest.mark.parametrize(
    ("where", "options", "words"),
    [
        ("sums.comp:2", {}, "has no code in this kernel. Try line"),
        ("other.comp:2", {}, "No shader has the file other.comp. Name one of: sums.comp"),
        ("sums.comp", {}, "names no line"),
        ("11", {}, "2 shaders to choose from"),
        ("%1", {"launch": 100}, "no value that the kernel computes"),
        ("sums.comp:11", {"invocation": (8,)}, r"no invocation \(8, 0, 0\) among 8x1x1"),
        ("sums.comp:11", {"invocation": (4,), "workgroup": (0,)}, "among 4x1x1"),
    ],
)
def test_a_place_that_does_not_exist(recording, reference, where, options, words):
    with pytest.raises(SpvdbgError, match=words):
        values_at(recording, where, reference, **options)


def edit(sources, tmp_path, old, new, **options):
    assert old in SUMS
    (tmp_path / "sums.comp").write_text(SUMS.replace(old, new))
    return ShaderFile(tmp_path / "sums.comp", includes=[sources], **options)


@pytest.mark.parametrize(
    ("old", "new", "effect"),
    [
        ("row == 99", "row == 98", "same"),
        ("p.width + k)", "p.width + p.width - 1 - k)", "rounding"),
        ("k < p.width", "k < p.width - 1", "changed"),
        ("x[at] *", "unpackHalf2x16(packHalf2x16(vec2(x[at]))).x *", "less-precise"),
    ],
)
def test_rounding_is_no_change(recording, sources, tmp_path, system_lavapipe, old, new, effect):
    trial = try_shader(recording, edit(sources, tmp_path, old, new), system_lavapipe, launches=100)
    assert [(each.launch, each.effect) for each in trial.launches] == [(100, effect)]
    assert (trial.untried, trial.is_against_recorded) == (1, True)
    assert bool(trial.changed) == bool(trial.downstream) == (effect not in ("same", "rounding"))


def test_a_change_is_placed_and_followed(recording, sources, tmp_path, system_lavapipe):
    edited = edit(sources, tmp_path, "row == 99", "row == ROW && p.gain < 3", defines=["ROW=6"])
    trial = try_shader(recording, edited, system_lavapipe)
    assert [each.effect for each in trial.launches] == ["changed", "same"]
    (result,) = trial.launches[0].results
    assert (result.name, result.count, result.index, result.new) == ("y", 1, (6,), 0)
    assert (trial.downstream.launches, trial.downstream.last.launch) == (2, 102)
    assert "changes 1 of 2 launches of sums" in str(trial_page(trial))


def test_another_devices_faults_are_not_the_edits(recording, sources, tmp_path, system_lavapipe, reference):
    """The recorded device got launch 100 wrong."""
    wrong = Recorded(100, (HostWrite("b", raw(np.full(ROWS, 7, "f4"))),))
    case = recording.with_recording(replace(recording.recording, launches=(wrong, *recording.recording.launches[1:])))
    edited = edit(sources, tmp_path, "row == 99", "row == 98")
    assert try_shader(case, edited, system_lavapipe, launches=100).launches[0].effect == "corrected"
    elsewhere = try_shader(case, edited, reference, launches=100)
    assert (elsewhere.launches[0].effect, elsewhere.is_against_recorded) == ("same", False)


def test_an_edit_may_finish_what_the_device_did_not(recording, sources, system_lavapipe):
    trial = try_shader(unfinished(recording, 0), sources / "sums.comp", system_lavapipe)
    assert ([each.effect for each in trial.launches], trial.untried) == (["finishes"], 1)


def test_glsl_takes_the_place_of_a_kernel_with_another_entry_name(reference, tmp_path):
    body = "layout(local_size_x = 64) in; layout(binding = 0) buffer O { float o[]; };"
    (tmp_path / "ones.comp").write_text(f"#version 450\n{body} void main() {{ o[gl_WorkGroupID.x] = 1; }}")
    trial = try_shader(load_case(SHADERS / "softmax-dynamic"), tmp_path / "ones.comp", reference)
    assert trial.launches[0].effect == "changed" and trial.launches[0].results[0].new_summary.unwritten == 192 - 6


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("binding = 1", "binding = 2", "uses y at set 0, binding 2, and the original has nothing there"),
        ("readonly buffer X { float x[]; }", "uniform X { float x[8]; }", "has a uniform buffer for x"),
        ("float gain;", "float gain, bias;", "12 bytes of push constants, and the host passes 8"),
        ("layout(local_size_x = 4) in;", "no such thing", "does not compile"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused(recording, reference, tmp_path, old, new, words):
    (tmp_path / "spread.comp").write_text("#version 450\n" + SPREAD.replace(old, new))
    with pytest.raises(SpvdbgError, match=words):
        try_shader(recording, tmp_path / "spread.comp", reference, launches=101)


def test_an_interface_that_differs_is_pointed_out(reference):
    case = one_launch(glsl(SPREAD), 1, {"x": X[0], "y": unwritten("float32", 8)}, push=struct.pack("If", 2, 1))
    edited = glsl(SPREAD.replace("size_x = 4", "size_x = 2").replace("uint width", "int width"))
    size, scalar = try_shader(case, edited, reference).replacement.cautions
    assert "workgroup size is (2, 1, 1)" in size and "byte 0 is int32, where the original has uint32" in scalar


def test_the_commands(saved, sources):
    listed = spvdbg_json("launches", saved, "--non-finite")
    assert [(each["launch"], each["scalars"]) for each in listed["launches"]] == [(102, {"width": WIDTH, "gain": 1e37})]
    assert spvdbg_json("launches", saved, "--non-finite", "--launches", ":102")["launches"] == []
    printed = spvdbg_json("print", saved, "sums.comp:14", "--launch", 102, "--invocation", int(X.sum(axis=1).argmax()))
    assert {"name": "sum", "role": "read", "value": "inf"} in printed["turns"][0]["values"]
    tried = spvdbg_json("try", saved, sources / "sums.comp")
    assert (tried["changed"], [each["effect"] for each in tried["launches"]]) == ([], ["same", "same"])
    for words in (["launches", saved, "--timeout", 5], ["try", saved, saved / "sums.spv", "-DX"]):
        done = spvdbg(*words)
        assert (done.returncode, done.stdout) == (2, "") and "Leave" in done.stderr


def test_other_commands_give_a_launch_the_same_number(saved):
    traced = spvdbg_json("trace", saved, "--element", "c[0]")
    assert traced["launch"] == 102 and [each["written_by"] for each in traced["sources"]] == [101]
    assert spvdbg_json("run", saved, "--assertions")["assertions"]["failures"][0]["launch"] == 102


def test_findings_and_violations_have_that_number_too(recording, tmp_path):
    short = recording.with_launch(2, push_constants=struct.pack("I", WIDTH))
    overrun = recording.with_launch(1, groups=(3, 1, 1))
    for command, case, field, number in (("lint", short, "violations", 102), ("run", overrun, "findings", 101)):
        save_case(case.with_recording(recording.recording), folder := tmp_path / command)
        assert spvdbg_json(command, folder, "--device", "reference")[field][0]["launch"] == number
        assert f"launch {number}" in spvdbg(command, folder, "--device", "reference").stdout


def test_an_edit_that_never_ends_fails(recording, sources, tmp_path):
    with open_device("reference", timeout=1) as device:
        trial = try_shader(recording, edit(sources, tmp_path, "k += 2", "k += p.width - 6"), device, launches=100)
    assert trial.launches[0].effect == "fails" and "no result with the edit" in str(trial_page(trial))


def test_a_difference_that_has_no_bound_is_called_neither_rounding_nor_a_change(reference):
    source = HEAD + "void main() { y[0] = sin(x[0]); }"
    case = one_launch(glsl(source), 1, {"x": np.float32([1e6]), "y": np.float32([0])})
    trial = try_shader(case, glsl(source.replace("sin", "cos")), reference)
    assert trial.launches[0].effect == "differs" and "promises no precision" in trial.launches[0].reason
    assert "may change 1 of 1" in str(trial_page(trial))
