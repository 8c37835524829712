"""Code that makes a memory access conditional."""

from collections.abc import Sequence

from spvdbg.spirv.analysis.pointers import Index, follow, member_of, root_variable
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS


def guard(editor: Editor, code: Code, access: Instruction, condition: int) -> None:
    """Adds the access to `code`, made only under the condition. Otherwise its result is zero."""
    if access.result is None or access.type_id is None:
        with code.only_if(condition):
            code.instructions.append(with_own_chain(editor, code, access))
        return
    skipped, value = code.new_block(), editor.new_id()
    with code.only_if(condition) as taken:
        code.instructions.append(with_own_chain(editor, code, access)._replace(result=value))
    code.value("OpPhi", access.type_id, value, taken, editor.null(access.type_id), skipped, result=access.result)


def with_own_chain(editor: Editor, code: Code, access: Instruction) -> Instruction:
    """Computes its pointer again here, since it is undefined behaviour even to form one that is out of bounds."""
    is_new = access.id_at(0) not in editor.module.positions
    if is_new or (chain := editor.module.definition(access.id_at(0))).opcode not in ACCESS_CHAINS:
        return access
    return access.with_operand(0, code.value(chain.opcode, chain.type_id or 0, *chain.operands))


def in_bounds(editor: Editor, code: Code, pointer: int) -> int:
    """Adds code that says whether each index on the way to a pointer is inside its array."""
    module, boolean = editor.module, editor.bool_type()
    condition = editor.declare("OpConstantTrue", type_id=boolean)
    if (variable := root_variable(module, pointer)) is None:
        return condition
    indices = follow(module, pointer).indices
    for depth, (index, type_) in enumerate(indices):
        is_runtime = type_.kind == "runtime-array"
        # A runtime array's length can be asked only of the block around it.
        if type_.kind in ("struct", "cooperative-matrix") or (is_runtime and not depth):
            continue
        uint, width = editor.int_type(), module.type_of(index).width
        length = array_length(editor, code, variable, indices[:depth]) if is_runtime else editor.uint(type_.length)
        if width == 64:
            length = code.value("OpUConvert", editor.int_type(64), length)
        elif width < 32:
            index = code.value("OpSConvert", uint, index)
        # Taken as unsigned, a negative index is too large.
        condition = code.value("OpLogicalAnd", boolean, condition, code.value("OpULessThan", boolean, index, length))
    return condition


def array_length(editor: Editor, code: Code, root: int, indices: Sequence[Index]) -> int:
    """Of the runtime array that these indices lead to: its block's in an array of descriptors, then its member's."""
    *outer, member = indices
    if outer:
        pointer = editor.pointer_type(editor.module.type_of(root).storage, member.within.id)
        root = code.value("OpAccessChain", pointer, root, *(each.id for each in outer))
    return code.value("OpArrayLength", editor.int_type(), root, str(member_of(editor.module, member)))
