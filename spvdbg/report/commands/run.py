"""The result of `spvdbg run`, as text and as JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from spvdbg.comparison.marks import Flawed
from spvdbg.diagnose.run import RunResult
from spvdbg.report.advice import Advice
from spvdbg.report.answer import SIMULATOR
from spvdbg.report.json import Json, comparison_json, device_json, finding_json
from spvdbg.report.text import Shown, show, show_next_step

_MOST_FINDINGS_SHOWN = 10
_STOPPED = {"crash": "crashed", "hang": "did not end", "misfit": "does not fit its shader"}


def _headline(run: RunResult) -> str:
    outcome = run.outcome
    if outcome.ok:
        is_wrong = run.assertions or (run.case.expected and run.comparison and not run.comparison.passed)
        is_open = run.by_launch and not (run.passed or run.by_launch.coverage.faulty or is_wrong)
        return f"{'pass' if run.passed else 'undecided' if is_open else 'fail'} on {run.device}. {_basis(run)}"
    where = "The case" if outcome.launch is None else f"Launch {outcome.launch}"
    return f"fail on {run.device}. {where} {_STOPPED[outcome.status]}: {outcome.message.rstrip('.')}."


def _basis(run: RunResult) -> str:
    if run.is_as_recorded:
        return "It gives the recorded values bit for bit."
    if run.by_launch:
        inputs = "its recorded inputs" if run.case.recording else "the inputs that it had"
        standard = f"the reference executor ({SIMULATOR}), within the error that Vulkan permits"
        return f"Each launch is compared, on {inputs}, with {standard}."
    return "" if run.case.expected or run.assertions else "There is no expected.npz to compare the result with."


def _about_launches(run: RunResult) -> Iterator[Shown]:
    if not (found := run.by_launch):
        return
    yield " ".join([str(found.coverage), *(run.case.recording.remarks if run.case.recording else ())])
    for reason, numbers in found.unchecked.items() if run.outcome.ok else ():
        more = f" and {len(numbers) - 1:,} more were" if numbers[1:] else " was"
        yield f"Launch {numbers[0]}{more} not checked: {reason.rstrip('.')}."
    for what, left_out in run.case.recording.gaps.items() if run.case.recording else ():
        yield f"{len(left_out):,} of the program's launches are not in the recording: spvdbg can't record {what}."
    if bad := found.first_bad:
        yield f"The first that is not right is launch {bad.place.launch}."
        if isinstance(bad, Flawed):
            yield from (each.message for each in bad.violations)
            if found.lacking:
                yield f"The program had {' and '.join(found.lacking)}, which this device lacks. It may rely on that."


def show_run(run: RunResult, bisect: Sequence[str], saved: Path | None = None) -> None:
    """`bisect` is the command for the same case and device. `saved` is where the buffers were to go."""
    findings = run.outcome.findings
    parts: list[Shown] = [_headline(run), *_about_launches(run), *filter(None, [run.comparison])]
    if run.comparison and run.comparison.passed and any(each.kind != "never-written" for each in run.outcome.faults):
        parts.append("It fails all the same, because it does something undefined:")
    parts += findings[:_MOST_FINDINGS_SHOWN]
    if len(findings) > _MOST_FINDINGS_SHOWN:
        parts.append(f"There are {len(findings) - _MOST_FINDINGS_SHOWN:,} more findings: --json lists them all.")
    if saved:
        parts.append(f"Wrote {saved}" if run.outcome.ok else f"There is no result, so {saved} was not written.")
    show(parts, run.case)
    if run.assertions is not None:
        from spvdbg.report.commands.assertions import assertions_text

        print(f"\n{assertions_text(run.assertions)}")
    if not run.passed:
        show_next_step(Advice("Find the cause.", tuple(bisect)))


def _launch_at_fault(run: RunResult) -> int | None:
    if run.outcome.ok and run.by_launch and run.by_launch.first_bad:
        return run.by_launch.first_bad.place.launch
    return run.outcome.launch


def run_json(run: RunResult) -> Json:
    fields = {
        "passed": run.passed,
        "status": run.outcome.status,
        "launch": _launch_at_fault(run),
        "message": run.outcome.message,
        "device": device_json(run.device),
        "comparison": run.comparison and comparison_json(run.comparison),
        "findings": [finding_json(each, run.case) for each in run.outcome.findings],
        "coverage": run.by_launch and run.by_launch.coverage._asdict(),
        "as_recorded": run.is_as_recorded if run.case.recording else None,
        "assertions": None,
    }
    if run.assertions is not None:
        from spvdbg.report.commands.assertions import assertions_json

        fields["assertions"] = assertions_json(run.assertions)
    return fields
