"""The stages of each function of one build, from the log of its passes."""

import importlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from spvdbg.stages.host.program import kernel_calls
from spvdbg.stages.nodes import CannotRun, GlobalVar, PrimCall, TvmNode
from spvdbg.stages.saved import Primitive, Stage
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.convert import IrConverter, kind_of
from spvdbg.tvm.ir.traces import ScheduleTrace, trace_of

INSERTS_BARRIERS = "s_tir.ThreadSync"
SPLITS_OFF_KERNELS = "tirx.SplitHostDevice"
LOWERING = ("tirx.", "s_tir.")  # How the names of the passes that lower TIR begin
_DEFINING = ("DispatchSampling", "DispatchSortScan", "LegalizeOps")  # They say what operators mean.
_ONLY_FOR_THE_HOST = "tirx.disable_assert"
_KINDS_OF_SHARED_MEMORY = 3
_PACKED_FUNCTION = 1  # TVM's calling convention for host code that only unpacks arguments and launches
_LAST_GRAPH_PASS = "VMShapeLower"  # From here on, shapes are worked out by calls of the VM's own.


class Version(NamedTuple):
    name: str | None
    functions: dict[str, Any]
    has_barriers: bool = False
    was_skipped: bool = False


class History:
    def __init__(self, built: Any, target: Any, events: list[passes.PassEvent]) -> None:
        self._built, self.target, self._events = built, target, events
        self.convert = IrConverter()
        self._graph_versions: dict[str, list[Version]] = {}
        self._standards: dict[str, tuple[Stage, ...]] = {}

    @cached_property
    def _modules(self) -> list[Version]:
        """All functions after each event. TVM lowers host and device code apart, and they are kept together here."""
        versions: list[Version] = []
        functions: dict[str, Any] = {}
        last = passes.PassEvent(None, self._built)
        for event in [*passes.leading_to(self._built, self._events), last]:
            now = by_name(event.functions)
            changed = {
                key: each
                for key, each in now.items()
                if not (key in functions and each.same_as(functions[key]))
                and (each.attrs or {}).get("calling_conv") != _PACKED_FUNCTION
            }
            if changed or (event.name == INSERTS_BARRIERS and event.start):
                functions = functions | changed
                name = event.name if versions else None
                if versions and name and versions[-1].name == name:  # only what a pass leaves in the end is a stage
                    versions.pop()
                versions.append(Version(name, functions))
        return versions

    @cached_property
    def hosts(self) -> dict[str, str]:
        """By its name, the function that launches each kernel."""
        final = self._modules[-1].functions
        kernels = {str(each.name_hint) for each in self._built}
        stems = {kernel: re.sub(r"_kernel(_?\d+)?$", "", kernel) for kernel in kernels}
        symbols = {str((each.attrs or {}).get("global_symbol", name)): name for name, each in final.items()}
        return {
            kernel: host
            for kernel, stem in stems.items()
            if (host := symbols.get(stem, stem)) in final.keys() - kernels
        }

    @property
    def config(self) -> dict[str, object]:
        """The options that its kernels were lowered with, as a PassContext takes them."""
        last: Any = next((each.config for each in reversed(self._events) if each.config is not None), {})
        return {str(name): _plain(value) for name, value in last.items() if name != _ONLY_FOR_THE_HOST}

    def launches_in(self, function: str) -> tuple[TvmNode, list[PrimCall]]:
        """The function as it is once its kernels are split off, and its calls of them."""
        host = self.convert(self._modules[-1].functions[function])
        return host, kernel_calls(host)

    def standards(self, function: str) -> tuple[Stage, ...]:
        """Its definition, and each pass that loses precision on purpose with the stage before it."""
        if function not in self._standards:
            is_graph = self.has_graph(function)
            versions = self.graph_versions(function) if is_graph else self.versions_of(function)
            lossy = [at for at, each in enumerate(versions) if at and Stage(each.name, {}).is_lossy]
            indices = sorted({0, *lossy, *(at - 1 for at in lossy)})
            stages = (self.graph_stage(function, at) if is_graph else self.stage_of(versions[at]) for at in indices)
            self._standards[function] = tuple(stages)
        return self._standards[function]

    def last_graph(self, entry: str) -> Stage:
        return self.graph_stage(entry, len(self.graph_versions(entry)) - 1)

    def versions_of(self, function: str) -> list[Version]:
        """A TIR function and its kernels, each time that a pass changes them."""
        family = [function, *(kernel for kernel, host in self.hosts.items() if host == function)]
        modules = self._lifetime(function)
        synchronised = _where_barriers_come(modules, family)
        kept: list[Version] = []
        for at, module in enumerate(modules):
            own = {name: module.functions[name] for name in family if name in module.functions}
            if synchronised is None and len(own) > 1 and kept:
                kept.append(Version(INSERTS_BARRIERS, kept[-1].functions, True, was_skipped=True))
                synchronised = at - 1
            if not kept or at == synchronised or functions_differ(kept[-1].functions, own):
                kept.append(Version(module.name, own, synchronised is not None and at >= synchronised))
        return kept

    def _lifetime(self, function: str) -> list[Version]:
        """Since it has had as many parameters as it has in the end."""
        count, kept = len(self._modules[-1].functions[function].params), []
        for module in reversed(self._modules):
            if (
                (each := module.functions.get(function)) is None
                or kind_of(each) != "PrimFunc"
                or len(each.params) != count
            ):
                break
            kept.append(module)
        return kept[::-1]

    def function_stages(self, function: str) -> Iterator[Stage]:
        versions = self.versions_of(function)
        for index, version in enumerate(versions):
            stage = replace(self.stage_of(version), script=_script(version.functions))
            with suppress(*registry.UNKNOWN_LAYOUT):  # A trace that can't be replayed leaves the schedule as one stage.
                if index and (trace := self._trace_between(function, versions[index - 1], version)):
                    stage = replace(stage, record=trace.record)
                    stage = replace(stage, primitives=tuple(self._primitives(function, trace)))
            yield stage

    def trace_behind(self, function: str, index: int) -> ScheduleTrace | None:
        """If that stage of a TIR function is the work of a schedule."""
        if self.has_graph(function):
            return None
        return self._trace_between(function, *self.versions_of(function)[index - 1 : index + 1])

    def _trace_between(self, function: str, before: Version, after: Version) -> ScheduleTrace | None:
        if (after.name or "").startswith(LOWERING):
            return None
        return trace_of(before.functions[function], after.functions[function], function, self._events)

    def _primitives(self, function: str, trace: ScheduleTrace) -> Iterator[Primitive]:
        for line, left in trace.replayed():
            yield Primitive(line, self.convert(left), script_of(left))

    def stage_of(self, version: Version) -> Stage:
        """Without its script, which is slow to print."""
        converted = {name: self.convert(each) for name, each in version.functions.items()}
        return Stage(version.name, converted, has_barriers=version.has_barriers, was_skipped=version.was_skipped)

    def has_graph(self, entry: str) -> bool:
        return (function := self._modules[-1].functions.get(entry)) is not None and kind_of(function) == "Function"

    @cached_property
    def has_graphs(self) -> bool:
        return bool(_graphs(self._modules[-1].functions))

    def graph_versions(self, entry: str) -> list[Version]:
        """Each time that a Relax function changes, since its weights were bound, bundled or given as integers."""
        if entry not in self._graph_versions:
            kept = self._graph_versions[entry] = []
            for module in takewhile(lambda each: each.name != _LAST_GRAPH_PASS, self._modules):
                if kept and _signature(kept[-1].functions[entry]) != _signature(module.functions[entry]):
                    kept.clear()
                if entry in module.functions and (not kept or self._graph_differs(kept[-1], module)):
                    kept.append(module)
        return self._graph_versions[entry]

    def _graph_differs(self, old: Version, new: Version) -> bool:
        """A TIR function that is fused into another has no stages of its own, so it counts as part of the graph."""
        if functions_differ(_graphs(old.functions), _graphs(new.functions)):
            return True
        pairs = ((each, new.functions[name]) for name, each in old.functions.items() if name not in self._launching)
        return any(
            one is not other and not passes.is_same(one, other) for one, other in pairs if kind_of(one) == "PrimFunc"
        )

    @cached_property
    def _launching(self) -> set[str]:
        return set(self.hosts.values())

    def graph_stages(self, entry: str) -> Iterator[Stage]:
        for index, version in enumerate(self.graph_versions(entry)):
            stage = self.graph_stage(entry, index)
            graphs = _graphs({name: each for name, each in version.functions.items() if name in stage.functions})
            unfused = {name: each for name, each in graphs.items() if not (each.attrs or {}).get("Primitive")}
            yield replace(stage, script=_script(unfused))

    def graph_stage(self, entry: str, index: int) -> Stage:
        """TIR functions stay as they were defined, since they have stages of their own."""
        kept = self.graph_versions(entry)
        is_legal = any(each.name == "LegalizeOps" for each in kept[: index + 1])
        defining = () if is_legal else takewhile(lambda each: each.name in _DEFINING, kept[index + 1 :])
        last = [kept[index], *defining][-1]
        functions = last.functions if is_legal or last.name == "LegalizeOps" else legalised(last.functions, entry)
        if index == 0:  # In a later stage, such a mismatch is the doing of the pass that left it.
            _check_result_types(kept[index].functions[entry], functions[entry])
        defined = self._defined(functions)
        called = {entry: self.convert(functions[entry])}
        for name in (names := [entry]):
            for each in called[name].all_of(GlobalVar):
                if each.name not in called:
                    called[each.name] = self.convert(defined(each.name))
                    names.append(each.name)
        return Stage(kept[index].name, called)

    def _defined(self, functions: dict[str, Any]) -> Callable[[str], Any]:
        def defined(name: str) -> Any:
            function = functions[name]
            is_built = kind_of(function) == "PrimFunc" and name in self._launching
            lifetime = self._lifetime(name) if is_built else []
            is_within = any(each.functions[name].same_as(function) for each in lifetime)
            return lifetime[0].functions[name] if is_within else function

        return defined


