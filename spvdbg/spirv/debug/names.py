"""What the author calls each variable and value."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from spvdbg.errors import MalformedModule
from spvdbg.spirv.analysis.pointers import follow, is_pointer, member_of
from spvdbg.spirv.debug.records import records_of
from spvdbg.spirv.instruction import Instruction, unquote
from spvdbg.spirv.module import Module

# What glslang, DXC and Slang add to a name, and names of their own.
_DECORATION = re.compile(r"\(.*|^(?:_dbgvar_|param\.var\.|in\.var\.|src\.)", re.DOTALL)
_COMPILERS_OWN = re.compile(r"param|temp|indexable|__member\d+|temp\.var\..*")
_OPERATORS = {"OpIAdd": ("+", 1), "OpISub": ("-", 1), "OpIMul": ("*", 2)}
_LANES = "xyzw"
_DEEPEST_INDEX = 3
_UNKNOWN_INDEX = "..."


class AuthorsNames:
    """From debug information, else from OpName and OpMemberName."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._records = records = records_of(module)
        self._names = {id_: _cleaned(name) for id_, name in module.names.items()}
        # An optimiser may keep several of the author's variables in one, which then has all their names.
        given: dict[int, dict[str, None]] = defaultdict(dict)
        for _, each in module.find("OpName"):
            given[each.id_at(0)][_cleaned(unquote(each.literal_at(1)))] = None
        self._names |= {id_: "|".join(filter(None, names)) for id_, names in given.items()}
        self._members = {
            (each.id_at(0), int(each.literal_at(1))): _cleaned(unquote(each.literal_at(2)))
            for _, each in module.find("OpMemberName")
        }
        # Of the variables that one value is given to, the first is where it was computed.
        for _, each in reversed(list(records.find("DebugGlobalVariable", "DebugDeclare", "DebugValue"))):
            name, target = self._described_by(each)
            if name and target and target.result and (target.opcode == "OpVariable" or self._is_computed(target)):
                self._names[target.result] = name

    def of(self, id_: int) -> str | None:
        """`sum` for a variable or its value. `shape.width` or `tile[row + 1][...]` for a pointer or a load."""
        try:
            return self._spelled(id_, _DEEPEST_INDEX)
        except MalformedModule:
            return None

    def element(self, pointer: int, indices: Mapping[int, int]) -> str | None:
        """`tile[2][5]`, given the values of the indices' ids."""
        return self._spelled(pointer, _DEEPEST_INDEX, indices)

    def assigned_at(self, position: int) -> tuple[str, int] | None:
        """The name and the value, if this instruction is an OpStore or a DebugValue that gives one to the other."""
        each = self._module.instructions[position]
        if each.opcode == "OpStore":
            return (name, each.id_at(1)) if (name := self.of(each.id_at(0))) else None
        name, value = self._described_by(each) if self._records.kind(each) == "DebugValue" else (None, None)
        return (name, value.result) if name and value and value.result else None

    def _described_by(self, record: Instruction) -> tuple[str | None, Instruction | None]:
        records = self._records
        if records.kind(record) == "DebugGlobalVariable":
            return records.string(record, 0), records.argument(record, 7)
        variable, is_part = records.argument(record, 0), records.argument(record, 3) is not None
        return records.string(variable, 0) if variable and not is_part else None, records.argument(record, 1)

    def _is_computed(self, value: Instruction) -> bool:
        """A constant is shared by everything that has its value."""
        return self._module.positions[value.result or 0] > self._module.body_start

    def _spelled(self, id_: int, depth: int, indices: Mapping[int, int] | None = None) -> str | None:
        if name := self._names.get(id_):
            return name
        made = self._module.definition(id_)
        pointer = made.id_at(0) if made.opcode == "OpLoad" else id_
        if not is_pointer(self._module, pointer):
            return None
        path = follow(self._module, pointer)
        name = self._names.get(path.root, "")
        for index in path.indices:
            if index.within.kind == "struct":
                member = self._members.get((index.within.id, member_of(self._module, index)))
                if not member and len(index.within.parts) > 1:
                    return None
                name = ".".join(filter(None, [name, member]))
            elif not name:
                return None
            elif index.within.kind == "vector" and (lane := self._module.constant(index.id)) in range(4):
                name += "." + _LANES[int(lane or 0)]
            elif indices and index.id in indices:
                name += f"[{indices[index.id]}]"
            else:
                name += f"[{self._index(index.id, depth)}]"
        return name or None

    def _index(self, id_: int, depth: int) -> str:
        return self._expression(id_, depth) or _UNKNOWN_INDEX

    def _expression(self, id_: int, depth: int, outer: int = 0) -> str | None:
        """Simple arithmetic on what has a name. `outer` is how tightly the operator around it binds."""
        made = self._module.definition(id_)
        if made.opcode == "OpConstant":
            return str(self._module.constant(id_))
        if not depth:
            return None
        if name := self._spelled(id_, depth - 1):
            return name
        if made.opcode == "OpCompositeExtract" and self._module.type_of(made.id_at(0)).kind == "vector":
            vector, lane = self._spelled(made.id_at(0), depth - 1), int(made.literal_at(1))
            return f"{vector}.{_LANES[lane]}" if vector and lane < len(_LANES) else None
        if made.opcode not in _OPERATORS:
            return None
        sign, level = _OPERATORS[made.opcode]
        left, right = (self._expression(made.id_at(side), depth - 1, level + side) for side in (0, 1))
        if not (left and right):
            return None
        return f"({left} {sign} {right})" if level < outer else f"{left} {sign} {right}"


@lru_cache(maxsize=64)
def names_of(module: Module) -> AuthorsNames:
    return AuthorsNames(module)


def _cleaned(name: str) -> str:
    return "" if _COMPILERS_OWN.fullmatch(name) else _DECORATION.sub("", name)
