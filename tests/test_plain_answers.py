"""An answer claims no more than was checked, and its next step fits it."""

import json
import shlex
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

import spvdbg
from spvdbg.cli.main import main
from spvdbg.report.advice import next_steps
from spvdbg.report.markdown import as_markdown
from spvdbg.report.text import as_text
from spvdbg.rewrite.from_diff import edits_from_diff
from tests.layered import Layer, program, recorded
from tests.planted import FAULTS
from tests.planted.fault import floats, kernel, mapping
from tests.recordings import recording_of
from tests.support import SHADERS, glsl, one_launch

ON_REFERENCE = "--device", "reference"
STRIDED = """layout(local_size_x = 8) in; layout(constant_id = 0) const uint STRIDE = 4;
layout(binding = 0) readonly buffer X { float x[]; }; layout(binding = 1) writeonly buffer Y { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; y[i] = x[i * STRIDE]; }"""


@pytest.fixture
def said(tmp_path, monkeypatch, capsys, caplog):
    """Runs a command in an empty folder, and gives all that it says on one line."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        caplog.clear()
        main(list(words))
        return " ".join(" ".join([*capsys.readouterr(), *caplog.messages]).split())

    return run


def text_of(found):
    return " ".join(as_text(found).split())


def scaling(factor):
    return mapping(kernel(f"y[i] = x[i] * {factor};"), floats(), floats() * 2)


def test_no_tolerance_is_advised_where_none_would_help(reference):
    ties = np.full_like(floats(), 0.5)
    found = spvdbg.bisect(mapping(kernel("y[i] = round(x[i]);"), ties, ties + 0.5), reference)
    text = text_of(found)
    assert found.verdict == "permitted-difference" and "RoundEven" in next_steps(found)[0].sentence
    assert "Round gives 0.0" in text and "adds most" not in text
    assert "1 right. That is by Vulkan's rules, not by the expected values." in text


def test_a_tolerance_is_promised_only_for_these_inputs(reference):
    case = mapping(kernel("y[i] = sin(x[i]);"), floats(), np.sin(floats()) + 1e-5, rtol=0, atol=0)
    assert "On these inputs, rtol=" in text_of(spvdbg.bisect(case, reference))


def test_a_command_that_would_list_nothing_new_is_not_offered(reference):
    (step,) = next_steps(spvdbg.bisect(FAULTS["step_of_zero"].build(True), reference))
    assert "counter" in step.sentence and not step.command


def test_a_broken_rule_that_no_edit_fixes_has_its_remedy_as_the_next_step(said, system_lavapipe):
    shader = kernel("shared_values[i] = 2; y[i] = x[i] * shared_values[i];", "shared float shared_values[99999];")
    spvdbg.save_case(mapping(shader, floats(), floats() * 2), Path("bug"))
    text = said("bisect", "bug")
    remedy = json.loads(Path("spvdbg-out/bug/diagnosis.json").read_bytes())["evidence"][-1]
    assert text.startswith("invalid-launch") and "spvdbg lint" not in text
    assert f"Next: {remedy}" in text and text.count(remedy) == 1


def test_init_fills_in_the_constants_and_bisect_asks_for_them_if_they_are_left_out(said):
    Path("k.spv").write_bytes(glsl(STRIDED).binary)
    assert "Next: " in said("init", "k.spv", "--out", "k")
    manifest = json.loads(Path("k/case.json").read_bytes())
    assert manifest["format"] == 2 and manifest["steps"][0].pop("specialization") == {"0": 4}
    Path("k/case.json").write_text(json.dumps(manifest), encoding="utf-8")
    text = said("bisect", "k", *ON_REFERENCE)
    assert text.startswith("unknown") and "SpecId 0 (STRIDE) = 4" in text and "Next: Give the host's values" in text
    assert "Also found" not in text and " OpLoad reads index 8" in text


def test_reduce_leads_somewhere(said, system_lavapipe):
    spvdbg.save_case(recorded(program([Layer("scale"), Layer("shift")])[0], system_lavapipe), Path("bug"))
    assert said("reduce", "bug", "--out", "one").endswith("spvdbg reduce bug --launch N --out one")
    assert said("reduce", "bug", "--launch", "1", "--out", "one").endswith("spvdbg bisect one")
    assert "as small as it gets" in said("reduce", "one", "--jobs", "1")


def test_a_file_that_is_written_is_named(said):
    spvdbg.save_case(scaling(2), Path("bug"))
    assert said("export", "bug", "--amber", "-o", "bug.amber") == "Wrote bug.amber"
    assert said("run", "bug", *ON_REFERENCE, "--save", "result.npz").endswith("Wrote result.npz")


def test_a_fix_does_not_go_unannounced(said):
    spvdbg.save_case(scaling(3), Path("bug"))
    Path("good.spv").write_bytes(scaling(2).launches[0].shader.binary)
    first = said("bisect", "bug", *ON_REFERENCE, "--good", "good.spv")
    assert "right on the simulated device" in first and "is gone" not in first
    assert "is gone" in said("bisect", "bug", *ON_REFERENCE)


def test_a_latent_fault_says_what_the_result_was_compared_with(lavapipe, reference):
    case = spvdbg.load_case(SHADERS / "forgiven-race")
    assert "the result is as expected here" in text_of(spvdbg.bisect(case, lavapipe, reference=reference, repeats=1))
    text = text_of(spvdbg.bisect(case.with_expected({}), lavapipe, reference=reference, repeats=1))
    assert "need not be the result that was meant" in text and "still right" not in text


def test_a_latent_hang_is_one_that_this_driver_left(reference):
    found = spvdbg.bisect(FAULTS["step_of_zero"].build(True), reference)
    assert "this driver left the loop anyway" in text_of(replace(found, latent=True))


def test_a_missing_barrier_is_not_called_harmless(system_lavapipe, reference):
    case = scaling(2)
    found = spvdbg.bisect(recording_of(case.with_steps(case.launches * 2), system_lavapipe), reference)
    assert found.latent and text_of(found).count("It is latent") == 1
    assert "may well be why your program fails" in text_of(found)


def test_run_says_why_a_right_result_fails(said):
    text = said("run", str(SHADERS / "forgiven-race"), *ON_REFERENCE)
    assert "are right. It fails all the same, because it does something undefined" in text


def test_a_loop_that_the_driver_cuts_short_is_counted(system_lavapipe, reference):
    """Lavapipe ends every long loop. Its result shows when."""
    shader = glsl(
        """layout(local_size_x = 1) in; layout(binding = 0) buffer Y { uint y[]; };
        void main() { uint sum = 1; for (uint i = 0; i < y[0]; i++) sum = sum * 3 + i; y[1] = sum; }"""
    )
    case = one_launch(shader, 1, {"y": np.array([70_000, 0], "u4")})
    found = spvdbg.bisect(case, system_lavapipe, reference=reference)
    sums = accumulate(range(70_000), lambda total, i: (total * 3 + i) % 2**32, initial=1)
    iterations = list(sums).index(found.grounds.comparison.mismatches[0].got[1])
    assert f"leaves the loop in iteration {iterations:,}," in text_of(found)
    assert "special values" not in as_markdown(found)


def test_an_edit_gives_its_constants_values():
    bad, good = (kernel(f"int n = {start}; y[i] = n + x[0] * x[1];") for start in (1, 0))
    (edit,) = edits_from_diff(bad, good)
    assert " is n, " in edit.description and edit.description.endswith(" is 0)")


def test_an_overflow_of_exp_has_its_own_advice(reference):
    found = spvdbg.bisect(mapping(kernel("y[i] = exp(x[i] * 90);"), floats() + 9, floats()), reference)
    assert found.verdict == "overflow" and "subtract the largest value" in next_steps(found)[0].sentence


def test_a_list_of_steps_says_where_it_is_cut(said):
    text = said("trace", str(SHADERS / "softmax-dynamic"), "--element", "out[2,3]", *ON_REFERENCE)
    assert text.startswith("Where the element comes from: launch 0") and "earlier steps" in text


def test_try_labels_its_parts_and_keeps_the_kernel_that_was_named(said, system_lavapipe):
    case = scaling(2)
    spvdbg.save_case(recording_of(case.with_steps(case.launches * 2), system_lavapipe), Path("bug"))
    Path("new.spv").write_bytes(scaling(3).launches[0].shader.binary)
    text = said("try", "bug", "new.spv", "--kernel", "main")
    assert "Each launch by itself, on the inputs that it had: The result changes" in text
    assert shlex.split(text.partition("run: ")[2])[-4:] == ["--kernel", "main", "--", "PROGRAM"]
