"""Works out where in a buffer each workgroup starts writing, from the index of the shader's store."""

import math
from collections.abc import Callable

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.analysis.pointers import accesses
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import ACCESS_CHAINS

_MOST_WORKGROUPS = 1 << 16  # more could not be told apart in a picture
_DEEPEST = 100

# Indices aren't negative, so the signed and unsigned forms agree.
_OPERATIONS: dict[str, Callable[..., Array]] = {
    "OpIAdd": np.add,
    "OpISub": np.subtract,
    "OpIMul": np.multiply,
    **dict.fromkeys(["OpSDiv", "OpUDiv"], np.floor_divide),
    **dict.fromkeys(["OpSRem", "OpSMod", "OpUMod"], np.remainder),
    "OpShiftLeftLogical": np.left_shift,
    **dict.fromkeys(["OpShiftRightArithmetic", "OpShiftRightLogical"], np.right_shift),
    "OpBitwiseAnd": np.bitwise_and,
    "OpBitwiseOr": np.bitwise_or,
    **dict.fromkeys(["OpSConvert", "OpUConvert", "OpBitcast", "OpCopyObject"], np.asarray),
}


class _UnknownIndex(Exception):
    """The index depends on data, or on something that isn't modelled here."""


def workgroup_starts(case: Case, buffer: str) -> Array | None:
    """The element that each workgroup's first invocation stores first, sorted. None if that can't be told."""
    try:
        launch = next((each for each in reversed(case.launches) if buffer in each.writes), None)
        if launch is None or not 1 < math.prod(launch.groups) <= _MOST_WORKGROUPS:
            return None
        starts = distinct(_FirstInvocations(launch).first_store(buffer) // case.buffers[buffer].numpy_dtype.itemsize)
    except (_UnknownIndex, SpvdbgError):
        return None
    starts = starts[(starts >= 0) & (starts < case.buffers[buffer].size)]
    return starts if starts.size > 1 else None


def distinct(values: Array) -> Array:
    """Sorted. np.unique would import all of numpy.ma."""
    return np.array(sorted(set(values.reshape(-1).tolist())), np.int64)


class _FirstInvocations:
    """Evaluates integers for invocation 0 of every workgroup at once, in the first round of every loop."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._shader = launch, launch.shader
        self._groups = np.indices(launch.groups).reshape(3, -1)
        self._known: dict[int, Array] = {}

    def first_store(self, buffer: str) -> Array:
        """As a byte offset."""
        shader = self._shader
        variable = next(each.variable for each, name in self._launch.bound if name == buffer and each.written)
        chain = shader.definition(self._first_store_to(variable).id_at(0))
        block = shader.pointee(variable)
        if chain.opcode not in ACCESS_CHAINS or len(chain.ids) != 3 or len(block.parts) != 1:
            raise _UnknownIndex
        with np.errstate(all="ignore"):
            return self._value(chain.id_at(2), 0) * (shader.decoration_number(block.element.id, "ArrayStride") or 0)

    def _first_store_to(self, variable: int) -> Instruction:
        for position in accesses(self._shader, variable):
            if self._shader.instructions[position].opcode == "OpStore":
                return self._shader.instructions[position]
        raise _UnknownIndex

    def _value(self, id_: int, depth: int) -> Array:
        if depth > _DEEPEST:
            raise _UnknownIndex
        if id_ not in self._known:
            self._known[id_] = self._compute(self._shader.definition(id_), depth + 1)
        return self._known[id_]

    def _compute(self, each: Instruction, depth: int) -> Array:
        shader = self._shader
        if isinstance(constant := shader.constant(each.result or 0), int) and abs(constant) < 1 << 62:
            return np.array(constant, np.int64)
        if each.opcode in _OPERATIONS:
            return _OPERATIONS[each.opcode](*(self._value(id_, depth) for id_ in each.ids))
        if each.opcode == "OpPhi":
            return self._value(each.id_at(0), depth)
        if each.opcode == "OpCompositeExtract" and shader.definition(each.id_at(0)).opcode == "OpLoad":
            return self._input(shader.definition(each.id_at(0)).id_at(0), int(each.literal_at(1)))
        if each.opcode != "OpLoad":
            raise _UnknownIndex
        pointer = shader.definition(each.id_at(0))
        if pointer.opcode == "OpVariable":
            return self._value(self._first_store_to(each.id_at(0)).id_at(1), depth)
        if pointer.opcode in ACCESS_CHAINS and len(pointer.ids) == 2:
            return self._input(pointer.id_at(0), shader.constant(pointer.id_at(1)))
        raise _UnknownIndex

    def _input(self, variable: int, member: float | None) -> Array:
        """A component of a built-in, or a push constant."""
        interface, built_in = self._launch.interface, self._shader.decoration(variable, "BuiltIn")
        is_pushed = interface.variables.get(variable) == "PushConstant"
        if not isinstance(member, int) or not 0 <= member < (len(interface.push_constants) if is_pushed else 3):
            raise _UnknownIndex
        if is_pushed:
            slot = interface.push_constants[member]
            data = self._launch.push_constants[slot.offset :][: min(slot.size, 8)]
            return np.array(int.from_bytes(data, "little", signed=True), np.int64)
        values = {
            ("WorkgroupId",): self._groups[member],
            ("GlobalInvocationId",): self._groups[member] * interface.workgroup_size[member],
            ("LocalInvocationId",): np.array(0),
            ("NumWorkgroups",): np.array(self._launch.groups[member]),
        }
        if built_in not in values:
            raise _UnknownIndex
        return np.asarray(values[built_in])
