"""What is to be said of a launch that has a partner.

It is run only if it differs from that in its code, its scalars or its inputs. If it gives another result, it is accused
at once, unless a later launch may make up for it. Then its own result is kept and it is a suspect, which is convicted
only when a sound launch reads that result and goes wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from spvdbg.case.arrays import raw
from spvdbg.comparison.good.blocks import BlockTrial, is_result
from spvdbg.comparison.good.contrast import Agreement, Executed
from spvdbg.comparison.good.of_gap import keep_suspects, take
from spvdbg.comparison.good.pairs import LaunchPair
from spvdbg.comparison.good.sides import BY_FILL, BY_HOST, Side
from spvdbg.comparison.good.strays import NEAR, Misread, is_bound_elsewhere, misreads
from spvdbg.comparison.good.unlike import BY_ROUNDING, Compared, Stray, Unlike, Why
from spvdbg.comparison.good.walk import JointWalk

_UNSETTLED = "its result is not the good run's, and no later launch shows whether that matters"
_OTHER_INPUTS = "it can't be given the same inputs as in the good run"
_OTHER_DATA = "the two runs were given other data, so their hosts may rightly differ"
_HELD_ADDRESSES = "it follows addresses that it finds in memory, so what it writes can't be compared with the good run"


def of_pair(walk: JointWalk, pair: LaunchPair) -> Iterator[Compared]:
    walk.has_drifted |= not pair.left_the_same
    if walk.bad.case.held_addresses and "PhysicalStorageBufferAddresses" in pair.launch.shader.capabilities:
        reason = _HELD_ADDRESSES
    elif pair.left_the_same or not (pair.changes or pair.is_resized or pair.differing_inputs):
        reason = ""
    elif walk.has_other_data and (pair.changes.by_host or not pair.changes.shader):
        reason = _OTHER_DATA
    elif pair.as_bound.agreement is Agreement.SAME:
        reason = ""
    else:
        yield from _of_difference(walk, pair)
        return
    pair.adopt()
    yield walk.said(pair.index, reason)


def _of_difference(walk: JointWalk, pair: LaunchPair) -> Iterator[Compared]:
    found = misreads(pair.as_bound.ours.case, pair.differing_inputs, walk.twin, walk.good, walk.bad.reference)
    unsettled = [each for each in found if each.stray.writer in walk.own]
    if pair.is_equivalent and unsettled:
        yield from [*(_of_unsettled(walk, each) for each in unsettled), walk.said(pair.index)]
        pair.adopt()
    elif pair.is_equivalent:
        yield from _of_other_inputs(walk, pair, found)
    elif unsettled or any(each.stray.good_writer in walk.lone for each in found):
        yield _keep_own(walk, pair, _OTHER_INPUTS)
    else:
        yield from _of_change(walk, pair, found)


def _of_unsettled(walk: JointWalk, misread: Misread) -> Compared:
    """A sound launch reads another's own result, and so gives another result itself."""
    stray = misread.stray
    added = walk.suspects.get((stray.writer, None))
    if added and not misread.is_near and _was_right_before(walk, added, stray):
        return walk.accusing(added)
    suspect = walk.suspects.get((stray.writer, stray.good_writer))
    return walk.accusing(suspect) if suspect else walk.said(stray.writer, _UNSETTLED)


def _was_right_before(walk: JointWalk, added: Unlike, stray: Stray) -> bool:
    """Whether an added launch has overwritten the very value that the good run reads."""
    case, port = walk.bad.case, stray.port
    size, span = case.buffers[port.buffer].numpy_dtype.itemsize, case.span(port.buffer)
    wanted = raw(walk.good.state.view(port.good_buffer))[stray.element * size :][:size].tobytes()
    for name in (each for each in added.launch.writes if case.span(each).overlaps(span)):
        at = span.start + stray.element * size - case.span(name).start
        if at >= 0 and raw(added.case.buffers[name].contents())[at:][:size].tobytes() == wanted:
            return True
    return False


def _of_other_inputs(walk: JointWalk, pair: LaunchPair, found: Sequence[Misread]) -> Iterator[Compared]:
    """On its partner's buffers, it gives its partner's result."""
    launches = walk.bad.case.launches
    # The host may have put two launches of one kernel in another order.
    trials = walk.trials(
        each for each in walk.ahead() if each.bad and launches[each.bad[0]].shader == pair.launch.shader
    )
    if trials and trials[-1].agrees and trials[-1].has_matched(pair.index):
        yield from take(walk, trials[-1])
        return
    causes = sorted(((_why(walk, each), each.stray) for each in found), key=lambda each: each[0] in (None, Why.DATA))
    why, stray = causes[0] if causes else (Why.INPUT if pair.is_resized else None, None)
    if why is Why.DATA and stray:
        yield _about_data(walk, pair, stray)
    elif why is None or walk.may_be_mispaired or walk.has_other_data or pair.as_bound.agreement is not Agreement.OTHER:
        yield walk.said(pair.index, _OTHER_INPUTS)
    elif why is Why.INPUT and stray and (astray := _written_astray(walk, pair, stray)):
        yield from (walk.said(pair.index), walk.accusing(astray))
    else:
        yield walk.accusing(pair.unlike(why, pair.as_bound, stray and _numbered(walk, stray)))
    pair.adopt()


