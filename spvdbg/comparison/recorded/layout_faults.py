"""Wrong layouts and discarded texels, as far as a recording's launches really meet them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.recorded.footprints import footprints
from spvdbg.devices.device import Reference
from spvdbg.devices.outcome import Footprint
from spvdbg.rules.ordering.layouts import WrongLayout, wrong_layouts

_MOST_LAUNCHES_TRIED = 64
"""For each shader and mistake. A program may bind an image that most launches don't touch."""


def met_layouts(case: Case, reference: Reference) -> Iterator[WrongLayout]:
    """The first of each mistake by each kernel or command. A descriptor that isn't accessed may state any layout."""
    assert case.recording
    alike: dict[Hashable, list[WrongLayout]] = defaultdict(list)
    for each in wrong_layouts(case):
        step = case.steps[each.step]
        maker = step.shader if isinstance(step, Launch) else case.recording.commands[each.step]
        alike[maker, each.stated.purpose, each.stated.layout, each.actual].append(each)
    launches = {each.step for found in alike.values() for each in found[:_MOST_LAUNCHES_TRIED] if each.stated.reach}
    touched = footprints(case, launches, reference)
    for found in alike.values():
        met = (each for each in found if not each.stated.reach or _touches(each, touched.get(each.step, ())))
        if first := next(met, None):
            yield first


def _touches(wrong: WrongLayout, touched: Iterable[Footprint]) -> bool:
    return any(
        each.memory == memory and ((each.runs[:, 0] < stop) & (each.runs[:, 1] > start)).any()
        for each in touched
        for memory, start, stop in wrong.stated.reach
    )
