"""For every verdict, each command in the terminal's answer and in the report is run where it says, and does its job.

test_apply.py runs the step that takes a PROGRAM, and test_tvm_reproducers.py the script of a TVM fault.
"""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import spvdbg
from spvdbg.cli.main import main
from spvdbg.diagnose.diagnosis import Verdict
from tests.compare_bug import with_the_bug
from tests.layered import Layer, changed, program, recorded
from tests.planted import FAULTS
from tests.planted.fault import floats, kernel, mapping
from tests.recordings import recording_of
from tests.support import SHADERS, glsl, one_launch

pytestmark = pytest.mark.slow
ON_REFERENCE = ["--device", "reference"]
LAYERS = [Layer("scale", scale=0.5), Layer("shift")]
SCENES = {}


def scene(verdict, *promised):
    """Its function saves the input in the current folder, and gives `bisect` its flags, or else the whole answer."""

    def register(build):
        SCENES[build.__name__] = build, verdict, set(promised)
        return build

    return register


def saved(case, *flags):
    spvdbg.save_case(case, Path("bug"))
    return list(flags)


@scene("pass", "devices")
def nothing_wrong(lavapipe):
    return saved(FAULTS["tail_not_guarded"].build(False), *ON_REFERENCE)


@scene("invalid-module", "lint")
def latent_broken_rule(lavapipe):
    return saved(FAULTS["float64_not_declared"].build(True), *ON_REFERENCE)


@scene("invalid-launch", "run")
def too_few_workgroups(lavapipe):
    return saved(FAULTS["groups_rounded_down"].build(True), *ON_REFERENCE)


@scene("undefined-behaviour", "run")
def latent_race(lavapipe):
    return saved(spvdbg.load_case(SHADERS / "forgiven-race"))


@scene("hang")
def endless_loop(lavapipe):
    return saved(FAULTS["step_of_zero"].build(True), *ON_REFERENCE)


def tripling():
    Path("GOOD.spv").write_bytes(kernel("y[i] = x[i] * 2;").binary)
    return mapping(kernel("y[i] = x[i] * 3;"), floats(), floats() * 2)


@scene("wrong-codegen", "trace", "bisect")
def wrong_constant(lavapipe):
    return saved(tripling(), *ON_REFERENCE)


@scene("wrong-codegen", "run")
def wrong_constant_beside_a_good_shader(lavapipe):
    return saved(tripling(), *ON_REFERENCE, "--good", "GOOD.spv")


@scene("invalid-launch", "bisect")
def other_scalar_than_in_a_good_run(lavapipe):
    spvdbg.save_case(recorded(program(LAYERS)[0], lavapipe), Path("good"))
    return saved(recorded(program(changed(LAYERS, 0, scale=2))[0], lavapipe), "--good", "good")


@scene("overflow", "save")
def overflow_late_in_a_recording(lavapipe):
    return saved(recording_of(mapping(kernel("y[i] = exp(x[i] * 90);"), floats(), floats()), lavapipe, first_number=7))


@scene("permitted-difference", "run")
def tolerance_too_tight(lavapipe):
    return saved(mapping(kernel("y[i] = sin(x[i]);"), floats(), np.sin(floats()) + 1e-5, rtol=0, atol=0), *ON_REFERENCE)


@scene("unknown", "devices")
def more_than_the_reference_executor_can_run(lavapipe):
    clock = "#extension GL_ARB_shader_clock : require"
    return saved(mapping(kernel("y[i] = clock2x32ARB().x;", clock), floats(), floats()), *ON_REFERENCE)


def comparing(qualifier=""):
    return glsl(
        f"""#extension GL_ARB_gpu_shader_int64 : require
        layout(local_size_x = 8) in; layout(binding = 0) {qualifier} buffer Y {{ int y[]; }};
        void main() {{ int i = int(gl_LocalInvocationID.x); if (int64_t(i) < 4L) y[i] = 7; }}""",
        optimise=True,
    )


@scene("unknown", "trace", "probe")
def wrong_result_that_cannot_be_blamed_on_the_driver(lavapipe):
    return saved(one_launch(comparing("restrict"), 1, {"y": np.zeros(8, "i4")}))


@scene("driver-bug", "reduce", "export", "bench", "run")
def driver_bug_in_a_long_program(lavapipe):
    counting = glsl("layout(local_size_x = 1) in; layout(binding = 0) buffer Y { int y[]; }; void main() { y[0]++; }")
    case = one_launch(counting, 1, {"y": np.zeros(8, "i4")})
    return saved(case.with_steps(case.launches * 102).with_launch(50, shader=comparing()))


def in_tvm(test):
    """The note on a decorated test's failure."""
    from spvdbg.tvm.watching import hooks
    from tests.tvm_support.stand_in import ensure_vulkan

    ensure_vulkan()
    hooks.install()
    with pytest.raises((AssertionError, RuntimeError)) as caught:
        spvdbg.debug(test)()
    return caught.value.__notes__[-1].removeprefix("\nspvdbg: ")


@scene("definition-mismatch")
def other_values_than_the_test_expects(lavapipe):
    from tests.tvm_support import kernels

    def bug():
        x = floats(4 * kernels.WIDTH).reshape(4, -1)
        out = kernels.on_device(np.zeros_like(x))
        kernels.build(kernels.scale())(kernels.on_device(x), out, 2.0)
        np.testing.assert_allclose(out.numpy(), x * 3, rtol=1e-5)

    return in_tvm(bug)


