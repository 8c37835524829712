"""A good shader, on the inputs that each launch of the bad one really had."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from spvdbg.case.model import Case
from spvdbg.comparison.good.changes import Changes
from spvdbg.comparison.good.contrast import Agreement, Executed, comparison_of, contrast, expecting_the_good, worst_of
from spvdbg.comparison.good.likeness import is_same_code
from spvdbg.comparison.good.sides import RunEnded, Side
from spvdbg.comparison.good.unlike import BY_ROUNDING, Compared, Unlike, Why
from spvdbg.comparison.good_shader import counterparts, rivals
from spvdbg.comparison.permitted_error import Undecided
from spvdbg.devices.device import Reference
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module


@dataclass(frozen=True)
class GoodShader:
    shader: Module

    def compare(self, case: Case, reference: Reference, flagged: Collection[int]) -> Iterator[Compared]:
        stand_ins = {case.launches[index].shader: each for index, each in counterparts(case, self.shader)}
        side, seen = Side(case, reference), set[object]()
        for index, (launch, place) in enumerate(zip(case.launches, side.places, strict=True)):
            good = stand_ins.get(launch.shader)
            if good is None or is_same_code(launch.shader, good):
                yield Compared(place.launch)
                continue
            try:
                side.go_to(index)
                found = _compared(side, index, good)
            except RunEnded:
                return
            except Undecided as why:
                found = Compared(place.launch, reason=f"it can't be compared with the good shader: {why}")
            if found.unlike and not seen and (rival := _agreeing_rival(side, launch.shader, good)) is not None:
                raise SpvdbgError(
                    f"The good shader is most like launch {place.launch}'s, but gives what launch {rival}'s does. "
                    "Compile both with -g, so that its file tells which it stands for, or give a good recording."
                )
            if found.unlike:
                way = launch.shader, found.unlike.why
                found = Compared(place.launch, is_repeat=True) if way in seen else found
                seen.add(way)
            yield found


def _agreeing_rival(side: Side, chosen: Module, good: Module) -> int | None:
    """The number of a launch of another shader, which the good one may as well be a version of."""
    again = Side(side.case, side.reference)
    for index in rivals(side.case, chosen, good):
        with suppress(RunEnded, Undecided):
            again.go_to(index)
            if (found := _compared(again, index, good)) == Compared(found.launch):
                return found.launch
    return None


def _compared(side: Side, index: int, shader: Module) -> Compared:
    place, alone = side.places[index], side.state.alone(side.case.launches[index])
    partner = replace(alone.launches[0], shader=shader)
    ours, good = Executed(alone, side.reference), Executed(alone.with_steps([partner]), side.reference)
    names = dict.fromkeys([*ours.writers, *good.writers])
    contrasts = [contrast(ours, name, good, name) for name in names]
    agreement = worst_of(contrasts)
    if agreement in (Agreement.SAME, Agreement.DOUBTFUL):
        return Compared(place.launch, reason=BY_ROUNDING if agreement is Agreement.DOUBTFUL else "")
    unlike = Unlike(
        place,
        side.device,
        expecting_the_good(ours, contrasts),
        Why.CHANGED if agreement is Agreement.OTHER else Why.LESS_PRECISE,
        [place],
        comparison=comparison_of(contrasts),
        changes=Changes(shader=True),
        good=good,
        outputs=[(name, name) for name in names],
        partner=partner,
    )
    return Compared(place.launch, unlike)
