"""Runs a deviating launch again on its own device: what permits its result, or else witnesses it and works round it."""

import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from spvdbg.case.compare import Mismatch
from spvdbg.comparison.deadline import Deadline, OutOfTime
from spvdbg.comparison.fix import Fix, find_fixes, from_good_shader, just
from spvdbg.comparison.judge import DeviceJudge
from spvdbg.comparison.marks import Deviating, Doubt
from spvdbg.comparison.oracle import expecting
from spvdbg.devices.device import Device, Reference
from spvdbg.diagnose.evidence import Deviation, Evidence, Permitted
from spvdbg.errors import SpvdbgError
from spvdbg.precision.grading import distance
from spvdbg.precision.judgement import Grade
from spvdbg.rewrite.workarounds.alike import positions_like
from spvdbg.rewrite.workarounds.catalogue import INTEGER_ONLY, WORKAROUNDS, Finder, workarounds_at
from spvdbg.spirv.module import Module
from spvdbg.trace.difference import trace_launch
from spvdbg.trace.result import Trace
from spvdbg.trace.subgroups import subgroups_of, uses_subgroups
from spvdbg.trace.witness import broken_built_in, witness_in

# A driver that takes this many times the checked executor's time, and some seconds more, isn't merely slow.
_SLOWEST_DRIVER, _SECONDS_TO_SPARE = 100, 5
_LONG_SHADER = 700  # instructions. Tracing one takes long enough that the verdict is said beforehand
_SECONDS_FOR_A_WORKAROUND = 20  # once the driver is convicted without one

log = logging.getLogger(__name__)


class DeviationExaminer:
    """It adds what it finds to the evidence step by step, so that an interruption loses little."""

    def __init__(self, evidence: Evidence, device: Device, reference: Reference, deadline: Deadline) -> None:
        self._evidence, self._device, self._reference, self._deadline = evidence, device, reference, deadline

    def examine(self, flagged: Deviating, good: Module | None, timeout: float, always_minimal: bool) -> Deviation:
        """With `always_minimal`, a workaround edits only those of several like instructions that need it."""
        if (found := self._evidence.deviations.get(flagged)) is not None:
            return found
        if flagged.is_forbidden:
            level = logging.WARNING if len(flagged.launch.shader.instructions) > _LONG_SHADER else logging.INFO
            log.log(level, "driver-bug in launch %d, by its values. Looking for the instruction.", flagged.place.launch)
        alone = expecting(flagged.plain_case, self._reference.run(flagged.plain_case, checks=False))
        judge = DeviceJudge(alone, self._device, self._reference)
        judge.tries, judge.numbers, judge.timeout = self._evidence.tries, [flagged.place.launch], timeout
        judge.deadline = self._deadline
        found = Deviation(flagged, alone)
        search = _WorkaroundSearch(judge, self._reference, good, always_minimal)
        try:
            for found in self._steps(Deviation(flagged, alone), judge, search):
                self._evidence.deviations[flagged] = found
        except OutOfTime:
            self._evidence.deviations[flagged] = found = replace(found, is_cut_off=True)
            self._deadline.check()
        return found

    def _steps(self, found: Deviation, judge: DeviceJudge, search: "_WorkaroundSearch") -> Iterator[Deviation]:
        flagged = found.flagged
        if flagged.subgroups:
            yield found
            return
        if judge.first() != "fails":
            yield replace(found, reproduces=False)
            return
        outcome, patience = judge.symptom, _SLOWEST_DRIVER * flagged.seconds + _SECONDS_TO_SPARE
        found = replace(
            found,
            comparison=judge.comparison(found.alone, outcome) if outcome.ok else None,
            device_lost=outcome.device_lost,
            may_be_slow=outcome.status == "hang" and judge.timeout < patience,
        )
        yield found
        if found.device_lost or found.may_be_slow:
            return
        yield (found := replace(found, control=judge.control([0])))
        if found.control != "fails":
            return
        if found.comparison is None:
            yield replace(found, workaround=search.first(WORKAROUNDS))
            return
        found, trace = self._traced(found, found.comparison.mismatches[0])
        yield found
        hints = [step.position for step in trace.steps] if trace else []
        if found.witness or flagged.is_forbidden:
            judge.deadline = self._deadline.within(_SECONDS_FOR_A_WORKAROUND)
        if found.witness:
            others = WORKAROUNDS if found.witness.kind == "result" else ()  # none concerns loops or built-ins
            yield replace(found, workaround=search.at(found.witness.positions) or search.first(others))
        elif flagged.judgement.grade is Grade.FORBIDDEN:
            yield replace(found, workaround=search.at(hints) or search.first(WORKAROUNDS))
        elif trace and trace.permission and trace.is_certain:
            yield replace(found, permitted=Permitted(trace.permission, 0, hints[0]))
        else:  # An edit to float arithmetic might only change the rounding, which proves nothing.
            yield replace(found, workaround=search.first(INTEGER_ONLY))

    def _traced(self, found: Deviation, mismatch: Mismatch) -> tuple[Deviation, Trace | None]:
        """Watches the device at work."""
        launch, same_subgroups = found.alone.launches[0], True
        if uses_subgroups(launch.specialised):
            subgroups = subgroups_of(found.alone, self._device)
            size = launch.subgroup_size or self._reference.info.subgroup_size
            same_subgroups = bool(subgroups and subgroups.are_consecutive(size))
            may_be_broken = subgroups and not same_subgroups and found.flagged.doubt is not Doubt.SUBGROUPS
            if subgroups and may_be_broken and (witness := broken_built_in(subgroups, launch.specialised)):
                return replace(found, witness=witness), None
        # Tracing may change the rounding. The fault still shows if its element stays at least half as far out.
        apart = float(distance(mismatch.got[mismatch.first], mismatch.expected[mismatch.first]))
        watched = replace(found.alone, rtol=0, atol=apart / 2 if apart < float("inf") else 0)
        try:
            trace = trace_launch(watched, mismatch, self._device, self._reference, found.flagged.overruns)
        except SpvdbgError as error:
            log.info("no trace: %s", error)
            return found, None
        return replace(found, witness=witness_in(trace, launch.specialised, same_subgroups)), trace


