"""One hunt: hands programs to the workers, and takes their results in the programs' order.

So whichever worker is quickest, a seed gives the same findings from the same programs.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from spvdbg.comparison.deadline import Deadline
from spvdbg.diagnose.accepted import Acceptance
from spvdbg.hunt.findings import folder
from spvdbg.hunt.findings.investigating import Investigated, Investigator, Sighting, tried
from spvdbg.hunt.findings.records import HuntEntry, HuntRecord
from spvdbg.hunt.judging.results import Fault, Habitat, Judged, NoFault, Stoppage
from spvdbg.hunt.judging.translated import is_named
from spvdbg.hunt.programs.stream import TrialProgram, programs
from spvdbg.hunt.workers import HuntWorker

_BYTES_FOR_A_WORKER = 1 << 30
_SECONDS_BETWEEN_SAVES = 30.0
_WORST_FIRST = ("faulty", "stopped", "failed", "unchecked", "unsupported", "right", "untouched")

Trial = list[tuple[TrialProgram, Judged]]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HuntOptions:
    seed: int
    out: Path
    minutes: float = math.inf
    programs: int | None = None
    files: Sequence[Path] = ()
    only_pass: str | None = None
    workers: int | None = None
    timeout: float = 120.0
    """Seconds, for one program."""
    accepted: Sequence[Acceptance] = ()


class _Errand(NamedTuple):
    worker: HuntWorker
    take: Callable[[Any], None]
    """Is given the result, in the main thread."""


def default_workers() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(min(cores, int(psutil.virtual_memory().available) // _BYTES_FOR_A_WORKER), 1)


class Campaign:
    def __init__(
        self, options: HuntOptions, on_start: Callable[[HuntRecord], None], on_entry: Callable[[HuntEntry], None]
    ) -> None:
        self._options, self._on_start, self._on_entry = options, on_start, on_entry
        self._investigator = Investigator(options.seed, options.files, options.only_pass, options.accepted)
        self._deadline, self._began = Deadline(60 * options.minutes), time.monotonic()
        self._next_save = Deadline(_SECONDS_BETWEEN_SAVES)
        self._workers: list[HuntWorker] = []
        self._running: dict[Future[Any], _Errand] = {}
        self._early: dict[int, Trial] = {}
        """Results that came before an earlier program's."""
        self._waiting: list[Sighting] = []
        self._investigating: list[Sighting] = []
        self._dismissed: list[Sighting] = []
        """Those that a closer look did not bear out."""
        self._causes: list[tuple[HuntEntry, HuntEntry]] = []
        """Each that was shrunk, with the entry that counts it. One known bug may show in several ways."""
        self.record = HuntRecord(options.seed, "", None, options.only_pass)

    def run(self) -> None:
        """However it ends, all that was found is in the folder."""
        options = self._options
        folder.check_usable(options.out)
        with ExitStack() as stack:
            for _ in range(options.workers or default_workers()):
                self._workers.append(HuntWorker(options.files, options.only_pass, options.timeout))
                stack.enter_context(closing(self._workers[-1]))
            threads = stack.enter_context(ThreadPoolExecutor(len(self._workers)))
            for worker in self._workers:
                stack.callback(worker.stop)
            log.info("starting %d workers", len(self._workers))
            set_up, *_ = threads.map(HuntWorker.set_up, self._workers)
            self.record.tvm, self.record.device = set_up.version, set_up.device
            habitat = self._workers[0].habitat_of(options.only_pass) if options.only_pass else Habitat()
            for worker in self._workers:
                worker.habitat = habitat
            self._on_start(self.record)
            stack.callback(self._finish)
            self._hunt(threads, habitat)

    def _hunt(self, threads: ThreadPoolExecutor, habitat: Habitat) -> None:
        stream = programs(self._options.seed, habitat.has_kernels, habitat.choice, bool(self._options.only_pass))
        numbered = enumerate(islice(stream, self._options.programs))
        while not self._is_over:
            busy = {each.worker for each in self._running.values()}
            for worker in (each for each in self._workers if each not in busy):
                if sighting := self._next_to_investigate():
                    work: Future[Any] = threads.submit(self._investigator.investigate, worker, sighting)
                    self._running[work] = _Errand(worker, partial(self._take_investigated, sighting))
                elif self._wants_programs and (pair := next(numbered, None)):
                    work = threads.submit(tried, worker, pair[1])
                    self._running[work] = _Errand(worker, partial(self._take_trial, pair[0]))
            if not self._running:
                return
            # On Windows, a wait with no timeout can't be interrupted.
            for work in wait(self._running, 1, FIRST_COMPLETED).done:
                self._running.pop(work).take(work.result())
            self._show_progress()

    @property
    def _findings(self) -> list[HuntEntry]:
        return [each for each in self.record.entries if each.section == "findings" and not each.is_accepted]

    @property
    def _is_over(self) -> bool:
        return bool(self._options.only_pass and self._findings)

    @property
    def _wants_programs(self) -> bool:
        may_be_over = self._options.only_pass and any(isinstance(each.judged, Fault) for each in self._investigating)
        return self._deadline.left > 0 and not may_be_over

    def _take_trial(self, number: int, trial: Trial) -> None:
        self._early[number], record = trial, self.record
        while record.programs in self._early:
            outcomes = [self._take_judged(program, judged) for program, judged in self._early.pop(record.programs)]
            worst = min(outcomes, key=_WORST_FIRST.index)
            record.outcomes[worst] = record.outcomes.get(worst, 0) + 1
            record.programs += 1

    def _take_judged(self, program: TrialProgram, judged: Judged) -> str:
        """Gives its outcome."""
        only_pass = self._options.only_pass
        if isinstance(judged, NoFault):
            is_ours = judged.why == "failed"  # Then its number is what a report to spvdbg needs.
            reason = f"program {self.record.programs}: {judged.reason}" if is_ours else judged.reason
            self._note_reason(NoFault(judged.why, reason))
            return judged.why
        if not only_pass or is_named(judged.kind.culprit, only_pass):
            self._waiting.append(Sighting(self.record.programs, program, judged))
        elif isinstance(judged, Fault):
            self._note_reason(NoFault("unchecked", "it was wrong before the pass"))
            return "unchecked"
        return "stopped" if isinstance(judged, Stoppage) else "faulty"

    def _note_reason(self, judged: NoFault) -> None:
        if judged.reason:
            counts = self.record.reasons.setdefault(judged.why, {})
            counts[judged.reason] = counts.get(judged.reason, 0) + 1

    def _next_to_investigate(self) -> Sighting | None:
        """Those of one kind go one at a time, since each may explain the next. With `only_pass` all do."""
        for sighting in list(self._waiting):
            kind = sighting.judged.kind
            if any(self._options.only_pass or each.judged.kind == kind for each in self._investigating):
                continue
            self._waiting.remove(sighting)
            if entry := self._entry_for(sighting):
                entry.seen += 1
            elif not any(each.judged.kind == kind and each.traits <= sighting.traits for each in self._dismissed):
                self._investigating.append(sighting)
                return sighting
        return None

    def _entry_for(self, sighting: Sighting) -> HuntEntry | None:
        kind, traits = sighting.judged.kind, sighting.traits
        return next((entry for shrunk, entry in self._causes if shrunk.covers(kind, traits)), None)

    def _take_investigated(self, sighting: Sighting, found: Investigated | NoFault) -> None:
        if isinstance(found, NoFault):
            self._note_reason(found)
            self._dismissed.append(sighting)
        elif same := next((each for each in self.record.entries if each.name == found.entry.name), None):
            self._causes.append((found.entry, same))
            same.triggers += found.entry.triggers if found.entry.kind == same.kind else []
            same.seen += 1
        else:
            self._add(found)
            self._save()
        self._investigating.remove(sighting)

    def _add(self, found: Investigated) -> None:
        entry = found.entry
        if not entry.is_accepted:
            own = entry.folder(self._options.out)
            if found.written:
                folder.write_finding(own, found.written, found.scripts)
            else:
                folder.write_scripts(own, found.scripts)
        self.record.entries.append(entry)
        self._causes.append((entry, entry))
        if not entry.is_accepted:  # Last, so that Ctrl-C can't lose what has been announced.
            self._on_entry(entry)

    def _show_progress(self) -> None:
        left = f", {math.ceil(self._deadline.left / 60)} min left" if 0 < self._deadline.left < math.inf else ""
        doing = f", shrinking {len(self._investigating)}" if self._investigating else ""
        log.info("%s programs, %d findings%s%s", f"{self.record.programs:,}", len(self._findings), doing, left)
        if self._next_save.left < 0:
            self._save()

    def _save(self) -> None:
        record, self._next_save = self.record, Deadline(_SECONDS_BETWEEN_SAVES)
        record.seconds = round(time.monotonic() - self._began, 1)
        record.cpu_seconds = round(time.process_time() + sum(each.cpu_seconds for each in self._workers), 1)
        folder.save_record(self._options.out, record)

    def _finish(self) -> None:
        for sighting in () if self._is_over else (*self._investigating, *self._waiting):
            if not self._entry_for(sighting):
                self._add(self._investigator.unfinished(sighting))
        self._save()
