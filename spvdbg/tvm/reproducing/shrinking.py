"""Makes a draft smaller for as long as it still shows the fault."""

import ast
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spvdbg.comparison.deadline import Deadline
from spvdbg.tvm.reproducing import edits
from spvdbg.tvm.reproducing.draft import Input, ScriptDraft, function_in, shape_variables
from spvdbg.tvm.reproducing.edits import Replacement, ScriptEdit

Proposer = Callable[[ast.FunctionDef], Iterator[ScriptEdit]]
Judge = Callable[[ScriptDraft, Any], bool]
"""Whether a draft, which TVM has parsed as this module, still shows the fault."""
_MOST_SECONDS = 120.0
MOST_TRIES = 48
_MOST_TRIES_OF_A_KIND = 14
log = logging.getLogger(__name__)


def shrink(
    draft: ScriptDraft, judge: Judge, deadline: Deadline, keeps_accesses: bool = False, most_tries: int = MOST_TRIES
) -> list[ScriptDraft]:
    """Each draft that was accepted, from the given one to the smallest.

    `keeps_accesses` leaves guards and indices alone, since changing one could make a new race.
    """
    search = _Shrinker(draft, judge, deadline.within(_MOST_SECONDS), most_tries)
    search.one_by_one(edits.return_earlier)
    search.one_by_one(edits.start_later)
    search.in_chunks(edits.drop_effects)
    search.in_chunks(edits.drop_notes)
    if not keeps_accesses:
        search.in_chunks(edits.unwrap)
    search.one_by_one(edits.take_operands)
    if draft.has_arguments and not keeps_accesses:  # Only running a draft shows that its indices are still in bounds.
        search.in_chunks(edits.first_turns)
        search.one_by_one(edits.shorten_axes)
    search.in_chunks(edits.drop_effects)
    return search.accepted


def edited(draft: ScriptDraft, propose: Proposer, chosen: slice = slice(None)) -> ScriptDraft:
    """With those of the proposed edits, and without what they leave unused."""
    tree = ast.parse(draft.text)
    taken = list(propose(function_in(tree, draft.entry)))[chosen]
    _Replacer({node: new for each in taken for node, new in each.nodes.items()}).visit(tree)
    inputs = dict(draft.inputs)
    for each in taken:
        inputs = {name: _resized(value, each.sizes) for name, value in inputs.items()} | dict(each.inputs)
    text = _as_text(tree)
    while (tidier := _as_text(_Tidier(tree, draft.entry).visit(tree))) != text:
        text = tidier
    return ScriptDraft(text, draft.entry, inputs)


def _as_text(tree: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(tree))


def _resized(value: Input | float, sizes: Mapping[int, int]) -> Input | float:
    if not isinstance(value, Input):
        return value
    return replace(value, shape=tuple(sizes.get(each, each) for each in value.shape))


class _Shrinker:
    def __init__(self, draft: ScriptDraft, judge: Judge, deadline: Deadline, most_tries: int) -> None:
        self.accepted, self._judge, self._deadline = [draft], judge, deadline
        self._seen, self._tries, self._most_tries = {draft.text}, 0, most_tries

    def one_by_one(self, propose: Proposer) -> None:
        self._sweep(propose, 1, self._tries + _MOST_TRIES_OF_A_KIND)

    def in_chunks(self, propose: Proposer) -> None:
        """All the edits at once, then by halves."""
        size, most = self._count(propose), self._tries + _MOST_TRIES_OF_A_KIND
        while size:
            self._sweep(propose, size, most)
            size = min((size + 1) // 2, self._count(propose)) if size > 1 else 0

    def _count(self, propose: Proposer) -> int:
        best = self.accepted[-1]
        return len(list(propose(function_in(ast.parse(best.text), best.entry))))

    def _sweep(self, propose: Proposer, size: int, most: int) -> None:
        start, most = 0, min(most, self._most_tries)
        while start < self._count(propose) and self._tries < most and self._deadline.left > 0:
            if not self._accepts(edited(self.accepted[-1], propose, slice(start, start + size))):
                start += size

    def _accepts(self, draft: ScriptDraft) -> bool:
        if draft.text in self._seen:
            return False
        self._seen.add(draft.text)
        if (module := draft.parsed()) is None:
            return False
        self._tries += 1
        log.info("shrinking the reproducer: %d lines", self.accepted[-1].text.count("\n") + 1)
        if is_accepted := self._judge(draft, module):
            self.accepted.append(draft)
        return is_accepted


class _Replacer(ast.NodeTransformer):
    def __init__(self, replacements: Mapping[ast.AST, Replacement]) -> None:
        self._replacements = replacements

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        return self._replacements[node]() if node in self._replacements else node


class _Tidier(ast.NodeTransformer):
    """Takes out names that nothing uses, statements with nothing in them, and arithmetic on 0."""

    def __init__(self, tree: ast.AST, entry: str) -> None:
        nodes = list(ast.walk(tree))
        bound = {id(each) for node in nodes for each in _bound_by(node)}
        self._used = {each.id for each in nodes if isinstance(each, ast.Name) and id(each) not in bound}
        self._used |= {each.attr for each in nodes if isinstance(each, ast.Attribute)} | {entry}
        self._entry = entry
        # A tensor stays if it is the first to give a variable of its shape a value.
        known = set[str]()
        for node in edits.in_order(function_in(tree, entry)):
            is_tensor = isinstance(node, ast.arg) or edits.callee(node) == "T.match_buffer"
            if is_tensor and (new := shape_variables(node) - known):
                known |= new
                self._used |= {node.arg} if isinstance(node, ast.arg) else {each.id for each in _bound_by(node)}

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        match node:
            case ast.FunctionDef():
                if node.name == self._entry:
                    node.args.args = [each for each in node.args.args if each.arg in self._used]
                node.body = node.body or ast.parse("T.evaluate(0)").body
                return node if node.name in self._used else None
            case ast.Assign() | ast.AnnAssign() if (names := _bound_by(node)) and not _opens_a_scope(node):
                return node if any(each.id in self._used for each in names) else None
            case ast.If() if node.orelse and not _does_something(node.body):
                return ast.If(ast.UnaryOp(ast.Not(), node.test), node.orelse, [])
            case ast.If() | ast.For() | ast.While() | ast.With() if not _does_something(node.body):
                return None
            case ast.BinOp(ast.Constant(0), ast.Mult() | ast.FloorDiv() | ast.Mod()):
                return node.left
            case ast.BinOp(ast.Constant(0), ast.Add(), rest) | ast.BinOp(rest, ast.Add(), ast.Constant(0)):
                return rest
        return node


def _bound_by(node: ast.AST) -> list[ast.Name]:
    match node:
        case ast.Assign([target]) | ast.AnnAssign(target):
            return [each for each in getattr(target, "elts", [target]) if isinstance(each, ast.Name)]
    return []


def _opens_a_scope(node: ast.stmt) -> bool:
    return edits.callee(node) == "T.launch_thread" or edits.callee(node).startswith("T.axis.")


def _does_something(body: Sequence[ast.stmt]) -> bool:
    def only_declares(node: ast.stmt) -> bool:
        is_let = isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation).startswith("T.let")
        allocates = edits.callee(node).startswith(("T.alloc_", "T.sblock_alloc_"))
        return is_let or allocates or edits.is_declaration(node) or _opens_a_scope(node)

    return not all(map(only_declares, body))
