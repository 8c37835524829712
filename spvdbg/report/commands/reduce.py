"""A reduction, as text and as JSON."""

from collections.abc import Iterator
from pathlib import Path

from spvdbg.reduce.reduction import Reduction
from spvdbg.report.advice import amber_step
from spvdbg.report.terminal import Page
from spvdbg.report.text import write_step
from spvdbg.report.wording import counted

_MEASURES = {
    "launches": "launches",
    "workgroups": "workgroups",
    "invocations": "workgroup size",
    "instructions": "instructions",
    "buffer_bytes": "buffer bytes",
}
_FAILS = {"ok": "is still wrong on", "crash": "still crashes", "hang": "still hangs"}


def reduction_page(reduction: Reduction, folder: Path, width: int = 80, *, finished: bool) -> Page:
    page, before, after = Page(width), reduction.before._asdict(), reduction.after._asdict()
    lead = "Reduced" if finished else "Interrupted. So far, reduced"
    source = "" if reduction.launch is None else f" launch {reduction.launch}, {reduction.case.launches[0].entry},"
    page.paragraph(f"{lead}{source} to {counted(after['instructions'], 'instruction')}.", "bold")
    page.paragraph(f"It {_FAILS[reduction.failure.status]} {reduction.device}, and does nothing undefined.")
    page.gap()
    for name, label in _MEASURES.items():
        page.line((f"  {label:<15}{before[name]:>14,} -> {after[name]:,}", ""))
    page.gap()
    for caution in _cautions(reduction):
        page.paragraph(caution)
    page.line((f"Reduced case: {folder}", ""), (f"    ({reduction.tries} tries, {reduction.seconds:.1f} s)", "dim"))
    if finished and not reduction.device.simulated:
        write_step(page, "Next: ", amber_step(folder, folder.parent / f"{folder.name}.amber"))
    return page


def _cautions(reduction: Reduction) -> Iterator[str]:
    if rules := sorted(rule for rule in +reduction.failure.broken_rules if rule != "OpUndef"):
        yield f"The original breaks {', '.join(rules)}, and this may too: see `spvdbg lint` before blaming the driver."


def reduction_json(reduction: Reduction, folder: Path, *, finished: bool) -> dict[str, object]:
    before, after = reduction.before._asdict(), reduction.after._asdict()
    return {
        "case": str(folder),
        "finished": finished,
        "device": reduction.device.name,
        "simulated": reduction.device.simulated,
        "launch": reduction.launch,
        "before": {name: before[name] for name in _MEASURES},
        "after": {name: after[name] for name in _MEASURES},
        "cautions": list(_cautions(reduction)),
        "tries": reduction.tries,
        "seconds": round(reduction.seconds, 3),
    }
