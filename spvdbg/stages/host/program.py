"""Turns a call of a TIR function into launches. The host's part, around the kernels, is worked out here."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from spvdbg import limits
from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer, Span, linked, span_of
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.spirv.reflect import Triple
from spvdbg.stages.dtypes import bits_of, is_under_a_byte, lanes_of, stored_as
from spvdbg.stages.host.transposes import Transposed, as_transposed, can_read_source
from spvdbg.stages.kernels.independence import holds_large_nest
from spvdbg.stages.kernels.statements import (
    KernelTranslator,
    Statement,
    TooLarge,
    can_run_serially,
    must_run_serially,
    on_chip,
)
from spvdbg.stages.kernels.tensor_cores import without_intrinsics
from spvdbg.stages.nodes import (
    AllocBuffer,
    Bind,
    BufferVar,
    CannotRun,
    Const,
    DeclBuffer,
    For,
    If,
    PrimCall,
    PrimFunc,
    SBlock,
    Seq,
    StringImm,
    TvmNode,
    expect,
    is_call,
    thread_loops,
    unwrapped,
)
from spvdbg.stages.saved import Argument, Stage, Tensor
from spvdbg.stages.scope import Allocation, HostScope

_LAUNCHING = ("tvm_call_packed", "call_ffi_kernel")
_MOST_HOST_STEPS = 1_000_000
_LOGGED_STATEMENTS = 4096


class Translated(NamedTuple):
    launch: Launch
    statements: Mapping[int, Statement]
    log: str | None

    def statement_at(self, position: int) -> Statement | None:
        """The one that an instruction of its shader comes from, or that it guards."""
        instruction, ends = self.launch.shader.instructions[position], list(self.statements)
        newest = max((instruction.result or 0, *instruction.ids))
        return self.statements[ends[min(bisect(ends, newest), len(ends) - 1)]] if ends else None


class Clobber(NamedTuple):
    """A tensor is written over one that is still needed."""

    live: str
    writer: str
    storage: str
    reader: str

    def __str__(self) -> str:
        return f"{self.live} and {self.writer} share the bytes of {self.storage}, though {self.reader} needs the first."


class Program:
    """A case in the making, on top of the buffers of another."""

    def __init__(self, stage: Stage, buffers: Mapping[str, Buffer], logged: bool = False) -> None:
        self.stage, self._given, self._logged = stage, buffers, logged
        self._buffers: dict[str, Buffer] = {}
        self.kernels: list[Translated] = []
        self.results: list[Tensor] = []
        self.rounds_by_hand = False
        self.has_packed_access = False
        """To elements that share bytes."""
        self.clobbers: list[Clobber] = []
        self.was_serialised = False
        """Some threads ran one after another, so a race between them would not show."""
        self._steps = 0
        self._writers = Counter[str]()
        """How many kernels have written each memory."""
        self._transposes: dict[str, Transposed] = {}
        """By their buffers, the results of transposing a tensor that no kernel had written."""

    @property
    def case(self) -> Case:
        limits.BUFFER_BYTES.check(sum(each.nbytes for each in self._buffers.values() if not each.memory), "A stage")
        return Case(linked(self._buffers), tuple(each.launch for each in self.kernels))

    @property
    def statements(self) -> list[Statement]:
        return [each for kernel in self.kernels for each in kernel.statements.values()]

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_HOST_STEPS or len(self.kernels) > limits.LAUNCHES.most:
            raise CannotRun(f"over {_MOST_HOST_STEPS:,} steps on the host")

    def add(self, name: str, buffer: Buffer) -> str:
        if min(buffer.shape, default=1) < 1:
            raise CannotRun(f"{name}, which has no elements")
        unique = name if name not in self._buffers and name not in self._given else f"{name}'{len(self._buffers)}"
        self._buffers[unique] = buffer
        return unique

    def allocate(self, name: str, dtype: str, shape: tuple[int, ...]) -> Tensor:
        buffer = typed(dtype, shape)
        if is_under_a_byte(dtype):  # Storing an element reads the rest of its byte.
            buffer = Buffer.of(np.zeros(buffer.shape, np.uint8))
        return Tensor(self.add(name, buffer), dtype, shape)

    def view(self, name: str, of: Tensor, offset: int = 0) -> Tensor:
        """A buffer of exactly the tensor's size, so that an overrun shows."""
        outer = self._buffers.get(of.buffer) or self._given[of.buffer]
        memory, inner = outer.memory or of.buffer, typed(of.dtype, of.held_shape)
        self._buffers.setdefault(memory, self._given.get(memory, outer))
        if offset < 0 or offset + inner.nbytes > outer.nbytes:
            raise CannotRun(f"{name}, which needs {inner.nbytes:,} bytes and is given {outer.nbytes - offset:,}")
        return replace(of, buffer=self.add(name, replace(inner, memory=memory, offset=outer.offset + offset)))

    def memory_of(self, tensor: Tensor) -> Buffer:
        return self._buffers[tensor.buffer]

    def contents_of(self, given: Tensor) -> Array:
        """Of a view of an argument, before any launch."""
        view = self._buffers[given.buffer]
        return view.within(self._buffers[view.memory or given.buffer].contents())

    def span(self, buffer: str) -> Span:
        return span_of(self._buffers, buffer)

    def call(self, callee: str | PrimFunc, arguments: Sequence[Argument]) -> None:
        """A model calls one function on like tensors in every layer, and for every token. It is translated once."""
        functions = self.stage.functions
        function = expect(functions[callee], PrimFunc) if isinstance(callee, str) else callee
        kernels = tuple((each, functions[each]) for each in _kernels_of(function) if each in functions)
        passed = [
            self._as_passed(function, *each, arguments) for each in zip(function.parameters, arguments, strict=True)
        ]
        tensors = (each.source if isinstance(each, Transposed) else each for each in passed)
        given = [each.buffer for each in tensors if isinstance(each, Tensor)]
        slots = {buffer: f"argument {index}" for index, buffer in enumerate(given)}
        general: list[Tensor | Transposed | float | None] = []
        for argument in passed:
            if isinstance(argument, Transposed):
                general.append(argument._replace(source=replace(argument.source, buffer=slots[argument.source.buffer])))
            elif isinstance(argument, Tensor):
                general.append(replace(argument, buffer=slots[argument.buffer]))
            else:
                general.append(argument if isinstance(argument, int | float) else None)
        stage = self.stage
        call = _translated_call(
            function, kernels, tuple(general), stage.has_barriers, stage.packs_upwards, self._logged
        )
        names = {slot: buffer for buffer, slot in slots.items()}
        names |= {own: self.add(own, buffer) for own, buffer in call._buffers.items()}
        for each in call.kernels:
            self.step()
            launch = replace(each.launch, bindings=tuple(names[view.buffer] for view in each.launch.views))
            self.kernels.append(Translated(launch, each.statements, each.log and names[each.log]))
            self._writers.update(self._memory_name(names[buffer]) for buffer in each.launch.writes)
        self.was_serialised |= call.was_serialised
        self.rounds_by_hand |= call.rounds_by_hand
        self.has_packed_access |= call.has_packed_access
        match passed:
            case [Tensor() as source, Tensor() as result] if self._is_fresh(source, result) and not self._logged:
                if transposed := as_transposed(function, source, result):
                    self._transposes[result.buffer] = transposed

    def _memory_name(self, buffer: str) -> str:
        return self._buffers[buffer].memory or buffer

    def _is_fresh(self, source: Tensor, result: Tensor) -> bool:
        """Whether no kernel has written the one, and only one has written the other, which is a whole memory."""
        return not self._writers[self._memory_name(source.buffer)] and self._writers[result.buffer] == 1

    def _as_passed(
        self, function: PrimFunc, parameter: TvmNode, argument: Argument, arguments: Sequence[Argument]
    ) -> Argument | Transposed:
        if not (isinstance(argument, Tensor) and (transposed := self._transposes.get(argument.buffer))):
            return argument
        memories = [self._memory_name(each.buffer) for each in arguments if isinstance(each, Tensor)]
        # Through another parameter, the function might write either.
        is_alone = memories.count(argument.buffer) == 1 and self._memory_name(transposed.source.buffer) not in memories
        is_current = is_alone and self._is_fresh(transposed.source, argument)
        return transposed if is_current and can_read_source(function, parameter, argument) else argument

    def drop_unread_transposes(self, results: Sequence[Tensor]) -> None:
        if not self._transposes:
            return
        users = Counter(view.buffer for each in self.kernels for view in each.launch.views)
        needed = {*(each.buffer for each in results), *(each.memory for each in self._buffers.values())}
        unread = {name for name in self._transposes if users[name] == 1 and name not in needed}
        self.kernels = [each for each in self.kernels if unread.isdisjoint(view.buffer for view in each.launch.views)]
        self._buffers = {name: each for name, each in self._buffers.items() if name not in unread}

    def translate_call(self, function: PrimFunc, arguments: Sequence[Tensor | Transposed | float | None]) -> None:
        scope = HostScope()
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            if isinstance(argument, Transposed):
                source = argument.source
                scope.allocations[parameter] = Allocation(source.buffer, "global", source.dtype, 0, argument.strides)
            elif isinstance(argument, Tensor):
                buffer = expect(parameter, BufferVar)
                scope.match((*buffer.shape, buffer.offset), (*argument.shape, argument.offset))
                scope.match(buffer.strides, _strides(argument.shape))
                scope.allocations[parameter] = Allocation(argument.buffer, "global", argument.dtype, 0)
            elif isinstance(argument, int | float):
                scope.numbers[parameter] = argument
        _Host(self, scope).run(function.body)

    def launch(
        self, body: TvmNode, scope: HostScope, outside: Sequence[BufferVar] = (), groups: Triple | None = None
    ) -> None:
        """`outside` has the shared and local buffers declared around it. `groups` are those that a host asks for."""
        body, log = without_intrinsics(body), None
        if self._logged:
            log = Allocation(
                self.add("log", Buffer.of(np.zeros(_LOGGED_STATEMENTS))), "global", "float64", _LOGGED_STATEMENTS
            )
        used = [each for each in outside if each in body.within] if outside else []

        def translated(allocate: Callable[[BufferVar], Allocation] | None) -> None:
            scope.allocations |= {each: allocate(each) if allocate else on_chip(each, scope) for each in used}
            kernel = KernelTranslator(body, scope, self.stage.has_barriers, allocate, log)
            kernel.packs_upwards = self.stage.packs_upwards
            launch = kernel.launch()
            self.has_packed_access |= bool(kernel.packed_reads or kernel.packed_writes)
            launch = replace(launch, groups=groups) if groups and not allocate else launch
            if math.prod(launch.groups):
                self.kernels.append(Translated(launch, kernel.statements, log.name if log else None))
            self.rounds_by_hand |= kernel.shader.rounds_by_hand

        try:
            if not must_run_serially(body):
                return translated(None)
        except TooLarge:
            if not can_run_serially(body):
                raise
        self.was_serialised |= bool(thread_loops(body))
        return translated(partial(self._in_order, scope))

    def _in_order(self, scope: HostScope, buffer: BufferVar) -> Allocation:
        """With no threads, a local buffer may carry values from one nest of loops to the next."""
        known = scope.allocations.get(buffer)
        return known if known and known.scope == "global" else self.allocation(buffer, scope)

    def allocation(self, buffer: BufferVar, scope: HostScope) -> Allocation:
        length = scope.declared_length(buffer)
        return Allocation(self.allocate(buffer.name, buffer.dtype, (length,)).buffer, "global", buffer.dtype, length)


