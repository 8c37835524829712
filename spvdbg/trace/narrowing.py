"""Chooses what to record in a shader that is too long to have all its values recorded at once.

A driver's compiler takes time that grows faster than the number of recording calls. But a wrong value is the fault of
something between it and the nearest recorded values that were right, so a few samples in turn close in on it.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from spvdbg.spirv.analysis.pointers import PointerPath, accessed, is_write
from spvdbg.spirv.analysis.slicer import Slicer, Via
from spvdbg.spirv.module import Module
from spvdbg.trace.replay import TracedDifference
from spvdbg.trace.sites import TraceSite

MOST_SITES = 96
"""For one round. A shader with a few times as many is still recorded whole."""


class Narrowing:
    def __init__(self, module: Module, sites: Sequence[TraceSite]) -> None:
        self._module, self._slicer = module, Slicer(module)
        self._sites: dict[int, list[TraceSite]] = defaultdict(list)
        for site in sites:
            self._sites[site.position].append(site)
        self.branches = [at for at, _ in module.find("OpBranchConditional", "OpSwitch") if at in self._sites]
        self._cleared: set[int] = set()

    def sample(self, focus: Sequence[int]) -> tuple[tuple[TraceSite, ...], bool]:
        """Sites among those that these instructions depend on, and whether they are all that aren't yet cleared."""
        own = {*focus, *(each for at in focus[:1] for each in self.inputs(at))}
        suspects = [each for each in self._cone(focus) if each not in own]
        room = max(MOST_SITES - len(own), MOST_SITES // 2)
        # A wrong index mostly shows in a float too, and there are fewer of those.
        floats = [each for each in suspects if self._gives_floats(each)]
        chosen = _spread(floats, room)
        chosen += _spread(sorted(set(suspects) - set(floats)), room - len(chosen))
        positions = sorted({*_spread(sorted(own), MOST_SITES), *focus[:1], *chosen})
        return tuple(site for at in positions for site in self._sites.get(at, ())), len(chosen) == len(suspects)

    def clear(self, sites: Iterable[TraceSite], besides: int | None) -> None:
        self._cleared |= {each.position for each in sites} - {besides}

    def is_closed(self, difference: TracedDifference, sample: Sequence[TraceSite]) -> bool:
        """Whether all that could have caused it was recorded too."""
        causes = self.branches if difference.kind == "path" else self.inputs(difference.step.position)
        return {each.position for each in sample}.issuperset(causes)

    def inputs(self, position: int) -> list[int]:
        """The nearest instructions that can be recorded."""
        return [each for each in self._reach([position], self._sites) if each in self._sites and each != position]

    def _cone(self, focus: Sequence[int]) -> list[int]:
        found = self._reach(focus, self._cleared)
        return sorted(each for each in found if each in self._sites and each not in self._cleared)

    def _reach(self, start: Sequence[int], stops: Container[int]) -> set[int]:
        found, pending = set(start), list(start)
        while pending:
            for each in set(self._sources(pending.pop())) - found:
                found.add(each)
                if each not in stops:
                    pending.append(each)
        return found

    def _sources(self, position: int) -> list[int]:
        """An unrolled kernel's accumulators are one array, but a fixed element depends only on its own stores."""
        module, instruction = self._module, self._module.instructions[position]
        if instruction.opcode == "OpVariable":
            return []
        sources = self._slicer.inputs(position, ~Via.MEMORY)
        for memory in self._slicer.inputs(position, Via.MEMORY):
            read = accessed(module, instruction)
            for at in self._slicer.inputs(memory, Via.MEMORY):
                written = accessed(module, module.instructions[at]) if is_write(module.instructions[at]) else None
                if not (read and written and self._are_apart(read, written)):
                    sources.append(at)
        return sources

    def _are_apart(self, one: PointerPath, other: PointerPath) -> bool:
        pairs = (
            (self._module.constant(a.id), self._module.constant(b.id))
            for a, b in zip(one.indices, other.indices, strict=False)
        )
        return one.root == other.root and any(None not in pair and pair[0] != pair[1] for pair in pairs)

    def _gives_floats(self, position: int) -> bool:
        type_id = self._module.instructions[position].type_id
        return type_id is not None and self._module.type(type_id).scalar.kind == "float"


def _spread(positions: list[int], count: int) -> list[int]:
    """At most so many, evenly."""
    if len(positions) <= count:
        return positions
    return [positions[number * len(positions) // count] for number in range(count)]
