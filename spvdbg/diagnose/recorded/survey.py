"""One pass over a recording, with each launch checked on the reference executor from the inputs that it really had."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from spvdbg.case.arrays import is_float
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.writer import shader_files
from spvdbg.comparison.lockstep import LaunchRun, Lockstep
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.comparison.playback import Playback
from spvdbg.comparison.screening import Shortlist, with_tolerance
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.diagnose.diagnosis import Moment, Place
from spvdbg.diagnose.timeline import moment
from spvdbg.rules.launch import recorded_violations
from spvdbg.rules.lint import lint_case
from spvdbg.rules.violation import Violation
from spvdbg.spirv.analysis.pointers import may_write

log = logging.getLogger(__name__)


def place_of(case: Case, index: int) -> Place:
    assert case.recording
    origin = dict(case.launches[index].origin)
    return Place(case.recording.launches[index].number, layer=origin.get("label", ""), name=origin.get("name", ""))


class Survey:
    """Launches go by their indices in the case."""

    def __init__(self, case: Case, device: DeviceInfo, reference: Reference) -> None:
        self._case, self._shortlist, self._flaws = case, Shortlist(), set[object]()
        self.violations: dict[int, list[Violation]] = defaultdict(list)
        for each in (*recorded_violations(case), *lint_case(case, device)):
            self.violations[each.launch or 0].append(each)
        self.flawed: list[int] = []
        """They break a rule, or do something undefined."""
        self.deviating: list[int] = []
        self.overflowing: list[int] = []
        """They make an infinity, and something non-finite is in the last launch's result."""
        self.unchecked: dict[str, list[int]] = defaultdict(list)
        self.stray_writers: list[int] = []
        """They may have changed bytes that the layer didn't look at."""
        self.timeline: list[Moment] = []
        self._ends_non_finite = False
        stems = {shader: Path(file).stem for shader, file in shader_files(case).items()}
        for run in Lockstep(case, Playback(case), DeviceOracle(reference)):
            log.info("checking launch %s of %s", f"{run.index:,}", f"{len(case.launches):,}")
            place = place_of(case, run.index)
            # Most engines call every entry point `main`.
            self.timeline.append(moment(run, replace(place, name=place.name or stems[run.launch.shader])))
            self._take(run)
        self.overflowing *= self._ends_non_finite

    def _take(self, run: LaunchRun) -> None:
        index, own, shader = run.index, run.on_oracle, run.launch.shader
        stray = (shader.instructions[each.position or 0] for each in own.faults if each.kind == "out-of-bounds")
        self.stray_writers += [index] * (not own.ok or any(may_write(each, each.ids[0]) for each in stray if each.ids))
        error = self.timeline[-1].error
        differs = bool(error) and not self._is_close(run)
        flaws = {(shader, each.kind, differs) for each in own.faults}
        if index in self.violations or not flaws <= self._flaws:
            self._flaws |= flaws
            self.flawed.append(index)
        elif differs and not own.faults and self._shortlist.admits(shader, error or 0):
            self.deviating.append(index)
        if not own.ok:
            self.unchecked[own.message].append(index)
        elif own.may_overflow or self.overflowing:
            self._ends_non_finite = any(
                is_float(each.dtype) and (~np.isfinite(each) & np.isfinite(run.before.view(name))).any()
                for name, each in run.got.items()
            )
            self.overflowing += [index] * (own.may_overflow and self._ends_non_finite and not self.overflowing)

    def _is_close(self, run: LaunchRun) -> bool:
        buffers = {name: replace(self._case.buffers[name], data=run.before.view(name)) for name in run.right}
        loose = with_tolerance(Case(buffers, ()), run.right)
        return compare(run.got, run.right, loose.rtol, loose.atol).passed
