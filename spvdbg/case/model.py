"""A case: buffers, launches, expected values and tolerance."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from spvdbg.case.arrays import Array, numpy_dtype, poisoned
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, Interface, Triple, reflect


@dataclass(frozen=True, eq=False)
class Buffer:
    dtype: str
    shape: tuple[int, ...]
    data: Array | None = field(default=None, repr=False)
    """Starting contents. None means unwritten."""
    fill: float | Literal["random"] | None = None
    """Where `data` came from, so that a saved case need not store it."""

    @classmethod
    def of(cls, array: Array) -> "Buffer":
        return cls(array.dtype.name, array.shape, np.require(array, array.dtype.newbyteorder("="), "C"))

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.numpy_dtype.itemsize

    def contents(self) -> Array:
        """What a device starts from: the data, which must not be changed, or poison."""
        return poisoned(self.numpy_dtype, self.shape) if self.data is None else self.data


@dataclass(frozen=True)
class Launch:
    shader: Module
    entry: str
    groups: Triple
    bindings: tuple[str, ...]
    push_constants: bytes = b""

    @property
    def interface(self) -> Interface:
        return reflect(self.shader, self.entry)

    @property
    def bound(self) -> list[tuple[Binding, str]]:
        """Each binding that the shader uses and the launch supplies, with its buffer's name."""
        slots = ((each, each.binding or 0) for each in self.interface.bindings)
        return [(each, self.bindings[slot]) for each, slot in slots if slot < len(self.bindings)]

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(name for binding, name in self.bound if binding.read))

    @property
    def writes(self) -> list[str]:
        return list(dict.fromkeys(name for binding, name in self.bound if binding.written))


@dataclass(frozen=True, eq=False)
class Case:
    buffers: Mapping[str, Buffer]
    launches: tuple[Launch, ...]
    expected: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """Right final contents. Empty when the reference executor is to supply them."""
    rtol: float = 1e-5
    atol: float = 1e-6

    @property
    def outputs(self) -> list[str]:
        """The buffers that are judged: those with expected values, else those that no later launch consumes."""
        if self.expected:
            return list(self.expected)
        live: dict[str, None] = {}
        for launch in self.launches:
            for name in launch.reads:
                live.pop(name, None)
            live |= dict.fromkeys(launch.writes)
        return list(live)

    @property
    def first_launches(self) -> dict[Module, int]:
        """Each distinct shader, with the index of the first launch that runs it."""
        first: dict[Module, int] = {}
        for index, launch in enumerate(self.launches):
            first.setdefault(launch.shader, index)
        return first

    def with_launch(self, index: int, **changes: Any) -> "Case":
        launches = list(self.launches)
        launches[index] = replace(launches[index], **changes)
        return replace(self, launches=tuple(launches))

    def with_shader(self, old: Module, new: Module) -> "Case":
        """Every launch of one shader runs another."""
        launches = (replace(each, shader=new) if each.shader == old else each for each in self.launches)
        return replace(self, launches=tuple(launches))

    def with_inputs(self, inputs: Mapping[str, Array]) -> "Case":
        """Other starting contents, for which the expected values no longer hold."""
        changed = {name: Buffer.of(array) for name, array in inputs.items()}
        return replace(self, buffers={**self.buffers, **changed}, expected={})

    def with_expected(self, expected: Mapping[str, Array]) -> "Case":
        return replace(self, expected=expected)

    def only_launch(self, index: int, state: Mapping[str, Array]) -> "Case":
        """One launch by itself. `state` has what the earlier launches left in the buffers that they wrote."""
        launch = self.launches[index]
        buffers = {name: Buffer.of(state[name]) if name in state else self.buffers[name] for name in launch.bindings}
        return Case(buffers, (launch,), {}, self.rtol, self.atol)

    def each_launch(self, snapshots: Sequence[Mapping[str, Array]]) -> Iterator["Case"]:
        """Each launch by itself, on what a run's earlier launches left, as far as the snapshots go."""
        state: dict[str, Array] = {}
        for index in range(min(len(self.launches), len(snapshots) + 1)):
            yield self.only_launch(index, state)
            if index < len(snapshots):
                state |= snapshots[index]

    def launches_feeding(self, buffers: Iterable[str], trusting: Collection[str] = ()) -> list[int]:
        """The launches that the final contents of these buffers can depend on, other than through trusted ones."""
        needed, feeding = set(buffers), []
        for index, launch in reversed(list(enumerate(self.launches))):
            if not needed.isdisjoint(launch.writes):
                feeding.append(index)
                needed.update(name for name in launch.reads if name not in trusting)
        return feeding[::-1]
