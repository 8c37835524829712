"""Within a stage that is known to be wrong, finds the statement to show."""

import difflib
import math
import operator
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from spvdbg.devices.outcome import Finding
from spvdbg.diagnose.diagnosis import Source
from spvdbg.stages.host.program import Program, kernel_calls
from spvdbg.stages.kernels.statements import Statement
from spvdbg.stages.nodes import BufferLoad, For, PrimFunc, expect
from spvdbg.stages.text import as_text

Totals = Sequence[tuple[Statement, float]]
"""With the sum of all that each stores."""


def showing(source: Source, statement: Statement | None, before: Statement | None = None) -> Source:
    if statement is None:
        return source
    earlier = "" if str(before) == str(statement) else str(before or "")  # Only a type may have changed.
    return replace(source, statement=str(statement), before=earlier, line=statement.store.line or "")


def faulty_statement(source: Source, program: Program, fault: Finding) -> Source:
    return showing(source, program.kernels[fault.launch].statement_at(fault.position or 0))


def changed_statement(source: Source, programs: tuple[Program, Program], totals: Sequence[list[float]]) -> Source:
    """The first store whose values add up to another total than before, or what the pass has changed around it."""
    before, after = (
        list(zip(program.statements, sums, strict=False)) for program, sums in zip(programs, totals, strict=True)
    )
    if not after:
        return replace(source, statement="(no store is left)", before=str(before[-1][0]) if before else "")
    if [each.buffer for each, _ in before] == [each.buffer for each, _ in after]:
        pairs = list(zip(before, after, strict=True))
        changed = [(new, old) for (old, was), (new, total) in pairs if not _is_close(was, total)]
        reworded = [(new, old) for (old, _), (new, _) in pairs if str(old) != str(new)]
        if changed and (found := _with_other_loop(source, *changed[0])):
            return found
        if blamed := [each for each in changed if each in reworded] or reworded[-1:]:
            return showing(source, *blamed[0])
        if changed:
            return _with_new_launch(source, programs) or showing(source, *changed[0])
    earlier, suspects = {str(each): each for each, _ in before}, _with_other_totals(before, after)
    if removed := _removed(suspects[0], before, after) if suspects else _dropped_output(source, *programs):
        return replace(showing(source, removed), before=str(removed), statement="(removed)")
    new = next(chain((each for each in suspects if not _is_a_copy(each, earlier.values())), suspects), after[-1][0])
    closest = difflib.get_close_matches(str(new), earlier, 1, 0)
    return showing(replace(source, is_located=bool(suspects)), new, earlier[closest[0]] if closest else None)


def _with_other_totals(before: Totals, after: Totals) -> list[Statement]:
    """Where stores can't be paired: those to a buffer that is given other values than before, taken all together."""
    was, now = Counter[str](), Counter[str]()
    for sums, totals in (was, before), (now, after):
        for statement, total in totals:
            sums.update({statement.buffer: total})
    return [
        statement
        for statement, total in after
        if statement.buffer in was
        and not _is_close(was[statement.buffer], now[statement.buffer])
        and not any(old.buffer == statement.buffer and _is_close(own, total) for old, own in before)
        and statement.store.all_of(BufferLoad)
    ]


def _is_a_copy(new: Statement, earlier: Iterable[Statement]) -> bool:
    """Of an earlier statement, with nothing changed but that its loops may be unrolled."""

    def pattern(old: Statement) -> str:
        text = re.escape(str(old))
        for index, name in enumerate(dict.fromkeys(re.escape(each.variable.name) for each in old.loops)):
            first, *rest = re.split(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text)
            groups = [rf"(?P<loop{index}>\d+|{name})", *[f"(?P=loop{index})"] * len(rest)]
            text = first + "".join(map(operator.add, groups, rest))
        return text

    return any(old.buffer == new.buffer and re.fullmatch(pattern(old), str(new)) for old in earlier)


def _removed(reader: Statement, before: Totals, after: Totals) -> Statement | None:
    """A store that is gone, to a buffer that this one reads."""
    read = {each.buffer.name for each in reader.store.all_of(BufferLoad)}
    fewer = Counter(old.buffer for old, _ in before) - Counter(new.buffer for new, _ in after)
    for old, was in (each for each in before if each[0].buffer in read & fewer.keys()):
        if not any(
            new.buffer == old.buffer and (_is_close(was, total) or str(new) == str(old)) for new, total in after
        ):
            return old
    return None


def _dropped_output(source: Source, before: Program, after: Program) -> Statement | None:
    """A store to a parameter that no longer has any."""
    parameters = {each.name for each in expect(before.stage.functions[source.function], PrimFunc).parameters}
    unwritten = parameters - {each.buffer for each in after.statements}
    return next((each for each in before.statements if each.buffer in unwritten), None)


def _with_other_loop(source: Source, new: Statement, old: Statement) -> Source | None:
    if len(old.loops) != len(new.loops):
        return None
    headers = zip(*([_header(loop, each) for loop in each.loops] for each in (old, new)), strict=True)
    for was, now in (pair for pair in headers if pair[0] != pair[1]):
        return replace(showing(source, new), before=f"{was}: {old}", statement=f"{now}: {new}")
    return None


def _header(loop: For, within: Statement) -> str:
    variable, start, extent = (as_text(each, within.bound) for each in (loop.variable, loop.start, loop.extent))
    return f"for {variable} in range({extent if start == '0' else f'{start}, {start} + {extent}'})"


def _with_new_launch(source: Source, programs: tuple[Program, Program]) -> Source | None:
    """Where no kernel's store has changed, the host's call of it may have."""
    old, new = (
        [as_text(node, {}) for function in each.stage.functions.values() for node in kernel_calls(function)]
        for each in programs
    )
    for call in (each for each in new if each not in old):
        return replace(source, statement=call, before="".join(difflib.get_close_matches(call, old, 1, 0)))
    return None


def _is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-9)


def changed_binding(source: Source, program: Program) -> Source:
    """The binding that places a tensor on one that is still needed, or else the first that reads differently."""
    old, new = map(_bindings, source.scripts)
    for clobber in program.clobbers[:1]:
        placing = (each for each in new if re.match(rf"{re.escape(clobber.writer.partition(chr(39))[0])}\b", each))
        return replace(source, statement=_untyped(next(placing, str(clobber))))
    return _first_change(source, old, new) or replace(source, statement="(a function that it calls)")


def changed_among(source: Source, old_names: Collection[str], new_names: Collection[str]) -> Source:
    """The same, of the bindings of those variables. A pass may have rewritten earlier ones, and rightly."""
    old, new = (
        [each for each in _bindings(script) if re.split(r"\W", each)[0] in names]
        for script, names in zip(source.scripts, (old_names, new_names), strict=True)
    )
    return _first_change(source, old, new) or source


def _bindings(script: str) -> list[str]:
    return re.findall(r"(?m)^ *(.* = .*|\w+\.?\w*\(.*)$", script)


def _first_change(source: Source, old: Sequence[str], new: Sequence[str]) -> Source | None:
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            added, removed = map(_working, (new[new_start:new_stop], old[start:stop]))
            return replace(source, statement=added or "(removed)", before=removed)
    return None


def _working(bindings: Sequence[str]) -> str:
    """The first few, passing over those that only allocate or rename if there are others."""
    texts = list(map(_untyped, bindings))
    return "; ".join(([each for each in texts if not re.search(r"alloc_tensor|= [^.]*$", each)] or texts)[:4])


def _untyped(binding: str) -> str:
    return re.sub(r"^(\w+): .*? = (?=[\w(])", r"\1 = ", binding)
