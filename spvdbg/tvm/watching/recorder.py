"""Carries out a test's launches, and writes them into a LaunchLog."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.errors import SpvdbgError
from spvdbg.tvm import registry
from spvdbg.tvm.shaders import binary
from spvdbg.tvm.shaders.substitutes import Substitutes
from spvdbg.tvm.watching import memory
from spvdbg.tvm.watching.builds import Builds
from spvdbg.tvm.watching.callsite import call_site, local_values
from spvdbg.tvm.watching.contents import Contents
from spvdbg.tvm.watching.crash_log import CrashLog
from spvdbg.tvm.watching.kernel import CompiledKernel
from spvdbg.tvm.watching.launch_log import HostCall, LaunchLog, RecordedLaunch, RecordedPackedCall, Snapshot, VmCall

QUICK_LAUNCHES = 4
QUICK_BYTES = 2 << 20
Snapshots = dict[int, Snapshot]


class Copying(Enum):
    """Whose buffers are copied. That makes the device wait, so a test that may yet pass gets little of it."""

    QUICK = auto()
    NONE = auto()
    SCALARS = auto()
    """None either, but a launch that has its scalars in TVM's one uniform buffer is waited for."""
    ALL = auto()


@dataclass
class Recorder:
    log: LaunchLog
    substitutes: Substitutes
    crash_log: CrashLog
    builds: Builds
    copying: Copying
    writes: Callable[[RecordedLaunch], Collection[int]]
    """The handles that a launch can write."""
    is_late: Callable[[], bool]
    elsewhere: Callable[[RecordedLaunch, Snapshots], dict[int, bytes]] | None = None
    """Runs a launch in place of TVM's device, and gives the new contents by handle."""
    watch: Callable[[RecordedLaunch, Snapshots], None] | None = None
    """Sees each launch's buffers before it runs."""
    cut_short: bool = False
    """Copying all would keep more."""
    intermediates: list[tuple[str, Array]] = field(default_factory=list)
    _copied: int = 0
    _host_call: HostCall = field(default_factory=lambda: HostCall(0))
    _call: VmCall | None = None
    _call_count: int = 0
    _kernels: dict[CompiledKernel, CompiledKernel] = field(default_factory=dict)
    _allocations: dict[int, memory.TensorExtent] = field(default_factory=dict)
    _launcher: threading.Thread | None = None

    def __post_init__(self) -> None:
        self._is_thorough = self.copying is Copying.ALL
        self.cut_short = self.copying in (Copying.NONE, Copying.SCALARS)
        self._contents = Contents(uses_files=self._is_thorough)

    def built(self, build: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return self.builds.make(build, *arguments, **keywords)

    def compiled(self, shader: bytes) -> bytes:
        return self._note(self.substitutes.choose(shader))

    def expected(self, name: str, values: Array) -> None:
        self.intermediates.append((name, values))

    def allocated(self, tensor: Any) -> None:
        if not self.cut_short:
            with self._unnoticed():
                self._allocations |= memory.tensor_extents([tensor])

    def vm_function(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        self.cut_short |= not self._is_thorough

        def recorded(*arguments: Any) -> Any:
            call = VmCall(name, self._call_count)
            with self._reading(call):
                call.arguments = [] if self.cut_short else [self._value(each) for each in arguments]
            self._call, self._call_count = call, self._call_count + 1
            try:
                result = function(*arguments)
            finally:
                self._call = None
            with self._reading(call):
                call.results = None if self.cut_short else list(map(self._value, _tensors_in(result)))
            return result

        return recorded if self._is_thorough else function

    def host_call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """A pass may have dropped every use of an argument, and only its real value shows whether that was right."""
        first, result = self.log.launch_count, function(*arguments)
        call = self._host_call
        if call.first == first and call.size and not self.cut_short:
            with suppress(OSError, *registry.UNKNOWN_LAYOUT):  # Then it goes as one that wasn't seen.
                call.other_arguments = {
                    at: self._value(each)
                    for at, each in enumerate(arguments)
                    if call.handles.isdisjoint(memory.tensor_extents([each]))
                }
        return result

    def packed_call(self, name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        call, first = self._call, self.log.launch_count
        if call is None or self.cut_short:
            return function(*arguments)
        operands, tensors = [], []
        with self._reading(call):
            operands, tensors = self._value(arguments), list(map(self._value, _tensors_in(arguments)))
        result = function(*arguments)
        with self._reading(call):
            for snapshot, tensor in zip(tensors, _tensors_in(arguments), strict=True):
                snapshot.after = self._value(tensor).after
            made = range(first, self.log.launch_count)
            call.packed_calls.append(RecordedPackedCall(name, made, operands, tensors, self._value(result)))
        return result

    @contextmanager
    def _reading(self, call: VmCall) -> Iterator[None]:
        try:
            yield
        except (OSError, *registry.UNKNOWN_LAYOUT) as error:
            call.obstacle = f"a call whose tensors could not be read ({error})"

    def _value(self, value: Any) -> Any:
        if memory.is_tensor(value):
            ((handle, extent),) = memory.tensor_extents([value]).items() or [(0, None)]
            if extent and extent.shape is not None:
                contents = self._contents.read(handle, extent.size, value.device.index, is_input=True)
            else:
                contents = np.frombuffer(value.numpy().tobytes(), np.uint8)
            return Snapshot("", handle, str(value.dtype), tuple(value.shape), contents, contents)
        if isinstance(value, Sequence) and not isinstance(value, str):
            return [self._value(each) for each in value]
        if isinstance(value, int):  # A bool is saved as a number.
            return int(value)
        return value if isinstance(value, float) else None

    def launch(self, kernel: CompiledKernel, arguments: Sequence[Any], device_id: int, starts_call: bool) -> None:
        self._note_thread()
        launch = self._log(self._kernels.get(kernel) or self._meet(kernel), arguments, device_id, starts_call)
        if self.copying is Copying.QUICK:  # Waiting would hide a hazard on the uniform buffer.
            self.cut_short |= launch.generation >= QUICK_LAUNCHES or kernel.scalars_in_uniform_buffer
        elif not self.elsewhere and self.is_late():
            self.cut_short = True
        if not self.cut_short:
            self._launch_with_contents(launch, arguments)
            return
        launch.kernel.function(*arguments)
        if self.copying is Copying.SCALARS and kernel.scalars_in_uniform_buffer:
            registry.import_tvm().vulkan(device_id).sync()

    def _note_thread(self) -> None:
        """TVM gives each thread its own command buffer, so what one reads may lack the other's launches."""
        previous, self._launcher = self._launcher, threading.current_thread()
        if previous and previous is not self._launcher and previous.is_alive():
            self.cut_short = True
            self.log.drop_contents("more than one thread was launching kernels, so their order is not known")

    def _log(
        self, kernel: CompiledKernel, arguments: Sequence[Any], device_id: int, starts_call: bool
    ) -> RecordedLaunch:
        handles, numbers = kernel.handles(arguments), tuple(arguments[kernel.buffer_count :])
        generation = self.log.launch_count
        if starts_call:
            self._host_call = HostCall(generation)
        launch = RecordedLaunch(
            generation, kernel, handles, numbers, call_site(), device_id, self._host_call, self._call
        )
        self.log.add(launch)
        self.crash_log.add_launch(self.log.json_line(launch))
        return launch

    def _launch_with_contents(self, launch: RecordedLaunch, arguments: Sequence[Any]) -> None:
        buffers, written = None, launch.handles
        with nullcontext() if self.elsewhere else self._unnoticed():
            written = tuple(self.writes(launch)) if self._is_thorough else written  # Finding out starts a program.
            buffers = self._read(launch, written)
        if self.watch and buffers is not None:
            with self._unnoticed():
                self.watch(launch, buffers)
        try:
            if self.elsewhere and buffers is not None:
                for handle, contents in self.elsewhere(launch, buffers).items():
                    memory.write(handle, contents, launch.device_id)
            else:
                launch.kernel.function(*arguments)
            with self._unnoticed():
                for buffer in (each for each in (buffers or {}).values() if each.handle in written):
                    buffer.after = self._contents.read(buffer.handle, buffer.before.size, launch.device_id)
                launch.finished = True
        finally:  # A launch that breaks the device is the one most worth having.
            if buffers is not None:
                self.log.keep(launch, buffers)

    def _meet(self, kernel: CompiledKernel) -> CompiledKernel:
        """A kernel that was compiled before this run, as by a fixture, gets its substitute now."""
        shader = self.compiled(kernel.shader)
        swapped = kernel if shader == kernel.shader else replace(kernel, shader=shader, module=kernel.relink(shader))
        self._kernels[kernel] = swapped
        return swapped

    def _note(self, shader: bytes) -> bytes:
        shaders = self.log.shaders
        if shader not in shaders:
            shaders[shader] = binary.file_name(shader, shaders.values())
            self.crash_log.add_shader(shaders[shader], shader)
        return shader

    @contextmanager
    def _unnoticed(self) -> Iterator[None]:
        """Trouble in reading a buffer must not become the test's failure."""
        try:
            yield
        except Exception as error:
            self.log.gaps[f"their buffers could not be read ({error})"] = None

    def _read(self, launch: RecordedLaunch, written: Collection[int]) -> Snapshots | None:
        extents, buffers = self._extents(launch), {}
        self._copied += sum(extent.size for _, extent in extents.values())
        self.cut_short |= self._copied > QUICK_BYTES and not self._is_thorough
        if self.cut_short:
            return None
        for handle, (name, extent) in extents.items():
            contents = self._contents.read(handle, extent.size, launch.device_id, is_input=handle not in written)
            buffers[handle] = Snapshot(name, handle, extent.dtype, extent.shape, contents, contents)
        return buffers

    def _extents(self, launch: RecordedLaunch) -> dict[int, tuple[str, memory.TensorExtent]]:
        kernel, live = launch.kernel, memory.tensor_extents(local_values())
        declarations = zip(
            kernel.buffer_names, kernel.buffer_dtypes, kernel.declared_sizes(launch.scalars), strict=True
        )
        extents: dict[int, tuple[str, memory.TensorExtent]] = {}
        for handle, (name, dtype, size) in zip(launch.handles, declarations, strict=True):
            extent = live.get(handle) or self._last_allocated(handle, dtype, size)
            if extent is None or extent.size < (size or 0):
                extent = memory.TensorExtent(self._ask_driver(handle, name) if size is None else size, dtype, None)
            if handle not in extents or extents[handle][1].size < extent.size:
                extents[handle] = name, extent
        return extents

    def _last_allocated(self, handle: int, dtype: str | None, declared: int | None) -> memory.TensorExtent | None:
        """That tensor may be gone and its handle reused, so its size needs a second witness."""
        extent = self._allocations.get(handle)
        if extent is None or (declared is not None and extent.dtype != dtype):
            return None
        if extent.size == declared:
            return extent
        if not self._is_thorough:
            self.cut_short = True
            return None
        return extent if extent.size <= (memory.allocated_size(handle) or declared or extent.size) else None

    def _ask_driver(self, handle: int, name: str) -> int:
        if not self._is_thorough:
            self.cut_short = True
            return 0
        if (size := memory.allocated_size(handle)) is None:
            raise SpvdbgError(f"the size of {name} is unknown: keep its Tensor in a variable of the test")
        return size


def _tensors_in(result: Any) -> Iterator[Any]:
    if memory.is_tensor(result):
        yield result
    elif isinstance(result, Sequence) and not isinstance(result, str):
        for each in result:
            yield from _tensors_in(each)
