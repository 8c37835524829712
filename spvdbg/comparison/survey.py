"""The one pass over a program that marks every launch, each on the inputs that it really had."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TypeVar, get_args

from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.flagging import deviating, flawed, writes_astray
from spvdbg.comparison.lockstep import LaunchRun, Lockstep
from spvdbg.comparison.marks import Deviating, Flagged, Flawed, Mark, MarkedLaunch
from spvdbg.comparison.non_finite import NonFiniteWatch
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.run import Place, Run
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.precision.judgement import Grade
from spvdbg.rules.launch import recorded_violations
from spvdbg.rules.lint import lint_case, lint_module
from spvdbg.rules.violation import Violation
from spvdbg.spirv.module import Module

_Kind = TypeVar("_Kind", bound=Flagged)
_BEST_TO_WORST = get_args(Mark)
# Only a trace can settle a doubtful launch. Those that there is no room to keep for one stay unexplained.
_BYTES_FOR_DOUBTFUL = 256 << 20
_NOT_REACHED = "the survey was stopped before it"
_UNFINISHED = "the device never finished it"

log = logging.getLogger(__name__)


class Survey:
    """Give it a program's Runs in order. Launches go by their numbers in the program."""

    def __init__(self, reference: Reference, deadline: Deadline | None = None) -> None:
        self._reference, self._deadline = reference, deadline or Deadline()
        self._launches: dict[int, MarkedLaunch] = {}
        self._left_out: dict[str, list[int]] = defaultdict(list)
        self._kept: set[object] = set()
        self._room = _BYTES_FOR_DOUBTFUL
        self._may_be_disturbed = False
        self.flagged: list[Flagged] = []
        """For each shader, the first launch that is at fault in each way. In the program's order."""
        self.notes: dict[object, tuple[Place, Finding | Violation]] = {}
        """What was seen and is no fault, each once for its shader."""
        self.is_cut_short = False
        """Whether the program made launches that were not even counted."""

    @property
    def launches(self) -> list[MarkedLaunch]:
        return list(self._launches.values())

    def of_kind(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self.flagged if isinstance(each, kind)]

    def marks(self, settled: Mapping[int, Mark]) -> dict[int, Mark]:
        """`settled` is what examining some launches has shown."""
        marks: dict[int, Mark] = {number: "unchecked" for each in self._left_out.values() for number in each}
        return marks | {number: settled.get(number, each.mark) for number, each in self._launches.items()}

    def unchecked(self) -> dict[str, list[int]]:
        """The numbers of such launches, by the reason."""
        reasons = defaultdict(list, {reason: list(numbers) for reason, numbers in self._left_out.items()})
        for number, each in self._launches.items():
            if each.mark == "unchecked":
                reasons[each.reason].append(number)
        return dict(reasons)

    def leave_out(self, numbers: Sequence[int], reason: str) -> None:
        """For launches that the program made, and that no Run has."""
        if numbers:
            self._left_out[reason] += numbers

    def worsen(self, number: int, mark: Mark, reason: str = "") -> None:
        """For what another level shows, such as the definition of the function that made the launch."""
        launch = self._launches[number]
        if _BEST_TO_WORST.index(mark) > _BEST_TO_WORST.index(launch.mark):
            launch.mark, launch.reason = mark, reason

    def announce(self, places: Sequence[Place], case: Case, names: Mapping[Module, str] | None = None) -> None:
        """Counts a case's launches, as unchecked until a Run has them."""
        for launch, place in zip(case.launches, places, strict=True):
            name = place.name or (names or {}).get(launch.shader, launch.entry)
            self._launches[place.launch] = MarkedLaunch(place, name, "unchecked", _NOT_REACHED)

    def add(self, run: Run) -> None:
        """If this is interrupted or runs out of time, the launches that it had not reached stay unchecked."""
        self.announce(run.places, run.case, run.kernel_names)
        if recording := run.case.recording:
            self.is_cut_short |= bool(recording.cut_short)
            for what, numbers in recording.gaps.items():
                self.leave_out(numbers, f"the layer can't follow {what}")
        reference = self._reference.judging(run.device)
        non_finite, violations, reached = NonFiniteWatch(run, reference), _violations(run), 0
        with closing(iter(Lockstep(run.case, run.outcomes, DeviceOracle(reference)))) as launches:
            for each in launches:
                log.info("checking launch %s of %s", f"{each.index:,}", f"{len(run.places):,}")
                self._mark(run, each, violations[each.index], reference)
                non_finite.take(each)
                reached = each.index + 1
                self._deadline.check()
        for place in run.places[reached:]:
            self._launches[place.launch].reason = _UNFINISHED
        if made := non_finite.first_that_matters(self._deadline):
            self.flagged = sorted([*self.flagged, made], key=lambda each: each.place.launch)

    def _mark(self, run: Run, each: LaunchRun, violations: Sequence[Violation], reference: Reference) -> None:
        marked, own, shader = self._launches[run.places[each.index].launch], each.on_oracle, each.launch.shader
        marked.reason = ""
        if each.on_device.ok:
            marked.magnitude, marked.error = each.magnitude, each.error
        for finding in (one for one in own.findings if one.is_note):
            self.notes.setdefault((shader, finding.kind), (marked.place, finding))
        for violation in (one for one in violations if one.is_note):
            self.notes.setdefault((shader, violation.rule), (marked.place, violation))
        broken = [one for one in violations if not one.is_note]
        is_invalid = broken or any(not one.is_note for one in lint_module(shader, run.case.enabled))
        if own.faults or broken:
            ways = {(one.kind, each.grade > Grade.PERMITTED) for one in own.faults} | {one.rule for one in broken}
            if self._is_first([(Flawed, shader, way) for way in ways]):
                self.flagged.append(flawed(run, each, broken))
        if own.faults or is_invalid:
            marked.mark = "faulty"
        elif not own.ok or each.on_device.status in ("unsupported", "misfit"):
            marked.reason = own.message or each.on_device.message
        elif each.on_device.ok and each.grade <= Grade.PERMITTED:
            marked.mark = "right" if each.grade is Grade.EXACT else "permitted"
        else:
            marked.mark = self._deviation_mark(run, each, reference)
        self._may_be_disturbed |= not own.ok or writes_astray(each)

    def _deviation_mark(self, run: Run, each: LaunchRun, reference: Reference) -> Mark:
        found = deviating(run, each, reference, self._may_be_disturbed)
        mark: Mark = "permitted" if found.subgroups else "faulty" if found.is_forbidden else "unexplained"
        is_first = self._is_first([(Deviating, each.launch.shader, mark, found.status)])
        if is_first or (mark == "unexplained" and self._room > 0):
            self.flagged.append(found)
            self._room -= sum(one.nbytes for one in found.case.memories.values())
        return mark

    def _is_first(self, keys: Sequence[object]) -> bool:
        is_new = not self._kept.issuperset(keys)
        self._kept.update(keys)
        return is_new


def _violations(run: Run) -> dict[int, list[Violation]]:
    found = defaultdict(list)
    for each in (*recorded_violations(run.case), *lint_case(run.case, run.device)):
        found[each.launch or 0].append(each)
    return found
