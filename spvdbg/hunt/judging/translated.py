"""Runs for the Survey where no SPIR-V is generated: the oracle's translation of a stage stands in for TVM's shaders."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer
from spvdbg.comparison.lockstep import Lockstep
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.run import Call, Place, Run
from spvdbg.devices.device import Reference
from spvdbg.stages.host.graph import Graph, passed
from spvdbg.stages.host.program import Program, typed
from spvdbg.stages.nodes import CannotRun, PrimFunc, RelaxFunction, expect
from spvdbg.stages.saved import Argument, Stage, Stages, Tensor
from spvdbg.stages.translate import translate
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.calls import outputs_of
from spvdbg.tvm.ir.history import History

ENTRY = "main"
_GENERATOR = "target.build.vulkan"


class Given(NamedTuple):
    """A function's arguments."""

    arguments: tuple[Argument, ...]
    buffers: Mapping[str, Buffer]


class StageWindow(NamedTuple):
    """The stages of a function that are compared: the first stands for its definition."""

    function: str
    first: int
    last: int


class _ReachedGenerator(Exception):
    pass


def lowered(build: Callable[[], object]) -> History:
    """Lets TVM compile as far as the SPIR-V generator, which it need not have."""
    found = []

    def stop(functions: Any, target: Any) -> None:
        found.append(History(functions.functions, target, passes.so_far()))
        raise _ReachedGenerator

    with registry.replaced(_GENERATOR, stop):
        try:
            build()
        except Exception:  # TVM changes its type on the way out.
            if not found:
                raise
    if not found:
        raise CannotRun("a program that launches no kernel")
    return found[0]


def is_named(name: str | None, wanted: str) -> bool:
    """`tirx.` and its like may be left out."""
    return name is not None and wanted in (name, name.rpartition(".")[2])


def windows(history: History, only_pass: str | None) -> Iterator[StageWindow]:
    """Each function's whole way, or only each place where that pass changes it. The graph comes first."""
    functions = [*([ENTRY] if history.has_graph(ENTRY) else []), *sorted(set(history.hosts.values()))]
    for function in functions:
        versions = history.graph_versions(function) if history.has_graph(function) else history.versions_of(function)
        if only_pass is None:
            yield StageWindow(function, 0, len(versions) - 1)
        else:
            changes = (at for at, each in enumerate(versions) if at and is_named(each.name, only_pass))
            yield from (StageWindow(function, at - 1, at) for at in changes)


def as_given(values: Sequence[Any]) -> Given:
    arguments: list[Argument] = []
    buffers = {}
    for at, each in enumerate(values):
        if isinstance(each, np.ndarray):
            buffers[f"in{at}"] = Buffer.of(typed(each.dtype.name, each.shape).within(np.ascontiguousarray(each)))
        arguments.append(Tensor(f"in{at}", each.dtype.name, each.shape) if isinstance(each, np.ndarray) else each)
    return Given(tuple(arguments), buffers)


class _Listing(Program):
    """Notes each call of a TIR function."""

    def __init__(self, stage: Stage, buffers: Mapping[str, Buffer]) -> None:
        super().__init__(stage, buffers)
        self.calls: dict[int, tuple[object, Sequence[Argument]]] = {}
        """By the index of its first launch."""

    def call(self, callee: str | PrimFunc, arguments: Sequence[Argument]) -> None:
        self.calls[len(self.kernels)] = callee, arguments
        super().call(callee, arguments)


def calls_in(history: History, given: Given, reference: Reference) -> dict[str, Given]:
    """What each function is first called with. Raises CannotRun."""
    if not history.has_graph(ENTRY):
        return {ENTRY: given}
    stage = history.last_graph(ENTRY)
    listing, graph = _Listing(stage, given.buffers), expect(stage.functions[ENTRY], RelaxFunction)
    pairs = zip(graph.parameters, given.arguments, strict=True)
    Graph(listing).results_of(graph, [passed(listing, parameter.name, each) for parameter, each in pairs])
    names, found = {function: name for name, function in stage.functions.items()}, {ENTRY: given}
    for launch in Lockstep(listing.case, reference, DeviceOracle(reference)):
        with suppress(KeyError):
            callee, arguments = listing.calls[launch.index]
            contents = (
                launch.before.view(each.buffer).copy() if isinstance(each, Tensor) else each for each in arguments
            )
            found.setdefault(names[callee], _with_types_of(arguments, as_given(list(contents))))  # type: ignore[index]
    return found


def _with_types_of(arguments: Sequence[Argument], stored: Given) -> Given:
    """Booleans and float8 are stored as integers."""
    pairs = zip(arguments, stored.arguments, strict=True)
    retyped = (
        replace(own, buffer=each.buffer) if isinstance(own, Tensor) and isinstance(each, Tensor) else each
        for own, each in pairs
    )
    return Given(tuple(retyped), stored.buffers)


def translated_run(history: History, window: StageWindow, given: Given, first_launch: int, reference: Reference) -> Run:
    """Of the window's last stage, as a call of its first. Raises CannotRun."""
    function, is_graph = window.function, history.has_graph(window.function)

    def stage(index: int) -> Stage:
        if not is_graph:
            return history.stage_of(history.versions_of(function)[index])
        try:
            return history.graph_stage(function, index)
        except registry.UNKNOWN_LAYOUT:
            raise CannotRun("a graph that TVM can't legalise") from None

    def all_stages() -> tuple[Stage, ...]:
        every = (history.graph_stages if is_graph else history.function_stages)(function)
        return tuple(every)[window.first : window.last + 1]

    first, last = stage(window.first), stage(window.last)
    standards = (
        history.standards(function) if window.last > window.first + 1 else (first, *([last] if last.is_lossy else []))
    )
    written = [] if is_graph else outputs_of(history.standards(function)[0].functions[function])
    outputs = tuple(each for at, each in enumerate(given.arguments) if at in written and isinstance(each, Tensor))
    stages = Stages(function, given.arguments, outputs, standards)
    program = translate(stages, last, given.buffers)
    stages, case = replace(stages, results=tuple(program.results)) if is_graph else stages, program.case
    outcomes = list(reference.stream(case))
    names = [each.buffer for each in stages.results]
    if not (outcome := reference.run(case, kept=names)).ok and not outcome.faults:
        raise CannotRun(f"it to the end: {outcome.message}")
    got: dict[str, Array] = {name: outcome.buffers[name] for name in names} if outcome.ok else {}
    places = [Place(first_launch + at) for at in range(len(case.launches))]
    calls = [Call(case, places, reference.info, got, stages, all_stages, lambda: last)] if places and got else []
    return Run(case, reference.info, outcomes, places, calls=calls, is_translated=True)
