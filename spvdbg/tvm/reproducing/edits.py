"""Ways to make TVMScript smaller. They work on its Python syntax, which is the same for TIR and Relax, in any TVM."""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from spvdbg.stages.dtypes import stored_as
from spvdbg.tvm.reproducing.draft import Input

Replacement = Callable[[], ast.AST | list[ast.stmt]]
"""It is called once the node's own children have been edited."""
_DECLARATIONS = ("T.func_attr", "R.func_attr", "T.reads", "T.writes", "T.where", "T.sblock_attr", "R.output")
_SOME_VALUES = (1, 3, 2, 5, 4, 7, 6)


@dataclass(frozen=True)
class ScriptEdit:
    nodes: Mapping[ast.AST, Replacement]
    sizes: Mapping[int, int] = field(default_factory=dict)
    """New lengths for the inputs' axes, by their old ones."""
    inputs: Mapping[str, Input] = field(default_factory=dict)


def callee(node: ast.AST) -> str:
    """Of a call, or of a statement that is one."""
    call = node.value if isinstance(node, ast.Expr | ast.Assign) else node
    return ast.unparse(call.func) if isinstance(call, ast.Call) else ""


def in_order(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        yield from in_order(child)


def effects(function: ast.AST) -> list[ast.stmt]:
    """Its stores, and the calls that stand as statements."""

    def has_effect(node: ast.stmt) -> bool:
        is_store = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript)
        return is_store or (isinstance(node, ast.Expr) and callee(node) not in _DECLARATIONS)

    return [each for each in in_order(function) if isinstance(each, ast.stmt) and has_effect(each)]


