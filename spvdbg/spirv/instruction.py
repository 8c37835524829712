"""One line of `spirv-dis --raw-id`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from spvdbg.errors import MalformedModule

Operand = int | str
"""An int is an id. A str is a literal, spelled as spirv-dis spells it: `64`, `Workgroup`, `"main"`."""

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\n|[^\s"]+', re.DOTALL)


class Instruction(NamedTuple):
    opcode: str
    result: int | None = None
    type_id: int | None = None
    operands: tuple[Operand, ...] = ()

    def __str__(self) -> str:
        words = [self.opcode] if self.result is None else [f"%{self.result} =", self.opcode]
        if self.type_id is not None:
            words.append(f"%{self.type_id}")
        words += [f"%{operand}" if isinstance(operand, int) else operand for operand in self.operands]
        return " ".join(words)

    @property
    def ids(self) -> tuple[int, ...]:
        """The operands that are ids, in order. The result's type is not among them."""
        return tuple(operand for operand in self.operands if isinstance(operand, int))

    @property
    def operation(self) -> str:
        """The opcode, or for an extended instruction its own name: `Pow`."""
        return str(self.operands[1]) if self.opcode == "OpExtInst" else self.opcode

    @property
    def arguments(self) -> tuple[int, ...]:
        """The ids that the operation works on, which leaves out an extended instruction's set."""
        return self.ids[1:] if self.opcode == "OpExtInst" else self.ids

    def id_at(self, index: int) -> int:
        if index >= len(self.operands) or not isinstance(operand := self.operands[index], int):
            raise MalformedModule(f"`{self}` needs an id as operand {index + 1}. Run `spvdbg lint` on the shader.")
        return operand

    def literal_at(self, index: int) -> str:
        if index >= len(self.operands) or not isinstance(operand := self.operands[index], str):
            raise MalformedModule(f"`{self}` needs a literal as operand {index + 1}. Run `spvdbg lint` on the shader.")
        return operand

    def with_operand(self, index: int, operand: Operand) -> "Instruction":
        return self._replace(operands=(*self.operands[:index], operand, *self.operands[index + 1 :]))

    def renumbered(self, new_id: Mapping[int, int]) -> "Instruction":
        """The same instruction with ids exchanged. Ids that aren't in the mapping stay."""
        return Instruction(
            self.opcode,
            None if self.result is None else new_id.get(self.result, self.result),
            None if self.type_id is None else new_id.get(self.type_id, self.type_id),
            tuple(new_id.get(operand, operand) if isinstance(operand, int) else operand for operand in self.operands),
        )


def quote(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def unquote(literal: str) -> str:
    return re.sub(r"\\(.)", r"\1", literal[1:-1], flags=re.DOTALL)


def parse_listing(listing: str) -> Iterator[Instruction]:
    """Reads what spirv-dis printed. Text from anywhere else goes through spirv-as first."""
    words: list[str] = []
    for token in _TOKEN.findall(listing + "\n"):
        if token != "\n":
            words.append(token)
        elif words:
            yield _parse_line(words)
            words = []


# Apart from OpType..., the only instructions that have a result and no result type.
_UNTYPED = frozenset({"OpLabel", "OpExtInstImport", "OpString", "OpDecorationGroup"})


def _parse_line(words: list[str]) -> Instruction:
    parsed: list[Operand] = [int(word[1:]) if word[0] == "%" else word for word in words]
    if not isinstance(result := parsed[0], int):
        return Instruction(words[0], None, None, tuple(parsed[1:]))
    opcode = words[2]
    if opcode in _UNTYPED or opcode.startswith("OpType") or len(parsed) < 4 or not isinstance(parsed[3], int):
        return Instruction(opcode, result, None, tuple(parsed[3:]))
    return Instruction(opcode, result, parsed[3], tuple(parsed[4:]))
