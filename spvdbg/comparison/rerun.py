"""The user's own test as a judge: it is run again, on the same inputs, with one thing changed."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.survey import Survey
from spvdbg.spirv.module import Module

Swaps = Mapping[Module, Module]
"""For some of the test's shaders, those to use in their place."""


class Rerun(NamedTuple):
    answer: Answer
    """`can't tell` if it fails in another way than it first did."""
    complaint: str = ""
    used_all: bool = True
    """Of the shaders that were swapped in."""


class Rerunnable(Protocol):
    def control(self) -> Rerun:
        """Unchanged. Ask before any run that may pass, and so leave a right result in memory."""

    def with_shaders(self, swaps: Swaps) -> Rerun: ...

    def scrub(self, swaps: Swaps) -> None:
        """A run on other random inputs, so that no right result is left for the next run to pass with."""

    def without_pass(self, name: str) -> Rerun: ...

    def unrecorded(self, waits_for_scalars: bool = False) -> Rerun:
        """With no launch waited for, or only those whose scalars lie in a buffer that all launches share."""

    def surveyed(self, swaps: Swaps) -> Survey: ...


class RerunJudge(Judge):
    """For when only the shaders are known. Its case has a launch of each, with no buffers."""

    def __init__(self, test: Rerunnable, shaders: Iterable[Module]) -> None:
        launches = (Launch(each, next(iter(each.entry_points)), (0, 0, 0), ()) for each in shaders)
        super().__init__(Case({}, tuple(launches)))
        self._test = test

    def once(self, case: Case) -> Answer:
        swaps = swaps_between(self.case, case)
        if (answer := self._test.with_shaders(swaps).answer) == "passes":
            self._test.scrub(swaps)
        return answer


def swaps_between(case: Case, fixed: Case) -> dict[Module, Module]:
    pairs = zip(case.launches, fixed.launches, strict=False)
    return {old.shader: new.shader for old, new in pairs if new.shader != old.shader}
