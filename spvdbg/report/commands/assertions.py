"""Failed assertions, as text and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from spvdbg.report.source import compile_hints, lines_json, quote_line
from spvdbg.report.terminal import Page
from spvdbg.report.wording import counted
from spvdbg.trace.assertions import Assertions, FailedAssertion

_PLACES_SHOWN = 5
_FIELDS = ("kind", "launch", "entry", "instruction", "id", "variable", "index", "length", "workgroup", "invocation")


def assertions_text(assertions: Assertions, where: Callable[[int], str] | None = None) -> str:
    """`where` says which line of the user's program made a launch."""
    if not assertions:
        return "No assertion failed."
    places: dict[tuple[int, int, str], list[FailedAssertion]] = defaultdict(list)
    for failure in assertions.failures:
        places[failure.launch, failure.position, failure.kind].append(failure)
    page = Page(80)
    page.paragraph(f"{counted(assertions.total, 'assertion')} failed. The first:")
    for first, *_ in list(places.values())[:_PLACES_SHOWN]:
        page.gap()
        page.paragraph(f"{first.kind}  launch {first.launch}, {first.entry}")
        for source in first.lines:
            quote_line(page, source)
        for line in _describe(first, where):
            page.paragraph(line, indent=2, hang=2)
    if len(places) > _PLACES_SHOWN:
        page.gap()
        page.paragraph(f"Not shown: failures at {counted(len(places) - _PLACES_SHOWN, 'more instruction')}.")
    for hint in compile_hints((each.shader, [each.position]) for each in assertions.failures):
        page.gap()
        page.paragraph(hint)
    return str(page)


def _describe(failure: FailedAssertion, where: Callable[[int], str] | None) -> Iterator[str]:
    if where and (line := where(failure.launch)):
        yield f"Launched at {line}"
    yield failure.instruction
    yield f"{failure.problem}."
    yield f"Workgroup {failure.workgroup}, invocation {failure.invocation}."
    if failure.origin and failure.kind == "nan":
        yield f"Its first NaN came from {failure.origin}"


def assertions_json(assertions: Assertions) -> dict[str, object]:
    failures = [
        {name: getattr(each, name) for name in (*_FIELDS, "origin")} | {"lines": lines_json(each.lines)}
        for each in assertions.failures
    ]
    return {"total": assertions.total, "failures": failures}
