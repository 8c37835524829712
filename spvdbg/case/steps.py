"""What a program asks of a device, one step at a time. Offsets count bytes from the start of the buffer named."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Address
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


@dataclass(frozen=True)
class Launch:
    shader: Module
    entry: str
    groups: Triple
    bindings: tuple[str, ...]
    """The buffers at bindings 0, 1 and so on of set 0."""
    push_constants: bytes = b""
    other_views: tuple[View, ...] = ()
    """Those that `bindings` can't express."""
    addresses: tuple[Address, ...] = ()
    """Those in the push constants."""
    specialization: tuple[tuple[int, bytes], ...] = ()
    """Each SpecId, with the bytes of its value."""
    subgroup_size: int | None = None
    """The size that the pipeline requires."""
    full_subgroups: bool = False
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
        return *(View(name, binding) for binding, name in enumerate(self.bindings)), *self.other_views

    @cached_property
    def bound(self) -> list[tuple[Binding, str]]:
        """Each binding that the shader uses and the launch supplies, with its buffer's name."""
        return [
            (each, view.buffer)
            for each in self.interface.bindings
            for view in self.views
            if (view.set, view.binding) == (each.set or 0, each.binding or 0)
        ]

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
        return 1 + max([*used, *(each.binding for each in self.views if not each.set)], default=-1)

    def with_view(self, buffer: str, binding: int) -> "Launch":
        """With a buffer at a binding of set 0, in place of any that is there."""
        others = tuple(each for each in self.other_views if (each.set, each.binding) != (0, binding))
        if binding > len(self.bindings):
            return replace(self, other_views=(*others, View(buffer, binding)))
        bindings = (*self.bindings[:binding], buffer, *self.bindings[binding + 1 :])
        return replace(self, bindings=bindings, other_views=others)

    @property
    def _addressed(self) -> list[str]:
        return [each.buffer for each in self.addresses]


@dataclass(frozen=True)
class Copy:
    source: str
    target: str
    size: int
    source_offset: int = 0
    target_offset: int = 0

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


@dataclass(frozen=True)
class Barrier:
    """What the program said, in Vulkan's names without their prefix and suffix. Steps are run in order regardless."""

    source_stages: tuple[str, ...] = ("ALL_COMMANDS",)
    source_access: tuple[str, ...] = ("MEMORY_WRITE",)
    target_stages: tuple[str, ...] = ("ALL_COMMANDS",)
    target_access: tuple[str, ...] = ("MEMORY_READ", "MEMORY_WRITE")
    buffers: tuple[str, ...] = ()
    """Those that it covers. With none, it covers all memory."""

    @property
    def reads(self) -> list[str]:
        return []

    @property
    def writes(self) -> list[str]:
        return []


Command = Copy | Fill | HostWrite | Barrier
Step = Launch | Command
