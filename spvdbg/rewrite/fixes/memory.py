"""Fixes for accesses that are out of bounds, or that read what was never written."""

import math
from collections.abc import Iterator, Sequence

from spvdbg.case.model import Case
from spvdbg.devices.outcome import Finding
from spvdbg.rewrite.edit import Edit, describe
from spvdbg.rewrite.fixes.launch import clear_buffer
from spvdbg.rewrite.operation import replaces, rewrites
from spvdbg.rewrite.workarounds.variables import is_movable, move_variable, only_array, start_with
from spvdbg.spirv.analysis.images import texel_access
from spvdbg.spirv.analysis.pointers import is_access
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.guard import guard, in_bounds, with_own_chain
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS, Module
from spvdbg.spirv.texel_bounds import TexelBounds

_ON_CHIP = ("Function", "Private", "Workgroup")
_READING_TEXELS = ("OpImageRead", "OpImageFetch")
# What sums, maxima, minima and products start from.
_NEUTRAL_VALUES = (0, -math.inf, math.inf, 1)


def keep_in_bounds(case: Case, findings: Sequence[Finding]) -> Iterator[list[Edit]]:
    module = case.launches[findings[0].launch].shader
    for factor in (1, 2):
        if longer := list(_lengthen(case, findings, factor)):
            yield longer
    positions = dict.fromkeys(each.position for each in findings)
    on_texels = [at for at in positions if at is not None and texel_access(module, module.instructions[at])]
    chains = [at for at in positions if at is not None and module.instructions[at].opcode in ACCESS_CHAINS]
    users = [
        at for chain in chains for at in module.uses[module.instructions[chain].result or 0] if at not in positions
    ]
    guards = [
        Edit.at(at, "sink-chain", f"form the pointer of {describe(module, at)} only where it is used", _sink_chain)
        for at in users
        if is_access(module.instructions[at])
    ] + [
        Edit.at(position, "guard", f"skip {describe(module, position)} when it is out of bounds", _guard_bounds)
        for position in positions
        if position is not None and is_access(module.instructions[position])
    ]
    if any(module.instructions[at].opcode in _READING_TEXELS for at in on_texels):
        yield [*guards, *(_keep_texel_inside(module, at, takes_edge=True) for at in on_texels)]
    yield [*guards, *(_keep_texel_inside(module, at, takes_edge=False) for at in on_texels)]


def _keep_texel_inside(module: Module, position: int, takes_edge: bool) -> Edit:
    name = describe(module, position)
    if takes_edge and module.instructions[position].opcode in _READING_TEXELS:
        return Edit.at(position, "clamp", f"clamp the coordinates of {name} to its image", _bound_texel, True)
    return Edit.at(position, "guard", f"skip {name} when it is out of bounds", _bound_texel, False)


@rewrites
def _bound_texel(editor: Editor, position: int, takes_edge: bool) -> None:
    module, code = editor.module, editor.instead(position)
    access = module.instructions[position]
    bounds = TexelBounds(editor, code, access)
    if takes_edge or access.opcode == "OpImageTexelPointer":
        code.instructions.append(bounds.clamped)
    elif access.opcode in _READING_TEXELS:
        bounds.read_or_zero()
    else:
        guard(editor, code, access, bounds.is_inside)
    for user in module.uses[access.result or 0] if access.opcode == "OpImageTexelPointer" else ():
        if is_access(module.instructions[user]):
            guard(editor, editor.instead(user), module.instructions[user], bounds.is_inside)


def _lengthen(case: Case, findings: Sequence[Finding], factor: int) -> Iterator[Edit]:
    module = case.launches[findings[0].launch].shader
    for variable in dict.fromkeys(each.variable for each in findings if each.variable):
        storage, array = module.type_of(variable).storage, only_array(module.pointee(variable))
        indices = [each.index or 0 for each in findings if each.variable == variable]
        if (
            storage in _ON_CHIP
            and array
            and is_movable(module, variable)
            and 0 <= min(indices) <= max(indices) < 1 << 14
        ):
            length = factor << max(indices).bit_length()
            description = f"lengthen {module.label(variable)} from {array.length} to {length} elements"
            home = "Workgroup" if storage == "Workgroup" else "Private"
            yield Edit.at(module.positions[variable], "lengthen", description, move_variable, home, length)


@replaces
def _sink_chain(editor: Editor, code: Code, old: Instruction) -> None:
    code.instructions.append(with_own_chain(editor, code, old))


@rewrites
def _guard_bounds(editor: Editor, position: int) -> None:
    access, code = editor.module.instructions[position], editor.instead(position)
    guard(editor, code, access, in_bounds(editor, code, access.id_at(0)))


def write_first(case: Case, findings: Sequence[Finding]) -> Iterator[list[Edit]]:
    launch = case.launches[findings[0].launch]
    variables = dict.fromkeys(each.variable for each in findings if each.variable)
    on_chip = [each for each in variables if launch.shader.type_of(each).storage in _ON_CHIP]
    buffers = dict.fromkeys(each.buffer for each in findings if each.buffer and case.buffers[each.buffer].data is None)
    for value in _NEUTRAL_VALUES if on_chip else [0]:
        yield [*(start_with(launch.shader, launch.entry, each, value) for each in on_chip), *map(clear_buffer, buffers)]
