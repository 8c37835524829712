"""Keeps what each of TVM's passes was given and left. That costs a reference to each function, and no copy."""

import atexit
import importlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from spvdbg.stages.names import SCHEDULE
from spvdbg.tvm import registry
from spvdbg.tvm.watching.compiling import CompileWatch

_APPLIES_A_DATABASE = "MetaScheduleApplyDatabase"
_MOST_EVENTS = 4096  # about 15 builds


class TuningSource(NamedTuple):
    """Where MetaScheduleApplyDatabase takes schedules from."""

    target: Any
    database: Any = None
    work_dir: Path | None = None
    """If no database is current, the pass opens the one in this folder."""


@dataclass(eq=False)
class PassEvent:
    """The start or the end of a pass."""

    name: str | None
    """The pass that has been running up to here. None outside every pass."""
    functions: Any
    """TVM's map from names to functions. A pass that changes it has to copy it, since this holds on to it."""
    start: "PassEvent | None" = None
    """For an end."""
    schedule: Any = None
    """One that is made here, of these functions."""
    tuning: TuningSource | None = None
    """For a pass that starts here."""
    config: Any = None
    """For a start: the options of its PassContext."""


_events: deque[PassEvent] = deque(maxlen=_MOST_EVENTS)
_running: list[tuple[str, PassEvent]] = []
_disabled: list[str] = []
_pauses: list[None] = []
_database_passes: deque[tuple[Any, TuningSource]] = deque(maxlen=64)
"""The PassInfo of each, which is all that an instrument is told of a pass."""
watches: list[CompileWatch] = []
"""That of the test at hand, if there is one."""


def _before(module: Any, info: Any) -> None:
    if not _pauses:
        outer, name = _running[-1][0] if _running else None, str(info.name)
        config = registry.import_tvm().transform.PassContext.current().config
        _events.append(PassEvent(outer, module.functions, config=config))
        if name == _APPLIES_A_DATABASE:
            _events[-1].tuning = _tuning_source(info)
        # FuseTIR does its work in FuseTIRInner, by which nobody knows it.
        _running.append((outer if outer and name == f"{outer}Inner" else name, _events[-1]))
        for watch in watches:
            watch.begin("pass", name, module)


def _tuning_source(info: Any) -> TuningSource:
    made = (source for each, source in _database_passes if each.same_as(info))
    source = next(made, TuningSource(registry.import_tvm().target.Target.current()))
    return source._replace(database=importlib.import_module("tvm.s_tir.meta_schedule").Database.current())


def new_database_pass(make: registry.Function, work_dir: str | None, *arguments: Any) -> Any:
    """It keeps the target that is current when it is made."""
    made, target = make(work_dir, *arguments), registry.import_tvm().target.Target.current()
    _database_passes.append((made.info, TuningSource(target, work_dir=Path(work_dir).absolute() if work_dir else None)))
    return made


def _after(module: Any, info: Any) -> None:
    for watch in () if _pauses else watches:
        watch.end(str(info.name))
    while _running and not _pauses:  # A pass that raised never ended.
        name, start = _running.pop()
        if str(info.name) in (name, f"{name}Inner"):
            _events.append(PassEvent(name, module.functions, start))
            return


@cache
def _instrument() -> Any:
    hooks = {"run_before_pass": staticmethod(_before), "run_after_pass": staticmethod(_after)}
    return registry.import_tvm().instrument.pass_instrument(type("Spvdbg", (), hooks))()


def instrument_current_context() -> None:
    context = registry.import_tvm().transform.PassContext.current()
    if not list(context.instruments):  # Overriding would restart the user's own.
        context.override_instruments([_instrument()])
        # The default context outlives the interpreter, and would then free a Python function.
        atexit.register(context.override_instruments, [])
    _running.clear()


def new_context(
    construct: registry.Function,
    context: Any,
    opt_level: int = 2,
    required_pass: Any = None,
    disabled_pass: Any = None,
    instruments: Any = None,
    config: Any = None,
) -> None:
    """In place of PassContext's constructor, since a context inherits nothing from the one around it."""
    own = [each for each in instruments or () if not each.same_as(_instrument())]
    construct(context, opt_level, required_pass, [*(disabled_pass or ()), *_disabled], [*own, _instrument()], config)


def new_schedule(construct: registry.Function, schedule: Any, *arguments: Any, **keywords: Any) -> None:
    """A schedule that the user writes outside any pass is a stage too. Of any other, the trace is kept."""
    construct(schedule, *arguments, **keywords)
    if not _pauses:
        _events.append(start := PassEvent(None, schedule.mod.functions, schedule=schedule))
        if not _running:
            _schedules.append((start, schedule))


_schedules: deque[tuple[PassEvent, Any]] = deque(maxlen=64)


@contextmanager
def without(name: str) -> Iterator[None]:
    _disabled.append(name)
    try:
        outer = registry.import_tvm().transform.PassContext.current()
        with type(outer)(outer.opt_level, outer.required_pass, outer.disabled_pass, None, dict(outer.config)):
            yield
    finally:
        _disabled.pop()


@contextmanager
def paused() -> Iterator[None]:
    _pauses.append(None)
    try:
        yield
    finally:
        _pauses.pop()


def forget_events() -> None:
    """Between builds that have nothing to do with each other. The work after each build grows with their number."""
    _events.clear()
    _schedules.clear()
    _running.clear()


def names_so_far() -> set[str]:
    return {each.name for each in _events if each.name} | {name for name, _ in _running}


def so_far() -> list[PassEvent]:
    """Taken when a build ends."""
    ends = {start: PassEvent(SCHEDULE, schedule.mod.functions, start) for start, schedule in _schedules}
    return [each for event in _events for each in (event, ends.get(event)) if each]


def leading_to(built: Any, events: list[PassEvent]) -> list[PassEvent]:
    """The events on the way to these functions. Other builds may lie between them, and inside them."""
    known, kept = _handles(built.values()), set()
    for event in reversed(events):
        if event.start is not None:
            before, after = _handles(event.start.functions.values()), _handles(event.functions.values())
            if not known.isdisjoint(after - before) or (after and after <= before and after <= known):
                known |= before | after
                kept |= {event, event.start}
    return [each for each in events if each in kept]


def _handles(functions: Iterable[Any]) -> set[int]:
    return {each.__chandle__() for each in functions}


def is_same(first: Any, second: Any) -> bool:
    """But for attributes, which change nothing that is run."""
    has_same_body = first.body.same_as(second.body) and first.params.same_as(second.params)
    return bool(has_same_body or importlib.import_module("tvm_ffi").structural_equal(first, second))
