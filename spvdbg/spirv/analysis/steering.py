"""Whether the contents of its buffers can change which bytes a shader touches."""

from functools import lru_cache

from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.pointers import is_pointer
from spvdbg.spirv.analysis.slicer import Slicer
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module

_BOUND = ("StorageBuffer", "Uniform", "UniformConstant")


@lru_cache(maxsize=4096)
def is_steered_by_data(module: Module) -> bool:
    """False only if no branch, index or stride depends on a buffer."""
    if "PhysicalStorageBufferAddresses" in module.capabilities:
        return True
    try:
        return _has_steering(module)
    except SpvdbgError:  # lint says what is wrong with it
        return True


def _has_steering(module: Module) -> bool:
    slicer = Slicer(module)
    variables = (each.result for _, each in module.find("OpVariable") if each.result)
    buffers = (each for each in variables if module.type_of(each).storage in _BOUND)
    reached = [module.instructions[each] for each in slicer.forward(map(slicer.memory_position, buffers))]
    values = {each.result for each in reached if each.result and not is_pointer(module, each.result)}
    return any(not values.isdisjoint(_steering_operands(module, each)) for each in reached)


def _steering_operands(module: Module, instruction: Instruction) -> tuple[int, ...]:
    opcode, ids = instruction.opcode, tuple(instruction.ids)
    if opcode in ("OpBranchConditional", "OpSwitch"):
        return ids[:1]
    if opcode == "OpStore" or opcode.startswith("OpCooperativeMatrixStore"):
        return ids[2:]  # after the pointer and the value
    if opcode.startswith("OpImage"):
        return ids[:2] + ids[3:] if opcode == "OpImageWrite" else ids
    makes_pointer = instruction.result is not None and is_pointer(module, instruction.result)
    return ids if makes_pointer or any(is_pointer(module, each) for each in ids) else ()