def is_declaration(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and callee(node) in _DECLARATIONS


def _becomes(node: Any) -> Replacement:
    return lambda: node


def drop_effects(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    return (ScriptEdit({each: list}) for each in effects(function))


def drop_notes(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """What TVM infers, or can do without."""
    nodes = list(in_order(function))
    for names in ("T.reads", "T.writes"), ("T.func_attr", "R.func_attr"), ("T.sblock_attr",):
        yield ScriptEdit({each: list for each in nodes if isinstance(each, ast.Expr) and callee(each) in names})
    typed: list[ast.FunctionDef | ast.AnnAssign] = [function, *_bindings(function)]
    yield ScriptEdit({each: partial(_untyped, each) for each in typed})
    yield ScriptEdit(
        {
            each: _becomes(each.args[0])
            for each in nodes
            if isinstance(each, ast.Call) and callee(each) == "T.int64" and each.args
        }
    )


def _untyped(node: ast.FunctionDef | ast.AnnAssign) -> ast.AST:
    if isinstance(node, ast.AnnAssign):
        return ast.Assign([node.target], node.value or ast.Constant(None))
    node.returns = None
    return node


def _bindings(function: ast.FunctionDef) -> list[ast.AnnAssign]:
    annotated = (each for each in in_order(function) if isinstance(each, ast.AnnAssign))
    return [each for each in annotated if callee(each.annotation).startswith("R.")]


def unwrap(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """A branch is always taken, and a block gives way to its body."""
    for node in in_order(function):
        if isinstance(node, ast.If | ast.While):
            yield ScriptEdit({node: partial(getattr, node, "body")})
        elif isinstance(node, ast.With) and callee(node.items[0].context_expr) in ("T.sblock", "T.attr"):
            yield ScriptEdit({node: partial(without_block, node)})


def first_turns(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """A loop runs only once."""
    for node in in_order(function):
        if isinstance(node, ast.For) and callee(node.iter) != "T.thread_binding":
            names = {each.id for each in ast.walk(node.target) if isinstance(each, ast.Name)}
            uses = (each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id in names)
            zeros: dict[ast.AST, Replacement] = {each: partial(ast.Constant, 0) for each in uses}
            yield ScriptEdit(zeros | {node: partial(getattr, node, "body")})


def _assignment(name: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign([name], value)


def without_block(block: ast.With, bind: Callable[[ast.expr, ast.expr], ast.stmt] = _assignment) -> list[ast.stmt]:
    """Its axes become plain variables, and its predicate a branch."""
    axes: list[ast.stmt] = []
    body: list[ast.stmt] = []
    predicate = None
    for each in block.body:
        match each:
            case ast.Assign([target], ast.Call(args=[*_, value])) if callee(each).startswith("T.axis."):
                pairs = zip(getattr(target, "elts", [target]), getattr(value, "elts", [value]), strict=False)
                axes += (bind(name, bound) for name, bound in pairs)
            case ast.Expr(ast.Call(args=[condition])) if callee(each) == "T.where":
                predicate = condition
            case _ if not is_declaration(each):
                body.append(each)
    return [ast.If(predicate, axes + body, [])] if predicate else axes + body


def take_operands(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """An operation gives way to one of its operands. Indices are left alone."""

    def within(value: ast.expr) -> Iterator[ScriptEdit]:
        operands: list[ast.expr] = []
        if isinstance(value, ast.BinOp):
            operands = [value.left, value.right]
        elif isinstance(value, ast.Call) and callee(value) != "R.const":
            operands = [each for each in value.args if not isinstance(each, ast.Constant | ast.List | ast.Tuple)]
        numbers = (each for each in operands if not isinstance(each, ast.Compare | ast.BoolOp))
        yield from (ScriptEdit({value: _becomes(each)}) for each in numbers)
        for each in operands:
            yield from within(each)

    for node in in_order(function):
        if isinstance(node, ast.Assign) and (
            isinstance(node.targets[0], ast.Subscript) or callee(node).startswith("R.")
        ):
            yield from within(node.value)


def shorten_axes(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """A number changes wherever it stands, at first with its multiples, which may be strides and totals."""
    constants = [(each, each.value) for each in ast.walk(function) if isinstance(each, ast.Constant)]
    whole = [(node, value) for node, value in constants if type(value) is int and value > 2]
    numbers = {value for _, value in whole}
    signature = {each.value for each in ast.walk(function.args) if isinstance(each, ast.Constant)}
    for old in sorted(numbers, key=lambda each: (each not in signature, each)):
        for new in sorted({2, max(old // 8, 2), max(old // 2, 2)}):
            scaled = {each: each // old * new for each in numbers if each % old == 0}
            for sizes in scaled, {old: new}:
                nodes = {node: partial(ast.Constant, sizes[value]) for node, value in whole if value in sizes}
                yield ScriptEdit(dict(nodes.items()), sizes)


def return_earlier(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """A graph ends at one of its bindings."""
    for binding in _spread(_bindings(function)[:-1]):
        name = ast.unparse(binding.target)
        nodes: dict[ast.AST, Replacement] = {function: partial(_untyped, function)}
        for each in in_order(function):
            if isinstance(each, ast.Return):
                nodes[each] = _becomes(ast.parse(f"return {name}").body)
            elif isinstance(each, ast.With) and binding in each.body:
                nodes[each.body[-1]] = _becomes(ast.parse(f"R.output({name})").body)
        yield ScriptEdit(nodes)


def start_later(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """One of a graph's bindings becomes a parameter."""

    def with_parameter(binding: ast.AnnAssign) -> list[ast.stmt]:
        function.args.args.append(ast.arg(ast.unparse(binding.target), binding.annotation))
        return []

    for binding in _spread(_bindings(function)[-2::-1]):
        match binding.annotation:
            case ast.Call(args=[ast.Tuple(axes)], keywords=[ast.keyword("dtype", ast.Constant(str(dtype)))]):
                lengths = [each.value for each in axes if isinstance(each, ast.Constant)]
                shape = tuple(each for each in lengths if isinstance(each, int))
                if len(shape) == len(axes) and dtype.startswith(("float", "int")):
                    given = {ast.unparse(binding.target): Input(dtype, shape, np.array(_SOME_VALUES, stored_as(dtype)))}
                    yield ScriptEdit({binding: partial(with_parameter, binding)}, inputs=given)


def _spread(bindings: list[ast.AnnAssign]) -> list[ast.AnnAssign]:
    """At most 8, so that a long graph is cut in a few large steps."""
    return bindings[:: len(bindings) // 8 + 1]


def without_threads(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """Each thread axis becomes a plain loop, which a CPU can run."""
    return _thread_loops_over(function, lambda call: ast.Call(ast.Name("range"), [call.args[-1]], []))


def bind_launched_threads(function: ast.FunctionDef) -> Iterator[ScriptEdit]:
    """Each `T.launch_thread` becomes a loop with a binding, so that threads are written in only one way."""

    def binding(call: ast.Call) -> ast.Call:
        if callee(call) == "T.thread_binding":
            return call
        return ast.Call(ast.Name("T.thread_binding"), [call.args[-1]], [ast.keyword("thread", call.args[0])])

    return _thread_loops_over(function, binding)


def _thread_loops_over(function: ast.FunctionDef, steps: Callable[[ast.Call], ast.Call]) -> Iterator[ScriptEdit]:
    def loop(variable: ast.expr, call: Any, body: list[ast.stmt]) -> ast.For:
        return ast.For(variable, steps(call), body, [])

    def serial(node: Any) -> ast.AST:
        for at, each in reversed(list(enumerate(node.body))):
            if isinstance(each, ast.Assign) and callee(each) == "T.launch_thread":
                node.body[at:] = [loop(each.targets[0], each.value, node.body[at + 1 :])]
        match node:
            case ast.For() if callee(node.iter) == "T.thread_binding":
                return loop(node.target, node.iter, node.body)
            case ast.With([ast.withitem(call, ast.Name() as variable)]) if callee(call) == "T.launch_thread":
                return loop(variable, call, node.body)
        same: ast.AST = node
        return same

    holders = (each for each in ast.walk(function) if isinstance(each, ast.stmt) and hasattr(each, "body"))
    yield ScriptEdit({each: partial(serial, each) for each in holders})
