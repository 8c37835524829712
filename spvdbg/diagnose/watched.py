"""Takes a test that was watched through the one pipeline. Its launches and calls are in the inquiry's Survey."""

from collections.abc import Sequence
from typing import Protocol

from spvdbg.case.model import Case
from spvdbg.comparison.marks import Flagged
from spvdbg.comparison.rerun import Rerunnable
from spvdbg.comparison.run import Place
from spvdbg.comparison.survey import Survey
from spvdbg.diagnose.decide.diagnosis import decide
from spvdbg.diagnose.decide.program import has_cause
from spvdbg.diagnose.diagnosis import Diagnosis
from spvdbg.diagnose.evidence import Evidence
from spvdbg.diagnose.examine.good_build import GoodBuild
from spvdbg.diagnose.examine.reruns import hidden_failure, prove_by_rerunning
from spvdbg.diagnose.examine.rounding import AssertedResult, deliberate_rounding
from spvdbg.diagnose.inquiry import Inquiry
from spvdbg.spirv.module import Module


class Watched(Protocol):
    """What else was kept of the run that was surveyed."""

    @property
    def shaders(self) -> Sequence[Module]: ...

    @property
    def good(self) -> GoodBuild | None: ...

    def asserted(self) -> tuple[Case, Sequence[Place]] | None:
        """The launches that lead to the values of a failed assertion, as a case that expects what the test does."""

    def asserted_result(self) -> AssertedResult | None:
        """Those values, if they are the last call's and a pass has lost precision on purpose."""

    def overwritten_scalars(self) -> tuple[Flagged, Place] | None: ...


def examine_test(inquiry: Inquiry, test: Rerunnable, watched: Watched) -> None:
    survey, evidence = inquiry.survey, inquiry.evidence
    seen = evidence.test
    assert seen
    inquiry.examine_flagged()
    if watched.good and (unlike := watched.good.first_unlike) and not has_cause(survey, evidence):
        seen.first_unlike_good = unlike
        # A kernel that is known to compute what it is defined to can only have been defined differently.
        if survey.marks({})[unlike.place.launch] == "unchecked":
            seen.unlike_good = inquiry.examine_part(unlike.case, [unlike.place])
    if seen.passed_when_recorded and not has_cause(survey, evidence):
        seen.hidden = hidden_failure(test, watched.overwritten_scalars())
        return
    if not (has_cause(survey, evidence) or seen.unlike_good):
        if result := watched.asserted_result():
            seen.rounding = deliberate_rounding(result, inquiry.reference)
        if not seen.rounding and (asserted := watched.asserted()):
            seen.asserted = inquiry.examine_part(*asserted)

    def diagnose(other: Survey) -> Diagnosis:
        later = inquiry.about(other, Evidence(evidence.case, evidence.device))
        later.examine_flagged()
        return decide(other, later.evidence)

    if seen.failure:
        found = decide(survey, evidence)
        seen.proof = prove_by_rerunning(test, found, survey, watched.shaders, diagnose, inquiry.deadline)
