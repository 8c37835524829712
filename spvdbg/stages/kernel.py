"""Translates one kernel's statements into a shader for the reference executor.

Threads run in lock-step, with a barrier around each store to shared memory, until TVM has inserted its own barriers.
Loops run in order if none is bound to threads, or if a reduction is and has yet to be lowered. Only those that can't
tell the difference are then spread over threads.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from spvdbg.case.steps import Launch
from spvdbg.stages.dtypes import is_float
from spvdbg.stages.expressions import Expressions
from spvdbg.stages.independence import accumulators, independent_loops
from spvdbg.stages.nodes import REDUCTION_AXIS, CannotRun, Node
from spvdbg.stages.scope import Allocation, Scope
from spvdbg.stages.shader import Value
from spvdbg.stages.text import as_text

_ALLREDUCE, _SYNC = "tvm_thread_allreduce", "tvm_storage_sync"
_SUBGROUP = 3
_MOST_ARRAY_BYTES = 4 << 20
_SPREAD_THREADS = 64


class Statement(NamedTuple):
    store: Node
    guards: tuple[Node, ...]
    bound: dict[Node, Node]
    """The values of the kernel's let variables."""
    loops: tuple[Node, ...]
    """Those around it that are not bound to threads, the innermost last."""

    @property
    def buffer(self) -> str:
        return self.store.children[0].name

    def __str__(self) -> str:
        conditions = " and ".join(as_text(each, self.bound, 2) for each in self.guards)
        return f"if {conditions}: " * bool(conditions) + as_text(self.store, self.bound)


class TooLarge(CannotRun):
    """Until they are compacted, each thread's local buffers are as large as the whole problem."""


def can_run_serially(body: Node) -> bool:
    """Whether it still has the blocks of a schedule, which keeps the meaning of its loops in order."""
    kinds = {each.kind for each in body.within}
    return "Block" in kinds and not any(
        each.calls(_ALLREDUCE, _SYNC) or (each.thread_axis and each.value) for each in body.within
    )


def must_run_serially(body: Node) -> bool:
    threads = {each.children[0] for each in body.within if each.thread_axis}
    reductions = (each for each in body.within if each.kind == "Axis" and each.value == REDUCTION_AXIS)
    is_across_threads = any(not threads.isdisjoint(each.children[2].within) for each in reductions)
    return not threads or (is_across_threads and can_run_serially(body))


