"""Which instructions depend on which, going by the shader's text alone.

The nodes of the graph are positions. A variable is one node, between all that write it and all that read it, so the
graph grows with the shader and no faster.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import Flag, auto
from functools import cached_property

from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.images import ON_ONE_TEXEL, SIZE_QUERIES, images_used
from spvdbg.spirv.analysis.pointers import is_pointer, may_read, may_write, root_of, written_value
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module


class Via(Flag):
    """How one instruction depends on another. Branches, which only choose among values, are not followed."""

    VALUE = auto()
    """An operand, or what a function returns."""
    ADDRESS = auto()
    """A pointer, or an index in one."""
    MEMORY = auto()
    """From a write to its variable, and from there to a read."""
    ARGUMENT = auto()
    """From a call's argument to the call, and to the parameter."""
    ANY = VALUE | ADDRESS | MEMORY | ARGUMENT


_Edges = dict[int, list[tuple[int, Via]]]


class Slicer:
    def __init__(self, module: Module, aliases: Iterable[tuple[int, int]] = ()) -> None:
        """`aliases` are pairs of variables that the host binds to the same bytes."""
        self.module = module
        self._flow = flow_of(module)
        self._same_as: dict[int, int] = {}
        for first, second in [*aliases, *self._passed_pointers()]:
            if self.memory(first) != self.memory(second):
                self._same_as[self.memory(first)] = self.memory(second)

    def memory(self, root: int) -> int:
        """One id for a variable, its aliases, and the parameters and selections of pointers that may lead to it."""
        while root in self._same_as:
            root = self._same_as[root]
        return root

    def memory_position(self, pointer: int) -> int:
        """The node for what a pointer leads into."""
        return self.module.positions[self.memory(root_of(self.module, pointer))]

    def writes_to(self, pointer: int) -> list[int]:
        return self.inputs(self.memory_position(pointer), Via.MEMORY)

    def inputs(self, position: int, via: Via = Via.ANY) -> list[int]:
        return list(dict.fromkeys(source for source, kind in self._sources.get(position, ()) if kind & via))

    def backward(
        self, positions: Iterable[int], via: Via = Via.ANY, through: Callable[[int], bool] = lambda _: True
    ) -> list[int]:
        """These positions and all that they depend on, nearest first. The slice stops before any not `through`."""
        return _reach(self._sources, positions, via, through)

    def forward(
        self, positions: Iterable[int], via: Via = Via.ANY, through: Callable[[int], bool] = lambda _: True
    ) -> list[int]:
        """These positions and all that depend on them, nearest first. The slice stops before any not `through`."""
        return _reach(self._users, positions, via, through)

    def ways_in(self, position: int) -> dict[int, int]:
        """For a phi or a call: the value that it takes, by the position of the branch or return that brings it."""
        instructions = self.module.instructions
        instruction = instructions[position]
        if instruction.opcode == "OpPhi":
            blocks = self._flow.locate(position)[0].blocks
            ways = zip(instruction.ids[::2], instruction.ids[1::2], strict=False)
            return {blocks[parent].end: value for value, parent in ways if parent in blocks}
        if instruction.opcode == "OpFunctionCall" and (callee := self._flow.functions.get(instruction.id_at(0))):
            ends = (block.end for block in callee.blocks.values())
            return {end: instructions[end].id_at(0) for end in ends if instructions[end].opcode == "OpReturnValue"}
        return {}

    def _passed(self) -> Iterator[tuple[int, int]]:
        """Each parameter, with each argument that it is given."""
        module = self.module
        for _, call in module.find("OpFunctionCall"):
            if callee := self._flow.functions.get(call.id_at(0)):
                head = module.semantic(callee.start + 1, callee.entry.start)
                yield from zip((each.result for _, each in head if each.result), call.ids[1:], strict=False)

    def _passed_pointers(self) -> Iterator[tuple[int, int]]:
        module = self.module
        chosen = [(each.result or 0, id_) for _, each in module.find("OpPhi", "OpSelect") for id_ in each.ids]
        for receiver, given in [*self._passed(), *chosen]:
            if is_pointer(module, given):
                yield receiver, root_of(module, given)

    @cached_property
    def _sources(self) -> _Edges:
        sources: _Edges = defaultdict(list)
        for source, user, kind in self._edges():
            sources[user].append((source, kind))
        return sources

    @cached_property
    def _users(self) -> _Edges:
        users: _Edges = defaultdict(list)
        for user, sources in self._sources.items():
            for source, kind in sources:
                users[source].append((user, kind))
        return users

    def _edges(self) -> Iterator[tuple[int, int, Via]]:
        module, positions, images = self.module, self.module.positions, images_used(self.module)
        for parameter, argument in self._passed():
            if argument in positions and not is_pointer(module, argument):
                yield positions[argument], positions[parameter], Via.ARGUMENT
        for position, user in module.semantic():
            if position < module.body_start and user.type_id is None:
                continue
            if user in images or (
                user.opcode == "OpLoad" and module.type_of(user.id_at(0)).storage == "UniformConstant"
            ):
                yield from self._image_edges(position, user, images.get(user, []))
                continue
            is_call = user.opcode == "OpFunctionCall"
            if is_call:
                returned = self.ways_in(position).values()
                yield from ((positions[each], position, Via.VALUE) for each in returned if each in positions)
            makes_pointer = user.result is not None and is_pointer(module, user.result)
            for id_ in user.ids[is_call:]:
                if id_ not in positions or module.instructions[positions[id_]].type_id is None:
                    continue
                if not is_pointer(module, id_):
                    yield (
                        positions[id_],
                        position,
                        Via.ARGUMENT if is_call else Via.ADDRESS if makes_pointer else Via.VALUE,
                    )
                    continue
                if module.instructions[positions[id_]].opcode not in ("OpVariable", "OpFunctionParameter"):
                    yield positions[id_], position, Via.ADDRESS
                if not is_call and not makes_pointer:
                    if may_read(user, id_):
                        yield self.memory_position(id_), position, Via.MEMORY
                    if may_write(user, id_):
                        yield position, self.memory_position(id_), Via.MEMORY

    def _image_edges(self, position: int, user: Instruction, images: list[int]) -> Iterator[tuple[int, int, Via]]:
        """An image's variable stands for its texels. To load the image itself, or to ask its size, reads none."""
        module = self.module
        names_texel = user.opcode in ON_ONE_TEXEL
        for at, id_ in enumerate(user.ids):
            if id_ in module.positions and module.definition(id_).opcode != "OpVariable":
                is_value = id_ == written_value(user) or (at > 0 and not names_texel)
                yield module.positions[id_], position, Via.VALUE if is_value else Via.ADDRESS
        for memory in (
            () if user.opcode in {*SIZE_QUERIES, "OpImageTexelPointer"} else map(self.memory_position, images)
        ):
            if user.opcode not in ("OpImageWrite", "OpAtomicStore"):
                yield memory, position, Via.MEMORY
            if may_write(user, user.id_at(0)):
                yield position, memory, Via.MEMORY


def _reach(edges: _Edges, start: Iterable[int], via: Via, through: Callable[[int], bool]) -> list[int]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for position in found:
        for other, kind in edges.get(position, ()):
            if other not in seen and kind in via:
                seen.add(other)
                if through(other):
                    found.append(other)
    return found