def _why(walk: JointWalk, misread: Misread) -> Why | None:
    stray = misread.stray
    if stray.writer == stray.good_writer == BY_HOST:
        if stray.port.is_uniform and not (misread.is_near and walk.has_drifted):
            return Why.UNIFORM
        return Why.INPUT if is_bound_elsewhere(stray, walk.twin, walk.good) else Why.DATA
    if misread.is_near:  # as when one of the hosts does that work itself
        return None
    if stray.good_writer in walk.lone:
        return Why.DROPPED if stray.good_writer in walk.dropped else None
    return Why.INPUT


def _about_data(walk: JointWalk, pair: LaunchPair, stray: Stray) -> Compared:
    if walk.has_other_data:
        return walk.said(pair.index, _OTHER_DATA)
    walk.has_other_data = True
    return walk.accusing(pair.unlike(Why.DATA, pair.as_bound, stray))


def _written_astray(walk: JointWalk, reader: LaunchPair, stray: Stray) -> Unlike | None:
    if (found := walk.correspondence.astray_writer(stray)) is None:
        return None
    writer, port = found
    earlier = Side(walk.bad.case, walk.bad.reference)
    earlier.go_to(writer)
    place, alone = earlier.places[writer], earlier.state.alone(earlier.case.launches[writer])
    partners, missing = [walk.good.places[stray.good_writer]], earlier.places[reader.index]
    return Unlike(
        place, earlier.device, alone, Why.OUTPUT, [place], partners, stray=stray._replace(port=port), reader=missing
    )


def _numbered(walk: JointWalk, stray: Stray) -> Stray:
    def number(side: Side, index: int) -> int:
        return index if index in (BY_HOST, BY_FILL) else side.places[index].launch

    return stray._replace(writer=number(walk.bad, stray.writer), good_writer=number(walk.good, stray.good_writer))


def _of_change(walk: JointWalk, pair: LaunchPair, found: Sequence[Misread]) -> Iterator[Compared]:
    """It gives another result on its partner's buffers too."""
    agreement, changes = pair.on_equal_inputs.agreement, pair.changes
    if other_data := next((each.stray for each in found if _why(walk, each) is Why.DATA), None):
        yield _about_data(walk, pair, other_data)
    unlike = pair.unlike(Why.LESS_PRECISE if agreement is Agreement.LESS_PRECISE else Why.CHANGED, pair.on_equal_inputs)
    may_be_harmless = _is_only_rearranged(walk, pair)
    is_known = changes.shader and walk.has_accused(unlike)
    trials = [] if is_known else walk.trials([next(walk.readers(), None)] if may_be_harmless else [])
    is_mispaired = any(each.has_matched(pair.index) or each.has_matched_good(pair.good_index) for each in trials)
    if agreement is not Agreement.DOUBTFUL and not is_mispaired:
        walk.suspect(pair.index, pair.good_index, unlike)
    if trials and trials[-1].agrees and (may_be_harmless or not _only_hides(walk, trials[-1], pair)):
        yield from take(walk, trials[-1])
    elif agreement is Agreement.DOUBTFUL or _is_from_drift(walk, pair):
        pair.adopt()
        yield walk.said(pair.index, BY_ROUNDING)
    elif changes.by_host and (walk.has_other_data or (found and walk.may_be_mispaired)):
        walk.suspects.pop((pair.index, pair.good_index), None)
        yield _keep_own(walk, pair, _OTHER_DATA if walk.has_other_data else _OTHER_INPUTS)
    elif not is_known and (may_be_harmless or is_mispaired or _may_be_a_part(walk, pair, trials)):
        yield _keep_own(walk, pair, _UNSETTLED)
        yield from map(walk.accusing, keep_suspects(walk, trials))
    else:
        pair.adopt()
        walk.suspects.pop((pair.index, pair.good_index), None)
        yield walk.accusing(unlike)


def _is_only_rearranged(walk: JointWalk, pair: LaunchPair) -> bool:
    """As when a kernel lays its result out otherwise, or also clears the padding, and only other kernels read that."""
    wrong = (each for each in pair.as_bound.contrasts if each.agreement is not Agreement.SAME)
    return all(each.is_rearranged and not is_result(walk.bad.case, pair.index, each.buffer) for each in wrong)


def _only_hides(walk: JointWalk, trial: BlockTrial, pair: LaunchPair) -> bool:
    """A block that also agrees with the good launch put back in it makes up for nothing."""
    case = trial.ours.case
    undone = Executed(case.with_steps([pair.partner_on(pair.ports), *case.steps[1:]]), walk.bad.reference)
    return BlockTrial(trial.block, undone, trial.good).agrees


def _is_from_drift(walk: JointWalk, pair: LaunchPair) -> bool:
    """A host may work a scalar out from what it has read back."""
    changes = pair.changes
    is_slight = all(each.is_within(NEAR**2) for each in changes.scalars)
    return walk.has_drifted and is_slight and not replace(changes, scalars=())


def _may_be_a_part(walk: JointWalk, pair: LaunchPair, trials: Sequence[BlockTrial]) -> bool:
    """It may be the first half of a kernel that was split, or its partner that of one that was fused."""
    gaps = (each for each in walk.readers() if not each.is_pair)
    does_more = (not any(trial.only_copies(gap) for trial in trials) for gap in gaps)
    return bool(pair.changes.shader or pair.changes.scalars) and any(does_more)


def _keep_own(walk: JointWalk, pair: LaunchPair, reason: str) -> Compared:
    ours = pair.as_bound.ours
    for name in ours.writers:
        walk.twin.put(pair.index, name, ours.after(name), ours.changed(name))
    walk.own.add(pair.index)
    walk.lone.add(pair.good_index)
    return walk.said(pair.index, reason)
