"""The manual's commands run, its Python runs, and it names all that is public."""

import argparse
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sysconfig

import pytest

import spvdbg
from spvdbg.cli.main import COMMANDS
from spvdbg.limits import Limit
from tests.support import ROOT
from tests.support import spvdbg as command
from tests.tvm_support.stand_in import has_real_vulkan

FILES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
PAGES = {each.relative_to(ROOT).as_posix().removeprefix("docs/"): each.read_text(encoding="utf-8") for each in FILES}
_NEEDS_TVM = [pytest.mark.tvm_vulkan, pytest.mark.skipif(not has_real_vulkan(), reason="needs a TVM built with Vulkan")]


def sessions_in(name, text):
    """A guide is followed to its end in one folder. Any other page's examples each stand alone."""
    blocks = re.findall(r"```console\n(.*?)```", text, re.DOTALL)
    for session in ["".join(blocks)] if name.startswith("guides/") else blocks:
        needs_tvm = re.search(r"(?m)^\$ (pytest --spvdbg|spvdbg check)", session)
        yield pytest.param(session, id=f"{name}-{session.split()[2]}", marks=_NEEDS_TVM if needs_tvm else ())


SESSIONS = [each for name, text in PAGES.items() for each in sessions_in(name, text)]
pytestmark = pytest.mark.slow


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("shaders", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


def is_shown_by(shown, printed):
    """Word for word, where a line of dots stands for any words."""
    parts = (re.escape(" ".join(each.split())) for each in re.split(r"(?m)^\.\.\.$", shown))
    return re.fullmatch(".*".join(parts), " ".join(printed.split())) is not None


def test_what_is_shown_is_compared_in_full():
    assert is_shown_by("a b\n...\nd\n", "a\n  b c d") and not is_shown_by("a b\n...\nd\n", "a x c d")
    assert not is_shown_by("a b\n", "a b c")


@pytest.mark.parametrize("session", SESSIONS)
def test_a_command_in_the_manual(session, checkout, system_lavapipe):
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        done = subprocess.run(shlex.split(line.removeprefix("tools/")), capture_output=True, encoding="utf-8")
        if line.endswith("repro.py"):
            assert "AssertionError" in done.stderr, done.stderr
        else:
            assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        printed = re.sub(r"(?m)^E ", "", done.stdout) + done.stderr * (
            " record " in line or " apply " in line
        )  # pytest marks a note's lines
        # What the manual shows of real drivers comes from this one.
        if shown and ("llvmpipe" not in shown or "22.3" in system_lavapipe.info.driver):
            assert is_shown_by(shown, printed), printed


def test_the_python_on_the_api_page(checkout):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES["api.md"], re.DOTALL)), names)
    assert names["diagnosis"].verdict == "invalid-module"


def test_every_public_name_command_flag_and_limit_is_in_the_manual():
    assert [name for name in spvdbg.__all__ if f"`{name}" not in PAGES["api.md"] or not getattr(spvdbg, name)] == []
    for name in COMMANDS:
        usage = re.search(rf"^    spvdbg {name}\b.*(\n {{5,}}\S.*)*", PAGES["commands.md"], re.MULTILINE)[0]
        flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", command(name, "--help").stdout.partition("\n\n")[0])) - {
            "-h"
        }
        assert flags == set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)), name
    limits = [each for each in vars(spvdbg.limits).values() if isinstance(each, Limit)]
    assert [each for each in limits if f"{each.most:,}" not in PAGES["verdicts.md"]] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_example_in_the_help_is_well_formed(name):
    importlib.import_module(f"spvdbg.cli.{name}").configure(parser := argparse.ArgumentParser())
    assert parser.parse_args(COMMANDS[name].example.split())


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", FILES, ids=PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"
