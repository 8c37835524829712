"""The worker's end: the functions that the hunt calls in another process, where TVM may crash or hang."""

import difflib
import gc
import os
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from spvdbg.errors import SpvdbgError
from spvdbg.hunt.judging.examining import Compilable, NotSurveyed, ProgramExaminer, loaded
from spvdbg.hunt.judging.results import Habitat, Judged, NoFault, PassPath, Route, TvmSetUp, WorkerAnswer, WrittenUp
from spvdbg.hunt.judging.translated import is_named
from spvdbg.hunt.programs.frames import PLAIN
from spvdbg.hunt.programs.graphs import GraphProgram
from spvdbg.hunt.programs.kernels import KernelProgram
from spvdbg.hunt.programs.pipelines import OPTIONAL_PASSES, SCHEDULES, TrialPipeline
from spvdbg.hunt.programs.script import with_imports
from spvdbg.hunt.programs.stream import TrialProgram
from spvdbg.hunt.programs.terms import INPUT, TrialTerm
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.reproducing.own_passes import import_file
from spvdbg.tvm.reproducing.runner import ScriptRunner
from spvdbg.tvm.reproducing.wrong_values import ReproOptions

_SCRIPT_TRIES = 10
"""The program has been shrunk already, so its script needs little more."""


@dataclass
class _Prepared:
    examiner: ProgramExaminer
    options: ReproOptions


_states: list[_Prepared] = []


def answer(function: str, *arguments: Any) -> WorkerAnswer:
    try:
        value = globals()[function](*arguments)
    except SpvdbgError as error:
        value = SpvdbgError(str(error))
    own = psutil.Process()
    seconds = sum(map(_cpu_seconds, [own, *own.children(recursive=True)]))
    return WorkerAnswer(value, seconds, any(each.examiner.may_be_corrupt for each in _states))


def _cpu_seconds(process: psutil.Process) -> float:
    try:
        times = process.cpu_times()
    except psutil.Error:  # It has just ended.
        return 0.0
    return float(times.user + times.system + times.children_user + times.children_system)


def prepare(files: Sequence[Path], only_pass: str | None, crash_folder: Path) -> TvmSetUp:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The hunt decides.
    os.environ.setdefault("TVM_NUM_THREADS", "1")
    # Few shaders come twice, and they would crowd the user's own out of the cache.
    os.environ.setdefault("MESA_SHADER_CACHE_DISABLE", "true")
    registry.import_tvm()
    for file in files:
        import_file(file)
    # A script that loads the user's files changes TVM for every later one in the same process.
    options = ReproOptions(files, _SCRIPT_TRIES, None if files else ScriptRunner())
    _states.append(_Prepared(ProgramExaminer(crash_folder, only_pass), options))
    gc.freeze()  # Else each full collection goes through all that TVM has imported.
    return _states[0].examiner.set_up


def _loaded(program: TrialProgram) -> Compilable:
    return loaded(with_imports(program.source), program.arguments)


def judge(program: TrialProgram, route: Route, only_compiles: bool, cut_off: PassPath = ()) -> Judged:
    _states[0].examiner.cut_off = cut_off
    try:
        if only_compiles:
            _states[0].examiner.compile(_loaded(program))
            return NoFault("unchecked")
        return _states[0].examiner.judge(_loaded(program), route)
    except NotSurveyed as stopped:
        return stopped.judged
    except Exception as error:  # One program that spvdbg stumbles over is no reason to end a night's hunt.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return NoFault("failed", f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"[:200])


def write_up(program: TrialProgram, route: Route) -> WrittenUp | None:
    try:
        return _states[0].examiner.write_up(_loaded(program), _states[0].options, route)
    except NotSurveyed:
        return None


def habitat_of(wanted: str) -> Habitat:
    seen: set[str] = set()
    for habitat, program in _samples():
        with suppress(NotSurveyed):  # The pass may have run all the same, or be the one that stopped.
            _states[0].examiner.lowered(_loaded(program))
        seen |= passes.names_so_far()
        if any(is_named(each, wanted) for each in seen):
            watch = _states[0].examiner.last_watch
            return habitat._replace(cut_off=watch.cut_off_for(wanted) if watch else ())
    alike = difflib.get_close_matches(wanted, sorted(seen), 3)
    hint = f" Did you mean {' or '.join(alike)}?" if alike else ""
    raise SpvdbgError(
        f"TVM runs no pass named {wanted}.{hint} For a pass of your own, give --import a file that puts it in TVM's "
        "pipeline."
    )


def _samples() -> Iterator[tuple[Habitat, TrialProgram]]:
    """The smallest program of each sort."""
    x = TrialTerm(INPUT, np.ones((2, 2), np.float32))
    yield Habitat(), KernelProgram((x,), PLAIN, 1, "int32")
    graph = GraphProgram(TrialTerm("add", x.values + x.values, "R.add({0}, {1})", (x, x)), TrialPipeline())
    yield Habitat(False), graph
    for each in OPTIONAL_PASSES:
        yield Habitat(False, each.name), replace(graph, pipeline=TrialPipeline(optional=(each,)))
    for name in SCHEDULES:
        yield Habitat(False, name), replace(graph, pipeline=TrialPipeline(schedule=name))
