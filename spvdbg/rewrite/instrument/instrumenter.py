"""An editor that knows the pieces which instrumented shaders are made of.

New control flow goes only into new functions. The shader's own blocks are never split, so its loops,
selections and phis stay valid as they are.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spvdbg.spirv.analysis.flow import flow_of
from spvdbg.spirv.analysis.pointers import PointerPath, offset_of, stride_of
from spvdbg.spirv.editor import Code, Editor
from spvdbg.spirv.instruction import Instruction, quote
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect
from spvdbg.spirv.types import Type


def is_numeric(type_: Type) -> bool:
    """A scalar or a vector."""
    return type_.scalar.kind in ("int", "float", "bool")


def body_of(module: Module, entry: str) -> Iterator[tuple[int, Instruction]]:
    """The instructions in the blocks of an entry point, and of all that it calls."""
    for function in flow_of(module).reachable_from(reflect(module, entry).function):
        yield from module.semantic(function.entry.start, function.end)


class Instrumenter(Editor):
    """Adds a storage buffer, the log, whose elements are `lanes` 32-bit words each."""

    def __init__(self, module: Module, entry: str, binding: int, lanes: int = 1) -> None:
        super().__init__(module)
        self.entry = entry
        self.word = self.int_type()
        self.truth = self.bool_type()
        self.void = self.declare("OpTypeVoid")
        self.element = self.vector_of(self.word, lanes)
        self._function = reflect(module, entry).function
        self._entry_point = next(
            position
            for position, each in module.find("OpEntryPoint")
            if each.operands[:3] == ("GLCompute", self._function, quote(entry))
        )
        self._privates: list[int] = []
        self._log = self.storage_buffer(self.element, 4 * lanes, binding)

    def log_at(self, code: Code, index: int) -> int:
        """A pointer to the log's element whose number is in the id `index`."""
        pointer = self.pointer_type("StorageBuffer", self.element)
        return code.value("OpAccessChain", pointer, self._log, self.uint(0), index)

    def private(self) -> int:
        """A word of each invocation's own, which starts at 0."""
        self._privates.append(self.global_variable("Private", self.word))
        return self._privates[-1]

    def load(self, code: Code, pointer: int) -> int:
        return code.value("OpLoad", self.word, pointer)

    def store_if(self, code: Code, condition: int, pointer: int, word: int) -> None:
        code.do("OpStore", pointer, code.value("OpSelect", self.word, condition, word, self.load(code, pointer)))

    def split(self, code: Code, vector: int, lanes: int, scalar: int | None = None) -> list[int]:
        if lanes == 1:
            return [vector]
        return [code.value("OpCompositeExtract", scalar or self.word, vector, str(lane)) for lane in range(lanes)]

    def words(self, code: Code, value: int, type_: Type) -> list[tuple[int, int]]:
        """The low and the high word of each lane. Narrow types are widened to 32 bits, and then the high one is 0."""
        scalar, lanes = type_.scalar, type_.lanes
        if scalar.width == 64:
            pair = self.vector_of(self.word, 2)
            pairs = [code.value("OpBitcast", pair, lane) for lane in self.split(code, value, lanes, scalar.id)]
            return [(low, high) for low, high in (self.split(code, each, 2) for each in pairs)]
        wide = self.vector_of(self.word, lanes)
        if scalar.kind == "bool":
            value = code.value("OpSelect", wide, value, *(self.constant(self.word, bit, lanes) for bit in (1, 0)))
        elif scalar.kind == "int" and scalar.width < 32:
            value = code.value("OpSConvert" if scalar.signed else "OpUConvert", wide, value)
        elif scalar.id != self.word:
            if scalar.width < 32:
                value = code.value("OpFConvert", self.vector_of(self.declare("OpTypeFloat", "32"), lanes), value)
            value = code.value("OpBitcast", wide, value)
        return [(low, self.uint(0)) for low in self.split(code, value, lanes)]

    def from_words(self, code: Code, words: Sequence[tuple[int, int]], type_: Type, result: int) -> None:
        """Undoes `words`."""
        scalar = type_.scalar

        def whole(lanes: list[int], element: int) -> int:
            if len(lanes) == 1:
                return lanes[0]
            return code.value("OpCompositeConstruct", self.vector_of(element, len(lanes)), *lanes)

        if scalar.width == 64:
            lanes = [code.value("OpBitcast", scalar.id, whole(list(pair), self.word)) for pair in words]
            code.value("OpCopyObject", type_.id, whole(lanes, scalar.id), result=result)
            return
        wide = whole([low for low, _ in words], self.word)
        if scalar.kind == "bool":
            code.value("OpINotEqual", type_.id, wide, self.constant(self.word, 0, type_.lanes), result=result)
        elif scalar.width == 32:
            code.value("OpCopyObject" if scalar.id == self.word else "OpBitcast", type_.id, wide, result=result)
        elif scalar.kind == "int":
            code.value("OpSConvert", type_.id, wide, result=result)
        else:
            floats = code.value("OpBitcast", self.vector_of(self.declare("OpTypeFloat", "32"), type_.lanes), wide)
            code.value("OpFConvert", type_.id, floats, result=result)

    def index_words(self, code: Code, index: int) -> tuple[int, int]:
        return self.words(code, index, self.module.type_of(index))[0]

    def byte_offset(self, code: Code, pointer: PointerPath) -> int:
        """A word that says how far into its variable a pointer leads."""
        fixed, terms = 0, []
        for index in pointer.indices:
            if index.within.kind == "struct":
                fixed += offset_of(self.module, index, pointer.is_buffer)
            else:
                stride = self.uint(stride_of(self.module, index.within, pointer.is_buffer))
                terms.append(code.value("OpIMul", self.word, self.index_words(code, index.id)[0], stride))
        return self.fold(code, "OpIAdd", self.word, [self.uint(fixed), *terms])

    def fold(self, code: Code, opcode: str, type_id: int, values: Sequence[int]) -> int:
        total = values[0]
        for value in values[1:]:
            total = code.value(opcode, type_id, total, value)
        return total

    @contextmanager
    def function(self, returns: int, parameter_types: Sequence[int]) -> Iterator[tuple[int, Code, list[int]]]:
        """A new function's id, code and parameters. One that returns a value must end with OpReturnValue."""
        code = Code(self)
        id_ = code.value("OpFunction", returns, "None", self.declare("OpTypeFunction", returns, *parameter_types))
        parameters = [code.value("OpFunctionParameter", each) for each in parameter_types]
        code.label(self.new_id())
        yield id_, code, parameters
        if returns == self.void:
            code.do("OpReturn")
        code.do("OpFunctionEnd")
        self.add_function().instructions += code.instructions

    @contextmanager
    def new_entry(self) -> Iterator[Code]:
        """The function that takes the entry point's place. Make it last: it sets each `private` to 0."""
        with self.function(self.void, ()) as (wrapper, code, _):
            for private in self._privates:
                code.do("OpStore", private, self.uint(0))
            yield code
        for position, each in self.module.find("OpEntryPoint", "OpExecutionMode", "OpExecutionModeId"):
            if position == self._entry_point or each.operands[0] == self._function:
                self.replace(position, self.current(position).renumbered({self._function: wrapper}))
            else:  # another entry point could share instrumented functions, and lack what they need
                self.replace(position)

    def call_shader(self, code: Code) -> None:
        code.value("OpFunctionCall", self.void, self._function)
