"""Builds a changed copy of a module. Ids that exist keep their numbers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from spvdbg.spirv.debug.records import records_of
from spvdbg.spirv.instruction import Instruction, Operand, quote
from spvdbg.spirv.module import DECORATING, NAMING, Module
from spvdbg.spirv.types import ENCODINGS, Type

# The sections that come before types, constants and variables, in the order that SPIR-V demands.
_SECTIONS = (
    {"OpCapability"},
    {"OpExtension"},
    {"OpExtInstImport"},
    {"OpMemoryModel"},
    {"OpEntryPoint"},
    {"OpExecutionMode", "OpExecutionModeId"},
    {"OpString", "OpSource", "OpSourceContinued", "OpSourceExtension"},
    NAMING,
    {"OpModuleProcessed"},
    DECORATING | {"OpDecorationGroup", "OpGroupDecorate", "OpGroupMemberDecorate"},
)
_SECTION_OF = {opcode: index for index, opcodes in enumerate(_SECTIONS) for opcode in opcodes}
ORDERS_ALL_MEMORY = 0x8 | 0x40 | 0x100  # AcquireRelease, UniformMemory, WorkgroupMemory
_ORDERS_IMAGES = 0x800
_WIDTH_CAPABILITY = {
    ("OpTypeInt", "8"): "Int8",
    ("OpTypeInt", "16"): "Int16",
    ("OpTypeInt", "64"): "Int64",
    ("OpTypeFloat", "16"): "Float16",
    ("OpTypeFloat", "64"): "Float64",
}
_Line = tuple[int | None, Instruction]
"""With its position in the original, unless it is new."""


def width_capability(declaration: Instruction) -> str | None:
    """The capability that arithmetic on this OpTypeInt or OpTypeFloat needs."""
    if not declaration.operands or declaration.operands[-1] in ENCODINGS:
        return None
    return _WIDTH_CAPABILITY.get((declaration.opcode, str(declaration.operands[0])))


class Code:
    """New instructions at one place in a function."""

    def __init__(self, editor: "Editor") -> None:
        self._editor = editor
        self.instructions: list[Instruction] = []

    def value(self, opcode: str, type_id: int, *operands: Operand, result: int | None = None) -> int:
        result = result or self._editor.new_id()
        self.instructions.append(Instruction(opcode, result, type_id, operands))
        return result

    def glsl(self, name: str, type_id: int, *operands: Operand, result: int | None = None) -> int:
        return self.value("OpExtInst", type_id, self._editor.glsl_import(), name, *operands, result=result)

    def do(self, opcode: str, *operands: Operand) -> None:
        self.instructions.append(Instruction(opcode, None, None, operands))

    def label(self, label: int) -> None:
        """Splits the block that this code is in."""
        self._editor.splits.add(label)
        self.instructions.append(Instruction("OpLabel", label))

    def new_block(self) -> int:
        """Goes on in a block of its own, whose label a phi can name."""
        label = self._editor.new_id()
        self.do("OpBranch", label)
        self.label(label)
        return label

    @contextmanager
    def only_if(self, condition: int) -> Iterator[int]:
        """What is added in the `with` block runs only under the condition. Gives that block's label."""
        taken, merge = self._editor.new_id(), self._editor.new_id()
        self.do("OpSelectionMerge", merge, "None")
        self.do("OpBranchConditional", condition, taken, merge)
        self.label(taken)
        yield taken
        self.do("OpBranch", merge)
        self.label(merge)

    def barrier(self) -> None:
        workgroup = self._editor.uint(2)
        images = _ORDERS_IMAGES if "OpImageWrite" in self._editor.module.operations else 0
        self.do("OpControlBarrier", workgroup, workgroup, self._editor.uint(ORDERS_ALL_MEMORY | images))


