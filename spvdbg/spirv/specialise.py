"""A module as it is with the values that a pipeline gives its specialization constants."""

import math
import struct
from functools import lru_cache

from spvdbg.errors import MalformedModule
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

# struct's code, and the bits of the fraction and of the exponent.
_FLOATS = {16: ("<e", 10, 5), 32: ("<f", 23, 8), 64: ("<d", 52, 11)}


@lru_cache(maxsize=4096)
def specialise(module: Module, values: tuple[tuple[int, bytes], ...]) -> Module:
    """Each value, by its SpecId, becomes the default. Ids and positions stay. Spare values are ignored."""
    given, lines = dict(values), list(module.instructions)
    for position, each in module.find("OpSpecConstant", "OpSpecConstantTrue", "OpSpecConstantFalse"):
        spec_id = module.decoration_number(each.result or 0, "SpecId")
        if spec_id is not None and spec_id in given:
            type_, value = module.type_of(each.result or 0), given[spec_id]
            if len(value) != type_.packed_bytes:
                raise MalformedModule(
                    f"The specialization constant with SpecId {spec_id} takes {type_.packed_bytes} bytes, "
                    f"and the launch gives it {len(value)}."
                )
            lines[position] = _with_default(each, type_, value)
    if tuple(lines) == module.instructions:
        return module
    return Module(lines, module.version, spellings=module.names)


def _with_default(constant: Instruction, type_: Type, value: bytes) -> Instruction:
    if type_.kind == "bool":
        return constant._replace(opcode="OpSpecConstantTrue" if any(value) else "OpSpecConstantFalse")
    if type_.kind == "float":
        return constant.with_operand(0, _float_literal(value))
    return constant.with_operand(0, str(int.from_bytes(value, "little", signed=type_.signed)))


def _float_literal(value: bytes) -> str:
    code, fraction_bits, exponent_bits = _FLOATS[8 * len(value)]
    (number,) = struct.unpack(code, value)
    if math.isfinite(number):
        return float.hex(number)
    # As spirv-dis spells them: with the exponent just past the type's largest.
    fraction = int.from_bytes(value, "little") % (1 << fraction_bits) << 52 - fraction_bits
    return f"{'-' if value[-1] >> 7 else ''}0x1{f'.{fraction:013x}' if fraction else ''}p+{1 << exponent_bits - 1}"
