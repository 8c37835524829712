"""The package as a user installs it: in a new environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import requires

import pytest

from tests.support import ROOT, SHADERS


def call(*words, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run([*map(str, words)], capture_output=True, text=True, env=environment, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the working tree, committed, so that what is tested need not be."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "spvdbg", folder / "spvdbg")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        call(*git, *words, check=True)
    return folder


def from_a_wheel(repository, scratch):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, repository, check=True)
    return next(scratch.glob("spvdbg-*.whl"))


def from_git(repository, scratch):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_bisect_and_doctor_work_once_installed(source, repository, tmp_path):
    venv.create(tmp_path / "environment")
    scripts = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin")
    installing = [sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile"]
    call(*installing, source(repository, tmp_path), check=True)
    shutil.copytree(SHADERS / "forgiven-race", tmp_path / "case")

    done = call(scripts / "spvdbg", "bisect", "case", "--out", "out", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["verdict"] == "undefined-behaviour", done.stderr
    assert "undefined-behaviour" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")

    doctor = call(scripts / "spvdbg", "doctor", cwd=tmp_path)
    assert "llvmpipe" in doctor.stdout and "TVM" in doctor.stdout and "Traceback" not in doctor.stderr
    assert call(scripts / "python", "-c", "import tvm").returncode != 0


def test_nothing_that_it_installs_can_replace_a_user_s_tvm():
    assert requires("spvdbg") and not [each for each in requires("spvdbg") if "tvm" in each.lower()]
