"""Finds launches with too few workgroups, by giving them more on the reference executor."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import permutations

import numpy as np

from spvdbg.case.arrays import bits
from spvdbg.case.model import Case
from spvdbg.devices.device import Device
from spvdbg.devices.outcome import Outcome
from spvdbg.diagnose.diagnosis import Violation
from spvdbg.diagnose.judge import compare_with_expected
from spvdbg.diagnose.remedies.launch import launch_groups, spelled
from spvdbg.spirv.builtins import axes_read
from spvdbg.spirv.reflect import Triple


def short_launches(case: Case, outcome: Outcome, reference: Device) -> Iterator[Violation]:
    """`outcome` is the reference executor's, with checks and snapshots."""
    if not outcome.ok:
        return
    lacking = {
        each.buffer for each in outcome.findings if each.buffer and each.kind in ("never-written", "unwritten-read")
    }
    lacking |= {each.buffer for each in compare_with_expected(case, outcome).mismatches}
    feeding = set(case.launches_feeding(lacking))
    for index, alone in enumerate(case.each_launch(outcome.snapshots)):
        for groups in _larger_grids(alone, reference) if index in feeding else ():
            grown = reference.run(case.with_launch(index, groups=groups))
            if grown.ok and _is_better(case, outcome, grown):
                yield _violation(case, index, groups, outcome, grown)
                break


def _larger_grids(alone: Case, reference: Device) -> Iterator[Triple]:
    given = alone.launches[0].groups
    least: Triple = (max(given[0], 1), max(given[1], 1), max(given[2], 1))

    axes = axes_read(alone.launches[0].shader, "WorkgroupId", "GlobalInvocationId")
    elements = max((each.size for each in alone.buffers.values()), default=0)

    @cache
    def run(groups: Triple) -> tuple[int | None, frozenset[str]]:
        outcome = reference.run(alone.with_launch(0, groups=groups))
        written = (
            hash(tuple(outcome.buffers[name].tobytes() for name in alone.launches[0].writes)) if outcome.ok else None
        )
        return written, frozenset(each.kind for each in outcome.findings if "race" in each.kind)

    def is_useful(axis: int, count: int) -> bool:
        """Whether the last of so many workgroups does something new, and treads on no other."""
        written, races = run(_with(least, axis, count))
        return written is not None and races <= run(least)[1] and written != run(_with(least, axis, count - 1))[0]

    def most_useful(axis: int) -> int:
        low, high = least[axis], least[axis] + 1
        while axis in axes and math.prod(_with(least, axis, high)) <= elements and is_useful(axis, high):
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if is_useful(axis, middle) else (low, middle)
        return low

    most: Triple = (most_useful(0), most_useful(1), most_useful(2))
    if most != given:
        # Axes given in the wrong order leave one of them short.
        swapped = [
            (x, y, z) for x, y, z in permutations(given) if any(most[i] == (x, y, z)[i] > given[i] for i in range(3))
        ]
        grids = [*swapped, *(_with(least, axis, most[axis]) for axis in range(3)), most]
        yield from sorted(
            dict.fromkeys(each for each in grids if each != given),
            key=lambda each: each != most and each not in swapped,
        )


def _with(groups: Triple, axis: int, count: int) -> Triple:
    x, y, z = (count if each == axis else groups[each] for each in range(3))
    return x, y, z


def _is_better(case: Case, before: Outcome, after: Outcome) -> bool:
    """More workgroups are the cure only if all that they change turns out right."""
    if not case.expected:
        return _unwritten(after) < _unwritten(before) and not any(each.kind == "race" for each in after.findings)
    was, now = compare_with_expected(case, before), compare_with_expected(case, after)
    still_wrong_but_changed = (
        each.wrong & (bits(each.got) != bits(before.buffers[each.buffer])) for each in now.mismatches
    )
    return now.wrong < was.wrong and not any(np.any(each) for each in still_wrong_but_changed)


def _unwritten(outcome: Outcome) -> int:
    return sum(each.count for each in outcome.findings if each.kind in ("never-written", "unwritten-read"))


def _violation(case: Case, index: int, groups: Triple, before: Outcome, after: Outcome) -> Violation:
    right = compare_with_expected(
        case if case.expected else case.with_expected({n: after.buffers[n] for n in case.outputs}), before
    )
    share = f", so {right.wrong:,} of {right.elements:,} elements ({right.wrong / right.elements:.0%}) are wrong"
    return Violation(
        "spvdbg-too-few-workgroups",
        f"The launch has {spelled(case.launches[index].groups)} workgroups where {spelled(groups)} are needed"
        f"{share if right.wrong else ''}.",
        f"Launch {spelled(groups)} workgroups.",
        "invalid-launch",
        index,
        cure=(launch_groups(groups),),
    )
