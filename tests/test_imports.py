import subprocess
import sys
from graphlib import TopologicalSorter

import grimp

from tests.support import ROOT


def test_no_import_goes_in_a_circle():
    """Those inside functions and for type checkers count. The root only offers the public names."""
    graph = grimp.build_graph("spvdbg", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules - {"spvdbg"}}
    assert len(list(TopologicalSorter(imports).static_order())) >= len(imports) > 200


def test_no_import_hides_from_that_check():
    by_name = {each for each in (ROOT / "spvdbg").rglob("*.py") if 'import_module(f"spvdbg' in each.read_text("utf-8")}
    by_name |= {each for each in (ROOT / "spvdbg").rglob("*.py") if 'import_module("spvdbg' in each.read_text("utf-8")}
    assert by_name == {ROOT / "spvdbg" / "__init__.py", ROOT / "spvdbg" / "cli" / "main.py"}


def test_a_diagnosis_loads_no_narrow_floats_until_it_meets_one():
    """They take longer to import than a small case takes to bisect."""
    script = "import sys, spvdbg.diagnose.bisect, spvdbg.report.folder; sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
