"""Makes a Call of the launches of one call of a TIR function, or of a function of the Relax VM."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case
from spvdbg.comparison.run import Call, Place
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.stages.dtypes import bits_of
from spvdbg.stages.host.packed import function_called, numbers_in, output_count
from spvdbg.stages.host.program import called_kernel, typed
from spvdbg.stages.nodes import (
    Bind,
    BufferLoad,
    BufferStore,
    BufferVar,
    CannotRun,
    DeclBuffer,
    MatchBuffer,
    PrimFunc,
    RelaxFunction,
    TvmNode,
    Var,
    expect,
    is_call,
    unwrapped,
    walk,
)
from spvdbg.stages.saved import Argument, PackedCall, Stage, Stages, Tensor
from spvdbg.stages.scope import Equation, HostScope
from spvdbg.tvm import registry
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.watching.contents import agree
from spvdbg.tvm.watching.launch_log import RecordedLaunch, RecordedPackedCall, Snapshot, VmCall
from spvdbg.tvm.watching.replay import Names, Replays


class NoDefinition(Exception):
    """The message says why some launches can't be compared with one."""


class CallBuilder:
    """Give it the launches of one call. It makes a case of them, with the function's arguments and results in it."""

    def __init__(self, launches: Sequence[RecordedLaunch], places: Sequence[Place], replays: Replays) -> None:
        self._launches, self._places, self._replays = launches, places, replays
        self.names: Names = {}
        self._buffers: dict[str, Buffer] = {}
        self._last: dict[int, Snapshot] = {}
        self._got: dict[Tensor, Array] = {}
        self._shared: dict[Argument, Tensor] = {}
        """For the copy of an input that is also an output, that input itself."""
        self.unseen_inputs: list[str] = []
        """Those that the definition reads and no kernel is given, if ones have to stand for their values."""

    def build(self, device: DeviceInfo, of_vm: VmCall | None = None) -> Call:
        kernel, size = self._launches[0].kernel, (of_vm or self._launches[0].host_call).size
        if (history := kernel.history) is None:
            raise NoDefinition("kernels from a library have no definitions to be compared with")
        if size != len(self._launches) or not all(each.finished for each in self._launches):
            raise NoDefinition("a call that did not finish, or whose results are over the budget, can't be compared")
        function = kernel.name
        try:
            function = of_vm.function if of_vm else history.hosts[kernel.name]
            outputs = _packed_functions(of_vm, history) if of_vm else {}
            recorded = [each for each in of_vm.packed_calls if each.function in outputs] if of_vm else []
            case, held = self._chained(recorded)
            arguments = tuple(self._of_graph(of_vm) if of_vm else self._of_function(history, function))
            packed = tuple(self._packed(at, each, outputs[each.function], held) for at, each in enumerate(recorded))
            stages = Stages(function, arguments, tuple(self._got), history.standards(function), packed)
        except CannotRun as obstacle:
            raise NoDefinition(
                f"{function} can't be compared with its definition: spvdbg can't run {obstacle}"
            ) from None
        except registry.UNKNOWN_LAYOUT as error:
            raise NoDefinition(f"this TVM's IR of {function} can't be read ({type(error).__name__}: {error})") from None
        in_place = None
        if self._shared:
            in_place = replace(stages, arguments=tuple(self._shared.get(each, each) for each in arguments))
        case = replace(case, buffers=linked(self._buffers))
        got = {tensor.buffer: values for tensor, values in self._got.items()}
        all_stages, last = partial(_all_stages, history, function), partial(history.last_graph, function)
        return Call(case, self._places, device, got, stages, all_stages, last, in_place)

    def _chained(self, packed_calls: Sequence[RecordedPackedCall]) -> tuple[Case, dict[Snapshot, str]]:
        """Without the launches that those make, which are compared with definitions of their own."""
        inner = {generation for each in packed_calls for generation in each.launches}
        if own := [at for at, each in enumerate(self._launches) if each.generation not in inner]:
            self._launches, self._places = [self._launches[at] for at in own], [self._places[at] for at in own]
        taken = [(each.launches.start, tensor) for each in packed_calls for tensor in each.tensors]
        case, self.names, held = self._replays.interrupted(self._launches, taken)
        self._buffers = dict(case.buffers)
        self._last = {handle: each for launch in self._launches for handle, each in (launch.buffers or {}).items()}
        return case, held

    def _result(self, tensor: Tensor, left: Array) -> Tensor:
        """`left` are the bytes that the device left in its buffer."""
        if left.size < (wanted := typed(tensor.dtype, tensor.held_shape)).nbytes:
            raise CannotRun("a call whose result is larger than what was recorded of it")
        buffer = self._buffers[tensor.buffer]
        if buffer.memory is None and buffer.nbytes == wanted.nbytes:
            self._buffers[tensor.buffer] = Buffer.of(wanted.within(buffer.contents()))
        else:
            memory = buffer.memory or tensor.buffer
            tensor = replace(tensor, buffer=f"{memory}[0:{wanted.size}]")
            self._buffers[tensor.buffer] = replace(wanted, memory=memory)
        self._got[tensor] = wanted.within(left)
        return tensor

    def _graph_result(self, name: str, value: Snapshot, buffer: str | None) -> None:
        """`buffer` is where the launches leave it. With none, it is an argument, a constant or a view."""
        dtype, shape = value.dtype or "", value.shape or ()
        taken = {self._buffers[each.buffer].memory or each.buffer for each in self._got}
        if buffer and (self._buffers[buffer].memory or buffer) not in taken:
            self._result(Tensor(buffer, dtype, shape), value.before)
        else:
            self._got[self._added(name, dtype, shape, value.before)] = typed(dtype, shape).within(value.before)

    def _added(self, name: str, dtype: str, shape: tuple[int, ...], contents: Array) -> Tensor:
        """A tensor that no launch is given."""
        self._buffers[name := f"{name}-of-call"] = Buffer.of(typed(dtype, shape).within(contents))
        return Tensor(name, dtype, shape)

    def _given(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._given(f"{name}_{at}", each) for at, each in enumerate(value)]
        if isinstance(value, Snapshot):
            return self._added(name, value.dtype or "", value.shape or (), value.after)
        return value

    def _of_graph(self, call: VmCall) -> Iterator[Argument]:
        yield from (self._given(f"in{index}", each) for index, each in enumerate(call.arguments))
        for index, result in enumerate(call.results or ()):
            left = self._last.get(result.handle)
            is_left = left and left.after.size >= result.after.size and agree(left.after, result.after)
            self._graph_result(f"out{index}", result, self.names[result.handle] if is_left else None)

    def _packed(self, index: int, call: RecordedPackedCall, outputs: int, held: Mapping[Snapshot, str]) -> PackedCall:
        reads, writes = [], []
        for at, tensor in enumerate(call.tensors):
            reads.append(is_input := at < len(call.tensors) - outputs)
            if is_input:
                self._graph_result(f"packed{index}_in{at}", tensor, held.get(tensor))
            is_kept = is_input and agree(tensor.before, tensor.after)
            writes.append(None if is_kept else self._given(f"packed{index}_out{at}", tensor))
        result = self._given(f"packed{index}_result", call.result)
        return PackedCall(call.function, tuple(numbers_in(call.operands)), tuple(reads), tuple(writes), result)

    def _of_function(self, history: History, function: str) -> Iterator[Argument]:
        host, calls = history.launches_in(function)
        scope, handles, written = HostScope(), dict[TvmNode, int](), set[TvmNode]()
        declared: dict[TvmNode, TvmNode] = {each.buffer: each.data for each in host.all_of(DeclBuffer)}
        sizes, scalars = list[Equation](), list[Equation]()
        for launch in self._launches:
            operands = next((each.operands[1:] for each in calls if called_kernel(each) == launch.kernel.name), ())
            scope.match(operands[len(launch.handles) :], launch.numbers)
            scalars += zip(operands[len(launch.handles) :], launch.numbers, strict=False)
            given = [_parameter_behind(each, declared) for each in operands[: len(launch.handles)]]
            handles = dict(zip(given, launch.handles, strict=False)) | handles
            written.update(given[slot] for slot in self._replays.written_slots(launch))
        parameters = expect(host, PrimFunc).parameters
        # A pass may have dropped every store to an output.
        definition = expect(history.standards(function)[0].functions[function], PrimFunc)
        written.update(parameters[at] for at in outputs_of(definition))
        for buffer in (each for each in parameters if each in handles and isinstance(each, BufferVar)):
            pattern, shape = buffer.shape, self._last[handles[buffer]].shape or ()
            if len(shape) == len(pattern):
                scope.match(pattern, shape)
                sizes += zip(pattern, shape, strict=True)
        scalars += (
            (each.value, scope.numbers[each.variable]) for each in host.all_of(Bind) if each.variable in scope.numbers
        )
        scope.solve(sizes, scalars)
        lengths = {each: self._last[handles[each]].after.size for each in parameters if each in handles}
        _guess_idle_sizes(scope, expect(host, PrimFunc), definition, lengths)
        outputs = [handles[each] for each in parameters if each in written and each in handles]
        if len(set(outputs)) < len(outputs):
            raise CannotRun("a call that is given one buffer for two of its outputs")
        for index, parameter in enumerate(parameters):
            seen = self._launches[0].host_call.other_arguments.get(index)
            if not isinstance(parameter, BufferVar):
                is_only_seen = parameter not in scope.numbers and isinstance(seen, int | float)
                yield seen if is_only_seen else scope.evaluate(parameter)
                continue
            dtype, shape = parameter.dtype, scope.shape(parameter.shape)
            if parameter not in handles and parameter not in written and isinstance(seen, Snapshot):
                yield self._added(f"{parameter.name}{index}", dtype, shape, seen.after)
                continue
            if parameter not in handles:
                # No kernel is given it, so what they compute has to be right whatever it holds.
                if index in _accessed(definition, BufferLoad):
                    self.unseen_inputs.append(parameter.name)
                ones = np.ones_like(typed(dtype, shape).contents())
                tensor = self._added(f"{parameter.name}-as-ones{index}", dtype, shape, ones)
                if parameter in written:
                    self._got[tensor] = ones
                yield tensor
                continue
            tensor = Tensor(self.names[handles[parameter]], dtype, shape, _offset_of(parameter, scope))
            if parameter in written:
                yield self._result(tensor, self._last[handles[parameter]].after)
            elif handles[parameter] in outputs:
                contents = self._buffers[tensor.buffer].contents()
                added = self._added(f"{parameter.name}{index}", dtype, tensor.held_shape, contents)
                self._shared[copy := replace(tensor, buffer=added.buffer)] = tensor
                yield copy
            else:
                yield tensor