class Editor:
    """Positions always refer to the original module, so changes can be made in any order.

    New code may split a block with labels of its own: the phis that named the block are put right.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self._next_id = module.bound
        self._before: dict[int, Code] = defaultdict(lambda: Code(self))
        self._after: dict[int, Code] = defaultdict(lambda: Code(self))
        self._instead: dict[int, Code] = {}
        self.splits: set[int] = set()
        self._added: list[Instruction] = []
        self._shared: dict[Hashable, int] = {}
        self._declared = {
            each._replace(result=None): each.result or 0 for each in reversed(module.instructions[: module.body_start])
        }

    def new_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def before(self, position: int) -> Code:
        return self._before[position]

    def after(self, position: int) -> Code:
        return self._after[position]

    def instead(self, position: int) -> Code:
        """Removes an instruction, and takes what stands in its place."""
        self._instead[position] = Code(self)
        return self._instead[position]

    def replace(self, position: int, *instructions: Instruction) -> None:
        self.instead(position).instructions += instructions

    def current(self, position: int) -> Instruction:
        """An instruction as changed so far, if it was changed into exactly one."""
        changed = self._instead[position].instructions if position in self._instead else []
        return changed[0] if len(changed) == 1 else self.module.instructions[position]

    def declare(self, opcode: str, *operands: Operand, type_id: int | None = None, fresh: bool = False) -> int:
        """A type, constant or import. One that exists is reused, unless a `fresh` one is needed for decorating."""
        shape = Instruction(opcode, None, type_id, operands)
        if not fresh and shape in self._declared:
            return self._declared[shape]
        result = self.new_id()
        self._added.append(shape._replace(result=result))
        if not fresh:
            self._declared[shape] = result
        if capability := width_capability(shape):
            self.require("OpCapability", capability)
        return result

    def require(self, opcode: str, *operands: Operand) -> None:
        """A capability, extension, name or decoration, unless the module has it."""
        if (line := Instruction(opcode, None, None, operands)) not in self._declared:
            self._declared[line] = 0
            self._added.append(line)

    def once(self, key: Hashable, make: Callable[[], int]) -> int:
        """Something that several edits share, made by the first that asks for it."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def glsl_import(self) -> int:
        return self.declare("OpExtInstImport", quote("GLSL.std.450"))

    def int_type(self, width: int = 32, signed: bool = False) -> int:
        return self.declare("OpTypeInt", str(width), str(int(signed)))

    def bool_type(self) -> int:
        return self.declare("OpTypeBool")

    def pointer_type(self, storage: str, pointee: int) -> int:
        return self.declare("OpTypePointer", storage, pointee)

    def vector_of(self, scalar: int, lanes: int) -> int:
        return scalar if lanes == 1 else self.declare("OpTypeVector", scalar, str(lanes))

    def constant(self, type_id: int, value: int | float | str, lanes: int = 1) -> int:
        """A constant of a scalar type, or a vector with that value in each lane."""
        scalar = self.declare("OpConstant", str(value), type_id=type_id)
        if lanes == 1:
            return scalar
        return self.declare("OpConstantComposite", *[scalar] * lanes, type_id=self.vector_of(type_id, lanes))

    def splat(self, type_: Type, value: int | float | str) -> int:
        return self.constant(type_.scalar.id, value, type_.lanes)

    def uint(self, value: int) -> int:
        return self.constant(self.int_type(), value)

    def null(self, type_id: int) -> int:
        return self.declare("OpConstantNull", type_id=type_id)

    def global_variable(self, storage: str, pointee: int) -> int:
        """A new variable, listed by the entry points if this SPIR-V version asks for that."""
        pointer = self.pointer_type(storage, pointee)
        variable = self.declare("OpVariable", storage, type_id=pointer, fresh=True)
        if storage == "Input" or self.module.version >= (1, 4):
            self.list_in_interface(variable)
        return variable

    def storage_buffer(self, element: int, stride: int, binding: int) -> int:
        """A new buffer in set 0: a struct around a runtime array."""
        if self.module.version < (1, 3):
            self.require("OpExtension", quote("SPV_KHR_storage_buffer_storage_class"))
        array = self.declare("OpTypeRuntimeArray", element, fresh=True)
        block = self.declare("OpTypeStruct", array, fresh=True)
        variable = self.global_variable("StorageBuffer", block)
        self.require("OpDecorate", array, "ArrayStride", str(stride))
        self.require("OpMemberDecorate", block, "0", "Offset", "0")
        self.require("OpDecorate", block, "Block")
        self.require("OpDecorate", variable, "DescriptorSet", "0")
        self.require("OpDecorate", variable, "Binding", str(binding))
        return variable

    def list_in_interface(self, variable: int) -> None:
        for position, _ in self.module.find("OpEntryPoint"):
            if variable not in (entry := self.current(position)).operands:
                self.replace(position, entry._replace(operands=(*entry.operands, variable)))

    def add_function(self) -> Code:
        """A place for whole functions, after the last one."""
        return self.after(len(self.module.instructions) - 1)

    def build(self) -> Module:
        head = [line for position in range(self.module.body_start) for line in self._at(position)]
        head += [(None, each) for each in self._added]
        head.sort(key=lambda line: _SECTION_OF.get(line[1].opcode, len(_SECTIONS)))
        lines = self._without_stale_records([*head, *self._body()])
        gone = self.module.positions.keys() - {each.result for _, each in lines}
        annotating = DECORATING | NAMING
        return self.module.edited(
            (origin, each) for origin, each in lines if not (each.opcode in annotating and each.operands[0] in gone)
        )

    def _without_stale_records(self, lines: list[_Line]) -> list[_Line]:
        """Debug information goes with the value that it describes. All of it goes if a declaration of its changes."""
        module, records = self.module, records_of(self.module)
        described = [(origin, each) for origin, each in lines if records.kind(each)] if module.non_semantic else []
        if not described:
            return lines
        now = {each.result: each for _, each in lines}
        stale = set()
        for origin, record in described:
            for id_ in filter(module.positions.__contains__, record.ids):
                was, edited = module.definition(id_), now.get(id_)
                if module.positions[id_] < module.body_start and was.opcode != "OpVariable" and edited != was:
                    return [line for line in lines if not records.kind(line[1])]
                if edited is None or edited.type_id != was.type_id:
                    stale.add(origin)
        return [(origin, each) for origin, each in lines if origin not in stale or not records.kind(each)]

    def _at(self, position: int) -> Iterator[_Line]:
        original = self.module.instructions[position]
        if position in self._before:
            yield from ((None, each) for each in self._before[position].instructions)
        if position in self._instead:
            yield from ((position if each == original else None, each) for each in self._instead[position].instructions)
        else:
            yield position, original
        if position in self._after:
            yield from ((None, each) for each in self._after[position].instructions)

    def _body(self) -> list[_Line]:
        lines: list[_Line] = []
        last_part: dict[int, int] = {}
        old_phis: list[int] = []
        block = 0
        for position in range(self.module.body_start, len(self.module.instructions)):
            original = self.module.instructions[position]
            for origin, each in self._at(position):
                if each.opcode == "OpLabel" and each.result in self.module.positions:
                    block = each.result or 0
                elif each.result in self.splits and original.opcode != "OpFunctionEnd":
                    last_part[block] = each.result or 0
                elif each.opcode == "OpPhi" and original.opcode == "OpPhi":
                    old_phis.append(len(lines))
                lines.append((origin, each))
        for index in old_phis if last_part else ():
            origin, phi = lines[index]
            lines[index] = origin, phi.renumbered(last_part)
        return lines
