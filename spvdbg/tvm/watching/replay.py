"""Turns recorded launches into cases, which need no TVM."""

import math
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from spvdbg.case.arrays import DTYPES, Array, numpy_dtype, raw
from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.devices.device import Device
from spvdbg.devices.outcome import StepOutcome
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import reflect
from spvdbg.tvm.watching.contents import agree
from spvdbg.tvm.watching.launch_log import RecordedLaunch, Snapshot

# All that TVM's VulkanDevice::CreateVkDevice asks for, wherever the device has it.
_ENABLED = Enabled(
    frozenset(
        {
            *(f"shader{each}" for each in ("Float16", "Float64", "Int8", "Int16", "Int64")),
            *("storageBuffer8BitAccess", "storageBuffer16BitAccess"),
        }
    ),
    frozenset(
        {
            *(f"VK_KHR_{each}" for each in ("storage_buffer_storage_class", "8bit_storage", "16bit_storage")),
            *(f"VK_KHR_{each}" for each in ("shader_float16_int8", "spirv_1_4", "shader_integer_dot_product")),
            "VK_NV_cooperative_matrix",
        }
    ),
)
Names = dict[int, str]
"""A case's name for the buffer behind each handle."""
_parsed = lru_cache(maxsize=64)(Module.from_binary)  # A suite's failures mostly have the same kernels.


class Replays:
    """Parses each shader once, however often it was launched."""

    def __init__(self) -> None:
        self._modules: dict[bytes, Module] = {}

    def module(self, shader: bytes) -> Module:
        if shader not in self._modules:
            self._modules[shader] = _parsed(shader)
        return self._modules[shader]

    def written(self, launch: RecordedLaunch) -> dict[int, Array]:
        """By handle, what the launch left in the buffers that its shader can write."""
        buffers = launch.buffers or {}
        return {handle: self.array(launch, buffers[handle], buffers[handle].after) for handle in self.writes(launch)}

    def read(self, launch: RecordedLaunch) -> dict[int, Array]:
        """The same for what it found in those that its shader can read."""
        bindings, buffers = (
            reflect(self.module(launch.kernel.shader), launch.kernel.name).bindings,
            launch.buffers or {},
        )
        slots = {each.binding for each in bindings if each.read}
        handles = (handle for slot, handle in enumerate(launch.handles) if slot in slots)
        return {handle: self.array(launch, buffers[handle], buffers[handle].before) for handle in handles}

    def alone(self, launch: RecordedLaunch, buffers: Mapping[int, Snapshot] | None = None) -> tuple[Case, Names]:
        """One launch on the bytes that it really started from."""
        builder = _CaseBuilder(self)
        builder.add(launch, buffers or launch.buffers or {})
        return builder.case, builder.names

    def chained(self, launches: Sequence[RecordedLaunch]) -> tuple[Case, Names]:
        """Launches that feed each other as they did in the test. The names are as of the last launch."""
        builder = _CaseBuilder(self)
        for launch in launches:
            builder.add(launch, launch.buffers or {})
        return builder.case, builder.names

    def interrupted(
        self, launches: Sequence[RecordedLaunch], taken: Sequence[tuple[int, Snapshot]]
    ) -> tuple[Case, Names, dict[Snapshot, str]]:
        """The same, where the host takes each of some tensors before the launch of that generation.

        Later launches get another buffer in its place, so the case ends with what it held then. With its name.
        """
        builder, waiting, held = _CaseBuilder(self), deque(taken), {}
        for launch in (*launches, None):
            while waiting and (launch is None or waiting[0][0] <= launch.generation):
                if name := builder.set_aside(tensor := waiting.popleft()[1]):
                    held[tensor] = name
            if launch:
                builder.add(launch, launch.buffers or {})
        return builder.case, builder.names, held

    def as_recorded(self, launches: Sequence[RecordedLaunch]) -> tuple[Case, list[StepOutcome]]:
        """The same, with what each did in the test."""
        builder = _CaseBuilder(self)
        for launch in launches:
            builder.add(launch, launch.buffers or {})
        return builder.case, builder.outcomes

    def feeding(self, last: RecordedLaunch, launches: Sequence[RecordedLaunch]) -> list[RecordedLaunch]:
        """`last`, after the launches whose results reach it."""
        needed = {handle: buffer.before for handle, buffer in (last.buffers or {}).items()}
        found = [last]
        for launch in reversed(launches[: launches.index(last)]):
            buffers = launch.buffers or {}
            if any(handle in needed and agree(needed[handle], buffers[handle].after) for handle in self.writes(launch)):
                needed |= {handle: buffer.before for handle, buffer in buffers.items()}
                found.append(launch)
        return found[::-1]

    def run_on(self, device: Device, launch: RecordedLaunch, buffers: Mapping[int, Snapshot]) -> dict[int, bytes]:
        """By handle, what another device writes."""
        case, names = self.alone(launch, buffers)
        outcome = device.run(case, checks=False)
        if not outcome.ok:
            raise SpvdbgError(f"{launch}, on {device.info}: {outcome.status}: {outcome.message}")
        return {handle: outcome.buffers[names[handle]].tobytes() for handle in self.writes(launch)}

    def writes(self, launch: RecordedLaunch) -> list[int]:
        return [launch.handles[slot] for slot in self.written_slots(launch)]

    def written_slots(self, launch: RecordedLaunch) -> list[int]:
        bindings = reflect(self.module(launch.kernel.shader), launch.kernel.name).bindings
        slots = {each.binding for each in bindings if each.written}
        return [slot for slot in range(len(launch.handles)) if slot in slots]

    def array(self, launch: RecordedLaunch, buffer: Snapshot, contents: Array) -> Array:
        scalar = re.sub(r"x\d+$", "", buffer.dtype or self._stored_dtype(launch, buffer.handle))
        dtype = numpy_dtype({"bool": "int8"}.get(scalar, scalar) if scalar in DTYPES else "uint8")
        flat = contents.view(dtype if contents.size % dtype.itemsize == 0 else np.uint8)
        return flat.reshape(buffer.shape) if buffer.shape and math.prod(buffer.shape) == flat.size else flat

    def _stored_dtype(self, launch: RecordedLaunch, handle: int) -> str:
        """With no TIR to say it, from the shader, where each buffer is a struct of one array."""
        module = self.module(launch.kernel.shader)
        for binding in reflect(module, launch.kernel.name).bindings:
            if binding.binding == launch.handles.index(handle):
                element = module.pointee(binding.variable)
                while element.parts:
                    element = element.element
                return element.dtype
        return "uint8"


