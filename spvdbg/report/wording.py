"""What every view of a result says alike."""

import difflib
import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name, shortened
from spvdbg.comparison.run import Place
from spvdbg.diagnose.diagnosis import Diagnosis, FaultyKernel, Probe
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.pointers import root_variable
from spvdbg.spirv.debug.lines import lines_of
from spvdbg.spirv.debug.names import names_of
from spvdbg.spirv.diff.changes import Diff, diff, literal_diff
from spvdbg.spirv.module import Module

_MOST_STATEMENTS = 2
_MOST_LAUNCHES = 8


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def verdict(about: Diagnosis | FaultyKernel) -> str:
    said = tags(about)
    return f"{about.verdict} ({', '.join(said)})" if said else about.verdict


def tags(about: Diagnosis | FaultyKernel) -> list[str]:
    return [word for word, applies in (("latent", about.latent), ("accepted", about.is_accepted)) if applies]


def launch_number(diagnosis: Diagnosis, index: int) -> str:
    """As the program counts, of which the case may be only a part."""
    return str(diagnosis.number_of(index))


def launches_named(numbers: Sequence[int]) -> str:
    """`launch 3`, `launches 3, 4 and 7`, or the last of many."""
    *others, last = map(str, numbers[-_MOST_LAUNCHES:])
    if len(numbers) > _MOST_LAUNCHES:
        others.insert(0, "...")
    return f"launches {', '.join(others)} and {last}" if others else f"launch {last}"


def model_lines(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """Where the fault lies in a Relax model, apart from the layer, with a label."""
    where = diagnosis.place or diagnosis.overview.graph_place
    return [("model", ", ".join(in_the_model(replace(where, layer=""))))] if where and where.call else []


def in_the_model(where: Place) -> list[str]:
    if not where.call:
        return [shortened(where.layer)] if where.layer else []
    parts = [f"in call {where.call_index} ({where.call})"]
    if where.layer:
        parts.append(where.layer)
    if where.binding:
        parts.append(f"binding {where.binding}")
    if where.weights:
        parts.append(f"{'reading' if where.reads_weights else 'after'} {' and '.join(where.weights[:3])}")
    return parts


def other_faults(diagnosis: Diagnosis) -> list[str]:
    """Each faulty kernel but the one in the headline."""
    return [
        f"{verdict(each)} in {_kernel_and_line(each)}: {each.summary}"
        for each in diagnosis.also_seen.kernels
        if each.place.launch != diagnosis.launch
    ]


def _kernel_and_line(kernel: FaultyKernel) -> str:
    where = kernel.place
    named = f"{shortened(where.name or kernel.entry)} (launch {where.launch})"
    return ", ".join(filter(None, [*map(str, kernel.lines[:1]), shortened(where.layer), named]))


def operand_notes(shader: Module, position: int) -> str:
    """What a reader would otherwise look up about a culprit's operands."""
    notes = []
    for id_ in list(dict.fromkeys(shader.instructions[position].ids))[:4]:
        with suppress(SpvdbgError):  # a label, a type, or an id that an invalid shader never defines
            notes.append(names_in(shader, [id_]) or _nature(shader, id_))
    return ", ".join(filter(None, notes))


def _nature(shader: Module, value: int) -> str:
    type_ = shader.type_of(value)
    if type_.kind == "pointer" and (variable := root_variable(shader, value)):
        return f"%{value} points into {shader.names.get(variable) or f'%{variable}'}"
    return f"%{value} is {type_.dtype}" if type_.kind in ("int", "float") else ""


def names_in(shader: Module, ids: Iterable[int], shown_as: Mapping[int, int] | None = None) -> str:
    """Names, and the values of constants."""
    known = []
    for id_ in dict.fromkeys(ids):
        defined = shader.instructions[shader.positions[id_]] if id_ in shader.positions else None
        value = defined.operands[0] if defined and defined.opcode == "OpConstant" else name_in(shader, id_)
        if value:
            known.append(f"%{shown_as[id_] if shown_as else id_} is {value}")
    return ", ".join(known[:4])


def name_in(shader: Module, id_: int) -> str | None:
    """Beside its source, a value goes by what the source calls it."""
    return names_of(shader).of(id_) if lines_of(shader) else shader.names.get(id_)


def led_by_line(shader: Module | None, positions: Iterable[int | None], text: str) -> str:
    """`a.comp:7: text`, or the text alone."""
    lines = lines_of(shader).of(positions)[:2] if shader else ()
    return f"{' and '.join(map(str, lines))}: {text}" if lines else text


def number_in(about: Case | Module | None, index: int) -> int:
    """Of the launch that a finding or a violation is about."""
    return about.number_of(index) if isinstance(about, Case) and index < len(about.launches) else index


def shader_of(case: Case, launch: int | None) -> Module | None:
    return case.launches[launch].shader if launch is not None and launch < len(case.launches) else None


def also_found(diagnosis: Diagnosis) -> list[tuple[str, str, str]]:
    """Each broken rule and finding that is not the cause: its kind, what it is, and any advice."""
    found = []
    for violation in diagnosis.also_seen.violations:
        text = led_by_line(shader_of(diagnosis.case, violation.launch), [violation.position], violation.message)
        found.append((violation.rule, text, violation.remedy))
    for each in diagnosis.also_seen.findings:
        text = f"In launch {launch_number(diagnosis, each.launch)}, {each.message}"
        found.append(
            (each.kind, led_by_line(shader_of(diagnosis.case, each.launch), [each.position, each.other], text), "")
        )
    return found


def script_line(diagnosis: Diagnosis) -> str:
    """The file and line of the user's TVMScript, if TVM has kept them."""
    if diagnosis.source:
        return diagnosis.source.line
    return (diagnosis.statements[0].line or "") if diagnosis.statements else ""


def statement_lines(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """The statement at fault, each form of it with its label."""
    if (source := diagnosis.source) is None:
        return [("TIR", each.text) for each in diagnosis.statements[:_MOST_STATEMENTS] if each.text]
    label = "after" if source.stage == "pass" and diagnosis.verdict != "compile-error" else "TIR"
    return [(name, text) for name, text in (("before", source.before), (label, source.statement)) if text]


def script_diff(diagnosis: Diagnosis) -> list[str]:
    """What the pass at fault did to the function, as the lines of a unified diff."""
    before, after = diagnosis.source.scripts if diagnosis.source else ("", "")
    return list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=2))[2:] if before else []


