"""The package as a user installs it: in a new environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import requires

import pytest

from tests.support import ROOT, SHADERS

pytestmark = pytest.mark.slow


def call(*words, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run([*map(str, words)], capture_output=True, text=True, env=environment, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the working tree, committed, so that what is tested need not be."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("spvdbg", "layer"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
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
def test_bisect_record_and_doctor_work_once_installed(source, repository, tmp_path):
    venv.create(tmp_path / "environment")
    scripts = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin")
    installing = [sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile"]
    call(*installing, source(repository, tmp_path), check=True)
    shutil.copytree(SHADERS / "forgiven-race", tmp_path / "case")

    done = call(scripts / "spvdbg", "bisect", "case", "--out", "out", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["verdict"] == "undefined-behaviour", done.stderr
    assert "undefined-behaviour" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")

    wgpu = [sys.executable, ROOT / "examples" / "on_wgpu.py"]
    assert "Recorded 2 launches" in call(scripts / "spvdbg", "record", "--out", "bug", "--", *wgpu, cwd=tmp_path).stderr
    assert call(scripts / "spvdbg", "bisect", "bug", cwd=tmp_path).stdout.startswith("pass")

    doctor = call(scripts / "spvdbg", "doctor", cwd=tmp_path)
    assert "llvmpipe" in doctor.stdout and "TVM" in doctor.stdout and "Traceback" not in doctor.stderr
    assert call(scripts / "python", "-c", "import tvm").returncode != 0


def test_it_installs_without_the_layer_where_that_does_not_build(repository, tmp_path):
    shutil.copytree(repository, broken := tmp_path / "broken")
    (broken / "layer" / "entry.c").write_text("#error")
    with zipfile.ZipFile(wheel := from_a_wheel(broken, tmp_path)) as archive:
        assert wheel.name.endswith("none-any.whl") and not [each for each in archive.namelist() if "/built/" in each]


def test_nothing_that_it_installs_can_replace_a_user_s_tvm():
    assert requires("spvdbg") and not [each for each in requires("spvdbg") if "tvm" in each.lower()]
