"""What one rule of `decide` makes of the evidence."""

from dataclasses import dataclass

from spvdbg.comparison.fix import Fix
from spvdbg.diagnose.diagnosis import Fact, Verdict
from spvdbg.diagnose.evidence import Evidence
from spvdbg.diagnose.examine.suspects import Suspect

MOST_GAPS = 5


@dataclass(frozen=True)
class Conclusion:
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


def gaps(evidence: Evidence) -> tuple[Fact, ...]:
    return *evidence.unchecked[:MOST_GAPS], *evidence.unmodelled[:MOST_GAPS]
