"""Translates one kernel's statements into a shader for the reference executor.

Threads run in lock-step, with a barrier around each store to shared memory, until TVM has inserted its own barriers.
Loops run in order if none is bound to threads, or if a reduction is and has yet to be lowered. Only those that can't
tell the difference are then spread over threads.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from spvdbg.case.steps import Launch
from spvdbg.stages.dtypes import is_float, lanes_of
from spvdbg.stages.kernels.expressions import Expressions
from spvdbg.stages.kernels.independence import accumulators, independent_loops
from spvdbg.stages.kernels.shader import Value
from spvdbg.stages.nodes import (
    AllocBuffer,
    Bind,
    BlockAxis,
    BufferLoad,
    BufferStore,
    BufferVar,
    CannotRun,
    Const,
    DeclBuffer,
    For,
    If,
    MatchBuffer,
    PrimCall,
    ReduceScope,
    SBlock,
    Seq,
    StringImm,
    TvmNode,
    Var,
    While,
    dtype_of,
    expect,
    integer,
    is_call,
    is_constant,
    thread_loops,
)
from spvdbg.stages.scope import Allocation, HostScope
from spvdbg.stages.text import as_text

_ALLREDUCE, _SYNC = "tvm_thread_allreduce", "tvm_storage_sync"
_SHUFFLES = ("tvm_warp_shuffle", "tvm_warp_shuffle_up", "tvm_warp_shuffle_down", "tvm_warp_shuffle_xor")
_SUBGROUP = 3
_MOST_ARRAY_BYTES = 4 << 20
_SPREAD_THREADS = 64


class Statement(NamedTuple):
    store: BufferStore
    guards: tuple[TvmNode, ...]
    bound: dict[TvmNode, TvmNode]
    """The values of the kernel's let variables."""
    loops: tuple[For, ...]
    """Those around it that are not bound to threads, the innermost last."""

    @property
    def buffer(self) -> str:
        return self.store.buffer.name

    def __str__(self) -> str:
        conditions = " and ".join(as_text(each, self.bound, 2) for each in self.guards)
        store = as_text(self.store, self.bound)
        return f"if {conditions}: {store}" if conditions else store


class TooLarge(CannotRun):
    """Until they are compacted, each thread's local buffers are as large as the whole problem."""


def can_run_serially(body: TvmNode) -> bool:
    """Whether it still has the blocks of a schedule, which keeps the meaning of its loops in order."""
    if not body.all_of(SBlock) or any(loop.is_launched for loop in thread_loops(body)):
        return False
    return not any(is_call(each, _ALLREDUCE, _SYNC, *_SHUFFLES) for each in body.within)


def must_run_serially(body: TvmNode) -> bool:
    threads = {loop.variable for loop in thread_loops(body)}
    reductions = (axis for axis in body.all_of(BlockAxis) if axis.is_reduction)
    is_across_threads = any(not threads.isdisjoint(axis.value.within) for axis in reductions)
    return not threads or (is_across_threads and can_run_serially(body))


def _evaluate_lets_in(sizes: Iterable[TvmNode], body: TvmNode, scope: HostScope) -> None:
    """TVM may bind a common part of a thread's extent inside the kernel, though the host has to know that extent."""
    needed = [each for size in sizes for each in size.all_of(Var)]
    lets = {each.variable: each.value for each in body.all_of(Bind)} if needed else {}
    for variable in (each for each in needed if each in lets):
        _evaluate_lets_in([lets[variable]], body, scope)
        scope.numbers[variable] = scope.evaluate(lets[variable])


