"""What is to be said of launches that have no partners."""

from collections.abc import Iterator, Sequence

from spvdbg.comparison.good.blocks import BlockTrial, Refuted, is_result
from spvdbg.comparison.good.contrast import comparison_of, expecting_the_good
from spvdbg.comparison.good.line_up import LaunchBlock
from spvdbg.comparison.good.unlike import Compared, Unlike, Why
from spvdbg.comparison.good.walk import LONGEST_BLOCK, JointWalk

_NO_PARTNER = "the good run has no launch like it"
_DROPPED = "next to it, the good run has launches that this one lacks"


def of_gap(walk: JointWalk) -> Iterator[Compared]:
    gap = walk.block
    if max(len(gap.bad), len(gap.good)) > LONGEST_BLOCK:
        walk.is_lost = True
        yield from give_up(walk, _NO_PARTNER if gap.bad else _DROPPED)
        return
    alone = walk.trial(gap)
    trials = [alone] if alone.agrees else [alone, *walk.trials([next(walk.readers(), None)])]
    if not (gap.good or alone.agrees):
        place, case = walk.bad.places[gap.bad[0]], walk.twin.state.alone(walk.bad.case.launches[gap.bad[0]])
        walk.suspect(gap.bad[0], None, Unlike(place, walk.bad.device, case, Why.ADDED, [place]))
    wrong_results = keep_suspects(walk, trials)
    yield from take(walk, trials[-1] if trials[-1].agrees else alone)
    yield from () if trials[-1].agrees else map(walk.accusing, wrong_results)


def keep_suspects(walk: JointWalk, trials: Sequence[BlockTrial]) -> list[Unlike]:
    """Gives those whose result only the host reads, which can't wait for a later launch to convict them."""
    unchanged = {each.bad[0] for each in (walk.block, *walk.ahead()) if walk.is_unchanged(each)}
    matched = {each.writer(name) for each in trials for name in each.matched}
    results = []
    # A block with a second changed pair may hold a fault that is that pair's own.
    for trial in (each for each in trials if walk.changed_pairs(each.block) <= 1):
        refuted = [each for each in trial.refuted() if each.writer not in unchanged | matched]
        for each in (each for each in refuted if each[:2] not in walk.suspects):
            unlike = _replacing(walk, trial, each, unchanged)
            walk.suspect(each.writer, each.good_writer, unlike)
            is_ours = is_result(walk.bad.case, each.writer, each.contrast.buffer)
            if len(refuted) == 1 and is_ours and is_result(walk.good.case, each.good_writer, each.contrast.good_buffer):
                results.append(unlike)
    return results


def _replacing(walk: JointWalk, trial: BlockTrial, refuted: Refuted, unchanged: set[int]) -> Unlike:
    block, found = trial.block, refuted.contrast
    candidates = [each for each in trial.ours.case.launches_feeding([found.buffer]) if block.bad[each] not in unchanged]
    places = [walk.bad.places[each] for each in block.bad]
    return Unlike(
        places[candidates[0]],
        walk.bad.device,
        expecting_the_good(trial.ours, [found]),
        Why.REPLACED,
        places,
        [walk.good.places[block.good[each]] for each in trial.good.case.launches_feeding([found.good_buffer])],
        comparison_of([found]),
        good=trial.good,
        outputs=[(found.buffer, found.good_buffer)],
        candidates=tuple(candidates),
    )


def take(walk: JointWalk, trial: BlockTrial) -> Iterator[Compared]:
    """Moves past a block. What it leaves is the good run's where the two match, and its own otherwise."""
    block, ours = trial.block, trial.ours
    walk.pass_over(block)
    if block.good:
        walk.good.go_to(block.good[-1])
    for index in block.bad:
        walk.twin.go_to(index)
        for name in (each for each in ours.writers if trial.writer(each) == index):
            if other := trial.matched.get(name):
                walk.twin.put(index, name, walk.good.after(other), ours.changed(name) | trial.good.changed(other))
            else:
                walk.twin.put(index, name, ours.after(name), ours.changed(name))
                walk.own.add(index)
    lone = [trial.good_writer(each) for each in trial.good.writers if each not in trial.matched.values()]
    walk.lone.update(lone)
    walk.dropped.update([] if trial.unmatched else lone)
    walk.note_unmatched(in_bad=bool(trial.unmatched), in_good=bool(trial.good_unmatched))
    walk.has_drifted = True
    unsettled = {block.bad[each] for each in ours.case.launches_feeding(trial.unmatched)}
    yield from (walk.said(index, _NO_PARTNER if index in unsettled else "") for index in block.bad)
    if trial.good_unmatched and not unsettled:
        yield walk.said(block.bad.start, _DROPPED)


def give_up(walk: JointWalk, reason: str) -> Iterator[Compared]:
    """Later launches go on from what the block really left."""
    block = walk.block
    for index in block.bad:
        walk.go_to(LaunchBlock(range(index, index + 1), range(0)))
        for name, values in walk.bad.results().items():
            walk.twin.put(index, name, values, walk.bad.changed(name))
    walk.own.update(block.bad)
    walk.lone.update(block.good)
    yield from (walk.said(index, reason) for index in block.bad or [block.bad.start])