def _plain(option: Any) -> object:
    """A pass's options are an object, which a PassContext makes of a dict."""
    fields = getattr(getattr(option, "__tvm_ffi_type_info__", None), "fields", None)
    return {each.name: getattr(option, each.name) for each in fields} if fields else option


def _check_result_types(graph: Any, legal: Any) -> None:
    """Else a pass that keeps the declared type, and does without the wrong rule, would be accused of changing it."""
    declared, given = (re.findall(r'dtype="(\w+)"', str(each.body.ty)) for each in (graph, legal))
    if len(declared) == len(given) and declared != given:
        raise CannotRun(f"a graph of {', '.join(declared)} that LegalizeOps makes one of {', '.join(given)}")


def _where_barriers_come(modules: list[Version], family: list[str]) -> int | None:
    """The pass runs once for each kind of memory, and other passes may lie between those runs."""
    runs = [at for at, each in enumerate(modules) if each.name == INSERTS_BARRIERS]

    def own(at: int) -> dict[str, Any]:
        return {name: modules[at].functions[name] for name in family if name in modules[at].functions}

    inserting = [at for at in runs if at and functions_differ(own(at - 1), own(at))]
    return max(inserting) if inserting else min(runs[-_KINDS_OF_SHARED_MEMORY:], default=None)