@scene("wrong-codegen", "trace")
def faulty_pass(lavapipe):
    from tvm import tirx

    from tests.test_stage_search import MIRRORED, X, adding, compiled, mirror
    from tests.tvm_support.lowering import break_pass, history_of

    with pytest.MonkeyPatch.context() as patch, spvdbg.open_device("reference") as reference:
        break_pass(patch, tirx.transform, "StorageRewrite", adding)
        return saved(compiled(history_of(mirror()), "mirror", [X], MIRRORED * 3 - 1, reference), *ON_REFERENCE)


@scene("compile-error", "doctor")
def pass_that_stops(lavapipe):
    import tvm

    def refuse(*_):
        raise RuntimeError("refused")

    def bug():
        tvm.transform.module_pass(refuse, opt_level=0, name="Refusing")(tvm.IRModule())

    return in_tvm(bug)


def run(words, capsys):
    status, printed = main(words[1:]), capsys.readouterr()
    return status, printed.out + printed.err


def check(words, fixed, unfixed, capsys):
    """`fixed` and `unfixed` are the two cases' folders."""
    status, printed = run(words, capsys)
    name = words[1]
    if fixed in words[2:3]:  # It confirms a fix, so it has to fail without that.
        assert status == 0, printed
        assert run([*words[:2], unfixed, *words[3:]], capsys)[0] == 1
    elif name == "trace" and "--element" not in words:
        assert status == 1 and printed.startswith("differs") and "(simulated)" not in printed, printed
    elif name in ("lint", "run", "bisect", "probe"):
        assert status == 1, printed
        assert name != "bisect" or "Where: %" in printed
    elif name == "bench":
        assert status == 1 and f"{words[4]} is wrong" not in printed and "launches" not in printed, printed
    elif name == "doctor":
        assert status in (0, 1) and "TVM" in printed
    else:
        assert status == 0, printed
        assert all(Path(words[at + 1]).exists() for at, each in enumerate(words) if each in ("-o", "--out"))


@pytest.mark.parametrize("name", SCENES)
def test_each_command_does_what_it_promises(name, tmp_path, monkeypatch, capsys, system_lavapipe):
    build, verdict, promised = SCENES[name]
    monkeypatch.chdir(tmp_path)
    with with_the_bug():
        given = build(system_lavapipe)
        answer = given if isinstance(given, str) else run(["spvdbg", "bisect", "bug", *given], capsys)[1]
        folder = Path(re.search("^Report: (.*)report.html", answer, re.MULTILINE)[1])
        assert json.loads((folder / "diagnosis.json").read_bytes())["verdict"] == verdict, answer
        first, *others = answer.splitlines()
        assert first.startswith(verdict)
        assert verdict == "pass" or [each.partition(":")[0] for each in others[:2]] == ["Where", "Who must fix it"]

        sent = shutil.copytree(folder, tmp_path / "sent")
        for command in re.findall(r"In the current\s+folder,\s+run:\n  (.*)", answer):
            check(shlex.split(command), str(folder / "fixed"), str(folder / "case"), capsys)
        assert len(re.findall("^  spvdbg ", answer, re.MULTILINE)) == len(re.findall(r"folder,\s+run:", answer))

        steps = (sent / "report.md").read_text(encoding="utf-8").partition("### What to do next")[2].split("###")[0]
        commands = [shlex.split(each) for each in re.findall("```sh\n(.*)\n", steps)]
        assert {each[1] for each in commands} == promised
        assert not commands or "in the folder that holds this report" in steps
        if Path("GOOD.spv").exists():
            shutil.copy("GOOD.spv", sent)
        monkeypatch.chdir(sent)
        for command in commands:
            check(command, "fixed", "case", capsys)


def test_a_latent_fault_is_not_said_to_make_the_result_wrong(reference):
    """The reference executor and the device differ in rounding alone, and there are no expected values."""
    shader = kernel("float unused = x[i + 1]; y[i] = x[i] * x[i] + unused * 0 + 0.1;")
    case = mapping(shader, floats(), floats(), rtol=0, atol=0).with_expected({})
    found = spvdbg.bisect(case, reference.with_quirks(["round-to-zero"]), reference=reference)
    assert found.latent and not any("are wrong" in each for each in found.evidence), found.evidence


@pytest.mark.parametrize("name", ["run", "lint"])
def test_another_command_that_finds_a_fault_gives_the_bisect_for_it(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SHADERS / "gemm-stray-block-small", "a bug")
    status, printed = run(["spvdbg", name, "a bug", "--device", "reference:alias-blocks"], capsys)
    assert status == 1 and "In the current folder, run:" in printed
    assert run(shlex.split(printed.splitlines()[-1]), capsys)[1].startswith("invalid-module: ")


def test_the_step_after_running_a_recording_elsewhere_is_its_own_bisect(tmp_path, monkeypatch, capsys, system_lavapipe):
    monkeypatch.chdir(tmp_path)
    saved(recording_of(FAULTS["tail_not_guarded"].build(True), system_lavapipe))
    printed = run(["spvdbg", "run", "bug", *ON_REFERENCE], capsys)[1]
    assert shlex.split(printed.splitlines()[-1]) == ["spvdbg", "bisect", "bug"]


def test_every_verdict_has_a_scene():
    assert {verdict for _, verdict, _ in SCENES.values()} == set(get_args(Verdict))
