"""Chooses what to record of a line: what it reads, writes and decides, and the counters of the loops around it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from spvdbg.case.steps import Launch
from spvdbg.rewrite.instrument.instrumenter import body_of, is_numeric
from spvdbg.spirv.analysis.flow import BasicBlock, Function, flow_of
from spvdbg.spirv.analysis.images import images_used, is_sampling, texel_access
from spvdbg.spirv.analysis.pointers import accessed, follow, offset_of, variable_name, written_value
from spvdbg.spirv.debug.names import names_of
from spvdbg.spirv.module import Module
from spvdbg.trace.sites import TraceSite

Role = Literal["loop", "read", "computed", "condition", "written", "returned"]

_OWN_STORAGE = ("Function", "Private")
_UNSHOWN_KINDS = ("struct", "array", "matrix", "cooperative-matrix", "encoded-float", "address")


class WatchedValue(NamedTuple):
    """A value to be shown."""

    role: Role
    site: TraceSite
    name: str = ""
    pointer: int | None = None
    """What it is loaded from or stored to, which names it."""
    indices: tuple[TraceSite, ...] = ()
    """Those of the pointer that are no constants."""
    loop_exit: TraceSite | None = None
    """For a loop's counter, which means nothing once this has been passed."""


class LinePlan:
    def __init__(self, launch: Launch, positions: Sequence[int], *, with_instructions: bool) -> None:
        self._launch, self._module, self._names = launch, launch.specialised, names_of(launch.specialised)
        self._positions, self._with_instructions = frozenset(positions), with_instructions
        self.unshown: dict[str, None] = {}
        """The kinds of type on the line that can't be recorded."""
        self.on_line = [each for position in positions for each in self._watched_at(position)]
        self.counters = list(dict.fromkeys(self._counters_around(positions)))
        sites = [site for each in self.on_line for site in (*each.indices, each.site)]
        self.line_sites = list(dict.fromkeys(sites)) or [TraceSite(positions[-1], "visit")]
        """In the order in which one pass through the line comes to them."""

    @property
    def sites(self) -> tuple[TraceSite, ...]:
        """All that is to be recorded, with a site for each lane. Those of the line come first."""
        others = [site for each in self.counters for site in (each.loop_exit, each.site) if site]
        listed = dict.fromkeys([*self.line_sites, *others])
        return tuple(site._replace(lane=lane) for site in listed for lane in range(self._lanes(site)))

    def _lanes(self, site: TraceSite) -> int:
        id_ = site.operand or (self._module.instructions[site.position].result if site.kind == "value" else None)
        return self._module.type_of(id_).lanes if id_ else 1

    def name_of(self, watched: WatchedValue, indices: Mapping[int, int]) -> str:
        if watched.pointer is None:
            return watched.name
        if name := self._names.element(watched.pointer, indices):
            return name
        module, path = self._module, follow(self._module, watched.pointer)
        buffers = (name for binding, name in self._launch.bound if binding.variable == path.root)
        built_in = module.decoration(path.root, "BuiltIn")
        otherwise = str(built_in[0]) if built_in else "" if path.storage == "PushConstant" else f"%{path.root}"
        name = self._names.of(path.root) or next(buffers, otherwise)
        for index in path.indices:
            if index.within.kind != "struct":
                name += f"[{indices.get(index.id, module.constant(index.id))}]"
            elif len(index.within.parts) > 1 or not name:
                name += f"{'.' if name else ''}offset{offset_of(module, index, True)}"
        return name

    def _can_show(self, id_: int) -> bool:
        if self._module.definition(id_).type_id is None or self._module.definition(id_).opcode == "OpFunction":
            return False
        if (type_ := self._module.type_of(id_)).kind in _UNSHOWN_KINDS:
            self.unshown[type_.kind] = None
        return is_numeric(type_)

    def _is_computed(self, id_: int) -> bool:
        return self._module.positions[id_] > self._module.body_start

    def _label(self, id_: int) -> str:
        made = self._module.definition(id_)
        if made.opcode == "OpFunctionCall" and (callee := self._names.of(made.id_at(0))):
            return self._names.of(id_) or f"{callee}()"
        # A load goes by its variable's name, which may hold something else by now.
        name = None if made.opcode == "OpLoad" and accessed(self._module, made) else self._names.of(id_)
        return name or f"%{id_}:{made.operation.removeprefix('Op')}"

    def _watched_at(self, position: int) -> Iterator[WatchedValue]:
        module, instruction = self._module, self._module.instructions[position]

        def before(id_: int) -> TraceSite:
            return TraceSite(position, "operand", operand=id_)

        for id_ in () if instruction.opcode == "OpPhi" else instruction.ids:
            is_from_elsewhere = self._is_computed(id_) and module.positions[id_] not in self._positions
            if is_from_elsewhere and self._can_show(id_):
                yield WatchedValue("read", before(id_), self._names.of(id_) or self._label(id_))
        result, stored = instruction.result, written_value(instruction)
        if images := images_used(module).get(instruction):
            yield from self._on_image(position, images[0])
        elif path := accessed(module, instruction):
            # The compiler's own variables hold arguments and the like, which are shown where they are made or used.
            if path.storage in _OWN_STORAGE and not (self._names.of(path.root) or self._with_instructions):
                return
            pointer = instruction.id_at(0)
            indices = tuple(before(each.id) for each in path.indices if self._is_computed(each.id))
            if stored and instruction.opcode in ("OpStore", "OpAtomicStore") and self._can_show(stored):
                yield WatchedValue("written", before(stored), "", pointer, indices)
            elif result and self._can_show(result):
                yield WatchedValue("read", TraceSite(position, "value"), "", pointer, indices)
        elif instruction.opcode in ("OpBranchConditional", "OpSwitch"):
            yield WatchedValue("condition", before(instruction.id_at(0)), "condition")
        elif instruction.opcode == "OpReturnValue" and self._can_show(instruction.id_at(0)):
            yield WatchedValue("returned", before(instruction.id_at(0)), "return")
        elif stored and self._can_show(stored):  # through an address
            yield WatchedValue("written", before(stored), f"*%{instruction.id_at(0)}")
        elif result and instruction.opcode != "OpUndef" and self._is_wanted(result) and self._can_show(result):
            role: Role = "written" if self._names.of(result) else "computed"
            yield WatchedValue(role, TraceSite(position, "value"), self._label(result))

    def _on_image(self, position: int, variable: int) -> Iterator[WatchedValue]:
        """Its coordinates, then what it reads or writes."""
        module, instruction = self._module, self._module.instructions[position]
        name, texel = variable_name(module, variable), texel_access(module, instruction)
        coordinates = texel.coordinates if texel else instruction.id_at(1) if is_sampling(instruction) else None
        if coordinates and instruction.opcode != "OpImageTexelPointer":
            yield WatchedValue("read", TraceSite(position, "operand", operand=coordinates), f"{name}.at")
        if instruction.opcode == "OpImageWrite":
            yield WatchedValue("written", TraceSite(position, "operand", operand=instruction.id_at(2)), name)
        elif instruction.result and self._can_show(instruction.result):
            yield WatchedValue("read", TraceSite(position, "value"), name if coordinates else f"{name}.size")

    def _is_wanted(self, result: int) -> bool:
        """Optimised code keeps no variables, so what a line gives is whatever another line uses."""
        module = self._module
        users = (at for at in module.uses[result] if at > module.body_start and at not in module.non_semantic)
        leaves_the_line = any(at not in self._positions for at in users)
        is_given = module.definition(result).opcode in ("OpFunctionCall", "OpLoad")
        return self._with_instructions or leaves_the_line or is_given or self._names.of(result) is not None

    def _counters_around(self, positions: Sequence[int]) -> Iterator[WatchedValue]:
        """Outermost first, through every call that leads to the line."""
        module, flow = self._module, flow_of(self._module)
        calls = [
            (at, each.id_at(0)) for at, each in body_of(module, self._launch.entry) if "FunctionCall" in each.opcode
        ]
        places, loops = list(positions), dict[int, tuple[Function, BasicBlock]]()
        for position in places:
            function, block = flow.locate(position)
            loops |= {
                each.label: (function, each) for each in function.headers_around(block.label) if each.is_loop_header
            }
            places += [at for at, callee in calls if callee == function.id and at not in places]
        for function, header in reversed(loops.values()):
            assert header.merge
            after = function.blocks[header.merge.id_at(0)]
            phis = [at for at in range(after.start, after.end) if module.instructions[at].opcode == "OpPhi"]
            loop_exit = TraceSite(max([after.start, *phis]) + 1, "visit")
            for position in _counters(module, function, header):
                if position not in self._positions:
                    id_ = module.instructions[position].result or 0
                    name = self._names.of(id_) or self._label(id_)
                    yield WatchedValue("loop", TraceSite(position, "value"), name, loop_exit=loop_exit)


def _counters(module: Module, function: Function, header: BasicBlock) -> Iterator[int]:
    """The positions of a loop's integer phis, and of its test's loads from the variables that it writes."""
    inside = [each for each in function.blocks.values() if function.encloses(header, each.label)]
    body = (module.instructions[at] for each in inside for at in range(each.start, each.end))
    written = {each.id_at(0) for each in body if each.opcode == "OpStore"}
    test = [header, function.blocks[header.successors[0]]] if len(header.successors) == 1 else [header]
    for block in test:
        for position in range(block.start, block.end):
            each = module.instructions[position]
            is_phi = each.opcode == "OpPhi" and block is header
            is_counter = is_phi or (each.opcode == "OpLoad" and each.id_at(0) in written)
            if is_counter and module.type_of(each.result or 0).kind == "int":
                yield position
