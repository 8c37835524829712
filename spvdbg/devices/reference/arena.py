"""The layout of the one piece of memory that a thread works in."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.devices.reference.ir import Node

RECORD_FIELDS = ("key", "count", "ordinal", "order", "invocation", "a", "b", "c")
MOST_FIELDS = 1024
_ALIGNMENT = 64


class Stop(IntEnum):
    """Why compiled code returned."""

    DONE = 0
    WORK_LIMIT = 1
    GAVE_UP = 2
    """Two owners claimed one element, or screening met something that needs the full checks."""
    ENDLESS = 3
    CLOCK_OVERFLOW = 4


@dataclass(frozen=True, eq=False)
class Memory:
    """No two of these overlap, and LLVM is told so."""

    offset: int
    """In the arena: of the memory itself, or of the field that points to it."""
    external: bool = False
    lane_bytes: int = 0
    """If each invocation has its own: the size. The lanes of a vector are interleaved."""
    volatile: bool = False


class ArenaSlot(NamedTuple):
    """The detail of a `load` or `store` node. The address is index * stride + offset."""

    memory: Memory
    stride: int = 8
    offset: int = 0

    def load(self, type_: str, index: Node, guard: Node) -> Node:
        """Gives 0 where the guard is false."""
        loaded, key = index.builder.loaded[self.memory], (type_, index, guard, self.stride, self.offset)
        if key not in loaded:
            loaded[key] = index.builder.effect("load", type_, index, guard, detail=self)
        return loaded[key]

    def store(self, index: Node, guard: Node, value: Node) -> None:
        index.builder.loaded.pop(self.memory, None)
        index.builder.effect("store", "void", index, guard, value, detail=self)


class Arena:
    """Named 64-bit fields come first."""

    def __init__(self, lanes: int, first_fields: Iterable[str]) -> None:
        self.lanes = lanes
        """A workgroup's invocations, rounded up to whole vectors."""
        self.fields = {name: 8 * number for number, name in enumerate(first_fields)}
        self.size = 8 * MOST_FIELDS
        self.fills: list[tuple[int, int, int]] = []
        """Offset, size and byte of what each workgroup starts afresh."""
        self.contents: dict[int, list[int]] = {}
        """The 64-bit numbers that it starts with, by offset."""
        self._memories: dict[str, Memory] = {}
        self.synced = self.reserve(16 * lanes)
        """For each invocation, and for shared memory and buffers: the clock at its last subgroup barrier."""

    @cached_property
    def starting_words(self) -> tuple[Array, Array]:
        """The places and the values of `contents`, once that is complete."""
        places = [offset // 8 + at for offset, numbers in self.contents.items() for at in range(len(numbers))]
        return np.array(places), np.array([each for numbers in self.contents.values() for each in numbers], np.int64)

    def field(self, name: str) -> int:
        return self.fields.setdefault(name, 8 * len(self.fields))

    def variable(self, name: str, volatile: bool = False) -> ArenaSlot:
        """A field that the kernel changes, or that changes under it."""
        return ArenaSlot(self._memories.setdefault(name, Memory(self.field(name), volatile=volatile)))

    def external(self, name: str) -> Memory:
        """An array of the host's."""
        return self._memories.setdefault(name, Memory(self.field(name), external=True))

    def set(self, **numbers: int) -> None:
        self.contents |= {self.field(name): [number] for name, number in numbers.items()}

    def table(self, numbers: list[int]) -> int:
        offset = self.reserve(8 * len(numbers)).offset
        self.contents[offset] = numbers
        return offset

    def reserve(self, size: int, *, fill: int | None = None, per_lane: bool = False) -> Memory:
        memory = Memory(self.size, lane_bytes=size if per_lane else 0)
        total = size * self.lanes if per_lane else size
        if fill is not None:
            self.fills.append((self.size, total, fill))
        self.size += -(-total // _ALIGNMENT) * _ALIGNMENT
        return memory
