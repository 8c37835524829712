"""A judge that passes an edited launch if it gives the good one's result."""

import time
from collections.abc import Sequence

from spvdbg.case.model import Case
from spvdbg.comparison.good.contrast import Agreement, Executed, contrast, worst_of
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.permitted_error import Undecided
from spvdbg.devices.device import Reference

# Half of a change may make a loop endless. A try gets this long, and so many times what the first took.
_LEAST_SECONDS, _PATIENCE = 5.0, 20


class GoodJudge(Judge):
    is_deterministic = True
    standard = "on the reference executor, against the good result"

    def __init__(self, case: Case, good: Executed, outputs: Sequence[tuple[str, str]], reference: Reference) -> None:
        """`outputs` pairs the case's buffers with the good one's."""
        super().__init__(case)
        self._good, self._outputs = good, outputs
        self._reference = reference.with_quirks(reference.info.quirks)

    def once(self, case: Case) -> Answer:
        began = time.monotonic()
        try:
            ours = Executed(case, self._reference)
        except Undecided:
            return "can't tell"
        if case is self.case:
            patience = _LEAST_SECONDS + _PATIENCE * (time.monotonic() - began)
            self._reference.timeout = min(self._reference.timeout, patience)
        agreement = worst_of(contrast(ours, name, self._good, other) for name, other in self._outputs)
        return "passes" if agreement is Agreement.SAME else "can't tell" if agreement is Agreement.DOUBTFUL else "fails"
