"""From a program that went wrong to an entry with its files. Each function keeps one worker busy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spvdbg.diagnose.accepted import Acceptance, covering
from spvdbg.hunt.findings.records import HuntEntry, name_for
from spvdbg.hunt.findings.scripts import checking_script, compiling_script, program_script
from spvdbg.hunt.findings.shrinking import shrunk
from spvdbg.hunt.judging.kinds import CRASHES, HANGS, STOPS, fault_in
from spvdbg.hunt.judging.results import Fault, Judged, NoFault, Stoppage, WrittenUp
from spvdbg.hunt.judging.stoppages import LEFT_ON_THE_HOST
from spvdbg.hunt.programs.graphs import GraphProgram
from spvdbg.hunt.programs.stream import TrialProgram
from spvdbg.hunt.workers import HuntWorker
from spvdbg.tvm.known_bugs import known_bug_in

_MOST_TRIES = {STOPS: 6, CRASHES: 4, HANGS: 0}
"""Each crash costs a new worker, and each hang the whole timeout."""
_MOST_TRIES_FOR_A_FAULT = 24


class Sighting(NamedTuple):
    number: int
    """Of the seed's program that this is, or is a part of."""
    program: TrialProgram
    judged: Fault | Stoppage

    @property
    def traits(self) -> frozenset[str]:
        return self.program.traits | (self.judged.operations if isinstance(self.judged, Fault) else frozenset())


@dataclass(frozen=True, eq=False)
class Investigated:
    entry: HuntEntry
    scripts: Mapping[str, str] = field(default_factory=dict)
    written: WrittenUp | None = None


def tried(worker: HuntWorker, program: TrialProgram) -> list[tuple[TrialProgram, Judged]]:
    """Where a program doesn't come out right, its statements are judged apart, so that none hides another."""
    whole = worker.judge(program)
    is_fine = isinstance(whole, NoFault) and whole.why in ("right", "untouched")
    is_hang = isinstance(whole, Stoppage) and whole.kind.verdict == HANGS
    if is_fine or is_hang:
        return [(program, whole)]
    suspect = whole.statement if isinstance(whole, Fault) else ""
    parts = [pair for each in program.parts(suspect) for pair in tried(worker, each)]
    kinds = {judged.kind for _, judged in parts if not isinstance(judged, NoFault)}
    is_explained = bool(parts) if isinstance(whole, NoFault) else whole.kind in kinds
    return parts if is_explained else [*parts, (program, whole)]


@dataclass(frozen=True)
class Investigator:
    seed: int
    files: Sequence[Path]
    only_pass: str | None
    accepted: Sequence[Acceptance]

    def investigate(self, worker: HuntWorker, sighting: Sighting) -> Investigated | NoFault:
        judged = sighting.judged

        def is_alike(program: TrialProgram) -> bool:
            again = (
                worker.judge(program, judged.route)
                if isinstance(judged, Fault)
                else worker.judge(program, only_compiles=True)
            )
            return not isinstance(again, NoFault) and again.kind == judged.kind

        program = shrunk(sighting.program, is_alike, _MOST_TRIES.get(judged.kind.verdict, _MOST_TRIES_FOR_A_FAULT))
        if isinstance(judged, Stoppage):
            return self._of_stoppage(worker, sighting._replace(program=program), judged)
        return self._of_fault(worker, sighting._replace(program=program), judged)

    def _of_stoppage(self, worker: HuntWorker, sighting: Sighting, judged: Stoppage) -> Investigated:
        """The step and the message say which error it is, whatever the program."""
        kind, set_up = judged.kind, worker.set_up()
        summary = f"In {kind.culprit}: {judged.message}"
        name = name_for(kind, [] if kind.verdict == STOPS else [kind.verdict])
        entry = HuntEntry("compile-errors", name, kind, [[]], summary, self.seed, sighting.number)
        if kind == LEFT_ON_THE_HOST:  # That shows only when it runs.
            script = program_script(sighting.program, self.files)
        else:
            script = compiling_script(sighting.program, self.files, f"TVM {set_up.version}. {summary}", set_up.target)
        return Investigated(entry, {"repro.py": script})

    def _of_fault(self, worker: HuntWorker, sighting: Sighting, judged: Fault) -> Investigated | NoFault:
        program, kind = sighting.program, judged.kind
        written = worker.write_up(program, judged.route)
        if isinstance(written, NoFault):
            return written
        found = written.diagnosis
        if isinstance(
            fault_in(found, isinstance(program, GraphProgram)), NoFault
        ):  # The closer look has the last word.
            return NoFault("unchecked", f"it seemed {kind.verdict}, and on a closer look is {found.verdict}")
        # An instruction that is undefined, or that a driver gets wrong, is one cause wherever it comes from.
        names_instruction = kind.detail.startswith("undefined-result of ")
        trigger = [] if names_instruction else sorted(written.operations or program.traits)
        known = known_bug_in(found, worker.set_up().version)
        name = known.name if known else name_for(kind, (each for each in trigger if each != kind.culprit))
        entry = HuntEntry("findings", name, kind, [trigger], found.summary, self.seed, sighting.number)
        entry.statement, entry.before = (found.source.statement, found.source.before) if found.source else ("", "")
        entry.known_bug, entry.is_latent = known.title if known else "", found.latent
        entry.verdict, entry.is_standalone = found.verdict, written.repro is not None
        entry.is_accepted = covering(self.accepted, name, [[found.verdict, kind.detail.partition(" ")[0]]]) is not None
        repro = written.repro or checking_script(program, self.files, found.summary, judged, bool(self.only_pass))
        return Investigated(entry, {"repro.py": repro, "program.py": program_script(program, self.files)}, written)

    def unfinished(self, sighting: Sighting) -> Investigated:
        kind = sighting.judged.kind
        name, summary = f"seed-{self.seed}-{name_for(kind, [])}", f"{kind.verdict}, by {kind.culprit}."
        entry = HuntEntry("unfinished", name, kind, [[]], summary, self.seed, sighting.number)
        return Investigated(entry, {"program.py": program_script(sighting.program, self.files)})
