"""A module described without its ids, its debug information or the order of its declarations."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from spvdbg.spirv.debug.strip import debug_only
from spvdbg.spirv.instruction import Instruction, Operand
from spvdbg.spirv.module import DECORATING, Module


def significant(instruction: Instruction) -> tuple[Operand, ...]:
    """TVM spells out an empty memory operand, and glslang leaves it off."""
    is_empty = instruction.opcode in ("OpLoad", "OpStore") and instruction.operands[-1] == "None"
    return instruction.operands[:-1] if is_empty else instruction.operands


class Interner:
    """Gives equal descriptions one small number, so that nested ones compare in constant time."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, *description: Hashable) -> int:
        return self._numbers.setdefault(description, len(self._numbers) + 1)


class Body(NamedTuple):
    """A function's positions, less its variables, whose order is as free as that of other declarations."""

    opening: list[int]
    """From OpFunction to the first label."""
    code: list[int]
    end: int


class Outline:
    def __init__(self, module: Module, intern: Interner) -> None:
        self.module = module
        self.intern = intern
        self.statements: list[int] = []
        """What comes before the functions and has no result: capabilities, entry points, decorations, names."""
        self.declarations: dict[int, Instruction] = {}
        self.owner: dict[int, int] = {}
        """The function of each local variable."""
        self.bodies: dict[int, Body] = {}
        self._sort_instructions()
        self.shape: dict[int, int] = {}
        """What a declaration is made of."""
        self.decorated: dict[int, int] = {}
        """The same, with its decorations and those of its parts."""
        self.height: dict[int, int] = {}
        self._describe_declarations()
        self._shallow = [self.key(each, self.shape) for each in module.instructions]

    def key(self, instruction: Instruction, known: Mapping[int, int]) -> int:
        """Equal for instructions that differ only in ids that are unknown, or known alike."""
        operands = [known.get(each, 0) if isinstance(each, int) else each for each in significant(instruction)]
        return self.intern(instruction.opcode, known.get(instruction.type_id or 0, 0), *operands)

    def shallow_keys(self, positions: list[int]) -> list[int]:
        return [self._shallow[position] for position in positions]

    def deep_keys(self, positions: list[int]) -> list[int]:
        """These take in all that a value is computed from."""
        known, keys = dict(self.decorated), []
        for position in positions:
            instruction = self.module.instructions[position]
            keys.append(self.key(instruction, known))
            if instruction.result is not None:
                known[instruction.result] = keys[-1]
        return keys

    def functions(self) -> list[int]:
        """Entry points by name, then what they call in the order of the calls, then the rest by content."""
        order = dict.fromkeys(id_ for _, id_ in sorted(self.module.entry_points.items()) if id_ in self.bodies)
        queue = list(order)
        for function in queue:
            for position in self.bodies[function].code:
                call = self.module.instructions[position]
                if call.opcode == "OpFunctionCall" and call.id_at(0) in self.bodies and call.id_at(0) not in order:
                    order[call.id_at(0)] = None
                    queue.append(call.id_at(0))
        rest = (function for function in self.bodies if function not in order)
        return [*order, *sorted(rest, key=lambda each: (self.content(each), self.module.names.get(each, "")))]

    def content(self, function: int) -> int:
        body = self.bodies[function]
        return self.intern(*self.shallow_keys([*body.opening, *body.code]))

    def _sort_instructions(self) -> None:
        module, function = self.module, 0
        opening: list[int] = []
        code: list[int] = []
        left_out = debug_only(module)
        for position, each in enumerate(module.instructions):
            if position in left_out:
                continue
            if each.result is not None and (position < module.body_start or each.opcode == "OpVariable"):
                self.declarations[each.result] = each
                if function:
                    self.owner[each.result] = function
            elif position < module.body_start:
                self.statements.append(position)
            elif each.opcode == "OpFunction":
                function, opening, code = each.result or 0, [position], []
            elif each.opcode == "OpFunctionEnd":
                self.bodies[function] = Body(opening, code, position)
            else:
                (code if module.instructions[opening[-1]].opcode == "OpLabel" else opening).append(position)

    def _describe_declarations(self) -> None:
        decorations = defaultdict(set)
        for _, each in self.module.find(*DECORATING):
            decorations[each.operands[0]].add(self.key(each, {}))
        for id_, each in self.declarations.items():
            self.shape[id_] = self.key(each, self.shape)
            self.decorated[id_] = self.intern(self.key(each, self.decorated), *sorted(decorations[id_]))
            self.height[id_] = 1 + max(self.height.get(part, 0) for part in (each.type_id or 0, *each.ids))
