"""A parsed SPIR-V module."""

import hashlib
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from spvdbg import limits
from spvdbg.display import Displayed
from spvdbg.errors import MalformedModule
from spvdbg.spirv.folding import folded
from spvdbg.spirv.instruction import Instruction, Operand, parse_listing, unquote
from spvdbg.spirv.types import ENCODINGS, ImageType, Kind, TileShape, Type
from spvdbg.toolchain import spirv_tools
from spvdbg.toolchain.spirv_tools import Version

DECORATING = frozenset({"OpDecorate", "OpMemberDecorate", "OpDecorateId", "OpDecorateString", "OpMemberDecorateString"})
NAMING = frozenset({"OpName", "OpMemberName"})
ACCESS_CHAINS = frozenset({"OpAccessChain", "OpInBoundsAccessChain"})
_GENERATOR_AT, _BOUND_AT = 10, 12
_GENERATIONS_KEPT = 32  # a reduction edits its own results without end


class Module(Displayed):
    """Immutable. A *position* is an index into `instructions`: it names those that have no result id, too."""

    def __init__(
        self,
        instructions: Iterable[Instruction],
        version: Version,
        binary: bytes | None = None,
        spellings: Mapping[int, str] | None = None,
        origins: Mapping[str, Sequence[int | None]] | None = None,
        is_control: bool = False,
    ) -> None:
        self.instructions = tuple(instructions)
        self.version = version
        self._binary = binary
        self._spellings = dict(spellings or {})
        self._header = None if binary is None else struct.unpack_from("<II", binary, _BOUND_AT)
        self.origins = dict(origins or {})
        """By the digest of each module that this one was edited from: every instruction's position there."""
        self._is_control = is_control
        self._types: dict[int, Type] = {}

    @classmethod
    def from_binary(cls, binary: bytes) -> "Module":
        """For bytes that a compiler made. `spvdbg.spirv.reader` checks those that a user brings."""
        return cls(parse_listing(spirv_tools.disassemble(binary)), (binary[6], binary[5]), binary)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self.instructions, self.version, self._binary, self._spellings, self.origins, self._is_control)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Module) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        major, minor = self.version
        return f"<Module {', '.join(self.entry_points)}: SPIR-V {major}.{minor}, {len(self.instructions)} instructions>"

    @property
    def binary(self) -> bytes:
        """The very bytes that were read, if there were any."""
        if self._binary is None:
            self._binary = spirv_tools.assemble(self.text, self.version)
        return self._binary

    @cached_property
    def text(self) -> str:
        return "\n".join(["; SPIR-V", "; Version: {}.{}".format(*self.version), *map(str, self.instructions), ""])

    @cached_property
    def digest(self) -> str:
        """Of all that the binary says, but for the header's word that names its generator."""
        return hashlib.sha256(f"{self.stated_bound} {self.schema} {self._is_control} {self.text}".encode()).hexdigest()

    @property
    def stated_bound(self) -> int:
        """The header's bound on ids."""
        return self._header[0] if self._header else self.bound

    @property
    def generator(self) -> int:
        """The number that the header gives the compiler, from Khronos's registry. 0 if it gives none."""
        return int(struct.unpack_from("<H", self._binary, _GENERATOR_AT)[0]) if self._header and self._binary else 0

    @property
    def schema(self) -> int:
        """The header's reserved word, which must be 0."""
        return self._header[1] if self._header else 0

    def reassembled(self) -> "Module":
        """The same instructions with the assembler's bytes, like every edited copy. It equals none that was read."""
        return Module(self.instructions, self.version, None, self._spellings, self._inherited(self._all), True)

    def edited(self, lines: Iterable[tuple[int | None, Instruction]], version: Version | None = None) -> "Module":
        """A module of these instructions, each given with its position in this one, or None if it is new."""
        listed = list(lines)
        origins = self._inherited([position for position, _ in listed])
        return Module((each for _, each in listed), version or self.version, origins=origins)

    @property
    def _all(self) -> range:
        return range(len(self.instructions))

    def _inherited(self, positions: Sequence[int | None]) -> dict[str, Sequence[int | None]]:
        recent = list(self.origins.items())[-_GENERATIONS_KEPT:]
        older = {digest: [None if at is None else places[at] for at in positions] for digest, places in recent}
        return {**older, self.digest: positions}

    @cached_property
    def complaint(self) -> str | None:
        """The first thing that spirv-val objects to."""
        return spirv_tools.validate(self.binary, self.version)

    @cached_property
    def positions(self) -> dict[int, int]:
        """Where each id is defined."""
        return {each.result: position for position, each in enumerate(self.instructions) if each.result is not None}

    @cached_property
    def bound(self) -> int:
        """Above every id, even one that is used and never defined."""
        return 1 + max((id_ for each in self.instructions for id_ in (each.result or 0, *each.ids)), default=0)

    @cached_property
    def uses(self) -> dict[int, list[int]]:
        """The positions that use each id, as an operand or as their type. What is `non_semantic` uses nothing."""
        found: dict[int, list[int]] = defaultdict(list)
        for position, each in self.semantic():
            for id_ in {*each.ids, *([] if each.type_id is None else [each.type_id])}:
                found[id_].append(position)
        return found

    @cached_property
    def body_start(self) -> int:
        """The position of the first OpFunction."""
        return next((position for position, _ in self.find("OpFunction")), len(self.instructions))

    @cached_property
    def entry_points(self) -> dict[str, int]:
        """The function of each compute entry point, by name."""
        found = (each for _, each in self.find("OpEntryPoint") if each.operands[0] == "GLCompute")
        return {unquote(each.literal_at(2)): each.id_at(1) for each in found}

    @cached_property
    def operations(self) -> frozenset[str]:
        return frozenset(each.operation for each in self.instructions)

    @cached_property
    def capabilities(self) -> frozenset[str]:
        return frozenset(each.literal_at(0) for _, each in self.find("OpCapability"))

    @cached_property
    def names(self) -> dict[int, str]:
        """From OpName, else the friendly ids of the assembly that this was read from."""
        return self._spellings | {each.id_at(0): unquote(each.literal_at(1)) for _, each in self.find("OpName")}

    @cached_property
    def non_semantic(self) -> frozenset[int]:
        """The positions of OpLine, OpNoLine and the instructions of NonSemantic sets. They change no result."""
        sets = {each.result for _, each in self.find("OpExtInstImport") if "NonSemantic." in each.literal_at(0)}
        extended = self.find("OpExtInst", "OpExtInstWithForwardRefsKHR") if sets else ()
        found = [*self.find("OpLine", "OpNoLine"), *(pair for pair in extended if pair[1].operands[0] in sets)]
        return frozenset(position for position, _ in found)

    def semantic(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, Instruction]]:
        """The instructions between two positions, or all of them, less those that are `non_semantic`."""
        listed = enumerate(self.instructions[start:stop], start)
        return ((position, each) for position, each in listed if position not in self.non_semantic)

    def find(self, *opcodes: str) -> Iterator[tuple[int, Instruction]]:
        return ((position, each) for position, each in enumerate(self.instructions) if each.opcode in opcodes)

    def definition(self, id_: int) -> Instruction:
        if id_ not in self.positions:
            raise MalformedModule(f"%{id_} is used but never defined. Run `spvdbg lint` on the shader.")
        return self.instructions[self.positions[id_]]

    def position_in(self, original: "Module", position: int) -> int | None:
        """Where an instruction stands in a module that this one was edited from. None for one that an edit added."""
        if self == original:
            return position
        if (result := self.instructions[position].result) is not None:
            return original.positions.get(result)
        return self.origins[original.digest][position] if original.digest in self.origins else None

    def label(self, id_: int) -> str:
        """How prose refers to an id: `%39 (red_buf0)`."""
        return f"%{id_} ({self.names[id_]})" if self.names.get(id_) else f"%{id_}"

    def decoration(self, id_: int, name: str, member: int | None = None) -> tuple[Operand, ...] | None:
        """The decoration's arguments, which may be none at all; None if it is absent."""
        return self._decorations.get((id_, member, name))

    def decoration_number(self, id_: int, name: str, member: int | None = None) -> int | None:
        arguments = self.decoration(id_, name, member)
        return int(arguments[0]) if arguments else None

    @cached_property
    def _decorations(self) -> dict[tuple[int, int | None, str], tuple[Operand, ...]]:
        found: dict[tuple[int, int | None, str], tuple[Operand, ...]] = {}
        for _, each in self.find("OpDecorate", "OpDecorateId"):
            found[each.id_at(0), None, each.literal_at(1)] = each.operands[2:]
        for _, each in self.find("OpMemberDecorate"):
            found[each.id_at(0), int(each.literal_at(1)), each.literal_at(2)] = each.operands[3:]
        return found

    def constant(self, id_: int) -> int | float | None:
        """A scalar constant's value (a specialisation constant's default), or None for anything else."""
        defined = self.definition(id_)
        if defined.opcode == "OpSpecConstantOp":
            return self._folded.get(id_)
        opcode = defined.opcode.replace("OpSpec", "Op")
        if opcode in ("OpConstantTrue", "OpConstantFalse"):
            return opcode == "OpConstantTrue"
        if opcode == "OpConstantNull" and self.type_of(id_).kind in ("int", "float", "bool"):
            return 0
        if opcode != "OpConstant":
            return None
        literal, type_ = defined.literal_at(0), self.type_of(id_)
        return _parse_float(literal, type_.dtype) if type_.kind.endswith("float") else int(literal, 0)

    @cached_property
    def _folded(self) -> dict[int, int | float | None]:
        """In order, so that no chain of operations is followed by recursion."""
        found = self.__dict__["_folded"] = {}
        for _, each in self.find("OpSpecConstantOp"):
            operation, ids, result = each.literal_at(0), each.ids, each.result or 0
            if operation == "CompositeExtract" and len(each.operands) == 3:
                whole, index = self.definition(each.id_at(1)), int(each.literal_at(2))
                is_listed = whole.opcode.endswith("ConstantComposite") and index < len(whole.ids)
                found[result] = self.constant(whole.ids[index]) if is_listed else None
            elif all(isinstance(self.constant(id_), int) for id_ in ids):
                operands = [(int(self.constant(id_) or 0), self.type_of(id_)) for id_ in ids]
                found[result] = folded(operation, operands, self.type_of(result))
        return found

    def type_of(self, id_: int) -> Type:
        """The type of a value."""
        if (type_id := self.definition(id_).type_id) is None:
            raise MalformedModule(f"%{id_} is used as a value, but is none. Run `spvdbg lint` on the shader.")
        return self.type(type_id)

    def pointee(self, pointer: int) -> Type:
        if (type_ := self.type_of(pointer)).kind != "pointer":
            raise MalformedModule(f"%{pointer} is used as a pointer, but is none. Run `spvdbg lint` on the shader.")
        return type_.element

    def type(self, id_: int, _depth: int = 0) -> Type:
        """The type that an OpType instruction declares."""
        if id_ not in self._types:
            limits.NESTING.check(_depth, f"The type around %{id_}")
            self._types[id_] = self._read_type(id_, _depth + 1)
            limits.NESTING.check(self._types[id_].depth, f"Type %{id_}")
        return self._types[id_]

    def _read_type(self, id_: int, depth: int) -> Type:
        declared = self.definition(id_)

        def holding(kind: Kind, ids: Iterable[int], length: int = 0, storage: str = "") -> Type:
            parts = tuple(self.type(part, depth) for part in ids)
            size = sum(part.packed_bytes for part in parts) * (1 if kind == "struct" else length)
            deepest = max((part.depth for part in parts), default=0)
            return Type(id_, kind, parts=parts, length=length, storage=storage, depth=deepest + 1, packed_bytes=size)

        match declared.opcode, declared.operands:
            case "OpTypeVoid", _:
                return Type(id_, "void")
            case "OpTypeBool", _:
                return Type(id_, "bool", packed_bytes=4)
            case "OpTypeInt", (width, signed):
                return Type(id_, "int", int(width), signed == "1", packed_bytes=int(width) // 8)
            case "OpTypeFloat", (width,):
                return Type(id_, "float", int(width), packed_bytes=int(width) // 8)
            case "OpTypeFloat", (width, str(encoding)) if encoding in ENCODINGS:
                return Type(
                    id_, "encoded-float", int(width), packed_bytes=int(width) // 8, encoding=ENCODINGS[encoding]
                )
            case "OpTypeCooperativeMatrixKHR" | "OpTypeCooperativeMatrixNV", (int(element), int(), int(), int(), *_):
                scope, rows, columns, *use = (self._count(each, depth) for each in declared.ids[1:])
                tile = TileShape(rows, columns, scope, use[0] if use else None)
                return replace(holding("cooperative-matrix", [element]), tile=tile)
            case "OpTypeTensorLayoutNV" | "OpTypeTensorViewNV", (int(count), *_):
                rank, integer = self._count(count, depth), self.type_of(count).id
                return holding("tensor", [integer], 5 * rank + 1 if "Layout" in declared.opcode else 2 * rank + 4)
            case "OpTypeVector", (int(element), count):
                return holding("vector", [element], int(count))
            case "OpTypeVectorIdEXT", (int(element), int(count)):
                return holding("vector", [element], self._count(count, depth))
            case "OpTypeMatrix", (int(column), count):
                return holding("matrix", [column], int(count))
            case "OpTypeArray", (int(element), int(count)):
                return holding("array", [element], self._count(count, depth))
            case "OpTypeRuntimeArray", (int(element),):
                return holding("runtime-array", [element])
            case "OpTypeImage", (int(sampled), str(dim), _, arrayed, multisampled, use, str(format_), *_):
                dtype = self.type(sampled, depth).dtype
                image = ImageType(dim, arrayed == "1", multisampled == "1", use == "2", format_, dtype)
                return Type(id_, "image", image=image)
            case "OpTypeSampledImage", (int(image_id),):
                return Type(id_, "sampled-image", image=self.type(image_id, depth).image)
            case "OpTypeSampler", _:
                return Type(id_, "sampler")
            case "OpTypeStruct", _:
                return holding("struct", declared.ids)
            case "OpTypePointer", ("PhysicalStorageBuffer", _):  # may point to itself
                return Type(id_, "address", 64, storage="PhysicalStorageBuffer", packed_bytes=8)
            case "OpTypePointer", (str(storage), int(pointee)):
                return holding("pointer", [pointee], storage=storage)
        if not declared.opcode.startswith("OpType"):
            raise MalformedModule(f"%{id_} is used as a type, but is none. Run `spvdbg lint` on the shader.")
        return Type(id_, "other")

    def _count(self, count: int, depth: int) -> int:
        """0 when an OpSpecConstantOp on vectors computes it."""
        if self.type(self.definition(count).type_id or count, depth).kind != "int":
            raise MalformedModule(f"The size %{count} is no integer. Run `spvdbg lint` on the shader.")
        return int(self.constant(count) or 0)


def _parse_float(literal: str, dtype: str) -> float:
    if "x" not in literal:
        return float(literal)
    # spirv-dis spells inf and NaN as hex floats with the exponent just past the type's largest.
    mantissa, _, exponent = literal.partition("p")
    if dtype == "float8_e4m3fn":  # It has no infinity.
        return float.fromhex(literal) if abs(float.fromhex(literal)) <= 448 else math.nan
    if int(exponent) < {"float16": 16, "float8_e5m2": 16, "float64": 1024}.get(dtype, 128):
        return float.fromhex(literal)
    return math.nan if "." in mantissa else math.copysign(math.inf, float.fromhex(mantissa))
