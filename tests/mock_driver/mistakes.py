"""Ways to miscompile one instruction. Each edits the instruction at a position, and tells whether it applied."""

from typing import NamedTuple

from spvdbg.spirv.editor import Editor

_OTHER_OPERATION = {
    **{"OpFAdd": "OpFSub", "OpFSub": "OpFAdd", "OpFMul": "OpFDiv", "OpFDiv": "OpFMul", "OpIMul": "OpIAdd"},
    **{"OpBitwiseXor": "OpBitwiseOr", "OpBitwiseAnd": "OpBitwiseXor", "OpUDiv": "OpUMod", "OpSDiv": "OpUDiv"},
    **{"OpShiftRightLogical": "OpShiftRightArithmetic", "OpConvertSToF": "OpConvertUToF", "OpIAdd": "OpBitwiseOr"},
    **{"FMax": "FMin", "Exp": "Exp2", "Sqrt": "InverseSqrt", "InverseSqrt": "Sqrt", "Tanh": "Sin", "Floor": "Ceil"},
}
_OTHER_COMPARISON = {
    **{"OpFOrdLessThan": "OpFOrdGreaterThan", "OpFOrdGreaterThan": "OpFOrdLessThan", "OpIEqual": "OpINotEqual"},
    **{"OpSLessThan": "OpSGreaterThan", "OpULessThan": "OpUGreaterThan", "OpULessThanEqual": "OpULessThan"},
    **{"OpSLessThanEqual": "OpSLessThan", "OpUGreaterThanEqual": "OpUGreaterThan", "OpUGreaterThan": "OpULessThan"},
}
_FLOAT_ARITHMETIC = ("OpFAdd", "OpFSub", "OpFMul", "OpFDiv", "Fma", "Exp", "Sqrt", "InverseSqrt")
_ORDERED = ("OpFSub", "OpFDiv", "OpISub", "OpSelect")
_GAINS = {16: 1.03125, 32: 1.0005, 64: 1.0005}
"""By a float's width. Each is far beyond rounding, and too small to see in a plot."""


def _renamed(editor, position, names):
    each = editor.module.instructions[position]
    if name := names.get(each.operation):
        editor.replace(
            position, each.with_operand(1, name) if each.opcode == "OpExtInst" else each._replace(opcode=name)
        )
    return name is not None


def other_operation(editor, position):
    return _renamed(editor, position, _OTHER_OPERATION)


def other_comparison(editor, position):
    return _renamed(editor, position, _OTHER_COMPARISON)


def small_error(editor, position):
    each = editor.module.instructions[position]
    if each.operation not in _FLOAT_ARITHMETIC:
        return False
    type_, code = editor.module.type(each.type_id), editor.instead(position)
    right = code.value(each.opcode, each.type_id, *each.operands)
    code.value("OpFMul", each.type_id, right, editor.splat(type_, _GAINS[type_.scalar.width]), result=each.result)
    return True


def wrong_constant(editor, position):
    module = editor.module
    each = module.instructions[position]
    if each.operation not in _OTHER_OPERATION | _OTHER_COMPARISON:
        return False
    for index, operand in enumerate(each.operands):
        if operand in each.arguments and (value := module.constant(operand)) is not None:
            type_ = module.type_of(operand)
            wrong = value ^ 1 if type_.kind == "int" else value * 0.875 + 0.125
            editor.replace(position, each.with_operand(index, editor.constant(type_.id, wrong)))
            return True
    return False


def exchanged_operands(editor, position):
    each = editor.module.instructions[position]
    if each.opcode in _ORDERED:
        *others, left, right = each.operands
        editor.replace(position, each._replace(operands=(*others, right, left)))
    return each.opcode in _ORDERED


MISTAKES = {
    each.__name__: each for each in (other_operation, other_comparison, small_error, wrong_constant, exchanged_operands)
}


class Miscompile(NamedTuple):
    """A compiler that gets one instruction of one kernel wrong, also in copies of it that spvdbg has edited."""

    mistake: str
    entry: str
    result: int
    operation: str

    def __call__(self, module):
        position = module.positions.get(self.result)
        if self.entry not in module.entry_points or position is None:
            return module
        editor = Editor(module)
        is_there = module.instructions[position].operation == self.operation
        return editor.build() if is_there and MISTAKES[self.mistake](editor, position) else module


def miscompiles(module, entry, mistake):
    """One for each instruction that the mistake applies to."""
    editor = Editor(module)
    return [
        Miscompile(mistake, entry, each.result, each.operation)
        for position, each in enumerate(module.instructions)
        if each.result and position > module.body_start and MISTAKES[mistake](editor, position)
    ]
