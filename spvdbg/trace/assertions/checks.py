"""Adds the checks to a shader.

A failure is noted in private variables, without a branch, and each invocation writes to the log once, as it ends.
That keeps the shader quick to compile and to run, and one invocation in a loop can't fill the log.
"""

import re
from functools import lru_cache

from spvdbg.errors import SpvdbgError
from spvdbg.rewrite.instrument.instrumenter import Instrumenter, body_of
from spvdbg.spirv.analysis.images import ON_ONE_TEXEL, images_used, texel_access
from spvdbg.spirv.analysis.pointers import (
    Index,
    PointerPath,
    accessed,
    follow,
    is_access,
    is_pointer,
    member_of,
    offset_of,
    stride_of,
    written_value,
)
from spvdbg.spirv.builtins import load_builtin
from spvdbg.spirv.editor import Code
from spvdbg.spirv.instruction import Instruction
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import laid_out_bytes, reflect
from spvdbg.spirv.texel_bounds import TexelBounds
from spvdbg.trace.assertions import log
from spvdbg.trace.assertions.guard import Chain, guard_access
from spvdbg.trace.assertions.log import Check, Checked, Kind

# These only pass a value on, so a NaN never starts at one.
_MOVES = ("OpPhi", "OpSelect", "OpComposite", "OpVectorShuffle", "OpCopy", "OpFConvert", "OpFNegate", "OpUndef")
_OVERFLOWING = re.compile(
    r"OpF(Add|Sub|Mul|Div|Convert)|OpConvert[SU]ToF|OpDot|OpVectorTimesScalar|Fma|Exp2?|Pow|Sinh|Cosh|Ldexp"
)
_DEVICE_SCOPE, _QUEUE_FAMILY_SCOPE = 1, 5


@lru_cache(maxsize=512)
def with_assertions(module: Module, entry: str, binding: int, *, bounds: bool = True) -> Checked:
    """A bad load gives 0, and a bad store or atomic is skipped.

    A NaN fails when it is stored to a buffer, and an overflow to shared memory too.
    Without `bounds`, only NaNs are checked.
    """
    if any(each.binding == binding and not each.set for each in reflect(module, entry).bindings):
        raise SpvdbgError(f"{entry} uses binding {binding} itself. Give the assertions a binding that is free.")
    checker = _Checker(module, entry, binding, ("nan", "overflow") if bounds else ("nan",))
    for position, instruction in body_of(module, entry):
        checker.check_floats(position, instruction)
        if bounds:
            checker.check_bounds(position, instruction)
    checker.report_at_end()
    return Checked(checker.build(), module, entry, tuple(checker.checks))


