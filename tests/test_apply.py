"""`spvdbg apply`, on real programs."""

import json
import shlex
import sys

import pytest

from spvdbg import apply_shader, load_case
from spvdbg.spirv.reader import read_module
from tests.hosts.running import CURRENT, SEARCH_PATH, host, plain_output, record
from tests.support import ROOT, glsl, spvdbg, spvdbg_command

pytestmark = pytest.mark.slow
LAYERS = ROOT / "examples" / "layers"
ENGINE, STABLE = [sys.executable, LAYERS / "engine.py"], LAYERS / "stable.comp"
TWO_ENTRIES = """; Version: 1.3
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %one "one"
OpEntryPoint GLCompute %two "two"
OpExecutionMode %one LocalSize 1 1 1
OpExecutionMode %two LocalSize 1 1 1
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %y DescriptorSet 0
OpDecorate %y Binding 1
%void = OpTypeVoid
%action = OpTypeFunction %void
%float = OpTypeFloat 32
%block = OpTypeStruct %float
%pointer = OpTypePointer StorageBuffer %block
%y = OpVariable %pointer StorageBuffer
%float_1 = OpConstant %float 1
%float_2 = OpConstant %float 2
%block_1 = OpConstantComposite %block %float_1
%block_2 = OpConstantComposite %block %float_2
%one = OpFunction %void None %action
%in_one = OpLabel
OpStore %y %block_1
OpReturn
OpFunctionEnd
%two = OpFunction %void None %action
%in_two = OpLabel
OpStore %y %block_2
OpReturn
OpFunctionEnd
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    record(folder := tmp_path_factory.mktemp("layers") / "bug", ENGINE)
    return folder


def test_the_workaround_that_bisect_prints_puts_the_real_program_right(tmp_path):
    """Lavapipe 22.3 gets its comparison wrong. On later ones there is nothing to work around."""
    program = host("wide_comparison")
    wrong, right = record(tmp_path / "bug", program).stdout, plain_output(program, **CURRENT)
    lines = [each for each in spvdbg("bisect", "bug", cwd=tmp_path).stdout.splitlines() if "spvdbg apply" in each]
    assert len(lines) == (wrong != right)
    for line in lines:
        done = spvdbg(*shlex.split(line)[1:-1], *program, cwd=tmp_path, **SEARCH_PATH)
        assert (done.returncode, done.stdout) == (0, right) and "used the edit" in done.stderr


@pytest.mark.parametrize("is_outermost", [True, False])
def test_a_recording_has_the_code_that_really_ran(recording, tmp_path, is_outermost):
    applying = [*spvdbg_command("apply", recording, STABLE, "--kernel", "softmax"), "--"]
    recorder = [*spvdbg_command("record", "--out", tmp_path / "fixed"), "--"]
    words = [*applying, *recorder] if is_outermost else [*recorder, *applying]
    assert plain_output([*words, *ENGINE], **CURRENT) == "16 of 16 rows sum to 1.\n"
    assert {each.name for each in (tmp_path / "fixed").glob("*.spv")} == {"sharpen.spv", "stable.spv"}


def test_one_apply_may_run_another(recording, tmp_path):
    (tmp_path / "sharpen.comp").write_text((LAYERS / "sharpen.comp").read_text().replace("shape.gain", "GAIN"))
    inner = spvdbg_command("apply", recording, tmp_path / "sharpen.comp", "-DGAIN=1", "-I", LAYERS, "--", *ENGINE)
    done = spvdbg("apply", recording / "softmax.spv", STABLE, "--", *inner, **SEARCH_PATH)
    assert (
        done.returncode == 0 and "used the edit of sharpen" in done.stderr and "used the edit of softmax" in done.stderr
    )


@pytest.mark.parametrize(
    ("how", "entries", "printed", "status", "words"),
    [
        ("module", ["one", "two"], "9.0", 0, "used the edit of one, in 1 pipeline"),
        ("inline", ["one"], "9.0", 0, "used the edit"),
        ("module", ["two", "one"], "2.0", 2, "never used: the program made 1 pipeline with it, and bound none"),
        ("module", ["two"], "2.0", 2, "made no pipeline of its entry point one"),
    ],
)
def test_only_one_entry_point_is_replaced(tmp_path, how, entries, printed, status, words):
    (original := tmp_path / "two.spv").write_bytes(read_module(TWO_ENTRIES.encode()).binary)
    (edited := tmp_path / "nine.spv").write_bytes(
        glsl("layout(local_size_x = 1) in; layout(binding = 1) buffer Y { float y; }; void main() { y = 9; }").binary
    )
    program = sys.executable, "-m", "tests.hosts.two_entries", original, how, *entries
    done = spvdbg("apply", original, edited, "--kernel", "one", "--json", "--", *program, **SEARCH_PATH, **CURRENT)
    found = json.loads(done.stdout)
    assert (done.returncode, done.stderr.strip(), found["used"]) == (status, printed, not status)
    assert words in found["summary"]


def test_a_program_that_lacks_the_shader_or_vulkan_is_said_to(recording):
    done = spvdbg("apply", recording, STABLE, "--launch", 1, "--", *host("no_barrier"), **SEARCH_PATH)
    assert done.returncode == 2 and "made no pipeline of the original's bytes" in " ".join(done.stderr.split())
    exiting = [sys.executable, "-c", "import sys; sys.exit(len(sys.argv))", "--", "--json"]
    run = apply_shader(load_case(recording), STABLE, exiting, kernel="softmax")
    assert (run.status, run.was_used, run.has_started_vulkan) == (3, False, False)
    assert spvdbg("apply", recording, STABLE, "--launch", 1, "--", *exiting).returncode == 3


def test_a_shader_that_does_not_fit_never_reaches_the_program(recording, tmp_path):
    (tmp_path / "wide.spv").write_bytes(
        glsl("layout(local_size_x = 8) in; layout(binding = 5) buffer Y { float y; }; void main() { y = 9; }").binary
    )
    done = spvdbg("apply", recording / "softmax.spv", tmp_path / "wide.spv", "--", *ENGINE)
    assert (done.returncode, done.stdout) == (2, "") and "binding 5, and the original has nothing there" in done.stderr
