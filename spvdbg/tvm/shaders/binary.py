"""The little that must be read from SPIR-V bytes without starting a program."""

import hashlib
import itertools
import re
import struct
from collections.abc import Iterable, Iterator

MAGIC = struct.pack("<I", 0x07230203)
_HEADER_WORDS = 5
_OP_NAME, _OP_ENTRY_POINT, _OP_FUNCTION_END, _OP_DECORATE = 5, 15, 56, 71
_BINDING = 33


def digest(shader: bytes) -> str:
    return hashlib.sha256(shader).hexdigest()


def entry_name(shader: bytes) -> str | None:
    """The first entry point's name, which is the only place where TVM names a kernel."""
    for opcode, start, end in _instructions(shader):
        if opcode == _OP_ENTRY_POINT:
            return _text(shader[start + 12 : end])
    return None


def file_name(shader: bytes, taken: Iterable[str]) -> str:
    """`ENTRY.spv`, or `ENTRY-2.spv` and so on: names repeat between builds."""
    stem = re.sub(r"[^A-Za-z0-9_]", "_", entry_name(shader) or "shader")[:100]
    names = (f"{stem}-{number}.spv" if number > 1 else f"{stem}.spv" for number in itertools.count(1))
    used = {name.lower() for name in taken}
    return next(name for name in names if name.lower() not in used)


def binding_names(shader: bytes) -> dict[int, str]:
    names, targets = {}, {}
    for opcode, start, end in _instructions(shader):
        if opcode == _OP_NAME:
            names[struct.unpack_from("<I", shader, start + 4)[0]] = _text(shader[start + 8 : end])
        elif opcode == _OP_DECORATE and end - start == 16:
            target, decoration, binding = struct.unpack_from("<3I", shader, start + 4)
            if decoration == _BINDING:
                targets[binding] = target
    return {binding: names[target] for binding, target in targets.items() if names.get(target)}


def is_whole_module(shader: bytes) -> bool:
    """Whether the instructions fill these bytes exactly and end with a function."""
    opcode, _, end = max(_instructions(shader), key=lambda found: found[1], default=(0, 0, 0))
    return opcode == _OP_FUNCTION_END and end == len(shader)


def _instructions(shader: bytes) -> Iterator[tuple[int, int, int]]:
    """Each instruction's opcode and byte range, for as long as they are well formed."""
    start = 4 * _HEADER_WORDS if shader.startswith(MAGIC) else len(shader)
    while start + 4 <= len(shader):
        opcode, words = struct.unpack_from("<HH", shader, start)
        if words == 0:
            return
        yield opcode, start, start + 4 * words
        start += 4 * words


def _text(words: bytes) -> str:
    return words.partition(b"\0")[0].decode(errors="replace")
