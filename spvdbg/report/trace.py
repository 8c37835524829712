"""A trace, as text and as JSON."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from spvdbg.diagnose.trace.result import Source, Step, Trace
from spvdbg.report.plain import printable


def trace_text(trace: Trace) -> str:
    launch = "" if trace.launch is None else f"launch {trace.launch}, {trace.entry}, "
    parts = [[f"{trace.result}  {launch}on {trace.device}"], [trace.summary]]
    if trace.result == "origin":
        parts += [list(_listing(trace)), [_source(each) for each in trace.sources]]
    else:
        parts += [list(_step(trace, each)) for each in trace.steps]
    parts.append(list(trace.notes))
    return "\n\n".join("\n".join(map(_wrapped, lines)) for lines in parts if lines)


def _wrapped(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()))
    return textwrap.fill(printable(line), 80, subsequent_indent=indent * 2, break_on_hyphens=False)


def _step(trace: Trace, step: Step) -> Iterator[str]:
    yield f"  {step.instruction}"
    results = [(trace.sides[0], step.value), (trace.sides[1], step.other)] if step.other else [("result", step.value)]
    rows = [*step.operands.items(), *results, ("in", f"workgroup {trace.workgroup}, invocation {step.invocation}")]
    width = max(len(name) for name, _ in rows)
    yield from (f"    {name:<{width}}  {value}" for name, value in rows if value)


def _listing(trace: Trace) -> Iterator[str]:
    invocation = None
    width = min(44, max((len(step.instruction) for step in trace.steps), default=0))
    for step in trace.steps:
        if step.invocation != invocation:
            invocation = step.invocation
            yield f"Workgroup {trace.workgroup}, invocation {invocation}:"
        is_access = any(f"{opcode} " in step.instruction for opcode in ("OpLoad", "OpStore"))
        place = f"{next(iter(step.operands.values()))} = " if is_access and step.operands else ""
        yield f"  {step.instruction:<{width}}  {place}{step.value}"


def _source(source: Source) -> str:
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
