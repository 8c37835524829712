"""The values at a line."""

from collections.abc import Iterable, Iterator

from spvdbg.case.names import shortened
from spvdbg.explore.printing import LineValues, PrintedValue
from spvdbg.report.explore.values import value_json, value_text
from spvdbg.report.json import Json, device_json
from spvdbg.report.terminal import Page, terminal_width


def line_values_page(found: LineValues) -> Page:
    page = Page(terminal_width())
    if found.line:
        page.paragraph(found.line.text or " ", lead=(f"{found.line}  ", "bold"), hang=4)
    page.paragraph(found.instruction, "bold")
    page.paragraph(
        f"launch {found.launch}, {shortened(found.kernel)}, workgroup {found.workgroup}, "
        f"invocation {found.invocation}, on {found.device}",
        "dim",
    )
    page.gap()
    steady = _steady(found)
    if steady:
        page.paragraph(" ".join(steady), lead=("each turn  ", "dim"), indent=2, hang=11)
    width = len(str(found.turns[-1].number)) if found.turns else 0
    for turn in found.turns:
        words = [each for each in map(_word, turn.values) if each not in steady]
        lead = f"turn {turn.number:<{width}}  "
        page.paragraph(" ".join(words) or "reached", lead=(lead, "dim"), indent=2, hang=len(lead))
    page.gap()
    page.paragraph(" ".join(_notes(found)))
    return page


def _word(printed: PrintedValue) -> str:
    value = value_text(printed.value).replace(" ", "")
    return f"{shortened(printed.name)}{':=' if printed.role == 'written' else '='}{value}"


def _steady(found: LineValues) -> list[str]:
    """What is read alike on every turn that is shown."""

    def read(values: Iterable[PrintedValue]) -> list[str]:
        return [_word(each) for each in values if each.role in ("read", "loop")]

    if len(found.turns) < 2:
        return []
    first, *others = (read(each.values) for each in found.turns)
    return [word for word in first if all(word in each for each in others)]


def _notes(found: LineValues) -> Iterator[str]:
    times = "once" if found.count == 1 else f"{found.count:,} times"
    if found.is_cut_short:
        yield f"The invocation comes here more than {times}, which is all that can be recorded."
    else:
        yield f"The invocation comes here {times}." if found.count else "The invocation never comes here."
    if len(found.turns) < found.count:
        following = found.turns[-1].number + 1 if found.turns else 0
        span = f"{following}:" if following < found.count else f":{found.turns[0].number}"
        yield f"`--turns {span}` shows more."
    if found.differs_from_recorded:
        yield "What this run stores is not bit for bit what was recorded, so nor need these values be."
    if found.unshown:
        yield f"Values of these types can't be shown: {', '.join(found.unshown)}."
    yield from found.cautions


def line_values_json(found: LineValues) -> Json:
    return {
        "line": found.line and found.line._asdict(),
        "instruction": found.instruction or None,
        "launch": found.launch,
        "kernel": found.kernel,
        "workgroup": found.workgroup,
        "invocation": found.invocation,
        "device": device_json(found.device),
        "count": found.count,
        "cut_short": found.is_cut_short,
        "turns": [
            {
                "turn": turn.number,
                "values": [
                    {"name": each.name, "role": each.role, "value": value_json(each.value)} for each in turn.values
                ],
            }
            for turn in found.turns
        ],
        "differs_from_recorded": found.differs_from_recorded,
        "unshown": found.unshown,
        "cautions": found.cautions,
    }
