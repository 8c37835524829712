"""Finds launches with too few workgroups, by giving them more on the reference executor."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import bits
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.comparison.judge import compare_with_expected
from spvdbg.comparison.lockstep import Lockstep
from spvdbg.comparison.oracle import DeviceOracle
from spvdbg.devices.device import Device
from spvdbg.devices.outcome import Outcome
from spvdbg.rewrite.fixes.launch import launch_groups, spelled
from spvdbg.rules.violation import Violation
from spvdbg.spirv.builtins import axes_read
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Triple

TOO_FEW_WORKGROUPS = "spvdbg-too-few-workgroups"
_UNWRITTEN = ("never-written", "unwritten-read")
_MOST_SHAPES = 8
_MOST_REPEATS = 16  # A launch that has so often written all of its buffers has enough workgroups.


def short_launches(case: Case, outcome: Outcome, reference: Device) -> Iterator[Violation]:
    """`outcome` is the reference executor's, with checks."""
    if not outcome.ok:
        return
    unwritten = {each.buffer for each in outcome.findings if each.buffer and each.kind in _UNWRITTEN}
    wrong = {each.buffer: each for each in compare_with_expected(case, outcome).mismatches}
    feeding = set(case.launches_feeding(unwritten | wrong.keys()))

    def matters(index: int, groups: Triple) -> bool:
        """Extra workgroups that change no wrong element, as when they fill a workspace, are not worth counting."""
        if not unwritten.isdisjoint(case.launches[index].writes):
            return True
        grown = reference.run(case.with_launch(index, groups=groups))
        return grown.ok and any(
            np.any(each.wrong & (bits(grown.buffers[name]) != bits(each.got))) for name, each in wrong.items()
        )

    for index, alone in _partial_launches(case, feeding, reference):
        for groups in _Growth(alone, reference, partial(matters, index)).grids():
            grown = reference.run(case.with_launch(index, groups=groups))
            if grown.ok and _is_better(case, outcome, grown):
                yield _violation(case, index, groups)
                break


def _partial_launches(case: Case, among: set[int], reference: Device) -> Iterator[tuple[int, Case]]:
    """Those that may have left work undone: the first of each shape, and only a few of each shader."""
    shapes: dict[Module, set[object]] = defaultdict(set)
    repeats = Counter[object]()

    def shape_of(launch: Launch) -> object:
        return launch.groups, launch.specialization, tuple(case.buffers[name].nbytes for name in launch.buffers)

    def is_watched(index: int) -> bool:
        launch = case.launches[index]
        shape, seen = shape_of(launch), shapes[launch.shader]
        is_new = shape not in seen and len(seen) < _MOST_SHAPES
        return index in among and is_new and repeats[launch.shader, shape, launch.push_constants] < _MOST_REPEATS

    last = len(case.launches) - 1
    for each in Lockstep(case, reference, DeviceOracle(reference), watched=is_watched) if among else ():
        if not each.ended:
            return
        launch, shape = each.launch, shape_of(each.launch)
        repeats[launch.shader, shape, launch.push_constants] += 1
        accumulates = any(instruction.opcode.startswith("OpAtomic") for instruction in launch.shader.instructions)
        if accumulates or any(np.any(bits(got) == bits(each.before.view(name))) for name, got in each.got.items()):
            shapes[launch.shader].add(shape)
            yield each.index, each.before.alone(launch)
        while last > each.index and not is_watched(last):
            last -= 1
        if last <= each.index:
            return


class _Trial(NamedTuple):
    written: int | None
    """A hash of the buffers that it writes."""
    kinds: frozenset[str]


class _Growth:
    """How many workgroups a launch has work for."""

    def __init__(self, alone: Case, reference: Device, matters: Callable[[Triple], bool]) -> None:
        self._alone, self._reference, self._matters = alone, reference, matters
        x, y, z = (max(each, 1) for each in alone.launches[0].groups)
        self._least = x, y, z
        self._axes = axes_read(alone.launches[0].shader, "WorkgroupId", "GlobalInvocationId")
        self._elements = max((each.size for each in alone.buffers.values()), default=0)
        self._run = cache(self._try)

    def grids(self) -> list[Triple]:
        """Those worth trying in place of the launch's own, likeliest first."""
        given, most = self._alone.launches[0].groups, (self._most(0), self._most(1), self._most(2))
        # Axes given in the wrong order leave one of them short.
        short = [axis for axis in range(3) if most[axis] > given[axis]]
        swapped = [(x, y, z) for x, y, z in permutations(given) if any((x, y, z)[each] == most[each] for each in short)]
        singly = [self._with(axis, most[axis]) for axis in short]
        return [each for each in dict.fromkeys([*swapped, most, *singly]) if each != given]

    def _most(self, axis: int) -> int:
        low, high = self._least[axis], self._least[axis] + 1
        if not (axis in self._axes and self._is_useful(axis, high) and self._matters(self._with(axis, high))):
            return low
        while math.prod(self._with(axis, low)) < self._elements and self._is_useful(axis, high):
            low, high = high, 2 * high
        return low + bisect_left(range(low + 1, high), True, key=lambda count: not self._is_useful(axis, count))

    def _is_useful(self, axis: int, count: int) -> bool:
        """Whether the last of so many does something new, and treads on no other. Only it may overhang a buffer."""
        known, last, before = (
            self._run(each) for each in (self._least, *(self._with(axis, count - back) for back in (0, 1)))
        )
        new_faults = (last.kinds & {"race", "same-value-race"} | before.kinds & {"out-of-bounds"}) - known.kinds
        return last.written is not None and last.written != before.written and not new_faults

    def _try(self, groups: Triple) -> _Trial:
        outcome = self._reference.run(self._alone.with_launch(0, groups=groups))
        contents = (outcome.buffers[name].tobytes() for name in self._alone.launches[0].writes)
        return _Trial(hash(tuple(contents)) if outcome.ok else None, frozenset(each.kind for each in outcome.findings))

    def _with(self, axis: int, count: int) -> Triple:
        x, y, z = (count if each == axis else self._least[each] for each in range(3))
        return x, y, z


def _is_better(case: Case, before: Outcome, after: Outcome) -> bool:
    """More workgroups are the fix only if all that they change turns out right."""
    if not case.expected:
        return _unwritten(after) < _unwritten(before) and not any(each.kind == "race" for each in after.findings)
    was, now = compare_with_expected(case, before), compare_with_expected(case, after)
    still_wrong_but_changed = (
        each.wrong & (bits(each.got) != bits(before.buffers[each.buffer])) for each in now.mismatches
    )
    return now.wrong < was.wrong and not any(np.any(each) for each in still_wrong_but_changed)


def _unwritten(outcome: Outcome) -> int:
    return sum(each.count for each in outcome.findings if each.kind in _UNWRITTEN)


def _violation(case: Case, index: int, groups: Triple) -> Violation:
    return Violation(
        TOO_FEW_WORKGROUPS,
        f"The launch has {spelled(case.launches[index].groups)} workgroups where {spelled(groups)} are needed.",
        f"Launch {spelled(groups)} workgroups.",
        "invalid-launch",
        index,
        fix=(launch_groups(groups),),
    )
