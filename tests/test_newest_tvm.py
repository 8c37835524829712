"""The stages again, on the TVM that requirements-newest-tvm.txt names."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_the_stages_on_the_newest_tvm():
    environment = os.environ | {"PYTHONPATH": str(ROOT / ".venv" / "newest-tvm")}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)

    assert python("-c", "import tvm; print(tvm.__version__)").stdout.startswith("0.27"), "Run tools/test to install it."
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/test_ladder.py", "tests/test_stage_oracle.py")
    assert done.returncode == 0, done.stdout[-4000:]
