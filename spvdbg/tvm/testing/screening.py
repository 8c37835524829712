"""Checks each launch by itself on the reference executor, so that rounding drift accuses no kernel."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

from spvdbg.case.arrays import Array
from spvdbg.case.compare import Comparison, compare
from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import LaunchRun, Lockstep, relative_error
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.screening import Shortlist, with_tolerance
from spvdbg.devices.device import Reference
from spvdbg.diagnose.diagnosis import Verdict
from spvdbg.diagnose.examine.suspects import as_sentence
from spvdbg.diagnose.timeline import error_of
from spvdbg.precision.permission import SATURATION
from spvdbg.rules.lint import lint_module
from spvdbg.spirv.module import Module
from spvdbg.tvm.watching.launch_log import RecordedLaunch
from spvdbg.tvm.watching.replay import Names, Replays

Judgement = Literal["agrees", "overflows", "differs", "unsupported"]


class Suspect(NamedTuple):
    launch: RecordedLaunch
    case: Case
    """The launch alone. It expects what the reference executor gives, unless that is undefined."""


class Flaw(NamedTuple):
    suspect: Suspect
    verdict: Verdict
    summary: str


class Screening:
    def __init__(self, replays: Replays, reference: Reference) -> None:
        self._replays, self._reference = replays, reference
        self._linted: set[Module] = set()
        self._shortlist = Shortlist()
        self.suspects: list[Suspect] = []
        """Launches whose recorded result the reference executor doesn't give."""
        self.overflows: dict[str, Suspect] = {}
        """For each kernel, its first launch whose result depends on an overflow."""
        self.flaws: dict[Module, Flaw] = {}
        """For each shader, its first launch that agreed though it is invalid or undefined."""
        self.unsupported: dict[str, str] = {}
        """Why the reference executor could not run a kernel, by its name."""
        self.error: float | None = None
        """Of the launch that was judged last."""

    def runs(self, launches: Sequence[RecordedLaunch]) -> Generator[tuple[RecordedLaunch, LaunchRun], None, None]:
        case, outcomes = self._replays.as_recorded(launches)
        with closing(iter(Lockstep(case, outcomes, DeviceOracle(self._reference)))) as lockstep:
            yield from zip(launches, lockstep, strict=True)

    def judge(self, launch: RecordedLaunch, run: LaunchRun, may_differ: bool) -> Judgement:
        """A launch `may_differ` if it is given the infinities of an overflow: then Vulkan permits any result."""
        self.error = 0.0 if run.is_identical else None
        if run.on_oracle.status == "unsupported":
            self.unsupported[launch.kernel.name] = run.on_oracle.message
            return "unsupported"
        if not (run.ended and launch.finished):
            self._suspect(launch, self._replays.alone(launch)[0], math.inf)
            return "differs"
        if not run.is_identical:
            case, names = self._expecting(launch, run)
            self.error = error_of(self._written(launch, names), case.expected)
        if run.is_identical or (comparison := self._compared(launch, case, names)).passed:
            self._look_for_flaws(launch, run)
            return (
                "overflows" if run.on_oracle.may_overflow and not may_differ and self._overflows(launch) else "agrees"
            )
        if not may_differ:
            self._suspect(launch, self._alone(launch, run), max(map(relative_error, comparison.mismatches)))
        return "differs"

    def _overflows(self, launch: RecordedLaunch) -> bool:
        """In a way that changes its result, as the exponential in a sigmoid does not."""
        case = self.held_back(launch)
        if self._compared(launch, case, self._replays.alone(launch)[1]).passed:
            return False
        self.overflows.setdefault(launch.kernel.digest, Suspect(launch, case))
        return True

    def held_back(self, launch: RecordedLaunch) -> Case:
        """The launch alone, expecting what it gives if each overflow is held at the largest number."""
        case, _ = self._replays.alone(launch)
        outcome = self._reference.perturbed(SATURATION).run(case, checks=False, kept=case.launches[0].writes)
        return with_tolerance(case, dict(outcome.buffers))

    def _alone(self, launch: RecordedLaunch, run: LaunchRun) -> Case:
        """The result of an undefined run is no standard."""
        case, _ = self._expecting(launch, run)
        return case.with_expected({}) if run.on_oracle.faults else case

    def _suspect(self, launch: RecordedLaunch, case: Case, error: float) -> None:
        if self._shortlist.admits(launch.kernel.digest, error):
            self.suspects.append(Suspect(launch, case))

    def _compared(self, launch: RecordedLaunch, case: Case, names: Names) -> Comparison:
        return compare(self._written(launch, names), case.expected, case.rtol, case.atol)

    def _written(self, launch: RecordedLaunch, names: Names) -> dict[str, Array]:
        return {names[handle]: array for handle, array in self._replays.written(launch).items()}

    def _expecting(self, launch: RecordedLaunch, run: LaunchRun) -> tuple[Case, Names]:
        """With the launch's own types for its buffers, which a storage that is reused doesn't keep."""
        case, names = self._replays.alone(launch)
        pairs = ((a.buffer, b.buffer) for a, b in zip(case.launches[0].views, run.launch.views, strict=True))
        right = {own: case.buffers[own].within(run.right[other]) for own, other in pairs if other in run.right}
        return with_tolerance(case, right), names

    def _look_for_flaws(self, launch: RecordedLaunch, run: LaunchRun) -> None:
        shader, faults = run.launch.shader, run.on_oracle.faults
        broken = [] if shader in self._linted else lint_module(shader)
        self._linted.add(shader)
        if shader not in self.flaws and (faults or broken):
            suspect = Suspect(launch, self._alone(launch, run))
            verdict: Verdict = "undefined-behaviour" if faults else broken[0].verdict
            self.flaws[shader] = Flaw(suspect, verdict, as_sentence((faults or broken)[0].message))
