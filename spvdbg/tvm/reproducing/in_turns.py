"""Rewrites TVMScript so that a CPU runs its threads one after another, in the order that a new parameter chooses.

Threads that share memory can't each run to the end. Their kernel is cut at each store to shared memory, where the
stage oracle has its barriers, and all of them take one piece before any takes the next.
"""

import ast
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from spvdbg.stages.nodes import CannotRun
from spvdbg.tvm.reproducing import edits
from spvdbg.tvm.reproducing.draft import ScriptDraft, function_in
from spvdbg.tvm.reproducing.edits import callee
from spvdbg.tvm.reproducing.shrinking import edited

BACKWARDS = "backwards"
_THREAD = "thread"
_ALLOCATORS = ("T.alloc_buffer", "T.sblock_alloc_buffer", "T.alloc_shared", "T.alloc_local")
_BARRIER = "T.tvm_storage_sync"
_EXCHANGES = ("T.tvm_thread_allreduce", "T.tvm_warp")
_Statements = list[ast.stmt]


def in_turns(draft: ScriptDraft) -> ScriptDraft:
    """Raises CannotRun for threads that can't be taken apart."""
    if any(each in draft.text for each in _EXCHANGES):
        raise CannotRun("threads that exchange values, one after another")
    tree = ast.parse(edited(draft, edits.bind_launched_threads).text)
    function = function_in(tree, draft.entry)
    _Unblocker().visit(function)
    _Serialiser(function).visit(function)
    for _, allocation in _allocations(function):
        allocation.func = ast.Name("T.alloc_buffer")
        allocation.keywords = [each for each in allocation.keywords if each.arg != "scope"]
    function.args.args.append(ast.arg(BACKWARDS, ast.Name("T.int32")))
    return replace(draft, text=ast.unparse(ast.fix_missing_locations(tree)))


def _parsed(statement: str) -> ast.stmt:
    return ast.parse(statement).body[0]


def _let(name: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.AnnAssign(ast.Name(ast.unparse(name)), ast.Name("T.let"), value, simple=1)


def _is_let(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.AnnAssign) and ast.unparse(statement.annotation).startswith("T.let")


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _allocations(function: ast.AST) -> list[tuple[str, ast.Call]]:
    """With their names, which may repeat from one kernel to the next."""
    return [
        (ast.unparse(each.targets[0]), each.value)
        for each in ast.walk(function)
        if isinstance(each, ast.Assign) and isinstance(each.value, ast.Call) and callee(each) in _ALLOCATORS
    ]


def _scope_of(allocation: ast.Call) -> str:
    if callee(allocation) in ("T.alloc_shared", "T.alloc_local"):
        return callee(allocation).removeprefix("T.alloc_")
    scopes = (ast.literal_eval(each.value) for each in allocation.keywords if each.arg == "scope")
    return str(next(scopes, "global")).partition(".")[0]


def _axis_of(node: ast.AST) -> str:
    """Of a loop that is bound to threads. For anything else, it is empty."""
    match node:
        case ast.For(iter=ast.Call(keywords=[ast.keyword("thread", ast.Constant(str(axis))), *_])):
            return axis
    return ""


def _extent_of(loop: ast.For) -> ast.expr:
    match loop.iter:
        case ast.Call(args=[extent]):
            return extent
    raise CannotRun("a loop over threads that does not start at 0")


def _number(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)) | ast.Call(args=[ast.Constant(int(number))]):
            return number
    raise CannotRun("a workgroup whose size is not a constant")


def _ordered_loop(variable: str, extent: ast.expr, body: _Statements) -> ast.stmt:
    count, turn = ast.unparse(extent), f"{variable}_turn"
    if count in ("1", "T.int64(1)"):
        return ast.For(ast.Name(variable), ast.Name(f"range({count})"), body, [])
    chosen = _parsed(f"{variable}: T.let = T.Select({BACKWARDS} == 1, ({count}) - 1 - {turn}, {turn})")
    return ast.For(ast.Name(turn), ast.Name(f"range({count})"), [chosen, *body], [])


