"""Which instructions are debug information, and what their operands say."""

import re
from collections.abc import Iterator
from functools import lru_cache

from spvdbg.spirv.instruction import Instruction, unquote
from spvdbg.spirv.module import Module

# Later versions of the set only add to it. A spirv-dis that doesn't know one prints these numbers for the names.
_DEBUG_INFO_SET = re.compile(r'"NonSemantic\.Shader\.DebugInfo\.\d+"')
_NAMES = {
    "18": "DebugGlobalVariable",
    "23": "DebugScope",
    "24": "DebugNoScope",
    "25": "DebugInlinedAt",
    "26": "DebugLocalVariable",
    "20": "DebugFunction",
    "21": "DebugLexicalBlock",
    "22": "DebugLexicalBlockDiscriminator",
    "28": "DebugDeclare",
    "29": "DebugValue",
    "35": "DebugSource",
    "102": "DebugSourceContinued",
    "103": "DebugLine",
    "104": "DebugNoLine",
}


class DebugRecords:
    """A module's instructions of NonSemantic.Shader.DebugInfo. A missing or malformed operand reads as None."""

    def __init__(self, module: Module) -> None:
        self._module = module
        imports = module.find("OpExtInstImport")
        self._sets = {each.result for _, each in imports if _DEBUG_INFO_SET.fullmatch(each.literal_at(0))}

    def __bool__(self) -> bool:
        return bool(self._sets)

    def kind(self, instruction: Instruction) -> str | None:
        """As in `DebugLine`. None for what is no record."""
        if not instruction.opcode.startswith("OpExtInst") or instruction.operands[0] not in self._sets:
            return None
        return _NAMES.get(instruction.literal_at(1), instruction.literal_at(1))

    def find(self, *kinds: str) -> Iterator[tuple[int, Instruction]]:
        listed = enumerate(self._module.instructions) if self._sets else ()
        return ((position, each) for position, each in listed if self.kind(each) in kinds)

    def argument(self, record: Instruction, index: int) -> Instruction | None:
        """What defines one of the ids that follow the record's set and name."""
        ids = record.ids[1:]
        return self.definition(ids[index]) if index < len(ids) else None

    def definition(self, id_: int) -> Instruction | None:
        return self._module.definition(id_) if id_ in self._module.positions else None

    def number(self, record: Instruction, index: int) -> int | None:
        constant = self.argument(record, index)
        is_number = constant and constant.opcode == "OpConstant" and constant.literal_at(0).isdecimal()
        return int(constant.literal_at(0)) if constant and is_number else None

    def string(self, record: Instruction, index: int) -> str | None:
        return string_of(self.argument(record, index))


@lru_cache(maxsize=64)
def records_of(module: Module) -> DebugRecords:
    return DebugRecords(module)


def string_of(defined: Instruction | None) -> str | None:
    return unquote(defined.literal_at(0)) if defined and defined.opcode == "OpString" else None
