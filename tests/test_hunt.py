"""`spvdbg hunt`, on whichever TVM is installed: the wheel from PyPI will do."""

import json
import os
import signal
import subprocess
import sys
from itertools import count

import psutil
import pytest

from spvdbg.hunt.programs.stream import programs
from spvdbg.hunt.programs.terms import INPUT
from spvdbg.hunt.programs.values import INTEGERS
from tests.support import ROOT, spvdbg, spvdbg_command, spvdbg_json

pytestmark = pytest.mark.slow
FAULTY = "--import", ROOT / "tests" / "tvm_support" / "faulty_passes.py"
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
PROGRAMS = 2


def starts_with_a_subtraction(seed):
    statements = next(programs(seed)).statements
    loaded = (each for each in statements if all(operand.operator == INPUT for operand in each.operands))
    return any(each.operator == "sub" and each.dtype in INTEGERS for each in loaded)


@pytest.fixture(scope="module")
def seed():
    return next(filter(starts_with_a_subtraction, count()))


def hunt(out, *options, fault="exchanged_operands", **environment):
    return spvdbg_json("hunt", *FAULTY, "--out", out, *options, FAULT=fault, **ENVIRONMENT, **environment)


def python(script, fault):
    environment = os.environ | ENVIRONMENT | {"FAULT": fault}
    return subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def whole(seed, tmp_path_factory):
    """A hunt through every pass."""
    out = tmp_path_factory.mktemp("whole")
    return out, hunt(out, "--seed", seed, "--programs", PROGRAMS, "--workers", 2)


def test_a_faulty_pass_is_found_and_its_reproducer_fails_until_it_is_fixed(seed, tmp_path):
    result = hunt(tmp_path, "--pass", "Faulty", "--seed", seed, "--programs", 100, "--workers", 1)
    (found,) = result["findings"]
    assert (found["verdict"], found["source"]["pass"], found["trigger"]) == ("wrong-codegen", "Faulty", ["sub"])
    assert result["programs"] == found["program"] + 1 and not result["checks_generator"]
    assert found["is_standalone"] and "spvdbg" not in (tmp_path / "findings" / found["name"] / "repro.py").read_text()
    assert "AssertionError" in python(found["repro"], "exchanged_operands").stderr
    assert python(found["repro"], "none").returncode == 0
    assert f'href="findings/{found["name"]}/report.html"' in (tmp_path / "index.html").read_text()


def test_a_seed_gives_the_same_findings_with_fewer_workers_and_an_accepted_one_is_skipped(seed, whole, tmp_path):
    def essence(result):
        findings = [(each["name"], each["program"], each["seen"], each["source"]) for each in result["findings"]]
        return [each for each in findings if not each[0].startswith("Faulty-")], result["outcomes"]

    assert "Faulty-sub" in [each["name"] for each in whole[1]["findings"]]
    (tmp_path / "spvdbg.toml").write_text('[[accept]]\nkind = "wrong-codegen"\nkernel = "Faulty-*"\nreason = "Known."')
    again = hunt("out", "--seed", seed, "--programs", PROGRAMS, "--workers", 1, cwd=tmp_path)
    assert essence(again) == essence(whole[1]) and len(again["findings"]) == len(essence(again)[0])
    assert "Faulty-sub" in again["accepted"] and not (tmp_path / "out" / "findings" / "Faulty-sub").exists()


def test_folders_merge_and_each_cause_is_listed_once(seed, whole, tmp_path):
    out, first = whole
    record = json.loads((out / f"seed-{seed}.json").read_text())
    other = tmp_path / "other"
    spvdbg_json("hunt", "--merge", out, "--out", other)
    (other / f"seed-{seed}.json").unlink()
    (other / f"seed-{seed + 1}.json").write_text(json.dumps(record | {"seed": seed + 1}))
    both = spvdbg_json("hunt", "--merge", out, other, "--out", tmp_path / "all")
    assert (both["seeds"], both["programs"]) == ([seed, seed + 1], 2 * PROGRAMS)
    assert [(each["name"], each["seen"]) for each in both["findings"]] == [
        (each["name"], 2 * each["seen"]) for each in first["findings"]
    ]
    assert all(each["repro"].startswith(str(tmp_path)) and os.path.getsize(each["repro"]) for each in both["findings"])  # noqa: PTH202
    record["entries"][0]["name"] = "../../outside"
    (other / f"seed-{seed + 1}.json").write_text(json.dumps(record))
    assert "is not the record of a hunt" in spvdbg("hunt", "--merge", other, "--out", tmp_path / "bad").stderr


def test_it_outlives_a_crash_and_a_hang(seed, tmp_path):
    (marks := tmp_path / "marks").touch()
    options = "--pass", "Faulty", "--seed", seed, "--programs", 5, "--workers", 1, "--timeout", 10
    result = hunt(tmp_path / "out", *options, fault="crash_then_hang", MARKS=str(marks))
    assert {(each["kind"], each["step"]) for each in result["compile_errors"]} >= {
        ("crashes", "Faulty"),
        ("hangs", "Faulty"),
    }
    assert (result["programs"], result["findings"]) == (5, [])


def test_ctrl_c_keeps_what_was_found_and_leaves_no_process(seed, tmp_path):
    command = spvdbg_command("hunt", *FAULTY, "--seed", seed, "--workers", 1, "--out", tmp_path, "--json")
    environment = os.environ | ENVIRONMENT | {"FAULT": "exchanged_operands"}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        name = next(each for each in process.stderr if ": program " in each).split()[-1]
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert name in [each["name"] for each in json.loads(output)["findings"]]
    assert name in (tmp_path / "index.html").read_text()
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(children, 20)[1])


def test_a_pass_that_never_runs_is_an_error_and_not_a_clean_hunt(tmp_path):
    done = spvdbg("hunt", "--pass", "FlatenBuffer", "--workers", 1, "--out", tmp_path)
    assert done.returncode == 2 and "Did you mean tirx.FlattenBuffer" in done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--import", "missing.py"], "is no Python file"),
        (["--minutes", "0"], "above 0"),
        (["--merge", ".", "--seed", "1"], "takes only --out"),
        (["--merge", "."], "holds no hunt"),
        (["--import", "broken.py", "--workers", "1"], "broken.py:1 can't be imported (ZeroDivisionError"),
    ],
)
def test_bad_input_is_named(options, said, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0\n")
    done = spvdbg("hunt", *options, cwd=tmp_path)
    assert done.returncode == 2 and said in done.stderr