def _offset_of(buffer: BufferVar, scope: HostScope) -> int:
    """One that reaches no kernel is taken as 0."""
    is_known = all(each in scope.numbers for each in buffer.offset.all_of(Var))
    return int(scope.evaluate(buffer.offset)) if is_known else 0


def _guess_idle_sizes(scope: HostScope, host: PrimFunc, definition: PrimFunc, lengths: Mapping[Any, int]) -> None:
    """No kernel is told a size that only limits a first index, such as a cache's pages. It is as many as fit.

    `lengths` are the bytes that were recorded of each parameter.
    """
    guesses: dict[TvmNode, int] = {}
    for at, buffer in enumerate(host.parameters):
        if isinstance(buffer, BufferVar) and at in _with_idle_size(definition) and buffer.shape[0] not in scope.numbers:
            row = math.prod(scope.shape(buffer.shape[1:]))
            if buffer in lengths and row:
                rows = (8 * lengths[buffer] // bits_of(buffer.dtype) - _offset_of(buffer, scope)) // row
                guesses[buffer.shape[0]] = min(rows, guesses.get(buffer.shape[0], rows))
    scope.match(guesses, guesses.values())


@lru_cache(maxsize=512)
def _with_idle_size(definition: PrimFunc) -> set[int]:
    """The indices of the parameters whose first extent is a variable that nothing is computed from."""
    buffers = {at: each for at, each in enumerate(definition.parameters) if isinstance(each, BufferVar) and each.shape}
    given = set(buffers.values())
    used = {child for node in definition.body.within if node not in given for child in node.children}
    used.update(walk(part for each in given for part in (*each.shape[1:], *each.strides, each.offset)))
    return {at for at, each in buffers.items() if isinstance(each.shape[0], Var) and each.shape[0] not in used}


def _packed_functions(call: VmCall, history: History) -> dict[str, int]:
    """Those that the graph is defined to call, each with the number of its outputs."""
    if call.obstacle or call.results is None or not history.has_graph(call.function):
        raise CannotRun(call.obstacle or "a call that did not return, or whose graph it has not seen")
    return _packed_outputs(history, call.function) if call.packed_calls else {}


@lru_cache(maxsize=16)
def _packed_outputs(history: History, entry: str) -> dict[str, int]:
    graphs = (each for each in history.standards(entry)[0].functions.values() if isinstance(each, RelaxFunction))
    kinds = {(name, output_count(each)) for each in walk(graphs) if (name := function_called(each))}
    if len(outputs := dict(kinds)) < len(kinds):
        raise CannotRun("a packed function that is called with different numbers of outputs")
    # A recorded call is known only by its place among those of its function.
    versions = list(takewhile(lambda each: each.name != "CallTIRRewrite", history.graph_versions(entry)))
    first, last = (_packed_bindings(history.convert(each.functions[entry])) for each in (versions[0], versions[-1]))
    for name, bindings in first.items():
        common = set(bindings) & set(last[name])
        if [each for each in bindings if each in common] != [each for each in last[name] if each in common]:
            raise CannotRun(f"calls of {name} that a pass has put in another order")
    return outputs


def _packed_bindings(graph: TvmNode) -> defaultdict[str, list[str]]:
    """For each packed function, the variables that its calls are bound to, in order."""
    bindings = defaultdict(list)
    for binding in graph.all_of(Bind):
        if name := function_called(binding.value):
            bindings[name].append(binding.variable.name)
    return bindings


def _all_stages(history: History, function: str) -> tuple[Stage, ...]:
    try:
        return tuple((history.graph_stages if history.has_graph(function) else history.function_stages)(function))
    except registry.UNKNOWN_LAYOUT as error:
        raise CannotRun(f"this TVM's IR ({type(error).__name__}: {error})") from None


def outputs_of(definition: TvmNode) -> list[int]:
    return _accessed(definition, BufferStore)


@lru_cache(maxsize=1024)
def _accessed(definition: TvmNode, access: type[BufferLoad] | type[BufferStore]) -> list[int]:
    """The indices of the parameters that it accesses so, itself or through a part of one."""
    sources: dict[TvmNode, TvmNode] = {each.buffer: each.data for each in definition.all_of(DeclBuffer)}
    sources |= {each.buffer: each.source for each in definition.all_of(MatchBuffer)}
    accesses = (each for each in definition.within if isinstance(each, access))
    used = {_parameter_behind(each.buffer, sources) for each in accesses}
    return [at for at, each in enumerate(expect(definition, PrimFunc).parameters) if each in used]


def _parameter_behind(operand: TvmNode, declared: Mapping[TvmNode, TvmNode]) -> TvmNode:
    while is_call(operand, "buffer_data") or operand in declared:
        operand = declared.get(operand) or unwrapped(operand, "buffer_data")
    return operand
