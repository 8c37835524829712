"""What is done with an image or a sampler, which reaches its users by loads, copies and calls."""

from functools import lru_cache

from spvdbg.spirv.module import ACCESS_CHAINS, Module

SIZE_QUERIES = frozenset({"OpImageQuerySize", "OpImageQuerySizeLod", "OpImageQueryLevels", "OpImageQuerySamples"})
_PASSING_ON = ACCESS_CHAINS | {
    *("OpLoad", "OpCopyObject", "OpSelect", "OpPhi", "OpCompositeExtract"),
    *("OpSampledImage", "OpImage", "OpImageTexelPointer"),
}


@lru_cache(maxsize=4096)
def image_users(module: Module, variable: int) -> tuple[int, ...]:
    """The positions of the image instructions and atomics that it can reach."""
    values, found = [variable], set()
    for value in values:
        reached = []
        for position in module.uses[value]:
            user = module.instructions[position]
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
