"""What one rule makes of some of the evidence. `decide` chooses among these."""

from dataclasses import dataclass

from spvdbg.case.compare import Comparison
from spvdbg.comparison.fix import Fix
from spvdbg.comparison.good.unlike import Unlike
from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.diagnosis import Fact, Source, StageState, Verdict
from spvdbg.diagnose.evidence import Examination, Note
from spvdbg.diagnose.examine.suspects import Suspect
from spvdbg.rules.violation import Violation

MOST_GAPS = 5
CLEAN = Note("The shader is valid, and does nothing undefined on these inputs.")


@dataclass(frozen=True)
class Conclusion:
    """Launches go by their indices in the case that it is about."""

    verdict: Verdict
    summary: str
    facts: tuple[Fact, ...] = ()
    launch: int | None = None
    positions: tuple[int, ...] = ()
    ids: tuple[int, ...] = ()
    fix: Fix | None = None
    cause: Suspect | None = None
    latent: bool = False
    tolerance: tuple[float, float] | None = None
    candidates: tuple[int, ...] = ()
    """Where the evidence allows several launches, and so none is named."""
    comparison: Comparison | None = None
    source: Source | None = None
    stages: tuple[StageState, ...] = ()
    unlike: Unlike | None = None
    other_violations: tuple[Violation, ...] = ()
    other_findings: tuple[Finding, ...] = ()
    is_offered: bool = False
    """The fix is what has become of a driver bug's proof."""

    @property
    def is_fault(self) -> bool:
        return self.verdict not in ("pass", "unknown", "permitted-difference", "definition-mismatch")


def verdict_of(suspect: Suspect) -> Verdict:
    if suspect.violations:
        return suspect.violations[0].verdict
    if suspect.findings[0].kind == "texel-overflow":
        return "overflow"
    return "hang" if suspect.is_endless_loop else "undefined-behaviour"


def gaps(examined: Examination) -> tuple[Fact, ...]:
    return examined.unmodelled[:MOST_GAPS]
