"""Lowers any one instruction that isn't control flow, by its row in the tables."""

from collections.abc import Callable, Sequence
from functools import partial

from spvdbg.devices.reference.ir import Node, Unsupported
from spvdbg.devices.reference.lowering import (
    composites,
    cooperative,
    glsl,
    matrices,
    memory,
    opcodes,
    pointers,
    subgroups,
    synchronisation,
    tensors,
)
from spvdbg.devices.reference.lowering.context import Context, Value
from spvdbg.devices.reference.lowering.encoded import decoded
from spvdbg.devices.reference.lowering.images import instructions as images
from spvdbg.devices.reference.lowering.tiles import Tile, holds_tiles
from spvdbg.devices.reference.lowering.undefined_behaviour import Rule, rules_for
from spvdbg.devices.reference.lowering.variables import lower_variable
from spvdbg.precision.bounds import INHERITED
from spvdbg.spirv.instruction import unquote
from spvdbg.spirv.types import Type


def lower_instruction(c: Context) -> None:
    opcode = c.instruction.opcode
    if opcode in _ON_TILES and c.result_type.tile:
        value: Value | None = _on_tiles(c, _ON_TILES[opcode])
    elif opcode in ("OpFAdd", "OpFSub") and "fuse" in c.plan.quirks and (fused := _fused(c)):
        value = fused
    elif opcode in opcodes.COMPONENTWISE:
        value = _componentwise(c, opcodes.COMPONENTWISE[opcode], [c.value(id_) for id_ in c.instruction.ids])
    elif opcode in images.ON_DESCRIPTORS and images.is_on_descriptors(c):
        value = images.ON_DESCRIPTORS[opcode](c)
    elif opcode in _WHOLE:
        value = _WHOLE[opcode](c)
    else:
        raise Unsupported(f"the reference executor does not run {opcode}")
    if value is not None:
        if [each.type for each in value] != c.scalar_types(c.result_type):
            raise ValueError("its result is not of the type that it declares")
        if c.marks.is_relaxed and not holds_tiles(c.result_type):
            value = _relaxed(c, value, c.result_type)
        value = tuple(map(c.marks.loosened, value)) if c.marks.are_on else value
        if own := c.marks.exchanged.get(c.instruction.result or 0):
            value = tuple(c.marks.mark("exchange", new, old) for new, old in zip(value, c.value(own), strict=True))
        c.define(c.instruction.result or 0, value)


def _relaxed(c: Context, value: Value, type_: Type) -> Value:
    return tuple(c.marks.relaxed(each, type_.scalar.signed) for each in value)


def _on_tiles(c: Context, row: opcodes.Row) -> Value:
    first = Tile.operand(c, 0)
    if not (first.type.tile and c.result_type.tile and first.type.tile[:3] == c.result_type.tile[:3]):
        raise ValueError("its result has another shape")
    if first.type.tile != c.result_type.tile:  # For another use, other invocations may hold the elements.
        return cooperative.gathered(c, first, lambda *place: _componentwise(c, row, [(first.at(*place),)])[0])
    ids = c.instruction.ids
    operands = [Tile.operand(c, at) if c.module.type_of(id_).tile else c.scalar(at) for at, id_ in enumerate(ids)]

    def element(number: Node, *_: Node) -> Node:
        return _componentwise(c, row, [(each.own(number) if isinstance(each, Tile) else each,) for each in operands])[0]

    return (Tile.of(c, c.result_type, element).start,)


def _componentwise(c: Context, row: opcodes.Row, operands: Sequence[Value]) -> Value:
    if c.instruction.opcode.startswith("OpConvertFTo"):
        source = c.module.type_of(c.instruction.id_at(0)).component
        operands = [tuple(decoded(x, source) for x in operands[0])]
    if c.marks.are_on and c.instruction.operation in INHERITED:
        row = partial(_with_formula, row)
    if c.marks.is_relaxed:
        operands = [tuple(c.marks.relaxed(x) if x.is_float else x for x in each) for each in operands]
    if rules := rules_for(c):
        row = partial(_checked, row, rules)
    count = max(map(len, operands))
    if count == 1:
        return (row(c, *[each[0] for each in operands]),)
    return tuple(
        row(c, *each) for each in zip(*(each * count if len(each) == 1 else each for each in operands), strict=True)
    )


def _checked(row: opcodes.Row, rules: list[Rule], c: Context, *operands: Node) -> Node:
    result = row(c, *operands)
    for reason, applies, signed in rules if c.plan.checks or c.marks.exchanged else ():
        result = c.undefined_behaviour(result, applies(c, *operands), reason, *operands, signed=signed)
    return result


def _with_formula(row: opcodes.Row, c: Context, *operands: Node) -> Node:
    name, result = c.instruction.operation, row(c, *operands)
    return c.marks.mark("inherit", result, INHERITED[name](c.floats, *operands), operands[0], variant=name.lower())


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
            memory.store(c, memory.locate_operand(c, 3, "writes"), both[len(both) // 2 :])
            return both[: len(both) // 2]
        if name in glsl.COMPONENTWISE:
            return _componentwise(c, glsl.COMPONENTWISE[name], [c.value(id_) for id_ in c.instruction.ids[1:]])
        if name in matrices.EXTENDED:
            return matrices.EXTENDED[name](c)
        if name in glsl.WHOLE:
            return glsl.WHOLE[name](c, *map(c.value, c.instruction.ids[1:]))
    raise Unsupported(f"the reference executor does not run {name} of {library}")


def _specialised(c: Context) -> None:
    c.instruction = c.instruction._replace(
        opcode=f"Op{c.instruction.literal_at(0)}", operands=c.instruction.operands[1:]
    )
    lower_instruction(c)


_ON_TILES: dict[str, opcodes.Row] = {
    **{opcode: row for opcode, row in opcodes.COMPONENTWISE.items() if opcode not in ("OpSelect", "OpCopyLogical")},
    "OpMatrixTimesScalar": lambda c, a, b: c.floats.multiply(a, b) if a.is_float else a * b,
    "OpBitcast": lambda c, x: x.reinterpreted(c.result_scalar),
}
_WHOLE: dict[str, Callable[[Context], Value | None]] = {
    **composites.INSTRUCTIONS,
    **matrices.INSTRUCTIONS,
    **pointers.INSTRUCTIONS,
    **memory.INSTRUCTIONS,
    **cooperative.INSTRUCTIONS,
    **tensors.INSTRUCTIONS,
    **images.INSTRUCTIONS,
    "OpVariable": lower_variable,
    **synchronisation.INSTRUCTIONS,
    **subgroups.INSTRUCTIONS,
    "OpExtInst": _extended,
    "OpSpecConstantOp": _specialised,
    **dict.fromkeys(["OpNop", "OpLine", "OpNoLine", "OpSelectionMerge", "OpLoopMerge"], lambda c: None),
}
