"""Ways to make a shader smaller. None need keep its meaning: the judge decides what stays."""

from collections.abc import Callable, Hashable, Iterator

from spvdbg.reduce.edits import integer_constants, optimised
from spvdbg.rewrite.edit import Edit, remove, set_operand
from spvdbg.rewrite.instrument.instrumenter import is_numeric
from spvdbg.rewrite.operation import rewrites, transforms
from spvdbg.spirv.analysis.flow import BasicBlock, Function, flow_of
from spvdbg.spirv.analysis.pointers import accessed, is_write
from spvdbg.spirv.editor import Editor, width_capability
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.types import Type

_OPTIMISATIONS = (
    ("--merge-return", "--inline-entry-points-exhaustive"),
    ("--private-to-local", "--scalar-replacement=0", "--ssa-rewrite"),
    ("--redundancy-elimination",),
    ("--simplify-instructions",),
)


def store_constants(module: Module) -> Iterator[Edit]:
    """When it is the place or the fact of a store that is wrong, all that computes its value can go at once."""
    for position, store in module.find("OpStore"):
        pointer = accessed(module, store)
        if pointer and pointer.is_buffer and is_numeric(module.type_of(store.id_at(1))):
            yield _edit(position, _operand_to_constant, 1, 1)
    for position, _ in module.find("OpImageWrite"):
        yield _edit(position, _operand_to_constant, 2, 1)


def drop_writes(module: Module) -> Iterator[Edit]:
    for position, each in _body(module):
        has_effect = is_write(each) or each.opcode in ("OpFunctionCall", "OpCopyMemory")
        if has_effect and not (each.result and _is_used(module, each.result)):
            yield _edit(position, remove)


def drop_unused(module: Module) -> Iterator[Edit]:
    """Finds something only when the fault needs dead code, so that it can't all be swept out."""
    for position, each in _body(module):
        if each.result and each.type_id and "Function" not in each.opcode and not _is_used(module, each.result):
            yield _edit(position, remove)


def drop_barriers(module: Module) -> Iterator[Edit]:
    for position, _ in module.find("OpControlBarrier", "OpMemoryBarrier"):
        yield _edit(position, remove)


def fix_branches(module: Module, taken: bool) -> Iterator[Edit]:
    """Sends a branch one way. Never the way that would keep a loop from ending."""
    for function in flow_of(module).functions.values():
        exits = {block.merge.id_at(0) for block in function.blocks.values() if block.merge and block.is_loop_header}
        for block in function.blocks.values():
            branch = module.instructions[block.end]
            is_condition = branch.opcode == "OpBranchConditional" and branch.id_at(2 if taken else 1) not in exits
            if is_condition or branch.opcode == "OpSwitch":
                yield _edit(block.end, _operand_to_constant, 0, int(taken))


def run_loops_once(module: Module) -> Iterator[Edit]:
    for function in flow_of(module).functions.values():
        for header in function.blocks.values():
            if header.is_loop_header:
                yield _edit(header.start, _unloop)


def values_to_constant(module: Module, value: int) -> Iterator[Edit]:
    for position, _ in _numbers(module):
        yield _edit(position, _result_to_constant, value)


def values_to_operand(module: Module, which: int) -> Iterator[Edit]:
    """`a + b` becomes `a`, or `b`."""
    for position, each in _numbers(module):
        alike = [id_ for id_ in each.ids if module.definition(id_).type_id == each.type_id]
        if each.opcode not in ("OpPhi", "OpFunctionCall") and which < len(alike):
            yield _edit(position, _result_to, alike[which])


def optimise(module: Module) -> Iterator[Edit]:
    for passes in _OPTIMISATIONS:
        yield Edit.of("reduce", " ".join(passes), (), _optimised, *passes)


