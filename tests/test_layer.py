"""The layer does a program no harm, and either follows what it does or says that it can't."""

import re
import signal
import subprocess
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from layer.build import SOURCES, build, compiler_words, own_target
from layer.make_table import hooked_names
from spvdbg import bisect, limits, load_case
from spvdbg.comparison.recorded.playback import as_recorded
from spvdbg.diagnose.run import run_case
from spvdbg.record import program
from spvdbg.record.environment import Selection, layer_environment
from tests.hosts.running import CURRENT, SEARCH_PATH, host, numbers, plain_output, record, recorded
from tests.mock_driver.driver import CompilerCrash, mock_driver
from tests.support import spvdbg, spvdbg_json

pytestmark = pytest.mark.slow
FOLDERS = ["base", "resources", "commands", "queues", "replacing", ""]


def test_includes_make_no_circle_and_point_only_down_the_folders():
    """A source and its header count as one."""
    needs = defaultdict(set)
    for file in SOURCES.rglob("*.[ch]"):
        unit = file.relative_to(SOURCES).with_suffix("").as_posix()
        needs[unit] |= set(re.findall(r'#include "([\w/]+)\.h"', file.read_text())) - {unit}
    assert set(TopologicalSorter(needs).static_order()) == set(needs) and needs["entry"]
    for unit, others in needs.items():
        own, *theirs = (FOLDERS.index(each.rpartition("/")[0]) for each in (unit, *others))
        assert all(each <= own for each in theirs), unit


def test_the_table_has_been_made_again_since_the_last_hook_was_added():
    table = (SOURCES / "base" / "registry_table.h").read_text()
    assert set(re.findall(r'\{"vk\w+", "(\w+)"', table)) == hooked_names()


@pytest.mark.parametrize("environment", [{}, CURRENT], ids=["system", "current"])
def test_a_program_is_offered_just_the_commands_that_it_would_have_been(environment, tmp_path):
    offered = record(tmp_path, host("every_command"), **environment).stdout
    assert offered == plain_output(host("every_command"), **environment) and "vkCmdDispatch\n" in offered


@pytest.mark.parametrize(
    ("name", "gap", "kept"),
    [
        ("conditional", "vkCmdBeginConditionalRenderingEXT", [0]),
        ("generated_commands", "vkCmdExecuteGeneratedCommandsEXT", [1]),
        ("descriptor_heap", "vkCmdPushDataEXT", []),
    ],
)
def test_what_it_cannot_follow_is_named_at_once_and_in_the_verdict(name, gap, kept, tmp_path, reference):
    done = record(tmp_path, host(name), **CURRENT)
    assert done.stdout == plain_output(host(name), **CURRENT) != "0\n"
    assert f"spvdbg: the layer can't follow {gap}" in done.stderr
    found = bisect(case := load_case(tmp_path, needs_launch=False), reference)
    assert numbers(case) == kept and (found.coverage.right, found.coverage.unchecked) == (len(kept), 1)
    assert found.verdict == "unknown" and any(gap in each for each in found.evidence)


def test_a_recording_with_no_launch_left_is_unknown_and_other_commands_say_why(tmp_path):
    record(tmp_path / "bug", host("descriptor_heap"), **CURRENT)
    done = spvdbg("bisect", tmp_path / "bug", "--device", "reference", "--out", tmp_path / "out")
    assert done.stdout.startswith("unknown") and "Turn off what spvdbg can't record" in done.stdout
    done = spvdbg("run", tmp_path / "bug")
    assert done.returncode == 2 and "has no launch: spvdbg can't record" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("name", "first_values"),
    [
        ("indirect_copy", [1, 2]),
        ("launch_from_a_base", [0, 0]),
        ("inline_block", [7, 9]),
        ("update_after_bind", [2, 2]),
    ],
)
def test_it_follows(name, first_values, tmp_path, reference, current_lavapipe):
    case = recorded(tmp_path, name, **CURRENT)
    values = as_recorded(case).expected[case.launches[-1].writes[0]]
    assert values[:2].tolist() == first_values and values.any()
    found = bisect(case, reference)
    assert found.verdict == "pass" and run_case(case, current_lavapipe).is_as_recorded
    assert any("vkCmdCopyMemoryIndirectKHR" in each for each in found.evidence) == (name == "indirect_copy")


def test_it_keeps_a_stage_s_flags_for_subgroups(tmp_path):
    (launch,) = recorded(tmp_path, "varying_subgroups", **CURRENT).launches
    assert launch.varying_subgroups and launch.full_subgroups


@pytest.mark.parametrize("name", ["pipeline_robustness", "two_devices"])
def test_each_launch_is_as_robust_as_its_own_pipeline_and_device(name, tmp_path, current_lavapipe, reference):
    found = bisect(recorded(tmp_path / "faulty", name, **CURRENT), current_lavapipe, reference=reference)
    assert (found.verdict, found.launch) == ("undefined-behaviour", 1)
    twin = recorded(tmp_path / "twin", name, "clean", **CURRENT)
    assert bisect(twin, current_lavapipe, reference=reference).verdict == "pass"


