"""Lowers any one instruction that isn't control flow, by its row in the tables."""

from collections.abc import Callable, Sequence

from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.lowering import composites, glsl, opcodes, pointers, subgroups, synchronisation
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.spirv.instruction import unquote


def lower_instruction(c: Context) -> None:
    opcode = c.instruction.opcode
    if opcode in ("OpFAdd", "OpFSub") and "fuse" in c.plan.quirks and (fused := _fused(c)):
        value: Value | None = fused
    elif opcode in opcodes.COMPONENTWISE:
        value = _componentwise(c, opcodes.COMPONENTWISE[opcode], [c.value(id_) for id_ in c.instruction.ids])
    elif opcode in _WHOLE:
        value = _WHOLE[opcode](c)
    else:
        raise Unsupported(f"the reference executor does not run {opcode}")
    if value is not None:
        if [each.type for each in value] != c.scalar_types(c.result_type):
            raise ValueError("its result is not of the type that it declares")
        c.values[c.instruction.result or 0] = value


def _componentwise(c: Context, row: opcodes.Row, operands: Sequence[Value]) -> Value:
    count = max(map(len, operands))
    if count == 1:
        return (row(c, *[each[0] for each in operands]),)
    return tuple(
        row(c, *each) for each in zip(*(each * count if len(each) == 1 else each for each in operands), strict=True)
    )


def _fused(c: Context) -> Value | None:
    subtracts = c.instruction.opcode == "OpFSub"
    for side, id_ in enumerate(c.instruction.ids):
        product = c.module.definition(id_)
        forbidden = any(c.module.decoration(each or 0, "NoContraction") == () for each in (id_, c.instruction.result))
        if product.opcode in ("OpFMul", "OpVectorTimesScalar") and not forbidden:
            factor, other_factor = map(c.value, product.ids)
            term = c.operand(1 - side)
            if subtracts:
                factor, term = (tuple(-x for x in factor), term) if side else (factor, tuple(-x for x in term))
            return _componentwise(c, glsl.COMPONENTWISE["Fma"], [factor, other_factor, term])
    return None


def _extended(c: Context) -> Value | None:
    library, name = unquote(c.module.definition(c.instruction.id_at(0)).literal_at(0)), c.instruction.literal_at(1)
    if library.startswith("NonSemantic."):
        return None
    if library == "GLSL.std.450":
        if name in ("Modf", "Frexp"):  # the older forms, which store their second result
            both = glsl.WHOLE[f"{name}Struct"](c, c.operand(2))
            pointers.store(c, pointers.address_at(c, 3, "writes"), both[len(both) // 2 :])
            return both[: len(both) // 2]
        if name in glsl.COMPONENTWISE:
            return _componentwise(c, glsl.COMPONENTWISE[name], [c.value(id_) for id_ in c.instruction.ids[1:]])
        if name in glsl.WHOLE:
            return glsl.WHOLE[name](c, *map(c.value, c.instruction.ids[1:]))
    raise Unsupported(f"the reference executor does not run {name} of {library}")


def _specialised(c: Context) -> None:
    c.instruction = c.instruction._replace(
        opcode=f"Op{c.instruction.literal_at(0)}", operands=c.instruction.operands[1:]
    )
    lower_instruction(c)


_WHOLE: dict[str, Callable[[Context], Value | None]] = {
    **composites.INSTRUCTIONS,
    **pointers.INSTRUCTIONS,
    **synchronisation.INSTRUCTIONS,
    **subgroups.INSTRUCTIONS,
    "OpExtInst": _extended,
    "OpSpecConstantOp": _specialised,
    **dict.fromkeys(["OpNop", "OpLine", "OpNoLine", "OpSelectionMerge", "OpLoopMerge"], lambda c: None),
}
