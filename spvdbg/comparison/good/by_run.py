"""Walks a bad run beside a good one, and says of each launch whether it does what the good run does there."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from spvdbg.case.model import Case
from spvdbg.comparison.flagging import excerpt
from spvdbg.comparison.good.line_up import lined_up
from spvdbg.comparison.good.of_gap import give_up, of_gap
from spvdbg.comparison.good.of_pair import of_pair
from spvdbg.comparison.good.pairs import LaunchPair
from spvdbg.comparison.good.readbacks import read_back_otherwise
from spvdbg.comparison.good.sides import RunEnded, Side
from spvdbg.comparison.good.unlike import Compared
from spvdbg.comparison.good.walk import JointWalk
from spvdbg.comparison.lockstep import LaunchRun
from spvdbg.comparison.permitted_error import Undecided
from spvdbg.comparison.recorded.hazards import Hazard, hazards
from spvdbg.comparison.recorded.playback import recorded_device
from spvdbg.comparison.run import Run, recorded_run, run_on
from spvdbg.devices.device import Reference

_MOVED = "it puts its result somewhere else than in the good run, and where the host looks for it can't be seen"
_COPIED_OTHERWISE = "other bytes of its result are copied back to the host than in the good run, or to another place"


@dataclass(frozen=True)
class GoodRun:
    case: Case
    """A recording, or a case that the reference executor runs."""

    def compare(self, case: Case, reference: Reference, flagged: Collection[int]) -> Iterator[Compared]:
        walk = JointWalk(Side(case, reference), Side(self.case, reference))
        with suppress(RunEnded):
            for block in walk:
                pair = LaunchPair(walk.bad, walk.good, walk.twin, block) if block.is_pair else None
                if pair and walk.bad.places[pair.index].launch in flagged:
                    yield _with_partner(walk, pair)
                try:
                    yield from of_pair(walk, pair) if pair and (pair.ports or not pair.changes) else of_gap(walk)
                except Undecided as why:
                    yield from give_up(walk, f"it can't be compared with the good run: {why}")
        yield from (walk.said(each, _MOVED) for each in walk.correspondence.moved_results())
        if case.recording and self.case.recording:  # A plain case is judged by its buffers, and reads nothing back.
            yield from (walk.said(each, _COPIED_OTHERWISE) for each in read_back_otherwise(case, self.case))


def _with_partner(walk: JointWalk, pair: LaunchPair) -> Compared:
    good, outcome = walk.good, walk.good.go_to(pair.good_index)
    launch = LaunchRun(pair.good_index, outcome, outcome, good.state)
    alone = excerpt(Run(good.case, good.device, (), good.places), launch)
    run = replace(
        recorded_run(alone) if alone.recording else run_on(good.reference, alone), places=[good.places[pair.good_index]]
    )
    return walk.said(pair.index)._replace(partner=run, is_much_the_same=pair.left_much_the_same)


def shared_hazards(found: Iterable[Hazard], bad: Case, good: Case, reference: Reference) -> list[Hazard]:
    """Those that the good run has too, at the partner of their launch."""
    if good.recording is None:
        return []
    partners = {each.bad[0]: each.good[0] for each in lined_up(bad, good, reference) if each.is_pair}
    of_good = hazards(good, reference.judging(recorded_device(good.recording)))
    theirs = {(each.launch, each.is_hidden) for each in of_good}
    return [each for each in found if (partners.get(each.launch), each.is_hidden) in theirs]
