"""Fixes that give an undefined operation the meaning that C, NumPy or CUDA would."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from spvdbg.case.model import Case
from spvdbg.devices.outcome import Finding
from spvdbg.rewrite.edit import Edit, describe, drop
from spvdbg.rewrite.operation import OperationCall, replaces
from spvdbg.rewrite.workarounds.operations import bools_like, divide_magnitudes, result_type
from spvdbg.spirv.builtins import invocation_index
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.layout import decorations_among
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect

Write = Callable[[Editor, Code, Instruction], None]


def _safe_divisor(then: Write, editor: Editor, code: Code, old: Instruction) -> None:
    type_, divisor = result_type(editor, old), old.id_at(1)
    divisor_type = editor.module.type_of(divisor)
    is_zero = code.value("OpIEqual", bools_like(editor, type_), divisor, editor.null(divisor_type.id))
    safe = code.value("OpSelect", divisor_type.id, is_zero, editor.splat(divisor_type, 1), divisor)
    then(editor, code, old.with_operand(1, safe)._replace(result=(value := editor.new_id())))
    code.value("OpSelect", type_.id, is_zero, editor.null(type_.id), value, result=old.result)


@replaces
def _zero_for_zero(editor: Editor, code: Code, old: Instruction) -> None:
    _safe_divisor(_as_it_is, editor, code, old)


def _as_it_is(editor: Editor, code: Code, old: Instruction) -> None:
    code.instructions.append(old)


@replaces
def _remainder_like(editor: Editor, code: Code, old: Instruction, opcode: str) -> None:
    _safe_divisor(divide_magnitudes, editor, code, old._replace(opcode=opcode))


@replaces
def _shift(editor: Editor, code: Code, old: Instruction, saturate: bool) -> None:
    type_, amount = result_type(editor, old), old.id_at(1)
    amount_type = editor.module.type_of(amount)
    last = editor.splat(amount_type, type_.scalar.width - 1)
    if not saturate:
        code.instructions.append(old.with_operand(1, code.value("OpBitwiseAnd", amount_type.id, amount, last)))
        return
    too_far = code.value("OpUGreaterThan", bools_like(editor, type_), amount, last)
    shifted = code.value(
        old.opcode, type_.id, old.id_at(0), code.value("OpSelect", amount_type.id, too_far, last, amount)
    )
    emptied = shifted if old.opcode == "OpShiftRightArithmetic" else editor.null(type_.id)
    code.value("OpSelect", type_.id, too_far, emptied, shifted, result=old.result)


@replaces
def _signed_power(editor: Editor, code: Code, old: Instruction) -> None:
    type_, (base, exponent) = result_type(editor, old), old.arguments
    bools, zero, one = bools_like(editor, type_), editor.null(type_.id), editor.splat(type_, 1)
    size = code.glsl("Pow", type_.id, code.glsl("FAbs", type_.id, base), exponent)
    half = code.value("OpFMul", type_.id, exponent, editor.splat(type_, 0.5))
    is_odd = code.value("OpFOrdNotEqual", bools, half, code.glsl("Floor", type_.id, half))
    flips = code.value("OpLogicalAnd", bools, is_odd, code.value("OpFOrdLessThan", bools, base, zero))
    signed = code.value("OpSelect", type_.id, flips, code.value("OpFNegate", type_.id, size), size)
    code.value("OpSelect", type_.id, code.value("OpFOrdEqual", bools, exponent, zero), one, signed, result=old.result)


@replaces
def _clamped(editor: Editor, code: Code, old: Instruction, low: float, high: float) -> None:
    argument = old.arguments[0]
    type_, value = editor.module.type_of(argument), argument
    largest, tiniest = (65504.0, 2.0**-14) if type_.scalar.width == 16 else (2.0**127, 2.0**-126)
    for name, bound in (("FMax", tiniest if 0 < low < tiniest else low), ("FMin", high)):
        if abs(bound) <= largest:
            value = code.glsl(name, type_.id, value, editor.splat(type_, bound))
    code.instructions.append(old.renumbered({argument: value}))


@replaces
def _clamped_index(editor: Editor, code: Code, old: Instruction) -> None:
    vector, index = map(editor.module.type_of, old.ids)
    clamped = code.glsl("UMin", index.id, old.id_at(1), editor.constant(index.id, vector.length - 1))
    code.instructions.append(old.with_operand(1, clamped))


@replaces
def _saturated(editor: Editor, code: Code, old: Instruction) -> None:
    is_signed = old.opcode == "OpConvertFToS"
    span = 2.0 ** (result_type(editor, old).scalar.width - is_signed)
    digits = 11 if editor.module.type_of(old.id_at(0)).scalar.width == 16 else 24
    _clamped(editor, code, old, -span if is_signed else 0, math.floor(span * (1 - 2.0**-digits)))


@replaces
def _shuffle_in_shared_memory(editor: Editor, code: Code, old: Instruction) -> None:
    """As if the subgroup were the whole workgroup. A lane past its edge gives the invocation's own value."""
    interface, uint = reflect(editor.module), editor.int_type()
    type_id, count = old.type_id or 0, editor.uint(interface.invocations)
    lanes = editor.global_variable("Workgroup", editor.declare("OpTypeArray", type_id, count, fresh=True))
    own = invocation_index(editor, code, interface.workgroup_size)
    step = {"Xor": "OpBitwiseXor", "Down": "OpIAdd", "Up": "OpISub"}[
        old.opcode.removeprefix("OpGroupNonUniformShuffle")
    ]
    other = code.value(step, uint, own, old.id_at(2))
    source = code.value("OpSelect", uint, code.value("OpULessThan", editor.bool_type(), other, count), other, own)
    pointer = editor.pointer_type("Workgroup", type_id)
    code.barrier()
    code.do("OpStore", code.value("OpAccessChain", pointer, lanes, own), old.id_at(1))
    code.barrier()
    code.value("OpLoad", type_id, code.value("OpAccessChain", pointer, lanes, source), result=old.result)