class _CaseBuilder:
    def __init__(self, replays: Replays) -> None:
        self.names: Names = {}
        self._replays = replays
        self._buffers: dict[str, Buffer] = {}
        self._launches: list[Launch] = []
        self._memories: Names = {}
        self._latest: dict[int, Array] = {}
        self._name_counts: dict[str, int] = {}
        self._parts: list[dict[str, Buffer]] = []
        """For each launch, how much of each memory it is given, and as what type."""
        self.outcomes: list[StepOutcome] = []
        """What each launch did in the test."""

    @property
    def case(self) -> Case:
        """The VM puts tensors of several sizes in one storage. The smaller are ranges of the largest."""
        launches = []
        for launch, parts in zip(self._launches, self._parts, strict=True):
            bindings = tuple(self._range(each.buffer, parts[each.buffer]) for each in launch.views)
            launches.append(replace(launch, bindings=bindings))
        last = {name: part for parts in self._parts for name, part in parts.items()}
        self.names |= {handle: self._range(name, last[name]) for handle, name in self._memories.items()}
        return Case(linked(self._buffers), tuple(launches), enabled=_ENABLED)

    def _range(self, memory: str, part: Buffer) -> str:
        whole = self._buffers[memory]
        if (part.nbytes, part.dtype) == (whole.nbytes, whole.dtype):
            return memory
        name = f"{memory}[:{part.size}]" if part.dtype == whole.dtype else f"{memory}[:{part.size}]-{part.dtype}"
        self._buffers[name] = Buffer(part.dtype, (part.size,), memory=memory)
        return name

    def add(self, launch: RecordedLaunch, buffers: Mapping[int, Snapshot]) -> None:
        for handle, buffer in buffers.items():
            self._bind(launch, buffer)
            rest = self._latest[handle][buffer.after.size :]
            self._latest[handle] = np.concatenate([buffer.after, rest]) if rest.size else buffer.after
        kernel, index = launch.kernel, len(self._launches)
        bindings, scalars = [self._memories[handle] for handle in launch.handles], kernel.pack(launch.scalars)
        arrays = {handle: self._replays.array(launch, each, each.before) for handle, each in buffers.items()}
        self._parts.append(
            {self._memories[handle]: Buffer(each.dtype.name, each.shape) for handle, each in arrays.items()}
        )
        if kernel.scalars_in_uniform_buffer:
            bindings.append(self._new_buffer("scalars", np.frombuffer(scalars, np.uint32)))
            self._parts[-1][bindings[-1]], scalars = self._buffers[bindings[-1]], b""
        shader = self._replays.module(kernel.shader)
        self._launches.append(Launch(shader, kernel.name, launch.groups, tuple(bindings), scalars))
        changes = tuple(
            HostWrite(self._memories[handle], each.after)
            for handle, each in buffers.items()
            if each.after is not each.before
        )
        unfinished = StepOutcome(index, index, "crash", "the launch did not finish in the test")
        self.outcomes.append(StepOutcome(index, index, changes=changes) if launch.finished else unfinished)

    def set_aside(self, tensor: Snapshot) -> str | None:
        """The name of the buffer that holds it, if one does. No later launch will be given that."""
        latest = self._latest.pop(tensor.handle, None)
        is_held = latest is not None and latest.size >= tensor.before.size and agree(latest, tensor.before)
        return self._memories[tensor.handle] if is_held else None

    def _bind(self, launch: RecordedLaunch, buffer: Snapshot) -> None:
        """A handle is reused after a free, and the host may write between launches: only the bytes tell."""
        latest = self._latest.get(buffer.handle)
        if latest is None or not agree(latest, buffer.before):
            start = self._replays.array(launch, buffer, buffer.before)
            self._memories[buffer.handle] = self._new_buffer(buffer.name, start)
            self._latest[buffer.handle] = buffer.before
        elif (more := buffer.before[latest.size :]).size:
            name = self._memories[buffer.handle]
            contents = np.concatenate([raw(self._buffers[name].contents()), more])
            self._buffers[name] = Buffer.of(self._replays.array(launch, buffer, contents))
            self._latest[buffer.handle] = buffer.before

    def _new_buffer(self, name: str, contents: Array) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]", "_", name) or "buffer"
        count = self._name_counts[stem] = self._name_counts.get(stem, 0) + 1
        unique = stem if count == 1 else f"{stem}-{count}"
        self._buffers[unique] = Buffer.of(contents)
        return unique
