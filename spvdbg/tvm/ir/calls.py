"""Makes a Call of the launches of one call of a TIR function, or of a function of the Relax VM."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer, linked
from spvdbg.comparison.run import Call, Place
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.stages.nodes import (
    BufferStore,
    BufferVar,
    CannotRun,
    DeclBuffer,
    MatchBuffer,
    PrimFunc,
    TvmNode,
    expect,
    is_call,
    unwrapped,
)
from spvdbg.stages.program import called_kernel, typed
from spvdbg.stages.saved import Argument, Stage, Stages, Tensor
from spvdbg.stages.scope import HostScope
from spvdbg.tvm import registry
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.watching.contents import agree
from spvdbg.tvm.watching.launch_log import RecordedLaunch, Snapshot, VmCall
from spvdbg.tvm.watching.replay import Replays


class NoDefinition(Exception):
    """The message says why some launches can't be compared with one."""


class CallBuilder:
    """Give it the launches of one call. It makes a case of them, with the function's arguments and results in it."""

    def __init__(self, launches: Sequence[RecordedLaunch], places: Sequence[Place], replays: Replays) -> None:
        self._launches, self._places, self._replays = launches, places, replays
        self._last = {handle: each for launch in launches for handle, each in (launch.buffers or {}).items()}
        self._got: dict[Tensor, Array] = {}
        self._shared: dict[Argument, Tensor] = {}
        """For the copy of an input that is also an output, that input itself."""
        self._case, self.names = replays.chained(launches)
        self._buffers = dict(self._case.buffers)

    def build(self, device: DeviceInfo, of_vm: VmCall | None = None) -> Call:
        kernel, size = self._launches[0].kernel, (of_vm or self._launches[0].host_call).size
        if (history := kernel.history) is None:
            raise NoDefinition("kernels from a library have no definitions to be compared with")
        if size != len(self._launches) or not all(each.finished for each in self._launches):
            raise NoDefinition("a call that did not finish, or whose results are over the budget, can't be compared")
        function = kernel.name
        try:
            function = of_vm.function if of_vm else history.hosts[kernel.name]
            arguments = tuple(self._of_graph(of_vm, history) if of_vm else self._of_function(history, function))
            stages = Stages(function, arguments, tuple(self._got), history.standards(function))
        except CannotRun as obstacle:
            raise NoDefinition(
                f"{function} can't be compared with its definition: the oracle can't run {obstacle}"
            ) from None
        except registry.UNKNOWN_LAYOUT as error:
            raise NoDefinition(f"this TVM's IR of {function} can't be read ({type(error).__name__}: {error})") from None
        in_place = None
        if self._shared:
            in_place = replace(stages, arguments=tuple(self._shared.get(each, each) for each in arguments))
        case = replace(self._case, buffers=linked(self._buffers))
        got = {tensor.buffer: values for tensor, values in self._got.items()}
        all_stages, last = partial(_all_stages, history, function), partial(history.last_graph, function)
        return Call(case, self._places, device, got, stages, all_stages, last, in_place)

    def _result(self, handle: int, dtype: str, shape: tuple[int, ...]) -> Tensor:
        if self._last[handle].after.size < (wanted := typed(dtype, shape)).nbytes:
            raise CannotRun("a call whose result is larger than what was recorded of it")
        buffer = self._buffers[name := self.names[handle]]
        if buffer.memory is None and buffer.nbytes == wanted.nbytes:
            self._buffers[name] = Buffer.of(wanted.within(buffer.contents()))
        else:
            name = f"{buffer.memory or name}[0:{wanted.size}]"
            self._buffers[name] = replace(wanted, memory=buffer.memory or self.names[handle])
        self._got[tensor := Tensor(name, dtype, shape)] = wanted.within(self._last[handle].after)
        return tensor

    def _added(self, name: str, dtype: str, shape: tuple[int, ...], contents: Array) -> Tensor:
        """A tensor that no launch is given."""
        self._buffers[name := f"{name}-of-call"] = Buffer.of(typed(dtype, shape).within(contents))
        return Tensor(name, dtype, shape)

    def _of_graph(self, call: VmCall, history: History) -> Iterator[Argument]:
        def given(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [given(f"{name}_{at}", each) for at, each in enumerate(value)]
            if isinstance(value, Snapshot):
                return self._added(name, value.dtype or "", value.shape or (), value.before)
            return value

        if call.obstacle or call.results is None or not history.has_graph(call.function):
            raise CannotRun(call.obstacle or "a call that did not return, or whose graph it has not seen")
        yield from (given(f"in{index}", each) for index, each in enumerate(call.arguments))
        for index, result in enumerate(call.results):
            dtype, shape, left = result.dtype or "", result.shape or (), self._last.get(result.handle)
            is_new = all(each.buffer != self.names.get(result.handle) for each in self._got)
            if left and is_new and left.after.size >= result.after.size and agree(left.after, result.after):
                self._result(result.handle, dtype, shape)
            else:  # It is an argument, a constant, or a view of another result.
                self._got[self._added(f"out{index}", dtype, shape, result.after)] = typed(dtype, shape).within(
                    result.after
                )

    def _of_function(self, history: History, function: str) -> Iterator[Argument]:
        host, calls = history.launches_in(function)
        scope, handles, written = HostScope(), dict[TvmNode, int](), set[TvmNode]()
        declared: dict[TvmNode, TvmNode] = {each.buffer: each.data for each in host.all_of(DeclBuffer)}
        for launch in self._launches:
            operands = next((each.operands[1:] for each in calls if called_kernel(each) == launch.kernel.name), ())
            scope.match(operands[len(launch.handles) :], launch.numbers)
            given = [_parameter_behind(each, declared) for each in operands[: len(launch.handles)]]
            handles = dict(zip(given, launch.handles, strict=False)) | handles
            written.update(given[slot] for slot in self._replays.written_slots(launch))
        parameters = expect(host, PrimFunc).parameters
        # A pass may have dropped every store to an output.
        written.update(parameters[at] for at in _outputs_of(history.standards(function)[0].functions[function]))
        for buffer in (each for each in parameters if each in handles and isinstance(each, BufferVar)):
            pattern, shape = buffer.shape, self._last[handles[buffer]].shape or ()
            scope.match(pattern, shape if len(shape) == len(pattern) else ())
        outputs = [handles[each] for each in parameters if each in written and each in handles]
        if len(set(outputs)) < len(outputs):
            raise CannotRun("a call that is given one buffer for two of its outputs")
        for index, parameter in enumerate(parameters):
            if not isinstance(parameter, BufferVar):
                yield scope.evaluate(parameter)
                continue
            dtype, shape = parameter.dtype, scope.shape(parameter.shape)
            if parameter not in handles:
                # No kernel is given it, so what they compute has to be right whatever it holds.
                ones = np.ones_like(typed(dtype, shape).contents())
                tensor = self._added(f"{parameter.name}-as-ones{index}", dtype, shape, ones)
                if parameter in written:
                    self._got[tensor] = ones
                yield tensor
            elif parameter in written:
                yield self._result(handles[parameter], dtype, shape)
            elif handles[parameter] in outputs:
                name = self.names[handles[parameter]]
                copy = self._added(f"{parameter.name}{index}", dtype, shape, self._buffers[name].contents())
                self._shared[copy] = Tensor(name, dtype, shape)
                yield copy
            else:
                yield Tensor(self.names[handles[parameter]], dtype, shape)


def _all_stages(history: History, function: str) -> tuple[Stage, ...]:
    try:
        return tuple((history.graph_stages if history.has_graph(function) else history.function_stages)(function))
    except registry.UNKNOWN_LAYOUT as error:
        raise CannotRun(f"this TVM's IR ({type(error).__name__}: {error})") from None


@lru_cache(maxsize=512)
def _outputs_of(definition: TvmNode) -> list[int]:
    """The indices of the parameters that it stores to, itself or through a part of one."""
    sources: dict[TvmNode, TvmNode] = {each.buffer: each.data for each in definition.all_of(DeclBuffer)}
    sources |= {each.buffer: each.source for each in definition.all_of(MatchBuffer)}
    stored = {_parameter_behind(each.buffer, sources) for each in definition.all_of(BufferStore)}
    return [at for at, each in enumerate(expect(definition, PrimFunc).parameters) if each in stored]


def _parameter_behind(operand: TvmNode, declared: Mapping[TvmNode, TvmNode]) -> TvmNode:
    while is_call(operand, "buffer_data") or operand in declared:
        operand = declared.get(operand) or unwrapped(operand, "buffer_data")
    return operand
