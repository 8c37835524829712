"""Only diagnose/decide/ makes a diagnosis or chooses a verdict."""

import ast
from typing import get_args

import pytest

from spvdbg.diagnose.diagnosis import Verdict
from tests.support import ROOT

PACKAGE = ROOT / "spvdbg"
DECIDE = PACKAGE / "diagnose" / "decide"
MADE_BY_DECIDE = {"Diagnosis", "Conclusion", "FaultyKernel"}
DECIDED_FIELDS = {"verdict", "latent", "coverage", "location"}
# The other verdicts are also ordinary words: a device's status, a trace's result, the kind of a rule.
ONLY_VERDICTS = set(get_args(Verdict)) - {"pass", "unknown", "hang", "overflow", "invalid-module", "invalid-launch"}


def choices_in(source):
    """The lines that make a diagnosis, alter what was decided, or have a verdict as a value and not only to compare."""
    tree = ast.parse(source)
    only_read = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue) or ast.unparse(node).startswith(
            ("Literal[", "dict.fromkeys")
        ):
            only_read.update(ast.walk(node))
        elif isinstance(node, ast.Dict):
            only_read.update(node.keys)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            name, keywords = ast.unparse(node.func).rpartition(".")[2], {each.arg for each in node.keywords}
            if name in MADE_BY_DECIDE or (name == "replace" and keywords & DECIDED_FIELDS):
                yield node.lineno
        elif isinstance(node, ast.Constant) and node.value in ONLY_VERDICTS and node not in only_read:
            yield node.lineno


def test_nothing_else_makes_a_diagnosis_or_chooses_a_verdict():
    others = (each for each in PACKAGE.rglob("*.py") if DECIDE not in each.parents)
    assert [f"{each}:{line}" for each in others for line in choices_in(each.read_text(encoding="utf-8"))] == []


def test_a_diagnosis_is_made_in_one_place():
    texts = (each.read_text(encoding="utf-8") for each in DECIDE.glob("*.py"))
    calls = (node for each in texts for node in ast.walk(ast.parse(each)) if isinstance(node, ast.Call))
    assert [ast.unparse(each.func) for each in calls].count("Diagnosis") == 1


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("Diagnosis(x)", 1),
        ("replace(found, verdict=x)", 1),
        ("x = 'driver-bug' if y else z", 1),
        ("found.verdict in ('driver-bug', 'wrong-codegen')", 0),
    ],
)
def test_that_check_can_fail(source, count):
    assert len(list(choices_in(source))) == count
