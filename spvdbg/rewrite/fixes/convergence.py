"""Fixes that bring a whole workgroup to a barrier which only part of it reached.

A Private flag takes the place of the control flow: all invocations go on, and the idle ones skip their accesses.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from spvdbg.case.model import Case
from spvdbg.devices.outcome import Finding
from spvdbg.rewrite.edit import Edit
from spvdbg.rewrite.operation import rewrites
from spvdbg.spirv.analysis.flow import BasicBlock, Function, code_start, flow_of
from spvdbg.spirv.analysis.pointers import is_access
from spvdbg.spirv.analysis.uniformity import Uniformity
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.guard import guard, in_bounds
from spvdbg.spirv.module import Module

_SHARED_WITH_OTHERS = ("StorageBuffer", "Uniform", "Workgroup")


def reconverge(case: Case, findings: Sequence[Finding]) -> Iterator[list[Edit]]:
    module = case.launches[findings[0].launch].shader
    barriers = [each.position for each in findings if each.position is not None]
    returns = list(_early_returns(module, barriers[0])) if barriers else []
    headers = list(dict.fromkeys(each for barrier in barriers for each in flattenable_around(module, barrier)))
    # An invocation with no output of its own may still have its part of a shared tile to load.
    for helps in (True, False) if returns or headers else ():
        yield [predicate(module, headers, returns, helps)]


def flattenable_around(module: Module, position: int) -> list[BasicBlock]:
    """The `if`s with no `else` around an instruction, whose condition differs between invocations."""

    def is_plain_if(header: BasicBlock) -> bool:
        is_if = module.instructions[header.end].opcode == "OpBranchConditional" and not header.is_loop_header
        return is_if and header.merge is not None and header.merge.id_at(0) in header.successors

    return list(takewhile(is_plain_if, Uniformity(module).divergent_around(position)))


def _early_returns(module: Module, barrier: int) -> Iterator[BasicBlock]:
    """The blocks of `if (...) return;` before a barrier."""
    function, _ = flow_of(module).locate(barrier)
    for block in function.blocks.values():
        if block.end < barrier and module.instructions[block.end].opcode == "OpReturn":
            header = next(function.headers_around(block.label), None)
            if header and not header.is_loop_header:
                yield block


def predicate(module: Module, headers: Sequence[BasicBlock], returns: Sequence[BasicBlock], helps: bool) -> Edit:
    blocks = ", ".join(f"%{each.label}" for each in (*headers, *returns))
    description = f"keep all invocations together at the end of {blocks}, and skip the idle ones' stores"
    positions = tuple(each.end for each in (*headers, *returns))
    return Edit.of("predicate", description, positions, _predicate, tuple(headers), tuple(returns), helps)


@rewrites
def _predicate(editor: Editor, headers: tuple[BasicBlock, ...], returns: tuple[BasicBlock, ...], helps: bool) -> None:
    module, boolean = editor.module, editor.bool_type()
    function, _ = flow_of(module).locate((headers + returns)[0].end)
    true = editor.declare("OpConstantTrue", type_id=boolean)
    active = editor.declare("OpVariable", "Private", true, type_id=editor.pointer_type("Private", boolean), fresh=True)
    if module.version >= (1, 4):
        editor.list_in_interface(active)
    for header in headers:
        _flatten(editor, function, header, active)
    for block in returns:
        merge = next(function.headers_around(block.label)).merge
        assert merge
        code = editor.instead(block.end)
        code.do("OpStore", active, editor.declare("OpConstantFalse", type_id=boolean))
        code.do("OpBranch", merge.id_at(0))
    for block in function.blocks.values():
        after_return = any(block.start > each.end for each in returns)
        if after_return or any(block is not each and function.encloses(each, block.label) for each in headers):
            for position in range(block.start, block.end):
                _mute(editor, position, active, helps)


def _flatten(editor: Editor, function: Function, header: BasicBlock, active: int) -> None:
    module, boolean = editor.module, editor.bool_type()
    assert header.merge
    merge, (condition, if_true, if_false) = header.merge.id_at(0), module.instructions[header.end].ids
    code = editor.instead(header.end - 1)
    if if_true == merge:
        condition = code.value("OpLogicalNot", boolean, condition)
    was_active = code.value("OpLoad", boolean, active)
    code.do("OpStore", active, code.value("OpLogicalAnd", boolean, was_active, condition))
    editor.instead(header.end).do("OpBranch", if_false if if_true == merge else if_true)
    after_phis = code_start(module, function.blocks[merge])
    for position, phi in module.semantic(function.blocks[merge].start + 1, after_phis):
        values = sorted(zip(phi.ids[::2], phi.ids[1::2], strict=True), key=lambda pair: pair[1] == header.label)
        editor.replace(position, phi._replace(opcode="OpSelect", operands=(condition, values[0][0], values[-1][0])))
    editor.before(after_phis).do("OpStore", active, was_active)


def _mute(editor: Editor, position: int, active: int, helps: bool) -> None:
    if not is_access(access := editor.module.instructions[position]):
        return
    storage = editor.module.type_of(access.id_at(0)).storage
    is_load = access.opcode == "OpLoad"
    if storage not in _SHARED_WITH_OTHERS and (helps or is_load):
        return
    code = editor.instead(position)
    if helps and (is_load or storage == "Workgroup"):
        guard(editor, code, access, in_bounds(editor, code, access.id_at(0)))
    else:
        guard(editor, code, access, code.value("OpLoad", editor.bool_type(), active))
