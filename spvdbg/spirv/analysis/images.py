"""What is done with an image or a sampler, which reaches its users by loads, copies and calls."""

from functools import lru_cache
from typing import NamedTuple

from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.spirv.types import ImageType

SIZE_QUERIES = frozenset({"OpImageQuerySize", "OpImageQuerySizeLod", "OpImageQueryLevels", "OpImageQuerySamples"})
ON_ONE_TEXEL = frozenset({"OpImageRead", "OpImageFetch", "OpImageWrite", "OpImageTexelPointer"})
_PASSING_ON = ACCESS_CHAINS | {
    *("OpLoad", "OpCopyObject", "OpSelect", "OpPhi", "OpCompositeExtract"),
    *("OpSampledImage", "OpImage", "OpImageTexelPointer"),
}
# How many ids each optional operand has, if not one.
_OPERAND_IDS = {"Grad": 2} | dict.fromkeys(
    ("None", "NonPrivateTexel", "VolatileTexel", "SignExtend", "ZeroExtend", "Nontemporal"), 0
)


def image_operands(instruction: Instruction) -> dict[str, tuple[int, ...]]:
    """The optional ones, each with its ids."""
    at = next((at for at, each in enumerate(instruction.operands) if isinstance(each, str)), None)
    found: dict[str, tuple[int, ...]] = {}
    if at is None:
        return found
    ids = instruction.ids[at:]
    for name in instruction.literal_at(at).split("|"):
        count = _OPERAND_IDS.get(name.removesuffix("KHR"), 1)
        found[name], ids = ids[:count], ids[count:]
    found.pop("None", None)
    return found


@lru_cache(maxsize=4096)
def image_users(module: Module, variable: int) -> tuple[int, ...]:
    """The positions of the image instructions and atomics that it can reach."""
    values, found = [variable], set()
    for value in values:
        reached = []
        for position in module.uses[value]:
            user = module.instructions[position]
            if user.opcode == "OpImageTexelPointer":
                found.add(position)
            if user.opcode in _PASSING_ON:
                reached.append(user.result or 0)
            elif user.opcode == "OpFunctionCall":
                reached += _parameters_given(module, user.ids, value)
            elif user.opcode == "OpStore" and user.id_at(1) == value:  # as HLSL's compilers leave it, unoptimised
                reached.append(user.id_at(0))
            elif user.opcode.startswith(("OpImage", "OpAtomic")):
                found.add(position)
        values += [each for each in dict.fromkeys(reached) if each not in values]
    return tuple(sorted(found))


@lru_cache(maxsize=256)
def images_used(module: Module) -> dict[Instruction, list[int]]:
    """For each image instruction, and each atomic on a texel: the variables of the images that it may work on."""
    found: dict[Instruction, list[int]] = {}
    for _, each in module.find("OpVariable"):
        if each.operands[0] == "UniformConstant" and each.result and module.pointee(each.result).image_type:
            for user in dict.fromkeys(module.instructions[at] for at in image_users(module, each.result)):
                found.setdefault(user, []).append(each.result)
    return found


class TexelAccess(NamedTuple):
    """The ids with which an instruction names one texel."""

    type: ImageType
    image: int
    """Or for an atomic, a pointer to it."""
    coordinates: int
    level: int | None
    offset: int | None

    @property
    def axes(self) -> tuple[str, ...]:
        """What each coordinate counts."""
        has_layers = self.type.is_arrayed or self.type.dim == "Cube"
        return *"xyz"[: self.type.dimensions], *(["layer"] if has_layers else [])


def texel_access(module: Module, instruction: Instruction) -> TexelAccess | None:
    """None for any other instruction, such as one that samples."""
    if instruction.opcode.startswith("OpAtomic"):
        instruction = module.definition(instruction.id_at(0))
    if instruction.opcode not in ON_ONE_TEXEL:
        return None
    given = module.type_of(instruction.id_at(0))
    if (type_ := (given.element if given.kind == "pointer" else given).image) is None:
        return None
    operands = image_operands(instruction)
    level, offset = operands.get("Lod"), operands.get("ConstOffset") or operands.get("Offset")
    return TexelAccess(
        type_, instruction.id_at(0), instruction.id_at(1), level[0] if level else None, offset[0] if offset else None
    )


def is_sampling(instruction: Instruction) -> bool:
    return instruction.opcode.startswith(("OpImageSample", "OpImageGather", "OpImageDrefGather"))


def _parameters_given(module: Module, call: tuple[int, ...], value: int) -> list[int]:
    function, *arguments = call
    parameters = (each for _, each in module.semantic(module.positions[function] + 1))
    return [each.result or 0 for given, each in zip(arguments, parameters, strict=False) if given == value]
