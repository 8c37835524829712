"""Reads the shaders that users bring: binaries, and assembly as people save or paste it."""

import io
import logging
import os
import re
from array import array
from pathlib import Path

from spvdbg import limits
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module
from spvdbg.toolchain import spirv_tools
from spvdbg.toolchain.programs import ToolFailed
from spvdbg.toolchain.spirv_tools import VULKAN_TARGET, Version

MAGIC = b"\x03\x02\x23\x07"
_HEADER_BYTES = 20
_FUNCTION_END = b"\x38\x00\x01\x00"
_TOO_NEW = "has something that the installed SPIRV-Tools don't know"
_UPGRADE = (
    "The newest extensions need SPIRV-Tools 2026.4 or later: "
    "put those of a current Vulkan SDK or of conda-forge first on PATH."
)

log = logging.getLogger(__name__)


def load_module(path: str | os.PathLike[str]) -> Module:
    """Reads a .spv or .spvasm file, keeping its ids and version."""
    file = Path(path)
    if not file.is_file():
        state = "is not a file" if file.exists() else "does not exist"
        raise SpvdbgError(f"{file} {state}. Name a .spv or .spvasm shader.")
    limits.SHADER_BYTES.check(file.stat().st_size, file)
    return read_module(file.read_bytes(), str(file))


def read_module(data: bytes, source: str = "The shader") -> Module:
    limits.SHADER_BYTES.check(len(data), source)
    is_binary = data[:4] in (MAGIC, MAGIC[::-1])
    module = _read_binary(data, source) if is_binary else _read_assembly(data, source)
    _check_whole(module, source)
    return module


def _read_binary(data: bytes, source: str) -> Module:
    if len(data) % 4 or len(data) <= _HEADER_BYTES:
        raise SpvdbgError(f"{source} is truncated or was copied as text ({len(data)} bytes). Save or copy it again.")
    if data[:4] != MAGIC:
        words = array("I", data)
        words.byteswap()
        data = words.tobytes()
    _check_version((data[6], data[5]), source)
    limits.ID_BOUND.check(int.from_bytes(data[12:16], "little"), source)
    try:
        return Module.from_binary(data)
    except ToolFailed as error:
        if _is_framed(data) and re.search(r"Invalid (opcode|.*operand|extended instruction)", error.complaint):
            raise SpvdbgError(f"{source} is whole, but {_TOO_NEW} ({error}). {_UPGRADE}") from None
        raise SpvdbgError(f"{source} is truncated or damaged ({error}). Save or copy it again.") from None


def _is_framed(data: bytes) -> bool:
    """Whether each instruction's length leads to the next, and the last to the end."""
    at, last = _HEADER_BYTES, b""
    while at < len(data) and (words := int.from_bytes(data[at + 2 : at + 4], "little")):
        at, last = at + 4 * words, data[at : at + 4]
    return at == len(data) and last == _FUNCTION_END


def _read_assembly(data: bytes, source: str) -> Module:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = ""
    if "\0" in text or not re.search(r"\bOp[A-Z]", text):
        raise SpvdbgError(
            f"{source} is neither a SPIR-V binary nor SPIR-V assembly in UTF-8. "
            "Compile GLSL with glslc first, and save assembly as UTF-8."
        )
    # What a terminal, a web page and a bug tracker add to pasted assembly.
    text = re.sub(r"\x1b\[[\d;]*m|^```\w*", "", text.replace("\N{NO-BREAK SPACE}", " "), flags=re.MULTILINE)
    if stated := re.search(r"^\s*; Version: (\d{1,3})\.(\d{1,3})", text, re.MULTILINE):
        version = _check_version((int(stated[1]), int(stated[2])), source)
        return _assemble(text, version, source)
    return _assemble_at_lowest_version(text, source)


def _assemble(text: str, version: Version, source: str) -> Module:
    try:
        module = _read_binary(spirv_tools.assemble(text, version), source)
    except ToolFailed as error:
        problem = re.sub(r"^error: (\d+): (\d+): ", r"line \1, column \2: ", error.complaint)
        raise SpvdbgError(
            f"{source} does not assemble: {problem} Fix that line, or use the .spv file. {_UPGRADE}"
        ) from None
    written = re.findall(r"^[ \t]*%(\w+)[ \t]*=", text, re.MULTILINE)
    spellings = {}
    if len(written) == len(module.positions):
        spellings = {id_: name for id_, name in zip(module.positions, written, strict=True) if not name.isdigit()}
    return Module(module.instructions, version, module.binary, spellings)


def _assemble_at_lowest_version(text: str, source: str) -> Module:
    assembled, errors = [], []
    for version in VULKAN_TARGET:
        try:
            assembled.append(_assemble(text, version, source))
        except SpvdbgError as error:
            errors.append(error)
            continue
        if assembled[-1].complaint is None:
            log.warning(
                "%s has no `; Version:` line: taken as SPIR-V %d.%d, the lowest that validates.", source, *version
            )
            return assembled[-1]
    if not assembled:
        raise errors[-1]
    # An invalid module is a finding, but a version that we guessed must not be what makes it one.
    module = next((each for each in assembled if not _blames_version(each.complaint or "")), assembled[0])
    log.warning("%s has no `; Version:` line and validates at none: taken as SPIR-V %d.%d.", source, *module.version)
    return module


def _blames_version(complaint: str) -> bool:
    return bool(re.search(r"SPIR-V version|requires one of these extensions", complaint))


def _check_version(version: Version, source: str) -> Version:
    if version not in VULKAN_TARGET:
        raise SpvdbgError(f"{source} says it is SPIR-V {version[0]}.{version[1]}. Give a module of version 1.0 to 1.6.")
    return version


def _check_whole(module: Module, source: str) -> None:
    last = next((each for each in reversed(module.instructions) if each.opcode not in ("OpNoLine", "OpExtInst")), None)
    if last is None or last.opcode != "OpFunctionEnd":
        raise SpvdbgError(f"{source} is truncated: it does not end with OpFunctionEnd. Save or copy it again.")
    open_merges: set[int] = set()
    for each in module.instructions:
        if each.opcode in ("OpSelectionMerge", "OpLoopMerge"):
            open_merges.add(each.id_at(0))
            limits.NESTING.check(len(open_merges), source)
        elif each.opcode == "OpLabel":
            open_merges.discard(each.result or 0)
