import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.reader import load_case
from spvdbg.comparison.marks import Coverage
from spvdbg.diagnose.diagnosis import Diagnosis, Overview, Probe, Repair
from spvdbg.diagnose.evidence import Note
from spvdbg.errors import SpvdbgError
from spvdbg.report.folder import write_diagnosis
from spvdbg.report.json import comparison_json, diagnosis_json
from spvdbg.report.markdown import as_markdown
from spvdbg.report.text import as_text
from spvdbg.spirv.diff.changes import diff
from tests.reports import DEVICE, HOSTILE, gemm_diagnosis, long_model
from tests.support import SHADERS, spvdbg_command


@pytest.fixture(scope="module")
def diagnosis():
    return gemm_diagnosis()


def test_answer_comes_first_then_proof_then_next_step(diagnosis):
    text = as_text(diagnosis)
    assert text.splitlines()[:3] == [
        f"driver-bug: {diagnosis.summary}",
        f"Where: %{diagnosis.ids[0]} OpFMul, in gemm_kernel (launch 0), on reference:fuse (simulated)",
        "Who must fix it: the driver's vendor",
    ]
    places = [text.index(each) for each in ("= OpFMul", "zeroed", "Workaround:", "Checked 1 of 1")]
    assert places == sorted(places)


def test_latent_fault_is_called_that(diagnosis):
    latent = replace(diagnosis, verdict="undefined-behaviour", latent=True)
    assert as_text(latent).startswith("undefined-behaviour (latent)")
    assert "(latent)" in as_markdown(latent)
    assert "latent" not in as_text(diagnosis)


@pytest.mark.parametrize("width", [60, 80])
def test_everything_fits_the_width(diagnosis, width):
    wide = replace(diagnosis.grounds.probing, probes=(Probe("a=0, " * 30, "wrong", "1" * 30, "2" * 30, 10**9, 10**9),))
    values = [
        diagnosis,
        wide,
        diagnosis.grounds.comparison,
        *diagnosis.also_seen.findings,
        *diagnosis.also_seen.violations,
    ]
    text = as_text([*values, diff(diagnosis.shader, diagnosis.mended_shader)], width, diagnosis.case)
    prose = [each for each in text.splitlines()[3:] if not re.search(r"%\d+ = Op", each)]
    assert max(map(len, prose)) <= width
    assert "race  launch 0, 3 times" in text
    assert "\n\n\n" not in text


@pytest.mark.parametrize("width", range(40, 100, 7))
def test_code_is_never_wrapped_within_an_expression(width):
    model = long_model()
    store = "C[i * 128 + j, k % 16] = A[i * 128 + j, k % 16] + B[i * 128 + j, (k + 1) % 16] * T.exp(x[i] - largest[0])"
    codes = "out[12, 3, 7]", "(0, 17, 0)", "`tile[i] = x[i + 1] * 2`", "OpStore %62 %41"
    facts = [Note(f"{'word ' * count}{code} is wrong.") for count in range(20) for code in codes]
    source = replace(model.source, statement=f"if i < 4: {store}")
    text = as_text(replace(model, source=source, grounds=replace(model.grounds, facts=tuple(facts))), width)
    assert store in text and [text.count(each) for each in codes] == [20] * len(codes)


def test_the_reference_executor_is_explained_once_where_it_first_comes(diagnosis):
    facts = Note("One."), Note("It is right on the reference executor."), Note("The reference executor says so.")
    text = as_text(replace(diagnosis, grounds=replace(diagnosis.grounds, facts=facts)))
    assert text.count("simulator") == 1 and "right on the reference executor (spvdbg's own" in text


