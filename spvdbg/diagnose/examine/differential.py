"""For a wrong result that no suspect accounts for: is it the driver, the rounding or the code?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import bits, is_float, is_poison
from spvdbg.case.compare import Comparison, Mismatch, compare
from spvdbg.case.model import Case
from spvdbg.comparison.fix import Fix, find_fixes
from spvdbg.comparison.good_shader import counterpart
from spvdbg.comparison.judge import DeviceJudge, compare_with_expected
from spvdbg.comparison.lockstep import launch_alone
from spvdbg.comparison.marks import Deviating
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.comparison.run import run_on
from spvdbg.comparison.survey import Survey
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Outcome
from spvdbg.devices.quirks import other_subgroups, subgroup_size_of
from spvdbg.diagnose.evidence import Deviation, Differential, Miscomputed, Permitted
from spvdbg.diagnose.examine.deviation import DeviationExaminer
from spvdbg.diagnose.examine.proof import Proposal, fix_by_good_shader
from spvdbg.errors import SpvdbgError
from spvdbg.precision.judgement import Grade
from spvdbg.precision.permission import BOUNDED, Permission
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.workarounds.catalogue import WORKAROUNDS
from spvdbg.spirv.module import Module
from spvdbg.trace.against_good import first_mismatch
from spvdbg.trace.element import Element
from spvdbg.trace.flip import first_flip
from spvdbg.trace.non_finite import first_non_finite
from spvdbg.trace.overflow import Overflow, overflow_behind
from spvdbg.trace.result import Step
from spvdbg.trace.subgroups import uses_subgroups

_NO_EXCUSE = (Permission.NON_FINITE, Permission.NO_BOUND, Permission.OVERRUN)


def first_wrong_writer(case: Case, comparison: Comparison) -> tuple[int, str]:
    """Of the wrong buffers, the one that is finished first, and the launch that finishes it."""
    return min((case.last_writer(each.buffer), each.buffer) for each in comparison.mismatches)


def _has_lost_values(wrong: Mismatch) -> bool:
    """Whether it has an infinity or a NaN in the place of a number, or the reverse."""
    with np.errstate(invalid="ignore"):
        return is_float(wrong.got.dtype) and bool((np.isfinite(wrong.got) != np.isfinite(wrong.expected)).any())


class Comparer:
    """`start` has the fixes of any faults that were found, and turned out not to be the whole cause.

    `survey` is of the case as it is, if one has been made.
    """

    def __init__(
        self,
        judge: DeviceJudge,
        reference: Reference,
        start: Proposal,
        good: Module | None,
        deviations: DeviationExaminer,
        survey: Survey | None,
    ) -> None:
        self._judge, self._reference, self._good, self._deviations = judge, reference, good, deviations
        self._start, self._trusted, self._survey = start.fix, start.after.outcome, survey
        self._case, self._unfixed = start.fix.fixed, start.after.suspects
        self._outcome = judge.run(self._case) if start.fix.edits else judge.symptom
        self._excused: list[Permitted] = []

    def compare(self, before: int | None) -> Differential:
        """A fault of the code or the tolerance is looked into only if it would lie `before` this launch."""
        on_reference = compare_with_expected(self._case, self._trusted) if self._trusted.ok else None
        found = Differential(
            self._start, self._unfixed, self._outcome.status, on_reference, is_unmoved=self._is_unmoved()
        )
        before = None if found.is_unmoved and on_reference and on_reference.passed else before
        found = self._with_deviations(found)
        if on_reference is None or not self._outcome.ok or found.fix:
            return found
        wrong = self._judge.comparison(self._case, self._outcome) if on_reference.passed else on_reference
        if wrong.passed or (before is not None and first_wrong_writer(self._case, wrong)[0] >= before):
            return found
        try:
            return self._with_explanation(found, on_reference)
        except Undecided:
            return replace(found, is_measured=False)

    def _is_unmoved(self) -> bool:
        was, now = self._judge.symptom, self._outcome
        if self._unfixed or not (self._start.edits and was.ok and now.ok):
            return False
        return all(np.array_equal(bits(was.buffers[name]), bits(now.buffers[name])) for name in self._case.expected)

    def _with_deviations(self, found: Differential) -> Differential:
        """Goes on to later launches for as long as each has a workaround."""
        fix, deviations = self._start, list[Deviation]()
        outcome, judge = self._outcome, self._judge
        while not self._agrees(outcome):
            if not (deviation := self._next_deviation(fix, outcome, deviations[-1].launch + 1 if deviations else 0)):
                break
            deviations.append(deviation)
            if deviation.workaround is None:
                break
            fix = fix.then(deviation.launch, [edit for _, edit in deviation.workaround.edits])
            if not judge.is_unsteady:
                judge.trust_steadiness()
            if fix.answer(judge) == "passes":
                found = replace(found, fix=fix, workarounds_alone=self._without_start(fix))
                break
            outcome = judge.run(fix.fixed)
        return replace(found, deviations=tuple(deviations))

    def _agrees(self, outcome: Outcome) -> bool:
        """Whether the device is so near the reference executor that it can't be why the case fails."""
        if not (outcome.ok and self._trusted.ok) or self._judge.is_unsteady:
            return False
        exact = {name: self._trusted.buffers[name] for name in self._case.expected}
        return compare(outcome.buffers, exact, self._case.rtol, self._case.atol).passed

    def _next_deviation(self, fix: Fix, outcome: Outcome, first: int) -> Deviation | None:
        """The first that is proven, among the shaders that feed a wrong buffer. Else the first at all."""
        case, unproven = fix.fixed, None
        wrong = [each.buffer for each in self._judge.comparison(case, outcome).mismatches] if outcome.ok else []
        feeding = {case.launches[each].shader for each in case.launches_feeding(wrong)}
        for flagged in self._deviating(fix):
            if (index := flagged.place.launch) < first or (wrong and flagged.launch.shader not in feeding):
                continue
            good = counterpart(self._start.original, self._good, index)
            found = self._deviations.examine(flagged, good, self._judge.timeout, len(case.launches) > 1)
            if found.permitted:
                self._excused.append(replace(found.permitted, launch=index))
            elif found.witness or found.workaround or flagged.is_forbidden or flagged.status != "ok":
                return found
            else:
                unproven = unproven or found
        return unproven

    def _deviating(self, fix: Fix) -> Iterator[Deviating]:
        """From as many surveys as an unsteady fault needs to show itself."""
        judge, survey = self._judge, None if fix.edits else self._survey
        for _ in range(judge.repeats if judge.is_unsteady else 1):
            if survey is None:
                survey = Survey(self._reference, judge.deadline)
                survey.add(run_on(judge.device, fix.fixed, judge.timeout))
            if found := survey.of_kind(Deviating):
                return iter(found)
            survey = None
        return iter(())

    def _without_start(self, fix: Fix) -> Fix | None:
        if not self._start.edits:
            return fix
        kinds = dict.fromkeys(edit.kind for _, edit in fix.edits[len(self._start.edits) :] if edit.kind in WORKAROUNDS)
        self._judge.device.restart()  # so that a faulty shader finds nothing in memory that a fixed one left there
        return next(find_fixes(self._judge, finders={kind: WORKAROUNDS[kind] for kind in kinds}), None)

    def _with_explanation(self, found: Differential, on_reference: Comparison) -> Differential:
        case = self._case
        if not (on_reference.passed or self._good) and (overflow := self._overflow(on_reference)):
            return replace(found, miscomputed=Miscomputed(overflow.launch, overflow=overflow))
        permitted = PermittedError(case, list(case.expected), self._reference)
        of_expected = permitted.judge(case.expected, case.rtol, case.atol)
        # Whoever writes expected values takes infinities and NaNs as IEEE does, and so does the reference executor.
        is_beyond_rounding = of_expected.permission in _NO_EXCUSE or of_expected.grade is Grade.FORBIDDEN
        if not on_reference.passed and (is_beyond_rounding or of_expected.grade is Grade.DOUBTFUL):
            wrong = self._miscomputed(on_reference)
            is_shown = wrong.fix or wrong.subgroup_size or any(map(_has_lost_values, on_reference.mismatches))
            if is_beyond_rounding or is_shown:
                return replace(found, miscomputed=wrong)
            return replace(found, is_measured=False)
        if found.deviations or (comparison := self._judge.comparison(case, self._outcome)).passed:
            return found
        # Each launch is within its own permitted error, so the whole is lawful, however far it has drifted.
        of_device = permitted.judge(self._outcome.buffers, case.rtol, case.atol)
        if of_device.grade > Grade.PERMITTED and self._excused:
            return replace(found, permitted=self._excused[0])
        permission = of_device.permission if on_reference.passed else of_expected.permission
        if of_device.grade is Grade.FORBIDDEN:
            return found
        return replace(found, permitted=self._permitted(permission or Permission.ROUNDING, permitted, comparison))

    def _permitted(self, permission: Permission, permitted: PermittedError, comparison: Comparison) -> Permitted:
        case = self._case
        launch, buffer = first_wrong_writer(case, comparison)
        wrong = {each.buffer: each.wrong for each in comparison.mismatches if each.buffer == buffer}
        found = Permitted(permission, launch)
        if culprit := permitted.culprit(permission, wrong):
            original = self._start.original.launches[culprit.launch].shader
            position = case.launches[culprit.launch].shader.position_in(original, culprit.position)
            found = replace(found, launch=culprit.launch, position=position)
        if permission in BOUNDED and (tolerance := permitted.safe_tolerance(case.expected, self._outcome.buffers)):
            fix = self._start.then(launch, [Edit("tolerance", "allow rtol {:g} and atol {:g}".format(*tolerance))])
            fix = replace(fix, fixed=replace(case, rtol=tolerance[0], atol=tolerance[1]))
            if self._judge.is_unsteady:
                passes = fix.answer(self._judge) == "passes"
            else:  # A tolerance changes nothing that the device does, so the result at hand will do.
                passes = compare_with_expected(fix.fixed, self._outcome).passed
            return replace(found, tolerance=tolerance, fix=fix if passes else None)
        element = Element(buffer, int(wrong[buffer].argmax())).among(case, case.launches[launch].writes)
        if element and not self._start.edits:
            with suppress(SpvdbgError):
                step = first_flip(launch_alone(case, launch, self._reference), element, self._reference)
                return replace(found, flip=(launch, step) if step else None)
        return found

    def _miscomputed(self, on_reference: Comparison) -> Miscomputed:
        case = self._start.original
        launch, buffer = first_wrong_writer(case, on_reference)
        found = Miscomputed(launch, subgroup_size=self._right_subgroup_size())
        if fix := fix_by_good_shader(self._judge, self._good):
            launch = fix.edits[0][0]
            return replace(found, launch=launch, positions=fix.positions(launch) or self._differing(launch), fix=fix)
        if made := self._non_finite(on_reference):
            return replace(found, launch=made[0], positions=(made[1].position,), non_finite=made[1])
        right = case.expected.keys() - {each.buffer for each in on_reference.mismatches}
        feeding = tuple(each for each in case.launches_feeding([buffer], trusting=right) if each < launch)
        return replace(found, positions=self._differing(launch), feeding=feeding)

    def _overflow(self, on_reference: Comparison) -> Overflow | None:
        with suppress(SpvdbgError):
            if self._trusted.may_overflow and not self._start.edits:
                return overflow_behind(self._case, on_reference, self._reference)
        return None

    def _non_finite(self, on_reference: Comparison) -> tuple[int, Step] | None:
        for each in (each for each in on_reference.mismatches if is_float(each.got.dtype)):
            with np.errstate(invalid="ignore"), suppress(SpvdbgError):
                if (mask := each.wrong & ~np.isfinite(each.got) & ~is_poison(each.got)).any():
                    element, is_nan = Element(each.buffer, int(mask.argmax())), bool(np.isnan(each.got[mask][0]))
                    return first_non_finite(self._start.original, self._reference, element, is_nan)
        return None

    def _differing(self, launch: int) -> tuple[int, ...]:
        good = counterpart(self._start.original, self._good, launch)
        return first_mismatch(self._start.original, launch, good, self._reference) if good else ()

    def _right_subgroup_size(self) -> int | None:
        for quirk in other_subgroups()[1:] if any(map(uses_subgroups, self._case.first_launches)) else ():
            outcome = self._reference.with_subgroups(quirk).run(self._case, checks=False)
            if outcome.ok and compare_with_expected(self._case, outcome).passed:
                return subgroup_size_of([quirk])
        return None