def _signature(graph: Any) -> list[str]:
    """Versions that have the same can be run on the same arguments. One type of float can stand for another."""
    dtypes = (str(getattr(each.ty, "dtype", "")) for each in graph.params)
    return [re.sub(r"b?float(16|32|64)", "float", each) for each in dtypes]


def _graphs(functions: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in functions.items() if kind_of(each) == "Function"}


def functions_differ(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return old.keys() != new.keys() or not all(passes.is_same(old[name], new[name]) for name in old)


def by_name(functions: Any) -> dict[str, Any]:
    return {str(variable.name_hint): each for variable, each in functions.items()}


def module_of(functions: dict[str, Any], entry: str) -> Any:
    """A function with those that it calls. A TIR function's kernels are all that is kept with it."""
    tvm = registry.import_tvm()
    if kind_of(functions[entry]) != "Function":
        return tvm.IRModule(functions)
    called = {entry: tvm.ir.GlobalVar(entry)}
    for name in (names := [entry]):
        if kind_of(functions[name]) == "Function":
            found = tvm.relax.analysis.all_global_vars(functions[name])
            names += [each.name_hint for each in found if each.name_hint not in called]
            called |= {each.name_hint: each for each in found}
    return tvm.IRModule({variable: functions[name] for name, variable in called.items()})


def legalised(functions: dict[str, Any], entry: str) -> dict[str, Any]:
    """Operators have no meaning of their own here: they are what LegalizeOps makes of them."""
    # A user's pass may have been put in the pipeline by wrapping `relax.transform.LegalizeOps`.
    transforms = importlib.import_module("tvm.relax.transform.transform")
    with passes.paused():
        module = transforms.LegalizeOps()(module_of(functions, entry))
    return by_name(module.functions)


def _script(functions: dict[str, Any]) -> str:
    return "\n\n".join(map(script_of, functions.values()))


def script_of(function: Any) -> str:
    """The attributes repeat the whole target on one line, and the comments are imports."""
    text = re.sub(r"(?m)^(#| *[TR]\.func_attr\().*\n", "", function.script())
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", text).strip()
