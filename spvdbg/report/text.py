"""Results for the terminal: the answer, then the proof, then the next step."""

from collections.abc import Iterator, Sequence

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.diagnosis import Diagnosis, Probing
from spvdbg.report import wording
from spvdbg.report.advice import live_step, next_step_here
from spvdbg.report.layers import plots
from spvdbg.report.listing import diff_listings, excerpt
from spvdbg.report.source import compile_hints, quote
from spvdbg.report.terminal import Page, terminal_width
from spvdbg.report.wording import counted
from spvdbg.rules.violation import Violation
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.spirv.diff.changes import Diff
from spvdbg.spirv.module import Module

Shown = Diagnosis | Probing | Comparison | Diff | Finding | Violation | str | Sequence["Shown"]
Subject = Case | Module | None

_VERDICT_STYLES = {"pass": "bold green"} | dict.fromkeys(
    ("unknown", "permitted-difference", "definition-mismatch"), "bold yellow"
)
_PROBE_STYLES = {"right": "", "undecided": "dim"}
_SIGN_STYLES = {"-": "red", "+": "green"}
_MOST_LISTED = 5
_BAR_WIDTH, _LONGEST_LABEL = 20, 26


def show(value: Shown, about: Subject = None) -> None:
    """Prints a result, or several. `about` lets findings and violations quote their instructions."""
    _page(value, terminal_width(), about).print()


def as_text(value: Shown, width: int = 80, about: Subject = None) -> str:
    return str(_page(value, width, about))


def _page(value: Shown, width: int, about: Subject) -> Page:
    page = Page(width)
    _write(page, value, about)
    for hint in compile_hints(_culprits(value, about)):
        page.gap()
        page.paragraph(hint, "dim")
    return page


def _culprits(value: Shown, about: Subject) -> Iterator[tuple[Module | None, list[int | None]]]:
    """Of findings and violations. A diagnosis gives its own hint, among its next steps."""
    if isinstance(value, Finding | Violation):
        yield _shader(about, value.launch), [value.position]
    elif isinstance(value, Sequence) and not isinstance(value, str):
        for each in value:
            yield from _culprits(each, about)


def _write(page: Page, value: Shown, about: Subject) -> None:
    page.gap()
    match value:
        case Diagnosis():
            _diagnosis(page, value)
        case Probing():
            _probing(page, value)
        case Comparison():
            _comparison(page, value)
        case Diff():
            _diff(page, value)
        case Finding():
            _finding(page, value, about)
        case Violation():
            _violation(page, value, about)
        case str():
            page.paragraph(value)
        case _:
            for each in value:
                _write(page, each, about)


def _diagnosis(page: Page, diagnosis: Diagnosis) -> None:
    verdict = wording.verdict(diagnosis)
    lead = f"{verdict}  ", _VERDICT_STYLES.get(diagnosis.verdict, "bold red")
    place, device = wording.place(diagnosis), f"on {diagnosis.device}"
    if len(lead[0] + place) > page.width and place != device:  # keeps the device's name in one piece
        page.paragraph(place.removesuffix(device), lead=lead, hang=2)
        page.paragraph(device, indent=2)
    else:
        page.paragraph(place, lead=lead, hang=2)
    page.gap()
    for label, statement in wording.statement_lines(diagnosis):
        page.paragraph(statement, lead=(f"{label:8}", "dim"), indent=2, hang=8)
    page.gap()
    quote(page, diagnosis.shader, diagnosis.positions)
    page.gap()
    page.paragraph(diagnosis.summary)
    for sentence in diagnosis.evidence:
        page.paragraph(sentence, lead=("- ", "dim"), indent=2, hang=2)
    if diagnosis.latent:
        page.paragraph(wording.LATENT, lead=("- ", "dim"), indent=2, hang=2)
    page.gap()
    _edits(page, diagnosis)
    for heading, text in diagnosis.overview.context.items():
        page.gap()
        page.line((f"{heading}:", "bold"))
        for line in text.splitlines():
            page.line((f"  {line}", ""))
    _model(page, diagnosis)
    page.gap()
    _next_steps(page, diagnosis)


def _model(page: Page, diagnosis: Diagnosis) -> None:
    if faults := wording.other_faults(diagnosis):
        page.gap()
        page.line(("Also seen:", "bold"))
        for each in faults:
            page.paragraph(each, indent=2, hang=2)
    for plot in plots(diagnosis):
        page.gap()
        page.line((f"{plot.title}:", "bold"))
        page.paragraph(plot.conclusion, indent=2)
        width = min(max(len(each.label) for each in plot.bars), _LONGEST_LABEL)
        for label, share, value, is_marked in plot.bars:
            bar = "#" * round(share * _BAR_WIDTH)
            page.line((f"  {label[-width:]:{width}} {bar:{_BAR_WIDTH}} {value}", "bold red" if is_marked else ""))
        page.paragraph(plot.scale, "dim", indent=2)