def shrink_workgroup(module: Module, factor: int) -> Iterator[Edit]:
    """A constant that is decorated WorkgroupSize overrides this, and shrinks with the other constants."""
    for position, mode in module.find("OpExecutionMode"):
        for index in (2, 3, 4) if mode.operands[1] == "LocalSize" else ():
            if (size := int(mode.operands[index])) > 1:
                yield _edit(position, set_operand, index, str(-(-size // factor)))


def shrink_constants(module: Module, factor: int) -> Iterator[Edit]:
    """Lengths of arrays, strides and limits of loops. Scopes and memory semantics are constants too, and stay."""
    for position, value in integer_constants(module).items():
        users = [module.instructions[user].opcode for user in module.uses[module.instructions[position].result or 0]]
        if value > 1 and not any("Barrier" in each or "Atomic" in each or "Group" in each for each in users):
            yield _edit(position, set_operand, 0, str(-(-value // factor)))


def drop_declarations(module: Module) -> Iterator[Edit]:
    """Decorations stay: without one, a driver may be within its rights."""
    widths = {width_capability(each) for _, each in module.find("OpTypeInt", "OpTypeFloat")}
    for position, each in enumerate(module.instructions[: module.body_start]):
        is_spare = each.opcode == "OpCapability" and each.operands[0] not in {"Shader", *widths}
        is_unused = each.result and not _is_used(module, each.result) and not module.decoration(each.result, "BuiltIn")
        if is_spare or is_unused or each.opcode in ("OpSource", "OpSourceExtension", "OpModuleProcessed"):
            yield _edit(position, remove)


def _edit(position: int, rewrite: Callable[..., None], *more: Hashable) -> Edit:
    return Edit.at(position, "reduce", rewrite.__name__, rewrite, *more)


def _body(module: Module) -> Iterator[tuple[int, Instruction]]:
    return enumerate(module.instructions[module.body_start :], module.body_start)


def _numbers(module: Module) -> Iterator[tuple[int, Instruction]]:
    for position, each in _body(module):
        is_computed = each.opcode not in ("OpFunction", "OpFunctionParameter")
        if is_computed and each.type_id and is_numeric(module.type(each.type_id)):
            yield position, each


def _is_used(module: Module, id_: int) -> bool:
    return any(not module.instructions[user].opcode.endswith(("Name", "Decorate")) for user in module.uses[id_])


@transforms
def _optimised(module: Module, *passes: str) -> Module:
    return optimised(module, *passes)


def _constant(editor: Editor, type_: Type, value: int) -> int:
    if type_.scalar.kind != "bool":
        return editor.splat(type_, value)
    truth = editor.declare("OpConstantTrue" if value else "OpConstantFalse", type_id=type_.scalar.id)
    return (
        truth if type_.lanes == 1 else editor.declare("OpConstantComposite", *[truth] * type_.lanes, type_id=type_.id)
    )


@rewrites
def _operand_to_constant(editor: Editor, position: int, index: int, value: int) -> None:
    type_ = editor.module.type_of(editor.module.instructions[position].id_at(index))
    set_operand(editor, position, index, _constant(editor, type_, value))


@rewrites
def _result_to(editor: Editor, position: int, source: int) -> None:
    editor.replace(position, editor.module.instructions[position]._replace(opcode="OpCopyObject", operands=(source,)))


@rewrites
def _result_to_constant(editor: Editor, position: int, value: int) -> None:
    type_ = editor.module.type(editor.module.instructions[position].type_id or 0)
    _result_to(editor, position, _constant(editor, type_, value))


@rewrites
def _unloop(editor: Editor, position: int) -> None:
    """The loop's test goes, and its back edge leads out. One with a further `break` comes out invalid."""
    function, header = flow_of(editor.module).locate(position)
    merge = editor.module.instructions[header.tail].id_at(0)
    editor.replace(header.tail)
    inside = [block for block in function.blocks.values() if function.encloses(header, block.label)]
    for block in inside:
        if header.label in block.successors:
            editor.instead(block.end).do("OpBranch", merge)
        elif merge in block.successors and len(block.successors) == 2 and (block is header or not block.merge):
            editor.instead(block.end).do("OpBranch", next(each for each in block.successors if each != merge))
    _take_first_values(editor, function, header)


def _take_first_values(editor: Editor, function: Function, header: BasicBlock) -> None:
    for position in range(header.start, header.end):
        if (phi := editor.module.instructions[position]).opcode == "OpPhi":
            for value, parent in zip(phi.ids[::2], phi.ids[1::2], strict=True):
                if not function.dominates(header.label, parent):
                    _result_to(editor, position, value)