def effort(diagnosis: Diagnosis) -> str:
    return f"{counted(diagnosis.cost.runs, 'run')}, {diagnosis.cost.seconds:.1f} s" if diagnosis.cost.runs else ""


def edit_lines(diagnosis: Diagnosis) -> list[str]:
    elsewhere = any(launch != diagnosis.index for launch, _ in diagnosis.repair.edits)
    lines = []
    for launch, edit in diagnosis.repair.edits:
        text = led_by_line(shader_of(diagnosis.case, launch), edit.positions[:1], edit.description)
        lines.append(f"launch {launch_number(diagnosis, launch)}: {text}" if elsewhere else text)
    return lines


def probe_cells(probe: Probe) -> tuple[str, ...]:
    wrong = f"{probe.wrong:,} of {probe.elements:,}" if probe.wrong else ""
    return probe.inputs, probe.result, probe.element, probe.got, probe.expected, wrong


PROBE_HEADINGS = ("inputs", "result", "at", "got", "expected", "wrong")


@lru_cache(maxsize=8)
def _shared_diff(a: Module, b: Module) -> Diff:
    """The page and the Markdown show the same ones."""
    return literal_diff(a, b) if a.digest in b.origins and a.version == b.version else diff(a, b)


def fixed_diffs(diagnosis: Diagnosis, most: int) -> list[tuple[str, Diff]]:
    """Each shader that the fixed case changes, the culprit's first, with a title."""
    if diagnosis.mended is None:
        return []
    pairs = list(enumerate(zip(diagnosis.case.launches, diagnosis.mended.launches, strict=False)))
    titles: dict[tuple[Module, Module], str] = {}
    for index, (old, new) in sorted(pairs, key=lambda pair: pair[0] != diagnosis.index):
        if old.shader != new.shader:
            titles.setdefault((old.shader, new.shader), f"launch {launch_number(diagnosis, index)}, {kernel_name(old)}")
    return [(title, _shared_diff(*shaders)) for shaders, title in list(titles.items())[:most]]


def diff_summary(difference: Diff) -> str:
    if not difference:
        return "No differences, apart from ids and the order of declarations."
    kinds = Counter("added" if not row.old else "changed" if row.new else "removed" for row in difference.changes)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
    ids = "" if difference.is_literal else " Both sides are written with the first shader's ids."
    return f"Instructions: {counts}.{ids}"


def command_line(words: Sequence[str]) -> str:
    """Quoted for this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
