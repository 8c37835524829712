"""The text of the source files that a shader holds, numbered as its compiler numbered them."""

import re
from collections import defaultdict
from collections.abc import Iterator

from spvdbg.spirv.debug.records import records_of, string_of
from spvdbg.spirv.instruction import unquote
from spvdbg.spirv.module import Module

# Below SPIR-V 1.1, glslang puts its options before the text.
_OPTIONS = re.compile(r"\A(?:// OpModuleProcessed .*\n)+#line 1\n")
_DIRECTIVE = re.compile(r"\s*#\s*(line|if|endif)")
_NUMBERING = re.compile(r'\s*#\s*line\s+(\d{1,9})(?:\s+"(.*)"|\s+\d+)?\s*$')
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def numbered_texts(module: Module) -> dict[str, dict[int, str]]:
    """By file, then by line. A number that `#line` gives to two different lines has no text."""
    held = _held_texts(module)
    claims: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for holder, texts in held.items():
        for file, number, line in (each for text in texts for each in _numbered(holder, text)):
            if file == holder or file not in held:
                claims[file][number].add(line.rstrip())
    return {file: dict(_undisputed(lines)) for file, lines in claims.items()}


def _undisputed(claims: dict[int, set[str]]) -> Iterator[tuple[int, str]]:
    for number, texts in sorted(claims.items()):
        if len(written := texts - {""}) <= 1:
            yield number, "".join(written)


def _held_texts(module: Module) -> dict[str, set[str]]:
    """Several texts may have one name, as in a module that was linked from parts."""
    records = records_of(module)
    pieces: list[tuple[str, list[str]]] = []
    for _, each in module.find("OpSource", "OpSourceContinued"):
        if each.opcode == "OpSource":
            file = string_of(records.definition(each.id_at(2))) if each.ids else None
            pieces.append((file or "", [unquote(str(text)) for text in each.operands[3:]]))
        elif pieces:
            pieces[-1][1].append(unquote(each.literal_at(0)))
    for _, each in records.find("DebugSource", "DebugSourceContinued"):
        if records.kind(each) == "DebugSource":
            pieces.append((records.string(each, 0) or "", [records.string(each, 1) or ""]))
        elif pieces:
            pieces[-1][1].append(records.string(each, 0) or "")
    texts: dict[str, set[str]] = defaultdict(set)
    for file, parts in pieces:
        if any(parts):
            texts[file].add(_OPTIONS.sub("", "".join(parts).removeprefix("\ufeff")))
    return texts


def _numbered(holder: str, text: str) -> Iterator[tuple[str, int, str]]:
    """Each line with the file and number that it goes by."""
    text = text.replace("\r\n", "\n").removesuffix("\n")
    uncommented = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    # Whether a #line inside an #if counted can't be told. So lines are numbered both with it and without.
    for obeys_conditional in (True, False):
        file, depth = holder, 0
        number: int | None = 1
        for line, code in zip(text.split("\n"), uncommented.split("\n"), strict=True):
            directive = found[1] if (found := _DIRECTIVE.match(code)) else None
            depth += {"if": 1, "endif": -1}.get(directive or "", 0)
            if directive == "line" and (obeys_conditional or depth <= 0):
                stated = _NUMBERING.match(code)
                number = int(stated[1]) if stated else None  # it is a macro's value
                file = stated[2].replace("\\\\", "\\") if stated and stated[2] else file
            elif number is not None:
                yield file, number, line
                number += 1
