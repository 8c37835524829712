"""Results for the terminal: the answer, then the proof, then the next step."""

from collections.abc import Iterator, Sequence

from spvdbg.case.compare import Comparison
from spvdbg.case.model import Case
from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.diagnosis import Diagnosis, Probing
from spvdbg.report import answer, wording
from spvdbg.report.advice import Advice, nearby, next_steps_here
from spvdbg.report.layers import plots
from spvdbg.report.listing import diff_listings, excerpt
from spvdbg.report.source import compile_hints, quote
from spvdbg.report.terminal import WIDTH, Page, terminal_width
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
_MOST_INSTRUCTIONS = 2
_LABEL_WIDTH = 8
_BAR_WIDTH, _LONGEST_LABEL = 20, 26


def show(value: Shown, about: Subject = None) -> None:
    """Prints a result, or several. `about` lets findings and violations quote their instructions."""
    _page(value, terminal_width(), about).print()


def as_text(value: Shown, width: int = WIDTH, about: Subject = None) -> str:
    return str(_page(value, width, about))


def show_next_step(step: Advice) -> None:
    page = Page(terminal_width())
    write_step(page, "Next: ", step)
    print()
    page.print()


def write_step(page: Page, label: str, step: Advice) -> None:
    sentence = f"{step.sentence} In the current folder, run:" if step.command else step.sentence
    page.paragraph(sentence, lead=(label, "bold"), hang=2)
    if step.command:
        page.line((f"  {wording.command_line(step.command)}", ""))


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
    verdict = f"{wording.verdict(diagnosis)}: ", _VERDICT_STYLES.get(diagnosis.verdict, "bold red")
    page.headline(verdict, diagnosis.summary, "bold")
    for label, text in (answer.WHERE, answer.where(diagnosis)), (answer.WHO, answer.who_fixes(diagnosis)):
        if text:
            page.headline((f"{label}: ", "bold"), text)
    page.gap()
    _code(page, diagnosis)
    page.gap()
    for sentence in answer.facts(diagnosis):
        page.paragraph(sentence, lead=("- ", "dim"), hang=2)
    page.gap()
    _labelled(page, answer.fix_title(diagnosis), answer.fix_in_brief(diagnosis))
    for heading, text in diagnosis.overview.context.items():
        _labelled(page, heading, text.splitlines())
    page.gap()
    _model(page, diagnosis)
    _next_steps(page, diagnosis)


def _code(page: Page, diagnosis: Diagnosis) -> None:
    """From the model down to the instruction."""
    for label, statement in [*wording.model_lines(diagnosis), *wording.statement_lines(diagnosis)]:
        page.statement((f"  {label:{_LABEL_WIDTH}}", "dim"), statement)
    shader, positions = diagnosis.shader, diagnosis.positions
    if shader and len(positions) > _MOST_INSTRUCTIONS and not diagnosis.lines:  # Of those that are alike, one will do.
        first_of_each = {shader.instructions[each].operation: each for each in reversed(positions)}
        positions = tuple(sorted(first_of_each.values(), key=positions.index))
    quote(page, shader, positions)


def _labelled(page: Page, label: str, lines: Sequence[str]) -> None:
    """They may be code, so none is wrapped."""
    if len(lines) == 1 and len(label) + len(": ") + len(lines[0]) <= page.width:
        page.line((f"{label}: ", "bold"), (lines[0], ""))
    elif lines:
        page.line((f"{label}:", "bold"))
        for each in lines:
            page.line((f"  {each}", ""))


def _model(page: Page, diagnosis: Diagnosis) -> None:
    if faults := wording.other_faults(diagnosis):
        page.line(("Also seen:", "bold"))
        for each in faults:
            page.paragraph(each, indent=2, hang=2)
        page.gap()
    for plot in plots(diagnosis):
        page.line((f"{plot.title}:", "bold"))
        page.paragraph(plot.conclusion, indent=2)
        width = min(max(len(each.label) for each in plot.bars), _LONGEST_LABEL)
        for label, share, value, is_marked in plot.bars:
            bar = "#" * round(share * _BAR_WIDTH)
            page.line((f"  {label[-width:]:{width}} {bar:{_BAR_WIDTH}} {value}", "bold red" if is_marked else ""))
        page.paragraph(plot.scale, "dim", indent=2)
        page.gap()


def _next_steps(page: Page, diagnosis: Diagnosis) -> None:
    page.paragraph(answer.lesser_faults(diagnosis), hang=2)
    if diagnosis.verdict != "compile-error":
        page.paragraph(answer.checked(diagnosis), hang=2)
    if diagnosis.verdict == "pass":
        page.line(("Device: ", "bold"), (str(diagnosis.device), ""))
    for hint in compile_hints([(diagnosis.shader, diagnosis.positions)]):
        page.paragraph(hint)
    for at, step in enumerate(next_steps_here(diagnosis)):
        write_step(page, "Then: " if at else "Next: ", step)
    if diagnosis.fixed:
        page.line(("Fixed copy: ", "bold"), (str(nearby(diagnosis.fixed)), ""))
    if diagnosis.saving.folder:
        page.line(("Report: ", "bold"), (str(nearby(diagnosis.saving.folder) / "report.html"), ""))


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
        share = "All" if each.never_written == each.count else f"{each.never_written:,}"
        unwritten = f" {share} of those were never written." if each.never_written and each.count > 1 else ""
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
