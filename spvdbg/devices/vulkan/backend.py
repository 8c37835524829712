"""Keeps a case's memories on a driver, and runs its launches."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import vulkan as vk

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Span
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import HostWrite, Launch
from spvdbg.devices.addresses import Addresses
from spvdbg.devices.changes import Start, same_bytes
from spvdbg.devices.fit import has_addresses
from spvdbg.devices.outcome import DeviceInfo, RunOptions
from spvdbg.devices.stepper import Machine, Report
from spvdbg.devices.vulkan import memory
from spvdbg.devices.vulkan.calls import doing
from spvdbg.devices.vulkan.features import Features, api_version
from spvdbg.devices.vulkan.formats import NotOffered
from spvdbg.devices.vulkan.memory import PIECE_BYTES, DeviceMemories, Range, Staging
from spvdbg.devices.vulkan.pipeline import NotCompiled, Pipeline, pipeline_key
from spvdbg.devices.vulkan.queue import Queue

_SPARE_PIPELINES = 64
_DEVICES_KEPT = 4
_PORTABILITY = "VK_KHR_portability_enumeration"  # without it, the loader hides MoltenVK


class VulkanBackend:
    def __init__(self) -> None:
        self._version = min(api_version(vk.vkEnumerateInstanceVersion()), (1, 3))
        self._devices: dict[tuple[int, Enabled | None], _LogicalDevice] = {}
        try:
            self._instance = _create_instance(self._version)
            self._physical = list(vk.vkEnumeratePhysicalDevices(self._instance))
        except vk.VkError:
            self._physical = []

    def describe(self) -> list[DeviceInfo]:
        return [Features(each, self._version).describe(self._instance) for each in self._physical]

    def open(self, case: Case, options: RunOptions) -> Machine:
        enabled = case.enabled
        if enabled and has_addresses(case):  # without it, there would be none to fill in
            enabled = replace(enabled, features=enabled.features | {"bufferDeviceAddress"})
        if enabled and any(each.disabled for each in case.launches):
            enabled = replace(enabled, features=enabled.features | {"pipelineRobustness"})
        key, physical = (options.device, enabled), self._physical[options.device]
        with doing("the device was being created"):
            if key not in self._devices:
                for idle in [each for each, device in self._devices.items() if not device.users][: 1 - _DEVICES_KEPT]:
                    self._devices.pop(idle).free()
                self._devices[key] = _LogicalDevice(Queue(physical, Features(physical, self._version, enabled)))
        with doing("the case's buffers were being allocated"):
            return _OnDriver(self._devices[key], case, options.realigns)


class _LogicalDevice:
    def __init__(self, queue: Queue) -> None:
        self.queue, self.staging = queue, Staging(queue)
        self._pipelines: dict[Hashable, Pipeline] = {}
        self.users = 0
        self._largest_case = 0

    def pipeline(self, launch: Launch, used: set[Hashable]) -> Pipeline:
        """There is always room for all those of the largest case so far, however many other shaders are tried."""
        used.add(key := pipeline_key(launch))
        self._largest_case = max(self._largest_case, len(used))
        self._pipelines[key] = found = self._pipelines.pop(key, None) or Pipeline(self.queue, launch)
        if len(self._pipelines) > self._largest_case + _SPARE_PIPELINES:
            self._pipelines.pop(next(iter(self._pipelines))).free()
        return found

    def free(self) -> None:
        for each in self._pipelines.values():
            each.free()
        self.staging.free()
        self.queue.free()


class _OnDriver(Machine):
    def __init__(self, device: _LogicalDevice, case: Case, realigns: bool) -> None:
        self._device, self._case, self._start, self._realigns = device, case, Start(case), realigns
        self._used: set[Hashable] = set()
        sizes = {name: each.nbytes for name, each in case.memories.items()}
        self._memories = memories = DeviceMemories(
            device.queue, sizes, memory.FOR_SHADERS, addressed=has_addresses(case)
        )
        base = cache(memories.address)
        self.addresses = Addresses(lambda name: base(case.span(name).memory) + case.span(name).start)
        self._ranges: dict[str, Range] = {
            name: (memories.handles[each.memory or name], each.offset, each.nbytes)
            for name, each in case.buffers.items()
        }
        for name, each in case.memories.items():
            self.write(HostWrite(name, self._start.contents(name), 0, each.addresses))
        device.users += 1

    def raw(self, span: Span) -> Array:
        if (mapped := self._memories.mapped.get(span.memory)) is not None:
            return mapped[span.start : span.stop]
        with doing("a buffer was being read"):
            return self._device.staging.read(self._memories, span)

    def put(self, memory: str, offset: int, data: Array) -> None:
        with doing("a buffer was being written"):
            self._device.staging.write(self._memories, memory, offset, data)

    def launch(self, index: int, launch: Launch) -> Report:
        constants = self.push_constants(launch)
        with doing(f"launch {index} was being run"):
            try:
                pipeline = self._device.pipeline(launch, self._used)
                if self._realigns and (misaligned := self._misaligned(launch)):
                    return self._launch_on_copies(pipeline, launch, constants, misaligned)
                return Report(seconds=pipeline.dispatch(launch, constants, self._ranges.__getitem__))
            except NotCompiled as error:
                return Report("crash", str(error))
            except NotOffered as error:
                return Report("unsupported", str(error))
            except vk.VkErrorDeviceLost:
                return Report("crash", "the driver answered VkErrorDeviceLost", device_lost=True)

    def _misaligned(self, launch: Launch) -> set[Span]:
        limits = self._device.queue.limits
        alignments = {
            "storage": limits.minStorageBufferOffsetAlignment,
            "uniform": limits.minUniformBufferOffsetAlignment,
            "storage-texel-buffer": limits.minTexelBufferOffsetAlignment,
            "uniform-texel-buffer": limits.minTexelBufferOffsetAlignment,
        }
        spans = ((self._case.span(name), alignments.get(each.kind, 1)) for each, name in launch.bound)
        return {span for span, alignment in spans if span.start % alignment}

    def _launch_on_copies(self, pipeline: Pipeline, launch: Launch, constants: bytes, spans: set[Span]) -> Report:
        """Only what it changed is copied back, since the ranges may overlap."""
        staging, originals = self._device.staging, {str(span): (span, self.raw(span).copy()) for span in spans}
        sizes = {name: data.size for name, (_, data) in originals.items()}
        copies = DeviceMemories(self._device.queue, sizes, memory.FOR_SHADERS)

        def range_of(buffer: str) -> Range:
            name = str(self._case.span(buffer))
            return (copies.handles[name], 0, sizes[name]) if name in sizes else self._ranges[buffer]

        try:
            for name, (_, data) in originals.items():
                staging.write(copies, name, 0, data)
            seconds = pipeline.dispatch(launch, constants, range_of)
            for name, (span, before) in originals.items():
                after = staging.read(copies, Span(name, 0, before.size))
                if not same_bytes(before, after):
                    self.put(span.memory, span.start, np.where(after != before, after, self.raw(span)))
        finally:
            copies.free()
        return Report(seconds=seconds)

    def changed(self) -> dict[str, Array]:
        """An overrun may have reached any of them."""
        whole = (self._case.span(name) for name in self._case.memories)
        return {span.memory: self.read(span) for span in whole if self._differs(span)}

    def _differs(self, span: Span) -> bool:
        start = self._start.contents(span.memory)
        pieces = (Span(span.memory, at, min(at + PIECE_BYTES, span.stop)) for at in range(0, span.stop, PIECE_BYTES))
        return any(not same_bytes(self.read(each), start[each.start : each.stop]) for each in pieces)

    def close(self) -> None:
        self._memories.free()
        self._device.users -= 1


def _create_instance(version: tuple[int, int]) -> Any:
    portable = _PORTABILITY in {each.extensionName for each in vk.vkEnumerateInstanceExtensionProperties(None)}
    application = vk.VkApplicationInfo(pApplicationName="spvdbg", apiVersion=vk.VK_MAKE_VERSION(*version, 0))
    request = vk.VkInstanceCreateInfo(
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
        pApplicationInfo=application,
        ppEnabledExtensionNames=[_PORTABILITY] if portable else [],
    )
    return vk.vkCreateInstance(request, None)
