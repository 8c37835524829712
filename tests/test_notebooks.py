import re

import nbformat
import pytest
from nbclient import NotebookClient

import spvdbg
from tests.support import ROOT

pytestmark = pytest.mark.slow

NOTEBOOKS = ROOT / "notebooks"
# What each must conclude. The softmax passes on a lavapipe that no longer has the bug.
VERDICTS = {
    "1-stray-block.ipynb": {"invalid-module"},
    "2-softmax-driver-bug.ipynb": {"driver-bug", "pass"},
    "3-forgiven-race.ipynb": {"undefined-behaviour"},
    "4-model-overflow.ipynb": {"overflow"},
    "5-miscompiling-pass.ipynb": {"wrong-codegen"},
    "6-two-recordings.ipynb": {"wrong-codegen"},
}
NEEDING_TVM = ("4-model-overflow.ipynb", "5-miscompiling-pass.ipynb")


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def verdict_in(notebook):
    pages = (output.get("data", {}).get("text/html", "") for cell in code_cells(notebook) for output in cell.outputs)
    (verdict,) = re.findall(r'class="verdict ([\w-]+)"', "".join(pages))
    return verdict


def test_every_notebook_is_tested():
    assert {each.name for each in NOTEBOOKS.glob("*.ipynb")} == set(VERDICTS)


@pytest.mark.parametrize("name", VERDICTS)
def test_stored_notebook_reads_anywhere(name):
    notebook = nbformat.read(NOTEBOOKS / name, 4)
    assert all(cell.outputs for cell in code_cells(notebook))
    assert verdict_in(notebook) in VERDICTS[name] - {"pass"}
    assert not re.search(r"<script|[\s\"'>]/(home|Users|root|tmp|opt|work|usr)/", nbformat.writes(notebook))
    code = "\n".join(cell.source for cell in code_cells(notebook))
    assert "from spvdbg" not in code
    assert set(re.findall(r"\bspvdbg\.(\w+)", code)) <= set(spvdbg.__all__)


@pytest.mark.parametrize("name", VERDICTS)
def test_notebook_runs(name):
    notebook = nbformat.read(NOTEBOOKS / name, 4)
    if name not in NEEDING_TVM:
        notebook.cells.insert(0, nbformat.v4.new_code_cell("import sys; sys.modules['tvm'] = None"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(NOTEBOOKS)}}).execute()
    assert verdict_in(notebook) in VERDICTS[name]
