"""The result of `spvdbg run`, as text and as JSON."""

from spvdbg.diagnose.run import RunResult
from spvdbg.report.json import Json, comparison_json, device_json, finding_json
from spvdbg.report.text import Shown, show

_MOST_FINDINGS_SHOWN = 10
_STOPPED = {"crash": "crashed", "hang": "did not end", "misfit": "does not fit its shader"}


def _headline(run: RunResult) -> str:
    outcome = run.outcome
    if outcome.ok:
        return f"{'pass' if run.passed else 'fail'} on {run.device}. {run.remark}"
    where = "The case" if outcome.launch is None else f"Launch {outcome.launch}"
    return f"fail on {run.device}. {where} {_STOPPED[outcome.status]}: {outcome.message.rstrip('.')}."


def show_run(run: RunResult) -> None:
    findings = run.outcome.findings
    parts: list[Shown] = [_headline(run), *filter(None, [run.comparison]), *findings[:_MOST_FINDINGS_SHOWN]]
    if len(findings) > _MOST_FINDINGS_SHOWN:
        parts.append(f"There are {len(findings) - _MOST_FINDINGS_SHOWN:,} more findings: --json lists them all.")
    show([*parts, *([] if run.passed else ["`spvdbg bisect` finds the cause."])], run.case)
    if run.assertions is not None:
        from spvdbg.report.assertions import assertions_text

        print(f"\n{assertions_text(run.assertions)}")


def run_json(run: RunResult) -> Json:
    fields = {
        "passed": run.passed,
        "status": run.outcome.status,
        "launch": run.outcome.launch,
        "message": run.outcome.message,
        "device": device_json(run.device),
        "comparison": run.comparison and comparison_json(run.comparison),
        "findings": [finding_json(each, run.case) for each in run.outcome.findings],
        "assertions": None,
    }
    if run.assertions is not None:
        from spvdbg.report.assertions import assertions_json

        fields["assertions"] = assertions_json(run.assertions)
    return fields
