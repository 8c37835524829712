"""A trace, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict

from spvdbg.report.source import compile_hints, lines_json, quote_line
from spvdbg.report.terminal import Page
from spvdbg.report.wording import counted
from spvdbg.spirv.analysis.pointers import is_pointer
from spvdbg.spirv.debug.names import names_of
from spvdbg.trace.result import InputElements, Step, Trace

_STEP_FIELDS = ("id", "instruction", "invocation", "operands", "value", "other")


def trace_page(trace: Trace, width: int = 80) -> Page:
    page = Page(width)
    launch = "" if trace.launch is None else f"launch {trace.launch}, {trace.entry}, "
    lead = "Where the element comes from: " if trace.result == "origin" else f"{trace.result}  "
    page.paragraph(f"{launch}on {trace.device}", lead=(lead, "bold"), hang=2)
    page.gap()
    if trace.result != "origin" and trace.steps and (first := trace.steps[0].line):
        quote_line(page, first)
        page.gap()
    page.paragraph(trace.summary)
    page.gap()
    if trace.result == "origin":
        _listing(page, trace)
    else:
        for step in trace.steps:
            if step.line and step.line != trace.steps[0].line:
                quote_line(page, step.line)
            _step(page, trace, step)
    hints = compile_hints((step.shader, [step.position]) for step in trace.steps)
    for line in [*map(_source, trace.sources), *trace.notes, *hints]:
        page.paragraph(line)
    return page


def _step(page: Page, trace: Trace, step: Step) -> None:
    page.paragraph(step.instruction, "bold", indent=2, hang=4)
    results = [(trace.sides[0], step.value), (trace.sides[1], step.other)] if step.other else [("result", step.value)]
    rows = [*_named_operands(step), *results, ("in", f"workgroup {trace.workgroup}, invocation {step.invocation}")]
    width = 2 + max(len(name) for name, _ in rows)
    for name, value in rows:
        page.paragraph(value or "", lead=(name.ljust(width), "dim"), indent=4, hang=width)
    page.gap()


def _named_operands(step: Step) -> Iterator[tuple[str, str]]:
    """A pointer's value is a name already."""
    shader = step.shader if step.line else None
    ids = shader.instructions[step.position].ids if shader else ()
    names = {f"%{id_}": names_of(shader).of(id_) for id_ in ids if shader and not is_pointer(shader, id_)}
    for operand, value in step.operands.items():
        yield f"{operand} ({names[operand]})" if names.get(operand) else operand, value


def _listing(page: Page, trace: Trace) -> None:
    invocation = line = None
    width = min(page.width // 2, max((len(step.instruction) for step in trace.steps), default=0))
    for step in trace.steps:
        if step.invocation != invocation:
            invocation, line = step.invocation, None
            page.paragraph(f"Workgroup {trace.workgroup}, invocation {invocation}:")
        if step.line and step.line != line:
            quote_line(page, line := step.line, indent=1)
        is_access = step.shader and step.shader.instructions[step.position].opcode in ("OpLoad", "OpStore")
        place = f"{next(iter(step.operands.values()))} = " if is_access and step.operands else ""
        page.paragraph(f"{place}{step.value}", lead=(f"{step.instruction:<{width}}  ", ""), indent=2, hang=4)
    if trace.unlisted:
        page.paragraph(f"... and {counted(trace.unlisted, 'earlier step')}", "dim", indent=2)
    page.gap()


def _source(source: InputElements) -> str:
    elements = source.first if source.count == 1 else f"{source.count:,} elements, {source.first} to {source.last}"
    return f"From {elements}" + ("." if source.written_by is None else f", which launch {source.written_by} wrote.")


def _step_json(step: Step) -> dict[str, object]:
    return {name: getattr(step, name) for name in _STEP_FIELDS} | {"line": step.line and step.line._asdict()}


def trace_json(trace: Trace) -> dict[str, object]:
    return {
        "result": trace.result,
        "summary": trace.summary,
        "device": trace.device.name,
        "simulated": trace.device.simulated,
        "launch": trace.launch,
        "entry": trace.entry,
        "workgroup": trace.workgroup,
        "steps": list(map(_step_json, trace.steps)),
        "lines": lines_json(dict.fromkeys(filter(None, (step.line for step in trace.steps)))),
        "sources": [asdict(source) for source in trace.sources],
        "notes": trace.notes,
    }
