"""Whether a smaller case still shows the same fault, and still gives the driver no excuse."""

import queue
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array, is_float
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.judge import Judge
from spvdbg.comparison.minimise import Answer
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Device, Reference
from spvdbg.devices.outcome import Finding, Outcome, Status
from spvdbg.errors import MalformedModule, SpvdbgError
from spvdbg.precision.judgement import Grade
from spvdbg.precision.permission import Permission
from spvdbg.rules.lint import lint_case
from spvdbg.toolchain.programs import ToolFailed
from spvdbg.trace.difference import trace_launch

_LEAST_SECONDS = 2.0


class Lane(NamedTuple):
    """The workers that one try needs."""

    device: Device
    reference: Reference


class Observation(NamedTuple):
    case: Case
    """With the reference executor's result as its expected values."""
    outcome: Outcome
    comparison: Comparison | None

    @property
    def failed(self) -> bool:
        return not self.comparison.passed if self.comparison else self.outcome.status in ("crash", "hang")


def observe(case: Case, trusted: Outcome, outcome: Outcome) -> Observation:
    case = case.with_expected({name: trusted.buffers[name] for name in case.outputs})
    return Observation(
        case,
        outcome,
        compare(outcome.buffers, case.expected, case.rtol, case.atol, case.images) if outcome.ok else None,
    )


def undefined(trusted: Outcome) -> list[Finding]:
    """Output that nothing writes is poison on both sides, and harms nothing."""
    return [each for each in trusted.faults if each.kind != "never-written"]


@dataclass(frozen=True)
class Failure:
    """What every step has to keep."""

    status: Status
    symptoms: frozenset[tuple[str, bool, bool]]
    """A wrong element's buffer, whether its expected value is finite, and whether its value is."""
    broken_rules: Counter[str]
    notes: frozenset[str]

    @classmethod
    def of(cls, seen: Observation, trusted: Outcome, lane: Lane) -> "Failure":
        symptoms = _symptoms(seen)
        # Plain wrong numbers are better evidence than NaNs, of which Vulkan promises little.
        symptoms |= {(name, True, True) for name, _, _ in symptoms}
        notes = frozenset({"never-written", *(each.kind for each in trusted.findings)})
        return cls(seen.outcome.status, symptoms, _flaws(seen.case, lane), notes)


class SameFailure(Judge):
    """A case fails only if it fails as the first did. It serves as many threads at once as there are lanes."""

    def __init__(self, case: Case, failure: Failure, lanes: list[Lane], seconds: float) -> None:
        super().__init__(case)
        self.failure = failure
        self._seconds = seconds
        self._free: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for lane in lanes:
            self._free.put(lane)

    def once(self, case: Case) -> Answer:
        with self._lane() as lane:
            self.runs += 1
            try:
                return self._answer(case, lane)
            except (ToolFailed, MalformedModule, Undecided):
                return "can't tell"

    def with_expectation(self, case: Case) -> Case:
        with self._lane() as lane:
            trusted = lane.reference.run(case, checks=False)
        return case.with_expected({name: trusted.buffers[name] for name in case.outputs})

    @contextmanager
    def _lane(self) -> Iterator[Lane]:
        lane = self._free.get()
        try:
            yield lane
        finally:
            self._free.put(lane)

    def _answer(self, case: Case, lane: Lane) -> Answer:
        failure = self.failure
        if _flaws(case, lane) - failure.broken_rules:
            return "can't tell"
        # The reference goes first, so that no overrun or endless loop of our making reaches a real GPU.
        started, patience = time.monotonic(), min(_LEAST_SECONDS + 4 * self._seconds, lane.reference.timeout)
        trusted = lane.reference.run(case, timeout=patience)
        if not trusted.ok or any(each.kind not in failure.notes for each in trusted.findings):
            return "can't tell"
        seconds = time.monotonic() - started
        if not (seen := observe(case, trusted, lane.device.run(case, checks=False))).failed:
            return "passes"
        is_alike = seen.outcome.status == failure.status and (not seen.outcome.ok or _symptoms(seen) & failure.symptoms)
        if not is_alike or permitting(seen, lane):
            return "can't tell"
        self._seconds = seconds
        return "fails"


def _flaws(case: Case, lane: Lane) -> Counter[str]:
    flaws = Counter(each.rule for each in lint_case(case, lane.device.info))
    flaws["OpUndef"] = sum(1 for shader in case.first_launches for _ in shader.find("OpUndef"))
    return flaws


def _symptoms(seen: Observation) -> frozenset[tuple[str, bool, bool]]:
    found = set()
    for each in seen.comparison.mismatches if seen.comparison else ():
        codes = 2 * _is_finite(each.expected[each.wrong]) + _is_finite(each.got[each.wrong])
        found |= {(each.buffer, bool(code & 2), bool(code & 1)) for code in np.unique(codes)}
    return frozenset(found)


def _is_finite(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return (np.isfinite(values) if is_float(values.dtype) else np.ones(values.shape)).astype(np.uint8)


def permitting(seen: Observation, lane: Lane) -> Permission | None:
    """What would excuse the driver. A doubtful result does, unless a trace catches it breaking a rule."""
    if not seen.comparison:
        return None
    permitted, tolerance = (
        PermittedError(seen.case, seen.case.expected, lane.reference),
        (seen.case.rtol, seen.case.atol),
    )
    judgement = permitted.judge(seen.outcome.buffers, *tolerance)
    if judgement.grade == Grade.DOUBTFUL and len(seen.case.steps) == 1:
        with suppress(SpvdbgError):
            trace = trace_launch(seen.case, permitted.comparison(seen.outcome.buffers, *tolerance).mismatches[0], *lane)
            if trace.is_certain and not trace.permission:
                return None
    if judgement.not_carried:
        raise Undecided(judgement.not_carried)
    return judgement.permission
