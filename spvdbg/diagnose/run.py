"""Runs a case once and judges the result: by its expected values, or else each launch by its permitted error."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.outcome import DeviceInfo, Outcome, StepOutcome
from spvdbg.errors import SpvdbgError

if TYPE_CHECKING:  # A case with expected values needs none of these, and they take a while to load.
    from spvdbg.comparison.marks import Coverage, Deviating, Flagged
    from spvdbg.comparison.run import Run
    from spvdbg.comparison.survey import Survey
    from spvdbg.trace.assertions import Assertions


@dataclass(frozen=True)
class ByLaunch:
    """What judging each launch has shown."""

    coverage: "Coverage"
    first_bad: "Flagged | None"
    unchecked: dict[str, list[int]]
    """The numbers of such launches, by the reason."""
    identical: int | None = None
    """For a recording: how many launches gave the recorded values bit for bit."""
    lacking: tuple[str, ...] = ()
    """Features that the recorded program had, and that this device ran without."""


@dataclass(frozen=True)
class RunResult:
    case: Case
    device: DeviceInfo
    outcome: Outcome
    comparison: Comparison | None = None
    """None if there is no result, or nothing to compare it with."""
    assertions: "Assertions | None" = None
    by_launch: ByLaunch | None = None

    @property
    def passed(self) -> bool:
        if self.by_launch and (self.by_launch.first_bad or self.by_launch.unchecked):
            return False
        is_right = self.comparison is None or self.comparison.passed
        return self.outcome.ok and is_right and not self.outcome.faults and not self.assertions

    @property
    def is_as_recorded(self) -> bool:
        return self.by_launch is not None and self.by_launch.identical == len(self.case.launches)


def run_case(
    case: Case, device: Device, *, checks: bool = True, assertions: bool = False, with_buffers: bool = False
) -> RunResult:
    """Where launches are judged one by one, the outcome has buffers only `with_buffers`, which takes another run."""
    is_reference = device.info.simulated and not device.info.quirks
    is_by_launch = bool(case.recording) or not (case.expected or is_reference)
    result = RunResult(case, device.info, Outcome("ok"))
    if assertions:
        from spvdbg.trace.assertions import run_with_assertions

        outcome, failed = run_with_assertions(case, device)
        numbered = tuple(replace(each, launch=case.number_of(each.launch)) for each in failed.failures)
        result = replace(result, outcome=outcome, assertions=replace(failed, failures=numbered))
    elif with_buffers or not is_by_launch:
        result = replace(result, outcome=device.run(case, checks=checks and not is_by_launch))
    if result.outcome.ok and is_by_launch:
        with nullcontext(device) if isinstance(device, Reference) else Reference(timeout=device.timeout) as reference:
            # The assertions have taken the place of a run that a stray access might crash.
            result = result if result.assertions else _by_launch(result, device, reference, checks)
    elif result.outcome.ok and case.expected:
        result = replace(
            result, comparison=compare(result.outcome.buffers, case.expected, case.rtol, case.atol, case.images)
        )
    if (
        case.recording
        and case.expected
        and result.outcome.ok
        and (result.comparison is None or result.comparison.passed)
    ):
        whole = result.outcome if result.outcome.buffers else device.run(case, checks=False, kept=case.expected)
        missed = compare(whole.buffers, case.expected, case.rtol, case.atol, case.images) if whole.ok else None
        result = replace(result, comparison=missed, outcome=result.outcome if whole.ok else whole)
    if (outcome := result.outcome).status == "unsupported":
        where = "The case" if outcome.launch is None else f"Launch {outcome.launch}"
        raise SpvdbgError(f"{where} can't run: {outcome.message.rstrip('.')}. Choose another device with --device.")
    return result


def _by_launch(result: RunResult, device: Device, reference: Reference, checks: bool) -> RunResult:
    from spvdbg.comparison.marks import Coverage, Deviating, Flawed
    from spvdbg.comparison.recorded.replay import Replay
    from spvdbg.comparison.run import places_in, run_on
    from spvdbg.comparison.survey import Survey

    case, survey, places = result.case, Survey(reference), places_in(result.case)
    replay = Replay(case, device) if case.recording else None
    survey.announce(places, case)
    outcome = _surveyed(survey, replay.runs() if replay else [run_on(device, case)])
    flaws = survey.of_kind(Flawed) if checks else [each for each in survey.of_kind(Flawed) if not each.is_latent]
    wrong = [each for each in survey.of_kind(Deviating) if each.status == "ok" and not each.subgroups]
    indices = {each.launch: index for index, each in enumerate(places)}
    findings = (replace(one, launch=indices[each.place.launch]) for each in flaws for one in each.findings)
    by_launch = ByLaunch(
        Coverage.of(survey.marks({}).values()),
        min([*flaws, *wrong], key=lambda each: each.place.launch, default=None),
        survey.unchecked(),
        replay.identical if replay else None,
        tuple(replay.lacking) if replay else (),
    )
    comparison = None
    if outcome.ok and wrong:
        comparison = _comparison(wrong[0], reference.judging(device.info))
    elif outcome.ok and not (flaws or by_launch.unchecked):
        written = {name for launch in case.launches for name in launch.writes}
        comparison = Comparison((), sum(case.buffers[name].size for name in written))
    outcome = replace(outcome, buffers=result.outcome.buffers, findings=tuple(findings))
    return replace(result, outcome=outcome, comparison=comparison, by_launch=by_launch)


def _surveyed(survey: "Survey", runs: Iterable["Run"]) -> Outcome:
    """Gives how the device ended."""
    stops: list[Outcome] = []

    def watched(run: "Run") -> Iterator[StepOutcome]:
        for each in run.outcomes:
            if not each.ok:
                number = None if each.launch is None else run.places[each.launch].launch
                stops.append(Outcome(each.status, launch=number, message=each.message))
            yield each

    for run in runs:
        survey.add(replace(run, outcomes=watched(run)))
        if stops:
            return stops[0]
    return Outcome("ok")


def _comparison(launch: "Deviating", reference: Reference) -> Comparison | None:
    from spvdbg.comparison.permitted_error import PermittedError, Undecided

    try:
        return PermittedError(launch.plain_case, launch.got, reference).comparison(launch.got)
    except Undecided:
        return None
