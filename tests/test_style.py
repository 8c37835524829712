"""Habits that make the code hard to read, which no linter finds."""

import ast
import re
from collections import defaultdict

import pytest

from tests.support import ROOT

TREES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in sorted((ROOT / "spvdbg").rglob("*.py"))
}
BOOLEAN_NAME = re.compile(
    r"_?((is|are|has|have|can|may|was|should|needs|uses)_\w+|bool|isinstance|any|all|is[a-z]+|(starts|ends)with)"
)


def name_of(node):
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def is_boolean(node):
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp():
            return is_boolean(node.values[-1])
        case ast.Call():
            return is_boolean(node.func)
    return bool(BOOLEAN_NAME.fullmatch(name_of(node))) or name_of(node) in FLAGS


def is_sequence(node):
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return is_text or isinstance(node, ast.List | ast.Tuple | ast.JoinedStr | ast.ListComp)


def multiplies_by_a_boolean(node):
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    return any(is_sequence(a) and is_boolean(b) for a, b in ((node.left, node.right), (node.right, node.left)))


def suppresses_everything(node):
    is_suppress = isinstance(node, ast.Call) and name_of(node.func) == "suppress"
    return is_suppress and any(name_of(each) in ("Exception", "BaseException") for each in node.args)


def numbers_a_child(node):
    if not (isinstance(node, ast.Subscript) and name_of(node.value) == "children"):
        return False
    return isinstance(node.slice, ast.Constant | ast.UnaryOp)


def flags():
    """The names that are annotated `bool` wherever they are annotated: fields, parameters and functions."""
    annotations = defaultdict(set)
    for node in (node for tree in TREES.values() for node in ast.walk(tree)):
        match node:
            case ast.AnnAssign():
                annotations[name_of(node.target)].add(name_of(node.annotation))
            case ast.arg():
                annotations[node.arg].add(name_of(node.annotation))
            case ast.FunctionDef():
                annotations[node.name].add(name_of(node.returns))
    return {name for name, each in annotations.items() if each == {"bool"}}


FLAGS = flags()
HABITS = {
    multiplies_by_a_boolean: ('"s" * (count > 1)', '"-" * width'),
    suppresses_everything: ("contextlib.suppress(Exception)", "suppress(OSError)"),
    numbers_a_child: ("node.children[2]", "children[name]"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_the_package_is_free_of(habit):
    assert [habit(ast.parse(each, mode="eval").body) for each in HABITS[habit]] == [True, False]
    found = [f"{path}:{node.lineno}" for path, tree in TREES.items() for node in ast.walk(tree) if habit(node)]
    assert not found, "\n".join(found)


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for path, tree in TREES.items():
        for node in (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef)):
            homes[node.name.lstrip("_")].append(path)
    repeated = [f"{name}: {', '.join(paths)}" for name, paths in homes.items() if len(paths) > 1]
    assert len(homes) > 100
    assert not repeated, "\n".join(repeated)
