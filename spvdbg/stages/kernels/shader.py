"""Writes a shader for the reference executor, one scalar at a time. No driver is ever given it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import Instruction, Operand, parse_listing
from spvdbg.spirv.module import Module
from spvdbg.stages.dtypes import bits_of, bytes_of, is_float, is_under_a_byte, stored_as
from spvdbg.stages.nodes import CannotRun

_MOST_INSTRUCTIONS = 300_000
_EMPTY = Module(
    parse_listing(
        """OpCapability Shader
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %3 "main"
        %1 = OpTypeVoid
        %2 = OpTypeFunction %1
        %3 = OpFunction %1 None %2
        %4 = OpLabel
        OpReturn
        OpFunctionEnd"""
    ),
    (1, 3),
)


class Value(NamedTuple):
    id: int
    dtype: str


class Shader:
    def __init__(self) -> None:
        self.editor = Editor(_EMPTY)
        self._variables, self.code = self.editor.after(_EMPTY.positions[4]), self.editor.before(_EMPTY.positions[4] + 1)
        self._types: dict[str, int] = {}
        self.rounds_by_hand = False
        """To a type that SPIR-V lacks, so the permitted error leaves that rounding out."""

    def build(self, workgroup_size: tuple[int, ...]) -> Module:
        self.editor.require("OpExecutionMode", _EMPTY.entry_points["main"], "LocalSize", *map(str, workgroup_size))
        return self.editor.build()

    def type(self, dtype: str) -> int:
        if dtype not in self._types:
            held, bits = stored_as(dtype), 8 * bytes_of(dtype)
            if dtype == "bool":
                self._types[dtype] = self.editor.bool_type()
            elif is_float(held):
                self._types[dtype] = self.editor.declare("OpTypeFloat", str(bits))
            else:
                self._types[dtype] = self.editor.int_type(bits, held.startswith("int"))
        return self._types[dtype]

    def constant(self, dtype: str, number: float) -> Value:
        if dtype == "bool":
            return Value(self.editor.declare(f"OpConstant{bool(number)}", type_id=self.type(dtype)), dtype)
        size = bytes_of(dtype)
        if is_float(dtype):  # by its bits, which spells every value exactly
            with np.errstate(all="ignore"):
                bits = int(np.array(number).astype(dtype).view(f"u{size}"))
            return self.op("OpBitcast", dtype, self.constant(f"uint{8 * size}", bits))
        count = 1 << bits_of(dtype)
        least = -count // 2 if dtype.startswith("int") else 0
        return Value(self.editor.constant(self.type(dtype), (int(number) - least) % count + least), dtype)

    def op(self, opcode: str, dtype: str, *operands: Value | Operand) -> Value:
        if len(self.code.instructions) > _MOST_INSTRUCTIONS:
            raise CannotRun(f"a kernel of over {_MOST_INSTRUCTIONS:,} operations")
        ids = (each.id if isinstance(each, Value) else each for each in operands)
        result = self.code.value(opcode, self.type(dtype), *ids)
        return Value(self._wrapped(result, dtype) if is_under_a_byte(dtype) and opcode != "OpPhi" else result, dtype)

    def _wrapped(self, byte: int, dtype: str) -> int:
        """A value under a byte is held in one, whose other bits repeat its sign, or are 0 if it has none."""
        held = stored_as(dtype)
        spare = self.constant(held, 8 - bits_of(dtype))
        back = "OpShiftRightArithmetic" if held == "int8" else "OpShiftRightLogical"
        return self.op(back, held, self.op("OpShiftLeftLogical", held, byte, spare), spare).id

    def glsl(self, name: str, *operands: Value) -> Value:
        return self.op("OpExtInst", operands[0].dtype, self.editor.glsl_import(), name, *operands)

    def built_in(self, name: str, axis: int) -> Value:
        vector = self.editor.vector_of(self.type("uint32"), 3)
        variable = self.editor.once(name, lambda: self.editor.global_variable("Input", vector))
        self.editor.require("OpDecorate", variable, "BuiltIn", name)
        return self.op("OpCompositeExtract", "uint32", self.code.value("OpLoad", vector, variable), str(axis))

    def variable(self, start: Value) -> int:
        pointer = self.editor.pointer_type("Function", self.type(start.dtype))
        variable = self._variables.value("OpVariable", pointer, "Function")
        self.code.do("OpStore", variable, start.id)
        return variable

    @contextmanager
    def only_if(self, condition: Value | None) -> Iterator[None]:
        if condition is None:
            yield
        else:
            with self.code.only_if(condition.id):
                yield

    @contextmanager
    def repeating(self, condition: Callable[[], Value]) -> Iterator[None]:
        header, latch = self.editor.new_id(), self.editor.new_id()
        self.code.do("OpBranch", header)
        self.code.label(header)
        with self._loop(header, latch, condition):
            yield

    @contextmanager
    def counting(self, start: Value, stop: Value, step: Value) -> Iterator[Value]:
        """With a phi, by which the executor knows that the loop ends, and that all threads count alike."""
        code, (before, header, latch, following) = self.code, (self.editor.new_id() for _ in range(4))
        for label in (before, header):
            code.do("OpBranch", label)
            code.label(label)
        counter = self.op("OpPhi", start.dtype, start, before, following, latch)
        advance = Instruction("OpIAdd", following, self.type(start.dtype), (counter.id, step.id))
        with self._loop(header, latch, lambda: self.op("OpSLessThan", "bool", counter, stop), advance):
            yield counter

    @contextmanager
    def _loop(self, header: int, latch: int, condition: Callable[[], Value], *in_latch: Instruction) -> Iterator[None]:
        code, (test, body, merge) = self.code, (self.editor.new_id() for _ in range(3))
        code.do("OpLoopMerge", merge, latch, "None")
        code.do("OpBranch", test)
        code.label(test)
        code.do("OpBranchConditional", condition().id, body, merge)
        code.label(body)
        yield
        code.do("OpBranch", latch)
        code.label(latch)
        code.instructions += in_latch
        code.do("OpBranch", header)
        code.label(merge)

    def barrier(self, scope: int = 2) -> None:
        """On shared memory. The scope is Workgroup unless it is given."""
        self.code.do("OpControlBarrier", *map(self.editor.uint, (scope, scope, 0x108)))
