"""What a program asks of a device, one step at a time. Offsets count bytes from the start of the buffer named."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Address
from spvdbg.case.images.model import BoundSampler, ImageView
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding, Interface, Triple, reflect
from spvdbg.spirv.specialise import specialise


class View(NamedTuple):
    """A buffer as a shader finds it. The offset and size are the buffer's own."""

    buffer: str
    binding: int
    set: int = 0
    element: int = 0
    """In an array of descriptors."""
    texels: ImageView | None = None
    """For an image or a texel buffer."""

    @property
    def place(self) -> tuple[int, int, int]:
        return self.binding, self.set, self.element


def bindings_of(views: Iterable[View]) -> tuple[str | View, ...]:
    """In the order of their places, and written the short way as far as that goes."""
    ordered = sorted(views, key=lambda each: (each.set, each.binding, each.element))
    short = next((at for at, each in enumerate(ordered) if each != View(each.buffer, at)), len(ordered))
    return *(each.buffer for each in ordered[:short]), *ordered[short:]


@dataclass(frozen=True)
class Launch:
    shader: Module
    entry: str
    groups: Triple
    bindings: tuple[str | View, ...]
    """All that is bound. A buffer's name alone, at place n here, is short for `View(name, n)`."""
    push_constants: bytes = b""
    addresses: tuple[Address, ...] = ()
    """Those in the push constants."""
    specialization: tuple[tuple[int, bytes], ...] = ()
    """Each SpecId, with the bytes of its value."""
    subgroup_size: int | None = None
    """The size that the pipeline requires."""
    full_subgroups: bool = False
    varying_subgroups: bool = False
    """Whether the pipeline allows the subgroup size to vary. From SPIR-V 1.6 it may do so anyway."""
    first_group: Triple = (0, 0, 0)
    """The WorkgroupId that it counts from, as vkCmdDispatchBase gives it."""
    disabled: frozenset[str] = frozenset()
    """Features and extensions that the case enables, and that this launch's own device or pipeline doesn't."""
    samplers: tuple[BoundSampler, ...] = ()
    origin: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Facts by name about where in its program it comes from. No device looks at them."""

    @property
    def interface(self) -> Interface:
        return reflect(self.specialised, self.entry)

    @property
    def specialised(self) -> Module:
        """The shader with this launch's specialization constants as its defaults. Ids and positions are the same."""
        return specialise(self.shader, self.specialization) if self.specialization else self.shader

    @cached_property
    def views(self) -> tuple[View, ...]:
        """`bindings`, each with its place spelled out."""
        return tuple(View(each, at) if isinstance(each, str) else each for at, each in enumerate(self.bindings))

    @cached_property
    def bound(self) -> list[tuple[Binding, str]]:
        """Each binding that the shader uses and the launch supplies, with its buffer's name."""
        return [(each, view.buffer) for each, view in self.bound_views]

    @property
    def bound_views(self) -> list[tuple[Binding, View]]:
        """The same, with the views."""
        return [
            (each, view)
            for each in self.interface.bindings
            for view in self.views
            if (view.set, view.binding) == (each.set or 0, each.binding or 0) and each.kind != "sampler"
        ]

    @property
    def image_views(self) -> dict[int, ImageView]:
        """By the shader's variable, for images and texel buffers. Of an array, the last."""
        return {binding.variable: view.texels for binding, view in self.bound_views if view.texels}

    @property
    def buffers(self) -> list[str]:
        """All that it is given, used or not."""
        return list(dict.fromkeys([*(each.buffer for each in self.views), *self._addressed]))

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys([*(name for binding, name in self.bound if binding.read), *self._addressed]))

    @property
    def writes(self) -> list[str]:
        return list(dict.fromkeys([*(name for binding, name in self.bound if binding.written), *self._addressed]))

    @property
    def free_binding(self) -> int:
        """In set 0, past all that the launch supplies and the shader uses."""
        used = [each.binding or 0 for each in self.interface.bindings if not each.set]
        supplied: list[View | BoundSampler] = [*self.views, *self.samplers]
        return 1 + max([*used, *(each.binding for each in supplied if not each.set)], default=-1)

    def with_view(self, buffer: str, binding: int) -> "Launch":
        """With a buffer at a binding of set 0, in place of any that is there."""
        others = (each for each in self.views if (each.set, each.binding) != (0, binding))
        return replace(self, bindings=bindings_of([*others, View(buffer, binding)]))

    @property
    def binds_in_order(self) -> bool:
        """Whether it binds only bindings 0, 1 and so on of set 0."""
        return all(each == View(each.buffer, at) for at, each in enumerate(self.views))

    @property
    def _addressed(self) -> list[str]:
        return [each.buffer for each in self.addresses]


