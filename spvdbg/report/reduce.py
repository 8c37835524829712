"""A reduction, as text and as JSON."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from spvdbg.diagnose.reduce.reduction import Reduction
from spvdbg.report.plain import printable

_MEASURES = {
    "launches": "launches",
    "workgroups": "workgroups",
    "invocations": "workgroup size",
    "instructions": "instructions",
    "buffer_bytes": "buffer bytes",
}
_FAILS = {"ok": "is still wrong on", "crash": "still crashes", "hang": "still hangs"}


def reduction_text(reduction: Reduction, folder: Path, *, finished: bool) -> str:
    before, after = reduction.before._asdict(), reduction.after._asdict()
    lead = "Reduced" if finished else "Interrupted. Reduced so far"
    source = "" if reduction.launch is None else f" launch {reduction.launch}, {reduction.case.launches[0].entry},"
    lines = [
        f"{lead}{source} to {after['instructions']:,} instructions. "
        f"It {_FAILS[reduction.failure.status]} {reduction.device}, and does nothing undefined.",
        "",
        *(f"  {label:<15}{before[name]:>14,} -> {after[name]:,}" for name, label in _MEASURES.items()),
        "",
        *_cautions(reduction),
        f"{reduction.tries} tries, {reduction.seconds:.1f} s.",
    ]
    text = "\n".join(textwrap.fill(printable(line), 80) for line in lines)
    return f"{text}\nReduced case: {printable(str(folder))}"


def _cautions(reduction: Reduction) -> Iterator[str]:
    if rules := sorted(rule for rule in +reduction.failure.broken_rules if rule != "OpUndef"):
        yield f"The original breaks {', '.join(rules)}, and this may too: see `spvdbg lint` before blaming the driver."
    if not reduction.failure.is_firm:
        yield "The wrong values depend on rounding or order, so Vulkan may permit them: see `spvdbg bisect`."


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
