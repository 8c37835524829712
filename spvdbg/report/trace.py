"""A trace, as text and as JSON."""

from dataclasses import asdict

from spvdbg.report.terminal import Page
from spvdbg.trace.result import InputElements, Step, Trace


def trace_page(trace: Trace, width: int = 80) -> Page:
    page = Page(width)
    launch = "" if trace.launch is None else f"launch {trace.launch}, {trace.entry}, "
    page.paragraph(f"{launch}on {trace.device}", lead=(f"{trace.result}  ", "bold"), hang=2)
    page.gap()
    page.paragraph(trace.summary)
    page.gap()
    if trace.result == "origin":
        _listing(page, trace)
    else:
        for step in trace.steps:
            _step(page, trace, step)
    for line in [*map(_source, trace.sources), *trace.notes]:
        page.paragraph(line)
    return page


def _step(page: Page, trace: Trace, step: Step) -> None:
    page.paragraph(step.instruction, "bold", indent=2, hang=4)
    results = [(trace.sides[0], step.value), (trace.sides[1], step.other)] if step.other else [("result", step.value)]
    rows = [*step.operands.items(), *results, ("in", f"workgroup {trace.workgroup}, invocation {step.invocation}")]
    width = 2 + max(len(name) for name, _ in rows)
    for name, value in rows:
        page.paragraph(value or "", lead=(name.ljust(width), "dim"), indent=4, hang=width)
    page.gap()


def _listing(page: Page, trace: Trace) -> None:
    invocation = None
    width = min(page.width // 2, max((len(step.instruction) for step in trace.steps), default=0))
    for step in trace.steps:
        if step.invocation != invocation:
            invocation = step.invocation
            page.paragraph(f"Workgroup {trace.workgroup}, invocation {invocation}:")
        is_access = any(f"{opcode} " in step.instruction for opcode in ("OpLoad", "OpStore"))
        place = f"{next(iter(step.operands.values()))} = " if is_access and step.operands else ""
        page.paragraph(f"{place}{step.value}", lead=(f"{step.instruction:<{width}}  ", ""), indent=2, hang=4)
    page.gap()


def _source(source: InputElements) -> str:
    elements = source.first if source.count == 1 else f"{source.count:,} elements, {source.first} to {source.last}"
    return f"From {elements}" + ("." if source.written_by is None else f", which launch {source.written_by} wrote.")


def trace_json(trace: Trace) -> dict[str, object]:
    return {
        "result": trace.result,
        "summary": trace.summary,
        "device": trace.device.name,
        "simulated": trace.device.simulated,
        "launch": trace.launch,
        "entry": trace.entry,
        "workgroup": trace.workgroup,
        "steps": [{name: value for name, value in asdict(step).items() if name != "position"} for step in trace.steps],
        "sources": [asdict(source) for source in trace.sources],
        "notes": trace.notes,
    }