class Kernel(Expressions):
    def __init__(
        self,
        body: Node,
        scope: Scope,
        has_barriers: bool,
        allocate: Callable[[Node], Allocation] | None,
        log: Allocation | None,
    ) -> None:
        """With `allocate`, which makes its memory, its loops run in order. In `log`, each store sums its values."""
        super().__init__(scope, has_barriers)
        self._allocate, self._log, self._is_serial = allocate, log, allocate is not None
        self._in_lockstep = not (self._is_serial or has_barriers)
        self._extents = dict.fromkeys([f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "xyz"], 1)
        axes = [] if self._is_serial else [each for each in body.within if each.thread_axis]
        for name in {each.name for each in axes}:
            self._extents[name] = max(int(scope.evaluate(each.children[2])) for each in axes if each.name == name)
        self._thread_axes = {each.children[0]: each.name for each in axes}
        self._mask: Value | None = None
        """Which threads the statements apply to, where all have to pass through them."""
        self._guards: tuple[Node, ...] = ()
        self._bound: dict[Node, Node] = {}
        self._loops: list[Node] = []
        self._reducer: Node | None = None
        self.statements: dict[int, Statement] = {}
        """By the first id after the code of each."""
        self._body = body
        self._spread = independent_loops(body, scope) if self._is_serial else {}

    def launch(self) -> Launch:
        with self.shader.only_if(self._spread_loops()):
            starts = accumulators(self._body, self._spread)
            for buffer in (each.children[0] for each in starts):
                self.held[buffer] = self.shader.variable(self.shader.constant(buffer.dtype, 0))
            self._run(self._body)
            self._store_accumulators(starts)
        x, y, z, *threads = self._extents.values()
        if self.array_bytes["Workgroup"] + self.array_bytes["Private"] * math.prod(threads) > _MOST_ARRAY_BYTES:
            raise TooLarge("shared and local buffers of over 4 MB for a workgroup")
        if math.prod(threads) not in range(1, 1025) or min(x, y, z) < 0 or x * y * z >= 2**31:
            raise CannotRun(f"{(x, y, z)} workgroups of {tuple(threads)} threads")
        return Launch(self.shader.build(tuple(threads)), "main", (x, y, z), tuple(self.bindings))

    def _spread_loops(self) -> Value | None:
        """Gives each thread one iteration of the independent loops, and tells whether there is one for it."""
        if not self._spread:
            return None
        s, count = self.shader, math.prod(self._spread.values())
        self._extents |= {"blockIdx.x": -(-count // _SPREAD_THREADS), "threadIdx.x": _SPREAD_THREADS}
        rest = thread = s.built_in("GlobalInvocationId", 0)
        for loop, extent in reversed(self._spread.items()):
            self.values[loop.children[0]] = (s.cast(s.apply("mod", rest, extent), loop.children[0].dtype),)
            rest = s.apply("div", rest, extent)
        return s.apply("lt", thread, count)

    def _store_accumulators(self, starts: list[Node]) -> None:
        axes = (each.children for each in self._body.within if each.kind == "Axis" and starts)
        self.values |= {axis: self.values[value] for axis, _, value in axes}
        for buffer, _, *indices in (each.children for each in starts):
            (element,) = self.elements(buffer, indices)
            self.store(*element, self.shader.op("OpLoad", buffer.dtype, self.held[buffer]))

    def _run(self, node: Node) -> None:
        self.scope.visit()
        if self._mask is not None and node.kind not in ("Seq", "Bind", "Alloc", "Declare") and not self._waits(node):
            with self.shader.only_if(self._mask), self._masked(None):
                self._run(node)
        elif node.kind in _STATEMENTS:
            _STATEMENTS[node.kind](self, node, *node.children)
        elif node.calls(_ALLREDUCE):
            self._reduce_across_threads(*node.children)
        elif node.calls(_SYNC):
            is_warp = node.children[0].name == "warp" and not self._in_lockstep
            self.shader.barrier(*[_SUBGROUP] * is_warp)
        else:
            self.lanes(node)

    def _waits(self, node: Node) -> bool:
        """Whether it holds a barrier of the oracle's own, which every thread has to reach."""
        return not self._is_serial and any(
            each.calls(_ALLREDUCE) or (self._in_lockstep and (each.calls(_SYNC) or _stores_shared(each)))
            for each in node.within
        )

    @contextmanager
    def _masked(self, mask: Value | None) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    @contextmanager
    def _under(self, condition: Value, body: Node, shown: Node | None = None) -> Iterator[None]:
        outer, self._guards = self._guards, (*self._guards, *filter(None, [shown]))
        condition = self.shader.both(self._mask, condition)
        waits = self._waits(body)
        with self._masked(condition if waits else None), self.shader.only_if(None if waits else condition):
            yield
        self._guards = outer

    def _sequence(self, _: Node, *statements: Node) -> None:
        for each in statements:
            self._run(each)

    def _bind(self, _: Node, variable: Node, value: Node) -> None:
        if value.calls("buffer_data"):
            self.scope.allocations[variable] = self.scope.allocation(value)
        else:
            self.values[variable], self._bound[variable] = self.guarded(self._mask, value), value

    def _alloc(self, _: Node, buffer: Node) -> None:
        if self._allocate:
            self.scope.allocations[buffer] = self._allocate(buffer)
        else:
            self.scope.allocations[buffer] = on_chip(buffer, self.scope)

    def _declare_buffer(self, _: Node, buffer: Node, data: Node) -> None:
        source = data.children[0] if data.calls("buffer_data") else data
        if source in self.matches:
            raise CannotRun("a declared buffer inside a matched one")
        self.scope.allocations[buffer] = self.scope.allocation(data)

    def _if(self, _: Node, condition: Node, then: Node, otherwise: Node | None = None) -> None:
        (holds,) = self.guarded(self._mask, condition)
        with self._under(holds, then, condition):
            self._run(then)
        if otherwise:
            with self._under(self.shader.negated(holds), otherwise, Node("Call", (condition,), "not")):
                self._run(otherwise)

    def _for(self, loop: Node, variable: Node, start: Node, extent: Node, step: Node, body: Node) -> None:
        s, dtype = self.shader, variable.dtype
        first = self.scalar(start, dtype)
        with ExitStack() as inside:
            if not loop.thread_axis:
                self._loops.append(loop)
                inside.callback(self._loops.pop)
            if loop.thread_axis and not self._is_serial:
                index = self._thread(loop.name)
                self.values[variable] = (s.apply("add", first, s.cast(index, dtype)),)
                if (count := self.scope.evaluate(extent)) < self._extents[loop.name]:
                    inside.enter_context(self._under(s.apply("lt", index, count), body))
            elif extent.value == 1:
                self.values[variable] = (first,)
            elif loop not in self._spread:
                stop = s.apply("add", first, self.scalar(extent, dtype))
                self.values[variable] = (inside.enter_context(s.counting(first, stop, self.scalar(step, dtype))),)
            self._run(body)

    def _thread(self, axis: str) -> Value:
        built_in = "WorkgroupId" if axis.startswith("block") else "LocalInvocationId"
        return self.shader.built_in(built_in, "xyz".index(axis[-1]))

    def _while(self, _: Node, condition: Node, body: Node) -> None:
        with self.shader.repeating(partial(self.scalar, condition)):
            self._run(body)

    def _block(self, block: Node, predicate: Node, axes: Node, buffers: Node, init: Node, body: Node) -> None:
        s = self.shader
        with ExitStack() as inside:
            if predicate.value != 1:
                inside.enter_context(self._under(self.guarded(self._mask, predicate)[0], block, predicate))
            is_first = s.constant("bool", 1)
            for axis in axes.children:
                variable, start, value = axis.children
                self.values[variable] = (s.cast(self.guarded(self._mask, value)[0], variable.dtype),)
                if axis.value == REDUCTION_AXIS:
                    is_first = s.both(
                        is_first, s.apply("eq", self.scalar(variable), self.scalar(start, variable.dtype))
                    )
            self._sequence(buffers, *buffers.children)
            if init.kind != "Seq" or init.children:
                with self._under(is_first, init):
                    self._run(init)
            self._run(body)

    def _match(self, _: Node, buffer: Node, source: Node, corner: Node, extents: Node) -> None:
        self.matches[buffer] = source, [self.scalar(each, "int64") for each in corner.children]
        for size, extent in zip(reversed(buffer.children[0].children), reversed(extents.children), strict=False):
            if size.kind == "Var" and size not in self.values and size not in self.scope.numbers:
                self.values[size] = (self.scalar(extent, size.dtype),)

    def _store(self, store: Node, buffer: Node, value: Node, *indices: Node) -> None:
        s, waits = self.shader, self._waits(store)
        if waits:
            s.barrier()
        with s.only_if(self._mask):
            values = self.lanes(value)
            if buffer in self.held:
                s.code.do("OpStore", self.held[buffer], values[0].id)
            else:
                for element, each in zip(self.elements(buffer, indices), values, strict=True):
                    self.store(*element, each)
            for each in values:
                self._add_to_log(each)
        self.statements[s.editor.new_id()] = Statement(store, self._guards, self._bound, tuple(self._loops))
        if waits:
            s.barrier()

    def _add_to_log(self, value: Value) -> None:
        if (log := self._log) is None:
            return
        s = self.shader
        number = s.cast(value, "float64")
        if is_float(value.dtype):  # so that a NaN, or the start of a maximum, doesn't drown the rest
            number = s.select(s.apply("lt", s.glsl("FAbs", number), 1e30), number, 12345)
        if len(self.statements) < log.length:
            pointer, _ = self._pointer(log, "float64", s.constant("int64", len(self.statements)))
            s.op("OpAtomicFAddEXT", "float64", pointer, s.editor.uint(1), s.editor.uint(0), number)

    def _with_reducer(self, reducer: Node, *parts: Node) -> None:
        self._reducer = reducer
        self._run(parts[-1])

    def _reduce_across_threads(self, size: Node, *operands: Node) -> None:
        """The first thread of each group folds the group's values, and all of them take the result."""
        if self._reducer is None:
            raise CannotRun(f"T.{_ALLREDUCE} with no reducer")
        s, count = self.shader, size.number
        left, right, combined, identities = (each.children for each in self._reducer.children[:4])
        values, condition, targets = operands[:count], operands[count], operands[count + 1 : 2 * count + 1]
        reduced = {self._thread_axes.get(each) for axis in operands[2 * count + 1 :] for each in axis.within}
        own = first = s.constant("uint32", 0)
        stride, steps = 1, []
        for axis in (f"threadIdx.{each}" for each in "xyz"):
            own = s.apply("add", own, part := s.apply("mul", self._thread(axis), stride))
            if axis in reduced:
                steps.append((stride * self._extents[axis], stride))
            else:
                first = s.apply("add", first, part)
            stride *= self._extents[axis]
        slots = [(Allocation("allreduce", "shared", each.dtype, stride), each.dtype) for each in values]
        takes_part = self.guarded(self._mask, condition)[0]
        for slot, value, identity in zip(slots, values, identities, strict=True):
            self.store(*slot, own, self.guarded(takes_part, value, partial(self.lanes, identity))[0])
        s.barrier()
        with s.only_if(s.apply("eq", own, first)), ExitStack() as loops:
            other = own
            for stop, step in steps:
                other = s.apply(
                    "add", other, loops.enter_context(s.counting(*(s.like(own, n) for n in (0, stop, step))))
                )
            loops.enter_context(s.only_if(s.apply("ne", other, own)))
            for slot, a, b in zip(slots, left, right, strict=True):
                self.values[a], self.values[b] = (self.load(*slot, own),), (self.load(*slot, other),)
            for slot, result in zip(slots, [self.scalar(each) for each in combined], strict=True):
                self.store(*slot, own, result)
        s.barrier()
        with s.only_if(self._mask):
            for slot, target in zip(slots, targets, strict=True):
                self.store(*self.elements(target.children[0], target.children[1:])[0], self.load(*slot, first))
        s.barrier()


def on_chip(buffer: Node, scope: Scope) -> Allocation:
    """Inside a kernel, all memory that is not shared is a thread's own."""
    if str(buffer.value).startswith(("warp", "wmma")):
        raise CannotRun(f"memory of scope {buffer.value!s}")
    return Allocation(
        buffer.name, "shared" if _is_shared(buffer) else "local", buffer.dtype, scope.declared_length(buffer)
    )


def _is_shared(buffer: Node) -> bool:
    return str(buffer.value).startswith("shared")


def _stores_shared(node: Node) -> bool:
    return node.kind == "Store" and _is_shared(node.children[0])


_STATEMENTS: dict[str, Callable[..., None]] = {
    "Seq": Kernel._sequence,
    "Bind": Kernel._bind,
    "Alloc": Kernel._alloc,
    "Declare": Kernel._declare_buffer,
    "If": Kernel._if,
    "For": Kernel._for,
    "While": Kernel._while,
    "Block": Kernel._block,
    "Match": Kernel._match,
    "Store": Kernel._store,
    "Reducer": Kernel._with_reducer,
}
