"""Where a walk through both runs has got to, what it has learnt, and what lies just ahead. Launches go by index."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from spvdbg.case.model import Case
from spvdbg.comparison.good.blocks import BlockTrial, touches
from spvdbg.comparison.good.changes import changes_between
from spvdbg.comparison.good.contrast import Executed
from spvdbg.comparison.good.line_up import LaunchBlock, lined_up
from spvdbg.comparison.good.sides import Side, Twin, block_case
from spvdbg.comparison.good.strays import Correspondence
from spvdbg.comparison.good.unlike import Compared, Unlike
from spvdbg.comparison.permitted_error import Undecided

LONGEST_BLOCK = 16
"""The most launches on a side that are run together."""
_MOST_TRIALS = 4  # for one difference
_MOST_SUSPECTS = 64  # Each holds its buffers.


class JointWalk:
    def __init__(self, bad: Side, good: Side) -> None:
        self.bad, self.good, self.twin = bad, good, Twin(bad.case)
        self._blocks, self._at = lined_up(bad.case, good.case, bad.reference), -1
        self.correspondence = Correspondence(bad.case, good.case, self._blocks)
        self.own: set[int] = set()
        """The launches whose own result the twin holds, since it is not known to be any of the good run's."""
        self.lone: set[int] = set()
        """The good run's launches whose result the twin lacks."""
        self.dropped: set[int] = set()
        """Those of them in whose place this run has nothing that is unexplained."""
        self._last_unmatched = [-math.inf, -math.inf]
        self.suspects: dict[tuple[int, int | None], Unlike] = {}
        """By a launch, and the good one whose result its own really differs from. None for one that was added."""
        self._accused: set[object] = set()
        self.has_other_data = False
        self.has_drifted = False
        self.is_lost = False
        """It has passed a long gap, after which a launch may have been given the partner of another layer's."""

    def __iter__(self) -> Iterator[LaunchBlock]:
        """All three stand just before each block as it is drawn."""
        while self._at + 1 < len(self._blocks):
            self._at += 1
            self.go_to(self.block)
            yield self.block

    @property
    def block(self) -> LaunchBlock:
        return self._blocks[self._at]

    def go_to(self, block: LaunchBlock) -> None:
        if block.bad:
            self.bad.go_to(block.bad[0])
            self.twin.go_to(block.bad[0])
        if block.good:
            self.good.go_to(block.good[0])

    def pass_over(self, longer: LaunchBlock) -> None:
        self._at += sum(
            each.bad.stop <= longer.bad.stop and each.good.stop <= longer.good.stop for each in self.ahead()
        )

    def said(self, index: int, reason: str = "") -> Compared:
        """One past the last launch stands for the last."""
        return Compared(self.bad.places[min(index, len(self.bad.places) - 1)].launch, reason=reason)

    def accusing(self, unlike: Unlike) -> Compared:
        is_repeat = self.has_accused(unlike)
        self._accused.add(_way(unlike))
        return Compared(unlike.place.launch, None if is_repeat else unlike, is_repeat=is_repeat)

    def has_accused(self, unlike: Unlike) -> bool:
        return _way(unlike) in self._accused

    def suspect(self, writer: int, good_writer: int | None, unlike: Unlike) -> None:
        self.suspects.setdefault((writer, good_writer), unlike)
        if len(self.suspects) > _MOST_SUSPECTS:
            del self.suspects[next(iter(self.suspects))]

    def ahead(self) -> Iterator[LaunchBlock]:
        """Those that can be run together with this one."""
        for at in range(self._at + 1, len(self._blocks)):
            longer = self.block.up_to(self._blocks[at])
            if max(len(longer.bad), len(longer.good)) > LONGEST_BLOCK:
                return
            yield self._blocks[at]

    def note_unmatched(self, *, in_bad: bool, in_good: bool) -> None:
        for side, is_unmatched in enumerate((in_bad, in_good)):
            if is_unmatched:
                self._last_unmatched[side] = self._at

    @property
    def may_be_mispaired(self) -> bool:
        """With unexplained launches near by in both runs, those between them may have each other's partners."""
        gaps = [each for each in self.ahead() if not each.is_pair]
        was_in_bad, was_in_good = (self._at - each <= LONGEST_BLOCK for each in self._last_unmatched)
        is_in_bad, is_in_good = any(each.bad for each in gaps), any(each.good for each in gaps)
        return self.is_lost or (was_in_bad and (was_in_good or is_in_good)) or (was_in_good and is_in_bad)

    def changed_pairs(self, longer: LaunchBlock) -> int:
        within = (each for each in (self.block, *self.ahead()) if each.bad.stop <= longer.bad.stop)
        return sum(each.is_pair and not self.is_unchanged(each) for each in within)

    def is_unchanged(self, block: LaunchBlock) -> bool:
        if not block.is_pair:
            return False
        launches = self.bad.case.launches[block.bad[0]], self.good.case.launches[block.good[0]]
        return not changes_between(*launches, (self.bad.device.subgroup_size, self.good.device.subgroup_size))

    def readers(self) -> Iterator[LaunchBlock]:
        """Those ahead that read what this one writes, in either run."""
        for each in self.ahead():
            if _reads(self.bad.case, each.bad, self.block.bad) or _reads(self.good.case, each.good, self.block.good):
                yield each

    def trial(self, block: LaunchBlock) -> BlockTrial:
        """Of one that starts here. Raises Undecided."""
        self.go_to(block)
        ours = Executed(block_case(self.twin.state, block.bad), self.bad.reference)
        return BlockTrial(block, ours, Executed(block_case(self.good.state, block.good), self.good.reference))

    def trials(self, also: Iterable[LaunchBlock | None] = ()) -> list[BlockTrial]:
        """From here up to each changed block ahead, which may make up for this one, until one agrees."""
        trials, wanted = list[BlockTrial](), list(also)
        for end in (each for each in self.ahead() if each in wanted or not self.is_unchanged(each)):
            with suppress(Undecided):
                trials.append(self.trial(self.block.up_to(end)))
            if len(trials) == _MOST_TRIALS or (trials and trials[-1].agrees):
                break
        return trials


def _way(unlike: Unlike) -> object:
    return unlike.launch.shader, unlike.why, unlike.changes.shader


def _reads(case: Case, readers: range, writers: range) -> bool:
    written = [name for each in writers for name in case.launches[each].writes]
    return any(touches(case, name, written) for each in readers for name in case.launches[each].reads)