@lru_cache(maxsize=512)
def _translated_call(
    function: PrimFunc,
    kernels: tuple[tuple[str, TvmNode], ...],
    arguments: tuple[Tensor | Transposed | float | None, ...],
    has_barriers: bool,
    packs_upwards: bool,
    logged: bool,
) -> Program:
    """Its only buffers are those that the function allocates."""
    program = Program(Stage(None, dict(kernels), has_barriers=has_barriers, packs_upwards=packs_upwards), {}, logged)
    program.translate_call(function, arguments)
    return program


def typed(dtype: str, shape: tuple[int, ...]) -> Buffer:
    """An unwritten buffer for a tensor of one of TVM's types."""
    if is_under_a_byte(dtype):
        return Buffer("uint8", ((math.prod(shape) * bits_of(dtype) + 7) // 8,))
    scalar, lanes = lanes_of(dtype)
    return Buffer(scalar if scalar == "bfloat16" else stored_as(dtype), (*shape, lanes) if lanes > 1 else shape)


def kernel_calls(node: TvmNode) -> list[PrimCall]:
    """Those within it. The operands of each are the kernel's name, its arguments and its extents."""
    return [each for each in node.within if is_call(each, *_LAUNCHING)]


def called_kernel(call: PrimCall) -> str:
    return expect(call.operands[0], StringImm).text


@lru_cache(maxsize=512)
def _kernels_of(function: PrimFunc) -> list[str]:
    return list(dict.fromkeys(map(called_kernel, kernel_calls(function))))


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class _Host:
    def __init__(self, program: Program, scope: HostScope) -> None:
        self._program, self._scope = program, scope
        self._on_chip: list[BufferVar] = []
        """Shared and local buffers that are declared outside the kernels that use them."""

    def run(self, node: TvmNode) -> None:
        program, scope = self._program, self._scope
        program.step()
        if isinstance(node, Seq):
            for each in node.items:
                self.run(each)
        elif isinstance(node, AllocBuffer) and node.buffer.scope != "global":
            self._on_chip.append(node.buffer)
        elif isinstance(node, AllocBuffer):
            scope.allocations[node.buffer] = program.allocation(node.buffer, scope)
        elif isinstance(node, DeclBuffer):
            scope.allocations[node.buffer] = scope.allocation(node.data)
        elif isinstance(node, Bind) and is_call(node.value, "buffer_data"):
            scope.allocations[node.variable] = scope.allocation(node.value)
        elif isinstance(node, Bind):
            scope.numbers[node.variable] = scope.evaluate(node.value)
        elif is_call(node, *_LAUNCHING):
            self._call_kernel(called_kernel(node), node.operands[1:])
        elif not isinstance(node, Const):
            self._run_nest(node)

    def _is_kernel(self, node: TvmNode) -> bool:
        if isinstance(node, For) and node.thread_axis:
            return True
        if thread_loops(node) or kernel_calls(node):
            return False
        return not (isinstance(node, SBlock) and holds_large_nest(node, self._scope))

    def _run_nest(self, node: TvmNode) -> None:
        scope = self._scope
        if self._is_kernel(node):
            self._program.launch(node, scope, self._on_chip)
        elif isinstance(node, If):
            if taken := node.then if scope.evaluate(node.condition) else node.otherwise:
                self.run(taken)
        elif isinstance(node, For):
            start, extent, step = scope.shape((node.start, node.extent, node.step))
            for scope.numbers[node.variable] in range(start, start + extent, step):
                self.run(node.body)
        elif isinstance(node, SBlock) and not node.init.items:
            scope.numbers.update({axis.variable: scope.evaluate(axis.value) for axis in node.axes})
            if scope.evaluate(node.predicate):
                self.run(node.buffers)
                self.run(node.body)
        else:
            raise CannotRun(f"{node.label} around a kernel")

    def _call_kernel(self, name: str, arguments: Sequence[TvmNode]) -> None:
        if name not in self._program.stage.functions:
            raise CannotRun(f"the packed function {name}")
        kernel, inner = expect(self._program.stage.functions[name], PrimFunc), HostScope()
        for parameter, argument in zip(kernel.parameters, arguments, strict=False):
            if parameter.dtype == "handle":
                inner.allocations[parameter] = self._passed_memory(argument)
            else:
                inner.numbers[parameter] = self._scope.evaluate(argument)
        given = zip(kernel.launch_axes, arguments[len(kernel.parameters) :], strict=False)
        extents = {axis: int(self._scope.evaluate(extent)) for axis, extent in given}
        x, y, z = (max(extents.get(f"blockIdx.{axis}", 1), 1) for axis in "xyz")  # as TVM's runtime has it
        self._program.launch(kernel.body, inner, groups=(x, y, z) if extents else None)

    def _passed_memory(self, pointer: TvmNode) -> Allocation:
        """All of a kernel's threads get the same pointer, even one to a buffer that was declared as local."""
        buffer, scope = unwrapped(pointer, "buffer_data"), self._scope
        if isinstance(buffer, BufferVar) and buffer in self._on_chip and buffer not in scope.allocations:
            scope.allocations[buffer] = self._program.allocation(buffer, scope)
        return scope.allocation(pointer)
