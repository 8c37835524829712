"""Failed assertions, as text and as JSON."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator

from spvdbg.diagnose.assertions import Assertions, Failure
from spvdbg.report.plain import printable

_PLACES_SHOWN = 5
_FIELDS = ("kind", "launch", "entry", "instruction", "id", "variable", "index", "length", "workgroup", "invocation")


def assertions_text(assertions: Assertions, where: Callable[[int], str] | None = None) -> str:
    """`where` says which line of the user's program made a launch."""
    if not assertions:
        return "No assertion failed."
    places: dict[tuple[int, int, str], list[Failure]] = defaultdict(list)
    for failure in assertions.failures:
        places[failure.launch, failure.position, failure.kind].append(failure)
    lines = [f"{assertions.total:,} assertion{'s' * (assertions.total != 1)} failed. The first:"]
    for first, *_ in list(places.values())[:_PLACES_SHOWN]:
        lines += ["", *_describe(first, where)]
    if len(places) > _PLACES_SHOWN:
        lines += ["", f"Failures at {len(places) - _PLACES_SHOWN} more instructions are not shown."]
    return "\n".join(textwrap.fill(printable(line), 80, subsequent_indent="    ") for line in lines)


def _describe(failure: Failure, where: Callable[[int], str] | None) -> Iterator[str]:
    yield f"{failure.kind}  launch {failure.launch}, {failure.entry}"
    if where and (line := where(failure.launch)):
        yield f"  launched at {line}"
    yield f"  {failure.instruction}"
    yield f"  {failure.problem}."
    yield f"  Workgroup {failure.workgroup}, invocation {failure.invocation}."
    if failure.origin:
        yield f"  Its first NaN came from {failure.origin}"


def assertions_json(assertions: Assertions) -> dict[str, object]:
    failures = [{name: getattr(each, name) for name in (*_FIELDS, "origin")} for each in assertions.failures]
    return {"total": assertions.total, "failures": failures}
