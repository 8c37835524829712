"""The stages, the recorder and a diagnosis again, on the TVM that requirements-newest-tvm.txt names."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "chosen",
    [
        ["tests/test_stage_search.py", "tests/test_stage_oracle.py", "tests/test_tvm_recorder.py"],
        ["tests/test_tvm_decorator.py", "tests/test_tvm_reproducers.py", "-k", "bare_assertion or race_shows"],
    ],
)
def test_on_the_newest_tvm(chosen):
    environment = os.environ | {"PYTHONPATH": str(ROOT / ".venv" / "newest-tvm")}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)

    assert python("-c", "import tvm; print(tvm.__version__)").stdout.startswith("0.27"), "Run tools/test to install it."
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen)
    assert done.returncode == 0, done.stdout[-4000:]
