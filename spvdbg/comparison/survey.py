"""The one pass over a program that marks every launch, each on the inputs that it really had."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from spvdbg.case.model import Case
from spvdbg.case.names import KernelNames
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.definitions import Definitions
from spvdbg.comparison.flagging import deviating, flawed, writes_astray
from spvdbg.comparison.good.unlike import Compared, GoodOne, Why
from spvdbg.comparison.lockstep import LaunchRun, Lockstep
from spvdbg.comparison.marks import Departing, Deviating, Flagged, Flawed, Mark, MarkedLaunch, NonFinite
from spvdbg.comparison.non_finite import NonFiniteWatch
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.run import Call, Place, Run
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Finding
from spvdbg.precision.judgement import Grade
from spvdbg.rules.launch import recorded_violations
from spvdbg.rules.lint import lint_case, lint_module
from spvdbg.rules.violation import Violation

_Kind = TypeVar("_Kind", bound=Flagged)
# Only a trace can settle a doubtful launch. Those that there is no room to keep for one stay unexplained.
_BYTES_FOR_DOUBTFUL = 256 << 20
_NOT_REACHED = "the survey was stopped before it"
_NOT_COMPARED = "the survey was stopped before its function was compared with its definition"
_NOT_BESIDE_GOOD = "the comparison with the good one did not get as far"
_UNFINISHED = "the device never finished it"

log = logging.getLogger(__name__)


class Survey:
    """Give it a program's Runs in order. Launches go by their numbers in the program."""

    def __init__(self, reference: Reference, deadline: Deadline | None = None, good: GoodOne | None = None) -> None:
        """With something `good`, the program must come as one Run."""
        self.good = good
        self._reference, self._deadline = reference, deadline or Deadline()
        self._launches: dict[int, MarkedLaunch] = {}
        self._names = KernelNames()
        self._left_out: dict[str, list[int]] = defaultdict(list)
        self._kept: set[object] = set()
        self._room = _BYTES_FOR_DOUBTFUL
        self._may_be_disturbed = False
        self._definitions = Definitions(reference, self._is_sound)
        self._waiting: dict[Call, None] = {}
        self._not_beside_good: dict[int, None] = {}
        self.shared: dict[Flagged, bool] = {}
        """Faults that the good run has too, each with whether the two launches left much the same values."""
        self.lossy_passes: dict[str, None] = {}
        """Those that lose precision on purpose, and have changed a function that was called."""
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
        marks = {number: settled.get(number, each.mark) for number, each in self._launches.items()}
        for number in (number for numbers in self._gaps().values() for number in numbers):
            if marks.get(number) not in ("unexplained", "faulty"):
                marks[number] = "unchecked"
        return marks

    def _gaps(self) -> dict[str, list[int]]:
        called = (place.launch for call in self._waiting for place in call.places)
        waiting = [number for number in called if self._launches[number].mark != "unchecked"]
        uncompared = [number for number in self._not_beside_good if self._launches[number].mark != "unchecked"]
        gaps = {**self._left_out, _NOT_COMPARED: waiting, _NOT_BESIDE_GOOD: uncompared}
        return {reason: list(dict.fromkeys(numbers)) for reason, numbers in gaps.items() if numbers}

    def unchecked(self) -> dict[str, list[int]]:
        """The numbers of such launches, by the reason."""
        reasons = defaultdict(list, self._gaps())
        for number, each in self._launches.items():
            if each.mark == "unchecked":
                reasons[each.reason].append(number)
        return dict(reasons)

    def leave_out(self, numbers: Sequence[int], reason: str) -> None:
        """For launches that no Run has, or whose function can't be compared with its definition."""
        if numbers:
            self._left_out[reason] += numbers

    def announce(self, places: Sequence[Place], case: Case) -> None:
        """Counts a case's launches, as unchecked until a Run has them."""
        for launch, place in zip(case.launches, places, strict=True):
            name = self._names.of(launch, place.launch)
            self._launches[place.launch] = MarkedLaunch(place, name, "unchecked", _NOT_REACHED)

    def add(self, run: Run) -> None:
        """If this is interrupted or runs out of time, the launches that it had not reached stay unchecked."""
        self.announce(run.places, run.case)
        self._waiting |= dict.fromkeys(run.calls)
        self._not_beside_good = dict.fromkeys(each.launch for each in run.places) if self.good else {}
        if recording := run.case.recording:
            self.is_cut_short |= bool(recording.cut_short)
            for what, numbers in recording.gaps.items():
                self.leave_out(numbers, f"spvdbg can't record {what}")
        reference = self._reference.judging(run.device)
        non_finite, violations, reached = NonFiniteWatch(run, reference), _violations(run), 0
        with closing(iter(Lockstep(run.case, run.outcomes, DeviceOracle(reference)))) as launches:
            for each in launches:
                log.info("checking launch %s of %s", f"{each.index:,}", f"{len(run.places):,}")
                self._mark(run, each, violations[each.index], reference)
                non_finite.take(each)
                self._launches[run.places[each.index].launch].overflows = non_finite.has_overflowed(each)
                reached = each.index + 1
                self._deadline.check()
        for place in run.places[reached:]:
            self._launches[place.launch].reason = _UNFINISHED
        self._compare_calls(run.calls)
        if made := non_finite.first_that_matters(self._deadline):
            self.flagged = sorted([*self.flagged, made], key=lambda each: each.place.launch)
        if self.good:
            self._compare_with_good(self.good, run, reference)

    def _compare_with_good(self, good: GoodOne, run: Run, reference: Reference) -> None:
        own = list(self.flagged)
        for found in good.compare(run.case, reference, {each.place.launch for each in own}):
            log.info("comparing launch %s with the good one", f"{found.launch:,}")
            if found.partner:
                self._note_shared([each for each in own if each.place.launch == found.launch], found)
                continue
            self._not_beside_good.pop(found.launch, None)
            self.leave_out([found.launch] if found.reason else [], found.reason)
            if found.unlike or found.is_repeat:
                is_data = found.unlike and found.unlike.why is Why.DATA
                self._launches[found.launch].mark = "unexplained" if is_data else "faulty"
            if found.unlike:  # It goes before what else is wrong with its launch, which it may explain.
                self.flagged = sorted([found.unlike, *self.flagged], key=lambda each: each.place.launch)
            self._deadline.check()

    def _note_shared(self, faults: Sequence[Flagged], compared: Compared) -> None:
        assert compared.partner
        theirs = Survey(self._reference, self._deadline)
        theirs.add(compared.partner)
        ways = {way for each in theirs.flagged for way in _ways(each)}
        for fault in faults:
            if compared.is_much_the_same if isinstance(fault, NonFinite) else ways.issuperset(_ways(fault)):
                self.shared[fault] = compared.is_much_the_same

    def _compare_calls(self, calls: Sequence[Call]) -> None:
        for done, (call, found) in enumerate(self._definitions.compare(calls), 1):
            log.info("comparing call %s of %s with its definition", f"{done:,}", f"{len(calls):,}")
            numbers, stages = [each.launch for each in call.places], call.stages
            self.lossy_passes |= {each.name or "": None for each in stages.stages if each.is_lossy}
            if isinstance(found, Departing):
                for number in numbers[-1:] if stages.is_graph else numbers:
                    self._launches[number].mark = "faulty"
                if self._is_first([(Departing, call.definition)]):
                    self.flagged = sorted([found, *self.flagged], key=lambda each: each.place.launch)
            elif found:
                self.leave_out(
                    numbers, f"{stages.entry} can't be compared with its definition: spvdbg can't run {found}"
                )
            del self._waiting[call]
            self._deadline.check()

    def _is_sound(self, call: Call) -> bool:
        return all(self._launches[each.launch].mark in ("right", "permitted") for each in call.places)

    def _mark(self, run: Run, each: LaunchRun, violations: Sequence[Violation], reference: Reference) -> None:
        marked, own, shader = self._launches[run.places[each.index].launch], each.on_oracle, each.launch.shader
        marked.reason = ""
        if each.on_device.ok:
            marked.floats = each.floats
            marked.error = None if run.device == reference.info else each.error  # It always agrees with itself.
        for finding in (one for one in own.findings if one.is_note):
            self.notes.setdefault((shader, finding.kind), (marked.place, finding))
        for violation in (one for one in violations if one.is_note):
            self.notes.setdefault((shader, violation.rule), (marked.place, violation))
        broken = [one for one in violations if not one.is_note]
        of_module = [] if run.is_translated else lint_module(shader, run.case.enabled_for(each.launch))
        is_invalid = broken or any(not one.is_note for one in of_module)
        if own.faults or broken:
            ways = {(one.kind, each.grade > Grade.PERMITTED) for one in own.faults} | {one.rule for one in broken}
            if self._is_first([(Flawed, shader, way) for way in ways]):
                own_calls = (one for one in run.calls if run.is_translated or not one.stages.is_graph)
                around = (one for one in own_calls if marked.place in one.places)
                self.flagged.append(replace(flawed(run, each, broken), call=next(around, None) if own.faults else None))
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


def _ways(flagged: Flagged) -> list[object]:
    if isinstance(flagged, Flawed):
        return [*(each.kind for each in flagged.findings), *(each.rule for each in flagged.violations)]
    return [(type(flagged), isinstance(flagged, Deviating) and flagged.is_forbidden)]


def _violations(run: Run) -> dict[int, list[Violation]]:
    found = defaultdict(list)
    for each in () if run.is_translated else (*recorded_violations(run.case), *lint_case(run.case, run.device)):
        found[each.launch or 0].append(each)
    return found