class _Checker(Instrumenter):
    def __init__(self, module: Module, entry: str, binding: int, float_kinds: tuple[Kind, ...]) -> None:
        super().__init__(module, entry, binding)
        self.checks: list[Check] = []
        self._prologue = Code(self)
        self._lengths: dict[int, int] = {}
        self._origins = {kind: self.private() for kind in float_kinds}
        kinds: tuple[Kind, ...] = ("out-of-bounds", *float_kinds)
        self._counts = {kind: self.private() for kind in kinds}
        self._details = {kind: [self.private() for _ in range(4)] for kind in kinds}
        self._notes = {kind: self._note_function(kind) for kind in kinds}

    def _note_function(self, kind: Kind) -> int:
        with self.function(self.void, [self.truth, *[self.word] * 4]) as (function, code, (failed, *details)):
            count = self.load(code, self._counts[kind])
            none_yet = code.value("OpIEqual", self.truth, count, self.uint(0))
            for private, detail in zip(self._details[kind], details, strict=True):
                self.store_if(code, none_yet, private, detail)
            self.store_if(code, failed, self._counts[kind], code.value("OpIAdd", self.word, count, self.uint(1)))
        return function

    def _note(self, code: Code, check: Check, failed: int, index: tuple[int, int], detail: int) -> None:
        number = self.uint(len(self.checks))
        code.value("OpFunctionCall", self.void, self._notes[check.kind], failed, number, *index, detail)
        self.checks.append(check)

    def check_floats(self, position: int, instruction: Instruction) -> None:
        result, value = instruction.result, written_value(instruction)
        if result and instruction.type_id and self._is_float(result):
            if not instruction.opcode.startswith(_MOVES):
                self._note_origin("nan", position, self._has("nan", self.after(position), result))
            if "overflow" in self._origins and _OVERFLOWING.fullmatch(instruction.operation):
                code, operands = self.after(position), filter(self._is_float, instruction.arguments)
                is_given = (self._has("overflow", code, each) for each in operands)
                are_finite = [code.value("OpLogicalNot", self.truth, each) for each in is_given]
                is_made = self.fold(
                    code, "OpLogicalAnd", self.truth, [self._has("overflow", code, result), *are_finite]
                )
                self._note_origin("overflow", position, is_made)
        if value and self._is_float(value) and (pointer := self._written(instruction)):
            # Whoever takes an infinity out of shared memory has not made it.
            kinds = [kind for kind in self._origins if (pointer.is_shared if kind == "overflow" else pointer.is_buffer)]
            if kinds:
                self._check_store(position, pointer, value, kinds)

    def _written(self, store: Instruction) -> PointerPath | None:
        """Of several images that it may write, the first."""
        if images := images_used(self.module).get(store):
            return PointerPath(images[0], "Image", (), texel_access(self.module, store))
        return accessed(self.module, store)

    def _check_store(self, position: int, pointer: PointerPath, value: int, kinds: list[Kind]) -> None:
        code = self.before(position)
        index = next((step.id for step in pointer.indices if step.within.kind != "struct"), None)
        index = pointer.texel.coordinates if pointer.texel else index
        words = (self.uint(0), self.uint(0)) if index is None else self.index_words(code, index)
        for kind in kinds:
            origin, failed = self.load(code, self._origins[kind]), self._has(kind, code, value)
            if kind == "overflow":  # A mask's -inf is a constant, which no instruction has made.
                is_made = code.value("OpINotEqual", self.truth, origin, self.uint(0))
                failed = code.value("OpLogicalAnd", self.truth, failed, is_made)
            self._note(
                code, Check(kind, position, pointer.root, index, "x" if pointer.texel else ""), failed, words, origin
            )

    def _note_origin(self, kind: Kind, position: int, is_made: int) -> None:
        code = self.after(position)
        none_yet = code.value("OpIEqual", self.truth, self.load(code, self._origins[kind]), self.uint(0))
        self.store_if(
            code, code.value("OpLogicalAnd", self.truth, none_yet, is_made), self._origins[kind], self.uint(position)
        )

    def _is_float(self, value: int) -> bool:
        return self.module.type_of(value).scalar.kind == "float"

    def _has(self, kind: Kind, code: Code, value: int) -> int:
        """A NaN or an infinity, by its bits: a driver may assume that there are none, and fold OpIsNan away."""
        type_, lanes = self.module.type_of(value), []
        for low, high in self.words(code, value, type_):
            top, infinity = low, 0x7F800000
            if type_.scalar.width == 64:
                any_low = code.glsl("UMin", self.word, low, self.uint(1))
                top, infinity = code.value("OpBitwiseOr", self.word, high, any_low), 0x7FF00000
            magnitude = code.value("OpBitwiseAnd", self.word, top, self.uint(0x7FFFFFFF))
            lanes.append(
                code.value(
                    "OpUGreaterThan" if kind == "nan" else "OpIEqual", self.truth, magnitude, self.uint(infinity)
                )
            )
        return self.fold(code, "OpLogicalOr", self.truth, lanes)

    def check_bounds(self, position: int, access: Instruction) -> None:
        module = self.module
        if access.opcode in ON_ONE_TEXEL:
            self._check_texel(position, access)
        if not is_access(access) and access.opcode not in ("OpCopyMemory", "OpExtInst"):
            return
        paths = {id_: follow(module, id_) for id_ in access.ids if is_pointer(module, id_)}
        pointers = {id_: each for id_, each in paths.items() if each.storage != "UniformConstant"}
        tests: list[int] = []
        chains = {id_: self._checked_chain(position, pointer, tests) for id_, pointer in pointers.items()}
        if tests:
            in_range = self.fold(self.before(position), "OpLogicalAnd", self.truth, tests)
            guard_access(self, position, chains, in_range)

    def _check_texel(self, position: int, access: Instruction) -> None:
        """Vulkan discards a write outside an image, so that is no failure. An atomic is left to the driver."""
        texel, images = texel_access(self.module, access), images_used(self.module).get(access)
        if not (texel and images) or (access.opcode == "OpImageWrite" and texel.type.dim != "Buffer"):
            return
        code = self.instead(position)
        bounds = TexelBounds(self, code, access)
        for axis, index, length in bounds.axes:
            check = Check("out-of-bounds", position, images[0], texel.coordinates, axis)
            self._in_range(code, check, (index, self.uint(0)), length)
        if access.opcode in ("OpImageRead", "OpImageFetch"):
            bounds.read_or_zero()
        else:
            code.instructions.append(access)

    def _checked_chain(self, position: int, pointer: PointerPath, tests: list[int]) -> Chain:
        """Adds a test of each doubtful index to `tests`."""
        code, chain = self.before(position), [(pointer.root, self.module.type_of(pointer.root).id)]
        for step in pointer.indices:
            index = step.id, self.module.type_of(step.id).id
            if self._needs_check(pointer, step):
                words, length = self.index_words(code, step.id), self._length(code, pointer, step)
                tests.append(
                    self._in_range(code, Check("out-of-bounds", position, pointer.root, step.id), words, length)
                )
                # Clamped as well as guarded: a driver that sees a loop's counter index an array may take the
                # array's length for the loop's, and lavapipe 22.3 then loses the count of failures.
                last = code.value("OpISub", self.word, length, self.uint(1))
                index = code.glsl("UMin", self.word, words[0], last), self.word
            chain.append(index)
        return chain

    def _needs_check(self, pointer: PointerPath, step: Index) -> bool:
        if step.within.kind == "runtime-array":  # its length can be asked only of the block around it
            return pointer.indices[1:2] == (step,) and pointer.indices[0].within.kind == "struct"
        index = self.module.constant(step.id)
        return step.within.kind not in ("struct", "cooperative-matrix") and (
            index is None or not 0 <= index < step.within.length
        )

    def _in_range(self, code: Code, check: Check, index: tuple[int, int], length: int) -> int:
        low, high = index
        fits = code.value("OpULessThan", self.truth, low, length)
        if high != self.uint(0):
            fits = code.value("OpLogicalAnd", self.truth, fits, code.value("OpIEqual", self.truth, high, self.uint(0)))
        self._note(code, check, code.value("OpLogicalNot", self.truth, fits), index, length)
        return fits

    def _length(self, code: Code, pointer: PointerPath, step: Index) -> int:
        module, array = self.module, step.within
        if array.kind == "array":  # by its id, as it may be a specialisation constant
            return self.index_words(code, module.definition(array.id).id_at(1))[0]
        if array.kind != "runtime-array":
            return self.uint(array.length)
        if module.positions[pointer.root] > module.body_start:
            return self._runtime_length(code, pointer)
        if pointer.root not in self._lengths:
            self._lengths[pointer.root] = self.private()
            self._prologue.do("OpStore", self._lengths[pointer.root], self._runtime_length(self._prologue, pointer))
        return self.load(code, self._lengths[pointer.root])

    def _runtime_length(self, code: Code, pointer: PointerPath) -> int:
        module, array = self.module, pointer.indices[1].within
        bound = code.value("OpArrayLength", self.word, pointer.root, str(member_of(module, pointer.indices[0])))
        binding = module.decoration_number(pointer.root, "Binding")
        if binding is None or binding >= log.SIZED_BINDINGS:
            return bound
        size = self.load(code, self.log_at(code, self.uint(log.SIZES + binding)))
        stride, start = stride_of(module, array, True), self.uint(offset_of(module, pointer.indices[0], True))
        padding = max(0, stride - laid_out_bytes(module, array.element))  # which the last element can do without
        end = code.glsl("UMax", self.word, code.value("OpIAdd", self.word, size, self.uint(padding)), start)
        stated = code.value("OpUDiv", self.word, code.value("OpISub", self.word, end, start), self.uint(stride))
        unknown = code.value("OpIEqual", self.truth, size, self.uint(log.UNKNOWN_SIZE))
        return code.value("OpSelect", self.word, unknown, bound, stated)

    def report_at_end(self) -> None:
        with self.new_entry() as code:
            code.instructions += self._prologue.instructions
            self.call_shader(code)
            for kind, private in self._counts.items():
                count = self.load(code, private)
                with code.only_if(code.value("OpINotEqual", self.truth, count, self.uint(0))):
                    self._add_to_total(code, count)
                    self._write_record(code, kind)

    def _add_to_total(self, code: Code, count: int) -> None:
        total = code.value("OpIAdd", self.word, self._atomic(code, "OpAtomicIAdd", log.TOTAL_LOW, count), count)
        with code.only_if(code.value("OpULessThan", self.truth, total, count)):
            self._atomic(code, "OpAtomicIAdd", log.TOTAL_HIGH, self.uint(1))

    def _write_record(self, code: Code, kind: Kind) -> None:
        def if_room(claimed: int) -> int:
            return code.value("OpULessThan", self.truth, claimed, self.uint(log.CAPACITY))

        # Looking first keeps the counter from ever wrapping round to the first records.
        with code.only_if(if_room(self._atomic(code, "OpAtomicLoad", log.CLAIMED))):
            slot = self._atomic(code, "OpAtomicIAdd", log.CLAIMED, self.uint(1))
            with code.only_if(if_room(slot)):
                start = code.value("OpIMul", self.word, slot, self.uint(log.RECORD_WORDS))
                record = [
                    self.load(code, self.log_at(code, self.uint(log.GENERATION))),
                    *(self.load(code, private) for private in self._details[kind]),
                    *load_builtin(self, code, "WorkgroupId"),
                    *load_builtin(self, code, "LocalInvocationId"),
                ]
                for offset, word in enumerate(record, log.RECORDS):
                    code.do(
                        "OpStore", self.log_at(code, code.value("OpIAdd", self.word, start, self.uint(offset))), word
                    )

    def _atomic(self, code: Code, opcode: str, index: int, *operands: int) -> int:
        # Under the Vulkan memory model, Device scope needs a further feature.
        modelled = any(name.startswith("VulkanMemoryModel") for name in self.module.capabilities)
        scope = self.uint(_QUEUE_FAMILY_SCOPE if modelled else _DEVICE_SCOPE)
        return code.value(opcode, self.word, self.log_at(code, self.uint(index)), scope, self.uint(0), *operands)