@replaces
def _zero(editor: Editor, code: Code, old: Instruction) -> None:
    zeros = {each: editor.null(editor.module.type_of(each).id) for each in undefined_operands(editor.module, old)}
    code.instructions.append(old.renumbered(zeros))


def undefined_operands(module: Module, instruction: Instruction) -> list[int]:
    return [each for each in instruction.ids if module.definition(each).opcode == "OpUndef"]


_LIKE_C = ("compute {} on magnitudes, with the dividend's sign", OperationCall.of(_remainder_like, "OpSRem"))
_LIKE_PYTHON = ("compute {} on magnitudes, with the divisor's sign", OperationCall.of(_remainder_like, "OpSMod"))
_ZERO_FOR_ZERO = [("let {} give 0 for a divisor of 0", OperationCall.of(_zero_for_zero))]
_SHIFTS = [
    ("let {} shift every bit out", OperationCall.of(_shift, True)),
    ("let the amount of {} wrap", OperationCall.of(_shift, False)),
]
_DOMAINS = {
    **dict.fromkeys(("Log", "Log2", "InverseSqrt"), (math.ulp(0), math.inf)),
    **dict.fromkeys(("Asin", "Acos"), (-1.0, 1.0)),
    "Sqrt": (0.0, math.inf),
    "Acosh": (1.0, math.inf),
}
_CLAMP = "clamp the operand of {} to where it is defined"

# For each operation, the meanings that it may have been meant to have, likeliest first.
_DEFINITIONS: dict[str, Sequence[tuple[str, OperationCall]]] = {
    "OpSRem": [_LIKE_C, _LIKE_PYTHON],
    "OpSMod": [_LIKE_PYTHON, _LIKE_C],
    **dict.fromkeys(("OpSDiv", "OpUDiv", "OpUMod"), _ZERO_FOR_ZERO),
    **dict.fromkeys(("OpShiftLeftLogical", "OpShiftRightLogical", "OpShiftRightArithmetic"), _SHIFTS),
    **{name: [(_CLAMP, OperationCall.of(_clamped, *domain))] for name, domain in _DOMAINS.items()},
    **{f"OpConvertFTo{sign}": [(_CLAMP, OperationCall.of(_saturated))] for sign in "SU"},
    **{
        f"OpGroupNonUniformShuffle{way}": [("do {} through shared memory", OperationCall.of(_shuffle_in_shared_memory))]
        for way in ("Xor", "Down", "Up")
    },
    "OpVectorExtractDynamic": [("clamp the index of {}", OperationCall.of(_clamped_index))],
    "Pow": [("compute {} on the base's magnitude, and put the sign back", OperationCall.of(_signed_power))],
}


def _definitions(module: Module, instruction: Instruction) -> Sequence[tuple[str, OperationCall]]:
    if undefined_operands(module, instruction):
        return [("give {} zero in place of OpUndef", OperationCall.of(_zero))]
    if any(module.decoration(instruction.result or 0, each) is not None for each in ("NoSignedWrap", "NoUnsignedWrap")):
        return ()
    return _DEFINITIONS.get(instruction.operation, ())


def define_results(case: Case, findings: Sequence[Finding]) -> Iterator[list[Edit]]:
    module = case.launches[findings[0].launch].shader
    positions = dict.fromkeys(each.position for each in findings if each.position and each.position > module.body_start)
    choices = [
        [
            Edit.at(
                position, "define-result", wording.format(describe(module, position)), call.function, *call.arguments
            )
            for wording, call in _definitions(module, module.instructions[position])
        ]
        for position in positions
    ]
    choices = [each for each in choices if each]
    choices += [
        [drop(module, at)]
        for at in decorations_among(module, ("NoSignedWrap", "NoUnsignedWrap"))
        if module.positions.get(module.instructions[at].id_at(0)) in positions
    ]
    for chosen in zip_longest(*choices):
        yield [edit or options[0] for edit, options in zip(chosen, choices, strict=True)]
