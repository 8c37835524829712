"""A recording on another device. Each launch gets its recorded inputs, so that no drift builds up."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from spvdbg.case.arrays import raw
from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, HostWrite, Launch
from spvdbg.comparison.recorded.playback import Playback, cut
from spvdbg.comparison.run import Run, places_in, run_on
from spvdbg.comparison.state import State
from spvdbg.devices.device import Device
from spvdbg.devices.driver import Driver
from spvdbg.devices.outcome import StepOutcome

# Whether a launch relies on one of these depends on its inputs. If it does, the reference executor says where.
_DEFINING_FEATURES = ("robustBufferAccess2", "cooperativeMatrixRobustBufferAccess", "maintenance8")


class Replay:
    def __init__(self, case: Case, device: Device) -> None:
        assert case.recording
        self.device = device.realigning() if isinstance(device, Driver) else device
        self._info, features = device.info, case.enabled.features if case.enabled else frozenset()
        if limits := device.info.limits:
            self._info = replace(device.info, limits=replace(limits, storage_alignment=1, uniform_alignment=1))
        self.lacking = [each for each in _DEFINING_FEATURES if each in features and not device.info.offers([each])]
        """Features that the program had, and that the replay goes without."""
        if case.enabled:
            case = replace(case, enabled=replace(case.enabled, features=features.difference(self.lacking)))
        self.case = case
        """The recording as `device` can run it."""
        self.identical = 0
        """How many launches have so far given the recorded values bit for bit."""

    def runs(self) -> Iterator[Run]:
        """Launches that the recorded device never finished have no inputs but the first's, and come last as one run."""
        case, places = self.case, places_in(self.case)
        assert case.recording
        count = next((at for at, each in enumerate(case.recording.launches) if each.results is None), len(places))
        stop = case.launch_steps[count] if count < len(places) else len(case.steps)
        if count:
            # The step after each launch puts the recorded results in the place of this device's.
            pairs = ((step, Barrier()) if isinstance(step, Launch) else (step,) for step in case.steps[:stop])
            restoring = case.with_steps(step for pair in pairs for step in pair)
            yield Run(restoring, self._info, self._outcomes(), places[:count])
        if count < len(places):
            rest = cut(case, stop, len(case.steps) - 1).with_recording(None)
            yield replace(run_on(self.device, rest), device=self._info, places=places[count:])

    def _outcomes(self) -> Iterator[StepOutcome]:
        recorded, added = State(self.case), 0
        with closing(self.device.follow(self.case, Playback(self.case), checks=False)) as pairs:
            for led, own in pairs:
                recorded.advance(led.step, led.changes, None)
                yield replace(led if led.launch is None else own, step=led.step + added)
                if not own.ok:
                    return
                if led.launch is not None:
                    added, is_identical = added + 1, own.changes is led.changes
                    restored = () if is_identical else (*(_as_in(recorded, each) for each in own.changes), *led.changes)
                    self.identical += is_identical
                    yield StepOutcome(led.step + added, None, changes=restored)


def _as_in(state: State, change: HostWrite) -> HostWrite:
    return replace(change, data=raw(state.view(change.target))[change.offset :][: change.data.size].copy())
