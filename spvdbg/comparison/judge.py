"""A judge says whether a case passes, fails, or can't be told: a device, a command, a rerun test."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.deadline import Deadline
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.outcome import Outcome
from spvdbg.rewrite.edit import REASSEMBLE, Edit, apply_to_case

# A fault that shows in one run of five slips through 31 runs less than once in a thousand.
_RUNS_TO_CLEAR = 31
_FEWEST_TO_CALL_STEADY, _RUNS_TO_CALL_STEADY = 3, 5
_SECONDS_FOR_REPEATS = 2.0
_RISK, _MOST_REPEATS = 0.001, 200
_PAST_GENERATOR = 12  # bytes into a module's header

log = logging.getLogger(__name__)


def compare_with_expected(case: Case, outcome: Outcome) -> Comparison:
    return compare(outcome.buffers, case.expected, case.rtol, case.atol, case.images)


@dataclass(frozen=True)
class Conditions:
    """What a judge runs, and how it tells a right result. The same edits may pass in one and fail in another."""

    launches: tuple[int, ...] | None
    """Their numbers in the program. None for the user's whole case."""
    standard: str
    """For the reader, as in `on llvmpipe, against the expected values`."""


@dataclass(frozen=True)
class Try:
    """One question to a judge, for the report."""

    conditions: Conditions
    edits: tuple[tuple[int, str], ...]
    """Each as its launch's number and its description. There is none for the case as it is."""
    result: Answer
    is_control: bool = False


class Judge:
    """Of edits to one failing case. A subclass gives `once`, which is repeated if the fault comes and goes."""

    is_deterministic = False
    standard = "judged by the test"

    def __init__(self, case: Case) -> None:
        self.case = case
        self.runs = self.failures = 0
        """Of the case as it is."""
        self.tries: list[Try] = []
        self.numbers: Sequence[int] | None = None
        """Of the case's launches, if it was cut from a longer program."""
        self.deadline = Deadline()
        """Past it, a try raises OutOfTime."""
        self._is_sampled = False

    def once(self, case: Case) -> Answer:
        raise NotImplementedError

    def first(self, runs: int | None = None, *, repeats_right: bool = True) -> Answer:
        """Judges the case as it is. A right result is repeated, to catch a fault that comes and goes."""
        answer = self._count(self.once(self.case))
        if answer != "can't tell" and (runs or (answer == "passes" and repeats_right)):
            self._sample(runs)
        self.tries.append(Try(self.conditions, (), "fails" if self.failures else answer))
        return self.tries[-1].result

    def revise_first(self, answer: Answer) -> None:
        """For when what the case had been expecting turns out to be the faulty shader's own result."""
        first = max(at for at, each in enumerate(self.tries) if each.conditions == self.conditions and not each.edits)
        self.tries[first] = replace(self.tries[first], result=answer)

    @property
    def conditions(self) -> Conditions:
        return Conditions(None if self.numbers is None else tuple(self.numbers), self.standard)

    def ask(self, fixed: Case, edits: Sequence[tuple[int, Edit]]) -> Answer:
        self.deadline.check()
        tried = tuple((self.numbers[index] if self.numbers else index, edit.description) for index, edit in edits)
        (launch, first), more = tried[0], f", and {len(tried) - 1} more edits" if tried[1:] else ""
        log.info("launch %d, try %d: %s%s", launch, len(self.tries), first, more)
        if (answer := self.once(fixed)) == "passes" and self.failures:
            if not self._is_sampled:  # no edit is credited before it is known that the case fails without it
                self._sample(None)
            again = (self.once(fixed) for _ in range(self.repeats - 1))
            answer = next((each for each in again if each != "passes"), answer)
        self.tries.append(Try(self.conditions, tried, answer, is_control=all(edit is REASSEMBLE for _, edit in edits)))
        return answer

    def control(self, launches: Iterable[int]) -> Answer:
        """The answer with these launches' shaders reassembled, as every edit leaves them, and not otherwise changed."""
        case, edits = self.case, []
        for shader, index in {case.launches[each].shader: each for each in launches}.items():
            if shader.reassembled().binary[_PAST_GENERATOR:] != shader.binary[_PAST_GENERATOR:]:
                case = apply_to_case(case, index, [REASSEMBLE])
                edits.append((index, REASSEMBLE))
        return self.ask(case, edits) if edits else "fails"

    def trust_steadiness(self) -> None:
        """For when the fault has been seen to be steady in one of the case's launches."""
        self._is_sampled = True

    @property
    def is_unsteady(self) -> bool:
        return 0 < self.failures < self.runs

    @property
    def repeats(self) -> int:
        """How many right runs in a row make a pass."""
        if not self.is_unsteady:
            return 1 if self.is_deterministic or self.runs == 1 else 2
        # On the low side of what was seen, since a few runs may have overstated it.
        rate = max(self.failures - math.sqrt(self.failures), 0.5) / self.runs
        return min(_MOST_REPEATS, math.ceil(math.log(_RISK) / math.log1p(-rate)))

    def _count(self, answer: Answer) -> Answer:
        self.runs += 1
        self.failures += answer == "fails"
        return answer

    def _sample(self, runs: int | None) -> None:
        self._is_sampled, deadline = True, time.monotonic() + _SECONDS_FOR_REPEATS
        while self._wants_more(runs, time.monotonic() < deadline):
            self._count(self.once(self.case))

    def _wants_more(self, runs: int | None, has_time: bool) -> bool:
        if self.is_unsteady:
            return self.runs < max(runs or 0, _RUNS_TO_CLEAR)
        if runs is not None or self.is_deterministic:
            return self.runs < (runs or 1)
        if self.failures:
            return self.runs < (_RUNS_TO_CALL_STEADY if has_time else _FEWEST_TO_CALL_STEADY)
        return self.runs < _RUNS_TO_CLEAR and has_time


