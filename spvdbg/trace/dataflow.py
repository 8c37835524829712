"""Which instructions a stored value can come from, going by the shader's text alone."""

from collections.abc import Iterable, Iterator

from spvdbg.case.steps import Launch
from spvdbg.rewrite.instrument.instrumenter import body_of
from spvdbg.spirv.analysis.pointers import accessed, is_write, only_writes
from spvdbg.spirv.analysis.slicer import Slicer, Via
from spvdbg.trace.sites import TraceSite, sites_at


class Dataflow(Slicer):
    """Follows values, and not the indices or branches that choose among them."""

    def __init__(self, launch: Launch) -> None:
        first: dict[str, int] = {}
        aliases = [(binding.variable, first.setdefault(name, binding.variable)) for binding, name in launch.bound]
        super().__init__(launch.shader, aliases)
        self._body = {position for position, _ in body_of(launch.shader, launch.entry)}

    def writes_to(self, pointer: int) -> list[int]:
        """Those that can be recorded."""
        writes = super().writes_to(pointer)
        made = ((each, self.module.instructions[each]) for each in writes if each in self._body)
        return [at for at, each in made if is_write(each) and accessed(self.module, each)]

    def computed(self, ids: Iterable[int | None]) -> list[int]:
        """The positions of those that are values which a function computes."""
        module = self.module
        made = ((module.positions[id_], module.definition(id_)) for id_ in ids if id_ is not None)
        return [
            position
            for position, each in made
            if position > module.body_start
            and each.type_id
            and not each.opcode.startswith(("OpFunctionP", "OpVariable"))
            and each.opcode != "OpFunction"
        ]

    def sites_behind(self, *stores: int) -> tuple[TraceSite, ...]:
        sliced = self.backward(stores, Via.VALUE | Via.MEMORY)
        positions = [each for each in sliced if each in self._body]
        return tuple(sorted({site for position in positions for site in self._sites(position, position in stores)}))

    def shared_writes_behind(self, store: int) -> set[int]:
        """The writes through which another invocation may have a part in a store."""
        accesses = (self.module.instructions[each.position] for each in self.sites_behind(store))
        read = filter(None, (accessed(self.module, each) for each in accesses if not only_writes(each)))
        return {write for pointer in read if pointer.is_shared for write in self.writes_to(pointer.root)}

    def _sites(self, position: int, is_goal: bool) -> Iterator[TraceSite]:
        # What a store writes is recorded where it is computed, and saying so twice would only shorten the trace.
        yield from (site for site in sites_at(self.module, position) if is_goal or site.kind != "operand")
        yield from (TraceSite(way, "visit") for way in self.ways_in(position))
