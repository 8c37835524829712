"""A case: buffers, steps, expected values, tolerance, and what the device was created with."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Buffer, Span, span_of, with_contents
from spvdbg.case.images.formats import TexelFormat
from spvdbg.case.images.model import Image
from spvdbg.case.recording import Recording
from spvdbg.case.steps import Command, HostWrite, Launch, Step, View
from spvdbg.spirv.module import Module


@dataclass(frozen=True)
class Enabled:
    """What the program created its device with, in Vulkan's names."""

    features: frozenset[str] = frozenset()
    extensions: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Case:
    buffers: Mapping[str, Buffer]
    launches: tuple[Launch, ...]
    expected: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """Right final contents. Empty when the reference executor is to supply them."""
    rtol: float = 1e-5
    atol: float = 1e-6
    commands: Mapping[int, tuple[Command, ...]] = field(default_factory=dict, repr=False)
    """The other steps, by the index of the launch that they precede. `steps` has all of them in order."""
    enabled: Enabled | None = None
    """None means all that the device has for compute shaders, except robustBufferAccess."""
    stages: bytes = field(default=b"", repr=False)
    """The program as its compiler's passes left it, which `spvdbg.stages` reads."""
    recording: Recording | None = field(default=None, repr=False)
    """It is true of these very steps and inputs, so the `with_` methods, which change them, drop it."""

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        steps: list[Step] = []
        for index, launch in enumerate(self.launches):
            steps += [*self.commands.get(index, ()), launch]
        return *steps, *self.commands.get(len(self.launches), ())

    @cached_property
    def launch_steps(self) -> list[int]:
        """The index in `steps` of each launch."""
        return [index for index, step in enumerate(self.steps) if isinstance(step, Launch)]

    def number_of(self, index: int) -> int:
        """A launch's number in the whole program, of which a recording may have only a part."""
        return self.recording.launches[index].number if self.recording else index

    @property
    def memories(self) -> dict[str, Buffer]:
        """The buffers that are no range of another."""
        return {name: each for name, each in self.buffers.items() if each.memory is None}

    @cached_property
    def images(self) -> dict[str, Image]:
        """The buffers that some launch is given as an image."""
        views = (view for launch in self.launches for view in launch.bindings if isinstance(view, View))
        return {each.buffer: each.texels.image for each in views if each.texels and each.texels.kind != "buffer"}

    @cached_property
    def written_formats(self) -> dict[str, TexelFormat]:
        """For each image or texel buffer that a launch may write, the format of the last view to do so."""
        launches = (each for each in self.launches if any(view.texels for view in each.views))
        views = (view for each in launches for binding, view in each.bound_views if binding.written)
        return {each.buffer: each.texels.format for each in views if each.texels}

    def enabled_for(self, launch: Launch) -> Enabled | None:
        if self.enabled is None or not launch.disabled:
            return self.enabled
        return Enabled(self.enabled.features - launch.disabled, self.enabled.extensions - launch.disabled)

    def span(self, buffer: str) -> Span:
        return span_of(self.buffers, buffer)

    def overlapping(self, buffer: str) -> list[str]:
        """The buffers that share bytes with this one, itself included."""
        span = self.span(buffer)
        return [name for name, other in self._spans[span.memory] if name == buffer or other.overlaps(span)]

    @cached_property
    def _spans(self) -> dict[str, list[tuple[str, Span]]]:
        spans = defaultdict(list)
        for name, each in self.buffers.items():
            spans[each.memory or name].append((name, self.span(name)))
        return spans

    @property
    def outputs(self) -> list[str]:
        """The buffers that are judged: those with expected values, else those that no later step consumes."""
        if self.expected:
            return list(self.expected)
        live: dict[str, None] = {}
        for step in self.steps:
            for name in step.reads:
                live.pop(name, None)
            live |= dict.fromkeys(step.writes)
        return list(live)

    @cached_property
    def first_launches(self) -> dict[Module, int]:
        """Each distinct shader, with the index of the first launch that runs it."""
        first: dict[Module, int] = {}
        for index, launch in enumerate(self.launches):
            first.setdefault(launch.shader, index)
        return first

    @cached_property
    def held_addresses(self) -> list[str]:
        """The buffers whose addresses a shader may find in memory."""
        held = [each.addresses for each in self.buffers.values()]
        held += [each.addresses for each in self.steps if isinstance(each, HostWrite)]
        return list(dict.fromkeys(address.buffer for each in held for address in each))

    def with_steps(self, steps: Iterable[Step]) -> "Case":
        launches: list[Launch] = []
        commands: dict[int, list[Command]] = defaultdict(list)
        for step in steps:
            if isinstance(step, Launch):
                launches.append(step)
            else:
                commands[len(launches)].append(step)
        placed = {at: tuple(each) for at, each in commands.items()}
        return replace(self, launches=tuple(launches), commands=placed, recording=None)

    def with_recording(self, recording: Recording | None) -> "Case":
        return replace(self, recording=recording)

    def with_buffers(self, buffers: Mapping[str, Buffer]) -> "Case":
        return replace(self, buffers=buffers, recording=None)

    def with_launch(self, index: int, **changes: Any) -> "Case":
        launches = list(self.launches)
        launches[index] = replace(launches[index], **changes)
        return replace(self, launches=tuple(launches), recording=None)

    def with_shader(self, old: Module, new: Module) -> "Case":
        """Every launch of one shader runs another."""
        launches = (replace(each, shader=new) if each.shader == old else each for each in self.launches)
        return replace(self, launches=tuple(launches), recording=None)

    def with_inputs(self, inputs: Mapping[str, Array]) -> "Case":
        """Other starting contents, for which the expected values no longer hold."""
        return replace(self, buffers=with_contents(self.buffers, inputs), expected={}, recording=None)

    def with_expected(self, expected: Mapping[str, Array]) -> "Case":
        return replace(self, expected=expected, recording=None)

    def last_writer(self, buffer: str) -> int:
        """The last launch that its contents depend on. Failing that, the last that is given it, or the first."""
        if feeding := self.launches_feeding([buffer]):
            return feeding[-1]
        same = set(self.overlapping(buffer))
        return max((index for index, each in enumerate(self.launches) if not same.isdisjoint(each.buffers)), default=0)

    def launches_feeding(self, buffers: Iterable[str], trusting: Collection[str] = ()) -> list[int]:
        """The launches that the final contents of these buffers can depend on, other than through trusted ones."""
        needed: set[str] = set()
        touching: set[str] = set()

        def need(names: Iterable[str]) -> None:
            for name in set(names) - needed:
                needed.add(name)
                touching.update(self.overlapping(name))

        need(buffers)
        feeding, index = [], len(self.launches)
        for step in reversed(self.steps):
            index -= isinstance(step, Launch)
            if not touching.isdisjoint(step.writes):
                if isinstance(step, Launch):
                    feeding.append(index)
                need(name for name in step.reads if name not in trusting)
        return feeding[::-1]
