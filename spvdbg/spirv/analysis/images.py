"""What is done with an image or a sampler, which reaches its users by loads, copies and calls."""

from functools import lru_cache

from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS, Module

SIZE_QUERIES = frozenset({"OpImageQuerySize", "OpImageQuerySizeLod", "OpImageQueryLevels", "OpImageQuerySamples"})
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


def image_variables(module: Module, position: int) -> list[int]:
    """The images that an instruction may work on."""
    variables = (each.result or 0 for _, each in module.find("OpVariable") if each.operands[0] == "UniformConstant")
    return [each for each in variables if module.pointee(each).image_type and position in image_users(module, each)]


def _parameters_given(module: Module, call: tuple[int, ...], value: int) -> list[int]:
    function, *arguments = call
    parameters = (each for _, each in module.semantic(module.positions[function] + 1))
    return [each.result or 0 for given, each in zip(arguments, parameters, strict=False) if given == value]
