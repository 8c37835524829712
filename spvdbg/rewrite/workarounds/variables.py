"""Edits to where a variable lives and what it starts with."""

import math
from collections.abc import Callable, Iterator

from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.operation import changes_host, rewrites
from spvdbg.spirv.analysis.flow import code_start, flow_of
from spvdbg.spirv.analysis.pointers import accesses, follow, is_access
from spvdbg.spirv.builtins import invocation_index, workgroup_index
from spvdbg.spirv.editor import ORDERS_ALL_MEMORY, Editor
from spvdbg.spirv.layout import variables_in
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.types import Type

_LARGEST_CONSTANT = 16_384  # components in one OpConstantComposite


def zero_variables(module: Module, entry: str) -> Iterator[Edit]:
    for variable in variables_in(module, "Function", "Private", "Workgroup"):
        if not module.definition(variable).ids:
            yield start_with(module, entry, variable, 0)


def start_with(module: Module, entry: str, variable: int, value: float) -> Edit:
    description = f"start {module.label(variable)} at {value:g}"
    return Edit.at(module.positions[variable], "initialise", description, _initialise, entry, value)


@rewrites
def _initialise(editor: Editor, position: int, entry: str, value: float) -> None:
    module, declared = editor.module, editor.module.instructions[position]
    variable = declared.result or 0
    filler = _filled(editor, module.pointee(variable), value)
    # Inside a function, a store: unlike an initialiser, its constant may be declared after the variable.
    flow = flow_of(module)
    function = flow.locate(position)[0] if position > module.body_start else flow.functions[module.entry_points[entry]]
    code = editor.before(code_start(module, function.entry))
    if position < module.body_start and module.version >= (1, 4):
        editor.list_in_interface(variable)
    if declared.operands[0] != "Workgroup":
        code.do("OpStore", variable, filler)
        return
    index = invocation_index(editor, code, reflect(module, entry).workgroup_size)
    with code.only_if(code.value("OpIEqual", editor.bool_type(), index, editor.uint(0))):
        code.do("OpStore", variable, filler)
    code.barrier()


def _filled(editor: Editor, type_: Type, value: float) -> int:
    if value == 0 or type_.kind == "bool" or type_.length > _LARGEST_CONSTANT:
        return editor.null(type_.id)
    if type_.kind == "float":
        largest = {16: 65504.0, 32: 3.4028234e38}.get(type_.width, 1.7976931348623157e308)
        return editor.constant(type_.id, max(-largest, min(value, largest)))
    if type_.kind == "int":
        span = 1 << (type_.width - type_.signed)
        return editor.constant(type_.id, int(max(-span if type_.signed else 0, min(value, span - 1))))
    parts = [_filled(editor, part, value) for part in type_.parts]
    return editor.declare("OpConstantComposite", *parts * (type_.length or 1), type_id=type_.id)


def separate_variables(module: Module, entry: str) -> Iterator[Edit]:
    """A type of its own for each shared variable, so that a driver has no excuse to overlap two."""
    for variable in variables_in(module, "Workgroup"):
        if module.pointee(variable).kind in ("struct", "array") and is_movable(module, variable):
            description = f"give {module.label(variable)} a type of its own"
            yield Edit.at(module.positions[variable], "separate-variable", description, move_variable, "Workgroup", 0)


def is_movable(module: Module, variable: int) -> bool:
    """Whether it is only ever accessed a scalar or a vector at a time, through one access chain."""
    users = [module.instructions[position] for position in accesses(module, variable)]
    return bool(users) and all(
        is_access(user)
        and module.definition(user.id_at(0)).operands[0] == variable
        and module.pointee(user.id_at(0)).kind in ("int", "float", "vector")
        for user in users
    )


@rewrites
def move_variable(editor: Editor, position: int, storage: str, length: int) -> None:
    """Redirects every access to a new variable. A `length` is that of its first array."""
    module, old = editor.module, editor.module.instructions[position].result or 0
    new = editor.global_variable(storage, _copy_type(editor, module.pointee(old), length))

    def redirect(at: int, pointer: int) -> None:
        chain = module.instructions[at]
        editor.replace(at, chain.with_operand(0, new)._replace(type_id=editor.pointer_type(storage, pointer)))

    _for_each_chain(module, old, redirect)


def _for_each_chain(module: Module, variable: int, visit: Callable[[int, int], None]) -> None:
    for at in module.uses[variable]:
        if (chain := module.instructions[at]).opcode in ACCESS_CHAINS:
            visit(at, module.pointee(chain.result or 0).id)


def _copy_type(editor: Editor, type_: Type, length: int) -> int:
    if type_.kind == "struct":
        return editor.declare("OpTypeStruct", *(_copy_type(editor, each, length) for each in type_.parts), fresh=True)
    if type_.kind in ("array", "runtime-array"):
        element = _copy_type(editor, type_.element, 0)
        return editor.declare("OpTypeArray", element, editor.uint(length or type_.length), fresh=True)
    return type_.id


def only_array(type_: Type) -> Type | None:
    """The array of scalars that a variable is, or that its struct wraps."""
    array = type_.element if type_.kind == "struct" and len(type_.parts) == 1 else type_
    return array if array.kind in ("array", "runtime-array") and array.element.kind in ("int", "float") else None


def bypass_shared_memory(module: Module, entry: str) -> Iterator[Edit]:
    """Keeps a shared array in a scratch buffer, with a part for each workgroup."""
    interface = reflect(module, entry)
    slot = 1 + max((each.binding or 0 for each in interface.bindings), default=-1)
    for variable in variables_in(module, "Workgroup"):
        array = only_array(module.pointee(variable))
        if array and array.element.width >= 32 and is_movable(module, variable):
            position, description = module.positions[variable], f"keep {module.label(variable)} in a scratch buffer"
            edit = Edit.at(position, "bypass-shared", description, _move_to_buffer, slot)
            yield edit.then(_bind_scratch, slot, array.element.dtype, array.length)
            slot += 1


@rewrites
def _move_to_buffer(editor: Editor, position: int, slot: int) -> None:
    module, old = editor.module, editor.module.instructions[position].result or 0
    array = only_array(module.pointee(old))
    assert array
    uint, scratch = editor.int_type(), editor.storage_buffer(array.element.id, array.element.packed_bytes, slot)
    editor.require("OpDecorate", scratch, "Coherent")

    def redirect(at: int, element: int) -> None:
        chain, code = module.instructions[at], editor.instead(at)
        index = follow(module, chain.result or 0).indices[-1].id
        if module.type_of(index).width != 32:
            index = code.value("OpSConvert", uint, index)
        part = code.value("OpIMul", uint, workgroup_index(editor, code), editor.uint(array.length))
        pointer = editor.pointer_type("StorageBuffer", element)
        code.value(
            "OpAccessChain",
            pointer,
            scratch,
            editor.uint(0),
            code.value("OpIAdd", uint, part, index),
            result=chain.result,
        )

    _for_each_chain(module, old, redirect)
    for at, barrier in module.find("OpControlBarrier"):  # which must now order buffer memory too
        editor.replace(at, barrier.with_operand(2, editor.uint(ORDERS_ALL_MEMORY)))


@changes_host
def _bind_scratch(case: Case, index: int, slot: int, dtype: str, length: int) -> Case:
    launch, name = case.launches[index], f"scratch_{index}_{slot}"
    grown = case.with_buffers({**case.buffers, name: Buffer(dtype, (math.prod(launch.groups), length))})
    return grown.with_launch(index, bindings=launch.with_view(name, slot).bindings)
