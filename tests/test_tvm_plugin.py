import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

SUITE = """
import unittest
import pytest
import spvdbg
from tests.compare_bug import with_the_bug
from tests.tvm_support import kernels, stand_in

stand_in.ensure_vulkan()
with_the_bug().__enter__()


@pytest.fixture(scope="module")
def compiled():
    return kernels.build(kernels.masked())


@pytest.mark.parametrize("name", ["two", "a/b"])
def test_masked(compiled, name):
    kernels.check_masked(compiled)


class TestOld(unittest.TestCase):
    def test_lookup(self):
        {}["absent"]


@spvdbg.debug(device="reference")
@pytest.mark.parametrize("name", ["own options"])
def test_passes(compiled, name):
    kernels.check_masked(compiled)


def test_skips():
    pytest.skip()


@pytest.mark.xfail
def test_known_to_fail():
    assert False
"""


def run_pytest(folder, suite, *options):
    (folder / "test_suite.py").write_text(suite)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_diagnoses_every_failure_and_groups_them_by_cause_under_xdist(tmp_path):
    output = run_pytest(tmp_path, SUITE, "--spvdbg", "-n", "2").stdout
    assert "3 failed, 1 passed, 1 skipped, 1 xfailed" in output
    summary = output.partition("spvdbg: failures by cause")[2]
    assert "2 failed: driver-bug" in summary
    assert "1 failed: outside the shaders" in summary
    assert "test_suite.py::test_masked[two]  spvdbg-out/test_masked[two]" in summary
    assert " ".join(output.replace("\nE ", " ").split()).count("passes with the fixed shader") >= 2
    assert len(list((tmp_path / "spvdbg-out").glob("*/diagnosis.json"))) == 3


def test_the_check_fails_a_passing_test_for_a_latent_fault(tmp_path):
    suite = """
import numpy as np
from tests.tvm_support import kernels, stand_in
stand_in.ensure_vulkan()

def test_overrun():
    kernels.build(kernels.overrun())(*(kernels.on_device(np.ones(32, "float32")) for _ in "xo"))
"""
    summary = run_pytest(tmp_path, suite, "--spvdbg-check").stdout.partition("spvdbg: failures by cause")[2]
    assert "1 failed: undefined-behaviour" in summary
    assert "spvdbg: Checked 1 of 1 launches: 1 faulty." in summary


def test_when_off_it_loads_neither_numpy_nor_tvm(tmp_path):
    suite = """
import sys

def test():
    assert "spvdbg.tvm.pytest_plugin" in sys.modules and not {"tvm", "numpy"} & set(sys.modules)
"""
    assert "1 passed" in run_pytest(tmp_path, suite).stdout


def test_an_unknown_device_stops_the_session_at_once(tmp_path):
    done = run_pytest(tmp_path, "", "--spvdbg-device", "absent")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "No device matches 'absent'" in done.stderr
