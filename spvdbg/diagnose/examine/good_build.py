"""Finds a launch that a good build or a good device does otherwise. It can place a fault where there are no stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from spvdbg.case.arrays import Array
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.comparison.marks import Flagged
from spvdbg.comparison.permitted_error import PermittedError, Undecided
from spvdbg.devices.device import Device, Reference
from spvdbg.precision.judgement import Grade
from spvdbg.spirv.module import Module


@dataclass(frozen=True, eq=False)
class Sample(Flagged):
    got: Mapping[str, Array] = field(repr=False)
    """The buffers that it can write, as the device left them."""


@dataclass
class GoodBuild:
    """Give it every launch, in order."""

    shader_for: Callable[[Case], Module | None]
    """The good one, if it is not the launch's own."""
    device: Device | None
    reference: Reference
    first_unlike: Flagged | None = None
    """Its case expects what the good one gives."""

    def take(self, launch: Sample, was_judged: bool) -> None:
        """A device has nothing to add about a launch that the reference executor has judged."""
        shader = self.shader_for(launch.case)
        if self.first_unlike or not (shader or (self.device and not was_judged)):
            return
        if expecting := _expecting_the_good(launch, shader, self.device, self.reference.judging(launch.device)):
            self.first_unlike = replace(launch, case=expecting)


def _expecting_the_good(
    launch: Sample, shader: Module | None, device: Device | None, reference: Reference
) -> Case | None:
    case = launch.case
    good = case.with_launch(0, shader=shader) if shader else case
    try:
        permitted = PermittedError(good, launch.got, reference)
    except Undecided:  # Then only the device can say what is right.
        outcome = device.run(good, checks=False, kept=launch.got) if device else None
        differs = outcome and outcome.ok and not compare(launch.got, outcome.buffers, case.rtol, case.atol).passed
        return case.with_expected(outcome.buffers) if outcome and differs else None
    if shader is None or permitted.judge(launch.got).grade <= Grade.PERMITTED:
        return None
    rtol, atol = permitted.safe_tolerance(permitted.exact, permitted.exact) or (case.rtol, case.atol)
    return replace(case, expected=permitted.exact, rtol=rtol, atol=atol)
