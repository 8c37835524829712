"""Turns a call of a TIR function into launches. The host's part, around the kernels, is worked out here."""

import math
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from spvdbg import limits
from spvdbg.case.buffers import Buffer, Span, linked, span_of
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.spirv.reflect import Triple
from spvdbg.stages.dtypes import lanes_of, stored_as
from spvdbg.stages.independence import holds_large_nest
from spvdbg.stages.kernel import Kernel, Statement, TooLarge, can_run_serially, must_run_serially, on_chip
from spvdbg.stages.nodes import CannotRun, Node
from spvdbg.stages.saved import Argument, Stage, Tensor
from spvdbg.stages.scope import Allocation, Scope

LAUNCHING = ("tvm_call_packed", "call_ffi_kernel")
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
        self.results: list[str] = []
        self.epsilon = 0.0
        self.clobbers: list[Clobber] = []
        self.was_serialised = False
        """Some threads ran one after another, so a race between them would not show."""
        self._steps = 0
        self._calls: dict[object, tuple[list[str], list[Translated]]] = {}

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
        return Tensor(self.add(name, typed(dtype, shape)), dtype, shape)

    def view(self, name: str, of: Tensor, offset: int = 0) -> Tensor:
        """A buffer of exactly the tensor's size, so that an overrun shows."""
        outer = self._buffers.get(of.buffer) or self._given[of.buffer]
        memory, inner = outer.memory or of.buffer, typed(of.dtype, of.shape)
        self._buffers.setdefault(memory, self._given.get(memory, outer))
        if offset < 0 or offset + inner.nbytes > outer.nbytes:
            raise CannotRun(f"{name}, which needs {inner.nbytes:,} bytes and is given {outer.nbytes - offset:,}")
        return replace(of, buffer=self.add(name, replace(inner, memory=memory, offset=outer.offset + offset)))

    def memory_of(self, tensor: Tensor) -> Buffer:
        return self._buffers[tensor.buffer]

    def span(self, buffer: str) -> Span:
        return span_of(self._buffers, buffer)

    def call(self, name: str, arguments: Sequence[Argument]) -> None:
        """A model calls one function on like tensors in every layer. It is translated once."""
        names = [each.buffer for each in arguments if isinstance(each, Tensor)]
        kinds = [replace(e, buffer=str(names.index(e.buffer))) if isinstance(e, Tensor) else e for e in arguments]
        if self._logged or (key := (name, repr(kinds))) not in self._calls:
            first = len(self.kernels)
            self._translate_call(name, arguments)
            self._calls[name, repr(kinds)] = names, self.kernels[first:]
            return
        earlier_names, kernels = self._calls[key]
        renamed = dict(zip(earlier_names, names, strict=True))
        for each in kernels:
            self.step()
            bindings = tuple(renamed.get(view.buffer, view.buffer) for view in each.launch.views)
            self.kernels.append(each._replace(launch=replace(each.launch, bindings=bindings)))

    def _translate_call(self, name: str, arguments: Sequence[Argument]) -> None:
        parameters, body = self.stage.functions[name].children
        scope, pairs = Scope(), list(zip(parameters.children, arguments, strict=True))
        for parameter, argument in pairs:
            if isinstance(argument, Tensor):
                shape, _, offset = parameter.children
                scope.match((*shape.children, offset), (*argument.shape, 0))
                scope.match(parameter.children[1].children, _strides(argument.shape))
                scope.allocations[parameter] = Allocation(argument.buffer, "global", argument.dtype, 0)
            elif isinstance(argument, int | float):
                scope.numbers[parameter] = argument
        _Host(self, scope).run(body)

    def launch(self, body: Node, scope: Scope, outside: Sequence[Node] = (), groups: Triple | None = None) -> None:
        """`outside` has the shared and local buffers declared around it. `groups` are those that a host asks for."""
        log = None
        if self._logged:
            log = Allocation(
                self.add("log", Buffer.of(np.zeros(_LOGGED_STATEMENTS))), "global", "float64", _LOGGED_STATEMENTS
            )
        used = [each for each in outside if each in body.within] if outside else []

        def translated(allocate: Callable[[Node], Allocation] | None) -> None:
            scope.allocations |= {each: allocate(each) if allocate else on_chip(each, scope) for each in used}
            kernel = Kernel(body, scope, self.stage.has_barriers, allocate, log)
            launch = kernel.launch()
            launch = replace(launch, groups=groups) if groups and not allocate else launch
            if math.prod(launch.groups):
                self.kernels.append(Translated(launch, kernel.statements, log.name if log else None))
            self.epsilon = max(self.epsilon, kernel.shader.epsilon)

        try:
            if not must_run_serially(body):
                return translated(None)
        except TooLarge:
            if not can_run_serially(body):
                raise
        self.was_serialised |= any(each.thread_axis for each in body.within)
        return translated(partial(self._in_order, scope))

    def _in_order(self, scope: Scope, buffer: Node) -> Allocation:
        """With no threads, a local buffer may carry values from one nest of loops to the next."""
        known = scope.allocations.get(buffer)
        return known if known and known.scope == "global" else self.allocation(buffer, scope)

    def allocation(self, buffer: Node, scope: Scope) -> Allocation:
        length = scope.declared_length(buffer)
        return Allocation(self.allocate(buffer.name, buffer.dtype, (length,)).buffer, "global", buffer.dtype, length)