class _WorkaroundSearch:
    def __init__(self, judge: DeviceJudge, reference: Reference, good: Module | None, always_minimal: bool) -> None:
        self._judge, self._reference, self._good, self._always_minimal = judge, reference, good, always_minimal
        self._tried: set[str] = set()

    def at(self, positions: Sequence[int]) -> Fix | None:
        """For these instructions, and then for all that are like them: a wrong branch may have hidden those."""
        launch = self._judge.case.launches[0]
        module = launch.shader
        alike = positions_like(module, positions)
        for chosen in dict.fromkeys([tuple(positions), tuple(alike)]) if positions else ():
            for kind, own in workarounds_at(module, launch.entry, chosen).items():
                is_rewrite = all(edit.positions and edit.positions[0] in chosen for edit in own)
                if found := self._search({kind: partial(just, own)}, minimal=self._always_minimal or not is_rewrite):
                    return found
        return None

    def first(self, kinds: Container[str]) -> Fix | None:
        """The fewest edits of one of these kinds."""
        finders = from_good_shader(self._good) if self._good and kinds is WORKAROUNDS else {}
        finders |= {kind: each for kind, each in WORKAROUNDS.items() if kind in kinds and kind not in self._tried}
        self._tried.update(finders)
        return self._search(finders, minimal=True)

    def _search(self, finders: Mapping[str, Finder], minimal: bool) -> Fix | None:
        fixes = find_fixes(self._judge, [0], finders, host_changes=True, minimal=minimal)
        return next(filter(self._keeps_meaning, fixes), None)

    def _keeps_meaning(self, fix: Fix) -> bool:
        outcome = self._reference.run(fix.fixed)
        return outcome.ok and not outcome.faults and self._judge.comparison(fix.fixed, outcome).passed
