"""Where the last TIR is right and its SPIR-V wrong, finds the instruction that the generator got wrong."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.diagnose.diagnosis import Source
from spvdbg.diagnose.examine.stages.statement import showing
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.module import Module
from spvdbg.stages.host.program import Program, Translated

# Operations that could be mistaken for each other. Each family is aligned by itself.
_FAMILIES = (
    r"OpF(Add|Sub|Mul|Div|Rem|Mod)",
    r"OpF(Ord|Unord)\w+",
    r"(?!Op)\w+",
    r"OpConvert\w+",
    r"OpShift\w+|Op[SU](Div|Rem|Mod)",
    r"OpBitwise\w+",
    r"OpLogical(And|Or|Equal|NotEqual)",
    r"Op[SU](Less|Greater)\w+|OpI(Not)?Equal",
)


def wrong_instruction(
    source: Source, lowered: Program, case: Case, is_fix: Callable[[Case], bool]
) -> tuple[Source, Module | None]:
    """Sets the generator's SPIR-V beside the oracle's, and tries the oracle's operation wherever the two differ."""
    for kernel, launch in zip(lowered.kernels, case.launches, strict=True):
        for family in _FAMILIES:
            editor, swaps = Editor(launch.shader), list(_swaps(launch.shader, kernel, family))
            for position, ours in swaps:
                old, new = launch.shader.instructions[position], kernel.launch.shader.instructions[ours]
                is_extended = new.opcode == "OpExtInst"
                editor.replace(
                    position, old.with_operand(1, new.operation) if is_extended else old._replace(opcode=new.opcode)
                )
            if swaps and is_fix(case.with_shader(launch.shader, good := editor.build())):
                return showing(source, kernel.statement_at(swaps[0][1])), good
    return showing(replace(source, is_located=False), next(reversed(lowered.statements), None)), None


def _swaps(theirs: Module, kernel: Translated, family: str) -> Iterator[tuple[int, int]]:
    """Positions in the two shaders that stand for each other, and have different operations."""
    ours = kernel.launch.shader
    twins = _by_place(ours, family)
    for place, positions in _by_place(theirs, family).items():
        for position, twin in zip(positions, twins[place], strict=True) if len(twins[place]) == len(positions) else ():
            if theirs.instructions[position].operation != ours.instructions[twin].operation:
                yield position, twin


def _by_place(shader: Module, family: str) -> dict[object, list[int]]:
    """A family's instructions by their place in a tree of such, since operands are generated in no fixed order."""
    members = {
        each.result: each for each in shader.instructions if each.result and re.fullmatch(family, each.operation)
    }
    paths: dict[int, tuple[int, ...]] = {}
    for id_, each in reversed(members.items()):
        paths |= {operand: (*paths.get(id_, ()), at) for at, operand in enumerate(each.arguments)}
    found: dict[object, list[int]] = defaultdict(list)
    for id_, each in members.items():
        found[paths.get(id_, ()), tuple(operand in members for operand in each.arguments)].append(shader.positions[id_])
    return found
