"""Proves a suspect to be the cause, by fixing it and running the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from spvdbg.case.model import Case
from spvdbg.comparison.fix import Fix, find_fixes, from_good_shader, is_acceptable
from spvdbg.comparison.good_shader import counterparts
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer, minimise
from spvdbg.comparison.oracle import expecting
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.diagnose.evidence import Proof
from spvdbg.diagnose.examine.suspects import Inspection, Suspect
from spvdbg.rewrite.edit import REASSEMBLE, Edit
from spvdbg.rules.lint import lint_case
from spvdbg.spirv.module import Module

# Fixing one finding can uncover the next of its kind.
_MOST_ROUNDS = 4
_MOST_FIXES_FOR_A_SUSPECT = 5
_MOST_TRIED_ALONE = 6
_MOST_BARRIERS_TO_THIN = 6


class Proposal(NamedTuple):
    """A fix that lint and the reference executor have confirmed, and what they still see."""

    fix: Fix
    after: Inspection


def fix_by_good_shader(judge: Judge, good: Module | None, launch: int | None = None) -> Fix | None:
    """The fewest differences from `--good` with which the case passes."""
    launches = judge.case.launches
    for index, twin in counterparts(judge.case, good) if good and judge.case.expected else ():
        is_wanted = launch is None or launches[launch].shader == launches[index].shader
        if is_wanted and (fix := next(find_fixes(judge, [index], from_good_shader(twin), host_changes=True), None)):
            return fix
    return None


class Prover:
    def __init__(
        self,
        judge: Judge,
        inspection: Inspection,
        reference: Reference,
        device: DeviceInfo,
        good: Module | None,
        has_own_expectation: bool,
    ) -> None:
        self._judge, self._reference, self._device, self._good = judge, reference, device, good
        self._has_own_expectation = has_own_expectation
        self._start = Proposal(Fix.of(judge.case), inspection)
        self._first_proposals: dict[tuple[int, str], Proposal] = {}

    def prove_cause(self, suspects: Sequence[Suspect]) -> Proof | None:
        """The suspect whose fix makes the case pass. If it takes several, the earliest of those."""
        for suspect in suspects[:_MOST_TRIED_ALONE]:
            if (fix := self.fix_alone(suspect, minimal=True)) and self._passes_control(fix):
                return Proof(suspect, fix)
        if len(suspects) < 2:
            return None
        fixes: dict[tuple[tuple[int, str], ...], Fix] = {}

        def answer(some: Sequence[Suspect]) -> Answer:
            (fix, after), fixed = self.fix_together(some)
            if any(_may_pass_by_luck(after, each) for each in fixed):
                return "can't tell"
            fixes[tuple(each.key for each in some)] = fix
            return fix.answer(self._judge) if fixed and fix.fixed.expected else "fails"

        if answer(suspects) != "passes":
            return None
        needed = minimise(suspects, answer) if len(suspects) <= _MOST_TRIED_ALONE else suspects
        fix = fixes[tuple(each.key for each in needed)]
        first = next((each for each in needed if each.launch == fix.edits[0][0]), needed[0])
        return Proof(first, fix) if self._passes_control(fix) else None

    def _passes_control(self, fix: Fix) -> bool:
        edited = [launch for launch, edit in fix.edits if edit.changes_shader and edit.calls != REASSEMBLE.calls]
        return self._judge.is_deterministic or self._judge.control(edited) == "fails"

    def fix_alone(self, suspect: Suspect, *, minimal: bool) -> Fix | None:
        """For this suspect only, and the case passes with it. `minimal` drops what the device does without."""
        if minimal and suspect.keeps_meaning and self._judge.case.expected:
            return self._fix_plain_violation(suspect)
        for fix, after in islice(self._proposals(self._start, suspect), _MOST_FIXES_FOR_A_SUSPECT):
            self._first_proposals.setdefault(suspect.key, Proposal(fix, after))
            is_sound = fix.fixed.expected and not (minimal and _may_pass_by_luck(after, suspect))
            if is_sound and fix.answer(self._judge) == "passes":
                return fix
        found = fix_by_good_shader(self._judge, self._good, suspect.launch) if self._judge.failures else None
        return found if found and _is_gone(suspect, self._inspect(found.fixed)) else None

    def fix_that_keeps(self, suspect: Suspect, is_kept: Callable[[Case], bool]) -> Fix | None:
        """One whose case `is_kept` accepts, and that passes."""
        fixes = (each.fix for each in islice(self._proposals(self._start, suspect), _MOST_FIXES_FOR_A_SUSPECT))
        keeping = (each for each in fixes if each.fixed.expected and is_kept(each.fixed))
        return next((each for each in keeping if each.answer(self._judge) == "passes"), None)

    def fix_together(self, suspects: Sequence[Suspect]) -> tuple[Proposal, list[Suspect]]:
        """One after another. Also gives those that were fixed."""
        so_far, fixed = self._start, list[Suspect]()
        for suspect in suspects:
            now = so_far.after.suspect(suspect.key) or (suspect if suspect.violations else None)
            known = None if fixed else self._first_proposals.get(suspect.key)
            if now and (found := known or next(self._proposals(so_far, now), None)):
                so_far = found
                fixed.append(suspect)
        return so_far, fixed

    def _inspect(self, case: Case) -> Inspection:
        return Inspection.of(case, lint_case(case, self._device), self._reference.run(case))

    def _proposals(self, start: Proposal, suspect: Suspect, rounds: int = _MOST_ROUNDS) -> Iterator[Proposal]:
        for edits in suspect.proposals(start.fix.fixed):
            if not is_acceptable(start.fix.fixed.launches[suspect.launch].shader, edits):
                continue
            fix = start.fix.then(suspect.launch, edits)
            after = self._inspect(fix.fixed)
            if _has_new_faults(start.after, after, suspect):
                continue
            if _is_gone(suspect, after):
                fix = self._thinned(start.fix, suspect, edits) or fix
                if not self._has_own_expectation:
                    fix = replace(fix, fixed=expecting(fix.fixed, after.outcome))
                yield Proposal(fix, after)
            elif rounds > 1 and (left := after.suspect(suspect.key)) and _is_progress(start.fix, suspect, fix, left):
                yield from self._proposals(Proposal(fix, after), left, rounds - 1)

    def _thinned(self, start: Fix, suspect: Suspect, edits: list[Edit]) -> Fix | None:
        """Barriers are proposed generously, and each costs the user speed."""
        if not 1 < len(edits) <= _MOST_BARRIERS_TO_THIN or any(each.kind != "add-barrier" for each in edits):
            return None

        def ends_race(some: Sequence[Edit]) -> Answer:
            after = self._inspect(start.then(suspect.launch, some).fixed)
            return "passes" if _is_gone(suspect, after) else "fails"

        return start.then(suspect.launch, minimise(edits, ends_race))

    def _fix_plain_violation(self, suspect: Suspect) -> Fix | None:
        """The reference executor looked past it, so it is the device that tells which of its breaches matter."""
        start, before = self._start

        def answer(edits: Sequence[Edit]) -> Answer:
            return start.then(suspect.launch, edits).answer(self._judge)

        for edits in suspect.proposals(start.fixed):
            if is_acceptable(start.fixed.launches[suspect.launch].shader, edits) and answer(edits) == "passes":
                # Reversed, so that the least likely are the first to be left out.
                fix = start.then(suspect.launch, minimise(edits[::-1], answer)[::-1])
                if not before.outcome.ok or self._reference.run(fix.fixed, checks=False).ok:
                    return fix
        return None


def _is_gone(suspect: Suspect, after: Inspection) -> bool:
    """A finding is not gone merely because the reference executor no longer gets to its launch."""
    stopped = after.outcome.launch
    was_reached = not suspect.findings or stopped is None or stopped > suspect.launch
    return was_reached and after.suspect(suspect.key) is None


def _has_new_faults(before: Inspection, after: Inspection, fixed: Suspect) -> bool:
    """A launch that could not be run, or ran on garbage, may well have more to show once it is fixed."""
    if before.outcome.ok and not after.outcome.ok:
        return True
    known = {each.key for each in before.suspects}
    new = [each for each in after.suspects if each.key not in known and each.key[0] == fixed.key[0]]
    return any(each.violations or fixed.findings for each in new)


def _is_progress(start: Fix, suspect: Suspect, fix: Fix, left: Suspect) -> bool:
    old, new = (each.fixed.launches[suspect.launch].shader for each in (start, fix))
    return not {new.position_in(old, each) for each in left.positions()} >= set(suspect.positions())


def _may_pass_by_luck(after: Inspection, fixed: Suspect) -> bool:
    """While its shader still races, a right result doesn't show that the fixed finding was the cause."""
    return bool(fixed.findings) and after.suspect((fixed.key[0], "race")) is not None
