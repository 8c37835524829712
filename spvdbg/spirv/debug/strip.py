"""What a shader has only for the sake of its debug information."""

from functools import lru_cache

from spvdbg.spirv.debug.records import records_of
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import NAMING, Module

_SOURCE_NOTES = ("OpLine", "OpNoLine", "OpSource", "OpSourceContinued", "OpSourceExtension", "OpModuleProcessed")
_MAY_SERVE = ("OpString", "OpExtInstImport", "OpConstant", "OpType", "OpUndef")
_EXTENSIONS = ('"SPV_KHR_non_semantic_info"', '"SPV_KHR_relaxed_extended_instruction"')


@lru_cache(maxsize=64)
def debug_only(module: Module) -> frozenset[int]:
    """The positions of debug instructions, and of the strings, constants and types that nothing else uses."""
    records, instructions = records_of(module), module.instructions
    found = {position for position, _ in module.find(*_SOURCE_NOTES)}
    found |= {position for position in module.non_semantic if records.kind(instructions[position])}
    others = module.non_semantic - found  # such as debugPrintfEXT
    served = {id_ for position in found for id_ in _mentioned(instructions[position])}
    # Compilers also leave the strings and numbers of records that they have dropped.
    leftovers = ("OpString", "OpConstant") if records else ("OpString",)
    served |= {each.result or 0 for _, each in module.find(*leftovers)}
    needed = {id_ for position in others for id_ in _mentioned(instructions[position])}
    for position in reversed(range(module.body_start)):
        each = instructions[position]
        if each.result in served and each.result not in needed and each.opcode.startswith(_MAY_SERVE):
            users = module.uses[each.result or 0]
            if all(user in found or instructions[user].opcode in NAMING for user in users):
                found.add(position)
                served.update(_mentioned(each))
    gone = {instructions[position].result for position in found}
    found |= {position for position, each in module.find(*NAMING) if each.operands[0] in gone}
    imports = (each for position, each in module.find("OpExtInstImport") if position not in found)
    if not any("NonSemantic." in each.literal_at(0) for each in imports):
        found |= {position for position, each in module.find("OpExtension") if each.operands[0] in _EXTENSIONS}
    return frozenset(found)


def stripped(module: Module) -> Module:
    """Its ids and names stay."""
    dropped = debug_only(module)
    return module.edited(
        (position, each) for position, each in enumerate(module.instructions) if position not in dropped
    )


def _mentioned(instruction: Instruction) -> tuple[int, ...]:
    return instruction.type_id or 0, *instruction.ids