class KernelTranslator(Expressions):
    def __init__(
        self,
        body: TvmNode,
        scope: HostScope,
        has_barriers: bool,
        allocate: Callable[[BufferVar], Allocation] | None,
        log: Allocation | None,
    ) -> None:
        """With `allocate`, which makes its memory, its loops run in order. In `log`, each store sums its values."""
        super().__init__(scope, has_barriers)
        self._allocate, self._log, self._is_serial = allocate, log, allocate is not None
        self._in_lockstep = not (self._is_serial or has_barriers)
        self._extents = dict.fromkeys([f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "xyz"], 1)
        loops = [] if self._is_serial else thread_loops(body)
        _evaluate_lets_in((loop.extent for loop in loops), body, scope)
        for axis in {loop.thread_axis for loop in loops}:
            self._extents[axis] = max(int(scope.evaluate(loop.extent)) for loop in loops if loop.thread_axis == axis)
        self._thread_axes: dict[TvmNode, str] = {loop.variable: loop.thread_axis for loop in loops}
        self._mask: Value | None = None
        """Which threads the statements apply to, where all have to pass through them."""
        self._guards: tuple[TvmNode, ...] = ()
        self._bound: dict[TvmNode, TvmNode] = {}
        self._loops: list[For] = []
        self._matched_sizes: list[Var] = []
        self._reducer: ReduceScope | None = None
        self.statements: dict[int, Statement] = {}
        """By the first id after the code of each."""
        self._body = body
        self._spread = independent_loops(body, scope) if self._is_serial else {}

    def launch(self) -> Launch:
        with self.shader.only_if(self._spread_loops()):
            starts = accumulators(self._body, self._spread)
            for buffer in (each.buffer for each in starts):
                self.held[buffer] = self.shader.variable(self.shader.constant(buffer.dtype, 0))
            self._run(self._body)
            self._store_accumulators(starts)
        x, y, z, *threads = self._extents.values()
        if self.array_bytes["Workgroup"] + self.array_bytes["Private"] * math.prod(threads) > _MOST_ARRAY_BYTES:
            raise TooLarge("shared and local buffers of over 4 MB for a workgroup")
        if math.prod(threads) not in range(1, 1025) or min(x, y, z) < 0 or x * y * z >= 2**31:
            raise CannotRun(f"{(x, y, z)} workgroups of {tuple(threads)} threads")
        if self.packed_reads & self.packed_writes and math.prod(self._extents.values()) > 1:
            raise CannotRun("threads that both read and write a tensor whose elements share bytes")
        return Launch(self.shader.build(tuple(threads)), "main", (x, y, z), tuple(self.bindings))

    def _spread_loops(self) -> Value | None:
        """Gives each thread one iteration of the independent loops, and tells whether there is one for it."""
        if not self._spread:
            return None
        s, count = self.shader, math.prod(self._spread.values())
        self._extents |= {"blockIdx.x": -(-count // _SPREAD_THREADS), "threadIdx.x": _SPREAD_THREADS}
        rest = thread = s.built_in("GlobalInvocationId", 0)
        for loop, extent in reversed(self._spread.items()):
            self.values[loop.variable] = (s.cast(s.apply("mod", rest, extent), loop.variable.dtype),)
            rest = s.apply("div", rest, extent)
        return s.apply("lt", thread, count)

    def _store_accumulators(self, starts: list[BufferStore]) -> None:
        if starts:
            self.values |= {axis.variable: self.values[axis.value] for axis in self._body.all_of(BlockAxis)}
        for start in starts:
            (element,) = self.elements(start.buffer, start.indices)
            self.store(*element, self.shader.op("OpLoad", start.buffer.dtype, self.held[start.buffer]))

    def _run(self, node: TvmNode) -> None:
        self.scope.visit()
        defines_names = isinstance(node, Seq | Bind | AllocBuffer | DeclBuffer)
        if self._mask is not None and not defines_names and not self._waits(node):
            with self.shader.only_if(self._mask), self._masked(None):
                self._run(node)
        elif isinstance(node, BufferStore | Bind):
            with self._shuffled(node):
                _STATEMENTS[type(node)](self, node)
        elif is_call(node, "predicated"):
            self._store(expect(node.operands[0], BufferStore), node.operands[1])
        elif type(node) in _STATEMENTS:
            _STATEMENTS[type(node)](self, node)
        elif is_call(node, _ALLREDUCE):
            self._reduce_across_threads(*node.operands)
        elif not is_call(node, _SYNC):
            self.lanes(node)
        elif expect(node.operands[0], StringImm).text == "warp" and not self._in_lockstep:
            self.shader.barrier(_SUBGROUP)
        else:
            self.shader.barrier()

    def _waits(self, node: TvmNode) -> bool:
        """Whether it holds a barrier of the oracle's own, which every thread has to reach."""
        return not self._is_serial and any(
            is_call(each, _ALLREDUCE, *_SHUFFLES)
            or (self._in_lockstep and (is_call(each, _SYNC) or _stores_shared(each)))
            for each in node.within
        )

    @contextmanager
    def _masked(self, mask: Value | None) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    @contextmanager
    def _under(self, condition: Value, body: TvmNode, shown: TvmNode | None = None) -> Iterator[None]:
        outer, self._guards = self._guards, (*self._guards, *filter(None, [shown]))
        condition = self.shader.both(self._mask, condition)
        # All threads go the same way, so they can wait for each other inside the branch.
        waits = self._waits(body) and not (self._mask is None and shown and is_call(shown, "tvm_thread_invariant"))
        with self._masked(condition if waits else None), self.shader.only_if(None if waits else condition):
            yield
        self._guards = outer

    def _sequence(self, sequence: Seq) -> None:
        for each in sequence.items:
            self._run(each)

    def _bind(self, binding: Bind) -> None:
        variable, value = binding.variable, binding.value
        if is_call(value, "buffer_data"):
            self.scope.allocations[variable] = self.scope.allocation(value)
        else:
            self.values[variable], self._bound[variable] = self.guarded(self._mask, value), value

    def _alloc(self, allocation: AllocBuffer) -> None:
        buffer = allocation.buffer
        self.scope.allocations[buffer] = self._allocate(buffer) if self._allocate else on_chip(buffer, self.scope)

    def _declare_buffer(self, declaration: DeclBuffer) -> None:
        self.scope.allocations[declaration.buffer] = self.scope.allocation(declaration.data)

    def _if(self, branch: If) -> None:
        (holds,) = self.guarded(self._mask, branch.condition)
        with self._under(holds, branch.then, branch.condition):
            self._run(branch.then)
        if branch.otherwise:
            with self._under(
                self.shader.negated(holds), branch.otherwise, PrimCall("not", (branch.condition,), "bool")
            ):
                self._run(branch.otherwise)

    def _for(self, loop: For) -> None:
        s, variable, dtype = self.shader, loop.variable, loop.variable.dtype
        first = self.scalar(loop.start, dtype)
        with ExitStack() as inside:
            if not loop.thread_axis:
                self._loops.append(loop)
                inside.callback(self._loops.pop)
            if loop.thread_axis and not self._is_serial:
                index = self._thread(loop.thread_axis)
                self.values[variable] = (s.apply("add", first, s.cast(index, dtype)),)
                if (count := self.scope.evaluate(loop.extent)) < self._extents[loop.thread_axis]:
                    inside.enter_context(self._under(s.apply("lt", index, count), loop.body))
            elif is_constant(loop.extent, 1):
                self.values[variable] = (first,)
            elif loop not in self._spread:
                stop = s.apply("add", first, self.scalar(loop.extent, dtype))
                # The executor watches a loop whose step is not a bare constant, which makes it five times as slow.
                step = s.constant(dtype, 1) if is_constant(loop.step, 1) else self.scalar(loop.step, dtype)
                self.values[variable] = (inside.enter_context(s.counting(first, stop, step)),)
            self._run(loop.body)

    def _thread(self, axis: str) -> Value:
        built_in = "WorkgroupId" if axis.startswith("block") else "LocalInvocationId"
        return self.shader.built_in(built_in, "xyz".index(axis[-1]))

    def _while(self, loop: While) -> None:
        with self.shader.repeating(partial(self.scalar, loop.condition)):
            self._run(loop.body)

    def _block(self, block: SBlock) -> None:
        s = self.shader
        with ExitStack() as inside:
            if not is_constant(block.predicate, 1):
                inside.enter_context(self._under(self.guarded(self._mask, block.predicate)[0], block, block.predicate))
            is_first = s.constant("bool", 1)
            for axis in block.axes:
                value = s.cast(self.guarded(self._mask, axis.value)[0], axis.variable.dtype)
                self.values[axis.variable] = (value,)
                if axis.is_reduction:
                    is_first = s.both(is_first, s.apply("eq", value, self.scalar(axis.start, axis.variable.dtype)))
            inside.callback(self._forget_matched_sizes, len(self._matched_sizes))
            self._sequence(block.buffers)
            if block.init.items:
                with self._under(is_first, block.init):
                    self._run(block.init)
            self._run(block.body)

    def _match(self, match: MatchBuffer) -> None:
        self.matches[match.buffer] = match.source, [self.scalar(each, "int64") for each in match.corner]
        self.scope.allocations[match.buffer] = self.scope.allocation(match.source)
        for size, extent in zip(reversed(match.buffer.shape), reversed(match.extents), strict=False):
            self._define(size, partial(self.scalar, extent))

        def index_after(axis: int | None = None) -> Value:
            """Of the region's corner, or of the next element along an axis, in all of the memory."""
            corner = list(match.corner)
            if axis is not None:
                corner[axis] = PrimCall("add", (corner[axis], Const(1, dtype_of(corner[axis]))), dtype_of(corner[axis]))
            first = self.elements(match.source, corner)[0][2]
            return self.shader.apply("div", first, lanes_of(match.source.dtype)[1])

        def stride_of(axis: int) -> Value:
            return self.shader.apply("sub", index_after(axis), index_after())

        self._define(match.buffer.offset, index_after)
        for axis, stride in enumerate(match.buffer.strides, -len(match.buffer.strides)):
            self._define(stride, partial(stride_of, axis))

    def _define(self, size: TvmNode, value: Callable[[], Value]) -> None:
        if isinstance(size, Var) and size not in self.values and size not in self.scope.numbers:
            self.values[size] = (self.shader.cast(value(), size.dtype),)
            self._matched_sizes.append(size)

    def _forget_matched_sizes(self, kept: int) -> None:
        """Another block may give the same variables other values."""
        while len(self._matched_sizes) > kept:
            del self.values[self._matched_sizes.pop()]

    def _store(self, store: BufferStore, predicate: TvmNode | None = None) -> None:
        s, waits = self.shader, self._in_lockstep and _stores_shared(store)
        if waits:
            s.barrier()
        with s.only_if(self._mask):
            values = self.lanes(store.value)
            if store.buffer in self.held:
                s.code.do("OpStore", self.held[store.buffer], values[0].id)
            else:
                elements = self.elements(store.buffer, store.indices)
                masks = self.lanes(predicate) if predicate else [None for _ in values]
                for element, each, mask in zip(elements, values, masks, strict=True):
                    with s.only_if(mask):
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

    @contextmanager
    def _shuffled(self, statement: TvmNode) -> Iterator[None]:
        """Every thread takes part in a statement's shuffles first, whether or not the statement applies to it."""
        shuffles = [] if self._is_serial else [each for each in statement.within if is_call(each, *_SHUFFLES)]
        for shuffle in shuffles:
            self.values[shuffle] = self._shuffle(shuffle)
        yield
        for shuffle in shuffles:
            del self.values[shuffle]

    def _shuffle(self, call: PrimCall) -> tuple[Value, ...]:
        """Through shared memory. A thread whose source lies outside its part of the warp keeps its own value."""
        s, (_, value, operand, width, _) = self.shader, call.operands
        own, count = s.constant("int32", 0), 1
        for axis in (f"threadIdx.{each}" for each in "xyz"):
            own = s.apply("add", own, s.apply("mul", s.cast(self._thread(axis), "int32"), count))
            count *= self._extents[axis]
        size, by = (s.cast(self.guarded(self._mask, each)[0], "int32") for each in (width, operand))
        lane = s.apply("bitwise_and", own, last := s.apply("sub", size, 1))
        operator = {"up": "sub", "down": "add", "xor": "bitwise_xor"}.get(call.name.rpartition("_")[2])
        other = s.apply(operator, lane, by) if operator else s.apply("bitwise_and", by, last)
        source = s.apply("add", s.apply("sub", own, lane), other)
        is_within = s.both(s.both(s.apply("ge", other, 0), s.apply("lt", other, size)), s.apply("lt", source, count))
        source, results = s.select(is_within, source, own), []
        for each in self.guarded(self._mask, value):
            slots = Allocation("shuffle", "shared", each.dtype, count)
            s.barrier()
            self.store(slots, each.dtype, own, each)
            s.barrier()
            results.append(self.load(slots, each.dtype, source))
        return tuple(results)

    def _with_reducer(self, reducer: ReduceScope) -> None:
        self._reducer = reducer
        self._run(reducer.body)

    def _reduce_across_threads(self, size: TvmNode, *operands: TvmNode) -> None:
        """The first thread of each group folds the group's values, and all of them take the result."""
        if self._reducer is None:
            raise CannotRun(f"T.{_ALLREDUCE} with no reducer")
        s, count, reducer = self.shader, integer(size), self._reducer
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
        slots = [(Allocation("allreduce", "shared", dtype, stride), dtype) for dtype in map(dtype_of, values)]
        takes_part = self.guarded(self._mask, condition)[0]
        for slot, value, identity in zip(slots, values, reducer.identities, strict=True):
            self.store(*slot, own, self.guarded(takes_part, value, partial(self.lanes, identity))[0])
        s.barrier()
        with s.only_if(s.apply("eq", own, first)), ExitStack() as loops:
            other = own
            for stop, step in steps:
                other = s.apply(
                    "add", other, loops.enter_context(s.counting(*(s.like(own, n) for n in (0, stop, step))))
                )
            loops.enter_context(s.only_if(s.apply("ne", other, own)))
            for slot, a, b in zip(slots, reducer.left, reducer.right, strict=True):
                self.values[a], self.values[b] = (self.load(*slot, own),), (self.load(*slot, other),)
            for slot, result in zip(slots, [self.scalar(each) for each in reducer.results], strict=True):
                self.store(*slot, own, result)
        s.barrier()
        with s.only_if(self._mask):
            for slot, target in zip(slots, targets, strict=True):
                element = expect(target, BufferLoad)
                self.store(*self.elements(element.buffer, element.indices)[0], self.load(*slot, first))
        s.barrier()


def on_chip(buffer: BufferVar, scope: HostScope) -> Allocation:
    """Inside a kernel, all memory that is not shared is a thread's own."""
    if buffer.scope.startswith("warp"):
        raise CannotRun(f"memory of scope {buffer.scope}")
    return Allocation(
        buffer.name, "shared" if _is_shared(buffer) else "local", buffer.dtype, scope.declared_length(buffer)
    )


def _is_shared(buffer: BufferVar) -> bool:
    return buffer.scope.startswith("shared")


def _stores_shared(node: TvmNode) -> bool:
    return isinstance(node, BufferStore) and _is_shared(node.buffer)


_STATEMENTS: dict[type[TvmNode], Callable[[KernelTranslator, Any], None]] = {
    Seq: KernelTranslator._sequence,
    Bind: KernelTranslator._bind,
    AllocBuffer: KernelTranslator._alloc,
    DeclBuffer: KernelTranslator._declare_buffer,
    If: KernelTranslator._if,
    For: KernelTranslator._for,
    While: KernelTranslator._while,
    SBlock: KernelTranslator._block,
    MatchBuffer: KernelTranslator._match,
    BufferStore: KernelTranslator._store,
    ReduceScope: KernelTranslator._with_reducer,
}