def test_strangers_names_cannot_act_on_the_terminal():
    hostile = gemm_diagnosis("[bold]\x1b[2J\u202e\npass")
    text = as_text(
        [hostile, hostile.grounds.probing, hostile.grounds.comparison, *hostile.also_seen.findings], about=hostile.case
    )
    assert r"[bold]\x1b[2J\u202e\npass" in text
    assert not re.search("[\x1b\u202e]|^pass", text, re.MULTILINE)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_obeys_no_color(no_color, coloured):
    shaders = [next((SHADERS / name).glob("*.spv")) for name in ("rmsnorm-2d-f32", "rmsnorm-3d-f32")]
    ours, theirs = os.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name} | {"TERM": "xterm"}
    environment |= {"NO_COLOR": no_color} if no_color else {}
    with subprocess.Popen(spvdbg_command("diff", *shaders), stdout=theirs, env=environment):
        shown = b""
        while b"Instructions:" not in shown:
            shown += os.read(ours, 4096)
    for each in (ours, theirs):
        os.close(each)
    assert (b"\x1b[31m" in shown) == coloured


def test_writing_a_result_to_a_pipe_does_not_load_rich(tmp_path):
    script = (
        "import pathlib, sys; from tests.reports import gemm_diagnosis; from spvdbg.report.text import show\n"
        "from spvdbg.report.folder import write_diagnosis\n"
        "show(write_diagnosis(gemm_diagnosis(), pathlib.Path(sys.argv[1])))\n"
        "assert 'rich' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, cwd=SHADERS.parent, check=True)
    assert b"\x1b" not in done.stdout


def test_folder_holds_the_whole_result(diagnosis, tmp_path):
    written = write_diagnosis(diagnosis, tmp_path, with_case=True, extra=lambda folder: (folder / "more").touch())
    names = {each.name for each in tmp_path.iterdir() if not each.name.startswith(".")}
    assert names == {"diagnosis.json", "report.html", "report.md", "fixed", "case", "more"}
    stored = json.loads((tmp_path / "diagnosis.json").read_bytes())
    assert stored == diagnosis_json(written)
    assert (stored["verdict"], stored["launch"], stored["ids"]) == ("driver-bug", 0, list(diagnosis.ids))
    assert stored["edits"][0]["ids"] == stored["ids"]
    assert load_case(stored["fixed"]).launches[0].shader == diagnosis.mended_shader

    write_diagnosis(replace(diagnosis, repair=Repair()), tmp_path)
    assert not (tmp_path / "fixed").exists()
    (tmp_path / "report.md").write_text("my notes")
    with pytest.raises(SpvdbgError, match="in the way"):
        write_diagnosis(diagnosis, tmp_path)
    assert (tmp_path / "report.md").read_text() == "my notes"


def test_diagnosis_with_no_launch_renders(tmp_path):
    bare = Diagnosis(
        "unknown",
        "The test failed elsewhere.",
        DEVICE,
        Case({}, ()),
        Coverage(),
        overview=Overview(context={"Test": "test_it"}),
    )
    write_diagnosis(bare, tmp_path)
    assert "test_it" in as_text(bare)
    for name in ("diagnosis.json", "report.html", "report.md"):
        assert "test_it" in (tmp_path / name).read_text(encoding="utf-8")


def test_json_of_values_that_json_lacks():
    comparison = compare({"y": np.array([1, np.nan])}, {"y": np.array([1, np.inf])}, 0, 0)
    (mismatch,) = json.loads(json.dumps(comparison_json(comparison), allow_nan=False))["mismatches"]
    assert (mismatch["first"], mismatch["got"], mismatch["expected"]) == ([1], "nan", "inf")


@pytest.mark.parametrize("name", [HOSTILE, "``` [a](b) ![c](d) *e* | @f #1 \n# g `"])
def test_markdown_keeps_names_as_text(name):
    def elements(diagnosis):
        html = MarkdownIt("commonmark").enable("table").render(as_markdown(diagnosis))
        assert not re.search("[@#]", re.sub("(?s)<code.*?</code>", "", html))
        return [tag for tag in re.findall(r"<(\w+)", html) if tag != "code"]

    assert elements(gemm_diagnosis(name)) == elements(gemm_diagnosis())


def test_replay_command_is_quoted():
    name = "a b; $(touch x)"
    command = re.findall("```sh\n(.*)\n", as_markdown(gemm_diagnosis(name)))[-1]
    assert shlex.split(command) == ["spvdbg", "bisect", name]