class _Unblocker(ast.NodeTransformer):
    """A block that starts a reduction stays, since its axes say when."""

    def visit_With(self, block: ast.With) -> ast.AST | _Statements:
        self.generic_visit(block)
        opened = [callee(each.items[0].context_expr) for each in (block, *block.body) if isinstance(each, ast.With)]
        return edits.without_block(block, _let) if opened[0] == "T.sblock" and "T.init" not in opened else block


class _Serialiser(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef) -> None:
        self._function = function
        self._shared = {name for name, each in _allocations(function) if _scope_of(each) == "shared"}

    def visit_For(self, loop: ast.For) -> ast.AST | _Statements:
        if _axis_of(loop) and any(_is_cut(each, self._shared) for each in ast.walk(loop)):
            return _SharingKernel(loop, self._function, self._shared).pieces()
        self.generic_visit(loop)
        return _ordered_loop(ast.unparse(loop.target), _extent_of(loop), loop.body) if _axis_of(loop) else loop


def _stored_buffer(node: ast.AST) -> str | None:
    match node:
        case ast.Assign([ast.Subscript(ast.Name(name))]):
            return name
    return None


def _is_cut(node: ast.AST, shared: set[str]) -> bool:
    return _stored_buffer(node) in shared or (isinstance(node, ast.Expr) and callee(node) == _BARRIER)


@dataclass(frozen=True)
class _PerThread:
    """What each piece has to repeat, to be where its statements stood."""

    wrap: Callable[[_Statements], _Statements]
    varying: frozenset[str]
    """The names whose values differ between threads."""

    def after(self, let: ast.AnnAssign) -> "_PerThread":
        name = ast.unparse(let.target)

        def wrap(body: _Statements) -> _Statements:
            return self.wrap([let, *body] if any(name in _names(each) for each in body) else body)

        return _PerThread(wrap, self.varying | {name})

    def only_if(self, condition: ast.expr) -> "_PerThread":
        return replace(self, wrap=lambda body: self.wrap([ast.If(condition, body, [])]))


