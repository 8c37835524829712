"""The manual's commands run, its Python runs, and it names all that is public."""

import re
import shlex

import pytest

import spvdbg
from spvdbg.cli.main import COMMANDS
from spvdbg.limits import Limit
from tests.support import ROOT, SHADERS
from tests.support import spvdbg as command

PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
SESSIONS = [
    pytest.param(block, id=f"{name}-{block.split()[2]}")
    for name, text in PAGES.items()
    for block in re.findall(r"```console\n(\$ (?:tools/)?spvdbg .*?)```", text, re.DOTALL)
]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "shaders").symlink_to(SHADERS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("session", SESSIONS)
def test_a_command_in_the_manual(session, checkout, lavapipe):
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        done = command(*shlex.split(line)[1:])
        assert done.returncode in (0, 1), done.stderr
        # What the manual shows of real drivers comes from this one.
        if shown and ("reference" in line or "22.3" in lavapipe.info.driver):
            assert done.stdout.split()[0] == shown.split()[0]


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


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        assert [link for link in re.findall(r"[\w`]\]\((?!http|#)([^)#]+)", text) if not (folder / link).exists()] == []
