"""The scopes and memory semantics of barriers, atomics and group operations."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, reflect


class Scope(IntEnum):
    CrossDevice = 0
    Device = 1
    Workgroup = 2
    Subgroup = 3
    Invocation = 4
    QueueFamily = 5


class Semantics(IntEnum):
    """The bits of a mask."""

    Acquire = 0x2
    Release = 0x4
    AcquireRelease = 0x8
    SequentiallyConsistent = 0x10
    UniformMemory = 0x40
    SubgroupMemory = 0x80
    WorkgroupMemory = 0x100
    CrossWorkgroupMemory = 0x200
    AtomicCounterMemory = 0x400
    ImageMemory = 0x800
    OutputMemory = 0x1000
    MakeAvailable = 0x2000
    MakeVisible = 0x4000
    Volatile = 0x8000


ORDERS = Semantics.Acquire | Semantics.Release | Semantics.AcquireRelease | Semantics.SequentiallyConsistent
STORAGE_CLASSES = Semantics.UniformMemory | Semantics.WorkgroupMemory | Semantics.ImageMemory | Semantics.OutputMemory
"""Those that Vulkan knows."""
_UNSCOPED = ("OpGroupNonUniformQuadAllKHR", "OpGroupNonUniformQuadAnyKHR", "OpGroupNonUniformPartition")


class ConstantOperand(NamedTuple):
    operand: int
    """Its index in the instruction."""
    value: int | None
    """None unless it is an integer constant."""


class Synchronisation(NamedTuple):
    position: int
    instruction: Instruction
    execution_scope: ConstantOperand | None = None
    memory_scope: ConstantOperand | None = None
    semantics: tuple[ConstantOperand, ...] = ()
    """A compare-exchange has two: for when the values are equal, and for when they aren't."""
    storage: str = ""
    """The storage class that an atomic works on."""


@lru_cache(maxsize=16)
def synchronisations(module: Module) -> tuple[Synchronisation, ...]:
    found = []
    for at, each in enumerate(module.instructions):
        if each.opcode == "OpControlBarrier":
            scope, memory_scope, semantics = _constants(module, each, 0, 1, 2)
            found.append(Synchronisation(at, each, scope, memory_scope, (semantics,)))
        elif each.opcode == "OpMemoryBarrier":
            memory_scope, semantics = _constants(module, each, 0, 1)
            found.append(Synchronisation(at, each, None, memory_scope, (semantics,)))
        elif each.opcode.startswith("OpAtomic"):
            operands = (1, 2, 3) if "CompareExchange" in each.opcode else (1, 2)
            memory_scope, *both = _constants(module, each, *operands)
            storage = module.type_of(each.id_at(0)).storage
            found.append(Synchronisation(at, each, None, memory_scope, tuple(both), storage))
        elif each.opcode.startswith("OpGroupNonUniform") and not each.opcode.startswith(_UNSCOPED):
            found.append(Synchronisation(at, each, _constants(module, each, 0)[0]))
    return tuple(found)


def storage_of(binding: Binding) -> Semantics:
    """The bit with which a barrier orders it."""
    return Semantics.UniformMemory if binding.is_block else Semantics.ImageMemory


def written_storage(module: Module) -> int:
    """Those bits for all that the shader writes."""
    bindings = (each for entry in module.entry_points for each in reflect(module, entry).bindings)
    found = {storage_of(each) for each in bindings if each.written}
    if "PhysicalStorageBufferAddresses" in module.capabilities:
        found.add(Semantics.UniformMemory)
    return sum(found)


def _constants(module: Module, instruction: Instruction, *operands: int) -> list[ConstantOperand]:
    values = (module.constant(instruction.id_at(each)) for each in operands)
    return [
        ConstantOperand(at, value if type(value) is int else None) for at, value in zip(operands, values, strict=True)
    ]
