"""How far each launch of a program is from the reference executor, and how large its results are."""

from collections.abc import Mapping

from spvdbg.case.arrays import Array, bits
from spvdbg.case.compare import Mismatch
from spvdbg.comparison.lockstep import LaunchRun, relative_error
from spvdbg.comparison.screening import largest_new
from spvdbg.diagnose.diagnosis import Moment, Place


def moment(run: LaunchRun, place: Place) -> Moment:
    name = place.name or run.launch.entry
    if not run.ended:
        return Moment(place.launch, name, place.layer)
    largest = max((largest_new(each, run.before.view(buffer)) for buffer, each in run.got.items()), default=0.0)
    return Moment(place.launch, name, place.layer, 0.0 if run.is_identical else error_of(run.got, run.right), largest)


def error_of(got: Mapping[str, Array], right: Mapping[str, Array]) -> float:
    masks = {name: bits(got[name]) != bits(each) for name, each in right.items()}
    found = (Mismatch(name, got[name], right[name], mask, 1) for name, mask in masks.items() if mask.any())
    return max(map(relative_error, found), default=0.0)