class _SharingKernel(ast.NodeTransformer):
    """As a transformer, it numbers a workgroup's threads through, and gives each its own row of every local buffer."""

    def __init__(self, kernel: ast.For, function: ast.FunctionDef, shared: set[str]) -> None:
        self._kernel, self._shared = kernel, shared
        self._written = {name for each in ast.walk(kernel) if (name := _stored_buffer(each))}
        self._extents = dict.fromkeys(("threadIdx.x", "threadIdx.y", "threadIdx.z"), 1)
        is_wide = False  # TVM refuses some comparisons of an int32 with an int64.
        for loop in ast.walk(kernel):
            if isinstance(loop, ast.For) and (axis := _axis_of(loop)) in self._extents:
                self._extents[axis] = max(self._extents[axis], _number(_extent_of(loop)))
                is_wide |= callee(_extent_of(loop)) == "T.int64"
        count = math.prod(self._extents.values())
        self._count = ast.Name(f"T.int64({count})" if is_wide else str(count))
        inner = _allocations(kernel)
        from_outside = _names(kernel) - dict(inner).keys()
        outer = [each for each in _allocations(function) if each[0] in from_outside and _scope_of(each[1]) != "global"]
        self._locals = [(name, allocation) for name, allocation in (*inner, *outer) if name not in shared]
        self._indices: dict[str, ast.expr] = {}

    def pieces(self) -> _Statements:
        for _, allocation in self._locals:
            allocation.args[0] = _prefixed(self._count, allocation.args[0])
        holder = self.visit(ast.Module([self._kernel], []))
        start = _PerThread(lambda body: [_ordered_loop(_THREAD, self._count, body)], frozenset([_THREAD]))
        return list(self._cut(holder.body, start))

    def visit_For(self, loop: ast.For) -> ast.AST | _Statements:
        if (axis := _axis_of(loop)) not in self._extents:
            return self.generic_visit(loop)
        outer, index = self._indices, self._index_on(axis)
        self._indices = outer | {ast.unparse(loop.target): index}
        body: _Statements = self.visit(ast.Module(loop.body, [])).body
        self._indices = outer
        if _number(extent := _extent_of(loop)) == self._extents[axis]:
            return body
        return ast.If(ast.Compare(index, [ast.Lt()], [extent]), body, [])

    def _index_on(self, axis: str) -> ast.expr:
        extents, at = list(self._extents.values()), list(self._extents).index(axis)
        index: ast.expr = ast.Name(_THREAD)
        if (stride := math.prod(extents[:at])) > 1:
            index = ast.BinOp(index, ast.FloorDiv(), ast.Constant(stride))
        return ast.BinOp(index, ast.Mod(), ast.Constant(extents[at])) if math.prod(extents[at + 1 :]) > 1 else index

    def visit_Name(self, name: ast.Name) -> ast.expr:
        return copy.deepcopy(self._indices.get(name.id, name))

    def visit_Subscript(self, access: ast.Subscript) -> ast.expr:
        self.generic_visit(access)
        if ast.unparse(access.value) in dict(self._locals):
            access.slice = _prefixed(ast.Name(_THREAD), access.slice)
        return access

    def _cut(self, statements: Sequence[ast.stmt], threads: _PerThread) -> Iterator[ast.stmt]:
        piece: _Statements = []
        for each in statements:
            stands_apart = _is_let(each) or any(
                _is_cut(node, self._shared) or _axis_of(node) for node in ast.walk(each)
            )
            if callee(each) in _ALLOCATORS:
                yield each
            elif not stands_apart:
                if isinstance(each, ast.AnnAssign) or (isinstance(each, ast.Assign) and not _stored_buffer(each)):
                    raise CannotRun("a thread's own variable across a barrier")
                piece.append(each)
            else:
                yield from threads.wrap(piece) if piece else ()
                piece = []
                if isinstance(each, ast.AnnAssign) and self._varies(each, threads):
                    threads = threads.after(each)
                else:
                    yield from self._around_cuts(each, threads)
        yield from threads.wrap(piece) if piece else ()

    def _varies(self, node: ast.AST, threads: _PerThread) -> bool:
        """Then it is worked out again in each piece, and has to give the same."""
        if _names(node) & self._written:
            raise CannotRun("a value that a thread loads before a barrier, and keeps outside a buffer")
        return bool(_names(node) & threads.varying)

    def _around_cuts(self, statement: ast.stmt, threads: _PerThread) -> _Statements:
        def inside(body: _Statements, threads: _PerThread = threads) -> _Statements:
            return list(self._cut(body, threads)) or [_parsed("T.evaluate(0)")]

        match statement:
            case ast.AnnAssign():
                return [statement]
            case ast.Assign():
                return threads.wrap([statement])
            case ast.Expr():
                return []
            case ast.If(test, body, otherwise):
                self._varies(test, threads)
                negated = ast.UnaryOp(ast.Not(), test)
                return [*self._cut(body, threads.only_if(test)), *self._cut(otherwise, threads.only_if(negated))]
            case ast.For(target, steps, body) if not self._varies(steps, threads):
                if _axis_of(statement):
                    return [_ordered_loop(ast.unparse(target), _extent_of(statement), inside(body))]
                if isinstance(steps, ast.Call) and callee(steps) in ("T.vectorized", "T.unroll", "T.parallel"):
                    steps.func = ast.Name("range")
                return [ast.For(target, steps, inside(body), [])]
            case ast.With(items, body) if callee(items[0].context_expr) == "T.attr":
                return inside(body)
        raise CannotRun("threads that may reach a store to shared memory at different times")


def _prefixed(first: ast.expr, indices: ast.expr) -> ast.Tuple:
    return ast.Tuple([first, *(indices.elts if isinstance(indices, ast.Tuple | ast.List) else [indices])])