class Repeat(NamedTuple):
    """A copy is made so many times, each a stride further on."""

    times: int
    source_stride: int
    target_stride: int


@dataclass(frozen=True)
class Copy:
    source: str
    target: str
    size: int
    source_offset: int = 0
    target_offset: int = 0
    repeats: tuple[Repeat, ...] = ()
    """For part of an image: its rows, then its planes."""
    source_layout: str = ""
    target_layout: str = ""
    """Those that the command states for an image. Empty if the case doesn't say."""

    @property
    def pieces(self) -> Iterator["Copy"]:
        """The same, as copies that have no repeats."""
        outermost_first = self.repeats[::-1]
        for turns in product(*(range(each.times) for each in outermost_first)):
            source, target = self.source_offset, self.target_offset
            for turn, each in zip(turns, outermost_first, strict=True):
                source += turn * each.source_stride
                target += turn * each.target_stride
            yield Copy(self.source, self.target, self.size, source, target, (), self.source_layout, self.target_layout)

    @property
    def source_size(self) -> int:
        """From the first byte that it reads to the last."""
        return self.size + sum((each.times - 1) * each.source_stride for each in self.repeats)

    @property
    def target_size(self) -> int:
        return self.size + sum((each.times - 1) * each.target_stride for each in self.repeats)

    @property
    def reads(self) -> list[str]:
        return [self.source]

    @property
    def writes(self) -> list[str]:
        return [self.target]

    @property
    def buffers(self) -> list[str]:
        return [self.source, self.target]


class _WritesTarget:
    target: str

    @property
    def reads(self) -> list[str]:
        return []

    @property
    def writes(self) -> list[str]:
        return [self.target]

    @property
    def buffers(self) -> list[str]:
        return [self.target]


@dataclass(frozen=True)
class Fill(_WritesTarget):
    target: str
    size: int
    word: int
    """32 bits, repeated."""
    offset: int = 0
    texel: bytes = b""
    """What a clear of an image repeats, in place of `word`."""
    layout: str = ""
    """The one that such a clear states."""

    @property
    def data(self) -> Array:
        """The bytes that it writes."""
        unit = self.texel or self.word.to_bytes(4, "little")
        return np.frombuffer(unit * math.ceil(self.size / len(unit)), np.uint8, self.size)


@dataclass(frozen=True, eq=False)
class HostWrite(_WritesTarget):
    target: str
    data: Array = field(repr=False)
    """Bytes, perhaps mapped from a file."""
    offset: int = 0
    addresses: tuple[Address, ...] = ()
    """Those in `data`."""

    @property
    def buffers(self) -> list[str]:
        return [self.target, *(each.buffer for each in self.addresses)]


SIGNAL = "SIGNAL_"
"""With a number, a stage that joins two barriers: where an event or semaphore is signalled, and where awaited."""


class Transition(NamedTuple):
    """A change of layout, of an image or of a range of one."""

    buffer: str
    old_layout: str
    new_layout: str


@dataclass(frozen=True)
class Barrier:
    """What the program said, in Vulkan's names without their prefix and suffix. Steps are run in order regardless."""

    source_stages: tuple[str, ...] = ("ALL_COMMANDS",)
    source_access: tuple[str, ...] = ("MEMORY_WRITE",)
    target_stages: tuple[str, ...] = ("ALL_COMMANDS",)
    target_access: tuple[str, ...] = ("MEMORY_READ", "MEMORY_WRITE")
    buffers: tuple[str, ...] = ()
    """Those that it covers. With none, it covers all memory."""
    transitions: tuple[Transition, ...] = ()

    @property
    def reads(self) -> list[str]:
        return []

    @property
    def writes(self) -> list[str]:
        return []


Command = Copy | Fill | HostWrite | Barrier
Step = Launch | Command