def _edits(page: Page, diagnosis: Diagnosis) -> None:
    if edits := wording.edit_lines(diagnosis):
        page.line((f"Fixed by {counted(len(edits), 'edit')}:", "bold"))
        for each in edits[:_MOST_LISTED]:
            page.paragraph(each, indent=2, hang=4)
        if len(edits) > _MOST_LISTED:
            page.line((f"  and {len(edits) - _MOST_LISTED:,} more", "dim"))


def _next_steps(page: Page, diagnosis: Diagnosis) -> None:
    page.line((str(diagnosis.coverage), ""))
    if violations := diagnosis.also_seen.violations:
        page.paragraph(f"Also invalid, but not the cause: {counted(len(violations), 'rule')} (spvdbg lint).")
    if diagnosis.also_seen.findings:
        seen = counted(len(diagnosis.also_seen.findings), "more finding")
        page.paragraph(f"The reference executor has {seen} (spvdbg run --device reference).")
    page.paragraph(wording.tolerance_advice(diagnosis))
    page.paragraph(wording.next_step(diagnosis))
    for hint in compile_hints([(diagnosis.shader, diagnosis.positions)]):
        page.paragraph(hint)
    if diagnosis.saving.replay and diagnosis.verdict != "pass":
        sentence, command = next_step_here(diagnosis)
        page.paragraph(sentence, lead=("Next: ", "bold"), hang=2)
        if command and command[0] == "spvdbg":
            page.line((f"  {wording.command_line(command)}", ""))
        if diagnosis.fixed and (live := live_step(diagnosis, diagnosis.saving.replay[2], diagnosis.fixed)):
            page.paragraph(live.sentence, lead=("Or: ", "bold"), hang=2)
            page.line((f"  {wording.command_line(live.command)}", ""))
    if diagnosis.fixed:
        page.line(("Fixed case: ", "bold"), (str(diagnosis.fixed), ""))
    if diagnosis.saving.folder:
        page.line(("Report: ", "bold"), (str(diagnosis.saving.folder / "report.html"), ""))
    if effort := wording.effort(diagnosis):
        page.line((f"({effort})", "dim"))


def _probing(page: Page, probing: Probing) -> None:
    for conclusion in probing.conclusions:
        page.paragraph(conclusion, "bold", hang=2)
    page.gap()
    styles = [_PROBE_STYLES.get(each.result, "red") for each in probing.probes]
    page.table(wording.PROBE_HEADINGS, [wording.probe_cells(each) for each in probing.probes], styles)
    page.gap()
    page.paragraph(f"On {probing.device}, against {probing.trusted}. {probing.scope}", "dim")


def _comparison(page: Page, comparison: Comparison) -> None:
    if comparison.passed:
        page.paragraph(f"All {comparison.elements:,} elements are right.", "green")
    for each in comparison.mismatches:
        unwritten = f" {each.never_written:,} were never written." if each.never_written else ""
        page.paragraph(f"{each}.{unwritten}", "red", hang=2)


def _finding(page: Page, finding: Finding, about: Subject) -> None:
    repeats = f", {finding.count:,} times" if finding.count > 1 and finding.kind != "never-written" else ""
    lead = f"{finding.kind}  ", "bold yellow" if finding.is_note else "bold red"
    harmless = ", harmless" if finding.is_note else ""
    page.paragraph(f"launch {wording.number_in(about, finding.launch)}{repeats}{harmless}", lead=lead, hang=2)
    _explain(page, finding.message, _shader(about, finding.launch), [finding.position, finding.other])


def _violation(page: Page, violation: Violation, about: Subject) -> None:
    launch = "" if violation.launch is None else f", launch {wording.number_in(about, violation.launch)}"
    lead = ("note  ", "bold yellow") if violation.is_note else (f"{violation.verdict}  ", "bold red")
    page.paragraph(violation.rule + launch, lead=lead, hang=2)
    _explain(page, violation.message, _shader(about, violation.launch), [violation.position])
    page.paragraph(violation.remedy, indent=2)


def _diff(page: Page, difference: Diff) -> None:
    for section, lines in diff_listings(difference):
        page.gap()
        page.line((section, "bold"))
        for each in excerpt(lines) if section == "code" else (each for each in lines if each.shown):
            note = f"    {each.note}" if each.note and len(each.signed) + len(each.note) + 4 <= page.width else ""
            page.line((each.signed, _SIGN_STYLES.get(each.sign, "dim")), (note, "dim"))
    page.gap()
    page.paragraph(wording.diff_summary(difference), "" if difference else "green")


def _explain(page: Page, message: str, shader: Module | None, positions: Sequence[int | None]) -> None:
    """The source leads. Bare instructions say little until the message has been read."""
    has_source = bool(shader and lines_of(shader).of(positions))
    if has_source:
        quote(page, shader, positions)
    for line in message.splitlines():
        page.paragraph(line, indent=2)
    if not has_source:
        quote(page, shader, positions, indent=4)


def _shader(about: Subject, launch: int | None) -> Module | None:
    if isinstance(about, Case):
        return wording.shader_of(about, launch)
    return about
