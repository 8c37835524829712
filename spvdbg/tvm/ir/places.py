"""Says where a launch lies in the model's own terms: the call, the layer, the binding and the weights."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from spvdbg.comparison.run import Place
from spvdbg.stages.nodes import (
    Bind,
    BufferVar,
    CannotRun,
    GlobalVar,
    RelaxCall,
    RelaxFunction,
    Seq,
    TupleGetItem,
    Var,
    expect,
)
from spvdbg.tvm import registry
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.ir.layers import IN_A_LAYER, Layers, layer_of_weight
from spvdbg.tvm.ir.lineage import own_bindings
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import RecordedLaunch, Snapshot, VmCall

PLANS_MEMORY = "CallTIRRewrite"
"""From this pass on, a kernel's results are allocated apart from its call."""


class _Bound(NamedTuple):
    """A call of a TIR function."""

    variable: str = ""
    layer: str = ""
    """If the model was imported with its names."""


class _Names(NamedTuple):
    weights: dict[tuple[int, ...], str]
    """By the index of the parameter, and for a packed one the index within it."""
    bindings: dict[str, list[_Bound]]
    """For each TIR function, its calls in order."""


class Places:
    """Give it every launch, in order."""

    def __init__(self) -> None:
        self._names: dict[tuple[History, str], _Names] = {}
        self._functions: dict[tuple[CompiledKernel, str], tuple[_Names, str]] = {}
        self._call: VmCall | None = None
        self._weights: dict[int, str] = {}
        self._last_read: tuple[str, ...] = ()
        self._counts: Counter[str] = Counter()

    def of(self, launch: RecordedLaunch) -> Place:
        call = launch.vm_call
        if call is None:
            return Place(launch.generation)
        if (key := (launch.kernel, call.function)) not in self._functions:
            self._functions[key] = self._named(launch.kernel, call.function)
        names, function = self._functions[key]
        if call is not self._call:
            self._call, self._last_read, self._counts = call, (), Counter()
            given = ((handle, names.weights.get(path)) for path, handle in _handles(call.arguments, ()))
            self._weights = {handle: name for handle, name in given if name}
        read = tuple(dict.fromkeys(self._weights[each] for each in launch.handles if each in self._weights))
        self._last_read = read or self._last_read
        self._counts[function] += launch.starts_call
        binding, layer = next(iter(names.bindings.get(function, [])[self._counts[function] - 1 :]), _Bound())
        if layer:
            return Place(launch.generation, call.function, call.index, layer, binding, read, bool(read))
        layer = layer_of_weight(self._last_read[0]) if self._last_read else ""
        return Place(launch.generation, call.function, call.index, layer, binding, self._last_read, bool(read))

    def _named(self, kernel: CompiledKernel, entry: str) -> tuple[_Names, str]:
        """The names in the graph, and the kernel's function."""
        try:
            if (history := kernel.history) and history.has_graph(entry):
                if (history, entry) not in self._names:
                    self._names[history, entry] = _names_in(history, entry)
                return self._names[history, entry], history.hosts.get(kernel.name, "")
        except (CannotRun, *registry.UNKNOWN_LAYOUT):
            pass  # That costs only the names.
        return _Names({}, {}), ""


def _handles(value: Any, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], int]]:
    if isinstance(value, Snapshot):
        yield path, value.handle
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _handles(each, (*path, index))


def _names_in(history: History, entry: str) -> _Names:
    versions = list(takewhile(lambda each: each.name != PLANS_MEMORY, history.graph_versions(entry)))
    first, last = (each.functions[entry] for each in (versions[0], versions[-1]))
    # Without this attribute, nothing tells a weight from an input but a name such as layers_3_bias.
    inputs, function = (first.attrs or {}).get("num_input"), expect(history.convert(first), RelaxFunction)
    paths: dict[Var | BufferVar, tuple[int, ...]] = {each: (at,) for at, each in enumerate(function.parameters)}
    for binding in _bindings(function):
        if isinstance(item := binding.value, TupleGetItem) and isinstance(item.source, Var) and item.source in paths:
            paths[binding.variable] = (*paths[item.source], item.index)
    weights = {
        path: each.name
        for each, path in paths.items()
        if (IN_A_LAYER.match(each.name) if inputs is None else path[0] >= inputs)
    }
    layers, layer_of = Layers(history, entry), {}
    if layers.are_imported:
        outline = layers.outline(len(versions) - 1)
        layer_of = {history.convert(each.var): outline.layer_of(each.var) for each in own_bindings(last)}
    bindings = defaultdict(list)
    for binding in _bindings(expect(history.convert(last), RelaxFunction)):
        if isinstance(call := binding.value, RelaxCall) and call.callee.label.startswith("call_tir"):
            bound = _Bound(binding.variable.name, layer_of.get(binding.variable, ""))
            bindings[expect(call.operands[0], GlobalVar).name].append(bound)
    return _Names(weights, bindings)


def _bindings(function: RelaxFunction) -> list[Bind]:
    return [each for each in expect(function.body, Seq).items if isinstance(each, Bind)]