def typed(dtype: str, shape: tuple[int, ...]) -> Buffer:
    """An unwritten buffer for a tensor of one of TVM's types."""
    scalar, lanes = lanes_of(dtype)
    return Buffer(scalar if scalar == "bfloat16" else stored_as(dtype), (*shape, lanes) if lanes > 1 else shape)


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class _Host:
    def __init__(self, program: Program, scope: Scope) -> None:
        self._program, self._scope = program, scope
        self._on_chip: list[Node] = []
        """Shared and local buffers that are declared outside the kernels that use them."""

    def run(self, node: Node) -> None:
        program, scope, children = self._program, self._scope, node.children
        program.step()
        if node.kind == "Seq":
            for each in children:
                self.run(each)
        elif node.kind == "Alloc" and children[0].value != "global":
            self._on_chip.append(children[0])
        elif node.kind == "Alloc":
            scope.allocations[children[0]] = program.allocation(children[0], scope)
        elif node.kind == "Declare" or (node.kind == "Bind" and children[1].calls("buffer_data")):
            scope.allocations[children[0]] = scope.allocation(children[1])
        elif node.kind == "Bind":
            scope.numbers[children[0]] = scope.evaluate(children[1])
        elif node.calls(*LAUNCHING):
            self._call_kernel(children[0].name, children[1:])
        elif node.kind != "Const":
            self._run_nest(node)

    def _run_nest(self, node: Node) -> None:
        scope, children = self._scope, node.children
        has_kernels = any(each.thread_axis or each.calls(*LAUNCHING) for each in node.within)
        if node.thread_axis or not (has_kernels or (node.kind == "Block" and holds_large_nest(node, scope))):
            self._program.launch(node, scope, self._on_chip)
        elif node.kind == "If":
            for each in children[1:2] if scope.evaluate(children[0]) else children[2:]:
                self.run(each)
        elif node.kind == "For":
            start, extent, step = scope.shape(children[1:4])
            for scope.numbers[children[0]] in range(start, start + extent, step):
                self.run(children[4])
        elif node.kind == "Block" and not children[3].children:
            scope.numbers |= {each.children[0]: scope.evaluate(each.children[2]) for each in children[1].children}
            for each in (children[2], children[4]) if scope.evaluate(children[0]) else ():
                self.run(each)
        else:
            raise CannotRun(f"{node.name or node.kind} around a kernel")

    def _call_kernel(self, name: str, arguments: Sequence[Node]) -> None:
        if name not in self._program.stage.functions:
            raise CannotRun(f"the packed function {name}")
        parameters, body = (kernel := self._program.stage.functions[name]).children
        inner = Scope()
        for parameter, argument in zip(parameters.children, arguments, strict=False):
            if parameter.dtype == "handle":
                inner.allocations[parameter] = self._scope.allocation(argument)
            else:
                inner.numbers[parameter] = self._scope.evaluate(argument)
        given = zip(kernel.name.split(), arguments[len(parameters.children) :], strict=False)
        extents = {axis: int(self._scope.evaluate(extent)) for axis, extent in given}
        x, y, z = (max(extents.get(f"blockIdx.{axis}", 1), 1) for axis in "xyz")  # as TVM's runtime has it
        self._program.launch(body, inner, groups=(x, y, z) if extents else None)