def test_queues_are_told_apart(tmp_path, reference):
    with mock_driver(lambda module: module) as mock:
        faulty = recorded(tmp_path / "faulty", "two_queues", **mock.environment)
        twin = recorded(tmp_path / "twin", "two_queues", "clean", **mock.environment)
    found = bisect(faulty, reference)
    assert (found.verdict, found.launch) == ("invalid-launch", 1) and "on another queue" in found.summary
    assert bisect(twin, reference).verdict == "pass"


def test_a_crash_in_the_driver_s_compiler_is_a_driver_bug_that_can_be_reduced(tmp_path):
    def compiler(module):
        if any(each.opcode == "OpFDiv" for each in module.instructions):
            raise CompilerCrash
        return module

    with mock_driver(compiler) as mock:
        case = recorded(tmp_path / "bug", "late_pipeline", status=128 + signal.SIGABRT, **mock.environment)
        found = spvdbg_json("bisect", tmp_path / "bug", "--out", tmp_path / "out", **mock.environment)
        assert (found["verdict"], found["launch"]) == ("driver-bug", 1)
        for source, target in (("bug", "cut"), ("cut", "small")):
            spvdbg_json("reduce", tmp_path / source, "--out", tmp_path / target, "--jobs", 1, **mock.environment)
    opcodes = [each.opcode for each in load_case(tmp_path / "small").launches[0].shader.instructions]
    assert "OpFDiv" in opcodes and len(opcodes) < len(case.launches[1].shader.instructions) / 2


def test_a_command_buffer_that_it_splits_keeps_its_state_and_only_changes_are_stored(tmp_path, reference):
    assert record(tmp_path, host("small_cache")).stdout == plain_output(host("small_cache"))
    case = load_case(tmp_path)
    assert [sum(write.data.size for write in each.results) for each in case.recording.launches] == [256] * 12
    assert case.launches[0].bindings == ("x", "cache")
    assert bisect(case, reference).verdict == "pass"


def test_launches_are_counted_across_instances(tmp_path):
    assert numbers(recorded(tmp_path, "two_instances", options=("--launches", "1:3"))) == [1, 2]


@pytest.mark.parametrize(
    ("limit", "most", "words"), [("LAUNCHES", 5, "number of launches"), ("STEPS", 30, "number of steps")]
)
def test_reaching_a_limit_is_said_at_once_and_in_the_verdict(
    limit, most, words, tmp_path, monkeypatch, capfd, reference
):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=most))
    for name, value in SEARCH_PATH.items():
        monkeypatch.setenv(name, value)
    case, status = program.record(host("model"), tmp_path, Selection())
    said = capfd.readouterr()
    assert status == 0 and said.out == plain_output(host("model"))
    assert f"the recording stops here, because it has reached the limit on the {words}" in said.err
    found = bisect(case, reference)
    assert found.verdict == "unknown" and words in found.evidence[-1] and 0 < len(case.launches) < 12


def test_the_layer_is_clean_under_the_sanitizers(tmp_path):
    build(own_target(), tmp_path, ["cc", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
    runtime = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    environment = layer_environment(tmp_path, Selection()) | SEARCH_PATH | {"VK_ADD_LAYER_PATH": str(tmp_path)}
    environment |= {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"} | CURRENT
    names = ["everything", "stray_address", "unordered_indirect", "barrier_for_too_few_bytes", "model", "small_cache"]
    names += ["host_write_in_flight", "inline_block", "update_after_bind", "generated_commands", "descriptor_heap"]
    names += ["texels_by_every_route", "texels_by_every_transfer", "texels_that_change_unseen", "images_that_stay_out"]
    for name in names:
        done = subprocess.run(host(name, "clean"), env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert sum('"finished"' in each.read_text() for each in tmp_path.glob("*.jsonl")) == len(names)


@pytest.mark.parametrize(
    ("target", "magic"), [("aarch64-linux-gnu.2.17", b"\x7fELF"), ("aarch64-macos.11.0", b"\xcf\xfa")]
)
def test_the_layer_builds_for_other_systems(target, magic, tmp_path):
    library = build(target, tmp_path).read_bytes()
    assert library.startswith(magic) and b"vkNegotiateLoaderLayerInterfaceVersion" in library


def test_the_layer_compiles_for_windows(tmp_path):
    """To link it, Zig would first spend minutes on a C library."""
    for source in SOURCES.rglob("*.c"):
        subprocess.run([*compiler_words("x86_64-windows-gnu"), "-c", source, "-o", tmp_path / "part.obj"], check=True)
    assert (tmp_path / "part.obj").read_bytes().startswith(b"\x64\x86")
