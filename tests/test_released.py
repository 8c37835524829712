"""What each release stored still opens, and what was written against it still runs."""

import json
import subprocess
import sys

import pytest

import spvdbg
from tests.support import ROOT, spvdbg_json

RELEASES = pytest.mark.parametrize(
    "release", sorted((ROOT / "tests" / "released").iterdir()), ids=lambda each: each.name
)


def shape(value):
    if isinstance(value, dict):
        return {(key, *rest) for key, each in value.items() for rest in shape(each)}
    return {rest for each in value for rest in shape(each)} if isinstance(value, list) else {(type(value).__name__,)}


@RELEASES
def test_its_case_gets_the_same_answer_in_the_same_fields(release, tmp_path):
    then = json.loads((release / "diagnosis.json").read_bytes())
    now = spvdbg_json("bisect", release / "case", "--device", "llvmpipe", "--out", tmp_path)
    assert shape(then) <= shape(now)
    assert all(now[key] == then[key] for key in ("verdict", "launch", "entry", "ids"))
    assert all(old.items() <= new.items() for old, new in zip(then["edits"], now["edits"], strict=True))


@RELEASES
def test_its_mended_case_passes_and_is_saved_as_it_was(release, lavapipe, reference, tmp_path):
    mended = spvdbg.load_case(release / "mended")
    assert spvdbg.bisect(mended, lavapipe, reference=reference, repeats=1).verdict == "pass"
    spvdbg.save_case(mended, tmp_path)
    assert json.loads((tmp_path / "case.json").read_bytes()) == json.loads(
        (release / "mended" / "case.json").read_bytes()
    )


@RELEASES
def test_its_program_runs(release, tmp_path):
    subprocess.run([sys.executable, release / "program.py", tmp_path], check=True)
    assert spvdbg.load_case(tmp_path).launches
