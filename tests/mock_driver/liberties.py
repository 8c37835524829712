"""Compilers that take a liberty which Vulkan allows, wherever they can. Each turns a module into another."""

import math
from functools import wraps

import numpy as np

from spvdbg.spirv.editor import Editor
from spvdbg.spirv.module import Module
from spvdbg.toolchain.programs import call

_ROUNDED = ("OpFAdd", "OpFSub", "OpFMul")


def _everywhere(*operations):
    """Makes a compiler of a function that edits one such operation. NoContraction and float64 are left alone."""

    def decorate(edit):
        @wraps(edit)
        def compiler(module):
            editor = Editor(module)
            for position, each in enumerate(module.instructions):
                if _is_free(module, each, *operations):
                    edit(editor, position, each, module.type(each.type_id))
            return _as_written(editor.build(), module)

        return compiler

    return decorate


def _as_written(edited, original):
    """Keeps lavapipe's optimiser from undoing the edits."""
    editor, kept = Editor(edited), set(original.instructions)
    for _, each in edited.find(*_ROUNDED, "OpFDiv", "OpFConvert"):
        if each not in kept:
            editor.require("OpDecorate", each.result, "NoContraction")
    return editor.build()


def _is_free(module, instruction, *operations):
    if instruction.operation not in operations or module.decoration(instruction.result, "NoContraction") is not None:
        return False
    return module.type(instruction.type_id).dtype in ("float16", "float32")


def _made_by(module, instruction, opcode):
    """An operand's own instruction, if it has that opcode, and the other operand."""
    for one, other in (instruction.ids, reversed(instruction.ids)):
        if _is_free(module, inner := module.definition(one), opcode):
            return inner, other
    return None, None


def _doubles(editor, type_):
    return editor.vector_of(editor.declare("OpTypeFloat", "64"), type_.lanes)


@_everywhere("OpFAdd")
def fused(editor, position, each, type_):
    """In float64, since lavapipe may split an Fma again."""
    product, addend = _made_by(editor.module, each, "OpFMul")
    if product:
        code, wide = editor.instead(position), _doubles(editor, type_)
        a, b, c = (code.value("OpFConvert", wide, one) for one in (*product.ids, addend))
        total = code.value("OpFAdd", wide, code.value("OpFMul", wide, a, b), c)
        code.value("OpFConvert", type_.id, total, result=each.result)


@_everywhere("OpFAdd")
def reassociated(editor, position, each, type_):
    """(a + b) + c becomes a + (b + c)."""
    inner, c = _made_by(editor.module, each, "OpFAdd")
    if inner:
        code, (a, b) = editor.instead(position), inner.ids
        code.value("OpFAdd", type_.id, a, code.value("OpFAdd", type_.id, b, c), result=each.result)


@_everywhere("OpFDiv")
def by_reciprocal(editor, position, each, type_):
    code, (dividend, divisor) = editor.instead(position), each.ids
    reciprocal = code.value("OpFDiv", type_.id, editor.splat(type_, 1), divisor)
    code.value("OpFMul", type_.id, dividend, reciprocal, result=each.result)


@_everywhere("Exp")
def by_exp2(editor, position, each, type_):
    code = editor.instead(position)
    scaled = code.value("OpFMul", type_.id, *each.arguments, editor.splat(type_, math.log2(math.e)))
    code.glsl("Exp2", type_.id, scaled, result=each.result)


def _round(editor, position, each, type_, moves):
    """Steps from the nearest float toward the exact value, for each (comparison of their sizes, opcode) in `moves`."""
    code, wide = editor.instead(position), _doubles(editor, type_)
    word = editor.int_type(type_.scalar.width)
    words, bools = (editor.vector_of(scalar, type_.lanes) for scalar in (word, editor.bool_type()))
    exact = code.value(each.opcode, wide, *(code.value("OpFConvert", wide, one) for one in each.ids))
    nearest = code.value("OpFConvert", type_.id, exact)
    sizes = [code.glsl("FAbs", wide, one) for one in (exact, code.value("OpFConvert", wide, nearest))]
    bits = code.value("OpBitcast", words, nearest)
    for comparison, opcode in moves:
        moved = code.value(opcode, words, bits, editor.constant(word, 1, type_.lanes))
        bits = code.value("OpSelect", words, code.value(comparison, bools, *sizes), moved, bits)
    code.value("OpBitcast", type_.id, bits, result=each.result)


@_everywhere(*_ROUNDED)
def to_the_other_neighbour(editor, position, each, type_):
    _round(editor, position, each, type_, [("OpFOrdLessThan", "OpISub"), ("OpFOrdGreaterThan", "OpIAdd")])


@_everywhere(*_ROUNDED)
def toward_zero(editor, position, each, type_):
    _round(editor, position, each, type_, [("OpFOrdLessThan", "OpISub")])


@_everywhere(*_ROUNDED, "OpFDiv")
def flushing_denormals(editor, position, each, type_):
    code, bools = editor.instead(position), editor.vector_of(editor.bool_type(), type_.lanes)
    least = editor.splat(type_, float(np.finfo(type_.dtype).smallest_normal))

    def flushed(value, result=None):
        is_denormal = code.value("OpFOrdLessThan", bools, code.glsl("FAbs", type_.id, value), least)
        return code.value("OpSelect", type_.id, is_denormal, editor.splat(type_, 0), value, result=result)

    flushed(code.value(each.opcode, type_.id, *map(flushed, each.ids)), each.result)


def optimised(module):
    return Module.from_binary(call("spirv-opt", "-O", "--skip-validation", "-", "-o", "-", stdin=module.binary))


LIBERTIES = {
    each.__name__: each
    for each in (
        *(fused, reassociated, by_reciprocal, by_exp2),
        *(to_the_other_neighbour, toward_zero, flushing_denormals, optimised),
    )
}
