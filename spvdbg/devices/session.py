"""The parent's end of a session: a case whose memories stay in a worker between steps, and outlive the worker."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from spvdbg.case.model import Case
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.devices.changes import Change, ChangeLog, Start, in_memory
from spvdbg.devices.outcome import Outcome, RunOptions, StepOutcome
from spvdbg.devices.stepper import BATCH_BYTES, Final, Lead, Report
from spvdbg.devices.unwritten import never_written, unwritten_elements
from spvdbg.devices.worker import SETUP_SECONDS, SessionGone, Worker, WorkerLost
from spvdbg.errors import SpvdbgError
from spvdbg.precision.stored import StoredErrors

_FIRST_BATCH, _LARGEST_BATCH = 4, 256
_BYTES_PER_SECOND = 20e6  # at the least, from a slow disk
_keys = itertools.count()

Refusal = Callable[[Launch], Report | None]
"""Why a launch must not be handed to the device."""
Watched = Callable[[int], bool]
"""Whether a launch, by its index, needs an outcome of its own. As a pass goes on, it may ask for fewer but no more."""


class Session:
    """Good for one call of `run`, `stream` or `follow`."""

    def __init__(self, worker: Worker, case: Case, handed: Case, options: RunOptions, refusal: Refusal) -> None:
        """`handed` is the case as the worker gets it."""
        self._worker, self._case, self._handed, self._options, self._refusal = worker, case, handed, options, refusal
        self._key, self._is_open, self._has_failed = next(_keys), False, False
        self._launch_at = {step: index for index, step in enumerate(case.launch_steps)}
        self._start = Start(case)
        self._setup_seconds = SETUP_SECONDS + sum(each.nbytes for each in case.memories.values()) / _BYTES_PER_SECOND
        self._rewind()

    def _rewind(self) -> None:
        self._at = 0
        self._changes = ChangeLog(self._case, self._start.contents)
        self._written = ChangeLog(self._case, self._start.written)

    def stream(self, watched: Watched | None) -> Generator[StepOutcome, None, None]:
        try:
            yield from self._outcomes(watched)
        finally:
            self._close()

    def _outcomes(self, watched: Watched | None) -> Iterator[StepOutcome]:
        for size in _batch_sizes():
            batch = range(self._at, min(self._at + size, len(self._case.steps)))
            if not batch:
                return
            refused = next((step for step in batch if self._refused(step)), batch.stop)
            stop = self._refused(self._at)
            for report in [stop] if stop else self._reports(range(self._at, refused), watched):
                outcome = self._outcome(report)
                self._move_on(outcome.changes, outcome.written)
                yield outcome
                if not outcome.ok:
                    return

    def _reports(self, steps: range, watched: Watched | None) -> list[Report]:
        """From the step that the session is then at."""
        launches = (self._launch_at.get(each) for each in steps)
        unwatched = itertools.takewhile(lambda each: watched and each is not None and not watched(each), launches)
        if (count := len(list(unwatched))) < 2:
            return self._ask("stream", steps)
        reports = self._ask("leap", steps[:count])
        if not reports or (reports[-1].status == "ok" and not self._is_open):  # The changes went with the worker.
            return []
        self._at += len(reports) - 1
        return reports[-1:]

    def follow(self, leader: Iterable[StepOutcome]) -> Generator[tuple[StepOutcome, StepOutcome], None, None]:
        source, pending = iter(leader), deque[StepOutcome]()
        fatal: dict[int, Report] = {}
        try:
            for size in _batch_sizes():
                _fill(pending, source, size)
                if not pending:
                    return
                batch = range(self._at, self._at + len(pending))
                passed_over = {step: why for step in batch if (why := fatal.get(step) or self._refused(step))}
                leads = [Lead(each.step not in passed_over, self._for_pipe(each), each.ok) for each in pending]
                for report in self._ask("follow", batch, leads):
                    if not self._is_open and report.status != "ok" and pending[0].ok:
                        fatal[self._at] = report  # the next worker passes over this step
                        break
                    led = pending.popleft()
                    if why := passed_over.get(self._at):
                        report = why._replace(written=report.written)
                    own = self._outcome(report, led.changes)
                    self._move_on(led.changes, own.written)
                    yield led, own
                    if not led.ok:
                        return
        finally:
            self._close()

    def run(self) -> Outcome:
        try:
            while (outcome := self._try_run()) is None:
                self._rewind()
            return outcome
        finally:
            self._close()

    def _try_run(self) -> Outcome | None:
        """None if the worker was lost on the way."""
        steps = self._case.steps
        reports = self._ask("run", range(len(steps)))
        outcome = Outcome(
            "ok",
            findings=tuple(finding for each in reports for finding in each.findings),
            may_overflow=any(each.may_overflow for each in reports),
            seconds=tuple(each.seconds for each in reports if each.seconds is not None),
        )
        if reports and (last := reports[-1]).status != "ok":
            launch = self._launch_at.get(len(reports) - 1)
            return replace(
                outcome, status=last.status, launch=launch, message=last.message, device_lost=last.device_lost
            )
        if len(reports) < len(steps):
            return None
        try:
            self._open()
            return self._with_contents(outcome, self._worker.ask("final", self._key, timeout=self._setup_seconds))
        except SessionGone:
            self._is_open = False
        except WorkerLost as lost:
            if lost.driver_crashed and self._has_failed and self._case.launches:  # a launch has damaged the driver
                return replace(outcome, status="crash", launch=len(self._case.launches) - 1, message=str(lost))
            self._failed(lost)
        return None

    def _with_contents(self, outcome: Outcome, final: Final) -> Outcome:
        case = self._case
        buffers = {name: case.buffers[name] for name in self._options.kept or case.buffers}
        memories = {
            name: final.changed[name] if name in final.changed else self._start.contents(name)
            for name in {each.memory or name for name, each in buffers.items()}
        }
        masks = {name: unwritten_elements(case, final.unwritten, name) for name in buffers if final.unwritten}
        errors = {name: StoredErrors(*(each.unpacked() for each in planes)) for name, planes in final.errors.items()}
        return replace(
            outcome,
            buffers={name: each.within(memories[each.memory or name]) for name, each in buffers.items()},
            findings=(*outcome.findings, *never_written(case, final.unwritten)),
            unwritten={name: mask for name, mask in masks.items() if mask is not None},
            errors={
                name: errors[span.memory].part(span.start, span.stop)
                for name in buffers
                if errors and (span := case.span(name)).memory in errors
            },
            not_carried=final.not_carried,
        )

    def _refused(self, index: int) -> Report | None:
        step = self._case.steps[index]
        return self._refusal(step) if isinstance(step, Launch) else None

    def _for_pipe(self, led: StepOutcome) -> list[Change]:
        if isinstance(self._case.steps[led.step], HostWrite):  # the follower makes the very same
            return []
        return [(each.target, each.offset, each.data.tobytes()) for each in led.changes]

    def _outcome(self, report: Report, leaders: tuple[HostWrite, ...] = ()) -> StepOutcome:
        """Of the step that the session is at."""
        if report.changes is not None:
            changes = _from_pipe(report.changes)
        elif isinstance(step := self._case.steps[self._at], HostWrite):
            changes = (in_memory(self._case, step),)
        else:
            changes = leaders
        return StepOutcome(
            self._at,
            self._launch_at.get(self._at),
            report.status,
            report.message,
            changes,
            _from_pipe(report.written),
            report.findings,
            report.seconds,
            report.device_lost,
            report.may_overflow,
            footprints=report.footprints,
            judgement=report.judgement,
        )

    def _move_on(self, changes: Iterable[HostWrite], written: Iterable[HostWrite]) -> None:
        self._changes.add(changes)
        self._written.add(written)
        self._at += 1

    def _open(self) -> None:
        if not self._is_open:
            request = self._key, self._handed, self._options, list(self._changes), list(self._written)
            self._worker.ask("open", *request, timeout=self._setup_seconds)
            self._is_open = True

    def _ask(self, method: str, batch: range, *arguments: object) -> list[Report]:
        """Reports on the first steps of a batch: perhaps none, if the worker has to be replaced."""
        reports: list[Report] = []
        try:
            self._open()
            self._worker.collect(reports, method, self._key, batch, *arguments, timeouts=map(self._patience, batch))
        except SessionGone:  # another case has cost the worker its life
            self._is_open = False
        except WorkerLost as lost:
            in_launch = self._is_open and len(reports) < len(batch) and batch[len(reports)] in self._launch_at
            self._is_open = False
            if reports and reports[-1].status != "ok":
                self._failed(lost)
                return reports[:-1]
            if in_launch and lost.timed_out:
                reports.append(Report("hang", f"no result after {self._options.timeout:g} s"))
            elif in_launch and lost.driver_crashed:
                reports.append(Report("crash", str(lost)))
            else:
                self._failed(lost)
        if self._is_open and reports and reports[-1].status == "crash":
            self._is_open = False
            self._worker.close()
        return reports

    def _patience(self, step: int) -> float:
        if step not in self._launch_at:
            return self._setup_seconds
        # The executor stops a launch by itself when time is up, and says in which loop. Killing it is the fallback.
        return 2 * self._options.timeout + 30 if self._worker.role == "reference" else self._options.timeout

    def _failed(self, lost: WorkerLost) -> None:
        """For what says nothing about the case. It gets one more try."""
        self._is_open = False
        if self._has_failed:
            who = "The reference executor" if self._worker.role == "reference" else "The driver's worker"
            raise SpvdbgError(
                f"{who} failed twice, which says nothing about the shaders: {lost}. "
                "Check that the machine has memory to spare and that nothing else ends the process, then try again."
            ) from None
        self._has_failed = True

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._worker.forget(self._key)


def _batch_sizes() -> Iterator[int]:
    """Small at first, for a caller who needs only the first few steps."""
    size = _FIRST_BATCH
    while True:
        yield size
        size = min(2 * size, _LARGEST_BATCH)


def _fill(pending: deque[StepOutcome], source: Iterator[StepOutcome], size: int) -> None:
    """Only when all are used up, so that what a batch left over is not sent again and again with ever more."""
    room = -1 if pending else BATCH_BYTES
    while room >= 0 and len(pending) < size and (each := next(source, None)):
        pending.append(each)
        room = room - sum(change.data.size for change in each.changes) if each.ok else -1


def _from_pipe(changes: Sequence[Change]) -> tuple[HostWrite, ...]:
    return tuple(HostWrite(memory, np.frombuffer(data, np.uint8), offset) for memory, offset, data in changes)
