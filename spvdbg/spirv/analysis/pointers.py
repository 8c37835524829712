"""Where a pointer leads, and what is done through it."""

import re
from typing import NamedTuple

from spvdbg.spirv.analysis.images import TexelAccess, images_used, texel_access
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.spirv.types import Type

_DERIVING = ACCESS_CHAINS | {"OpCopyObject"}


class Index(NamedTuple):
    id: int
    within: Type
    """The struct, array, matrix or vector that it picks from."""


class PointerPath(NamedTuple):
    root: int
    """A variable, a function's parameter, or a pointer that is chosen at run time."""
    storage: str
    indices: tuple[Index, ...]
    texel: TexelAccess | None = None
    """For the storage class Image, whose root is the image's variable."""

    @property
    def is_buffer(self) -> bool:
        return self.storage in ("StorageBuffer", "Uniform", "Image")

    @property
    def is_shared(self) -> bool:
        """Whether another invocation can write there."""
        return self.is_buffer or self.storage == "Workgroup"


def follow(module: Module, pointer: int) -> PointerPath:
    root, ids = _walk(module, pointer)
    indices, within = [], module.pointee(root)
    for id_ in ids:
        if not within.parts:
            break
        indices.append(Index(id_, within))
        within = within.parts[member_of(module, indices[-1]) if within.kind == "struct" else 0]
    return PointerPath(root, module.type_of(root).storage, tuple(indices))


def root_of(module: Module, pointer: int) -> int:
    return _walk(module, pointer)[0]


def root_variable(module: Module, pointer: int) -> int | None:
    """The OpVariable that a pointer leads into; None if that is only known at run time."""
    root = root_of(module, pointer)
    return root if module.definition(root).opcode == "OpVariable" else None


def _walk(module: Module, pointer: int) -> tuple[int, list[int]]:
    backwards: list[int] = []
    while (base := _base(module, pointer)) is not None:
        backwards += module.definition(pointer).ids[:0:-1]
        pointer = base
    return pointer, backwards[::-1]


def _base(module: Module, pointer: int) -> int | None:
    """The pointer that this one is made from. Not one that is defined later, which could go round for ever."""
    if (made := module.definition(pointer)).opcode not in _DERIVING:
        return None
    return made.id_at(0) if module.positions.get(made.id_at(0), 0) < module.positions[pointer] else None


def accesses(module: Module, variable: int) -> list[int]:
    """The positions of the loads, stores, atomics and other instructions that take a pointer into a variable."""
    pointers, found = [variable], []
    for pointer in pointers:
        for position in module.uses[pointer]:
            user = module.instructions[position]
            if user.opcode in _DERIVING:
                if user.result is not None and _base(module, user.result) == pointer:
                    pointers.append(user.result)
            elif position > module.body_start:
                found.append(position)
    return sorted(found)


def escapes(module: Module, variable: int) -> bool:
    """Whether a pointer into it becomes a variable pointer."""
    return any(
        user.opcode in ("OpSelect", "OpPhi", "OpPtrAccessChain", "OpReturnValue", "OpFunctionCall")
        or (user.opcode == "OpStore" and is_pointer(module, user.id_at(1)))
        for user in (module.instructions[at] for at in accesses(module, variable))
    )


def parts_used(module: Module, variable: int) -> set[int]:
    """The members of a struct, or the components of a vector, that the shader may reach."""
    users = (module.instructions[at] for at in module.uses[variable] if at > module.body_start)
    chosen = [
        module.constant(each.id_at(1)) if each.opcode in ACCESS_CHAINS and each.ids[1:] else None for each in users
    ]
    whole = module.pointee(variable)
    return set(range(whole.length or len(whole.parts))) if None in chosen else {int(each or 0) for each in chosen}


def member_of(module: Module, index: Index) -> int:
    return min(max(int(module.constant(index.id) or 0), 0), len(index.within.parts) - 1)


def is_pointer(module: Module, id_: int) -> bool:
    """A physical address is none: no variable is known for it."""
    type_id = module.definition(id_).type_id
    return type_id is not None and module.type(type_id).kind == "pointer"


def is_access(instruction: Instruction) -> bool:
    """Whether it reads or writes memory through its first operand."""
    return instruction.opcode in ("OpLoad", "OpStore") or instruction.opcode.startswith("OpAtomic")


def is_write(instruction: Instruction) -> bool:
    is_store = is_access(instruction) and instruction.opcode not in ("OpLoad", "OpAtomicLoad")
    return is_store or instruction.opcode == "OpImageWrite"


def only_writes(instruction: Instruction) -> bool:
    return instruction.opcode in ("OpStore", "OpImageWrite")


def may_read(user: Instruction, pointer: int) -> bool:
    """Whether an instruction may read through one of its operands. One that isn't known may do anything."""
    if user.opcode == "OpCopyMemory":
        return user.id_at(1) == pointer
    return user.opcode != "OpArrayLength" and "Store" not in user.opcode


def may_write(user: Instruction, pointer: int) -> bool:
    if user.opcode == "OpCopyMemory":
        return user.id_at(0) == pointer
    if user.opcode.startswith("OpImage"):
        return user.opcode == "OpImageWrite"
    return user.opcode != "OpArrayLength" and "Load" not in user.opcode


def accessed(module: Module, instruction: Instruction) -> PointerPath | None:
    """What a load, a store, an atomic or an access to one texel reaches.

    None for other instructions, for physical addresses, and for an image that is chosen at run time.
    """
    if instruction.opcode != "OpImageTexelPointer" and (texel := texel_access(module, instruction)):
        variable, *others = images_used(module).get(instruction, [0])
        is_known = variable and not others and module.pointee(variable).image
        return PointerPath(variable, "Image", (), texel) if is_known else None
    if is_access(instruction) and is_pointer(module, instruction.id_at(0)):
        path = follow(module, instruction.id_at(0))
        return None if path.storage == "UniformConstant" else path
    return None


def written_value(instruction: Instruction) -> int | None:
    """The operand that a store or an atomic puts in, or adds to, memory."""
    if instruction.opcode == "OpStore":
        return instruction.id_at(1)
    if instruction.opcode == "OpImageWrite":
        return instruction.id_at(2)
    if is_write(instruction) and len(instruction.ids) > 3:
        return instruction.ids[4 if "CompareExchange" in instruction.opcode else 3]
    return None


def stride_of(module: Module, within: Type, in_buffer: bool) -> int:
    """Bytes from one element to the next. Memory that the host never sees is taken as packed."""
    stated = module.decoration_number(within.id, "ArrayStride") if in_buffer else None
    return stated or within.element.packed_bytes


def offset_of(module: Module, index: Index, in_buffer: bool) -> int:
    """The bytes before a struct's member."""
    member = member_of(module, index)
    stated = module.decoration_number(index.within.id, "Offset", member) if in_buffer else None
    return sum(part.packed_bytes for part in index.within.parts[:member]) if stated is None else stated


def variable_name(module: Module, variable: int) -> str:
    """As the source has it: TVM adds `_ptr` to a buffer's name, and GLSL may name only a block's one member."""
    if name := module.names.get(variable):
        return re.sub(r"(?<=.)_ptr$", "", name)
    block = module.pointee(variable).id
    members = [each.literal_at(2)[1:-1] for _, each in module.find("OpMemberName") if each.operands[0] == block]
    return members[0] if len(members) == 1 else f"%{variable}"
