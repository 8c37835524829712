"""Finds a launch that a good build or a good device does otherwise. It can place a fault where there are no stages."""

from collections.abc import Callable, Iterable, Mapping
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


def first_unlike_the_good(
    launches: Iterable[Sample],
    good_shader: Callable[[Case], Module | None],
    good_device: Device | None,
    reference: Reference,
) -> Flagged | None:
    """Its case expects what the good one gives."""
    for each in launches:
        if expecting := _expecting_the_good(each, good_shader(each.case), good_device, reference):
            return replace(each, case=expecting)
    return None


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
