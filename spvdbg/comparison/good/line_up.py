"""Decides which launch of the bad run is which of the good one."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from spvdbg.case.arrays import raw
from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.case.steps import Launch
from spvdbg.comparison.good.changes import ports, scalar_bytes
from spvdbg.comparison.good.likeness import ALIKE, likeness
from spvdbg.comparison.good.sides import BY_HOST, RunEnded, Side
from spvdbg.devices.device import Reference
from spvdbg.spirv.diff.sequence import line_up
from spvdbg.spirv.module import Module

_IF_GONE, _IF_NAMED_ALIKE = 0.15, 0.3  # added to the likeness of two shaders
_TELLING_BYTES = 64
_WORTH_OF_DATA = 5  # Reading the same weights says more than running the same shader.


class LaunchBlock(NamedTuple):
    """Launches in a row on each side, by their indices. Either side may have none."""

    bad: range
    good: range
    is_pair: bool = False
    """It has one launch on each side, and they are taken to do the same job."""

    def up_to(self, later: "LaunchBlock") -> "LaunchBlock":
        return LaunchBlock(range(self.bad.start, later.bad.stop), range(self.good.start, later.good.stop))


def lined_up(bad: Case, good: Case, reference: Reference) -> list[LaunchBlock]:
    """Pairs, and between them the gaps where launches were added, dropped or fused. Each launch is in one."""
    kernels = _kernels(bad, good)
    successors = _successors(kernels, bad)
    keys = _keys(bad, successors, kernels), _keys(good, {}, {})
    if keys[0].shader == keys[1].shader:
        return [LaunchBlock(range(at, at + 1), range(at, at + 1), is_pair=True) for at in range(len(bad.launches))]
    levels = list(zip(_levels(keys[0], Side(bad, reference)), _levels(keys[1], Side(good, reference)), strict=True))
    blocks, bad_start, good_start = list[LaunchBlock](), 0, 0
    for ours, theirs in [*line_up(levels, levels[0]), (len(bad.launches), len(good.launches))]:
        blocks += _between(LaunchBlock(range(bad_start, ours), range(good_start, theirs)), bad, good)
        if ours < len(bad.launches):
            blocks.append(LaunchBlock(range(ours, ours + 1), range(theirs, theirs + 1), is_pair=True))
        bad_start, good_start = ours + 1, theirs + 1
    return blocks


def _between(gap: LaunchBlock, bad: Case, good: Case) -> Iterator[LaunchBlock]:
    """A kernel that was rewritten past recognition still has its place, and its buffers."""
    if len(gap.bad) == len(gap.good) == 1 and ports(bad.launches[gap.bad[0]], good.launches[gap.good[0]]):
        yield gap._replace(is_pair=True)
    elif gap.bad or gap.good:
        yield gap


def _kernels(bad: Case, good: Case) -> dict[Module, Module]:
    """For each shader that only the bad run has, the good run's that it is likeliest to be a version of."""
    names = {each: kernel_name(case.launches[at]) for case in (bad, good) for each, at in case.first_launches.items()}

    def fitness(ours: Module, theirs: Module) -> float:
        is_gone, has_its_name = theirs not in bad.first_launches, names[ours] == names[theirs] != "main"
        return likeness(ours, theirs) + (_IF_GONE if is_gone else 0) + (_IF_NAMED_ALIKE if has_its_name else 0)

    new = (each for each in bad.first_launches if each not in good.first_launches and good.launches)
    best = {ours: max(good.first_launches, key=partial(fitness, ours)) for ours in new}
    return {ours: theirs for ours, theirs in best.items() if likeness(ours, theirs) >= ALIKE}


def _successors(kernels: Mapping[Module, Module], bad: Case) -> dict[Module, Module]:
    """Those that have wholly taken the place of one."""
    likest_last = sorted(kernels.items(), key=lambda pair: likeness(*pair))
    heirs = {theirs: ours for ours, theirs in likest_last if theirs not in bad.first_launches}
    return {ours: theirs for theirs, ours in heirs.items()}


class _Keys(NamedTuple):
    """Each has an entry for each launch."""

    shader: list[str]
    kernel: list[str]
    """The same for all versions of one."""
    work: list[Hashable]
    """Its scalars, its workgroups and the sizes of its buffers."""


def _keys(case: Case, successors: Mapping[Module, Module], kernels: Mapping[Module, Module]) -> _Keys:
    def work(launch: Launch) -> Hashable:
        sizes = tuple(case.buffers[name].nbytes for name in launch.buffers)
        return scalar_bytes(launch), launch.specialization, launch.groups, sizes

    return _Keys(
        [successors.get(each.shader, each.shader).digest for each in case.launches],
        [kernels.get(each.shader, each.shader).digest for each in case.launches],
        [work(each) for each in case.launches],
    )


def _levels(keys: _Keys, side: Side) -> list[Sequence[Hashable]]:
    """The strictest first."""
    data = _host_data(side)
    telling: list[Hashable] = [each or object() for each in data]
    return [
        list(zip(keys.shader, keys.work, data, strict=True)),
        *[telling] * _WORTH_OF_DATA,
        list(zip(keys.kernel, keys.work, strict=True)),
        keys.shader,
        keys.kernel,
    ]


def _host_data(side: Side) -> list[frozenset[bytes]]:
    """For each launch, the start of each buffer that it reads and the host wrote. Weights tell layers apart."""
    found = [frozenset[bytes]()] * len(side.case.launches)
    with suppress(RunEnded):
        for index, launch in enumerate(side.case.launches):
            side.go_to(index)
            given = (each for each in launch.reads if each not in launch.writes and side.writers.of(each, 0) == BY_HOST)
            found[index] = frozenset(raw(side.state.view(each))[:_TELLING_BYTES].tobytes() for each in given)
    return found