class DeviceJudge(Judge):
    """A case passes if the device leaves its expected values, to within its tolerance.

    With a `reference`, those values are that executor's own, and each is held to its permitted error instead.
    """

    # An edit may make a driver hang. A try gets this long, and so many times what the case has been seen to take.
    _LEAST_SECONDS, _PATIENCE = 5.0, 20

    def __init__(self, case: Case, device: Device, reference: Reference | None = None) -> None:
        super().__init__(case)
        self.device, self.timeout, self.is_deterministic = device, device.timeout, device.info.simulated
        self._reference = reference
        against = "the reference executor" if reference else "the expected values"
        self.standard = f"on {device.info}, against {against}"
        self._permitted: tuple[object, PermittedError] | None = None
        self._symptom: tuple[Answer, Outcome] | None = None

    def permitted_error(self, case: Case) -> PermittedError:
        """Edits that keep the meaning keep the expected values, and so share one."""
        assert self._reference
        if self._permitted is None or self._permitted[0] is not case.expected:
            self._permitted = case.expected, PermittedError(case, list(case.expected), self._reference)
        return self._permitted[1]

    def comparison(self, case: Case, outcome: Outcome) -> Comparison:
        if self._reference is None:
            return compare_with_expected(case, outcome)
        if (exactly := compare(outcome.buffers, case.expected, 0, 0)).passed:
            return exactly
        try:
            return self.permitted_error(case).comparison(outcome.buffers)
        except Undecided:
            return exactly

    @property
    def symptom(self) -> Outcome:
        """What the device did with the case as it is: a wrong run, if there has been one."""
        if self._symptom is None:
            self.once(self.case)
        assert self._symptom
        return self._symptom[1]

    def expect_within(self, seconds: float) -> None:
        self.timeout = min(self.timeout, self._LEAST_SECONDS + self._PATIENCE * seconds)

    def run(self, case: Case) -> Outcome:
        return self.device.run(case, checks=False, timeout=self.timeout)

    def once(self, case: Case) -> Answer:
        began, outcome = time.monotonic(), self.run(case)
        answer: Answer = "passes" if outcome.ok and self.comparison(case, outcome).passed else "fails"
        if outcome.status in ("unsupported", "misfit"):
            answer = "can't tell"
        if case is self.case and (self._symptom is None or (self._symptom[0] == "passes" != answer)):
            self._symptom = answer, outcome
            if outcome.ok:
                self.expect_within(time.monotonic() - began)
        return answer
