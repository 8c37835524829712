"""The trace of a schedule: its primitives, and the function as each one leaves it."""

import importlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes


class ScheduleTrace(NamedTuple):
    module: Any
    """What it starts from."""
    trace: Any
    function: str
    """Its name in that module."""
    record: str = ""
    """Where it is in a database, in words."""

    @property
    def lines(self) -> list[str]:
        return [str(each) for each in self.trace.as_python(False)]

    def replayed(self) -> Iterator[tuple[str, Any]]:
        """Each primitive that changes the function, with what it leaves."""
        states = []

        def keep_state(_instruction: Any, _inputs: Any, _attributes: Any, decision: Any) -> Any:
            states.append(schedule.mod[self.function])
            return decision

        with passes.paused():
            schedule = registry.import_tvm().s_tir.Schedule(self.module)
            self.trace.apply_to_schedule(schedule, False, keep_state)
        states.append(schedule.mod[self.function])
        for line, before, after in zip(self.lines, states[:-1], states[1:], strict=True):
            if not before.body.same_as(after.body):
                yield re.sub(r"^[\w, ]+ = ", "", line), after


def trace_of(before: Any, after: Any, name: str, events: list[passes.PassEvent]) -> ScheduleTrace | None:
    """That of the schedule which made one version of a function from the other."""
    for event in reversed(events):
        if event.schedule is not None and event.schedule.trace is not None:
            for variable, function in event.schedule.mod.functions.items():
                if function.body.same_as(after.body):
                    module = registry.import_tvm().IRModule(event.functions)
                    return ScheduleTrace(module, event.schedule.trace, str(variable.name_hint))
        elif event.tuning is not None and any(each.same_as(before) for each in event.functions.values()):
            return _in_database(event.tuning, before, name)
    return None


def _in_database(source: passes.TuningSource, function: Any, name: str) -> ScheduleTrace | None:
    """As MetaScheduleApplyDatabase looks it up."""
    database = source.database
    if database is None:
        if source.work_dir is None or not source.work_dir.is_dir():
            return None
        databases = importlib.import_module("tvm.s_tir.meta_schedule.database")
        database = databases.JSONDatabase(work_dir=str(source.work_dir), allow_missing=False)
    normalise: Any = registry.get("tvm.s_tir.meta_schedule.normalize_mod")
    module = normalise(function)
    if (record := database.query_tuning_record(module, source.target, name)) is None:
        return None
    return ScheduleTrace(module, record.trace, "main", _place_of(record, database))


def _place_of(record: Any, database: Any) -> str:
    seconds = [float(each) for each in record.run_secs or ()]
    timed = f", timed at {sum(seconds) / len(seconds):.3g} s" if seconds else ""
    with suppress(AttributeError, OSError, LookupError, ValueError):  # Only a JSONDatabase has a file.
        file = Path(str(database.path_tuning_record))
        own = json.loads(json.dumps(record.as_json()))[:2]
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if json.loads(line)[1][:2] == own:
                return f"the record on line {number} of {file.name}{timed}"
    with suppress(RuntimeError):  # Not every database can list its records.
        for index, each in enumerate(database.get_all_tuning_records()):
            if each.same_as(record):
                return f"record {index} of the database's get_all_tuning_records(){timed}"
    return f"the database's best record for this function{timed}"
