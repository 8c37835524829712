"""Groups recorded launches into the calls of TIR and Relax functions that made them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case
from spvdbg.stages.nodes import (
    BufferVar,
    CannotRun,
    DeclBuffer,
    For,
    If,
    PrimFunc,
    TvmNode,
    While,
    expect,
    is_call,
    unwrapped,
)
from spvdbg.stages.program import called_kernel, typed
from spvdbg.stages.saved import Argument, Stage, Stages, Tensor
from spvdbg.stages.scope import HostScope
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.watching.launch_log import RecordedCall, RecordedLaunch, Snapshot
from spvdbg.tvm.watching.replay import Replays


@dataclass(frozen=True, eq=False)
class FunctionCall:
    history: History
    function: str
    launches: Sequence[RecordedLaunch]
    of_vm: RecordedCall | None = None

    def stages(self) -> tuple[Stage, ...]:
        return tuple((self.history.graph_stages if self.of_vm else self.history.function_stages)(self.function))


def function_calls(launches: Sequence[RecordedLaunch]) -> Iterator[FunctionCall]:
    """A function's kernels are launched one after another. If a loop launches them, it is taken to be called once."""

    def caller(launch: RecordedLaunch) -> tuple[History | None, str | None]:
        history = launch.kernel.history
        return history, history.hosts.get(launch.kernel.name) if history else None

    for (history, function), group in groupby(launches, caller):
        if history and function:
            made, (host, calls) = list(group), history.launches_in(function)
            count = len(made) if any(isinstance(each, For | If | While) for each in host.within) else len(calls) or 1
            yield from (FunctionCall(history, function, made[at : at + count]) for at in range(0, len(made), count))


def vm_call(call: RecordedCall) -> FunctionCall | None:
    """None if it did not return, or its graph is not known."""
    history = call.launches[0].kernel.history if call.launches and call.results is not None else None
    is_known = history and history.has_graph(call.function) and all(each.finished for each in call.launches)
    return FunctionCall(history, call.function, call.launches, call) if history and is_known else None


class CallCase:
    """A call's launches as a case, with the function's arguments and results among its buffers."""

    def __init__(self, call: FunctionCall, replays: Replays) -> None:
        if not all(each.finished for each in call.launches):
            raise CannotRun("a call whose launches did not all finish")
        self._call = call
        case, self.names = replays.chained(call.launches)
        self._buffers = dict(case.buffers)
        self._written = {handle for each in call.launches for handle in replays.writes(each)}
        self._last = {handle: each for launch in call.launches for handle, each in (launch.buffers or {}).items()}
        self.made_up: list[str] = []
        self.results: dict[Tensor, int] = {}
        """With the handle of each."""
        self._arguments = tuple(self._of_graph(call.of_vm) if call.of_vm else self._of_function())
        self.case: Case = replace(case, buffers=linked(self._buffers))

    def with_stages(self, stages: tuple[Stage, ...]) -> Stages:
        return Stages(self._call.function, self._arguments, tuple(self.results), stages)

    @property
    def observed(self) -> dict[str, Array]:
        """What the device left in the results."""
        return {
            each.buffer: typed(each.dtype, each.shape).within(self._last[handle].after)
            for each, handle in self.results.items()
        }

    def _result(self, handle: int, dtype: str, shape: tuple[int, ...]) -> Tensor:
        if handle not in self.names or self._last[handle].after.size < (wanted := typed(dtype, shape)).nbytes:
            raise CannotRun("a call whose result is not one that a launch wrote")
        buffer = self._buffers[name := self.names[handle]]
        if buffer.memory is None and buffer.nbytes == wanted.nbytes:
            self._buffers[name] = Buffer.of(wanted.within(buffer.contents()))
        else:
            name = f"{buffer.memory or name}[0:{wanted.size}]"
            self._buffers[name] = replace(wanted, memory=buffer.memory or self.names[handle])
        self.results[tensor := Tensor(name, dtype, shape)] = handle
        return tensor

    def _added(self, name: str, buffer: Buffer) -> str:
        self._buffers[name := f"{name}-of-call"] = buffer
        return name

    def _of_graph(self, call: RecordedCall) -> Iterator[Argument]:
        def given(name: str, value: Any) -> Any:
            if isinstance(value, str):
                raise CannotRun(f"a function that is given {value}")
            if isinstance(value, list):
                return [given(f"{name}_{at}", each) for at, each in enumerate(value)]
            if not isinstance(value, Snapshot):
                return value
            dtype, shape = value.dtype or "", value.shape or ()
            return Tensor(self._added(name, Buffer.of(typed(dtype, shape).within(value.before))), dtype, shape)

        yield from (given(f"in{index}", each) for index, each in enumerate(call.arguments))
        for result in call.results or ():
            self._result(result.handle, result.dtype or "", result.shape or ())

    def _of_function(self) -> Iterator[Argument]:
        host, calls = self._call.history.launches_in(self._call.function)
        scope, handles = HostScope(), dict[TvmNode, int]()
        declared: dict[TvmNode, TvmNode] = {each.buffer: each.data for each in host.all_of(DeclBuffer)}
        for launch in self._call.launches:
            operands = next((each.operands[1:] for each in calls if called_kernel(each) == launch.kernel.name), ())
            scope.match(operands[len(launch.handles) :], launch.numbers)
            for operand, handle in zip(operands, launch.handles, strict=False):
                handles.setdefault(_parameter_behind(operand, declared), handle)
        parameters = expect(host, PrimFunc).parameters
        for buffer in (each for each in parameters if each in handles and isinstance(each, BufferVar)):
            pattern, shape = buffer.shape, self._last[handles[buffer]].shape or ()
            scope.match(pattern, shape if len(shape) == len(pattern) else ())
        given = [handles[each] for each in parameters if each in handles]
        if any(given.count(each) > 1 for each in self._written):
            raise SharedOutput("a call whose output is also another of its arguments")
        for parameter in parameters:
            if not isinstance(parameter, BufferVar):
                yield scope.evaluate(parameter)
                continue
            dtype, shape = parameter.dtype, scope.shape(parameter.shape)
            if parameter not in handles:
                # No kernel is given it, so what they compute has to be right whatever it holds.
                ones = Buffer.of(np.ones_like(typed(dtype, shape).contents()))
                self.made_up.append(parameter.name)
                yield Tensor(self._added(f"{parameter.name}{len(self._buffers)}", ones), dtype, shape)
            elif handles[parameter] in self._written:
                yield self._result(handles[parameter], dtype, shape)
            else:
                yield Tensor(self.names[handles[parameter]], dtype, shape)


class SharedOutput(CannotRun):
    """A definition assumes that its buffers don't overlap. If they do, it is the caller that is suspect."""


def _parameter_behind(operand: TvmNode, declared: Mapping[TvmNode, TvmNode]) -> TvmNode:
    while is_call(operand, "buffer_data") or operand in declared:
        operand = declared.get(operand) or unwrapped(operand, "buffer_data")
    return operand
