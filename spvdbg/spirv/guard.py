"""Code that makes a memory access conditional."""

from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS, Module


def is_access(instruction: Instruction) -> bool:
    """Whether it reads or writes memory through its first operand."""
    return instruction.opcode in ("OpLoad", "OpStore") or instruction.opcode.startswith("OpAtomic")


def indices_of(module: Module, pointer: int) -> list[int]:
    """Every index between a pointer's variable and the pointer. The variable must be known."""
    indices: list[int] = []
    while (defined := module.definition(pointer)).opcode in ACCESS_CHAINS or defined.opcode == "OpCopyObject":
        pointer, indices = defined.id_at(0), [*defined.ids[1:], *indices]
    return indices


def guard(editor: Editor, code: Code, access: Instruction, condition: int) -> None:
    """Adds the access to `code`, made only under the condition. Otherwise its result is zero."""
    if access.result is None or access.type_id is None:
        with code.only_if(condition):
            code.instructions.append(access)
        return
    skipped, value = code.new_block(), editor.new_id()
    with code.only_if(condition) as taken:
        code.instructions.append(access._replace(result=value))
    code.value("OpPhi", access.type_id, value, taken, editor.null(access.type_id), skipped, result=access.result)


def in_bounds(editor: Editor, code: Code, pointer: int) -> int:
    """Adds code that says whether each index on the way to a pointer is inside its array."""
    module, boolean = editor.module, editor.bool_type()
    condition = editor.declare("OpConstantTrue", type_id=boolean)
    if (variable := module.root_variable(pointer)) is None:
        return condition
    type_, member = module.pointee(variable), 0
    for index in indices_of(module, pointer):
        if type_.kind == "struct":
            member = int(module.constant(index) or 0)
            type_ = type_.parts[member]
            continue
        uint, width = editor.int_type(), module.type_of(index).width
        is_runtime = type_.kind == "runtime-array"
        length = code.value("OpArrayLength", uint, variable, str(member)) if is_runtime else editor.uint(type_.length)
        if width == 64:
            length = code.value("OpUConvert", editor.int_type(64), length)
        elif width < 32:
            index = code.value("OpSConvert", uint, index)
        # Taken as unsigned, a negative index is too large.
        condition = code.value("OpLogicalAnd", boolean, condition, code.value("OpULessThan", boolean, index, length))
        type_ = type_.element
    return condition
