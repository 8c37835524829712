"""What an edited shader changes."""

from collections.abc import Sequence

from spvdbg.case.names import shortened
from spvdbg.explore.trial import HARMLESS, ChangedResult, Downstream, Effect, ShaderTrial, TriedLaunch
from spvdbg.report.advice import ABOUT_PROGRAM, Advice
from spvdbg.report.explore.values import launches, summary_json, summary_text, value_json, value_text
from spvdbg.report.json import Json, device_json
from spvdbg.report.terminal import Page, terminal_width
from spvdbg.report.text import write_step

_MOST_IN_FULL = 4
_MOST_NUMBERS = 12
_MEANINGS: dict[Effect, str] = {
    "fails": "There is no result with the edit",
    "finishes": "There is a result only with the edit",
    "changed": "The result changes",
    "corrected": "The result changes to what the reference executor gives for the original shader",
    "less-precise": "The result is less precise than the original shader's may be",
    "differs": "The result differs, perhaps only by rounding",
    "rounding": "The result is the same but for rounding",
    "same": "The result is the same, bit for bit",
}


def trial_page(trial: ShaderTrial, live: Sequence[str] = ()) -> Page:
    """`live` is the command that puts the edit into the program itself."""
    page = Page(terminal_width())
    changed, tried = trial.changed, f"{launches(len(trial.launches))} of {shortened(trial.kernel)}"
    if changed:
        verb = "may change" if all(each.effect == "differs" for each in changed) else "changes"
        page.paragraph(f"The edit {verb} {len(changed):,} of {tried}.", "bold")
    else:
        page.paragraph(f"The edit changes no result in {tried}.", "bold")
    page.gap()
    page.line(("Each launch by itself, on the inputs that it had:", "bold"))
    for effect, meaning in _MEANINGS.items():
        if alike := [each for each in trial.launches if each.effect == effect]:
            page.paragraph(f"{meaning}: {_numbers(alike)}.")
            for each in () if effect in HARMLESS else alike[:_MOST_IN_FULL]:
                _launch(page, each)
    page.gap()
    if trial.downstream:
        _downstream(page, trial.downstream)
    if trial.replacement.shader == trial.replacement.original:
        page.paragraph("The edited shader is the very same as the original.")
    for caution in trial.replacement.cautions:
        page.paragraph(caution)
    basis = "the recorded result" if trial.is_against_recorded else "the original shader's result there"
    untried = f" The shader has {launches(trial.untried)} more, which were not tried." if trial.untried else ""
    page.paragraph(f"Each ran on {trial.device}, and is compared with {basis}.{untried}")
    if live:
        page.gap()
        write_step(page, "Next: ", Advice(f"Run the program itself with the edit. {ABOUT_PROGRAM}", tuple(live)))
    return page


def _numbers(tried: Sequence[TriedLaunch]) -> str:
    numbers = ", ".join(str(each.launch) for each in tried[:_MOST_NUMBERS])
    more = f" and {len(tried) - _MOST_NUMBERS:,} more" if tried[_MOST_NUMBERS:] else ""
    return f"{'launches' if tried[1:] else 'launch'} {numbers}{more}"


def _launch(page: Page, tried: TriedLaunch) -> None:
    lead = f"launch {tried.launch}  ", "dim"
    for text in (*map(_result, tried.results), tried.reason):
        page.paragraph(text, lead=lead, indent=2, hang=len(lead[0]))


def _result(result: ChangedResult) -> str:
    name = shortened(result.name)
    element = f"{name}{list(result.index)} from {value_text(result.old)} to {value_text(result.new)}"
    text = f"{result.count:,} of {result.elements:,} elements of {name} change. The largest change is {element}."
    if result.old_summary[2:] != result.new_summary[2:]:  # NaNs, infinities or unwritten elements come or go
        text += f" It held {summary_text(result.old_summary)}, and now holds {summary_text(result.new_summary)}."
    return text


def _downstream(page: Page, downstream: Downstream) -> None:
    page.line(("The whole program, with the changes carried forward:", "bold"))
    if downstream.last:
        page.paragraph(
            f"They change the result of {launches(downstream.launches)}. "
            f"The last is launch {downstream.last.launch}, of {shortened(downstream.last_kernel)}:"
        )
        _launch(page, downstream.last)
    elif not downstream.stopped:
        page.paragraph("They change no later launch's result.")
    if downstream.stopped:
        page.paragraph(f"The program was not followed to its end, since {downstream.stopped}.")
    page.gap()


def trial_json(trial: ShaderTrial) -> Json:
    downstream = trial.downstream
    return {
        "kernel": trial.kernel,
        "changed": [each.launch for each in trial.changed],
        "launches": [_launch_json(each) for each in trial.launches],
        "untried": trial.untried,
        "downstream": downstream
        and {
            "launches": downstream.launches,
            "last": downstream.last and {**_launch_json(downstream.last), "kernel": downstream.last_kernel},
            "stopped": downstream.stopped or None,
        },
        "cautions": trial.replacement.cautions,
        "device": device_json(trial.device),
        "against": "recorded" if trial.is_against_recorded else "original",
    }


def _launch_json(tried: TriedLaunch) -> Json:
    results = [
        {
            "name": each.name,
            "buffer": each.buffer,
            "elements": each.elements,
            "count": each.count,
            "index": each.index,
            "old": value_json(each.old),
            "new": value_json(each.new),
            "old_summary": summary_json(each.old_summary),
            "new_summary": summary_json(each.new_summary),
        }
        for each in tried.results
    ]
    return {"launch": tried.launch, "effect": tried.effect, "reason": tried.reason or None, "results": results}
