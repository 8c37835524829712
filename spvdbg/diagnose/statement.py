"""Within a stage that is known to be wrong, finds the statement to show."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from spvdbg.case.model import Case
from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.diagnosis import Source
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.module import Module
from spvdbg.stages.kernel import Statement
from spvdbg.stages.program import Program, Translated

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


def _statements(program: Program) -> list[Statement]:
    return [each for kernel in program.kernels for each in kernel.statements.values()]


def _showing(source: Source, statement: Statement | None, before: Statement | None = None) -> Source:
    if statement is None:
        return source
    line = statement.store.value
    return replace(
        source, statement=str(statement), before=str(before or ""), line=line if isinstance(line, str) else ""
    )


def faulty_statement(source: Source, program: Program, fault: Finding) -> Source:
    return _showing(source, program.kernels[fault.launch].statement_at(fault.position or 0))


def changed_statement(source: Source, programs: tuple[Program, Program], totals: Sequence[list[float]]) -> Source:
    """The first store whose values add up to another total than before, or else the last that reads differently."""
    before, after = (
        list(zip(_statements(program), sums, strict=False)) for program, sums in zip(programs, totals, strict=True)
    )
    if [each.buffer for each, _ in before] == [each.buffer for each, _ in after]:
        pairs = list(zip(before, after, strict=True))
        changed = [(new, old) for (old, was), (new, total) in pairs if not _is_close(was, total)]
        reworded = [(new, old) for (old, _), (new, _) in pairs if str(old) != str(new)]
        if changed and changed[0] in reworded:
            source = replace(source, store=programs[0].stage.stores.index(changed[0][1].store))
        if found := [each for each in changed if each in reworded] or reworded[-1:] or changed:
            return _showing(source, *found[0])
    sums: dict[str, list[float]] = defaultdict(lambda: [math.nan, 0.0])
    for statement, total in before:
        sums[statement.buffer][0] = total + (0 if math.isnan(was := sums[statement.buffer][0]) else was)
    for statement, total in after:
        sums[statement.buffer][1] += total
    suspects = [
        statement
        for statement, total in after
        if not (math.isnan(sums[statement.buffer][0]) or _is_close(*sums[statement.buffer]))
        and not any(old.buffer == statement.buffer and _is_close(was, total) for old, was in before)
        and any(each.kind == "Load" for each in statement.store.within)
    ]
    if (culprit := next(iter(suspects or [each for each, _ in after[-1:]]), None)) is None:
        return replace(source, statement="(no store is left)", before=str(before[-1][0]) if before else "")
    earlier = {str(old): old for old, _ in before if old.buffer == culprit.buffer}
    closest = difflib.get_close_matches(str(culprit), earlier, 1, 0)
    return _showing(replace(source, is_located=bool(suspects)), culprit, earlier[closest[0]] if closest else None)


def _is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-9)


def changed_binding(source: Source, program: Program) -> Source:
    """The binding that places a tensor on one that is still needed, or else the first that reads differently."""
    old, new = ([line.strip() for line in each.splitlines() if " = " in line] for each in source.scripts)
    for clobber in program.clobbers[:1]:
        placing = (each for each in new if re.match(rf"{re.escape(clobber.writer.partition(chr(39))[0])}\b", each))
        return replace(source, statement=_untyped(next(placing, str(clobber))))
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            added, removed = ("; ".join(map(_untyped, each[:4])) for each in (new[new_start:new_stop], old[start:stop]))
            return replace(source, statement=added or "(removed)", before=removed)
    return replace(source, statement="(a function that it calls)")


def _untyped(binding: str) -> str:
    return re.sub(r"^(\w+): .*? = (?=[\w(])", r"\1 = ", binding)


def wrong_instruction(
    source: Source, lowered: Program, case: Case, is_cure: Callable[[Case], bool]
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
            if swaps and is_cure(case.with_shader(launch.shader, good := editor.build())):
                return _showing(source, kernel.statement_at(swaps[0][1])), good
    return _showing(replace(source, is_located=False), next(reversed(_statements(lowered)), None)), None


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
