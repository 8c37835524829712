"""A recording has only bytes. Their types are taken from what the shaders store, or else from what they load."""

from functools import lru_cache

from spvdbg.case.arrays import DTYPES
from spvdbg.spirv.analysis.pointers import accesses, written_value
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.types import Type

# Mixed contents are compared exactly: a tolerance for floats would take every small integer for zero.
_MIXED = "uint32"


@lru_cache(maxsize=4096)
def binding_dtypes(shader: Module, entry: str) -> dict[tuple[int, int], str]:
    """By set and binding, for the buffers that the entry point uses."""
    users: dict[tuple[int, int], list[Instruction]] = {}
    for each in (each for each in reflect(shader, entry).bindings if each.is_block):
        found = users.setdefault((each.set or 0, each.binding or 0), [])
        found += [shader.instructions[at] for at in accesses(shader, each.variable)]
    return {place: _dtype(shader, found) for place, found in users.items()}


@lru_cache(maxsize=4096)
def addressed_dtype(shader: Module) -> str:
    users = (each for _, each in shader.find("OpLoad", "OpStore"))
    return _dtype(shader, [each for each in users if shader.type_of(each.id_at(0)).kind == "address"])


def _dtype(shader: Module, users: list[Instruction]) -> str:
    values = [each.id_at(1) if "MatrixStore" in each.opcode else written_value(each) for each in users]
    stored = {name for value in filter(None, values) for name in _stored(shader, value)}
    loaded = {name for each in users if "Load" in each.opcode for name in _loaded(shader, each.result or 0)}
    found = stored or loaded
    return found.pop() if len(found) == 1 and found <= set(DTYPES) else _MIXED


def _stored(shader: Module, value: int) -> set[str]:
    """Some compilers declare every buffer as words."""
    made = shader.definition(value)
    if made.operation == "PackHalf2x16":
        return {"float16"}
    if made.opcode == "OpCompositeConstruct" and shader.type_of(value).kind == "vector":
        return {name for each in made.ids if each != value for name in _stored(shader, each)}
    is_disguised = made.opcode == "OpBitcast" and shader.type_of(value).scalar.kind == "int"
    return _leaves(shader.type_of(made.id_at(0) if is_disguised else value))


def _loaded(shader: Module, value: int) -> set[str]:
    """Words that are only ever taken as floats, or as pairs of halves, are those."""
    own = _leaves(shader.type_of(value))
    users = [
        shader.instructions[at] for at in shader.uses[value] if at > shader.body_start and at not in shader.non_semantic
    ]
    if not users or not own <= {"int32", "uint32"}:
        return own
    found: set[str] = set()
    for each in users:
        if each.operation == "UnpackHalf2x16":
            found.add("float16")
        elif each.opcode == "OpBitcast" and shader.type_of(each.result or 0).scalar.kind == "float":
            found |= _leaves(shader.type_of(each.result or 0))
        else:
            return own
    return found


def _leaves(type_: Type) -> set[str]:
    if type_.kind == "address" or not type_.parts:
        return {type_.dtype}
    return {name for each in type_.parts for name in _leaves(each)}
